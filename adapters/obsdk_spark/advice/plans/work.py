"""What the detectors share: the plan, each stage's totals, and the way from a suspect to a priced cause."""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

import obsdk
from obsdk import Step, edits
from obsdk_spark.advice.context import Run

NEARLY_ALL = 0.99
_MOST_SIMULATED = 3


class Range(NamedTuple):
    """The fractions of some time that a fix would remove."""

    least: float
    likely: float
    most: float

    def less(self, cost: float) -> "Range":
        """With a fraction that the fix adds again, known to within a factor of three."""
        return Range(*(max(kept - cost * doubt, 0) for kept, doubt in zip(self, (3, 1, 1 / 3), strict=True)))


ALL, PERHAPS = Range(1, 1, 1), Range(0, 0, 1)
Cut = tuple[Mapping[str, float], Range]
"""Shares of stages' work, by their span ids, and how much of them would go."""


class PlanCause(obsdk.Cause):
    """One that explains others in any of its stages."""

    _stages: frozenset[str] = frozenset()

    def covers(self, other: obsdk.Cause) -> bool:
        return other.span_id in self._stages


@dataclass
class Suspect:
    """A cause at one operator. Those of a class with the same key have one fix, and become one finding."""

    cause: PlanCause
    step: Step
    cuts: Sequence[Cut] = ()
    key: Hashable = None
    other_edits: list[edits.Edit] = field(default_factory=list)
    driver_ns: float = 0
    """What those take off the driver's time."""


class Totals(NamedTuple):
    """Of a stage's tasks that succeeded."""

    tasks: int = 0
    work_ns: int = 0
    cpu_ns: int = 0
    input_rows: int = 0
    input_bytes: int = 0
    shuffled_rows: int = 0
    output_rows: int = 0


class Work:
    def __init__(self, app: obsdk.Application) -> None:
        self.app, self.plan, self.run = app, obsdk.Plan.of(app), Run.of(app)
        self.spans, self.tasks, self._path_ns = app.timeline.spans, app.timeline.tasks, app.timeline.path_ns
        self.stages = sorted((s for s in app.timeline.of_kind("stage") if s.start_ns), key=lambda s: s.start_ns or 0)
        self._by_role: dict[str, list[Step]] = defaultdict(list)
        for step in self.plan.steps.values():
            if step.stages:
                self._by_role[step.role].append(step)

    def ran(self, *roles: str) -> list[Step]:
        return [step for role in roles for step in self._by_role[role]]

    @cached_property
    def totals(self) -> dict[str | None, Totals]:
        tasks, names = self.tasks, ("cpu_ns", "input_rows", "input_bytes", "shuffle_read_rows", "output_rows")
        sums = [
            tasks.by_parent(c, tasks.succeeded) for c in (tasks.succeeded, tasks.work_ns, *(tasks[n] for n in names))
        ]
        known = {
            span.id: Totals(*(n or 0 for n in row)) for span, *row in zip(tasks.parents, *sums, strict=True) if row[0]
        }
        return defaultdict(Totals, known)

    @cached_property
    def reading(self) -> obsdk.Array:
        """Each task's partition, time at work, and bytes read as input and from a shuffle."""
        tasks = self.tasks
        read = tasks.sum_of("input_bytes"), tasks.sum_of("shuffle_read_bytes")
        return np.column_stack([tasks["partition"], tasks.work_ns, *read])

    @cached_property
    def of_query(self) -> dict[str | None, list[Step]]:
        steps = defaultdict(list)
        for step in self.plan.steps.values():
            steps[step.query_id].append(step)
        return steps

    def stage_from(self, time_ns: int | None) -> int:
        """The position in `stages` of the first to start at or after a time."""
        return bisect_left(self.stages, time_ns or 0, key=lambda stage: stage.start_ns or 0)

    def api(self, stage: str) -> str:
        """The method of Spark's that the program called."""
        return str(self.run.attributes(stage).get("spark.stage.api", ""))

    def python_start_ns(self, step: Step) -> float:
        measures = self.plan.measures[step.id]
        return sum(measures.get(f"time to {verb} Python workers", 0) for verb in ("start", "initialize"))

    def own_tasks(self, stage: str | None) -> obsdk.Array:
        return self.tasks.of_stage.get(stage or "", np.empty(0, int))

    def width(self, stage: str | None) -> float:
        """How many of a stage's tasks were at work, on average."""
        own = self.own_tasks(stage)
        length = self.tasks.end_ns[own].max(initial=0) - self.tasks.start_ns[own].min(initial=1 << 62)
        return max(float(self.tasks.wall_ns[own].sum() / max(length, 1)), 1)

    def task_ns(self, part: Mapping[str, float]) -> float:
        return sum(share * self.totals[stage].work_ns for stage, share in part.items())

    def is_dear(self, stages: Iterable[str], driver_ns: float = 0) -> bool:
        """Whether removing these stages altogether could be worth a finding."""
        return sum(self._path_ns[stage] for stage in set(stages)) + driver_ns >= self.app.worthwhile_s * 1e9

    def causes(self, suspects: Iterable[Suspect]) -> Iterator[obsdk.Cause]:
        """For each of the dearest groups, its worst suspect's cause with the edits of all."""
        groups: dict[tuple[type, Hashable], list[Suspect]] = defaultdict(list)
        for one in suspects:
            groups[type(one.cause), one.key or (one.step.label, one.step.source)].append(one)
        simulated: Counter[type] = Counter()
        for group in sorted(groups.values(), key=lambda group: -sum(map(self._promise, group))):
            worst = max(group, key=self._promise)
            cuts = [cut for one in group for cut in one.cuts]
            stages = frozenset(stage for part, _ in cuts for stage in part)
            if simulated[type(worst.cause)] < _MOST_SIMULATED and self.is_dear(stages, sum(s.driver_ns for s in group)):
                simulated[type(worst.cause)] += 1
                others = [edit for one in group for edit in one.other_edits]
                least, likely, most = ((self._shorten(cuts, end), *others) for end in range(3))
                yield replace(
                    worst.cause,
                    span_id=worst.cause.span_id or worst.step.main_stage,
                    operator=worst.step.operator,
                    source=worst.step.source,
                    edits=most if worst.cause.figure == "bound" else likely,
                    least_edits=least,
                    most_edits=most,
                    _stages=stages,
                )

    def _promise(self, one: Suspect) -> float:
        on_path = (self._path_ns[s] * share * cut.most for part, cut in one.cuts for s, share in part.items())
        return one.driver_ns + sum(on_path)

    def _shorten(self, cuts: list[Cut], end: int) -> edits.Shorten:
        gone: dict[str, float] = defaultdict(float)
        for part, fractions in cuts:
            for stage, share in part.items():
                gone[stage] += share * fractions[end]
        removed: dict[str, int] = {}
        for stage, share in gone.items():
            own = self.own_tasks(stage)
            # A stage that goes altogether takes the launching and unpacking of its tasks with it.
            ns = self.tasks.wall_ns[own] if share > NEARLY_ALL else np.nan_to_num(self.tasks.work_ns[own]) * share
            removed.update(zip(self.tasks.id[own].tolist(), ns.astype(int).tolist(), strict=True))
        return edits.Shorten(removed)
