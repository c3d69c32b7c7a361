"""One chunk of a recording: its header, constant pools and events. Every chunk stands alone."""

import struct
from collections import defaultdict
from collections.abc import Iterator
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from obsdk_profile.read.jfr.bulk import Varints
from obsdk_profile.read.jfr.types import Types, length, varint, varints

Event = dict[str, Any]

MAGIC = b"FLR\0"
HEADER = struct.Struct(">4sHHqqqqqqqB2xB")
DAMAGE = (ValueError, LookupError, TypeError, ArithmeticError, RecursionError, StopIteration, struct.error)
"""What decoding arbitrary bytes can raise."""

_METADATA, _CHECKPOINT = 0, 1
_LATEST_NS = 2**62
_STACK = "jdk.types.StackTrace"


class Header(NamedTuple):
    magic: bytes
    major: int
    minor: int
    size: int
    pools_at: int
    metadata_at: int
    start_ns: int
    duration_ns: int
    start_ticks: int
    ticks_per_second: int
    unfinished: int
    flags: int


class RawStack(NamedTuple):
    """Method keys and line numbers (0 where unknown), root first."""

    methods: NDArray[np.uint64]
    lines: NDArray[np.int32]
    truncated: bool


class Chunk:
    def __init__(self, data: bytes, known_types: dict[bytes, Types]) -> None:
        self.header = Header._make(HEADER.unpack_from(data))
        if not self.header.flags & 1:
            raise ValueError("its integers are not compressed, which no released JVM writes")
        if not 0 <= self.header.start_ns <= self.header.start_ns + self.header.duration_ns < _LATEST_NS:
            raise ValueError("its times are impossible")
        self._data = data
        self.types = self._read_types(known_types)
        self._positions = _index_events(data)
        self._varints = Varints(data)
        self._pools: dict[int, dict[int, Any]] = defaultdict(dict)
        self._tick_ns = 1e9 / self.header.ticks_per_second
        for start in self._positions[_CHECKPOINT]:
            self._read_checkpoint(*self._extent(start))

    def time_ns(self, event: Event) -> int:
        time_ns = self.header.start_ns + self.span_ns((event["startTime"] - self.header.start_ticks) % 2**64)
        if not 0 <= time_ns < _LATEST_NS:
            raise ValueError("its times are impossible")
        return time_ns

    def span_ns(self, ticks: int) -> int:
        return int((ticks - (ticks >> 63 << 64)) * self._tick_ns)  # A varint is unsigned, and a duration is not.

    def has(self, event_type: str) -> bool:
        return self.types.ids.get(event_type) in self._positions

    def events(self, event_type: str) -> Iterator[Event]:
        type_id = self.types.ids.get(event_type, -1)
        for pos, end in map(self._extent, self._positions.get(type_id, ())):
            event, pos = self.types.decoder(type_id)(self._data, pos)
            if pos > end:
                raise ValueError(f"a {event_type} event is longer than it says")
            yield event

    def _extent(self, start: int) -> tuple[int, int]:
        """Where an event's fields start and end."""
        size, pos = varint(self._data, start)
        return varint(self._data, pos)[1], start + size

    def pool(self, type_name: str) -> dict[int, Any]:
        return self._pools[self.types.ids.get(type_name, -1)]

    def text(self, value: str | int | None) -> str:
        found = self.pool("java.lang.String").get(value) if isinstance(value, int) else value
        return found if isinstance(found, str) else ""

    def _read_types(self, known: dict[bytes, Types]) -> Types:
        (size, type_id, _start, _duration, _id), pos = varints(self._data, self.header.metadata_at, 5)
        if type_id != _METADATA:
            raise ValueError("its metadata is not where the header says")
        description = self._data[pos : self.header.metadata_at + size]
        if description not in known:
            known[description] = Types(description)
        return known[description]

    def _read_checkpoint(self, pos: int, end: int) -> None:
        data = self._data
        (_start, _duration, _previous), pos = varints(data, pos, 3)
        pools, pos = length(data, pos + 1)
        for _ in range(pools):
            type_id, pos = varint(data, pos)
            count, pos = length(data, pos)
            pool = self._pools[type_id]
            if self.types.names[type_id] == _STACK:
                pos = self._read_stacks(pool, count, pos, end)
            else:
                decode = self.types.decoder(type_id)
                for _ in range(count):
                    key, pos = varint(data, pos)
                    value, pos = decode(data, pos)
                    pool.setdefault(key, value)
        if pos > end:
            raise ValueError("a constant pool is longer than it says")

    def _read_stacks(self, pool: dict[int, RawStack], count: int, pos: int, end: int) -> int:
        """Stacks are most of a recording and are nothing but varints, so they are decoded all at once."""
        stack = self.types.fields[self.types.ids[_STACK]]
        frame = self.types.fields[stack[-1].type_id]
        if [field.name for field in stack] != ["truncated", "frames"] or not all(map(self.types.is_varint, frame)):
            raise ValueError("its stack traces have an unknown layout")
        names, width = [f.name for f in frame], len(frame)
        starts, data = self._varints.starts(pos, end), self._data
        keys, truncated, firsts, depths, at = [], [], [], [], 0
        for _ in range(count):
            key, pos = varint(data, int(starts[at]))
            keys.append(key)
            truncated.append(data[pos] != 0)
            depths.append(length(data, pos + 1)[0])
            firsts.append(at + 3)
            at += 3 + depths[-1] * width
        after = int(starts[at])
        bounds = [0, *accumulate(depths)]
        # The place among the varints of every frame, with each stack turned round to begin at its root.
        frames = np.repeat(np.array(firsts, np.intp) + (np.array(bounds[1:], np.intp) - 1) * width, depths)
        frames -= np.arange(bounds[-1]) * width
        methods = self._varints.at(starts[frames + names.index("method")])[0]
        lines = self._varints.at(starts[frames + names.index("lineNumber")])[0].astype(np.int32).clip(0)
        for key, cut, (first, last) in zip(keys, truncated, pairwise(bounds), strict=True):
            pool.setdefault(key, RawStack(methods[first:last], lines[first:last], cut))
        return after


def _index_events(data: bytes) -> dict[int, list[int]]:
    """Where each event starts, by type. Most have a size of one byte, so that case is spelled out."""
    positions = defaultdict(list)
    start, total = HEADER.size, len(data)
    while start < total:
        size, type_id = data[start], data[start + 1]
        if size >= 0x80:
            size, pos = varint(data, start)
            type_id = varint(data, pos)[0]
        elif type_id >= 0x80:
            type_id = varint(data, start + 1)[0]
        if size < 2:
            raise ValueError(f"the event at byte {start} has an impossible size")
        positions[type_id].append(start)
        start += size
    if start > total:
        raise ValueError("its last event runs past its end")
    return positions
