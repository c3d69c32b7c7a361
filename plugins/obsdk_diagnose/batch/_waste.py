"""Time within tasks that did no work: GC, spilling, waiting for a shuffle, and attempts that had to be repeated."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

import obsdk
from obsdk import edits, kinds
from obsdk_diagnose.batch._candidates import Candidate
from obsdk_diagnose.batch._change import Change
from obsdk_diagnose.batch._totals import HIGH_SHARE, Totals, read, spilled
from obsdk_diagnose.batch._workload import Stage, Workload

# An attempt is wasted if it failed and another succeeded, or if it made again what had been made and lost.
_WASTED = """
select id, parent_id, status, error from (
    select id, parent_id, status, error, speculative,
           count(*) filter (status = 'succeeded') over (partition by stage_key, partition) as successes,
           count(*) filter (status = 'succeeded') over (
               partition by parent_id, partition order by start_ns range between unbounded preceding and 1 preceding
           ) as earlier_successes,
           stage_start_ns > min(stage_end_ns) filter (stage_status = 'succeeded')
               over (partition by stage_key) as redone,
           bool_or(stage_status = 'succeeded') over (partition by stage_key) as recovered
    from task_attempt where span_id is not null and warm_up is not true and stage_key in (
        select stage_key from task_attempt where status = 'failed' or attempt > 0 or stage_attempt > 0)
) where (status = 'failed' and (successes > 0 or recovered))
     or (status = 'succeeded' and speculative is not true and (earlier_successes > 0 or redone))
"""


def _run_ns(tasks: obsdk.Tasks) -> obsdk.Array:
    return np.where(np.isnan(run := tasks["run_ns"]), tasks.wall_ns, run)


def gc(workload: Workload, totals: dict[Stage, Totals], heavy: obsdk.Array) -> Iterator[Candidate]:
    stages = {stage: t.gc for stage, t in totals.items() if t.gc and t.is_high(t.gc)}
    if sum(stages.values()) / 1e9 < workload.app.worthwhile_s:
        return
    tasks = workload.tasks
    for stage, (pauses, runs, light) in workload.columns(stages, tasks.sum_of("gc_ns"), _run_ns(tasks), ~heavy):
        if pauses[light].sum() < HIGH_SHARE * runs[light].sum():
            continue  # Only the skewed tasks suffer, and the skew is what to fix.
        # Tasks that ran together each count the same pause, and each was delayed by it.
        gc_ns = stages[stage]
        cause = kinds.Gc(gc_share=gc_ns / totals[stage].busy, gc_s=gc_ns / 1e9, edits=stage.shortened(pauses))
        yield Candidate.of(workload, stage, cause)


def shuffle_wait(workload: Workload, totals: dict[Stage, Totals]) -> Iterator[Candidate]:
    stages = [s for s, t in totals.items() if t.is_high(t.shuffle_wait)]
    for stage, (waits,) in workload.columns(stages, workload.tasks["shuffle_wait_ns"]):
        t = totals[stage]
        cause = kinds.ShuffleWait(
            wait_share=(t.shuffle_wait or 0) / t.busy,
            run_s=t.busy / 1e9,
            bytes=t.bytes and t.bytes - (t.input_bytes or 0),
            tasks=t.tasks,
            edits=stage.shortened(waits),
            figure="bound",
        )
        yield Candidate.of(workload, stage, cause)


def spill(workload: Workload, totals: dict[Stage, Totals], heavy: obsdk.Array) -> Iterator[Candidate]:
    if not (stages := [stage for stage, t in totals.items() if t.spilled_tasks]):
        return
    tasks, rows = workload.tasks, read(workload.tasks, "rows")
    net = np.maximum(_run_ns(tasks) - tasks.sum_of("gc_ns", "shuffle_wait_ns"), 0)
    size = np.where(rows > 0, rows, np.nan_to_num(read(tasks, "bytes")))
    for stage, (spills, light, runs, sizes) in workload.columns(stages, spilled(tasks), ~heavy, net, size):
        t = totals[stage]
        trivial = t.spill_disk and t.spill_disk * 100 < (t.bytes or 0)
        if trivial or not (spills & light).any():
            continue
        # The least time for each unit of data, among like tasks that did not spill.
        peers = ~spills & (sizes > 0) & (sizes * 2 >= sizes[spills].min())
        best = (runs[peers] / sizes[peers]).min() if peers.sum() >= 3 else 0
        cause = kinds.Spill(
            spill_disk_bytes=t.spill_disk,
            spill_memory_bytes=t.spill_memory,
            spill_rows=t.spill_rows,
            peak_memory_bytes=t.peak_memory,
            tasks=t.tasks,
            spilled_tasks=t.spilled_tasks,
            from_input=t.from_input,
            has_peers=bool(best),
            edits=stage.shortened(spills * (runs - best * sizes)),
            figure="bound",
        )
        yield Candidate.of(workload, stage, cause)


def retries(workload: Workload) -> Iterator[Candidate]:
    if not any(stage.repeats or stage.attempt for stage in workload.stages):
        return
    wasted = {row[0]: row[1:] for row in workload.app.sql(_WASTED)}
    if not wasted:
        return
    failed = [error for _, status, error in wasted.values() if status == "failed"]
    lost = sorted((p for p in workload.tasks.processes if p.lost), key=lambda p: p.end_ns or workload.end)
    examples = {error.partition(":")[0]: error for error in reversed(failed) if error}
    errors = Counter(examples[error.partition(":")[0]] for error in failed if error)
    error, alike = errors.most_common(1)[0] if errors else (None, 0)
    resubmitted = (edits.ShortenGap(stage.id, stage.gap) for stage in workload.stages if stage.attempt)
    cause = kinds.Retries(
        failed_attempts=len(failed),
        error=error,
        alike=alike,
        repeated_tasks=len(wasted) - len(failed),
        lost_executors=len(lost),
        loss_reason=lost[0].end_reason if lost else None,
        edits=(edits.Drop(wasted.keys()), edits.KeepExecutors(), *resubmitted),
    ).traced(workload.app, error, lost[0].id if lost else None)
    affected, change = {stage_id for stage_id, _, _ in wasted.values()}, Change(cause.edits)
    yield from (Candidate.of(workload, stage, cause, change) for stage in workload.stages if stage.id in affected)
