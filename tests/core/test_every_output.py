"""Every command, in every output form, over every public input: an answer or a clear error, and never a traceback."""

import json

import duckdb
import pytest
from click.testing import CliRunner

import obsdk
from obsdk import _load
from obsdk._cli.main import build_cli
from obsdk._plugins import Plugins
from support import ROOT

INPUTS = ROOT.parent / "shared" / "inputs"
PROFILE_FORMATS = ("table", "json", "speedscope", "folded", "html", "pprof")
# One of each kind of input is in `make test`, and the rest in `make test-all`.
SAMPLE = (
    "broken-runs/kafka-warn-only.log",
    "broken-runs/spark-driver-oom.zstd",
    "flink/2.3-stream",
    "hadoop/binary",
    "spark-faults/16-two-attempts",
    "spark-jobs/job-01.zstd",
    "text-logs/spark-run-09.log",
)
SQL = "select * from span order by id limit 200"


def inputs():
    """Each entry of each collection. The public Spark logs lie deeper, under their origin."""
    found = [*INPUTS.glob("*/*"), *INPUTS.glob("spark-public/*/*"), *INPUTS.glob("spark-public/apache/*/*")]
    for path in sorted(found):
        name = path.relative_to(INPUTS).as_posix()
        if path.parent.name not in ("licences", "spark-public", "apache") and path.name not in (
            "README.md",
            "answers.json",
        ):
            yield pytest.param(name, marks=[] if name in SAMPLE else [pytest.mark.extended])


def commands(source, out):
    yield "analyze", source, "--html", out / "page.html", "--trace-events", out / "events.json", "--fail-on", "any>1%"
    yield from (("analyze", source, form) for form in ("--json", "--markdown"))
    yield from (("query", SQL, source, *form) for form in ((), ("--json",), ("--csv",)))
    yield "export", source, "--file", out / "spans.jsonl"
    yield "export", source, "--file", out / "spans.jsonl", "--all-tasks", "--json"
    yield from (("profile", source, "--format", form, "-o", out / "profile") for form in PROFILE_FORMATS)
    for form in ((), ("--json",)):
        yield "diff", source, source, "--fail-on", "regression", *form
        yield "what-if", source, "--cores", 8, *form
        yield "tune", source, *form
    yield "watch", source, "--once", "--window", "10min", "--file", out / "windows.jsonl"
    yield "watch", source, "--once", "--window", "micro-batch", "--json"


@pytest.fixture
def run(monkeypatch):
    monkeypatch.setattr("signal.signal", lambda *_: None)  # `watch` takes SIGTERM and the collector for its process.
    monkeypatch.setattr("gc.set_threshold", lambda *_: None)
    cli = build_cli(Plugins())

    def run(*arguments):
        done = CliRunner().invoke(cli, list(map(str, arguments)), catch_exceptions=False)
        assert done.exit_code in (0, 1, 2), arguments
        assert done.exit_code != 1 or "--fail-on" in done.stderr, arguments
        assert done.exit_code != 2 or done.stderr.startswith("obsdk: "), (arguments, done.stderr)
        if "--json" in arguments:
            assert all(json.loads(line) is not None for line in done.stdout.split("\n")[:-1])
        return done

    return run


@pytest.mark.slow
@pytest.mark.parametrize("name", list(inputs()))
def test_every_command_answers_or_says_why_not(name, shared, run, tmp_path, monkeypatch):
    source, load, traces = str(shared / name), _load.load, []

    def load_once(*sources, **options):
        traces[:] = traces or [load(*sources, **options)]
        return traces[0]

    monkeypatch.setattr(obsdk, "load", load)  # `watch` closes what it loads.
    monkeypatch.setattr(_load, "load", load_once)
    for arguments in commands(source, tmp_path):
        run(*arguments)
    if traces:
        assert json.loads((tmp_path / "events.json").read_text())["traceEvents"] is not None
        assert (tmp_path / "page.html").read_text().rstrip().endswith("</html>")
        traces[0].close()


@pytest.mark.extended
def test_fleet_takes_them_all(shared, run, tmp_path):
    for form in ((), ("--json",)):
        assert run("fleet", shared, "-o", tmp_path, *form).exit_code == 0
    assert not [row for row in duckdb.read_parquet(str(tmp_path / "errors.parquet")).fetchall() if "crash" in row]
