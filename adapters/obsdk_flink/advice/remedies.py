"""Which of Flink's settings can help this job, given its version, its checkpoints and its graph."""

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice
from typing import Any

import obsdk
from obsdk import Fix, kinds
from obsdk_flink.advice.graph import Stage, stages

INCREMENTAL = "execution.checkpointing.incremental"
LOCAL_RECOVERY = "execution.state-recovery.from-local"
TIMEOUT = "execution.checkpointing.timeout"
DEBLOAT = "taskmanager.network.memory.buffer-debloat.enabled"
_BEFORE_1_20 = {INCREMENTAL: "state.backend.incremental", LOCAL_RECOVERY: "state.backend.local-recovery"}
_LONGEST_EXPIRED = """select max(end_ns - start_ns) // 1000000 from span
                      where kind = 'checkpoint' and error like 'Checkpoint expired%'"""
_NAMED_BY_BEAM = "select 1 from span where kind = 'stage' and (attributes->>'obsdk.beam.host_name') is not null limit 1"
_ADAPTIVE = "execution.batch.adaptive.auto-parallelism"


def setting(settings: dict[str, str], condition: str = "") -> Fix:
    spelt = " and ".join(f"{name} to {value}" for name, value in settings.items())
    return Fix(f"{condition}{', ' if condition else ''}set {spelt}", settings)


def switch_on(app: obsdk.Application, name: str, condition: str = "") -> Iterator[Fix]:
    """Under the name that this version knows, unless it is on already."""
    older = _BEFORE_1_20.get(name, name)
    if app.settings.get(name, app.settings.get(older, "")).lower() != "true":
        yield setting({older if re.match(r"1\.1?\d\b", app.version or "") else name: "true"}, condition)


def job_facts(app: obsdk.Application) -> dict[str, Any]:
    """The attributes of the job's span, by the last parts of their names: its checkpoints, slots and heap."""
    ((attributes,),) = app.sql("select any_value(attributes) from span where id = 'job'")
    return {name.rpartition(".")[2]: value for name, value in json.loads(attributes or "{}").items()}


def keeps_state_on_heap(app: obsdk.Application) -> bool:
    return bool(re.search("hashmap|memory|^fs", job_facts(app).get("backend") or "", re.IGNORECASE))


def unaligned_checkpoints(app: obsdk.Application, vertices: Iterable[Stage]) -> Iterator[Fix]:
    """Flink refuses them beside concurrent checkpoints or a custom partitioner, and ignores them at least once."""
    config = job_facts(app)
    custom = any("CUSTOM" in (stage.strategies or ()) for stage in vertices)
    if not custom and config.get("max_concurrent") == 1 and config.get("mode") == "exactly_once":
        yield setting({"execution.checkpointing.unaligned.enabled": "true"})


def checkpoint_timeout(app: obsdk.Application, times: int = 1) -> str | None:
    """A log does not give the timeout, but an expired checkpoint lasted that long."""
    ((lasted,),) = app.sql(_LONGEST_EXPIRED)
    if not (ms := times * (job_facts(app).get("timeout_ms") or lasted or 0)):
        return None
    return f"{round(ms / 1000)}s" if ms >= 1000 else f"{ms}ms"


def longer_timeout(app: obsdk.Application) -> Fix:
    condition, longer = "if they are only slow", checkpoint_timeout(app, 2)
    return setting({TIMEOUT: longer}, condition) if longer else Fix(f"{condition}, raise {TIMEOUT}")


def _skew(_: kinds.HeavyTasks, app: obsdk.Application) -> Iterator[Fix]:
    yield Fix("salt the hot key and aggregate in two steps", changes_code=True)
    if app.settings.get(name := "table.optimizer.agg-phase-strategy", "").upper() != "TWO_PHASE":
        yield setting({name: "TWO_PHASE"}, "for an aggregate in SQL")


def _straggler(_: kinds.SlowTasks, app: obsdk.Application) -> list[Fix]:
    return [Fix("check that TaskManager"), *switch_on(app, "execution.batch.speculative.enabled")]


def _resize(cause: kinds.TooFewTasks | kinds.TinyTasks, app: obsdk.Application) -> Iterator[Fix]:
    ((name,),) = app.sql("select coalesce(name, key) from span where id = ?", cause.span_id)
    wanted = cause.suggested_tasks
    yield Fix(f"set the vertex's parallelism to {wanted}", parallelism={name: wanted}, changes_code=True)
    if cause.bytes:
        settings = {f"{_ADAPTIVE}.avg-data-volume-per-task": f"{max(cause.bytes // wanted >> 10, 1)}kb"}
        # Without a limit of its own, the scheduler takes the default parallelism, or else 128.
        most = app.settings.get(f"{_ADAPTIVE}.max-parallelism") or app.settings.get("parallelism.default", "")
        if wanted > cause.tasks and wanted > (int(most) if most.isdecimal() else 128):
            settings[f"{_ADAPTIVE}.max-parallelism"] = str(wanted)
        yield setting(settings, "where Flink chooses it")


def _overloaded(cause: kinds.Overloaded, app: obsdk.Application) -> Iterator[Fix]:
    is_beam = bool(app.sql(_NAMED_BY_BEAM))
    if wider := cause.widen():
        text = wider.text
        if not cause.input and cause.routing != "partitions":
            text += "; the source needs that many partitions"
        if is_beam:
            text += f"; in Beam, run with --parallelism={max(cause.plan.values())}"
            text += " and from no savepoint, unless it first ran with --maxParallelism" * (not cause.input)
        yield replace(wider, text=text)
    if cause.input is None and len(app.rows("span", "id", parent_id=[cause.span_id or ""], kind=["operator"])) > 1:
        spread = "Reshuffle.viaRandomKey()" if is_beam else "rebalance()"
        text = f"put {spread} after the source, if the records' order does not matter, so that the other operators "
        yield Fix(f"{text}scale, and are measured, apart from it", changes_code=True)
    if cause.limit == "partitions" and cause.routing == "keyed":
        text = f"raise its maximum parallelism above {cause.max_parallelism}, and start without its keyed state"
        yield Fix(f"{text}, or rewrite that with the State Processor API", changes_code=True)
    elif cause.limit == "partitions" and cause.input:
        yield Fix(f"it cannot run on more than {cause.max_parallelism}: split its work in two steps", changes_code=True)
    elif cause.limit:
        yield from islice(cause.cures(app), 1)
    yield Fix("make each record cheaper, with async I/O if it waits on a service", changes_code=True)


def _hot_subtask(cause: kinds.HotInstance, app: obsdk.Application) -> Iterator[Fix]:
    stage = stages(app).get(cause.span_id or "")
    strategies = set((stage and stage.strategies) or ())
    if strategies <= {"FORWARD", "RESCALE"}:
        where = "before" if strategies else "after"
        yield Fix(f"put rebalance() {where} it, if the records' order does not matter", changes_code=True)
    elif not any(strategy.startswith("HASH") for strategy in strategies):
        text = "change the partitioner of its input, which favours that subtask, or combine records before it"
        yield Fix(text, changes_code=True)


ADVICE = obsdk.Advice(
    "flink",
    {
        kinds.HeavyTasks: _skew,
        kinds.SlowTasks: _straggler,
        kinds.TooFewTasks: _resize,
        kinds.TinyTasks: _resize,
        kinds.Overloaded: _overloaded,
        kinds.HotInstance: _hot_subtask,
    },
    terms={
        "executor": "TaskManager",
        "lost executor": "lost TaskManager",
        "driver": "JobManager",
        "instance": "subtask",
    },
)
