"""One application's evolving activity graph: records come in, are held while needed, and leave as windows."""

from collections import Counter, deque
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

import obsdk
from obsdk_online._cuts import Cuts, Episodes, Grid
from obsdk_online._judge import judge
from obsdk_online._loads import Loads
from obsdk_online._repair import MOST_SKEW_NS, Audit
from obsdk_online._rows import END, END_OF_TIME, NO_ROWS, NONE, START, TO, Names, Rows, earliest, latest, ordering, pick
from obsdk_online._watermark import Watermark
from obsdk_online._window import Bounds, summarise

MOST_HELD = 4_000_000
"""Records held for one application, at 56 bytes each. Beyond it windows close early, and the rest counts as late."""
_HISTORY = 5
_LOOKAHEAD = 4096
_MOST_EMPTY_WINDOWS, _MOST_UNCHANGING_WINDOWS = 1000, 100_000
_MOST_POSITIONS = 1024
_BEGINNING = -END_OF_TIME


class Stream:
    def __init__(
        self,
        application: str,
        cuts: Cuts,
        watermark: Watermark,
        patterns: Sequence[obsdk.Pattern],
        done_ns: int | None = None,
    ) -> None:
        self.application = application
        self._resumed_ns = _BEGINNING if done_ns is None else done_ns
        """After a restart, the windows that end by then are passed over."""
        self._cuts, self._watermark, self._patterns = cuts, watermark, patterns
        if isinstance(cuts, Grid) and done_ns is not None:
            cuts.skip_to(done_ns)
        self._names = Names()
        self._names_limit = 4096
        self._held: list[Rows] = []
        self._first_ns: int | None = None
        self._last_ns = _BEGINNING
        self._complete_ns = self._given_ns = self._released_ns = _BEGINNING
        self._promised = self._quiet_is_waiting = False
        self._margin_ns = 0
        self._loads, self._has_activities = Loads(), False
        self._links: Sequence[tuple[str, str]] = ()
        self._earlier: deque[obsdk.Window] = deque(maxlen=_HISTORY)
        self._losses: Counter[str] = Counter()
        self._loss_messages: dict[str, str] = {}
        self._late_ns = 0.0
        self._positions: deque[tuple[int, object]] = deque()

    def add(self, update: obsdk.Update, now: float, position: object = None) -> None:
        """Take an update in. `position` is where to read from to get it again."""
        for code, count, message in update.gaps:
            self.lose(code, count, message)
        rows = self._encode(update.activities)
        reach = max((episode.end_ns for episode in update.episodes), default=_BEGINNING)
        if rows.size:
            self._held.append(rows)
            first, last = int(rows[START : END + 1].min()), int(rows[START : END + 1].max())
            if first < self._given_ns:
                self._count_late(rows)
            reach = max(reach, last)
            self._first_ns = first if self._first_ns is None else min(first, self._first_ns)
            self._last_ns = max(self._last_ns, last)
            self._watermark.hear(rows, self._names, now)
        self._has_activities |= bool(rows.size)
        self._loads.add(update.stream)
        for reading in () if self._has_activities else update.stream.get("stream_reading", ()):
            # A broker gives only readings, and windows then follow those.
            if (end := reading.get("end_ns")) is not None:
                self._first_ns = min(self._first_ns or end, end - 1)
                self._last_ns = reach = max(self._last_ns, end)
        if reach > _BEGINNING:
            self._remember(reach, position)
        if isinstance(self._cuts, Episodes):
            self._cuts.learn(update.episodes)
        self._links = update.links or self._links
        self._quiet_is_waiting |= update.quiet_is_waiting
        if update.complete_ns is not None:
            self._complete_ns = max(self._complete_ns, update.complete_ns)
        if rows.size or update.complete_ns is not None:
            self._promised = update.complete_ns is not None

    def lose(self, code: str, count: int, message: str) -> None:
        """Note a loss, for the next window to report."""
        self._losses[code] += count
        self._loss_messages.setdefault(code, obsdk.redact(message))

    def take_losses(self) -> list[obsdk.Window.Loss]:
        losses = [obsdk.Window.Loss(code, count, self._loss_messages[code]) for code, count in self._losses.items()]
        self._losses.clear()
        self._loss_messages.clear()
        return losses

    def oldest_position(self, otherwise: object) -> object:
        """Where to read from to get every record that a window to come needs."""
        return self._positions[0][1] if self._positions else otherwise

    def windows(self, now: float, *, ended: bool = False) -> Iterator[obsdk.Window]:
        """The windows that are complete; all that are left, if the application has `ended`."""
        self._advance_watermark(now)
        complete = END_OF_TIME if ended else self._complete_ns
        bounds = self._cuts.peek(self._first_ns)
        if bounds and bounds.end <= complete:
            yield from self._close(complete)
        self._release()

    def _encode(self, activities: Sequence[obsdk.Activity]) -> Rows:
        try:
            rows = self._names.encode(activities)
            if not rows.size or (earliest(rows).min() > _BEGINNING and latest(rows).max() < END_OF_TIME):
                return rows
        except OverflowError:
            pass
        usable = [a for a in activities if max(abs(a.start_ns), abs(a.end_ns)) < END_OF_TIME]
        self.lose("impossible_time", len(activities) - len(usable), "records dated past the year 2116 are left out")
        return self._names.encode(usable)

    def _count_late(self, rows: Rows) -> None:
        late = pick(rows, (rows[START] < self._given_ns) & (latest(rows) > self._resumed_ns))
        if late.size:
            own = pick(late, late[TO] == NONE)
            self._late_ns += float((np.minimum(latest(own), self._given_ns) - earliest(own)).sum(dtype=float))
            behind = obsdk.format_seconds((self._given_ns - int(late[START].min())) / 1e9)
            self.lose("late", late.shape[1], f"records came up to {behind} after their window closed; raise --lateness")

    def _remember(self, reach: int, position: object) -> None:
        if len(self._positions) >= _MOST_POSITIONS:
            pairs = [*self._positions, self._positions[-1]]
            self._positions = deque((max(a[0], b[0]), a[1]) for a, b in zip(pairs[::2], pairs[1::2], strict=False))
        self._positions.append((reach, position))

    def _advance_watermark(self, now: float) -> None:
        heard, silent = self._watermark.time(now)
        if not self._promised and heard is not None:
            self._complete_ns = max(self._complete_ns, heard)
            if silent:
                self.lose("silent_worker", len(silent), f"windows no longer wait for {', '.join(silent[:3])}")
        if sum(rows.shape[1] for rows in self._held) > MOST_HELD:
            self._complete_ns = max(self._complete_ns, int(np.median(self._merged()[START])))

    def _merged(self) -> Rows:
        if len(self._held) != 1:
            self._held = [np.concatenate([NO_ROWS, *self._held], axis=1)]
        return self._held[0]

    def _close(self, complete: int) -> Iterator[obsdk.Window]:
        rows = self._merged()
        rows = self._held[0] = pick(rows, ordering(earliest(rows)))
        begins = earliest(rows)
        begun, taken = NO_ROWS, 0
        while (bounds := self._cuts.peek(self._first_ns)) and bounds.end <= complete:
            upto = max(taken, int(np.searchsorted(begins, bounds.end)))
            begun, taken = np.concatenate((begun, rows[:, taken:upto]), axis=1), upto
            if isinstance(self._cuts, Grid) and not self._worth_giving(self._cuts, bounds, begun, begins[taken:]):
                if self._cuts.peek(self._first_ns) == bounds:
                    return
                continue
            self._cuts.advance()
            if bounds.end > self._resumed_ns:
                ahead = rows[:, taken : taken + _LOOKAHEAD + begun.shape[1] // 2]
                yield self._score(bounds, np.concatenate((begun, ahead), axis=1))
            begun = pick(begun, latest(begun) > self._needed_from())

    def _worth_giving(self, grid: Grid, bounds: Bounds, begun: Rows, later: Rows) -> bool:
        """False past the last record, and in a long stretch where nothing happens, which the grid then skips."""
        if bounds.start >= self._last_ns:
            return False
        if self._given_ns > _BEGINNING and bounds.end - grid.slide >= self._last_ns:
            return False  # It would show only a part of what the last one showed.
        here = pick(begun, latest(begun) > bounds.start)
        if (earliest(here) >= bounds.start).any():
            return True
        # A record that spans so many windows has a wrong time, such as a start of 0.
        next_event = int(np.concatenate((later[:1], latest(here), [self._last_ns])).min())
        count = (next_event - bounds.end) // grid.slide + 1
        if count <= (_MOST_UNCHANGING_WINDOWS if here.size else _MOST_EMPTY_WINDOWS):
            return True
        self.lose(
            "empty_windows", count, f"windows in which no record starts or ends were skipped, from {bounds.start} ns"
        )
        grid.skip_to(next_event)
        return False

    def _score(self, bounds: Bounds, near: Rows) -> obsdk.Window:
        audit = Audit(self._names, gaps=self.take_losses(), doubtful_ns=self._late_ns)
        life = (self._first_ns or 0, self._last_ns) if self._quiet_is_waiting else None
        window = summarise(self.application, bounds, near, audit, life)
        window = replace(window, links=self._links, operators=self._loads.at(bounds.end))
        if window.operators and not self._has_activities:
            window = replace(window, violations=(), degraded=0.0)
        window = judge(window, tuple(self._earlier), self._patterns)
        self._earlier.append(replace(window, edges=lambda: iter(())))
        # A worker whose clock is behind has its part of the next window among earlier records.
        self._margin_ns = min(MOST_SKEW_NS, max((bounds.end - bounds.start) // 4, 2 * audit.skew_ns))
        self._late_ns = 0.0
        self._given_ns = max(self._given_ns, bounds.end)
        return window

    def _needed_from(self) -> int:
        needed = self._cuts.needed_from(self._complete_ns)
        return _BEGINNING if needed is None else needed - self._margin_ns

    def _release(self) -> None:
        """Let go of the records, names and positions that no window to come needs."""
        needed = self._needed_from()
        if (held := sum(rows.shape[1] for rows in self._held)) > MOST_HELD:
            needed = max(needed, int(np.median(latest(self._merged()))))
        elif needed == self._released_ns and len(self._held) < 16:
            return
        rows = self._merged()
        rows = self._held[0] = pick(rows, latest(rows) > needed)
        if needed > self._needed_from():
            self.lose(
                "overflow", held - rows.shape[1], "more records than can be held were dropped: shorten the window"
            )
        self._released_ns = needed
        while self._positions and self._positions[0][0] <= needed:
            self._positions.popleft()
        if len(self._names) > self._names_limit:
            self._names = self._names.only_those_in(rows)
            self._names_limit = 4096 + 2 * len(self._names)
