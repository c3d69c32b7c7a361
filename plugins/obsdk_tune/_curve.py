"""A run's time and core-seconds on other sizes of its cluster."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

import obsdk
from obsdk import edits
from obsdk_diagnose import cores_held
from obsdk_spark import Context
from obsdk_tune._summary import Point

_SCALES = (1 / 8, 1 / 4, 1 / 2, 3 / 4, 1, 2, 4, 8)
_JVM_THREADS = 1.25
"""The CPU that a JVM takes, with its compiler and collector, for each second of its tasks'."""


def curve(app: obsdk.Application, moves: Sequence[edits.Edit]) -> list[Point]:
    assert app.simulator
    held = cores_held(app)
    cpus, queued = _oversubscription(app, held.peak)
    sizes = {max(round(held.peak * scale), 1) for scale in _SCALES}
    points: list[Point] = []
    for cores in sorted({cores for cores in (*sizes, cpus) if 0 < cores <= (held.peak if cpus else math.inf)})[::-1]:
        resized: list[edits.Edit] = [] if cores == held.peak else [edits.Resize(cores)]
        for stage, at_once in queued.items():
            if at_once > cores:  # The CPUs are as busy as before, however the tasks fall on the threads.
                resized += [edits.SpeedUp(stage, at_once / max(cores, cpus))]
                resized += [edits.Repartition(stage, cores)] if app.simulator.most_tasks(stage) else []
        seconds = app.seconds - app.simulator.saving_s(resized) if resized else app.seconds
        moved_s = app.seconds - app.simulator.saving_s([*moves, *resized]) if moves else seconds
        if cores < held.peak:  # Where fewer cores seem faster, that is the model's doubt and no gain.
            seconds, moved_s = max(seconds, points[-1].seconds), max(moved_s, points[-1].moved_s)
        points.append(Point(cores=cores, seconds=seconds, moved_s=moved_s, core_s=held.core_s(cores, app.seconds)))
    return points[::-1]


def _oversubscription(app: obsdk.Application, threads: int) -> tuple[int, dict[str, float]]:
    """For a `local[N]` far above the machine's CPUs: those CPUs, and the tasks at once in stages that queued for them.

    No log has the CPUs. They show as the most CPU that any stage drew, where tasks had nothing else to wait for.
    """
    context, tasks = Context(app, None), app.timeline.tasks
    scans = (step for step in obsdk.Plan.of(app).steps.values() if "scan" in step.role)
    reads_own_disk = all("file:" in (scan.description or "") for scan in scans)
    if not (context.settings.local and reads_own_disk) or context.run.runs_python:
        return 0, {}
    stages = [stage for stage in app.timeline.of_kind("stage") if (stage.end_ns or 0) > (stage.start_ns or math.inf)]
    drawn, at_once = (_rates(tasks, spent, stages) for spent in (tasks.sum_of("cpu_ns"), tasks.wall_ns))
    cpus = max(math.ceil(drawn.max(initial=0) * _JVM_THREADS), 2)
    crowded = np.flatnonzero((at_once > cpus) & (drawn >= cpus / 4))
    return (cpus, {stages[n].id: at_once[n] for n in crowded}) if len(crowded) and threads >= 2 * cpus else (0, {})


def _rates(tasks: obsdk.Tasks, spent_ns: obsdk.Array, stages: Sequence[Any]) -> obsdk.Array:
    """What all tasks spent for each second of each stage, taking each to spend evenly."""
    timed, origin = tasks.wall_ns > 0, tasks.start_ns.max()
    rates = spent_ns[timed] / tasks.wall_ns[timed]
    times = np.concatenate([tasks.start_ns[timed], tasks.end_ns[timed], [origin]]) - origin
    order = np.argsort(times)
    levels = np.cumsum(np.concatenate([rates, -rates, [0]])[order])
    so_far = np.concatenate([[0], np.cumsum(levels[:-1] * np.diff(times[order]))])
    starts, ends = (np.array([getattr(stage, edge) - origin for stage in stages]) for edge in ("start_ns", "end_ns"))
    spent = np.interp(ends, times[order], so_far) - np.interp(starts, times[order], so_far)
    return np.asarray(spent / (ends - starts))
