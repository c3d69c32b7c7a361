"""A stateful stream to which executors are added. Usage: DIRECTORY QUERY STEP...

QUERY is `jvm`, `python` or `pandas`. A step is one of:
  batches=N   wait for N more batches
  add         ask for another executor, and wait until it has finished a task
  add-killed  ask for another executor, kill its JVM while it warms up, and wait likewise for its replacement
  remove      release the newest executor
The stream writes Parquet to DIRECTORY/sink, unless $SINK names another format, every second or every $TRIGGER.
The steps' times go to DIRECTORY/result.json.
"""

import json
import os
import signal
import sys
import time
from pathlib import Path

from pyspark.sql import SparkSession
from pyspark.sql import functions as F

ROWS = 20_000
KEYS = 50

directory, kind, steps = Path(sys.argv[1]).absolute(), sys.argv[2], sys.argv[3:]
spark = SparkSession.builder.appName("scale-out").getOrCreate()
context = spark.sparkContext
context.setLogLevel("WARN")
scala = context._jsc.sc()
calls = context.accumulator(0)


def bucket(value):
    calls.add(1)
    return value % KEYS


def executors():
    """Each one's finished tasks, by id."""
    listed = scala.statusStore().executorList(True)
    found = (listed.apply(at) for at in range(listed.size()))
    return {int(each.id()): each.completedTasks() for each in found if each.id() != "driver"}


def wait(condition):
    deadline = time.monotonic() + 400
    while not (found := condition()):
        assert query.isActive, query.exception()
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.25)
    return found


def batch():
    commits = directory / "checkpoint" / "commits"
    return max((int(path.name) for path in commits.glob("[0-9]*")), default=-1)


def warming_jvm():
    """An executor of this application that is rehearsing a job."""
    for process in Path("/proc").glob("[0-9]*"):
        try:
            words = (process / "cmdline").read_text().split("\0")
            if context.applicationId in words and any(
                "obsdk-warm-up-0" in (thread / "comm").read_text() for thread in (process / "task").iterdir()
            ):
                return int(process.name)
        except OSError:
            continue
    return None


def add(killed):
    newest = max(seen)
    scala.requestExecutors(1)
    if killed:
        os.kill(wait(warming_jvm), signal.SIGKILL)
    seen.add(wait(lambda: next((id for id, tasks in executors().items() if id > newest and tasks), None)))


source = spark.readStream.format("rate-micro-batch").options(rowsPerBatch=ROWS, numPartitions=2).load()
key = F.col("value") % KEYS if kind == "jvm" else (F.udf if kind == "python" else F.pandas_udf)(bucket, "long")("value")
counts = (
    source.select(key.alias("key"), "timestamp", F.length(F.sha2(F.col("value").cast("string"), 256)).alias("size"))
    .withWatermark("timestamp", "1 second")
    .groupBy(F.window("timestamp", "3 seconds"), "key")
    .agg(F.count("*").alias("rows"), F.sum("size").alias("size"))
    .select(F.col("window.start").cast("long").alias("start"), "key", "rows", "size")
)
query = (
    counts.writeStream.format(os.environ.get("SINK", "parquet"))
    .option("checkpointLocation", str(directory / "checkpoint"))
    .trigger(processingTime=os.environ.get("TRIGGER", "1 second"))
    .start(str(directory / "sink"))
)
seen, log = {0}, []
for step in steps:
    began = time.time()
    name, _, count = step.partition("=")
    if name == "batches":
        goal = batch() + int(count)
        wait(lambda goal=goal: batch() >= goal)
    elif name == "remove":
        scala.schedulerBackend().killExecutors(context._jvm.PythonUtils.toSeq([str(max(seen))]), True, False, True)
        wait(lambda: max(seen) not in executors())
    else:
        add(killed=name == "add-killed")
    log.append({"step": step, "start": began, "end": time.time(), "executor": str(max(seen)), "batch": batch()})
query.stop()
(directory / "result.json").write_text(json.dumps({"steps": log, "batches": batch() + 1, "udf_calls": calls.value}))
spark.stop()
