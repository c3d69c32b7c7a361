"""The warm-up manager on real batch jobs, whose functions and sinks would show if it ran them."""

import re
import subprocess
from pathlib import Path

import pytest

from support import scale_out
from support.spark import spark

pytestmark = pytest.mark.live
HERE = Path(__file__).parent
VERSIONS = ["4.3", pytest.param("3.5", marks=pytest.mark.extended)]
PATIENT = ["--warm-up-timeout", "50"]
FIRST_WARM_UP_TASK = 10**17


def run(version, directory, *cases, run_options):
    installed = spark(version)
    javac = ["javac", "-proc:none", "-cp", f"{installed.jars}/*", "-d", directory, HERE / "Touch.java"]
    subprocess.run(javac, check=True)
    subprocess.run(["jar", "cf", "touch.jar", "Touch.class"], cwd=directory, check=True)
    jars = ["--jars", str(directory / "touch.jar")]
    return scale_out.run(installed, directory, *cases, job=HERE / "batch_job.py", run_options=run_options, options=jars)


def called_by_warm_up(done):
    names = (path.name.rpartition("-") for path in (done.directory / "touched").iterdir())
    return {function for function, _, task in names if int(task) >= FIRST_WARM_UP_TASK}


def warm_up(done, case):
    return done.warm_ups[done.result["added"][case]]


@pytest.fixture(scope="module", params=VERSIONS)
def cautious(request, tmp_path_factory):
    return run(request.param, tmp_path_factory.mktemp("jobs"), "plain", "missing", run_options=["--warm-up", *PATIENT])


def test_it_rehearses_the_jobs_own_operators(cautious):
    outcome = warm_up(cautious, "plain")
    assert (outcome["state"], outcome["reason"]) == ("warm", None)
    rehearsed = {name for task in outcome["tasks"] for name in task["name"].split(", ")}
    assert rehearsed >= {"Scan", "Window", "ObjectHashAggregate", "InMemoryTableScan", "Exchange", "WholeStageCodegen"}


def test_it_calls_none_of_the_jobs_functions_and_says_so(cautious):
    assert len({path.name.rpartition("-")[0] for path in (cautious.directory / "touched").iterdir()}) == 4
    assert called_by_warm_up(cautious) == set()
    left_out = "; ".join(warm_up(cautious, "plain")["leftOut"])
    assert re.search(r"EvalPython \([^;]* needs spark.obsdk.warm_up.code=udfs", left_out)
    assert re.search(r"PythonRDD \([^;]* needs spark.obsdk.warm_up.code=all", left_out)


def test_it_changes_no_file_cache_or_accumulator_and_leaves_nothing(cautious):
    result = cautious.result
    assert result["before"]["caches"] and result["before"]["calls"] == 3400
    assert result["after"] == result["before"]
    assert result["cached_rows"] == len(range(0, 40_000, 3))
    assert result["leftovers"] == []


def test_after_a_failure_the_executor_joins_and_the_driver_says_why(cautious):
    outcome = warm_up(cautious, "missing")
    assert outcome["state"] == "failed" and "FileNotFoundException" in outcome["reason"]
    assert f"Executor {outcome['executor']} joins cold: {outcome['reason']}" in cautious.stderr
    assert {task.reason for task in cautious.tasks_of(outcome["executor"])} == {"Success"}
    assert cautious.result["total"] == sum(range(1000))


@pytest.mark.extended
@pytest.mark.parametrize("version", ["4.3", "3.5"])
@pytest.mark.parametrize(
    ("code", "called"), [("udfs", {"java-udf", "python-udf"}), ("all", {"java-udf", "python-udf", "rdd-map"})]
)
def test_functions_run_as_far_as_chosen_and_a_foreach_never(version, code, called, tmp_path):
    done = run(version, tmp_path, "plain", run_options=["--warm-up-code", code, *PATIENT])
    assert (warm_up(done, "plain")["state"], called_by_warm_up(done)) == ("warm", called)
    assert done.result["after"] == done.result["before"]


@pytest.mark.extended
def test_a_warm_up_that_hangs_ends_at_the_timeout(tmp_path):
    done = run("4.3", tmp_path, "stuck", run_options=["--warm-up-code", "udfs", "--warm-up-timeout", "40"])
    outcome = warm_up(done, "stuck")
    assert outcome["state"] == "timeout" and "python-udf" in called_by_warm_up(done)
    assert "joins cold: it was not warm after 40000 ms" in done.stderr
    assert {task.reason for task in done.tasks_of(outcome["executor"])} == {"Success"}
