"""Run every batch diagnosis on an application, and give it its simulator."""

from collections.abc import Iterator

import obsdk
from obsdk import kinds
from obsdk_diagnose.batch import _driver, _outliers, _parallelism, _waste
from obsdk_diagnose.batch._account import account
from obsdk_diagnose.batch._candidates import merged
from obsdk_diagnose.batch._simulator import BatchSimulator
from obsdk_diagnose.batch._totals import stage_totals
from obsdk_diagnose.batch._workload import Workload

FINDS = (
    *(kinds.HeavyTasks, kinds.SlowTasks, kinds.UnevenTasks, kinds.TinyTasks, kinds.TooFewTasks, kinds.TooManyCores),
    *(kinds.Gc, kinds.Spill, kinds.ShuffleWait, kinds.Retries, kinds.DriverGap, kinds.Startup),
)
_UNRELIABLE = 0.1


def diagnose(app: obsdk.Application) -> Iterator[obsdk.Cause | obsdk.Looked]:
    if app.streaming or not app.has("critical_path"):
        return
    workload = Workload(app)
    if not workload.tasks.slots.ran.any():
        yield from _driver.never_started(workload)
        return
    app.simulator = simulator = BatchSimulator(workload)
    if not app.scheduled:
        return
    totals = stage_totals(workload)
    candidates, heavy = _outliers.find(workload, totals)
    straggling = {one.stage for one in candidates if isinstance(one.cause, kinds.SlowTasks)}
    candidates += [
        *_outliers.unexplained(workload, totals, candidates),
        *_parallelism.tiny_tasks(workload, totals, straggling),
        *_parallelism.too_few_tasks(workload, totals),
        *_waste.gc(workload, totals, heavy),
        *_waste.spill(workload, totals, heavy),
        *_waste.shuffle_wait(workload, totals),
        *_waste.retries(workload),
    ]
    yield from merged(workload, candidates)
    yield from _driver.find(workload)
    if app.status == "succeeded":
        yield from _parallelism.oversized(simulator)
    yield from account(workload, totals, candidates)
    if simulator.error > _UNRELIABLE:
        app.notes.append(
            f"Treat the savings as rough: the simulator misses this run's own length by {simulator.error:.0%}."
        )
