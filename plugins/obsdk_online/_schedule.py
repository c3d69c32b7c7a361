"""Turn the tasks of a centrally scheduled engine into activities and messages.

Each process gets a worker for each task that it runs at once. The scheduler sends a message to start a task and gets
one back; it is at work before whatever it sends, and waits before whatever it receives.
"""

import heapq
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import msgspec

import obsdk
from obsdk import Activity
from obsdk_online._rows import END_OF_TIME

SCHEDULER = "driver"
_END, _START = 0, 1
# A message takes a nanosecond, so that a result and the next launch at one instant form no cycle.
_SHORTEST_TASK_NS = 3


@dataclass
class _Running:
    task: obsdk.TaskRun
    slot: int
    reported_ns: int

    @property
    def worker(self) -> str:
        return f"{self.task.process}/{self.slot}"


class Schedule:
    """One application's tasks. Activities are given out up to the last start or end that is certain."""

    def __init__(self) -> None:
        self._events: list[tuple[int, int, str]] = []
        self._tasks: dict[str, obsdk.TaskRun] = {}
        self._running: dict[str, _Running] = {}
        self._slots: defaultdict[str, set[int]] = defaultdict(set)
        self._batches: deque[obsdk.Episode] = deque()
        self._between_batches = False
        self._now: int | None = None

    def convert(self, update: obsdk.Update, *, last: bool = False) -> obsdk.Update:
        """The update with activities in place of its tasks. After the `last`, nothing is held back."""
        last = last or update.ended
        for task in update.tasks:
            self._note(task)
        self._batches += (episode for episode in update.episodes if episode.kind == "micro-batch")
        if self._now is None and not self._events and (update.activities or not self._batches):
            self._batches.clear()
            return update
        until = update.complete_ns
        if last:
            times = [time for time, _, _ in self._events] + [batch.end_ns for batch in self._batches]
            until = max(*times, until or 0, self._now or 0)
        # Until a first task is certain, an earlier one may yet be told.
        begun = self._now is not None or any(time <= (until or 0) for time in self._beginnings())
        activities = list(self._play(until, last)) if begun and until is not None else []
        complete = None if self._now is None else min(self._now, update.complete_ns or -END_OF_TIME)
        return msgspec.structs.replace(
            update, activities=[*update.activities, *activities], tasks=(), complete_ns=complete, quiet_is_waiting=True
        )

    def _beginnings(self) -> list[int]:
        return [batch.start_ns for batch in self._batches] + [time for time, _, _ in self._events[:1]]

    def _note(self, task: obsdk.TaskRun) -> None:
        known = self._tasks.get(task.id)
        if known and known.end_ns is not None:
            return
        start = known.start_ns if known else task.start_ns if self._now is None else max(task.start_ns, self._now)
        end = None if task.end_ns is None else max(task.end_ns, start + _SHORTEST_TASK_NS, (self._now or 0) + 2)
        self._tasks[task.id] = msgspec.structs.replace(task, start_ns=start, end_ns=end)
        if not known:
            heapq.heappush(self._events, (start, _START, task.id))
        if end is not None:
            heapq.heappush(self._events, (end, _END, task.id))

    def _play(self, until: int, ended: bool) -> Iterator[Activity]:
        if self._now is None:
            self._now = min(self._beginnings())
        while self._events and self._events[0][0] <= until:
            time, kind, id = heapq.heappop(self._events)
            if kind == _START:
                yield from self._scheduler_works(time)
                yield self._launch(self._tasks[id])
            else:
                yield from self._finish(self._running.pop(id), self._tasks.pop(id), time)
            self._now = time
        if not self._running:
            yield from self._scheduler_works(until)
        if ended or not self._running:
            self._now = max(self._now, until)
        for running in self._running.values():
            yield from _work(running, self._tasks[running.task.id], self._now)
        while self._batches and self._batches[0].end_ns <= self._now:
            self._batches.popleft()
            self._between_batches = not self._running

    def _launch(self, task: obsdk.TaskRun) -> Activity:
        self._between_batches = False
        taken = self._slots[task.process]
        slot = next(slot for slot in range(len(taken) + 1) if slot not in taken)
        taken.add(slot)
        running = self._running[task.id] = _Running(task, slot, task.start_ns + 1)
        return Activity("control", SCHEDULER, task.start_ns, task.start_ns + 1, to_worker=running.worker)

    def _finish(self, running: _Running, task: obsdk.TaskRun, time: int) -> Iterator[Activity]:
        yield from _work(running, task, time - 1)
        yield Activity("control", running.worker, time - 1, time, to_worker=SCHEDULER)
        self._slots[running.task.process].discard(running.slot)
        if not self._slots[running.task.process]:
            del self._slots[running.task.process]

    def _scheduler_works(self, until: int) -> Iterator[Activity]:
        """The scheduler's time up to `until`: idle between micro-batches, and otherwise at work."""
        assert self._now is not None
        if self._running:
            yield from _pieces(SCHEDULER, None, [("scheduling", until)], self._now, until)
            return
        marks = []
        while self._batches and self._batches[0].start_ns < until:
            batch = self._batches[0]
            marks += [("idle", batch.start_ns), ("driver", batch.end_ns)]
            if batch.end_ns > until:
                break
            self._batches.popleft()
            self._between_batches = True
        marks.append(("idle" if self._batches or self._between_batches else "driver", until))
        yield from _pieces(SCHEDULER, None, marks, self._now, until)


def _work(running: _Running, task: obsdk.TaskRun, until: int) -> Iterator[Activity]:
    marks, time = [], task.start_ns
    for activity, length in task.phases:
        time += length
        marks.append((activity, time))
    yield from _pieces(running.worker, task.operator, [*marks, ("processing", until)], running.reported_ns, until)
    running.reported_ns = max(running.reported_ns, until)


def _pieces(
    worker: str, operator: str | None, marks: Iterable[tuple[str, int]], start: int, end: int
) -> Iterator[Activity]:
    """Tile from `start` to `end` with activities, each given with the time at which it is over."""
    for activity, over in marks:
        if (over := min(over, end)) > start:
            yield Activity(activity, worker, start, over, operator)
            start = over
