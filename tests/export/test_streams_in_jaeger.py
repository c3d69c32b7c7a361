"""Recordings of real Kafka, Storm and Hadoop runs, sent to a real Jaeger and read back."""

from collections import Counter

import pytest

import obsdk
from support import hadoop, jaeger, kafka_runs, storm

pytestmark = pytest.mark.live


@pytest.fixture(scope="module")
def server():
    with jaeger.running() as running:
        yield running


def round_trip(server, *sources):
    """The trace and Jaeger's spans, once all are known to have arrived with their parents."""
    trace = obsdk.load(*sources)
    result = trace.export(endpoint=server.endpoint, all_tasks=True)
    spans = server.spans(*result.trace_ids)
    ids = {(span["traceID"], span["spanID"]) for span in spans}
    assert result.ok
    assert len(ids) == len(spans) == result.accepted
    assert all((span["traceID"], span["parent"]) in ids for span in spans if span["parent"])
    return trace, spans


def named(spans, start):
    return [span for span in spans if span["operationName"].startswith(start)]


def mentions(spans, text):
    return any(text in str(field["value"]) for span in spans for log in span["logs"] for field in log["fields"])


def test_kafkas_rebalances_restores_and_findings(server):
    trace, spans = round_trip(server, kafka_runs.RECORDINGS / "planted-4" / "capture")
    (app,) = trace.applications
    for kind in ("rebalance", "restore"):
        assert len(named(spans, f"{kind} ")) == app.sql("select count(*) from span where kind = ?", kind)[0][0] > 0
    assert mentions(spans, "max.poll.interval.ms")


def test_storms_tasks_counts_and_findings(server):
    _, spans = round_trip(server, storm.RECORDINGS / "local" / "capture")
    own = storm.own_counts(storm.RECORDINGS / "local")
    tasks = Counter(span["operationName"].partition(" ")[0] for span in spans if "storm.executor" in span["attributes"])
    for component in ("Source", "Parse", "Slow", "Store"):
        assert tasks[component] == sum(own[topology, component, "tasks"] for topology in storm.VARIANTS)
    assert own["healthy", "Store", "executed"] in {
        span["attributes"].get("obsdk.measure.executed") for span in named(spans, "Store ")
    }
    assert mentions(spans, "give Slow 4 executors")


def test_hadoops_attempts_errors_and_findings(server):
    job = hadoop.recorded("skew")
    _, spans = round_trip(server, job.history, job.capture)
    attempts = [span for span in spans if any(str(v).startswith("attempt_") for v in span["attributes"].values())]
    assert len(attempts) == job.counters["TOTAL_LAUNCHED_MAPS"] + job.counters["TOTAL_LAUNCHED_REDUCES"]
    assert sum(bool(span["attributes"].get("error")) for span in attempts) == job.counters["NUM_FAILED_MAPS"]
    assert mentions(spans, "salt the hot key")
