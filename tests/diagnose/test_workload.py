"""What the replay is given, for small runs whose times can be followed by hand. Times are in milliseconds."""

import pytest

import obsdk_diagnose
from obsdk_diagnose.batch._workload import Workload
from support.tables import MS, T0, add_span, trace_of


def workload(stages, executors=((0, None),), end=20_000):
    """A stage is its start, its end and its tasks; a task its start, its end and any columns that are not as usual.

    An executor is when it came and left, and has one slot.
    """

    def fill(app):
        app.end_ns = T0 + end * MS
        for number, (came, left) in enumerate(executors):
            app.add("process", id=str(number), slots=1, start_ns=T0 + came * MS, end_ns=left and T0 + left * MS)
        for number, (*times, tasks) in enumerate(stages):
            add_span(app, f"stage:{number}", None, *times)
            for index, (launch, finish, *unusual) in enumerate(tasks):
                id, row = f"task:{number}.{index}", {"process_id": "0", "partition": index} | dict(*unusual)
                app.add("task", span_id=id, partition=row.pop("partition"), speculative=row.pop("speculative", False))
                add_span(app, id, f"stage:{number}", launch, finish, **row)

    return Workload(trace_of(fill).applications[0])


def ms(values):
    return [ns / MS for ns in values]


def on(executor, **columns):
    return {"process_id": str(executor), **columns}


def test_a_task_keeps_its_slot_through_a_quick_handover_to_one_that_was_waiting():
    first = (10, 900, [(13, 100), (130, 200), (190, 300), (500, 870)])
    run = workload([first, (910, 1000, [(920, 1000)]), (1000, 1100, [(1005, 1100)])])
    assert [ms(stage.durations) for stage in run.stages] == [[117, 60, 110, 370], [85], [95]]
    assert ms(stage.lead for stage in run.stages) == [3, 10, 5]
    assert ms(stage.tail for stage in run.stages) == [30, 0, 0]


def test_containers_hand_over_for_up_to_five_seconds():
    run = workload([(10, 13_000, [(10, 1000), (5900, 7000), (12_000, 13_000)])], executors=())
    assert ms(run.stages[0].durations) == [5890, 1100, 1000]


def test_a_stage_that_is_ready_as_a_task_ends_was_waiting_for_its_slot():
    run = workload([(10, 500, [(10, 500)]), (500, 900, [(599, 700), (800, 900)])])
    assert [ms(stage.durations) for stage in run.stages] == [[589], [101, 100]]


def test_a_wait_behind_another_stage_is_no_lead_and_one_on_an_idle_cluster_is():
    stages = [(0, 1000, [(0, 1000)]), (500, 1500, [(1000, 1500)]), (1470, 1600, [(1500, 1600)])]
    run = workload([*stages, (1600, 5000, [(4600, 5000)])])
    assert ms(stage.lead for stage in run.stages) == [0, 0, 30, 3000]


def test_a_stage_with_no_task_is_all_tail_and_an_open_one_has_none():
    run = workload([(100, 350, []), (400, None, [(400, 500)])])
    assert ms(stage.tail for stage in run.stages) == [250, 0]


def test_retries_copies_and_tasks_that_outlive_their_stage():
    retried = [(0, 300, {"status": "failed"}), (300, 700, {"partition": 0})]
    copied = [(1000, 1950, {"status": "killed"}), (1400, 1900, on(1, partition=0, speculative=True))]
    outlived = [(3000, 3450), (3000, 9000, on(1))]
    run = workload([(0, 730, retried), (1000, 1960, copied), (3000, 3500, outlived)], [(0, None)] * 2)
    assert [stage.repeats for stage in run.stages] == [{1: (0, None)}, {1: (0, 400 * MS)}, {}]
    assert [stage.abandoned for stage in run.stages] == [set(), {0}, {1}]
    assert ms(stage.tail for stage in run.stages) == [30, 60, 50]


def test_an_executor_that_is_new_or_late_is_usable_from_its_first_launch():
    tasks = [(1020, 3000), (1050, 3000, on(1)), (1070, 3000, on(2)), (1500, 3000, on(3))]
    run = workload([(1000, 3000, tasks)], [(0, None), (0, None), (1010, None), (0, None)])
    assert ms(pool.delay for pool in run.pools) == [0, 0, 70, 500]


@pytest.mark.parametrize(("queued", "slots"), [(900, 2), (1100, 1)])
def test_an_executor_that_ran_nothing_has_slots_unless_tasks_queued_beside_it(queued, slots):
    run = workload([(1000, 4000, [(1000, 1000 + queued), (1000 + queued, 4000)])], [(0, None), (500, None)])
    assert sum(pool.slots for pool in run.pools) == slots


def test_a_stage_has_the_slots_of_its_middle_or_of_its_last_launch():
    stages = [
        (start, start + 1000, [(start, start + 800), (start + 800, start + 1000)]) for start in range(0, 4000, 1000)
    ]
    run = workload(stages, [(0, None), (400, 500), (1700, 1800), (2600, 2700)])
    assert [run.slots_during(stage) for stage in run.stages] == [2, 2, 1, 1]


def test_the_drivers_stretches_leave_out_the_slightest():
    run = workload([(500, 1000, [(500, 1000)]), (1005, 2000, [(1005, 2000)])], end=5000)
    run.app.analyze()
    stretches = [((start - T0) / MS, (end - T0) / MS, category) for start, end, category in run.taskless]
    assert stretches == [(0, 500, "startup"), (2000, 5000, "driver")]


def test_a_stage_whose_tasks_the_log_lacks_is_a_stretch_with_no_task():
    run = workload([(0, 700, [])], end=700)
    run.app.analyze()
    assert run.taskless == [(T0, T0 + 700 * MS, "unknown")]


def test_cores_are_held_only_within_the_run():
    app = workload([], [(-1000, None), (500, 3000), (9000, 9500)], end=8000).app
    held = obsdk_diagnose.cores_held(app)
    assert (held.peak, held.executor_s, held.core_hours * 3600) == pytest.approx((2, 10.5, 10.5))
    assert [held.core_s(*size) for size in ((1, 8), (1, 9), (4, 8), (2, 2))] == pytest.approx([8, 9, 21, 10.5 / 4])
