"""Run scale_out_job.py on real Spark, and read what happened from its event log, with no help from obsdk."""

import json
from dataclasses import dataclass
from pathlib import Path

from support.spark import CLUSTER, LIGHT_JVM

JOB = Path(__file__).with_name("scale_out_job.py")
ONE_EXECUTOR_AT_FIRST = {
    # Dynamic allocation sets the first number, and the job then asks for more by itself.
    "spark.dynamicAllocation.enabled": "true",
    "spark.dynamicAllocation.minExecutors": 1,
    "spark.dynamicAllocation.maxExecutors": 1,
    "spark.dynamicAllocation.executorIdleTimeout": "1h",
    "spark.locality.wait": 0,
    "spark.sql.shuffle.partitions": 2,
    "spark.driver.extraJavaOptions": LIGHT_JVM,
}
# State that moves to another executor is then a short replay, whatever the stream's age.
_FREQUENT_SNAPSHOTS = {
    "spark.sql.streaming.stateStore.maintenanceInterval": "3s",
    "spark.sql.streaming.stateStore.minDeltasForSnapshot": 2,
}


@dataclass
class Task:
    executor: str
    kind: str
    stage: int
    launch_ms: int
    ms: int
    reason: str


class Run:
    def __init__(self, directory, stderr):
        self.directory, self.stderr = directory, stderr
        self.capture = directory / "capture"
        (self.event_log,) = (directory / "events").glob("[!.]*")
        self.result = json.loads((directory / "result.json").read_text())
        self._events = [json.loads(line) for line in self.event_log.read_bytes().splitlines()]
        self.warm_ups = {event["executor"]: event for event in self.events("obsdk.spark.warmup.Outcome")}
        self.tasks = [
            Task(
                info["Executor ID"],
                event["Task Type"],
                event["Stage ID"],
                info["Launch Time"],
                info["Finish Time"] - info["Launch Time"],
                event["Task End Reason"]["Reason"],
            )
            for event in self.events("SparkListenerTaskEnd")
            for info in [event["Task Info"]]
        ]

    def events(self, name):
        return [event for event in self._events if event["Event"].endswith(name)]

    def tasks_of(self, executor):
        return sorted((task for task in self.tasks if task.executor == executor), key=lambda task: task.launch_ms)


def run(spark, directory, *arguments, job=JOB, run_options=(), conf=None, light=True, master=CLUSTER, **options):
    """`light` gives the executors a quick compiler only."""
    done = spark.submit(
        job,
        directory,
        *arguments,
        directory=directory,
        capture=directory / "capture",
        run_options=run_options,
        master=master,
        conf=ONE_EXECUTOR_AT_FIRST | _FREQUENT_SNAPSHOTS | (conf or {}),
        event_log=directory / "events",
        light=light,
        **options,
    )
    return Run(directory, done.stderr)
