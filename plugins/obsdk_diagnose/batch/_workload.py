"""What the replay is given: stages with their tasks' durations, the driver's gaps, and when slots were available."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from heapq import heapreplace
from itertools import accumulate, compress

import numpy as np

import obsdk
from obsdk_diagnose._held import Held

NEVER = 1 << 62
_HANDOFF_NS = 100_000_000
_CONTAINER_HANDOFF_NS = 5_000_000_000
_QUEUED_NS = 1_000_000_000


@dataclass(eq=False)
class Stage:
    id: str
    key: str | None
    name: str | None
    attempt: int | None
    status: str | None
    start: int
    end: int
    before: list["Stage"] = field(default_factory=list)
    after: list["Stage"] = field(default_factory=list)
    gap: int = 0
    """The driver's time between the last of `before` and this stage."""
    lead: int = 0
    tail: int = 0
    task_ids: list[str] = field(default_factory=list)
    launches: Sequence[int] = ()
    """When its tasks really started. The replay uses only their order."""
    durations: Sequence[int] = ()
    repeats: dict[int, tuple[int, int | None]] = field(default_factory=dict)
    """For a retry, the attempt that must end first; for a speculative copy, also how long after its launch."""
    abandoned: set[int] = field(default_factory=set)
    """Tasks that hold a slot, but that the stage does not wait for."""
    _waves: dict[int, tuple[obsdk.Array, list[int]]] = field(default_factory=dict)
    """What `waves` gave for its own durations, by the number of idle slots. Most replays repeat these."""

    def waves(self, durations: Sequence[int], free: list[int]) -> tuple[obsdk.Array, list[int]]:
        """When its tasks launch if they have these slots, a heap, to themselves; and when those are free again."""
        known = self._waves if durations is self.durations and not any(free) else {}
        if len(free) not in known:
            launches = [heapreplace(free, free[0] + duration) for duration in durations]
            known[len(free)] = np.array(launches, np.int64), free
        return known[len(free)]

    def shortened(self, removed_ns: obsdk.Array) -> tuple[obsdk.edits.Shorten]:
        """The edit that takes so much off each of its tasks."""
        has_some = removed_ns >= 1
        ids = compress(self.task_ids, has_some.tolist())
        amounts = np.minimum(removed_ns[has_some], NEVER).astype(int).tolist()
        return (obsdk.edits.Shorten(dict(zip(ids, amounts, strict=True))),)


@dataclass
class Pool:
    slots: int
    cores: int
    since: int
    until: int
    lost: bool
    stage: Stage
    """It becomes usable `delay` after this stage starts."""
    delay: int


class Workload:
    """One batch run. A stage's tasks, here and from `columns`, are in order of launch."""

    def __init__(self, app: obsdk.Application) -> None:
        self.app, self.tasks = app, app.timeline.tasks
        self.start, self.end = app.start_ns or 0, app.end_ns or 0
        spans = sorted(
            (s for s in app.timeline.of_kind("stage") if s.start_ns is not None), key=lambda s: s.start_ns or 0
        )
        self.stages = [
            Stage(s.id, s.key, s.name, s.attempt, s.status, self._within(s.start_ns), self._within(s.end_ns))
            for s in spans
        ]
        self.by_id = {stage.id: stage for stage in self.stages}
        self._link()
        self._load_tasks()
        self.pools = self._load_pools()
        self.sized = not (self.tasks.slots.ran & (self.tasks.slots.pool < 0)).any()
        """Whether the run recorded how many slots it had."""
        self.held = Held(app)
        changes = sorted([(p.since, p.cores) for p in self.pools] + [(p.until, -p.cores) for p in self.pools])
        self._usable_cores = max([1, *accumulate(change for _, change in changes)])

    def scale(self, cores: int | None) -> float:
        """The factor on its slots, for a cluster of so many cores. Executors of no use are the first to go."""
        return max(min(cores / self._usable_cores, 1), cores / max(self.held.peak, self._usable_cores)) if cores else 1

    @cached_property
    def taskless(self) -> list[tuple[int, int, str]]:
        """The stretches of the critical path that are the driver's, start-up, or missing from the log."""
        # Most unknown time is within tasks, and there is a row for each.
        has_holes = any(category == "unknown" and not ran for _, category, ran, _ in self.app.timeline.path)
        idle = ["driver", "startup", "unknown"] if has_holes else ["driver", "startup"]
        rows = self.app.rows("critical_path", "start_ns", "end_ns", "category", "span_id", category=idle)
        return sorted((start, end, category) for start, end, category, task in rows if not task and end - start >= 1e7)

    def slots_during(self, stage: Stage) -> int:
        times, levels = self._slot_levels
        moments = ((stage.start + stage.end) // 2, stage.launches[-1] if stage.launches else stage.end)
        return max(1, *(levels[bisect_right(times, moment)] for moment in moments))

    @cached_property
    def _slot_levels(self) -> tuple[list[int], list[int]]:
        pools = [pool for pool in self.pools if pool.since <= pool.until]
        changes = sorted([(p.since, p.slots) for p in pools] + [(p.until + 1, -p.slots) for p in pools])
        return [time for time, _ in changes], [0, *accumulate(change for _, change in changes)]

    def columns(self, stages: Iterable[Stage], *columns: obsdk.Array) -> Iterator[tuple[Stage, list[obsdk.Array]]]:
        """For each stage, its own tasks' part of each column."""
        for stage in stages:
            yield stage, [column[self.tasks.of_stage[stage.id]] for column in columns]

    def _within(self, time: int | None) -> int:
        return self.end if time is None else min(max(time, self.start), self.end)

    def _link(self) -> None:
        order = {stage: position for position, stage in enumerate(self.stages)}
        for source, target, _ in self.app.timeline.edges:
            cause, stage = self.by_id.get(source), self.by_id.get(target)
            # A cause ends first, which also rules out a cycle.
            if cause and stage and (cause.end, order[cause]) < (stage.end, order[stage]):
                stage.before.append(cause)
                cause.after.append(stage)
        for stage in self.stages:
            ready = max((cause.end for cause in stage.before), default=self.start)
            stage.start = max(stage.start, ready)  # Of a consumer that starts early, only the rest counts.
            stage.gap = stage.start - ready
            stage.tail = max(stage.end - stage.start, 0)

    def _held_until(self) -> obsdk.Array:
        """A task keeps its slot until the next launch there, if that was waiting for it."""
        tasks, slots, stage_end = self.tasks, self.tasks.slots, self.tasks.of_parent("end_ns")
        finish = np.minimum(np.where(tasks.ended, tasks.end_ns, np.maximum(tasks.start_ns, stage_end)), self.end)
        until = np.where(~tasks.ended & (stage_end == 0), self.end, finish)
        heir = np.flatnonzero(slots.freed_by >= 0)
        holder, ready = slots.freed_by[heir], tasks.of_parent("start_ns")[heir]
        patience = np.where(slots.pool[heir] < 0, _CONTAINER_HANDOFF_NS, _HANDOFF_NS)
        waiting = (ready > 0) & (ready <= finish[holder]) & (tasks.start_ns[heir] < finish[holder] + patience)
        until[holder[waiting]] = tasks.start_ns[heir[waiting]]
        return until

    def _load_tasks(self) -> None:
        tasks, until = self.tasks, self._held_until()
        usual, partitions, copies = tasks.succeeded & ~tasks.repeated, tasks["partition"], tasks["speculative"]
        for stage in self.stages:
            if (own := tasks.of_stage.get(stage.id)) is None:
                continue
            launches, last_end = np.maximum(tasks.start_ns[own], stage.start), int(until[own].max())
            stage.task_ids, stage.launches = tasks.id[own].tolist(), launches.data
            stage.durations = np.maximum(until[own] - launches, 0).data
            stage.tail = max(stage.end - last_end, 0)
            if not usual[own].all() or last_end > stage.end + _HANDOFF_NS:
                _note_repeats(stage, *(tasks.listed(column[own]) for column in (partitions, tasks.killed, copies)))
            if self.app.timeline.spans[stage.id].end_ns is None:
                stage.tail = 0

    def _first_launches(self) -> Iterator[tuple[obsdk.Process, int, Stage | None, int]]:
        """Each pool's process and size, with the stage and the time of its first launch."""
        tasks, slots = self.tasks, self.tasks.slots
        ran = np.flatnonzero(slots.ran)
        pools, firsts = np.unique(slots.pool[ran], return_index=True)
        used = dict(zip(pools.tolist(), ran[firsts].tolist(), strict=True))
        for pool, task in used.items():
            process = tasks.processes[pool] if pool >= 0 else obsdk.Process("")
            stage = self.by_id.get(tasks.parents[tasks.parent[task]].id)
            yield process, int(slots.size[task]), stage, int(tasks.start_ns[task])
        # An executor that ran nothing while tasks queued was not really available.
        ready = tasks.of_parent("start_ns")
        queued_until = tasks.start_ns[(ready > 0) & (tasks.start_ns > ready + _QUEUED_NS)].max(initial=0)
        for pool, process in enumerate(tasks.processes):
            if process.slots and pool not in used and (process.start_ns or -1) >= queued_until:
                yield process, process.slots, None, 0

    def _load_pools(self) -> list[Pool]:
        starts = sorted((stage for stage in self.stages if stage.launches), key=lambda stage: stage.start)
        pools = []
        for process, slots, stage, first_launch in self._first_launches():
            since, until, delay = process.start_ns or self.start, process.end_ns or NEVER, 0
            if stage and stage.launches and (since > stage.start or first_launch > stage.launches[0] + _HANDOFF_NS):
                delay = first_launch - stage.start  # A new executor is usable only from its first launch.
            elif (next_stage := bisect_left(starts, since, key=lambda stage: stage.start)) < len(starts):
                stage = starts[next_stage]
            if stage:
                cores = process.cores or slots
                pools.append(Pool(slots, cores, since, until, bool(process.lost), stage, max(delay, 0)))
        waited = {p.stage for p in pools if p.delay and p.stage.start + p.delay <= p.stage.launches[0]}
        busy_until = self.start
        for stage in starts:
            # Handing a stage's first task to an idle cluster takes a moment, or a wait for its data's host.
            if stage not in waited:
                lead = stage.launches[0] - stage.start
                stage.lead = lead if busy_until <= stage.start or lead < _HANDOFF_NS else 0
            busy_until = max(busy_until, stage.end)
        return pools


def _note_repeats(stage: Stage, partitions: list[int | None], killed: list[bool], copies: list[bool]) -> None:
    latest: dict[int | None, int] = {}
    awaited_until = stage.launches[0]
    for task, (partition, launch) in enumerate(zip(partitions, stage.launches, strict=True)):
        if partition is not None and (earlier := latest.get(partition)) is not None:
            stage.repeats[task] = earlier, launch - stage.launches[earlier] if copies[task] else None
        latest[partition] = task
        end = launch + stage.durations[task]
        if killed[task] or end > stage.end + _HANDOFF_NS:
            stage.abandoned.add(task)
        else:
            awaited_until = max(awaited_until, end)
    stage.tail = max(stage.end - awaited_until, 0)
    if len(stage.abandoned) == len(stage.launches):
        stage.tail = max(stage.end - stage.launches[0], 0)
