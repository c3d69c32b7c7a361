"""Findings on recordings of real jobs with one known mistake, and on their twins without it."""

import functools
import io

import cramjam
import pytest

import obsdk
from obsdk_diagnose import what_if
from support.logs import analyze
from support.mistakes import RECORDINGS

# The job, its kind, a part of its operator's name, and what the first fix must say.
MISTAKES = [
    ("row_udf", "udf", "EvalPython", "on l_comment with built-in"),
    ("rdd_function", "udf", "PythonRDD", "DataFrame functions"),
    ("scanned_three_times", "recompute", "Scan csv", "cache() the DataFrame after Scan csv lineitem"),
    ("computed_twice", "recompute", "Aggregate", "canChangeCachedPlanOutputPartitioning=true"),
    ("no_partition_filter", "full_scan", "Scan", "filter sales on depot"),
    ("wrapped_column", "full_scan", "Scan", "compare l_shipdate itself"),
    ("text_format", "full_scan", "Scan json", "orders.json written as Parquet"),
    ("inferred_csv", "schema_inference", "Scan", "read.csv() a schema"),
    ("or_in_a_join", "nested_loop_join", "BroadcastNestedLoopJoin", "each equality of the OR"),
    ("repartition_before_grouping", "needless_shuffle", "Exchange", "remove the repartition(16)"),
    ("sort_before_grouping", "needless_shuffle", "Exchange", "remove the orderBy(l_shipdate, l_partkey)"),
    ("shuffled_small_table", "broadcast_join", "SortMergeJoin", "right side in broadcast()"),
    ("a_file_for_each_task_and_value", "small_files_written", "Insert", "repartition by year"),
    ("an_action_for_each_value", "action_loop", "Scan", "groupBy(p_size)"),
    ("coalesce_to_one_file", "idle_cores", "Coalesce", "replace coalesce()"),
    ("window_without_partitions", "idle_cores", "Window", "partitionBy"),
    ("cache_used_once", "recompute", "InMemoryTableScan", "remove the cache()"),
    ("cache_too_small", "recompute", "InMemoryTableScan", "MEMORY_AND_DISK"),
    ("rdd_cache_too_small", "recompute", "PythonRDD", "MEMORY_AND_DISK"),
    ("rdd_used_twice", "recompute", "mapPartitions", "the last RDD after"),
    ("filter_after_python", "full_scan", "Filter", "filter on user before BatchEvalPython"),
    ("range_join", "nested_loop_join", "BroadcastNestedLoopJoin", "buckets"),
    ("broadcast_of_the_large_side", "large_broadcast", "BroadcastHashJoin", "remove the broadcast hint"),
    ("inferred_json", "schema_inference", "Scan", "read.json() a schema"),
    ("an_action_for_each_column", "action_loop", "Range", "one agg()"),
]

OTHER_SHAPES = [
    ("pandas_udf_that_loops", "udf", "ArrowEvalPython", "built-in functions, if they can do it"),
    ("pandas_for_each_small_group", "udf", "FlatMapGroupsInPandas", "with agg()"),
    ("rows_in_map_in_pandas", "udf", "MapInPandas", "replace label()"),
    ("like_in_a_join", "nested_loop_join", "BroadcastNestedLoopJoin", "compute a key"),
    ("cross_join_and_a_filter", "nested_loop_join", "CartesianProduct", "compute a key"),
    ("a_cast_in_a_view", "full_scan", "Scan", "compare l_shipdate itself"),
    ("repartition_before_a_broadcast_join", "needless_shuffle", "Exchange", "remove the repartition(40, l_suppkey)"),
    ("an_insert_for_each_month", "action_loop", "Scan", "partitioned by month(o_orderdate)"),
    ("a_timestamp_in_a_table_of_months", "full_scan", "Scan", "on month too, if that is derived from shipped_at"),
    ("a_filter_after_grouped_pandas", "full_scan", "Filter", "on o_clerk before FlatMapGroupsInPandas"),
    ("a_formula_in_three_reports", "recompute", "Project", "cache() the DataFrame after sha2()"),
    ("a_table_cached_for_one_query", "recompute", "In-memory table early", "CACHE TABLE"),
    ("a_union_of_distinct_halves", "needless_shuffle", "HashAggregate", "UNION ALL"),
    ("an_insert_for_each_row", "action_loop", "Insert", "write them once"),
    ("a_view_that_infers_its_columns", "schema_inference", "Scan", "declare the columns"),
    ("a_table_function_that_splits", "udf", "UDTF", "replace words_of() on p_name"),
    ("a_low_limit_on_records", "small_files_written", "Insert", "remove maxRecordsPerFile"),
]


@functools.cache
def report_of(job):
    return analyze(RECORDINGS / f"{job}.zstd")


def seconds(job):
    return (report_of(job).end_ms - report_of(job).start_ms) / 1000


@pytest.mark.slow
@pytest.mark.parametrize(("job", "kind", "operator", "fix"), MISTAKES)
def test_the_mistake_is_first_and_not_in_its_twin(job, kind, operator, fix):
    first, *others = report_of(job).findings
    assert (first.kind, operator in first.operator.name, fix in first.fixes[0].text) == (kind, True, True)
    assert kind not in [finding.kind for finding in (*others, *report_of(f"{job}-fixed").findings)]


@pytest.mark.slow
@pytest.mark.parametrize(("job", "kind", "operator", "fix"), OTHER_SHAPES)
def test_the_mistake_is_first_in_other_shapes(job, kind, operator, fix):
    first = report_of(job).findings[0]
    assert (first.kind, operator in first.operator.name, fix in first.fixes[0].text) == (kind, True, True)


@pytest.mark.parametrize("job", ["a_csv_converted_with_a_vectorised_score", "a_report_with_a_shared_cte"])
def test_a_healthy_job_in_a_new_jvm_has_no_finding(job):
    assert report_of(job).findings == []


@pytest.mark.parametrize("job", ["pandas_udf_that_loops", "loop_on_the_driver", "a_timestamp_in_a_table_of_months"])
def test_work_that_may_be_needed_has_only_a_bound(job):
    first = report_of(job).findings[0]
    assert first.saving_s is None
    assert first.upper_bound_s > seconds(job) / 2


@pytest.mark.parametrize(
    ("job", "saved_s"),
    [
        ("an_insert_for_each_row", 4.2),  # Whole stages go, with their scheduling.
        ("a_filter_after_grouped_pandas", 8.3),  # Python's workers must still start.
        ("a_table_cached_for_one_query", 12.0),  # The scan then reads fewer columns.
    ],
)
def test_a_price_counts_what_goes_with_the_work_and_what_stays(job, saved_s):
    """Against the median of three reruns."""
    assert report_of(job).findings[0].saving_s == pytest.approx(saved_s, rel=0.1)


def test_a_cache_spares_the_count_and_not_the_query_that_needs_more_columns():
    """The count joined in stage 6, and the sum in stage 15."""
    (repeat,) = (finding for finding in report_of("a_join_counted_for_the_log").findings if finding.kind == "recompute")
    assert (repeat.operator.name, repeat.stage_id) == ("SortMergeJoin", "6")


def test_python_functions_before_three_actions_are_to_be_cached_before_they_are_rewritten():
    (repeat,) = report_of("an_rdd_parsed_for_each_action").findings
    assert (repeat.kind, repeat.details["times"]) == ("recompute", 3)
    assert repeat.saving_s > seconds("an_rdd_parsed_for_each_action") / 3


def test_python_between_two_dataframes_is_blamed_and_its_sample_is_not_too_few_tasks():
    """The aggregate's timer covers the RDDs before it, and `toDF` reads one partition to learn the types."""
    report = report_of("a_detour_through_an_rdd")
    assert ([finding.kind for finding in report.findings], report.operators[0].name) == (["udf"], "PythonRDD")
    assert {one.source.file for one in report.operators if one.source} == {"/jobs/_spark_jobs.py"}


def test_counts_of_different_tables_are_no_loop_and_a_semi_join_cannot_broadcast_its_other_side():
    (broadcast,) = report_of("checks_of_several_tables").findings
    assert (broadcast.kind, "smaller side" in broadcast.advice) == ("large_broadcast", False)


def test_rounds_that_feed_each_other_are_no_loop():
    assert report_of("a_descent_on_cached_points").findings == []


def test_splits_are_sized_by_the_files_and_not_by_the_few_bytes_that_tasks_count():
    """Two tasks read a Parquet file of 13.3 MiB, and the slower counted about 8 KiB."""
    (skew,) = (finding for finding in report_of("rows_in_map_in_pandas").findings if finding.kind == "skew")
    assert skew.fixes[0].settings == {"spark.sql.files.maxPartitionBytes": "2m"}
    assert "gzip" not in skew.advice


def test_a_second_core_splits_a_file_whose_batches_show_several_row_groups():
    assert what_if(obsdk.load(RECORDINGS / "one_core.zstd"), cores=2).predicted_s == pytest.approx(15.8, rel=0.1)


def test_a_cold_driver_has_no_price():
    """In a warm JVM this job took 14.6 s less, of which its tasks show 4."""
    (cold,) = report_of("cold_jvm").findings
    assert (cold.kind, cold.saving_s, cold.upper_bound_s) == ("warm_up", None, None)
    assert "9.2 s before its first stage" in cold.evidence


def test_prices_are_near_what_the_twins_saved():
    priced = {job: price for job, *_ in MISTAKES if (price := report_of(job).findings[0].saving_s)}
    saved = {job: seconds(job) - seconds(f"{job}-fixed") for job in priced}
    errors = sorted(abs(priced[job] - saved[job]) / max(saved[job], 0.1) for job in priced)
    assert errors[len(errors) // 2] <= 0.2  # Each ran once, on a busy machine.


def test_a_merge_of_100_rows_copies_the_rest_of_the_table_unless_it_has_deletion_vectors():
    (merge,) = (finding for finding in report_of("merge_of_a_few_rows").findings if finding.kind == "merge_rewrite")
    assert merge.details == {"copied_rows": 1_500_000 - 100, "changed_rows": 100}
    assert "delta.enableDeletionVectors=true" in merge.fixes[0].text
    assert "merge_rewrite" not in [finding.kind for finding in report_of("merge_of_a_few_rows-fixed").findings]


def test_a_loop_of_actions_on_an_rdd_is_bounded_by_its_later_rounds():
    job = "an_rdd_action_for_each_value"
    (loop,) = (finding for finding in report_of(job).findings if finding.kind == "action_loop")
    assert (loop.details["queries"], loop.source.file, loop.saving_s) == (20, "_spark_jobs.py", None)
    assert loop.upper_bound_s == pytest.approx(seconds(job) - seconds(f"{job}-fixed"), rel=0.2)
    assert "action_loop" not in [finding.kind for finding in report_of(f"{job}-fixed").findings]


def test_smaller_splits_are_not_advised_for_a_gzip_file():
    """A rerun with that setting still had one task."""
    first = report_of("one_gzip_file").findings[0]
    assert (first.kind, [fix.settings for fix in first.fixes]) == ("idle_cores", [{}, {}])
    assert "that Spark can split" in first.fixes[0].text


def test_a_mistake_is_not_called_fine():
    assert "joins" not in report_of("or_in_a_join").checked
    assert "joins" in report_of("or_in_a_join-fixed").checked
    assert "small files" not in report_of("a_file_for_each_task_and_value").checked
    assert "small files" in report_of("a_file_for_each_task_and_value-fixed").checked


@pytest.mark.slow
@pytest.mark.parametrize("query", ["q02", "q15", "q18", "q22"])
def test_a_well_written_query_has_no_finding_in_its_plan(query):
    assert [finding.kind for finding in report_of(f"tpch-{query}").findings if finding.operator] == []


def test_copies_that_lose_on_a_second_host_cost_at_most_the_time_that_they_kept_others_waiting():
    def working_s(job):
        """From the second stage on, as the first waited for new executors."""
        path = report_of(job).critical_path
        return (path[-1].end_ms - max(part.end_ms for part in path if part.stage_id == "0")) / 1000

    (waste,) = (finding for finding in report_of("copies_that_lose").findings if finding.kind == "wasted_speculation")
    assert (waste.details["copies"], waste.fixes[0].settings) == (6, {"spark.speculation": "false"})
    assert 0 < working_s("copies_that_lose") - working_s("copies_that_lose-fixed") <= waste.upper_bound_s
    assert waste.upper_bound_s <= waste.details["wasted_s"]


def test_copies_that_win_are_no_waste():
    log = bytes(cramjam.zstd.decompress((RECORDINGS / "copies_that_lose.zstd").read_bytes()))
    won = io.BytesIO(log.replace(b'"Reason":"TaskKilled"', b'"Reason":"Success"'))
    assert "wasted_speculation" not in [finding.kind for finding in analyze(won).findings]
