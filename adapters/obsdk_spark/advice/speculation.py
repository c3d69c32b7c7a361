"""Speculative copies of tasks that hardly ever finish first."""

from collections.abc import Iterator

import obsdk
from obsdk import Words, edits, format_seconds
from obsdk_spark.advice.context import Run
from obsdk_spark.advice.fixes import assigned

_FEWEST_COPIES, _RARELY, _NOTICEABLE = 5, 0.05, 0.05


class WastedSpeculation(obsdk.Cause):
    """Speculative copies took a twentieth of all task time, and at most one in twenty finished first.

    Turn speculation off. That saves core-hours, and at most the time in which other tasks waited for the slots.
    """

    kind = "wasted_speculation"
    copies: int
    won: int
    wasted_s: float
    wasted_share: float

    def words(self, app: obsdk.Application) -> Words:
        waited = "the time in which other tasks waited for a slot while copies ran"
        return Words(
            "Speculation that only wastes",
            f"{self.won:,} of {self.copies:,} speculative copies finished first; the others took "
            f"{format_seconds(self.wasted_s)}, {self.wasted_share:.0%} of all task time",
            [assigned("set ", {"spark.speculation": "false"}, ": the slow tasks are as slow on another machine")],
            basis="this saves core-hours, not time" if self.figure == "resources" else waited,
        )


def find(app: obsdk.Application) -> Iterator[obsdk.Cause]:
    if not (app.simulator and Run.of(app).settings.is_on("spark.speculation")):
        return
    tasks = app.timeline.tasks
    copies = (tasks["speculative"] == 1) & tasks.settled
    lost, count = copies & ~tasks.succeeded, int(copies.sum())
    won, wasted_ns, all_ns = count - int(lost.sum()), int(tasks.wall_ns[lost].sum()), int(tasks.wall_ns.sum())
    if count >= _FEWEST_COPIES and won <= _RARELY * count and wasted_ns > _NOTICEABLE * all_ns:
        # A replay would keep the order of jobs that only happened to follow each other, and so miss the gain.
        queued = tasks.ordinary & (tasks.of_parent("start_ns") > 0)
        waits = obsdk.Intervals(tasks.of_parent("start_ns")[queued], tasks.start_ns[queued])
        blocked_s = (waits & obsdk.Intervals(tasks.start_ns[lost], tasks.end_ns[lost])).ns / 1e9
        blocks = blocked_s >= app.worthwhile_s
        yield WastedSpeculation(
            copies=count,
            won=won,
            wasted_s=wasted_ns / 1e9,
            wasted_share=wasted_ns / all_ns,
            edits=() if blocks else (edits.Drop(tasks.id[lost].tolist()),),
            figure="bound" if blocks else "resources",
            at_most_s=round(blocked_s, 3) if blocks else None,
        )
