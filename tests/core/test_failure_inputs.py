"""Failures in the forms that people have in hand. The texts are in the frameworks' own wording."""

import io
import json
import re
import textwrap

import pytest

import obsdk
from support import cli_json, otlp
from support.logs import demo_lines

COLLECT = """java.lang.OutOfMemoryError: Java heap space
\tat org.apache.spark.sql.execution.SparkPlan.executeCollect(SparkPlan.scala:448)
\tat com.acme.Orders$.main(Orders.scala:31)
\tat org.apache.spark.deploy.SparkSubmit.main(SparkSubmit.scala)
"""
UNCAUGHT = f'Exception in thread "main" {COLLECT}'
SCRIPT = """Traceback (most recent call last):
  File "/jobs/orders.py", line 12, in <module>
    rates = load()
  File "/jobs/orders.py", line 7, in load
    return spark.read.json(path)
  File "/opt/spark/python/lib/pyspark.zip/pyspark/sql/readwriter.py", line 425, in json
KeyError: 'EUR at https://me:hunter2@db/rates'
"""
CAUGHT = "java.io.IOException: no metrics file\n\tat com.acme.Metrics.load(Metrics.java:4)\n"
JVM_OOM = '#\n# java.lang.OutOfMemoryError: Java heap space\n# -XX:OnOutOfMemoryError="kill %p"\n#   Executing kill 7\n'
TASK = "task 0.0 in stage 0.0 (TID 0)"
DRIVER = f"""26/01/05 10:00:00 INFO SparkContext: Running Spark version 3.5.1
26/01/05 10:00:00 INFO SparkContext: Submitted application: orders
26/01/05 10:00:01 INFO DAGScheduler: Got job 0 (count at Orders.scala:9) with 1 output partitions
26/01/05 10:00:01 INFO DAGScheduler: Final stage: ResultStage 0 (count at Orders.scala:9)
26/01/05 10:00:01 INFO DAGScheduler: Submitting 1 missing tasks from ResultStage 0 (MapPartitionsRDD[1])
26/01/05 10:00:02 INFO TaskSetManager: Starting {TASK} (node-2, executor 1, partition 0, ANY, 900 bytes)
"""
FINISHED = f"""26/01/05 10:00:09 INFO TaskSetManager: Finished {TASK} in 7000 ms on node-2 (executor 1) (1/1)
26/01/05 10:00:09 INFO DAGScheduler: Job 0 finished: count at Orders.scala:9, took 8.0 s
"""
EXECUTOR = f"""26/01/05 10:00:01 INFO Executor: Starting executor ID 1 on host node-2
26/01/05 10:00:02 INFO Executor: Running {TASK}
"""
EXIT = "Container from a bad node: container_1767600000000_0001_01_000002 on host: node-2. Exit status: 143."
LOST = f"ExecutorLostFailure (executor 1 exited caused by one of the running tasks) Reason: {EXIT}"
ABORTED = f"""26/01/05 10:00:09 ERROR YarnClusterScheduler: Lost executor 1 on node-2: {EXIT}
26/01/05 10:00:09 WARN TaskSetManager: Lost {TASK} (node-2 executor 1): {LOST}
26/01/05 10:00:09 ERROR ApplicationMaster: User class threw exception:
org.apache.spark.SparkException: Job aborted due to stage failure: Task 0 in stage 0.0 failed 1 times, most recent \
failure: Lost {TASK} (node-2 executor 1): {LOST}
\tat com.acme.Orders$.main(Orders.scala:9)
"""
JOB, GRAPH, WORKER = "5e" * 16, "6f" * 16, "container_1767600000000_0001_01_000002"
ATTEMPT = f"{GRAPH}_{'cb' * 16}_0_0"


def flink_lines(*lines):
    return "".join(
        f"2026-01-05 10:00:{second:02},000 {level:<5} {'org.apache.flink.runtime.' + logger:<60} [] - {message}\n"
        for second, level, logger, message in lines
    )


GRAPH_LOG = "executiongraph.ExecutionGraph"
UNREACHABLE = f"org.apache.flink.runtime.jobmaster.JobMasterException: TaskManager with id {WORKER}(node-2:8041) is no longer reachable."  # noqa: E501
JOB_MANAGER = flink_lines(
    (0, "INFO", "entrypoint.X", "Loading configuration property: taskmanager.memory.process.size, 4096m"),
    (0, "INFO", "jobmaster.JobMaster", f"Initializing job 'clicks' ({JOB})."),
    (0, "INFO", GRAPH_LOG, f"Created execution graph {GRAPH} for job {JOB}."),
    (1, "INFO", GRAPH_LOG, f"Map (1/1) ({ATTEMPT}) switched from SCHEDULED to DEPLOYING."),
    (1, "INFO", GRAPH_LOG, f"Deploying Map (1/1) with attempt id {ATTEMPT} and vertex id v to {WORKER} @ node-2"),
    (2, "INFO", GRAPH_LOG, f"Map (1/1) ({ATTEMPT}) switched from INITIALIZING to RUNNING."),
    (30, "INFO", GRAPH_LOG, f"Map (1/1) ({ATTEMPT}) switched from RUNNING to FAILED on {WORKER}.\n{UNREACHABLE}"),
    (30, "INFO", GRAPH_LOG, f"Job clicks ({JOB}) switched from state FAILING to FAILED.\n{UNREACHABLE}"),
)  # fmt: skip
KILLED = flink_lines((31, "INFO", "resourcemanager.active.ActiveResourceManager", (
    f"Worker {WORKER}(node-2:8041) is terminated. Diagnostics: "
    "Container [pid=7] is running 9B beyond the 'PHYSICAL' memory limit."
)))  # fmt: skip
FATAL = flink_lines(
    (1, "INFO", "taskexecutor.TaskExecutor", f"Receive slot request {'aa' * 16} for job {JOB} from resource manager."),
    (1, "INFO", "taskmanager.Task", f"Map (1/1)#0 ({ATTEMPT}) switched from CREATED to DEPLOYING."),
    (20, "ERROR", "taskexecutor.TaskManagerRunner", (
        "Fatal error occurred while executing the TaskManager. Shutting it down...\n"
        "java.lang.OutOfMemoryError: Metaspace"
    )),
)  # fmt: skip
MAP = "attempt_1767600000000_0001_m_000000_0"
MASTER = "".join(
    f"2026-01-05 10:00:0{second},000 INFO [main] org.apache.hadoop.mapreduce.v2.app.{message}\n"
    for second, message in enumerate([
        "MRAppMaster: Created MRAppMaster for application appattempt_1767600000000_0001_000001",
        f"job.impl.TaskAttemptImpl: TaskAttempt: [{MAP}] using containerId: [{WORKER} on NM: [node-2:8041]",
        f"job.impl.TaskAttemptImpl: Diagnostics report from {MAP}: Error: Java heap space",
        f"job.impl.TaskAttemptImpl: {MAP} TaskAttempt Transitioned from FAIL_TASK_CLEANUP to FAILED",
        "job.impl.JobImpl: job_1767600000000_0001Job Transitioned from FAIL_ABORT to FAILED",
    ])
)  # fmt: skip


def yarn_logs(*containers):
    text = ""
    for number, files in enumerate(containers, 1):
        text += f"Container: container_1767600000000_0001_01_00000{number} on node-{number}_8041\n"
        text += f"LogAggregationType: AGGREGATED\n{'=' * 70}\n"
        for name, content in ({"prelaunch.out": "Setting up env variables\nLaunching container\n"} | files).items():
            text += f"LogType:{name}\nLogLastModifiedTime:Mon Jan 05 10:01:00 +0000 2026\nLogLength:{len(content)}\n"
            text += f"LogContents:\n{content}\nEnd of LogType:{name}\n{'*' * 70}\n\n"
    return text


def analysed(*sources):
    given = [io.BytesIO(source.encode()) if isinstance(source, str) else source for source in sources]
    report = obsdk.load(given).analyze()
    assert "hunter2" not in report.to_json() + str(report)
    (app,) = report.applications
    assert not {"bad_catalogue", "analysis_failed"} & {gap.code for gap in app.gaps}
    return app


def failure(*sources):
    found = analysed(*sources).findings[0]
    assert found.kind == "failure"
    return found


def folder(path, files):
    for name, text in files.items():
        (path / name).parent.mkdir(exist_ok=True)
        (path / name).write_text(text)
    return path


@pytest.mark.slow
def test_a_trace_on_standard_input():
    (app,) = cli_json("analyze", "-", input=UNCAUGHT)["applications"]
    assert (app["framework"], app["status"], app["start_ms"]) == ("spark", "failed", None)
    assert (app["findings"][0]["cause"], app["findings"][0]["source"]) == ("heap", {"file": "Orders.scala", "line": 31})


@pytest.mark.parametrize(
    "text",
    [
        COLLECT,
        UNCAUGHT.replace("\n", "\r\n"),
        textwrap.indent(UNCAUGHT, "    "),
        f"It died with this:\n\n```\n{COLLECT}```\n",
        COLLECT.replace("\n\t", " "),
        COLLECT.replace("\t", ""),
        f"26/01/05 10:00:09 ERROR ApplicationMaster: User class threw exception:\n{COLLECT}",
        f"26/01/05 10:00:09 ERROR FileFormatWriter: Aborting job 1.\n{COLLECT}",
    ],
)
@pytest.mark.slow
def test_a_paste_as_it_is_really_copied(text):
    found = failure(text)
    assert (found.cause, found.source.line) == ("heap", 31)


@pytest.mark.parametrize(
    "cell, file",
    [("Cell In[3], line 7", "Cell In[3]"), ("<command-12> in <module>", "<command-12>"), ("File /a.py:7", "/a.py")],
)
def test_a_notebooks_traceback(cell, file):
    found = failure(
        f"{'-' * 75}\nAnalysisException{' ' * 25}Traceback (most recent call last)\n"
        f"{cell}\n      6 # mind the OOMKilled pods\n----> 7 orders.select('totl')\n\n"
        "File /opt/pyspark/sql/dataframe.py:90, in DataFrame.select(self)\n   (...)\n---> 90 jdf = go()\n     91 \n\n"
        "AnalysisException: [UNRESOLVED_COLUMN] no `totl`\n"
    )
    assert (found.cause, found.source) == ("unresolved_name", obsdk.SourceLine(file, 7))


def test_a_trace_in_dockers_own_log_file():
    text = "".join(json.dumps({"log": f"{line}\n", "stream": "stderr"}) + "\n" for line in UNCAUGHT.splitlines())
    found = obsdk.load(io.BytesIO(text.encode())).analyze().applications[0].findings[0]
    assert (found.cause, found.source) == ("heap", obsdk.SourceLine("Orders.scala", 31))


def test_an_oddly_named_exception_from_an_unlisted_library():
    found = failure(
        "org.maps.tiles.BadTile: 4\n\tat org.maps.tiles.Reader.read(Reader.java:80)\n"
        "\tat com.acme.geo.Zones.load(Zones.java:5)\n\tat com.acme.Orders.main(Orders.java:31)\n"
    )
    assert found.source == obsdk.SourceLine("Zones.java", 5)


def test_the_chain_and_class_reach_the_verdict_the_page_and_the_spans(tmp_path):
    dump = yarn_logs({"stderr": DRIVER + ABORTED}, {"stderr": EXECUTOR, "stdout": JVM_OOM})
    trace = obsdk.load(io.BytesIO(dump.encode()))
    for text in (" ".join(str(trace.analyze()).split()), trace.html()):
        assert "heap; where: executor heap; your code: Orders.scala:9; a plain retry will fail again" in text
    loss, heap = "[^<]*was lost at 10:00:09 UTC", "[^<]*Java heap space"
    assert re.search(f"because {loss}.*because {heap}", " ".join(str(trace.analyze()).split()))
    assert re.search(f">Because</span><div><p>{loss}.*>First cause</span><div><p>{heap}", trace.html(), re.S)
    trace.export(file=tmp_path / "spans.jsonl")
    spans = otlp.spans(otlp.read_file(tmp_path / "spans.jsonl"))
    assert [span.attributes.get("obsdk.failure.class") for span in spans if not span.parent] == ["heap"]
    assert "executor_lost" in [span.attributes.get("obsdk.failure.class") for span in spans]


def test_an_uncaught_exception_keeps_the_later_lines_of_its_message():
    thrown = "java.io.FileNotFoundException: /in/a\nIt is possible the underlying files have been updated.\n"
    assert failure(f'{DRIVER}{FINISHED}Exception in thread "main" {thrown}').cause == "file_changed"


def test_a_message_with_no_frames_is_known_by_its_wording():
    app = analysed(
        f"Job aborted due to stage failure: most recent failure: Lost {TASK} (h executor 1): java.lang.OutOfMemoryError"
    )
    assert (app.framework, app.findings[0].cause) == ("spark", "heap")


def test_a_python_traceback_of_no_known_class_gets_no_guess():
    found = failure(SCRIPT)
    assert (found.cause, found.source.line, [fix.settings for fix in found.fixes]) == (None, 7, [{}])
    assert found.summary.startswith("KeyError: 'EUR at")


@pytest.mark.parametrize("text", ["hello\n", "Error: 404\n", "try:\n    go()\nexcept ValueError:\n    pass\n"])
def test_other_text_is_still_refused(text):
    with pytest.raises(obsdk.InputError, match="not a log"):
        obsdk.load(io.BytesIO(text.encode()))


def test_beside_its_event_log_an_uncaught_trace_is_the_failure_and_another_is_not():
    events = b"".join(demo_lines()).decode()
    assert failure(events, UNCAUGHT).source.line == 31
    app = analysed(events, CAUGHT)
    assert app.status == "succeeded" and app.findings[0].kind != "failure" and "no metrics file" in app.notes[0]


@pytest.mark.parametrize(
    "stdout, stderr, cause", [(JVM_OOM, CAUGHT, "heap"), ("", CAUGHT + UNCAUGHT, "heap"), (SCRIPT, "", None)]
)
def test_databricks_driver_logs(tmp_path, stdout, stderr, cause):
    gc = "2026-01-05T10:00:03.000+0000: [GC (Allocation Failure) [PSYoungGen: 9K->1K(9K)] 0.01 secs]\n"
    files = {"log4j-active.log": DRIVER + FINISHED, "stdout": gc + stdout, "stderr": f"OpenJDK warning\n{stderr}"}
    found = failure(folder(tmp_path, files))
    assert found.cause == cause and "spark.executor.memory" not in found.advice


def test_a_caught_trace_in_standard_error_is_no_failure(tmp_path):
    app = analysed(folder(tmp_path, {"log4j-active.log": DRIVER + FINISHED, "stderr": CAUGHT, "stdout": "42\n"}))
    assert "failure" not in [finding.kind for finding in app.findings]


def test_yarn_logs_of_spark_lead_to_what_the_executor_printed():
    found = failure(yarn_logs({"stderr": DRIVER + ABORTED, "stdout": ""}, {"stderr": EXECUTOR, "stdout": JVM_OOM}))
    assert (found.cause, found.details["where"], found.source.line) == ("heap", "executor heap", 9)


@pytest.mark.parametrize("order", [("stderr", "stdout"), ("stdout", "stderr"), ("stdout",)])
def test_yarn_logs_of_pyspark_lead_to_the_scripts_traceback(order):
    final = (
        "26/01/05 10:00:10 INFO ApplicationMaster: Final app status: FAILED, exitCode: 1, (reason: User application)\n"
    )
    files = {"stderr": DRIVER + FINISHED + final, "stdout": SCRIPT}
    assert failure(yarn_logs({name: files[name] for name in order})).source.line == 7


def test_yarn_logs_of_flink_lead_to_the_kill():
    found = failure(yarn_logs({"jobmanager.err": "SLF4J: bound\n", "jobmanager.log": JOB_MANAGER + KILLED}, {}))
    assert found.cause == "container_memory"
    sizes = {name.removeprefix("taskmanager.memory."): size for name, size in found.fixes[0].settings.items()}
    assert sizes == {"jvm-overhead.min": "1434m", "jvm-overhead.max": "1434m", "process.size": "6144m"}


def test_yarn_logs_of_mapreduce():
    found = failure(yarn_logs({"stderr": "log4j:WARN none\n", "syslog": MASTER}, {"stderr": ""}))
    assert found.cause == "heap" and "mapreduce.map.memory.mb" in found.advice


def test_a_folder_of_pod_logs_leads_to_the_task_managers_last_words(tmp_path):
    found = failure(folder(tmp_path, {"jobmanager-7d9/0.log": JOB_MANAGER, "taskmanager-1/0.log": FATAL}))
    assert found.cause == "metaspace"
    assert found.fixes[0].settings["taskmanager.memory.jvm-metaspace.size"] == "512m"


def test_a_pod_that_died_before_its_first_record(tmp_path):
    shell = "++ id -u\n+ exec /usr/bin/tini -s -- spark-submit\n" * 9
    assert failure(folder(tmp_path, {"driver.log": shell + UNCAUGHT, "exec-1.log": shell})).cause == "heap"


def test_a_kafka_consumer_whose_main_thread_died():
    log = "[2026-01-05 10:00:00,000] INFO Kafka version: 4.1.0 (org.apache.kafka.common.utils.AppInfoParser)\n" * 200
    log += 'Exception in thread "main" org.apache.kafka.clients.consumer.CommitFailedException: Offset commit cannot\n'
    assert failure(log + "\tat com.acme.Reader.main(Reader.java:20)\n").cause == "poll_timeout"
