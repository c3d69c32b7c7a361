"""Decode one CTF trace with bt2. This is a script for the Python that has bt2, so it imports nothing of obsdk.

    python3 bt2_worker.py TRACE OUTPUT < tracepoints.json

Each piece of the trace is decoded by a child of its own, because at the first damage libbabeltrace2 gives up on the
whole trace, aborts or hangs. A piece that fails is halved, down to single packets. OUTPUT/pieces.json lists the
pieces. For each that was read, OUTPUT/N describes it in JSON, and OUTPUT/N.T has the int64 rows of its table T.
"""

from __future__ import annotations

import itertools
import json
import os
import re
import signal
import sys
import tempfile
from array import array
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import bt2

# bt2's Python objects cost ten times what decoding does, so events are read through the C API that they wrap.
native, utils, messages_module = (sys.modules[f"bt2.{name}"] for name in ("_native_bt", "utils", "message"))
wrap = messages_module._create_from_ptr
ABSENT = -1
STALL_CPU_SECONDS = 5
PACKET_MAGICS = (b"\xc1\x1f\xfc\xc1", b"\xc1\xfc\x1f\xc1")
Getter = Callable[[Any], int]


@dataclass
class Stream:
    """The times of its first and last events, and of its packets' two ends, in the clock's cycles."""

    cpu: int = ABSENT
    first: int | None = None
    last: int | None = None
    begin: int | None = None
    end: int = 0


class Decoder:
    """Turns messages into rows of (time, cpu, order, *fields), one table for each event class."""

    def __init__(self, tracepoints: dict[str, Any]) -> None:
        self.tracepoints = tracepoints
        self.texts: dict[str, int] = {}
        self.plans: dict[int, Any] = {}
        self.tables: list[tuple[dict[str, Any], array[int]]] = []
        self.facts: dict[str, Any] = {}
        self.streams: list[Stream] = []
        self.problems: list[tuple[str, int, int | None, int | None, int]] = []
        """What went wrong, on which CPU, from when to when, and how often."""
        self.count = 0

    def read_stream(self, iterator: Any) -> None:
        self.streams.append(stream := Stream())
        while True:
            signal.setitimer(signal.ITIMER_PROF, STALL_CPU_SECONDS)
            status, messages = native.bt2_self_component_port_input_get_msg_range(iterator._ptr)
            if not messages:
                break
            self.read_messages(stream, messages)
        signal.setitimer(signal.ITIMER_PROF, 0)
        with suppress(bt2.Stop):
            utils._handle_func_status(status, "cannot read the stream")

    def read_messages(self, stream: Stream, messages: list[Any]) -> None:
        plans, member = self.plans, native.field_structure_borrow_member_field_by_index_const
        for message in messages:
            if native.message_get_type(message) != native.MESSAGE_TYPE_EVENT:
                self.note(stream, wrap(message))
                continue
            time = native.clock_snapshot_get_value(native.message_event_borrow_default_clock_snapshot_const(message))
            if stream.last is None:
                stream.first = time
            elif time < stream.last:
                self.problems.append(("backwards", stream.cpu, time, stream.last, 1))
                time = stream.last
            stream.last = time
            self.count += 1
            event = native.message_event_borrow_event_const(message)
            key = int(native.event_borrow_class_const(event))
            if key not in plans:
                plans[key] = self.plan(message)
            if plans[key]:
                rows, scopes = plans[key]
                rows.extend((time, stream.cpu, self.count))
                for borrow, fields in scopes:
                    scope = borrow(event)
                    for index, get in fields:
                        rows.append(get(member(scope, index)))
            native.message_put_ref(message)

    def note(self, stream: Stream, message: Any) -> None:
        if isinstance(message, bt2._StreamBeginningMessageConst):
            clock = message.stream.cls.default_clock_class
            if clock is None:
                raise ValueError("its events have no timestamps")
            self.facts["env"] = {name: str(value) for name, value in message.stream.trace.environment.items()}
            offset = (clock.offset.seconds, clock.offset.cycles)
            self.facts["clock"] = [clock.name, str(clock.uuid or ""), clock.frequency, *offset]
        elif isinstance(message, bt2._PacketBeginningMessageConst):
            context = message.packet.context_field
            stream.cpu = int(context["cpu_id"]) if context is not None and "cpu_id" in context else ABSENT
            if message.packet.stream.cls.packets_have_beginning_default_clock_snapshot:
                begins = message.default_clock_snapshot.value
                stream.begin = begins if stream.begin is None else stream.begin
                if begins < stream.end:
                    self.problems.append(("overlap", stream.cpu, None, None, 1))
        elif isinstance(message, bt2._PacketEndMessageConst):
            if message.packet.stream.cls.packets_have_end_default_clock_snapshot:
                stream.end = message.default_clock_snapshot.value
        elif isinstance(message, (bt2._DiscardedEventsMessageConst, bt2._DiscardedPacketsMessageConst)):
            what = "events" if isinstance(message, bt2._DiscardedEventsMessageConst) else "packets"
            start = end = None
            if getattr(message.stream.cls, f"discarded_{what}_have_default_clock_snapshots"):
                start, end = message.beginning_default_clock_snapshot.value, message.end_default_clock_snapshot.value
            self.problems.append((what, stream.cpu, start, end, message.count or 1))

    def plan(self, message: Any) -> Any:
        """Where this event's class keeps the wanted fields, or None if the class is of no interest."""
        native.message_get_ref(message)
        event = wrap(message).event
        kind = next((k for k, (pattern, _) in self.tracepoints.items() if re.fullmatch(pattern, event.name)), None)
        if kind is None:
            return None
        sources = {
            "": (event.payload_field, native.event_borrow_payload_field_const),
            "context.": (event.common_context_field, native.event_borrow_common_context_field_const),
        }
        present = {prefix + name for prefix, (scope, _) in sources.items() for name in scope or ()}
        wanted = {"perf_cpu": ["perf_cpu"], **self.tracepoints[kind][1]}
        chosen = {column: next((name for name in names if name in present), None) for column, names in wanted.items()}
        columns, texts, scopes = ["time", "cpu", "order"], [], []
        for prefix, (scope, borrow) in sources.items():
            fields = []
            for index, name in enumerate(scope or ()):
                for column in (column for column, field in chosen.items() if field == prefix + name):
                    if get := self.getter(scope[name].cls):
                        fields.append((index, get))
                        columns.append(column)
                        texts += [column] * isinstance(scope[name], bt2._StringFieldConst)
            if fields:
                scopes.append((borrow, fields))
        rows = array("q")
        self.tables.append(({"kind": kind, "name": event.name, "columns": columns, "text_columns": texts}, rows))
        return rows, scopes

    def getter(self, field_class: Any) -> Getter | None:
        if isinstance(field_class, bt2._StringFieldClassConst):
            texts, text = self.texts, native.field_string_get_value
            return lambda field: texts.setdefault(text(field), len(texts))
        if isinstance(field_class, bt2._ArrayFieldClassConst):
            element = self.getter(field_class.element_field_class)
            return element and (lambda field: last_element(field, element))
        if isinstance(field_class, bt2._SignedIntegerFieldClassConst):
            return native.field_integer_signed_get_value  # type: ignore[no-any-return]
        if isinstance(field_class, bt2._UnsignedIntegerFieldClassConst):  # Its bits are kept, as an int64.
            return lambda field: (native.field_integer_unsigned_get_value(field) + 2**63) % 2**64 - 2**63
        return None

    def save(self, result: Path) -> None:
        for number, (_, rows) in enumerate(self.tables):
            result.with_suffix(f".{number}").write_bytes(rows)
        piece = {"events": self.count, "texts": list(self.texts), "tables": [table for table, _ in self.tables]}
        streams = [vars(stream) for stream in self.streams]
        result.write_text(json.dumps({**self.facts, **piece, "streams": streams, "problems": self.problems}))


def last_element(field: Any, get: Getter) -> int:
    length = native.field_array_get_length(field)
    return get(native.field_array_borrow_element_field_by_index_const(field, length - 1)) if length else ABSENT


class Sink(bt2._UserSinkComponent):  # type: ignore[misc]
    """Reads stream after stream. A muxer would cost time, and refuses a clock that steps back."""

    def __init__(self, config: Any, params: Any, setup: tuple[Decoder, int]) -> None:
        self.decoder, streams = setup
        self.ports = [self._add_input_port(str(index)) for index in range(streams)]

    def _user_graph_is_configured(self) -> None:
        self.iterators = [self._create_message_iterator(port) for port in self.ports]

    def _user_consume(self) -> None:
        for iterator in self.iterators:
            self.decoder.read_stream(iterator)
        raise bt2.Stop


def decode(trace: Path, decoder: Decoder) -> None:
    graph = bt2.Graph()
    reader = bt2.find_plugin("ctf").source_component_classes["fs"]
    ports = list(graph.add_component(reader, "source", {"inputs": [str(trace)]}).output_ports.values())
    sink = graph.add_component(Sink, "sink", obj=(decoder, len(ports)))
    for index, port in enumerate(ports):
        graph.connect_ports(port, sink.input_ports[str(index)])
    graph.run()


class Salvage:
    """Reads as much of a trace as can be read."""

    def __init__(self, trace: Path, output: Path, tracepoints: dict[str, Any]) -> None:
        self.trace, self.output, self.tracepoints = trace, output, tracepoints
        self.numbers = itertools.count()

    def pieces(self) -> Iterator[dict[str, Any]]:
        whole = self.attempt(self.trace)
        if "error" not in whole or "error" in (whole := self.attempt_bytes(b"")):
            yield whole
            return
        for file in sorted(self.trace.iterdir()):
            if file.is_file() and file.name != "metadata" and not file.name.startswith("."):
                data = file.read_bytes()
                for piece in self.halves(data, [*packet_starts(data), len(data)]):
                    yield {**piece, "file": file.name}

    def halves(self, data: bytes, bounds: list[int]) -> Iterator[dict[str, Any]]:
        piece = self.attempt_bytes(data[bounds[0] : bounds[-1]])
        if "error" not in piece or len(bounds) == 2:
            yield {**piece, "offset": bounds[0]}
        else:
            middle = len(bounds) // 2
            yield from self.halves(data, bounds[: middle + 1])
            yield from self.halves(data, bounds[middle:])

    def attempt_bytes(self, packets: bytes) -> dict[str, Any]:
        with tempfile.TemporaryDirectory(dir=self.output) as directory:
            Path(directory, "metadata").symlink_to(self.trace / "metadata")
            Path(directory, "stream").write_bytes(packets)
            return self.attempt(Path(directory))

    def attempt(self, trace: Path) -> dict[str, Any]:
        result = self.output / str(next(self.numbers))
        child = os.fork()
        if not child:
            try:
                signal.setitimer(signal.ITIMER_PROF, opening_seconds(trace))
                decode(trace, decoder := Decoder(self.tracepoints))
                decoder.save(result)
                os._exit(0)
            except Exception as error:
                result.write_text(str(error[0].message if isinstance(error, bt2._Error) else error), errors="replace")
            finally:
                os._exit(1)
        status = os.waitpid(child, 0)[1]
        if status == 0:
            return {"result": result.name}
        reason = "libbabeltrace2 crashed or hung" if os.WIFSIGNALED(status) else result.read_text(errors="replace")
        return {"error": reason}


def opening_seconds(trace: Path) -> float:
    """Ample CPU time to parse the metadata and index the packets. Some damaged sizes make the indexer loop for ever."""
    megabytes = {file.name: file.stat().st_size / 1e6 for file in trace.iterdir()}
    return 2 + 10 * megabytes["metadata"] + sum(megabytes.values()) / 10


def packet_starts(data: bytes) -> list[int]:
    """Every packet starts with the magic number."""
    first = min((at for magic in PACKET_MAGICS if (at := data.find(magic)) >= 0), default=None)
    found = [] if first is None else [match.start() for match in re.finditer(re.escape(data[first : first + 4]), data)]
    return sorted({0, *found})


if __name__ == "__main__":
    salvage = Salvage(Path(sys.argv[1]).resolve(), Path(sys.argv[2]), json.load(sys.stdin))
    (salvage.output / "pieces.json").write_text(json.dumps(list(salvage.pieces())))
