"""An analysed application's report, read from its tables."""

from collections.abc import Iterable
from itertools import accumulate, chain
from sys import intern

from obsdk._findings.report import ApplicationReport, Counts, Segment
from obsdk._findings.time_went import honest_work, operator_times, time_went
from obsdk._model.application import Application

_MS = 1_000_000
_PATH = f"""select start_ns // {_MS} as start_ms, end_ns // {_MS} as end_ms, category, stage_span_id from critical_path
            where end_ms > start_ms order by start_ns"""


def summarise(app: Application, *, brief: bool = False) -> ApplicationReport:
    """`brief` is enough for a verdict: it leaves out a path through stages, which can have a million pieces."""
    cores, busy_ratio = _capacity(app)
    counts, run_time_ms = _counts(app)
    shares = time_went(app)
    return ApplicationReport(
        id=app.id,
        attempt=app.attempt,
        name=app.name,
        framework=app.framework,
        version=app.version,
        status=app.status or "unknown",
        start_ms=None if app.start_ns is None else app.start_ns // _MS,
        end_ms=None if app.end_ns is None else app.end_ns // _MS,
        ended=app.ended,
        scheduled_by=app.scheduled_by,
        scheduled=app.scheduled,
        terms=dict(app._terms),
        cores=cores,
        busy_ratio=busy_ratio,
        counts=counts,
        task_run_time_ms=run_time_ms,
        time_went=shares,
        operators=operator_times(app),
        work=honest_work(app, shares, cores if busy_ratio is not None else None),
        critical_path=[] if brief and counts.stage_attempts else _critical_path(app),
        findings=app.findings,
        checked=list(dict.fromkeys(app.checked)),
        cannot_see=list(dict.fromkeys(app.cannot_see)),
        notes=list(dict.fromkeys(app.notes)),
        gaps=app.gaps,
        ignored_events=dict(app.ignored_events),
        skipped_analyses=app._skipped_analyses,
    )


def _counts(app: Application) -> tuple[Counts, int | None]:
    tasks, stages = app.timeline.tasks, app.timeline.of_kind("stage")
    counts = Counts(
        jobs=app.timeline._started_jobs,
        stage_attempts=len(stages),
        task_attempts=int((tasks.ended | tasks.settled).sum()),
        failed_task_attempts=int(tasks.failed.sum()),
        killed_task_attempts=int(tasks.killed.sum()),
    )
    run_ns = [ns for ns in tasks.by_parent(tasks["run_ns"]) if ns is not None]
    return counts, None if counts.task_attempts and not run_ns else sum(run_ns) // _MS


def _capacity(app: Application) -> tuple[int | None, float | None]:
    """The most cores held at once, and the share of slot time that ran a task."""
    first, last, tasks = app.start_ns, app.end_ns or 0, app.timeline.tasks
    workers = [process for process in app.timeline.processes if (process.slots or 0) > 0]
    if not workers or first is None:
        return None, None
    held = [(p, max(p.start_ns or first, first), min(p.end_ns or last, last)) for p in workers]
    changes = [
        (time, sign * (p.cores or p.slots or 0))
        for p, *times in held
        for time, sign in zip(times, (1, -1), strict=True)
    ]
    peak = max(accumulate(change for _, change in sorted(changes)))
    available = sum((process.slots or 0) * max(end - start, 0) for process, start, end in held)
    ends = (tasks.end_ns + last * ~tasks.ended).clip(max=last)
    busy = (ends - tasks.start_ns.clip(first)).clip(0)[tasks.started].sum(dtype=float)
    known = available and tasks.of_process("slots")[tasks.started].all() and not app.streaming
    return peak or None, min(float(busy) / available, 1.0) if known else None


def _path_ms(app: Application) -> Iterable[tuple[int, int, str, str]]:
    if app._store.given("critical_path") is None:
        result = app._store.read(_PATH)
        return chain.from_iterable(iter(lambda: result.fetchmany(10_000), []))
    rows = app.rows("critical_path", "start_ns", "end_ns", "category", "stage_span_id")
    return sorted((start // _MS, end // _MS, *what) for start, end, *what in rows if end // _MS > start // _MS)


def _critical_path(app: Application) -> list[Segment]:
    """The path in milliseconds, without the pieces that round to nothing."""
    keys = {id: span.key for id, span in app.timeline.spans.items()}
    path: list[Segment] = []
    last = None
    for start, end, category, id in _path_ms(app):
        if (what := (intern(category), keys.get(id))) == last:
            path[-1].end_ms = end
        else:
            path.append(Segment(start, end, *what))
            last = what
    return path
