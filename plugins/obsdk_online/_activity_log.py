"""Read an activity log: JSON Lines of `obsdk.Activity`, which any engine can write."""

import hashlib
import os
import re
import select
from collections.abc import Iterator
from itertools import accumulate

import msgspec
import numpy as np

import obsdk
from obsdk_online._rows import END_OF_TIME

_ACTIVITY = msgspec.json.Decoder(obsdk.Activity)
_ERRORS = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)
_LONGEST_LINE = 1 << 24


class _Start(msgspec.Struct, gc=False, order=True):
    start_ns: int


_decode_starts = msgspec.json.Decoder(_Start).decode_lines


def application_id(name: str, head: bytes) -> str:
    """The file's name, and a digest of its first record to tell runs apart."""
    lines = head.split(b"\n", 100)[:100]
    first = next((activity for line in lines for activity in parse(line, name, 1)[0]), None)
    return f"{name.split('.')[0]}-{hashlib.sha256(msgspec.json.encode(first)).hexdigest()[:8]}"


def parse(block: bytes, name: str, number: int) -> tuple[list[obsdk.Activity], list[tuple[str, int, str]]]:
    """The activities on these lines, of which the first has this number, and a gap if some could not be read."""
    try:
        return _ACTIVITY.decode_lines(block), []
    except _ERRORS:
        pass
    activities, faults = [], []
    for at, line in enumerate(block.split(b"\n"), number):
        try:
            activities.append(_ACTIVITY.decode(line))
        except _ERRORS:
            try:
                if line.strip():
                    activities.append(_leniently(line))
            except _ERRORS as error:
                faults.append(f"{name}, line {at:,}: {error}; the line is left out")
    return activities, [("bad_line", len(faults), faults[0])] if faults else []


def _leniently(line: bytes) -> obsdk.Activity:
    """Take numbers as names, and text or whole floats as times."""
    fields = msgspec.json.decode(line, type=dict[str, object])
    for name in ("worker", "to_worker", "operator"):
        if type(fields.get(name)) is int:
            fields[name] = str(fields[name])
    return msgspec.convert(fields, obsdk.Activity, strict=False)


class ActivityLogs(obsdk.SourceReader):
    """Each file is an application."""

    def __init__(self, loader: obsdk.Loader) -> None:
        super().__init__(loader)
        self._logs: dict[obsdk.Source, _Log] = {}
        self._resumed = loader.position or ""

    def feed(self, source: obsdk.Source, block: bytes) -> None:
        log = self._logs[source] = self._logs.get(source) or _Log(self.loader, source, self._resumed)
        log.feed(block)
        # One position cannot stand for several files, so those are read again from their start.
        self.loader.position = f"{log.number} {log.app.id}" if len(self._logs) == 1 else "-"

    def close(self, source: obsdk.Source) -> None:
        if log := self._logs.get(source):
            source.report_damage(log.app)
            if self.loader.watching and not log.usable:
                raise obsdk.InputError(f"{log.fault}, and no line is an activity; write one JSON object a line")


class _Log:
    def __init__(self, loader: obsdk.Loader, source: obsdk.Source, position: str) -> None:
        self.app = loader.application("activity-log", application_id(source.path.name, source.head))
        self.app.name, self.app.streaming = source.path.name, True
        resumed = re.fullmatch(rf"(?:\d+ )?(\d{{1,18}}) {re.escape(self.app.id)}", position)
        self._first, self.number = int(resumed[1]) if resumed else 1, 1
        """The line to go on from, and the next line."""
        self._name = self.fault = source.name
        self.usable = self._first > 1
        self._horizons = _horizons(source, self._first) if loader.watching else []

    def feed(self, block: bytes) -> None:
        number, self.number = self.number, self.number + _line_count(block)
        if self.number > self._first or not block.endswith(b"\n"):
            block = block.split(b"\n", self._first - number)[-1] if number < self._first else block
            activities, gaps = parse(block, self._name, max(number, self._first))
            self.usable |= bool(activities)
            self.fault = gaps[0][2] if gaps and self.fault == self._name else self.fault
            obsdk.Update(application=self.app.id, activities=activities, gaps=gaps).add_to(self.app)
        while self._horizons and self._horizons[-1][0] <= self.number:
            self._horizons.pop()
        self.app.complete_ns = self._horizons[-1][1] if self._horizons else None


def _line_count(block: bytes) -> int:
    return int(np.count_nonzero(np.frombuffer(block, np.uint8) == ord("\n")))  # Quicker than bytes.count.


def _horizons(source: obsdk.Source, first: int) -> list[tuple[int, int]]:
    """For each block that is already written, last first: the line after it, and the earliest start from it on.

    With that, records in any order give exact windows, and records in roughly time order need little memory.
    """
    ends, beginnings = [1], []
    for block in source.blocks():
        ends.append(ends[-1] + _line_count(block))
        try:
            starts = _decode_starts(block) if ends[-1] >= first else []
        except _ERRORS:
            starts = [_Start(each.start_ns) for each in parse(block, "", 1)[0]]
        beginnings.append(min(starts).start_ns if starts else END_OF_TIME)
    earliest = (time if time < END_OF_TIME else -END_OF_TIME for time in accumulate(reversed(beginnings), min))
    return list(zip(reversed(ends), earliest, strict=False))


def follow_pipe(descriptor: int, name: str) -> Iterator[obsdk.Update]:
    """Follow a pipe until its writer closes it."""
    application, partial, number, closed = None, b"", 1, False
    while not closed:
        data = b""
        while len(data) < 1 << 20 and not closed and select.select([descriptor], [], [], 0)[0]:
            data += (chunk := os.read(descriptor, 1 << 20))
            closed = not chunk
        block, ending, partial = (partial + data + b"\n" * closed).rpartition(b"\n")
        if len(partial) > _LONGEST_LINE:
            raise obsdk.InputError(f"{name}: has a line of over {_LONGEST_LINE:,} bytes; pipe in an activity log")
        if number == 1:
            block = block.removeprefix(b"\xef\xbb\xbf")
        activities, gaps = parse(block, name, number)
        number += block.count(b"\n") + len(ending)
        if application is None and (activities or gaps or closed):
            if not activities:
                raise obsdk.InputError(f"{name}: not an activity log; give other sources by their path, or add --once")
            application = application_id("stdin", block)
        yield obsdk.Update(
            application=application or "", activities=activities, gaps=gaps, caught_up=not data, ended=closed
        )
