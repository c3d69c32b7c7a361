"""Each planted cause is found, with Kafka's own figures. Recordings are held to them more tightly than live runs."""

import pytest

TEXT = ("server.log", "clients.log", "connect.log")


def near(run, expected, *, live):
    return pytest.approx(expected, rel=0.05) if run.recorded else pytest.approx(expected, abs=live)


@pytest.mark.slow
@pytest.mark.parametrize("sources", [(), TEXT, ("clients.log",)])
def test_a_consumer_that_overruns_its_poll_interval(planted, sources):
    for protocol in planted.protocols:
        group = f"billing-{protocol}"
        finding = planted.finding("rebalance", *sources, group=group, reason="poll_timeout")
        assert finding.details["member"] == f"slow-{protocol}"
        assert finding.details["events"] == near(planted, int(planted.facts[group]["losses"]), live=2)
        assert finding.details["max_poll_interval_ms"] == 3000
        assert finding.details["longest_poll_gap_s"] >= 4.5
        assert finding.details["stopped_s"] > 0
        assert "max.poll.interval.ms from 3000" in finding.advice
        assert int(finding.fixes[0].settings["max.poll.interval.ms"]) >= 2 * 4500


def test_a_brokers_log_alone_names_the_reason_but_not_the_cost(planted):
    reasons = {"classic": "poll_timeout", "consumer": "left_and_returned"}
    for protocol in planted.protocols:
        finding = planted.finding("rebalance", "server.log", group=f"billing-{protocol}", reason=reasons[protocol])
        assert finding.details["setting"] == "max.poll.interval.ms"
        assert finding.details["stopped_s"] is finding.upper_bound_s is None


def test_sessions_that_expire_and_members_that_restart(planted):
    for protocol in planted.protocols:
        expired = planted.finding("rebalance", group=f"vanishing-{protocol}", reason="session_timeout")
        assert expired.details["member"] == f"vanishing-{protocol}-visitor"
        assert expired.details["events"] == near(planted, 2, live=2)
        # Of four visits, the last has no successor.
        assert planted.finding("rebalance", group=f"restarting-{protocol}", reason="left").details["events"] == 3


def test_two_members_with_one_instance_id(planted):
    assert planted.finding("rebalance", group="twins", reason="duplicate_instance").details["member"] == "twins-first"


@pytest.mark.parametrize("sources", [(), ("clients.log",)])
def test_rebalances_and_stops_agree_with_the_consumers_own_count(planted, sources):
    for protocol in planted.protocols:
        facts = planted.facts[group := f"restarting-{protocol}"]
        ((count, stopped_ms),) = planted.load(*sources).sql(
            "select count(*), sum(stopped_ns) / 1e6 from kafka_rebalance join span on id = span_id "
            "where group_id = ? and start_ns < (select max(end_ns) from kafka_ownership where group_id = $1)",
            group,
        )
        assert count == near(planted, float(facts["steady-rebalances"]), live=4)
        assert stopped_ms == near(planted, int(facts["unread-ms"]), live=max(3000, int(facts["unread-ms"]) / 2))


def test_growing_lag_on_a_hot_partition(planted):
    lag = planted.finding("lag", name="lagging")
    assert (lag.details["backlog_at"], lag.details["limit"]) == ("lagging.clicks-2", "skew")
    # The last reading precedes the broker's answer by some seconds.
    true_lag = int(planted.facts["lagging"]["lag"])
    assert (
        true_lag / (1.3 if planted.recorded else 4)
        < lag.details["backlog"]
        < true_lag * (1.2 if planted.recorded else 2)
    )
    assert "more consumers" in lag.no_help
    hot = planted.finding("hot_partition", topic="lagging.clicks")
    assert (hot.details["partition"], hot.details["share"]) == (2, pytest.approx(0.85, abs=0.08))
    if planted.recorded:
        assert 25 < 0.85 * lag.throughput.actual_per_s <= 51
        end = "select max(end_offset) from kafka_log_end where topic = 'lagging.clicks' and partition = 2"
        assert planted.load().sql(end) == [(int(planted.facts["lagging"]["end"]),)]


def test_lag_comes_through_jmx_and_through_the_reporter(planted):
    """The second member has the reporter in place of JMX."""
    members = planted.load().sql("select distinct member from kafka_lag where group_id = 'lagging' order by 1")
    assert members == [("lagging-first",), ("lagging-second",)]


@pytest.mark.parametrize("sources", [(), TEXT])
def test_a_slow_restore(planted, sources):
    finding = planted.finding("restore", *sources, group="restoring")
    assert (finding.details["store"], finding.details["origin"]) == ("totals", "in_memory")
    restores = planted.load(*sources).sql(
        "select r.records, task.kind from kafka_restore r join span s on s.id = r.span_id "
        "join span task on task.id = s.parent_id where group_id = 'restoring' and s.status = 'succeeded'"
    )
    assert sum(records for records, _ in restores) == int(planted.facts["restoring"]["restored"])
    assert {kind for _, kind in restores} == {"task"}
    assert finding.details["longest_s"] >= 7


@pytest.mark.parametrize("sources", [(), TEXT])
def test_a_connector_task_and_a_streams_task_that_die(planted, sources):
    assert planted.facts["broken"] == {"broken-0": "FAILED"}
    connector = planted.finding("failure", *sources, group="connect-broken")
    assert connector.details["failed"] == ["broken-0"]
    assert connector.details["error"] == "java.lang.IllegalStateException: the table is missing"
    assert planted.finding("failure", *sources, group="crashing")


def test_the_exception_that_killed_a_streams_task(planted):
    streams = planted.finding("failure", *TEXT, group="crashing")
    assert streams.details["failed"] == ["task 0_0"]
    assert streams.details["error"] == "java.lang.ArithmeticException: no such currency"


def test_a_slow_sink(planted):
    assert "tasks.max" in (lag := planted.finding("lag", name="connect-archive")).advice
    assert (lag.details["limit"], lag.details["needed"]) == ("partitions", None)


def test_findings_name_their_group_and_topic(recorded):
    app = recorded("planted-4").load()
    topics = dict(app.sql("select group_id, min(topic) from kafka_ownership group by all"))
    for finding in (f for f in app.findings if f.kind not in ("request_time", "cpu_contention")):
        group = finding.operator.name
        assert all(name in finding.summary + finding.evidence for name in (f"group {group}", topics[group]))


def test_a_quota_is_found_alike_by_metrics_and_by_the_request_log(planted):
    sampled = planted.finding("request_time", request="Produce", phase="throttle")
    logged = planted.finding("request_time", "server.log-requests", request="Produce", phase="throttle")
    assert sampled.details["total_s"] == near(planted, logged.details["total_s"], live=10)
    total = "select sum(requests), sum(local_ns) / 1e9 from kafka_request where request = 'Produce'"
    (sampled_count, sampled_s), (logged_count, logged_s) = (
        planted.load(*sources).sql(total)[0] for sources in ((), ("server.log-requests",))
    )
    assert sampled_count == near(planted, logged_count, live=logged_count / 2)
    if planted.recorded:
        # The metrics round each request to a millisecond.
        assert sampled_s == pytest.approx(logged_s, abs=logged_count * 0.0005)


def test_nothing_else_is_found_and_all_wording_is_known(recorded):
    for name, findings in (("planted-4", 14), ("planted-3", 11)):
        run = recorded(name)
        own = [f for f in run.load().findings if f.kind != "cpu_contention" and f.details.get("phase") != "local"]
        assert len(own) == findings
        assert not run.load().gaps
        assert [gap.code for gap in run.load(*TEXT).gaps] == ["text_time_zone"]
