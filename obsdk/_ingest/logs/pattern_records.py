"""Assemble records from the lines of a PatternLayout log."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import compress, count, pairwise
from operator import add, ne
from typing import Any

from obsdk._ingest.logs.dates import SECOND, Clock
from obsdk._ingest.logs.layout import Layout
from obsdk._ingest.process.records import Columns, of_several_lines

_DATED = re.compile(r"\[?\d{2,4}[-/]\d\d[-/]\d{2,4}[ T]\d\d:\d\d:\d\d")
_THROWABLE = re.compile(r"(?:[A-Za-z_][\w$]*\.)+[A-Z][\w$]*(?::|$)")
_FRAME = re.compile(r"\s+at \S")
_UNCAUGHT = ('Exception in thread "', "Traceback (most recent call last):")
_ANNOUNCES_TRACE = re.compile(r"(:|stack trace below\.)\s*$")
_LEVEL_NAMES = {"WARNING": "WARN", "SEVERE": "ERROR", "CRITICAL": "FATAL"}
_MAX_LINES_IN_RECORD = 10_000
_TAIL_CHARS = 600
_MINUTE = ("year", "month", "day", "half", "hour", "minute", "zone", "unix", "elapsed")
_PART_OF_MINUTE = r"\(\?P<(?:year|month|day|hour|minute)>[^()]*\)"
_PARTS_OF_MINUTE = re.compile(rf"{_PART_OF_MINUTE}(?:[^()|]*{_PART_OF_MINUTE})+")
_SHORTEST_RUN = 4
_SLICE_CHARS = 1 << 16
"""So that its columns stay in the processor's cache."""


class PatternRecords:
    """A record starts at a line that fits a layout from its first column, and runs until the next one."""

    def __init__(self, layouts: Sequence[Layout], clock: Clock) -> None:
        self.misfits = 0
        """Lines that begin with a time, as the records do, and fit no layout."""
        self.layout: Layout | None = layouts[0] if layouts else None
        self._layouts, self._clock = layouts, clock
        self._columns: Columns = [[] for _ in range(7)]
        self._lines: list[str] = []
        self._bracketed = False
        self._last_ns: int | None = None
        self._opened: tuple[Layout | None, int, dict[str, str | None]] | None = None

    def take(self) -> Columns:
        """The records that are whole, since the last call."""
        columns, self._columns = self._columns, [[] for _ in self._columns]
        return columns

    def feed(self, text: str) -> None:
        start = 0
        while (end := text.find("\n", start + _SLICE_CHARS)) >= 0:
            self._add_slice(text[start:end])
            start = end + 1
        self._add_slice(text[start:])

    def _add_slice(self, text: str) -> None:
        """A run of one-line records in one minute is read a column at a time, for speed."""
        if not (layout := self.layout) or layout.context_keys:
            self._add_lines(text)
            return
        splitter = _splitter(layout.before)
        parts, width = splitter.split(f"\n{text}"), splitter.groups + 1
        fields = {name: parts[index::width] for name, index in splitter.groupindex.items()}
        heads, bodies = parts[1::width], parts[width::width]
        if parts[0]:
            self._add_lines(parts[0][1:])
        cuts = {0, len(bodies)}
        for at in (*of_several_lines(heads), *of_several_lines(bodies)):
            cuts |= {at, at + 1}
        for column in (fields[name] for name in _MINUTE if name in fields):
            if column and column.count(column[0]) < len(column):
                cuts.update(compress(count(1), map(ne, column, column[1:])))
        for start, end in pairwise(sorted(cuts)):
            if end - start >= _SHORTEST_RUN:
                # The last one is left open, as lines of its own can follow.
                own = {name: column[start : end - 1] for name, column in fields.items()}
                start = end - 1 if self._add_run(layout, heads[start], own, bodies[start : end - 1]) else start
            self._add_lines("\n".join(map(str.__add__, heads[start:end], bodies[start:end])))

    def _add_run(self, layout: Layout, head: str, fields: dict[str, list[Any]], messages: list[str]) -> bool:
        """Gives False, and adds nothing, if one of them needs a closer look."""
        if not (first := layout.before.match(head + messages[0])):
            return False
        first_fields = first.groupdict()
        if layout.after:
            tails = [layout.after.search(message, len(message) - _TAIL_CHARS) for message in messages]
            if len(found := list(filter(None, tails))) < len(tails):
                return False
            fields |= {name: [tail[name] for tail in found] for name in layout.after.groupindex}
            first_fields |= found[0].groupdict()
            messages = [tail.string[: tail.start()] for tail in found]
        try:
            first_ns = self._clock.instant(first_fields, layout.zone)
        except ValueError:
            return False
        self.close()
        nothing = [None] * len(messages)
        seconds, fractions, loggers, levels, threads = (
            fields.get(name, nothing) for name in ("second", "fraction", "logger", "level", "thread")
        )
        minute_ns = first_ns - _second_ns(seconds[0]) - _fraction_ns(fractions[0])
        times = _converted(lambda second: minute_ns + _second_ns(second), seconds)
        columns: tuple[Iterable[object], ...] = (
            map(add, times, map(_fraction_ns, fractions)) if "fraction" in fields else times,
            [logger or "" for logger in loggers],
            _converted(_level, levels),
            messages,
            [thread.strip() if thread else None for thread in threads] if "thread" in fields else nothing,
            nothing,
            nothing,
        )
        for column, values in zip(self._columns, columns, strict=True):
            column += values
        return True

    def _add_lines(self, text: str) -> None:
        for line in text.split("\n"):
            if not line.startswith("\tat "):  # A frame opens no record, and some logs are mostly frames.
                self._add(line)
            elif self._opened and len(self._lines) < _MAX_LINES_IN_RECORD:
                self._lines.append(line)

    def _add(self, line: str) -> None:
        if self.layout and self._open(self.layout, line):
            return
        if self.layout and self.layout.wrapper and (wrapper := self.layout.wrapper.match(line)):
            line = line[wrapper.end() :]
        if line.startswith(_UNCAUGHT) and self._last_ns is not None and not self._is_quoted(line):
            # The runtime prints these itself, with no header.
            self.close()
            self._opened, self._lines = (None, self._last_ns, {}), []
        elif _DATED.match(line):
            # Collected output can hold several logs, each with its own layout.
            for layout in self._layouts:
                if layout is not self.layout and self._open(layout, line):
                    return
            if line.startswith("[") == self._bracketed:
                self.misfits += 1
                self.close()
        if self._opened and len(self._lines) < _MAX_LINES_IN_RECORD:
            self._lines.append(line)

    def _is_quoted(self, line: str) -> bool:
        """Whether the open record introduces this traceback, as one for a failed Python task does."""
        before = next((text for text in reversed(self._lines[-3:]) if text.strip()), "")
        return line.startswith("Traceback") and bool(self._opened and _ANNOUNCES_TRACE.search(before[-40:]))

    def _open(self, layout: Layout, line: str) -> bool:
        if not (match := layout.before.match(line)):
            return False
        fields = match.groupdict()
        try:
            time_ns = self._clock.instant(fields, layout.zone)
        except ValueError:
            return False
        self.close()
        self._bracketed, self._last_ns = line.startswith("["), time_ns
        self._opened, self._lines = (layout, time_ns, fields), [line[match.end() :]]
        return True

    def close(self) -> None:
        if self._opened is None:
            return
        (layout, time_ns, fields), lines, self._opened = self._opened, self._lines, None
        while len(lines) > 1 and not lines[-1].strip():
            lines.pop()
        if layout is None:
            self._append(time_ns, "", "", lines[0], None, "\n".join(lines), None)
            return
        if layout.after and (found := find_tail(layout.after, lines)):
            index, tail = found
            fields |= tail.groupdict()
            lines[index] = lines[index][: tail.start()]
            cut = index + 1
        else:
            cut = _start_of_trace(lines)
        context = {key: fields.get(f"context{n}") or "" for n, key in enumerate(layout.context_keys)}
        self._append(
            time_ns,
            fields.get("logger") or "",
            _level(fields.get("level")),
            "\n".join(lines[:cut]),
            thread.strip() if (thread := fields.get("thread")) else None,
            "\n".join(lines[cut:]).strip("\n") or None,
            {key: value for key, value in context.items() if value} or None,
        )

    def _append(self, *values: object) -> None:
        for column, value in zip(self._columns, values, strict=True):
            column.append(value)


@lru_cache(maxsize=128)
def _splitter(header: re.Pattern[str]) -> re.Pattern[str]:
    """The same headers, found faster: the date down to its minute is one group, as each costs a string a line."""
    written = _PARTS_OF_MINUTE.sub(_as_one_group, header.pattern)
    # A counted repeat is slow to start, and ranges are checked faster than Unicode's classes.
    written = written.replace(r"\d{2}", "[0-9][0-9]").replace(r"(?P<logger>[\w", r"(?P<logger>[A-Za-z\w")
    return re.compile(f"\n({written})", header.flags | re.M)


def _as_one_group(groups: re.Match[str]) -> str:
    opening, _, rest = groups[0].partition(">")
    return opening + ">" + re.sub(r"\(\?P<\w+>|\)", "", rest) + ")"


def _converted(convert: Callable[[Any], Any], column: list[Any]) -> Iterator[Any]:
    """For a column with few distinct values."""
    return map({value: convert(value) for value in set(column)}.__getitem__, column)


def _second_ns(written: str | None) -> int:
    return int(written or 0) * SECOND


@lru_cache(maxsize=1024)
def _fraction_ns(written: str | None) -> int:
    return int((written or "").ljust(9, "0"))


def _level(written: str | None) -> str:
    return _LEVEL_NAMES.get(level := (written or "").upper(), level)


def find_tail(after: re.Pattern[str], lines: list[str]) -> tuple[int, re.Match[str]] | None:
    """The line on which the message ends. One that merely ends in brackets has no dotted logger in them."""
    first = None
    for index, line in enumerate(lines):
        if match := after.search(line, max(0, len(line) - _TAIL_CHARS)):
            if "." in match.groupdict().get("logger", "."):
                return index, match
            first = first or (index, match)
    return first


def _start_of_trace(lines: list[str]) -> int:
    for index in range(1, len(lines)):
        if _FRAME.match(lines[index]):
            break  # The message itself quotes a trace.
        if not (named := _THROWABLE.match(lines[index])):
            continue
        if named[0].rstrip(":").endswith(("Exception", "Error")) or any(map(_FRAME.match, lines[index : index + 200])):
            return index
    return len(lines)
