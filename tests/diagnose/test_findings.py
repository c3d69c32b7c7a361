"""Each finding on a recording of real Spark that has its cause planted, and on a control that has not."""

import functools
import io
import json
from statistics import median_low

import cramjam
import pytest

from support.logs import analyze, demo_lines
from support.planted import NO_BROADCAST, RECORDINGS, RUNS, plan, run_planted

CASES = [
    ("skew", "orders", "orders-salted", "salt customer"),
    ("straggler", "straggler", "orders", "waited for"),
    ("straggler", "slow-executor", "healthy", "executor 0"),
    ("spill", "spill", "spill-control", "spark.memory.fraction (now 0.03)"),
    ("gc", "gc", "spill-control", "spark.driver.memory (now 480m)"),
    ("retries", "retries", "healthy", "inside the task"),
    ("retries", "lost-executor", "slow-executor", "spark.shuffle.service.enabled"),
    ("failure", "failure", "retries", "planted_job.py:113"),
    ("tiny_tasks", "tiny-tasks", "healthy", "about 4 partitions"),
    ("small_files", "small-files", "small-files-control", "compact them"),
    ("idle_cores", "idle-cores", "healthy", "at least 2 partitions"),
    ("driver_gap", "driver-gap", "healthy", "driver's code"),
    ("startup", "startup", "slow-executor", "spark.dynamicAllocation.minExecutors"),
    ("shuffle_wait", "shuffle-wait", "orders", "spark.reducer."),
    ("memory", "roomy-heap", "gc-control", "spark.executor.memory (now 8g)"),
    ("memory", "gc", "gc-control", "raise spark.driver.memory"),
    ("broadcast_join", "join", "join-control", "right side in broadcast()"),
    ("exploding_join", "exploding-join", "join", "k repeats on both sides"),
    ("lag", "stream", "stream-control", "batch"),
]


@functools.cache
def report_of(run):
    return analyze(RECORDINGS / f"{run}.zstd")


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "run", "control", "advice"), CASES)
def test_found_where_planted_and_not_in_the_control(kind, run, control, advice):
    assert advice in next(finding for finding in report_of(run).findings if finding.kind == kind).advice
    assert kind not in [finding.kind for finding in report_of(control).findings]


def found(run, kind):
    """The finding, and its stage's ended tasks straight from Spark's events."""
    finding = next(finding for finding in report_of(run).findings if finding.kind == kind)
    events = map(json.loads, bytes(cramjam.zstd.decompress((RECORDINGS / f"{run}.zstd").read_bytes())).splitlines())
    return finding, [
        e for e in events if e["Event"] == "SparkListenerTaskEnd" and str(e["Stage ID"]) == finding.stage_id
    ]


def seconds(task):
    return (task["Task Info"]["Finish Time"] - task["Task Info"]["Launch Time"]) / 1000


def span_s(tasks):
    infos = [task["Task Info"] for task in tasks]
    return (max(info["Finish Time"] for info in infos) - min(info["Launch Time"] for info in infos)) / 1000


def total(tasks, metric):
    return sum(task["Task Metrics"][metric] for task in tasks)


def test_skew_names_the_longest_task_and_saves_less_than_all_but_an_even_share():
    skew, tasks = found("orders", "skew")
    worst = max(tasks, key=seconds)
    rows = worst["Task Metrics"]["Shuffle Read Metrics"]["Total Records Read"]
    named = [skew.details[name] for name in ("partition", "task_s", "rows", "median_task_s", "tasks")]
    assert named == [worst["Task Info"]["Index"], seconds(worst), rows, median_low(map(seconds, tasks)), 16]
    low, high = skew.saving_range_s
    saved = (report_of("orders").end_ms - report_of("orders").start_ms) / 1000
    saved -= (report_of("orders-salted").end_ms - report_of("orders-salted").start_ms) / 1000
    assert low < saved < skew.saving_s < span_s(tasks) - sum(map(seconds, tasks)) / 2 < high


def test_a_straggler_costs_what_its_stage_took_beyond_its_other_tasks():
    straggler, tasks = found("straggler", "straggler")
    *others, worst = sorted(tasks, key=seconds)
    assert (straggler.details["partition"], straggler.details["task_s"]) == (
        worst["Task Info"]["Index"],
        seconds(worst),
    )
    cured_s = (sum(map(seconds, others)) + median_low(map(seconds, tasks))) / 2
    assert straggler.saving_s == pytest.approx(span_s(tasks) - cured_s, rel=0.1)


def test_gc_and_spill_give_sparks_own_totals():
    gc, tasks = found("gc", "gc")
    assert gc.details["gc_s"] == total(tasks, "JVM GC Time") / 1000
    assert gc.details["gc_share"] == pytest.approx(total(tasks, "JVM GC Time") / total(tasks, "Executor Run Time"))
    spill, tasks = found("spill", "spill")
    assert spill.details["spill_disk_bytes"] == total(tasks, "Disk Bytes Spilled")
    assert spill.details["spill_memory_bytes"] == total(tasks, "Memory Bytes Spilled")


def test_retries_cost_the_failed_attempts_over_the_cores():
    retries, tasks = found("retries", "retries")
    failed = [task for task in tasks if task["Task Info"]["Failed"]]
    assert retries.details["failed_attempts"] == len(failed)
    assert retries.saving_s == pytest.approx(sum(map(seconds, failed)) / 2, rel=0.15)


def test_a_healthy_run_says_so():
    assert report_of("healthy").findings == []
    assert {"skew", "spill", "GC", "retries", "tiny tasks", "driver gaps"} <= set(report_of("healthy").checked)


def test_prices_are_the_planted_seconds_and_unknown_where_the_log_has_none():
    assert report_of("driver-gap").findings[0].saving_s == pytest.approx(5, rel=0.1)
    assert report_of("driver-gap").findings[0].saving_range_s[0] == 0  # The driver's work may be needed.
    assert report_of("idle-cores").findings[0].saving_s == pytest.approx(2000 * 0.004 / 2, rel=0.2)
    spill = next(finding for finding in report_of("spill").findings if finding.kind == "spill")
    assert spill.saving_s is None
    assert spill.upper_bound_s == pytest.approx(span_s(found("spill", "spill")[1]), rel=0.2)
    assert "no time for spilling" in spill.basis


def test_skew_off_the_critical_path_is_worth_nothing():
    skew = next(finding for finding in report_of("skew-off-path").findings if finding.kind == "skew")
    assert skew.saving_s < 0.3
    assert "off the critical path" in skew.evidence


def test_a_failed_run_leads_with_its_root_exception():
    assert report_of("failure").status == "failed"
    assert report_of("failure").findings[0].summary.startswith("KeyError: 'column ")


@pytest.mark.parametrize(
    ("version", "settings", "advised"),
    [
        ("4.3.0", {}, False),
        ("4.3.0", {"spark.sql.adaptive.enabled": "false"}, True),
        ("3.1.2", {}, True),
        ("3.1.2", {"spark.sql.adaptive.enabled": "true"}, False),
        ("2.4.8", {}, False),
    ],
)
def test_adaptive_execution_is_advised_only_where_it_exists_and_is_off(version, settings, advised):
    events = [json.loads(line) for line in demo_lines()]
    events[0]["Spark Version"] = version
    next(event for event in events if "Spark Properties" in event)["Spark Properties"] |= settings
    report = analyze(io.BytesIO("\n".join(map(json.dumps, events)).encode()))
    assert ("spark.sql.adaptive.enabled=true" in report.findings[0].advice) == advised


@pytest.mark.slow
def test_others_planted_runs(shared):
    for name, want in json.loads((shared / "spark-planted" / "causes.json").read_text()).items():
        findings = analyze(shared / "spark-planted" / name).findings
        if top := want.get("top"):
            assert (findings[0].kind, findings[0].stage_id) == (top["kind"], top.get("stage_id", findings[0].stage_id))
            low, high = top.get("saving_s", (0, 0))
            assert low <= (findings[0].saving_s or 0) <= high, name
        else:
            assert findings == []


@pytest.mark.live
@pytest.mark.parametrize("version", ["4.3", pytest.param("3.5", marks=pytest.mark.extended)])
def test_on_real_spark(version, tmp_path):
    runs = {"skew": plan("skew", NO_BROADCAST, rows=4000, wait=True), "failure": RUNS["failure"]}
    for kind, log in run_planted(runs, tmp_path, version).items():
        assert kind in [finding.kind for finding in analyze(log).findings]
