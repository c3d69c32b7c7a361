"""Each run counts once: however many logs tell of it, and whatever becomes of a log that it shares with others."""

import gzip
import json
import os
import re
import shutil
from collections import Counter
from datetime import UTC, datetime, timedelta

import cramjam
import msgspec
import pytest

import obsdk
from obsdk_fleet import _arrivals
from obsdk_fleet._logs import logs_under
from obsdk_fleet._output import opened
from obsdk_fleet._rows import analyse
from obsdk_fleet._worker import Settings
from support import ROOT
from support.fleet import DAY_MS, rows, run_log

SETTINGS = Settings(600, 4096, True, False, {})
NOON = datetime(2026, 1, 1, 12, tzinfo=UTC)


def driver_log(id, start=NOON, *, ended=True):
    lines = ["SparkContext: Running Spark version 3.5.1", "SparkContext: Submitted application: orders"]
    lines += [f"StandaloneSchedulerBackend: Connected to Spark cluster with app ID {id}"]
    lines += ["SparkContext: Successfully stopped SparkContext"] * ended
    return "".join(
        f"{start + timedelta(seconds=9 * n):%y/%m/%d %H:%M:%S} INFO {line}\n" for n, line in enumerate(lines)
    )


def event_log(id):
    """With its start."""
    events = run_log(0).replace("run-0", id)
    start_ms = next(json.loads(line) for line in events.split("\n") if "App ID" in line)["Timestamp"]
    return events, datetime.fromtimestamp(start_ms / 1000, UTC)


class Fleet:
    """A follower's steps, in this process."""

    def __init__(self, logs, output):
        self.logs, self.output = logs, output

    def write(self, name, text):
        (self.logs / name).parent.mkdir(exist_ok=True, parents=True)
        (self.logs / name).write_text(text)

    def runs(self, columns="id", without_end="wait", **options):
        settings = SETTINGS._replace(options=options)
        for log in logs_under(str(self.logs), "out"):
            if needed := self.output.state.needed(log, False):
                self.output.record(needed, analyse(needed._replace(without_end=without_end), settings))
        self.output.tables().close()
        return rows(self.logs.parent / "out", "applications", columns)

    def exported(self, more_to_read=False, hold_s=0):
        """How often each trace waits to be sent."""
        traces = Counter()
        while request := self.output.state.outbox.next_request(more_to_read, hold_s):
            resources = json.loads(request[1])["resourceSpans"]
            traces.update({span["traceId"] for each in resources for span in each["scopeSpans"][0]["spans"]})
            self.output.state.outbox.sent(request[0], None)
        return sorted(traces.values())


@pytest.fixture
def fleet(tmp_path):
    with opened(str(tmp_path / "out"), SETTINGS, None) as output:
        yield Fleet(tmp_path / "logs", output)


def app(number):
    return f"app-20260101120000-{number:04}"


@pytest.mark.slow
def test_text_logs_and_the_event_log_of_a_run_are_one_run_in_any_time_zone(fleet):
    events, began = event_log(app(1))
    fleet.write("a/driver.log", driver_log(app(1), began - timedelta(hours=8)))
    fleet.write("b/driver.log", driver_log(app(1), began - timedelta(hours=8, seconds=-3)))
    assert fleet.runs("id, parse_filename(source)") == [(app(1), "a")]
    fleet.write("events", events)
    assert fleet.runs("id, parse_filename(source)") == [(app(1), "events")]
    fleet.write("reused-id", re.sub(r"(?<=:)1\d{12}\b", lambda ms: str(int(ms[0]) + 3_600_000), events))
    assert fleet.runs("parse_filename(source)") == [("events",), ("reused-id",)]


@pytest.mark.slow
def test_a_run_that_is_written_over_or_rotated_away_stays_and_is_exported_once(fleet):
    for day in range(3):
        fleet.write("driver.log", driver_log(app(day), NOON + timedelta(days=day)))
        assert fleet.runs() == [(app(earlier),) for earlier in range(day + 1)]
    fleet.write("again.log", driver_log(app(0)))
    assert fleet.runs() == [(app(0),), (app(1),), (app(2),)]
    fleet.write("new.log", driver_log(app(3), NOON + timedelta(days=3)))
    assert len(fleet.runs()) == 4 and fleet.exported() == [1] * 4


@pytest.mark.slow
def test_a_run_that_goes_on_holds_up_no_other_in_its_folder(fleet):
    fleet.write("died.log", driver_log(app(1), NOON - timedelta(hours=1), ended=False))
    fleet.write("ended.log", driver_log(app(2)))
    fleet.write("running.log", driver_log(app(3), ended=False))
    assert fleet.runs("id, ended") == [(app(1), False), (app(2), True)]
    assert fleet.runs("id, ended", "dead") == [(app(1), False), (app(2), True), (app(3), False)]
    assert fleet.exported() == [1] * 3


@pytest.mark.slow
def test_a_stream_that_ran_for_longer_has_not_regressed(fleet):
    stream = bytes(cramjam.zstd.decompress((ROOT / "tests/online/moving-stream.zstd").read_bytes())).decode()
    longer = re.sub(r'(?<=ApplicationEnd","Timestamp":)\d+', lambda ms: str(int(ms[0]) + 600_000), stream)
    fleet.write("1", stream)
    fleet.write("2", re.sub(r"(?<=:)1\d{12}\b", lambda ms: str(int(ms[0]) + DAY_MS), longer))
    assert fleet.runs("status, duration_s > 600") == [("succeeded", False), ("succeeded", True)]
    assert [(job.runs, job.regressed) for job in fleet.output.publish().jobs] == [(2, False)]


def test_a_log_that_is_never_still_is_read_all_the_same(fleet, monkeypatch):
    arrivals, taken = _arrivals.Arrivals(fleet.output, 900, False), []
    for second in range(10):
        monkeypatch.setattr(_arrivals.time, "time", lambda now=second: now)
        fleet.write("busy.log", "line\n" * (second + 1))
        arrivals.notice(obsdk.list_logs(fleet.logs))
        taken.append(bool(arrivals.take()))
    assert taken == [False] * 8 + [True, False]


@pytest.mark.slow
def test_an_event_log_stands_for_only_one_of_the_runs_that_share_its_id(fleet):
    events, began = event_log(app(1))
    fleet.write("events", events)
    fleet.write("odd-time/driver.log", driver_log(app(1), began - timedelta(hours=2, minutes=7), ended=False))
    fleet.write("hour-before/driver.log", driver_log(app(1), began - timedelta(hours=1, seconds=4)))
    assert fleet.runs("parse_filename(source)", "read") == [("events",), ("odd-time",)]
    fleet.write("own/driver.log", driver_log(app(1), began + timedelta(hours=2)))
    assert fleet.runs("parse_filename(source)", "read") == [("events",), ("hour-before",), ("odd-time",)]


@pytest.mark.parametrize("text_first", [True, False])
@pytest.mark.slow
def test_a_run_with_a_text_log_and_an_event_log_is_exported_once(fleet, text_first):
    events, began = event_log(app(1))
    logs = [("text/driver.log", driver_log(app(1), began - timedelta(hours=8))), ("events", events)]
    sent = []
    for name, text in logs if text_first else logs[::-1]:
        fleet.write(name, text)
        fleet.runs()
        sent.append(fleet.exported(more_to_read=True))
    assert sent == ([[], [1]] if text_first else [[1], []])
    assert fleet.exported() == []


@pytest.mark.slow
def test_where_every_run_has_one_id_a_text_log_hours_away_is_a_copy_only_if_it_fits(fleet, shared):
    (archive,) = (shared / "flink/2.3-batch").iterdir()
    fixed = "0" * 32  # As in Flink's application mode.
    lines = (shared / "text-logs/flink-2.3/jobmanager.log").read_text().splitlines(keepends=True)
    text = "".join(line.replace(archive.name, fixed) for line in lines if archive.name in line)

    def moved(**by):
        return re.sub(r"(?m)^\S+ [\d:]{8}", lambda at: str(datetime.fromisoformat(at[0]) + timedelta(**by)), text)

    fleet.write("archive", archive.read_text().replace(archive.name, fixed))
    fleet.write("hour-before/jobmanager.log", moved(hours=-1, seconds=4))
    assert fleet.runs("parse_filename(source)") == [("archive",), ("hour-before",)]
    fleet.write("own/jobmanager.log", moved(hours=2))
    assert fleet.runs("parse_filename(source)") == [("archive",), ("hour-before",)]
    assert fleet.exported() == [1, 1]


@pytest.mark.slow
def test_a_text_log_whose_zone_is_known_is_no_copy_of_a_run_at_another_time(fleet):
    events, began = event_log(app(1))
    fleet.write("events", events)
    fleet.write("hour-before/driver.log", driver_log(app(1), began - timedelta(hours=1)))
    fleet.write("own/driver.log", driver_log(app(1), began, ended=False))
    assert fleet.runs("parse_filename(source)", "read", timezone="UTC") == [("events",), ("hour-before",)]


@pytest.mark.parametrize(("ended", "sent_later"), [(True, []), (False, [1])])
@pytest.mark.slow
def test_an_event_log_that_comes_after_a_whole_trace_has_gone_out_sends_no_second(fleet, ended, sent_later):
    events, began = event_log(app(1))
    fleet.write("text/driver.log", driver_log(app(1), began, ended=ended))
    fleet.runs(without_end="read")
    assert fleet.exported(hold_s=3600) == []
    assert fleet.exported() == [1]
    fleet.write("events", events)
    assert fleet.runs("parse_filename(source)", "read") == [("events",)]
    assert fleet.exported() == sent_later


@pytest.mark.parametrize(("ended", "expected"), [(True, [b"text 2", b"text 3"]), (False, [b"events 1", b"events 2"])])
@pytest.mark.slow
def test_an_event_log_that_comes_while_a_trace_is_half_sent_leaves_one_whole_trace(fleet, ended, expected):
    events, began = event_log(app(1))
    outbox = fleet.output.state.outbox

    def record(name, text, requests):
        fleet.write(name, text)
        (log,) = (log for log in logs_under(str(fleet.logs), "out") if not fleet.output.state.modified_s(log.name))
        result = analyse(log._replace(without_end="read"), SETTINGS)
        fleet.output.record(log, msgspec.structs.replace(result, spans=dict.fromkeys(result.spans, requests)))

    record("text/driver.log", driver_log(app(1), began, ended=ended), ["text 1", "text 2", "text 3"])
    outbox.sent(outbox.next_request()[0], None)
    outbox.not_sent(outbox.next_request()[0], "down")
    record("events", events, ["events 1", "events 2"])
    sent = []
    while request := outbox.next_request():
        sent.append(request[1])
        outbox.sent(request[0], None)
    assert sorted(sent) == expected


def test_an_output_inside_a_root_that_is_named_through_a_link_is_no_log(tmp_path):
    for name in ("logs/out/index.html", "logs/outer/events"):
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).touch()
    os.symlink("logs", tmp_path / "link")
    found = logs_under(str(tmp_path / "link"), str(tmp_path / "logs/out"))
    assert [log.name for log in found] == [str(tmp_path / "link/outer/events")]


@pytest.mark.slow
def test_a_mapreduce_jobs_history_and_its_log_from_another_time_zone_are_one_run(fleet):
    recording = ROOT / "tests/hadoop/recordings/attempts"
    shutil.copytree(recording / "history", fleet.logs / "history")
    master = gzip.decompress(next(recording.glob("logs/*_000001/syslog.gz")).read_bytes()).decode()
    fleet.write("syslog", re.sub(r"(?m)^([-\d]{10} )(\d\d)", lambda at: f"{at[1]}{int(at[2]) - 3:02}", master))
    assert fleet.runs("id, task_attempts > 0") == [("job_1798200225069_0003", True)]
    assert fleet.runs("contains(source, 'history')") == [(True,)]


@pytest.mark.slow
def test_a_containers_log_that_gives_no_times_is_no_second_run(fleet):
    recording = ROOT / "tests/hadoop/recordings/attempts"
    (container,) = recording.glob("logs/*_000002")
    shutil.copytree(container, fleet.logs / container.name)
    assert fleet.runs("id, start_ms", "read") == [("job_1798200225069_0003", None)]
    shutil.copytree(recording / "history", fleet.logs / "history")
    assert fleet.runs("id, start_ms is null", "read") == [("job_1798200225069_0003", False)]
    assert fleet.exported() == [1]
