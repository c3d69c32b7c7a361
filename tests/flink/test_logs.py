"""A recorded capture of the example on Flink 2.3, and logs that are cut or damaged."""

import contextlib
import gc
import gzip
import io
import random
import re
from datetime import datetime, timedelta
from itertools import takewhile
from pathlib import Path

import pytest

import obsdk
from obsdk_flink.read.job import Attempt, Job

CAPTURE = gzip.decompress((Path(__file__).with_name("recorded") / "orders.jsonl.gz").read_bytes())


def load(content):
    return obsdk.load(io.BytesIO(content), timezone="UTC")


@pytest.mark.slow
def test_the_example_and_its_report():
    trace = load(CAPTURE)
    (report,) = trace.analyze().applications
    assert (report.findings[0].kind, report.findings[0].stage_name, report.gaps) == ("backpressure", "Slow", [])
    (app,) = trace.applications
    assert app.sql("select sum(shuffle_read_rows) from task join span on id = span_id where name like 'Slow%'") == [
        (16_000,)
    ]
    assert all(title in trace.html() for title in ("Slow", "Start delay"))


def test_a_flink_whose_metrics_cannot_be_read_gets_no_verdict_on_backpressure():
    content = re.sub(rb'"flink\.plan","data":.*', b'"flink.fault","data":{"what":"the graph","error":"E"}}', CAPTURE)
    (report,) = load(content).analyze().applications
    assert [gap.code for gap in report.gaps] == ["metrics_unreadable"]
    assert "backpressure" not in report.checked + [finding.kind for finding in report.findings]


def test_a_text_log_that_starts_in_mid_run(shared):
    text = (shared / "text-logs" / "flink-2.3" / "jobmanager.log").read_bytes()
    start, end = (
        text.rindex(b"\n", 0, text.index(line)) + 1 for line in (b"Triggering checkpoint 2 ", b"reached terminal")
    )
    (app,) = load(text[start:end]).applications
    assert (app.id, app.status, app.streaming) == ("115957ae4a0c59a5a8dda4d646c1bfc7", "succeeded", True)
    counts = dict(app.sql("select kind, count(*) from span where status = 'succeeded' group by 1"))
    assert (counts["checkpoint"], counts["task"]) == (4, 6)


JOB, GRAPH, VERTEX = "a" * 32, "b" * 32, "c" * 32
SUBMITTED = [
    (0, "dispatcher.StandaloneDispatcher", f"Received job submission 'j' ({JOB})."),
    (0, "executiongraph.ExecutionGraph", f"Created execution graph {GRAPH} for job {JOB}."),
]
RUNNING = [
    (1, "executiongraph.ExecutionGraph", f"Map (1/1) ({GRAPH}_{VERTEX}_0_0) switched from {change}.")
    for change in ("SCHEDULED to DEPLOYING", "DEPLOYING to INITIALIZING", "INITIALIZING to RUNNING")
]
MUCH_LATER = [(500, "resourcemanager.StandaloneResourceManager", "Registering TaskManager")]


def triggered(second, number):
    message = f"Triggering checkpoint {number} (type=CheckpointType{{name='Checkpoint'}}) @ 1 for job {JOB}."
    return second, "checkpoint.CheckpointCoordinator", message


def completed(second, number):
    message = f"Completed checkpoint {number} for job {JOB} (9 bytes, checkpointDuration=20 ms)."
    return [triggered(second, number), (second, "checkpoint.CheckpointCoordinator", message)]


def text_of(lines, level="INFO"):
    return "".join(
        f"{(datetime(2026, 1, 1) + timedelta(seconds=second)).isoformat(' ', 'milliseconds').replace('.', ',')} "
        f"{level}  org.apache.flink.runtime.{logger} [] - {message}\n"
        for second, logger, message in lines
    )


def report_of(lines, level="INFO"):
    (report,) = load(text_of(lines, level).encode()).analyze().applications
    return report


def batch_job(number):
    """It is deployed 6 minutes after its graph was made, and its one task takes 6 more."""
    job, graph, start = f"{number:032x}", f"{number + 1:032x}"[::-1], 1000 * number
    attempt, logger = f"{graph}_{VERTEX}_0_0", "executiongraph.ExecutionGraph"
    lines = [
        (0, logger, f"Created execution graph {graph} for job {job}."),
        (350, "resourcemanager.StandaloneResourceManager", "Registering TaskManager"),
        (360, "jobmaster.JobMaster", "Starting scheduling with scheduling strategy [a.VertexwiseSchedulingStrategy]"),
        (360, logger, f"Job j ({job}) switched from state CREATED to RUNNING."),
        (360, logger, f"Map (1/1) ({attempt}) switched from SCHEDULED to DEPLOYING."),
        (360, logger, f"Deploying Map (1/1) (attempt #0) with attempt id {attempt} and vertex id v to tm @ host"),
        (700, "resourcemanager.StandaloneResourceManager", "Registering TaskManager"),
        (720, logger, f"Map (1/1) ({attempt}) switched from RUNNING to FINISHED."),
        (720, logger, f"Job j ({job}) switched from state RUNNING to FINISHED."),
    ]
    return [(start + second, *rest) for second, *rest in lines]


@pytest.mark.slow
def test_watch_remembers_a_silent_task_and_forgets_finished_jobs(tmp_path, monkeypatch):
    monkeypatch.setattr("obsdk._ingest.follow.follower._UNRECOGNISED_S", -1)
    log = tmp_path / "jobmanager.log"
    stream = (0, "executiongraph.ExecutionGraph", f"Job s ({JOB}) switched from state CREATED to RUNNING.")
    log.write_text(text_of([*SUBMITTED, stream]))  # It keeps the watch going.
    updates = obsdk.follow(log, list)
    next(update for update in updates if update.application)

    def lengths_s(lines):
        with log.open("a") as file:
            file.write(text_of(lines))
        next(updates)
        tasks = (task for update in takewhile(lambda update: not update.caught_up, updates) for task in update.tasks)
        return [(task.end_ns - task.start_ns) / 1e9 for task in tasks if task.end_ns]

    def remembered():
        gc.collect()
        return sum(isinstance(each, Job | Attempt) for each in gc.get_objects())

    assert [length for line in batch_job(1) for length in lengths_s([line])] == [360]
    before = remembered()
    assert all(lengths_s(batch_job(number)) == [360] for number in range(2, 12))
    assert remembered() < before + 5


def test_watch_knows_a_captured_vertexs_parallelism(tmp_path):
    (tmp_path / "out.log").write_bytes(CAPTURE)
    updates = obsdk.follow(tmp_path, list, once=True)
    rows = [row for update in updates for row in update.stream.get("stream_operator", ())]
    logged = re.findall(r'"message":"([^"]*) \(1/(\d+)\)#0 \S+ switched', CAPTURE.decode())
    assert {row["name"]: row.get("parallelism") for row in rows} == {name: int(count) for name, count in logged} != {}


def test_restarts_are_fine_only_in_a_log_that_starts_with_the_job():
    checkpoints = completed(10, 1) + completed(20, 2)
    assert "restarts" in report_of(SUBMITTED + RUNNING + checkpoints).checked
    assert "restarts" not in report_of(checkpoints).checked


def test_a_log_at_warn_gives_no_share_of_checkpoints_and_no_all_clear():
    message = "Failed to trigger or complete checkpoint {} for job " + JOB + ". (0 consecutive failed attempts so far)"
    report = report_of([(n, "checkpoint.CheckpointFailureManager", message.format(n)) for n in (7, 90)], "WARN")
    details = report.findings[0].details
    assert (details["failed"], details["completed"], report.checked) == (2, None, [])
    assert "warnings_only" in {gap.code for gap in report.gaps}


def test_a_job_that_still_waits_for_slots_has_waited_until_the_logs_end():
    task = f"Map (1/1) ({GRAPH}_{VERTEX}_0_0) switched from"
    changes = [(0, "CREATED to SCHEDULED"), (500, "SCHEDULED to CANCELING")]
    report = report_of(
        SUBMITTED + [(at, "executiongraph.ExecutionGraph", f"{task} {change}.") for at, change in changes]
    )
    assert report.findings == report_of(SUBMITTED + MUCH_LATER).findings
    assert ([(f.kind, f.upper_bound_s) for f in report.findings], report.checked) == ([("startup", 500)], [])


def test_a_checkpoint_that_hangs_is_not_fine():
    report = report_of([*SUBMITTED, *RUNNING, *completed(10, 1), triggered(20, 2), *MUCH_LATER])
    assert "checkpoint 2 has not completed after" in report.findings[0].summary
    assert "checkpoints" not in report.checked


def test_restarts_in_quick_succession_are_each_counted():
    lines = SUBMITTED + RUNNING
    for second in (5, 5.3, 5.6):
        lines.append((second, "jobmaster.JobMaster", "Trying to recover from a global failure."))
        lines.append(
            (second, "executiongraph.ExecutionGraph", f"Job j ({JOB}) switched from state RUNNING to RESTARTING.")
        )
    (restart,) = report_of(lines).findings
    assert (restart.details["restarts"], "side output" in restart.advice) == (3, False)


@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("flink-heartbeat", "heartbeat.timeout"),
        ("flink-checkpoint-expired.log", "execution.checkpointing.timeout"),
        ("flink-no-slots.log", "taskmanager.numberOfTaskSlots"),
    ],
)
def test_a_failure_of_the_cluster_is_not_blamed_on_the_code(shared, name, advice):
    (report,) = obsdk.load(shared / "broken-runs" / name).analyze().applications
    assert advice in next(f.advice for f in report.findings if f.kind in ("restart", "failure"))
    assert "side output" not in report.model_dump_json()


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
def test_damage_gives_only_gaps_or_an_input_error(seed):
    chance = random.Random(seed)

    def damaged(line):
        head, mark, rest = line.partition(b'"data"' if b'"data"' in line else b'"message"')
        numbers = list(re.finditer(rb"\d+", rest))
        if not numbers or chance.random() < 0.8:
            return line
        number = chance.choice(numbers)
        new = chance.choice([b"0", b"-1", b"null", b"9" * 9, b"9" * 12, b"9" * 18])
        return head + mark + rest[: number.start()] + new + rest[number.end() :]

    header, *lines = CAPTURE.splitlines()
    content = b"\n".join([header, *(damaged(line) for line in lines if chance.random() < 0.9), b""])
    with contextlib.suppress(obsdk.InputError):
        reports = load(content).analyze().applications
        assert any(report.gaps for report in reports)
