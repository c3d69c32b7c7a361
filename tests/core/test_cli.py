"""The command line and the library, as a user and an embedder meet them."""

import csv
import io
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import obsdk
from support import OBSDK, ROOT, cli, cli_json
from support.logs import DEMO, demo_lines, reference


def renamed(path, name, **settings):
    events = [json.loads(line) for line in demo_lines()]
    for event in events:
        if "App Name" in event:
            event["App Name"] = name
        event.get("Spark Properties", {}).update(settings)
    path.write_text("".join(json.dumps(event) + "\n" for event in events))
    return path


@pytest.mark.slow
def test_demo_fits_one_screen_and_names_its_planted_cause():
    lines = cli("demo").stdout.splitlines()
    assert lines[0].startswith("orders  Spark 4.3.0  succeeded")
    assert lines[1].startswith("One hot join key costs about")
    assert len(lines) <= 30
    assert max(map(len, lines)) <= 120


@pytest.mark.slow
def test_standard_input_and_the_json_shape():
    report = cli_json("analyze", "-", input=DEMO.read_bytes())
    (app,) = report["applications"]
    assert report["schema"] == 1
    assert app["counts"]["task_attempts"] == reference(demo_lines())["tasks"]
    assert set(app["critical_path"][0]) == {"start_ms", "end_ms", "category", "stage_id"}
    assert set(app["findings"][0]) >= {"kind", "stage_id", "stage_name", "saving_s", "evidence", "advice"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (("analyze", "no-such-file"), "No such file"),
        (("analyze", ROOT / "LICENSE"), "not a log"),
        (("analyze", DEMO, "--fail-on", "skwe"), "did you mean skew"),
        (("analyze", DEMO, "--fail-on", "oom"), "no finding is called oom; choose from"),
        (("analyze", DEMO, "--html", "no/such/folder/page.html"), "No such file"),
        (("query", "select nothing", DEMO), "the query failed"),
    ],
)
def test_unusable_input_gets_one_line_and_exit_2(arguments, words):
    (line,) = cli(*arguments, expect=2, env={"OBSDK_DEBUG": "0"}).stderr.splitlines()
    assert words in line


@pytest.mark.parametrize("flag", ["--html", "--trace-events"])
def test_an_output_never_replaces_a_source(flag, tmp_path):
    (log := tmp_path / "log").write_bytes(DEMO.read_bytes())
    assert "would be overwritten" in cli("analyze", log, flag, log, expect=2).stderr
    assert log.read_bytes() == DEMO.read_bytes()


@pytest.mark.slow
def test_a_closed_pipe_does_not_cost_the_page(tmp_path):
    with subprocess.Popen([OBSDK, "analyze", DEMO, "--html", tmp_path / "page"], stdout=subprocess.PIPE) as process:
        process.stdout.close()
    assert (process.returncode, (tmp_path / "page").exists()) == (141, True)


@pytest.mark.slow
def test_fail_on_gates_by_kind_and_threshold():
    assert "skew>1%" in cli("analyze", DEMO, "--fail-on", "gc", "--fail-on", "skew>1%", expect=1).stderr
    (report,) = obsdk.load(DEMO).analyze().applications
    met = {
        text: bool(obsdk.Rule.parse(text).met_by(report)) for text in ("any", "skew>1h", "skew>99%", "gaps", "spill")
    }
    assert met == {"any": True, "skew>1h": False, "skew>99%": False, "gaps": False, "spill": False}


@pytest.mark.slow
def test_a_logs_text_stays_text(tmp_path):
    name = '=cmd|"x",\x1b[2Jé'
    log = renamed(tmp_path / "log", name)
    rows = list(csv.reader(io.StringIO(cli("query", "select name, -1 as n from application", log, "--csv").stdout)))
    assert rows == [["name", "n"], [f"'{name}", "-1"]]
    assert "\x1b" not in cli("analyze", log, env={"PYTHONIOENCODING": "ascii"}).stdout


def test_no_output_holds_a_secret(tmp_path):
    secrets = {"spark.hadoop.fs.s3a.secret.key": "hunter2", "spark.driver.extraJavaOptions": "-Ddb.password=hunter2"}
    trace = obsdk.load(renamed(tmp_path / "log", "jdbc:x://u:hunter2@db/a", **secrets))
    trace.export(file=tmp_path / "spans")
    tables = [trace.query(f"from {row['name']}") for row in trace.query("show tables")]
    assert "fs.s3a.secret.key" in str(tables)
    assert "hunter2" not in str([trace.analyze().to_json(), trace.html(), (tmp_path / "spans").read_text(), tables])


@pytest.mark.slow
def test_a_broken_plugin_costs_one_warning(tmp_path):
    (tmp_path / "broken-1.dist-info").mkdir()
    (tmp_path / "broken-1.dist-info" / "METADATA").write_text("Name: broken\nVersion: 1\n")
    (tmp_path / "broken-1.dist-info" / "entry_points.txt").write_text("[obsdk]\nbroken = no_such_module\n")
    done = cli("analyze", DEMO, env={"PYTHONPATH": str(tmp_path)})
    assert done.stderr.count("plugin broken did not load") == 1
    assert done.stdout.startswith("orders")


def run_python(program):
    return subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)


def test_help_imports_no_heavy_library():
    done = run_python(
        "import sys, atexit; atexit.register(lambda: print(*sys.modules, file=sys.stderr))\n"
        "sys.argv[1:] = ['--help']; from obsdk._cli.main import main; main()"
    )
    assert "analyze" in done.stdout
    heavy = {"duckdb", "pydantic", "msgspec", "numpy", "opentelemetry", "grpc", "httpx", "fsspec"}
    assert not heavy & set(done.stderr.split())


@pytest.mark.slow
def test_the_library_is_silent_and_leaves_global_state_alone(tmp_path):
    done = run_python(
        f"""
import gc, logging, os, obsdk
from opentelemetry import trace
def state(): return logging.root.handlers[:], logging.root.level, type(trace.get_tracer_provider()), dict(os.environ), gc.get_threshold()
before = state()
loaded = obsdk.load({str(DEMO)!r}, {str(ROOT / "LICENSE")!r})
loaded.analyze(), loaded.html(), loaded.export(file={str(tmp_path / "spans")!r})
assert state() == before and loaded.warnings
"""  # noqa: E501
    )
    assert done.stdout + done.stderr == ""


@pytest.mark.slow
def test_traces_are_analysed_side_by_side_in_threads(tmp_path):
    logs = [renamed(tmp_path / name, name) for name in "abcd"]

    def analysed(log):
        with obsdk.load(log) as trace:
            return trace.analyze().to_json()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(analysed, logs)) == list(map(analysed, logs))
