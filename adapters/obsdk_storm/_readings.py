"""Turn the hook's running totals into intervals."""

from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

import obsdk
from obsdk import Column
from obsdk_storm._topology import Counts, Task

READING = obsdk.Table(
    "storm_reading",
    "What one Storm task did between two readings. Counts are exact unless `sampled`; latencies are from a sample.",
    (
        Column("span_id", "ID", "The task."),
        Column("component", "VARCHAR", "Its spout or bolt."),
        Column("executor", "VARCHAR", "One life of an executor. Its tasks share a thread and a queue."),
        Column("start_ns", "BIGINT", "The interval's start."),
        Column("end_ns", "BIGINT", "The interval's end."),
        Column("emitted", "BIGINT", "Tuples emitted on the user's streams."),
        Column("executed", "BIGINT", "Tuples executed, ticks included."),
        Column("ticks", "BIGINT", "Tick tuples executed."),
        Column("acked", "BIGINT", "Tuples that a bolt acked, or that completed for a spout."),
        Column("failed", "BIGINT", "Tuples that a bolt failed, or that came back failed to a spout."),
        Column("timed_out", "BIGINT", "A spout's tuples that timed out."),
        Column("timed", "BIGINT", "Tuples whose latency Storm sampled."),
        Column("latency_ns", "DOUBLE", "A bolt's mean time to execute a tuple, or a spout's to have one completed."),
        Column("busy_ns", "BIGINT", "A bolt's `executed` times `latency_ns`, at most the interval."),
        Column("queued", "BIGINT", "Tuples in the executor's queue and its overflow, at the interval's end."),
        Column("queue_growth", "BIGINT", "How many more that is than at its start."),
        Column("queue_size", "BIGINT", "How many the queue holds before it pushes back."),
        Column("held_ns", "BIGINT", "Time that a spout was held by backpressure or `topology.max.spout.pending`."),
        Column("sampled", "BOOLEAN", "The task was so busy that all counts but those of failures are Storm's own."),
    ),
    key=("span_id", "end_ns"),
)

_MS = 1_000_000
_TOTALS = ("emitted", "executed", "ticks", "acked", "failed", "timed_out", "timed")
_ENOUGH_SAMPLES = 20
_ENOUGH_TIMED_MS, _LONGEST_POOL_NS = 50, 30_000 * _MS
_GUESSED = "In floods of failures, the split into failed and timed-out tuples is from Storm's sample."
_SAMPLED = (
    "The busiest tasks were sampled, to keep the capture cheap: their counts are Storm's own, which come from a "
    "sample of tuples, and their latencies are means over several readings. Failures are exact."
)


class Reading(NamedTuple):
    """A row of `storm_reading`, from `start_ns` on."""

    start_ns: int
    end_ns: int
    emitted: int
    executed: int
    ticks: int
    acked: int
    failed: int
    timed_out: int
    timed: int
    latency_ns: float | None
    busy_ns: int | None
    queued: int | None
    queue_growth: int | None
    queue_size: int | None
    held_ns: int | None
    sampled: bool

    def shares(self) -> Iterator[tuple[str, float]]:
        """The parts of the interval that were `busy` and `backpressured`, where they are known."""
        for name, time in (("busy", self.busy_ns), ("backpressured", self.held_ns)):
            if time is not None and self.end_ns > self.start_ns:
                yield name, time / (self.end_ns - self.start_ns)


class Meter:
    """One task's readings, in turn."""

    def __init__(self, task: Task) -> None:
        self.task = task
        self.time_ns = task.start
        self._last = Counts("", "", task.number, queued=0, pending_ms=0, backpressure_ms=0)
        self._recent: deque[tuple[int, int, int, int]] = deque()
        """Each reading's end, tuples executed, tuples timed and their milliseconds."""

    def read(self, end: int, new: Counts, total: Counts) -> Reading | None:
        """The interval since the last reading; None if it runs backwards. `total` is the latest reading known."""
        start, old, self.time_ns, self._last = self.time_ns, self._last, end, new
        if start < (self.task.ready or start) < end:
            start = self.task.ready or start
        counts = {name: getattr(new, name) - getattr(old, name) for name in _TOTALS}
        if end < start or min(counts.values()) < 0:
            return None
        self._recent.append((end, counts["executed"], counts["timed"], max(new.timed_ms - old.timed_ms, 0)))
        while self._recent[0][0] < end - _LONGEST_POOL_NS:
            self._recent.popleft()
        sampled = new.sampled > old.sampled
        latency = self._latency(total, sampled)
        busy = None
        if not self.task.spout and (latency is not None or not counts["executed"]):
            busy = round(min(counts["executed"] * (latency or 0), end - start))
        growth, held = _rise(_queued(old), _queued(new)), _rise(_held(old), _held(new))
        return Reading(
            start_ns=start,
            end_ns=end,
            **counts,
            latency_ns=latency,
            busy_ns=busy,
            queued=_queued(new),
            queue_growth=growth,
            queue_size=new.queue_size,
            held_ns=None if held is None else min(max(held, 0), end - start),
            sampled=sampled,
        )

    def _latency(self, total: Counts, sampled: bool) -> float | None:
        *_, timed, timed_ms = self._recent[-1]
        if self.task.spout:
            return timed_ms * _MS / timed if timed else None
        if sampled and (pooled := self._pooled_latency()) is not None:
            return pooled
        if timed >= _ENOUGH_SAMPLES:
            return timed_ms * _MS / timed
        return total.timed_ms * _MS / total.timed if total.timed else None  # A few samples would swing too widely.

    def _pooled_latency(self) -> float | None:
        """Storm times to the millisecond, so of very quick tuples a resting hook sees too few ticks in one reading."""
        tuples = seen_ms = 0
        spent_ms = 0.0
        for _, executed, timed, timed_ms in reversed(self._recent):
            if timed and seen_ms < _ENOUGH_TIMED_MS:
                tuples, seen_ms = tuples + executed, seen_ms + timed_ms
                spent_ms += executed * timed_ms / timed
        return spent_ms * _MS / tuples if tuples else None


def write(app: obsdk.Application, span_id: str, executor: str, task: Task) -> None:
    if not task.readings:
        return
    app.create(READING)
    meter, total = Meter(task), task.readings[-1][1]
    for time, counts in task.readings:
        if (reading := meter.read(time, counts, total)) is None:
            app.add_gap("bad_event", f"the counts of task {task.number} go backwards", "copy the capture again")
            continue
        app.add(READING.name, **reading._asdict(), span_id=span_id, component=task.component, executor=executor)
        interval = {"subject_id": span_id, "start_ns": reading.start_ns, "end_ns": reading.end_ns}
        for name, share in reading.shares():
            app.add("measure", **interval, name=name, value=share, unit="ratio")
    for name in ("emitted", "acked", "failed", "timed_out" if task.spout else "executed"):
        app.add("measure", subject_id=span_id, name=name, value=getattr(total, name), unit="count")
    app.add("task", span_id=span_id, input_rows=None if task.spout else total.executed, output_rows=total.emitted)
    for note, applies in ((_GUESSED, total.guessed), (_SAMPLED, total.sampled)):
        if applies and note not in app.notes:
            app.notes.append(note)


def _rise(old: int | None, new: int | None) -> int | None:
    return None if old is None or new is None else new - old


def _queued(counts: Counts) -> int | None:
    return None if counts.queued is None else counts.queued + (counts.overflow or 0)


def _held(counts: Counts) -> int | None:
    if counts.pending_ms is None or counts.backpressure_ms is None:
        return None
    return (counts.pending_ms + counts.backpressure_ms) * _MS
