"""Time in which no task ran: the driver's own work, and start-up."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np

import obsdk
from obsdk import edits, kinds
from obsdk_diagnose.batch._workload import NEVER, Stage, Workload

_UNITS = ("query", "job", "stage", "micro_batch")
_LONG_NS = 1_000_000_000
_MANY_ROWS = 1000
# A cold JVM and its first executors take this long to get going however well they are set up.
_ORDINARY_STARTUP_S = 30


@dataclass
class _Gap:
    start: int
    end: int
    length: int
    """The part that a change could remove."""


def _stretches(workload: Workload) -> Iterator[tuple[int, int, str, int, bool]]:
    """Each of the driver's, with its time outside every query and job, and whether a micro-batch touches it."""
    known = [stretch for stretch in workload.taskless if stretch[2] != "unknown"]
    starts, ends = np.array([stretch[:2] for stretch in known], np.int64).reshape(-1, 2).T
    outside = ends - starts - obsdk.Intervals.of(_units(workload, *_UNITS)).within(starts, ends)
    in_stream = obsdk.Intervals.of(_units(workload, "micro_batch")).within(starts - 1, ends + 1) > 0
    for stretch, free_ns, is_touched in zip(known, outside.tolist(), in_stream.tolist(), strict=True):
        yield *stretch, free_ns, is_touched


def _units(workload: Workload, *of_kinds: str) -> Iterator[tuple[int, int]]:
    spans = (span for kind in of_kinds for span in workload.app.timeline.of_kind(kind))
    return (
        (s.start_ns, s.end_ns or workload.end)
        for s in spans
        if s.parent_id == workload.app.ROOT and s.start_ns is not None
    )


def find(workload: Workload) -> Iterator[obsdk.Cause]:
    app = workload.app
    own_code, planning = [], []
    startup_ns = 0
    cold_until, boot_ns = _cold_planning(workload)
    for start, end, category, outside, in_stream in _stretches(workload):
        if app.status == "failed" and category != "startup" and end >= workload.end:
            continue  # The driver was dying, or doing what made it die, which is the failure's to explain.
        if category == "startup":
            outside = _idle_before_first_work(workload, min([end, *(time for time, _ in _units(workload, *_UNITS))]))
            startup_ns = end - start - outside
        elif not in_stream:
            cold_ns = boot_ns if start < cold_until else 0
            planning.append(_Gap(start, end, max(end - start - outside - _loading_ns(cold_ns), 0)))
            outside = max(outside - cold_ns, 0)  # The first DataFrame calls load the analyser.
        if not in_stream and (app.ended or end < workload.end):
            own_code.append(_Gap(start, end, outside))
    between = [gap for gap in own_code if gap.length >= _LONG_NS]
    yield from _gaps(workload, between, "idle" if app.interactive else "between")
    yield from _gaps(workload, [gap for gap in planning if gap.length >= 2 * _LONG_NS], "within")
    short = [gap for gap in own_code if gap.length < _LONG_NS] + [gap for gap in planning if gap.length < 2 * _LONG_NS]
    if len(own_code) >= 50 and sum(gap.length for gap in short) >= 0.2 * app.seconds * 1e9:
        yield from _gaps(workload, short, "many")
    yield from _startup(workload, startup_ns / 1e9)


def _idle_before_first_work(workload: Workload, first_work: int) -> int:
    """Time from the driver being ready to its first query, beyond what the JVM's warming up explains."""
    early = [p for p in workload.app.timeline.processes if workload.start <= (p.start_ns or -1) <= first_work]
    if not any(process.role == "driver" for process in early):
        return 0
    ready = max(process.start_ns or 0 for process in early)
    idle = first_work - ready - _loading_ns(ready - workload.start)
    return idle if idle > 3 * _LONG_NS else 0


def _loading_ns(boot_ns: int) -> int:
    """A cold JVM goes on loading for a while after it is ready, and how long it took to start says how slowly."""
    return min(4 * boot_ns, _ORDINARY_STARTUP_S * _LONG_NS)


def _cold_planning(workload: Workload) -> tuple[int, int]:
    """When a query first ran a job, and how long the driver had taken to get ready."""
    timeline = workload.app.timeline
    queries = {query.id for query in timeline.of_kind("query")}
    first = min((job.start_ns or NEVER for job in timeline.of_kind("job") if job.parent_id in queries), default=0)
    ready = min((p.start_ns or 0 for p in timeline.processes if p.role == "driver"), default=0)
    return first, max(ready - workload.start, 0)


def _gaps(
    workload: Workload, gaps: list[_Gap], where: Literal["between", "within", "many", "idle"]
) -> Iterator[kinds.DriverGap]:
    total_s = sum(gap.length for gap in gaps) / 1e9
    if total_s < workload.app.worthwhile_s:
        return
    removable, stages = obsdk.Intervals.of((gap.end - gap.length, gap.end) for gap in gaps), workload.stages
    waits = np.array([(stage.start - stage.gap, stage.start) for stage in stages], np.int64).reshape(-1, 2).T
    shorter = [
        *(edits.ShortenGap(s.id, ns) for s, ns in zip(stages, removable.within(*waits).tolist(), strict=True) if ns),
        edits.ShortenGap(None, (removable - obsdk.Intervals(*waits)).ns),
    ]
    longest = max(gaps, key=lambda gap: gap.length)
    following = min((s for s in workload.stages if s.start >= longest.end), key=lambda s: s.start, default=None)
    place, job_id = _place(workload.app, following)
    is_pause = where == "between" and not _follows_a_collect(workload, longest)
    yield kinds.DriverGap(
        where=where,
        place=place,
        longest_s=longest.length / 1e9,
        at_s=(longest.start - workload.start) / 1e9,
        gaps=len(gaps),
        total_s=total_s,
        span_id=job_id,
        edits=tuple(shorter),
        # The log does not show what the driver did, and so whether any of it can go, overlap or be divided.
        least_edits=(edits.ShortenGap(None, 0),),
        figure="sign" if where == "idle" else "price" if is_pause else "bound",
    )


def _follows_a_collect(workload: Workload, gap: _Gap) -> bool:
    """Then the driver was working on those rows, and that work could move into tasks but not go."""
    last = max((stage for stage in workload.stages if stage.end < gap.end), key=lambda stage: stage.end, default=None)
    steps = obsdk.Plan.of(workload.app).of_stage.get(last.id, ()) if last else ()
    return any(not step.consumers and step.role != "write" and (step.rows_out or 0) >= _MANY_ROWS for step in steps)


def _place(app: obsdk.Application, following: Stage | None) -> tuple[str, str | None]:
    if following is None:
        return "after the last job", None
    job = app.timeline.spans.get(app.timeline.spans[following.id].parent_id or "")
    if job is None or job.kind != "job":
        return f"before stage {following.key}", None
    return f"before job {job.key} ({(job.name or '')[:100]})", job.id


def never_started(workload: Workload) -> Iterator[kinds.Startup]:
    """A run whose work was ready, and that got no executor for it. The wait may go on, so it has no bound."""
    waiting_s = _path_ns(workload, "executor_wait") / 1e9
    if waiting_s >= _ORDINARY_STARTUP_S:
        before_s = _path_ns(workload, "startup") / 1e9
        yield kinds.Startup(before_first_stage_s=before_s, executor_wait_s=waiting_s, no_task_ran=True)


def _path_ns(workload: Workload, category: str) -> int:
    return sum(ns for _, its_category, _, ns in workload.app.timeline.path if its_category == category)


def _startup(workload: Workload, driver_s: float) -> Iterator[kinds.Startup]:
    waiting_s = _path_ns(workload, "executor_wait") / 1e9
    # Where the run has no standing executors, every task pays for starting a JVM, and less is ordinary.
    ordinary_s = _ORDINARY_STARTUP_S if workload.sized else _ORDINARY_STARTUP_S / 3
    if driver_s + waiting_s >= max(ordinary_s, 0.1 * workload.app.seconds):
        removable_s = waiting_s if workload.app.interactive else driver_s + waiting_s
        yield kinds.Startup(
            before_first_stage_s=driver_s, executor_wait_s=waiting_s, at_most_s=round(removable_s, 3) or None
        )
