"""Predict a Storm topology's rate with other executors, rebalance it, and measure; and let `scale --apply` size others.

Work is a sleep, so the topologies run side by side in one JVM, with a real Nimbus. Each counts its own tuples.
"""

import argparse
import contextlib
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import obsdk
import obsdk_diagnose
from _measure import report
from _streams import least_that_suffices
from support import storm, storm_cluster
from support.storm_cluster import Topology

FLAT_OUT, MEASURED_S = 100_000, 15

RERUNS = {
    Topology("one-to-four", FLAT_OUT, 100): 4,
    Topology("keyed", FLAT_OUT, 200, "fields", 2, 8): 4,
    Topology("uneven", FLAT_OUT, 200, "fields", 2, 6): 4,
    Topology("hot", FLAT_OUT, 100, "hot", 2, 8): 8,
    Topology("fewer", FLAT_OUT, 200, executors=6): 2,
    Topology("next-bolt", FLAT_OUT, 100, store_millis=15): 6,
    Topology("shared-service", FLAT_OUT, 100, "locked"): 4,
}
APPLIED = [
    Topology("in-40", 40),
    Topology("in-85", 85, executors=2),
    Topology("in-130", 130, executors=4),
    Topology("keyed-in-65", 65, 0, "fields", 2, 12),
    Topology("told-in-60", 60, 50),
    Topology("held-in-60", 60, 50),
]
RATES = {"told-in-60": 60}
"""The last two have spouts that are held back, which hides their input's rate. This one is given it."""


class Outcome(NamedTuple):
    first_keeps_up: bool
    steps: int
    over_least: float
    is_steady: bool
    lost: int


@contextlib.contextmanager
def running(topologies: Collection[Topology]) -> Iterator[tuple[Path, dict, ThreadPoolExecutor]]:
    """Storm's home, the applications by name, and a thread for each."""
    with (
        tempfile.TemporaryDirectory() as temporary,
        storm_cluster.running(work := Path(temporary), topologies),
        ThreadPoolExecutor(len(topologies)) as pool,
    ):
        time.sleep(25)
        yield work, {app.name: app for app in obsdk.load(work / "capture").applications}, pool


def predictions() -> None:
    with running(RERUNS) as (work, apps, pool):
        predicted = [obsdk_diagnose.what_if(apps[t.name], parallelism={"Call": n}) for t, n in RERUNS.items()]
        measured = list(pool.map(lambda t: rerun(work, t, apps[t.name].scaler, RERUNS[t]), RERUNS))
        later = {job.name: job for job in obsdk_diagnose.scale(work / "capture").applications}
        report("Storm tuples lost in rebalances", sum(topology.lost(work) for topology in RERUNS), at_most=0)
    errors = []
    for (topology, size), prediction, rate in zip(RERUNS.items(), predicted, measured, strict=True):
        errors.append(abs(prediction.predicted_per_s / rate - 1))
        limits = {o.name: o.limit for o in later[topology.name].operators if o.limit}
        print(
            f"{topology.name:15} {topology.executors} -> {size}: predicted {'at most ' * prediction.at_most}"
            f"{prediction.predicted_per_s:.1f}, measured {rate:.1f}; then limits {limits}"
        )
    report("Storm predicted rate, median error, %", 100 * statistics.median(errors), at_most=10)


def plans() -> None:
    with running(APPLIED) as (work, apps, pool):
        outcomes = list(pool.map(lambda topology: apply(work, topology, apps[topology.name].scaler), APPLIED))
    reached, steps, excess, steady, lost = zip(*outcomes, strict=True)
    report("Storm plans whose first step keeps up, %", 100 * statistics.fmean(reached))
    report("Storm plans that take one step, %", 100 * steps.count(1) / len(steps), at_least=80)
    report("Storm plans, most executors over the least", max(excess), at_most=1.2)
    report("Storm plans with no further change, %", 100 * statistics.fmean(steady), at_least=100)
    report("Storm tuples lost in applying plans", sum(lost), at_most=0)


def main() -> None:
    parts = {"predict": predictions, "apply": plans}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="*", choices=parts, default=parts)
    for part in parser.parse_args().parts:
        parts[part]()


def rerun(work: Path, topology: Topology, scaler: obsdk.Scaler, executors: int) -> float:
    scaler.rescale({"stage:Call": executors})
    time.sleep(15 + MEASURED_S)
    return topology.rate(work, MEASURED_S)


def apply(work: Path, topology: Topology, scaler: obsdk.Scaler) -> Outcome:
    options = {"application": topology.name, "rate": RATES.get(topology.name)}
    (job,) = obsdk_diagnose.scale(work / "capture", apply=True, **options).applications
    sizes = [step.parallelism["Call"] for step in job.steps] or [topology.executors]
    rate, lost = topology.rate(work, 10), topology.lost(work)
    changes = obsdk_diagnose.scale(work / "capture", **options).applications[0].changes
    said = f"{topology.name:15} {topology.executors} -> {sizes}, {job.outcome}; it does {rate:.1f} a second"
    print(f"{said}; then changes {changes}", flush=True)
    least = least_that_suffices(sizes[-1], topology.per_s, lambda fewer: rerun(work, topology, scaler, fewer))
    keeps_up = sizes[0] >= sizes[-1] and rate >= 0.98 * topology.per_s
    return Outcome(keeps_up, len(job.steps), sizes[-1] / least, not changes, lost)


if __name__ == "__main__":
    if "OBSDK_ISOLATED" in os.environ:
        main()
    else:
        os.execve(sys.executable, [*storm.LOOPBACK, sys.executable, *sys.argv], os.environ | {"OBSDK_ISOLATED": "1"})
