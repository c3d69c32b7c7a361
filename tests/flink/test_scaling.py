"""Rescaling real jobs, and what only a running cluster shows."""

import json
import time

import httpx
import pytest

import obsdk
import obsdk_diagnose
import support
from support import flink, scaled_flink
from support.watcher import watching

pytestmark = pytest.mark.live


@pytest.fixture(scope="module", params=[flink.NEWEST, pytest.param(flink.OLDEST, marks=pytest.mark.extended)])
def cluster(request, tmp_path_factory):
    support.require("javac", "apt-get install default-jdk-headless")
    settings = {"metrics.fetcher.update-interval": "1s"}
    with scaled_flink.cluster(tmp_path_factory.mktemp("scaling"), request.param, 16, **settings) as running:
        yield running


@pytest.fixture
def start(cluster):
    started = []

    def submit(**jobs):
        started.extend(scaled_flink.submit(cluster, jobs).values())
        return started

    yield submit
    for job in started:
        job.cancel()


def test_a_rescale_loses_no_record(start):
    (job,) = start(orders=("plain", 400, 1))
    support.wait_for(lambda: job.get("/checkpoints")["counts"]["completed"] and job.position(), "a checkpoint")
    (plan,) = support.cli_json("scale", job.source, "--apply", "--max-parallelism", 3)["applications"]
    assert (plan["outcome"], job.parallelism()["orders work"]) == ("applied", 3)
    assert plan["measured_per_s"] > plan["actual_per_s"]
    _, read = job.position()
    support.wait_for(lambda: any(int(whole) >= read for whole in job.gauges("whole")), "every record read so far")
    assert job.get("/exceptions")["exceptionHistory"]["entries"] == []


@pytest.mark.extended
def test_a_job_that_cannot_be_rescaled_safely_is_left_as_it_is(start):
    jobs = start(unsaved=("unsaved", 300, 1), wide=("plain", 5000, 1))
    for job, why in zip(sorted(jobs, key=lambda job: job.get()["name"]), ("without checkpoints", "slots"), strict=True):
        before = job.get("/resource-requirements")
        error = support.cli("scale", job.source, "--apply", expect=2).stderr
        assert "nothing was changed" in error and why in error
        assert job.get("/resource-requirements") == before


@pytest.mark.extended
def test_the_default_scheduler_refuses(tmp_path):
    with flink.cluster(tmp_path, settings={"taskmanager.numberOfTaskSlots": 8}) as cluster:
        (job,) = scaled_flink.submit(cluster, {"orders": ("plain", 300, 1)}).values()
        # A job that has only just started has no busy time yet, and is refused for that first.
        refusals = (support.cli("scale", job.source, "--apply", expect=2).stderr for _ in range(4))
        assert "jobmanager.scheduler: adaptive" in next(each for each in refusals if "try again" not in each)
        assert set(job.parallelism().values()) == {1}


@pytest.mark.extended
def test_an_idle_source_growing_state_and_a_shared_pool(start, cluster):
    start(idle=("idle", 20, 1), leaking=("leaking", 300, 1), pooled=("pooled", 300, 3), fine=("windowed", 20, 1))
    time.sleep(15)
    trace = obsdk.load(cluster.url)
    found = {app.name: app.findings for app in trace.analyze().applications if app.status == "running"}
    (stalled,), (growing,) = found["idle"], found["leaking"]
    assert (stalled.kind, stalled.details["source_name"], len(stalled.details["idle_subtasks"])) == (
        "stalled_watermark",
        "Source: Log",
        1,
    )
    # Each of 300 records a second is kept, and has about 230 characters.
    assert growing.details["bytes_per_s"] == pytest.approx(300 * 230, rel=0.3) and growing.details["fills_heap_s"]
    assert found["fine"] == []
    (pooled,) = [plan for plan in obsdk_diagnose.scale(trace).applications if plan.name == "pooled"]
    assert (pooled.changes, [o.limit for o in pooled.operators if o.limit]) == ({}, ["external"])


@pytest.mark.extended
def test_watch_scales_within_its_bounds_and_serves_metrics(start, tmp_path):
    (job,) = start(followed=("plain", 600, 1))
    port, spans = support.free_port(), tmp_path / "spans"
    options = "--window", "5s", "--scale", "--max-parallelism", 4, "--metrics-port", port, "--file", spans
    with watching(tmp_path / "watch", job.source, *options) as watcher:
        watcher.wait_for(lambda _: spans.exists() and "obsdk.scale.outcome" in spans.read_text(), "a decision")
        metrics = httpx.get(f"http://127.0.0.1:{port}/metrics").text.splitlines()
    (decision,) = [line for line in spans.read_text().splitlines() if "obsdk.scale.outcome" in line]
    assert json.dumps({"stringValue": "applied"}, separators=(",", ":")) in decision.replace(" ", "")
    assert job.parallelism()["followed work"] == 4
    (needed,) = [line for line in metrics if line.startswith("obsdk_stream_needed") and "followed work" in line]
    assert float(needed.split()[-1]) >= 6
    assert any(line.startswith("obsdk_stream_lag_seconds") for line in metrics)
