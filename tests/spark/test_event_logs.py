"""Event logs as people have them: rewritten, split, cut and damaged. Expected counts come from plain `json`."""

import gzip
import io
import itertools
import json
import random

import pytest

import obsdk
from support.logs import DEMO, analyze, assert_tiles, counted, demo_lines, reference

LINES = demo_lines()
WHOLE = reference(LINES)


def of(lines):
    return analyze(io.BytesIO(b"".join(lines)))


def gaps(report):
    return {gap.code: gap.count for gap in report.gaps}


def first(word):
    return next(number for number, line in enumerate(LINES) if word in line[:100])


def thirds():
    step = len(LINES) // 3 + 1
    return [b"".join(LINES[start : start + step]) for start in range(0, len(LINES), step)]


def test_the_model_of_a_sql_job():
    trace = obsdk.load(DEMO)
    (report,) = trace.analyze().applications
    assert (counted(report), report.gaps, report.status) == (WHOLE, [], "succeeded")
    (join,) = trace.query(
        """select s.name as stage, value, (select count(*) from edge where to_id = s.id and kind = 'blocking') as inputs
           from span o join span s on s.id = o.parent_id join measure m on subject_id = o.id
           where o.name = 'SortMergeJoin on customer' and m.name = 'number of output rows'"""
    )
    assert join["stage"].startswith("SortMergeJoin on customer")
    assert (join["value"], join["inputs"]) == (1_200_000, 2)  # Every order has one customer; both sides were shuffled.


REWRITES = {
    "crlf": lambda: [line.replace(b"\n", b"\r\n") for line in LINES],
    "bom and blank lines": lambda: [b"\xef\xbb\xbf\n", *(line + b"  \n" for line in LINES)],
    "keys reversed": lambda: [json.dumps(dict(reversed(json.loads(line).items()))).encode() + b"\n" for line in LINES],
    "no last line feed": lambda: [b"".join(LINES).rstrip()],
    "given twice": lambda: LINES * 2,
    "unknown events": lambda: [b'{"Event":"com.example.Odd","Stage ID":"x"}\n', *LINES],
    "odd text": lambda: [line.replace(b"job.py", b"j\xff\\ud800\xe2\x80\xa8.py") for line in LINES],
}


@pytest.mark.parametrize("rewrite", REWRITES)
def test_rewriting_changes_nothing(rewrite):
    report = of(REWRITES[rewrite]())
    assert (counted(report), report.gaps) == (WHOLE, [])


def test_a_bad_line_costs_only_itself():
    bad = first(b"TaskEnd")
    report = of([*LINES[:bad], LINES[bad][:200], *LINES[bad + 1 :]])
    assert counted(report) == reference(LINES[:bad] + LINES[bad + 1 :])
    assert gaps(report) == {"bad_line": 1, "tasks_missing": 1}
    assert f"line {bad + 1} " in report.gaps[0].message


def task_event(kind, task, stage, attempt):
    info = {"Task ID": task, "Launch Time": 10**12 + task, "Finish Time": 10**12 + 9, "Executor ID": "1"}
    event = {"Event": f"SparkListenerTask{kind}", "Stage ID": stage, "Stage Attempt ID": attempt, "Task Info": info}
    return json.dumps(event | {"Task End Reason": {"Reason": "Success"}}).encode() + b"\n"


def test_a_task_keeps_a_stage_that_is_missing_and_with_no_attempt_takes_the_latest():
    tasks = [("End", 0, 0, 0), ("End", 1, 0, 1), ("End", 2, 0, -1), ("Start", 3, 7, 0)]
    trace = obsdk.load(io.BytesIO(b"".join([LINES[0], *(task_event(*task) for task in tasks)])))
    parents = trace.applications[0].sql("select parent_id from span where kind = 'task' order by id")
    assert parents == [("stage:0.0",), ("stage:0.1",), ("stage:0.1",), ("stage:7.0",)]


def test_a_running_application(tmp_path):
    kept = LINES[: len(LINES) * 2 // 3]
    (tmp_path / "app.inprogress").write_bytes(b"".join(kept))
    report = analyze(tmp_path)
    assert (counted(report), report.status, report.ended) == (reference(kept), "running", False)
    assert gaps(report) == {"end_missing": 1}
    assert_tiles(report)


def test_rolled_parts_sort_by_number_and_a_missing_one_is_named(tmp_path):
    for number, part in zip((1, 2, 10), thirds(), strict=True):
        (tmp_path / f"events_{number}_app").write_bytes(part)
    (tmp_path / "appstatus_app").touch()
    report = analyze(tmp_path)
    assert (counted(report), gaps(report)) == (WHOLE, {"part_missing": 7})
    assert "parts 3 to 9" in report.gaps[0].message


def test_a_compacted_part_replaces_those_before_it(tmp_path):
    kept = LINES[: first(b"SQLExecutionStart")] + LINES[-1:]
    for name, content in {"1_app": thirds()[0], "2_app.compact": b"".join(kept[:-1]), "3_app": kept[-1]}.items():
        (tmp_path / f"events_{name}").write_bytes(content)
    report = analyze(tmp_path)
    assert (counted(report), gaps(report)) == (reference(kept), {"compacted": 1})


def test_databricks_bare_name_is_the_newest_part(tmp_path):
    names = ("eventlog-2026-01-01--09-00.gz", "eventlog-2026-01-01--10-00.gz", "eventlog")
    for name, part in zip(names, thirds(), strict=True):
        (tmp_path / name).write_bytes(gzip.compress(part) if name.endswith("gz") else part)
    report = analyze(tmp_path)
    assert (counted(report), report.gaps) == (WHOLE, [])


def test_attempts_stay_apart_and_a_refused_log_costs_only_itself(tmp_path):
    for attempt in (b"1", b"2", b"3"):
        text = b"".join(LINES).replace(b'"App Name"', b'"App Attempt ID":"%s","App Name"' % attempt)
        (tmp_path / f"app_{attempt.decode()}").write_bytes(text + b"x" * 2_000_000 * (attempt == b"2"))
    report = obsdk.load(tmp_path, limits=obsdk.Limits(max_line_bytes=1_000_000)).analyze()
    assert [(app.attempt, counted(app)) for app in report.applications] == [("1", WHOLE), ("3", WHOLE)]
    assert "app_2" in report.warnings[0]


def test_a_plan_too_deep_to_parse_keeps_its_query():
    start = first(b"SQLExecutionStart")
    deep = b'"sparkPlanInfo":' + b'{"children":[' * 50_000 + b"]}" * 50_000 + b',"was":'
    report = of([*LINES[:start], LINES[start].replace(b'"sparkPlanInfo":', deep), *LINES[start + 1 :]])
    assert (counted(report), gaps(report)) == (WHOLE, {"plan_too_deep": 1})


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(12))
@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_mutated_events_never_crash_and_the_path_still_tiles(seed):
    choose = random.Random(seed)

    def mutate(value):
        if isinstance(value, dict):
            return {key: mutate(inner) for key, inner in value.items() if choose.random() > 0.01}
        if isinstance(value, int) and choose.random() < 0.03:
            return choose.choice([0, -1, value - 5000, value + 5000, None, "x", 2**62, 10**30])
        return value

    events = [mutate(json.loads(line)) for line in LINES if choose.random() > 0.05]
    for _ in range(3):
        events.insert(choose.randrange(1, len(events)), choose.choice(events[1:]))
    report = of(json.dumps(event).encode() + b"\n" for event in events)
    assert report.gaps
    assert_tiles(report)


def with_events(*events):
    return [*LINES[:-1], *(json.dumps(event).encode() + b"\n" for event in events), LINES[-1]]


def test_an_unfinished_compaction_is_left_out(tmp_path):
    for number, part in enumerate(thirds(), 1):
        (tmp_path / f"events_{number}_app").write_bytes(part)
    (tmp_path / "events_2_app.compact.inprogress").write_bytes(b"".join(LINES[:3])[:-50])
    report = analyze(tmp_path)
    assert (counted(report), report.gaps) == (WHOLE, [])


def test_a_followed_log_that_is_compacted_repeats_no_task(tmp_path):
    one, two, three = thirds()
    (tmp_path / "events_1_app").write_bytes(one)
    (tmp_path / "events_2_app").write_bytes(two)
    updates = obsdk.follow(tmp_path, list)
    seen = list(itertools.takewhile(lambda update: not update.caught_up, updates))
    (tmp_path / "events_2_app.compact").write_bytes(one + two)
    (tmp_path / "events_3_app").write_bytes(three)
    for number in (1, 2):
        (tmp_path / f"events_{number}_app").unlink()
    seen += itertools.islice(updates, 100)
    assert sum(task.end_ns is not None for update in seen for task in update.tasks) == WHOLE["tasks"]
    assert [gap for update in seen for gap in update.gaps] == []


def test_a_task_launched_as_its_stage_was_cancelled_makes_no_new_stage():
    late = json.loads(LINES[first(b"TaskStart")]) | {"Stage Attempt ID": -1}
    late["Task Info"]["Task ID"] = 999
    report = of(with_events(late))
    assert (counted(report), report.gaps) == (WHOLE, [])


@pytest.mark.parametrize(("requests", "slots"), [({}, 8), ({"cpus": 4}, 4), ({"cpus": 1, "gpu": 0.3}, 12)])
def test_slots_follow_the_resource_profile(requests, slots):
    environment = {"Event": "SparkListenerEnvironmentUpdate", "Spark Properties": {"spark.task.cpus": "2"}}
    amounts = {name: {"Amount": amount} for name, amount in requests.items()}
    profile = {"Event": "SparkListenerResourceProfileAdded", "Task Resource Requests": amounts}
    info = {"Total Cores": 16, "Resources": {"gpu": {"addresses": list("0123")}}, "Resource Profile Id": 1}
    added = {"Event": "SparkListenerExecutorAdded", "Executor ID": "7", "Executor Info": info}
    lines = with_events(environment, profile | {"Resource Profile Id": 1}, added)
    rows = obsdk.load(io.BytesIO(b"".join(lines))).query("select slots from process where name = 'executor 7'")
    assert rows == [{"slots": slots}]


@pytest.mark.parametrize(("going_on", "status"), [("orders", "succeeded"), ("another", "failed")])
def test_a_stream_that_was_restarted_has_not_failed(going_on, status):
    prefix = "org.apache.spark.sql.streaming.StreamingQueryListener$Query"
    ended = {"Event": f"{prefix}TerminatedEvent", "id": "orders", "exception": "java.io.IOException: gone"}
    batch = {"id": going_on, "runId": "r", "batchId": 3, "timestamp": "", "durationMs": {"addBatch": 5}}
    assert of(with_events(ended, {"Event": f"{prefix}ProgressEvent", "progress": batch})).status == status
