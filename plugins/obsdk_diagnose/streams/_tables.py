"""What the model makes of a stream, as tables."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

import obsdk
from obsdk import Column
from obsdk_diagnose.streams._history import Slices, model_of
from obsdk_diagnose.streams._model import Model
from obsdk_diagnose.streams._readings import Readings, Rows, known
from obsdk_diagnose.streams._sizing import Sizing, size

_FIGURES = (
    Column("per_s", "DOUBLE", "The records that it took in a second."),
    Column("input_per_s", "DOUBLE", "Those that came for it."),
    Column("capacity_per_s", "DOUBLE", "Those that it could take."),
    Column("busy", "DOUBLE", "The share of time for which its busiest instance worked."),
    Column("blocked", "DOUBLE", "The share for which its most blocked instance was held back."),
    Column("backlog", "DOUBLE", "The records that waited for it at the end."),
)

STREAM_LOAD = obsdk.Table(
    "stream_load",
    "A stream's operator as it is now or, once the job has ended, as it was in its longest overload.",
    (
        Column("operator_id", "ID", "The operator."),
        *_FIGURES,
        Column("lag_s", "DOUBLE", "The age of the oldest of those."),
        Column("needed", "INTEGER", "The instances that `obsdk scale` would give it."),
        Column("limited_by", "VARCHAR", "What more would not cure: `skew`, `partitions`, `external` or `host`."),
    ),
)

STREAM_HISTORY = obsdk.Table(
    "stream_history",
    "A stream's operator in each of up to 120 slices of time.",
    (
        Column("operator_id", "ID", "The operator."),
        Column("start_ns", "BIGINT", "The start."),
        Column("end_ns", "BIGINT", "The end."),
        Column("parallelism", "INTEGER", "Its instances."),
        *_FIGURES,
    ),
)


def _loads(model: Model, sizing: Sizing) -> Iterator[Sequence[Any]]:
    load = model.load
    capacity = np.minimum(model.capacity(model.now), model.external_ceiling)
    capacity = np.minimum(capacity, np.where(model.unit > 0, model.unit, np.inf) * model.host_ceiling[model.graph.flow])
    inputs = sizing.inputs[model.graph.flow] * model.unit
    figures = load.rate, inputs, capacity, np.minimum(load.busy, 1), load.blocked, load.backlog, model.lag_s
    for at, operator in enumerate(model.graph.operators):
        yield operator.id, *(known(figure[at]) for figure in figures), int(sizing.needed[at]), sizing.limits[at]


def operators(rows: Rows) -> list[obsdk.Window.Operator]:
    if not len((readings := Readings(rows)).end):
        return []
    model = model_of(readings, ended=False)
    load, names, found = model.load, model.graph.names, []
    for at, (_, *rates, busy, _, backlog, lag_s, needed, limit) in enumerate(_loads(model, size(model))):
        if load.instances[at]:
            where = load.oldest_at(at) if backlog else None
            figures: list[Any] = [int(load.parallelism[at]), needed, limit, *rates, busy, backlog, lag_s, where]
            found.append(obsdk.Window.Operator(names[at], *figures))
    return found


def _history(model: Model) -> Iterator[Sequence[object]]:
    slices = Slices(model.load.readings)
    rates = slices.rate, slices.arrivals, slices.capacity
    figures = slices.parallelism, *rates, slices.busy, slices.blocked, slices.backlog
    for at in np.flatnonzero(~np.isnan(slices.end)):
        times = (round(seconds * 1e3) * 10**6 for seconds in (slices.start[at], slices.end[at]))
        yield model.graph.operators[at // slices.count].id, *times, *(known(figure[at]) for figure in figures)


def fill(app: obsdk.Application, model: Model, sizing: Sizing) -> None:
    app.create(STREAM_LOAD, lambda: _loads(model, sizing))
    app.create(STREAM_HISTORY, lambda: _history(model))
