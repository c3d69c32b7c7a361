"""Fixes for time in which executors had nothing to do."""

from collections.abc import Iterator

import obsdk
from obsdk import Fix, Words, kinds
from obsdk_spark._settings import Settings
from obsdk_spark.advice.context import Run
from obsdk_spark.advice.fixes import assigned, change, in_code, resized

_DYNAMIC = "spark.dynamicAllocation"
_GAPS = {
    "between": "look at the driver's code there (a loop, a sleep, collected data, a slow service): "
    "cut it, overlap it, or move it into tasks",
    "within": "the query was planning, listing, broadcasting or committing: simplify its plan, or touch fewer files",
    "many": "combine the jobs (union, not a loop of actions), or submit them from several threads",
}


def gap(cause: kinds.DriverGap, app: obsdk.Application) -> Words:
    if cause.where != "idle":
        return Words(fixes=[in_code(_GAPS[cause.where])])
    otherwise = Fix("nothing, if someone was typing; otherwise look at the driver's code there")
    fixes = _release_idle_executors(Run.of(app).settings) or [otherwise]
    return Words("A pause in an interactive session" if cause.total_s < app.seconds / 2 else "", fixes=fixes)


def too_many_cores(cause: kinds.TooManyCores, app: obsdk.Application) -> list[Fix]:
    (plain,) = cause.words(app).fixes
    return [resized(app, plain.text, cause.suggested_cores), *_release_idle_executors(Run.of(app).settings)]


def _release_idle_executors(settings: Settings) -> list[Fix]:
    if settings.local or settings.dynamic:
        return []
    if settings.manager == "databricks":
        return [Fix("let the cluster autoscale, to release idle workers")]
    # Spark does not start with dynamic allocation unless something keeps an idle executor's shuffle output.
    needed, tracking = {f"{_DYNAMIC}.enabled": "true"}, f"{_DYNAMIC}.shuffleTracking.enabled"
    if not (settings.is_on("spark.shuffle.service.enabled") or settings.is_on(tracking, settings.since(3, 4))):
        if not settings.since(3, 0):
            return []
        needed[tracking] = "true"
    return [assigned("set ", needed, " to release idle executors")]


def startup(cause: kinds.Startup, app: obsdk.Application) -> Words:
    fixes = _start_sooner(cause, app)
    if cause.no_task_ran and not app.version:  # A log of warnings alone would not show executors that came later.
        return Words(
            "Waiting for executors", f"at least {obsdk.format_seconds(cause.executor_wait_s)} with no executor", fixes
        )
    if app.interactive and not cause.executor_wait_s and cause.before_first_stage_s < app.seconds / 2:
        return Words("The wait for an interactive session's first job", fixes=fixes)
    return Words(fixes=fixes)


def _start_sooner(cause: kinds.Startup, app: obsdk.Application) -> Iterator[Fix]:
    settings = Run.of(app).settings
    if cause.no_task_ran:
        yield Fix(
            f"check that a node, and the queue or quota, has room for {settings.now('spark.executor.memory', '1g')} "
            f"and {settings.now('spark.executor.cores')}, and that executors can reach the driver"
        )
    elif cause.executor_wait_s <= (0 if app.interactive else cause.before_first_stage_s):
        yield Fix("see what the driver does before its first job: uploading jars, waiting in a queue, listing files")
    else:
        fewest, had = f"{_DYNAMIC}.minExecutors", sum(process.role == "executor" for process in app.timeline.processes)
        now = settings.number(fewest, 0)
        wanted = int(min(max(2 * now, 2), had, settings.number(f"{_DYNAMIC}.maxExecutors", had)))
        if settings.dynamic and wanted > now:
            yield change(settings, "have executors there when work comes: raise", fewest, "0", wanted)
        yield Fix("check the cluster's queue and image pulls: tasks waited for executors")
