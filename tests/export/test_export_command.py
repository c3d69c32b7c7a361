"""`obsdk export` on the bundled recording of a real Spark run."""

import shutil

import pytest

import obsdk
from support import ROOT, cli, cli_json, jaeger, otlp
from support.tables import add_job, trace_of

DEMO = ROOT / "obsdk" / "demo" / "orders.zstd"


@pytest.mark.slow
def test_it_writes_a_file_and_exits_3_when_the_receiver_rejects_spans(tmp_path):
    with otlp.receiver(
        lambda call: (200, {}, b'{"partialSuccess":{"rejectedSpans":2,"errorMessage":"old"}}')
    ) as server:
        done = cli("export", DEMO, "--endpoint", server.url, "--file", tmp_path / "spans", expect=3)
    spans = otlp.spans(otlp.read_file(tmp_path / "spans"))
    summary = f"{len(spans) - 2:,} spans accepted, 2 rejected, 0 not delivered"
    assert done.stdout.splitlines() == [summary, f"trace {spans[0].trace}"]
    assert f"{server.url}/v1/traces: old" in done.stderr


def test_it_will_not_overwrite_its_source(tmp_path):
    log = shutil.copy(DEMO, tmp_path)
    assert "also a source" in cli("export", log, "--file", log, expect=2).stderr
    assert (tmp_path / DEMO.name).read_bytes() == DEMO.read_bytes()


@pytest.fixture(scope="module")
def real_jaeger():
    with jaeger.running() as server:
        yield server


@pytest.mark.live
@pytest.mark.parametrize("protocol", ["http/protobuf", "http/json", "grpc"])
def test_jaeger_gives_back_every_span_and_parent_once(real_jaeger, protocol):
    # A trace for each protocol, or one's spans would make up for another's.
    trace_id, orchestrator = protocol.encode().hex().ljust(32, "f"), "b7ad6b7169203331"
    endpoint = real_jaeger.grpc_endpoint if protocol == "grpc" else real_jaeger.endpoint
    environment = {"OTEL_EXPORTER_OTLP_TIMEOUT": "120000", "TRACEPARENT": f"00-{trace_id}-{orchestrator}-01"}
    for _ in range(2):
        result = cli_json("export", DEMO, "--endpoint", endpoint, "--protocol", protocol, env=environment)
    assert result["trace_ids"] == [trace_id]
    stored = real_jaeger.spans(trace_id)
    names = {span["spanID"]: span["attributes"]["obsdk.id"] for span in stored} | {orchestrator: None}
    trace = obsdk.load(DEMO)
    rows = trace.query("select id, parent_id, start_ns, end_ns from span order by id")
    assert len(stored) == len(rows) == result["accepted"] > 20
    stored.sort(key=lambda span: names[span["spanID"]])
    for span, row in zip(stored, rows, strict=True):
        assert (names[span["spanID"]], names[span["parent"]]) == (row["id"], row["parent_id"])
        if row["start_ns"] and row["end_ns"]:
            assert span["startTime"] * 1000 == row["start_ns"]
            assert span["duration"] * 1000 == row["end_ns"] - row["start_ns"]
    links = {(names[link], names[span["spanID"]]) for span in stored for link in span["links"]}
    assert links == {(edge["from_id"], edge["to_id"]) for edge in trace.query("select * from edge")} != set()
    assert trace.applications[0].name in real_jaeger.services()


@pytest.mark.live
def test_jaeger_holds_a_run_that_overflows_with_its_failure(real_jaeger, monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_TIMEOUT", "120000")
    trace = trace_of(lambda app: add_job(app, [[5] * 12_000], slots=2, failed=["task:0.0.7"]))
    result = trace.export(endpoint=real_jaeger.endpoint)
    traces = [real_jaeger.spans(trace_id) for trace_id in result.trace_ids]
    assert len(traces) == 2 and max(map(len, traces)) == 5000
    assert sum(map(len, traces)) == result.accepted
    for spans in traces:
        assert {span["parent"] for span in spans} <= {None, *(span["spanID"] for span in spans)}
    (failed,) = [span for span in traces[0] if span["attributes"].get("error")]
    assert failed["attributes"]["otel.status_description"] == "java.io.IOException: disk gone"
