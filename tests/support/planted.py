"""Real Spark runs with one planted cause each, and their controls.

    PYTHONPATH=tests:scripts python -m support.planted [NAME...]

records them again into tests/diagnose/recordings.
"""

import json
import re
import sys
import tempfile
from pathlib import Path

from support import ROOT
from support.spark import LIGHT_JVM, spark

RECORDINGS = ROOT / "tests" / "diagnose" / "recordings"
NO_BROADCAST = {
    "spark.sql.autoBroadcastJoinThreshold": -1,
    "spark.sql.shuffle.partitions": 16,
    "spark.sql.adaptive.coalescePartitions.enabled": "false",
}
CLUSTER = {"spark.master": "local-cluster[2,1,1024]"}
SAMPLED = {"spark.executor.metrics.pollingInterval": 100}
ONE_AT_A_TIME = {"spark.shuffle.readHostLocalDisk": "false", "spark.reducer.maxReqsInFlight": 1}
ON_DEMAND = {"spark.dynamicAllocation.enabled": "true", "spark.dynamicAllocation.schedulerBacklogTimeout": "30s"}
HOT_KEY = {"source": "rate-micro-batch", "rowsPerBatch": 500, "hot": True}


def slots(count):
    return {"spark.master": f"local[{count}]"}


def plan(job, conf=None, **parameters):
    return {"job": job, "conf": conf or {}, "parameters": parameters}


RUNS = {
    "healthy": plan("healthy"),
    "orders": plan("skew", NO_BROADCAST),
    "orders-salted": plan("skew", NO_BROADCAST, salt=32),
    "skew-off-path": plan("skew_beside_longer_job", NO_BROADCAST | {"spark.master": "local[4]"}),
    "straggler": plan("straggler"),
    "spill": plan("spill", {"spark.memory.fraction": 0.03}),
    "spill-control": plan("spill"),
    "retries": plan("retries", {"spark.master": "local[2,4]"}),
    "failure": plan("failure"),
    "tiny-tasks": plan("tiny_tasks", partitions=1000),
    "small-files": plan("small_files", folder="many"),
    "small-files-control": plan("small_files", folder="few"),
    "idle-cores": plan("idle_cores", wait=True),
    "driver-gap": plan("driver_gap"),
    "join": plan("join", NO_BROADCAST),
    "join-control": plan("join", NO_BROADCAST, broadcast=True),
    "exploding-join": plan("exploding_join", NO_BROADCAST),
    "stream": plan("stream"),
    "stream-control": plan("stream", slow_s=0),
    "stream-behind": plan("waiting_stream", source="rate", seconds=50, rowsPerSecond=500),
    "stream-behind-fixed": plan("waiting_stream", slots(3), source="rate", seconds=40, rowsPerSecond=500),
    "stream-capped": plan("waiting_stream", source="rate-micro-batch", seconds=20, rowsPerBatch=720),
    "stream-capped-5": plan("waiting_stream", slots(5), source="rate-micro-batch", seconds=12, rowsPerBatch=720),
    "stream-capped-12": plan("waiting_stream", slots(12), source="rate-micro-batch", seconds=8, rowsPerBatch=720),
    "stream-hot-1": plan("waiting_stream", slots(1), seconds=26, **HOT_KEY),
    "stream-hot-2": plan("waiting_stream", slots(2), seconds=19, **HOT_KEY),
    "stream-hot-8": plan("waiting_stream", slots(8), seconds=19, **HOT_KEY),
    "slow-executor": plan("slow_executor", CLUSTER),
    "lost-executor": plan("lost_executor", CLUSTER),
    "shuffle-wait": plan("shuffle", CLUSTER | ONE_AT_A_TIME | {"spark.reducer.maxBlocksInFlightPerAddress": 1}),
    "startup": plan("healthy", CLUSTER | ON_DEMAND),
    "roomy-heap": plan("healthy", SAMPLED | {"spark.master": "local-cluster[1,2,8192]", "spark.executor.memory": "8g"}),
    "gc": plan("gc", SAMPLED | {"spark.driver.memory": "480m"}),
    "gc-control": plan("gc", SAMPLED | {"spark.driver.memory": "1500m"}),
}


def run_planted(runs, directory, version="4.3", jvm=LIGHT_JVM):
    """Run the plans, those with one heap size in one warmed JVM, and give each one's event log by name."""
    logs = {}
    for heap in dict.fromkeys(run["conf"].get("spark.driver.memory", "1g") for run in runs.values()):
        own = {name: run for name, run in runs.items() if run["conf"].get("spark.driver.memory", "1g") == heap}
        first = {"warm-up": plan("skew", NO_BROADCAST, rows=20_000)}
        if any(run["job"] == "small_files" for run in own.values()):
            first |= {name: plan("write_files", folder=name, files=n) for name, n in (("many", 600), ("few", 2))}
        specs = []
        for name, run in (first | own).items():
            (logs.setdefault(name, directory / "logs" / name)).mkdir(parents=True, exist_ok=True)
            specs.append(run | {"name": name, "conf": run["conf"] | {"spark.eventLog.dir": logs[name].as_uri()}})
        conf = {"spark.driver.memory": heap, "spark.driver.extraJavaOptions": jvm}
        job = Path(__file__).with_name("planted_job.py")
        spark(version).submit(job, json.dumps(specs), directory=directory, event_log=directory / "logs", conf=conf)
    return {name: next(logs[name].glob("[!.]*")) for name in runs}


def scrub(log, directory):
    """The log without this machine's paths, user and environment, compressed."""
    import cramjam

    lines = []
    for line in log.read_text().splitlines():
        event = json.loads(line)
        for section in ("Hadoop Properties", "System Properties", "Classpath Entries", "Metrics Properties"):
            event.pop(section, None)
        event.get("JVM Information", {}).pop("Java Home", None)
        event.get("Executor Info", {}).pop("Log Urls", None)
        if "User" in event:
            event["User"] = "spark"
        line = json.dumps(event, separators=(",", ":"))
        for path in (directory, ROOT / "tests" / "support", ROOT / "benchmarks"):
            line = line.replace(str(path), "/jobs")
        line = line.replace(sys.prefix, "/opt")
        lines.append(re.sub(r"/(tmp|root|home|work)/[\w./-]+", "/scrubbed", line))
    return bytes(cramjam.zstd.compress("\n".join([*lines, ""]).encode(), level=17))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        chosen = {name: RUNS[name] for name in sys.argv[1:] or RUNS}
        for name, log in run_planted(chosen, Path(scratch)).items():
            (RECORDINGS / f"{name}.zstd").write_bytes(scrub(log, scratch))
