"""Run real Spark jobs with one mistake each, apply the first fix that obsdk gives, rerun, and compare the savings.

A fix's settings are applied as they stand. Where it needs a change of code, the job's fixed twin runs instead.
FOLDER keeps the logs, so a second call runs only what is missing, and what obsdk now gives other settings for.
A whole recording takes about an hour, and needs two quiet cores.
"""

import argparse
import json
import re
import statistics
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import _measure
import obsdk
from _spark_jobs import JOBS
from _spark_other_jobs import HEALTHY
from _spark_recorder import Recorder
from obsdk_diagnose import what_if

RERUNS = 3
ON_ONE_CORE = ("row_udf", "text_format", "or_in_a_join", "sort_before_grouping", "shuffled_small_table")
QUERIES = range(1, 23)


def analysed(log: Path) -> obsdk.ApplicationReport:
    return obsdk.load(log).analyze().applications[0]


def seconds(run: obsdk.ApplicationReport) -> float:
    return (run.end_ms - run.start_ms) / 1000


def own_finding(name: str, run: obsdk.ApplicationReport) -> obsdk.Finding | None:
    return next((finding for finding in run.findings if finding.kind == JOBS[name].kind), None)


def remedy(finding: obsdk.Finding | None) -> dict:
    """How the first fix has a job run again."""
    fix = finding.fixes[0] if finding else obsdk.Fix("")
    return {"settings": dict(fix.settings), "fixed": fix.changes_code or not fix.settings}


def reruns(folder: Path, how: dict) -> list[Path]:
    """The logs of a job's reruns. Those made in another way are set aside, in case obsdk comes back to it."""
    ways = json.loads(index.read_text()) if (index := folder / "reruns.json").exists() else []
    if how not in ways:
        folder.mkdir(exist_ok=True)
        index.write_text(json.dumps(ways := [*ways, how]))
    return [folder / f"after-{ways.index(how) * RERUNS + n + 1}" for n in range(RERUNS)]


def record_job(recorder: Recorder, folder: Path, name: str) -> None:
    before, output = folder / "before", folder / "output.txt"
    if not (before.exists() and output.exists()):
        output.write_text(recorder.job(name, before, {}, cold=JOBS[name].cold))
    how = remedy(own_finding(name, analysed(before)))
    for log in reruns(folder, how) if JOBS[name].kind != HEALTHY else ():
        if not log.exists() and recorder.job(name, log, **how) != output.read_text():
            log.unlink()
            print(f"{name}: THE FIX CHANGED THE JOB'S OUTPUT, so it is not scored")
            return


def record_cores(recorder: Recorder, folder: Path) -> None:
    """In turns, after a whole run that warms the JVM for both."""
    for name in ON_ONE_CORE:
        logs = {folder / name / f"{cores}-{turn}": cores for turn in range(RERUNS) for cores in (1, 2)}
        if missing := [log for log in logs if not log.exists()]:
            recorder.job(name, None, {})
        for log in missing:
            with recorder.on_cores(logs[log]):
                recorder.job(name, log, {"spark.master": f"local[{logs[log]}]"})


def checkable(folder: Path, query: Path) -> Iterator[tuple[obsdk.Finding, list[Path]]]:
    """A query's findings over a tenth of its time whose fix is settings alone, with the logs of their reruns."""
    run = analysed(query)
    for finding in run.findings:
        if (finding.saving_s or 0) > seconds(run) / 10 and not (how := remedy(finding))["fixed"]:
            yield finding, reruns(folder / f"{query.name}-reruns", how)


def record_tpch(recorder: Recorder, folder: Path) -> None:
    for number in QUERIES:
        if not (query := folder / f"q{number:02}").exists():
            if number == QUERIES[0]:  # The JVM may be new.
                recorder.query(number, None, {})
            recorder.query(number, query, {})
        for finding, logs in checkable(folder, query):
            for log in logs:
                if not log.exists():
                    recorder.query(number, log, remedy(finding)["settings"])


def record(folder: Path, names: Iterable[str]) -> None:
    recorder = Recorder(folder)
    for name in names:
        if name == "tpch":
            record_tpch(recorder, folder / name)
        elif name == "cores":
            record_cores(recorder, folder / name)
        elif name in JOBS:
            record_job(recorder, folder / name, name)
        print(f"recorded {name}", flush=True)


@dataclass
class Score:
    first: bool
    error: float | None = None
    """Of the price, as a share of the measured saving."""
    held: bool = False
    width: float | None = None


def score(folder: Path, name: str) -> Score:
    before = analysed(folder / name / "before")
    finding, first = own_finding(name, before), before.findings[0].kind if before.findings else "nothing"
    after = [seconds(analysed(log)) for log in reruns(folder / name, remedy(finding)) if log.exists()]
    result, said = Score(first == JOBS[name].kind), "no price"
    if not after:
        print(f"{name:<41}{first:<21}{seconds(before):>5.1f}  not rerun")
        return result
    saved = seconds(before) - statistics.median(after)
    if finding and finding.saving_s is not None:
        low, high = finding.saving_range_s
        result.error = abs(finding.saving_s - saved) / abs(saved)
        result.held, result.width = low <= saved <= high, high / low if low else float("inf")
        said = f"{finding.saving_s:4.1f} ({low:.1f} to {high:.1f}), off by {result.error:.0%}"
        said += "" if result.held else ", OUTSIDE"
    elif finding and finding.upper_bound_s is not None:
        said = f"at most {finding.upper_bound_s:.1f}" + ("" if saved <= finding.upper_bound_s else ", EXCEEDED")
    print(f"{name:<41}{first:<21}{seconds(before):>5.1f}{min(after):>6.1f} to{max(after):>5.1f}{saved:>7.1f}  {said}")
    return result


def score_savings(folder: Path, names: list[str]) -> None:
    print(f"{'job':<41}{'first finding':<21}{'run':>5}{'reruns':>14}{'saved':>7}  predicted (seconds)")
    scores = [score(folder, name) for name in names]
    _measure.report(
        f"right cause first, % of {len(scores)}", 100 * statistics.mean(s.first for s in scores), at_least=90
    )
    if priced := [s for s in scores if s.error is not None]:
        error = 100 * statistics.median(s.error for s in priced)
        _measure.report(f"median error of {len(priced)} prices, %", error, at_most=15)
        _measure.report("ranges that hold the saving, %", 100 * statistics.mean(s.held for s in priced), at_least=80)
        _measure.report("median ratio of a range's ends", statistics.median(s.width for s in priced), at_most=2)


def list_uncovered() -> None:
    """The kinds that a Spark job can have a price or a bound for, and that no job here has."""
    homes = ("obsdk._findings.kinds", "obsdk._findings.failures", "obsdk_spark", "obsdk_kernel", "obsdk_warmup")
    meanings = {
        kind: " ".join(next(base for base in cause.__mro__ if "kind" in vars(base)).__doc__.split())
        for kind, causes in obsdk.registered_kinds().items()
        for cause in causes
        if cause.__module__.startswith(homes)
    }
    for figure, words in (("price", "price"), ("bound", "a bound|at most the")):
        promised = {kind for kind, meaning in meanings.items() if re.search(words, meaning)}
        missing = sorted(promised - {job.kind for job in JOBS.values()})
        print(f"kinds with a {figure} and no job: {', '.join(missing) or 'none'}, of {len(promised)}")


def score_cores(folder: Path) -> None:
    for had, cores in ((1, 2), (2, 1)):
        errors = {}
        for job in sorted(folder.glob("cores/*")):
            predicted = [what_if(obsdk.load(log), cores=cores).predicted_s for log in job.glob(f"{had}-*")]
            if predicted and (measured := [seconds(analysed(log)) for log in job.glob(f"{cores}-*")]):
                errors[job.name] = 100 * (statistics.median(predicted) / statistics.median(measured) - 1)
        if errors:
            print(", ".join(f"{name} {error:+.0f}%" for name, error in errors.items()))
            median = statistics.median(map(abs, errors.values()))
            _measure.report(f"median error of what-if --cores {cores}, %", median, at_most=10)


def list_tpch(folder: Path) -> None:
    """These queries are written well, so each finding is for a person to judge."""
    for log in sorted(folder.glob("tpch/q??")):
        run = analysed(log)
        found = [f"{f.kind} {(f.saving_s or f.upper_bound_s or 0) / seconds(run):.0%}" for f in run.findings]
        print(f"{log.name} {seconds(run):5.1f} s  {', '.join(found) or 'no finding'}")
        for finding, logs in checkable(log.parent, log):
            after = [seconds(analysed(rerun)) for rerun in logs if rerun.exists()]
            saved = f"{seconds(run) - statistics.median(after):.1f} s" if after else "not yet rerun"
            print(f"    {finding.kind}: predicted {finding.saving_s:.1f} s, saved {saved}")


def score_public() -> None:
    """The entries that a verdict merges into "other" count as unnamed."""
    folder, named, whole = _measure.SHARED / "spark-public", {}, {}
    for name in json.loads((folder / "answers.json").read_text()):
        if (trace := obsdk.load(folder / name)).applications[0].timeline.of_kind("query"):
            shares = trace.analyze().applications[0].time_went
            whole[name] = sum(share.seconds for share in shares)
            named[name] = sum(s.seconds for s in shares if s.basis or not re.search("(work|unknown|other)$", s.label))
    for name in sorted(whole, key=lambda name: named[name] / whole[name])[:3]:
        print(f"{name}: {named[name] / whole[name]:.0%}")
    share = 100 * sum(named.values()) / sum(whole.values())
    _measure.report(f"time with a named operator or cause, % of {len(whole)} SQL applications'", share, at_least=90)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    parser.add_argument("jobs", nargs="*", default=[*JOBS, "cores", "tpch", "public"], help="by default all")
    parser.add_argument("--score", action="store_true", help="run nothing, and score the logs that are there")
    options = parser.parse_intermixed_args()
    folder = options.folder.resolve()
    if not options.score:
        record(folder, options.jobs)
    if names := [name for name in options.jobs if (folder / name / "before").exists()]:
        score_savings(folder, names)
        list_uncovered()
    if "cores" in options.jobs:
        score_cores(folder)
    if "tpch" in options.jobs:
        list_tpch(folder)
    if "public" in options.jobs and _measure.SHARED.exists():
        score_public()


if __name__ == "__main__":
    main()
