"""From an analysed application to its summary."""

import re
import zlib
from collections.abc import Iterator
from typing import Literal

import numpy as np

import obsdk
from obsdk import kinds
from obsdk_diagnose import cores_held
from obsdk_spark import Context, Settings, overhead
from obsdk_tune import _knobs as knobs
from obsdk_tune._curve import curve
from obsdk_tune._moves import described, find_moves, usable
from obsdk_tune._summary import Cluster, CodeFix, Memory, Summary, Trouble

_CONTEXT = ("spark.dynamicAllocation.enabled", "spark.task.cpus")
"""Never given, but needed to tell which settings size the cluster."""
_PLAIN = re.compile(r"-?[\w.]+|local(-cluster)?\[[\d*,]+]")
_SPOILING_GAPS = {"tasks_missing", "events_missing", "analysis_failed"}
_NAMED_ROLES = ("scan", "text_scan", "join", "loop_join", "python", "function", "write")
_COMPUTING_ROLES = ("filter", "aggregate", "window", "expand")
_COLUMN_OR_FUNCTION = re.compile(r"\b[A-Za-z]\w*(?=#\d|\()")
_MOST_OPERATORS = 256
# A seed that Spark picks has some 19 digits, and such a job's results differ on each run anyway.
_ORDER_BOUND = re.compile(
    r"(?i)\brandn?\(-?\d{1,12}\)|^Sample .*, -?\d{1,12}$|monotonically_increasing_id|spark_partition_id"
    r"|^(sample|randomSplit|zipWith)\w*$"
)
_ELSEWHERE = ("code", "data", "configuration", "storage", "external")
_IN_MEMORY = ("heap", "off_heap", "container", "python_worker")
_HEARTBEAT_S = 10
_UNLIMITED = str(2**31 - 1)


def summarise(app: obsdk.Application) -> Summary | None:
    """What `tune` needs of a run; None unless it is Spark's."""
    if app.framework != "spark":
        return None
    app.analyze()
    context, plan, cores = Context(app, None), obsdk.Plan.of(app), cores_held(app).peak
    settings, status = context.settings, _status(app, context.settings)
    cluster = _cluster(app, settings)
    whole = status == "succeeded" and cluster and app.simulator and not {g.code for g in app.gaps} & _SPOILING_GAPS
    moves = find_moves(app, cores) if whole else []
    submitted = context.run.attributes(app.ROOT)
    return Summary(
        id=app.id,
        attempt=app.attempt,
        name=app.name or app.id,
        version=app.version,
        manager=settings.manager,
        start_ms=(app.start_ns or 0) // 1_000_000,
        status=status,
        interactive=app.interactive,
        needs_its_size=_needs_its_size(app, context),
        seconds=app.seconds,
        working_s=_working_s(app) if status == "succeeded" else 0,
        input=_input(app, plan),
        work=sorted({zlib.crc32(ascii(part).encode()) for part in _work(plan)})[:_MOST_OPERATORS],
        settings=dict(_kept(settings)),
        overridden=dict(_overridden(app, context)),
        flags=dict(pair.split("=") for pair in submitted.get("spark.submit.flags", "").split()),
        order_bound=sorted(set(_order_bound(app, plan, cores))),
        cluster=cluster,
        memory=_memory(app, context, plan) if whole else None,
        curve=curve(app, [edit for _, edits in moves for edit in edits]) if whole else [],
        moves=[move for move, _ in moves],
        troubles=list(_troubles(app)),
        code_fixes=list(_code_fixes(app)),
        other_fixes=list(_other_fixes(app)),
    )


def _kept(settings: Settings) -> Iterator[tuple[str, str]]:
    """These values may come back as a shell's arguments, so each must be a plain word."""
    for name in (*knobs.DEFAULTS, *_CONTEXT):
        if _PLAIN.fullmatch(value := settings.values.get(name, "").replace(" ", "")):
            yield name, value
        elif name == knobs.MASTER and value:  # Of a cluster's address, only its kind matters.
            yield name, re.sub(r"\W.*", "", value, flags=re.S) + ":"


def _status(app: obsdk.Application, settings: Settings) -> Literal["succeeded", "failed", "unfinished", "stream"]:
    jobs = app.timeline.of_kind("job")
    if app.timeline.of_kind("micro_batch") or any((job.name or "").startswith("Streaming job ") for job in jobs):
        return "stream"
    if app.error or app.status == "failed":
        return "failed"
    done = settings.manager == "databricks" and jobs and all(job.status for job in jobs)  # It never logs an end.
    return "succeeded" if (app.status == "succeeded" or done) and app.seconds > 0 else "unfinished"


def _working_s(app: obsdk.Application) -> float:
    return sum(ns for _, _, ran, ns in app.timeline.path if ran) / 1e9


def _needs_its_size(app: obsdk.Application, context: Context) -> bool:
    return (
        any(finding.kind in ("retries", "failed_job") for finding in app.findings)
        or any(cause.failure_class == "disk_full" for cause in app.causes)
        or any("spark.stage.barrier" in context.run.attributes(stage.id) for stage in app.timeline.of_kind("stage"))
    )


def _cluster(app: obsdk.Application, settings: Settings) -> Cluster | None:
    held = cores_held(app)
    if not (held.peak and settings.values):
        return None
    executor_cores = max(process.cores or process.slots or 0 for process in app.timeline.processes)
    heap = settings.size(settings.heap, "1g", "m")
    outside = settings.size("spark.memory.offHeap.size", "0") if settings.is_on("spark.memory.offHeap.enabled") else 0
    steady = {}
    if settings.manager in ("yarn", "kubernetes"):
        name, value = overhead(settings, "executor", 1)
        outside += int(knobs.number(name, value)) + settings.size("spark.executor.pyspark.memory", "0", "m")
        steady = {name: settings.values.get(name, value)}
    return Cluster(
        cores=held.peak,
        asked=_asked(settings, executor_cores) or held.peak,
        executor_cores=executor_cores,
        heap=heap,
        outside_heap=outside,
        core_hours=held.core_hours,
        gib_hours=held.executor_s / 3600 * (heap + outside) / knobs.GIB,
        busy_core_s=app.timeline.tasks.wall_ns.sum() / 1e9,
        disk_bytes=app.timeline.tasks.sum_of("shuffle_write_bytes", "spill_disk_bytes").sum(),
        steady_overhead=steady,
    )


def _asked(settings: Settings, executor_cores: int) -> int:
    if settings.local:
        threads = re.match(r"local\[(\d+)", settings.values[knobs.MASTER])
        return int(threads[1]) if threads else 0
    if settings.dynamic:
        return executor_cores * settings.size("spark.dynamicAllocation.maxExecutors", _UNLIMITED)
    if settings.manager == "standalone":
        return settings.size("spark.cores.max", _UNLIMITED)
    return executor_cores * settings.size("spark.executor.instances", "0")


def _memory(app: obsdk.Application, context: Context, plan: obsdk.Plan) -> Memory:
    tasks, settings = app.timeline.tasks, context.settings
    placed = tasks.process >= 0
    busy_s = min(np.bincount(tasks.process[placed], tasks.wall_ns[placed]).max(initial=0) / 1e9, _working_s(app))
    polling = settings.values.get(knobs.POLLING, "")
    interval_s = int(polling) / 1000 if polling.isdecimal() else settings.seconds(knobs.POLLING, 0)
    peaks = (context.run.measures.get(p.id, {}).get("peak heap", 0) for p in tasks.processes if p.slots)
    return Memory(
        peak_heap=int(max(peaks, default=0)),
        samples=busy_s / min(interval_s or _HEARTBEAT_S, _HEARTBEAT_S),
        strained=bool(tasks.sum_of("spill_disk_bytes").any())
        or any(finding.kind == "gc" for finding in app.findings)
        or any(isinstance(cause, kinds.Traced) and cause.where in _IN_MEMORY for cause in app.causes),
        caches=any(step.cached for step in plan.steps.values()),
        shared_with_python=context.run.runs_python and settings.manager in ("yarn", "kubernetes"),
    )


def _input(app: obsdk.Application, plan: obsdk.Plan) -> dict[str, float]:
    """Files' sizes come first: what tasks count includes caches and samples, which settings do change."""
    scans = [step for step in plan.steps.values() if step.role in ("scan", "text_scan") and step.runs]
    tables = {step.subject: step.bytes or 0 for step in sorted(scans, key=lambda step: step.bytes or 0)}
    tasks = app.timeline.tasks
    sizes = {
        "file_bytes": sum(tables.values()) if all(step.bytes is not None for step in scans) else 0,
        "rows": tasks.sum_of("input_rows")[tasks.succeeded].sum(),
        "bytes": tasks.sum_of("input_bytes")[tasks.succeeded].sum(),
        "shuffled_rows": tasks.sum_of("shuffle_write_rows")[tasks.succeeded].sum(),
    }
    return {unit: float(size) for unit, size in sizes.items() if size}


def _work(plan: obsdk.Plan) -> Iterator[tuple[object, ...]]:
    for step in plan.steps.values():
        if step.role in _NAMED_ROLES and (step.subject or step.role != "write"):
            name = "" if "join" in step.role else step.name  # Settings choose among the ways to join.
            yield step.role, re.sub(r"\d+", "", f"{name} {obsdk.job_name(step.subject, '')}")
        elif step.role in _COMPUTING_ROLES and "bloom" not in (text := step.description or "").lower():
            yield step.role, *sorted(set(_COLUMN_OR_FUNCTION.findall(text.partition("\n")[0].replace("partial_", ""))))


def _overridden(app: obsdk.Application, context: Context) -> Iterator[tuple[str, str]]:
    values = context.settings.values
    for name in context.run.attributes(app.ROOT).get("spark.submit.overridden", "").split():
        if name in knobs.DEFAULTS and name in values:
            yield name, values[name]
    for job in app.timeline.of_kind("job"):
        for attribute, value in context.run.attributes(job.id).items():
            if (name := attribute.removeprefix("spark.conf.")) in knobs.DEFAULTS:
                yield name, str(value)


def _order_bound(app: obsdk.Application, plan: obsdk.Plan, cores: int) -> Iterator[str]:
    """Spark cuts files, merges shuffle partitions and slices collections by the number of cores, too."""
    for step in plan.steps.values():
        text = (step.description or "").partition("\n")[0]
        if not _ORDER_BOUND.search(text if step.query_id else step.name):
            continue
        roles = {source.role for source in step.upstream()}
        if roles & {"shuffle", "join"}:
            yield from (*knobs.SHUFFLES, *knobs.CORES)
        if roles & {"scan", "text_scan"}:
            yield from (*knobs.SPLITS, *knobs.CORES)
        if any(len(app.timeline.tasks.of_stage.get(stage, ())) == cores for stage in step.stages):
            yield from knobs.CORES


def _troubles(app: obsdk.Application) -> Iterator[Trouble]:
    """An attempt or two that cost next to nothing are no reason to give every executor more."""
    for cause in app.causes:
        if isinstance(cause, kinds.Traced) and any(finding.kind == cause.kind for finding in app.findings):
            words = cause.words(app)
            fixes = list(words.fixes)
            # Past the first, fixes are for other circumstances, which only the user can tell.
            settings = dict(fixes[0].settings) if fixes and usable(fixes[0]) else {}
            if settings or isinstance(cause, kinds.Failure):
                yield Trouble(
                    summary=cause.meaning or words.summary[:300],
                    advice="; or ".join(fix.text for fix in fixes),
                    settings=settings,
                    saving_s=next((f.saving_s for f in app.findings if f.kind == cause.kind), None),
                    blameless=not settings and cause.where in _ELSEWHERE,
                )


def _code_fixes(app: obsdk.Application) -> Iterator[CodeFix]:
    for finding in app.findings:
        if finding.kind != "failure" and (fix := next((fix for fix in finding.fixes if fix.changes_code), None)):
            facts = finding.model_dump(include={"kind", "source", "saving_s", "upper_bound_s"})
            yield CodeFix(summary=described(finding), text=fix.text, **facts)


def _other_fixes(app: obsdk.Application) -> Iterator[str]:
    for finding in app.findings:
        fixes = finding.fixes
        if finding.saving_s and fixes and not fixes[0].changes_code and not any(map(usable, fixes)):
            cost = f"{described(finding)} costs {obsdk.format_seconds(finding.saving_s)}"
            yield f"{cost}, and tune has no setting for it: {fixes[0].text}."
