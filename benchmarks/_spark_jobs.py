"""PySpark jobs that burn CPU and move data, each with one everyday mistake. With `fixed`, a job gives the same output
without it."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from pyspark import StorageLevel, TaskContext
from pyspark.sql import DataFrame, SparkSession, Window
from pyspark.sql import functions as F

LINEITEM = """l_orderkey long, l_partkey long, l_suppkey long, l_linenumber int, l_quantity double,
    l_extendedprice double, l_discount double, l_tax double, l_returnflag string, l_linestatus string, l_shipdate date,
    l_commitdate date, l_receiptdate date, l_shipinstruct string, l_shipmode string, l_comment string"""
ORDERS = """o_orderkey long, o_custkey long, o_orderstatus string, o_totalprice double, o_orderdate date,
    o_orderpriority string, o_clerk string, o_shippriority int, o_comment string"""
NO_BROADCAST = {"spark.sql.autoBroadcastJoinThreshold": "-1"}
SIXTEEN_PARTITIONS = {"spark.sql.shuffle.partitions": "16", "spark.sql.adaptive.coalescePartitions.enabled": "false"}


@dataclass(frozen=True)
class Run:
    """What a job is given."""

    spark: SparkSession
    data: Path
    scale: float
    out: str
    fixed: bool

    def table(self, name: str) -> DataFrame:
        return self.spark.read.parquet(str(self.data / (name if (self.data / name).is_dir() else f"{name}.parquet")))

    def csv(self, name: str, schema: str) -> DataFrame:
        return self.spark.read.csv(str(self.data / name), schema, header=True)

    def sized(self, count: int) -> int:
        return max(int(count * self.scale), 2)


@dataclass(frozen=True)
class Job:
    kind: str
    work: Callable[[Run], object]
    settings: dict[str, str] = field(default_factory=dict)
    cold: bool = False
    """Whether its mistake is to run in a new JVM."""


JOBS: dict[str, Job] = {}


def mistake(kind: str, settings: dict[str, str] | None = None, cold: bool = False) -> Callable:
    return lambda work: JOBS.setdefault(work.__name__, Job(kind, work, settings or {}, cold))


def hashed(column: str, rounds: int):
    value = F.col(column).cast("string")
    for _ in range(rounds):
        value = F.sha2(value, 512)
    return value.alias("digest")


def total(rows: DataFrame) -> list:
    """Use every column of every row."""
    return rows.select(F.count("*"), F.sum(F.hash(*rows.columns))).collect()


def orders_of_a_hot_customer(run: Run) -> DataFrame:
    customer = F.when(F.col("o_orderkey") % 10 < 9, 7).otherwise(F.col("o_custkey"))
    return run.table("orders").select("o_orderkey", "o_orderdate", "o_comment", customer.alias("c_custkey"))


@mistake("warm_up", cold=True)
def cold_jvm(run):
    rows = run.spark.range(0, run.sized(1_200_000), 1, 24)
    record = F.to_json(F.struct("id", F.date_add(F.lit("2020-01-01"), (F.col("id") % 999).cast("int")).alias("day")))
    return total(rows.select(F.from_json(record, "id long, day date")))


@mistake("skew", SIXTEEN_PARTITIONS)
def skewed_join(run):
    """Neither side is small enough to broadcast."""
    orders, keys = orders_of_a_hot_customer(run).drop("o_orderdate"), ["c_custkey"]
    customers = run.table("orders").select(F.col("o_orderkey").alias("c_custkey"), F.col("o_comment").alias("note"))
    if run.fixed:
        is_hot = F.col("c_custkey") == 7
        orders = orders.withColumn("salt", F.when(is_hot, F.col("o_orderkey") % 13).otherwise(0))
        salts = F.sequence(F.lit(0), F.when(is_hot, 12).otherwise(0))
        customers, keys = customers.withColumn("salt", F.explode(salts)), [*keys, "salt"]
    joined = orders.join(customers, keys).select(F.concat("o_comment", "note").alias("text"))
    return total(joined.select(hashed("text", 6)))


@mistake("skew", SIXTEEN_PARTITIONS)
def skewed_window(run):
    window = Window.partitionBy("c_custkey", *["o_orderdate"] * run.fixed).orderBy("o_orderdate", "o_orderkey")
    same_day = F.lag("o_orderdate").over(window) == F.col("o_orderdate")
    previous = F.when(same_day, F.lag("o_comment").over(window)).alias("previous")
    return total(orders_of_a_hot_customer(run).select(previous).select(hashed("previous", 4)))


@mistake("straggler")
def one_huge_record(run):
    size = run.sized(1_200_000)
    length = F.when(F.col("id") == size * 5 // 6, run.sized(16_000)).otherwise(2).cast("int")
    old, new = F.repeat(F.lit("ab"), length), F.repeat(F.lit("cd"), length)
    distance = F.levenshtein(old[1:99], new[1:99]) if run.fixed else F.levenshtein(old, new)
    return total(run.spark.range(0, size, 1, 12).select(hashed("id", 3), (distance < 20).alias("close")))


@mistake("gc", {"spark.driver.memory": "480m", "spark.driver.extraJavaOptions": "-XX:+UseSerialGC"})
def full_heap(run):
    kept = run.spark._jvm.java.util.regex.Pattern.compile(",").split("a," * (1 if run.fixed else run.sized(6_400_000)))
    result = total(run.spark.range(0, run.sized(1_500_000), 1, 8).select(hashed("id", 2)))
    run.spark.sparkContext._gateway.detach(kept)
    return result


@mistake("retries", {"spark.master": "local[2,4]"})
def flaky_sink(run):
    failures = 0 if run.fixed else 2

    def send(index, rows):
        sent = sum(1 for _ in rows)
        if index % 2 and TaskContext.get().attemptNumber() < failures:
            raise ConnectionError("the sink hung up")
        yield sent

    rare = run.spark.range(0, run.sized(1_600_000), 1, 8).select(hashed("id", 4)).where("digest like '000%'")
    return rare.rdd.mapPartitionsWithIndex(send).collect()


@mistake("tiny_tasks")
def thousands_of_slices(run):
    rows = run.spark.range(0, run.sized(1_000_000), 1, 4 if run.fixed else run.sized(3000))
    return total(rows.select(hashed("id", 1)))


@mistake("tiny_tasks", {"spark.sql.adaptive.enabled": "false", "spark.sql.shuffle.partitions": "2000"})
def thousands_of_reducers(run):
    if run.fixed or run.scale < 1:
        run.spark.conf.set("spark.sql.shuffle.partitions", 4 if run.fixed else 300)
    return total(run.table("orders").groupBy("o_custkey").agg(F.sum("o_totalprice")))


@mistake("idle_cores")
def coalesce_to_one_file(run):
    rows = run.table("orders").select("o_orderkey", F.crc32(hashed("o_comment", 5)).alias("check"))
    (rows.repartition(2) if run.fixed else rows.coalesce(1)).write.parquet(run.out)


@mistake("idle_cores")
def window_without_partitions(run):
    window = Window.partitionBy(*["o_custkey"] * run.fixed).orderBy("o_custkey", "o_orderkey")
    previous = F.when(F.lag("o_custkey").over(window) == F.col("o_custkey"), F.lag("o_comment").over(window))
    return total(run.table("orders").select(previous.alias("previous")).select(hashed("previous", 3)))


@mistake("driver_gap")
def loop_on_the_driver(run):
    suppliers = run.table("supplier").select("s_name")
    if run.fixed:
        keys = suppliers.repartition(2).rdd.map(lambda r: hashlib.pbkdf2_hmac("sha512", r[0].encode(), b"", 800)[0])
        first_bytes = keys.sum()
    else:
        first_bytes = sum(hashlib.pbkdf2_hmac("sha512", r[0].encode(), b"", 800)[0] for r in suppliers.collect())
    return first_bytes, total(run.table("orders").select(hashed("o_comment", 1)))


@mistake("udf")
def row_udf(run):
    clean = F.udf(lambda text: text.strip().upper().replace(" ", "_"))
    cleaned = F.replace(F.upper(F.trim("l_comment")), F.lit(" "), F.lit("_")) if run.fixed else clean("l_comment")
    return total(run.table("lineitem").select(cleaned.alias("comment")))


@mistake("udf")
def rdd_function(run):
    orders = run.table("orders").select("o_orderpriority", "o_comment")
    if run.fixed:
        words = orders.groupBy("o_orderpriority").agg(F.sum(F.size(F.split("o_comment", " "))))
        return sorted(map(tuple, words.collect()))
    words = orders.rdd.map(lambda row: (row.o_orderpriority, len(row.o_comment.split(" "))))
    return sorted(words.reduceByKey(lambda a, b: a + b).collect())


@mistake("recompute")
def scanned_three_times(run):
    lines = run.csv("lineitem.csv", LINEITEM).select("l_shipmode", "l_shipdate", "l_returnflag", "l_quantity")
    lines = lines.cache() if run.fixed else lines
    return [total(lines.groupBy(key).sum("l_quantity")) for key in ("l_shipmode", "l_shipdate", "l_returnflag")]


@mistake("recompute")
def computed_twice(run):
    spend = run.table("lineitem").join(run.table("orders"), F.col("l_orderkey") == F.col("o_orderkey"))
    spend = spend.groupBy("o_custkey").agg(F.sum("l_extendedprice").alias("spend"))
    if run.fixed:
        run.spark.conf.set("spark.sql.optimizer.canChangeCachedPlanOutputPartitioning", "true")
        spend = spend.cache()
    return total(spend), spend.orderBy(F.desc("spend")).limit(10).collect()


@mistake("full_scan")
def no_partition_filter(run):
    sales = run.table("sales").where("l_suppkey % 1000 = 77")
    return total(sales.where("depot = 5") if run.fixed else sales)


@mistake("full_scan")
def wrapped_column(run):
    march = "l_shipdate between '1995-03-01' and '1995-03-31'"
    return total(run.table("sales").where(march if run.fixed else "date_format(l_shipdate, 'yyyy-MM') = '1995-03'"))


@mistake("full_scan")
def text_format(run):
    orders = run.table("orders") if run.fixed else run.spark.read.json(str(run.data / "orders.json"), ORDERS)
    return total(orders.groupBy("o_orderdate").agg(F.max("o_custkey")))


@mistake("schema_inference")
def inferred_csv(run):
    path = str(run.data / "orders.csv")
    orders = run.csv("orders.csv", ORDERS) if run.fixed else run.spark.read.csv(path, header=True, inferSchema=True)
    return total(orders.groupBy("o_orderpriority").count())


@mistake("nested_loop_join")
def or_in_a_join(run):
    orders, watched = run.table("orders"), run.table("customer").where("c_custkey <= 4000")
    by_customer, by_order = F.col("o_custkey") == F.col("c_custkey"), F.col("o_orderkey") == F.col("c_custkey")
    if run.fixed:
        joined = orders.join(watched, by_customer).union(orders.join(watched, by_order & ~by_customer))
    else:
        joined = orders.join(watched, by_customer | by_order)
    return total(joined.select("o_orderkey", "c_name"))


@mistake("needless_shuffle")
def repartition_before_grouping(run):
    lines = run.table("lineitem") if run.fixed else run.table("lineitem").repartition(16)
    return total(lines.groupBy("l_shipmode").agg(F.sum("l_extendedprice"), F.sum(F.length("l_comment"))))


@mistake("needless_shuffle")
def sort_before_grouping(run):
    lines = run.table("lineitem") if run.fixed else run.table("lineitem").orderBy("l_shipdate", "l_partkey")
    return total(lines.groupBy("l_shipmode").agg(F.sum(F.col("l_quantity").cast("double"))))


@mistake("small_files_written")
def a_file_for_each_task_and_value(run):
    orders = run.table("orders").select("o_orderkey", "o_totalprice", F.year("o_orderdate").alias("year"))
    orders = orders.repartition("year") if run.fixed else orders.repartition(run.sized(60))
    orders.write.partitionBy("year").parquet(run.out)


@mistake("action_loop")
def an_action_for_each_value(run):
    parts, sizes = run.table("part"), range(1, run.sized(50) + 1)
    if run.fixed:
        counts = dict(parts.groupBy("p_size").count().collect())
        return [counts[size] for size in sizes]
    return [parts.where(F.col("p_size") == size).count() for size in sizes]


@mistake("broadcast_join", NO_BROADCAST)
def shuffled_small_table(run):
    suppliers = run.table("supplier").select(F.col("s_suppkey").alias("l_suppkey"), "s_nationkey")
    lines = run.table("lineitem").join(F.broadcast(suppliers) if run.fixed else suppliers, "l_suppkey")
    return total(lines.groupBy("s_nationkey").agg(F.sum("l_extendedprice"), F.max("l_shipdate")))


@mistake("schema_inference")
def inferred_json(run):
    orders = run.spark.read.json(str(run.data / "orders.json"), ORDERS if run.fixed else None)
    return total(orders.groupBy("o_clerk").agg(F.max("o_orderkey")))


@mistake("nested_loop_join")
def range_join(run):
    orders = run.table("orders").select("o_orderkey", F.col("o_totalprice").cast("double").alias("price"))
    bands = run.spark.range(3000).select(
        "id", (F.col("id") * 200.0).alias("low"), (F.col("id") * 200.0 + 200).alias("high")
    )
    within = (F.col("price") >= F.col("low")) & (F.col("price") < F.col("high"))
    return total(orders.join(bands, within & (F.floor(F.col("price") / 200) == F.col("id")) if run.fixed else within))


@mistake("udf")
def udf_in_a_filter(run):
    weekend = F.udf(lambda day: day.weekday() >= 5, "boolean")
    lines = run.table("lineitem").where("l_linenumber <= 3")
    lines = lines.where(F.weekday("l_shipdate") >= 5 if run.fixed else weekend("l_shipdate"))
    return total(lines.groupBy("l_partkey").agg(F.sum("l_quantity")))


@mistake("idle_cores")
def one_gzip_file(run):
    return total(run.csv("orders.csv" if run.fixed else "orders.csv.gz", ORDERS).select(hashed("o_comment", 5)))


@mistake("action_loop")
def a_maximum_for_each_year(run):
    orders, years = run.table("orders").withColumn("year", F.year("o_orderdate")), range(1992, 1999)
    statuses = "OFP"[: run.sized(3)]
    if run.fixed:
        most = {(y, s): top for y, s, top in orders.groupBy("year", "o_orderstatus").agg(F.max("o_clerk")).collect()}
        return [most.get((year, status)) for year in years for status in statuses]
    chosen = (orders.where(f"year = {year} and o_orderstatus = '{status}'") for year in years for status in statuses)
    return [some.agg(F.max("o_clerk")).first()[0] for some in chosen]


@mistake("recompute", {"spark.memory.fraction": "0.015"})
def rdd_cache_too_small(run):
    blocks = run.spark.sparkContext.parallelize(range(run.sized(2400)), 8)
    blocks = blocks.map(lambda n: hashlib.shake_128(hashlib.pbkdf2_hmac("sha512", b"%d" % n, b"", 3000)).digest(40_000))
    blocks.persist(StorageLevel.MEMORY_AND_DISK if run.fixed else StorageLevel.MEMORY_ONLY)
    return blocks.count(), blocks.map(max).min(), blocks.map(lambda block: block[0]).sum()


@mistake("action_loop")
def an_rdd_action_for_each_value(run):
    sizes = run.spark.sparkContext.parallelize(range(run.sized(2_000_000)), 2).map(lambda n: n % 50).cache()
    values = range(run.sized(20))
    if run.fixed:
        counts = sizes.countByValue()
        return [counts[value] for value in values]
    return [sizes.filter(lambda size, value=value: size == value).count() for value in values]


@mistake("large_broadcast")
def broadcast_of_the_large_side(run):
    lines, parts = run.table("lineitem").select("l_partkey", "l_comment"), run.table("part").select("p_partkey")
    lines, parts = (lines, F.broadcast(parts)) if run.fixed else (F.broadcast(lines), parts)
    return total(parts.join(lines, F.col("p_partkey") == F.col("l_partkey")).select("p_partkey", "l_comment"))


def tpch(query: str, run: Run) -> list:
    for file in run.data.glob("*.parquet"):
        if file.stem in query:
            run.table(file.stem).createOrReplaceTempView(file.stem)
    return run.spark.sql(query).collect()
