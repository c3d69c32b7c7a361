"""Operators' lines under a capture of real Spark. The jobs' own comments say which line makes which operator."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import obsdk
import support
from obsdk_spark.launch import JAVA
from obsdk_spark.read.events.captured_lines import CapturedLines
from obsdk_spark.read.events.schema import QueryLines
from support.spark import spark

JOBS = Path(__file__).with_name("lines")
VERSIONS = ["4.3", pytest.param("3.5", marks=pytest.mark.extended)]
OPERATORS = "select query_id is null, label || ' ' || coalesce(description, ''), file, line, own_line from operator"


def comments(job):
    found = (re.search(r"(?:#|//) ([A-Z]\w+.*|rdd .*|hot)", text) for text in job.read_text().splitlines())
    return [(name, line) for line, each in enumerate(found, 1) if each for name in each[1].split("; ")]


def check_lines(app, job):
    """Every operator that a comment names has the line of such a comment, and every such comment has an operator."""
    operators, expected = app.sql(OPERATORS), comments(job)
    assert {Path(file).name for _, _, file, _, _ in operators if file} == {job.name}
    for name in {name for name, _ in expected} - {"hot"}:
        pattern = re.compile(rf"(Batch|Arrow)?{name.removeprefix('rdd ')}")
        lines = {
            line if own else None
            for is_rdd, text, _, line, own in operators
            # Spark has RDDs of its own, such as those that read a schema.
            if is_rdd == name.startswith("rdd ") and pattern.match(text) and (own or not is_rdd)
        }
        wanted = {line for other, line in expected if other == name}
        assert (lines & wanted if name == "Project" else lines) == wanted, name
    assert not [gap for gap in app.gaps if "fault" in gap.message]


@pytest.fixture(scope="module", params=VERSIONS)
def python_job(request, tmp_path_factory):
    directory, installation = tmp_path_factory.mktemp("lines"), spark(request.param)
    done = installation.submit(
        JOBS / "etl.py",
        directory=directory,
        capture=directory / "capture",
        event_log=directory / "events",
        run_options=["--profile"],
        conf={"spark.test.seconds": 4},
        env={"PATH": f"{installation.env(directory)['PATH']}:{Path(sys.executable).parent}"},
    )
    return installation, directory, done


@pytest.mark.live
@pytest.mark.parametrize("sources", [["capture"], ["capture", "events"]], ids="+".join)
def test_pysparks_operators_have_the_lines_that_made_them(python_job, sources):
    [app] = obsdk.load([python_job[1] / source for source in sources]).applications
    check_lines(app, JOBS / "etl.py")


@pytest.mark.live
def test_a_profile_goes_on_to_the_udfs_function_and_line(python_job):
    [app] = obsdk.load(python_job[1] / "capture").applications
    if any(gap.code == "profile_python_not_covered" for gap in app.gaps):
        support.missing("a py-spy that may trace", "pip install py-spy, and sysctl kernel.yama.ptrace_scope=0")
    app.analyze()
    [(hot,)] = app.sql(
        """select attributes ->> 'obsdk.profile.hot_lines' from span where id in (
           select stage_span_id from operator_run join operator on id = operator_id where role = 'python'
               and query_id is not null)"""
    )
    assert hot.startswith(f"burn() etl.py:{dict(comments(JOBS / 'etl.py'))['hot']} ")


@pytest.mark.live
@pytest.mark.extended
def test_results_plans_and_tracebacks_are_as_without_a_capture(python_job, tmp_path):
    installation, directory, captured = python_job
    plain = installation.submit(JOBS / "etl.py", directory=tmp_path, event_log=tmp_path / "events")
    # Py4J numbers its handles, such as o47, in order of making, and the capture makes a few of its own.
    untimed = [re.sub(r'"ts": "[^"]*"|(?<=calling o)\d+', "", done.stdout) for done in (plain, captured)]
    assert untimed[0] == untimed[1]
    work = "select kind, name from span where kind in ('operator', 'stage', 'query') order by all"
    ours, theirs = (obsdk.load(each / "events").applications[0].sql(work) for each in (directory, tmp_path))
    assert ours == theirs


@pytest.mark.live
@pytest.mark.extended
def test_the_settings_from_setup_give_lines_too(tmp_path):
    installation = spark()
    subprocess.run([support.OBSDK, "setup", "spark", "-o", tmp_path], env=installation.env(tmp_path), check=True)
    conf = {"spark.driver.extraClassPath": tmp_path / "obsdk.jar", "spark.obsdk.output": tmp_path / "capture"}
    installation.submit(JOBS / "etl.py", directory=tmp_path, conf=conf)
    check_lines(obsdk.load(tmp_path / "capture").applications[0], JOBS / "etl.py")


@pytest.mark.live
@pytest.mark.parametrize("version", VERSIONS)
def test_a_java_jobs_operators_have_the_lines_that_made_them(version, tmp_path):
    installation, classes = spark(version), tmp_path / "classes"
    compile = ["javac", "-J-XX:TieredStopAtLevel=1", "-proc:none", "-cp", f"{installation.jars}/*", "-d", classes]
    subprocess.run([*compile, JOBS / "Etl.java"], check=True)
    jar = Path(shutil.make_archive(classes, "zip", classes)).rename(tmp_path / "etl.jar")
    installation.submit(jar, directory=tmp_path, capture=tmp_path / "capture", options=["--class", "Etl"])
    check_lines(obsdk.load(tmp_path / "capture").applications[0], JOBS / "Etl.java")


@pytest.mark.parametrize("jars", [1, 2])
def test_the_sitecustomize_that_the_jars_hides_still_runs_once(tmp_path, jars):
    (tmp_path / "sitecustomize.py").write_text("print('theirs')\nanswer = 42\n")
    (tmp_path / "second").mkdir()
    shutil.copy(JAVA / "sitecustomize.py", tmp_path / "second")
    path = ":".join(map(str, [*[JAVA, tmp_path / "second"][:jars], tmp_path]))
    command = [sys.executable, "-B", "-c", "import sitecustomize; print(sitecustomize.answer)"]
    done = subprocess.run(command, env={"PYTHONPATH": path}, capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("theirs\n42\n", "")


def test_a_part_of_the_plan_that_differs_from_the_captured_one_gets_no_line():
    def node(name, *children):
        return {"nodeName": name, "children": children}

    nodes = [(0, "Join", "a.py:3"), (1, "Sort", "a.py:2"), (2, "Scan", "a.py:1"), (1, "Scan", "C:\\b.py:9")]
    captured = CapturedLines()
    captured.add(QueryLines(7, nodes))
    plan = json.dumps(node("Join", node("Filter", node("Scan")), node("Scan"))).encode()
    lines = captured.of_plan(7, plan)
    assert lines == {0: obsdk.SourceLine("a.py", 3), 1: None, 2: None, 3: obsdk.SourceLine("C:\\b.py", 9)}
    assert captured.of_plan(8, plan) == {}
