"""The manager's events in a stored event log. Their fields are a released format."""

import io
import json

import pytest

import obsdk

START = 1_800_000_000_000
LEFT_OUT = "BatchEvalPython (it calls the job's own code through PythonUDF, so needs spark.obsdk.warm_up.code=udfs)"


def log(outcome, version="4.3.0"):
    """Twelve one-task jobs. Executor 1 takes over at the fifth, with a first task of 8 s."""

    def event(kind, **fields):
        return {"Event": f"SparkListener{kind}"} | {name.replace("_", " "): value for name, value in fields.items()}

    def added(executor, time):
        return event("ExecutorAdded", Timestamp=time, Executor_ID=executor, Executor_Info={"Total Cores": 1})

    events = [event("LogStart", Spark_Version=version), event("ApplicationStart", App_ID="a", Timestamp=START)]
    events.append(added("0", now := START))
    for n in range(12):
        if n == 4:
            events.append(added("1", now - 500))
            held = {"Event": "obsdk.spark.warmup.Outcome", "executor": "1", "start": now - 400, "end": now}
            events += [held | outcome] if outcome else []
        end, stage = now + (8000 if n == 4 else 200), {"Stage ID": n, "Stage Name": "count", "Number of Tasks": 1}
        info = {"Task ID": n, "Index": 0, "Executor ID": str(int(n >= 4)), "Launch Time": now, "Finish Time": end}
        metrics = {"Executor Deserialize Time": 2000 if n == 4 else 5, "Executor Run Time": 190}
        events += [
            event("JobStart", Job_ID=n, Submission_Time=now, Stage_IDs=[n]),
            event("TaskEnd", Stage_ID=n, Task_End_Reason={"Reason": "Success"}, Task_Info=info, Task_Metrics=metrics),
            event("StageCompleted", Stage_Info=stage | {"Submission Time": now, "Completion Time": end}),
            event("JobEnd", Job_ID=n, Completion_Time=(now := end), Job_Result={"Result": "JobSucceeded"}),
        ]
    return obsdk.load(
        io.BytesIO("\n".join(map(json.dumps, [*events, event("ApplicationEnd", Timestamp=now)])).encode())
    )


def test_warm_up_tasks_are_marked_and_the_executor_joins_when_it_is_let_in():
    tasks = [{"id": 9 * 10**17, "name": "Scan, Exchange", "start": 100, "end": 350, "error": None}]
    trace = log({"state": "warm", "reason": None, "leftOut": [], "taskCount": 1, "tasks": tasks})
    (task,) = trace.query("select name, start_ns, end_ns from span join task on span_id = id where warm_up")
    assert task == {"name": "Scan, Exchange", "start_ns": (START + 500) * 10**6, "end_ns": (START + 750) * 10**6}
    assert trace.query("select start_ns from process where id = 'executor:1'") == [{"start_ns": (START + 800) * 10**6}]
    (application,) = trace.analyze().applications
    assert (application.counts.task_attempts, application.gaps, application.ignored_events) == (12, [], {})


@pytest.mark.parametrize(
    ("outcome", "version", "advice"),
    [
        (None, "4.3.0", "warm new executors before they take tasks"),
        (None, "3.4.1", "run short jobs"),
        (
            {"state": "timeout", "reason": "it was late"},
            "4.3.0",
            "see why the warm-up manager let an executor join cold",
        ),
        ({"state": "warm", "leftOut": [LEFT_OUT]}, "4.3.0", "if the job's functions have no side effects"),
        ({"state": "warm"}, "4.3.0", "run short jobs"),
    ],
)
def test_the_advice_fits_what_the_manager_did(outcome, version, advice):
    (application,) = log(outcome, version).analyze().applications
    assert next(finding for finding in application.findings if finding.kind == "warm_up").advice.startswith(advice)
