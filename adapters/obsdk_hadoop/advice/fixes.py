"""Word the shared kinds for MapReduce, from the job's own settings where they are known."""

import math
from collections.abc import Iterator

import obsdk
from obsdk import Application, Fix, Words, format_bytes, format_seconds, kinds
from obsdk_hadoop.advice.settings import Settings, both

_MIB = 1 << 20
_RECORD_METADATA_BYTES = 16
_LARGEST_SORT_MB = 2047
_LONG_START_S = 10
_SORT_MB = "mapreduce.task.io.sort.mb"


def _skew(cause: kinds.HeavyTasks, app: Application) -> Words:
    job = Settings(app)
    if _stage(cause) == "map":
        splittable = Fix("store large inputs in a format that can be split, which gzip cannot")
        return Words(fixes=[job.smaller_splits(cause.median_bytes if cause.median_bytes >= _MIB else None), splittable])
    salt = Fix("salt the hot key and merge the parts in a second job", changes_code=True)
    partitioner = Fix("for several heavy keys, write a Partitioner", changes_code=True)
    return Words(fixes=[*_combiner(job), salt, partitioner], no_help="more reducers: a key still goes to one of them")


def _combiner(job: Settings) -> Iterator[Fix]:
    if not job.largest("map", "COMBINE_INPUT_RECORDS"):
        yield Fix("add a combiner if the reduce can be done in parts", changes_code=True)


def _straggler(cause: kinds.SlowTasks, app: Application) -> Iterator[Fix]:
    job, setting = Settings(app), f"mapreduce.{_stage(cause)}.speculative"
    yield Fix(f"check host {cause.host}" if cause.host else "read that attempt's log for what held it up")
    # Tasks that run inside the client or the application master are never speculated.
    if job.get(setting) == "false" and not (job.local or job.uber):
        yield Fix(f"set {setting}=true if a task is safe to run twice", {setting: "true"})


def _spill(cause: kinds.Spill, app: Application) -> list[Fix]:
    job = Settings(app)
    if _stage(cause) == "reduce":
        more = job.change("raise", "mapreduce.job.reduces", 2 * cause.tasks)
        return [job.raised("mapreduce.task.io.sort.factor"), more, job.more_heap("reduce")]
    size, rows = job.largest("map", "MAP_OUTPUT_BYTES"), job.largest("map", "MAP_OUTPUT_RECORDS")
    if size is None or rows is None:
        larger = Fix(f"raise {job.now(_SORT_MB)}, to {_LARGEST_SORT_MB} at most")
        return [job.smaller_splits(None), both(larger, job.more_heap("map"))]
    usable, now = min(job.number("mapreduce.map.sort.spill.percent") or 0.8, 1), int(job.number(_SORT_MB) or 100)
    needed = math.ceil(min((size + rows * _RECORD_METADATA_BYTES) / usable / _MIB * 1.05, 1e12))
    larger = job.change("raise", _SORT_MB, needed)
    if needed <= now:
        return [Fix(f"see that {job.now(_SORT_MB)} is at least {needed}"), job.smaller_splits(None)]
    smaller = job.smaller_splits((job.largest("map", "BYTES_READ") or 0) * now // needed)
    if needed > _LARGEST_SORT_MB or not job.has_room("map", needed - now):
        why = f"a map's {format_bytes(size)} of output needs a larger sort buffer than can be had"
        return [Fix(f"{smaller.text}: {why}", smaller.settings)]
    # The buffer is in the heap.
    return [both(larger, job.more_heap("map", needed - now))]


def _gc(cause: kinds.Gc, app: Application) -> Words:
    job = Settings(app)
    heap = job.largest(_stage(cause), "COMMITTED_HEAP_BYTES")
    return Words(
        evidence=cause.words(app).evidence + (f"; the heap reached {format_bytes(heap)}" if heap else ""),
        fixes=[job.more_heap(_stage(cause)), Fix("keep fewer objects alive, and reuse Writables", changes_code=True)],
    )


def _retries(cause: kinds.Retries, app: Application) -> Words:
    return Words("" if cause.pending else "Retrying failed attempts")


def _shuffle_wait(cause: kinds.ShuffleWait, app: Application) -> Words:
    job, compress = Settings(app), "mapreduce.map.output.compress"
    fixes = [] if job.get(compress) == "true" else [Fix(f"set {compress}=true", {compress: "true"})]
    return Words(
        evidence=f"{cause.words(app).evidence}; that includes the start of any reducer launched after the last map",
        fixes=[*fixes, *_combiner(job), job.raised("mapreduce.reduce.shuffle.parallelcopies")],
    )


def _tiny_tasks(cause: kinds.TinyTasks, app: Application) -> list[Fix]:
    job = Settings(app)
    fewer = job.change("lower", "mapreduce.job.reduces", cause.suggested_tasks)
    return [fewer if _stage(cause) == "reduce" else job.larger_splits()]


def _driver_gap(cause: kinds.DriverGap, app: Application) -> Words:
    version = "mapreduce.fileoutputcommitter.algorithm.version"
    fixes = [Fix("write fewer files", changes_code=True), Fix("on an object store, use its own committer")]
    if app.settings.get(version) == "1":
        fixes.append(Fix(f"set {version}=2 if partial output is tolerable", {version: "2"}))
    return Words("Setting up or committing the job", fixes=fixes)


def _startup(cause: kinds.Startup, app: Application) -> Words:
    job, evidence = Settings(app), cause.words(app).evidence
    if job.local:
        return Words(fixes=[Fix("give the job fewer input files, as its client lists and splits them all first")])
    ((master, launch),) = app.sql(
        "select (select min(start_ns) from process where role = 'application_master'), min(start_ns) "
        "from span where kind = 'job'"
    )
    fixes = [Fix("check the queue's load and its maximum-am-resource-percent, and ship fewer or cached files")]
    if master and launch and app.start_ns and app.start_ns <= master <= launch:
        waited, prepared = (master - app.start_ns) / 1e9, (launch - master) / 1e9
        evidence += f": {format_seconds(waited)} until the application master ran, and {format_seconds(prepared)} in it"
        own = Fix("give the application master more CPU or heap, or the job fewer splits")
        if min(waited, prepared) >= _LONG_START_S:
            fixes.append(own)
        elif prepared > waited:
            fixes = [own]
    tasks = dict(app.sql("select key, (attributes->>'hadoop.tasks')::bigint from span where kind = 'stage'"))
    ((size, work_ns),) = app.sql("select sum(input_bytes), sum(run_ns) from task")
    small = 0 < (work_ns or 0) < 60e9 and job.allows_uber(tasks.get("map") or 0, tasks.get("reduce") or 0, size)
    if small and job.uber is False and job.get(uber := "mapreduce.job.ubertask.enable") != "true":
        text = f"skip so small a job's launches with {uber}=true, which runs tasks one at a time and retries none"
        fixes.append(Fix(text, {uber: "true"}))
    return Words(evidence=evidence, fixes=fixes)


def _stage(cause: obsdk.Cause) -> str:
    return "reduce" if cause.span_id == "stage:reduce" else "map"


ADVICE = obsdk.Advice(
    "hadoop",
    {
        kinds.HeavyTasks: _skew,
        kinds.SlowTasks: _straggler,
        kinds.Spill: _spill,
        kinds.Gc: _gc,
        kinds.Retries: _retries,
        kinds.ShuffleWait: _shuffle_wait,
        kinds.TinyTasks: _tiny_tasks,
        kinds.DriverGap: _driver_gap,
        kinds.Startup: _startup,
    },
    terms={
        "executor": "container",
        "driver": "application master",
        "lost executor": "lost application master",
        "driver gaps": "set-up and commit",
        "idle cores": "idle containers",
    },
)
