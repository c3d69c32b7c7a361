"""Where windows begin and end: on a regular grid, at episodes, or where the caller says."""

import re
from collections import deque
from collections.abc import Iterable, Sequence
from decimal import Decimal
from typing import Protocol

import obsdk
from obsdk_online._window import Bounds

WindowSpec = str | int | Iterable[tuple[int, int]]

_UNITS = {"ns": 1, "us": 10**3, "ms": 10**6, "s": 10**9, "m": 60 * 10**9, "min": 60 * 10**9, "h": 3600 * 10**9}
_EPISODES = ("micro-batch", "checkpoint")
_LONGEST_NS = 2**61
_EPISODE_MEMORY_NS = 300 * 10**9


def nanoseconds(duration: str | int, what: str, *, least: int = 1) -> int:
    """A duration such as `10s` or `250ms`; a Python integer is nanoseconds."""
    if isinstance(duration, int):
        length = duration
    elif (match := re.fullmatch(r"(\d+\.?\d*|\.\d+) ?([a-z]+)", duration.strip())) and match[2] in _UNITS:
        length = int(Decimal(match[1]) * _UNITS[match[2]])
    else:
        others = f", or one of {', '.join(_EPISODES)}" if what == "window" else ""
        raise obsdk.InputError(f"{what} {duration!r} is no duration: give a number with ns, us, ms, s, m or h{others}")
    if not least <= length < _LONGEST_NS:
        raise obsdk.InputError(f"{what} {duration!r} is out of range: give from {least} ns to 70 years")
    return length


class Cuts(Protocol):
    """The windows still to come, in order."""

    def peek(self, first_ns: int | None) -> Bounds | None:
        """The next window, if it is known. `first_ns` is when the earliest record still held begins."""

    def advance(self) -> None:
        """Go past the window that `peek` gave."""

    def needed_from(self, watermark: int) -> int | None:
        """The time before which no window to come has any use for records; None if that is not known yet."""


class Grid:
    """Tumbling or sliding windows, which start at multiples of the slide."""

    def __init__(self, length: int, slide: int) -> None:
        self.length, self.slide = length, slide
        self._start: int | None = None
        self._peeked = 0

    def peek(self, first_ns: int | None) -> Bounds | None:
        if self._start is not None:
            self._peeked = self._start
        elif first_ns is not None:  # A sliding window that began earlier would be mostly empty.
            self._peeked = first_ns // self.slide * self.slide
        else:
            return None
        return Bounds(self._peeked, self._peeked + self.length)

    def advance(self) -> None:
        self._start = self._peeked + self.slide

    def skip_to(self, time: int) -> None:
        """Go on with the first window that ends after this time."""
        self._start = ((time - self.length) // self.slide + 1) * self.slide

    def needed_from(self, watermark: int) -> int | None:
        return self._start


class Episodes:
    """A window for each micro-batch or checkpoint, known once it is over."""

    def __init__(self, kind: str) -> None:
        self.kind = kind
        self._known: deque[Bounds] = deque()
        self._last_start: int | None = None

    def learn(self, episodes: Sequence[obsdk.Episode]) -> None:
        new = [Bounds(e.start_ns, e.end_ns, e.name) for e in episodes if e.kind == self.kind and e.end_ns > e.start_ns]
        if new:
            self._known = deque(sorted({*self._known, *new}, key=lambda bounds: (bounds.end, bounds.start)))

    def peek(self, first_ns: int | None) -> Bounds | None:
        return self._known[0] if self._known else None

    def advance(self) -> None:
        self._last_start = self._known.popleft().start

    def needed_from(self, watermark: int) -> int | None:
        if self._last_start is None:
            return None
        # Episodes of different queries overlap, so one that ends later may have begun earlier.
        return min(self._last_start, watermark - _EPISODE_MEMORY_NS, *(bounds.start for bounds in self._known))


class Given:
    """The caller's own windows."""

    def __init__(self, windows: Iterable[tuple[int, int]]) -> None:
        self._windows = iter(windows)
        self._next: Bounds | None = None
        self.advance()

    def peek(self, first_ns: int | None) -> Bounds | None:
        return self._next

    def advance(self) -> None:
        before, pair = self._next, next(self._windows, None)
        self._next = None if pair is None else Bounds(int(pair[0]), int(pair[1]))
        if self._next and not -_LONGEST_NS * 2 < self._next.start < self._next.end < _LONGEST_NS * 2:
            raise obsdk.InputError(f"window {pair} is empty or out of range: give (start_ns, end_ns), with start first")
        if self._next and before and self._next.start < before.start:
            raise obsdk.InputError(f"window {pair} starts before the one ahead of it: sort windows by their start")

    def needed_from(self, watermark: int) -> int | None:
        return self._next.start if self._next else watermark


def cuts_for(window: WindowSpec, slide: str | int | None) -> Cuts:
    if isinstance(window, str | int) and window not in _EPISODES:
        length = nanoseconds(window, "window")
        step = length if slide is None else nanoseconds(slide, "slide")
        if step > length:
            raise obsdk.InputError(f"slide {slide!r} is longer than the window, which would skip time: shorten it")
        return Grid(length, step)
    if slide is not None:
        raise obsdk.InputError("only windows of a fixed length can slide: give a duration as the window")
    return Episodes(window) if isinstance(window, str) else Given(window)
