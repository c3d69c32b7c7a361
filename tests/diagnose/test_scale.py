"""`what-if`, `scale` and `watch --scale` on a made-up stream that can be rescaled, and made to misbehave."""

import json
import time
from dataclasses import replace

import pytest

import obsdk
import obsdk_diagnose
import support
from obsdk_online._autoscaler import Autoscaler
from obsdk_online._loads import Loads
from support import storm, streams
from support.streams import Step, sustains
from support.tables import T0

RECORDING = support.ROOT / "tests" / "flink" / "recorded" / "backpressure.json.gz"


class Job:
    settle_s = 0

    def __init__(self, arriving, instances=2, *, shared=False, age_s=0, **options):
        """With `shared`, its instances queue for a service that takes 200 records a second."""
        self.steps = [Step("source", 1e-5), Step("slow map", 0.01, instances, ("source",))]
        self.arriving, self.shared, self.age_s, self.options, self.rescales = arriving, shared, age_s, options, []

    def rescale(self, parallelism):
        self.rescales.append(dict(parallelism))
        count = parallelism["stage:slow map"]
        self.steps[1] = replace(self.steps[1], instances=count, cost_s=count / 200 if self.shared else 0.01)

    def load(self):
        def write(app):
            start_s = int(time.time() - T0 / 1e9) - 30 - self.age_s
            streams.fill(app, self.steps, self.arriving, start_s=start_s, **self.options)
            app.scaler = self

        return streams.trace(write)

    def scale(self, **options):
        (plan,) = obsdk_diagnose.scale(self.load, **options).applications
        return plan


def test_a_plan_changes_nothing_unless_it_is_applied():
    job = Job(450)
    plan = job.scale()
    assert (plan.changes, plan.outcome, job.rescales) == ({"slow map": 6}, None, [])
    assert job.scale(rate=950).changes == {"slow map": 11}
    bounded = job.scale(max_parallelism=3)
    assert (bounded.changes, bounded.catch_up_s) == ({"slow map": 3}, None)
    assert "does not reach" in str(bounded)


def test_applying_reports_predicted_against_measured_and_then_rests():
    job = Job(450)
    plan = job.scale(apply=True)
    assert (plan.outcome, job.rescales) == ("applied", [{"stage:slow map": 6}])
    assert (plan.predicted_per_s, plan.measured_per_s) == pytest.approx((600, 600))
    assert job.scale(apply=True).outcome == "unchanged"


def test_growth_that_brings_nothing_is_undone_and_named():
    job = Job(450, shared=True)
    plan = job.scale(apply=True)
    assert (plan.outcome, job.steps[1].instances, plan.operators[1].limit) == ("went_back", 2, "external")


def test_a_guess_is_put_right_by_a_second_step():
    job = Job(4500, shows_backlog=False)
    plan = job.scale(apply=True)
    assert (len(plan.steps), plan.operators[1].parallelism, plan.operators[1].needed) == (2, 2, job.steps[1].instances)
    assert (plan.actual_per_s, plan.predicted_per_s) == pytest.approx((200, sustains(job.steps)))
    assert 4500 < sustains(job.steps) <= 1.25 * 4500


def test_a_refused_second_step_tells_of_the_first():
    class Refusing(Job):
        def rescale(self, parallelism):
            if self.rescales:
                raise obsdk.InputError("no slots")
            super().rescale(parallelism)

    with pytest.raises(obsdk.InputError, match=r"was rescaled \(slow map to \d+\).*no slots"):
        Refusing(4500, shows_backlog=False).scale(apply=True)


def test_a_second_guess_at_most_doubles():
    job = Job(1_000_000, shows_backlog=False)
    first, second = (step.parallelism["slow map"] for step in job.scale(apply=True).steps)
    assert first <= 10 * 2 * 1.2 and first < second <= 2 * first * 1.2


def test_watch_remembers_growth_that_brought_nothing():
    loads, seen = Loads(), []
    for second in range(0, 220, 10):
        count = 2 if second < 60 else 4
        operator = {"id": "group", "parallelism": count, "max_parallelism": 16, "routing": "partitions"}
        times = {"start_ns": T0 + second * 10**9, "end_ns": T0 + (second + 10) * 10**9}
        figures = {"records_in": 1000, "backlog": 2000 * (second + 10), "backlog_growth": 2000}
        reading = {"operator_id": "group", "parallelism": count, **times, **figures}
        loads.add({"stream_operator": [operator], "stream_reading": [reading]})
        seen += [(o.needed, o.limit) for o in loads.at(times["end_ns"])]
    assert seen[5][0] > 4 and set(seen[6:]) == {(4, "external")}


def test_shrinking_stops_at_the_least_parallelism():
    job = Job(50, 16)
    assert job.scale(apply=True, min_parallelism=4).outcome == "applied"
    assert job.steps[1].instances == 4


def test_a_job_with_no_busy_time_is_refused_and_not_called_fine():
    job = Job(450)

    def load():
        trace = job.load()
        trace.applications[0].sql("update stream_reading set busy_ns = null")
        return trace

    with pytest.raises(obsdk.InputError, match=r"nothing was changed.*no busy time"):
        obsdk_diagnose.scale(load, apply=True)


def test_stale_figures_change_nothing():
    job = Job(450, age_s=600)
    with pytest.raises(obsdk.InputError, match=r"nothing was changed.*old"):
        job.scale(apply=True)
    assert job.rescales == []


def test_what_if_takes_parallelism_fixes_and_speed():
    trace = Job(450).load()
    changes = [{"parallelism": {"slow": 5}}, {"fixes": [1]}, {"faster": {"map": 2}, "parallelism": {"slow map": 1}}]
    assert [obsdk_diagnose.what_if(trace, **each).predicted_per_s for each in changes] == pytest.approx([500, 600, 200])
    for name, message in (("s", "fits 2 operators"), ("sink", "there are source, slow map")):
        with pytest.raises(obsdk.InputError, match=message):
            obsdk_diagnose.what_if(trace, parallelism={name: 2})


@pytest.mark.slow
def test_one_topology_of_several_is_chosen_by_its_name_or_id():
    with obsdk.load(storm.RECORDINGS / "local" / "capture") as trace:
        (slow,) = [app for app in trace.applications if app.name == "slow"]
        for wanted in ("slow", slow.id):
            assert obsdk_diagnose.what_if(trace, parallelism={"Slow": 4}, application=wanted).id == slow.id
            assert [plan.id for plan in obsdk_diagnose.scale(trace, application=wanted).applications] == [slow.id]
        for wanted, message in ((None, "has 7; choose with --application"), ("slwo", "no application is called")):
            with pytest.raises(obsdk.InputError, match=rf"{message}.*{slow.id} \(slow\)"):
                obsdk_diagnose.what_if(trace, application=wanted)


@pytest.mark.slow
def test_the_commands_on_a_recording():
    # Two subtasks sleep 4 ms for each record.
    (plan,) = support.cli_json("scale", RECORDING, "--rate", 900)["applications"]
    assert 400 < plan["actual_per_s"] <= 500 and plan["predicted_per_s"] >= 900
    assert [o["name"] for o in plan["operators"] if o["needed"] > o["parallelism"]] == ["Step"]
    prediction = support.cli_json("what-if", RECORDING, "--parallelism", "Step=4")
    assert prediction["predicted_per_s"] == pytest.approx(2 * plan["actual_per_s"])
    assert "it has ended" in support.cli("scale", RECORDING, "--apply", expect=2).stderr
    assert "needs bounds" in support.cli("watch", RECORDING, "--scale", expect=2).stderr


@pytest.mark.parametrize(
    ("arriving", "instances", "needed", "age_s", "windows", "after"),
    [
        *[(450, 2, 6, 0, 2, 4), (450, 2, 6, 600, 9, 2), (50, 4, 1, 0, 3, 4), (50, 4, 1, 0, 4, 2), (450, 4, 6, 0, 9, 4)],
        *[(450, 2, 6, 40, 4, 2), (50, 4, 1, 30, 5, 2)],  # A backlog decides nothing, but counts towards the wait.
    ],
)
def test_the_autoscaler_keeps_to_its_bounds_and_waits(arriving, instances, needed, age_s, windows, after):
    job, decisions = Job(arriving, instances), []
    autoscaler = Autoscaler(job.load, 2, 4, 30, decisions.append)
    if age_s == 600:  # Windows that come late to a long watch, and so are no backlog.
        autoscaler._began_ns = 0
    operators = [obsdk.Window.Operator("slow map", instances, needed, *[None] * 8)]
    shares = {f"by_{name}": {} for name in ("activity", "worker", "operator", "channel")}
    for number in range(windows):
        end_ns = time.time_ns() // 10**9 * 10**9 + (10 * number - age_s) * 10**9
        times = {"start_ns": end_ns - 10**10, "end_ns": end_ns}
        autoscaler.see(obsdk.Window(id="", application="stream", operators=operators, **times, **shares))
    support.wait_for(lambda: not autoscaler.is_acting, "the decision")
    assert job.steps[1].instances == after
    outcomes = [span.attributes["obsdk.scale.outcome"] for span in decisions]
    assert outcomes == ["applied"] * (after != instances)


@pytest.mark.slow
def test_watch_gives_each_operators_load_in_windows_and_gauges(tmp_path):
    capture = RECORDING.with_name("orders.jsonl.gz")
    printed = support.cli("watch", capture, "--once", "--json", "--window", "5s", "--file", tmp_path / "otlp").stdout
    operators = json.loads(printed.splitlines()[2])["operators"]
    assert [o["name"] for o in operators if o["needed"] > o["parallelism"]] == ["Slow"]
    assert all(f"obsdk.stream.{name}" in (tmp_path / "otlp").read_text() for name in ("capacity", "needed"))


def test_growth_that_shows_a_hot_key_is_mostly_taken_back():
    job = Job(900, 1)
    job.steps[1] = replace(job.steps[1], hot=0.8, routing="keyed", most=128)
    plan = job.scale(apply=True)
    assert (plan.operators[1].limit, job.steps[1].instances) == ("skew", 2)
    assert job.scale().changes == {}
