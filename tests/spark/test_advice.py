"""Advice against what Spark's source allows for each version and cluster manager, on edits of real recordings."""

import io
import json
import re
from pathlib import Path

import cramjam
import pytest

import obsdk
from obsdk_spark._settings import Settings
from obsdk_spark.advice.joins import split_hot_partition
from support.failures import failure
from support.logs import analyze
from support.planted import RECORDINGS
from support.spark import spark

K8S, YARN, STANDALONE = ({"spark.master": master} for master in ("k8s://https://kube:443", "yarn", "spark://m:7077"))
DATABRICKS = STANDALONE | {"spark.databricks.clusterUsageTags.clusterId": "1"}
POD = "\nThe executor with id 1 exited with exit code 137(SIGKILL, possible container OOM).\n"
CONTAINER = "Container from a bad node: c on host: h. Exit status: {}. Diagnostics: \nLast 4096 bytes of stderr :\n"
INITIAL = "spark.sql.adaptive.coalescePartitions.initialPartitionNum"


def edited(run, settings=(), version=None, reason=None, replace=("", "")):
    text = bytes(cramjam.zstd.decompress((RECORDINGS / f"{run}.zstd").read_bytes())).decode().replace(*replace)
    events = [json.loads(line) for line in text.splitlines()]
    events[0]["Spark Version"] = version or events[0]["Spark Version"]
    for event in events:
        event.get("Spark Properties", {}).update(settings)
        for key in dict(settings):
            (event.get("Properties") or {}).pop(key, None)
        for part, key in ((event, "Removed Reason"), (event.get("Task End Reason", {}), "Loss Reason")):
            if reason and key in part:
                part[key] = reason
    return analyze(io.BytesIO("\n".join(map(json.dumps, events)).encode()))


def finding(report, kind):
    return next((finding for finding in report.findings if finding.kind == kind), None)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "reason", "advised", "never"),
    [
        (YARN, CONTAINER.format(50) + "Shutdown hook called; idle; killed by driver", "NodeManagers", "heap"),
        (YARN, CONTAINER.format(52), "spark.executor.memory ", "Overhead"),
        (YARN, CONTAINER.format(137) + "Killed java -XX:OnOutOfMemoryError='kill %p'", "memoryOverhead", "heap"),
        (K8S, POD + "\n\t termination reason: OOMKilled\n", "memoryOverhead", "shuffle.service"),
        (K8S, POD + "The API gave the following message: low on ephemeral-storage.", "spark-local-dir-", "Overhead"),
        (K8S, POD + "The API gave the following brief reason: Evicted\n", "took executors away", "Overhead"),
        (K8S, "The executor with id 1 was deleted by a user or the framework.", "took executors away", "service"),
        (K8S, "Remote RPC client disassociated.", "find why", "shuffle.service"),
        (STANDALONE, "Command exited with code 137", "machine's memory", "Overhead"),
        (DATABRICKS, "Command exited with code 52", "nodes with more memory", "spark.executor.memory"),
    ],
)
def test_a_loss_costs_the_same_whatever_its_reason_says_and_gets_its_own_remedy(settings, reason, advised, never):
    retries = finding(edited("lost-executor", settings, reason=reason), "retries")
    assert retries.saving_s == finding(edited("lost-executor"), "retries").saving_s
    assert retries.details["loss_reason"].startswith(reason.strip()[:20])
    assert advised in retries.advice
    assert never not in retries.advice


@pytest.mark.parametrize(
    ("error", "version", "on_driver", "advised"),
    [
        ("java.lang.OutOfMemoryError: Java heap space", "4.0", True, "spark.driver.memory"),
        ("java.lang.OutOfMemoryError: unable to create native thread", "4.0", False, "thread pools"),
        ("java.lang.OutOfMemoryError: Metaspace", "4.0", False, "MaxMetaspaceSize"),
        ("SparkOutOfMemoryError: error while calling spill(): No space left on device", "4.0", False, "local-dirs"),
        ("Container killed by YARN for exceeding memory limits", "2.2", False, "spark.yarn.executor.memoryOverhead"),
        ("ModuleNotFoundError: No module named 'x'", "4.0", True, "on the driver"),
    ],
)
def test_errors(error, version, on_driver, advised):
    assert advised in failure(error, "spark", YARN, version, in_task=not on_driver).fixes[0].text


@pytest.mark.parametrize(
    ("version", "settings", "advised"),
    [
        ("3.2.1", K8S, ["enabled", "shuffleTracking.enabled"]),
        ("3.5.1", K8S, ["enabled"]),
        (
            "3.5.1",
            K8S | {"spark.dynamicAllocation.shuffleTracking.enabled": "false"},
            ["enabled", "shuffleTracking.enabled"],
        ),
        ("2.4.8", YARN, []),
        ("2.4.8", YARN | {"spark.shuffle.service.enabled": "true"}, ["enabled"]),
        ("3.5.1", DATABRICKS, []),
    ],
)
def test_dynamic_allocation_comes_with_what_it_needs_to_start(version, settings, advised):
    report = edited("driver-gap", settings, version, replace=('"App Name":"', '"App Name":"Spark shell '))
    assert re.findall(r"dynamicAllocation\.([\w.]+)=true", finding(report, "driver_gap").advice) == advised


@pytest.mark.parametrize(
    ("settings", "overridden"),
    [({}, False), ({INITIAL: "9"}, True), ({INITIAL: "9", "spark.sql.adaptive.enabled": "false"}, False)],
)
def test_the_setting_that_decides_the_number_of_partitions(settings, overridden):
    assert Settings(settings, "3.5.1").partitions_setting == (INITIAL if overridden else "spark.sql.shuffle.partitions")


@pytest.mark.parametrize(
    ("error", "settings", "changes"),
    [
        ("Java heap space", YARN | {"spark.executor.memory": "6g"}, {"spark.executor.memory": "12g"}),
        ("Java heap space", {"spark.master": "local[2]"}, {"spark.driver.memory": "2g"}),
        ("Java heap space", {}, {}),  # A text log does not show the size now, so any value could be a step down.
        ("OOMKilled", K8S | {"spark.executor.memory": "10g"}, {"spark.executor.memoryOverhead": "2048m"}),
        ("OOMKilled", K8S | {"spark.executor.memoryOverhead": "3g"}, {"spark.executor.memoryOverhead": "6144m"}),
        ("OOMKilled", YARN | {"spark.yarn.executor.memoryOverhead": "900"}, {"spark.executor.memoryOverhead": "1800m"}),
        ("OOMKilled", STANDALONE, {}),
    ],
)
def test_a_fix_doubles_the_memory_that_ran_out(error, settings, changes):
    assert failure(error, "spark", settings, "3.5.1", in_task=True).fixes[0].settings == changes


def test_a_smaller_heap_needs_dense_samples_and_leaves_the_overhead_as_it_was():
    assert not finding(edited("roomy-heap", {"spark.executor.metrics.pollingInterval": "0"}), "memory")
    assert "memoryOverhead=819m" in finding(edited("roomy-heap", YARN, replace=("Python", "Map")), "memory").advice
    assert not finding(edited("roomy-heap", YARN, replace=("ParallelCollectionRDD", "PythonRDD")), "memory")


@pytest.mark.parametrize(("version", "advised"), [("3.2.4", False), ("3.3.0", True)])
def test_a_split_is_forced_only_where_spark_can(version, advised):
    join = {"spark.operator.type": "SortMergeJoin", "spark.join.type": "Inner", "spark.join.splits": "with a shuffle"}
    advice = split_hot_partition([join], {"bytes": 1 << 30}, Settings({}, version))
    assert bool(advice and advice.settings["spark.sql.adaptive.forceOptimizeSkewedJoin"] == "true") == advised


@pytest.mark.live
def test_splits_are_advised_for_just_the_joins_that_spark_splits_and_its_traceback_fails_the_run(tmp_path):
    conf = {"spark.sql.autoBroadcastJoinThreshold": -1}
    job = Path(__file__).with_name("skewed_joins_job.py")
    done = spark().submit(job, directory=tmp_path, conf=conf, event_log=tmp_path / "log", expect=1)
    [app] = obsdk.load(tmp_path / "log").applications
    advised = {}
    for query, join in app.sql(
        """select job.name, o.attributes from span o join span s on s.id = o.parent_id
           join span job on job.id = s.parent_id where o.name like 'SortMergeJoin%' and job.name like '%: off'"""
    ):
        skew = {"bytes": 64 << 20, "rows": 19_000}
        if advice := split_hot_partition([json.loads(join)], skew, Settings({}, app.version)):
            advised[query.removesuffix(": off")] = "with a shuffle" if "force" in advice.text else "freely"
    assert advised == json.loads(done.stdout.splitlines()[0])
    assert len(advised) == 4

    output, hook, rest = done.stderr.partition("INFO SparkContext: Invoking stop()")
    before, _, time = output.rpartition("\n")
    (tmp_path / "driver.log").write_text(f"{before}\n{done.stdout}{time}{hook}{rest}")
    assert analyze(tmp_path / "driver.log").findings[0].summary == "KeyError: 'no such rate'"
