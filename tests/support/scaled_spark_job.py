"""A stream whose rows wait or compute. Usage: DIRECTORY

It restarts its query whenever DIRECTORY/order.json changes, and ends when that holds null. A `stateful`
query leaves the count and the sum of its values in DIRECTORY/totals.json.
"""

import json
import sys
import time
from pathlib import Path

from pyspark.sql import SparkSession
from pyspark.sql import functions as F

directory = Path(sys.argv[1])


def session(master):
    if master and (active := SparkSession.getActiveSession()) and active.sparkContext.master != master:
        active.stop()
    spark = (SparkSession.builder.master(master) if master else SparkSession.builder).getOrCreate()
    spark.sparkContext.setLogLevel("WARN")
    return spark


def start(spark, graph, wait_ms, source, options, checkpoint, master, trigger_s):
    rows = spark.readStream.format(source).options(numPartitions=12, **options).load()
    if source == "kafka":
        rows = rows.select(F.col("offset").alias("value"))
    work = F.expr(f"java_method('java.lang.Thread', 'sleep', {wait_ms}L + 0 * value)")
    if graph == "computing":
        work = F.sha2(F.repeat(F.col("value").cast("string"), 2000), 512)
    if graph == "shuffled":
        rows = rows.repartition(8)
    rows = rows.select("value", work.alias("work"))
    writer = rows.writeStream.format("noop")
    if graph == "stateful":
        totals = rows.groupBy(F.col("value") % 10).agg(F.count("*").alias("rows"), F.sum("value"), F.max("work"))
        writer = totals.writeStream.format("memory").outputMode("complete")
    writer = writer.trigger(processingTime=f"{trigger_s} seconds")
    return writer.queryName("orders").option("checkpointLocation", str(directory / checkpoint)).start()


order = query = None
while wanted := json.loads((directory / "order.json").read_text()):
    if wanted != order:
        if query:
            query.stop()
        order, spark = wanted, session(wanted["master"])
        query = start(spark, **order)
    assert query.isActive, query.exception()
    time.sleep(0.2)
query.stop()
if order["graph"] == "stateful":
    (directory / "totals.json").write_text(
        json.dumps(spark.table("orders").groupBy().sum("rows", "sum(value)").first())
    )
spark.stop()
