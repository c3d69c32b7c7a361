"""A healthy control gives no finding, and a model that agrees with what Kafka says of itself."""

import pytest

TEXT = ("server.log", "clients.log", "connect.log")


@pytest.mark.slow
@pytest.mark.parametrize("sources", [(), TEXT, ("server.log",)])
def test_nothing_is_found(healthy, sources):
    app = healthy.load(*sources)
    # A busy test machine really does starve the tasks and the broker.
    machine = ("cpu_contention",) if healthy.recorded else ("cpu_contention", "request_time", "lag", "straggler")
    assert [finding for finding in app.findings if finding.kind not in machine] == []
    if healthy.recorded:
        assert {gap.code for gap in app.gaps} <= {"text_time_zone"}
        assert "rebalances" in app.checked


def test_everything_was_checked(recorded):
    checked = {"rebalances", "lag", "hot partitions", "state restores", "task failures", "request time"}
    assert checked <= set(recorded("healthy-4").load().checked)


@pytest.mark.parametrize("sources", [(), TEXT])
def test_owners_are_those_that_the_broker_describes(healthy, sources):
    for protocol in healthy.protocols:
        group = f"healthy-{protocol}"
        owners = healthy.load(*sources).sql(
            "select topic || '-' || partition, arg_max(member, start_ns) from kafka_ownership where group_id = ? and "
            "start_ns < (select min(time_ns) from kafka_rebalance_cause where group_id = $1 and reason = 'left') "
            "group by all",
            group,
        )
        assert dict(owners) == {key: value for key, value in healthy.facts[group].items() if key.startswith(group)}


def test_streams_tasks_are_on_the_threads_that_streams_names(healthy):
    placed = healthy.load().sql(
        "select s.key, t.name from span s join thread t on t.id = s.thread_id where kind = 'task' and os_tid > 0"
    )
    applications = [facts for group, facts in healthy.facts.items() if group.startswith("counting")]
    assert len(applications) == len(healthy.protocols)
    for facts in applications:
        assert {(task, facts[task]) for task in ("0_0", "0_1")} <= set(placed)


def test_connector_tasks_are_those_that_the_worker_lists(healthy):
    tasks = healthy.load().sql(
        """select distinct s.key, t.name from span s join thread t on t.id = s.thread_id
        where attributes->>'$."kafka.connect.direction"' is not null"""
    )
    assert dict(tasks) == {task: f"task-thread-{task}" for task in healthy.facts["archive"] | healthy.facts["clock"]}
