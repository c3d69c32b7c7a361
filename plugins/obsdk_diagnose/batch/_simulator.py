"""The batch simulator: a scheduler that computes every launch from durations, gaps and available slots."""

from array import array
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from heapq import heappop, heappush, heapreplace
from operator import add

import numpy as np

from obsdk import edits
from obsdk_diagnose.batch._change import Change
from obsdk_diagnose.batch._sharing import Delay, Sharing, shares_machines
from obsdk_diagnose.batch._workload import NEVER, Pool, Stage, Workload

_WORTH_CUTTING_NS = 500_000_000
_MANY_WAVES = 3
_WORTH_AN_ARRAY = 100


class BatchSimulator:
    """Savings are measured against the replay of the run as it was, so that the replay's own error cancels."""

    def __init__(self, workload: Workload) -> None:
        self.workload = workload
        self._unchanged = Replay(workload, Change())
        self._unchanged_end = self._unchanged.run()
        self.most_tasks: Callable[[str], int] = lambda _: 0
        self._latest: tuple[Sequence[edits.Edit], int, Delay] = (), 0, Delay()

    @cached_property
    def sharing(self) -> Sharing | None:
        schedule = self._unchanged.schedule
        return Sharing(self.workload, schedule) if schedule and shares_machines(self.workload) else None

    @property
    def error(self) -> float:
        """How far the replay of the unchanged run is from the run, as a share of it. A small one proves nothing."""
        return abs(self._unchanged_end - self.workload.end) / max(self.workload.end - self.workload.start, 1)

    def saving_s(self, changes: Sequence[edits.Edit]) -> float:
        saving, delay = self._replayed(changes)
        return (saving - delay.likely) / 1e9

    def range_s(self, changes: Sequence[edits.Edit]) -> tuple[float, float]:
        saving, delay = self._replayed(changes)
        return (saving - max(0, *delay)) / 1e9, (saving - min(0, *delay)) / 1e9

    def _replayed(self, changes: Sequence[edits.Edit]) -> tuple[int, Delay]:
        """One replay serves a price and its range."""
        if tuple(changes) != self._latest[0]:
            replay = Replay(self.workload, change := Change([*changes, *self._recut(changes)]))
            saving = self._unchanged_end - replay.run()
            # A stage that had the same slots to itself in both replays has the same company in both.
            undisturbed = {stage for stage, _ in replay.alone & self._unchanged.alone}
            changed = {stage: tasks for stage, tasks in replay.schedule.items() if stage not in undisturbed}
            delay = self.sharing.delay(changed, change) if saving and changed and self.sharing else Delay()
            self._latest = tuple(changes), saving, delay
        return self._latest[1:]

    def _recut(self, changes: Sequence[edits.Edit]) -> Iterator[edits.Repartition]:
        """The stages that the engine would spread over further cores. An uneven one may have a key that will not."""
        scale = self.workload.scale(Change(edit for edit in changes if isinstance(edit, edits.Resize)).cores)
        for stage in self.workload.stages if scale > 1 else ():
            slots = round(self.workload.slots_during(stage) * scale)
            tasks = len(stage.durations)
            if not 0 < tasks <= slots:
                continue
            long_and_even = _WORTH_CUTTING_NS <= max(stage.durations) <= 1.5 * sum(stage.durations) / tasks
            if long_and_even and (count := min(self.most_tasks(stage.id), slots)) >= tasks:
                yield edits.Repartition(stage.id, count)


class _Running:
    """A stage that has tasks left to launch."""

    def __init__(self, stage: Stage, durations: Sequence[int], is_divided: bool) -> None:
        self.stage, self.durations = stage, durations
        self.order = stage.launches if len(durations) == len(stage.launches) else [stage.launches[0]] * len(durations)
        self.repeats, self.abandoned = ({}, set()) if is_divided else (stage.repeats, stage.abandoned)
        self.launched = array("q")

    def earliest(self, task: int) -> int:
        earlier, delay = self.repeats[task]
        return self.launched[earlier] + min(self.durations[earlier], NEVER if delay is None else delay)

    def end(self) -> int:
        ends = map(add, self.launched, self.durations)
        if self.abandoned:
            return max((end for task, end in enumerate(ends) if task not in self.abandoned), default=self.launched[0])
        return int(np.add(self.launched, self.durations).max() if len(self.launched) > _WORTH_AN_ARRAY else max(ends))


class Replay:
    """One run of the scheduler. `Change` decides how long a task takes, and `_launch` when it starts."""

    def __init__(self, workload: Workload, change: Change) -> None:
        self._workload, self._change = workload, change
        self.starts: dict[Stage, int] = {}
        self.ends: dict[Stage, int] = {}
        self.schedule: dict[Stage, tuple[Sequence[int], Sequence[int]]] = {}
        self.alone: set[tuple[Stage, int]] = set()
        """The stages that kept their tasks and had an idle cluster to themselves, each with its number of slots."""
        self._unmet = {stage: len(stage.before) for stage in workload.stages}
        self._position = {stage: position for position, stage in enumerate(workload.stages)}
        self._slots: list[tuple[int, int]] = []  # When each is next free, and when its executor really left.
        self._coming: list[tuple[int, int, _Running]] = []
        self._active: list[tuple[int, int, _Running]] = []
        self._arrivals: dict[Stage, list[tuple[Pool, int]]] = defaultdict(list)
        factor = workload.scale(change.cores)
        total = given = 0
        for pool in sorted(workload.pools, key=lambda pool: pool.since):
            total += pool.slots
            slots = max(round(total * factor), 1) - given
            given += slots
            self._arrivals[pool.stage].append((pool, slots))

    def run(self) -> int:
        """When the application would end."""
        workload, coming, active, slots = self._workload, self._coming, self._active, self._slots
        self._submit([stage for stage in workload.stages if not stage.before])
        now = workload.start
        while coming or active:
            if not slots:  # Every executor has left, yet these tasks did run somewhere.
                slots.append((now, NEVER))
            now = max(now, slots[0][0], now if active else coming[0][0])
            while coming and coming[0][0] <= now:
                _, position, running = heappop(coming)
                heappush(active, (running.order[0], position, running))
            # Stages that compete keep the order in which their tasks really ran, which covers FIFO and FAIR alike.
            _, position, running = heappop(active)
            if coming or active or not self._is_plain(running):
                now = self._launch(running, now, coming[0][0] if coming else NEVER, active[0][0] if active else NEVER)
            else:
                now = self._launch_all(running, now)
            if (launched := len(running.launched)) < len(running.durations):
                heappush(active, (running.order[launched], position, running))
            else:
                self.schedule[running.stage] = running.launched, running.durations
                self._submit(self._finish(running.stage, running.end()))
        last_end = max((stage.end for stage in workload.stages), default=workload.start)
        closing = max(workload.end - last_end - self._change.shorter_gaps[None], 0)
        return max(self.ends.values(), default=workload.start) + closing

    def _launch(self, running: _Running, now: int, next_arrival: int, rival_order: int) -> int:
        """Launch a stage's tasks until another stage has a claim to the next slot."""
        slots, launched, order, repeats = self._slots, running.launched, running.order, running.repeats
        for task in range(len(launched), len(order)):
            free, until = slots[0]
            if order[task] > until:
                heappop(slots)
                now = now if slots else max(now, free)
                break
            if free >= next_arrival or order[task] > rival_order:
                break
            if free > now:
                now = free
            launch = max(now, running.earliest(task)) if task in repeats else now
            if launch >= next_arrival:  # A retry keeps no slot for itself while the attempt before it runs.
                return next_arrival
            launched.append(launch)
            heapreplace(slots, (launch + running.durations[task], until))
        return now

    def _is_plain(self, running: _Running) -> bool:
        """Whether a new stage has many waves of tasks that each run once, on slots that all stay equally long."""
        if running.launched or running.repeats or running.abandoned:
            return False
        has_waves = len(running.durations) > _MANY_WAVES * len(self._slots)
        return has_waves and all(running.order[-1] <= until == self._slots[0][1] for _, until in self._slots)

    def _launch_all(self, running: _Running, now: int) -> int:
        """As `_launch` for a plain stage with no rival, and several times as fast."""
        free, until = [max(time - now, 0) for time, _ in self._slots], self._slots[0][1]
        if running.durations is running.stage.durations and not any(free):
            self.alone.add((running.stage, len(free)))
        offsets, free = running.stage.waves(running.durations, free)
        running.launched.frombytes((offsets + now).tobytes())
        self._slots[:] = [(now + time, until) for time in free]
        return running.launched[-1]

    def _submit(self, stages: list[Stage]) -> None:
        while stages:
            stage = stages.pop()
            ready = max((self.ends[cause] for cause in stage.before), default=self._workload.start)
            start = self.starts[stage] = ready + max(stage.gap - self._change.shorter_gaps[stage.id], 0)
            for pool, count in self._arrivals.get(stage, ()):
                for _ in range(count):
                    heappush(
                        self._slots, (start + pool.delay, NEVER if pool.lost and self._change.no_losses else pool.until)
                    )
            durations = self._change.durations(stage)
            if any(durations):
                running = _Running(stage, durations, self._change.divides(stage))
                heappush(self._coming, (start + stage.lead, self._position[stage], running))
            else:  # A stage whose tasks have all gone is not handed out or wound up either.
                stages += self._finish(stage, start - stage.tail if any(stage.durations) else start + stage.lead)

    def _finish(self, stage: Stage, last_task_end: int) -> list[Stage]:
        """End a stage, and give those that waited only for it."""
        self.ends[stage] = last_task_end + stage.tail
        for waiting in stage.after:
            self._unmet[waiting] -= 1
        return [waiting for waiting in stage.after if not self._unmet[waiting]]
