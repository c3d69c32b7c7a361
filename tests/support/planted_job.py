"""A PySpark program whose jobs each have one planted cause. Their parameters take the cause away.

Its argument is a JSON list of runs. Each is an application of its own, all in one JVM, so that none but the first is
cold.
"""

import json
import os
import signal
import sys
import threading
import time
from pathlib import Path

from pyspark import TaskContext
from pyspark.sql import SparkSession
from pyspark.sql import functions as F


def hashed(column, rounds):
    """CPU work in proportion to the rows."""
    value = F.col(column).cast("string")
    for _ in range(rounds):
        value = F.sha2(value, 512)
    return value


def pause(rows, milliseconds):
    """Waiting in proportion to the rows, which a busy machine does not distort."""
    return rows.where(f"java_method('java.lang.Thread', 'sleep', cast({milliseconds} as long)) is not null")


def run(frame):
    frame.write.format("noop").mode("overwrite").save()


def healthy(spark):
    rows = pause(spark.range(0, 160, 1, 8), "25 + id * 0")
    run(pause(rows.repartition(8), "25 + id * 0").groupBy(F.col("id") % 10).count())


def skew(spark, salt=1, rows=1_200_000, wait=False):
    key = F.when(F.col("id") % 10 < 9, 7).otherwise(F.col("id") % 5000)
    orders = spark.range(0, rows, 1, 4).select("id", key.alias("customer"), (F.col("id") % salt).alias("salt"))
    salts = F.explode(F.sequence(F.lit(0), F.lit(salt - 1))).alias("salt")
    customers = spark.range(0, 5000, 1, 2).select(F.col("id").alias("customer"), (F.col("id") % 7).alias("tier"), salts)
    joined = orders.join(customers, ["customer", "salt"] if salt > 1 else "customer")
    joined = joined.withColumn("price", F.col("id") + F.col("tier"))
    run(pause(joined, "2 + price * 0") if wait else joined.select(hashed("price", 8)))


def skew_beside_longer_job(spark):
    longer = threading.Thread(target=lambda: run(pause(spark.range(0, 1, 1, 1), "12000 + id * 0")))
    longer.start()
    skew(spark, rows=2000, wait=True)
    longer.join()


def straggler(spark, stall_ms=5000):
    run(pause(spark.range(0, 240, 1, 12), f"if(id = 200, {stall_ms}, 15)"))


def slow_executor(spark, slow_s=2.0):
    def work(rows):
        time.sleep(slow_s if os.getcwd().endswith("/0") else 0.5)
        return rows

    _start_executors(spark)
    spark.sparkContext.parallelize(range(24), 24).mapPartitions(work).count()


def _start_executors(spark):
    while spark.sparkContext._jsc.sc().getExecutorMemoryStatus().size() < 3:
        time.sleep(0.05)
    spark.sparkContext.parallelize(range(2), 2).barrier().mapPartitions(lambda rows: rows).count()


def spill(spark):
    run(spark.range(0, 1_500_000, 1, 4).select(hashed("id", 1).alias("text")).sortWithinPartitions("text"))


def gc(spark):
    kept = spark._jvm.java.util.regex.Pattern.compile(",").split("a," * 6_600_000)
    run(spark.range(0, 1_200_000, 1, 8).select(hashed("id", 2)))
    del kept


def retries(spark, failures=2):
    def load(index, rows):
        time.sleep(0.7)
        if index % 2 and TaskContext.get().attemptNumber() < failures:
            raise ConnectionError("the source hung up")
        return rows

    spark.sparkContext.parallelize(range(8), 8).mapPartitionsWithIndex(load).count()


def lost_executor(spark):
    died = Path("died").absolute()

    def die_once(index, rows):
        if index == 2 and not died.exists():
            died.touch()
            daemon = Path(f"/proc/{os.getppid()}/stat").read_text()
            os.kill(int(daemon.rpartition(")")[2].split()[1]), signal.SIGKILL)
        time.sleep(1)
        return rows

    _start_executors(spark)
    pairs = spark.sparkContext.parallelize(range(8), 8).map(lambda n: (time.sleep(1), (n, n))[1])
    pairs.partitionBy(4).mapPartitionsWithIndex(die_once).count()


def failure(spark):
    try:
        spark.sparkContext.parallelize(range(4), 2).map(lambda n: {}[f"column {n}"]).count()
    except Exception as error:
        print(type(error).__name__)


def tiny_tasks(spark, partitions=2500):
    run(spark.range(0, 250_000, 1, partitions).select(hashed("id", 1)))


def write_files(spark, folder, files):
    spark.range(0, 60_000, 1, 2).write.option("maxRecordsPerFile", 60_000 // files).mode("overwrite").csv(folder)


def small_files(spark, folder):
    run(pause(spark.read.schema("id long").csv(folder), "if(id % 300 = 0, 10, 0)"))


def idle_cores(spark, partitions=1, wait=False):
    if wait:
        run(pause(spark.range(0, 2000, 1, partitions), "4 + id * 0"))
    else:
        run(spark.range(0, 1_000_000, 1, partitions).select(hashed("id", 8)))


def driver_gap(spark, gap_s=5):
    run(pause(spark.range(0, 80, 1, 4), "25 + id * 0"))
    time.sleep(gap_s)
    run(pause(spark.range(0, 80, 1, 4), "25 + id * 0"))


def shuffle(spark):
    _start_executors(spark)
    run(spark.range(0, 200_000, 1, 120).repartition(60))


def join(spark, broadcast=False):
    small = spark.range(0, 1000, 1, 2).withColumnRenamed("id", "k")
    large = spark.range(0, 3_000_000, 1, 4).select((F.col("id") % 1000).alias("k"), "id")
    run(large.join(F.broadcast(small) if broadcast else small, "k").select(hashed("id", 1)))


def exploding_join(spark, keys=64):
    left, right = (
        spark.range(0, 12_000, 1, 4).select((F.col("id") % keys).alias("k"), F.col("id").alias(n)) for n in "ab"
    )
    run(left.join(right, "k").select((F.col("a") + F.col("b")).alias("c")).select(hashed("c", 1)))


def stream(spark, slow_s=2.6):
    def sink(rows, batch):
        run(rows)
        time.sleep(slow_s if batch >= 6 else 0)

    rows = spark.readStream.format("rate-micro-batch").option("rowsPerBatch", 100).option("numPartitions", 2).load()
    query = rows.writeStream.foreachBatch(sink).trigger(processingTime="2 seconds").start()
    while not query.lastProgress or query.lastProgress["batchId"] < 10:
        time.sleep(0.1)
    query.stop()


def waiting_stream(spark, source, seconds, hot=False, **options):
    """Each row waits 5 ms, so a slot takes 200 a second whatever the cores. With `hot`, 6 in 10 have one key."""
    rows = spark.readStream.format(source).options(numPartitions=12, **options).load()
    if hot:
        rows = rows.repartition(8, F.when(F.col("value") % 10 < 6, -1).otherwise(F.col("value")))
    waited = rows.selectExpr("java_method('java.lang.Thread', 'sleep', 5L + 0 * value)")
    query = waited.writeStream.format("noop").queryName("orders").start()
    query.awaitTermination(seconds)
    query.stop()


if __name__ == "__main__":
    for spec in json.loads(sys.argv[1]):
        builder = SparkSession.builder.appName(spec["name"])
        for name, value in spec["conf"].items():
            builder = builder.config(name, str(value))
        with builder.getOrCreate() as session:
            session.sparkContext.setLogLevel("ERROR")
            globals()[spec["job"]](session, **spec["parameters"])
        for name in spec["conf"]:  # They would carry over to the next application.
            SparkSession.builder._options.pop(name, None)
