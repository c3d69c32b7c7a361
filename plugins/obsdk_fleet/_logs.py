"""The logs under a root, each with a fingerprint that changes when its files do."""

import hashlib
import os
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any, Literal, NamedTuple

import obsdk


class Log(NamedTuple):
    name: str
    files: list[str]
    fingerprint: str
    problem: str | None
    modified_s: float | None
    exported: bool = False
    """Whether its spans have been made already, so that analysing it again must not send them twice."""
    without_end: Literal["read", "wait", "dead"] = "read"
    """What to make of a run in it that has no end: read it as it is, leave it for later, or take it to have died."""


def logs_under(root: str, output: str) -> Iterator[Log]:
    own, real = os.path.join(os.path.realpath(output), ""), lru_cache(1)(os.path.realpath)
    for name, parts in obsdk.list_logs(root if "://" in root or root.startswith("file:/") else os.path.abspath(root)):
        folder = os.path.dirname(parts[0].location)
        if not (os.path.isabs(folder) and f"{real(folder)}/".startswith(own)):
            yield as_log(name, parts)


def as_log(name: str, parts: Sequence[Any]) -> Log:
    versions = [(part.location, part.size, part.version, part.problem) for part in parts]
    fingerprint = hashlib.blake2b(ascii(versions).encode(), digest_size=16).hexdigest()
    return Log(
        shown_name(os.fsencode(name).decode(errors="backslashreplace"), fingerprint),
        [part.location for part in parts],
        fingerprint,
        next(filter(None, (part.problem for part in parts)), None),
        max(filter(None, (part.modified_s for part in parts)), default=None),
    )


def shown_name(name: str, fingerprint: str) -> str:
    """Without secrets, and still apart from a name that differs only in those."""
    shown = obsdk.redact(name)
    return f"{shown} ({fingerprint[:8]})" if "[redacted]" in shown else shown
