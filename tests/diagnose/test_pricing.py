"""Edits, the simulator, the grouping of candidates, and the steps from causes to findings."""

import functools
import random
from types import SimpleNamespace

import pytest

import obsdk
from obsdk import edits
from obsdk._findings import steps
from obsdk_diagnose.batch._candidates import Candidate, merged
from obsdk_diagnose.batch._change import Change
from obsdk_diagnose.batch._simulator import BatchSimulator, Replay
from obsdk_diagnose.batch._workload import NEVER, Pool
from obsdk_diagnose.batch._workload import Stage as Ran
from support import batch
from support.batch import MS, Stage


def chain():
    return [Stage([40, 10, 20, 30], gap=6), Stage([60, 12, 12], [0], gap=20), Stage([16, 8, 24], [1], gap=4)]


@functools.cache
def analysed(shape):
    stages = chain() if shape == "chain" else [Stage([70]), Stage([100]), Stage([10], parents=[0, 1])]
    (app,) = batch.load(stages, slots=2, scale=1 if shape == "chain" else 100).applications
    app.analyze()
    return app


def saving_ms(changes):
    return round(BatchSimulator(analysed("chain").simulator.workload).saving_s(changes) * 1000, 6)


# Each edit, with what it does to the brute-force scheduler's input, in the order in which they take effect.
EDITS = [
    (edits.Shorten({"t0.0": 10 * MS}), lambda run: run[0].tasks.__setitem__(0, run[0].tasks[0] - 10)),
    (edits.Shorten({"t0.0": 4 * MS}), lambda run: run[0].tasks.__setitem__(0, run[0].tasks[0] - 4)),
    (edits.Shorten({"t2.2": 99 * MS}), lambda run: run[2].tasks.__setitem__(2, 0)),
    (edits.Drop(["t1.1"]), lambda run: run[1].tasks.__setitem__(1, 0)),
    (edits.SpeedUp("s0", 2), lambda run: setattr(run[0], "tasks", [ms // 2 for ms in run[0].tasks])),
    (edits.SpeedUp("s2", 2), lambda run: setattr(run[2], "tasks", [ms // 2 for ms in run[2].tasks])),
    (edits.SpeedUp("s2", 4), lambda run: setattr(run[2], "tasks", [ms // 4 for ms in run[2].tasks])),
    (edits.Repartition("s1", 4), lambda run: setattr(run[1], "tasks", [sum(run[1].tasks) // 4] * 4)),
    (edits.ShortenGap("s1", 5 * MS), lambda run: setattr(run[1], "gap", run[1].gap - 5)),
    (edits.ShortenGap("s1", 7 * MS), lambda run: setattr(run[1], "gap", run[1].gap - 7)),
    (edits.ShortenGap("s2", 9 * MS), lambda run: setattr(run[2], "gap", 0)),
]


def test_any_edits_in_any_order_save_what_a_brute_force_schedule_does():
    chance = random.Random(0)
    for _ in range(25):
        chosen, slots, run = [pair for pair in EDITS if chance.random() < 0.5], chance.choice((1, 2, 3, 5)), chain()
        for _, apply in chosen:
            apply(run)
        changes = [edit for edit, _ in chosen] + [edits.Resize(slots), edits.Resize(8)]
        for _ in range(2):
            chance.shuffle(changes)
            assert saving_ms(changes) == batch.length_ms(chain(), 2) - batch.length_ms(run, slots)


@pytest.mark.parametrize(
    ("changes", "durations"),
    [
        ([edits.Drop(["s"])], [0, 0, 0]),
        ([edits.Drop(["s"]), edits.Repartition("s", 2, 5)], [0, 0, 0]),
        ([edits.Shorten({"a": 101})], [0, 20, 30]),
        ([edits.Repartition("s", 2, 10)], [70, 70]),
        ([edits.Repartition("s", 1, 60)], [60]),
        ([edits.Repartition("s", 2, 10), edits.SpeedUp("s", 2)], [35, 35]),
        ([edits.Repartition("s", 1, 10, ["a", "elsewhere"])], [100, 40]),
        ([edits.Repartition("s", 5), edits.Repartition("s", 2, 10)], [70, 70]),
        ([edits.Repartition("s", 5), edits.Repartition("s", 2)], [30] * 5),
    ],
)
def test_what_edits_leave_of_a_stage(changes, durations):
    stage = ran("s", 0, [100, 20, 30], task_ids=list("abc"))
    assert Change(changes).durations(stage) == Change(changes[::-1]).durations(stage) == durations


def ran(id, start, durations, launches=None, **fields):
    fields = {"task_ids": [f"{id}{n}" for n in range(len(durations))]} | fields
    launches = launches or [start] * len(durations)
    end = max(map(sum, zip(launches, durations, strict=True)), default=start)
    return Ran(id, id, "step", 0, "succeeded", start, end, launches=launches, durations=durations, **fields)


def workload(stages, pools, end=0):
    """`pools` has the slots of each and, if it matters, its delay, when it left and whether it was lost."""
    pools = [pool + (0, NEVER, False)[len(pool) - 1 :] for pool in pools]
    made = [Pool(slots, slots, delay, until, lost, stages[0], delay) for slots, delay, until, lost in pools]
    end = end or max(stage.end for stage in stages)
    had = sum(pool.slots for pool in made)
    return SimpleNamespace(stages=stages, pools=made, start=0, end=end, scale=lambda cores: cores / had if cores else 1)


def end_of(run, *changes):
    return Replay(run, Change(changes)).run()


def test_executors_come_late_and_leave():
    late = workload([ran("s", 0, [10] * 4, [0, 10, 15, 20])], [(1,), (1, 15)])
    assert (end_of(late), end_of(late, edits.Resize(4)), end_of(late, edits.Resize(1))) == (30, 20, 40)
    for lost, kept_until in ((True, 20), (False, 30)):
        left = workload([ran("s", 0, [10] * 4, [0, 0, 10, 20])], [(1,), (1, 0, 5, lost)])
        assert (end_of(left), end_of(left, edits.KeepExecutors())) == (30, kept_until)
    assert end_of(workload([ran("s", 0, [10, 10], [0, 10])], [(1, 0, 5, True)])) == 20
    assert end_of(workload([ran("s", 0, [10, 10])], [(1,), (1, 0, 0, True)])) == 10


@pytest.mark.parametrize("seed", range(20))
def test_a_stage_that_runs_alone_is_launched_as_any_other(seed, monkeypatch):
    def launches(waves):
        monkeypatch.setattr("obsdk_diagnose.batch._simulator._MANY_WAVES", waves)
        replay = Replay(run, Change())
        return replay.run(), replay.schedule

    chance = random.Random(seed)
    stages = [ran(id, start, chance.choices(range(9), k=20), gap=start) for id, start in (("a", 0), ("b", 5 * seed))]
    run = workload(stages, [(2,), (chance.randint(1, 3), chance.randint(0, 60), chance.choice([NEVER, NEVER, 30]))])
    assert launches(0) == launches(NEVER)


def test_executors_that_all_leave_during_a_stage_of_many_waves_are_not_used_after():
    run = workload([ran("s", 0, [10] * 8, [0, 0, *range(10, 70, 10)])], [(2, 0, 5, False)])
    assert end_of(run) == 70


def test_a_retry_follows_its_attempt_and_a_killed_copy_is_not_waited_for():
    retried = workload([ran("s", 0, [10, 7], [0, 10], repeats={1: (0, None)})], [(2,)])
    assert (end_of(retried), end_of(retried, edits.Drop(["s0"]))) == (17, 7)
    copied = workload([ran("s", 0, [50, 7], [0, 20], repeats={1: (0, 20)}, abandoned={0})], [(2,)])
    assert (end_of(copied), end_of(copied, edits.Shorten({"s0": 45}))) == (27, 12)
    assert [end_of(copied, edits.Repartition("s", count)) for count in (1, 2, 3)] == [7, 3, 4]
    cancelled = workload([ran("s", 3, [50, 60], gap=3, tail=9, abandoned={0, 1})], [(1,)])
    assert end_of(cancelled) == end_of(cancelled, edits.Repartition("s", 4)) == 3 + 9


def test_the_drivers_own_time_stays_unless_it_is_shortened():
    run = workload([ran("s", 5, [10], [7], gap=5, lead=2, tail=3)], [(1,)], end=47)
    assert end_of(run) == 5 + 2 + 10 + 3 + 30
    assert [end_of(run, edits.ShortenGap(None, ns)) for ns in (10, 99)] == [40, 20]
    assert end_of(run, edits.Drop(["s"])) == 5 + 30
    assert BatchSimulator(run).error == pytest.approx(3 / 47)
    run.start = 2
    assert BatchSimulator(run).error == pytest.approx(5 / 45)


def test_stages_that_compete_keep_their_order():
    first, second = ran("a", 0, [10, 10, 10], [0, 20, 30]), ran("b", 4, [10], [10], gap=4)
    replay = Replay(workload([first, second], [(1,)]), Change())
    assert (replay.run(), replay.starts[second], replay.ends[second]) == (40, 4, 20)
    retried = ran("a", 0, [10, 10], [0, 20], repeats={1: (0, None)})
    replay = Replay(workload([retried, other := ran("b", 1, [29, 10], [1, 10], gap=1)], [(2,)]), Change())
    assert (replay.run(), replay.ends[retried], replay.ends[other]) == (30, 30, 30)


def test_a_stage_that_comes_sooner_takes_its_turn_and_a_later_one_waits_for_its_own():
    first, second = ran("a", 0, [10, 20, 30], [0, 15, 35]), ran("b", 8, [5], [10], gap=8)
    for changes, ends in (
        ([], (65, 15)),
        ([edits.Shorten({"a0": 5})], (60, 30)),
        ([edits.Shorten({"a0": 2})], (63, 13)),
    ):
        replay = Replay(workload([first, second], [(1,)]), Change(changes))
        assert (replay.run(), replay.ends[second]) == ends
    early, late = ran("a", 0, [10, 20], [0, 15]), ran("b", 0, [5], [10])
    replay = Replay(workload([early, late], [(1,)]), Change())
    assert (replay.run(), replay.ends[late]) == (35, 15)


def test_a_run_with_no_stage_or_with_empty_ones_keeps_the_drivers_time():
    assert end_of(workload([], [], end=9)) == 9
    busy, empty = ran("a", 0, [10]), ran("b", 0, [])
    assert end_of(workload([busy, empty], [(1,)])) == 10


def test_more_cores_are_shared_among_the_executors():
    assert end_of(workload([ran("s", 0, [10] * 4)], [(1,)]), edits.Resize(4)) == 10
    assert end_of(workload([ran("s", 0, [10] * 7)], [(1,), (1,), (1,)]), edits.Resize(6)) == 20
    assert end_of(workload([ran("s", 0, [40])], [(4,)]), edits.Repartition("s", 4)) == 10


class Slow(obsdk.Cause):
    kind = "slow_step"
    size: int = 0
    _private: int = 0

    def words(self, app):
        assert app.id == "run"
        return obsdk.Words("Slow", "it was slow.", [obsdk.Fix("hurry"), obsdk.Fix("wait")], no_help="cores")


class Reason(Slow):
    kind, label, explains = "reason", "reasons", ("slow_step",)


class Failed(Slow):
    kind = "failure"


def off(task, seconds=4):
    return (edits.Shorten({task: int(seconds * 1e9)}),)


def test_a_price_is_what_the_run_would_gain():
    # Stages 0 and 1 run side by side for 7 and 10 s, so the longer can gain 3 s and the shorter nothing.
    causes = [
        Slow(edits=off("t1.0")),
        Slow(edits=off("t1.0", 1.2344), figure="bound"),
        Slow(edits=off("t1.0"), figure="sign"),
        Slow(edits=off("t0.0"), off_path_s=4),
        Slow(edits=(edits.Resize(1),)),
        Slow(edits=off("t0.0")),
        Slow(at_most_s=2),
        Slow(edits=(edits.Resize(1),), off_path_s=4),
    ]
    priced = steps.price(analysed("fork"), causes)
    assert [(causes.index(p.cause), p.saving_s, p.upper_bound_s, p.off_path) for p in priced] == [
        (0, 3, None, False),
        (1, None, 1.234, False),
        (2, None, None, False),
        (3, 0, None, True),
        (6, None, 2, False),
        (7, 0, None, True),
    ]


def test_a_range_and_a_bound_cover_the_least_and_the_most_that_a_fix_could_remove():
    unsure = {"edits": off("t1.0", 2), "least_edits": off("t1.0", 1), "most_edits": off("t1.0", 9)}
    causes = [Slow(edits=off("t1.0", 2)), Slow(**unsure), Slow(**unsure, figure="bound")]
    priced = [(p.saving_s, p.saving_range_s, p.upper_bound_s) for p in steps.price(analysed("fork"), causes)]
    assert priced == [(2, (1.8, 2.2), None), (2, (0.9, 3.3), None), (None, None, 3)]


def test_a_failure_leads_then_the_dearest_and_what_is_explained_goes():
    unpriced, cheap, bound = steps.Priced(Slow()), steps.Priced(Slow(), 0.5), steps.Priced(Slow(), None, 5)
    failed, reason = steps.Priced(Failed()), steps.Priced(Reason(span_id="s1"), 2)
    explained = steps.Priced(Slow(span_id="s1"), 9)
    assert steps.rank([unpriced, cheap, explained, bound, reason, failed]) == [failed, bound, reason, cheap, unpriced]


@pytest.mark.parametrize(
    ("looks", "checked", "cannot_see", "seen"),
    [
        ([obsdk.Looked(Slow), obsdk.Looked(Reason), obsdk.Looked(Failed)], ["SLOW STEP", "REASONS"], [], None),
        ([obsdk.Looked(Slow), obsdk.Looked(Slow, False, seen=True)], [], ["SLOW STEP"], None),
        ([obsdk.Looked(Slow, False, "no timer")], [], ["SLOW STEP (no timer)"], None),
        ([obsdk.Looked(Slow, seen=True), obsdk.Looked(Reason, seen=True)], [], [], "SLOW STEP, REASONS"),
    ],
)
def test_each_kind_that_was_looked_for_is_accounted_for(looks, checked, cannot_see, seen):
    app = SimpleNamespace(checked=["earlier"], cannot_see=["earlier"], notes=[], term=str.upper)
    steps.account(app, looks, [steps.Priced(Failed())])
    assert (app.checked, app.cannot_see) == (["earlier", *checked], ["earlier", *cannot_see])
    assert app.notes == ([f"Seen, with no saving large or sure enough to list: {seen}."] if seen else [])


def test_a_finding_has_its_causes_words_and_figures():
    cause = Slow(span_id="s1", stage_ids=("1", "7"), edits=off("t1.0"), off_path_s=4, size=5)
    remarks = [obsdk.Remark("s1", "the host was busy", {"load": 9}), obsdk.Remark("s0", "elsewhere")]
    (finding,) = steps.word(analysed("fork"), [steps.Priced(cause, 1, 2, True)], None, remarks)
    assert dict(finding) | {"fixes": [fix.text for fix in finding.fixes]} == dict(finding) | {
        "kind": "slow_step",
        "summary": "Slow",
        "evidence": "it was slow; the host was busy. Likewise in stage 7, which the figure includes. "
        "It costs the stage 4.0 s, but the stage is off the critical path",
        "advice": "hurry; or wait",
        "fixes": ["hurry", "wait"],
        "span_id": "s1",
        "stage_id": "1",
        "stage_name": "step 1",
        "saving_s": 1,
        "upper_bound_s": 2,
        "basis": "a replay of the run without that time",
        "no_help": "cores",
        "details": {"size": 5, "load": 9, "stage_ids": ("1", "7"), "off_critical_path": True},
        "edits": cause.edits,
    }


def test_a_frameworks_advice_comes_first():
    def worded(cause, wording):
        advice = obsdk.Advice(
            "made-up", {Slow: lambda given, app: wording if (given, app.id) == (cause, "run") else ()}
        )
        return steps.word(analysed("fork"), [steps.Priced(cause)], advice, [])[0]

    one = worded(Reason(stage_ids=tuple("01234567")), [obsdk.Fix("tune")])
    assert (one.summary, one.advice, one.basis, one.stage_id) == ("Slow", "tune", None, None)
    assert one.evidence.endswith("stages 1, 2, 3, 4, 5 and 2 more, which the figure includes")
    assert worded(Slow(stage_ids=tuple("012345")), []).evidence.endswith(
        "stages 1, 2, 3, 4, 5, which the figure includes"
    )
    assert "in stages 1, 2," in worded(Slow(stage_ids=tuple("012")), []).evidence
    two = worded(
        Slow(stage_ids=("0",), edits=off("t0.0"), figure="sign"), obsdk.Words("S", "E", no_help="N", basis="B")
    )
    assert (two.summary, two.evidence, two.advice, two.no_help) == ("S", "E", "hurry; or wait", "N")
    assert (two.basis, two.edits) == ("B", ())


def grouped(*rows, error=None):
    """Each row is a kind, a stage's name and its seconds. Only stage 0 is half on the path, and 4 s are worthwhile."""
    path_ns = {str(n): 4 + (n == 0) for n in range(len(rows))}
    app = SimpleNamespace(worthwhile_s=4, error=error, timeline=SimpleNamespace(path_ns=path_ns))
    candidates = []
    for n, (kind, name, seconds) in enumerate(rows):
        cause = type("Kind", (Slow,), {"kind": kind})(size=n, edits=(edits.Drop([n]),))
        candidates.append(Candidate(Ran(str(n), str(n), name, 0, None, 10, 20), cause, seconds))
    return list(merged(SimpleNamespace(app=app), candidates))


@pytest.mark.parametrize(
    ("rows", "groups"),
    [
        ([("straggler", "a", 1), ("straggler", "a", 2), ("straggler", "b", 5)], ["2", "10"]),
        ([("gc", "a", 3), ("gc", "b", 4)], ["10"]),
        ([("skew", "a", 1), ("skew", "b", 3), ("skew", "c", 4)], ["2", "10"]),
        ([("straggler", "a", 2), ("straggler", "b", 1.9), ("retries", "a", 0)], ["0", "2"]),
        ([("straggler", "a", 9), ("straggler", "b", 8), ("gc", "a", 3)], ["0", "2", "1"]),
    ],
)
def test_stages_that_one_change_would_cure_are_priced_together(rows, groups):
    causes = grouped(*rows)
    assert ["".join(cause.stage_ids) for cause in causes] == groups
    for cause, group in zip(causes, groups, strict=True):
        assert (cause.span_id, cause.size) == (group[0], int(group[0]))
        assert cause.edits == tuple(edits.Drop([int(stage)]) for stage in group)


def test_a_stage_mostly_off_the_path_of_a_whole_run_keeps_its_own_cost():
    rows = [("straggler", str(n), 30 - n) for n in range(20)]
    assert [cause.off_path_s for cause in grouped(*rows)] == [None, *range(29, 14, -1)]
    assert {cause.off_path_s for cause in grouped(*rows, error="it broke")} == {None}


def test_a_candidate_gains_what_its_stage_would_alone():
    run = analysed("chain").simulator.workload
    cause = Slow(edits=(edits.Shorten({"t0.0": 30 * MS}),))
    assert Candidate.of(run, run.stages[0], cause) == Candidate(run.stages[0], cause, (60 - 40) / 1000)
    assert Candidate.of(run, run.stages[0], cause, Change([edits.Drop(["s0"])])).local_s == 0.06
    wide, short = SimpleNamespace(slots_during=lambda stage: 8), Slow(edits=(edits.Shorten({"s0": 5 * MS}),))
    assert Candidate.of(wide, ran("s", 0, [9 * MS, 7 * MS]), short).local_s == 0.002
