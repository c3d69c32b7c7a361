"""Read log4j text into a log for each process."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import tzinfo
from functools import cached_property
from itertools import islice

from obsdk._framework import Framework
from obsdk._ingest.logs.collected import Origin, Unwrapper, keeping_pieces_together
from obsdk._ingest.logs.dates import SECOND, Clock, parse_zone
from obsdk._ingest.logs.json_records import JsonRecords
from obsdk._ingest.logs.layout import Layout, compile_layout
from obsdk._ingest.logs.learning import learn
from obsdk._ingest.logs.pattern_records import PatternRecords, find_tail
from obsdk._ingest.process.log import ProcessLog
from obsdk._ingest.process.records import Batch, LogRecord, Records, Spool
from obsdk._ingest.process.rules import logger_likeness
from obsdk._ingest.sources.source import Source

_SAMPLE_LINES = 200
_KNOWN_LINES = 48
_ENOUGH_HELD_LINES, _MAX_HELD_LINES = 20_000, 200_000
_HEADER_CHARS = 700
_TIMED = re.compile(r".{0,160}?\d:\d\d:\d\d|\[?\d")
_JSON_START = re.compile(r'[\[, ]{0,3}\{\s*("|$)')


class TextReader:
    def __init__(
        self, frameworks: Callable[[], Sequence[Framework]], options: Mapping[str, object], spool: Spool
    ) -> None:
        """Raises `InputError` for a bad option."""
        self.unread: list[str] = []
        """Processes in collected output of which no line could be read."""
        self.spool, self._frameworks = spool, frameworks
        self._given = compile_layout(str(options["layout"])) if options.get("layout") is not None else None
        zone = options.get("timezone")
        self.zone = zone if zone is None or isinstance(zone, tzinfo) else parse_zone(str(zone))
        self._unwrapper = Unwrapper()
        self._followed: dict[Origin, tuple[_Process, ProcessLog]] = {}

    def read(self, source: Source, blocks: Iterable[bytes]) -> list[ProcessLog]:
        processes: dict[Origin, _Process] = defaultdict(lambda: _Process(self))
        self._unwrapper = Unwrapper()
        for block in keeping_pieces_together(blocks):
            for origin, bare in self._unwrapper.feed(block):
                processes[origin].feed(bare)
            while sum(len(each.held) for each in processes.values()) >= _MAX_HELD_LINES:
                max(processes.values(), key=lambda each: len(each.held)).choose()
            for each in processes.values():
                each.store()
        logs = {origin: each.log(source.name, origin) for origin, each in processes.items()}
        self.unread = [name for (name, _), log in logs.items() if not log.records and name[-3:] not in ".py"]
        return [log for log in logs.values() if log.records]

    def read_on(self, source: str, block: bytes) -> Iterator[tuple[ProcessLog, Sequence[LogRecord]]]:
        """The records in the next block of a growing log. Only a process's first are stored, to show its layout."""
        new: dict[Origin, _Process] = defaultdict(lambda: _Process(self))
        for origin, bare in self._unwrapper.feed(block):
            if origin not in self._followed:
                new[origin].feed(bare)
            elif records := self._followed[origin][0].records_in(bare):
                yield self._followed[origin][1], records
        for origin, process in new.items():
            if (log := process.log(source, origin)).records:
                self._followed[origin] = process, log
                yield from ((log, first) for first in log.blocks())

    def why_nothing(self) -> str:
        if self._given:
            return "no line fits --layout; give the pattern exactly as the log4j configuration has it"
        return (
            "no line has a time and then a known message of a framework, or is in a stock layout; "
            "give a log written at level INFO with times, or its pattern with --layout"
        )

    @cached_property
    def messages(self) -> re.Pattern[str]:
        """Finds where a known message begins."""
        known = "|".join(message for framework in self._frameworks() for message in framework.messages)
        return re.compile(rf"(?<!\w)(?:{known or '(?!)'})")

    def layouts(self, sample: list[str], known: list[tuple[str, int]]) -> tuple[list[Layout], list[str]]:
        """The layouts to try, best first, and the frameworks whose stock layout is as good as the best."""
        users: dict[Layout, list[str]] = {self._given: []} if self._given else {}
        for framework in self._frameworks():
            for pattern in framework.layouts:
                users.setdefault(compile_layout(pattern), []).append(framework.name)
        fits = {layout: _fit(layout, sample) for layout in users}
        # Of layouts that fit as many lines, the user's wins, and then the one that explains most of each.
        ranked = sorted(users, key=lambda layout: (fits[layout], not users[layout], layout.before.groups), reverse=True)
        explained = len(_headers(ranked[0], known)) if ranked else 0
        if not self._given and explained < len(known):
            merits = {
                layout: self._merit(layout, sample, known) for layout in learn(known, sample, self.messages.pattern)
            }
            learnt = sorted(merits, key=merits.__getitem__, reverse=True)[:3]
            if learnt and merits[learnt[0]][0] > explained:
                return learnt + ranked, []
        return ranked, [name for layout in ranked if fits[layout] == fits[ranked[0]] for name in users[layout]]

    def _merit(self, layout: Layout, sample: list[str], known: list[tuple[str, int]]) -> tuple[int, ...]:
        """Above all, how many known messages it finds where they are. Then how much sense its fields make."""
        headers = _headers(layout, known)
        names = [name.partition("=")[0] for each in self._frameworks() for name in (*each.loggers, *each.text_loggers)]
        loggers = {header.get("logger") for header in headers}
        return (
            len(headers),
            sum(any(logger_likeness(logger, name) for name in names) for logger in loggers if logger),
            "logger" in layout.before.groupindex or layout.after is not None,
            _fit(layout, sample),
            len({header.get("thread") for header in headers} - {None}),
        )


class _Process:
    """Holds the first lines back until they show which layout fits best."""

    def __init__(self, reader: TextReader) -> None:
        self._reader, self._clock = reader, Clock(reader.zone)
        self.held: list[str] = []
        self._sample: list[str] = []
        self._known: list[tuple[str, int]] = []
        self._records: PatternRecords | JsonRecords | None = None
        self._frameworks: list[str] = []
        self._stored = Records()
        self._opening: list[tuple[int, str]] = []

    def feed(self, text: str) -> None:
        if self._records:
            self._records.feed(text)
            return
        self.held += (lines := text.split("\n"))
        for line in lines:
            if _TIMED.match(line) or _JSON_START.match(line):
                if message := self._reader.messages.search(line, 1, _HEADER_CHARS):
                    self._known.append((line, message.start()))
                if message or len(self._sample) < _SAMPLE_LINES:
                    self._sample.append(line)
                if len(self._known) >= _KNOWN_LINES and len(self._sample) >= _SAMPLE_LINES:
                    self.choose()
                    return
        if self._known and len(self.held) >= _ENOUGH_HELD_LINES:
            self.choose()

    def choose(self) -> PatternRecords | JsonRecords:
        known = [(line, start) for line, start in self._known if not _JSON_START.match(line)]
        layouts, frameworks = self._reader.layouts(self._sample, known[:: len(known) // _KNOWN_LINES or 1])
        objects = sum(_JSON_START.match(line) is not None for line in self._sample)
        if objects > (_fit(layouts[0], self._sample) if layouts else 0):
            self._records = JsonRecords(self._clock)
        else:
            self._records, self._frameworks = PatternRecords(layouts, self._clock), frameworks
        self.feed("\n".join(self.held))
        self.held, self._sample, self._known = [], [], []
        return self._records

    def records_in(self, text: str) -> Batch:
        assert self._records
        self._records.feed(text)
        self._records.close()  # The next line may be long in coming.
        return Batch(dict(zip(LogRecord.__struct_fields__, self._records.take(), strict=False)))

    def store(self) -> None:
        """Move the records that are whole out of memory."""
        if self._records:
            times, _, _, messages, *_ = columns = self._records.take()
            self._opening += islice(zip(times, messages, strict=True), 50 - len(self._opening))
            self._stored.store(self._reader.spool, columns)

    def log(self, file: str, origin: Origin) -> ProcessLog:
        container, host = origin
        source = f"{file}#{container}" if container else file
        records = self._records or self.choose()
        records.close()
        self.store()
        # From the content, so that ids do not depend on where the file is kept.
        identity = ascii((source.split("/")[-2:], self._opening))
        log = ProcessLog(
            id=hashlib.sha256(identity.encode()).hexdigest()[:12],
            kind="text",
            source=source,
            host=host,
            records=self._stored,
            frameworks=tuple(self._frameworks),
            resolution_ns=self._clock.resolution_ns,
            last_ns=self._stored[-1].time_ns if self._stored else None,
        )
        _report_limits(log, self._clock, records.misfits)
        return log


def _headers(layout: Layout, known: list[tuple[str, int]]) -> list[dict[str, str]]:
    """The fields of the lines whose known message it puts in the right place."""
    found = [match for line, start in known if (match := layout.before.match(line)) and match.end() == start]
    # Fields after the message are not on the first line of a message that has several.
    has_tails = 2 * _fit(layout, [match.string for match in found]) >= len(found)
    return [match.groupdict() for match in found if has_tails]


def _fit(layout: Layout, lines: list[str]) -> int:
    return sum(
        bool(layout.before.match(line) and (not layout.after or find_tail(layout.after, [line]))) for line in lines
    )


def _report_limits(log: ProcessLog, clock: Clock, misfits: int) -> None:
    if misfits:
        log.add_gap("bad_line", f"{misfits:,} lines begin like records and fit no layout", "check --layout", misfits)
    if clock.resolution_ns >= SECOND:
        seconds = clock.resolution_ns // SECOND
        message = f"times are cut to {seconds} s, so every duration can be {seconds} s out, and shorter ones read as 0"
        log.add_gap("text_resolution", message, "add milliseconds (.SSS) to the layout's %d")
    if clock.date_missing:
        message = (
            "times have no full, unambiguous date, so they are placed in the 1970s and line up with no other source"
        )
        log.add_gap("text_date", message, "log with %d{ISO8601}, or give the date's format with --layout")
    elif clock.zone_assumed:
        message = "times name no zone and are read as UTC: durations hold, but the run may be placed hours out"
        log.add_gap("text_time_zone", message, "give --timezone")
