"""Read an activity log: JSON Lines of `obsdk.Activity`, which any engine can write."""

import hashlib
import os
import select
from collections.abc import Iterator
from itertools import accumulate

import msgspec
import numpy as np

import obsdk

_ACTIVITY = msgspec.json.Decoder(obsdk.Activity)
_ERRORS = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)
_LATEST_NS = 2**62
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


def follow(source: obsdk.LiveSource) -> Iterator[obsdk.Update]:
    assert source.path is not None
    application = application_id(source.path.name, source.head())
    offset, number = _resumed(source.resume, application)
    horizons = _horizons(source, offset)
    source.seek(offset)
    usable, fault = offset > 0, ""
    while True:
        block = source.block()
        activities, gaps = parse(block, source.name, number)
        usable, fault = usable or bool(activities), fault or (gaps[0][2] if gaps else "")
        if source.once and not block and not usable:
            raise obsdk.InputError(f"{fault or source.name}, and no line is an activity; write one JSON object a line")
        number += int(np.count_nonzero(np.frombuffer(block, np.uint8) == ord("\n")))  # Quicker than bytes.count.
        at = source.tell()
        yield obsdk.Update(
            application=application,
            activities=activities,
            gaps=gaps,
            complete_ns=horizons.pop() if horizons else None,
            position=None if at is None else f"{at} {number} {application}",
            caught_up=not block,
        )


def _resumed(position: str | None, application: str) -> tuple[int, int]:
    parts = (position or "").split(" ", 2)
    if parts[2:] == [application] and parts[0].isdecimal() and parts[1].isdecimal():
        return int(parts[0]), int(parts[1])
    return 0, 1


def _horizons(source: obsdk.LiveSource, offset: int) -> list[int]:
    """For each block that is already written but the last, last first: when the earliest record from it on begins.

    With that, records in any order give exact windows, and records in roughly time order need little memory.
    """
    assert source.path is not None
    beginnings = []
    with obsdk.LiveSource(source.path, once=source.once) as ahead:
        ahead.seek(offset)
        while block := ahead.block():
            try:
                starts = _decode_starts(block)
            except _ERRORS:
                starts = [_Start(each.start_ns) for each in parse(block, "", 1)[0]]
            beginnings.append(min(starts).start_ns if starts else _LATEST_NS)
            if not source.once and len(starts) < 100:
                break  # It has reached the writer.
    return [time if time < _LATEST_NS else -_LATEST_NS for time in accumulate(reversed(beginnings), min)][1:]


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


def read(loader: obsdk.Loader, source: obsdk.Source) -> None:
    """Load a whole log, for `analyze` and `query`."""
    app = loader.application("activity-log", application_id(source.path.name, source.head))
    app.name, app.streaming = source.path.name, True
    number = 1
    for lines in source.line_blocks():
        activities, gaps = parse(b"\n".join(lines), source.name, number)
        number += len(lines)
        obsdk.Update(application=app.id, activities=activities, gaps=gaps).add_to(app)
    source.report_damage(app)
