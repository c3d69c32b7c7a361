"""A fleet of real recordings, with repeats, a regression and logs that cannot be read."""

import shutil
import signal
import subprocess
import sys

import duckdb
import pytest

import obsdk_fleet
from obsdk_fleet._tables import TABLES
from support import OBSDK, ROOT, cli, cli_json, free_port, jaeger
from support.fleet import failed_log
from support.logs import demo_lines, reference
from support.planted import RECORDINGS
from support.spark import CLUSTER, LIGHT_JVM, spark

GOLDEN = ROOT / "tests" / "fleet" / "golden"
ORDERS = b"".join(demo_lines())


def nightly(day, recording):
    """A recording, as that day's run of one job."""
    import cramjam

    text = bytes(cramjam.zstd.decompress((RECORDINGS / f"{recording}.zstd").read_bytes()))
    return text.replace(b'"App Name":"%s"' % recording.encode(), b'"App Name":"<b>load</b> 2026-01-0%d"' % day)


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("logs")
    (root / "rolled").mkdir()
    (root / "rolled" / "events_1_a").write_bytes(b"".join(demo_lines()[:20]))
    (root / "rolled" / "events_2_a").write_bytes(b"".join(demo_lines()[20:]))
    (root / "a-cut-copy").write_bytes(ORDERS[: len(ORDERS) // 2])
    (root / "monday").write_bytes(nightly(1, "healthy"))
    (root / "tuesday").write_bytes(nightly(2, "driver-gap"))
    (root / "corrupt").write_bytes(b"\x28\xb5\x2f\xfd garbage")
    return root


@pytest.fixture(scope="module")
def output(root, tmp_path_factory):
    output = tmp_path_factory.mktemp("fleet") / "it's [x]"
    return output, obsdk_fleet.fleet(root, output)


def table(output, name, columns="*"):
    copy = shutil.copy(output / f"{name}.parquet", output.parent / "copy.parquet")
    return duckdb.execute(f"select {columns} from read_parquet(?)", [str(copy)]).fetchall()


def tables(output):
    return {declared.name: table(output, declared.name) for declared in TABLES}


@pytest.mark.slow
def test_jobs_are_ranked_grouped_and_counted_once(output):
    directory, fleet = output
    assert [(job.job, job.runs, job.top_finding, job.regressed) for job in fleet.jobs] == [
        ("orders", 1, "skew", False),
        ("<b>load</b> #", 2, "driver_gap", True),
    ]
    assert fleet.jobs[1].saving_core_hours == pytest.approx(5 * 2 / 3600, rel=0.1)  # It sleeps for 5 s on 2 cores.
    assert ("orders", reference(demo_lines())["tasks"]) in table(directory, "applications", "name, task_attempts")
    assert table(directory, "errors", "parse_filename(source), kind") == [("corrupt", "unusable")]


@pytest.mark.slow
def test_only_new_and_changed_logs_are_read_again(root, output, tmp_path):
    shutil.copytree(output[0], tmp_path / "out")
    again = obsdk_fleet.fleet(root, tmp_path / "out")
    assert (again.analysed, again.unchanged, tables(tmp_path / "out")) == (0, 5, tables(output[0]))
    (root / "monday").touch()
    assert obsdk_fleet.fleet(root, tmp_path / "out", retry_errors=True).analysed == 2
    assert tables(tmp_path / "out") == tables(output[0])


@pytest.mark.slow
def test_the_first_releases_output_opens_and_keeps_its_columns(output, tmp_path):
    shutil.copytree(GOLDEN, tmp_path / "out")
    (tmp_path / "logs").mkdir()
    (tmp_path / "logs" / "empty").touch()
    obsdk_fleet.fleet(tmp_path / "logs", tmp_path / "out")
    for name in ("applications", "stages", "findings"):
        old, new = (duckdb.read_parquet(str(folder / f"{name}.parquet")) for folder in (GOLDEN, tmp_path / "out"))
        assert old.fetchall()
        assert new.select(*map(duckdb.ColumnExpression, old.columns)).fetchall() == old.fetchall()


@pytest.mark.slow
def test_failures_are_grouped_by_class_and_job(tmp_path):
    (logs := tmp_path / "logs").mkdir()
    errors = ["java.io.IOException: No space left on device"] * 2 + [
        "a.OddException: 1",
        "a.OddException: 2",
        "b.Error",
    ]
    for day, error in enumerate(errors, 1):
        (logs / f"day{day}").write_text(failed_log(day, f"<i>{day}00", error))
    fleet = obsdk_fleet.fleet(logs, tmp_path / "out", workers=1)
    assert [(group.cause, group.job, group.failed_runs, group.error) for group in fleet.failures] == [
        ("disk_full", "<i>#", 2, errors[0]),
        (None, "<i>#", 2, errors[3]),
        (None, "<i>#", 1, errors[4]),
    ]
    page = (tmp_path / "out" / "index.html").read_text()
    assert "disk_full" in page and "<i>#" not in page and "disk_full" in str(fleet)


FAULTS = """
import os, time, obsdk
@obsdk.hookimpl(tryfirst=True)
def obsdk_read(loader):
    for source in loader.claim(lambda source: source.head.startswith(b"\\0")):
        print("noise")
        if source.path.name == "crash": os.kill(os.getpid(), 9)
        if source.path.name == "memory": kept = b"x" * (600 << 20)
        time.sleep(600)
"""


@pytest.mark.live
def test_a_crashing_huge_or_hanging_log_is_an_error_row(tmp_path):
    (tmp_path / "faults-1.dist-info").mkdir()
    (tmp_path / "faults-1.dist-info" / "METADATA").write_text("Name: faults\nVersion: 1\n")
    (tmp_path / "faults-1.dist-info" / "entry_points.txt").write_text("[obsdk]\nfaults = faults\n")
    (tmp_path / "faults.py").write_text(FAULTS)
    (logs := tmp_path / "logs").mkdir()
    for name in ("crash", "memory"):
        (logs / name).write_bytes(b"\0")
    (logs / "whole").write_bytes(ORDERS)
    arguments, env = ("fleet", logs, "-o", tmp_path / "out", "--memory", 500), {"PYTHONPATH": str(tmp_path)}
    cli(*arguments, env=env)
    (logs / "timeout").write_bytes(b"\0")
    result = cli_json(*arguments, "--timeout", 3, env=env)
    assert (result["applications"], result["errors"]) == (1, {"crash": 1, "memory": 1, "timeout": 1})


@pytest.mark.live
def test_a_killed_run_resumes_with_nothing_lost_or_doubled(root, output, tmp_path):
    program = (
        "import os, sys, obsdk_fleet\n"
        "obsdk_fleet.fleet(*sys.argv[1:], progress=lambda done, total: done == 2 and os.kill(os.getpid(), 9))"
    )
    assert subprocess.run([sys.executable, "-c", program, root, tmp_path / "out"]).returncode == -signal.SIGKILL
    assert cli_json("fleet", root, "-o", tmp_path / "out")["unchanged"] == 2
    assert tables(tmp_path / "out") == tables(output[0])


@pytest.mark.live
def test_separate_executor_jvms_give_identical_tables(root, output, tmp_path):
    options = [
        f"--conf=spark.{role}.extraJavaOptions='{LIGHT_JVM}'".replace("=", " ", 1) for role in ("driver", "executor")
    ]
    submit = " ".join([*options, "--conf spark.ui.enabled=false --conf spark.executor.memory=512m pyspark-shell"])
    command = [OBSDK, "fleet", root, "-o", tmp_path / "out", "--engine", "spark", "--master", CLUSTER]
    env = spark().env(tmp_path) | {"PYSPARK_SUBMIT_ARGS": submit}
    subprocess.run(command, env=env, cwd=tmp_path, stdin=subprocess.DEVNULL, check=True)
    assert tables(tmp_path / "out") == tables(output[0])


@pytest.mark.live
def test_undelivered_spans_are_sent_again_and_reach_jaeger(tmp_path):
    import obsdk

    log = RECORDINGS / "healthy.zstd"
    arguments = ("fleet", log, "-o", tmp_path / "out", "--endpoint")
    assert "did not arrive" in cli(*arguments, f"http://127.0.0.1:{free_port()}", expect=3).stderr
    expected = obsdk.load(log).export(file=tmp_path / "spans")
    with jaeger.running() as server:
        assert cli_json(*arguments, server.endpoint)["errors"] == {}
        assert len(server.spans(*expected.trace_ids)) == expected.accepted
        assert cli_json(*arguments, server.endpoint)["analysed"] == 0
