"""Recordings of real jobs with one mistake each, and of their twins without it.

    PYTHONPATH=tests:scripts python -m support.mistakes [FOLDER]

records those of mistakes_job.py again, on Spark 3.5. Given the folder of a run of benchmarks/spark_advice.py, it takes
that one's instead, which are of Spark 4.3.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import toolbox
from support import ROOT, free_port
from support.planted import scrub
from support.spark import LIGHT_JVM, spark

RECORDINGS = ROOT / "tests" / "spark" / "recordings"
_OWN = """cache_used_once cache_too_small rdd_used_twice filter_after_python range_join broadcast_of_the_large_side
    inferred_json an_action_for_each_column merge_of_a_few_rows"""
_OF_THE_BENCHMARK = """row_udf rdd_function scanned_three_times computed_twice no_partition_filter wrapped_column
    text_format inferred_csv or_in_a_join repartition_before_grouping sort_before_grouping shuffled_small_table
    a_file_for_each_task_and_value an_action_for_each_value coalesce_to_one_file window_without_partitions
    rdd_cache_too_small an_rdd_action_for_each_value"""
_WITHOUT_TWINS = """one_gzip_file pandas_udf_that_loops pandas_for_each_small_group rows_in_map_in_pandas like_in_a_join
    cross_join_and_a_filter a_cast_in_a_view repartition_before_a_broadcast_join an_insert_for_each_month
    a_join_counted_for_the_log an_rdd_parsed_for_each_action a_csv_converted_with_a_vectorised_score cold_jvm
    a_report_with_a_shared_cte loop_on_the_driver a_timestamp_in_a_table_of_months a_filter_after_grouped_pandas
    a_formula_in_three_reports a_table_cached_for_one_query a_union_of_distinct_halves an_insert_for_each_row
    a_view_that_infers_its_columns a_table_function_that_splits a_detour_through_an_rdd a_low_limit_on_records
    checks_of_several_tables a_descent_on_cached_points"""
_QUERIES = ("q02", "q15", "q18", "q22")
"""Those of TPC-H that look most like a mistake."""


def record(directory):
    delta = toolbox.maven("io.delta:delta-spark_2.12:3.3.2").glob("delta-*.jar")
    conf = {
        "spark.driver.memory": "2g",
        "spark.driver.extraClassPath": ":".join(map(str, delta)),
        "spark.sql.extensions": "io.delta.sql.DeltaSparkSessionExtension",
        "spark.sql.catalog.spark_catalog": "org.apache.spark.sql.delta.catalog.DeltaCatalog",
        "spark.databricks.delta.snapshotPartitions": 1,
    }
    return _submit(directory, "tables", "delta_tables", *_OWN.split(), conf=conf) | on_two_hosts(directory)


def on_two_hosts(directory):
    """Spark runs a speculative copy only on another host."""
    master = f"spark://127.0.0.1:{(port := free_port())}"
    commands = [["master.Master", "-h", "127.0.0.1", "-p", str(port)]]
    commands += [["worker.Worker", "-h", f"127.0.0.{n}", "-c", "1", "-d", directory / str(n), master] for n in (2, 3)]
    env = spark("3.5").env(directory) | {"SPARK_DAEMON_JAVA_OPTS": LIGHT_JVM}
    launcher = spark("3.5").home / "bin" / "spark-class"
    daemons = [subprocess.Popen([launcher, f"org.apache.spark.deploy.{c}", *rest], env=env) for c, *rest in commands]
    try:
        conf = {"spark.cores.max": 2, "spark.scheduler.minRegisteredResourcesRatio": 1}
        return _submit(directory, "copies_that_lose", master=master, conf=conf)
    finally:
        for daemon in daemons:
            daemon.terminate()


def _submit(directory, *jobs, **options):
    program, logs = Path(__file__).with_name("mistakes_job.py"), directory / "logs"
    spark("3.5").submit(program, logs, *jobs, directory=directory, event_log=logs, **options)
    names = (name for job in jobs if not job.endswith("tables") for name in (job, f"{job}-fixed"))
    return {name: next((logs / name).glob("[!.]*")) for name in names}


def of_the_benchmark(folder):
    twins = (("", "before"), ("-fixed", "after-1"))
    jobs = {job + suffix: folder / job / log for job in _OF_THE_BENCHMARK.split() for suffix, log in twins}
    jobs |= {job: folder / job / "before" for job in _WITHOUT_TWINS.split()}
    jobs["one_core"] = folder / "cores" / "or_in_a_join" / "1-2"
    return jobs | {f"tpch-{query}": folder / "tpch" / query for query in _QUERIES}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        directory = Path(sys.argv[1], ".data") if sys.argv[1:] else Path(scratch)
        for name, log in (of_the_benchmark(directory.parent) if sys.argv[1:] else record(directory)).items():
            (RECORDINGS / f"{name}.zstd").write_bytes(scrub(log, directory))
