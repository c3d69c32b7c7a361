"""Participation over a loaded run: the HTML report's panel, and a finding for engines that log their activities."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby

import obsdk
from obsdk import Window
from obsdk_online._leader import Leader
from obsdk_online._streams import Settings, Streams
from obsdk_online._tables import whole

_MOST_WINDOWS = 60
_MOST_SERIES = 8
_LEAST_SHARE = 0.15


def _windows(app: obsdk.Application) -> list[Window]:
    update = whole(app)
    if not update.activities or any(code == "averaged" for code, _, _ in update.gaps):
        return []
    times = [time for activity in update.activities for time in (activity.start_ns, activity.end_ns)]
    lengths = (step * 10**power for power in range(19) for step in (1, 2, 5))
    length = next(length for length in lengths if length * _MOST_WINDOWS >= max(times) - min(times))
    update.ended = True
    windows = Streams(Settings(length), None, {}).take(update, None, 0)
    return [replace(window, edges=lambda: iter(())) for window in windows if isinstance(window, Window)]


def detect(app: obsdk.Application) -> Iterator[Leader | obsdk.Looked]:
    """A finding for each thing that was the bottleneck for a good part of the run."""
    windows = _windows(app)
    for window in windows:
        for violation in window.violations:
            app.add_gap(violation.code, violation.message, "check the instrumentation", violation.count)
        for gap in window.gaps:
            app.add_gap(gap.code, gap.message, count=gap.count)
    found = [window.bottleneck for window in windows if window.bottleneck]
    for (kind, name), count in Counter((each.kind, each.name) for each in found).most_common(3):
        own = [each for each in found if (each.kind, each.name) == (kind, name)]
        share = sum(each.participation for each in own) / count
        if share * count / len(windows) < _LEAST_SHARE:
            continue
        worker = Counter(each.worker for each in own).most_common(1)[0][0]
        length_s = (windows[0].end_ns - windows[0].start_ns) / 1e9
        yield Leader(
            dimension=kind,
            name=name,
            worker=worker,
            windows=count,
            all_windows=len(windows),
            participation=share,
            at_most_s=share * count * length_s,
        )
    if found:
        yield obsdk.Looked(Leader)


def panels(app: obsdk.Application) -> Iterator[obsdk.Panel]:
    windows = _windows(app)
    if not any(window.by_activity for window in windows):
        return
    length = obsdk.format_seconds((windows[0].end_ns - windows[0].start_ns) / 1e9)
    panel = obsdk.Panel("Participation over time")
    if any(window.estimated for window in windows):
        panel.text(f"Estimated from busy time in windows of {length}, as this engine reports rates and no messages.")
    else:
        panel.text(f"Each one's share of the critical paths through windows of {length}.")
    for dimension in ("operator", "activity", "worker"):
        if len(series := _series(windows, f"by_{dimension}")) > (dimension != "operator"):
            panel.chart(series, title=f"By {dimension}", kind="stacked", y_unit="ratio")
    units = {"From": "time", "To": "time", "Participation": "ratio"}
    columns = ["Bottleneck", "From", "To", "Participation"]
    yield panel.table(columns, _reigns(windows), title="The bottleneck", units=units, bar="Participation")


def _series(windows: Sequence[Window], summary: str) -> dict[str, list[tuple[float, float | None]]]:
    totals: Counter[str] = Counter()
    for window in windows:
        totals.update(getattr(window, summary))
    shown = [name for name, total in totals.most_common(_MOST_SERIES) if total > 0]
    points: dict[str, defaultdict[int, float]] = {name: defaultdict(float) for name in shown}
    for window in windows:
        for name, share in getattr(window, summary).items():
            if share > 0:
                points.setdefault(name if name in shown else "all others", defaultdict(float))[window.start_ns] += share
    return {name: list(shares.items()) for name, shares in points.items()}


def _reigns(windows: Sequence[Window]) -> Iterator[tuple[str, int, int, float]]:
    """The stretches of windows that have the same bottleneck."""
    for name, run in groupby(windows, lambda window: window.bottleneck and window.bottleneck.name):
        same = list(run)
        if name is not None:
            shares = [window.bottleneck.participation for window in same if window.bottleneck]
            yield name, same[0].start_ns, same[-1].end_ns, sum(shares) / len(shares)
