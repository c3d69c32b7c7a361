"""`watch --state --file` across kills, a full disk and an upgrade."""

import json
import resource
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from support import OBSDK, activities, cli
from support.activities import rounds

SECOND = 10**9
START = 1_800_000_000 * SECOND


def write_log(path, seconds):
    return activities.write(path, rounds(2 * seconds, length=SECOND // 2, start=START))


def command(folder):
    return ["watch", folder / "log", "--once", "--window", "1s", "--json", "--state", folder / "state"]


def seconds_in(file):
    """The second at which each window starts, by its span and by its gauge."""
    spans, gauges = [], []
    for request in map(json.loads, file.read_text().splitlines()):
        for each in request.get("resourceSpans", []):
            spans += [s["startTimeUnixNano"] for s in each["scopeSpans"][0]["spans"] if s["name"] == "window"]
        for each in request.get("resourceMetrics", []):
            metrics = [m for m in each["scopeMetrics"][0]["metrics"] if m["name"] == "obsdk.window.degraded"]
            gauges += [int(p["timeUnixNano"]) - SECOND for m in metrics for p in m["gauge"]["dataPoints"]]
    assert list(map(int, spans)) == gauges
    return [(start - START) // SECOND for start in gauges]


@pytest.mark.slow
def test_kills_neither_repeat_nor_lose_a_window(tmp_path):
    write_log(tmp_path / "log", 300)
    arguments, printed = [*command(tmp_path), "--file", tmp_path / "out"], []
    stops = [(1, signal.SIGKILL, -9), (20, signal.SIGKILL, -9), (7, signal.SIGINT, 130), (33, signal.SIGKILL, -9)]
    for windows, stop, code in stops:
        with subprocess.Popen([OBSDK, *arguments], stdout=subprocess.PIPE, text=True) as process:
            printed += [process.stdout.readline() for _ in range(windows)]
            process.send_signal(stop)
            printed += process.stdout.readlines()
        assert process.returncode == code
    printed += cli(*arguments).stdout.splitlines()
    assert seconds_in(tmp_path / "out") == list(range(300))
    assert len({json.loads(line)["id"] for line in printed}) == 300
    assert len(printed) <= 300 + len(stops)
    cli(*arguments)
    assert seconds_in(tmp_path / "out") == list(range(300))


@pytest.mark.slow
def test_a_write_that_fails_stops_the_watch_and_a_restart_mends_the_file(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")  # The limit would cut Python's own cache short.
    write_log(tmp_path / "log", 30)
    arguments = [*command(tmp_path), "--file", tmp_path / "out"]
    done = cli(*arguments, expect=2, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000)))
    assert "File too large" in done.stderr
    cli(*arguments)
    assert seconds_in(tmp_path / "out") == list(range(30))


@pytest.mark.slow
@pytest.mark.parametrize("has_state", [False, True])
def test_another_file_is_left_alone(has_state, tmp_path):
    write_log(tmp_path / "log", 3)
    if has_state:
        cli(*command(tmp_path))
    (tmp_path / "out").write_text("mine")
    assert "exists" in cli(*command(tmp_path), "--file", tmp_path / "out", expect=2).stderr
    assert (tmp_path / "out").read_text() == "mine"


@pytest.mark.slow
@pytest.mark.parametrize(("golden", "seconds"), [("golden-state.json", 10), ("golden-state-position.json", 1000)])
def test_the_first_releases_state_goes_on_where_it_stopped(golden, seconds, tmp_path):
    """b5b2e6c wrote each golden file from this log's first seconds, and had finished all but the last."""
    write_log(tmp_path / "log", seconds + 5)
    shutil.copy(Path(__file__).with_name(golden), tmp_path / "state")
    printed = cli(*command(tmp_path), "--file", tmp_path / "out").stdout.splitlines()
    assert seconds_in(tmp_path / "out") == list(range(seconds - 1, seconds + 5))
    assert len({(window["records"], window["degraded"]) for window in map(json.loads, printed[:-1])}) == 1
