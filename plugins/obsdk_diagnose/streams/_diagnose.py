"""Backpressure, lag and skew, as readings of the model."""

import math
from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np

import obsdk
from obsdk import Looked, edits, format_rate, format_seconds, kinds
from obsdk_diagnose.streams import _tables
from obsdk_diagnose.streams._history import model_of
from obsdk_diagnose.streams._load import HELD_BACK, SATURATED
from obsdk_diagnose.streams._model import BUSY, CATCH_UP_S, Model
from obsdk_diagnose.streams._readings import Flags, either, known, readings_of
from obsdk_diagnose.streams._sizing import ROOMY, Sizing, size

_SHORTEST_S = 2
_STALLED_S = 5
_BLOCKED = 0.5
_UNEVEN = 2
_BEHIND_S, _BURST_S = 2, 10
_MOST_FINDINGS, _MOST_IN_A_FLOW = 20, 3


def diagnose(app: obsdk.Application) -> Iterator[obsdk.Cause | Looked]:
    readings = readings_of(app)
    if not len(readings.end):
        return
    model = model_of(readings, ended=app.ended)
    sizing = size(model)
    _tables.fill(app, model, sizing)
    app.throughput = model.price
    yield from _Diagnosis(app, model, sizing).causes()


class _Diagnosis:
    def __init__(self, app: obsdk.Application, model: Model, sizing: Sizing) -> None:
        self.app, self.model, self.sizing, self.load, self.graph = app, model, sizing, model.load, model.graph
        self.spans = {id for (id,) in app.rows("span", "id", id=list(self.graph.place))}
        self.long_enough = self.load.seconds >= _SHORTEST_S
        self.sustained = model.sustained_now
        load, limits = self.load, np.array(sizing.limits, object)
        self.is_hot = (load.top_share >= _UNEVEN * model.dealt * load.others_share) | (limits == "skew")
        is_slow = load.busy >= _UNEVEN * model.dealt * load.others_busy
        self.is_uneven = (self.is_hot | is_slow) & (load.instances > 1) & ~np.isnan(load.top_share)
        self.is_uneven &= self.graph.hot == 0  # A total does not say which instance it is.

    def causes(self) -> Iterator[obsdk.Cause | Looked]:
        model, load, graph, flow = self.model, self.load, self.graph, self.graph.flow
        stalled = (load.rate == 0) & (load.backlog > 0) & ~(load.blocked >= HELD_BACK) & (load.seconds >= _STALLED_S)
        stalled &= ~self._feeds(stalled)
        lagging = graph.is_source & (model.lag_s >= _BEHIND_S) & ~model.any_in_flow(stalled)[flow]
        catch_up = model.catch_up(self.sustained)
        recovers = model.any_in_flow(lagging) & (catch_up <= 2 * CATCH_UP_S) & (model.throughput > model.input)
        # A burst, as when windows fire, holds back for a moment a job that has room on average.
        is_brief = ~model.any_in_flow(graph.is_source & ~(model.lag_s < _BURST_S))
        has_room = np.isfinite(self.sustained) & (model.input < ROOMY * self.sustained) & model.input_known
        bursts = is_brief & has_room & model.any_in_flow(load.blocked >= HELD_BACK)
        lagging, recovers = lagging & ~bursts[flow], recovers | bursts
        is_short = model.any_in_flow(lagging) | ~model.any_in_flow(graph.is_source & ~np.isnan(load.backlog))
        strained = (~model.input_known | (is_short & (model.input > self.sustained))) | model.any_in_flow(lagging)
        roots = (model.is_full | (load.busy >= SATURATED)) & (strained & ~recovers)[flow] & self.long_enough & ~stalled
        unexplained = lagging & (load.arrivals > 1.02 * load.rate) & ~(model.any_in_flow(roots) | recovers)[flow]
        blocked = (load.blocked >= _BLOCKED) & ~graph.is_sink & self.long_enough
        blocked &= ~(model.any_in_flow(roots | stalled) | recovers)[flow]
        unexplained &= ~model.any_in_flow(blocked)[flow]

        uneven = (load.busy >= BUSY) & self.long_enough & self.is_uneven & ~recovers[flow]
        yield from map(self._stalled, self._worst(stalled))
        yield from map(self._uneven, self._worst(uneven))
        yield from map(self._overloaded, self._worst(self._tightest(roots) | unexplained))
        yield from map(self._blocked, self._worst(blocked & ~self._feeds(blocked)))
        for place in self._worst(lagging & recovers[flow]):
            waiting = f"{load.backlog[place]:,.0f} {self.app.term('record')}s behind"
            seconds = format_seconds(model.backlog[flow[place]] / (model.throughput - model.input)[flow[place]])
            self.app.notes.append(f"{graph.operators[place].name} is {waiting}, and should catch up in {seconds}.")
        if not (roots | stalled | blocked | lagging).any():
            self._note_headroom()
        yield from self._looked(any(recovers), any(lagging), any(roots | blocked))

    def _worst(self, flags: Flags) -> list[int]:
        places = sorted(np.flatnonzero(flags).tolist(), key=lambda at: -np.nan_to_num(self.load.backlog[at]))
        if left_out := places[_MOST_FINDINGS:]:
            self.app.notes.append(f"{len(left_out):,} more operators are like those listed: see `obsdk scale`.")
        return places[:_MOST_FINDINGS]

    def _tightest(self, flags: Flags) -> Flags:
        """A few of each flow's, as they all have the same plan."""
        bounds, flow, kept = self.model.bounds(self.model.change()), self.graph.flow, flags.copy()
        counts: Counter[int] = Counter()
        for place in sorted(np.flatnonzero(flags), key=lambda at: bounds[at]):
            counts[flow[place]] += 1
            kept[place] = counts[flow[place]] <= _MOST_IN_A_FLOW
        return kept

    def _feeds(self, flags: Flags) -> Flags:
        """The operators that have one of these somewhere below them."""
        above = np.zeros(self.graph.size, bool)
        for place in reversed(self.graph.order):
            if flags[place] or above[place]:
                above[self.graph.inputs[place]] = True
        return above

    def _about(self, place: int) -> dict[str, Any]:
        operator = self.graph.operators[place]
        return {
            "span_id": operator.id if operator.id in self.spans else None,
            "operator": obsdk.Operator(operator.key, operator.name),
            "name": operator.name,
        }

    def _priced(self, place: int, changes: list[edits.Edit], at_most_s: float) -> dict[str, Any]:
        throughput = self.model.price(changes, place)
        return {"edits": tuple(changes) if throughput else (), "throughput": throughput, "at_most_s": known(at_most_s)}

    def _seconds(self, place: int) -> float:
        """The time that the readings stand for. A running job may have been like this for all of its life."""
        return float(self.load.seconds[place] if self.model.ended else max(self.load.seconds[place], self.app.seconds))

    def _beyond_even_s(self, place: int) -> float:
        even = self.load.cost[place] / self.model.now[place] / self.load.peak[place] if self.load.peak[place] else 1
        return float(self._seconds(place) * min(self.load.busy[place], 1) * (1 - even))

    def _overloaded(self, place: int) -> kinds.Overloaded:
        model, load, graph, needed = self.model, self.load, self.graph, self.sizing.needed
        operator, flow, limit = graph.operators[place], graph.flow[place], self.sizing.limits[place]
        grows = needed[place] > model.now[place]
        growing = np.flatnonzero((graph.flow == flow) & (needed > model.now) & grows).tolist()
        changes: list[edits.Edit] = [edits.Rescale(graph.operators[at].id, int(needed[at])) for at in growing]
        victim = max(graph.inputs[place], key=lambda at: np.nan_to_num(load.blocked[at]), default=None)
        has_backlog = not np.isnan(load.backlog[place])
        source_kind = kinds.FallingBehind if has_backlog else kinds.OverloadedSource
        busy_s = self._seconds(place) * min(load.busy[place], 1)
        lags = model.lag_s[(graph.flow == flow) & graph.is_source]
        unlimited = self.sizing.target[flow] * model.unit[place] * load.cost[place] / ROOMY
        return (source_kind if victim is None else kinds.OverloadedOperator)(
            **self._about(place),
            **self._priced(place, changes, self._beyond_even_s(place) if self.is_uneven[place] else busy_s),
            parallelism=int(load.parallelism[place]),
            max_parallelism=operator.max_parallelism,
            routing=operator.routing,
            needed=int(needed[place]) if grows else None,
            needed_without_maximum=math.ceil(unlimited) if limit == "partitions" and np.isfinite(unlimited) else None,
            backlog_at=load.oldest_at(place),
            plan={graph.names[at]: int(needed[at]) for at in growing},
            limit=limit,
            busy_ratio=known(min(load.busy[place], 1)),
            per_s=known(load.rate[place]),
            input_per_s=known(self.sizing.inputs[flow]),
            backlog=known(model.backlog[flow]),
            lag_s=known(np.fmax.reduce(lags, initial=-np.inf)),
            input=None if victim is None else graph.operators[victim].name,
            input_backpressured_ratio=None if victim is None else known(load.blocked[victim]),
        )

    def _uneven(self, place: int) -> obsdk.Cause:
        load, readings, operator = self.load, self.load.readings, self.graph.operators[place]
        is_hot = self.is_hot[place]
        weight = either(load.instance_share if is_hot else load.instance_busy, -1)
        instance = int(np.argmax(np.where(readings.operator_of == place, weight, -2)))
        name = readings.instance_names[instance]
        hosts = self.app.rows("process", "host", id=[readings.process_ids[int(load.last_reading[instance])] or ""])
        return (kinds.HotInstance if is_hot else kinds.SlowInstance)(
            **self._about(place),
            **self._priced(place, [edits.Spread(operator.id)], self._beyond_even_s(place)),
            parallelism=int(load.parallelism[place]),
            routing=operator.routing,
            instance=name or "",
            host=hosts[0][0] if hosts else None,
            busy_ratio=min(float(load.busy[place]), 1),
            median_busy_ratio=known(load.others_busy[place]),
            share_of_records=float(load.instance_share[instance]),
        )

    def _blocked(self, place: int) -> kinds.BlockedInput:
        load = self.load
        consumer = max(self.graph.outputs[place], key=lambda at: either(load.busy, 1)[at])
        return kinds.BlockedInput(
            **self._about(consumer),
            at_most_s=self._seconds(place) * float(load.blocked[place]),
            busy_ratio=known(load.busy[consumer]),
            input=self.graph.operators[place].name,
            input_backpressured_ratio=float(load.blocked[place]),
        )

    def _stalled(self, place: int) -> kinds.Stalled:
        load = self.load
        backlog, seconds, parallelism = float(load.backlog[place]), float(load.seconds[place]), load.parallelism[place]
        return kinds.Stalled(**self._about(place), parallelism=int(parallelism), backlog=backlog, seconds=seconds)

    def _note_headroom(self) -> None:
        model = self.model
        if (sustained := model.whole(self.sustained)) and model.input_known.all() and self.long_enough.any():
            spare = int((model.now - self.sizing.needed).clip(0).sum())
            note = f"It takes {format_rate(np.nansum(model.input))} {self.app.term('record')}s a second, and could "
            about = "at least" if self.graph.is_understated.any() else "about"
            note += f"sustain {'at most' if model.unmeasured.any() else about} {format_rate(sustained)}"
            fewer = f"; `obsdk scale` has a plan with {obsdk.counted(spare, self.app.term('instance'))} fewer"
            self.app.notes.append(f"{note}{fewer if spare else ''}.")

    def _looked(self, recovers: bool, lags: bool, has_cause: bool) -> Iterator[Looked]:
        load, graph = self.load, self.graph
        if not self.long_enough.any():
            why = f"under {_SHORTEST_S} s of readings"
            yield from (Looked(kind, False, why) for kind in (kinds.Backpressure, kinds.Skew))
            return
        if not (np.isnan(load.backlog[graph.is_source]).all() or (lags and has_cause)):
            yield Looked(kinds.Lag, seen=lags)
        if self.app.timeline.of_kind("micro_batch"):  # Those are diagnosed task by task.
            return
        # One instance that was not measured could be the one that holds the job back.
        whole = (load.instances >= np.where(graph.is_source, load.parallelism > 0, load.parallelism)).all()
        if not graph.is_source.all() or np.isnan(load.backlog).all():
            has_times = bool(whole and not (np.isnan(load.busy) & np.isnan(load.blocked)).all())
            why = f"in {self.app.term('instance')}s without metrics"
            yield Looked(kinds.Backpressure, has_times, why, seen=recovers)
        peers = (load.parallelism > 1) & (~graph.is_source | graph.is_source.all())
        can_compare = whole and not np.isnan(load.others_busy[peers & ~self._feeds(self.model.is_full)]).any()
        yield Looked(kinds.Skew, bool(can_compare), f"in {self.app.term('instance')}s without busy times")
