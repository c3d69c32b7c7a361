"""What a window's participation means: its bottleneck, its stragglers, and how it differs from earlier ones."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from statistics import median
from typing import Literal

import obsdk
from obsdk import Window
from obsdk_online._patterns import NOT_WORK

_SATURATED = 0.8
_STRAGGLER_RATIO, _STRAGGLER_EXCESS = 1.5, 0.1

_Place = tuple[Literal["operator", "activity", "channel"], str]
_Work = dict[_Place, dict[str, float]]
"""Shares by place, then by worker."""


def judge(window: Window, earlier: Sequence[Window], patterns: Sequence[obsdk.Pattern]) -> Window:
    time = _by_place(window.time)
    window = replace(window, bottleneck=_bottleneck(window, time), stragglers=list(_stragglers(time)))
    window = replace(window, change=_change(window, earlier))
    matches, gaps = [], list(window.gaps)
    for pattern in patterns:
        try:
            matches += [Window.Match(pattern.name, str(at), str(text)) for at, text in pattern.find(window, earlier)]
        except Exception as error:  # A plugin's fault must not end a watch that has run for a month.
            gaps.append(Window.Loss("pattern_failed", 1, obsdk.redact(f"pattern {pattern.name} failed: {error!r}")))
    return replace(window, patterns=matches, gaps=gaps)


def _by_place(shares: Mapping[tuple[str, str | None, str], float]) -> _Work:
    """Work by the things that one could change. Unexplained time is no cause, and backpressure is a symptom."""
    activities: defaultdict[str, dict[str, float]] = defaultdict(dict)
    operators: defaultdict[str, dict[str, float]] = defaultdict(dict)
    for (worker, operator, activity), share in shares.items():
        if activity not in NOT_WORK:
            workers = activities[activity] if operator is None else operators[operator]
            workers[worker] = workers[worker] + share if worker in workers else share
    work: _Work = {("activity", name): workers for name, workers in activities.items()}
    return work | {("operator", name): workers for name, workers in operators.items()}


def _bottleneck(window: Window, time: _Work) -> Window.Bottleneck | None:
    critical = _by_place(window.critical)
    shares = {place: sum(workers.values()) for place, workers in critical.items()}
    if window.by_channel:
        channel = max(window.by_channel, key=window.by_channel.__getitem__)
        shares["channel", channel] = window.by_channel[channel]
    if not any(shares.values()):
        return None
    place = max(sorted(shares), key=shares.__getitem__)
    share, workers = min(1.0, shares[place]), critical.get(place, {})
    busy: defaultdict[str, float] = defaultdict(float)
    for each in time.values():
        for worker, part in each.items():
            busy[worker] += part
    speedups = (_speedup(window, busy, time.get(place, {}), share, saved) for saved in (0.5, 1))
    return Window.Bottleneck(*place, max(sorted(workers), key=workers.__getitem__, default=None), share, *speedups)


def _speedup(
    window: Window, busy: Mapping[str, float], here: Mapping[str, float], share: float, saved: float
) -> float | None:
    """How much faster the job could go if this part of the bottleneck's time were saved: until a worker saturates."""
    if window.estimated and max(busy.values()) < _SATURATED:
        return 1.0  # It keeps up with its input.
    length = max((time - saved * here.get(worker, 0) for worker, time in busy.items()), default=0.0)
    length = length / max(busy.values()) if window.estimated else max(length, 1 - share * saved)
    return max(1.0, 1 / length) if length > 1e-9 else None


def _stragglers(time: _Work) -> Iterator[Window.Straggler]:
    """Workers are compared within an operator, or within an activity if the engine names no operators."""
    has_operators = any(kind == "operator" for kind, _ in time)
    for (kind, name), workers in sorted(time.items()):
        if len(workers) > 1 and (kind == "operator" or not has_operators):
            # Whoever is above the middle has the same peers' median: that of all but the slowest.
            peers = median(sorted(workers.values())[:-1])
            least = max(peers * _STRAGGLER_RATIO, peers + _STRAGGLER_EXCESS)
            for worker, busy in sorted(item for item in workers.items() if item[1] >= least):
                yield Window.Straggler(worker, name if has_operators else None, busy, peers)


def _change(window: Window, earlier: Sequence[Window]) -> Window.Change | None:
    earlier = [other for other in earlier if other.by_activity]
    if not earlier or not window.by_activity:
        return None
    operators = _difference(window.by_operator, [other.by_operator for other in earlier])
    activities = _difference(window.by_activity, [other.by_activity for other in earlier])
    workers = _difference(window.by_worker, [other.by_worker for other in earlier])
    distance = max(sum(map(abs, moved.values())) for moved in (operators, activities, workers)) / 2
    now, before = window.bottleneck, earlier[-1].bottleneck
    moved_from = before.name if now and before and (now.kind, now.name) != (before.kind, before.name) else None
    return Window.Change(distance, operators, moved_from)


def _difference(now: Mapping[str, float], earlier: Sequence[Mapping[str, float]]) -> dict[str, float]:
    difference = defaultdict(float, now)
    for shares in earlier:
        for name, share in shares.items():
            difference[name] -= share / len(earlier)
    return dict(difference)
