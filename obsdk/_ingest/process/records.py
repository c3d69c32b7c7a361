"""A log's records, kept in a temporary file so that a log of any size takes little memory."""

from __future__ import annotations

import math
import tempfile
import weakref
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice
from operator import attrgetter, itemgetter
from typing import Any, TypeVar, overload

import msgspec

from obsdk._errors import NoRoomError

T = TypeVar("T")
Block = tuple[int, Callable[[], bytes]]
"""The least key of some items, and what gives them back encoded."""
Columns = list[list[Any]]
"""Records, as a list for each of the first so many fields of `LogRecord`."""

_MOST_IN_MEMORY = 16 << 20
_MOST_MERGED = 150_000
_FAST = -3
_TIME = attrgetter("time_ns")


@dataclass(eq=False, slots=True)
class LogThread:
    """One life of a thread."""

    id: str
    """Its id in the `thread` table."""
    name: str | None = None
    os_tid: int | None = None
    java_id: int | None = None
    """`Thread.getId()`."""
    inferred: bool = False


class LogRecord(msgspec.Struct, eq=False, gc=False):
    """A log message, or a structured event. The counters run from the start of the thread or JVM."""

    time_ns: int
    logger: str = ""
    level: str = ""
    message: str = ""
    """With its continuation lines, and without the stack trace."""
    thread_name: str | None = None
    exception: str | None = None
    """The stack trace."""
    context: Mapping[str, str] | None = None
    thread: LogThread | None = None
    """The thread that logged it; None where only its name is known."""
    marker: str | None = None
    """`begin` or `end` of a user's span."""
    event: str | None = None
    """An event's name; None for a message."""
    json: bytes = b"null"
    """An event's data, undecoded."""
    cpu_ns: int | None = None
    run_queue_ns: int | None = None
    classes: int | None = None
    jit_ms: int | None = None
    gc_ms: int | None = None
    class_ms: int | None = None
    """Time spent on loading, linking and initialising classes, summed over threads."""

    @property
    def data(self) -> Any:
        """An event's data, decoded anew on each use."""
        return msgspec.json.decode(self.json)


def columns_of(records: Sequence[LogRecord]) -> Columns:
    return [list(map(attrgetter(name), records)) for name in LogRecord.__struct_fields__]


def of_several_lines(texts: list[str]) -> Iterable[int]:
    """The positions of those that hold a line feed."""
    return (at for at, text in enumerate(texts) if "\n" in text) if "\n" in "".join(texts) else ()


class Batch(Sequence[LogRecord]):
    """Records as columns. Most lines of a large log are never looked at, so their objects are made on demand."""

    def __init__(self, columns: Mapping[str, list[Any]]) -> None:
        self.columns = columns

    def pick(self, positions: Sequence[int]) -> list[LogRecord]:
        return list(map(LogRecord, *(map(column.__getitem__, positions) for column in self.columns.values())))

    @cached_property
    def _records(self) -> list[LogRecord]:
        return list(map(LogRecord, *self.columns.values()))

    def __iter__(self) -> Iterator[LogRecord]:
        return iter(self._records)

    def __len__(self) -> int:
        return len(self.columns["time_ns"])

    def __getitem__(self, index: Any) -> Any:
        return self._records[index] if isinstance(index, slice) else self.pick([index])[0]


class Spool:
    """Compressed bytes in a file that has no name, and goes when nothing refers to it."""

    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(_MOST_IN_MEMORY)  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def put(self, data: bytes) -> Callable[[], bytes]:
        from cramjam import zstd

        try:
            at, size = self._file.seek(0, 2), self._file.write(bytes(zstd.compress(data, _FAST)))
            self._file.flush()
        except OSError as error:
            with suppress(OSError):  # Closing tries the write again, which at exit would print a traceback.
                self._file.close()
            raise NoRoomError(error) from None

        def get() -> bytes:
            self._file.seek(at)
            return bytes(zstd.decompress(self._file.read(size)))

        return get


def in_order(
    blocks: Sequence[Block], decode: Callable[[bytes], Sequence[T]], key: Callable[[T], int], most: float = math.inf
) -> Iterator[Sequence[T]]:
    """Merge blocks that are each in order. Only those that overlap are in memory together.

    Once they hold `most` items, all of those are given, and the order starts again.
    """
    ordered = sorted(blocks, key=itemgetter(0))
    runs: list[Sequence[T]] = []
    for following, (_, get) in enumerate(ordered, 1):
        runs.append(decode(get()))
        until = ordered[following][0] if following < len(ordered) and sum(map(len, runs)) < most else math.inf
        cuts = [(run, 0 if key(run[0]) > until else bisect_right(run, until, key=key)) for run in runs]
        due = [run if cut == len(run) else run[:cut] for run, cut in cuts if cut]
        runs = [run[cut:] if cut else run for run, cut in cuts if cut < len(run)]
        yield due[0] if len(due) == 1 else sorted(chain(*due), key=key)


class Records(Sequence[LogRecord]):
    """One process's records in order of time. Each pass over those that were stored makes new objects."""

    def __init__(self) -> None:
        self.loggers: set[str] = set()
        self.levels: set[str] = set()
        self.event_names: set[str] = set()
        self.has_markers = False
        self.goes_back = False
        """Whether a pass has found too many records out of place to put them all in order."""
        self.threads: dict[str, LogThread] = {}
        self._held: list[LogRecord] = []
        self._blocks: list[Block] = []
        self._ends: list[LogRecord] = []
        self._count = self._shift_ns = 0

    def append(self, record: LogRecord) -> None:
        """For a reader that decodes logs itself, and hands them to `interpret_logs`."""
        self._held.append(record)

    def store(self, spool: Spool, columns: Columns | None = None) -> None:
        """Add these records, or else move the appended ones out of memory."""
        if columns is None:
            columns, self._held = columns_of(self._held), []
        if not (times := columns[0]):
            return
        if times != sorted(times):
            order = sorted(range(len(times)), key=times.__getitem__)
            columns = [list(map(column.__getitem__, order)) for column in columns]
        self._reach([LogRecord(*map(itemgetter(end), columns)) for end in (0, -1)], len(times))
        named = dict(zip(LogRecord.__struct_fields__, columns, strict=False))
        self.loggers.update(named["logger"])
        self.levels.update(named["level"])
        self.event_names.update(filter(None, named.get("event", ())))
        self.has_markers |= any(named.get("marker", ()))
        if threads := named.get("thread"):
            self.threads |= {thread.id: thread for thread in threads if thread}
            named["thread"] = [thread and thread.id for thread in threads]
        self._blocks.append((columns[0][0], spool.put(msgspec.msgpack.encode(named))))

    def _decode(self, stored: bytes) -> Batch:
        named = msgspec.msgpack.decode(stored)
        if "thread" in named:
            named["thread"] = list(map(self.threads.get, named["thread"]))
        if self._shift_ns:
            named["time_ns"] = [time + self._shift_ns for time in named["time_ns"]]
        return Batch(named)

    def join(self, later: Records) -> None:
        """Take the records of the next part of a text log."""
        self.loggers |= later.loggers
        self.levels |= later.levels
        self._blocks += later._blocks
        self._reach(later._ends, later._count)

    def _reach(self, block: list[LogRecord], count: int) -> None:
        first, *_, last = sorted([*self._ends, block[0], block[-1]], key=_TIME)
        self._ends = [msgspec.structs.replace(first), msgspec.structs.replace(last)]
        self._count += count

    def move(self, shift_ns: int) -> None:
        self._shift_ns += shift_ns
        for record in self._ends:
            record.time_ns += shift_ns

    def blocks(self) -> Iterator[Sequence[LogRecord]]:
        reached, stored = -math.inf, [(least + self._shift_ns, get) for least, get in self._blocks]
        for block in in_order(stored, self._decode, _TIME, _MOST_MERGED):
            if block:
                self.goes_back |= block[0].time_ns < reached
                reached = block[-1].time_ns
            yield block
        yield self._held

    def __iter__(self) -> Iterator[LogRecord]:
        return chain.from_iterable(self.blocks())

    def __len__(self) -> int:
        return self._count + len(self._held)

    @overload
    def __getitem__(self, index: int) -> LogRecord: ...
    @overload
    def __getitem__(self, index: slice) -> list[LogRecord]: ...
    def __getitem__(self, index: int | slice) -> LogRecord | list[LogRecord]:
        if isinstance(index, slice):
            return list(islice(self, *index.indices(len(self))))
        if index in (0, -1) and not self._held:
            return self._ends[index]
        return next(islice(self, range(len(self))[index], None))
