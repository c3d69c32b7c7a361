"""Fixes for a slow stage. They name its operator, key and settings, and never advise what is already on."""

import math
import re
from collections.abc import Iterator

from msgspec.structs import asdict

import obsdk
from obsdk import Fix, Words, kinds
from obsdk_spark._settings import COALESCE, MIB, format_size
from obsdk_spark.advice.context import Context
from obsdk_spark.advice.fixes import assigned, change, in_code, more_heap, scaled, worded
from obsdk_spark.advice.joins import side_to_broadcast, split_hot_partition
from obsdk_spark.advice.splits import SPLIT_SIZE, read_a_file_whole

_SHUFFLED_JOIN = "SortMergeJoin|ShuffledHashJoin|ShuffledSymmetric"
_SPLITTABLE = Fix(
    "store the input in smaller files, or in a form that Spark can split (Parquet, bzip2 or plain text, not multi-line)"
)


def skew(cause: kinds.HeavyTasks, app: obsdk.Application) -> Words:
    c = Context(app, cause.span_id)
    if cause.from_input:
        return Words(fixes=_uneven_input(cause, c, app))
    if c.runs(_SHUFFLED_JOIN):
        return Words(
            "One hot join key" if cause.heavy_tasks == 1 else "Join key skew", fixes=_skewed_join(cause, c, app)
        )
    if c.runs("Window"):
        fix = in_code(f"partition the window by a finer key than {c.key}, or handle the hot value apart")
        no_help = cause.words(app).no_help or "more partitions"
        return Words(fixes=[fix], no_help=f"{no_help}; nor adaptive execution, which cannot split a window")
    if c.runs("Aggregate"):
        text = f"aggregate in two steps, first by {c.key} and a random salt, then by {c.key}"
    elif c.is_sql:
        text = f"partition by a finer key than {c.key}, or add a salt to it"
    else:
        text = "salt the hot key, and combine before the shuffle (reduceByKey, not groupByKey)"
    return Words(fixes=[in_code(text)])


def _uneven_input(cause: kinds.HeavyTasks, c: Context, app: obsdk.Application) -> Iterator[Fix]:
    if c.runs("JDBC"):
        yield in_code("read by a partitionColumn whose values are spread evenly between lowerBound and upperBound")
        return
    if (is_columnar := c.runs("Scan (parquet|orc)")) and cause.median_rows == 0:
        yield in_code("most splits held no row group: write the files with smaller ones (parquet.block.size)")
    elif read_a_file_whole(app, cause.span_id or ""):
        yield _SPLITTABLE
    else:
        if c.reads_files:
            yield worded("even out the input: {}", _smaller_splits(c, app, cause, 4))
        if is_columnar:
            yield in_code("write the files with smaller row groups (parquet.block.size), which a split cannot cut")
        else:
            yield Fix("store large files in a splittable format (not gzip)")
    yield in_code("repartition after reading")


def _smaller_splits(c: Context, app: obsdk.Application, cause: obsdk.Cause, times: float) -> Fix:
    """A limit above a task's split would change nothing. Tasks count only the columns that they read, if those."""
    tasks, stage = app.timeline.tasks, cause.span_id or ""
    files = sum(step.bytes or 0 for step in obsdk.Plan.of(app).of_stage[stage] if step.role.endswith("scan"))
    split = max(files / len(own := tasks.of_stage[stage]), tasks.sum_of("input_bytes")[own].max(), times * MIB)
    size = min(c.settings.size(SPLIT_SIZE, "128m"), split)
    return change(c.settings, "lower", SPLIT_SIZE, "128m", format_size(size / times))


def _skewed_join(cause: kinds.HeavyTasks, c: Context, app: obsdk.Application) -> Iterator[Fix]:
    operators = [span for span in app.timeline.of_kind("operator") if span.parent_id == cause.span_id]
    joins = [c.run.attributes(span.id) for span in operators if re.search(_SHUFFLED_JOIN, span.name or "")]
    fixed = c.is_stream or c.stage.get("spark.stage.skew_split") or (c.runs("Union") and not c.settings.since(3, 3))
    if not fixed and (split := split_hot_partition(joins, asdict(cause), c.settings)):
        yield split
    yield in_code(f"salt {c.key}")
    if any(map(side_to_broadcast, joins)):
        yield in_code("broadcast the small side")


def straggler(cause: kinds.SlowTasks, app: obsdk.Application) -> Iterator[Fix]:
    c, place = Context(app, cause.span_id), cause.slow_place
    first = f"check {place} for busy neighbours or a bad disk" if place else "find what those tasks waited for"
    hosts = {process.host for process in app.timeline.processes if process.role == "executor" and process.host}
    if c.settings.local or len(hosts) == 1:  # Spark never runs a speculative copy on the original's host.
        yield Fix(f"{first}: `obsdk run --profile` shows their code, and `--kernel` their threads")
        return
    yield Fix(first)
    if not c.settings.is_on("spark.speculation"):
        yield assigned("if it is the machine, and tasks can safely run twice, set ", {"spark.speculation": "true"})
    elif c.settings.number(quantile := "spark.speculation.quantile", 1) > 0.5:
        yield change(c.settings, "start speculative copies sooner: lower", quantile, None, 0.5)


def spill(cause: kinds.Spill, app: obsdk.Application) -> list[Fix]:
    c = Context(app, cause.span_id)
    settings = c.settings
    off_heap = c.is_sql and settings.is_on("spark.memory.offHeap.enabled")  # Then SQL sorts and joins only there.
    if settings.number("spark.memory.fraction", 0.6) < 0.5 and not off_heap:
        return [worded("{}, its default", change(settings, "raise", "spark.memory.fraction", None, 0.6))]
    for name in settings.values:
        if "numElementsForceSpillThreshold" in name and settings.number(name, 0) < 2**31 - 1:
            return [change(settings, "stop forcing spills: raise", name, None, 2**31 - 1)]
    per_task = (cause.spill_memory_bytes or 0) / max(cause.spilled_tasks, 1)
    growth = min(max(math.ceil(1 + per_task / (cause.peak_memory_bytes or per_task or 1)), 2), 16)
    memory = scaled(settings, "spark.memory.offHeap.size", "1g") if off_heap else more_heap(settings)
    return [*_more_tasks(app, cause, cause.tasks * growth), memory]


def too_few_tasks(cause: kinds.TooFewTasks, app: obsdk.Application) -> list[Fix]:
    return _more_tasks(app, cause, cause.suggested_tasks)


def _more_tasks(app: obsdk.Application, cause: kinds.Spill | kinds.TooFewTasks, count: int) -> list[Fix]:
    c = Context(app, cause.span_id)
    if c.runs("Coalesce$|Coalesce,"):
        text = f"replace coalesce() with repartition({count}), which leaves the work before it parallel"
    elif cause.from_input and c.runs("JDBC"):
        text = f"read with partitionColumn, its bounds and numPartitions={count}"
    elif cause.from_input and read_a_file_whole(app, cause.span_id or ""):
        return [_SPLITTABLE, in_code(f"repartition({count}) right after the read, which spreads all but the reading")]
    elif cause.from_input and c.reads_files:
        splits = _smaller_splits(c, app, cause, count / cause.tasks)
        return [splits, in_code(f"repartition({count}) if the files do not split")]
    elif cause.from_input or not c.is_sql:
        text = f"give it at least {count:,} partitions, at its source or with repartition({count})"
    elif c.is_repartitioned:
        text = f"raise the repartition() before it to {count:,}"
    elif "SinglePartition" in c.shuffle:
        how = "give the window a partitionBy" if c.runs("Window") else "drop the global limit, or repartition after it"
        text = f"everything goes to one partition: {how}"
    else:
        partitions = int(c.settings.number(c.settings.partitions_setting, 200))
        more = _set_partitions(c, "raise", max(count, 2 * partitions))
        if not (c.runs("ShuffleRead") and c.settings.coalesces):
            return [more]
        tasks = app.timeline.tasks
        sizes = tasks.sum_of("input_bytes", "shuffle_read_bytes")[tasks.of_stage[cause.span_id or ""]]
        less = _merge_less(c, count, float(sizes.mean()) * cause.tasks / count)
        less = worded("adaptive execution merged its partitions: {}", less)
        return [less if partitions >= count else worded("{}, and {}", less, more)]
    return [in_code(text)]


def _merge_less(c: Context, count: int, size: float) -> Fix:
    if not c.settings.since(3, 2):
        return assigned("set ", {f"{COALESCE}.minPartitionNum": str(count)})
    # Partitions are merged up to the first size, and never left below the second.
    sizes = {"spark.sql.adaptive.advisoryPartitionSizeInBytes": "64m", f"{COALESCE}.minPartitionSize": "1m"}
    size = min(size or math.inf, max(c.settings.size(name, default) for name, default in sizes.items()) / 2)
    larger = [name for name, default in sizes.items() if c.settings.size(name, default) > size]
    return assigned("set ", dict.fromkeys(larger, format_size(size)))


def _set_partitions(c: Context, verb: str, count: int) -> Fix:
    if not c.is_stream:
        return change(c.settings, verb, c.settings.partitions_setting, "200", count)
    fix = change(c.settings, verb, "spark.sql.shuffle.partitions", "200", count)
    return worded("{}; a stream needs a new checkpoint for that, which loses its state and place", fix)


def tiny_tasks(cause: kinds.TinyTasks, app: obsdk.Application) -> Iterator[Fix]:
    c = Context(app, cause.span_id)
    settings, count = c.settings, max(cause.suggested_tasks, math.ceil((cause.bytes or 0) / (128 * MIB)))
    if "Listing leaf files" in c.job_name:
        fix = change(settings, "lower", "spark.sql.sources.parallelPartitionDiscovery.parallelism", "10000", count)
        yield worded("Spark lists each directory in a task of its own: {}", fix)
    elif c.is_repartitioned:
        yield in_code(f"lower the repartition() before it to about {count:,}")
    elif not c.shuffle and cause.from_input and c.reads_files:
        yield Fix("compact the input files")
        yield scaled(settings, SPLIT_SIZE, "128m", max(cause.tasks // count, 2))
    elif not c.shuffle:
        yield in_code(f"create it with about {count:,} partitions, or coalesce({count}) it")
    else:
        yield _set_partitions(c, "lower", count)
        if settings.since(3, 0) and not (c.is_stream or settings.coalesces):
            switches = {"spark.sql.adaptive": settings.adaptive, COALESCE: settings.is_on(f"{COALESCE}.enabled", True)}
            needed = {f"{name}.enabled": "true" for name, is_on in switches.items() if not is_on}
            yield assigned("set ", needed, " to merge small partitions")


def gc(cause: kinds.Gc, app: obsdk.Application) -> Iterator[Fix]:
    c = Context(app, cause.span_id)
    yield more_heap(c.settings)
    if not c.settings.local and (slots := max((p.slots or 0 for p in app.timeline.processes), default=0)) > 1:
        cores = slots // 2 * int(c.settings.number("spark.task.cpus", 1))
        yield worded(
            "{}, so that fewer tasks share a heap", change(c.settings, "lower", "spark.executor.cores", None, cores)
        )
    yield in_code("keep fewer objects alive, as with a serialised cache")


def shuffle_wait(cause: kinds.ShuffleWait, app: obsdk.Application) -> Iterator[Fix]:
    settings = Context(app, cause.span_id).settings
    yield in_code("shuffle less (filter and project earlier, broadcast a small side)")
    more = scaled(settings, "spark.reducer.maxSizeInFlight", "48m", unit="m")
    for cap in ("spark.reducer.maxBlocksInFlightPerAddress", "spark.reducer.maxReqsInFlight"):
        if (now := int(settings.number(cap, 2**31))) < 2**30:  # Unlimited by default.
            more = worded("{}, and {}", change(settings, "raise", cap, None, 2 * now), more)
    yield worded("fetch more at once: {}", more)
