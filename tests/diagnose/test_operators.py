"""Plans as operators, and their time. The recordings are of jobs in benchmarks/_spark_jobs.py."""

import io
import json
from functools import cache

import cramjam
import pytest

import obsdk
import obsdk_diagnose
from obsdk._findings.plan import StepRun
from obsdk_diagnose.operators._division import StageWork, divide
from obsdk_diagnose.operators._samples import sampled_shares
from obsdk_profile._tables import RECORDING, STACK
from obsdk_spark.read.events import roles
from obsdk_spark.read.events.call_sites import source_line
from support import otlp
from support.planted import RECORDINGS

S = 1_000_000_000


def path(name):
    return RECORDINGS / "operators" / f"{name}.zstd"


@cache
def run(name):
    trace = obsdk.load(path(name))
    return trace, trace.analyze().applications[0], obsdk.Plan.of(trace.applications[0])


def events(name):
    return [json.loads(line) for line in bytes(cramjam.zstd.decompress(path(name).read_bytes())).splitlines()]


def as_log(events):
    return io.BytesIO("".join(json.dumps(event) + "\n" for event in events).encode())


def named(plan, name):
    return [step for step in plan.steps.values() if step.name == name]


@pytest.mark.parametrize(
    ("job", "name", "basis"),
    [
        ("udf", "BatchEvalPython", "measured"),
        ("rdd", "PythonRDD", "estimated"),
        ("loop-join", "BroadcastNestedLoopJoin", "estimated"),
        ("three-scans", "Scan csv", "estimated"),
    ],
)
def test_the_planted_operator_is_dearest_and_the_parts_add_up(job, name, basis):
    _, report, _ = run(job)
    top = report.operators[0]
    assert (top.name, top.basis, top.source.file) == (name, basis, "/jobs/_spark_jobs.py")
    assert report.time_went[0].label.startswith(name)
    assert sum(share.seconds for share in report.time_went) == pytest.approx((report.end_ms - report.start_ms) / 1000)
    work = [part for part in report.critical_path if part.category in ("compute", "unknown")]
    work_s = sum(part.end_ms - part.start_ms for part in work) / 1000
    assert sum(one.seconds for one in report.operators) == pytest.approx(work_s, abs=0.05)


def test_a_scan_has_sparks_own_figures():
    (scan,) = named(run("udf")[2], "Scan parquet")
    stages = [event["Stage Info"] for event in events("udf") if event["Event"] == "SparkListenerStageCompleted"]
    (ms,) = (int(one["Value"]) for stage in stages for one in stage["Accumulables"] if one["Name"] == "scan time")
    assert (scan.label, scan.rows, scan.files) == ("Scan parquet lineitem.parquet", 6_001_215, 1)
    assert (scan.task_s, scan.basis) == (pytest.approx(ms / 1000), "measured")
    assert scan.details["ReadSchema"] == "struct<l_comment:string>"


def test_repeats_are_added_up():
    _, report, _ = run("three-scans")
    scans = [one.seconds for one in report.operators if one.name == "Scan csv"]
    assert (len(scans), report.time_went[0].seconds) == (3, pytest.approx(sum(scans), abs=0.01))


def test_a_cached_plan_runs_once_and_is_read_by_each_query():
    plan = run("cached")[2]
    assert [len(scan.stages) for scan in named(plan, "Scan csv")] == [1, 0, 0]
    assert all(any(one.reads for one in step.runs.values()) for step in named(plan, "InMemoryTableScan"))


def test_the_edit_takes_off_the_operators_share():
    plan = run("udf")[2]
    (udf,) = named(plan, "BatchEvalPython")
    assert sum(plan.shorten([udf], 0.5).ns.values()) / S == pytest.approx(udf.task_s / 2)


def test_operators_reach_the_verdict_the_page_and_spans(tmp_path):
    trace, report, _ = run("udf")
    line = report.operators[0].source.line
    assert f"BatchEvalPython <lambda>(), _spark_jobs.py:{line}" in str(trace.analyze())
    assert ">BatchEvalPython &lt;lambda&gt;()</a>" in trace.html()
    trace.export(file=tmp_path / "spans")
    (span,) = (
        s for s in otlp.spans(otlp.read_file(tmp_path / "spans")) if s.attributes.get("obsdk.operator.role") == "python"
    )
    assert (span.attributes["code.line.number"], span.attributes["obsdk.operator.basis"]) == (line, "measured")
    assert span.attributes["obsdk.critical_ns"] / S == pytest.approx(report.operators[0].seconds, abs=0.001)


def test_honest_work_leads_with_its_operator_and_more_cores():
    trace, report, _ = run("udf-fixed")
    predicted_s = obsdk_diagnose.what_if(trace, cores=4).predicted_s
    assert report.work.more_cores_saving_s == pytest.approx(trace.applications[0].seconds - predicted_s, abs=0.002)
    assert f"The dearest operator is {report.time_went[0].label}" in " ".join(str(trace.analyze()).split())
    assert run("udf")[1].work is None


def test_diff_names_the_operator():
    assert obsdk_diagnose.diff(run("udf")[0], run("udf-fixed")[0]).parts[0].operator == "BatchEvalPython <lambda>()"


@pytest.mark.parametrize("plan", [[1], {"children": []}, {"nodeName": "X", "metrics": [{"name": 3}]}])
def test_an_unreadable_plan_is_a_gap_and_its_rdds_stand_in(plan):
    log = [event | {"sparkPlanInfo": plan} if "sparkPlanInfo" in event else event for event in events("udf")]
    (report,) = obsdk.load(as_log(log)).analyze().applications
    assert [gap.code for gap in report.gaps] == ["bad_plan"]
    assert (report.operators[0].name, report.operators[0].query_id) == ("BatchEvalPython", None)


def test_an_unknown_operator_gets_its_time():
    log = json.loads(json.dumps(events("loop-join")).replace("BroadcastNestedLoopJoin", "PhotonNovelty"))
    (report,) = obsdk.load(as_log(log)).analyze().applications
    assert not report.gaps
    assert "PhotonNovelty" in [one.name for one in report.operators]


@pytest.mark.slow
def test_a_long_lineage_of_diamonds_is_read():
    rdds = [{"RDD ID": id, "Name": "UnionRDD", "Parent IDs": [id - 2, id - 1]} for id in range(3000)]
    log = events("rdd")
    for event in log:
        event.get("Stage Info", {})["RDD Info"] = rdds
    trace = obsdk.load(as_log(log))
    assert not trace.analyze().applications[0].gaps
    assert len(obsdk.Plan.of(trace.applications[0]).steps) == len(rdds)


def chain(*rows):
    """One stage's operators, inputs first, from their roles, rows and timers."""
    steps = []
    for role, *figures in rows:
        step = obsdk.Step(role, None, role, role, role, *[None] * 11, inputs=steps[-1:])
        step.runs["s"] = StepRun(False, *figures)
        steps.append(step)
    return steps


def seconds(steps, total_s, sampled=None):
    shares = divide(StageWork("s", 1, total_s * S, 0, 0), steps, sampled)
    return {step.role: (round(share * total_s, 1), basis) for step, (share, basis) in shares.items()}


def test_a_timer_that_covers_its_inputs_counts_them_once():
    steps = chain(("scan", 10**6, 3 * S, "all"), ("aggregate", 10**6, 8 * S, "inputs"), ("write", 10**7, None, None))
    assert seconds(steps, 10) == {"scan": (3, "measured"), "aggregate": (5, "measured"), "write": (2, "estimated")}


def test_samples_overrule_estimates():
    scan, sort = steps = chain(("text_scan", 10**6, None, None), ("sort", None, None, None))
    assert seconds(steps, 10)["text_scan"][0] > 5
    assert seconds(steps, 10, {(scan,): 0.2, (sort,): 0.8}) == {"text_scan": (2, "measured"), "sort": (8, "measured")}


def test_a_sample_belongs_to_its_innermost_operator():
    trace = obsdk.load(path("three-scans"))
    (app,) = trace.applications
    writer = "org.apache.spark.shuffle.sort.BypassMergeSortShuffleWriter.write"
    reader = "org.apache.spark.sql.execution.datasources.FileScanRDD$$anon$1.hasNext"
    app.create(STACK)
    app.create(RECORDING)
    app.add("recording", id=1, profiler="jfr")
    for id, (frames, count) in enumerate([([writer, reader, "java.lang.String.charAt"], 100), ([writer], 900)]):
        app.add("stack", id=id, frames=frames)
        app.add("sample", recording_id=1, stack_id=id, kind="cpu", count=count, weight=1, stage_span_id="stage:0.0")
    shares = sampled_shares(app, obsdk.Plan.of(app))["stage:0.0"]
    assert {step.name: share for (step,), share in shares.items()} == {"Scan csv": 0.1, "Exchange": 0.9}


@pytest.mark.parametrize(
    ("paths", "table"),
    [
        ("s3://b/orders/day=2024-01-01, s3://b/orders/day=2024-01-02, ...", "orders"),
        ("hdfs://n/logs/2024/01/*.gz", "logs"),
        ("file:/data/orders/part-0.csv", "orders"),
        ("s3://b/orders/some-long-na...", "orders"),
        ("", None),
    ],
)
def test_a_table_is_named_by_its_paths(paths, table):
    assert roles.table_at(paths) == table


def test_a_call_site_in_a_library_gives_way_to_its_caller():
    stack = (
        "org.apache.spark.rdd.RDD.fold(RDD.scala:9)\norg.apache.spark.ml.IDF.fit(IDF.scala:55)\nJob$.main(Job.scala:7)"
    )
    assert source_line("fold at IDF.scala:55", stack) == obsdk.SourceLine("Job.scala", 7)
    assert source_line("fold at IDF.scala:55", stack.rpartition("\n")[0]) is None  # Spark keeps only 20 frames.
    assert source_line("collect at /a b/etl.py:42") == obsdk.SourceLine("/a b/etl.py", 42)
    assert source_line("save at NativeMethodAccessorImpl.java:0") is None
