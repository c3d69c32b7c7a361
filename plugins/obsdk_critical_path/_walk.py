"""Walk back from the end of the run along whichever constraint was met last."""

from array import array
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Sequence
from struct import Struct
from typing import NamedTuple

import numpy as np

import obsdk
from obsdk_critical_path._segments import Wait, write

_SLACK_NS = 50_000_000
_NO_TASK = -1
_RUN = Struct("3q")
_BUSY_STAGES = """
select parent_id from measure m join span on id = subject_id where m.name in ('busy', 'idle', 'backpressured')
group by 1 having sum(value) filter (m.name = 'busy') >= sum(value) / 2
"""


class _Stage(NamedTuple):
    start: int
    end: int
    last_task: int


def trace(app: obsdk.Application) -> None:
    if not app.streaming and app.start_ns is not None and app.end_ns is not None:
        write(app, *_Walk(app, app.start_ns, app.end_ns).pieces())


def _stages(app: obsdk.Application, run_end: int) -> dict[str, _Stage]:
    tasks, stages = app.timeline.tasks, {}
    stage_end = tasks.of_parent("end_ns")
    awaited = ~tasks.killed & ((stage_end == 0) | (tasks.ended & (tasks.end_ns <= stage_end + _SLACK_NS)))
    order = np.lexsort((tasks.row, np.where(tasks.ended, tasks.end_ns, run_end), awaited))
    last = tasks.by_parent(np.argsort(order), tasks.started, np.maximum)
    ends = tasks.by_parent(tasks.end_ns, tasks.started & tasks.ended, np.maximum)
    for span, rank, worked_until in zip(tasks.parents, last, ends, strict=True):
        if span.kind == "stage" and span.start_ns is not None:
            end = span.end_ns or (app.ended and worked_until) or run_end
            if span.status == "cancelled" and span.end_ns:
                end = min(end, worked_until or end)
            stages[span.id] = _Stage(span.start_ns, end, _NO_TASK if rank is None else int(order[rank]))
    return stages


def _earlier_attempts(tasks: obsdk.Tasks) -> dict[int, int]:
    irregular = np.isin(tasks.parent, tasks.parent[tasks.repeated | (tasks.settled & ~tasks.succeeded)])
    partition, own = tasks["partition"], np.flatnonzero(irregular & tasks.started)
    own = own[np.lexsort((tasks.row[own], tasks.start_ns[own], partition[own], tasks.parent[own]))]
    same = (np.diff(tasks.parent[own]) == 0) & (np.diff(partition[own]) == 0)
    return dict(zip(own[1:][same].tolist(), own[:-1][same].tolist(), strict=True))


def _starved(timeline: obsdk.Timeline) -> dict[str, int]:
    """Stages last seen unfinished and with nothing left to run on; and when the last executor went."""
    tasks, used = timeline.tasks, set(np.unique(timeline.tasks.process).tolist())
    ends = [
        process.end_ns
        for position, process in enumerate(timeline.processes)
        if process.slots or process.role not in ("driver", "application_master") or position in used
    ]
    if None in ends:
        return {}
    gone, running = max(filter(None, ends), default=0), tasks.by_parent(~tasks.ended | (tasks.process < 0))
    return {
        span.id: max(gone, span.start_ns or 0)
        for span, open_tasks in zip(tasks.parents, running, strict=True)
        if span.status in (None, "cancelled") and not open_tasks
    }


class _Walk:
    def __init__(self, app: obsdk.Application, start: int, end: int) -> None:
        timeline = app.timeline
        tasks = self._tasks = timeline.tasks
        self._start, self._cursor = start, end
        self._runs = array("q")
        self._waits: list[Wait] = []
        self._stages, self._starved = _stages(app, end), _starved(timeline)
        self._by_end = sorted(self._stages, key=lambda stage: self._stages[stage].end)
        stage_end, slots = tasks.of_parent("end_ns"), tasks.slots
        ends = np.where(tasks.ended, tasks.end_ns, np.where(stage_end, stage_end, end))
        joined = tasks.of_process("start_ns") * ((slots.pool >= 0) & (slots.freed_by < 0))
        self._columns = [column.data for column in (tasks.parent, tasks.start_ns, ends, slots.freed_by, joined)]
        self._repeats = _earlier_attempts(tasks)
        self._passed = {_NO_TASK}
        self._causes: dict[str, list[str]] = defaultdict(list)
        self._inputs: dict[str, list[str]] = defaultdict(list)
        # A pipelined consumer cannot end before its producer either, unless it is the busy one that holds that back.
        edges = [edge for edge in timeline.edges if edge[0] in self._stages]
        busy = {id for (id,) in app.sql(_BUSY_STAGES)} if any(kind == "pipelined" for *_, kind in edges) else ()
        for cause, stage, kind in edges:
            self._causes[stage].append(cause)
            if kind == "blocking" or (kind == "pipelined" and stage not in busy):
                self._inputs[stage].append(cause)
        self._entered: set[str] = set()
        self._idle = "driver" if self._stages or any(p.role == "driver" for p in timeline.processes) else "unknown"

    def pieces(self) -> tuple[Sequence[int], list[Wait]]:
        """The path, from its end to its start."""
        started = [stage for stage in self._by_end if self._stages[stage].start < self._cursor]
        # A stage that was cancelled while it queued may end last, but it held nothing up.
        worked = [stage for stage in started if self._stages[stage].last_task != _NO_TASK]
        if worked and self._stages[started[-1]].start < self._stages[worked[-1]].end:
            started = worked
        stage = started[-1] if started else None
        while stage is not None:
            self._entered.add(stage)
            self._back_to(self._stages[stage].end, "driver")
            stage = self._through(stage)
        self._back_to(self._start, "startup" if self._runs or self._waits else self._idle)
        return self._runs, self._waits

    def _through(self, stage: str) -> str | None:
        """Follow tasks from a stage's last one to some stage's start, and give the stage that came before that."""
        parents, starts, ends, freed_by, joined = self._columns
        task = _NO_TASK if self._stages[stage].last_task in self._passed else self._stages[stage].last_task
        if stage in self._starved:
            self._back_to(max(self._starved[stage], 0 if task == _NO_TASK else ends[task]), "executor_wait", stage)
        if task == _NO_TASK:
            self._back_to(self._stages[stage].start, "unknown", stage)
        else:
            self._back_to(ends[task], "scheduling", stage)
        while task != _NO_TASK:
            self._passed.add(task)
            stage, start = self._tasks.parents[parents[task]].id, starts[task]
            # A reducer that starts early cannot get on until its input is complete.
            late_input = self._latest(self._inputs[stage], self._cursor) if stage in self._inputs else None
            if late_input is not None and self._stages[late_input].end > start + _SLACK_NS:
                self._back_to(self._stages[late_input].end, task)
                return late_input
            self._back_to(start, task)
            allowed, previous = self._stages[stage].start if stage in self._stages else start, _NO_TASK
            if late_input is not None:
                allowed = max(allowed, self._stages[late_input].end)
            holder = freed_by[task]
            # A consumer that started early only waited for this stage, so whoever had the slot before it counts.
            while holder != _NO_TASK and stage in self._inputs.get(self._tasks.parents[parents[holder]].id, ()):
                holder = freed_by[holder]
            for other in (holder, self._repeats.get(task, _NO_TASK)):
                if other not in self._passed and start >= allowed and ends[other] > allowed:
                    allowed, previous = min(ends[other], start), other
            self._back_to(allowed, "executor_wait" if joined[task] > allowed else "scheduling", stage)
            task = previous
        return self._before(stage)

    def _before(self, stage: str) -> str | None:
        if (cause := self._latest(self._causes[stage], self._cursor + _SLACK_NS)) is not None:
            return cause
        count = bisect_right(self._by_end, self._cursor, key=lambda stage: self._stages[stage].end)
        earlier = (self._by_end[index] for index in reversed(range(count)))
        return next((stage for stage in earlier if stage not in self._entered), None)

    def _latest(self, stages: list[str], by: int) -> str | None:
        ended = (stage for stage in stages if stage not in self._entered and self._stages[stage].end <= by)
        return max(ended, key=lambda stage: self._stages[stage].end, default=None)

    def _back_to(self, time: int, task_or_category: int | str, stage: str | None = None) -> None:
        if time < self._start:  # Calls of `max` would take a third of the walk's time.
            time = self._start
        if time < self._cursor:
            if isinstance(task_or_category, str):
                self._waits.append((time, self._cursor, task_or_category, stage))
            else:
                self._runs.frombytes(_RUN.pack(time, self._cursor, task_or_category))
            self._cursor = time
