"""Take apart what `kubectl logs`, `yarn logs` and container runtimes wrap around a process's output."""

import re
from collections.abc import Iterable, Iterator

import msgspec

_YARN_CONTAINER = re.compile(r"Container: (container_\w+) on (\S+?)(?:_\d+)?\s*$")
_YARN_FRAMING = re.compile(
    r"(LogAggregationType|LogType|LogLastModifiedTime|LogLength|LogContents|End of LogType):|[=*]{20,}$"
)
_PREFIX = re.compile(
    r"(?:\[(pod/[^\]\s]+)\] )?(?:\d{4}-\d\d-\d\dT[\d:]{8}\.\d{7,9}(?:Z|[+-][\d:]{5}) (?:std(?:out|err) [FP] )?)?"
)
_PROGRESS_BAR = re.compile(r"\s*$|\[[^\]=>]*[=>][^\]]*\]\s*(\[|$)")
_COLOUR = re.compile(r"\x1b\[[\d;]*m")


class _DockerLine(msgspec.Struct):
    log: str


def by_process(lines: Iterable[bytes]) -> Iterator[tuple[str, str | None, str]]:
    """For each line: the container that it came from or "", that container's host, and the bare line."""
    container, host = "", None
    for line in _plain(lines):
        if header := _YARN_CONTAINER.match(line):
            container, host = header[1], header[2]
        elif not (container and _YARN_FRAMING.match(line)) and (prefix := _PREFIX.match(line)):
            yield prefix[1] or container, host, line[prefix.end() :]


def _plain(lines: Iterable[bytes]) -> Iterator[str]:
    for raw in lines:
        # Truncation under a writer leaves NULs, and text copied from a web page has no-break spaces.
        line = raw.decode(errors="replace").replace("\0", "").replace("\xa0", " ").lstrip("\ufeff")
        if line.startswith('{"log":"'):
            line = _from_docker(line)
        if "\x1b" in line:
            line = _COLOUR.sub("", line)
        if "\r" in line:
            *overwritten, line = line.rstrip("\r").split("\r")
            yield from (text for text in overwritten if not _PROGRESS_BAR.match(text))
        yield line


def _from_docker(line: str) -> str:
    try:
        return msgspec.json.decode(line, type=_DockerLine).log.removesuffix("\n")
    except (msgspec.DecodeError, RecursionError):
        return line
