"""Put a topology into the tables that all streams share. An instance is an executor, whose tasks share one thread."""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable
from itertools import chain, pairwise
from typing import NamedTuple

import obsdk
from obsdk_storm.read.topology import Description, Task
from obsdk_storm.rescale import Rebalancer

_NEARLY_ALWAYS, _HELD_BACK = 0.9, 0.1
_NEVER = 2**63
_BURST_NS = 2 * 10**9
"""A spout that starts emits at once all that came while it was down."""
_TOGETHER_NS = 30 * 10**9
"""The executors of a new assignment take this long to start on all workers."""


class Interval(NamedTuple):
    """A task, or all of an executor's, between two readings."""

    task: Task
    worker: str
    start: int
    end: int
    taken: int
    emitted: int
    busy_ns: int | None
    held_ns: int | None
    contended_ns: int | None
    queued: int | None
    queue_growth: int | None
    queue_size: int | None

    @property
    def runs_free(self) -> bool:
        return self.held_ns is not None and self.held_ns <= _HELD_BACK * (self.end - self.start)

    @property
    def is_full(self) -> bool:
        return (self.queued or 0) > _NEARLY_ALWAYS * (self.queue_size or _NEVER)

    def busy_and_blocked_ns(self, feeds_full_queue: bool) -> tuple[int | None, int | None]:
        """Busy time is an estimate from a few tuples, which the queue can refute."""
        length = self.end - self.start
        if self.task.spout:
            return None, self.held_ns
        if self.queued == 0 and (self.busy_ns or 0) >= _NEARLY_ALWAYS * length:
            return None, None  # One paused tuple can inflate it.
        if self.queued is None or self.queued - (self.queue_growth or 0) <= self.taken:
            return self.busy_ns, None
        # The queue cannot have run empty.
        return (self.busy_ns, length - (self.busy_ns or 0)) if feeds_full_queue else (length, 0)


class Executors:
    """One topology's. Storm's own bolts, such as the ackers, are in no graph and are left out."""

    def __init__(self) -> None:
        self._components: dict[str, Description] = {}
        self._starts: dict[str, list[tuple[int, int, int]]] = defaultdict(list)
        """By component: each life's start, task and executor."""
        self._sharing: Counter[tuple[str, int]] = Counter()
        self._round: dict[tuple[str, int], dict[int, Interval]] = defaultdict(dict)
        self._unwritten: list[Interval] = []
        self._arrivals: dict[str, Counter[int]] = defaultdict(Counter)

    @property
    def has_news(self) -> bool:
        return bool(self._unwritten)

    def start(self, task: Task, description: Description) -> None:
        if not task.component.startswith("__"):
            self._components[task.component] = description
            self._starts[task.component].append((task.start, task.number, task.executor))
            self._sharing[description.worker, task.executor] += 1

    def add(self, interval: Interval) -> None:
        """One timer reads an executor's tasks in turn, so its reading is whole once each has been read."""
        executor = interval.worker, interval.task.executor
        self._round[executor][interval.task.number] = interval
        if len(self._round[executor]) < self._sharing[executor]:
            return
        parts = list(self._round.pop(executor).values())
        if interval.task.component in self._components:
            self._unwritten.append(joined := _together(parts))
            # A queue holds each task's tuples in the proportion in which they come out.
            came = 1 + (joined.queue_growth or 0) / joined.taken if joined.taken else 0
            for part in parts:
                self._arrivals[part.task.component][part.task.number] += round(part.taken * came)

    def write(self, app: obsdk.Application, *, whole: bool) -> None:
        """Add the rows of what is new. With `whole`, that is all of the topology's life so far."""
        sizes = {name: _sizes(starts) for name, starts in self._starts.items()}
        for name, (_, counts) in sizes.items():
            self._write_operator(app, self._components[name], counts[-1])
        if whole:
            changes = (zip(times[1:], pairwise(counts), strict=True) for times, counts in sizes.values())
            stops = sorted(time for time, (before, after) in chain(*changes) if before != after)
            self._unwritten = _while_fed(self._unwritten, stops + [_NEVER] * app.ended)
        full = {each.task.component for each in self._unwritten if each.is_full}
        feeds_full = {input.source for name in full for input in self._components[name].inputs}
        for each in self._unwritten:
            task, (times, counts) = each.task, sizes[each.task.component]
            busy_ns, blocked_ns = each.busy_and_blocked_ns(task.component in feeds_full)
            # A spout's own queue holds acks. One that runs free emits all that comes.
            growth = (0 if each.runs_free else None) if task.spout else each.queue_growth
            app.add(
                "stream_reading",
                operator_id=f"stage:{task.component}",
                instance=str(task.executor),
                process_id=f"worker:{each.worker}",
                start_ns=each.start,
                end_ns=each.end,
                parallelism=counts[max(bisect_right(times, task.start) - 1, 0)],
                records_in=each.taken,
                records_out=each.emitted,
                busy_ns=busy_ns,
                contended_ns=None if busy_ns is None or each.contended_ns is None else min(each.contended_ns, busy_ns),
                blocked_ns=blocked_ns,
                backlog=None if task.spout else each.queued,
                backlog_growth=growth,
            )
        if self._unwritten and not app.ended:
            latest = {(i.task.component, i.task.executor): i for i in sorted(self._unwritten, key=lambda i: i.end)}
            app.scaler = Rebalancer(app.id, self._components, _drain_s(latest.values()))
        self._unwritten.clear()

    def _write_operator(self, app: obsdk.Application, component: Description, executors: int) -> None:
        name, most = component.component, component.tasks
        groupings = {input.grouping for input in component.inputs}
        # Tasks default to the executors. Where there are more, someone chose them, and a rebalance can use them.
        routing = "fixed" if component.spout else "partitions" if most > executors else "tasks"
        if groupings == {"all"}:
            routing = "broadcast"
        elif groupings and groupings <= {"global", "all"}:
            routing, most = "partitions", 1
        size = {"parallelism": executors, "max_parallelism": most, "routing": routing}
        app.add("stream_operator", id=f"stage:{name}", key=name, name=name, **size)
        if routing == "partitions" and "fields" in groupings and len(self._arrivals[name]) == most:
            for number, tuples in sorted(self._arrivals[name].items()):
                app.add("stream_partition", operator_id=f"stage:{name}", partition=str(number), records=tuples)


def _together(parts: list[Interval]) -> Interval:
    start, end = min(part.start for part in parts), max(part.end for part in parts)
    timed = [part for part in parts if part.busy_ns is not None]
    taken, taken_timed = (sum(part.taken for part in which) for which in (parts, timed))
    # A task with no timed tuple is taken to be like the others.
    busy_ns = sum(part.busy_ns or 0 for part in timed) * max(taken, 1) // max(taken_timed, 1)
    is_known = timed and (taken_timed or not taken)
    emitted = sum(part.emitted for part in parts)
    # Each task that has had a tuple looks at the same thread.
    contended_ns = max((part.contended_ns for part in parts if part.contended_ns is not None), default=None)
    whole = parts[-1]._replace(start=start, end=end, taken=taken, emitted=emitted, contended_ns=contended_ns)
    return whole._replace(busy_ns=min(busy_ns, end - start) if is_known else None)


def _sizes(starts: list[tuple[int, int, int]]) -> tuple[list[int], list[int]]:
    """When each assignment began, and the executors that it had."""
    executor_of: dict[int, int] = {}
    started: set[int] = set()
    times: list[int] = []
    counts: list[int] = []
    for time, task, executor in sorted(starts):
        if not times or task in started or time > times[-1] + _TOGETHER_NS:
            times.append(time)
            counts.append(0)
            started.clear()
        started.add(task)
        executor_of[task] = executor
        counts[-1] = len(set(executor_of.values()))
    return times, counts


def _while_fed(readings: list[Interval], stops: list[int]) -> list[Interval]:
    """Spouts start late, and rest before a rebalance or a kill. What bolts do meanwhile says nothing of the load."""
    fed: dict[int, list[int]] = defaultdict(list)
    for each in readings:
        if each.task.spout and (each.taken or (each.held_ns and not each.runs_free)):
            fed[bisect_right(stops, each.start)].append(each.start)
    # They stopped somewhere within the last of those.
    bounds = {}
    for stop, starts in fed.items():
        bounds[stop] = min(starts) + _BURST_NS, max(starts) if stop < len(stops) else _NEVER

    def is_fed(each: Interval) -> bool:
        first, last = bounds.get(bisect_right(stops, each.start), (0, _NEVER))
        return (first <= each.start and (each.start + each.end) // 2 < last) or first >= last

    return list(filter(is_fed, readings))


def _drain_s(latest: Iterable[Interval]) -> float:
    """At worst, every queued tuple has yet to pass the slowest bolt that is behind."""
    queued, per_s = 0, defaultdict[str, float](float)
    for each in latest:
        if not each.task.spout and each.queued and each.queued > each.taken and each.end > each.start:
            queued += each.queued
            per_s[each.task.component] += each.taken * 1e9 / (each.end - each.start)
    slowest = min(per_s.values(), default=1)
    return queued / slowest if slowest else float("inf")
