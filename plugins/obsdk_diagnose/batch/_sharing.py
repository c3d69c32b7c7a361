"""Tasks share machines: CPU work stretches with the company that a task has, and waiting does not.

A task's company is the share of the other slots that were busy while it ran. A replay keeps each task's length, so
where a change gives tasks more or less company, the difference is added here.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

import obsdk
from obsdk_diagnose.batch._change import Change
from obsdk_diagnose.batch._workload import Stage, Workload

Schedule = Mapping[Stage, tuple[Sequence[int], Sequence[int]]]
"""Each stage's launches and durations."""

# The most that a neighbour is taken to slow a task that does have a core, through memory or as its twin hyperthread.
# That is counted as CPU time, so no run shows it. It widens a range, and half of it stands in for evidence.
_HIDDEN_STRETCH = 0.3
# A task that spent less of its time on a CPU was waiting for something else.
_CPU_BOUND = 1 / 3
_ENOUGH_NS = 10_000_000_000
"""Less work than this, done in company, shows mostly the compiling with which each stage begins."""
_LEAST = 0.25
"""The share of the work, among the tasks that lost least, that sets the stretch."""


class Delay(NamedTuple):
    """The nanoseconds that a change of company adds to a run, or takes off it."""

    likely: float = 0
    extreme: float = 0


class Sharing:
    def __init__(self, workload: Workload, unchanged: Schedule) -> None:
        self._workload, tasks = workload, workload.tasks
        own = np.concatenate([tasks.of_stage[stage.id] for stage in unchanged])
        self._durations, self._company, _ = self._crowding(unchanged, 1)
        self._parts = _parts(unchanged)
        cpu = np.nan_to_num(tasks["cpu_ns"][own])
        self._on_cpu = np.minimum(cpu / np.maximum(self._durations, 1), 1)
        runnable = (tasks["run_ns"] - tasks.sum_of("gc_ns", "shuffle_wait_ns"))[own]
        self.stretch = _stretch(cpu, runnable, self._company, workload.held.peak)
        """What full company adds to each second of CPU work."""

    def delay(self, schedule: Schedule, change: Change) -> Delay:
        _, company, wall = self._crowding(schedule, self._workload.scale(change.cores))
        delay = np.zeros(2)
        for stage, new in _parts(schedule).items():
            if not (old := self._parts.get(stage)):
                continue
            on_cpu, former = self._on_cpu[old], self._company[old]
            if change.divides(stage):  # Each new task is a like mixture of the old ones.
                lengths = self._durations[old] + 1
                on_cpu, former = np.average(on_cpu, weights=lengths), np.average(former, weights=lengths * on_cpu + 1)
            more = wall[new] * (company[new] - former)
            # What looks like waiting may be another process's CPU work, such as a Python worker's.
            delay += self.stretch * (more * on_cpu).sum(), (self.stretch + _HIDDEN_STRETCH) * more.sum()
        return Delay(*delay.tolist())

    def _crowding(self, schedule: Schedule, scale: float) -> tuple[obsdk.Array, obsdk.Array, obsdk.Array]:
        """Each task's duration, its company, and its part of the wall time, which it splits with those beside it."""
        starts, durations = (np.concatenate(column) for column in zip(*schedule.values(), strict=True))
        count, times = len(starts), np.concatenate([starts, starts + durations])
        order = np.argsort(times, kind="stable")
        running, lengths = np.cumsum(np.where(order < count, 1.0, -1.0))[:-1], np.diff(times[order])

        def over_each_task(rate: obsdk.Array) -> obsdk.Array:
            so_far = np.zeros(2 * count)
            so_far[order[1:]] = np.cumsum(rate * lengths)
            return so_far[count:] - so_far[:count]

        others = [max(round(self._workload.slots_during(stage) * scale) - 1, 1) for stage in schedule]
        beside = over_each_task(running - 1) / np.maximum(durations, 1)
        company = beside / np.repeat(others, [len(launches) for launches, _ in schedule.values()])
        return durations, np.clip(company, 0, 1), over_each_task(1 / np.maximum(running, 1))


def shares_machines(workload: Workload) -> bool:
    """Whether tasks had neighbours, or would have with more slots, and the run recorded their CPU time."""
    slots: Counter[str] = Counter()
    for process in workload.tasks.processes:
        if process.slots:
            slots[process.host or process.id] += process.slots
    crowded = len(slots) == 1 or max(slots.values(), default=0) > 1
    return workload.sized and crowded and bool((workload.tasks["cpu_ns"] > 0).any())


def _parts(schedule: Schedule) -> dict[Stage, slice]:
    """Where each stage's tasks are, among those of all."""
    bounds = accumulate((len(launches) for launches, _ in schedule.values()), initial=0)
    return {stage: slice(start, end) for stage, (start, end) in zip(schedule, pairwise(bounds), strict=True)}


def _stretch(cpu: obsdk.Array, runnable: obsdk.Array, company: obsdk.Array, cores: int) -> float:
    """How much longer tasks went without a CPU in company than alone, for each second of their work.

    The JVM's own threads use an idle slot's core, and take from tasks when there is none. The tasks that lost least
    are the measure, since the others' loss may be I/O, or compiling that comes to an end.
    """
    busy = (cpu > 0) & (cpu >= _CPU_BOUND * runnable)

    def loss(chosen: obsdk.Array) -> tuple[float, float]:
        """With the company in which it was seen."""
        own = np.flatnonzero(busy & chosen)
        if not len(own):
            return 0, 0
        own = own[np.argsort(runnable[own] / cpu[own])]
        task = own[np.searchsorted(np.cumsum(cpu[own]), _LEAST * cpu[own].sum())]
        return max(runnable[task] / cpu[task] - 1, 0), company[task]

    crowded, guess = company > 2 / 3, _HIDDEN_STRETCH / 2
    if cores == 1:  # What a lone task lost shows that there was no idle core, so that much is paid already.
        return max(guess - loss(busy)[0], 0)
    if not (trust := min(cpu[busy & crowded].sum() / _ENOUGH_NS, 1)):
        return guess
    more_loss, more_company = np.subtract(loss(crowded), loss(company < 1 / 3))
    return float(trust * max(more_loss / more_company, 0) + (1 - trust) * guess)
