"""Work cut too fine or too coarse for the slots that there were."""

from collections.abc import Iterator

import numpy as np

from obsdk import edits, kinds
from obsdk_diagnose.batch._candidates import Candidate
from obsdk_diagnose.batch._simulator import BatchSimulator
from obsdk_diagnose.batch._totals import Totals
from obsdk_diagnose.batch._workload import Stage, Workload

_WAVES_WANTED = 2
_OVERHEAD_SHARE = 0.25
_INSIDE = 0.5
"""The overhead inside a tiny task's body, for each second of that outside it."""
_SHUFFLE_NS = 1000
"""Spreading a stage may take a shuffle, which costs up to about so much for a row."""
_TINY_NS = 200_000_000
_TINY_BYTES = 1 << 20
# A shorter task may be largely what every task would pay again: generating code, opening files, committing.
WORTH_SPLITTING_NS = 2_000_000_000


def tiny_tasks(workload: Workload, totals: dict[Stage, Totals], straggling: set[Stage]) -> Iterator[Candidate]:
    for stage, t in totals.items():
        slots = workload.slots_during(stage)
        is_many = t.tasks >= max(50, 8 * slots) and len(stage.durations) <= t.tasks * 1.1
        if t.run is None or not is_many or not any(stage.durations):
            continue
        count = _WAVES_WANTED * slots
        # Launching and unpacking a task is overhead for certain, and so is the run of one that had no data. The first
        # in each slot is left out, since what it pays extra would be paid with fewer tasks too.
        usual = float(np.mean(stage.durations[slots:]))
        overhead = max(usual - max(t.run / t.tasks - (t.empty_run or 0), 0), 0)
        share = overhead / max(usual, 1)
        measured = share >= _OVERHEAD_SHARE
        if not (measured or (_has_little_data(t) and t.tasks >= 50 * slots)):
            continue
        # Fewer tasks do not cure a straggler, so the worst one keeps its delay.
        apart = [stage.task_ids[np.argmax(stage.durations)]] if stage in straggling else []
        # A task's body has overhead too, opening and closing things, and only tasks with no data show how much.
        most = usual if _has_little_data(t) else min(overhead * (1 + _INSIDE), usual)
        likely = min(overhead * (1 + _INSIDE), usual) if _has_little_data(t) and not t.empty_run else overhead
        least_edits, likely_edits, most_edits = (
            (edits.Repartition(stage.id, count, int(ns), apart),) for ns in (overhead, likely, most)
        )
        cause = kinds.TinyTasks(
            tasks=t.tasks,
            slots=slots,
            suggested_tasks=count,
            median_task_s=t.median / 1e9,
            overhead_share=share,
            rows=t.rows,
            bytes=t.bytes,
            from_input=t.from_input,
            edits=likely_edits if measured else (edits.Repartition(stage.id, count, int(usual), apart),),
            least_edits=least_edits,
            most_edits=most_edits,
            figure="price" if measured else "sign",
        )
        yield Candidate.of(workload, stage, cause)


def _has_little_data(t: Totals) -> bool:
    if not (t.bytes or t.rows):  # Only their length can tell.
        return t.median < _TINY_NS / 2
    return t.median < _TINY_NS and (t.bytes or 0) < t.tasks * _TINY_BYTES and (t.rows or 0) < t.tasks * 10_000


def too_few_tasks(workload: Workload, totals: dict[Stage, Totals]) -> Iterator[Candidate]:
    if not workload.sized:
        return
    tasks = workload.tasks
    cold = {tasks.parents[parent].id for parent in tasks.parent[tasks.slots.ran & (tasks.slots.freed_by < 0)]}
    few = {
        s: t for s, t in totals.items() if t.run and s.status == "succeeded" and t.tasks * 2 <= workload.slots_during(s)
    }
    quickest = {
        s.name: t for s, t in sorted(few.items(), key=lambda pair: -(pair[1].run or 0) / pair[1].tasks) if s.name
    }
    for stage, t in few.items():
        slots, run = workload.slots_during(stage), t.run or 0
        fixed_ns = 0 if t.longest >= WORTH_SPLITTING_NS else _fixed_part(t, quickest.get(stage.name or "", t))
        if fixed_ns is None:
            continue
        if t.rows and t.rows <= t.tasks:  # One row cannot be shared.
            continue
        # Work on a few rows may not divide at all, and a JVM's first task is slow for other reasons.
        divisible = (t.rows or 0) >= 100 * slots
        if run / t.tasks < (0 if divisible else 2e9) + (5e9 if stage.id in cold and (t.rows or 0) < 100_000 else 0):
            continue
        spread = edits.Repartition(stage.id, slots, max(t.wall - run, 0) // t.tasks + fixed_ns)
        cause = kinds.TooFewTasks(
            tasks=t.tasks,
            slots=slots,
            suggested_tasks=slots,
            longest_s=t.longest / 1e9,
            rows=t.rows,
            bytes=t.bytes,
            from_input=not t.bytes or t.from_input,
            edits=(spread,),
            least_edits=(spread, edits.SpeedUp(stage.id, run / (run + (t.rows or 0) * _SHUFFLE_NS))),
            figure="price" if divisible else "bound",
        )
        yield Candidate.of(workload, stage, cause)


def _fixed_part(t: Totals, like: Totals) -> int | None:
    """The most of a short task that would not divide: the whole of a round of the same loop that had far fewer rows."""
    grew = like.rows is not None and (t.rows or 0) / t.tasks >= 2 * max(like.rows / like.tasks, 1)
    return (like.run or 0) // like.tasks if grew and t.longest >= WORTH_SPLITTING_NS / 4 else None


def oversized(simulator: BatchSimulator) -> Iterator[kinds.TooManyCores]:
    """A cluster so idle that a fraction of it would finish about as soon. That saves core-hours, not time."""
    workload = simulator.workload
    held, cores = workload.held, workload.held.peak
    if not workload.sized or cores < 4 or workload.app.seconds < 60:
        return
    fewer, longer_s = cores, 0.0
    while fewer >= 2:
        added_s = -simulator.saving_s([edits.Resize(fewer // 2)])
        if added_s > 0.05 * workload.app.seconds:
            break
        fewer, longer_s = fewer // 2, max(added_s, 0)
    saving_core_hours = held.core_hours - held.core_s(fewer, workload.app.seconds + longer_s) / 3600
    if fewer < cores and saving_core_hours > 0:
        yield kinds.TooManyCores(
            cores=cores,
            suggested_cores=fewer,
            longer_s=longer_s,
            core_hours=held.core_hours,
            saving_core_hours=saving_core_hours,
            edits=(edits.Resize(fewer),),
            figure="resources",
        )
