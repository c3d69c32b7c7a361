"""Spark's classes of failure: on real breakages, on their recorded tracebacks, and on messages from Spark's source."""

import importlib.util
import json
import re
import tomllib
import zipfile
from pathlib import Path

import pytest

import obsdk
from obsdk_spark.advice.failures import CATALOGUE
from support import broken
from support.failures import failure

YARN = {"spark.master": "yarn"}
_OOM = "\nCaused by: java.lang.OutOfMemoryError: Java heap space"
_FETCH = "org.apache.spark.shuffle.FetchFailedException: "
_SLOW = ("rpc_message_size", "executor_heap", "killed")
"""Each starts an executor's JVM."""


@pytest.mark.slow
@pytest.mark.parametrize("case", broken.CASES)
def test_a_real_traceback(case):
    found = failure(trace := (broken.TRACES / f"{case}.txt").read_text(), "spark")
    assert found.cause == broken.class_of(case)
    deepest = re.findall(r'broken_job.py", line (\d+)', trace)[-1]
    assert found.source == obsdk.SourceLine("/app/broken_job.py", int(deepest))
    if found.cause == "heap":
        assert found.details["where"] == case.replace("_", " ")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("trace", "cause"),
    [
        (f"{_FETCH}x\nCaused by: java.io.FileNotFoundException: /d/shuffle_0_1_0.index", "fetch_failed"),
        (f"{_FETCH}x\nCaused by: java.net.UnknownHostException: pod-3", "fetch_failed"),
        (f"{_FETCH}x\nCaused by: java.lang.OutOfMemoryError: Direct buffer memory", "direct_memory"),
        (f"{_FETCH}Too large frame: 3000000000", "shuffle_block_too_large"),
        (f"{_FETCH}Stream is corrupted", "shuffle_corrupt"),
        (
            f"java.lang.OutOfMemoryError: Not enough memory to build and broadcast the table{_OOM}",
            "broadcast_too_large",
        ),
        (f"org.apache.spark.SparkException: [TASK_WRITE_FAILED] Task failed while writing rows{_OOM}", "heap"),
        ("java.lang.OutOfMemoryError: Requested array size exceeds VM limit", "array_limit"),
        ("SparkOutOfMemoryError: Unable to acquire 65536 bytes of memory, got 0", "execution_memory"),
        ("java.io.FileNotFoundException: /d/temp_shuffle (Too many open files)", "open_files"),
        ("java.io.FileNotFoundException: /d/temp_shuffle (No space left on device)", "disk_full"),
        ("java.io.FileNotFoundException: /d/a (Permission denied)", "permission_denied"),
        (
            "java.lang.ClassNotFoundException: Class org.apache.hadoop.fs.s3a.S3AFileSystem not found",
            "missing_connector",
        ),
        ("java.lang.NoClassDefFoundError: scala/Product$class", "library_clash"),
        ("java.lang.NoClassDefFoundError: Could not initialize class com.acme.Rates$", "failed_initializer"),
        ("java.io.FileNotFoundException: HADOOP_HOME and hadoop.home.dir are unset.", "no_winutils"),
        (
            "java.lang.ClassCastException: class a.Order cannot be cast to class a.Order (a.Order is",
            "class_loaded_twice",
        ),
        ("java.lang.ClassCastException: class a.Order cannot be cast to class a.OrderLine", None),
        ("java.lang.ClassCastException: a.Order cannot be cast to Order", None),
        ("java.io.IOException: Failed to create local dir in /d: No space left on device", "disk_full"),
        ("java.util.concurrent.TimeoutException: Futures timed out after [300 seconds]", None),
        ("java.lang.NullPointerException", None),
        ("AnalysisException: no good;\nProject [id#1L, OOMKilled#2]\n+- Relation [Evicted#3] csv", None),
        ("ConnectionRefusedError: [Errno 111] Connection refused", "connection_failed"),
        ('  File "/a/py4j/clientserver.py", line 4, in go\nConnectionRefusedError: [Errno 111]', "driver_jvm_lost"),
        ("java.sql.BatchUpdateException: ERROR: deadlock detected", "database_lock"),
        ("TimeoutException: Topic orders not present in metadata after 60000 ms.", "no_metadata"),
        ("Lost task 4.3 in stage 1.0 (TID 9): FileAlreadyExistsException: /out/part-4", "retry_found_output"),
        ("FileAlreadyExistsException: Output directory /out already exists", "output_exists"),
    ],
)
def test_the_more_telling_sign_wins(trace, cause):
    assert failure(trace, "spark", YARN, in_task=True).cause == cause


@pytest.mark.parametrize(
    ("condition", "cause"),
    [
        ("UNSUPPORTED_OVERWRITE", "overwrites_input"),
        ("SCALAR_SUBQUERY_TOO_MANY_ROWS", "scalar_subquery"),
        ("DECIMAL_PRECISION_EXCEEDS_MAX_PRECISION", "decimal_precision"),
        ("INVALID_EXTERNAL_TYPE", "row_type"),
        ("PARQUET_TYPE_ILLEGAL", "parquet_type"),
        ("CONFLICTING_DIRECTORY_STRUCTURES", "mixed_directories"),
        ("CONFLICTING_PARTITION_COLUMN_NAMES", "mixed_directories"),
        ("UNSUPPORTED_DATA_TYPE_FOR_DATASOURCE", "invalid_query"),
        ("CHECKPOINT_RDD_BLOCK_ID_NOT_FOUND", "checkpoint_block_lost"),
    ],
)
@pytest.mark.slow
def test_an_error_as_sparks_own_list_words_it(condition, cause):
    (jar,) = Path(importlib.util.find_spec("pyspark").origin).parent.glob("jars/spark-common-utils_*.jar")
    lines = json.loads(zipfile.Path(jar, "error/error-conditions.json").read_text())[condition]["message"]
    message = re.sub(r"<\w+>", "39", "\n".join(lines))
    assert failure(f"org.apache.spark.SparkException: [{condition}] {message}", "spark", YARN).cause == cause


def test_a_limit_at_its_ceiling_is_not_raised():
    error = "Kryo serialization failed: Buffer overflow. Available: 0, required: 9"
    name = "spark.kryoserializer.buffer.max"
    assert failure(error, "spark", YARN | {name: "1g"}).fixes[0].settings == {name: "2047m"}
    assert not failure(error, "spark", YARN | {name: "2047m"}).fixes[0].settings


def test_there_are_forty_classes_of_sparks_own():
    assert sum("meaning" in entry for entry in tomllib.loads(Path(CATALOGUE.path).read_text())["class"].values()) >= 40


def test_an_executors_log_gives_the_cause_that_the_driver_never_heard(tmp_path):
    at = "26/01/05 10:00:0"
    (tmp_path / "driver.log").write_text(
        f"{at}0 INFO SparkContext: Running Spark version 3.5.7\n"
        f"{at}0 INFO SparkContext: Submitted application: a\n"
        f"{at}1 INFO DAGScheduler: Got job 0 (count at A.scala:1) with 1 output partitions\n"
        f"{at}1 INFO DAGScheduler: Final stage: ResultStage 0 (count at A.scala:1)\n"
        f"{at}1 INFO DAGScheduler: Submitting 1 missing tasks from ResultStage 0 (RDD[0] at map at A.scala:1)\n"
        f"{at}1 INFO TaskSetManager: Starting task 0.0 in stage 0.0 (TID 0) (h, executor 1, partition 0, ANY)\n"
        f"{at}4 ERROR TaskSchedulerImpl: Lost executor 1 on h: Remote RPC client disassociated.\n"
        f"{at}4 INFO DAGScheduler: ResultStage 0 (count at A.scala:1) failed in 3 s due to Job aborted due to stage "
        "failure: Task 0 in stage 0.0 failed 1 times, most recent failure: Lost task 0.0 in stage 0.0 (TID 0) (h "
        "executor 1): ExecutorLostFailure (executor 1 exited) Reason: Remote RPC client disassociated.\n"
        f"{at}5 INFO SparkContext: Successfully stopped SparkContext\n"
    )
    (tmp_path / "executor.log").write_text(
        f"{at}1 INFO Executor: Starting executor ID 1 on host h\n"
        f"{at}2 INFO Executor: Running task 0.0 in stage 0.0 (TID 0)\n"
        f"{at}3 ERROR SparkUncaughtExceptionHandler: Uncaught exception in thread Thread[worker,5,main]\n"
        "java.lang.OutOfMemoryError: Metaspace\n\tat com.acme.Rules.compile(Rules.scala:7)\n"
    )
    found = obsdk.load(tmp_path).analyze().applications[0].findings[0]
    assert (found.cause, found.source) == ("metaspace", obsdk.SourceLine("Rules.scala", 7))
    assert [link["process_id"] for link in found.details["chain"]] == [None, "executor:1", "executor:1"]


def outcomes(directory):
    """From the driver's log and the event logs together."""
    logs = [directory / "driver.log", *(log for case in broken.CASES for log in directory.glob(f"{case}/*-*"))]
    return {report.name: report for report in obsdk.load(*logs).analyze().applications}


@pytest.mark.live
@pytest.mark.parametrize("slow", [False, pytest.param(True, marks=pytest.mark.extended)])
def test_spark_breaks_as_its_class_says_and_passes_with_the_settings_advised(tmp_path, slow):
    cases = {case: settings for case, settings in broken.CASES.items() if (case in _SLOW) == slow}
    for name in ("broken", "fixed"):
        (tmp_path / name).mkdir()
    broken.run(cases, tmp_path / "broken")
    found = {case: report.findings[0] for case, report in outcomes(tmp_path / "broken").items()}
    assert {case: (f.kind, f.cause) for case, f in found.items()} == {c: ("failure", broken.class_of(c)) for c in cases}

    advised = {case: next((fix.settings for fix in found[case].fixes if fix.settings), None) for case in cases}
    again = {case: cases[case] | settings for case, settings in advised.items() if settings}
    assert len(again) >= (2 if slow else 12)
    broken.run(again, tmp_path / "fixed")
    assert [path.read_text() for path in (tmp_path / "fixed").glob("*.txt")] == []
    assert [case for case, report in outcomes(tmp_path / "fixed").items() if report.status == "failed"] == []
