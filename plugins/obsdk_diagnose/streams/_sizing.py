"""The parallelism that each operator needs, all in one step, and what more instances cannot cure."""

from typing import Literal, NamedTuple

import numpy as np

from obsdk_diagnose.streams._load import HELD_BACK
from obsdk_diagnose.streams._model import CATCH_UP_S, Model
from obsdk_diagnose.streams._readings import Flags, Floats, either, lowest, ratio

Limit = Literal["skew", "partitions", "external", "host"]

# Shares of an operator's capacity. It is left alone between `_WASTEFUL` and 1, so a steady load changes nothing.
_BARELY, ROOMY, _SHRUNK, _WASTEFUL = 0.97, 0.85, 0.8, 0.6
_MOST_SPARE, _CHEAPER = 1.2, 0.9
"""Headroom may cost this many times the fewest instances that keep up, were records this much cheaper than measured."""
_SURELY_SPARE = 1.1
_LEAST_STEP, _FREE_STEP, _MOST_STEP = 1.25, 2, 10
"""Where the input's rate is unknown: the least growth, that of a source which is never held back, and the most."""
_MOST_FOR_BACKLOG = 4
_WORTH_GROWING = 1.15
_CAUGHT_UP_S = 5
_AT_REST = 0.1


class Sizing(NamedTuple):
    needed: Floats
    limits: list[Limit | None]
    target: Floats
    """By flow: the source rate that it was sized for."""
    inputs: Floats
    """By flow: the source rate that comes, where that is known or given."""


def size(
    model: Model, rate: float | None = None, least: int = 1, most: int | None = None, *, afresh: bool = False
) -> Sizing:
    """For the input's own rate, or else for `rate`. No operator is resized to below `least` or above `most`.

    `afresh` follows a step. It takes back all that a guess gave too much or in vain, and not only what is wasteful,
    and a second guess at most doubles.
    """
    graph, flow, now, sustained = model.graph, model.graph.flow, model.now, model.sustained_now
    widest = np.where(graph.routing == "fixed", now, np.minimum(graph.most, most or np.inf))
    if rate is None:
        inputs = model.known_input
        target, pressing = _targets(model, sustained, widest, _FREE_STEP if afresh else _MOST_STEP)
    else:
        parts = either(ratio(model.weight, model.weight if graph.is_apart else np.array(model.weight.sum())), 0)
        inputs = target = pressing = parts * rate

    useful = _useful(model, target[flow], np.maximum(widest, now))
    best = model.source_capacity(useful)
    external = model.in_source_records(model.external_ceiling)
    host = np.where(model.host_ceiling < _WORTH_GROWING * sustained, sustained, model.host_ceiling)
    reachable = np.fmin(lowest(flow, np.minimum(best, external), graph.flows), host)
    aim = np.minimum(target, reachable)[flow]

    # Headroom also works off the backlog, so the two are not added. The margin keeps noise from asking for more.
    fewest, steady = _fewest(model, aim, useful), np.fmin(inputs[flow], aim)
    # Where units are dealt out whole, the most that headroom may cost can bring no more than fewer instances do.
    spared = np.floor(_fewest(model, steady * _CHEAPER, useful) * _MOST_SPARE)
    spared = np.maximum(spared, np.floor(_fewest(model, steady, useful) * _SURELY_SPARE))
    affordable = model.source_capacity(spared)
    roomy = _fewest(model, np.minimum(steady / ROOMY, affordable * _BARELY), useful)
    safe = _fewest(model, np.maximum(aim, pressing[flow] / _BARELY), useful)
    grown = np.where((reachable < target)[flow], fewest, np.maximum(safe, roomy))
    bounds = model.source_capacity(now)
    falls_short = (pressing > sustained) & (reachable > sustained * 1.01)
    needed = np.where(falls_short[flow] & (bounds < aim), np.maximum(grown, now), now)

    # A flow that is catching up is left to it, but one that changes anyway gets all of its changes at once.
    has_lag = model.any_in_flow(graph.is_source & (model.lag_s > _CAUGHT_UP_S)) & ~falls_short
    # With no records there is no cost to go by, but instances that are seen to rest are not needed.
    rests = (target == 0) & ~model.any_in_flow(~(model.load.busy < _AT_REST) & (graph.routing != "fixed"))
    can_shrink = ~np.isnan(inputs) & ((target > 0) | rests) & (reachable >= target) & ~(has_lag & (rate is None))
    wasteful = (now > _MOST_SPARE * fewest) & (grown < now) if afresh else aim < _WASTEFUL * bounds
    wasteful &= can_shrink[flow] & (rests[flow] | ~np.isnan(model.load.peak)) & (graph.routing != "fixed")
    shrunk = grown if afresh else _fewest(model, aim / _SHRUNK, now)
    floor = np.maximum(graph.column("min_parallelism", 1), least)
    needed = np.where(wasteful, np.minimum(np.maximum(shrunk, floor), now), needed)

    wanting = (pressing > reachable)[flow]
    at_widest = wanting & (best < pressing[flow])
    reasons: dict[Limit, Flags] = {
        "external": wanting & (external < pressing[flow]),
        "host": wanting & (host[flow] < np.minimum(pressing[flow], best)) & _is_busiest(model),
        "skew": at_widest & (model.hot_share > 0),
        "partitions": at_widest & (useful >= graph.most),
    }
    if afresh:
        futile = np.logical_or.reduce([reasons[limit] for limit in ("external", "host", "skew")])
        enough = np.maximum(_fewest(model, sustained[flow] / _WORTH_GROWING, now), least)
        needed = np.where(futile & (needed == now), np.minimum(enough, now), needed)
    step = graph.column("step", 1)
    whole = np.minimum(np.ceil(needed / step) * step, np.maximum(np.floor((most or np.inf) / step) * step, now))
    needed = np.where(needed == now, now, np.where(needed > now, whole, np.minimum(whole, now)))
    limits = [next((limit for limit, holds in reasons.items() if holds[at]), None) for at in range(graph.size)]
    return Sizing(needed, limits, target, inputs)


def _targets(model: Model, sustained: Floats, widest: Floats, most_step: float) -> tuple[Floats, Floats]:
    """By flow: the rate to size for, and the rate below which it is worth a change."""
    graph, inputs, backlog = model.graph, either(model.input, 0), either(model.backlog, 0)
    most = np.fmax(inputs * _MOST_SPARE, sustained * _MOST_FOR_BACKLOG)
    target, pressing = (np.minimum(inputs + backlog / seconds, most) for seconds in (CATCH_UP_S, 2 * CATCH_UP_S))
    # A source that is held back for three quarters of the time could deliver four times as much.
    held_step = np.maximum(1 / np.maximum(1 - model.held, 1 / most_step), _LEAST_STEP)
    step = np.where(model.held >= HELD_BACK, held_step, _FREE_STEP)
    room = graph.column("room", np.inf)
    fits = model.source_capacity(np.minimum(np.maximum(room, model.now), widest)) * _BARELY
    fits = lowest(graph.flow, np.where((room < widest) & (model.hot_share == 0), fits, np.inf), graph.flows)
    guess = np.minimum(np.fmax(sustained * step, inputs), np.where(fits > sustained * _LEAST_STEP, fits, np.inf))
    # What came during a rescale holds a source back for a while, which is no sign of more input.
    guess = np.where(model.input_before < sustained, model.input_before, guess)
    blind = ~model.input_known & model.any_in_flow(model.is_full) & np.isfinite(sustained)
    return np.where(blind, guess, target), np.where(blind, guess, pressing)


def _useful(model: Model, target: Floats, widest: Floats) -> Floats:
    """The most instances worth having. Beside a hot key, doubling them has to bring a quarter more, or the target."""
    now, hot = model.now, model.hot_share
    others_for_each_hot = either(ratio(1 - hot, hot), np.inf)
    gaining = np.where(now > 1.5 * others_for_each_hot, now, np.ceil(2 * others_for_each_hot))
    doubled = np.minimum(np.maximum(gaining, 2 * now), widest)
    useful = np.where(model.source_capacity(doubled) >= target, doubled, np.minimum(gaining, widest))
    for place in model.graph.partitions:  # There the shares are known, and no step is a guess.
        useful[place] = widest[place]
    return np.where(model.graph.routing == "broadcast", now, useful)


def _fewest(model: Model, rate: Floats, most: Floats) -> Floats:
    """By bisection, the fewest instances that sustain a source rate, up to `most`."""
    low, high = np.zeros_like(most), most.copy()
    while (open_ := high - low > 1).any():
        middle = np.where(open_, np.floor((low + high) / 2), high)
        enough = model.source_capacity(middle) >= rate * (1 - 1e-9)
        low, high = np.where(open_ & ~enough, middle, low), np.where(open_ & enough, middle, high)
    return high


def _is_busiest(model: Model) -> Flags:
    work = either(model.load.work, 0)
    return model.is_full | (work >= model.most(work)[model.graph.flow])
