"""The rate that a stream can sustain, at any parallelism.

An instance's capacity is its rate over its busy share, and the hottest instance sets its operator's. Selectivities
carry a source rate to every operator, so each capacity is also a source rate, and a flow's is the least of those.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

import obsdk
from obsdk import edits
from obsdk_diagnose.streams._load import HELD_BACK, SATURATED, Load
from obsdk_diagnose.streams._readings import Flags, Floats, either, highest, known, lowest, ratio, sums

CATCH_UP_S = 900
"""Plans work off a backlog in this time."""
BUSY = 0.7
_NEVER_IDLE = 0.985
_HOT = 1.5
_FULL_HOST = 0.85
_COMPUTES, _ONLY_COMPUTES = 0.5, 0.8
_STARVED = 1.5
_CONTENDED = 0.25
_LEAST_FOLLOWING = 0.25
"""An operator whose rate rose by less than this part of what its new instances should bring waits for something."""
_BEYOND_SEEN = 1.1


class Change(NamedTuple):
    """A stream as edits leave it, by operator."""

    instances: Floats
    spread: Flags
    faster: Floats


class Model:
    """Figures are by operator, or by flow where they are in source records a second."""

    def __init__(self, load: Load, *, ended: bool, earlier: Iterable[Model] = ()) -> None:
        """`earlier` are models of the same job at other parallelisms."""
        self.load, self.graph, self.ended = load, load.graph, ended
        graph, sources = self.graph, self.graph.is_source
        self.now = np.maximum(load.parallelism, 1)

        inputs = np.where(sources, either(load.arrivals, load.taken), np.nan)
        self.input = self.by_flow(inputs)
        """What comes; only a lower bound where it is not `input_known`."""
        self.backlog = self.by_flow(np.where(sources, load.backlog, np.nan))
        weights = inputs + either(load.backlog, 0) / CATCH_UP_S
        weights = np.where(sources, np.where(weights > 0, weights, load.taken), np.nan)
        self.weight = either(self.by_flow(weights), 0)
        self.unit = self._carry(ratio(weights, self.weight[graph.flow]))
        """An operator's records for each source record."""

        self.input_blocked = np.array([np.fmax.reduce(load.blocked[i], initial=0) for i in graph.inputs], float)
        full = SATURATED if ended else _NEVER_IDLE
        self.is_full: Flags = (load.busy >= full) | ((load.busy >= BUSY) & (self.input_blocked >= HELD_BACK))
        self.held = either(self.most(np.where(sources & np.isnan(load.arrivals), load.blocked, np.nan)), 0)
        unmeasured = self.any_in_flow(sources & np.isnan(load.arrivals))
        # A source that runs free shows its own rate, even while what it sends piles up further on.
        piles_up = self.any_in_flow(self.is_full & (load.upstream * load.edge_share > 1.05 * load.taken)) & (not ended)
        self.input_known = ~unmeasured | ((self.held < HELD_BACK) & (piles_up | ~self.any_in_flow(self.is_full)))
        self.known_input = np.where(self.input_known, self.input, np.nan)

        dealt = either(ratio(np.ceil(graph.units / self.now), np.floor(graph.units / self.now)), 1)
        self.dealt = np.where(self.now > graph.units, np.nan, dealt)
        """How many times another's load an instance has, only because units are dealt out whole."""
        is_hot = load.top_share >= _HOT * self.dealt * load.others_share
        self.hot_share = np.where(is_hot, load.top_share - load.others_share, 0)
        """The part of its records that look like one key's."""
        self.hot_share[np.isin(graph.routing, ("even", "broadcast")) & ~sources] = 0
        for place, shares in graph.partitions.items():
            stands_out = len(shares) > 1 and shares.max() >= 2 * np.median(np.sort(shares)[:-1])
            self.hot_share[place] = shares.max() if stands_out else 0
        beside_hot = np.maximum(1 - graph.serial - graph.hot, 0) / self._even(self.now)
        self.hot_share = np.where(graph.hot > 0, ratio(graph.hot, graph.hot + beside_hot), self.hot_share)
        self._relief, host_factor = self._host()
        busiest = load.busy == self.most(load.busy)[graph.flow]
        sets_pace = busiest | np.isnan(self.most(load.busy))[graph.flow]
        self.throughput = self.most(np.where(sets_pace, ratio(load.rate, self.unit), np.nan))
        self.host_ceiling = either(self.throughput * host_factor, np.inf)
        earlier = [model for model in earlier if model.graph.place == graph.place]
        self.input_before = np.full(graph.flows, np.nan)
        """What came just before a recent rescale, where that is known."""
        for model in earlier:
            is_recent = load.end - model.load.end < CATCH_UP_S
            self.input_before = np.fmax(self.input_before, np.where(is_recent, model.known_input, np.nan))
        self.external_ceiling = self._external(earlier)
        """In its own records a second."""
        # The wait in a queue is a sign of the ceiling, and no part of what a record costs.
        self._relief *= 1 - np.where(np.isfinite(self.external_ceiling), either(ratio(load.contended, load.work), 0), 0)
        self._most_seen = np.fmax.reduce([model.load.rate for model in (self, *earlier)])

    def by_flow(self, values: Floats) -> Floats:
        return sums(self.graph.flow, values, self.graph.flows)

    def any_in_flow(self, flags: Flags) -> Flags:
        return np.bincount(self.graph.flow, flags, self.graph.flows) > 0

    def most(self, values: Floats) -> Floats:
        return highest(self.graph.flow, values, self.graph.flows)

    def _carry(self, at_sources: Floats) -> Floats:
        units = either(at_sources, 0).tolist()
        selectivity, edge_share = self.load.selectivity.tolist(), self.load.edge_share.tolist()
        for place in self.graph.order:
            if inputs := self.graph.inputs[place]:
                units[place] = edge_share[place] * sum(units[i] * selectivity[i] for i in inputs)
        return np.array(units, float)

    def _host(self) -> tuple[Floats, float]:
        """The part of each operator's cost that is left without waits for a core, and how far the cores would go."""
        load = self.load
        work, used = float(np.nansum(load.work)), load.cores_used
        if not (work > 0 and used > 0):
            return np.ones(self.graph.size), np.nan
        is_full = used >= _FULL_HOST * load.cores
        computing = np.minimum(either(ratio(load.cpu, load.work), 1 if is_full else min(used / work, 1)), 1)
        wanted = float(np.nansum(computing * load.work))
        if (got := min(wanted, used)) <= 0:
            return np.ones(self.graph.size), np.nan
        if wanted < _COMPUTES * work:
            # Threads that mostly wait get a core when they wake, and on a full host their CPU use cannot be told.
            return np.ones(self.graph.size), np.nan if is_full or wanted > used else load.cores / got
        if wanted >= max(_STARVED * used, used + 0.5):  # Programs that are not measured have the other cores.
            is_full, used = True, load.cores
        return either(1 - computing * (1 - got / wanted) * is_full, 1), 1 + (load.cores - used) / got

    def _external(self, earlier: list[Model]) -> Floats:
        load = self.load
        ceiling = np.where(self.is_full & (load.contended >= _CONTENDED * load.work), load.rate, np.inf)
        for other in earlier:
            for small, large in ((self, other), (other, self)):
                promised = ratio(small._shares(small.now), small._shares(large.now)) - 1
                # Growth that helped for a while was not in vain, though records may have become dearer since.
                gained = ratio(np.fmax(large.load.rate, large.load.epoch_rate), small.load.rate) - 1
                futile = small.is_full & large.is_full & (promised >= 0.2) & (gained < _LEAST_FOLLOWING * promised)
                futile &= large.load.work >= BUSY * large.now
                if not large.load.cores_used >= _FULL_HOST * large.load.cores:
                    ceiling = np.where(futile, np.fmin(ceiling, small.load.rate), ceiling)
        return np.where(np.isfinite(ceiling), np.fmax(ceiling, load.rate), np.inf)

    def _even(self, instances: Floats) -> Floats:
        """The largest share when key groups or partitions are dealt out whole."""
        graph = self.graph
        units = graph.units
        shares = np.where(instances <= units, np.ceil(units / instances) / units, 1 / np.minimum(instances, graph.most))
        return np.where(graph.routing == "broadcast", self.load.top_share, shares)

    def _shares(self, instances: Floats) -> Floats:
        """The part of an operator's records that its hottest instance would get."""
        now, even, top = self.now, self._even(instances), either(self.load.top_share, self._even(self.now))
        excess = np.maximum(top / self._even(now) - 1, 0)
        # Keys fall unevenly by chance, and more so the fewer each instance has: as the largest of n samples does.
        chance = either(np.sqrt(ratio((instances - 1) * np.log(instances), (now - 1) * np.log(now))), 1)
        hot = np.where(self.hot_share > 0, self.hot_share, np.maximum(top - either(self.load.others_share, top), 0))
        one_key = hot + (1 - hot) * even
        by_chance = np.minimum(even * (1 + excess * chance), np.maximum(one_key, even * (1 + excess)))
        shares = np.where(self.graph.routing == "keyed", by_chance, even * (1 + excess))
        shares = np.where(self.hot_share > 0, one_key, shares)
        for place, partitions in self.graph.partitions.items():
            count = min(int(instances[place]), len(partitions))
            size, larger = divmod(len(partitions), count)
            firsts = np.arange(count) * size + np.minimum(np.arange(count), larger)
            shares[place] = np.add.reduceat(partitions, firsts).max()
        return np.asarray(np.minimum(shares, 1))

    @cached_property
    def _cost_at_peak(self) -> Floats:
        """The hottest instance's seconds for each of its own records."""
        return self.load.peak / self._shares(self.now) * self._relief

    def capacity(self, instances: Floats) -> Floats:
        """In its own records a second, whatever the host and outside services allow; NaN where that is unknown."""
        serial, now = self.graph.serial, self._shares(self.now)
        # The work that is done while a hot partition lasts takes no time of its own, until instances are too few.
        divided = np.maximum((1 - serial) * self._shares(instances), now * self.graph.used * self.now / instances)
        return self._capacity(self._cost_at_peak * (serial * now + divided))

    def _capacity(self, peak: Floats) -> Floats:
        return np.where(peak == 0, np.inf, ratio(np.ones_like(peak), peak))

    def change(self, changes: Iterable[edits.Edit] = ()) -> Change:
        change = Change(self.now.copy(), np.zeros(self.graph.size, bool), np.ones(self.graph.size))
        for edit in changes:
            if isinstance(edit, edits.Rescale):
                change.instances[self.graph.place[edit.operator_id]] = edit.instances
            elif isinstance(edit, edits.Spread):
                change.spread[self.graph.place[edit.operator_id]] = True
            elif isinstance(edit, edits.SpeedUp):
                change.faster[self.graph.place[edit.stage_span_id]] *= edit.factor
        return change

    def changed(self, change: Change) -> Flags:
        return np.asarray((change.instances != self.now) | change.spread | (change.faster != 1))

    def resized(self, instances: Floats) -> Change:
        return self.change()._replace(instances=instances)

    def in_source_records(self, capacity: Floats) -> Floats:
        return either(ratio(capacity, self.unit), np.inf)

    def source_capacity(self, instances: Floats) -> Floats:
        return self.in_source_records(self.capacity(instances))

    def bounds(self, change: Change) -> Floats:
        """The source rate that each operator could sustain; infinite where that is unknown."""
        spread = self._capacity(self.load.cost * self._relief * self._even(change.instances))
        capacity = np.where(change.spread, spread, self.capacity(change.instances))
        return self.in_source_records(np.minimum(capacity, self.external_ceiling) * change.faster)

    def sustained(self, change: Change) -> Floats:
        least = lowest(self.graph.flow, self.bounds(change), self.graph.flows)
        return np.minimum(least, self.host_ceiling * self.most(change.faster))

    def whole(self, by_flow: Floats, flows: Flags | bool = True) -> float | None:
        """The rate of these flows together, with all of their sources in today's proportion."""
        weight = np.where(flows, self.weight, 0)
        return known(np.fmin.reduce(ratio(by_flow, weight), initial=np.inf) * weight.sum()) if weight.any() else None

    def catch_up(self, sustained: Floats, inputs: Floats | None = None) -> Floats:
        """Seconds until the backlog is gone: infinite for never."""
        spare = sustained - (self.known_input if inputs is None else inputs)
        seconds = np.where(spare <= 0, np.inf, ratio(self.backlog, spare))
        return np.where(np.isinf(sustained) & (self.backlog > 0), np.nan, seconds)

    @cached_property
    def lag_s(self) -> Floats:
        """By operator: the age of the oldest record that waits, if they came at today's rate."""
        load = self.load
        estimate = ratio(load.backlog, np.where(load.arrivals > 0, load.arrivals, load.rate))
        return either(load.backlog_age, np.where(load.backlog == 0, 0, estimate))

    @cached_property
    def unmeasured(self) -> Flags:
        """The operators that records reach, and whose capacity is unknown."""
        return np.isnan(self.load.peak) & ((self.unit > 0) | np.isnan(self.load.rate))

    def price(self, changes: Iterable[edits.Edit], place: int | None = None) -> obsdk.Throughput | None:
        """For the flow of the operator at `place`, or else of the one that is changed."""
        change = self.change(changes)
        after = self.sustained(change)
        flow = self.graph.flow[np.argmax(self.changed(change)) if place is None else place]
        now, then = known(self.sustained_now[flow]), known(after[flow])
        if now is None or then is None:
            return None
        missing = "; and as ".join(self.missing(change, after, np.arange(self.graph.flows) == flow)) or None
        return obsdk.Throughput(now, then, known(self.catch_up(after)[flow]), bool(missing), missing)

    def missing(self, change: Change, after: Floats, flows: Flags) -> Iterator[str]:
        """Each reason why these flows' rate `after` a change is only a bound, with the measurement that it lacks."""
        graph, load, here = self.graph, self.load, flows[self.graph.flow]
        if names := graph.named(self.unmeasured & here):
            yield f"the capacity of {names} is unknown, for lack of busy time or record counts"
        asked = np.where(np.isinf(after), np.nan, after)[graph.flow] * self.unit
        untried = here & ((change.instances > self.now) | change.spread) & (asked > _BEYOND_SEEN * self._most_seen)
        untried &= ~graph.is_understated
        if names := graph.named(untried & (graph.routing == "keyed") & (load.instances < 2)):
            yield f"a hot key in {names} cannot be seen on one instance"
        # A pool with room shows no queue until it is outgrown, and a thread cannot see the queue in a service.
        if names := graph.named(untried & ~(load.cpu >= _ONLY_COMPUTES * load.work)):
            shared = "cores, a lock, a pool or a service" if np.isnan(load.cores) else "a lock, a pool or a service"
            yield f"the instances of {names} may wait for {shared} that they share, which a run at that rate would show"

    @cached_property
    def sustained_now(self) -> Floats:
        return self.sustained(self.change())
