"""From the walk's pieces to the `critical_path` table: split each task by where its time went."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate

import numpy as np

import obsdk

Wait = tuple[int, int, str, str | None]
"""Its start, end and category, and the stage that it waited for."""

_COLUMNS = ("start_ns", "end_ns", "category", "span_id", "stage_span_id")
_PARTS = ("scheduling", "serialization", "shuffle_wait", "compute", "gc", "unknown", "failed_attempt")
# With one of these gaps, a stretch in which nothing seems to run may just be missing from the log.
_HOLES = {"part_missing", "tasks_missing", "events_missing", "compacted", "damaged_frame", "unreadable"}
_HOLE_NS = 100_000_000
_AT_ONCE = 100_000


def write(app: obsdk.Application, runs: Sequence[int], waits: list[Wait]) -> None:
    """`runs` has a start, an end and a task's position, over and over. Both go from the run's end to its start."""
    holes = any(gap.code in _HOLES for gap in app.gaps)
    rows = (
        (start, end, "unknown" if holes and end - start > _HOLE_NS else category, None, stage)
        for start, end, category, stage in _with_trigger_waits(app, waits[::-1])
        if end > start
    )
    for pieces in np.array_split(np.asarray(runs, int).reshape(-1, 3)[::-1], len(runs) // _AT_ONCE + 1):
        columns = (column.tolist() for column in _split(app.timeline.tasks, *pieces.T))
        app.extend_columns("critical_path", dict(zip(_COLUMNS, columns, strict=True)))
    app.extend("critical_path", _COLUMNS, rows)


def _split(tasks: obsdk.Tasks, start: obsdk.Array, end: obsdk.Array, task: obsdk.Array) -> list[obsdk.Array]:
    """What lies outside a task's body and its serialisation is scheduling. One that is partly on the path is scaled.

    Time in the body that neither the CPU, GC nor the shuffle explains is unknown: I/O, a Python worker or a lock.
    """
    length, run, packing = end - start, tasks["run_ns"][task], tasks.sum_of("deserialize_ns", "serialize_ns")[task]
    gc = np.minimum(tasks.sum_of("gc_ns")[task], run)
    waiting = np.minimum(tasks.sum_of("shuffle_wait_ns")[task], run - gc)
    compute = np.fmin(tasks["cpu_ns"][task], run - gc - waiting)
    scale, failed = np.minimum(1, length / np.maximum(run + packing, 1)), (tasks.failed | tasks.killed)[task]
    parts = [np.maximum(length - run - packing, 0), *(np.rint(ns * scale) for ns in (packing, waiting, compute, gc))]
    known = np.nan_to_num(np.cumsum(parts, axis=0)).astype(int) * ~failed
    bounds = (start + np.minimum([0 * length, *known, length * ~failed, length], length)).T
    piece, part = np.nonzero(bounds[:, 1:] > bounds[:, :-1])
    stages = np.array([span.id for span in tasks.parents], object)[tasks.parent[task[piece]]]
    return [bounds[piece, part], bounds[piece, part + 1], np.array(_PARTS, object)[part], tasks.id[task[piece]], stages]


def _with_trigger_waits(app: obsdk.Application, waits: list[Wait]) -> Iterator[Wait]:
    """Between micro-batches the driver is not working but waiting for its trigger, or for data."""
    batches = sorted((b.start_ns, b.end_ns or 1 << 62) for b in app.timeline.of_kind("micro_batch") if b.start_ns)
    busy = accumulate((end for _, end in batches), max)
    idle = [(since, until) for since, (until, _) in zip(busy, batches[1:], strict=False) if since < until]
    for start, end, category, stage in waits:
        near = idle[bisect_right(idle, start, key=lambda i: i[1]) : bisect_left(idle, end, key=lambda i: i[0])]
        within = ((max(since, start), min(until, end)) for since, until in near if category == "driver")
        since, until = max(within, key=lambda pause: pause[1] - pause[0], default=(end, end))
        yield from (
            (start, since, category, stage),
            (since, until, "trigger_wait", stage),
            (until, end, category, stage),
        )
