"""Each stage's totals, from which the diagnoses pick the few stages worth a closer look."""

from typing import NamedTuple

import numpy as np

import obsdk
from obsdk_diagnose.batch._workload import Stage, Workload

HIGH_SHARE = 0.1


class Totals(NamedTuple):
    """Over a stage's successful tasks. Times are in nanoseconds; None means that the run did not record it."""

    tasks: int
    wall: int
    longest: int
    median: int
    run: int | None
    gc: int | None
    shuffle_wait: int | None
    rows: int | None
    bytes: int | None
    input_bytes: int | None
    spill_memory: int | None
    spill_disk: int | None
    spill_rows: int | None
    spilled_tasks: int
    peak_memory: int | None
    empty_run: int | None
    """The usual run time of a task with no rows, where other tasks do record rows."""

    @property
    def busy(self) -> int:
        """The time in its tasks' bodies, as nearly as the run recorded it."""
        return self.run or self.wall

    def is_high(self, ns: int | None) -> bool:
        """Whether so much GC or shuffle wait is more than the ordinary cost of running."""
        return ns >= HIGH_SHARE * self.busy if ns else False

    @property
    def from_input(self) -> bool:
        return (self.input_bytes or 0) * 2 > (self.bytes or 0)


def read(tasks: obsdk.Tasks, unit: str) -> obsdk.Array:
    """The `rows` or `bytes` that each task read, from storage and from earlier stages."""
    stored, shuffled = tasks[f"input_{unit}"], tasks[f"shuffle_read_{unit}"]
    return np.where(np.isnan(stored), shuffled, stored + np.nan_to_num(shuffled))


def spilled(tasks: obsdk.Tasks) -> obsdk.Array:
    return (tasks["spill_disk_bytes"] > 0) | (tasks["spill_rows"] > 0)


def stage_totals(workload: Workload) -> dict[Stage, Totals]:
    tasks = workload.tasks
    wall, run, gc, rows, counted = tasks.wall_ns, tasks["run_ns"], tasks["gc_ns"], read(tasks, "rows"), tasks.ordinary

    def total(values: obsdk.Array, how: np.ufunc = np.add) -> list[int | None]:
        return tasks.by_parent(values, counted, how)

    def median(values: obsdk.Array, chosen: obsdk.Array) -> list[int | None]:
        """The lower one."""
        own = np.flatnonzero(chosen & ~np.isnan(values))
        own = own[np.lexsort((values[own], tasks.parent[own]))]
        _, firsts, counts = np.unique(tasks.parent[own], return_index=True, return_counts=True)
        middle = np.zeros(len(tasks), bool)
        middle[own[firsts + (counts - 1) // 2]] = True
        return tasks.by_parent(values, middle)

    empties = zip(median(run, counted & (rows == 0)), total(rows == 0), total(rows), strict=True)
    columns = (
        *(total(counted), total(wall), total(wall, np.maximum), median(wall, counted), total(run)),
        total(np.where(gc >= 0, np.fmin(gc, run), np.nan)),
        *(total(tasks["shuffle_wait_ns"]), total(rows), total(read(tasks, "bytes"))),
        *(total(tasks[name]) for name in ("input_bytes", "spill_memory_bytes", "spill_disk_bytes", "spill_rows")),
        total(spilled(tasks)),
        total(tasks["peak_memory_bytes"], np.maximum),
        [usual if (count or 0) >= 3 and in_all else None for usual, count, in_all in empties],
    )
    by_stage = zip(tasks.parents, map(Totals._make, zip(*columns, strict=True)), strict=True)
    return {workload.by_id[span.id]: totals for span, totals in by_stage if totals.tasks and span.id in workload.by_id}
