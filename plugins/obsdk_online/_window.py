"""From the records around one window to its summaries."""

import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

import numpy as np

import obsdk
from obsdk_online._graph import Graph, Scores
from obsdk_online._rates import estimate
from obsdk_online._repair import Audit, in_causal_order, overlapping, without_repeats
from obsdk_online._rows import (
    ACTIVITY,
    NONE,
    OPERATOR,
    SHARE,
    START,
    TO,
    WORKER,
    Floats,
    Ints,
    Names,
    Rows,
    group,
    pick,
)

_TOLERANCE = 1e-9
_Key = TypeVar("_Key")


@dataclass(frozen=True)
class Bounds:
    start: int
    end: int
    name: str | None = None


def summarise(application: str, bounds: Bounds, near: Rows, audit: Audit, life: tuple[int, int] | None) -> obsdk.Window:
    """Score the window. `near` holds its records, and some from before and after it.

    `life` is given if time with no activity is waiting. Only the part of the window within it is then scored, as no
    path would cross the wait before the application's first record or after its last.
    """
    start, end, names = bounds.start, bounds.end, audit.names
    if life and max(start, life[0]) < min(end, life[1]):
        start, end = max(start, life[0]), min(end, life[1])
    near = in_causal_order(near, start, end, audit)
    rows = without_repeats(pick(near, overlapping(near, start, end)), audit)
    is_rate = rows[SHARE] >= 0
    estimated = bool(is_rate.size and is_rate.all())
    if estimated:
        scores = estimate(rows, start, end, audit)
    else:
        audit.lose("rates_ignored", int(is_rate.sum()), "rates are left out of a window that has activities")
        timed = pick(rows, ~is_rate) if is_rate.any() else rows
        scores = Graph(timed, start, end, audit).score(pick(near, near[START] >= end), bool(life))
        _check_sum(scores, bounds, audit)

    is_message = scores.rows[TO] != NONE
    own = pick(scores.rows[:TO], ~is_message)
    workers = np.count_nonzero(np.bincount(own[WORKER]))
    # Where no path crosses, participation is undefined rather than 0.
    scored = np.full(len(is_message), scores.participation.any())
    named = scored & (scores.rows[OPERATOR] != NONE)
    codes, place = group(own[WORKER], own[OPERATOR], own[ACTIVITY])
    places = names.tuples(*codes)
    codes, channel = group(scores.rows[WORKER][is_message], scores.rows[TO][is_message])
    channels = names.tuples(*codes)
    return obsdk.Window(
        id=hashlib.sha256(f"{application}\n{bounds.start}\n{bounds.end}".encode(errors="replace")).hexdigest()[:32],
        application=application,
        name=bounds.name,
        start_ns=bounds.start,
        end_ns=bounds.end,
        by_activity=_by(names, scores.rows[ACTIVITY][scored], scores.participation[scored]),
        by_worker=_by(names, own[WORKER][scored[~is_message]], scores.participation[scored & ~is_message]),
        by_operator=_by(names, scores.rows[OPERATOR][named], scores.participation[named]),
        by_channel=_sums(map(">".join, channels), channel, scores.participation[is_message]) if scored.any() else {},
        violations=audit.violations,
        gaps=audit.gaps,
        degraded=min(1.0, audit.doubtful_ns / ((end - start) * int(workers))) if workers else 1.0,
        estimated=estimated,
        records=rows.shape[1],
        paths_log10=scores.paths_log10,
        time=_sums(places, place, scores.time[~is_message]),
        critical=_sums(places, place, scores.participation[~is_message]),
        waits=scores.waits,
        messages=dict(zip(channels, np.bincount(channel).tolist(), strict=True)),
        edges=partial(_edges, names, scores),
    )


def _sums(keys: Iterable[_Key], member: Ints, values: Floats) -> dict[_Key, float]:
    return dict(zip(keys, np.bincount(member, values).tolist(), strict=True))


def _by(names: Names, codes: Ints, values: Floats) -> dict[str, float]:
    """Sums by name, the largest first."""
    present = np.flatnonzero(np.bincount(codes))
    sums = zip(map(names.of, present.tolist()), np.bincount(codes, values)[present].tolist(), strict=True)
    return dict(sorted(sums, key=lambda item: (-item[1], item[0])))


def _edges(names: Names, scores: Scores) -> Iterator[tuple[obsdk.Activity, float]]:
    return zip(names.decode(scores.rows), scores.participation.tolist(), strict=True)


def _check_sum(scores: Scores, bounds: Bounds, audit: Audit) -> None:
    total = float(scores.participation.sum())
    if scores.paths_log10 is None:
        cause = "every timeline is cut by a wait that no path ends" if scores.rows.size else "it has no records"
        code, message = "no_path", f"no path crosses the window, as {cause}"
    elif not abs(total - 1) <= _TOLERANCE:
        code, message = "sum_not_one", f"participation sums to {total!r}"
    else:
        return
    audit.violations.append(obsdk.Window.Violation(code, 1, None, bounds.start, message))
