"""Gauges through an OpenTelemetry Collector's own receiver, as Prometheus would scrape them from it."""

import json
import re
import socket
import subprocess
import time

import httpx
import pytest

import support
from support import activities

pytestmark = pytest.mark.live
SECOND = 10**9


@pytest.fixture(scope="module")
def collector():
    """Jaeger 2 is a distribution of the Collector, with its OTLP receiver and its Prometheus exporter."""
    support.require("go", "install Go from https://go.dev/doc/install")
    import jaeger

    program = jaeger.program()
    at = {name: {"endpoint": f"127.0.0.1:{support.free_port()}"} for name in ("grpc", "http", "scrape")}
    pipelines = {"traces": ["nop"], "metrics": ["prometheus"]}
    config = {
        "receivers": {"otlp": {"protocols": {"grpc": at["grpc"], "http": at["http"]}}},
        "exporters": {"nop": None, "prometheus": at["scrape"] | {"add_metric_suffixes": False}},
        "service": {
            "pipelines": {name: {"receivers": ["otlp"], "exporters": to} for name, to in pipelines.items()},
            "telemetry": {"metrics": {"level": "none"}, "logs": {"level": "error"}},
        },
    }
    with subprocess.Popen([program, f"--config=yaml:{json.dumps(config)}"], stdin=subprocess.DEVNULL) as process:
        try:
            for place in at.values():
                support.wait_for(lambda place=place: listens(place["endpoint"]), "the Collector")
            yield {name: f"http://{place['endpoint']}" for name, place in at.items()}
        finally:
            process.kill()


def listens(endpoint):
    host, port = endpoint.split(":")
    with socket.create_connection((host, int(port)), timeout=5):
        return True


def scraped(url, application):
    """By metric, dimension and name."""
    found = {}
    text = httpx.get(f"{url}/metrics", trust_env=False, timeout=120).text
    for metric, label_text, value in re.findall(r"(?m)^(obsdk_\w+)\{(.*)\} (\S+)$", text):
        labels = dict(re.findall(r'(\w+)="(.*?)"', label_text))
        if labels["obsdk_application_id"] == application:
            found[metric, labels.get("obsdk_dimension"), labels.get("obsdk_name")] = float(value)
    return found


@pytest.mark.parametrize("protocol", ["http/protobuf", "http/json", "grpc"])
def test_the_last_windows_figures_can_be_scraped(collector, protocol, tmp_path):
    start = (int(time.time()) - 5) * SECOND
    rounds = activities.rounds(4, slow=lambda round: f"w{round // 2}", length=SECOND // 2, start=start)
    log = activities.write(tmp_path / f"{protocol.replace('/', '-')}.jsonl", rounds)
    endpoint = collector["grpc" if protocol == "grpc" else "http"]
    done = support.cli("watch", log, "--once", "--window=1s", "--json", "--endpoint", endpoint, "--protocol", protocol)
    assert done.stderr == ""
    *_, last = map(json.loads, done.stdout.splitlines())
    gauges = scraped(collector["scrape"], last["application"])
    for dimension in ("worker", "operator", "activity"):
        for name, share in last[f"by_{dimension}"].items():
            assert gauges["obsdk_participation", dimension, name] == pytest.approx(share)
    bottleneck = last["bottleneck"]
    place = bottleneck["kind"], bottleneck["name"]
    assert gauges["obsdk_bottleneck_participation", *place] == pytest.approx(bottleneck["participation"])
    assert gauges["obsdk_window_change", None, None] == pytest.approx(last["change"]["distance"])
    assert gauges["obsdk_window_violations", None, None] == len(last["violations"])
