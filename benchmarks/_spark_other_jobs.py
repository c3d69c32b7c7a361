"""More jobs for spark_advice.py, in other shapes: SQL text, pandas, RDDs, writes, and adaptive execution turned off."""

import csv
from operator import add

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from _spark_jobs import LINEITEM, NO_BROADCAST, ORDERS, Run, mistake, total

NOT_ADAPTIVE = {"spark.sql.adaptive.enabled": "false", "spark.sql.shuffle.partitions": "8"}
HEALTHY = "nothing"


def sql(run: Run, text: str, *tables: str) -> DataFrame:
    for name in tables:
        run.table(name).createOrReplaceTempView(name)
    return run.spark.sql(text)


@mistake("udf", {"spark.sql.execution.pythonUDF.arrow.enabled": "true"})
def registered_udf_in_a_cte(run):
    run.spark.udf.register("quarter_of", lambda day: f"{day.year}-Q{(day.month + 2) // 3}")
    quarter = "concat(year(l_shipdate), '-Q', quarter(l_shipdate))" if run.fixed else "quarter_of(l_shipdate)"
    text = f"""
        with shipped as (select l_suppkey, l_quantity, {quarter} as quarter from lineitem where l_linenumber <= 3)
        select s_nationkey, quarter, sum(l_quantity) from shipped join supplier on l_suppkey = s_suppkey group by all"""
    return total(sql(run, text, "lineitem", "supplier"))


@mistake("udf")
def pandas_udf_that_loops(run):
    clerk = F.pandas_udf(lambda names: names.str.extract(r"#0*(\d+)")[0].apply(int), "long")
    number = F.substring_index("o_clerk", "#", -1).cast("long") if run.fixed else clerk("o_clerk")
    return total(run.table("orders").groupBy(number.alias("clerk")).agg(F.sum("o_totalprice")))


@mistake("udf")
def rows_in_map_in_pandas(run):
    def label(frames):
        for frame in frames:
            yield frame.assign(c_name=frame.apply(lambda row: f"{row.c_name}/{row.c_mktsegment}".lower(), axis=1))

    people = run.table("customer").select("c_custkey", "c_name", "c_mktsegment").crossJoin(run.spark.range(3))
    if run.fixed:
        return total(people.withColumn("c_name", F.lower(F.concat_ws("/", "c_name", "c_mktsegment"))))
    return total(people.mapInPandas(label, people.schema))


@mistake("udf")
def pandas_for_each_small_group(run):
    orders = run.table("orders").where(F.col("o_custkey") < run.sized(6000)).select("o_custkey", "o_orderkey")
    groups = orders.groupBy("o_custkey")
    if run.fixed:
        return total(groups.agg(F.max("o_orderkey")))
    return total(groups.applyInPandas(lambda group: group.nlargest(1, "o_orderkey"), orders.schema))


@mistake("recompute")
def a_view_in_each_branch_of_a_union(run):
    lines = run.csv("lineitem.csv", LINEITEM).select("l_shipmode", "l_returnflag", "l_shipinstruct", "l_quantity")
    (lines.cache() if run.fixed else lines).createOrReplaceTempView("lines")
    text = """
        select 'mode' as split, l_shipmode as value, sum(l_quantity) from lines group by 2
        union all select 'flag', l_returnflag, sum(l_quantity) from lines where l_quantity > 10 group by 2
        union all select 'note', l_shipinstruct, sum(l_quantity) from lines where l_shipmode <> 'AIR' group by 2"""
    return total(sql(run, text))


@mistake("recompute", NOT_ADAPTIVE)
def counted_and_then_written(run):
    words = run.table("orders").select("o_orderstatus", F.explode(F.split("o_comment", r"\W+")).alias("word"))
    counts = words.groupBy("o_orderstatus", "word").count().where("count > 5")
    counts = counts.cache() if run.fixed else counts
    if counts.count():
        counts.write.parquet(run.out)


@mistake("recompute")
def an_rdd_parsed_for_each_action(run):
    lines = run.spark.sparkContext.textFile(str(run.data / "orders.csv")).filter(lambda line: line[0] != "o")
    orders = lines.mapPartitions(csv.reader).map(lambda row: (row[5], int(float(row[3]))))
    orders = orders.cache() if run.fixed else orders
    return orders.count(), sorted(orders.reduceByKey(add).collect()), orders.values().max()


@mistake("nested_loop_join")
def not_in_a_subquery(run):
    early = "select o_custkey, o_shippriority from orders where o_orderdate < '1992-01-20'"
    absent = f"not exists ({early} and o_custkey = c_custkey and o_shippriority = c_nationkey)"
    test = absent if run.fixed else f"(c_custkey, c_nationkey) not in ({early})"
    return total(sql(run, f"select c_name from customer where c_custkey % 3 = 0 and {test}", "orders", "customer"))


@mistake("nested_loop_join", NOT_ADAPTIVE | NO_BROADCAST)
def cross_join_and_a_filter(run):
    parts = run.table("part").select("p_partkey", F.split("p_name", " ").alias("colours")).where("p_partkey < 15000")
    wanted = run.table("part").where("p_partkey < 1500").selectExpr("split(p_name, ' ')[0] as colour", "p_size")
    if run.fixed:
        return total(
            parts.withColumn("colour", F.explode("colours")).join(wanted, "colour").select("p_partkey", "p_size")
        )
    return total(parts.crossJoin(wanted).where("array_contains(colours, colour)").select("p_partkey", "p_size"))


@mistake("nested_loop_join")
def like_in_a_join(run):
    prefix = "left(c_phone, 6) = left(s_phone, 6)" if run.fixed else "c_phone like concat(left(s_phone, 6), '%')"
    text = f"select c_name, s_name from customer join supplier on {prefix} where s_suppkey <= 30"
    return total(sql(run, text, "customer", "supplier"))


@mistake("recompute")
def a_join_counted_for_the_log(run):
    lines = run.table("lineitem").withColumn("net", F.col("l_extendedprice") * (1 - F.col("l_discount")))
    joined = lines.join(run.table("orders"), F.col("l_orderkey") == F.col("o_orderkey")).where("l_linenumber = 1")
    joined = joined.select("o_clerk", "net")
    if run.fixed:
        run.spark.conf.set("spark.sql.optimizer.canChangeCachedPlanOutputPartitioning", "true")
        joined = joined.cache()
    return joined.count(), total(joined.groupBy("o_clerk").sum("net"))


@mistake("idle_cores", NOT_ADAPTIVE)
def rank_in_a_subquery(run):
    within = "partition by l_orderkey" if run.fixed else ""
    text = f"""
        select l_shipmode, count(*) from (
            select l_shipmode, l_orderkey, lag(l_orderkey) over ({within} order by l_orderkey, l_linenumber) as before
            from lineitem where l_shipdate > '1995-01-01')
        where before is distinct from l_orderkey group by 1"""
    return total(sql(run, text, "lineitem"))


@mistake("full_scan")
def a_cast_in_a_view(run):
    run.table("sales").selectExpr("*", "cast(l_shipdate as string) as day").createOrReplaceTempView("dated")
    week = "l_shipdate between '1996-05-01' and '1996-05-09'" if run.fixed else "day like '1996-05-0%'"
    text = (
        f"select s_name, sum(l_extendedprice) from dated join supplier on l_suppkey = s_suppkey where {week} group by 1"
    )
    return total(sql(run, text, "supplier"))


@mistake("needless_shuffle")
def repartition_before_a_broadcast_join(run):
    lines = run.table("lineitem").select("l_suppkey", "l_extendedprice", "l_shipmode")
    lines = lines if run.fixed else lines.repartition(40, "l_suppkey")
    joined = lines.join(run.table("supplier"), F.col("l_suppkey") == F.col("s_suppkey"))
    return total(joined.groupBy("s_nationkey", "l_shipmode").agg(F.sum("l_extendedprice")))


@mistake("small_files_written", {"spark.sql.adaptive.enabled": "false"})
def a_summary_in_hundreds_of_files(run):
    if run.scale < 1:
        run.spark.conf.set("spark.sql.shuffle.partitions", 20)
    text = "select o_orderstatus, o_clerk, count(*) as orders from orders group by 1, 2"
    summary = sql(run, text, "orders")
    (summary.repartition("o_orderstatus") if run.fixed else summary).write.partitionBy("o_orderstatus").parquet(run.out)


@mistake("action_loop")
def an_insert_for_each_month(run):
    months = range(1, run.sized(12) + 1)
    for some in [months] if run.fixed else ([month] for month in months):
        text = f"""select month(o_orderdate) as month, c_mktsegment, sum(o_totalprice) as sales
            from orders join customer on o_custkey = c_custkey
            where month(o_orderdate) in ({", ".join(map(str, some))}) group by 1, 2"""
        sql(run, text, "orders", "customer").write.saveAsTable("monthly", mode="append", path=run.out)


@mistake(HEALTHY)
def a_report_with_a_shared_cte(run):
    text = """
        with spend as (select o_custkey, year(o_orderdate) as year, sum(o_totalprice) as spend from orders group by all)
        select c_mktsegment, this.year, avg(this.spend - last.spend) as growth
        from spend this join spend last on this.o_custkey = last.o_custkey and this.year = last.year + 1
        join customer on c_custkey = this.o_custkey group by all"""
    sql(run, text, "orders", "customer").write.parquet(run.out)


@mistake(HEALTHY)
def a_csv_converted_with_a_vectorised_score(run):
    score = F.pandas_udf(lambda prices: (prices / 1000).pow(0.5).round(3), "double")
    orders = run.csv("orders.csv", ORDERS).withColumn("score", score("o_totalprice"))
    orders.write.partitionBy("o_orderstatus").parquet(run.out)
