"""Archives and servers, from recordings of tests/flink/jobs/Planted.java on Flink 2.3 and from public inputs."""

import base64
import contextlib
import gzip
import io
import json
import logging
import random
import re
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

import obsdk
import support
from obsdk_flink.read import gauges
from obsdk_flink.read.job import Totals

RECORDED = Path(__file__).with_name("recorded")


def recording(name):
    return gzip.decompress((RECORDED / f"{name}.json.gz").read_bytes())


def responses(name):
    return {entry["path"]: entry["json"] for entry in json.loads(recording(name))["archive"]}


def archive(paths):
    return json.dumps({"archive": [{"path": path, "json": body} for path, body in paths.items()]}).encode()


def report_of(source):
    (report,) = obsdk.load(io.BytesIO(source) if isinstance(source, bytes) else source).analyze().applications
    return report


def codes(report):
    return {gap.code for gap in report.gaps}


def edited(name, old, new):
    paths = responses(name)
    assert any(old in body for body in paths.values())
    return archive({path: body.replace(old, new) for path, body in paths.items()})


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("backpressure", [("backpressure", "Step")]),
        ("skew", [("skew", "Step"), ("backpressure", "Step")]),
        ("snapshot", [("checkpoint", "Step")]),
        ("expire", [("checkpoint", "Step")]),
        ("restart", [("restart", "Step")]),
        ("healthy", []),
    ],
)
def test_each_planted_cause_is_found_and_nothing_else(name, expected):
    report = report_of(recording(name))
    assert ([(finding.kind, finding.stage_name) for finding in report.findings], report.gaps) == (expected, [])


def test_a_subtask_that_never_answers_is_blamed_for_an_expired_checkpoint():
    paths = responses("expire")
    for path, body in paths.items():
        if "/checkpoints/details/" in path and "/subtasks/" in path:
            details = json.loads(body)
            stalled = [s["index"] for s in details["subtasks"] if s.get("checkpoint", {}).get("sync", 0) > 3000]
            for index in stalled:
                details["subtasks"][index] = {"index": index, "status": "pending_or_failed"}
            paths[path] = json.dumps(details)
    (finding,) = [finding for finding in report_of(archive(paths)).findings if finding.kind == "checkpoint"]
    assert "subtask 2/2 of Step did not answer in time" in finding.evidence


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


def checkpoint_advice(phase, *edits):
    """The slow snapshots' time, moved to another phase."""
    paths = responses("snapshot")
    for path, body in paths.items():
        for old, new in edits:
            body = body.replace(old, new)
        details = json.loads(body)
        if "/checkpoints/details/" in path and "/subtasks/" in path:
            for subtask in details["subtasks"]:
                if (times := subtask.get("checkpoint")) and times["sync"] > 2000:
                    (times if phase == "async" else subtask)[phase], times["sync"] = times["sync"], 0
        paths[path] = json.dumps(details)
    (finding,) = [finding for finding in report_of(archive(paths)).findings if finding.kind == "checkpoint"]
    assert finding.details["phase"] == phase
    return finding.advice


@pytest.mark.parametrize(
    "obstacle",
    [
        ('"max_concurrent":1', '"max_concurrent":2'),
        ("exactly_once", "at_least_once"),
        ("REBALANCE", "CUSTOM"),
        ("REBALANCE", "RESCALE"),
        None,
    ],
)
def test_unaligned_checkpoints_are_advised_only_where_flink_takes_them(obstacle):
    assert ("unaligned" in checkpoint_advice("start_delay", *filter(None, [obstacle]))) == (obstacle is None)


def test_incremental_checkpoints_are_advised_by_backend_and_version():
    rocks = ("HashMapStateBackend", "EmbeddedRocksDBStateBackend")
    assert "incremental" not in checkpoint_advice("async")
    assert "execution.checkpointing.incremental" in checkpoint_advice("async", rocks)
    assert "state.backend.incremental" in checkpoint_advice("async", rocks, ("dist-2.3.0", "dist-1.18.1"))


@pytest.mark.parametrize(("most", "advised"), [(2, None), (3, 3)])
def test_no_parallelism_above_the_maximum_is_advised(most, advised):
    (finding,) = report_of(edited("backpressure", '"maxParallelism":128', f'"maxParallelism":{most}')).findings
    assert finding.details["limit"] == "partitions"
    assert (finding.details["needed"], "raise its parallelism" in finding.advice) == (advised, bool(advised))


@pytest.mark.parametrize("version", ["1.14.6", "3.0.0"])
def test_an_unknown_version_is_a_gap(version):
    report = report_of(edited("healthy", "flink-dist-2.3.0", f"flink-dist-{version}"))
    assert (report.version, codes(report)) == (version, {"unknown_version"})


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


@contextlib.contextmanager
def serving(paths, headers=None, dies_at=None, login=None, prefix=""):
    """The faults that a real JobManager cannot be made to show."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            path = self.path.partition("?")[0]
            if dies_at and dies_at in path:
                return
            if login and self.headers["Authorization"] != f"Basic {base64.b64encode(login).decode()}":
                self.send_error(401)
                return
            known = {"/config": '{"flink-version": "2.3.0"}', **paths}
            body = known.get(path.removeprefix(prefix)) if path.startswith(prefix) else None
            self.send_response(200 if body else 404)
            for name, value in (headers or {}).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write((body or '{"errors": ["Not found"]}').encode())

        def log_message(self, *arguments):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.slow
@pytest.mark.parametrize("prefix", ["/proxy/application_1_0001", "/api/v1/services/flink:8081/proxy", "/team%2Fa/jobs"])
@pytest.mark.parametrize("page", ["", "/", "/jobs/overview", "/jobs/{}", "/#/job/running/{}/overview", "/index.html"])
def test_a_server_under_a_path_prefix(prefix, page):
    paths = responses("healthy")
    (job,) = json.loads(paths["/jobs/overview"])["jobs"]
    with serving(paths, prefix=prefix) as url:
        (app,) = obsdk.load(url + prefix + page.format(job["jid"])).applications
    assert (app.id, app.gaps) == (job["jid"], [])


def still_running(seconds_later):
    """The healthy job's answers, as if it had gone on and each subtask had been measured after an idle hour."""
    paths = responses("healthy")
    for path, body in paths.items():
        details = json.loads(body.replace('"FINISHED"', '"RUNNING"'))
        if path.split("/")[-2] == "vertices":
            for subtask in details["subtasks"]:
                subtask["metrics"]["accumulated-idle-time"] = 3_600_000
        elif path.split("/")[-2] == "jobs" and "now" in details:
            details["now"] = details["start-time"] + (3600 + seconds_later) * 1000
        paths[path] = json.dumps(details)
    return paths


@pytest.fixture
def no_waiting(monkeypatch):
    monkeypatch.setattr("obsdk_flink.read.server._PAUSES_S", (0,))
    monkeypatch.setattr("obsdk_flink.read.server._APART_S", 0)


@pytest.mark.parametrize(("age_s", "fine"), [(3, True), (600, False)])
def test_metrics_that_stay_stale_give_no_all_clear(no_waiting, age_s, fine):
    with serving(still_running(age_s)) as url:
        report = report_of(url)
    assert ("backpressure" in report.checked, codes(report)) == (fine, set() if fine else {"metrics_stale"})


def test_a_backlog_is_dated_by_the_collection_that_it_came_from():
    totals = Totals(10**18, busy=1000, idle=500, backpressured=0, records_in=0, records_out=70)
    found = {"busy": 9000, "idle": 2500, "backpressured": 0, "records_out": 700, "pending": 40}
    assert gauges.added_to(totals, found) == totals._replace(time_ns=10**18 + 10**10, **found)
    assert gauges.added_to(totals, {"idle": 2500, "pending": 40}) == totals._replace(pending=40)


def test_a_beam_stream_is_told_its_own_option():
    (finding,) = report_of(edited("backpressure", '"Step"', '"Slow/ParMultiDo(Slow)"')).findings
    assert finding.stage_name == "Slow" and f"--parallelism={finding.details['needed']}" in finding.advice


def test_a_good_hour_does_not_hide_a_bad_minute(monkeypatch):
    def a_minute_passes(*_):
        (job,) = [json.loads(body) for path, body in paths.items() if re.fullmatch(r"/jobs/\w{32}", path)]
        paths.update(still_running(63))
        for vertex in job["vertices"]:
            spent = {"Step": "busy", "After -> Out: Writer": "idle"}.get(vertex["name"], "backpressured")
            details = json.loads(paths[path := f"/jobs/{job['jid']}/vertices/{vertex['id']}"])
            for metrics in (subtask["metrics"] for subtask in details["subtasks"]):
                metrics[f"accumulated-{spent}-time"] += 60_000
                metrics |= {name: metrics[name] * 2 for name in ("read-records", "write-records")}
            paths[path] = json.dumps(details)

    paths = still_running(3)
    monkeypatch.setattr("obsdk_flink.read.server.Sampler.sample_for", a_minute_passes)
    with serving(paths) as url:
        report = report_of(url)
    assert [(f.kind, f.stage_name) for f in report.findings] == [("backpressure", "Step")]
    assert "backpressure" not in report.checked


def test_an_unreachable_server_is_an_error():
    with serving({}) as url:
        pass
    done = support.cli("analyze", url, expect=2)
    assert url in done.stderr and "server is up" in done.stderr


def test_a_server_that_stops_answering_leaves_a_gap():
    with serving(responses("healthy"), dies_at="/checkpoints") as url:
        report = report_of(url)
    assert "server_lost" in codes(report)
    assert report.counts.task_attempts == 8
    assert not {"checkpoints", "restarts"} & set(report.checked)


def test_paged_and_truncated_answers_are_gaps():
    paths = {path: body.replace('"truncated":false', '"truncated":true') for path, body in responses("restart").items()}
    with serving(paths, headers={"Link": '</jobs/overview?page=2>; rel="next"'}) as url:
        assert codes(report_of(url)) == {"paged_response", "failures_dropped"}


@pytest.mark.parametrize(
    ("overview", "suffix", "message"),
    [
        ("<html>Sign in</html>", "", "did not list its jobs"),
        ('{"jobs": []}', "", "knows no jobs"),
        ('{"jobs": []}', f"/jobs/{'a' * 32}", f"knows no job {'a' * 32}"),
    ],
)
def test_a_server_without_the_job_is_an_error(overview, suffix, message):
    with serving({"/jobs/overview": overview}) as url, pytest.raises(obsdk.InputError, match=message):
        obsdk.load(url + suffix)


def test_a_password_in_the_url_is_not_repeated():
    with serving(responses("healthy"), dies_at="/checkpoints") as url:
        assert "hunter2" not in report_of(url.replace("//", "//me:hunter2@")).model_dump_json()


def test_a_password_in_the_url_reaches_the_server_and_not_the_log(caplog):
    caplog.set_level(logging.INFO, logger="httpx")
    with serving(responses("healthy"), login=b"me:hunter2@") as url:
        report = report_of(url.replace("//", "//me:hunter2%40@"))
    assert (report.counts.task_attempts, report.gaps) == (8, [])
    assert f"{url}/jobs/overview" in caplog.text
    assert "hunter2" not in caplog.text


def test_watch_takes_rates_from_a_server_resumes_and_sees_the_end():
    def answer(seconds):
        """Every subtask is busy for a quarter of the time."""
        for path, body in still_running(seconds - 3600 + 3).items():
            details = json.loads(body)
            for subtask in details["subtasks"] if path.split("/")[-2] == "vertices" else ():
                shares = {"busy": 250, "idle": 750, "backpressured": 0}
                subtask["metrics"] |= {f"accumulated-{name}-time": ms * seconds for name, ms in shares.items()}
            paths[path] = json.dumps(details)

    def poll(updates):
        return next(update for update in updates if update.application)

    paths = {}
    answer(100)
    with serving(paths) as url:
        first = poll(obsdk.follow(url, list))
        answer(120)
        second = poll(updates := obsdk.follow(url, list, position=first.position))
        paths |= responses("healthy")
        assert poll(updates).ended
    busy = [(a.share, a.end_ns - a.start_ns) for a in second.activities if a.activity == "processing"]
    assert (first.activities, busy) == ([], [(0.25, 20 * 10**9)] * 8)
    assert ("Before", "Step") in second.links and second.episodes


def test_fixes_carry_their_settings_and_parallelism():
    (finding,) = report_of(edited("backpressure", '"maxParallelism":128', '"maxParallelism":3')).findings
    assert [(fix.parallelism, fix.changes_code) for fix in finding.fixes[:2]] == [({"Step": 3}, False), ({}, True)]
    (config,) = [json.loads(body) for path, body in responses("expire").items() if path.endswith("checkpoints/config")]
    (finding,) = report_of(recording("expire")).findings
    assert finding.fixes[-1].settings == {"execution.checkpointing.timeout": f"{2 * config['timeout'] // 1000}s"}


def with_state(sizes):
    """The healthy job with a checkpoint every 10 s, in which each subtask of Step has so many MiB."""
    paths = responses("healthy")
    listing = next(path for path in paths if path.endswith("/checkpoints"))
    (job,) = [json.loads(body) for path, body in paths.items() if re.fullmatch(r"/jobs/\w{32}", path)]
    history = []
    for number, size in enumerate(sizes, 1):
        times = {"trigger_timestamp": job["start-time"] + number * 10_000, "end_to_end_duration": 10 * size}
        history.append({"id": number, "status": "COMPLETED", **times})
        for vertex in job["vertices"]:
            own = size if vertex["name"] == "Step" else 0
            part = {
                "state_size": own << 20,
                "end_to_end_duration": 10 * own,
                "checkpoint": {"sync": 0, "async": 10 * own},
            }
            subtasks = [{"index": index, **part} for index in range(2)]
            paths[f"{listing}/details/{number}/subtasks/{vertex['id']}"] = json.dumps({"subtasks": subtasks})
    paths[listing] = json.dumps({"counts": {"total": len(history)}, "history": history})
    return archive(paths)


def test_state_that_keeps_growing_has_a_time_until_it_matters():
    (finding,) = report_of(with_state(range(1, 9))).findings
    assert (finding.kind, finding.stage_name) == ("state_growth", "Step")
    # Writing takes 10 ms longer every 10 s, and the timeout is 600 s.
    figures = finding.details["bytes_per_s"], finding.details["times_out_s"]
    assert figures == pytest.approx((2 * 2**20 / 10, 600_000), rel=0.001)


@pytest.mark.parametrize("sizes", [[5] * 8, [1, 2, 3, 1, 2, 3, 4, 5], [1, 4, 6, 7, 8, 8, 8, 8]])
def test_state_that_is_level_cleared_or_levelling_off_is_fine(sizes):
    report = report_of(with_state(sizes))
    assert (report.findings, "growing state" in report.checked) == ([], True)


def test_a_server_that_refuses_a_rescale_or_has_gone_changes_nothing(no_waiting):
    paths = still_running(3)
    (job,) = [json.loads(body) for path, body in paths.items() if re.fullmatch(r"/jobs/\w{32}", path)]
    paths[f"/jobs/{job['jid']}/resource-requirements"] = "{}"
    smaller = {f"stage:{job['vertices'][0]['id']}": 1}
    with serving(paths) as url:  # It takes nothing but GET, as a read-only proxy does.
        (app,) = obsdk.load(url).applications
        with pytest.raises(obsdk.InputError, match=r"nothing was changed.*refused.*HTTP 501"):
            app.scaler.rescale(smaller)
    with pytest.raises(obsdk.InputError, match=r"nothing was changed.*stopped answering"):
        app.scaler.rescale(smaller)
