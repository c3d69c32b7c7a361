"""What a run knows of its scheduler, and the callback's ways of failing. Real Airflow is in test_airflow.py."""

import io
import json
import logging
import os
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest

import obsdk
import obsdk_airflow
import obsdk_diagnose
from support.logs import demo_with

TASK_RUN, DAG_RUN = "019b7265-4c00-7d3a-9f21-5be0c1a4d7e2", "019b7265-4c00-7a11-8c55-0f3e9b6d2a48"


def lineage(job, root=None, task_run=TASK_RUN):
    given = {"parentJobNamespace": "prod", "parentJobName": job, "parentRunId": task_run}
    given |= {"rootParentJobName": root, "rootParentRunId": DAG_RUN} if root else {}
    return {f"spark.openlineage.{name}": value for name, value in given.items()}


def load(settings):
    return obsdk.load(io.BytesIO(demo_with(settings)))


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        (lineage("etl.v2.group.load", root="etl.v2"), ("etl.v2", "group.load", DAG_RUN)),
        (lineage("etl.load"), ("etl", "load", None)),
        (lineage("etl.load", root="upstream"), ("etl", "load", None)),
        (lineage("etl.v2.load"), (None, None, None)),
        (lineage("etl.load") | {"spark.obsdk.task": "etl/load/by/hand/-1:2"}, ("etl", "load", "by/hand")),
    ],
)
def test_a_run_names_its_dag_task_and_run_only_where_that_is_certain(settings, expected):
    by = load(settings).applications[0].scheduled_by
    assert (by.dag, by.task, by.run) == expected


def test_they_are_in_the_verdict_and_the_trace_and_are_no_difference_between_runs(tmp_path):
    trace = load(lineage("etl.load", root="etl"))
    assert f"DAG etl   task load   run {DAG_RUN}" in str(trace.analyze())
    assert json.loads(trace.analyze().to_json())["applications"][0]["scheduled_by"]["task_run"] == TASK_RUN
    trace.export(file=tmp_path / "spans")
    assert '{"key":"obsdk.scheduler.dag","value":{"stringValue":"etl"}}' in (tmp_path / "spans").read_text()
    assert obsdk_diagnose.diff(trace, load(lineage("etl.load", root="etl", task_run=DAG_RUN))).settings == {}


@pytest.fixture
def call(tmp_path, caplog):
    def call(logs=tmp_path, **options):
        now = datetime.now(UTC)
        ti = SimpleNamespace(dag_id="etl", task_id="load", run_id="today", map_index=-1, try_number=1, start_date=now)
        ti.id = TASK_RUN
        with caplog.at_level(logging.INFO):
            obsdk_airflow.verdict(logs, **{"timeout_s": 600, **options})({"ti": ti})
        return caplog.text

    return call


@pytest.mark.live
def test_the_callback_picks_its_own_try_among_other_logs(call, tmp_path):
    for name, task_run in {"mine": "-1:1", "retry": "-1:10", "mapped": "1:1", "stale": "-1:1"}.items():
        (tmp_path / name).write_bytes(demo_with({"spark.obsdk.task": f"etl/load/today/{task_run}"}, name=f"{name}-job"))
    os.utime(tmp_path / "stale", (1, 1))
    (tmp_path / "broken.gz").write_bytes(b"\x1f\x8b\x08 cut")
    logged = call(link="http://history:18080/history/{id}")
    assert [name for name in ("mine", "retry", "mapped", "stale") if f"{name}-job" in logged] == ["mine"]
    assert "One hot join key" in logged
    assert f"Link: http://history:18080/history/{load({}).applications[0].id}" in logged


@pytest.mark.live
def test_a_task_whose_name_spark_hides_still_gets_its_verdict(call, tmp_path):
    hidden = "*********(redacted)"
    settings = {"spark.obsdk.task": hidden, "spark.obsdk.try": TASK_RUN} | lineage(hidden, task_run=DAG_RUN)
    (tmp_path / "log").write_bytes(demo_with(settings))
    assert "One hot join key" in (logged := call()) and "redacted" not in logged


@pytest.mark.parametrize(
    ("options", "why"),
    [
        ({}, "names this try of the task"),
        ({"logs": "/no/such/logs"}, "No such file"),
        ({"python": "/no/such/python"}, "FileNotFoundError"),
        ({"timeout_s": 0.001}, "raise timeout_s"),
    ],
)
@pytest.mark.slow
def test_the_callback_never_raises(call, options, why):
    assert why in call(**options).partition("obsdk has no verdict")[2]
