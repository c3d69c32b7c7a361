"""The best next step from the settings that are kept."""

import math
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from obsdk import counted, format_bytes, format_seconds
from obsdk_spark import Settings
from obsdk_tune import _knobs as knobs
from obsdk_tune._goal import LONGER
from obsdk_tune._history import History, position
from obsdk_tune._memory import Mark, smaller_heap
from obsdk_tune._summary import CodeFix, Summary
from obsdk_tune._tuning import Step
from obsdk_tune._yardstick import Usage

_SMALLEST_GAIN = 0.02
"""A part of a plan that gains less is left out."""
_FULL = 0.8
_MARGIN = 0.03
"""Kept clear of the limit on time, so that noise does not undo the plan."""
_USUAL_CONTAINER = 8 * knobs.GIB
"""YARN's default limit. Without the user's word, no container is made larger to save time."""
_USUAL_DISK, _FULLER_DISKS = 16 * knobs.GIB, 0.75
"""An executor is trusted with so much on disk. Past that, a step keeps this share of the executors."""


class Plan(NamedTuple):
    steps: tuple[Step, ...]
    cores: int


class Planner:
    def __init__(self, history: History, marks: Mapping[str, Mark], fixed: Collection[str], notes: list[str]) -> None:
        self._history, self._goal, self._marks, self._fixed, self._notes = history, history.goal, marks, fixed, notes
        self.now = history.yardstick.usage(history.kept.good)
        self.run = run = self._usual_run()
        assert run.cluster
        self._cluster = run.cluster
        self.in_code: list[CodeFix] = []
        """The moves that the job's own settings block."""

    def _usual_run(self) -> Summary:
        """The newest that took about the usual time on about the reference input."""
        yardstick = self._history.yardstick

        def oddness(run: Summary) -> float:
            ratio = yardstick.seconds(run, yardstick.reference) / self.now.seconds
            return max(abs(math.log(ratio)), yardstick.noise)

        runs = [run for run in self._history.kept.good if run.curve]
        return min(reversed(yardstick.comparable(runs)), key=oddness)

    def predict(self, steps: Sequence[Step], cores: int | None = None) -> Usage:
        run, cluster, cores = self.run, self._cluster, cores or self._cluster.cores
        points = run.curve[::-1]

        def at(figures: list[float]) -> float:  # Time is nearly linear in the inverse of the cores.
            return float(np.interp(1 / cores, [1 / point.cores for point in points], figures))

        plain_s, moved_s = at([p.seconds for p in points]), at([p.moved_s for p in points])
        share = sum(step.saving_s or 0 for step in steps) / (sum(move.saving_s or 0 for move in run.moves) or 1)
        settings = {name: value for step in steps for name, value in step.settings.items()}
        cured_s = max((t.saving_s or 0 for t in run.troubles if t.settings.keys() & settings), default=0)
        stretch = max(plain_s + (moved_s - plain_s) * share - cured_s, 0) / run.seconds
        core_s = float(np.interp(cores, [p.cores for p in run.curve], [p.core_s for p in run.curve]))
        core_s = core_s * stretch if stretch < 1 else core_s + cores * run.seconds * (stretch - 1)
        core_share = core_s / 3600 / cluster.core_hours
        memory = self._heap(settings) + cluster.outside_heap
        for name, value in cluster.steady_overhead.items():
            memory += knobs.number(name, settings.get(name, value)) - knobs.number(name, value)
        executor_cores = cores if run.manager == "local" else min(cores, cluster.executor_cores)
        memory_share = memory / (cluster.heap + cluster.outside_heap) * cluster.executor_cores / executor_cores
        now = self.now
        return Usage(now.seconds * stretch, now.core_hours * core_share, now.gib_hours * core_share * memory_share)

    def best(self) -> Plan:
        """With no step, where no gain exceeds the noise."""
        had = self._cluster.cores
        steps = list(self._moves())
        steps += self._heap_steps(steps)
        untried = tuple(step for step in steps if self._standing(step.settings) == "untried")
        sizes = {cores: self._standing(self._sized(cores), cores) for cores in self._sizes()}
        plans = [Plan(untried, had)]
        plans += [Plan(self._fit_for(untried, cores), cores) for cores in sizes if sizes[cores] == "untried"]
        plans += [Plan((step,), had) for step in steps if self._standing(step.settings) == "suspect"]
        plans += [Plan((), cores) for cores in sizes if sizes[cores] == "suspect"]
        eligible = [plan for plan in plans if self._is_worth_a_run(plan)]
        if (longest_s := self._outgrown_limit()) is not None:
            eligible = [plan for plan in plans if self.predict(*plan).seconds <= longest_s] or eligible
        if not eligible:
            return self._more_cores([cores for cores in sizes if sizes[cores] == "untried"])
        enough = max(self._gain(*plan) for plan in eligible) - _SMALLEST_GAIN
        plan = min((plan for plan in eligible if self._gain(*plan) >= enough), key=lambda plan: abs(plan.cores - had))
        if plan.cores == had:
            return plan
        resize = Step(settings=self._sized(plan.cores), why=f"{counted(plan.cores, 'core')} in place of {had:,}")
        return Plan((*plan.steps, resize), plan.cores)

    def _more_cores(self, sizes: Sequence[int]) -> Plan:
        """Spark cuts some work by the cores that it has, and a log need not show that it could cut finer."""
        run, had = self.run, self._cluster.cores
        cores = max((cores for cores in sizes if cores <= 2 * had), default=had)
        was_full = self._cluster.busy_core_s >= _FULL * had * run.working_s
        could_save = run.working_s / run.seconds * (1 - had / cores)
        if self._goal.name == "time" and was_full and could_save > 2 * self._history.yardstick.noise:
            why = f"{counted(cores, 'core')} in place of {had:,}, which were all busy; only a run can price that"
            return Plan((Step(settings=self._sized(cores), why=why),), cores)
        return Plan((), had)

    def _outgrown_limit(self) -> float | None:
        """The longest that a run may take, if the input has outgrown a cut that once cost little time."""
        uncut_s = self.predict((), max(self._history.most_cores, self._cluster.cores)).seconds
        limit_s = uncut_s * (1 + LONGER)
        # A run on that many cores and about this input knows better than the replay.
        uncut = [run for run in self._history.runs if run.cluster and run.cluster.cores >= self._history.most_cores]
        outgrown = self.now.seconds > limit_s * (1 + LONGER) and not any(map(self._history.yardstick.is_near, uncut))
        return limit_s * (1 - _MARGIN) if self._goal.name == "cost" and outgrown else None

    def _gain(self, steps: Sequence[Step], cores: int | None = None) -> float:
        return 1 - self._goal.score(self.predict(steps, cores)) / self._goal.score(self.now)

    def _is_worth_a_run(self, plan: Plan) -> bool:
        longest_s = max(self._history.longest_s * (1 - _MARGIN), self.now.seconds * 1.001)
        if self.run.interactive:  # Time in which nobody waited for it must not hide slower answers.
            longest_s = min(longest_s, self.now.seconds * (1 + LONGER * self.run.working_s / self.run.seconds))
        gain, seconds = self._gain(*plan), self.predict(*plan).seconds
        if gain < LONGER:  # Time that was won is not given back for little.
            longest_s = min(longest_s, self.now.seconds * (1 + LONGER))
        if self._goal.name == "cost" and seconds > longest_s:
            return False
        return gain > self._history.yardstick.noise or (gain > -1e-9 and any(self._is_trial(s) for s in plan.steps))

    def _is_trial(self, step: Step) -> bool:
        return step.saving_s is None and self.run.heap_setting not in step.settings

    def _heap(self, settings: Mapping[str, str]) -> float:
        name = self.run.heap_setting
        return knobs.number(name, settings[name]) if name in settings else self._cluster.heap

    def _standing(self, settings: Mapping[str, str], cores: int = 0) -> str:
        now = position({name: self.run.settings.get(name) for name in settings}, self._cluster.cores)
        return self._history.standing(now, position(settings, cores))

    def _moves(self) -> Iterator[Step]:
        taken: set[str] = set()
        for move in self.run.moves:
            why = move.why if move.saving_s else f"{move.why}; only a run can price that"
            steps = [Step(settings=one, why=why, saving_s=move.saving_s, cures=move.why) for one in move.alternatives]
            steps = [step for step in steps if self._is_trial(step) or self._gain([step]) >= _SMALLEST_GAIN]
            step = next((step for step in steps if taken.isdisjoint(step.settings) and self._may(step)), None)
            if step:
                taken.update(step.settings)
                yield step
            elif blocked := next((step for step in steps if step.settings.keys() & self._fixed), None):
                text = "have the job set " + " and ".join(f"{name}={value}" for name, value in blocked.settings.items())
                self.in_code.append(CodeFix(kind="overridden", summary=move.why, text=text, saving_s=move.saving_s))

    def _may(self, step: Step) -> bool:
        settings = step.settings
        if settings.keys() & {*self._fixed, *self.run.order_bound} or self._standing(settings) == "barred":
            return False
        if any(not mark.is_met_by(settings[name]) for name, mark in self._marks.items() if name in settings):
            return False
        if settings.keys() & knobs.BROADCAST and self._marks.keys() & {*knobs.HEAPS, *knobs.BROADCAST}:
            return False
        if (heap := self._heap(settings)) > self._largest_heap:
            if (step.saving_s or 0) > self._history.yardstick.noise * self.run.seconds:
                self._notes.append(
                    f"{step.why}: a heap of {format_bytes(heap)} would save {format_seconds(step.saving_s or 0)}. "
                    "Allow it with --max-memory, if the machines have room."
                )
            return False
        return True

    @property
    def _largest_heap(self) -> float:
        had = max(run.cluster.heap for run in self._history.runs if run.cluster and run.status == "succeeded")
        # A standalone worker that is too small for an executor leaves the job waiting for ever.
        pays_for_itself = self._goal.name == "cost" and self.run.manager in ("local", "yarn", "kubernetes")
        usual = (_USUAL_CONTAINER - self._cluster.outside_heap) / 1.1 if pays_for_itself else 0
        return max(self._goal.max_heap or usual, had)

    def _heap_steps(self, moves: Sequence[Step]) -> list[Step]:
        name = self.run.heap_setting
        memory_counts = self._goal.name == "cost" and self._goal.gib_hour_price != 0
        # A broadcast needs room that these runs have not shown.
        needed = any(step.settings.keys() & {name, *knobs.BROADCAST} for step in moves)
        if not memory_counts or needed or name in self._fixed:
            return []
        return list(smaller_heap(self._history, self._marks.get(name), self._notes))

    def _fit_for(self, steps: tuple[Step, ...], cores: int) -> tuple[Step, ...]:
        """A heap is not cut while it gets more tasks, or a larger part of a cache."""
        caches = self.run.memory and self.run.memory.caches
        crowded = cores > self._cluster.cores if self.run.manager == "local" else caches
        return tuple(step for step in steps if not (crowded and self._heap(step.settings) < self._cluster.heap))

    def _sized(self, cores: int) -> dict[str, str]:
        settings = Settings(self.run.settings, self.run.version).for_cores(cores, self._cluster.executor_cores)
        return {name: settings[name] for name in knobs.differences(self.run.settings, self.run.settings | settings)}

    def _fewest_cores(self) -> float:
        """Fewer executors also have less memory for a cache, and less disk for shuffles, which no replay shows."""
        run, cluster = self.run, self._cluster
        if run.needs_its_size:
            return cluster.cores
        fewest = cluster.cores / 2 if run.memory and run.memory.caches else run.curve[0].cores
        for_disk = min(cluster.disk_bytes / _USUAL_DISK * cluster.executor_cores, cluster.cores * _FULLER_DISKS)
        return fewest if run.manager == "local" else max(fewest, for_disk)

    def _sizes(self) -> Iterator[int]:
        run, cluster, history = self.run, self._cluster, self._history
        if run.manager == "databricks" or not history.yardstick.is_near(run):
            return
        most = max(self._goal.max_cores or 0, *(one.cluster.cores for one in history.runs if one.cluster))
        if self._goal.name == "cost":
            most = max(most, history.most_cores)
        if workers := re.fullmatch(r"local-cluster\[(\d+), *(\d+),.*", run.settings.get(knobs.MASTER, "")):
            most = min(most, int(workers[1]) * int(workers[2]))
        if cluster.asked > cluster.cores or (run.manager == "local" and run.heap_setting in self._marks):
            most = min(most, cluster.cores)
        for cores in range(math.ceil(self._fewest_cores()), min(most, run.curve[-1].cores) + 1):
            whole = run.manager == "local" or cores < cluster.executor_cores or cores % cluster.executor_cores == 0
            settings = self._sized(cores) if whole and cores != cluster.cores else {}
            if settings and settings.keys().isdisjoint({*self._fixed, *run.order_bound}):
                yield cores
