"""Text logs, followed as they grow."""

import gzip
import shutil
import time
from itertools import islice, takewhile
from pathlib import Path
from random import Random

import pytest

import obsdk
from obsdk._ingest.follow import follower, text
from obsdk_online import watch

MS = 10**6
RECORDED = Path(__file__).parent.parent


def driver_log(chance):
    """Its lines, in whole seconds, and each task's true start and end in milliseconds."""
    now, tasks = 1_800_000_000_000, {}
    said = [(now, "SparkContext: Running Spark version 3.5.1"), (now, "SparkContext: Submitted application: orders")]
    for job in range(4):
        said += [
            (now := now + 300, f"DAGScheduler: Got job {job} (count at a.py:9) with 12 output partitions"),
            (now, f"DAGScheduler: Final stage: ResultStage {job} (count at a.py:9)"),
            (now, f"DAGScheduler: Submitting 12 missing tasks from ResultStage {job} (RDD[1] at count at a.py:9)"),
        ]
        free = [now, now]
        for index in range(12):
            start, took = free.pop(free.index(min(free))), chance.choice([70, 310, 640, 3900])
            free.append(end := start + took)
            tasks[f"task:{(id := len(tasks))}"] = start, end
            task = f"task {index}.0 in stage {job}.0 (TID {id})"
            said.append((start, f"TaskSetManager: Starting {task} (host, executor 1, partition {index}, ANY, 9 bytes)"))
            said.append((end, f"TaskSetManager: Finished {task} in {took} ms on host (executor 1) (1/12)"))
        said.append((now := max(free), f"DAGScheduler: ResultStage {job} (count at a.py:9) finished in 9.0 s"))
    said.append((now + 10, "SparkContext: Successfully stopped SparkContext"))
    said.sort(key=lambda line: line[0])
    return [f"{time.strftime('%y/%m/%d %H:%M:%S', time.gmtime(ms // 1000))} INFO {text}\n" for ms, text in said], tasks


def followed(path):
    return obsdk.follow(path, lambda: pytest.fail("it was loaded whole"))


def grown(path, lines, at_once, *, watched=None, before_writing=lambda: None):
    """The updates of a log that gains some lines whenever its reader has caught up."""
    lines = iter(lines)
    path.write_text("".join(islice(lines, 2)))
    for update in followed(watched or path):
        if update.caught_up:
            more = "".join(islice(lines, at_once))
            assert more, "the watch outlived the application"
            before_writing()
            with path.open("a") as file:
                file.write(more)
        else:
            yield update


def ended_tasks(updates):
    return sorted((t.start_ns, t.end_ns) for update in updates for t in update.tasks if t.end_ns)


def loaded_tasks(path):
    rows = obsdk.load(path).query("select start_ns, end_ns from span where kind = 'task' order by all")
    return [tuple(row.values()) for row in rows]


@pytest.fixture(autouse=True)
def _impatient(monkeypatch):
    monkeypatch.setattr(follower, "_UNRECOGNISED_S", -1)


@pytest.mark.parametrize("at_once", [1, 7, 1000])
def test_each_task_has_its_logged_length_however_the_lines_arrive(at_once, tmp_path):
    lines, truth = driver_log(Random(at_once))
    updates = list(grown(tmp_path / "driver.log", lines, at_once))
    starts, ends = {}, {}
    for task in (task for update in updates for task in update.tasks):
        starts.setdefault(task.id, task.start_ns // MS)  # A start cannot be taken back.
        ends[task.id] = task.end_ns and task.end_ns // MS
    assert starts.keys() == truth.keys()
    for id, (start, end) in truth.items():
        assert abs(starts[id] - start) < 1000
        assert ends[id] - starts[id] == pytest.approx(end - start, abs=0 if end - start < 1000 else 999)
    assert updates[-1].ended
    assert "text_resolution" in [code for update in updates for code, _, _ in update.gaps]


def test_windows_come_while_it_grows_and_are_those_of_the_whole_log(tmp_path):
    lines, _ = driver_log(Random(0))
    windows = watch(grown(path := tmp_path / "driver.log", lines, 3), "5s")
    first = next(windows)
    assert "Got job 2" not in path.read_text()
    grew = {window.end_ns: window for window in (first, *windows)}
    whole = list(watch(path, "5s", once=True))[1:-1]
    assert len(whole) > 3
    for window in whole:
        assert grew[window.end_ns].by_activity == pytest.approx(window.by_activity, abs=0.05)


def test_a_directory_gives_each_task_once_through_rotation(tmp_path):
    lines, truth = driver_log(Random(0))
    (tmp_path / "driver.log.1").write_text("".join(lines[:20]))  # log4j 2 gives the oldest part the lowest number.
    (tmp_path / "driver.log.2.gz").write_bytes(gzip.compress("".join(lines[20:40]).encode()))
    (tmp_path / "stderr").write_text(f"{lines[5][:17]} INFO Executor: Running task 0.0 in stage 0.0 (TID 0)\n")
    (tmp_path / "launch.sh").write_text("exec java\n")
    live, numbers = tmp_path / "driver.log", iter(range(3, 99))

    def rotate():
        (tmp_path / f"driver.log.{next(numbers)}.gz").write_bytes(gzip.compress(live.read_bytes()))
        live.unlink()

    updates = list(grown(live, lines[40:], 20, watched=tmp_path, before_writing=rotate))
    assert sorted(task.id for update in updates for task in update.tasks if task.end_ns) == sorted(truth)
    assert len({update.application for update in updates}) == 1


def test_a_log_may_open_with_the_lines_of_a_library(tmp_path):
    lines, truth = driver_log(Random(0))
    opening = [f"{lines[0][:17]} INFO org.apache.hadoop.mapred.FileInputFormat: Total input files to process : 1\n"] * 2
    assert len(ended_tasks(grown(tmp_path / "driver.log", opening + lines, 50))) == len(truth)


def test_executors_logs_give_their_tasks_where_there_is_no_drivers(tmp_path):
    for executor, (start, end) in enumerate([(1, 9), (3, 4)]):
        task = f"task {executor}.0 in stage 0.0 (TID {executor})"
        (tmp_path / f"executor-{executor}.log").write_text(
            f"27/01/15 08:00:0{start} INFO Executor: Running {task}\n"
            f"27/01/15 08:00:0{end} INFO Executor: Finished {task}. 9 bytes result sent to driver\n"
        )
    updates = takewhile(lambda update: not update.caught_up, followed(tmp_path))
    began = 1_800_000_000
    assert [(start // 10**9 - began, end // 10**9 - began) for start, end in ended_tasks(updates)] == [(1, 9), (3, 4)]


def test_the_logs_of_hadoops_containers_give_the_tasks_of_a_load():
    logs = RECORDED / "hadoop/recordings/attempts/logs"
    assert ended_tasks(followed(logs)) == loaded_tasks(logs) != []


def test_a_jobmanagers_log_gives_the_tasks_of_its_batch_job_and_says_that_streams_have_none(shared):
    log = shared / "text-logs/flink-2.3/jobmanager.log"
    updates = list(followed(log.parent))
    (batch,) = [app for app in obsdk.load(log).applications if not app.streaming]
    assert ended_tasks(updates) == batch.sql("select start_ns, end_ns from span where kind = 'task' order by all") != []
    assert "no_work" in [code for update in updates for code, _, _ in update.gaps]


@pytest.mark.parametrize("name", ["storm/recordings/distributed/logs", "kafka/recordings/healthy-4/connect.log.gz"])
def test_text_without_tasks_says_so(name, monkeypatch):
    monkeypatch.setattr(text, "_PATIENCE_S", -1)
    assert [code for code, _, _ in next(followed(RECORDED / name)).gaps] == ["no_work"]


def test_a_history_beside_the_text_is_loaded_instead(tmp_path):
    job = RECORDED / "hadoop/recordings/attempts"
    for file in (job / "logs/client.log.gz", *job.glob("history/*.jhist.gz")):
        shutil.copy(file, tmp_path)
    loaded = obsdk.Update(application="loaded")
    assert list(obsdk.follow(tmp_path, lambda: [loaded])) == [loaded]
