"""Captures and logs that are cut, reworded, damaged or partial."""

import json
import random
import re

import pytest

import obsdk
from support import storm, storm_workers

LOGS = storm.RECORDINGS / "distributed" / "logs"


def log(name):
    return storm.text(LOGS / f"{name}.log.gz")


def capture(topology):
    """The local run's lines, without the other topologies' events."""
    (file,) = (storm.RECORDINGS / "local" / "capture").iterdir()
    lines = storm.text(file).splitlines()
    own = [line for line in lines if f'"topology":"{topology}-' in line or '"type":"log"' not in line]
    return [json.loads(line) for line in own if '"topology":' not in line or f'"topology":"{topology}-' in line]


def analyse(tmp_path, content, name="worker.log"):
    if not isinstance(content, str):
        content = "".join(json.dumps(line | {"n": n}, separators=(",", ":")) + "\n" for n, line in enumerate(content))
    (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / name).write_text(content)
    (report,) = obsdk.load(tmp_path / name).analyze().applications
    return report


def gaps(report):
    return {gap.code: gap.count for gap in report.gaps}


def kinds(report):
    return [finding.kind for finding in report.findings if finding.kind not in ("cpu_contention", "warm_up")]


def readings(lines, component):
    tasks = {line["data"]["task"] for line in lines if line.get("data", {}).get("component") == component}
    return [line["data"] for line in lines if "executed" in line.get("data", {}) and line["data"]["task"] in tasks]


def test_a_reading_that_follows_a_tasks_last_is_not_counted_again(tmp_path):
    storm_workers.write_worker(tmp_path, 1, range(1000, 1005), ended=False)
    (file,) = tmp_path.iterdir()
    *_, last = lines = file.read_text().splitlines(keepends=True)
    late = storm_workers.line(1, len(lines), 1005, name="storm.counts", data=json.loads(last)["data"])
    file.write_text("".join([*lines[:-1], last.replace("storm.counts", "storm.task_end"), late]))
    (app,) = obsdk.load(file).applications
    assert app.sql("select sum(executed) from storm_reading") == [(json.loads(last)["data"]["executed"],)]


def test_a_worker_whose_port_is_learned_late_is_replaced_all_the_same(tmp_path):
    bolt = {"task": 1, "port": 1, "component": "B", "spout": False, "executor": 1, "tasks": 1, "inputs": []}
    events = [(1, "storm.worker", "old", {}), (2, "storm.task", "old", bolt), (60, "storm.task", "new", bolt)]
    lines = [storm_workers.line(1, 0, 0, type="header", version=1, frameworks=["storm"], wall=0)]
    for second, name, worker, data in events:
        data = data | {"topology": "t-1-1", "worker": worker, "settings": {}}
        lines.append(storm_workers.line(1, len(lines), second, name=name, data=data))
    (file := tmp_path / "jvm.jsonl").write_text("".join(lines))
    (app,) = obsdk.load(file).applications
    assert app.sql("select end_ns from span where id = 'task:1:old'") == [(2 * storm_workers.SECOND,)]


def test_reworded_lines_are_counted(tmp_path):
    text = log("worker")
    report = analyse(tmp_path, text.replace("Prepared bolt", "Readied bolt"))
    assert gaps(report)["unmatched_lines"] == text.count("Prepared bolt")


def test_a_log_with_no_known_wording_is_not_healthy(tmp_path):
    report = analyse(tmp_path, re.sub(r"(\[(?:INFO|WARN|ERROR)\] )\S+", r"\1Reworded", log("worker")))
    assert gaps(report)["unmatched_lines"] > 50
    assert not report.checked


def test_a_submitters_log_is_storms_and_shows_nothing(tmp_path):
    line = "2026-01-15 10:00:00.000 o.a.s.StormSubmitter main [INFO] Finished submitting topology: orders\n"
    report = analyse(tmp_path, line * 3, "submit.log")
    assert (report.framework, gaps(report)["unmatched_lines"], report.checked) == ("storm", 3, [])


def test_a_calm_text_log_gives_no_verdict(tmp_path):
    text = log("worker")
    report = analyse(tmp_path, text[text.rindex("\n", 0, text.rindex("Launching worker for")) + 1 :])
    assert (report.findings, report.checked) == ([], [])
    assert "bolt capacity" in report.cannot_see
    assert "No worker died in the time that these logs cover." in report.notes


def test_a_worker_that_vanishes_is_a_restart(tmp_path):
    calm = [line for line in log("worker").splitlines(True) if re.search(r"Launching|Loading|Prepared|Opened", line)]
    (restart,) = analyse(tmp_path, "".join(calm)).findings
    assert (restart.kind, restart.details["restarts"]) == ("restart", 2)
    assert "SIGKILL" in restart.evidence


def test_workers_that_shut_down_in_order_are_no_restart(tmp_path):
    lines = log("worker").splitlines(True)
    rebalanced = [line for line in lines if re.search(r"Launching|Loading|Prepared|Opened|Shutting down worker", line)]
    assert analyse(tmp_path, "".join(rebalanced)).findings == []


def test_a_dead_subprocess_is_a_restart_though_its_worker_shuts_down_in_order(tmp_path):
    lines = log("worker").splitlines(True)
    lines = [line for line in lines if re.search(r"Launching|Loading|Prepared|Opened|Shutting down worker", line)]
    stop = next(index for index, line in enumerate(lines) if "Shutting down worker" in line)
    # The wording is that of ShellBolt.die.
    lines.insert(
        stop,
        f"{lines[stop][:23]} o.a.s.t.ShellBolt pool-8-thread-1 [ERROR] Halting process: ShellBolt died. Command: "
        "[python, split.py], ProcessInfo pid:7, name:split exitCode:-1, errorString: \n"
        "java.lang.RuntimeException: subprocess heartbeat timeout\n\tat a.ShellBolt.run(ShellBolt.java:1)\n",
    )
    (restart,) = analyse(tmp_path, "".join(lines)).findings
    assert (restart.details["restarts"], "subprocess heartbeat timeout" in restart.evidence) == (1, True)
    assert "topology.subprocess.timeout.secs" in restart.advice


@pytest.mark.parametrize(
    ("why", "advice"),
    [("HB is too old 31000 > 30000", "GC pauses"), ("violated memory limits", "worker.heap.memory.mb")],
)
def test_the_supervisors_reason_picks_the_advice(tmp_path, why, advice):
    (restart,) = analyse(tmp_path, log("supervisor").replace("main process has exited", why)).findings
    assert advice in restart.advice


def test_a_rotated_log_is_placed_by_its_path(tmp_path):
    text = log("worker")
    tail = text[text.index("\n", text.rindex("Launching worker for")) + 1 :]
    report = analyse(tmp_path, tail, "workers-artifacts/orders-3-1700000000/6700/worker.log")
    assert (report.id, report.name, report.counts.stage_attempts) == ("orders-3-1700000000", "orders", 5)


def test_a_running_topology_is_judged_so_far(tmp_path):
    lines = capture("slow")
    fed = next(reading for reading in readings(lines, "Source") if reading["emitted"] > 900)
    cut = next(index for index, line in enumerate(lines) if line.get("data") is fed)
    report = analyse(tmp_path, [line for line in lines[:cut] if line["type"] != "end"])
    assert (report.status, report.ended, kinds(report)[0]) == ("running", False, "backpressure")


def test_without_the_reporter_demand_is_unknown(tmp_path):
    lines = capture("slow")
    for line in lines:
        if "queued" in line.get("data", {}):
            line["data"] |= dict.fromkeys(("queued", "overflow", "queue_size", "pending_ms", "backpressure_ms"))
    report = analyse(tmp_path, lines)
    assert (kinds(report), report.findings[0].details["input_per_s"]) == (["backpressure"], None)
    assert "no_queue_metrics" in gaps(report)
    assert "queue wait" not in report.checked


def test_one_long_pause_in_a_sampled_tuple_is_not_capacity(tmp_path):
    lines = capture("healthy")
    for reading in readings(lines, "Store"):
        reading |= {"timed_ms": reading["timed_ms"] + 2000, "queued": 0}
    assert kinds(analyse(tmp_path, lines)) == []


def test_a_bolt_blocked_by_a_full_queue_is_not_blamed(tmp_path):
    lines = capture("slow")
    for reading in readings(lines, "Slow") + readings(lines, "Parse"):
        reading["queued"] = reading["queue_size"]
    for second, reading in enumerate(readings(lines, "Source")):
        reading["backpressure_ms"] = 600 * second
    report = analyse(tmp_path, lines)
    assert {finding.stage_name for finding in report.findings} - {None} == {"Slow"}
    assert report.findings[0].details["input_per_s"] is None


def test_a_stuck_bolt_is_named(tmp_path):
    lines = capture("healthy")
    for reading in readings(lines, "Store"):
        reading |= {"executed": 0, "acked": 0, "timed": 0, "timed_ms": 0, "queued": 500}
    assert analyse(tmp_path, lines).findings[0].summary == "Bolt Store is stuck"


def test_a_missing_worker_is_a_gap(tmp_path):
    lines = capture("fixed")
    absent = readings(lines, "Slow")[0]["task"]
    report = analyse(tmp_path, [x for x in lines if x.get("data", {}).get("task") != absent])
    assert gaps(report)["missing_tasks"] == 1
    assert not {"bolt capacity", "worker restarts"} & set(report.checked)


@pytest.mark.parametrize(
    ("name", "path"),
    [("worker", "worker.log"), ("worker", "workers-artifacts/a-1-2/6700/worker.log"), ("supervisor", "supervisor.log")],
)
def test_a_log_at_warn_counts_every_death(tmp_path, name, path):
    records = re.split(r"(?m)^(?=\d{4}-\d\d-\d\d )", log(name))
    (restart,) = analyse(tmp_path, "".join(r for r in records if "[INFO]" not in r.partition("\n")[0]), path).findings
    assert restart.details["restarts"] == log("supervisor").count("main process has exited") > 1
    assert "down for at most" in restart.evidence


@pytest.mark.parametrize(
    ("error", "advice"),
    [
        ("java.lang.OutOfMemoryError: Java heap space", "worker.heap.memory.mb"),
        ("java.lang.OutOfMemoryError: unable to create native thread", "thread pools"),
        ("java.lang.OutOfMemoryError: Metaspace", "topology.worker.childopts"),
        ("java.io.IOException: the database's heartbeat did not come in time", "catch the exception"),
    ],
)
def test_the_exception_picks_the_advice(tmp_path, error, advice):
    (restart,) = analyse(tmp_path, re.sub(r"(?m)^Caused by: .*", f"Caused by: {error}", log("worker"))).findings
    assert advice in restart.advice


def described(topology, component=None, settings=None, **facts):
    lines = capture(topology)
    for data in (line["data"] for line in lines if line.get("name") == "storm.task"):
        data["settings"] |= settings or {}
        data |= facts if data["component"] == component else {}
    return lines


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "fine"),
    [
        ({"topology.message.timeout.secs": 2}, {"tuples that failed", "tuples that timed out"}),
        ({"topology.message.timeout.secs": 600}, {"tuples that failed"}),
        ({"topology.message.timeout.secs": 2, "topology.enable.message.timeouts": False}, {"tuples that failed"}),
        ({"topology.acker.executors": 0}, set()),
    ],
)
def test_tuples_are_fine_only_where_they_could_have_been_lost(tmp_path, settings, fine):
    checked = analyse(tmp_path, described("healthy", settings=settings)).checked
    assert {name for name in checked if name.startswith("tuples")} == fine


def test_without_ackers_no_limit_on_pending_tuples_is_advised(tmp_path):
    def advice(**settings):
        report = analyse(tmp_path, described("slow", settings=settings))
        return next(finding.advice for finding in report.findings if finding.kind == "queue_wait")

    assert "topology.max.spout.pending" in advice()
    assert "topology.max.spout.pending" not in advice(**{"topology.acker.executors": 0})


@pytest.mark.slow
@pytest.mark.parametrize(("tasks", "executors"), [(4, 4), (5, 5), (8, 4), (12, 4)])
def test_whole_tasks_are_dealt_out(tmp_path, tasks, executors):
    """An executor takes 32 of the 100 tuples that come in a second, so it may have under a third of the tasks."""
    assert f"-e Slow={executors}" in analyse(tmp_path, described("slow", "Slow", tasks=tasks)).findings[0].advice


def test_too_few_tasks_are_named_as_the_limit(tmp_path):
    top = analyse(tmp_path, described("slow", "Slow", tasks=2)).findings[0]
    assert top.details["limit"] == "partitions"
    assert [(fix.parallelism, fix.changes_code) for fix in top.fixes[:2]] == [({"Slow": 4}, True), ({"Slow": 2}, False)]


@pytest.mark.parametrize("grouping", ["fields", "all"])
def test_more_executors_are_not_advised_where_one_task_gets_every_tuple(tmp_path, grouping):
    top = analyse(tmp_path, described("slow", "Slow", inputs=[["Parse", "default", grouping, []]])).findings[0]
    assert (top.kind, top.details["needed"], "executors" in top.advice) == ("backpressure", None, False)


@pytest.mark.slow
@pytest.mark.parametrize("seed", [0, 1, 2, *(pytest.param(n, marks=pytest.mark.extended) for n in range(3, 12))])
def test_damage_gives_an_error_or_a_report(tmp_path, seed):
    chance = random.Random(seed)
    lines = capture("skewed")
    events = [line["data"] for line in lines if isinstance(line.get("data"), dict)]
    for data in chance.sample(events, len(events) // 5):
        data[chance.choice(list(data))] = chance.choice([None, -1, 0, 7, 2**52, 2**70, 1.5, "", "x'\n", [], {}])
    text = "".join(json.dumps(line, separators=(",", ":")) + "\n" for line in lines)
    words = (log("worker") + log("supervisor")).split(" ")
    for index in chance.sample(range(len(words)), len(words) // 20):
        words[index] = chance.choice(["", "9" * 30, "-1", "x:[9, 1]", "\n", chance.choice(words)])
    (tmp_path / "capture.jsonl").write_text(text)
    (tmp_path / "worker.log").write_text(" ".join(words))
    reports = obsdk.load(tmp_path).analyze().applications
    assert all(report.gaps for report in reports if report.name == "skewed")


@pytest.mark.slow
def test_export_and_report_carry_the_finding(tmp_path):
    analyse(tmp_path, capture("slow"), "capture.jsonl")
    trace = obsdk.load(tmp_path / "capture.jsonl")
    assert trace.export(file=tmp_path / "spans.json").ok
    text = (tmp_path / "spans.json").read_text()
    assert all(name in text for name in ("Slow 3", "backpressure", "obsdk.measure.executed"))
    assert "Longest queue" in trace.html()
