"""Executor JVMs are added to a real stateful stream, with the warm-up manager on and off."""

import json
import re
from pathlib import Path

import duckdb
import pytest
from confluent_kafka.admin import AdminClient

import obsdk
from support import kafka, scale_out
from support.spark import kafka_connector, spark

pytestmark = [pytest.mark.live, pytest.mark.extended]
ROWS, KEYS, WINDOW_BATCHES = 20_000, 50, 3
ON = ["--warm-up", "--warm-up-code", "udfs", "--warm-up-timeout", "60"]
STATE = "spark.sql.streaming.stateStore"
ROCKSDB = {f"{STATE}.providerClass": "org.apache.spark.sql.execution.streaming.state.RocksDBStateStoreProvider"}


@pytest.fixture(scope="module", params=["4.3", "3.5"])
def installed(request):
    return spark(request.param)


@pytest.fixture(scope="module")
def on(installed, tmp_path_factory):
    steps = ("batches=2", "add-killed", "batches=4")
    return scale_out.run(installed, tmp_path_factory.mktemp("on"), "python", *steps, run_options=ON)


@pytest.fixture(scope="module")
def off(installed, tmp_path_factory):
    return scale_out.run(installed, tmp_path_factory.mktemp("off"), "python", "batches=2", "add", "batches=10")


def output(run):
    """The rows in the files that the sink's own log lists."""
    logs = (run.directory / "sink" / "_spark_metadata").glob("[0-9]*")
    files = {json.loads(line)["path"] for log in logs for line in log.read_text().splitlines()[1:]}
    paths = [re.sub("^file:/+", "/", file) for file in files]
    return duckdb.execute("select start, key, rows, size from read_parquet(?) order by all", [paths]).fetchall()


def expected(windows):
    """Each batch is one second of event time, and a SHA-256 has 64 digits."""
    rows = ROWS * WINDOW_BATCHES // KEYS
    return [(window * WINDOW_BATCHES, key, rows, rows * 64) for window in range(windows) for key in range(KEYS)]


def test_the_output_is_the_same_with_the_manager_on_and_off(on, off):
    managed, plain = output(on), output(off)
    common = min(len(managed), len(plain))
    assert common >= 2 * KEYS and managed[:common] == plain[:common]
    # A window closes within three batches of its end, so these reach into the new executor's time.
    assert len(managed) // KEYS >= (on.result["batches"] - 3) // WINDOW_BATCHES
    assert managed == expected(len(managed) // KEYS)
    assert not off.warm_ups


def test_no_production_task_starts_before_the_executor_is_ready_and_the_others_serve(on):
    outcome = on.warm_ups["2"]
    assert (outcome["state"], outcome["leftOut"]) == ("warm", [])
    assert min(task.launch_ms for task in on.tasks_of("2")) >= outcome["end"]
    assert any(outcome["start"] < task.launch_ms < outcome["end"] for task in on.tasks_of("0"))
    # And by the executor's own log, which has both kinds of task.
    lines = [line for path in on.capture.glob("jvm-*.jsonl") for line in path.read_text().splitlines()]
    process = next(json.loads(line)["obsdk"] for line in lines if '"spark.executor"' in line and '"2"' in line)
    records = sorted((json.loads(line) for line in lines if process in line[:30]), key=lambda record: record["n"])
    kinds = re.findall(r"^(?:Running|Finished) (warm-up|task)", "\n".join(r.get("message", "") for r in records), re.M)
    assert kinds == ["warm-up"] * 2 * outcome["taskCount"] + ["task"] * kinds.count("task")


def test_it_rehearsed_the_udf_and_the_state_store(on):
    names = " ".join(task["name"] for task in on.warm_ups["2"]["tasks"])
    assert "EvalPython" in names and "StateStoreSave" in names
    assert not any(task["error"] for task in on.warm_ups["2"]["tasks"])


def test_an_executor_killed_while_warming_costs_nothing(on):
    assert on.warm_ups["1"]["state"] == "lost" and not on.tasks_of("1")
    last_batch = max(task.stage for task in on.tasks) - 1  # Stopping the stream cuts that one short.
    assert {task.reason for task in on.tasks if task.stage < last_batch} == {"Success"}
    assert {event["Stage Info"]["Stage Attempt ID"] for event in on.events("StageSubmitted")} == {0}


def test_offsets_state_sink_and_accumulators_hold_only_production(on):
    checkpoint, batches = on.directory / "checkpoint", on.result["batches"]
    offsets = [json.loads((checkpoint / "offsets" / str(n)).read_text().splitlines()[-1]) for n in range(batches)]
    assert [offset["offset"] for offset in offsets] == [ROWS * (n + 1) for n in range(batches)]
    # A rehearsal commits the first versions of its state, which here must be those of the first two batches.
    first_versions = list((checkpoint / "state").rglob("[12].delta"))
    assert len(first_versions) == 4
    assert all(path.stat().st_mtime * 1000 < on.warm_ups["1"]["start"] for path in first_versions)
    written = [task for task in on.tasks if task.kind == "ResultTask"]
    assert len(list((on.directory / "sink").glob("*.parquet"))) <= len(written) + 2
    read = [task for task in on.tasks if task.kind == "ShuffleMapTask" and task.reason == "Success"]
    # Spark logs a task that ends just as the stream is stopped, but no longer adds up its accumulators.
    assert on.result["udf_calls"] in [(len(read) - late) * ROWS // 2 for late in range(3)]


@pytest.mark.parametrize("source", ["event_log", "capture"])
def test_the_model_marks_warm_up_tasks_and_does_not_count_them(on, source):
    trace = obsdk.load(getattr(on, source))
    marked = trace.query(
        "select process_id, count(*) as n from task join span on id = span_id where warm_up group by 1"
    )
    assert marked == [{"process_id": "executor:2", "n": len(on.warm_ups["2"]["tasks"])}]
    (application,) = trace.analyze().applications
    assert application.counts.task_attempts == len(on.tasks)
    assert "unmatched_lines" not in {gap.code for gap in application.gaps}
    assert not {"retries", "failure"} & {finding.kind for finding in application.findings}


def test_a_capture_splits_a_cold_executors_excess_by_cause(off):
    (application,) = obsdk.load(off.capture).analyze().applications
    finding = next(finding for finding in application.findings if finding.kind == "warm_up")
    details, parts = finding.details, finding.details["parts_s"]
    assert set(parts) >= {"class loading", "code generation", "Python worker start"}
    assert sum(parts.values()) == pytest.approx(details["task_s"])
    assert {jvm["jvm"] for jvm in details["jvms"]} == {"executor 0", "executor 1"}
    assert "obsdk run --warm-up" in finding.advice


@pytest.mark.parametrize(
    ("version", "conf"),
    [("3.5", ROCKSDB), ("4.3", ROCKSDB | {f"{STATE}.checkpointFormatVersion": 2}), ("4.0.5", {})],
    ids=["RocksDB on 3.5", "RocksDB with checkpoint ids", "Spark 4.0"],
)
def test_other_state_stores_and_versions(version, conf, tmp_path):
    run = scale_out.run(spark(version), tmp_path, "jvm", "batches=2", "add", "batches=6", run_options=ON, conf=conf)
    assert (run.warm_ups["1"]["state"], run.warm_ups["1"]["leftOut"]) == ("warm", [])
    assert not any(task["error"] for task in run.warm_ups["1"]["tasks"])
    assert output(run) == expected((len(output(run)) // KEYS) or 1)


def test_an_executor_of_several_slots_with_a_pandas_udf(tmp_path):
    installed = spark(packages=["pandas<3", "pyarrow"])
    conf = {"spark.executor.cores": 2, "spark.sql.shuffle.partitions": 4}
    steps = ("batches=2", "add", "batches=6")
    run = scale_out.run(
        installed, tmp_path, "pandas", *steps, run_options=ON, conf=conf, master="local-cluster[2,2,1024]"
    )
    outcome = run.warm_ups["1"]
    assert (outcome["state"], outcome["leftOut"]) == ("warm", [])
    assert not any(task["error"] for task in outcome["tasks"])
    assert "ArrowEvalPython" in " ".join(task["name"] for task in outcome["tasks"])
    assert min(task.launch_ms for task in run.tasks_of("1")) >= outcome["end"]
    assert output(run) == expected((len(output(run)) // KEYS) or 1)


def test_kafka_is_read_again_and_never_written(tmp_path):
    job = Path(__file__).with_name("kafka_job.py")
    with kafka.broker(tmp_path / "broker") as address:
        run = scale_out.run(spark(), tmp_path, address, job=job, run_options=ON[-2:], options=kafka_connector())
        groups = AdminClient({"bootstrap.servers": address})
        assert groups.list_consumer_groups().result(300).valid == []
    outcome = run.warm_ups["1"]
    assert (outcome["state"], outcome["leftOut"]) == ("warm", [])
    rehearsed = {name for task in outcome["tasks"] for name in task["name"].split(", ")}
    assert rehearsed >= {"MicroBatchScan", "StreamingDeduplicate", "StreamingSymmetricHashJoin"}
    assert run.result == {"orders": sorted([*range(200)] * 2), "out": [*range(200)]}
