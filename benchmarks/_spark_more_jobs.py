"""More jobs for spark_advice.py: table layouts, SQL statements, the rarer kinds, and healthy look-alikes."""

import subprocess
import sys

from pyspark.sql import Row, Window
from pyspark.sql import functions as F

from _spark_jobs import ORDERS, hashed, mistake, total
from _spark_other_jobs import HEALTHY, NOT_ADAPTIVE, sql

SECOND_API = {"spark.sql.sources.useV1SourceList": ""}


@mistake("full_scan")
def a_timestamp_in_a_table_of_months(run):
    shipments = run.table("shipments").where("date_format(shipped_at, 'yyyy-MM-dd') = '1995-03-15'")
    return total(shipments.where("month = '1995-03'") if run.fixed else shipments)


@mistake("full_scan")
def a_filter_after_grouped_pandas(run):
    def ranked(group):
        return group.assign(o_orderkey=group.o_orderkey.rank().astype("int64"))

    orders = run.table("orders").select("o_clerk", "o_orderkey", "o_comment")
    wanted = F.col("o_clerk").endswith("07")
    orders = orders.where(wanted) if run.fixed else orders
    return total(orders.groupBy("o_clerk").applyInPandas(ranked, orders.schema).where(wanted))


@mistake("recompute")
def a_formula_in_three_reports(run):
    orders = run.table("orders").withColumn("score", F.crc32(hashed("o_comment", 2)))
    keys = ("o_orderstatus", "o_orderpriority", "o_clerk")
    orders = orders.select(*keys, "score").cache() if run.fixed else orders
    return [total(orders.groupBy(key).agg(F.max("score"))) for key in keys]


@mistake("recompute")
def a_table_cached_for_one_query(run):
    run.table("lineitem").where("l_linenumber <= 2").createOrReplaceTempView("early")
    if not run.fixed:
        run.spark.sql("cache table early")
    return total(run.spark.sql("select l_shipmode, sum(l_quantity) from early group by 1"))


@mistake("needless_shuffle")
def a_union_of_distinct_halves(run):
    half = "select l_orderkey, l_linenumber, l_suppkey, l_comment from lineitem where l_returnflag ="
    return total(sql(run, f"{half} 'A' union {'all' * run.fixed} {half} 'R'", "lineitem"))


@mistake("action_loop")
def an_insert_for_each_row(run):
    run.spark.sql(f"create table audit (step int, note string) using parquet location '{run.out}'")
    rows = [f"({step}, 'step {step}')" for step in range(run.sized(40))]
    for values in [", ".join(rows)] if run.fixed else rows:
        run.spark.sql(f"insert into audit values {values}")


@mistake("action_loop")
def a_read_for_each_folder(run):
    months = [f"{year}-{month:02}" for year in (1994, 1995) for month in range(1, run.sized(12) + 1)]
    paths = [str(run.data / "shipments" / f"month={month}") for month in months]
    if run.fixed:
        return run.spark.read.parquet(*paths).agg(F.sum("l_quantity")).first()[0]
    return sum(run.spark.read.parquet(path).agg(F.sum("l_quantity")).first()[0] for path in paths)


@mistake("schema_inference")
def a_view_that_infers_its_columns(run):
    columns, options = (f"({ORDERS})", "") if run.fixed else ("", ", inferSchema true")
    path = run.data / "orders.csv"
    run.spark.sql(f"create temporary view raw {columns} using csv options (path '{path}', header true{options})")
    return total(run.spark.sql("select o_orderstatus, count(*) from raw group by 1"))


@mistake("udf")
def a_table_function_that_splits(run):
    class Words:
        def eval(self, text):
            yield from ((word,) for word in text.split(" "))

    run.spark.udtf.register("words_of", F.udtf(Words, returnType="word string"))
    words = "lateral explode(split(p_name, ' ')) as words(word)" if run.fixed else "lateral words_of(p_name)"
    return total(sql(run, f"select word, count(*) from part, {words} group by 1", "part"))


@mistake("udf")
def a_detour_through_an_rdd(run):
    orders = run.table("orders").where("o_orderstatus = 'F'").select("o_clerk", "o_comment")
    if run.fixed:
        sizes = orders.select(F.col("o_clerk").alias("clerk"), F.length("o_comment").cast("long").alias("size"))
    else:
        sizes = orders.rdd.map(lambda row: Row(clerk=row.o_clerk, size=len(row.o_comment))).toDF()
    return total(sizes.groupBy("clerk").sum("size"))


@mistake("idle_cores")
def a_repartition_to_one(run):
    orders = run.table("orders").select("o_orderkey", "o_comment").repartition(2 if run.fixed else 1)
    orders.select("o_orderkey", F.crc32(hashed("o_comment", 3)).alias("check")).write.parquet(run.out)


@mistake("nested_loop_join", NOT_ADAPTIVE | SECOND_API)
def an_outer_join_on_a_period(run):
    text = f"""
        select week, count(*) from orders left join (
            select id as week, date_add('1992-01-01', int(id * 7)) as monday from range(330)) weeks
        on o_orderdate between monday and date_add(monday, 6)
        {"and floor(datediff(o_orderdate, '1992-01-01') / 7) = week" * run.fixed} group by 1"""
    return total(sql(run, text, "orders"))


@mistake("small_files_written")
def a_low_limit_on_records(run):
    limit = 5_000_000 if run.fixed else 300
    run.table("customer").select("c_custkey", "c_name").write.option("maxRecordsPerFile", limit).parquet(run.out)


@mistake("small_files")
def hundreds_of_files_read(run):
    orders = run.table("orders" if run.fixed else "orders_in_pieces")
    return total(orders.groupBy("o_orderstatus").agg(F.max("o_custkey")))


@mistake("exploding_join")
def a_key_that_repeats_on_both_sides(run):
    customers, suppliers = run.table("customer"), run.table("supplier").select("s_nationkey")
    suppliers = suppliers.distinct() if run.fixed else suppliers
    joined = customers.join(suppliers, F.col("c_nationkey") == F.col("s_nationkey"))
    return total(joined.groupBy("c_mktsegment").agg(F.max("c_acctbal"), F.min("s_nationkey")))


@mistake("spill", {"spark.memory.fraction": "0.02"})
def a_sort_with_little_memory(run):
    window = Window.partitionBy("l_partkey").orderBy("l_orderkey", "l_linenumber")
    lines = run.table("lineitem").where("l_linenumber <= 2")
    return total(lines.select(F.lag("l_comment").over(window).alias("previous")))


@mistake("cpu_contention")
def a_busy_neighbour(run):
    rows = run.table("orders").select(hashed("o_comment", 4))
    total(run.table("customer").select(hashed("c_comment", 4)))
    neighbours = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(0 if run.fixed else 2)]
    try:
        return total(rows)
    finally:
        for neighbour in neighbours:
            neighbour.kill()


@mistake(HEALTHY)
def a_descent_on_cached_points(run):
    points = run.table("lineitem").selectExpr("double(l_quantity) / 50 as x", "double(l_discount) as y").cache()
    slope = 0.0
    for _ in range(8):
        slope -= points.agg(F.avg((F.col("x") * slope - F.col("y")) * F.col("x"))).first()[0]
    return round(slope, 6)


@mistake(HEALTHY)
def the_latest_order_of_each_customer(run):
    window = Window.partitionBy("o_custkey").orderBy(F.desc("o_orderdate"), "o_orderkey")
    latest = run.table("orders").withColumn("place", F.row_number().over(window)).where("place = 1")
    pairs = run.table("lineitem").select(F.col("l_orderkey").alias("o_orderkey"), "l_shipmode").distinct()
    latest.join(pairs, "o_orderkey").repartition("l_shipmode").write.partitionBy("l_shipmode").parquet(run.out)


@mistake(HEALTHY, SECOND_API)
def a_year_of_shipments_rolled_up(run):
    text = """
        select n_name, l_shipmode, count(distinct l_orderkey, l_linenumber), sum(l_extendedprice)
        from shipments join supplier on l_suppkey = s_suppkey join nation on s_nationkey = n_nationkey
        where month like '1995-%' and l_quantity < 5 group by rollup (1, 2) order by 4 desc limit 20"""
    return sql(run, text, "shipments", "supplier", "nation").collect()


@mistake(HEALTHY)
def a_small_table_spread_for_dear_work(run):
    parts = run.table("part").select("p_partkey", "p_size", "p_name").repartition(4)
    parts = parts.select("p_partkey", "p_size", hashed("p_name", 20)).localCheckpoint()
    parts.orderBy("p_partkey").write.parquet(run.out)
    return parts.count(), total(parts.groupBy("p_size").agg(F.max("digest")))


@mistake(HEALTHY, NOT_ADAPTIVE)
def checks_of_several_tables(run):
    sizes = [run.table(name).count() for name in ("orders", "lineitem", "customer", "part", "partsupp", "supplier")]
    orphans = sql(run, "select l_orderkey from lineitem except select o_orderkey from orders", "lineitem", "orders")
    both = sql(run, "select c_custkey from customer intersect select o_custkey from orders", "customer")
    return sizes, orphans.count(), both.count()
