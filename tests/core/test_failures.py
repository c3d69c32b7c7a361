"""Stack traces, the chain and catalogues, whatever the framework."""

import random
import re
import subprocess
import sys
import traceback
from pathlib import Path

import pytest

import obsdk
from support.failures import analysed, failure

END = 10**18 + 600 * 10**9
JAVA = """\
java.lang.RuntimeException: could not load
\tat com.acme.Job.main(Job.java:9)
\tSuppressed: java.io.IOException: No space left on device
\t\tat com.acme.Sink.close(Sink.java:5)
Caused by: java.lang.IllegalStateException: no rate
\tat java.base/java.util.Optional.orElseThrow(Optional.java:403)
\tat app//com.acme.Rates.find(Rates.scala:31)
\t... 4 more
"""


@pytest.mark.parametrize(
    "trace",
    [
        JAVA,
        JAVA.replace("\n", "\r\n"),
        JAVA.replace("\t", "    "),
        "".join(f"  {line}\n" for line in JAVA.splitlines()),
        re.sub(r"\tSuppressed.*\n.*\n", "", JAVA).replace("\n", " "),
        re.sub(r"\tSuppressed.*\n.*\n", "", JAVA).replace("\n", "\\n").replace("\t", "\\t"),
    ],
)
def test_an_unknown_failure_has_its_innermost_cause_and_the_users_line_and_no_advice(trace):
    found = failure(trace)
    assert found.summary == "java.lang.IllegalStateException: no rate"
    assert (found.cause, found.source) == (None, obsdk.SourceLine("Rates.scala", 31))
    assert [link["text"] for link in found.details["chain"]] == [JAVA.splitlines()[0], found.summary]
    assert found.advice == "obsdk knows no fix for this error: start from the first cause at Rates.scala:31"


@pytest.mark.parametrize(
    "message",
    [
        "a.OuterException: b.MiddleError: c.InnerException: why",
        "a.OuterException: could not; nested exception is c.InnerException: why",
        "Job aborted: most recent failure: Lost task 1.3 in stage 0.0 (TID 4) (h executor 1): c.InnerException: why",
        "failed 4 times. Most recent failure reason:\nc.InnerException: why \tat c.D.e(D.java:1)",
    ],
)
def test_a_chain_within_one_message(message):
    assert obsdk.root_cause(message) == "c.InnerException: why"


def test_python_prints_its_causes_first():
    try:
        try:
            try:
                int("x")
            except ValueError as error:
                line = error.__traceback__.tb_lineno
                raise KeyError("middle") from error
        except KeyError as error:
            raise RuntimeError("outer") from error
    except RuntimeError:
        found = failure(traceback.format_exc())
    texts = [link["text"] for link in found.details["chain"]]
    assert texts == ["RuntimeError: outer", "ValueError: invalid literal for int() with base 10: 'x'"]
    assert found.source == obsdk.SourceLine(__file__, line)


def test_any_text_can_be_read():
    pieces = [*JAVA.splitlines(), "Traceback (most recent call last):", '  File "a.py", line 1', "Caused by: ", ": "]
    pieces += ["Driver stacktrace:", "The above exception was the direct cause", "Reason:", "\n", "\n", "\n", "\x0c"]
    generator = random.Random(1)
    for _ in range(2000):
        cause = obsdk.root_cause("".join(generator.choices(pieces, k=generator.randrange(12))))
        assert cause is None or (cause and "\n" not in cause)


def test_secrets_stay_out_of_the_chain():
    report = analysed("a.SQLException: jdbc:mysql://db/x?password=hunter2\nCaused by: a.B: https://u:hunter2@db/")
    assert len(report.findings[0].details["chain"]) == 2
    assert "hunter2" not in report.model_dump_json()


def lost(app, id, host, before_s, reason):
    row = {"name": f"executor {id}", "role": "executor", "host": host, "end_ns": END - before_s * 10**9}
    app.add("process", id=f"executor:{id}", lost=True, end_reason=reason, **row)


@pytest.mark.parametrize(
    ("message", "cause"),
    [
        ("Failed to connect to a/10.0.0.1:7337", "heap"),
        ("The relative remote executor(Id: 1), which maintains the block data to fetch is dead.", "heap"),
        ("Missing an output location for shuffle 0", "preempted"),
        ("Failed to connect to alive/10.0.0.3:7337", "fetch_failed"),
    ],
)
def test_a_failed_fetch_leads_to_the_executor_that_it_names_and_to_its_last_words(message, cause):
    def executors(app):
        lost(app, 1, "a", 50, "Remote RPC client disassociated.")
        lost(app, 2, "b", 20, "Container c on host: b was preempted.")
        app.add("process", id="executor:3", role="executor", host="alive")
        words = {"error": "java.lang.OutOfMemoryError: Java heap space", "end_ns": END - 51 * 10**9}
        app.add("span", id="e", kind="error", status="failed", parent_id=app.ROOT, process_id="executor:1", **words)

    found = failure(f"org.apache.spark.shuffle.FetchFailedException: {message}", "spark", in_task=True, more=executors)
    assert found.cause == cause
    blamed = {"heap": ["executor:1"] * 2, "preempted": ["executor:2"], "fetch_failed": []}[cause]
    assert [link["process_id"] for link in found.details["chain"][1:]] == blamed


def test_shutdown_noise_leads_to_what_caused_the_shutdown():
    def before(app):
        words = {"error": "java.lang.OutOfMemoryError: Java heap space", "end_ns": END - 10**9}
        app.add("process", id="d", name="driver", role="driver")
        app.add("span", id="e", kind="error", status="failed", parent_id=app.ROOT, process_id="d", **words)

    found = failure("Job 3 cancelled because SparkContext was shut down", "spark", more=before)
    assert (found.cause, found.details["where"]) == ("heap", "driver heap")


@pytest.fixture
def site_file(tmp_path, monkeypatch):
    monkeypatch.setenv("OBSDK_FAILURES", str(path := tmp_path / "site.toml"))
    return path


def test_the_manuals_class(site_file):
    site_file.write_text(
        re.search("```toml\n(.*?)```", (Path(__file__).parents[2] / "docs/failures.md").read_text(), re.S)[1]
    )
    trace = (
        "a.RatesTimeout: rates-1\n\tat com.example.platform.Http.get(Http.java:1)\n\tat com.example.Job.run(Job.java:2)"
    )
    found = failure(trace, "spark", {"spark.master": "yarn"})
    assert (found.cause, found.source.file, found.details["retry_may_pass"]) == ("rates_service", "Job.java", True)
    assert found.advice == "check rates-1, or raise spark.rates.timeout (now 30s) to 60s"
    assert found.fixes[0].settings == {"spark.rates.timeout": "60s"}
    assert not failure(trace, "spark", {"spark.master": "local"}).fixes[0].settings


@pytest.mark.parametrize(("version", "advice"), [("1.9.3", "old"), ("1.10", "new"), (None, "new")])
def test_a_plugin_extends_a_class_for_some_versions(tmp_path, version, advice):
    fixes = '[{ text = "old", before = "1.10" }, { text = "new", since = "1.10" }]'
    (path := tmp_path / "own.toml").write_text(f'[class.disk_full]\nsigns = ["ENOSPC"]\nfixes = {fixes}')

    class Plugin:
        @obsdk.hookimpl
        def obsdk_analyses(self):
            return [obsdk.Catalogue(None, path)]

    for error in ("ENOSPC", "No space left on device"):
        found = failure(error, version=version, plugins=[Plugin()])
        assert (found.cause, found.details["where"], found.advice) == ("disk_full", "disk", advice)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (None, "No such file"),
        ("[class.a\n", "line 1"),
        ("[class.a]\nsigns = ['x']", "class a: a new class needs `meaning`"),
        ("[class.heap]\nsign = ['x']", "class heap: Object contains unknown field `sign`"),
        ("[class.heap]\nsigns = 'x'", "Expected `array`"),
        ("[class.heap]\nsigns = ['(']", "'(' is not a regular expression"),
        ("[class.heap]\nsigns = ['x|']", "would match every failure"),
    ],
)
def test_a_bad_file_is_reported_and_the_others_still_serve(site_file, text, message):
    if text:
        site_file.write_text(text)
    report = analysed("java.lang.OutOfMemoryError: Java heap space")
    (gap,) = (gap for gap in report.gaps if gap.code == "bad_catalogue")
    assert f"{site_file}: " in gap.message
    assert message in gap.message
    assert report.findings[0].cause == "heap"


@pytest.mark.slow
def test_a_healthy_run_loads_no_catalogue():
    log = Path(__file__).parents[1] / "diagnose/recordings/healthy.zstd"
    code = "import obsdk, sys; obsdk.load(sys.argv[1]).analyze(); print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code, log], capture_output=True, text=True, check=True).stdout
    assert set(re.findall(r"_findings\.failures\.(\w+)", modules)) == {"kinds", "records"}
