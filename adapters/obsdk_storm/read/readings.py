"""Turn the hook's running totals into intervals."""

from collections import deque

import obsdk
from obsdk import Column
from obsdk_storm.read.executors import Interval
from obsdk_storm.read.topology import Counts, Task, span_id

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


class Meter:
    """One task's readings, in turn."""

    def __init__(self, task: Task) -> None:
        self.task = task
        self._time_ns = task.start
        self._last = Counts(topology="", worker="", task=task.number, queued=0, pending_ms=0, backpressure_ms=0)
        self._recent: deque[tuple[int, int, int, int]] = deque()
        """Each reading's end, tuples executed, tuples timed and their milliseconds."""

    def add(self, app: obsdk.Application, end: int, new: Counts) -> Interval | None:
        """Add the rows of the interval since the last reading."""
        start, old, self._time_ns, self._last, self.task.total = self._time_ns, self._last, end, new, new
        if start < (self.task.ready or start) < end:
            start = self.task.ready or start
        counts = {name: getattr(new, name) - getattr(old, name) for name in _TOTALS}
        if end < start or min(counts.values()) < 0:
            app.add_gap("bad_event", f"the counts of task {new.task} go backwards", "copy the capture again")
            return None
        self._recent.append((end, counts["executed"], counts["timed"], max(new.timed_ms - old.timed_ms, 0)))
        while self._recent[0][0] < end - _LONGEST_POOL_NS:
            self._recent.popleft()
        sampled = new.sampled > old.sampled
        latency = self._latency(new, sampled)
        busy = None
        if not self.task.spout and (latency is not None or not counts["executed"]):
            busy = round(min(counts["executed"] * (latency or 0), end - start))
        if (held := _rise(_held(old), _held(new))) is not None:
            held = min(max(held, 0), end - start)
        id, interval = span_id(new.task, new.worker), {"start_ns": start, "end_ns": end}
        for name, time in (("busy", busy), ("backpressured", held)):
            if time is not None and end > start:
                app.add("measure", subject_id=id, **interval, name=name, value=time / (end - start), unit="ratio")
        queued, growth = _queued(new), _rise(_queued(old), _queued(new))
        app.create(READING)
        app.add(
            READING.name,
            span_id=id,
            component=self.task.component,
            executor=f"{self.task.executor}:{new.worker}",
            **interval,
            **counts,
            latency_ns=latency,
            busy_ns=busy,
            queued=queued,
            queue_growth=growth,
            queue_size=new.queue_size,
            held_ns=held,
            sampled=sampled,
        )
        taken = counts["emitted"] if self.task.spout else counts["executed"] - counts["ticks"]
        looks, waits = new.looks - old.looks, new.contended - old.contended
        contended = (end - start) * waits // looks if 0 <= waits <= looks > 0 else None
        queue = queued, growth, new.queue_size
        return Interval(self.task, new.worker, start, end, taken, counts["emitted"], busy, held, contended, *queue)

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


def write_totals(app: obsdk.Application, id: str, task: Task) -> None:
    if (total := task.total) is None:
        return
    for name in ("emitted", "acked", "failed", "timed_out" if task.spout else "executed"):
        app.add("measure", subject_id=id, name=name, value=getattr(total, name), unit="count")
    app.add("task", span_id=id, input_rows=None if task.spout else total.executed, output_rows=total.emitted)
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
