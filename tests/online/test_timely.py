"""The tutorial's adapter, installed with pip as an outsider's would be, on a real Timely job."""

import ast
import gzip
import importlib
import json
import random
import shutil
import subprocess
import sys
from types import SimpleNamespace

import pytest

import obsdk
import support
from obsdk._ingest.sources import codecs
from obsdk_online import watch
from support import browser
from support.watcher import assert_follows_the_move, named, watching

EXAMPLE = support.ROOT / "examples" / "obsdk-timely"
RECORDING = support.ROOT / "tests" / "online" / "timely.jsonl.gz"


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    support.require("cargo", "install Rust with rustup")
    here = tmp_path_factory.mktemp("timely")
    example = shutil.copytree(EXAMPLE, here / "example", ignore=shutil.ignore_patterns("target", "Cargo.lock"))
    subprocess.run(
        [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", here / "site", example], check=True
    )
    env, log = {"PYTHONPATH": str(here / "site")}, here / "out" / "timely.jsonl"
    log.parent.mkdir()
    log.touch()
    with watching(here / "windows", log, "--window", "1s", env=env) as watcher:
        job = subprocess.run([example / "run", log.parent, "8"], capture_output=True, text=True, timeout=850)
        assert job.returncode == 0, job.stderr
        assert watcher.process.wait(120) == 0
    return SimpleNamespace(log=log, env=env, moved=int(job.stdout.split()[-1]), windows=watcher.windows)


@pytest.mark.live
def test_the_new_bottleneck_is_named_within_two_windows(run):
    assert_follows_the_move(run.windows, run.moved, "Parse", "Score")
    workers = {named(window): window["bottleneck"]["worker"] for window in run.windows[1:-1]}
    assert (workers["Parse"], workers["Score"]) == ("1", "2")
    assert {"1", "2"} <= {m["subject"] for w in run.windows for m in w["patterns"] if m["pattern"] == "awaited_worker"}


@pytest.mark.live
def test_a_finished_log_keeps_every_invariant(run):
    lines = support.cli("watch", run.log, "--once", "--window", "1s", "--json", env=run.env).stdout.splitlines()
    windows = list(map(json.loads, lines))
    assert [window["id"] for window in windows] == [window["id"] for window in run.windows]
    for window in windows[1:-1]:
        assert window["violations"] == []
        assert sum(window["by_activity"].values()) == pytest.approx(1)


@pytest.mark.live
def test_analyze_query_and_the_report_work_too(run, tmp_path):
    (app,) = support.cli_json("analyze", run.log, "--html", tmp_path / "report.html", env=run.env)["applications"]
    assert (app["framework"], app["ended"]) == ("timely", True)
    assert {finding["details"]["name"] for finding in app["findings"]} == {"Parse", "Score"}
    rows = support.cli_json("query", "select distinct operator from activity order by 1", run.log, env=run.env)
    assert [row["operator"] for row in rows] == ["Input", "Parse", "Probe", "Score", None]
    with browser.chromium() as chromium, browser.visit(chromium, tmp_path / "report.html") as page:
        assert all(text in page.inner_text("body") for text in ("Participation over time", "Parse", "Score"))


def test_the_adapter_uses_only_public_names():
    for file in (EXAMPLE / "obsdk_timely").glob("*.py"):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.ImportFrom):
                assert not node.module.startswith("obsdk") or node.module in ("obsdk", "obsdk_timely._log")
            elif isinstance(node, ast.Attribute) and getattr(node.value, "id", None) in ("obsdk", "source", "app"):
                assert not node.attr.startswith("_")
                assert node.value.id != "obsdk" or hasattr(obsdk, node.attr)


@pytest.fixture
def adapter(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLE)
    return importlib.import_module("obsdk_timely")


def recorded_events():
    return [json.loads(line) for line in gzip.decompress(RECORDING.read_bytes()).splitlines()]


def watched(adapter, path, events):
    path.write_text("".join(json.dumps(event) + "\n" for event in events))
    return list(watch(path, "500ms", once=True, plugins=[adapter]))


@pytest.mark.parametrize("tick_ns", [1, 1_000, 100_000, 1_000_000])
def test_events_of_one_instant_break_no_invariant(adapter, tick_ns, tmp_path):
    events = [
        event | {"ns": event["ns"] // tick_ns * tick_ns} if "ns" in event else event for event in recorded_events()
    ]
    windows = watched(adapter, tmp_path / "log", events)[1:-1]
    assert windows
    assert [violation for window in windows for violation in window.violations] == []


@pytest.mark.parametrize("error_s", [-3600, 3600, 10**9])
@pytest.mark.slow
def test_one_wrong_time_costs_only_its_event(adapter, error_s, tmp_path, monkeypatch):
    monkeypatch.setattr(codecs, "CHUNK", 2000)
    events = recorded_events()
    expected = watched(adapter, tmp_path / "log", events)
    next(event for event in events[500:] if event["event"] == "stop")["ns"] += error_s * 10**9
    windows = watched(adapter, tmp_path / "log", events)
    assert [(w.id, w.bottleneck.name) for w in windows] == [(w.id, w.bottleneck.name) for w in expected]
    assert [(gap.code, gap.count) for window in windows for gap in window.gaps] == [("bad_line", 1)]


@pytest.mark.parametrize("seed", [0, *(pytest.param(n, marks=pytest.mark.extended) for n in range(1, 40))])
def test_damage_gives_an_error_or_gaps(adapter, seed, tmp_path):
    chance, events = random.Random(seed), recorded_events()
    for event in chance.sample(events, len(events) // 10):
        event[chance.choice(list(event))] = chance.choice(
            [None, -1, 0, 1, 2**52, 2**70, 1.5, "", "start", "\n", [], {}]
        )
    try:
        windows = watched(adapter, tmp_path / "log", events)
    except obsdk.InputError:
        assert events[0] != recorded_events()[0]
    else:
        assert len(windows) < 10
        assert "bad_line" in {gap.code for window in windows for gap in window.gaps}
        (report,) = obsdk.load(tmp_path / "log", plugins=[adapter]).analyze().applications
        assert "bad_line" in {gap.code for gap in report.gaps}
