"""Public histories, and histories and logs that are cut, reworded or damaged."""

import gzip
import io
import json
import random
import re
import sys

import pytest

import obsdk
from support import hadoop, storm


def history(name):
    (file,) = hadoop.recorded(name).history.glob("*.jhist.gz")
    return gzip.decompress(file.read_bytes())


def events():
    """The header of the one history in JSON, and its events."""
    lines = history("attempts").decode().split("\n")
    return lines[:2], [json.loads(line) for line in lines[2:] if line.strip()]


def fields(event):
    return next(iter(event["event"].values()))


def load(content):
    return obsdk.load(io.BytesIO(content.encode() if isinstance(content, str) else content))


def analyse(content):
    (report,) = load(content).analyze().applications
    return report


def joined(header, body):
    return "\n".join([*header, *map(json.dumps, body)])


def gaps(report):
    return {gap.code: gap.count for gap in report.gaps}


def master_log():
    (file,) = hadoop.recorded("attempts").logs.glob("*_000001/syslog.gz")
    return storm.text(file)


def test_public_histories_have_the_known_answers_in_both_encodings(shared):
    spans = {}
    for name, want in json.loads((shared / "hadoop" / "answers.json").read_text()).items():
        trace = obsdk.load(shared / "hadoop" / name)
        (report,) = trace.analyze().applications
        got = report.model_dump() | {"counts": {"task_attempts": report.counts.task_attempts}}
        assert ({key: got[key] for key in want}, report.gaps) == (want, [])
        rows = trace.applications[0].sql("from span left join task on span_id = id order by id")
        assert spans.setdefault(report.id, rows) == rows


def test_the_public_local_log_agrees_with_its_own_totals(shared):
    trace = obsdk.load(shared / "text-logs" / "hadoop-local.log")
    assert "unmatched_lines" not in gaps(trace.analyze().applications[0])
    assert trace.applications[0].sql(
        "select count(*), sum(input_rows), sum(shuffle_read_bytes), sum(output_rows), sum(gc_ns) // 1000000 from task"
    ) == [(6, 80001, 2142459, 503, 18)]


def test_a_history_that_is_refused_part_of_the_way_gives_no_job():
    content = history("attempts") + b"x" * 2_000_000 + b"\n"
    with pytest.raises(obsdk.InputError, match="--max-line-bytes"):
        obsdk.load(io.BytesIO(content), limits=obsdk.Limits(max_line_bytes=1_000_000))


def test_a_history_directory_gives_each_job_its_own_settings():
    trace = obsdk.load(hadoop.recorded(name).history for name in ("spill", "healthy", "kill"))
    assert trace.warnings == []
    buffers = {app.name: app.settings["mapreduce.task.io.sort.mb"] for app in trace.applications}
    assert buffers == {"spill": "1", "healthy": "16", "kill": "16"}


def test_events_may_straddle_the_chunks_of_a_binary_file(monkeypatch):
    whole = load(history("skew")).applications[0].sql("from span order by id")
    monkeypatch.setattr("obsdk._ingest.sources.source.CHUNK", 997)
    (app,) = load(history("skew")).applications
    assert (app.sql("from span order by id"), app.gaps) == (whole, [])


@pytest.mark.parametrize(("name", "code"), [("skew", "damaged_history"), ("attempts", "bad_line")])
@pytest.mark.slow
def test_a_cut_history_keeps_what_came_before(name, code):
    report = analyse(history(name)[:-500])
    assert (report.ended, report.counts.task_attempts) == (False, analyse(history(name)).counts.task_attempts)
    assert gaps(report) == {code: 1, "no_end": 1}


@pytest.mark.parametrize(
    ("content", "cause"),
    [(b"Avro-Json\n", "names no job"), (b"Avro-Binary", "no Avro schema"), (b"Avro-Binary\n{}\n", "no Avro schema")],
)
def test_an_unusable_history_is_a_clear_error(tmp_path, content, cause):
    (tmp_path / "job.jhist").write_bytes(content)
    with pytest.raises(obsdk.InputError, match=f"job.jhist.*{cause}"):
        obsdk.load(tmp_path / "job.jhist")


def test_a_binary_history_names_the_extra_that_it_needs(monkeypatch):
    monkeypatch.setitem(sys.modules, "fastavro", None)
    with pytest.raises(obsdk.MissingExtraError, match=r"\.\[hadoop\]"):
        load(history("healthy"))
    assert analyse(history("attempts")).status == "succeeded"


def test_a_lost_attempt_is_missed():
    header, body = events()
    report = analyse(joined(header, [e for e in body if not fields(e).get("attemptId", "").endswith("m_000000_1")]))
    assert gaps(report) == {"missing_tasks": 1}


def test_a_map_that_fails_after_succeeding_keeps_its_run_time():
    header, body = events()
    done = next(fields(e) for e in body if e["type"] == "MAP_ATTEMPT_FINISHED")
    late = {
        "attemptId": done["attemptId"],
        "finishTime": done["finishTime"] + 5000,
        "error": "Too many fetch failures.",
    }
    body.insert(-1, {"type": "MAP_ATTEMPT_FAILED", "event": {"jobhistory.TaskAttemptUnsuccessfulCompletion": late}})
    (app,) = load(joined(header, body)).applications
    assert app.sql(
        "select status, output_lost, end_ns from span join task on span_id = id where key = ?", done["attemptId"]
    ) == [("failed", True, done["finishTime"] * 10**6)]


@pytest.mark.parametrize(
    ("error", "advice"),
    [
        ("Container [pid=1] is running 9B beyond the 'PHYSICAL' memory limit.", "YARN killed the container"),
        ("Error: Java heap space", "-Xmx"),
        ("AttemptID:attempt_1_0001_m_000000_0 Timed out after 600 secs", "context.progress()"),
    ],
)
def test_the_error_picks_the_advice(error, advice):
    content = history("fail").replace(
        b"java.lang.IllegalStateException: planted failure", error[-48:].ljust(48).encode()
    )
    assert advice in analyse(content).findings[0].advice


def test_secrets_in_a_configuration_are_redacted_and_a_broken_one_is_a_gap(tmp_path):
    (tmp_path / "job.jhist").write_bytes(history("healthy"))
    conf = tmp_path / f"{analyse(history('healthy')).id}_conf.xml"
    entry = "<property><name>fs.s3a.secret.key</name><value>hunter2</value></property>"
    conf.write_text(f"<configuration>{entry}</configuration>")
    assert obsdk.load(tmp_path).applications[0].settings == {"fs.s3a.secret.key": "[redacted]"}
    conf.write_text(f"<configuration>{entry}")
    assert [gap.code for gap in obsdk.load(tmp_path).applications[0].gaps] == ["bad_configuration"]


def test_reworded_lines_are_counted_and_the_job_does_not_pass_for_healthy():
    text, count = re.subn("TaskAttempt Transitioned from", "moved on from", master_log())
    report = load(text).analyze()
    assert gaps(report.applications[0])["unmatched_lines"] == count
    assert "Nothing is worth fixing" not in str(report)


def test_a_log_with_no_known_wording_is_not_healthy():
    report = analyse(
        re.sub(r"(?m)(hadoop\.[\w.]+: )(.*)$", lambda m: m[1] + " ".join(m[2].split()[::-1]), master_log())
    )
    assert gaps(report)["unmatched_lines"] > 20
    assert (report.status, report.checked) == ("unknown", [])


def test_a_clients_log_says_that_it_shows_no_tasks():
    (report,) = obsdk.load(hadoop.recorded("attempts").logs / "client.log.gz").analyze().applications
    assert (report.status, report.checked, "no_tasks" in gaps(report)) == ("succeeded", [], True)


def test_the_output_of_yarn_logs_gives_every_attempt():
    parts = [
        f"Container: {file.parent.name} on localhost_4000\nLogType:{file.stem}\nLogContents:\n{storm.text(file)}\n"
        f"End of LogType:{file.stem}\n"
        for file in sorted(hadoop.recorded("attempts").logs.glob("container_*/*"))
    ]
    assert analyse("".join(parts)).counts == analyse(history("attempts")).counts


@pytest.mark.slow
@pytest.mark.parametrize("seed", [*range(6), *(pytest.param(n, marks=pytest.mark.extended) for n in range(6, 18))])
def test_damage_gives_an_error_or_a_report(seed):
    chance = random.Random(seed)
    if seed % 3 == 0:
        header, body = events()
        for event in chance.choices(body, k=20):
            value = chance.choice([None, -1, 0, 1, 2**41, 2**70, 1.5, "", "x'\n", [], {}])
            fields(event)[chance.choice(list(fields(event)))] = value
        content = joined(header, body).encode()
    else:
        content = bytearray(history("skew") if seed % 3 == 1 else master_log().encode())
        for _ in range(3 if seed % 3 == 1 else 300):
            content[chance.randrange(len(content))] = chance.randrange(256)
    try:
        reports = load(bytes(content)).analyze().applications
    except obsdk.InputError:
        return
    assert "analysis_failed" not in [gap.code for report in reports for gap in report.gaps]


def test_export_and_report_carry_the_phases(tmp_path):
    trace = obsdk.load(hadoop.recorded("skew").history)
    assert trace.export(file=tmp_path / "spans.json").ok
    assert all(
        name in (tmp_path / "spans.json").read_text() for name in ('"reduce 0"', '"shuffle"', "salt the hot key")
    )
    assert "Phases and counters" in trace.html()
