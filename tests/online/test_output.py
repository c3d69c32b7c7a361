"""The command's output: JSON, text, the live view, OTLP and the report."""

import json
import os
import pty
import select
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

import obsdk
import support
from obsdk_online import WindowExporter, _otlp, watch
from support import activities, jaeger
from support.activities import record, rounds

SECOND = 10**9


@pytest.fixture
def log(tmp_path):
    return activities.write(tmp_path / "job.jsonl", rounds(4, length=SECOND // 2, start=1_800_000_000 * SECOND))


@pytest.fixture
def backend():
    """A receiver that can be made to answer with a page, as a proxy in front of a dead backend does."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            page = b"" if server.up else b"<html>Down for maintenance</html>"
            if not page:
                server.bodies[self.path].append(body)
            self.send_response(200)
            self.send_header("Content-Type", "text/html" if page else "application/x-protobuf")
            self.send_header("Content-Length", str(len(page)))
            self.end_headers()
            self.wfile.write(page)

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.up, server.bodies = True, {"/v1/traces": [], "/v1/metrics": []}
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()


def window_starts(backend):
    requests = map(ExportTraceServiceRequest.FromString, backend.bodies["/v1/traces"])
    spans = [span for request in requests for span in request.resource_spans[0].scope_spans[0].spans]
    return [span.start_time_unix_nano for span in spans if span.name == "window"]


@pytest.mark.slow
@pytest.mark.parametrize("options", [["--once"], []])
def test_json_lines_from_standard_input(log, options):
    text = "\ufeff" + log.read_text().replace("\n", "\r\n\n") + "not a record\n"
    done = support.cli("watch", "-", "--window", "1s", "--json", *options, input=text)
    first, second = map(json.loads, done.stdout.splitlines())
    assert (first["start_ns"], first["end_ns"]) == (1_800_000_000 * SECOND, second["start_ns"])
    assert second["by_operator"] == pytest.approx({"heavy": 0.9, "light": 0})
    assert second["by_channel"].keys() == {"w1>w0", "w1>w2"}
    assert second["violations"] == []
    assert "line 65" in done.stdout + done.stderr


@pytest.mark.slow
def test_the_live_view_redraws_and_escapes_names(tmp_path):
    path = activities.write(tmp_path / "log", [record("io", "A", 0, 30 * SECOND, "evil\x1b[31m\nname")])
    terminal, child = pty.openpty()
    command = [support.OBSDK, "watch", path]
    process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=child, env=os.environ | {"TERM": "xterm"})
    try:
        shown = b""
        while shown.count(b"\x1b[H\x1b[J") < 2 and select.select([terminal], [], [], 120)[0]:
            shown += os.read(terminal, 1 << 16)
        process.terminate()
        assert process.wait(120) == 0
    finally:
        process.kill()
        os.close(terminal)
        os.close(child)
    assert r"bottleneck: operator evil\x1b[31m\nname, 100%" in shown.decode()
    assert "█" * 24 in shown.decode()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"window": "10"}, "no duration"),
        ({"window": "0s"}, "out of range"),
        ({"slide": "1h"}, "longer than the window"),
        ({"window": "checkpoint", "slide": "1s"}, "fixed length"),
        ({"window": [(5, 9), (1, 4)]}, "sort windows"),
        ({"source": "absent"}, "no such file"),
        ({"source": __file__}, "not a log"),
        ({"source": "kafka:///no-broker"}, "TOPIC"),
    ],
)
def test_bad_usage_is_explained(log, options, message):
    with pytest.raises(obsdk.InputError, match=message):
        list(watch(**{"source": log, "once": True} | options))


@pytest.mark.slow
def test_spans_and_gauges_arrive(log, backend):
    done = support.cli("watch", log, "--once", "--window", "1s", "--endpoint", backend.url)
    assert "bottleneck: operator heavy, 90%, mostly on worker w1" in done.stdout
    assert window_starts(backend) == [1_800_000_000 * SECOND, 1_800_000_001 * SECOND]
    requests = map(ExportMetricsServiceRequest.FromString, backend.bodies["/v1/metrics"])
    points = [
        point
        for request in requests
        for metric in request.resource_metrics[0].scope_metrics[0].metrics
        if metric.name == "obsdk.bottleneck.participation"
        for point in metric.gauge.data_points
    ]
    assert [point.as_double for point in points] == pytest.approx([0.9, 0.9])
    assert {each.key: each.value.string_value for each in points[0].attributes}["obsdk.name"] == "heavy"


def test_a_backend_that_is_down_costs_a_bounded_buffer_and_counted_drops(backend, monkeypatch):
    monkeypatch.setattr(_otlp, "_RETRY_S", 0.02)
    windows = activities.windows_of(rounds(10, start=1000), 1000)
    backend.up = False
    with WindowExporter(endpoint=backend.url, buffer=3) as export:
        for window in windows:
            export.send(window)
        assert not export.flush()
        assert (export.dropped, export.settled) == (7, 0)
        backend.up = True
        support.wait_for(export.flush, "the retry")
    assert (export.delivered, export.dropped, export.problem) == (3, 7, None)
    assert window_starts(backend) == [8000, 9000, 10_000]


@pytest.mark.slow
def test_progress_is_not_saved_past_what_was_exported(log, backend, tmp_path):
    def run():
        with WindowExporter(endpoint=backend.url) as export:
            return len(list(watch(log, "1s", once=True, lateness=0, state=tmp_path / "state", export=export)))

    backend.up = False
    assert run() == 2
    backend.up = True
    assert (run(), run()) == (2, 0)


def test_analyze_names_the_bottleneck_of_an_activity_log(log):
    trace = obsdk.load(log)
    (finding,) = trace.analyze().applications[0].findings
    assert (finding.kind, finding.details["name"], finding.details["worker"]) == ("bottleneck", "heavy", "w1")
    assert "Participation over time" in trace.html()


def test_a_finished_flink_job_is_estimated_from_its_totals(shared):
    windows = list(watch(shared / "flink" / "2.3-stream", "5s", once=True))
    assert windows[1].estimated
    assert "averaged" in [gap.code for gap in windows[0].gaps]
    (app,) = obsdk.load(shared / "flink" / "2.3-stream").analyze().applications
    assert windows[1].bottleneck.name == next(f.stage_name for f in app.findings if f.kind == "backpressure")


@pytest.mark.live
def test_a_real_jaeger_gets_a_trace_for_each_window(log):
    with jaeger.running() as server:
        done = support.cli("watch", log, "--once", "--window", "1s", "--json", "--endpoint", server.endpoint)
        window = json.loads(done.stdout.splitlines()[0])
        with obsdk.OtlpClient(file=os.devnull) as client:
            (trace,) = client.send_spans([obsdk.OtlpSpan(window["id"], "", "", 0, 0)], service="").trace_ids
        spans = {span["operationName"]: span for span in server.spans(trace)}
    assert spans["window"]["attributes"]["obsdk.bottleneck.name"] == "heavy"
    assert spans["operator heavy"]["duration"] == 900_000
    assert "metric points did not arrive" in done.stderr
