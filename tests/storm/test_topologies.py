"""Planted causes in real topologies: as recorded, and run afresh."""

import subprocess

import pytest

import obsdk
from support import ROOT, cli, storm


def runs(start, name, mark):
    @pytest.fixture(
        scope="module",
        params=[
            "recorded",
            pytest.param(storm.NEWEST, marks=mark),
            pytest.param(storm.OLDEST, marks=pytest.mark.extended),
        ],
        name=name,
    )
    def fixture(request, tmp_path_factory):
        if request.param == "recorded":
            return storm.RECORDINGS / name
        return start(tmp_path_factory.mktemp(name), request.param)

    return fixture


local_run = runs(storm.local, "local", pytest.mark.live)
flood_run = runs(storm.flood, "flood", pytest.mark.live)
distributed_run = runs(storm.distributed, "distributed", pytest.mark.extended)


@pytest.fixture(scope="module")
def apps(local):
    trace = obsdk.load(local / "capture")
    trace.analyze()
    return {app.name: app for app in trace.applications}


def findings(app):
    """Without those that are true of a busy machine or a young JVM, whatever the topology does."""
    return [finding for finding in app.findings if finding.kind not in ("cpu_contention", "warm_up")]


def causes(app):
    return [(finding.kind, finding.stage_name) for finding in findings(app)]


def total(app, component, column):
    return app.sql(f"select sum({column}) from storm_reading where component = ?", component)[0][0]


@pytest.mark.slow
def test_each_topology_of_one_jvm_is_an_application_with_no_gap(apps):
    assert sorted(apps) == sorted(storm.VARIANTS)
    assert {(app.framework, app.streaming, app.status) for app in apps.values()} == {("storm", True, "cancelled")}
    assert [gap for app in apps.values() for gap in app.gaps] == []


def test_the_slow_bolt_is_at_capacity_and_tuples_wait_for_it(apps):
    assert causes(apps["slow"]) == [("backpressure", "Slow"), ("queue_wait", "Slow")]
    capacity, queue = findings(apps["slow"])
    # 100 tuples a second of 25 ms each keep 2.5 executors busy, and a sleep only ever overshoots.
    latency_s = capacity.details["busy_ratio"] / capacity.details["per_s"]
    assert 0.02 <= latency_s < 0.25
    assert 60 < capacity.details["input_per_s"] < 200
    busy_executors = 100 * latency_s
    assert 0.7 * busy_executors < capacity.details["needed"] < 3 * busy_executors
    assert f"give Slow {capacity.details['needed']} executors" in capacity.advice
    assert queue.details["wait_s"] > 3


def test_the_recorded_run_needs_the_four_executors_that_cure_it():
    trace = obsdk.load(storm.RECORDINGS / "local" / "capture")
    (slow,) = [app for app in trace.applications if app.name == "slow"]
    slow.analyze()
    details = findings(slow)[0].details
    assert (details["needed"], details["input_per_s"]) == (4, pytest.approx(100, rel=0.05))


def test_the_advised_four_executors_cure_it(apps):
    assert causes(apps["fixed"]) == []
    assert total(apps["fixed"], "Source", "acked") == 1000


def test_demand_is_unknown_when_the_spout_is_held_back(apps):
    top = findings(apps["throttled"])[0]
    assert (top.kind, top.stage_name, top.details["input_per_s"]) == ("backpressure", "Slow", None)
    assert "how many tuples would arrive is unknown" in top.advice


def test_a_hot_key_is_not_met_with_more_executors(apps):
    assert causes(apps["skewed"]) == [("skew", "Slow"), ("backpressure", "Slow"), ("queue_wait", "Slow")]
    assert findings(apps["skewed"])[0].details["share_of_records"] == 1
    assert (findings(apps["skewed"])[1].details["limit"], findings(apps["skewed"])[1].details["needed"]) == (
        "skew",
        None,
    )
    assert "partialKeyGrouping" in findings(apps["skewed"])[0].advice


def test_failed_tuples_are_told_from_those_that_timed_out(apps):
    assert causes(apps["failing"]) == [("failed_tuples", "Parse")]
    assert findings(apps["failing"])[0].details["tuples"] == 100
    assert ("timed_out_tuples", "Store") in causes(apps["dropping"])
    assert total(apps["dropping"], "Source", "timed_out") >= 100
    assert total(apps["dropping"], "Source", "failed") == total(apps["failing"], "Source", "timed_out") == 0


def test_a_healthy_topology_has_no_finding(apps):
    assert causes(apps["healthy"]) == []
    assert {"bolt capacity", "queue wait", "worker restarts"} <= set(apps["healthy"].checked)


@pytest.mark.parametrize("name", ["healthy", "fixed", "failing"])
def test_counts_equal_those_of_the_topology_itself(local, apps, name):
    own, app = storm.own_counts(local), apps[name]
    for bolt in ("Parse", "Slow", "Store"):
        assert total(app, bolt, "executed") == own[name, bolt, "executed"]
    for count in ("emitted", "acked", "failed"):
        assert total(app, "Source", count) == own.get((name, "Source", count), 0)


def test_a_flood_is_sampled_says_so_and_keeps_exact_failures(flood):
    (app,) = obsdk.load(flood / "capture").applications
    app.analyze()
    own = storm.own_counts(flood)
    assert app.sql("select bool_or(sampled) from storm_reading") == [(True,)]
    assert sum("tasks were sampled" in note for note in app.notes) == 1
    assert total(app, "Parse", "failed") == total(app, "Source", "failed") == own["flood", "Source", "failed"] == 10_000
    # Storm counts one tuple of each 20. Where it must also tell streams apart, that errs by about 1% here.
    for component, count in ("Source", "emitted"), ("Source", "acked"), ("Parse", "executed"), ("Store", "executed"):
        assert total(app, component, count) == pytest.approx(own["flood", component, count], rel=0.06)
    assert ("failed_tuples", "Parse") in causes(app)


@pytest.mark.extended
def test_a_flood_is_counted_exactly_on_request(tmp_path):
    storm.local(tmp_path, variants=["flood"], jvm=["-Dobsdk.storm.exact=true"])
    (app,), own = obsdk.load(tmp_path / "capture").applications, storm.own_counts(tmp_path)
    assert app.sql("select bool_or(sampled) from storm_reading") == [(False,)]
    for component, count in ("Source", "emitted"), ("Source", "acked"), ("Parse", "executed"), ("Store", "executed"):
        assert total(app, component, count) == own["flood", component, count]


@pytest.mark.extended
def test_a_sampled_bolt_at_capacity_is_found(tmp_path):
    (app,) = obsdk.load(storm.local(tmp_path, variants=["swamped"]) / "capture").applications
    app.analyze()
    assert app.sql("select bool_or(sampled) from storm_reading where component = 'Slow'") == [(True,)]
    capacity = findings(app)[0]
    assert (capacity.kind, capacity.stage_name) == ("backpressure", "Slow")
    assert 0.00009 <= capacity.details["busy_ratio"] / capacity.details["per_s"] < 0.0004
    assert capacity.details["needed"] >= 2


def test_quiet_tasks_are_not_sampled(apps):
    assert {app.sql("select bool_or(sampled) from storm_reading")[0][0] for app in apps.values()} == {False}


def test_executors_and_tasks_equal_those_of_nimbus(local, apps):
    own = storm.own_counts(local)
    for name, app in apps.items():
        seen = app.sql(
            """select stage.key, count(distinct task.attributes->>'storm.executor'), count(*)
               from span task join span stage on stage.id = task.parent_id where task.kind = 'task' group by 1"""
        )
        components = {component for topology, component, _ in own if topology == name}
        assert sorted(seen) == sorted((c, own[name, c, "executors"], own[name, c, "tasks"]) for c in components)


def test_streams_are_pipelined_edges(apps):
    assert apps["slow"].sql("from edge order by 1") == [
        ("stage:Parse", "stage:Slow", "pipelined"),
        ("stage:Slow", "stage:Store", "pipelined"),
        ("stage:Source", "stage:Parse", "pipelined"),
    ]
    assert apps["slow"].sql("select stream, grouping, fields from storm_stream where to_id = 'stage:Slow'") == [
        ("default", "fields", "key")
    ]


def test_each_task_is_on_the_thread_that_storm_named_for_its_executor(apps):
    rows = apps["fixed"].sql(
        """select replace(parent_id, 'stage:', ''), attributes->>'storm.executor', thread.name, os_tid
           from span join thread on thread.id = thread_id where kind = 'task'"""
    )
    assert len(rows) == 9
    assert all(f"-{component}-executor[{first}, " in thread for component, first, thread, _ in rows)
    assert len({os_tid for *_, os_tid in rows} - {None}) == 8  # Parse's two tasks share one.


@pytest.mark.parametrize("parts", [["capture"], ["logs/worker.log*"], ["capture", "logs/[wsn]*.log*"]])
def test_worker_restarts_have_their_cause(distributed, parts):
    trace = obsdk.load([path for part in parts for path in distributed.glob(part)])
    (report,) = trace.analyze().applications
    (restart,) = [finding for finding in report.findings if finding.kind == "restart"]
    assert (restart.stage_name, restart.details["restarts"]) == ("Parse", 2)
    assert restart.details["error"] == "java.lang.IllegalStateException: planted crash"
    assert restart.details["down_s"] > 2
    (app,) = trace.applications
    assert app.sql("select lost from process where role = 'worker' order by start_ns") == [(True,), (True,), (False,)]
    assert app.sql("select attempt, status from span where name = 'Parse 1' order by 1") == [
        (0, "failed"),
        (1, "failed"),
        (2, "cancelled"),
    ]


def test_a_supervisors_log_alone_shows_the_restarts(distributed):
    (report,) = obsdk.load(distributed.glob("logs/supervisor.log*")).analyze().applications
    assert [(finding.kind, finding.details["restarts"]) for finding in report.findings] == [("restart", 2)]
    assert "exit code" in report.findings[0].evidence


def test_a_worker_gets_the_hook_and_the_reporter_and_keeps_the_clusters_own(distributed):
    (app,) = obsdk.load(distributed / "capture").applications
    assert app.sql("select count(*) > 0, count(*) = count(queued) from storm_reading") == [(True, True)]
    (log,) = distributed.glob("logs/worker.log*")
    assert storm.text(log).count("reporter class: org.apache.storm.metrics2.reporters.JmxStormReporter") == 3


@pytest.mark.extended
def test_the_example(tmp_path):
    storm.require_namespaces()
    subprocess.run([ROOT / "examples" / "storm" / "run", tmp_path], env=storm.environment(), check=True, timeout=800)
    assert "Bolt Slow, which is at capacity" in cli("analyze", tmp_path).stdout
