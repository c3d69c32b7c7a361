"""From a job's past runs to the settings for its next."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Literal

import obsdk
from obsdk import counted
from obsdk_spark import Settings, format_size, parse_bytes
from obsdk_tune import _knobs as knobs
from obsdk_tune._goal import Goal
from obsdk_tune._history import History
from obsdk_tune._jobs import of_one_job
from obsdk_tune._memory import Mark, marks
from obsdk_tune._planner import Planner
from obsdk_tune._summarise import summarise
from obsdk_tune._summary import Summary
from obsdk_tune._tuning import Step, Trial, Tuning, assignments

_CHANGES_RETRACED = 5


def tune(
    runs: obsdk.Trace | Iterable[obsdk.Application | Summary],
    *,
    goal: Literal["cost", "time"] = "cost",
    job: str | None = None,
    max_cores: int | None = None,
    max_memory: str | None = None,
    core_hour_price: float | None = None,
    gib_hour_price: float | None = None,
) -> Tuning:
    """The settings for the next run of the job that these are past runs of, in any order.

    `job` picks runs by name, with `*` for any text. `max_cores` and `max_memory`, a heap such as `8g`, allow more than
    the job has had. Raises `InputError` for runs of different jobs, and for a stream.
    """
    wanted = _goal(goal, max_cores, max_memory, core_hour_price, gib_hour_price)
    given = runs.applications if isinstance(runs, obsdk.Trace) else runs
    summaries = (run if isinstance(run, Summary) else summarise(run) for run in given)
    own, others = of_one_job(filter(None, summaries), job)
    notes = list(_on_the_latest(own[-1]))
    if others:
        notes.append(
            f"Left out {counted(len(others), 'run')} with other queries or tables than the newest: "
            "those are logs of a different job with this name, or of older code."
        )
    if not (known := [run for run in own if run.settings]):
        notes.append("There is too little evidence: no log has its run's settings. Give Spark's event logs.")
        return Tuning(job=own[-1].name, goal=goal, trials=_trials(own), notes=notes)
    fixed = _overridden(known)
    fixed = _ignored(known, wanted, fixed) | fixed
    proposal = _Next(known, wanted, fixed)
    # A run of older code may be the one that shows what the job is submitted with.
    older = [run for run in others if run.settings and run.start_ms < known[0].start_ms]
    tuning = proposal.on_top_of([*older[:1], known[0]])
    tuning.trials, tuning.notes = _trials(known), [*notes, *fixed.values(), *tuning.notes]
    if len(known) > 1 and known[-1].settings == known[-2].settings and any(step.settings for step in tuning.steps):
        tuning.notes.append(
            "If the latest run was given these settings already, the job's code or command overrides them."
        )
    if len(known) < len(own):
        tuning.notes.append(f"Left out {counted(len(own) - len(known), 'run')} whose log has no settings.")
    return tuning


def _goal(
    name: Literal["cost", "time"], cores: int | None, memory: str | None, core: float | None, gib: float | None
) -> Goal:
    heap = None if memory is None else parse_bytes(memory, "m")
    if name not in ("cost", "time"):
        raise obsdk.InputError(f"the goal is cost or time, not {name!r}")
    if memory is not None and (heap or 0) < 450 * knobs.MIB:
        raise obsdk.InputError(f"--max-memory {memory}: give a heap of 450m or more as Spark spells it, such as 8g")
    if cores is not None and cores < 1:
        raise obsdk.InputError("--max-cores must be 1 or more")
    if not all(0 <= price < math.inf for price in (core, gib) if price is not None):
        raise obsdk.InputError("a price must be a number, 0 or more")
    if core is None and gib is not None:
        raise obsdk.InputError("--gib-hour-price needs --core-hour-price as well")
    return Goal(name, cores, heap, core, gib)


class _Next:
    """The kept settings, then what failures demand and, if all is well, a further step."""

    def __init__(self, runs: Sequence[Summary], goal: Goal, fixed: Mapping[str, str]) -> None:
        latest = self._latest = runs[-1]
        self._goal, self._fixed = goal, fixed
        self.tuning = tuning = Tuning(job=obsdk.job_name(latest.name, latest.id), goal=goal.name, flags=latest.flags)
        # Times on another version or cluster manager say little about this one.
        history = self._history = History([run for run in runs if _platform(run) == _platform(latest)], goal, fixed)
        self._marks = marks(runs, tuning.notes)
        self.settings = {name: value for name, value in latest.settings.items() if name not in history.tuned}
        self._return_to_kept()
        repairs = list(self._repairs())
        self._take(repairs)
        tuning.changes = history.changes
        tuning.notes += _on_the_evidence(history)
        if any(run.curve for run in history.kept.good):
            self._plan(repairs)
        stepped = {name for step in tuning.steps for name in step.settings}
        if back := {n: v for n, v in knobs.differences(latest.settings, self.settings).items() if n not in stepped}:
            tuning.steps.insert(0, Step(settings={}, why=f"back to the best settings so far: {assignments(back)}"))
        tuning.settled = tuning.predicted_s is not None and not tuning.steps and latest.status == "succeeded"

    def _take(self, steps: Sequence[Step]) -> None:
        self.tuning.steps += steps
        for step in steps:
            self.settings |= step.settings

    def _return_to_kept(self) -> None:
        history, heap = self._history, self._latest.heap_setting
        self.settings |= (history.latest if history.undecided else history.kept).settings
        if history.undecided:
            self._take([Step(settings={}, why="the latest change is within the noise, so it gets another run")])
        elif history.latest is not history.kept:
            size, now = history.yardstick.size, history.latest.settings.get(heap)
            outgrown = size(self._latest) > 1.1 * max(map(size, history.kept.runs))
            if now and outgrown and knobs.number(heap, now) > knobs.number(heap, self.settings.get(heap)):
                self.settings[heap] = now  # The smaller heap has never met so much input.

    def _repairs(self) -> Iterator[Step]:
        implied = self._latest.cluster.steady_overhead if self._latest.cluster else {}
        for mark in self._marks.values():
            if mark.is_met_by((implied | self.settings).get(mark.name)):
                continue
            if mark.name in self._fixed:
                self.tuning.notes.append(f"{mark.why}. Have the job itself set {mark.name}={mark.value}.")
            elif not (allowed := self._capped(mark)).is_met_by(self.settings.get(mark.name)):
                yield Step(settings={mark.name: allowed.value}, why=mark.why)

    def _capped(self, mark: Mark) -> Mark:
        most = self._goal.max_heap
        if not most or mark.name != self._latest.heap_setting or knobs.number(mark.name, mark.value) <= most:
            return mark
        self.tuning.notes.append(f"{mark.why}. Its fix, {mark.name}={mark.value}, is more than --max-memory allows.")
        return mark._replace(value=format_size(most))

    def _plan(self, repairs: Sequence[Step]) -> None:
        history, tuning = self._history, self.tuning
        planner = Planner(history, self._marks, self._fixed, tuning.notes)
        actual = history.yardstick.usage(history.latest.good) if history.latest.good else planner.now
        if history.undecided:
            predicted = actual
        elif repairs or self._latest.status == "failed":
            predicted = planner.predict(repairs)
        else:
            plan = planner.best()
            predicted = planner.predict(*plan)
            self._take(plan.steps)
        tuning.actual_s, tuning.actual_core_hours, tuning.actual_gib_hours = actual
        tuning.predicted_s, tuning.predicted_core_hours, tuning.predicted_gib_hours = predicted
        tuning.actual_price, tuning.predicted_price = map(self._goal.price, (actual, predicted))
        tuning.noise = history.yardstick.noise
        newest, cured = history.kept.good[-1], {step.cures for step in tuning.steps}
        tuning.code_fixes = [*planner.in_code, *(fix for fix in newest.code_fixes if fix.summary not in cured)]
        tuning.notes += newest.other_fixes
        if planner.run.order_bound:
            tuning.notes.append(
                "Its partitioning and cores stay where they would change its results: it has a seeded rand() or "
                "sample(), or ids made from partitions."
            )

    def on_top_of(self, oldest: Sequence[Summary]) -> Tuning:
        barred = {*self._fixed, *([] if self._latest.manager == "local" else [knobs.MASTER])}
        given = {name: value for name, value in self.settings.items() if name in knobs.DEFAULTS and name not in barred}
        changed = {name: v for run in oldest for name, v in knobs.differences(run.settings, self.settings).items()}
        for name, value in changed.items():
            if name not in knobs.DEFAULTS or name in barred:
                continue
            if (value := value or knobs.DEFAULTS[name]) is None:
                self.tuning.notes.append(f"Leave out {name}, which the oldest run had.")
            else:
                self.tuning.settings[name] = value
        if flags := [flag for name, flag in self._latest.flags.items() if name in self.tuning.settings]:
            self.tuning.notes.append(
                f"If the job is submitted with {' or '.join(flags)}, that beats these settings. Drop it, or end the "
                "command's options with what --conf prints."
            )
        self.tuning.full_settings = dict(sorted((given | self.tuning.settings).items()))
        return self.tuning


def _platform(run: Summary) -> tuple[object, ...]:
    return run.manager, Settings({}, run.version).version, run.dynamic


def _overridden(runs: Sequence[Summary]) -> dict[str, str]:
    """A note for each setting that the job overrides. That holds until a run has another value."""
    notes = {}
    for name in {name for run in runs for name in run.overridden}:
        last = max(index for index, run in enumerate(runs) if name in run.overridden)
        value = runs[last].overridden[name]
        if all(knobs.amount(name, run.settings.get(name)) == knobs.amount(name, value) for run in runs[last + 1 :]):
            flag = runs[last].flags.get(name)
            culprit = f"The job's code, or a later {flag}," if flag else "The job's code"
            notes[name] = f"{culprit} overrides {name} with {value}, so tune leaves it alone."
    return dict(sorted(notes.items()))


def _ignored(runs: Sequence[Summary], goal: Goal, fixed: Mapping[str, str]) -> dict[str, str]:
    """Likewise for a setting that was proposed and had no effect, while others of that proposal did.

    Where the log lacks the submit command, that is the only sign of a value set as the session is built.
    """
    notes: dict[str, str] = {}
    goal = replace(goal, max_cores=None, max_heap=None)  # The user may have allowed these only now.
    changed = [i for i in range(1, len(runs)) if knobs.differences(runs[i - 1].settings, runs[i].settings)]
    for index in changed[-_CHANGES_RETRACED:]:
        before, after = runs[index - 1].settings, runs[index].settings
        proposed = _Next(runs[:index], goal, {**fixed, **notes}).settings
        made, missed = knobs.differences(before, after), knobs.differences(after, proposed)
        notes = {name: note for name, note in notes.items() if name not in made}
        if made.keys().isdisjoint(missed):
            for name in missed:
                notes[name] = (
                    f"{runs[index].id} had the proposed settings but for {name}: the job's code or command overrides "
                    "it, or it was left out. Tune leaves it alone."
                )
    return notes


def _on_the_latest(run: Summary) -> Iterator[str]:
    for trouble in run.troubles if run.status != "succeeded" else ():
        if not trouble.settings:
            yield f"The latest run failed, and tune has no setting for it. {trouble.summary}: {trouble.advice}."
    if run.status == "unfinished":
        yield f"{run.id} is unfinished or was killed, so its time does not count."
    if run.manager == "databricks":
        yield "On Databricks, cores and memory come with the cluster's nodes: `obsdk what-if --cores` prices others."
    elif run.settings and run.manager is None:
        yield "Its cores and heap stay, as the log names no cluster manager that tune knows."


def _on_the_evidence(history: History) -> Iterator[str]:
    yardstick, good = history.yardstick, history.kept.good
    if not good:
        yield "There is too little evidence to predict or to tune further: no run has succeeded."
    elif not any(run.curve for run in good):
        yield "There is too little evidence to predict or to tune further: the logs lack tasks or executors."
    elif not yardstick.pairs:
        yield f"There is too little evidence of the noise between like runs, so {yardstick.noise:.0%} is assumed."
    sizes = [size for run in history.runs if run.status == "succeeded" and (size := yardstick.size(run))]
    if sizes and max(sizes) > 1.1 * min(sizes):
        yield f"The input has varied {max(sizes) / min(sizes):.2g}-fold. Figures are for the largest of recent runs."


def _trials(runs: Sequence[Summary]) -> list[Trial]:
    return [
        Trial(
            settings=knobs.differences(runs[0].settings, run.settings),
            core_hours=run.cluster.core_hours if run.cluster else None,
            **run.model_dump(include={"id", "start_ms", "status", "seconds", "input"}),
        )
        for run in runs
    ]
