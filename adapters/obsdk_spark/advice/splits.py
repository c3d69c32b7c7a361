"""How finely Spark would cut a stage by itself: it sizes file splits and merged shuffle partitions by the cores."""

import math
from functools import cache

import obsdk
from obsdk_spark._settings import COALESCE, Settings
from obsdk_spark.advice.context import Context

SPLIT_SIZE = "spark.sql.files.maxPartitionBytes"
_KEEPS_ITS_TASKS = "Coalesce$|Coalesce,|InMemoryTableScan|In-memory"
_READ_AHEAD = 1.2
_FIXED_BY = {
    "spark.default.parallelism",
    "spark.sql.leafNodeDefaultParallelism",
    "spark.sql.files.minPartitionNum",
    f"{COALESCE}.minPartitionNum",
}


def read_a_file_whole(app: obsdk.Application, stage_span_id: str) -> bool:
    """Whether a task read more of a text file than Spark's split size, as it must of a gzip or multi-line one."""
    c, timeline = Context(app, stage_span_id), app.timeline
    scans = [step for step in obsdk.Plan.of(app).of_stage[stage_span_id] if step.role == "text_scan" and step.query_id]
    if not scans:
        return False
    size, open_cost = c.settings.size(SPLIT_SIZE, "128m"), c.settings.size("spark.sql.files.openCostInBytes", "4m")
    # Executors that came while the query ran may have come after the files were cut.
    planned_ns = timeline.spans[f"query:{scans[0].query_id}"].start_ns or 0
    cores = sum(p.slots or 0 for p in timeline.processes if (p.start_ns or 0) <= planned_ns and not p.end_ns)
    if cores and all(scan.bytes and scan.files for scan in scans) and not c.settings.values.keys() & _FIXED_BY:
        total = max((scan.bytes or 0) + (scan.files or 0) * open_cost for scan in scans)
        size = min(size, max(open_cost, total // cores))
    most = timeline.tasks.sum_of("input_bytes")[timeline.tasks.of_stage[stage_span_id]].max()
    return bool(most > _READ_AHEAD * size) and not c.runs(_KEEPS_ITS_TASKS)


def _fewest_row_groups(plan: obsdk.Plan, scan: obsdk.Step, settings: Settings) -> int:
    """Only the last batch of each can be short."""
    if "parquet" not in scan.name or not scan.rows or len(scan.stages) != 1:
        return 0
    batches = sum(plan.measures[step.id].get("number of input batches", 0) for step in scan.consumers)
    full = scan.rows / max(settings.number("spark.sql.parquet.columnarReaderBatchSize", 4096), 1)
    return max(math.floor(batches - full) + 1, 0)


def tell_simulator(app: obsdk.Application) -> None:
    @cache
    def shuffled() -> obsdk.Array:
        return app.timeline.tasks.sum_of("shuffle_read_bytes")

    def most_tasks(stage_span_id: str) -> int:
        c, own = Context(app, stage_span_id), app.timeline.tasks.of_stage[stage_span_id]
        settings = c.settings
        if c.is_stream or c.runs(_KEEPS_ITS_TASKS) or settings.values.keys() & _FIXED_BY:
            return 0
        if c.runs("AQEShuffleRead") and settings.coalesces and settings.is_on(f"{COALESCE}.parallelismFirst", True):
            pieces = shuffled()[own].sum() / max(settings.size(f"{COALESCE}.minPartitionSize", "1m"), 1)
            return int(min(pieces, settings.number(settings.partitions_setting, 200)))
        if not c.reads_files or c.shuffle:
            return 0
        plan = obsdk.Plan.of(app)
        scans = [step for step in plan.of_stage[stage_span_id] if step.role.endswith("scan")]
        files, size = sum(scan.files or 0 for scan in scans), sum(scan.bytes or 0 for scan in scans)
        pieces = size / max(settings.size("spark.sql.files.openCostInBytes", "4m"), 1)
        # A gzip file or a row group cannot be split, so files count as splittable only as far as the run shows it.
        if len(own) <= files:
            pieces = min(pieces, sum(_fewest_row_groups(plan, scan, settings) for scan in scans))
        return int(max(files, pieces))

    if app.simulator:
        app.simulator.most_tasks = cache(most_tasks)
