"""`scale --apply` by Storm's rebalance."""

import json
import os
import sys

import pytest

import obsdk
import obsdk_diagnose
from support import ROOT, storm


def running(tmp_path, tasks, contended=0):
    """The recorded topology `slow`, as if it still ran, and its bolt Slow had so many tasks and queued for a lock."""
    (file,) = (storm.RECORDINGS / "local" / "capture").iterdir()
    lines = [json.loads(line) for line in storm.text(file).splitlines()]
    own = [lines[0], *(line for line in lines if line.get("data", {}).get("topology", "").startswith("slow-"))]
    own = [line for line in own if line.get("name") != "storm.task_end"]
    slow = set()
    for number, data in enumerate(line.get("data", {}) for line in own):
        if data.get("component") == "Slow":
            data["tasks"] = tasks
            slow.add(data["task"])
        elif "executed" in data and data["task"] in slow:
            data |= {"looks": 10 * number, "contended": round(10 * number * contended)}
    text = "".join(json.dumps(line | {"n": n}, separators=(",", ":")) + "\n" for n, line in enumerate(own))
    (tmp_path / "capture.jsonl").write_text(text)
    return obsdk.load(tmp_path / "capture.jsonl").applications[0]


def test_a_rebalance_that_cannot_add_the_executors_is_not_tried(tmp_path):
    with pytest.raises(obsdk.InputError, match=r"Slow needs 4 executors and has 2 tasks.*setNumTasks\(4\)"):
        running(tmp_path, 2).scaler.rescale({"stage:Parse": 2, "stage:Slow": 4})


@pytest.mark.parametrize(("contended", "gain"), [(0.1, 4), (0.5, 1)])
@pytest.mark.slow
def test_more_executors_bring_nothing_where_they_queue_for_a_lock(tmp_path, contended, gain):
    prediction = obsdk_diagnose.what_if(running(tmp_path, 4, contended), parallelism={"Slow": 4})
    assert prediction.predicted_per_s / prediction.actual_per_s == pytest.approx(gain)


def test_a_missing_client_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("STORM_HOME", str(tmp_path))
    with pytest.raises(obsdk.InputError, match="set STORM_HOME"):
        running(tmp_path, 4).scaler.rescale({"stage:Slow": 4})


def test_a_topology_that_has_ended_has_no_scaler():
    assert {app.scaler for app in obsdk.load(storm.RECORDINGS / "local" / "capture").applications} == {None}


@pytest.mark.extended
@pytest.mark.parametrize("body", ["apply_on_a_cluster", "lock_in_local_mode"])
def test_on_running_topologies(tmp_path, body):
    storm.require_namespaces()
    script = [sys.executable, ROOT / "tests" / "storm" / f"{body}.py", tmp_path]
    storm.run_to_end([*storm.LOOPBACK, *script], timeout=1100, env=os.environ | {"PYTHONPATH": str(ROOT / "tests")})
