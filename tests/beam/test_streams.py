"""Endless Beam pipelines on a real Flink cluster."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import obsdk
import obsdk_diagnose
import support
from support import beam, flink, scaled_flink

pytestmark = [pytest.mark.live, pytest.mark.extended]

ARRIVING, EACH = 320, 100
PIPELINES = {
    "fused": f"fused:{ARRIVING}:--parallelism=1",
    "split": f"fused:{ARRIVING}:--parallelism=1:--maxParallelism=12",
    "spread": f"spread:{ARRIVING}:--parallelism=1",
}


@pytest.fixture(scope="module")
def jobs(tmp_path_factory):
    support.require("mvn", "apt-get install maven")
    directory = tmp_path_factory.mktemp("streams")
    jar = beam.flink_jar(Path(__file__).with_name("Clicks.java"), directory / "clicks.jar")
    # Each job loads Beam's classes anew.
    room = {"taskmanager.memory.jvm-metaspace.size": "600m", "taskmanager.memory.process.size": "2500m"}
    with scaled_flink.cluster(directory, flink.OLDEST, 16, **room) as cluster:
        cluster.run("-d", str(jar), *(f"{name}:{pipeline}" for name, pipeline in PIPELINES.items()))
        started = scaled_flink.named(cluster, PIPELINES)
        for job in started.values():
            support.wait_for(lambda job=job: job.get("/checkpoints")["counts"]["completed"] > 5, "checkpoints")
        yield started


def applied(job):
    return obsdk_diagnose.scale(job.source, apply=True)


def test_the_slow_stage_is_found_and_priced_under_its_transforms_names(jobs):
    trace = obsdk.load(jobs["fused"].cluster.url)
    findings = {app.name: app.findings[0] for app in trace.analyze().applications}
    assert findings["fused"].stage_name == "Clicks -> Parse -> Slow -> Window -> Total"
    assert findings["spread"].stage_name == "Spread -> Slow -> Window -> Total"
    for name, finding in findings.items():
        assert finding.details["input_per_s"] == pytest.approx(ARRIVING, rel=0.1)
        assert f"--parallelism={finding.details['needed']}" in finding.advice
        prediction = obsdk_diagnose.what_if(trace, parallelism={"Slow": 4}, application=name)
        assert prediction.predicted_per_s == pytest.approx(4 * EACH, rel=0.15)


def test_a_source_that_was_split_for_one_subtask_is_not_grown_in_place(jobs):
    with pytest.raises(obsdk.InputError, match=r"nothing was changed.*split its source for 1 subtask"):
        applied(jobs["fused"])
    assert set(jobs["fused"].parallelism().values()) == {1}


def test_one_step_reaches_the_input(jobs):
    growing = jobs["split"], jobs["spread"]
    with ThreadPoolExecutor() as threads:
        plans = [plan.applications[0] for plan in threads.map(applied, growing)]
    print(*plans, sep="\n")
    for job, plan in zip(growing, plans, strict=True):
        (step,) = plan.steps
        assert (plan.outcome, ["Slow" in stage for stage in step.parallelism]) == ("applied", [True])
        assert ARRIVING < step.measured_per_s == pytest.approx(step.predicted_per_s, rel=0.15)
        assert job.get("/exceptions")["exceptionHistory"]["entries"] == []
