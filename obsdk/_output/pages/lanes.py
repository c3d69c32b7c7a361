"""Intervals in lanes, as the columns that assets/lanes.js draws. The timeline and plugins' lanes share them."""

from itertools import pairwise
from typing import Any

from obsdk._output.pages.values import Widget, shown
from obsdk._output.timing import Rows

MOST_INTERVALS = 60_000
Interval = tuple[str, int, int, str] | tuple[str, int, int, str, str]
_MOST_ROWS = 16
# A category has one colour everywhere in the page. The names are variables of assets/report.css.
TONES = {
    **dict.fromkeys(("compute", "running", "busy"), "work"),
    **dict.fromkeys(("failed", "failed_attempt"), "bad"),
    **dict.fromkeys(("cpu_wait", "runnable", "preempted"), "c4"),
    **dict.fromkeys(("shuffle_wait", "blocked"), "c1"),
    **dict.fromkeys(("unknown", "idle", "killed"), "idle"),
    "driver": "driver",
    "gc": "c3",
    "serialization": "c2",
    "scheduling": "c5",
    "executor_wait": "c6",
    "startup": "c7",
}
SERIES_TONES = ("c0", "c1", "c2", "c3", "c4", "c5", "c6", "c7")


def lanes(intervals: list[Interval], origin_ns: int | None) -> Widget | None:
    if not intervals:
        return None
    kept = sorted(intervals, key=lambda interval: interval[1] - interval[2])[:MOST_INTERVALS]
    drawing = Drawing(int(min(interval[1] for interval in kept)) if origin_ns is None else origin_ns)
    for name in dict.fromkeys(interval[0] for interval in intervals):
        drawing.lane(name, shown(name))
    for lane, start, end, category, *label in sorted(kept, key=lambda interval: interval[1]):
        drawing.add(lane, int(start), int(end), drawing.category(category), label[0] if any(label) else category)
    cut = len(intervals) > len(kept) and f"The longest {len(kept):,} of {len(intervals):,} intervals are drawn."
    return Widget("lanes", drawing.data(), cut)


class Drawing:
    """Add each lane's intervals in order of their start."""

    def __init__(self, origin_ns: int) -> None:
        self._origin_ns = origin_ns
        self._lanes: dict[object, tuple[int, Rows]] = {}
        self._lane_names: list[str] = []
        self._styles: dict[tuple[str, str | None], int] = {}
        self._categories: dict[str, int] = {}
        self._labels: dict[str, int] = {}
        self._items: list[tuple[int, int, int, int, int, int]] = []

    def lane(self, key: object, name: str, rows: int | None = None) -> None:
        self._lanes[key] = len(self._lane_names), Rows(rows or _MOST_ROWS)
        self._lane_names.append(name)

    def lanes(self) -> dict[object, int]:
        return {key: index for key, (index, _) in self._lanes.items()}

    def style(self, tone: str, legend: str | None = None) -> int:
        return self._styles.setdefault((tone, legend), len(self._styles))

    def category(self, category: str, name: str | None = None) -> int:
        """A style that the legend lists."""
        if category not in self._categories:
            used = {tone for tone, legend in self._styles if legend}
            unused = (tone for tone in reversed(SERIES_TONES) if tone not in used)
            tone = TONES.get(category) or next(unused, SERIES_TONES[len(self._categories) % len(SERIES_TONES)])
            self._categories[category] = self.style(tone, shown(name or category, 80))
        return self._categories[category]

    def add(self, lane: object, start_ns: int, end_ns: int, style: int, label: str) -> int:
        """Returns the interval's index."""
        index, rows = self._lanes[lane]
        start, end = start_ns - self._origin_ns, max(end_ns, start_ns) - self._origin_ns
        text = self._labels.setdefault(label, len(self._labels))
        self._items.append((index, rows.place(start, end), start // 1000, end // 1000 - start // 1000, style, text))
        return len(self._items) - 1

    def data(self) -> dict[str, Any]:
        lane, row, start, length, style, label = zip(*self._items, strict=True) if self._items else ((),) * 6
        return {
            "lanes": self._lane_names,
            "styles": list(self._styles),
            "labels": [shown(text) for text in self._labels],
            "lane": lane,
            "row": row,
            # Microseconds after the previous start, which pack to a fraction of the size.
            "step": [later - earlier for earlier, later in pairwise((0, *start))],
            "length": length,
            "style": style,
            "label": label,
        }
