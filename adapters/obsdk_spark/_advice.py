"""Word the shared findings for Spark: name the operator, key and setting, and never advise what is already on."""

import json
import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import obsdk
from obsdk import format_bytes
from obsdk_spark._settings import Settings
from obsdk_spark.warm_up._advice import about_the_manager

_MIB = 1 << 20
_SKEW_JOIN = "spark.sql.adaptive.skewJoin"
_COALESCE = "spark.sql.adaptive.coalescePartitions"
_SHELL = re.compile(r"Spark shell|PySparkShell|Databricks Shell|Zeppelin|livy-session|SparkSQL::|Thrift|Connect server")
_OUT_OF_MEMORY = re.compile(r"OutOfMemoryError|Java heap space|GC overhead limit|exit(?:ed with)? code:? 52\b")
_OVER_CONTAINER_LIMIT = re.compile(
    r"exceeding (?:physical )?memory limits|OOMKilled|exit (?:code|status)(?: is|:)? 137", re.I
)


@dataclass
class Context:
    """A finding's stage, and the settings that its job had."""

    app: obsdk.Application
    settings: Settings
    stage: dict[str, Any]
    job_name: str

    @classmethod
    def of(cls, app: obsdk.Application, span_id: str | None) -> "Context":
        rows = app.sql(
            """select s.attributes, if(s.kind = 'job', s.attributes, job.attributes), job.name
               from span s left join span job on job.id = s.parent_id where s.id = ?""",
            span_id,
        )
        *attributes, job_name = rows[0] if rows else (None, None, None)
        stage, job = (json.loads(text or "{}") for text in attributes)
        changed = {name.removeprefix("spark.conf."): value for name, value in job.items() if "spark.conf." in name}
        return cls(app, Settings(app.settings | changed, app.version), stage, job_name or "")

    def runs(self, pattern: str) -> bool:
        return bool(re.search(pattern, self.stage.get("spark.stage.operators", "")))

    @property
    def is_sql(self) -> bool:
        return "spark.stage.operators" in self.stage

    @property
    def key(self) -> str:
        return self.stage.get("spark.stage.shuffle_keys") or "the key"

    @property
    def shuffle(self) -> str:
        return str(self.stage.get("spark.stage.shuffle", ""))

    @property
    def is_repartitioned(self) -> bool:
        return bool(re.search(r"REPARTITION_BY_NUM|RoundRobin", self.shuffle))

    @property
    def is_stream(self) -> bool:
        return self.runs("StateStore|MicroBatch|WithState|Streaming")

    def now(self, name: str, default: str | None = None) -> str:
        """A setting's name with its current value."""
        value = self.settings.values.get(name, default)
        return f"{name} (now {value})" if value else name

    @property
    def heap(self) -> str:
        return self.now(self.settings.heap_setting, "1g" if self.settings.values else None)


def advise(app: obsdk.Application) -> None:
    for finding in app.findings:
        if wording := _WORDINGS.get(finding.kind):
            finding.advice = wording(finding, Context.of(app, finding.span_id)) or finding.advice
    python = """select 1 from span where kind = 'stage' and regexp_matches(attributes::varchar, 'Python|Pandas|InArrow')
                and not exists (select 1 from span where id like 'task:%:python') limit 1"""
    if app.sql(python):
        app.cannot_see.append("Python worker CPU")


def _skew(finding: obsdk.Finding, c: Context) -> str:
    if finding.details.get("from_input") and finding.details.get("median_rows") == 0 and c.runs("Scan (parquet|orc)"):
        return (
            "most splits held no row group: write the files with smaller ones (parquet.block.size), "
            "or repartition after reading"
        )
    if finding.details.get("from_input"):
        setting = (
            f"lower {c.now('spark.sql.files.maxPartitionBytes', '128m')}, " if c.runs("Scan (?!Existing|JDBC)") else ""
        )
        return (
            f"even out the input: {setting}store large files in a splittable format (not gzip), "
            "or repartition after reading"
        )
    if c.runs("SortMergeJoin|ShuffledHashJoin|ShuffledSymmetric"):
        finding.summary = "One hot join key" if finding.details.get("heavy_tasks") == 1 else "Join key skew"
        other = "" if c.stage.get("spark.stage.join_type") == "FullOuter" else ", or broadcast the small side"
        return "; or ".join(filter(None, (_adaptive_skew_join(finding, c), f"salt {c.key}{other}")))
    if c.runs("Window"):
        finding.no_help = f"{finding.no_help or 'more partitions'}; nor adaptive execution, which cannot split a window"
        return f"partition the window by a finer key than {c.key}, or handle the hot value apart"
    if c.runs("Aggregate"):
        return f"aggregate in two steps, first by {c.key} and a random salt, then by {c.key}"
    if c.is_sql:
        return f"partition by a finer key than {c.key}, or add a salt to it"
    return "salt the hot key, and combine before the shuffle (reduceByKey, not groupByKey)"


def _adaptive_skew_join(finding: obsdk.Finding, c: Context) -> str | None:
    settings, size = c.settings, finding.details.get("bytes") or 0
    if not settings.since(3, 0) or c.is_stream or c.stage.get("spark.stage.join_type") == "FullOuter":
        return None
    needed = [] if settings.adaptive else ["spark.sql.adaptive.enabled=true"]
    needed += [] if settings.is_on(f"{_SKEW_JOIN}.enabled", True) else [f"{_SKEW_JOIN}.enabled=true"]
    if 4 * _MIB <= size <= settings.size(f"{_SKEW_JOIN}.skewedPartitionThresholdInBytes", 256 * _MIB):
        piece = f"{max(size // 8 // _MIB, 1)}m"
        needed += [f"{_SKEW_JOIN}.skewedPartitionThresholdInBytes={piece}"]
        if settings.size("spark.sql.adaptive.advisoryPartitionSizeInBytes", 64 * _MIB) > size // 4:
            needed += [f"spark.sql.adaptive.advisoryPartitionSizeInBytes={piece}"]
    elif size < 4 * _MIB:
        return None
    return f"let Spark split the {format_bytes(size)} partition with {' and '.join(needed)}" if needed else None


def _straggler(finding: obsdk.Finding, c: Context) -> str:
    place = finding.details.get("slow_place")
    first = f"check {place} for busy neighbours or a bad disk" if place else "find what those tasks waited for"
    if c.settings.local:
        return f"{first}: `obsdk run --profile` shows their code, and `--kernel` their threads"
    if c.settings.is_on("spark.speculation"):
        return f"{first}; speculation is on, so lower {c.now('spark.speculation.quantile')} to start copies sooner"
    return f"{first}; if the machine is at fault, spark.speculation=true reruns them elsewhere"


def _spill(finding: obsdk.Finding, c: Context) -> str:
    details = finding.details
    per_task = (details.get("spill_memory_bytes") or 0) / max(details.get("spilled_tasks") or 1, 1)
    if c.settings.number("spark.memory.fraction", 0.6) < 0.5:
        return f"raise {c.now('spark.memory.fraction')} to its default of 0.6"
    if forced := next((name for name in c.settings.values if "numElementsForceSpillThreshold" in name), None):
        return f"raise or unset {c.now(forced)}, which forces spills"
    growth = 1 + per_task / (details.get("peak_memory_bytes") or per_task or 1)
    tasks = math.ceil((details.get("tasks") or 1) * min(max(math.ceil(growth), 2), 16))
    return f"{_more_tasks(c, tasks, bool(details.get('from_input')))}; or raise {c.heap}"


def _more_tasks(c: Context, count: int, from_input: bool) -> str:
    if c.runs("Coalesce$|Coalesce,"):
        return f"replace coalesce() with repartition({count}), which leaves the work before it parallel"
    if from_input and c.runs("JDBC"):
        return f"read with partitionColumn, its bounds and numPartitions={count}"
    if from_input and c.runs(r"Scan (?!Existing)"):
        return (
            f"lower {c.now('spark.sql.files.maxPartitionBytes', '128m')}, "
            f"or repartition({count}) if the files do not split"
        )
    if from_input or not c.is_sql:
        return f"give it at least {count:,} partitions, at its source or with repartition({count})"
    if "SinglePartition" in c.shuffle and not c.is_repartitioned:
        return "everything goes to one partition: give the window a partitionBy, or drop the global limit or sort"
    if c.is_repartitioned:
        return f"raise the repartition() before it to {count:,}"
    partitions = c.settings.number("spark.sql.shuffle.partitions", 200)
    if c.runs("ShuffleRead") and c.settings.adaptive and partitions >= count:
        size = c.now("spark.sql.adaptive.advisoryPartitionSizeInBytes", "64m")
        return f"adaptive execution merged its partitions: lower {size} and {_COALESCE}.minPartitionSize"
    return f"raise {c.now('spark.sql.shuffle.partitions', '200')} to {max(count, 2 * int(partitions)):,}"


def _gc(_: obsdk.Finding, c: Context) -> str:
    fewer = "" if c.settings.local else f", or lower {c.now('spark.executor.cores')} so that fewer tasks share it"
    return f"raise {c.heap}, to twice that at first{fewer}; or keep fewer objects alive, as with a serialised cache"


def _for_error(error: str, c: Context) -> str | None:
    if re.search(r"GPU OutOfMemory|Gpu\w+OOM", error):
        return (
            f"the GPU ran out of memory: lower {c.now('spark.rapids.sql.concurrentGpuTasks')}, "
            "or use smaller partitions"
        )
    if _OVER_CONTAINER_LIMIT.search(error):
        return f"the container went past its memory limit: raise {c.now('spark.executor.memoryOverhead')}"
    if _OUT_OF_MEMORY.search(error):
        return f"the heap is too small: raise {c.heap}, or use more partitions"
    if found := re.search(r"ModuleNotFoundError: No module named (\S+)", error):
        return f"install {found[1]} on the executors, or ship it with --py-files or --archives"
    if re.search(r"ClassNotFoundException|NoClassDefFoundError|NoSuchMethodError", error):
        return "ship the missing class with --jars or --packages, built for this Spark and Scala version"
    if "maxResultSize" in error:
        return f"collect less to the driver, or raise {c.now('spark.driver.maxResultSize', '1g')}"
    return None


def _failure(finding: obsdk.Finding, c: Context) -> str | None:
    return _for_error(finding.details.get("error") or "", c)


def _retries(finding: obsdk.Finding, c: Context) -> str:
    error = f"{finding.details.get('error') or ''} {finding.details.get('loss_reason') or ''}"
    if known := _for_error(error, c):
        return known
    if not finding.details.get("lost_executors") and "FetchFailed" not in error:
        return "fix the cause of that exception; if it is transient, retry the failing call inside the task"
    kept = c.settings.is_on("spark.shuffle.service.enabled") or not finding.details.get("repeated_tasks")
    keep = "" if kept else "; spark.shuffle.service.enabled=true keeps shuffle output when one dies"
    return f"find why executors die, in their own logs and the cluster manager's{keep}"


def _tiny_tasks(finding: obsdk.Finding, c: Context) -> str:
    count = finding.details["suggested_tasks"]
    count = max(count, math.ceil((finding.details.get("bytes") or 0) / (128 * _MIB)))
    if "Listing leaf files" in c.job_name:
        setting = c.now("spark.sql.sources.parallelPartitionDiscovery.parallelism", "10000")
        return f"Spark lists each directory in a task of its own: lower {setting} to about {count:,}"
    if c.is_repartitioned:
        return f"lower the repartition() before it to about {count:,}"
    if not c.shuffle:
        if finding.details.get("from_input") and c.runs(r"Scan (?!Existing|JDBC)"):
            return f"compact the input files, or raise {c.now('spark.sql.files.maxPartitionBytes', '128m')}"
        return f"create it with about {count:,} partitions, or coalesce({count}) it"
    advice = f"lower {c.now('spark.sql.shuffle.partitions', '200')} to about {count:,}"
    if c.is_stream:
        return f"{advice}; a stateful query needs a new checkpoint for that"
    if c.settings.since(3, 0) and not c.settings.adaptive:
        return f"{advice}, or set spark.sql.adaptive.enabled=true to merge small partitions"
    if c.settings.adaptive and not c.settings.is_on(f"{_COALESCE}.enabled", True):
        return f"{advice}, or set {_COALESCE}.enabled=true"
    return advice


def _idle_cores(finding: obsdk.Finding, c: Context) -> str | None:
    if "suggested_tasks" in finding.details:
        return _more_tasks(c, finding.details["suggested_tasks"], finding.details["from_input"])
    if c.settings.local:
        return None
    if c.settings.is_on("spark.dynamicAllocation.enabled"):
        return f"{finding.advice}: lower {c.now('spark.dynamicAllocation.maxExecutors')}"
    return f"{finding.advice}; or set spark.dynamicAllocation.enabled=true to release idle executors"


def _driver_gap(finding: obsdk.Finding, c: Context) -> str | None:
    where = finding.details.get("where")
    if where == "between" and _SHELL.search(c.app.name or ""):
        # The driver is waiting for a person, so no change to the job would save this time.
        finding.summary, finding.saving_s, finding.no_help = "An interactive session mostly sat idle", None, None
        finding.basis = "the session was probably waiting for its user, so this has no price"
        if c.settings.local or c.settings.is_on("spark.dynamicAllocation.enabled"):
            return "nothing, if someone was typing; otherwise look at the driver's code there"
        return "set spark.dynamicAllocation.enabled=true, so that an idle session releases its executors"
    if where == "between":
        return (
            "look at the driver's code there (a loop, a sleep, collected data, a slow service): "
            "move it into tasks, or overlap it"
        )
    if where == "within":
        return "the query was planning, listing, broadcasting or committing: simplify its plan, or touch fewer files"
    return "combine the jobs (union, not a loop of actions), or submit them from several threads"


def _startup(finding: obsdk.Finding, c: Context) -> str:
    if _SHELL.search(c.app.name or ""):
        finding.upper_bound_s = finding.details["executor_wait_s"] or None
        finding.summary = "Waiting for executors" if finding.upper_bound_s else "An interactive session mostly sat idle"
        finding.basis = "only the wait for executors, since the session was probably waiting for its user before that"
    if (
        finding.details["executor_wait_s"] <= finding.details["before_first_stage_s"]
        and finding.summary != "Waiting for executors"
    ):
        return (
            "see what the driver does before its first job: uploading jars, waiting in the cluster's queue, "
            "listing files"
        )
    if c.settings.is_on("spark.dynamicAllocation.enabled"):
        return (
            f"raise {c.now('spark.dynamicAllocation.minExecutors', '0')}, so that executors are there when work comes"
        )
    return "check the cluster's queue and image pulls: tasks waited for executors"


def _warm_up(_: obsdk.Finding, c: Context) -> str:
    if c.settings.is_on("spark.dynamicAllocation.enabled"):
        idle = c.now("spark.dynamicAllocation.executorIdleTimeout", "60s")
        keep = f"keep warm executors: raise {idle} or {c.now('spark.dynamicAllocation.minExecutors', '0')}"
    else:
        keep = "run short jobs in one long-lived application, such as a Spark Connect server, whose JVMs stay warm"
    return ", or ".join(filter(None, [about_the_manager(c.app, c.settings), keep]))


def _shuffle_wait(_: obsdk.Finding, c: Context) -> str:
    return (
        "shuffle less (filter and project earlier, broadcast a small side), or fetch more at once: raise "
        f"{c.now('spark.reducer.maxSizeInFlight', '48m')}"
    )


_WORDINGS: dict[str, Callable[[obsdk.Finding, Context], str | None]] = {
    "skew": _skew,
    "straggler": _straggler,
    "spill": _spill,
    "gc": _gc,
    "retries": _retries,
    "failure": _failure,
    "failed_job": _failure,
    "tiny_tasks": _tiny_tasks,
    "idle_cores": _idle_cores,
    "driver_gap": _driver_gap,
    "startup": _startup,
    "shuffle_wait": _shuffle_wait,
    "warm_up": _warm_up,
}
