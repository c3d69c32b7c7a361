"""The model of a stream against reruns on real frameworks, `scale --apply`, and the time to size a large graph.

_streams.py says how a framework joins.
"""

import argparse
import importlib
import statistics
import tempfile
import time
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import obsdk
import obsdk_diagnose
from _measure import report
from _streams import Case, Job, least_that_suffices
from support import streams

SETTLE_S, MEASURE_S = 15, 20
FLOOD = 20_000
LOOKS = 2
"""How often a job that was sized is asked for a further change."""


def rate(job: Job) -> float:
    began, before = job.position()
    time.sleep(MEASURE_S)
    ended, after = job.position()
    return (after - before) / (ended - began)


def rate_with(job: Job, parallelism: Mapping[str, int]) -> float:
    job.rerun(parallelism)
    time.sleep(SETTLE_S / 3)
    return rate(job)


def prediction_error(case: Case, job: Job) -> float:
    time.sleep(SETTLE_S)
    prediction = obsdk_diagnose.what_if(obsdk.load(job.source), parallelism=case.rerun)
    measured = rate_with(job, case.rerun)
    job.cancel()
    error = prediction.predicted_per_s / measured - 1
    bound = "at most " * prediction.at_most
    figures = f"{prediction.actual_per_s:,.0f} to {bound}{prediction.predicted_per_s:,.0f}, measured {measured:,.0f}"
    print(f"  {case.graph} with {case.rerun}: predicted from {figures} ({error:+.1%})", flush=True)
    return abs(error)


def applied(case: Case, job: Job) -> dict[str, float]:
    time.sleep(SETTLE_S)
    before = job.parallelism()
    (plan,) = obsdk_diagnose.scale(job.source, apply=True).applications
    after, limits = job.parallelism(), {operator.limit for operator in plan.operators} - {None}
    said = f"  {case.graph}, {case.arriving:,.0f} a second: {[*before.values()]} to {[*after.values()]}"
    if case.limit:
        job.cancel()
        print(f"{said} after {len(plan.steps)} steps; limits {limits or 'none'}", flush=True)
        return {"limited": limits == {case.limit} and max(after.values()) <= max(before.values())}
    measured = rate(job)
    changes = [obsdk_diagnose.scale(job.source).applications[0].changes for _ in range(LOOKS)]
    print(f"{said} in {len(plan.steps)} steps, which reads {measured:,.0f}; then changes {changes}", flush=True)
    slots = max(after.values())
    least = least_that_suffices(
        slots, case.arriving, lambda fewer: rate_with(job, {name: min(n, fewer) for name, n in after.items()})
    )
    job.cancel()
    # One that has caught up reads its input's rate, give or take the count's own error.
    reached = measured >= 0.99 * case.arriving and len(plan.steps) == 1
    return {"reached": reached, "slots": slots / least, "steady": not any(changes)}


def side_by_side(start, trial, cases: list[Case], arriving) -> list:
    results = []
    for group in filter(None, [[case for case in cases if not case.alone], *([c] for c in cases if c.alone)]):
        with ThreadPoolExecutor(len(group)) as threads:
            results += threads.map(trial, group, start(group, arriving))
    return results


def on_framework(name: str, graphs: list[str] | None, parts: list[str]) -> None:
    framework = importlib.import_module(f"_streams_{name}")
    cases = [case for case in framework.CASES if not graphs or case.graph in graphs]
    with tempfile.TemporaryDirectory() as scratch, framework.cluster(Path(scratch)) as start:
        if "predict" in parts:
            errors = side_by_side(start, prediction_error, cases, lambda _: FLOOD)
            report(f"{name}: median error of the predicted rate, %", 100 * statistics.median(errors), at_most=10)
            report(f"{name}: worst error, %", 100 * max(errors))
        if "apply" not in parts:
            return
        results = side_by_side(start, applied, [case for case in cases if case.arriving], lambda case: case.arriving)
    if grown := [result for result in results if "reached" in result]:
        share = {key: 100 * statistics.mean(result[key] for result in grown) for key in ("reached", "steady")}
        report(f"{name}: reached the input in one step, %", share["reached"], at_least=80)
        report(f"{name}: slots over the least that suffice, at worst", max(r["slots"] for r in grown), at_most=1.2)
        report(f"{name}: no further change, %", share["steady"], at_least=100)
    if limited := [result["limited"] for result in results if "limited" in result]:
        report(f"{name}: the right limit and no growth, %", 100 * statistics.mean(limited), at_least=100)


def large_graph() -> None:
    steps = [streams.Step("0", 1e-5, 50)]
    for number in range(1, 1000):
        inputs = (str(number - 1), str(number // 2)) if number % 10 == 0 else (str(number - 1),)
        selectivity = 0.5 if number % 10 == 0 else 1
        steps.append(
            streams.Step(str(number), 0.001 + number % 7 / 1000, 50, inputs, selectivity, routing="keyed", most=720)
        )
    arriving = 3 * streams.sustains(steps)
    trace = streams.trace(lambda app: streams.fill(app, steps, arriving, seconds=10, every_s=10))
    obsdk_diagnose.scale(streams.trace(lambda app: streams.fill(app, steps[:2], 1)))  # Imports are not counted.
    began = time.process_time()
    (plan,) = obsdk_diagnose.scale(trace).applications
    assert plan.predicted_per_s >= arriving
    report("CPU s to size 1,000 operators of 50,000 instances", time.process_time() - began, at_most=1)


here = Path(__file__).parent
known = sorted(file.stem.removeprefix("_streams_") for file in here.glob("_streams_*.py"))
parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--frameworks", nargs="*", choices=known, default=known)
parser.add_argument("--graphs", nargs="*", help="Default: all.")
parser.add_argument("--parts", nargs="*", choices=["size", "predict", "apply"], default=["size", "predict", "apply"])
arguments = parser.parse_args()
if "size" in arguments.parts:
    large_graph()
for framework_name in arguments.frameworks if {"predict", "apply"} & set(arguments.parts) else ():
    on_framework(framework_name, arguments.graphs, arguments.parts)
