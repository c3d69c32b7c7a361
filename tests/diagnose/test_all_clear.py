"""A cause is "fine" only where it is absent and the source could have shown it."""

import io

import pytest

import obsdk
import obsdk_diagnose
from support.batch import EPOCH, MS

ROWS = {"input_rows": 1_000_000, "gc_ns": 0, "spill_disk_bytes": 0}


def run(tasks, end, *, status=None, slots=8, left=None, settings=None):
    """One stage from second 0. A task is (partition, start, end, status, metrics); with no `status` the run is open."""

    def ns(seconds):
        return None if seconds is None else (EPOCH + round(seconds * 1000)) * MS

    class Reader:
        @obsdk.hookimpl
        def obsdk_read(self, loader):
            loader.claim(lambda source: True)
            app = loader.application("made-up", "run")
            app.start_ns, app.end_ns = ns(0), ns(end)
            app.ended, app.status = bool(status), status or "unknown"
            app.add_settings(settings or {})
            app.add("process", id="driver", role="driver", start_ns=ns(0))
            if slots:
                app.add("process", id="worker", role="executor", slots=slots, start_ns=ns(0), end_ns=ns(left))
            last = max((task[2] or 0 for task in tasks), default=end)
            stage = {"start_ns": ns(0), "end_ns": ns(last) if status else None, "status": status}
            app.add("span", id="stage", kind="stage", key="0", **stage)
            for number, (partition, start, stop, outcome, metrics) in enumerate(tasks):
                row = {"start_ns": ns(start), "end_ns": ns(stop), "status": outcome, "process_id": "worker"}
                error = "java.io.IOException: no route" if outcome == "failed" else None
                app.add("span", id=str(number), parent_id="stage", kind="task", error=error, **row)
                app.add(
                    "task", span_id=str(number), partition=partition, run_ns=stop and ns(stop) - ns(start), **metrics
                )

    (app,) = obsdk.load(io.BytesIO(b"\0made up"), plugins=[Reader()]).applications
    assert not app.analyze().gaps
    return app


def even(count, seconds, metrics=ROWS):
    return [(partition, 0, seconds, "succeeded", metrics) for partition in range(count)]


def kinds(app):
    return [finding.kind for finding in app.findings]


def test_an_even_run_is_fine():
    app = run(even(8, 10), 10, status="succeeded")
    assert kinds(app) == []
    assert {"skew", "stragglers", "GC", "spill", "retries", "idle cores", "driver gaps"} <= set(app.checked)


def test_attempts_not_yet_rerun_are_a_finding_with_no_price():
    (finding,) = run([*even(7, 10), (7, 0, 10, "failed", {})], 10).findings
    assert (finding.kind, finding.saving_s, finding.details["failed_attempts"]) == ("retries", None, 1)
    assert "no route" in finding.evidence


def test_a_cheap_retry_or_spill_is_seen_and_not_fine():
    spilled = ROWS | {"spill_disk_bytes": 1, "input_bytes": 1 << 30}
    app = run(
        [*even(7, 100, spilled), (7, 0, 0.1, "failed", {}), (7, 0.1, 100, "succeeded", ROWS)], 100, status="succeeded"
    )
    assert kinds(app) == []
    assert not {"retries", "spill"} & set(app.checked)
    assert "spill, retries" in " ".join(app.notes)


@pytest.mark.parametrize(
    "slow", [(7, 0, None, None, {}), (7, 0, 600, "succeeded", {})], ids=["still running", "no record of its input"]
)
def test_a_slow_task_that_the_log_does_not_explain(slow):
    app = run([*even(7, 100, {} if slow[2] else ROWS), slow], 600)
    (finding,) = app.findings
    assert (finding.kind, finding.details["partition"]) == ("uneven_tasks", 7)
    assert (finding.saving_s, finding.upper_bound_s) == (None, None)
    assert not {"skew", "stragglers"} & set(app.checked)


def test_tasks_that_succeeded_do_not_speak_for_those_that_took_the_time():
    app = run([*even(1, 1), *((n, 0, 100, "failed", {}) for n in range(1, 8))], 100, status="failed")
    assert app.checked == []


@pytest.mark.parametrize(("tasks", "slots", "waited"), [([], 0, 600), (even(8, 10), 8, 590)])
def test_waiting_with_no_executor_left(tasks, slots, waited):
    (finding,) = run(tasks, 600, slots=slots, left=10).findings
    assert (finding.kind, finding.details["executor_wait_s"]) == ("startup", waited)


def test_an_open_stage_beside_a_live_executor_is_not_waiting_for_one():
    assert kinds(run([], 600)) == []


@pytest.mark.parametrize(("seconds", "found"), [(1.5, []), (15, ["idle_cores"])])
def test_only_a_long_task_is_worth_splitting(seconds, found):
    assert kinds(run(even(1, seconds), seconds, status="succeeded")) == found


@pytest.mark.slow
def test_a_straggler_among_tiny_tasks(shared):
    app = obsdk.load(shared / "spark-public/rapids/nds_q66_gpu.zstd").applications[0]
    assert ("straggler", "23") in [(finding.kind, finding.stage_id) for finding in app.analyze().findings]
    assert "skew" not in app.checked


@pytest.mark.parametrize("status", ["failed", None])
def test_a_run_cut_short_is_not_faster(status):
    whole, part = run(even(8, 10), 10, status="succeeded"), run(even(8, 1), 1, status=status)
    comparison = obsdk_diagnose.diff(whole, part)
    assert list(comparison.cut_short) == ["NEW"]
    assert "faster" not in str(comparison)
    assert "not of a whole run" in str(obsdk_diagnose.what_if(part, cores=4))


def test_settings_are_called_changed_only_where_that_is_known():
    old, new, bare = (
        run(even(8, 1), 1, status="succeeded", settings=settings)
        for settings in ({"db.password": "first-one"}, {"db.password": "second-one", "db.secret": "added"}, {})
    )
    comparison = obsdk_diagnose.diff(old, new)
    assert (list(comparison.settings), comparison.hidden_settings) == (["db.password", "db.secret"], [])
    assert "db.password: changed, and hidden" in str(comparison)
    assert obsdk_diagnose.diff(old, old).settings == {}
    assert obsdk_diagnose.diff(old, bare).settings == {}
    assert "Gap in NEW: its settings were not recorded" in str(obsdk_diagnose.diff(old, bare))


def test_a_setting_that_the_framework_hid_cannot_be_compared():
    old, new = (
        run(even(8, 1), 1, status="succeeded", settings={"db.password": value})
        for value in ("*********(redacted)", "in-the-clear")
    )
    for other in (old, new):
        comparison = obsdk_diagnose.diff(old, other)
        assert (comparison.settings, comparison.hidden_settings) == ({}, ["db.password"])


def test_a_warm_up_too_small_to_list_is_not_fine(shared):
    (app,) = obsdk.load(shared / "spark-jobs" / "job-02.zstd").applications
    report = app.analyze()
    assert app.has("warm_up")
    assert "warm-up" not in report.checked
