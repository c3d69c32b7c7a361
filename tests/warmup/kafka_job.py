"""Kafka to Kafka through a deduplication and a stream-stream join, with an executor added. Usage: DIRECTORY BROKER"""

import json
import sys
import time
from pathlib import Path

from pyspark.sql import SparkSession
from pyspark.sql import functions as F

directory, broker = Path(sys.argv[1]).absolute(), {"kafka.bootstrap.servers": sys.argv[2]}
spark = SparkSession.builder.appName("kafka").getOrCreate()
spark.sparkContext.setLogLevel("WARN")


def send(first):
    values = spark.range(first, first + 100, numPartitions=1).select(F.col("id").cast("string").alias("value"))
    values.union(values).write.format("kafka").options(**broker, topic="orders").save()


def orders():
    records = spark.readStream.format("kafka").options(**broker, subscribe="orders", startingOffsets="earliest").load()
    return records.select(F.col("value").cast("string")).dropDuplicates()


send(0)
joined = orders().join(orders(), "value").writeStream.format("kafka").options(**broker, topic="out")
query = joined.option("checkpointLocation", str(directory / "checkpoint")).start()
query.processAllAvailable()
spark.sparkContext._jsc.sc().requestExecutors(1)
(log,) = (directory / "events").glob("[!.]*")
while log.read_text().count("warmup.Outcome") < 2:
    time.sleep(0.3)
send(100)
query.processAllAvailable()
query.stop()
topics = {name: spark.read.format("kafka").options(**broker, subscribe=name).load() for name in ("orders", "out")}
values = {name: sorted(int(row.value) for row in topic.select("value").collect()) for name, topic in topics.items()}
(directory / "result.json").write_text(json.dumps(values))
spark.stop()
