"""Executor memory that is too large, or too small, judged by the peak heap that Spark sampled."""

import math
import re
from collections.abc import Iterator

import numpy as np

import obsdk
from obsdk import Fix, format_bytes
from obsdk_spark._settings import Settings
from obsdk_spark.advice.context import Run
from obsdk_spark.advice.fixes import more_heap, overhead

_GIB = 1 << 30
_ROOMY, _TIGHT = 0.35, 0.9
_AT_MOST_A_SECOND = re.compile(r"([1-9]\d{0,2}|1000)(ms)?|1s")
_HEARTBEAT_NS, _FEWEST_HEARTBEATS = 10_000_000_000, 100
"""Unless told to poll, Spark samples the heap only at each heartbeat, and a few samples miss the peak."""


class Memory(obsdk.Cause):
    """Spark's heap was nine tenths full while tasks paused or spilled; or it is 4 GiB or more, and two thirds unused.

    Change the size of the heap. A smaller one saves memory, not time.
    """

    kind = "memory"
    label = "executor memory"
    peak_bytes: float
    heap_bytes: int
    _pressure: tuple[str, ...] = ()
    """The kinds that a full heap caused."""

    def words(self, app: obsdk.Application) -> obsdk.Words:
        peak, heap, settings = self.peak_bytes, self.heap_bytes, Run.of(app).settings
        seen = f"the heap peaked at {format_bytes(peak)} of {format_bytes(heap)} ({peak / heap:.0%}) in Spark's samples"
        if self._pressure:
            basis = f"its cost is that of the {' and '.join(self._pressure)} finding"
            return obsdk.Words("Executor memory is too small", seen, [more_heap(settings)], basis=basis)
        fix = _smaller_heap(settings, f"{max(math.ceil(2 * peak / _GIB), 1)}g")
        return obsdk.Words(
            "Executor memory is larger than it needs to be", seen, [fix], basis="this saves memory, not time"
        )


def find(app: obsdk.Application) -> Iterator[obsdk.Cause | obsdk.Looked]:
    tasks, run = app.timeline.tasks, Run.of(app)
    if not len(tasks):
        return
    placed = tasks.process >= 0
    busy_ns = np.bincount(tasks.process[placed], tasks.wall_ns[placed], len(tasks.processes))
    busy = {process.id: ns / (process.slots or 1) for process, ns in zip(tasks.processes, busy_ns, strict=True) if ns}
    sizes = app.rows("process", "id", "memory_bytes")
    heaps = [(run.measures[id].get("peak heap"), heap) for id, heap in sizes if id in busy]
    share, peak, heap = max(((peak / heap, peak, heap) for peak, heap in heaps if peak and heap), default=(0, 0, 0))
    spilled = (tasks["spill_disk_bytes"] > 0).any()
    if share >= _TIGHT and (pressure := _pressure(app)):
        yield Memory(peak_bytes=peak, heap_bytes=heap, _pressure=pressure)
    elif not share or not (max(busy.values()) >= _FEWEST_HEARTBEATS * _HEARTBEAT_NS or _polls(run.settings)):
        app.cannot_see.append("peak heap")
    elif share > _ROOMY or heap < 4 * _GIB or app.status == "failed" or _pressure(app) or spilled:
        yield obsdk.Looked(Memory)
    elif run.runs_python and run.settings.manager not in ("local", "standalone"):
        app.cannot_see.append("Python workers' memory")  # They share the container, and live on what the heap leaves.
    else:
        yield Memory(peak_bytes=peak, heap_bytes=heap)


def _pressure(app: obsdk.Application) -> tuple[str, ...]:
    causes, simulator = [cause for cause in app.causes if cause.kind in ("gc", "spill")], app.simulator
    return tuple(sorted({c.kind for c in causes if not simulator or c.matters(simulator.saving_s(c.edits), app)}))


def _polls(settings: Settings) -> bool:
    return bool(_AT_MOST_A_SECOND.fullmatch(settings.values.get("spark.executor.metrics.pollingInterval", "")))


def _smaller_heap(settings: Settings, size: str) -> Fix:
    if settings.manager == "databricks":
        return Fix(f"try nodes with less memory: a heap of {size} is twice the peak")
    text = f"try {settings.now(settings.heap, '1g')} at {size}, twice the peak"
    name, now = overhead(settings, "executor", 1)
    if settings.manager in ("yarn", "kubernetes") and name not in settings.values:
        return Fix(f"{text}, with {name}={now}, which would otherwise shrink with it", {settings.heap: size, name: now})
    return Fix(text, {settings.heap: size})
