"""The model of a stream, against streams whose true capacities are known."""

import random
from dataclasses import replace

import pytest

import obsdk_diagnose
from support.streams import Step, application, fill, running, sustains, trace
from support.tables import T0

SOURCE = Step("source", 1e-5)


def slow(**changes):
    return replace(Step("slow", 0.01, 2, ("source",)), **changes)


def sized(app):
    return {
        id.removeprefix("stage:"): rest
        for id, *rest in app.sql("select operator_id, needed, limited_by from stream_load")
    }


def resized(steps, app):
    return [replace(step, instances=sized(app)[step.name][0]) for step in steps]


def random_graph(chance):
    steps = [replace(SOURCE, selectivity=chance.choice([1, 0.5]))]
    for number in range(chance.randint(1, 6)):
        inputs = tuple({chance.choice(steps).name for _ in range(2)})
        shape = chance.choice([{}, {"routing": "keyed", "most": 128}])
        cost, selectivity = chance.uniform(1e-4, 0.01), chance.choice([0.1, 1, 2])
        steps.append(Step(f"step {number}", cost, chance.randint(1, 3), inputs, selectivity, **shape))
    return steps


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(12))
def test_one_step_reaches_the_input_with_few_instances_to_spare_and_a_second_changes_nothing(seed):
    chance = random.Random(seed)
    steps = random_graph(chance)
    arriving = sustains(steps) * chance.uniform(1.3, 8)
    app = running(steps, arriving)
    after, price = resized(steps, app), app.findings[0].throughput
    fixed = [replace(s, instances=app.findings[0].fixes[0].parallelism.get(s.name, s.instances)) for s in steps]
    assert (price.actual_per_s, price.predicted_per_s) == pytest.approx((sustains(steps), sustains(fixed)), rel=0.01)
    assert sustains(after) > arriving
    for place, step in enumerate(after):
        fewer = replace(step, instances=max(int((step.instances - 1) / 1.2), 1))
        if step.instances > steps[place].instances:
            assert sustains([*after[:place], fewer, *after[place + 1 :]]) < arriving * 1.1
    again = running(after, arriving)
    assert (again.findings, resized(after, again)) == ([], after)


def test_a_finding_is_priced_in_records_a_second_and_time_to_catch_up():
    (finding,) = running([SOURCE, slow()], 450).findings
    assert (finding.kind, finding.fixes[0].parallelism) == ("backpressure", {"slow": 6})
    # 250 a second piled up for 30 s, and 150 a second are then to spare.
    price = finding.throughput
    assert (price.actual_per_s, price.predicted_per_s, price.catch_up_s) == pytest.approx((200, 600, 50))


def test_a_hot_key_gets_no_futile_growth():
    steps = [SOURCE, slow(instances=4, hot=0.8, routing="keyed", most=128)]
    app = running(steps, 300)
    assert sized(app)["slow"] == [4, "skew"]
    assert [finding.kind for finding in app.findings] == ["skew", "backpressure"]
    assert app.findings[0].throughput.predicted_per_s == pytest.approx(400)


def test_partitions_limit_growth_and_tasks_do_not():
    app = running([Step("group", 0.01, 2, routing="partitions", most=4)], 900)
    assert (sized(app)["group"], app.findings[0].kind) == ([4, "partitions"], "lag")
    assert app.findings[0].details["needed_without_maximum"] > 9
    assert sized(running([Step("bolt", 0.01, 2, routing="tasks", most=3)], 900))["bolt"][1] is None


def test_a_full_host_is_no_gain_and_a_half_used_one_doubles():
    assert sized(running([SOURCE, slow(instances=3, computes=True)], 900, cores=2))["slow"] == [3, "host"]
    assert sized(running([SOURCE, slow(instances=1, computes=True)], 900, cores=2))["slow"] == [2, "host"]
    assert sized(running([SOURCE, slow()], 450, cores=2))["slow"] == [6, None]


def test_growth_that_brought_nothing_shows_an_external_limit():
    def write(app):
        fill(app, [SOURCE, slow()], 900)
        fill(app, [SOURCE, slow(instances=8, cost_s=0.04)], 900, start_s=30)

    assert sized(application(write))["slow"] == [8, "external"]


def test_growth_that_helped_is_not_blamed_when_records_become_dearer():
    def write(app):
        fill(app, [SOURCE, slow()], 700)
        fill(app, [SOURCE, slow(instances=8)], 700, start_s=30, seconds=300)
        fill(app, [SOURCE, slow(instances=8, cost_s=0.04)], 700, start_s=330)

    needed, limit = sized(application(write))["slow"]
    assert needed >= 28 and limit is None


def test_a_queue_for_a_lock_is_an_external_limit_that_one_instance_reaches():
    app = running([SOURCE, slow(instances=4, cost_s=0.04, queues=0.75)], 450)
    assert sized(app)["slow"] == [4, "external"]
    predictions = [obsdk_diagnose.what_if(app, parallelism={"slow": count}) for count in (1, 8)]
    assert [(p.predicted_per_s, p.at_most) for p in predictions] == [(pytest.approx(100), False)] * 2


def test_waiting_beyond_any_rate_seen_is_a_bound_that_names_what_is_missing():
    def write(app):
        fill(app, [SOURCE, slow(instances=4)], 900)
        fill(app, [SOURCE, slow()], 900, start_s=30)

    app = application(write)
    predictions = [obsdk_diagnose.what_if(app, parallelism={"slow": count}) for count in (1, 4, 8)]
    assert [prediction.at_most for prediction in predictions] == [False, False, True]
    (plan,), (finding,) = obsdk_diagnose.scale(trace(write)).applications, app.findings
    assert plan.at_most and finding.throughput.at_most and "at most 800" in str(predictions[2])
    assert all("a run at that rate would show" in text for text in (str(plan), str(predictions[2]), finding.basis))
    computing = running([SOURCE, slow(computes=True)], 900, cores=16)
    assert not obsdk_diagnose.what_if(computing, parallelism={"slow": 8}).at_most


@pytest.mark.parametrize(("arriving", "least"), [(585, 6), (895, 9)])
def test_headroom_and_catching_up_together_cost_at_most_a_fifth(arriving, least):
    needed, _ = sized(running([SOURCE, slow(instances=1)], arriving))["slow"]
    assert least <= needed <= 1.2 * least
    # Its records then seem 2% dearer, and it has the backlog still.
    again = running([SOURCE, slow(instances=needed, cost_s=0.0102)], arriving, backlog=30 * (arriving - 100))
    assert sized(again)["slow"] == [needed, None]


@pytest.mark.parametrize("least", [5, 6, 7, 10, 20])
def test_a_cost_that_is_measured_a_little_high_adds_no_headroom_beyond_a_fifth(least):
    needed, _ = sized(running([SOURCE, slow(cost_s=0.0109)], 99 * least))["slow"]
    assert least <= needed <= 1.2 * least


def test_headroom_adds_no_instance_that_leaves_the_fullest_as_full():
    assert sized(running([Step("group", 0.01, routing="partitions", most=12)], 530))["group"] == [6, None]


def test_an_idle_job_gets_a_smaller_plan_and_no_finding():
    app = running([SOURCE, slow(instances=16)], 200)
    assert (sized(app)["slow"], app.findings) == ([3, None], [])
    assert {"backpressure", "lag", "skew"} <= set(app.checked)


def test_a_job_that_gets_no_records_needs_one_instance():
    def write(app):
        app.add("stream_operator", id="map", name="map", parallelism=4)
        figures = {"records_in": 0, "busy_ns": 10**7, "backlog": 0, "backlog_growth": 0}
        app.add("stream_operator", id="spout", name="spout", parallelism=2, routing="fixed")
        app.add("edge", from_id="spout", to_id="map", kind="pipelined")
        for id, own in (("map", figures), ("spout", figures | {"busy_ns": None})):
            app.add("stream_reading", operator_id=id, start_ns=T0, end_ns=T0 + 10**10, **own)

    (plan,) = obsdk_diagnose.scale(trace(write)).applications
    assert plan.changes == {"map": 1} and "No records came" in str(plan)


def test_a_held_back_source_without_a_backlog_is_a_guess_and_says_so():
    (finding,) = running([SOURCE, slow()], 600, shows_backlog=False).findings
    assert finding.details["input_per_s"] is None
    assert "input's rate is unknown" in finding.advice
    assert 6 <= finding.details["needed"] <= 7


@pytest.mark.parametrize(("backlog", "kinds"), [(400, []), (4000, ["backpressure"])])
def test_a_burst_is_no_finding_while_the_job_has_room_and_is_only_seconds_behind(backlog, kinds):
    def write(app):
        fill(app, [SOURCE, slow()], 120)
        held = {"operator_id": "stage:source", "instance": "0", "records_in": 3800, "records_out": 3800}
        held |= {"busy_ns": 10**7, "blocked_ns": 30 * 10**9, "backlog": backlog, "backlog_growth": 400}
        half = {"operator_id": "stage:slow", "records_in": 1900, "busy_ns": 19 * 10**9}
        for reading in (held, half | {"instance": "0"}, half | {"instance": "1"}):
            app.add("stream_reading", start_ns=T0 + 30 * 10**9, end_ns=T0 + 65 * 10**9, **reading)

    assert [finding.kind for finding in application(write).findings] == kinds


def test_the_input_is_unknown_where_one_instances_is():
    def write(app):
        app.add("stream_operator", id="source", name="source", parallelism=2)
        figures = {"start_ns": T0, "end_ns": T0 + 10**10, "records_in": 1000, "busy_ns": 10**10, "backlog": 9000}
        for instance, growth in (("a", 500), ("b", None)):
            app.add("stream_reading", operator_id="source", instance=instance, backlog_growth=growth, **figures)

    assert obsdk_diagnose.scale(trace(write)).applications[0].input_per_s is None


@pytest.mark.parametrize(("seconds", "grows"), [(30, False), (1200, True)])
def test_a_source_that_is_held_back_just_after_a_rescale_is_taken_to_be_catching_up(seconds, grows):
    def write(app):
        fill(app, [SOURCE, slow(instances=12)], 240, shows_backlog=False)
        fill(app, [SOURCE, slow(instances=3)], 3000, start_s=30, seconds=seconds, every_s=30, shows_backlog=False)

    assert (sized(application(write))["slow"][0] > 3) == grows


def test_unconnected_operators_are_sized_apart():
    def write(app):
        fill(app, [Step("behind", 0.01)], 250)
        fill(app, [Step("idle", 0.01, 8)], 50)

    app = application(write)
    assert sized(app) == {"behind": [3, None], "idle": [1, None]}
    assert [finding.throughput.actual_per_s for finding in app.findings] == [pytest.approx(100)]
    assert obsdk_diagnose.what_if(app, parallelism={"behind": 4}).predicted_per_s == pytest.approx(400)


@pytest.mark.parametrize(
    ("read", "growth", "summary"), [(0, 100, "is stuck"), (100, 100, "falls behind"), (100, 0, None)]
)
def test_offsets_alone(read, growth, summary):
    def write(app):
        app.add("stream_operator", id="group", name="group", parallelism=1, routing="partitions", max_parallelism=6)
        figures = {"records_in": read * 10, "backlog": 500 + growth * 10, "backlog_growth": growth * 10}
        app.add("stream_reading", operator_id="group", instance="a", start_ns=T0, end_ns=T0 + 10**10, **figures)

    app = application(write)
    assert [summary in finding.summary for finding in app.findings] == ([True] if summary else [])
    assert sized(app)["group"] == [3 if summary == "falls behind" else 1, None]


@pytest.mark.parametrize(
    ("readings", "capacity"),
    [([(5, 500, 400), (0, 1000, 500)], None), ([(20, 0, 0), (70, 500, 500), (100, 1500, 1000)], 10)],
)
def test_offsets_show_a_capacity_only_while_a_consumer_is_behind_and_reads(readings, capacity):
    def write(app):
        app.add("stream_operator", id="group", name="group", parallelism=1, routing="partitions", max_parallelism=6)
        for number, reading in enumerate(readings):
            times = {"start_ns": T0 + number * 10**10, "end_ns": T0 + (number + 1) * 10**10}
            figures = dict(zip(("records_in", "backlog", "backlog_growth"), reading, strict=True))
            app.add("stream_reading", operator_id="group", instance="a", **times, **figures)

    assert application(write).sql("select capacity_per_s from stream_load") == [(pytest.approx(capacity),)]


def test_a_loop_in_the_graph_is_sized():
    def write(app):
        fill(app, [SOURCE, slow(), Step("retry", 1e-4, inputs=("slow",), selectivity=0)], 450)
        app.add("edge", from_id="stage:retry", to_id="stage:slow", kind="pipelined")

    assert sized(application(write))["slow"] == [6, None]


def test_a_run_that_has_ended_is_judged_by_its_overload():
    def write(app):
        fill(app, [SOURCE, slow()], 450, every_s=2)
        fill(app, [SOURCE, slow()], 10, start_s=30, seconds=60, every_s=2)
        app.ended = True

    app = application(write)
    assert [finding.details["input_per_s"] for finding in app.findings] == [pytest.approx(450)]
    history = app.sql(
        "select per_s, capacity_per_s from stream_history where operator_id = 'stage:slow' order by end_ns"
    )
    assert (*history[0], *history[-1]) == pytest.approx((200, 200, 10, 200))


def test_a_level_backlog_of_an_hour_is_no_all_clear():
    def write(app):
        app.add("stream_operator", id="group", name="group", parallelism=1, routing="partitions", max_parallelism=6)
        figures = {"records_in": 10_000, "backlog": 3_600_000, "backlog_growth": 0}
        app.add("stream_reading", operator_id="group", instance="a", start_ns=T0, end_ns=T0 + 10**10, **figures)

    assert [(f.kind, f.details["lag_s"]) for f in application(write).findings] == [("lag", pytest.approx(3600))]
