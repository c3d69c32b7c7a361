"""Captures of Flink, Storm, Beam and Hadoop, followed while they are written. Kafka's are in tests/kafka."""

import gc
import json
import random
import re
import tracemalloc
from collections import deque
from itertools import islice, takewhile

import pytest

import obsdk
from obsdk_online import _feed, _tables, watch
from support import ROOT, hadoop, storm
from support.storm_workers import SECOND, line, write_worker

BEAM = ROOT / "tests" / "beam" / "recorded"
STORM = storm.RECORDINGS / "local" / "capture"


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    monkeypatch.setattr(_feed, "POLL_S", 0)


def files_of(source):
    files = sorted(source.iterdir()) if source.is_dir() else [source]
    return {file.name.removesuffix(".gz"): storm.text(file).splitlines(keepends=True) for file in files}


def replayed(files, directory, step_s=1):
    """The updates of a follower that looks after each step of the job's time."""
    steps = {}
    for name, lines in files.items():
        time = 0
        for text in lines:
            time = max(time, int((re.search(r'"mono":(\d+)', text) or (0, 0))[1]))
            steps.setdefault(time // (step_s * SECOND), {}).setdefault(name, []).append(text)
    updates = obsdk.follow(directory, list)
    for _, written in sorted(steps.items()):
        for name, lines in written.items():
            with (directory / name).open("a") as file:
                file.writelines(lines)
        yield from takewhile(lambda update: not update.caught_up, updates)


def loaded_whole(source, window):
    return list(watch(_tables.follow(str(source), True, []), window, once=True))


def named(windows):
    return [window.bottleneck.name for window in windows if window.bottleneck]


def losses(windows):
    return {gap.code for window in windows for gap in window.gaps} - {"partial_rates"}


@pytest.mark.slow
def test_storms_slow_bolt_is_named_from_rates(tmp_path):
    windows = list(watch(replayed(files_of(STORM), tmp_path, 4), "5s"))
    slow = [window for window in windows if window.application.startswith("slow-") and window.records]
    assert set(named(slow[-4:-1])) == {"Slow"}
    assert all(window.estimated for window in slow)
    assert set(slow[-1].links) == {("Source", "Parse"), ("Parse", "Slow"), ("Slow", "Store")}
    assert slow[-2].time["Slow/3", "Slow", "processing"] > 0.8
    assert losses(windows) == set()


@pytest.mark.slow
def test_a_topology_outlives_its_workers(tmp_path):
    updates = list(replayed(files_of(storm.RECORDINGS / "distributed" / "capture"), tmp_path))
    assert not any(update.ended for update in updates)
    windows, whole = list(watch(updates, "5s")), loaded_whole(storm.RECORDINGS / "distributed" / "capture", "5s")
    assert [window.id for window in windows] == [window.id for window in whole]
    assert losses(windows) == set()


@pytest.mark.parametrize("source", [BEAM / "python.jsonl.gz", hadoop.recorded("skew").capture], ids=["beam", "hadoop"])
def test_tasks_take_the_time_that_a_whole_load_gives(source, tmp_path):
    def seconds(windows):
        spent = {}
        for window in windows:
            for activity, _ in window.edges():
                if activity.operator:
                    length = (activity.end_ns - activity.start_ns) / SECOND
                    spent[activity.operator] = spent.get(activity.operator, 0) + length
        return spent

    followed, whole = list(watch(replayed(files_of(source), tmp_path), "10s")), loaded_whole(source, "10s")
    assert seconds(followed) == pytest.approx(seconds(whole), rel=1e-3)
    assert {window.application for window in followed} == {window.application for window in whole}
    assert losses(followed) == set()


def test_attempts_end_with_their_application_master(tmp_path):
    updates = list(replayed(files_of(hadoop.recorded("restart").capture), tmp_path, 5))
    tasks = {task.id: task for update in updates for task in update.tasks}
    (app,) = obsdk.load(hadoop.recorded("restart").capture).applications
    ((job_end,),) = app.sql("select end_ns from span where kind = 'job'")
    assert len(tasks) > 3
    assert all(task.end_ns and task.end_ns < job_end for task in tasks.values())
    assert sum(update.ended for update in updates) == 1


def test_beams_java_steps_take_the_time_that_was_sampled(tmp_path):
    updates = list(replayed(files_of(BEAM / "java.jsonl.gz"), tmp_path))
    slow = [a for update in updates for a in update.activities if a.operator == "Slow"]
    (app,) = obsdk.load(BEAM / "java.jsonl.gz").applications
    ((own,),) = app.sql(
        "select value from measure join span on id = subject_id where span.name = 'Slow' and measure.name = 'own_time'"
    )
    assert sum(a.share * (a.end_ns - a.start_ns) for a in slow) == pytest.approx(own)
    windows = [window for window in watch(updates, "2s") if window.records]
    assert "Slow" in named(windows)
    assert all(window.estimated for window in windows)


def test_a_killed_worker_does_not_hold_windows_back(tmp_path):
    write_worker(tmp_path, 1, range(1000, 1021), ended=False)
    write_worker(tmp_path, 2, range(1000, 1101), task=2, ended=False)
    windows = watch(tmp_path, "10s")
    first = [next(windows) for _ in range(9)]
    assert [sorted(window.by_operator) for window in first] == [["Bolt1", "Bolt2"]] * 2 + [["Bolt2"]] * 7
    assert first[5].time["Bolt2/2", "Bolt2", "processing"] == pytest.approx(0.5)
    assert losses(first) == {"silent_worker"}


def test_the_file_of_a_process_that_has_ended_may_be_deleted(tmp_path):
    write_worker(tmp_path, 1, range(1000, 1011))
    [ended] = tmp_path.iterdir()
    write_worker(tmp_path, 2, range(1000, 1006), task=2, ended=False)
    write_worker(tmp_path, 3, range(1000, 1003), task=3, ended=False)
    updates = obsdk.follow(tmp_path, list)
    deque(takewhile(lambda update: not update.caught_up, updates))
    ended.unlink()
    write_worker(tmp_path, 3, range(1000, 1041), task=3, ended=False)
    later = list(takewhile(lambda update: not update.caught_up, updates))
    assert max(activity.end_ns for update in later for activity in update.activities) == 1040 * SECOND


@pytest.mark.extended
def test_memory_stays_flat_while_workers_come_and_go(tmp_path):
    def held(workers):
        (directory := tmp_path / str(workers)).mkdir()
        for process in range(workers):
            write_worker(directory, process + 1, range(1000 + 200 * process, 1201 + 200 * process))
        windows = watch(directory, "100s")
        next(windows)
        tracemalloc.start()
        try:
            (last,) = deque(windows, maxlen=1)
            assert (last.end_ns, last.gaps) == ((1000 + 200 * workers) * SECOND, [])
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    held(10)  # The first run in a process takes half a megabyte more, once.
    assert held(30) < 1.5 * held(3)


def test_workers_that_went_with_their_tasks_open_are_let_go(tmp_path):
    def logs_alive():
        gc.collect()
        return sum(type(each) is obsdk.ProcessLog for each in gc.get_objects())

    for process in range(20):
        write_worker(tmp_path, process + 1, range(1000 + 50 * process, 1051 + 50 * process))
    before, windows = logs_alive(), watch(tmp_path, "50s")
    assert list(islice(windows, 18))[-1].end_ns == 1900 * SECOND
    assert logs_alive() - before <= 4  # Two are yet to end, and the newest two may still write.


def test_a_capture_with_nothing_to_follow_says_so(tmp_path):
    header = line(1, 0, 0, type="header", version=1, frameworks=["storm"], wall=0)
    (tmp_path / "out.log").write_text(header + line(1, 1, 1, name="other") + line(1, 2, 500, name="other"))
    assert [code for code, _, _ in next(obsdk.follow(tmp_path, list)).gaps] == ["no_work"]
    with pytest.raises(obsdk.InputError, match="no tasks, activities or busy times"):
        list(watch(tmp_path, once=True))


@pytest.mark.parametrize("seed", [0, *(pytest.param(n, marks=pytest.mark.extended) for n in range(1, 20))])
@pytest.mark.parametrize("source", [storm.RECORDINGS / "distributed" / "capture", *sorted(BEAM.iterdir())])
def test_damaged_events_are_counted_and_never_stop_it(source, seed, tmp_path):
    chance = random.Random(seed)
    for name, lines in files_of(source).items():
        records = list(map(json.loads, lines))
        for data in (record["data"] for record in records if record.get("data") and chance.random() < 0.3):
            data[chance.choice(list(data))] = chance.choice([None, -1, 0, 7, 2**52, 2**70, 1.5, "", "x'\n", [], {}])
        (tmp_path / name).write_text("".join(json.dumps(record) + "\n" for record in records))
    late = []
    try:
        windows = list(watch(tmp_path, "5s", once=True, on_loss=late.append))
    except obsdk.InputError as error:
        assert "no tasks" in str(error)
    else:
        assert {"records_lost", "bad_event"} & (losses(windows) | {loss.code for loss in late})


def test_flinks_rates_are_those_that_a_whole_load_gives(tmp_path):
    source = ROOT / "tests" / "flink" / "recorded" / "orders.jsonl.gz"
    updates = list(replayed(files_of(source), tmp_path))
    whole = obsdk.as_update(obsdk.load(source).applications[0])
    assert sorted(str(a) for update in updates for a in update.activities) == sorted(map(str, whole.activities))
    assert [episode.name for update in updates for episode in update.episodes] == [e.name for e in whole.episodes]
    windows = list(watch(updates, "2s"))
    assert "Slow" in named(windows)
    assert (set(windows[-1].links), losses(windows)) == (set(whole.links), set())
