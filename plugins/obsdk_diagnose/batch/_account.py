"""What became of each cause that has no finding: it was absent, it was seen, or the source cannot show it."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

import obsdk
from obsdk import kinds
from obsdk_diagnose.batch._candidates import Candidate
from obsdk_diagnose.batch._parallelism import WORTH_SPLITTING_NS
from obsdk_diagnose.batch._totals import Totals
from obsdk_diagnose.batch._workload import Stage, Workload


def account(workload: Workload, totals: dict[Stage, Totals], candidates: list[Candidate]) -> Iterator[obsdk.Looked]:
    def recorded(*names: str) -> bool:
        return any(getattr(t, name) is not None for t in totals.values() for name in names)

    # A slow task with no input on record may still have had more to do.
    slow_s = (
        one.local_s for one in candidates if isinstance(one.cause, kinds.SlowTasks) and not one.cause.input_recorded
    )
    unsized = sum(slow_s) >= workload.app.worthwhile_s / 2
    visible: dict[type[obsdk.Cause], bool] = {
        kinds.Skew: recorded("rows", "bytes") and not unsized,
        kinds.Straggler: recorded("rows", "bytes"),
        kinds.Spill: recorded("spill_disk", "spill_rows"),
        kinds.Gc: recorded("gc"),
        kinds.ShuffleWait: recorded("shuffle_wait"),
        kinds.Retries: True,
        kinds.TinyTasks: recorded("run"),
        kinds.IdleCores: workload.sized,
        kinds.DriverGap: True,
    }
    # Metrics come from tasks that succeeded, and say little where most of the time went to others.
    tasks, stage_end = workload.tasks, workload.tasks.of_parent("end_ns")
    ends = np.where(tasks.ended, tasks.end_ns, np.where(stage_end, stage_end, workload.end))
    unmeasured_ns = (ends - tasks.start_ns)[tasks.slots.ran & ~tasks.succeeded].sum()
    measured, seen = sum(t.wall for t in totals.values()) > int(unmeasured_ns), _seen(workload, totals, candidates)
    for kind, shows in visible.items():
        yield obsdk.Looked(kind, shows and (measured or kind.kind in seen), seen=kind.kind in seen)


def _seen(workload: Workload, totals: dict[Stage, Totals], candidates: list[Candidate]) -> set[str]:
    """The kinds that cost their stages more than noise, whether or not the run would gain from a cure."""
    seconds: dict[str, float] = defaultdict(float)
    for one in candidates:
        if one.cause.kind not in ("gc", "shuffle_wait", "idle_cores"):
            seconds[one.cause.kind] += one.local_s
    # These are counted from the totals, since their diagnoses leave out what they have no cure for.
    for stage, t in totals.items():
        slots = workload.slots_during(stage)
        for kind, ns in (("gc", t.gc), ("shuffle_wait", t.shuffle_wait)):
            if ns and t.is_high(ns):
                seconds[kind] += ns / min(t.tasks, slots) / 1e9
        if t.tasks * 2 <= slots and t.longest >= WORTH_SPLITTING_NS:
            seconds["idle_cores"] += t.longest / 1e9
    gaps = (end - start for start, end, category in workload.taskless if category != "startup")
    seconds["driver_gap"] = sum(ns for ns in gaps if ns >= 2e9) / 1e9
    seen = {kind for kind, cost in seconds.items() if cost >= max(0.5, workload.app.worthwhile_s / 5)}
    if "uneven_tasks" in seen:
        seen |= {"skew", "straggler"}
    if any(t.spilled_tasks for t in totals.values()):
        seen.add("spill")
    resubmitted = any(s.status == "failed" or s.attempt for s in workload.app.timeline.of_kind("stage"))
    if resubmitted or (workload.tasks.failed | workload.tasks.repeated).any():
        seen.add("retries")
    return seen
