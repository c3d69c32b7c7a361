"""Match log messages by wording, and notice when the wording has changed."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from itertools import compress, count

from obsdk._ingest.process.records import Batch, LogRecord, of_several_lines

_OPENING = re.compile(r"\^(?:([\w :,-]+)|\(\?:([\w |]+)\))(?![?*{])")
_TOKEN = re.compile(r"\\.|\[(?:\\.|[^\]])+\]|.")
_ROUTINE = frozenset(("TRACE", "DEBUG", "INFO"))


@dataclass(frozen=True)
class LogRule:
    """One kind of message."""

    name: str
    pattern: str
    """A regular expression, searched for in the message. Anchor it with `^` where you can."""
    logger: str | None = None
    """The full name of its logger or package. Logs that shorten names, or have none, still match."""
    hint: str | None = None
    """Text that such a message holds however it is worded: one that holds it and matches no rule is unmatched."""


@lru_cache(maxsize=65536)
def logger_likeness(written: str, name: str) -> int:
    """2 if a logger as a log wrote it is `name` or under it, 1 if it is shortened and might be, else 0."""
    written = written.partition("$")[0]
    if f"{written}.".startswith(f"{name}.") or name.endswith(f".{written}"):
        return 2
    parts, full = written.split("."), name.split(".")
    if len(parts) < len(full):
        return 0
    packages_fit = all(part and whole.startswith(part) for part, whole in zip(parts[:-1], full, strict=False))
    return int(packages_fit and (len(parts) > len(full) or parts[-1] == full[-1]))


def _could_be(written: str, name: str) -> bool:
    # A name that is cut on the left no longer says which package it is in.
    last = name.rpartition(".")[2]
    *packages, simple = written.partition("$")[0].split(".")
    fits = name.endswith(written) or simple == last if last[:1].isupper() else len(packages) < 2 or last in packages
    return fits or logger_likeness(written, name) > 0


@lru_cache(maxsize=1024)
def _openings(pattern: str) -> list[str]:
    """Texts of which every match begins with one; none if the pattern does not show that plainly."""
    depth = 0
    for token in _TOKEN.findall(pattern):
        depth += (token == "(") - (token == ")")
        if token == "|" and not depth:
            return []
    return (found[1] or found[2]).split("|") if (found := _OPENING.match(pattern)) else []


class _Candidates:
    """The rules that one logger can have. Most messages begin like none of them, which is quick to see."""

    def __init__(self, rules: list[LogRule]) -> None:
        self.openings = tuple(text for rule in rules for text in _openings(rule.pattern))
        self.length = min(map(len, self.openings), default=0)
        self.by_start = {text[: self.length]: _open_to(rules, text[: self.length]) for text in self.openings}
        self.unanchored = _open_to(rules, None)
        self.hints = {rule.hint for rule in rules if rule.hint}
        self.telling = ("",) if self.unanchored or self.hints else self.openings


def _open_to(rules: list[LogRule], start: str | None) -> list[tuple[str, Callable[[str], re.Match[str] | None]]]:
    """The names and searches of the rules that a message which starts so can match."""
    return [
        (rule.name, re.compile(rule.pattern).search)
        for rule in rules
        if not (openings := _openings(rule.pattern))
        or (start is not None and any(text.startswith(start) for text in openings))
    ]


class Matcher:
    def __init__(self, rules: Sequence[LogRule]) -> None:
        self.unmatched = 0
        self.example = ""
        self._candidates = cache(
            lambda logger: _Candidates([rule for rule in rules if not rule.logger or _could_be(logger, rule.logger)])
        )

    def sift(self, records: Sequence[LogRecord]) -> list[LogRecord]:
        if not isinstance(records, Batch):
            return list(records)  # They are made already, and matching one costs little more than sifting it.
        loggers, levels, messages = (records.columns[name] for name in ("logger", "level", "message"))
        telling = {logger: self._candidates(logger).telling for logger in set(loggers)}
        reasons = (
            map(str.startswith, messages, map(telling.__getitem__, loggers)),
            map(unusual.__contains__, levels) if (unusual := set(levels) - _ROUTINE) else (),
            records.columns["exception"],
        )
        kept = {len(records) - 1}.union(of_several_lines(messages), *(compress(count(), each) for each in reasons))
        return records.pick(sorted(kept))

    def match(self, record: LogRecord) -> tuple[str, re.Match[str]] | None:
        if record.event is None:
            rules, message = self._candidates(record.logger), record.message
            for name, search in rules.by_start.get(message[: rules.length], rules.unanchored):
                if match := search(message):
                    return name, match
            uncaught = record.exception and not record.level
            if rules.hints and not uncaught and any(map(message.__contains__, rules.hints)):
                self.unmatched, self.example = self.unmatched + 1, self.example or message[:160]
        return None
