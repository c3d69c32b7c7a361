"""The run's spans, processes and tasks, fetched once and shared by the analyses. Tasks are numpy columns."""

from __future__ import annotations

from collections import Counter
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from obsdk._model.store import Store
from obsdk._model.tables import TASK

Array = NDArray[Any]
"""A NumPy array, as `Tasks` gives its columns."""

_STATUSES = ("succeeded", "failed", "killed")
_MOST_KEPT = 200_000
"""Kept here too, the figures of more tasks would add half to a run's memory."""
_FIGURES = [column.name for column in TASK.columns if column.sql_type != "VARCHAR"]
_TASKS = f"""
select rowid as row, hash(id) as hash, hash(parent_id) as parent, hash(process_id) as place,
       coalesce(attempt > 0, false) as repeated, start_ns, end_ns,
       status is not null as settled, {", ".join(f"status is not distinct from '{s}' as {s}" for s in _STATUSES)}
from span where kind = 'task'
"""
# Sorting these alone takes far less memory than sorting all the columns.
_IDS = "select id, rowid as row from span where kind = 'task' order by start_ns, id"
_PROCESSES = "select distinct process_id, hash(process_id) from span where kind = 'task' and process_id is not null"
_TASK_HASHES = "select hash(span_id) as hash from task"
_FIGURE = "select coalesce({}::double, 'nan') as figure from task"
_PATH = "select stage_span_id, category, span_id is not null, sum(end_ns - start_ns) from critical_path group by all"


class Span(NamedTuple):
    id: str
    parent_id: str | None
    kind: str
    name: str | None
    key: str | None
    attempt: int | None
    start_ns: int | None
    end_ns: int | None
    status: str | None
    error: str | None


class Process(NamedTuple):
    """A row of `process`."""

    id: str
    name: str | None = None
    role: str | None = None
    host: str | None = None
    cores: int | None = None
    slots: int | None = None
    start_ns: int | None = None
    end_ns: int | None = None
    lost: bool | None = None
    end_reason: str | None = None


_SPANS = f"""select hash(id), kind = 'job' and (attributes->>'obsdk.start_missing') is null, {", ".join(Span._fields)}
             from span where kind is distinct from 'task'"""


class Timeline:
    """`Application.timeline`. Ask the application again after writing to `span`, `task` or `process`."""

    def __init__(self, store: Store) -> None:
        self._store = store
        spans = store.execute(_SPANS)
        self.spans = {row[2]: Span._make(row[2:]) for row in spans}
        """Every span that is no task, by id."""
        self.processes = list(map(Process._make, store.select("process", Process._fields, {})))
        self._hashes = [row[0] for row in spans]
        self._started_jobs = sum(bool(row[1]) for row in spans)
        self._path: tuple[int, list[Any]] = -1, []

    def of_kind(self, kind: str) -> list[Span]:
        return [span for span in self.spans.values() if span.kind == kind]

    @cached_property
    def tasks(self) -> Tasks:
        return Tasks(self)

    @property
    def edges(self) -> list[tuple[str, str, str]]:
        """From, to and kind."""
        return self._store.select("edge", ("from_id", "to_id", "kind"), {})

    @property
    def path(self) -> list[tuple[str | None, str, bool, int]]:
        """The critical path's nanoseconds, after the stage's span id, the category and whether a task ran."""
        store, names = self._store, ("stage_span_id", "category", "span_id", "start_ns", "end_ns")
        if store.given("critical_path") is None:
            if self._path[0] != store.writes["critical_path"]:
                self._path = store.writes["critical_path"], store.execute(_PATH)
            return self._path[1].copy()
        rows = store.select("critical_path", names, {})
        return [(stage, category, task is not None, end - start) for stage, category, task, start, end in rows]

    @property
    def path_ns(self) -> Counter[str | None]:
        """The critical path's nanoseconds by the stage's span id."""
        by_stage: Counter[str | None] = Counter()
        for stage, _, _, ns in self.path:
            by_stage[stage] += ns
        return by_stage


class Tasks:
    """Every task attempt, in order of start. `tasks["run_ns"]` is a column of `task`, as floats with NaN for NULL."""

    def __init__(self, timeline: Timeline) -> None:
        store = self._store = timeline._store
        ordered: dict[str, Any] = store.read(_IDS).fetchnumpy()
        columns: dict[str, Any] = store.read(_TASKS).fetchnumpy()
        order = np.searchsorted(columns["row"], ordered["row"])
        columns = {name: columns.pop(name)[order] for name in list(columns)}
        self.id: Array = ordered["id"]
        self.row: Array = columns["row"].astype(np.int32)
        """The order in which they were read."""
        self.start_ns: Array = np.ma.filled(columns["start_ns"], 0)
        self.end_ns: Array = np.ma.filled(columns["end_ns"], 0)
        """0 unless it `ended`; likewise `start_ns` and `started`."""
        self.started, self.ended = (~np.ma.getmaskarray(columns[name]) for name in ("start_ns", "end_ns"))
        self.succeeded, self.failed, self.killed = (columns[status] for status in _STATUSES)
        self.settled: Array = columns["settled"]
        """Whether it has any status."""
        self.repeated: Array = columns["repeated"]
        """Whether its attempt number is above 0."""
        self.parents = list(timeline.spans.values())
        self.parent = _positions(columns["parent"], timeline._hashes)
        """Its stage's position in `parents`."""
        used = store.execute(_PROCESSES) if len(self) else []
        hashes, declared = dict(used), {process.id for process in timeline.processes}
        self.processes = timeline.processes + [Process(id) for id, _ in used if id not in declared]
        self.process = _positions(columns["place"], [hashes.get(process.id, 0) for process in self.processes])
        """Its position in `processes`, or -1."""
        self._figures: dict[str, Array] = {}
        if store.given("task") is None:
            self._rows = _positions(columns["hash"], store.read(_TASK_HASHES).fetchnumpy()["hash"])
        else:
            rows = store.select("task", ("span_id", *_FIGURES), {})
            known = {row[0]: position for position, row in enumerate(rows)}
            self._rows = np.array([known.get(id, -1) for id in self.id], int)
            figures = np.array([row[1:] for row in rows], float).reshape(-1, len(_FIGURES))
            self._figures = dict(zip(_FIGURES, map(self._in_order, figures.T), strict=True))

    def __len__(self) -> int:
        return len(self.id)

    def __getitem__(self, column: str) -> Array:
        if (values := self._figures.get(column)) is None:
            values = self._in_order(self._store.read(_FIGURE.format(column)).fetchnumpy()["figure"])
            if len(values) > _MOST_KEPT:
                return values
            self._figures[column] = values
        return values.copy()

    def _in_order(self, figures: Any) -> Array:
        return np.append(figures, np.nan)[self._rows]

    @property
    def wall_ns(self) -> Array:
        """0 for one that has not both started and ended."""
        return np.where(self.started & self.ended, self.end_ns - self.start_ns, 0)

    @cached_property
    def work_ns(self) -> Array:
        """Its time in operators: that in its body, less waits for shuffled input."""
        run_ns = self["run_ns"]
        body = np.where(np.isnan(run_ns), self.wall_ns, run_ns)
        return np.maximum(body - self.sum_of("shuffle_wait_ns"), 0)  # type: ignore[no-any-return]

    @cached_property
    def ordinary(self) -> Array:
        """Whether it succeeded, has a length, and did the job's own work rather than warm its process."""
        timed = self.started & self.ended & (self.end_ns >= self.start_ns)
        return self.succeeded & timed & (self["warm_up"] != 1)  # type: ignore[no-any-return]

    def sum_of(self, *columns: str) -> Array:
        """The columns added up, with 0 for NULL."""
        return sum((np.where(np.isnan(each), 0, each) for each in map(self.__getitem__, columns)), np.zeros(len(self)))

    def of_parent(self, field: str) -> Array:
        """A number from each task's stage, with 0 for NULL."""
        return np.array([*(getattr(span, field) or 0 for span in self.parents), 0])[self.parent]

    def of_process(self, field: str) -> Array:
        """A number from each task's process, with 0 for NULL."""
        return np.array([*(getattr(one, field) or 0 for one in self.processes), 0])[self.process]

    def by_parent(self, values: Array, chosen: Array | bool = True, how: np.ufunc = np.add) -> list[int | None]:
        """For each of `parents`, the sum, or else `how`, of its chosen tasks' known values; None if there are none."""
        chosen = (self.parent >= 0) & ~np.isnan(values) & chosen
        totals = np.zeros(len(self.parents), values.dtype if values.dtype != bool else int)
        how.at(totals, self.parent[chosen], values[chosen].astype(totals.dtype))
        known = np.bincount(self.parent[chosen], minlength=len(totals))
        return [int(total) if count else None for total, count in zip(totals.tolist(), known.tolist(), strict=True)]

    @staticmethod
    def listed(values: Array) -> list[Any]:
        """As Python's own values, with figures as integers or None."""
        plain: list[Any] = values.tolist()
        return [int(value) if value == value else None for value in plain] if values.dtype == float else plain

    @cached_property
    def of_stage(self) -> dict[str, Array]:
        """The positions of each stage's tasks that started, by its span id."""
        order = np.flatnonzero(self.started & (self.parent >= 0))
        order = order[np.argsort(self.parent[order], kind="stable")]
        parents, firsts = np.unique(self.parent[order], return_index=True)
        return {self.parents[p].id: own for p, own in zip(parents, np.split(order, firsts[1:]), strict=False)}

    @cached_property
    def slots(self) -> Slots:
        """In a pool of n slots, the k-th launch takes the slot of the (k - n)-th end.

        That holds even where a launch is logged before the end that allowed it, as Spark's often are.
        """
        ran, size = self.started & (self.parent >= 0), self.of_process("slots").astype(np.int32)
        pool = np.where(size > 0, self.process, -1)
        # An open task holds its slot for as long as its stage is open.
        stage_end = self.of_parent("end_ns")
        end = np.where(self.ended, self.end_ns, np.maximum(self.start_ns, np.where(stage_end, stage_end, 1 << 62)))
        if (unsized := ran & (pool < 0)).any():
            busy = np.fmin(self["run_ns"] + self.sum_of("deserialize_ns"), end - self.start_ns).astype(int)
            starts, ends = self.start_ns[unsized], np.sort((self.start_ns + busy)[unsized])
            size[pool < 0] = max((np.arange(1, len(starts) + 1) - np.searchsorted(ends, starts, "right")).max(), 1)
        launches, finishes = (np.lexsort((self.row, time, pool)) for time in (self.start_ns, end))
        launches, finishes = launches[ran[launches]], finishes[ran[finishes]]
        rank, freed_by = np.zeros(len(self), int), np.full(len(self), -1, np.int32)
        rank[launches] = np.arange(len(launches))
        turn = rank[launches] - size[launches]
        before = finishes[np.maximum(turn, 0)]
        fits = (turn >= 0) & (pool[before] == pool[launches]) & (rank[before] < rank[launches])
        freed_by[launches[fits]] = before[fits]
        return Slots(ran, pool, size, freed_by)


class Slots(NamedTuple):
    """The columns of `task_slot`, with positions for ids and -1 for NULL."""

    ran: Array
    pool: Array
    size: Array
    freed_by: Array


def _positions(hashes: Array, among: Any) -> Array:
    """Where each id is among others, or -1. Ids go by their hashes, which cost far less than a million strings."""
    if not len(among := np.asarray(among, np.uint64)):
        return np.full(len(hashes), -1)
    order = np.argsort(among)
    found = order[np.minimum(np.searchsorted(among[order], hashes), len(among) - 1)]
    return np.where(among[found] == hashes, found, -1).astype(np.int32)
