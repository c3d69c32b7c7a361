"""Structured Streaming in the model of a stream, on recordings of a query whose rows wait, and of its reruns."""

import json
import statistics
from datetime import UTC, datetime
from types import SimpleNamespace

import cramjam
import pytest

import obsdk
import obsdk_diagnose
from obsdk_online import watch
from obsdk_online._loads import gauges
from support.logs import analyze
from support.planted import RECORDINGS

REQUESTS = "spark.obsdk.scale.requests"


def events(run):
    lines = bytes(cramjam.zstd.decompress((RECORDINGS / f"{run}.zstd").read_bytes())).splitlines()
    return list(map(json.loads, lines))


def sparks_own_rate(run):
    batches = [event["progress"] for event in events(run) if "progress" in event]
    return statistics.median(batch["sources"][0]["processedRowsPerSecond"] for batch in batches[1:])


def test_growing_batches_get_the_slots_with_which_the_rerun_kept_up():
    (lag,) = analyze(RECORDINGS / "stream-behind.zstd").findings
    assert (lag.kind, lag.details["input_per_s"]) == ("lag", pytest.approx(500, rel=0.05))
    assert (lag.fixes[0].settings, lag.fixes[0].parallelism) == ({"spark.master": "local[3]"}, {"orders": 3})
    assert analyze(RECORDINGS / "stream-behind-fixed.zstd").findings == []


def stage_and_driver_ms(run):
    stages = [event["Stage Info"] for event in events(run) if event["Event"].endswith("StageCompleted")]
    in_stage = statistics.median(stage["Completion Time"] - stage["Submission Time"] for stage in stages[1:])
    return in_stage, 720_000 / sparks_own_rate(run) - in_stage


@pytest.mark.parametrize("slots", [5, 12])
def test_the_rate_on_more_slots_allows_for_whole_tasks_and_the_driver(slots):
    """The runs shared a driver, which took half as long over a batch by the last. That is not the slots' doing."""
    batch_ms = stage_and_driver_ms(f"stream-capped-{slots}")[0] + stage_and_driver_ms("stream-capped")[1]
    prediction = obsdk_diagnose.what_if(obsdk.load(RECORDINGS / "stream-capped.zstd"), parallelism={"orders": slots})
    assert prediction.actual_per_s == pytest.approx(sparks_own_rate("stream-capped"), rel=0.05)
    assert prediction.predicted_per_s == pytest.approx(720_000 / batch_ms, rel=0.05)


def test_a_source_that_reports_no_backlog_is_not_called_fine():
    report = analyze(RECORDINGS / "stream-capped.zstd")
    assert "lag" not in report.checked
    assert "a backlog in this kind of source" in report.cannot_see


def behind_kafka(run, directory, step):
    """A recording with Kafka's metrics added: each of two partitions falls `step` further behind with each batch."""
    recorded = events(run)
    for batch in (event["progress"] for event in recorded if "progress" in event):
        behind = {"avgOffsetsBehindLatest": str(1000.0 + step * batch["batchId"])}
        batch["sources"][0] |= {"endOffset": '{"orders":{"0":17,"1":4}}', "metrics": behind}
    (log := directory / "log").write_text(
        "".join(f"{json.dumps(event, separators=(',', ':'))}\n" for event in recorded)
    )
    return obsdk.load(log), 2 * (1000 + step * batch["batchId"])


def test_kafkas_backlog_is_the_sum_of_its_partitions(tmp_path):
    trace, backlog = behind_kafka("stream-capped", tmp_path, 180)
    (lag,) = trace.analyze().applications[0].findings
    assert lag.details["backlog"] == backlog
    assert lag.details["input_per_s"] == pytest.approx(sparks_own_rate("stream-capped") * (720 + 360) / 720, rel=0.05)
    assert lag.fixes[0].parallelism["orders"] > 2


def test_a_cap_on_its_batches_limits_a_stream_that_has_time_to_spare(tmp_path):
    """It takes 100 rows every two seconds, and 200 come."""
    trace, _ = behind_kafka("stream-control", tmp_path, 50)
    (lag,) = trace.analyze().applications[0].findings
    assert [fix.text for fix in lag.fixes] == ["raise maxOffsetsPerTrigger, or shorten the trigger"]
    (plan,) = obsdk_diagnose.scale(trace).applications
    assert (plan.actual_per_s, plan.input_per_s) == pytest.approx((50, 100), rel=0.05)
    assert (plan.catch_up_s, plan.operators[0].needed) == (None, 2)


@pytest.mark.slow
@pytest.mark.parametrize("seen", [1, 2, 8])
def test_beside_a_hot_key_more_slots_get_the_reruns_rate_and_fewer_no_more(seen):
    """Tasks took longer side by side, on two busy cores, which makes the rate on fewer slots too low."""
    trace = obsdk.load(RECORDINGS / f"stream-hot-{seen}.zstd")
    for slots in (1, 2, 8):
        predicted = obsdk_diagnose.what_if(trace, parallelism={"orders": slots}).predicted_per_s
        assert (0.6 if slots < seen else 0.9) < predicted / sparks_own_rate(f"stream-hot-{slots}") < 1.1


@pytest.mark.slow
@pytest.mark.parametrize(("run", "limit", "needed"), [("stream-hot-2", "skew", 2), ("stream-capped", None, 6)])
def test_a_hot_key_is_a_limit_and_brings_no_growth(tmp_path, run, limit, needed):
    trace, _ = behind_kafka(run, tmp_path, 360)
    (plan,) = obsdk_diagnose.scale(trace).applications
    assert (plan.operators[0].limit, plan.operators[0].needed) == (limit, needed)
    (lag,) = (finding for finding in trace.analyze().applications[0].findings if finding.kind == "lag")
    assert ("hot key" in lag.fixes[0].text) == bool(limit)


def last_window(log):
    return [window for window in watch(log, "micro-batch", once=True) if window.operators][-1]


def test_watch_gives_the_lag_and_capacity_of_a_stream_that_falls_behind():
    """500 rows come each second, and its last batch of 6,000 is what waited."""
    window = last_window(RECORDINGS / "stream-behind.zstd")
    (orders,) = window.operators
    *_, last = (event["progress"] for event in events("stream-behind") if "progress" in event)
    assert (orders.name, orders.parallelism, orders.needed, orders.backlog) == ("orders", 2, 3, 6000)
    assert (orders.input_per_s, orders.lag_s) == pytest.approx((500, 12), rel=0.06)
    assert orders.capacity_per_s == pytest.approx(last["sources"][0]["processedRowsPerSecond"], rel=0.05)
    assert {"obsdk.stream.lag", "obsdk.stream.capacity"} <= {gauge.name for gauge in gauges(window)}


def test_batches_that_run_back_to_back_and_keep_up_ask_for_no_more():
    windows = list(watch(RECORDINGS / "stream-behind-fixed.zstd", "micro-batch", once=True))[4:]  # Those still grew.
    assert {(each.needed, each.backlog) for window in windows for each in window.operators} == {(3, 0)}


def running(directory, settings):
    """The stream that falls behind, as if it still ran on one executor."""
    recorded = [event for event in events("stream-behind") if not event["Event"].endswith(("End", "TerminatedEvent"))]
    for event in recorded:
        event.get("Spark Properties", {}).update({"spark.master": "yarn", **settings})
        if "Executor Info" in event:
            event["Executor ID"] = "1"
    (log := directory / "log").write_text("".join(f"{json.dumps(event)}\n" for event in recorded))
    return obsdk.load(log)


@pytest.mark.parametrize(("most", "needed"), [(None, 4), (4, 4), (3, 2)])
def test_slots_come_in_whole_executors_and_within_the_bound(tmp_path, most, needed):
    (plan,) = obsdk_diagnose.scale(running(tmp_path, {}), max_parallelism=most).applications
    assert plan.operators[0].needed == needed


@pytest.mark.parametrize(
    ("settings", "why"),
    [
        ({}, "not submitted with scaling on"),
        ({"spark.master": "local[2]"}, "local mode has no executors"),
        ({"spark.obsdk.scale.fault": "dynamic allocation would undo each change"}, "dynamic allocation"),
        ({REQUESTS: "{}"}, "not submitted with scaling on"),
        ({REQUESTS: "{}/obsdk-scale-gone"}, "run obsdk on its host as its user"),
        ({REQUESTS: "{}/obsdk-scale-1"}, "has not answered"),
    ],
)
def test_a_job_that_cannot_be_asked_is_told_why_and_no_request_is_left(tmp_path, monkeypatch, settings, why):
    monkeypatch.setattr("obsdk_spark.scaler._SILENCE_S", 0)
    (tmp_path / "obsdk-scale-1").mkdir()
    (app,) = running(tmp_path, {name: value.format(tmp_path) for name, value in settings.items()}).applications
    with pytest.raises(obsdk.InputError, match=f"was not rescaled: .*{why}"):
        app.scaler.rescale({"stream:orders": 4})
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["log", "obsdk-scale-1"]


class Idler:
    """The growing log of queries on two executors of one slot. Each batch is four tasks of a second."""

    def __init__(self, log, trigger_s, queries):
        self.log, self.trigger_s, self.queries = log, trigger_s, queries
        self.now = self.next_batch = 1_800_000_000
        self.slots, self.batches, self.requests = 2, 0, []
        self.add("SparkListenerApplicationStart", {"App Name": "idler", "App ID": "app", "Timestamp": self.now * 1000})
        for id in "01":
            self.executor("Added", id)
        self.sleep(7.9 * trigger_s)

    def add(self, event, fields):
        with self.log.open("a") as log:
            print(json.dumps({"Event": event, **fields}), file=log)

    def executor(self, change, id):
        fields = {"Timestamp": round(self.now * 1000) - 1, "Executor ID": id}
        self.add(f"SparkListenerExecutor{change}", fields | {"Executor Info": {"Host": "h", "Total Cores": 1}})

    def sleep(self, seconds):
        self.now += seconds
        while self.next_batch + 4 < self.now:
            for query in self.queries:
                self.run_batch(query, self.next_batch * 1000, 4000 // self.slots)
            self.next_batch += self.trigger_s

    def run_batch(self, query, start, ms):
        self.batches = id = self.batches + 1
        job = {"Job ID": id, "Stage IDs": [id], "Properties": {"sql.streaming.queryId": query}}
        self.add("SparkListenerJobStart", job)
        stage = {"Stage ID": id, "Number of Tasks": 4, "Submission Time": start, "Completion Time": start + ms}
        self.add("SparkListenerStageCompleted", {"Stage Info": stage})
        progress = {"id": query, "runId": query, "name": query, "batchId": id, "sources": [{"numInputRows": 400}]}
        progress["timestamp"] = datetime.fromtimestamp(start / 1000, UTC).isoformat()
        progress["durationMs"] = {"addBatch": ms, "triggerExecution": ms}
        self.add("org.apache.spark.sql.streaming.StreamingQueryListener$QueryProgressEvent", {"progress": progress})

    def rescale(self, parallelism):
        self.requests.append(parallelism)
        self.slots = parallelism["stream:orders"]
        self.executor("Removed" if self.slots == 1 else "Added", "1")


@pytest.mark.slow
def test_a_shrink_is_measured_however_long_the_trigger(tmp_path, monkeypatch):
    job = Idler(tmp_path / "log", 1800, ["orders"])
    clock = SimpleNamespace(sleep=job.sleep, time=lambda: job.now, monotonic=lambda: job.now)
    monkeypatch.setattr("obsdk_diagnose.streams._scale.time", clock)
    monkeypatch.setattr("obsdk_spark.scaler.Scaler.rescale", job.rescale)
    (plan,) = obsdk_diagnose.scale(job.log, apply=True).applications
    assert (plan.outcome, job.requests) == ("applied", [{"stream:orders": 1}])
    assert plan.measured_per_s == pytest.approx(400 / 4)


def test_queries_that_share_their_executors_may_grow_but_give_none_back(tmp_path):
    log = Idler(tmp_path / "log", 20, ["orders", "refunds"]).log
    for rate, needed in ((None, 2), (300, 4)):
        plans = obsdk_diagnose.scale(log, rate=rate).applications
        assert [plan.operators[0].needed for plan in plans] == [needed, needed]
