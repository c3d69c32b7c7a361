"""What an adapter reports about a running application, in no framework's terms."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import msgspec

from obsdk._model.schema import Column, Table

if TYPE_CHECKING:
    from obsdk._model.application import Application

END_OF_TIME = 2**62

ACTIVITY = Table(
    "activity",
    "What a worker did for a while, or a message between workers. Only engines that log their activities have it.",
    (
        Column("activity", "VARCHAR", "Such as `processing`, `waiting` or `data`."),
        Column("worker", "VARCHAR", "Who did it, or sent it."),
        Column("start_ns", "BIGINT", "Its start."),
        Column("end_ns", "BIGINT", "Its end, or a message's arrival."),
        Column("operator", "VARCHAR", "The operator that ran."),
        Column("to_worker", "VARCHAR", "A message's receiver."),
        Column("share", "DOUBLE", "For a rate, the part of the interval so spent."),
    ),
)


class Activity(msgspec.Struct, frozen=True, gc=False, omit_defaults=True):
    """What one worker did for a while, or a message if `to_worker` is set. Also a line of an activity log.

    Three names have a meaning: `waiting` (for another worker; never on a path), `idle` (no input has come; never the
    bottleneck) and `backpressured`. An engine that has only rates sets `share`, the part of the interval so spent.
    """

    activity: str
    worker: str
    start_ns: int
    end_ns: int
    operator: str | None = None
    to_worker: str | None = None
    share: float | None = None


class TaskRun(msgspec.Struct, frozen=True, gc=False):
    """A task that a central scheduler gave to `process`. Report it when it starts, and again with its end.

    `phases` splits its time into (activity, nanoseconds), in order; what is left over is `processing`.
    """

    id: str
    process: str
    operator: str
    start_ns: int
    end_ns: int | None = None
    phases: tuple[tuple[str, int], ...] = ()


class Episode(msgspec.Struct, frozen=True, gc=False):
    """A finished stretch of the run that can serve as a window: a `micro-batch` or a `checkpoint`."""

    kind: str
    name: str
    start_ns: int
    end_ns: int


class Update(msgspec.Struct, kw_only=True, omit_defaults=True):
    """What is new in one application. A follower yields one with `caught_up` set when it has nothing more to read."""

    application: str
    activities: Sequence[Activity] = ()
    tasks: Sequence[TaskRun] = ()
    episodes: Sequence[Episode] = ()
    links: Sequence[tuple[str, str]] = ()
    """Which operator feeds which. Replaces earlier links."""
    stream: Mapping[str, Sequence[Mapping[str, Any]]] = {}
    """New rows of the tables that the model of a stream reads, by table."""
    gaps: Sequence[tuple[str, int, str]] = ()
    """What was lost or skipped: code, count and message."""
    complete_ns: int | None = None
    """A promise that nothing reported later starts before this. Without it, each worker's progress is tracked."""
    quiet_is_waiting: bool = False
    """All work is reported, so time with no activity is waiting rather than unknown."""
    position: str | None = None
    """Given back as `Loader.position` to go on after this update. Without it, a restart reads from the start."""
    caught_up: bool = False
    ended: bool = False

    def add_to(self, app: "Application") -> None:
        """Keep the activities and gaps in a loaded application, so that its report shows participation over time.

        Under `watch`, the update is passed on.
        """
        if pass_on := getattr(app._store, "take", None):
            pass_on(self)
            return
        app.create(ACTIVITY)
        usable = [a for a in self.activities if max(abs(a.start_ns), abs(a.end_ns)) < END_OF_TIME]
        app.extend("activity", Activity.__struct_fields__, map(msgspec.structs.astuple, usable))
        if usable:
            first, last = min(a.start_ns for a in usable), max(a.end_ns for a in usable)
            app.start_ns = first if app.start_ns is None else min(first, app.start_ns)
            app.end_ns = last if app.end_ns is None else max(last, app.end_ns)
        if unusable := len(self.activities) - len(usable):
            app.add_gap("impossible_time", "records dated past the year 2116 are left out", count=unusable)
        for code, count, message in self.gaps:
            app.add_gap(code, message, count=count)
