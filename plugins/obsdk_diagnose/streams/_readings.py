"""A stream's tables as arrays. Times are seconds, and NaN is unknown."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from graphlib import CycleError, TopologicalSorter
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

import obsdk

Floats = NDArray[np.float64]
Ints = NDArray[np.intp]
Flags = NDArray[np.bool_]
Rows = Callable[..., Sequence[Sequence[Any]]]
"""Gives columns of a table, as `Application.rows` does."""

_COUNTS = ("parallelism", "records_in", "records_out", "backlog", "backlog_growth")
_TIMES = ("start_ns", "end_ns", "busy_ns", "cpu_ns", "contended_ns", "blocked_ns", "backlog_age_ns")
_MOST_INSTANCES = 1 << 15


class Operator(NamedTuple):
    id: str
    key: str
    name: str
    parallelism: int | None
    max_parallelism: int | None
    room: int | None
    routing: str
    sole_consumer: bool
    serial: float | None
    understated: str | None
    step: int | None
    min_parallelism: int | None
    hot: float | None
    used: float | None


class Graph:
    """The operators, by their place in `operators`. Those that are connected form a flow, which has one pace."""

    def __init__(self, rows: Rows) -> None:
        self.operators = [
            Operator(id, key or id, name or key or id, now, most, room, routing or "even", bool(sole), *rest)
            for id, key, name, now, most, room, routing, sole, *rest in rows("stream_operator", *Operator._fields)
        ]
        self.place = {operator.id: place for place, operator in enumerate(self.operators)}
        namesakes = Counter(operator.name for operator in self.operators)
        self.names = [o.name if namesakes[o.name] == 1 else f"{o.name} ({o.key})" for o in self.operators]
        """What stands for each in a fix, a metric and `--parallelism`."""
        self.size = len(self.operators)
        self.inputs: list[list[int]] = [[] for _ in self.operators]
        self.outputs: list[list[int]] = [[] for _ in self.operators]
        for source, target in dict.fromkeys(map(tuple, rows("edge", "from_id", "to_id"))):
            if source in self.place and target in self.place and source != target:
                self.inputs[self.place[target]].append(self.place[source])
                self.outputs[self.place[source]].append(self.place[target])
        self.order = self._order()
        self.flow = self._flows()
        self.flows = int(self.flow.max(initial=-1)) + 1
        self.is_apart = 1 < self.flows == self.size
        """Whether each operator is a job of its own."""
        self.is_source: Flags = np.array([not inputs for inputs in self.inputs], bool)
        self.is_sink = np.array([not outputs for outputs in self.outputs], bool)
        self.routing: NDArray[np.str_] = np.array([operator.routing for operator in self.operators], str)
        self.parallelism = np.array([operator.parallelism for operator in self.operators], float)
        self.is_sole: Flags = (self.column("sole_consumer", 0) > 0) & ~self.is_source
        self.is_understated = np.array([bool(operator.understated) for operator in self.operators], bool)
        limits = self.column("max_parallelism", np.nan)
        self.most = np.where(self.routing == "tasks", _MOST_INSTANCES, either(limits, _MOST_INSTANCES))
        self.units = np.where(np.isin(self.routing, ("keyed", "partitions", "tasks")), limits, np.nan)
        """The key groups, partitions or tasks that are dealt out whole."""
        self.serial, self.hot, self.used = (self.column(name, 0) for name in ("serial", "hot", "used"))
        partitions: dict[int | None, list[float]] = defaultdict(list)
        for id, records in rows("stream_partition", "operator_id", "records"):
            partitions[self.place.get(id)].append(max(records or 0, 0))
        self.partitions: dict[int, Floats] = {
            place: np.array(counts) / sum(counts)
            for place, counts in partitions.items()
            if place is not None and any(counts)
        }
        """For an operator whose partitions are known, the share of its records that each has."""

    def column(self, name: str, otherwise: float) -> Floats:
        """A figure of each operator, with `otherwise` where it is unknown or 0."""
        return np.array([getattr(operator, name) or otherwise for operator in self.operators], float)

    def named(self, flags: Flags) -> str:
        return obsdk.listed([self.operators[at].name for at in np.flatnonzero(flags)], 5)

    def _order(self) -> list[int]:
        """Inputs first. A loop is cut where it leads back towards the sources, so its records count as a fan-out."""
        depth = {place: 0 for place, inputs in enumerate(self.inputs) if not inputs}
        for place in (reached := list(depth)):
            for output in self.outputs[place]:
                if output not in depth:
                    depth[output] = depth[place] + 1
                    reached.append(output)
        while True:
            try:
                return list(TopologicalSorter(dict(enumerate(self.inputs))).static_order())
            except CycleError as error:
                loop = error.args[1]
                at = min(range(1, len(loop)), key=lambda at: depth.get(loop[at], 0))
                self.inputs[loop[at]].remove(loop[at - 1])
                self.outputs[loop[at - 1]].remove(loop[at])

    def _flows(self) -> Ints:
        flow, count = np.full(self.size, -1, np.intp), 0
        for first in range(self.size):
            if flow[first] < 0:
                flow[first] = count
                for place in (members := [first]):
                    for other in self.inputs[place] + self.outputs[place]:
                        if flow[other] < 0:
                            flow[other] = count
                            members.append(other)
                count += 1
        return flow


class Readings:
    """The rows of `stream_reading` in order of their ends, and the instances that they are of."""

    start: Floats
    end: Floats

    def __init__(self, rows: Rows) -> None:
        self.graph = graph = Graph(rows)
        found = rows("stream_reading", "operator_id", "instance", "process_id", "backlog_at", *_COUNTS, *_TIMES)
        found = [row for row in found if row[0] in graph.place]
        figures = np.array([row[4:] for row in found], float).reshape(-1, len(_COUNTS) + len(_TIMES))
        figures[np.isinf(figures)] = np.nan
        figures[:, len(_COUNTS) :] /= 1e9
        start, end = figures[:, len(_COUNTS)], figures[:, len(_COUNTS) + 1]
        order = np.flatnonzero(end > start)[np.argsort(end[end > start], kind="stable")]
        parallelism, self.records_in, self.records_out, self.backlog, self.growth, *times = figures[order].T
        self.start, self.end, self.busy, self.cpu, self.contended, self.blocked, self.backlog_age = times
        self.seconds = self.end - self.start

        numbers: dict[tuple[str, str | None], int] = {}
        self.instance = np.array([numbers.setdefault((row[0], row[1]), len(numbers)) for row in found], np.intp)[order]
        self.instance_names = [name for _, name in numbers]
        self.process_ids, self.backlog_at = np.array([row[2:4] for row in found], object).reshape(-1, 2)[order].T
        self.operator_of = np.array([graph.place[id] for id, _ in numbers], np.intp)
        """For each instance."""
        self.operator = self.operator_of[self.instance]
        self.flow = graph.flow[self.operator]
        self.parallelism = either(parallelism, graph.parallelism[self.operator])
        is_total = np.array([name is None for name in self.instance_names], bool)[self.instance]
        self.copies = np.where(is_total, np.fmax(self.parallelism, 1), 1)
        """How many instances each row stands for."""
        self.hosts = [
            row for row in rows("stream_host", "host", "start_ns", "end_ns", "cores", "cpu_ns") if all(row[1:4])
        ]


_read: WeakKeyDictionary[obsdk.Application, Readings] = WeakKeyDictionary()


def readings_of(app: obsdk.Application) -> Readings:
    """Reading the tables costs more than all the rest, so the findings and the plans share it."""
    if app not in _read:
        _read[app] = Readings(app.rows)
    return _read[app]


def sums(groups: Ints, values: Floats, size: int) -> Floats:
    """Each group's sum of what is known; NaN where nothing is."""
    known = ~np.isnan(values)
    totals = np.bincount(groups[known], values[known], size)
    return np.where(np.bincount(groups[known], minlength=size) > 0, totals, np.nan)


def highest(groups: Ints, values: Floats, size: int) -> Floats:
    found = np.full(size, np.nan)
    np.fmax.at(found, groups, values)
    return found


def lowest(groups: Ints, values: Floats, size: int) -> Floats:
    return -highest(groups, -values, size)


def ratio(above: Floats, below: Floats) -> Floats:
    """NaN where there is nothing to divide by."""
    quotients = np.full(np.broadcast(above, below).shape, np.nan)
    np.divide(above, below, out=quotients, where=below > 0)
    return quotients


def either(first: Floats, otherwise: Floats | float) -> Floats:
    return np.where(np.isnan(first), otherwise, first)


def known(value: float) -> float | None:
    return float(value) if np.isfinite(value) else None
