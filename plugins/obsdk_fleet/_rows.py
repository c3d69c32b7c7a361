"""One log's rows. Both engines run exactly this."""

import dataclasses
import math
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import obsdk
import obsdk_tune
from obsdk_fleet import _paths
from obsdk_fleet._logs import Log
from obsdk_fleet._savings import is_stream, saving_core_hours
from obsdk_fleet._worker import Result, Rows, Settings, failure

_KEPT_OF_A_FINDING = {"kind", "stage_id", "stage_name", "saving_s", "upper_bound_s", "evidence", "advice", "cause"}
_DEFAULT_NAMES = ("pyspark-shell", "Flink Streaming Job")
_BYTES = ("input_bytes", "shuffle_read_bytes", "shuffle_write_bytes", "spill_disk_bytes")


def analyse(log: Log, settings: Settings) -> Result:
    options = {key: value for key, value in settings.options.items() if value is not None}
    limits = {
        field.name: options.pop(field.name) for field in dataclasses.fields(obsdk.Limits) if field.name in options
    }
    try:
        trace = obsdk.load(log.files, limits=obsdk.Limits(**limits), **options)
    except obsdk.InputError as error:
        return failure(log.name, "unusable", str(error), unreachable=not _can_be_listed(log))
    with trace:
        result = Result({"applications": [], "stages": [], "findings": [], "errors": []})
        skipped: list[str] = []
        latest_ns = max((app.end_ns or 0 for app in trace.applications), default=0)
        for app in trace.applications:
            if log.without_end != "read" and not app.ended and app.status not in ("succeeded", "failed", "cancelled"):
                # A log that other runs keep writing to is never still, so there their clock tells who has died.
                if log.without_end == "wait" and latest_ns - (app.end_ns or 0) < settings.dead_after_s * 1e9:
                    result.unended = True
                    continue
                app.status = "unknown"
            run = _add(result.rows, log.name, app)
            if app.run is not None:
                result.stored.append(run["run_key"])
            if settings.export and not log.exported:
                result.spans[run["run_key"]] = _spans(trace, app)
            with _optional("summary for tune", skipped):
                if app.status != "running" and (summary := obsdk_tune.summarise(app)):
                    result.summaries[run["run_key"]] = summary.model_dump_json()
            if settings.site:
                with _optional("report", skipped):
                    run["report"] = _add_report(result, run, app)
        result.rows["errors"] += [
            {"source": log.name, "kind": "skipped", "message": message} for message in trace.warnings + skipped
        ]
    return result


@contextmanager
def _optional(what: str, skipped: list[str]) -> Iterator[None]:
    """A run's figures are worth having without it."""
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:
        skipped.append(obsdk.redact(f"its {what} could not be made: {error!r}"[:500]))


def _can_be_listed(log: Log) -> bool:
    try:
        return all(not file.problem for location in log.files for file in obsdk.list_files(location))
    except obsdk.InputError:
        return False


def _add_report(result: Result, run: dict[str, Any], app: obsdk.Application) -> str:
    job = obsdk.Link(run["job"], f"../{_paths.job_page(run['framework'], run['job'])}")
    trail, path = [obsdk.Link("Fleet", f"../{_paths.INDEX}"), job], _paths.report_page(run["source"], run["run_key"])
    result.reports[path] = obsdk.render_run(app, assets=f"../{_paths.ASSETS}", trail=trail)
    return path


def _spans(trace: obsdk.Trace, app: obsdk.Application) -> list[str]:
    with tempfile.TemporaryDirectory(prefix="obsdk-") as directory:
        if not (written := trace.export(file=(file := Path(directory, "spans")), only=[app])).ok:
            raise OSError(f"{'; '.join(written.messages)}; check TMPDIR")
        return [line.decode() for line in file.read_bytes().splitlines()]


def _add(rows: Rows, source: str, app: obsdk.Application) -> dict[str, Any]:
    """Gives the run's own row."""
    report = app.analyze()
    key = {"run_key": f"{app.framework}/{app.id}/{app.attempt or ''}/{report.start_ms}"}
    core_hours = _core_hours(app)
    mean_cores = core_hours * 3600 / report.seconds if core_hours is not None and report.seconds else None
    findings: list[dict[str, Any]] = [
        key
        | finding.model_dump(include=_KEPT_OF_A_FINDING)
        | {"rank": rank, "saving_core_hours": saving_core_hours(app, finding, mean_cores)}
        | {"first_cause": finding.details.get("first_cause"), "summary": finding.summary, "place": _place(finding)}
        for rank, finding in enumerate(report.findings, 1)
    ]

    def largest(column: str, knowable: bool) -> float | None:
        healthy = 0.0 if knowable and report.checked and not findings else None
        return max((row[column] for row in findings if row[column] is not None), default=healthy)

    rows["findings"] += findings
    rows["stages"] += (stages := [key | stage for stage in _stages(app, bool(report.critical_path))])
    read: list[Any] = [stage["input_bytes"] for stage in stages if stage["input_bytes"] is not None]
    rows["applications"].append(
        key
        | report.model_dump(include={"framework", "version", "id", "attempt", "name", "status", "start_ms", "end_ms"})
        | {
            "source": source,
            "job": _job(app),
            "ended": report.ended,
            "duration_s": report.seconds,
            "cores": report.cores,
            "core_hours": core_hours,
            "task_attempts": report.counts.task_attempts,
            "top_finding": findings[0]["kind"] if findings else None,
            "saving_s": largest("saving_s", True),
            "saving_core_hours": largest("saving_core_hours", mean_cores is not None),
            "gaps": [gap.code for gap in report.gaps],
            "input_bytes": sum(read) if read else None,
            "stream": is_stream(app),
        }
    )
    return rows["applications"][-1]


def _job(app: obsdk.Application) -> str:
    if app.scheduled_by:  # A scheduler may give all its jobs one name.
        return f"{obsdk.job_name(app.name, app.framework)} ({app.scheduled_by.job})"
    if app.interactive or app.name in _DEFAULT_NAMES:  # They share a name and nothing else.
        return f"{app.name} ({app.id})"
    return obsdk.job_name(app.name, app.id)


def _place(finding: obsdk.Finding) -> str | None:
    if finding.source:
        return str(finding.source)
    return finding.stage_name or (finding.operator.name if finding.operator else None)


def _core_hours(app: obsdk.Application) -> float | None:
    first, last = app.start_ns or 0, app.end_ns or 0
    held = [
        cores * max(min(process.end_ns or last, last) - max(process.start_ns or first, first), 0)
        for process in app.timeline.processes
        if (cores := process.slots if process.cores is None else process.cores) is not None
    ]
    return sum(held) / 3600e9 if held else None


def _stages(app: obsdk.Application, has_path: bool) -> Iterator[dict[str, Any]]:
    tasks, path_ns = app.timeline.tasks, app.timeline.path_ns
    counts, run, gc, *sizes = map(tasks.by_parent, (tasks.row >= 0, *(tasks[c] for c in ("run_ns", "gc_ns", *_BYTES))))
    for n, stage in sorted(enumerate(tasks.parents), key=lambda pair: (pair[1].start_ns or math.inf, pair[1].id)):
        if stage.kind == "stage":
            yield {
                "stage_id": stage.key,
                "attempt": stage.attempt,
                "name": stage.name,
                "status": stage.status,
                "start_ms": stage.start_ns and stage.start_ns // 1_000_000,
                "end_ms": stage.end_ns and stage.end_ns // 1_000_000,
                "critical_path_s": path_ns[stage.id] / 1e9 if has_path else None,
                "tasks": counts[n] or 0,
                "run_s": (ns := run[n]) and ns / 1e9,
                "gc_s": (ns := gc[n]) and ns / 1e9,
            } | {name: column[n] for name, column in zip(_BYTES, sizes, strict=True)}
