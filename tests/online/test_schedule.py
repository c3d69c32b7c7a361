"""Engines with a central scheduler: from tasks to a graph."""

import re
from pathlib import Path
from random import Random

import cramjam
import pytest

import obsdk
from obsdk import TaskRun, Update
from obsdk_online import watch

MS = 10**6
SPARK = Path(__file__).with_name("moving-stream.zstd")


def task(id, operator, start, end=None, process="p"):
    return TaskRun(id, process, operator, start * MS, end and end * MS)


def test_the_path_runs_through_the_straggler_the_freed_slot_and_the_driver():
    tasks = [task("a", "map", 0, 20), task("b", "map", 0, 30), task("c", "map", 20, 60), task("d", "sum", 70, 100, "q")]
    (window,) = watch([Update(application="x", tasks=tasks, ended=True)], "100ms")
    assert window.violations == []
    assert window.by_operator == pytest.approx({"map": 0.6, "sum": 0.3}, abs=1e-6)
    assert window.by_worker == pytest.approx({"p/0": 0.6, "p/1": 0, "q/0": 0.3, "driver": 0.1}, abs=1e-6)


def test_a_task_that_is_still_running_is_in_the_windows_that_it_has_crossed():
    tasks = [task("long", "slow", 0), task("a", "quick", 0, 10), task("b", "quick", 10, 250)]
    windows = watch(iter([Update(application="x", tasks=tasks, complete_ns=260 * MS), None]), "100ms")
    assert [next(windows).by_operator["slow"] for _ in range(2)] == pytest.approx([0.5, 0.5], abs=1e-6)


def test_time_between_micro_batches_is_idle():
    batches = [obsdk.Episode("micro-batch", str(n), n * 50 * MS, (n * 50 + 20) * MS) for n in range(2)]
    tasks = [task("a", "map", 5, 15), task("b", "map", 55, 65)]
    (window,) = watch([Update(application="x", tasks=tasks, episodes=batches, ended=True)], "70ms")
    expected = {"idle": 3 / 7, "driver": 2 / 7, "processing": 2 / 7, "control": 0, "waiting": 0}
    assert window.by_activity == pytest.approx(expected, abs=1e-6)


def test_a_recorded_stream_names_the_planted_step_of_each_micro_batch():
    windows = list(watch(SPARK, "micro-batch", once=True))
    assert [max(w.by_operator, key=w.by_operator.get)[:6] for w in windows[1:10]] == ["step 1"] * 4 + ["step 2"] * 5
    assert windows[5].change.moved_from.startswith("step 1")
    assert not any(window.violations for window in windows)


def test_real_batch_logs_keep_the_invariants(shared):
    logs = sorted(path for path in (shared / "spark-planted").iterdir() if path.name.startswith("run-"))[:4]
    assert logs
    for log in logs:
        for window in watch(log, "2s", once=True):
            assert window.violations == []
            assert sum(window.by_activity.values()) == pytest.approx(1)


@pytest.mark.slow
def test_a_mutated_event_log_gives_only_gaps(tmp_path):
    text = bytes(cramjam.zstd.decompress(SPARK.read_bytes()))
    times = [match.start(1) for match in re.finditer(rb'Time":(\d)', text)]
    for seed in range(15):
        random, data = Random(seed), bytearray(text)
        for at in sorted([*random.sample(times, 6), *random.sample(range(200, len(text)), 6)], reverse=True):
            data[at : at + random.randrange(2)] = random.choice([b"", b"-", b"9" * 25, b"\xff", b"\n", b'"', b"7"])
        (tmp_path / "log").write_bytes(data)
        for window in watch(tmp_path / "log", "micro-batch", once=True):
            assert sum(window.by_activity.values()) == pytest.approx(1 if window.paths_log10 is not None else 0)


@pytest.mark.parametrize(("case", "code"), [("12-rolling-gap", "part_missing"), ("04-running-app", "bad_line")])
def test_what_a_log_lacks_is_reported(shared, case, code):
    assert code in [
        gap.code for window in watch(shared / "spark-faults" / case, "1m", once=True) for gap in window.gaps
    ]
