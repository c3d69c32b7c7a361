"""A real stateful stream on executor JVMs: it falls behind, is grown, holds steady, falls idle and is shrunk."""

import json
import os
import stat
import threading
import time
from datetime import datetime
from pathlib import Path
from types import SimpleNamespace

import pytest
from confluent_kafka import Consumer, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic

import obsdk
import obsdk_diagnose
import support
from support import kafka, scaled_spark
from support.spark import kafka_connector, spark
from support.watcher import watching

pytestmark = [pytest.mark.live, pytest.mark.extended]

# A slot takes under 100 rows a second, so two fall behind and the next executor's four keep up.
RATE, WAIT_MS = 215, 10
ORDER = {"graph": "stateful", "wait_ms": 0, "source": "rate", "options": {"rowsPerSecond": RATE}}
CONF = {
    "spark.executor.cores": 2,
    "spark.executor.instances": 1,
    "spark.cores.max": 6,
    "spark.locality.wait": 0,
    "spark.sql.shuffle.partitions": 2,
}
MASTER = "local-cluster[2,2,1024]"


def scaler(stream):
    return obsdk.load(stream.logs).applications[0].scaler


def start_ms(batch):
    return datetime.fromisoformat(batch["timestamp"]).timestamp() * 1000


def refusal(stream, slots):
    with pytest.raises(obsdk.InputError) as error:
        scaler(stream).rescale({"stream:orders": slots})
    return str(error.value)


@pytest.fixture(scope="module", params=["4.3", "3.5"])
def run(request, tmp_path_factory):
    here, seen = tmp_path_factory.mktemp("scaled"), SimpleNamespace()
    with scaled_spark.running(spark(request.param), here, ORDER, ["--scaling"], master=MASTER, conf=CONF) as stream:
        stream.run_batches(4)
        requests = stream.events("EnvironmentUpdate")[0]["Spark Properties"]["spark.obsdk.scale.requests"]
        seen.requests, seen.mode = Path(requests), stat.S_IMODE(os.stat(requests).st_mode)
        seen.too_many = refusal(stream, 8)
        stream.change(wait_ms=WAIT_MS)
        stream.run_batches(7)
        seen.applied = json.loads(support.cli("scale", stream.capture, "--apply", "--json").stdout)["applications"][0]
        (seen.again,) = obsdk_diagnose.scale(stream.logs, apply=True).applications
        seen.grown = [event["progress"] for event in stream.events("QueryProgressEvent")]
        stream.change(wait_ms=0, trigger_s=4)
        stream.run_batches(7)
        stream.wait(lambda: obsdk_diagnose.scale(stream.logs).applications[0].changes, "a smaller plan")
        with watching(
            here / "w", stream.logs, "--window", "2s", "--scale", "--max-parallelism", 4, "--shrink-after", "4s"
        ):
            stream.wait(lambda: "obsdk: scale:" in (here / "w.err").read_text(), "the decision")
        stream.stop()
    return SimpleNamespace(stream=stream, decision=(here / "w.err").read_text(), **vars(seen))


def test_it_reaches_the_sources_rate_in_one_step_and_stays(run):
    assert (run.applied["outcome"], [step["parallelism"] for step in run.applied["steps"]]) == (
        "applied",
        [{"orders": 4}],
    )
    # Once it has caught up, one batch's rate swings around the source's. So all since the step are taken together.
    joined = next(event["end"] for event in run.stream.events("warmup.Outcome") if event["executor"] == "1")
    since = [batch for batch in run.grown if start_ms(batch) > joined]
    rows = [batch["sources"][0]["numInputRows"] for batch in since]
    assert 1000 * sum(rows) / sum(batch["batchDuration"] for batch in since) > RATE
    assert rows[-1] < rows[0] / 2  # A batch takes all that waits.
    assert run.applied["measured_per_s"] > RATE > run.applied["actual_per_s"]
    assert run.applied["predicted_per_s"] == pytest.approx(run.applied["measured_per_s"], rel=0.2)
    assert run.again.outcome == "unchanged"


def test_the_new_executor_was_warmed_first(run):
    (outcome,) = [event for event in run.stream.events("warmup.Outcome") if event["executor"] == "1"]
    tasks = [event["Task Info"] for event in run.stream.events("TaskStart")]
    assert outcome["state"] == "warm"
    assert min(task["Launch Time"] for task in tasks if task["Executor ID"] == "1") >= outcome["end"]


def test_watch_shrinks_it_once_it_is_idle(run):
    assert "parallelism orders=2" in run.decision and "outcome applied" in run.decision
    assert [event["Executor ID"] for event in run.stream.events("ExecutorAdded")] == ["0", "1"]
    assert [event["Executor ID"] for event in run.stream.events("ExecutorRemoved")] == ["1"]


def test_no_record_is_lost_or_counted_twice_and_no_task_fails(run):
    rows, total = json.loads((run.stream.directory / "totals.json").read_text())
    assert total == rows * (rows - 1) // 2
    assert rows >= RATE * int(run.stream.events("QueryProgressEvent")[-1]["progress"]["sources"][0]["endOffset"])
    assert {event["Task End Reason"]["Reason"] for event in run.stream.events("TaskEnd")} <= {"Success", "TaskKilled"}


def test_only_its_user_can_ask_and_not_for_more_than_it_may_have(run):
    assert run.mode == 0o700 and not run.requests.exists()
    assert "spark.cores.max allows it only 6 cores" in run.too_many


def test_a_cluster_without_room_leaves_the_job_as_it_was(tmp_path):
    conf = CONF | {"spark.obsdk.scale.timeout": "25s"}
    with scaled_spark.running(spark(), tmp_path, ORDER, ["--scaling"], master=MASTER, conf=conf) as stream:
        stream.run_batches(2)
        assert "of 3 executors were ready after 25 s" in refusal(stream, 6)
        stream.run_batches(3)
        added, removed = ({e["Executor ID"] for e in stream.events(f"Executor{how}")} for how in ("Added", "Removed"))
        assert added - removed == {"0"}


def feed(address, backlog, per_s, stop):
    """Both partitions alike."""
    producer, began, sent = Producer({"bootstrap.servers": address, "linger.ms": 0}), time.monotonic(), 0
    while not stop.wait(0.02):
        while sent < backlog + per_s * (time.monotonic() - began):
            producer.produce("orders", b"", partition=sent % 2)
            sent += 1
        producer.flush()


def test_lag_and_catch_up_are_those_of_the_brokers_own_offsets(tmp_path):
    stop, per_s = threading.Event(), 30
    with kafka.broker(tmp_path / "broker") as address:
        client = {"bootstrap.servers": address}
        admin = AdminClient(client)
        admin.create_topics([NewTopic("orders", 2)])["orders"].result(300)
        options = {"kafka.bootstrap.servers": address, "subscribe": "orders", "startingOffsets": "earliest"}
        order = {
            "graph": "chained",
            "wait_ms": 20,
            "source": "kafka",
            "options": options | {"maxOffsetsPerTrigger": 200},
        }
        threading.Thread(target=feed, args=(address, 2500, per_s, stop), daemon=True).start()
        with scaled_spark.running(spark(), tmp_path, order, options=kafka_connector()) as stream:
            stream.run_batches(14)
            (log := tmp_path / "so-far").write_text(next(stream.logs.glob("[!.]*")).read_text())

            def caught_up():
                batches = (event["progress"] for event in stream.events("QueryProgressEvent"))
                return next((batch for batch in batches if batch["sources"][0]["numInputRows"] < 190), None)

            ended_ms = start_ms(stream.wait(caught_up, "a batch that takes all there is"))
            stop.set()
            stream.stop()
        last = [json.loads(line)["progress"] for line in log.read_text().split("\n")[:-1] if "ProgressEvent" in line][
            -1
        ]
        # The first offsets that came after its last batch had started.
        asked = [TopicPartition("orders", partition, round(start_ms(last))) for partition in range(2)]
        came = sum(each.offset for each in Consumer(client | {"group.id": "check"}).offsets_for_times(asked, 300))
    waited = came - sum(json.loads(last["sources"][0]["endOffset"])["orders"].values())
    trace = obsdk.load(log)
    (plan,) = obsdk_diagnose.scale(trace).applications
    (load,) = trace.query("select backlog from stream_load")
    assert load["backlog"] == pytest.approx(waited, abs=per_s)
    assert (plan.input_per_s, plan.changes) == (pytest.approx(per_s, rel=0.05), {})
    assert plan.catch_up_s == pytest.approx((ended_ms - start_ms(last)) / 1000, rel=0.2)
