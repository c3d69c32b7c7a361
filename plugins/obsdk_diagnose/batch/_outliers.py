"""Tasks that took far longer than their peers: skew where they had more data, and stragglers where they did not."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from statistics import median_low
from typing import Any

import numpy as np

import obsdk
from obsdk import edits, kinds
from obsdk_diagnose.batch._candidates import Candidate
from obsdk_diagnose.batch._totals import Totals, read
from obsdk_diagnose.batch._workload import NEVER, Stage, Workload

_NOTICEABLE_NS = 200_000_000
_FEW_ROWS = 10_000
# The most that a cold JVM is taken to add to a task, where nothing says how much it did.
_COLD_NS = 10_000_000_000


@dataclass
class _Peers:
    """A stage's ordinary tasks, as columns with NaN for what the run did not record."""

    position: obsdk.Array
    """Among all the stage's tasks."""
    partition: obsdk.Array
    process: obsdk.Array
    slots: obsdk.Array
    wall: obsdk.Array
    net: obsdk.Array
    """Without GC and shuffle wait, which have findings of their own."""
    rows: obsdk.Array
    bytes: obsdk.Array
    rows_out: obsdk.Array
    input_bytes: obsdk.Array
    spilled: obsdk.Array
    cold: obsdk.Array

    @classmethod
    def of(cls, workload: Workload, stages: list[Stage]) -> Iterator[tuple[Stage, "_Peers"]]:
        tasks = workload.tasks
        columns = (
            *(tasks["partition"], tasks.process, tasks.of_process("slots")),
            *(tasks.wall_ns, tasks.wall_ns - tasks.sum_of("gc_ns", "shuffle_wait_ns")),
            *(read(tasks, "rows"), read(tasks, "bytes"), np.fmax(tasks["shuffle_write_rows"], tasks["output_rows"])),
            *(tasks["input_bytes"], tasks["spill_disk_bytes"], _cold(tasks)),
        )
        for stage, (ordinary, *own) in workload.columns(stages, tasks.ordinary, *columns):
            yield stage, cls(np.flatnonzero(ordinary), *(column[ordinary] for column in own))

    def __len__(self) -> int:
        return len(self.position)

    @cached_property
    def load(self) -> obsdk.Array:
        """How many times the median's data each task had. A handful of rows or bytes counts for nothing."""
        units = ((self.rows, 10), (self.bytes, 1 << 16), (self.rows_out, _FEW_ROWS))
        return np.asarray(np.max([np.fmax(data, 0) / max(_median(data), few) for data, few in units], axis=0))

    @cached_property
    def heavy(self) -> obsdk.Array:
        """Whether each task was slow because it had too much data."""
        usual = _median(self.wall)
        # The data must be able to explain the time: twice the rows do not make a task twenty times as slow.
        explains = (self.load >= self.wall / max(usual, 1) / 4) | (self.load >= 4)
        is_only_cold = self.cold & ~(self.rows >= _FEW_ROWS) & ~(self.bytes >= 1 << 20)
        return np.asarray((self.wall >= 1.5 * usual) & (self.load >= 2) & explains & ~is_only_cold)


def find(workload: Workload, totals: dict[Stage, Totals]) -> tuple[list[Candidate], obsdk.Array]:
    """The causes, and whether each of the run's tasks holds too much data."""
    uneven = [
        stage
        for stage, t in totals.items()
        if t.tasks > 1 and t.longest > max(1.5 * t.median, t.median + _NOTICEABLE_NS, workload.app.seconds * 1e5)
    ]
    found, heavy = [], np.zeros(len(workload.tasks), bool)
    for stage, peers in _Peers.of(workload, uneven) if uneven else ():
        heavy[workload.tasks.of_stage[stage.id][peers.position]] = peers.heavy
        if cause := _skew(workload, stage, peers) if peers.heavy.any() else _straggler(workload, stage, peers):
            found.append(Candidate.of(workload, stage, cause))
    return found, heavy


def unexplained(workload: Workload, totals: dict[Stage, Totals], explained: list[Candidate]) -> Iterator[Candidate]:
    """Tasks that hold a stage up where the log does not say why, as for one that is still running."""
    known = {cause.stage for cause in explained if cause.local_s >= workload.app.worthwhile_s / 5}
    stages = [s for s, t in totals.items() if s not in known and np.max(s.durations) > 2 * t.median + _NOTICEABLE_NS]
    tasks = workload.tasks
    running = ~tasks.settled & ~tasks.ended & (tasks.of_parent("end_ns") == 0)
    counted = (tasks.succeeded | (running & (not workload.app.ended))) & (tasks["warm_up"] != 1)
    excused = tasks.sum_of("gc_ns", "shuffle_wait_ns") + _cold(tasks) * _COLD_NS
    columns = (counted, excused, tasks["partition"], running)
    for stage, (counts, excused_ns, partitions, is_running) in workload.columns(stages, *columns):
        usual = totals[stage].median
        excess = counts * np.maximum(stage.durations - excused_ns - 2 * usual, 0)
        if not _are_few(excess > 0):
            continue
        worst = int(excess.argmax())
        cause = kinds.UnevenTasks(
            partition=_known(partitions[worst]),
            task_s=stage.durations[worst] / 1e9,
            median_task_s=usual / 1e9,
            running=bool(is_running[worst]),
            edits=stage.shortened(excess),
            figure="sign",
        )
        yield Candidate.of(workload, stage, cause)


def _skew(workload: Workload, stage: Stage, peers: _Peers) -> kinds.HeavyTasks:
    worst, slots = (peers.wall * peers.heavy).argmax(), workload.slots_during(stage)
    # Evened out, the stage takes its work over its slots. Taking the longest task down to the median would lose work.
    count = len(peers) if len(peers) <= slots else -(-len(peers) // slots) * slots
    others = np.delete(np.array(stage.task_ids, object), peers.position).tolist()
    size = _known(peers.bytes[worst])
    return kinds.HeavyTasks(
        partition=_known(peers.partition[worst]),
        task_s=int(peers.wall[worst]) / 1e9,
        median_task_s=_median(peers.wall) / 1e9,
        rows=_known(peers.rows[worst]),
        median_rows=_median(peers.rows),
        bytes=size,
        median_bytes=_median(peers.bytes),
        rows_written=_known(peers.rows_out[worst]),
        median_rows_written=_median(peers.rows_out),
        spilled_bytes=_known(peers.spilled[worst]),
        heavy_tasks=int(peers.heavy.sum()),
        tasks=len(peers),
        from_input=not size or bool(peers.input_bytes[worst] * 2 > size),
        sets_floor=bool(peers.wall[worst] * slots >= peers.wall.sum()),
        edits=(edits.Repartition(stage.id, count, apart=others),),
    )


def _straggler(workload: Workload, stage: Stage, peers: _Peers) -> kinds.SlowTasks | None:
    known = workload.tasks.processes
    processes = {at: known[at] if at >= 0 else obsdk.Process("") for at in set(peers.process.tolist())}
    expected = _expected_ns(peers)
    excess, slowness = peers.net - expected, peers.net / np.maximum(expected, 1)
    hosts = {at: process.host and f"host {process.host}" for at, process in processes.items()}
    names = {at: process.name for at, process in processes.items()}
    if found := _slow_place(peers, slowness, hosts) or _slow_place(peers, slowness, names):
        place, slow = found[0], found[1] & (excess > 0)
    else:
        place, slow = None, (excess > _NOTICEABLE_NS) & (excess > expected)
        # With no record of their data, a slow task may just have had more to do.
        if not _are_few(slow) or np.isnan([peers.rows, peers.bytes]).all():
            return None
    worst = (excess * slow).argmax()
    process, removed = processes[peers.process[worst]], np.zeros(len(stage.durations))
    removed[peers.position] = excess * slow
    return kinds.SlowTasks(
        partition=_known(peers.partition[worst]),
        process=process.name or process.id or None,
        host=process.host,
        slow_place=place,
        slow_tasks=int(slow.sum()),
        tasks=len(peers),
        task_s=int(peers.wall[worst]) / 1e9,
        usual_s=int(expected[worst]) / 1e9,
        load=float(peers.load[worst]),
        input_recorded=bool(peers.rows[worst] > 0 or peers.bytes[worst] > 0),
        edits=stage.shortened(removed),
    )


def _expected_ns(peers: _Peers) -> obsdk.Array:
    """A task is measured against its like: the first in a slot also pay for code generation, or for a cold JVM."""
    expected, first = np.full(len(peers), _median(peers.net)), np.zeros(len(peers), bool)
    for own in _groups(peers.process.tolist()).values():
        first[own[: max(peers.slots[own[0]], 1)]] = True
        # Executors that joined at different times are not equally cold, so each is its own yardstick too.
        if len(cold := own[peers.cold[own]]):
            expected[cold] = np.maximum(expected[cold], _median(peers.net[cold]))
    first &= ~peers.cold
    has_no_like = first.sum() == 1 and len(peers) > 2 and peers.position[first][0] > 0
    for wave in (peers.cold,) if has_no_like else (peers.cold, first):
        if wave.any():
            expected[wave] = np.maximum(expected[wave], _median(peers.net[wave]))
    return np.asarray(np.clip(expected * np.maximum(peers.load, 1), -NEVER, NEVER), np.int64)


def _slow_place(peers: _Peers, slowness: obsdk.Array, places: dict[int, str | None]) -> tuple[str, obsdk.Array] | None:
    """Of these places of processes, one whose warm tasks were slow as a rule; and whether each task ran there."""
    slowness = slowness[~peers.cold]
    warm = _groups([places[process] for process in peers.process[~peers.cold].tolist()])
    medians = {place: median_low(slowness[own].tolist()) for place, own in warm.items()}
    slow = [place for place, own in warm.items() if place and len(own) >= 2 and medians[place] >= 1.5]
    if not slow or len(slow) * 2 > len(warm):
        return None
    worst = max(slow, key=lambda place: medians[place] * len(warm[place]))
    return worst, np.isin(peers.process, [process for process, place in places.items() if place == worst])


def _cold(tasks: obsdk.Tasks) -> obsdk.Array:
    """Whether each was the first in its slot, on a JVM that had yet to load its classes."""
    return (tasks.slots.freed_by < 0) & (tasks.slots.pool >= 0) & ~(tasks["deserialize_ns"] < 100_000_000)


def _are_few(slow: obsdk.Array) -> bool:
    """Where over a third of its tasks are slow, a stage just has two kinds of work."""
    return bool(0 < slow.sum() <= max(len(slow) / 3, 1))


def _groups(keys: list[Any]) -> dict[Any, obsdk.Array]:
    """The positions of each key."""
    groups = defaultdict(list)
    for position, key in enumerate(keys):
        groups[key].append(position)
    return {key: np.array(positions) for key, positions in groups.items()}


def _median(values: obsdk.Array) -> int:
    """The lower one, with 0 for what is unknown."""
    return int(median_low(np.fmax(values, 0).tolist()))


def _known(value: float) -> int | None:
    return None if np.isnan(value) else int(value)
