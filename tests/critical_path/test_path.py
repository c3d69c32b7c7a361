"""The path through runs whose answer is known by construction."""

import io

import pytest

import obsdk
from support import batch
from support.batch import Stage
from support.logs import analyze, assert_tiles
from support.planted import RECORDINGS


def tasks_on_path(trace):
    return [row["span_id"] for row in trace.query("from critical_path where span_id is not null order by start_ns")]


def seconds(report, category):
    return sum(part.end_ms - part.start_ms for part in report.critical_path if part.category == category) / 1000


def test_it_follows_freed_slots_and_the_later_parent():
    stages = [Stage([100, 30, 40, 50]), Stage([10]), Stage([20], parents=[0, 1], gap=7)]
    trace = batch.load(stages, slots=2)
    assert tasks_on_path(trace) == ["t0.1", "t0.2", "t0.3", "t2.0"]
    assert seconds(trace.analyze().applications[0], "driver") == 0.007


@pytest.mark.parametrize("seed", range(6))
def test_every_task_on_it_delays_the_run(seed):
    stages = batch.random_chain(seed)
    trace = batch.load(stages, slots=3)
    assert_tiles(trace.analyze().applications[0])
    path = [tuple(map(int, id[1:].split("."))) for id in tasks_on_path(trace)]
    length = batch.length_ms(stages, 3)
    assert sum(stages[stage].tasks[task] for stage, task in path) + sum(stage.gap for stage in stages) == length
    stages[path[-1][0]].tasks[path[-1][1]] += 1
    assert batch.length_ms(stages, 3) == length + 1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("run", "category", "at_least_s"),
    [
        ("driver-gap", "driver", 5),
        ("retries", "failed_attempt", 1.4),
        ("startup", "executor_wait", 30),
        ("gc", "gc", 2),
    ],
)
def test_planted_time_lands_in_its_category(run, category, at_least_s):
    report = analyze(RECORDINGS / f"{run}.zstd")
    assert_tiles(report)
    assert seconds(report, category) >= at_least_s
    assert seconds(analyze(RECORDINGS / "healthy.zstd"), category) < at_least_s / 2


@pytest.mark.parametrize(("busy", "blamed"), [(5, "producer"), (95, "consumer")])
def test_a_pipelined_consumer_is_blamed_only_if_it_was_busy(busy, blamed):
    class Reader:
        @obsdk.hookimpl
        def obsdk_read(self, loader):
            loader.claim(lambda source: True)
            app = loader.application("made-up", "run")
            for name, end in (("producer", 98), ("consumer", 100)):
                times = {"start_ns": 10**18, "end_ns": 10**18 + end * 10**7, "status": "succeeded"}
                app.add("span", id=name, kind="stage", key=name, **times)
                app.add("span", id=f"{name} task", parent_id=name, kind="task", **times)
            app.add("edge", from_id="producer", to_id="consumer", kind="pipelined")
            for name, value in (("busy", busy), ("idle", 100 - busy)):
                app.add("measure", subject_id="consumer task", name=name, value=value * 10**7, unit="ns")

    report = analyze(io.BytesIO(b"\0"), plugins=[Reader()])
    assert max(report.critical_path, key=lambda part: part.end_ms - part.start_ms).stage_id == blamed


def test_a_reducer_that_is_preempted_for_a_maps_retry_hides_no_work():
    spans = {
        "map": ("stage", None, 0, 60, "succeeded"),
        "reduce": ("stage", None, 31, 70, "succeeded"),
        "map 0": ("task", "map", 0, 30, "failed"),
        "map 1": ("task", "map", 0, 29, "succeeded"),
        "reduce 0": ("task", "reduce", 31, 70, "succeeded"),
        "reduce 1": ("task", "reduce", 32, 35, "killed"),
        "map 0 again": ("task", "map", 36, 60, "succeeded"),
        "reduce 1 again": ("task", "reduce", 61, 65, "succeeded"),
    }

    class Reader:
        @obsdk.hookimpl
        def obsdk_read(self, loader):
            loader.claim(lambda source: True)
            app = loader.application("made-up", "run")
            for id, (kind, parent, start, end, status) in spans.items():
                times = {"start_ns": 10**18 + start * 10**9, "end_ns": 10**18 + end * 10**9}
                app.add("span", id=id, parent_id=parent, kind=kind, key=id, status=status, **times)
                if parent:
                    app.add("task", span_id=id, partition=int(id.split()[1]))
            app.add("edge", from_id="map", to_id="reduce", kind="blocking")

    trace = obsdk.load(io.BytesIO(b"\0"), plugins=[Reader()])
    assert tasks_on_path(trace) == ["map 0", "map 0 again", "reduce 0"]
    assert seconds(trace.analyze().applications[0], "startup") == 0
