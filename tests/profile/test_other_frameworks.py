"""`obsdk run --profile` on real Storm, Hadoop, Kafka and Beam, whose examples each plant a method in one place."""

import subprocess

import pytest

import obsdk
import obsdk_profile
from support import OBSDK, ROOT, beam, kafka_runs, storm

pytestmark = pytest.mark.extended
JFR = ["--profile-interval", "5"]
WALL = ["--profile-interval", "20", "--profile-events", "wall"]


def run(directory, options):
    return [OBSDK, "run", "-o", str(directory / "capture"), *options, "--"]


def assert_lands_on(directory, method, application=None, share=0.99, **place):
    trace = obsdk.load(directory / "capture")
    planted, own = (
        sum(
            m.total
            for m in obsdk_profile.profile(trace, application=application, idle=True, **part).methods()
            if m.name == method
        )
        for part in ({}, place)
    )
    print(f"{method}: {own} of {planted} samples on {place}")
    assert planted >= 20
    assert own >= share * planted


@pytest.mark.parametrize(
    ("options", "variant", "method", "component"),
    [(JFR, "swamped", "Orders$Step.spin", "Slow"), (WALL, "slow", "org.apache.storm.utils.Utils.sleep", "Slow")],
    ids=["jfr", "wall"],
)
def test_storm(options, variant, method, component, tmp_path):
    storm.local(tmp_path, variants=[variant], run_options=options)
    assert_lands_on(tmp_path, method, variant, stage=component)


@pytest.mark.parametrize(
    ("options", "cause", "method", "stage"),
    [(JFR, "spill", "CountKeys$Keys.map", "map"), (WALL, "skew", "CountKeys$Count.reduce", "reduce")],
    ids=["jfr", "wall"],
)
def test_hadoop(options, cause, method, stage, tmp_path):
    storm.require_namespaces()
    job = [*run(tmp_path, options), "hadoop", "jar", "job.jar", "data", "keys", cause]
    storm.run_to_end([ROOT / "examples" / "hadoop" / "cluster", tmp_path / "work", *job], 800, env=storm.environment())
    assert_lands_on(tmp_path, method, stage=stage)


def test_kafka_connect(tmp_path):
    connectors = {"archive": kafka_runs.sink(2, millis=200), "quick": kafka_runs.sink(1, millis=0)}
    kafka_runs.run(tmp_path, ["healthy-classic"], connectors, prefix=run(tmp_path, WALL))
    trace = obsdk.load(tmp_path / "capture")
    slow, quick = (
        {m.name: m.total for m in obsdk_profile.profile(trace, stage=f"connect-{name}/tasks").methods()}
        for name in connectors
    )
    assert slow["Sink$Writer.put"] > 10 * quick.get("Sink$Writer.put", 0)
    # Connect names each task's thread after its connector.
    places = trace.query(
        """select distinct regexp_extract(thread_name, 'task-thread-(.*)-', 1) as connector, span.key
           from sample join stack on stack.id = stack_id left join span on span.id = stage_span_id
           where list_contains(frames, 'Sink$Writer.put')"""
    )
    assert all(row["key"] == f"connect-{row['connector']}/tasks" for row in places)


@pytest.mark.parametrize("options", [JFR, WALL], ids=["jfr", "wall"])
def test_beams_direct_runner_whose_threads_log_nothing(options, tmp_path):
    job = ["java", *beam.SMALL_JVM, "-cp", beam.classpath(beam.EXAMPLE / "Prices.java"), "Prices"]
    subprocess.run([*run(tmp_path, options), *job], check=True)
    trace = obsdk.load(tmp_path / "capture")
    assert trace.query("from span join thread t on t.id = thread_id where kind = 'task' and os_tid is null") == []
    if options == WALL:
        # Its bundles' starts and ends are themselves sampled, every 20 ms.
        assert_lands_on(tmp_path, "Prices$LookUpPrice.process", share=0.9, operator="Slow")
