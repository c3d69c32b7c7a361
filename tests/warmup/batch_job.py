"""Batch jobs of many kinds, and then new executors. Usage: DIRECTORY CASE...

Every function of the job's leaves a file in DIRECTORY/touched, named after itself and its task. Each case adds an
executor: `plain`, `missing` with an input gone, or `stuck` with the Python functions hanging.
"""

import contextlib
import hashlib
import json
import re
import shutil
import sys
import threading
import time
from pathlib import Path

from pyspark import TaskContext
from pyspark.sql import SparkSession, Window
from pyspark.sql import functions as F

directory = Path(sys.argv[1]).absolute()
touched, data = directory / "touched", directory / "data"
touched.mkdir()
spark = SparkSession.builder.appName("batch").getOrCreate()
context, scala = spark.sparkContext, spark.sparkContext._jsc.sc()
context.setLogLevel("WARN")
spark.udf.registerJavaFunction("touch", "Touch", "long")
calls = context.accumulator(0)


def touching(name):
    def function(value):
        calls.add(1)
        (touched / f"{name}-{TaskContext.get().taskAttemptId()}").touch()
        if (directory / "stuck").exists():
            time.sleep(600)
        return value

    return function


def executors():
    listed = scala.statusStore().executorList(True)
    return {listed.apply(at).id(): listed.apply(at).completedTasks() for at in range(listed.size())}


def cancel_once_running():
    while not context.statusTracker().getActiveStageIds():
        time.sleep(0.2)
    time.sleep(2)
    context.cancelAllJobs()


def state():
    """All that a warm-up must leave alone."""
    files = {str(path): hashlib.sha256(path.read_bytes()).hexdigest() for path in data.rglob("*") if path.is_file()}
    caches = [[each.id(), each.numCachedPartitions(), each.memSize()] for each in scala.getRDDStorageInfo()]
    return {"files": files, "caches": caches, "calls": calls.value}


def warm_ups():
    (log,) = (directory / "events").glob("[!.]*")
    return re.findall(r'warmup.Outcome","executor":"(\d+)"', log.read_text())


def add_executor():
    before = len(warm_ups())
    scala.requestExecutors(1)
    while len(warm_ups()) == before:
        time.sleep(0.3)
    return warm_ups()[-1]


backend = scala.schedulerBackend()
orders = spark.range(0, 40_000, numPartitions=2).select("id", (F.col("id") % 100).alias("customer"))
orders.write.parquet(str(data / "orders"))
orders = spark.read.schema(orders.schema).parquet(str(data / "orders"))
cached = orders.where("id % 3 = 0").cache()
totals = cached.groupBy("customer").agg(F.collect_list("id").alias("ids"))
ranked = orders.withColumn("rank", F.rank().over(Window.partitionBy("customer").orderBy("id")))
names = spark.range(100).select(F.col("id").alias("customer"), F.col("id").cast("string").alias("name"))
ranked.hint("merge").join(totals, "customer").join(F.broadcast(names), "customer").select(
    F.expr(f"touch('{touched}', id)").alias("id"), "name", "rank", F.size("ids").alias("orders")
).write.partitionBy("orders").json(str(data / "joined"))
orders.limit(3000).repartition(2).select(
    F.udf(touching("python-udf"), "long")("id").alias("id")
).groupBy().sum().collect()
context.parallelize(range(200), 2).map(touching("rdd-map")).map(lambda n: (n % 5, n)).reduceByKey(max).collect()
context.parallelize(range(200), 2).foreach(touching("rdd-foreach"))
threading.Thread(target=cancel_once_running, daemon=True).start()
with contextlib.suppress(Exception):
    spark.range(0, 10**15, numPartitions=1).selectExpr("max(hash(id))").collect()

before, added = state(), {}
for case in sys.argv[2:]:
    if case == "missing":
        shutil.move(data / "orders", directory / "moved")
    (directory / case).touch()
    added[case] = add_executor()
    (directory / case).unlink()
    if case == "missing":
        shutil.move(directory / "moved", data / "orders")
    leftovers = [path.name for path in directory.rglob("*") if re.match(r"obsdk-warm-up|shuffle_2\d{9}", path.name)]
    total = spark.range(0, 1000, numPartitions=8).selectExpr("sum(id)").first()[0]
    if case != sys.argv[-1]:
        backend.killExecutors(context._jvm.PythonUtils.toSeq([added[case]]), True, False, True)
        while added[case] in executors():
            time.sleep(0.2)
result = {"before": before, "after": state(), "added": added, "total": total, "leftovers": leftovers}
(directory / "result.json").write_text(json.dumps(result | {"cached_rows": cached.count()}))
spark.stop()
