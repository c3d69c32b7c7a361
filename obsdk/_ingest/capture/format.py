"""Decode the capture format, which docs/capture-format.md describes."""

import io
import re
from collections import defaultdict
from contextlib import suppress
from typing import Annotated

import msgspec
from pyroaring import BitMap64

from obsdk._errors import InputError
from obsdk._ingest.process.log import ProcessLog
from obsdk._ingest.process.records import LogRecord, LogThread

VERSION = 1
MARK = b'{"obsdk":"'
ESCAPED_MARK = b'{\\"obsdk\\":\\"'
_MAX_HELD_LINES = 100_000
_MAX_FOLLOWED_THREADS = 4096
_CLOCK_STEP_NS = 100_000_000
_SPACED_MARK = re.compile(rb'^\s*\{.*"obsdk"\s*:\s*"')

# Bounded, so that a damaged digit cannot overflow a 64-bit column after an addition or a change of unit.
_Time = Annotated[int, msgspec.Meta(ge=-(2**61), le=2**61)]
_Count = Annotated[int, msgspec.Meta(ge=0, le=2**40)]


class Line(msgspec.Struct, gc=False, omit_defaults=True):
    """The fields of every type of record."""

    obsdk: str
    n: _Count
    type: str
    mono: _Time | None = None
    wall: _Time | None = None
    thread: _Count | None = None
    cpu: _Time | None = None
    runq: _Time | None = None
    classes: _Count | None = None
    class_ms: _Count | None = None
    jit_ms: _Count | None = None
    gc_ms: _Count | None = None
    logger: str = ""
    level: str = ""
    message: str = ""
    exception: str | None = None
    marker: str | None = None
    context: dict[str, str] | None = None
    logged_by: str | None = None
    name: str = ""
    data: msgspec.Raw = msgspec.Raw(b"null")
    os_tid: _Count | None = None
    count: _Count = 1
    reason: str = ""
    offset: _Count = 0
    size: _Count = 0
    version: int = 0
    runtime: str = "jvm"
    frameworks: tuple[str, ...] = ()
    main: str | None = None
    run: str | None = None
    host: str | None = None
    boot_id: str | None = None
    pid: _Count | None = None
    pid_ns: _Count | None = None
    time_ns: _Count | None = None
    cores: Annotated[int, msgspec.Meta(ge=0, le=2**20)] | None = None
    started: _Time | None = None
    code: int | None = None


_DECODER = msgspec.json.Decoder(Line)
_decode = _DECODER.decode


class _Wrapped(msgspec.Struct):
    """A line as a container runtime or log shipper stores it."""

    log: str = ""
    message: str = ""


def parse_block(block: bytes) -> tuple[list[Line], bytes, int]:
    """Of some whole lines: the records, the lines that are someone else's, and how many are damaged."""
    if b'"obsdk' not in block:
        return [], block, 0
    with suppress(msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return _DECODER.decode_lines(block), b"", 0
    lines, others, damaged = [], [], 0
    for text in io.BytesIO(block):
        try:
            if b"obsdk" in text and (line := _parse_line(text)):
                lines.append(line)
            else:
                others.append(text)
        except ValueError:
            damaged += 1
    return lines, b"".join(others), damaged


def _parse_line(text: bytes) -> Line | None:
    """The record on a line, after any prefix; None if the line is someone else's. Raises ValueError if damaged."""
    start = text.find(MARK)
    try:
        if start >= 0:
            return _decode_from(text, start)
        if ESCAPED_MARK in text and text.startswith(b"{"):
            wrapped = msgspec.json.decode(text, type=_Wrapped)
            return _parse_line((wrapped.log or wrapped.message).encode())
        return _decode(text) if b'"obsdk"' in text and b'"n"' in text and _SPACED_MARK.match(text) else None
    except (msgspec.DecodeError, RecursionError) as error:
        raise ValueError(str(error)) from None


def _decode_from(text: bytes, start: int) -> Line:
    try:
        return _decode(text[start:])
    except (msgspec.DecodeError, UnicodeDecodeError):
        # A record that was cut short can be followed on its line by a whole one.
        return _decode(text[text.rfind(MARK) :].decode(errors="replace"))


class Stream:
    """The records of one process, which a header has introduced."""

    def __init__(self, header: Line, source: str, offset_ns: int | None = None) -> None:
        if header.version != VERSION:
            raise InputError(
                f"{source}: the capture has format {header.version}, and this obsdk reads format {VERSION}; upgrade it"
            )
        self._own_offset = (header.wall or 0) - (header.mono or 0)
        self._offset = self._own_offset if offset_ns is None else offset_ns
        self.log = ProcessLog(
            id=header.obsdk,
            kind="capture",
            source=source,
            frameworks=header.frameworks,
            runtime=header.runtime,
            main=header.main,
            run_id=header.run,
            host=header.host,
            pid=header.pid,
            boot_id=header.boot_id,
            pid_namespace=header.pid_ns,
            monotonic_offset_ns=self._offset,
            cores=header.cores,
            start_ns=None if header.started is None else header.started - self._own_offset + self._offset,
        )
        self.file_parts: list[Line] = []
        self.lost: dict[str, int] = {}
        self.asynchronous = 0
        self.clock_step_ns = 0
        self._numbers = BitMap64()
        self._last_message: dict[int | None, LogRecord] = {}

    @property
    def missing(self) -> int:
        """How many records before the last one seen are absent, without the writer having said so."""
        absent = self._numbers.max() + 1 - len(self._numbers) if self._numbers else 0
        return max(0, absent - self.lost.get("write_failed", 0))

    def take(self, line: Line) -> LogRecord | None:
        """The message, event or sample on this line, if it is one and is no repeat."""
        if line.n in self._numbers:
            return None
        self._numbers.add(line.n)
        if line.mono is not None:
            self.log.last_ns = max(self.log.last_ns or 0, line.mono + self._offset)
            if line.type in ("log", "event", "sample"):
                record = self._record(line, line.mono + self._offset)
                if line.type == "log":
                    self._last_message[line.thread] = record
                return record
            if line.wall is not None and abs(step := line.wall - line.mono - self._own_offset) > _CLOCK_STEP_NS:
                self.clock_step_ns = step
        if line.type == "thread" and line.thread is not None:
            thread = self._thread(line.thread)
            thread.name, thread.os_tid = line.name, line.os_tid
        elif line.type == "thrown" and (message := self._last_message.get(line.thread)):
            message.exception = message.exception or line.exception
        elif line.type == "lost":
            self.lost[line.reason] = self.lost.get(line.reason, 0) + line.count
        elif line.type == "file":
            self.file_parts.append(line)
        elif line.type == "end":
            self.log.ended = True
        return None

    def shrink(self) -> None:
        """Bound the memory of a process that is followed. Of its threads, keep those that are newest or spoke last."""
        self.file_parts.clear()
        self._numbers.run_optimize()
        if len(self.log.threads) > 2 * _MAX_FOLLOWED_THREADS:
            spoken = sorted(self._last_message, key=lambda java_id: self._last_message[java_id].time_ns)
            half = _MAX_FOLLOWED_THREADS // 2
            kept = {*spoken[-half:], *list(self.log.threads)[-half:]}
            self.log.threads = {java_id: thread for java_id, thread in self.log.threads.items() if java_id in kept}
            self._last_message = {java_id: last for java_id, last in self._last_message.items() if java_id in kept}

    def _thread(self, java_id: int) -> LogThread:
        if java_id not in self.log.threads:
            self.log.threads[java_id] = LogThread(f"thread:{self.log.id}:{java_id}", java_id=java_id)
        return self.log.threads[java_id]

    def _record(self, line: Line, time_ns: int) -> LogRecord:
        thread = None if line.thread is None else self._thread(line.thread)
        self.asynchronous += line.logged_by is not None
        return LogRecord(
            time_ns=time_ns,
            logger=line.logger,
            level=line.level,
            message=line.message,
            exception=line.exception,
            thread=thread,
            thread_name=thread.name if thread else line.logged_by,
            context=line.context,
            marker=line.marker,
            event=line.name if line.type == "event" else None,
            json=bytes(line.data),
            cpu_ns=line.cpu,
            run_queue_ns=line.runq,
            classes=line.classes,
            class_ms=line.class_ms,
            jit_ms=line.jit_ms,
            gc_ms=line.gc_ms,
        )


def is_header(line: Line) -> bool:
    return line.type == "header" and line.wall is not None and line.mono is not None


class CaptureParser:
    """Parses a growing capture, or mixed text that holds one. It keeps no records, so its memory stays flat."""

    def __init__(self, source: str = "capture") -> None:
        self.damaged = 0
        """Lines that began as records and could not be used."""
        self._source = source
        self._streams: dict[str, Stream] = {}
        self._held: list[Line] = []

    @property
    def logs(self) -> list[ProcessLog]:
        """The processes seen so far, without records. `last_ns` moves on every second, however idle they are."""
        return [stream.log for stream in self._streams.values()]

    @property
    def lost(self) -> int:
        """Records that writers dropped, or that are missing between those seen."""
        return sum(stream.missing + sum(stream.lost.values()) for stream in self._streams.values())

    def feed(self, block: bytes) -> dict[ProcessLog, list[LogRecord]]:
        """Take the next whole lines, and give each process's new messages and events. Repeats are left out."""
        lines, _, damaged = parse_block(block)
        for line in lines:
            if line.obsdk not in self._streams and is_header(line):
                self._streams[line.obsdk] = Stream(line, self._source)
        found: defaultdict[ProcessLog, list[LogRecord]] = defaultdict(list)
        lines, self._held = self._held + lines, []
        for line in lines:
            if (stream := self._streams.get(line.obsdk)) is None:
                self._held.append(line)
            elif (record := stream.take(line)) and line.type != "sample":
                found[stream.log].append(record)
        self.damaged += damaged + len(self._held[_MAX_HELD_LINES:])
        del self._held[_MAX_HELD_LINES:]
        for stream in self._streams.values():
            stream.shrink()
        return found
