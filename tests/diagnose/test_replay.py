"""The replay, against a brute-force scheduler and against real reruns."""

import json
from math import inf, nan

import pytest

import obsdk
import obsdk_diagnose
from obsdk_diagnose.batch._change import Change
from obsdk_diagnose.batch._simulator import Replay
from obsdk_diagnose.batch._workload import Workload
from support import batch, cli, cli_json
from support.batch import Stage
from support.logs import DEMO
from support.tables import MS, T0, add_span, trace_of


@pytest.mark.parametrize("seed", range(6))
def test_predictions_equal_a_brute_force_schedule(seed):
    stages = batch.random_chain(seed)
    trace = batch.load(stages, slots=3)
    for cores in (1, 3, 8):
        assert obsdk_diagnose.what_if(trace, cores=cores).predicted_s == batch.length_ms(stages, cores) / 1000
    stages[0].tasks = [2 * length for length in stages[0].tasks]
    assert obsdk_diagnose.what_if(trace, faster={"0": 0.5}).predicted_s == batch.length_ms(stages, 3) / 1000


def test_fixes_apply_together():
    def run(skewed, pause):
        return [Stage([70, 10, 10, 10] if skewed else [25] * 4), Stage([10] * 4, parents=[0], gap=pause)]

    trace = batch.load(run(True, 30), slots=4, scale=100)
    trace.applications[0].sql("update task set shuffle_read_rows = run_ns // 1000")
    trace.applications[0].sql("delete from span where id = 'job'")
    trace.applications[0].sql("update span set parent_id = 'application' where kind = 'stage'")
    assert [finding.kind for finding in trace.analyze().applications[0].findings] == ["skew", "driver_gap"]
    for fixes, cores, cured in [([1], 4, run(False, 30)), ([2], 4, run(True, 0)), ([2, 1, 2], 2, run(False, 0))]:
        prediction = obsdk_diagnose.what_if(trace, fixes=fixes, cores=cores)
        assert prediction.predicted_s == batch.length_ms(cured, cores) / 10
    assert prediction.fixes == {1: "skew", 2: "driver_gap"}
    with pytest.raises(obsdk.InputError, match="--fix 3: run has 2 findings"):
        obsdk_diagnose.what_if(trace, fixes=[3])


@pytest.mark.parametrize(("rows", "saving_s"), [([1000, 7000, 7000], 2 * 1.2 * 3 / 4), ([7000] * 3, None)])
def test_a_short_task_is_split_only_as_far_as_its_loop_shows_that_rows_take_the_time(rows, saving_s):
    warming = Stage([1] * 4)
    rounds = [Stage([length], parents=[n]) for n, length in enumerate((3, 15, 15))]
    (app,) = batch.load([warming, *rounds], slots=4, scale=100).applications
    app.sql("update span set name = 'round' where kind = 'stage' and key <> '0'")
    app.extend("task", ("span_id", "shuffle_read_rows"), [(f"t{n}.0", count) for n, count in enumerate(rows, 1)])
    assert [finding.saving_s for finding in app.analyze().findings] == ([pytest.approx(saving_s)] if saving_s else [])


@pytest.mark.slow
def test_one_fix_predicts_its_findings_price():
    prediction, (report,) = cli_json("what-if", DEMO, "--fix", 1), obsdk.load(DEMO).analyze().applications
    assert prediction["fixes"] == {"1": "skew"}
    assert prediction["actual_s"] - prediction["predicted_s"] == pytest.approx(report.findings[0].saving_s, abs=0.002)


def test_real_reruns_on_other_cores(shared):
    for name, want in json.loads((shared / "spark-planted" / "scaling.json").read_text()).items():
        trace = obsdk.load(shared / "spark-planted" / name)
        for cores, seconds in want["seconds_on_cores"].items():
            assert obsdk_diagnose.what_if(trace, cores=int(cores)).predicted_s == pytest.approx(seconds, rel=0.1)


@pytest.mark.slow
def test_the_command():
    prediction = cli_json("what-if", DEMO, "--cores", 1)
    assert prediction["predicted_s"] > prediction["actual_s"]
    assert prediction["predicted_core_hours"] == pytest.approx(prediction["predicted_s"] / 3600, rel=0.1)
    assert "no stage 99 ran" in cli("what-if", DEMO, "--faster", "99=2", expect=2).stderr


def test_a_long_task_that_starts_late_is_priced_though_it_is_only_half_the_work():
    stages = [Stage([20, 20, 20, 20, 20, 20, 125])]
    trace = batch.load(stages, slots=2, scale=100)
    trace.applications[0].sql("update task set shuffle_read_rows = run_ns // 1000")
    (finding,) = trace.analyze().applications[0].findings
    assert finding.kind == "skew"
    assert finding.saving_s == pytest.approx((batch.length_ms(stages, 2) - sum(stages[0].tasks) / 2) / 10, abs=0.01)


@pytest.mark.parametrize("light_tasks", [2, 3, 6])
def test_a_lost_copy_of_the_hot_task_goes_with_the_skew(light_tasks):
    stages = [Stage([68, *[8] * light_tasks])]
    (app,) = batch.load(stages, slots=4, scale=100).applications
    app.sql("update task set shuffle_read_rows = run_ns // 1000")
    times = {"start_ns": app.start_ns + 2000 * MS, "end_ns": app.end_ns}
    app.add("span", id="copy", kind="task", parent_id="s0", process_id="worker", status="killed", **times)
    app.add("task", span_id="copy", partition=0, speculative=True)
    (finding,) = app.findings
    evened_s = sum(stages[0].tasks) / min(len(stages[0].tasks), 4) / 10
    assert (finding.kind, finding.saving_s) == ("skew", pytest.approx(6.8 - evened_s, abs=0.001))


def test_an_executor_that_ran_nothing_was_held_all_the_same():
    (app,) = batch.load([Stage([30] * 4)], slots=2, scale=100).applications
    app.add("process", id="unused", role="executor", slots=6, start_ns=app.start_ns, end_ns=app.start_ns + 3000 * MS)
    prediction = obsdk_diagnose.what_if(app, cores=8)
    assert prediction.actual_cores == app.analyze().cores == 8
    assert prediction.actual_core_hours == prediction.predicted_core_hours == pytest.approx((2 * 6 + 6 * 3) / 3600)
    assert [obsdk_diagnose.what_if(app, cores=cores).predicted_s for cores in (1, 2, 8, 16)] == [12, 6, 6, 3]


def test_fewer_cores_save_core_hours_only_while_the_run_held_more():
    (app,) = batch.load([Stage([50, 50])], slots=2, scale=2000).applications
    app.add("process", id="brief", role="executor", slots=6, start_ns=app.end_ns - 10_000 * MS)
    (finding,) = app.findings
    assert (finding.details["cores"], finding.details["suggested_cores"]) == (8, 2)
    assert finding.details["saving_core_hours"] * 3600 == pytest.approx(6 * 10)
    predictions = [obsdk_diagnose.what_if(app, cores=cores) for cores in (1, 2, 4)]
    assert [one.predicted_core_hours * 3600 for one in predictions] == pytest.approx([200, 2 * 100, 2 * 100 + 2 * 10])
    assert obsdk_diagnose.what_if(app, faster={"0": 2}).predicted_core_hours * 3600 == pytest.approx(260 / 2)


@pytest.mark.parametrize(
    "change", [{"cores": 0}, {"cores": 10**9}, *({"faster": {"0": factor}} for factor in (0, 1e-12, inf, nan))]
)
def test_a_change_beyond_reason_is_refused(change):
    with pytest.raises(obsdk.InputError, match="must be from"):
        obsdk_diagnose.what_if(batch.load([Stage([30])], slots=2), **change)


def test_a_retry_waits_its_turn_behind_a_stage_that_came_meanwhile():
    def build(app):
        app.add("process", id="worker", role="driver", slots=2, start_ns=T0)
        add_span(app, "stage:0", None, 0, 3010)
        add_span(app, "stage:1", None, 100, 3000)
        tasks = [(0, 0, 0, 1000, "failed"), (1, 0, 100, 3000, "succeeded"), (1, 1, 1000, 2000, "succeeded")]
        for number, (stage, partition, start, end, status) in enumerate([*tasks, (0, 0, 2000, 3010, "succeeded")]):
            add_span(app, f"task:{number}", f"stage:{stage}", start, end, process_id="worker", status=status)
            app.add("task", span_id=f"task:{number}", partition=partition)

    (app,) = trace_of(build).applications
    app.analyze()
    replay = Replay(Workload(app), Change())
    replay.run()
    assert {stage.key: (end - T0) // MS for stage, end in replay.ends.items()} == {"0": 3010, "1": 3000}
