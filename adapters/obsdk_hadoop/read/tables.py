"""Put a job into the tables."""

from bisect import bisect_right
from collections.abc import Iterator
from itertools import pairwise

import obsdk
from obsdk_hadoop.read.counters import task_figures
from obsdk_hadoop.read.job import Attempt, Job, root_cause

# Under both of these, a shuffle phase is little but the start of the reducer's JVM.
_SLIGHT_SHUFFLE_BYTES = 16 << 20
_SLIGHT_SHUFFLE_MAPS = 100


def write(app: obsdk.Application, job: Job) -> None:
    by_stage: dict[str, list[Attempt]] = {}
    for attempt in job.attempts.values():
        by_stage.setdefault(attempt.stage, []).append(attempt)
    if job.status == "succeeded":
        by_stage = {stage: [] for stage, tasks in job.tasks.items() if tasks} | by_stage
    _write_job(app, job)
    _write_masters(app, job)
    maps_end = _write_stage(app, job, "map", by_stage["map"], job.launched) if "map" in by_stage else job.launched
    if "reduce" in by_stage:
        _write_stage(app, job, "reduce", by_stage["reduce"], maps_end)
    if len(by_stage) == 2:
        app.add("edge", from_id="stage:map", to_id="stage:reduce", kind="blocking")
    map_ends = sorted(a.end for a in by_stage.get("map", ()) if a.end and (a.status == "succeeded" or a.output_lost))
    for attempt in job.attempts.values():
        _write_attempt(app, job, attempt, map_ends)


def _write_job(app: obsdk.Application, job: Job) -> None:
    error = _job_error(job)
    app.name, app.start_ns = obsdk.redact(job.name) if job.name else app.name, job.submitted or app.start_ns
    if job.status:
        app.status, app.error = job.status, error or app.error
        app.end_ns = job.end or app.end_ns
        app.ended = app.end_ns is not None
    app.add(
        "span",
        id=job.span_id,
        kind="job",
        name=job.name or job.id,
        key=job.id,
        start_ns=job.launched or job.submitted,
        end_ns=job.end,
        status=job.status,
        error=error,
        stack_trace=job.diagnostics or None,
        attributes={"hadoop.user": job.user, "hadoop.queue": job.queue, "hadoop.uber": job.uber},
    )


def _job_error(job: Job) -> str | None:
    """A failed job's diagnostics name only the task; the cause is in that task's last attempt."""
    if job.status != "failed":
        return None
    done = {(a.stage, a.partition) for a in job.attempts.values() if a.status == "succeeded"}
    fatal = [a for a in job.attempts.values() if a.status == "failed" and (a.stage, a.partition) not in done]
    last = max(fatal, key=lambda a: (a.number, a.end or 0), default=None)
    return root_cause(last.diagnostics if last else None) or root_cause(job.diagnostics)


def _write_masters(app: obsdk.Application, job: Job) -> None:
    for master in job.masters:
        if master.container:
            app.add(
                "process",
                id=master.container,
                name="application master",
                role="application_master",
                host=master.host,
                start_ns=master.start,
                lost=master is not job.masters[-1] or None,
            )
    for number, (old, new) in enumerate(pairwise(job.masters), 1):
        # When the old master died is not recorded; only when its successor came.
        app.add(
            "span",
            id=f"restart:{number}",
            parent_id=job.span_id,
            kind="restart",
            name="application master restart",
            process_id=old.container,
            start_ns=new.start,
            end_ns=new.start,
        )


def _write_stage(app: obsdk.Application, job: Job, stage: str, attempts: list[Attempt], due: int | None) -> int | None:
    """Give its end. It starts by `due`, so that waiting for its first container is its own time."""
    times = [time for a in attempts for time in (a.start, a.end) if time]
    succeeded = [a for a in attempts if a.status == "succeeded"]
    done = {a.partition for a in succeeded}
    status, end = None, None
    if job.status == "succeeded" or len(done) == job.tasks.get(stage):
        status, end = "succeeded", max((a.end for a in succeeded if a.end), default=None)
    elif job.status:
        broke = job.status == "failed" and any(a.status == "failed" and a.partition not in done for a in attempts)
        status, end = "failed" if broke else "cancelled", max(times, default=None)
    app.add(
        "span",
        id=f"stage:{stage}",
        parent_id=job.span_id,
        kind="stage",
        name=stage,
        key=stage,
        attempt=0,
        start_ns=min(filter(None, [due, *times]), default=None),
        end_ns=end,
        status=status,
        attributes={"hadoop.tasks": job.tasks.get(stage)},
    )
    return end


def _write_attempt(app: obsdk.Application, job: Job, attempt: Attempt, map_ends: list[int]) -> None:
    start, end = attempt.start, attempt.end
    if start is None and attempt.status == "killed":  # while it waited for a container
        start = end
    if start and end and end < start:
        app.add_gap("clock_went_back", f"{attempt.id} ends before it starts", "check the hosts' clocks")
        start = None
    diagnostics = attempt.diagnostics if attempt.status in ("failed", "killed") else None
    if attempt.container and not any(attempt.container == master.container for master in job.masters):
        app.add("process", id=attempt.container, name=attempt.container, role="container", host=attempt.host)
    app.add(
        "span",
        id=attempt.span_id,
        parent_id=f"stage:{attempt.stage}",
        kind="task",
        name=f"{attempt.stage} {attempt.partition}",
        key=attempt.id,
        attempt=attempt.number,
        process_id=attempt.container,
        start_ns=start,
        end_ns=end,
        status=attempt.status,
        error=root_cause(diagnostics),
        stack_trace=diagnostics or None,
    )
    app.add(
        "task",
        span_id=attempt.span_id,
        partition=attempt.partition,
        speculative=attempt.speculative,
        output_lost=attempt.output_lost,
        locality=attempt.locality,
        run_ns=end - start if start and end else None,
        shuffle_wait_ns=_shuffle_wait(attempt, map_ends),
        **task_figures(attempt.stage, attempt.counters, map_only=job.tasks.get("reduce") == 0),
    )
    for name, begin, finish in _phases(attempt):
        id = f"phase:{attempt.id}:{name}"
        app.add("span", id=id, parent_id=attempt.span_id, kind="phase", name=name, start_ns=begin, end_ns=finish)


def _shuffle_wait(attempt: Attempt, map_ends: list[int]) -> int | None:
    """The shuffle phase from the last map's end, as a reducer that starts early only waits for the maps."""
    if not (attempt.start and attempt.shuffle_end and attempt.end) or attempt.shuffle_end > attempt.end:
        return None
    get = attempt.counters.get
    slight = get("REDUCE_SHUFFLE_BYTES", 0) < _SLIGHT_SHUFFLE_BYTES and get("SHUFFLED_MAPS", 0) < _SLIGHT_SHUFFLE_MAPS
    if slight and not get("FAILED_SHUFFLE"):
        return None
    fetched = bisect_right(map_ends, attempt.shuffle_end)
    return max(attempt.shuffle_end - max(attempt.start, map_ends[fetched - 1] if fetched else 0), 0)


def _phases(attempt: Attempt) -> Iterator[tuple[str, int, int]]:
    """Hadoop's own phases. The first includes the start of the JVM."""
    if attempt.stage == "map":
        names, times = ["map", "sort"], [attempt.start, attempt.map_end, attempt.end]
    else:
        names = ["shuffle", "sort", "reduce"]
        times = [attempt.start, attempt.shuffle_end, attempt.sort_end, attempt.end]
    known = [time for time in times if time]
    # The inner marks come from the task's host and the outer from the master's, so their clocks can disagree.
    if (attempt.status == "succeeded" or attempt.output_lost) and known == times and known == sorted(known):
        for name, (begin, finish) in zip(names, pairwise(known), strict=True):
            yield name, begin, finish
