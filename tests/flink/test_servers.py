"""Servers that misbehave, with recorded answers."""

import base64
import contextlib
import json
import logging
import re
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

import obsdk
import support
from obsdk_flink.read import gauges
from obsdk_flink.read.job import Totals
from support.flink_archives import codes, report_of, responses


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


def source_with(name, before, after, monkeypatch):
    """The backlog, its growth and the most subtasks of a source that reports these gauges, and 10 s later those."""

    def answer(seconds, gauges):
        for path, body in still_running(seconds).items():
            details = json.loads(body.replace(f'"name": "{source["name"]}"', f'"name": "{name}"'))
            for subtask in details["subtasks"] if path.split("/")[-2] == "vertices" else ():
                subtask["metrics"]["accumulated-busy-time"] += 1000 * (seconds - 3)
            paths[path] = json.dumps(details)
        own = {f"Source__In.{gauge}": value for gauge, value in gauges.items()}
        paths[f"{vertex}/subtasks/metrics"] = json.dumps([{"id": id} for id in own])
        paths[f"{vertex}/metrics"] = json.dumps([{"id": f"0.{id}", "value": str(n)} for id, n in own.items()])

    paths = still_running(3)
    (job,) = [json.loads(body) for path, body in paths.items() if re.fullmatch(r"/jobs/\w{32}", path)]
    source = job["vertices"][0]
    vertex = f"/jobs/{job['jid']}/vertices/{source['id']}"
    answer(3, before)
    monkeypatch.setattr("obsdk_flink.read.server.Sampler.sample_for", lambda *_: answer(13, after))
    with serving(paths) as url:
        (app,) = obsdk.load(url).applications
    return app.sql(
        """select backlog, backlog_growth, max_parallelism from stream_reading join stream_operator on id = operator_id
           where key = ? and instance = '1' order by end_ns desc limit 1""",
        source["id"],
    )[0]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "counts", "records"),
    [
        ("Source: In/Read(UnboundedCountingSource)", {}, (1000, 500)),
        ("Source: In/Read(KafkaUnboundedSource)", {"source_bytes_read": 4000, "source_elements_read": 100}, (200, 100)),
        ("Source: In/Read(Other)", {}, (None, None)),
    ],
)
def test_beams_backlog_counts_where_an_elements_size_is_known(no_waiting, monkeypatch, name, counts, records):
    assert (
        source_with(name, {"pendingBytes": 4000} | counts, {"pendingBytes": 8000} | counts, monkeypatch)[:2] == records
    )


@pytest.mark.slow
@pytest.mark.parametrize(("fetches", "growth"), [(2, None), (200, 300)])
def test_a_kafka_source_has_its_partitions_and_a_backlog_that_is_current_only_while_it_fetches(
    no_waiting, monkeypatch, fetches, growth
):
    offsets = {f"KafkaSourceReader.topic.orders.partition.{number}.currentOffset": 5 for number in range(3)}
    before, after = (
        offsets | {"pendingRecords": pending, "KafkaSourceReader.KafkaConsumer.fetch-total": total}
        for pending, total in ((700, 50), (1000, 50 + fetches))
    )
    assert source_with("Source: In", before, after, monkeypatch) == (1000, growth, 3)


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


@pytest.mark.slow
def test_a_job_that_restarts_between_its_readings_is_read_once_more(no_waiting, monkeypatch):
    def time_passes(*_):
        seconds = next(later)
        for path, body in still_running(seconds).items():
            details = json.loads(body)
            for subtask in details["subtasks"] if path.split("/")[-2] == "vertices" else ():
                subtask["attempt"] = 1
                subtask["metrics"]["accumulated-idle-time"] += 1000 * (seconds - 3)
            paths[path] = json.dumps(details)

    paths, later = still_running(3), iter([13, 23])
    monkeypatch.setattr("obsdk_flink.read.server.Sampler.sample_for", time_passes)
    with serving(paths) as url:
        (app,) = obsdk.load(url).applications
    assert app.sql("select min(end_ns - start_ns) / 1e9 from stream_reading") == [(10,)]


@pytest.mark.slow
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
