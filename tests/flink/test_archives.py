"""Reading archives: recorded, public, cut and damaged."""

import contextlib
import io
import json
import random

import pytest

import obsdk
from support.flink_archives import archive, codes, edited, recording, report_of, responses


@pytest.mark.slow
def test_the_public_archives(shared):
    for name, answer in json.loads((shared / "flink" / "answers.json").read_text()).items():
        report = report_of(shared / "flink" / name)
        assert (report.id, report.end_ms - report.start_ms) == (answer["id"], answer["duration_ms"])
        roots = [finding.stage_name for finding in report.findings if finding.kind == "backpressure"]
        # The finished source looks as busy as the vertex that held it back.
        assert roots == (["SlowMap -> CheapFilter"] if "finding" in answer else [])
        assert codes(report) == ({"busy_time_unknown"} if "sql" in name else set())


@pytest.mark.slow
def test_text_logs_agree_with_the_archives_of_the_same_jobs(shared):
    def facts(*sources):
        return {
            app.id: (
                app.status,
                app.streaming,
                app.sql("select id, status from span where kind in ('task', 'restart') order by 1"),
            )
            for app in obsdk.load(*sources).applications
        }

    logs = shared / "text-logs" / "flink-2.3"
    archives = [shared / "flink" / name for name in ("2.3-stream", "2.3-fail", "2.3-batch")]
    assert facts(logs) == facts(logs / "jobmanager.log") == facts(archives) == facts(logs, archives)
    assert {id: rest for id, (_, *rest) in facts(logs / "taskmanager.log").items()} == {
        id: rest for id, (_, *rest) in facts(archives).items()
    }


def test_text_logs_say_what_they_cannot_show(shared):
    stream = obsdk.load(shared / "text-logs" / "flink-2.3").analyze().applications[0]
    assert "backpressure" not in stream.checked
    assert any("backpressure" in blind_spot for blind_spot in stream.cannot_see)


def test_descriptions_lose_their_html():
    content = edited("healthy", "Step<br/>", "Calc(where=[a &lt; b])<br/>:- Left<br/>:  +- Deep<br/>+- Right<br/>")
    (app,) = obsdk.load(io.BytesIO(content)).applications
    names = {name for (name,) in app.sql("select name from span where kind = 'operator'")}
    assert {"Calc(where=[a < b])", "Left", "Deep", "Right"} <= names


def test_a_cut_archive_keeps_what_came_before_the_cut():
    whole = recording("restart")
    report = report_of(whole[: len(whole) * 9 // 10])
    assert "cut_archive" in codes(report)
    assert report.id == report_of(whole).id


def test_an_archive_cut_before_its_first_response_is_an_error():
    with pytest.raises(obsdk.InputError, match=r"cut or damaged.*copy it again"):
        report_of(recording("restart")[:40])


def test_busy_time_that_is_not_a_number_is_unknown_and_not_zero():
    paths = responses("backpressure")
    for path, body in paths.items():
        details = json.loads(body)
        if path.split("/")[-2] == "vertices":
            for subtask in details["subtasks"]:
                subtask["metrics"]["accumulated-busy-time"] = "NaN"
            paths[path] = json.dumps(details)
    trace = obsdk.load(io.BytesIO(archive(paths)))
    (report,) = trace.analyze().applications
    assert codes(report) == {"busy_time_unknown"}
    assert trace.applications[0].sql("select count(*) from measure where name = 'busy'") == [(0,)]
    # The lowest blocked vertex still points at it.
    assert [(f.kind, f.stage_name) for f in report.findings] == [("backpressure", "Step")]
    assert "skew" not in report.checked


def test_the_zeros_of_an_attempt_that_never_reported_are_unknown():
    paths = responses("healthy")
    path = next(path for path in paths if path.split("/")[-2] == "vertices")
    details = json.loads(paths[path])
    lost = details["subtasks"][0]
    lost["metrics"] = {name: True if name.endswith("complete") else 0 for name in lost["metrics"]}
    trace = obsdk.load(io.BytesIO(archive(paths | {path: json.dumps(details)})))
    (report,) = trace.analyze().applications
    assert codes(report) == {"metrics_missing"}
    assert not {"backpressure", "skew"} & set(report.checked)
    assert trace.query("select count(*) as n from task where shuffle_write_rows is null") == [{"n": 1}]


@pytest.mark.parametrize("forgotten", [False, True])
def test_failures_that_share_a_restart_keep_their_cause_and_forgotten_ones_are_a_gap(forgotten):
    paths = responses("restart")
    path = next(path for path in paths if path.endswith("/exceptions"))
    *newer, own = json.loads(paths[path])["exceptionHistory"]["entries"]
    older = [] if forgotten else [{"timestamp": own["timestamp"], "concurrentExceptions": [own]}]
    paths[path] = json.dumps({"exceptionHistory": {"entries": newer + older, "truncated": False}})
    trace = obsdk.load(io.BytesIO(archive(paths)))
    assert codes(trace.analyze().applications[0]) == ({"failures_dropped"} if forgotten else set())
    assert trace.analyze().applications[0].findings[0].details["restarts"] == 3
    rows = trace.query("select stack_trace from span where kind = 'task' and status = 'failed' order by end_ns")
    assert rows[:1] == [{"stack_trace": None if forgotten else own["stacktrace"]}]


def test_the_time_down_is_unknown_where_only_the_last_attempts_are_kept():
    """As under the adaptive scheduler."""
    paths = {path: body for path, body in responses("restart").items() if "/attempts/" not in path}
    (finding,) = report_of(archive(paths)).findings
    assert (finding.details["restarts"], finding.details["down_s"]) == (3, None)


@pytest.mark.parametrize("version", ["1.14.6", "3.0.0"])
def test_an_unknown_version_is_a_gap(version):
    report = report_of(edited("healthy", "flink-dist-2.3.0", f"flink-dist-{version}"))
    assert (report.version, codes(report)) == (version, {"unknown_version"})


@pytest.mark.slow
def test_damage_gives_only_gaps_or_an_input_error():
    chance = random.Random(5)
    values = ["null", "-1", '"NaN"', "[]", "{}", "1e400", "99999999999999999999", "8999999999999", '"x"', "0"]
    for _ in range(6):
        paths = responses(chance.choice(["restart", "expire"]))
        for path in chance.sample(sorted(paths), len(paths) // 3):
            body = paths[path]
            start = body.find(":", chance.randrange(len(body))) + 1
            paths[path] = body[:start] + chance.choice(values) + body[max(body.find(",", start), start) :]
        with contextlib.suppress(obsdk.InputError):
            report = report_of(archive(paths))
            assert report.gaps
            assert report.framework == "flink"
