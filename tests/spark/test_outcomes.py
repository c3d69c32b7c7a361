"""How a run ended, and which files and URLs make up its log."""

import gzip
import io
import json
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

import obsdk
from support.logs import DEMO, analyze, counted, demo_lines, reference

LINES = demo_lines()
APP = next(json.loads(line)["App ID"] for line in LINES if b'"App ID"' in line)


def logged(*messages, at="09:00:00"):
    return "".join(f"26/01/05 {at} {message}\n" for message in messages)


def job(number):
    return logged(
        f"INFO DAGScheduler: Got job {number} (count at Job.scala:1) with 1 output partitions",
        f"INFO DAGScheduler: Final stage: ResultStage {number} (count at Job.scala:1)",
        f"INFO DAGScheduler: Submitting 1 missing tasks from ResultStage {number} (RDD[1] at count at Job.scala:1)",
        f"INFO DAGScheduler: ResultStage {number} (count at Job.scala:1) finished in 0.1 s",
    )


START = logged("INFO SparkContext: Running Spark version 3.5.1", "INFO SparkContext: Submitted application: nightly")
STOP = logged("INFO SparkContext: Successfully stopped SparkContext")
HOOK = logged("INFO SparkContext: Invoking stop() from shutdown hook") + STOP
JVM = 'Exception in thread "main" java.lang.IllegalStateException: no rates\n\tat Job.main(Job.scala:2)\n'
TRACEBACK = 'Traceback (most recent call last):\n  File "job.py", line 2, in <module>\n    run()\n'
PYTHON = TRACEBACK + "KeyError: 'rate'\n"
PY4J = TRACEBACK + "py4j.protocol.Py4JJavaError: An error occurred while calling o1.save.\n: java.io.IOException: no\n"
NO_START = logged("ERROR SparkContext: Error initializing SparkContext.") + "java.lang.Error: no\n\tat A.b(A.java:1)\n"
YARN = logged("ERROR ApplicationMaster: User class threw exception: java.lang.Error: no")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("ending", "status", "error"),
    [
        (STOP, "succeeded", None),
        (HOOK, "unknown", None),
        (logged("INFO ApplicationMaster: Final app status: SUCCEEDED, exitCode: 0") + HOOK, "succeeded", None),
        (JVM + HOOK, "failed", "java.lang.IllegalStateException: no rates"),
        (STOP + JVM, "failed", "java.lang.IllegalStateException: no rates"),
        (JVM.replace("main", "pool-1", 1) + STOP, "succeeded", None),
        (PYTHON, "failed", "KeyError: 'rate'"),
        (PYTHON + job(1) + STOP, "succeeded", None),
        (PYTHON + STOP, "failed", "KeyError: 'rate'"),
        (STOP + PYTHON, "failed", "KeyError: 'rate'"),
        (PYTHON + STOP + PY4J, "failed", "java.io.IOException: no"),
        (PY4J + HOOK, "failed", "java.io.IOException: no"),
        (NO_START + STOP, "failed", "java.lang.Error: no"),
        (NO_START + job(1) + STOP, "succeeded", None),
        (YARN + HOOK, "failed", "java.lang.Error: no"),
    ],
)
def test_a_drivers_text(ending, status, error):
    report = analyze(io.BytesIO((START + job(0) + ending).encode()))
    failure = next((finding.summary for finding in report.findings if finding.kind == "failure"), None)
    assert (report.status, failure) == (status, error)


def test_the_event_log_does_not_overrule_an_exception_in_the_text():
    text = START + logged(f"INFO Utils: started {APP}") + JVM + HOOK
    assert analyze(io.BytesIO(text.encode()), DEMO).status == "failed"


CAPTURE = gzip.decompress((Path(__file__).parents[1] / "capture" / "golden.jsonl.gz").read_bytes())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("code", "thrown", "status", "error"),
    [
        (0, None, "succeeded", None),
        (3, None, "failed", "the command that ran the driver exited with code 3"),
        (-9, None, "failed", "the command that ran the driver was killed by signal 9"),
        (130, None, "cancelled", None),
        (1, "java.io.IOException: no rates\n\tat Job.main(Job.java:2)", "failed", "java.io.IOException: no rates"),
    ],
)
def test_a_captured_driver_that_fails_after_its_jobs(code, thrown, status, error):
    lines = [json.loads(line) for line in CAPTURE.splitlines()]
    driver = [line for line in lines if line["obsdk"] == lines[0]["obsdk"]]
    lines.append({"obsdk": driver[0]["run"], "n": 0, "type": "exit", "code": code})
    if thrown:
        last = {"obsdk": driver[0]["obsdk"], "n": len(driver), "mono": max(line.get("mono", 0) for line in driver)}
        lines.append(last | {"type": "event", "name": "uncaught", "exception": thrown})
    report = analyze(io.BytesIO("".join(json.dumps(line, separators=(",", ":")) + "\n" for line in lines).encode()))
    failure = next((finding.summary for finding in report.findings if finding.kind == "failure"), None)
    assert (report.status, failure) == (status, error)
    assert "a failure outside Spark's jobs" not in report.cannot_see


def test_a_watch_of_a_capture_sees_the_tasks_that_the_driver_told_of(tmp_path):
    (tmp_path / "capture.jsonl").write_bytes(CAPTURE)
    updates = list(obsdk.follow(tmp_path, list, once=True))
    ended = {task.id for update in updates for task in update.tasks if task.end_ns}
    assert len(ended) == CAPTURE.count(b'"Event":"SparkListenerTaskEnd"') > 0
    assert {update.application for update in updates if update.tasks} == {analyze(tmp_path).id}


def test_a_long_drivers_text_reads_the_same_in_pieces(monkeypatch, shared):
    log = shared / "text-logs" / "spark-run-06.log"
    whole = analyze(log)
    monkeypatch.setattr("obsdk_spark.read.logs.text._HELD_LINES", 10)
    monkeypatch.setattr("obsdk_spark.read.logs.text._LINES_OF_A_JOB", 5)
    pieces = analyze(log)
    assert (pieces.id, pieces.status, pieces.gaps, counted(pieces)) == (
        whole.id,
        whole.status,
        whole.gaps,
        counted(whole),
    )


def test_a_run_that_stopped_during_a_job_did_not_succeed():
    last_end = max(number for number, line in enumerate(LINES) if b"SparkListenerJobEnd" in line)
    assert analyze(io.BytesIO(b"".join([*LINES[:last_end], LINES[-1]]))).status == "unknown"


@pytest.mark.parametrize("opening", [START + job(0).rsplit("26/01", 1)[0], ""])
def test_ten_minutes_without_executors(opening):
    warning = "WARN TaskSchedulerImpl: Initial job has not accepted any resources; check your cluster UI"
    text = opening + "".join(logged(warning, at=f"09:{minute:02}:00") for minute in range(11))
    (startup,) = analyze(io.BytesIO(text.encode())).findings
    assert (startup.kind, startup.details["executor_wait_s"]) == ("startup", 600)


def zipped(files):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def test_a_rolled_part_in_an_archive_of_its_own():
    inner = zipped({f"logs/events_2_{APP}": b"".join(LINES[40:]), "notes.txt": "the rest"})
    report = analyze(io.BytesIO(zipped({f"v2/events_1_{APP}": b"".join(LINES[:40]), "rest.zip": inner})))
    assert (counted(report), report.gaps) == (reference(LINES), [])


def test_a_stray_log4j_line_on_top():
    stray = logged("INFO SparkContext: Running Spark version 4.3.0").encode()
    assert counted(analyze(io.BytesIO(b"".join([stray, *LINES])))) == reference(LINES)


@pytest.mark.slow
@pytest.mark.parametrize("prefix", ["", "/history", "/history/team", "/spark/history", "/jobs"])
def test_a_history_server_behind_a_proxys_prefix(prefix):
    api = f"{prefix}/api/v1/applications"
    answers = {api: json.dumps([{"id": APP, "attempts": []}]).encode(), f"{api}/{APP}/logs": DEMO.read_bytes()}

    class Proxy(BaseHTTPRequestHandler):
        def do_GET(self):
            body = answers.get(self.path.partition("?")[0], b"")
            self.send_response(200 if body else 404)
            self.end_headers()
            self.wfile.write(body)

    with HTTPServer(("127.0.0.1", 0), Proxy) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        for page in ("/", f"/history/{APP}/jobs/", f"/api/v1/applications/{APP}"):
            assert analyze(f"http://127.0.0.1:{server.server_port}{prefix}{page}").id == APP
        server.shutdown()


@pytest.mark.parametrize(("opening", "missing"), [(START, False), ("", True)])
def test_a_tail_says_that_it_is_one(opening, missing):
    gaps = analyze(io.BytesIO((opening + job(3) + STOP).encode())).gaps
    assert ("start_missing" in [gap.code for gap in gaps]) == missing


def test_an_uncaught_exception_is_no_line_of_unknown_wording(shared):
    (app,) = obsdk.load(shared / "broken-runs" / "spark-driver-threw.log").analyze().applications
    assert (app.status, [gap.code for gap in app.gaps if gap.code == "unmatched_lines"]) == ("failed", [])
