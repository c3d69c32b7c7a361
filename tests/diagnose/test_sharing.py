"""Prices where tasks slow each other down, against reruns on a made-up machine that is stepped by brute force."""

import io

import numpy as np
import pytest

import obsdk
from obsdk import edits
from obsdk_diagnose.batch._sharing import _stretch
from obsdk_diagnose.batch._simulator import BatchSimulator
from support.batch import EPOCH, MS
from support.logs import DEMO

STEP_MS = 10
SKEWED, EVEN = [2000] * 7 + [66_000], [10_000] * 8


def run(work_ms, slots, stretch):
    """Each task's start and end. With every other slot busy, work takes 1 + `stretch` times as long."""
    left, running, times, now = list(enumerate(work_ms)), {}, {}, 0
    while left or running:
        while left and len(running) < slots:
            task, work = left.pop(0)
            running[task], times[task] = work, [now]
        now += STEP_MS
        done = STEP_MS / (1 + stretch * (len(running) - 1) / max(slots - 1, 1))
        running = {task: rest - done for task, rest in running.items()}
        for task in [task for task, rest in running.items() if rest <= 0]:
            times[task].append(now)
            del running[task]
    return list(times.values())


def seconds(work_ms, slots, stretch):
    return max(end for _, end in run(work_ms, slots, stretch)) / 1000


def simulator(work_ms, slots, stretch, on_cpu=1, machines=1):
    times = [[(EPOCH + ms) * MS for ms in pair] for pair in run(work_ms, slots, stretch)]

    class Reader:
        @obsdk.hookimpl
        def obsdk_read(self, loader):
            loader.claim(lambda source: True)
            app = loader.application("made-up", "run")
            app.start_ns, app.end_ns = EPOCH * MS, max(end for _, end in times)
            app.ended, app.status = True, "succeeded"
            app.add("span", id="s", kind="stage", status="succeeded", start_ns=app.start_ns, end_ns=app.end_ns)
            for n in range(machines):
                app.add("process", id=f"p{n}", host=f"h{n}", slots=slots // machines, start_ns=app.start_ns)
            for n, (start, end) in enumerate(times):
                row = {"kind": "task", "parent_id": "s", "process_id": f"p{n % machines}", "status": "succeeded"}
                app.add("span", id=f"t{n}", start_ns=start, end_ns=end, **row)
                app.add("task", span_id=f"t{n}", partition=n, run_ns=end - start, cpu_ns=int(work_ms[n] * MS * on_cpu))

    (app,) = obsdk.load(io.BytesIO(b"\0made up"), plugins=[Reader()]).applications
    app.analyze()
    return app.simulator


@pytest.mark.parametrize(("slots", "stretch"), [(2, 0), (2, 0.4), (4, 0.6)])
def test_a_hot_task_ran_faster_alone_than_its_pieces_will_side_by_side(slots, stretch):
    saved = seconds(SKEWED, slots, stretch) - seconds(EVEN, slots, stretch)
    model, spread = simulator(SKEWED, slots, stretch), [edits.Repartition("s", 8)]
    low, high = model.range_s(spread)
    assert model.saving_s(spread) == pytest.approx(saved, rel=0.05)
    assert low < saved <= high


def test_waiting_does_not_stretch():
    saved = seconds(SKEWED, 2, 0) - seconds(EVEN, 2, 0)
    assert simulator(SKEWED, 2, 0, on_cpu=0.001).saving_s([edits.Repartition("s", 8)]) == pytest.approx(saved, 0.001)


def test_tasks_on_machines_of_their_own_have_no_company():
    saved = seconds(SKEWED, 2, 0) - seconds(EVEN, 2, 0)
    assert simulator(SKEWED, 2, 0, on_cpu=0.6, machines=2).range_s([edits.Repartition("s", 8)]) == (saved, saved)


def test_one_slot_runs_each_task_faster_than_two_did():
    saved = seconds(EVEN, 2, 0.4) - seconds(EVEN, 1, 0.4)
    assert simulator(EVEN, 2, 0.4).saving_s([edits.Resize(1)]) == pytest.approx(saved, rel=0.02)


def test_removing_a_lone_tail_leaves_the_other_tasks_as_they_were():
    saved = seconds(SKEWED, 2, 0.4) - seconds([2000] * 8, 2, 0.4)
    shorter = [edits.Shorten({"t7": 64_000 * MS})]
    assert simulator(SKEWED, 2, 0.4).saving_s(shorter) == pytest.approx(saved, rel=0.02)


@pytest.mark.parametrize("stretch", [0, 0.25])
def test_a_run_that_never_had_company_has_a_range_that_allows_for_it(stretch):
    low, high = simulator([8000], 2, stretch).range_s([edits.Repartition("s", 2)])
    assert low <= seconds([8000], 2, stretch) - seconds([4000] * 2, 2, stretch) <= high


@pytest.mark.parametrize(
    ("work_ms", "most", "then"),
    [([6000] * 2, 3, [4000] * 3), ([6000] * 2, 0, [6000] * 2), ([500, 6000], 9, [500, 6000])],
)
def test_more_cores_divide_only_an_even_stage_that_the_engine_would_cut_finer(work_ms, most, then):
    model = simulator(work_ms, 2, 0, on_cpu=0)
    model.most_tasks = lambda _: most
    assert model.saving_s([edits.Resize(4)]) == seconds(work_ms, 2, 0) - seconds(then, 4, 0)


@pytest.mark.parametrize("slots", [3, 4, 5])
def test_company_is_the_share_of_the_other_slots_that_are_busy(slots):
    work = [6000] * 6
    saved = seconds(work, 6, 0.6) - seconds(work, slots, 0.6)
    assert simulator(work, 6, 0.6).saving_s([edits.Resize(slots)]) == pytest.approx(saved, abs=0.05)


def test_tasks_have_company_on_each_of_several_machines():
    low, high = simulator(SKEWED, 4, 0, on_cpu=0.6, machines=2).range_s([edits.Repartition("s", 8)])
    assert low < high


def stretch_of(*tasks, cores=2):
    cpu, runnable, company = np.array(tasks).T
    return _stretch(cpu * 1e9, runnable * 1e9, company, cores)


def test_a_stretch_is_what_company_adds_to_the_loss_of_lone_tasks():
    # In seconds: CPU time, the time that it took, and the company. The last task mostly waited for something else.
    lone, paired, crowded, waiting = (9, 9.9, 0), (30, 33, 0.5), (10, 23, 0.8), (90, 300, 1)
    assert stretch_of(lone, paired, crowded, waiting) == pytest.approx((1.3 - 0.1) / 0.8)
    assert stretch_of((9, 8, 0), (10, 14, 1)) == pytest.approx(0.4)


def test_where_little_work_had_company_a_guess_makes_up_the_rest():
    guess = stretch_of((9, 9, 0))
    assert 0 < guess < 0.25
    assert stretch_of((9, 9, 0), (2.5, 5, 1)) == pytest.approx(1 / 4 + guess * 3 / 4)
    assert stretch_of((10, 11, 0), cores=1) == pytest.approx(guess - 0.1)


def test_a_stage_keeps_its_tasks_unless_it_gets_more_cores():
    model = simulator([5000, 6000], 2, 0, on_cpu=0)
    model.most_tasks = lambda _: 9
    assert model.saving_s([edits.Resize(2)]) == 0


def test_stages_that_a_change_leaves_alone_add_nothing_to_its_range(monkeypatch):
    def range_s(waves):
        monkeypatch.setattr("obsdk_diagnose.batch._simulator._MANY_WAVES", waves)
        return BatchSimulator(app.simulator.workload).range_s(app.findings[0].edits)

    (app,) = obsdk.load(DEMO).applications
    app.analyze()
    assert range_s(0) == pytest.approx(range_s(10**9))
