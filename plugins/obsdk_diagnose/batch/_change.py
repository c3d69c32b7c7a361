"""What a set of edits comes to, in whichever order they are given: time is taken off first, and the rest is divided."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from math import prod

import numpy as np

from obsdk import edits
from obsdk_diagnose.batch._workload import Stage


class Change:
    """How a replay differs from the run as it was."""

    def __init__(self, changes: Iterable[edits.Edit] = ()) -> None:
        self.shorter_gaps: Counter[str | None] = Counter()
        """Driver time removed before a stage, or under None after the last one."""
        self.cores: int | None = None
        self.no_losses = False
        self._removed: Counter[str] = Counter()
        self._dropped: set[str] = set()
        self._factors: dict[str, list[float]] = defaultdict(list)
        self._divisions: dict[str, list[edits.Repartition]] = defaultdict(list)
        for edit in changes:
            match edit:
                case edits.Shorten():
                    self._removed.update(edit.ns)
                case edits.Drop():
                    self._dropped.update(edit.span_ids)
                case edits.SpeedUp():
                    self._factors[edit.stage_span_id].append(edit.factor)
                case edits.Repartition():
                    self._divisions[edit.stage_span_id].append(edit)
                case edits.ShortenGap():
                    self.shorter_gaps[edit.stage_span_id] += edit.ns
                case edits.KeepExecutors():
                    self.no_losses = True
                case edits.Resize():
                    self.cores = min(edit.cores, self.cores or edit.cores)
        self._shortened = {*self._removed, *self._dropped}

    def divides(self, stage: Stage) -> bool:
        """One that waited for none of its tasks, as when it was cancelled, has no work to divide."""
        return stage.id in self._divisions and len(stage.abandoned) < len(stage.durations)

    def durations(self, stage: Stage) -> Sequence[int]:
        """Those of a stage's tasks or, if it `divides` the stage, of the new ones."""
        durations = [0] * len(stage.durations) if stage.id in self._dropped else stage.durations
        if self._shortened and not self._shortened.isdisjoint(stage.task_ids):
            durations = [
                0 if id in self._dropped else max(duration - self._removed.get(id, 0), 0)
                for id, duration in zip(stage.task_ids, durations, strict=True)
            ]
        if (factor := prod(sorted(self._factors.get(stage.id, ())))) != 1:
            durations = [int(duration / factor) for duration in durations]
        return self._divided(stage, durations, factor) if self.divides(stage) and any(durations) else durations

    def _divided(self, stage: Stage, durations: Sequence[int], factor: float) -> list[int]:
        # Of two divisions, the one that knows a task's overhead says more.
        division = max(self._divisions[stage.id], key=lambda one: (one.overhead_ns, one.tasks, sorted(one.apart)))
        overhead, apart = int(division.overhead_ns / factor), []
        if division.apart or stage.abandoned:
            # An attempt that nobody waited for, such as a speculative copy that lost, did none of the stage's work.
            tasks = enumerate(zip(stage.task_ids, durations, strict=True))
            awaited = {id: duration for task, (id, duration) in tasks if task not in stage.abandoned}
            apart = [awaited.pop(id) for id in division.apart if id in awaited]
            durations = list(awaited.values())
        work = max(int(np.sum(durations)) - len(durations) * overhead, 0)
        return apart + [work // division.tasks + overhead] * division.tasks
