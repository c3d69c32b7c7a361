"""Tuples that failed or timed out, and workers that died."""

from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

import obsdk
from obsdk import Fix, Looked, Words, format_seconds, kinds
from obsdk_storm.advice.queues import QueueWait

_NOTABLE_SHARE = 0.001
_TIMEOUT = "topology.message.timeout.secs"


def _doubled(app: obsdk.Application, name: str, condition: str) -> Fix:
    if (now := app.settings.get(name, "")).isdecimal():
        return Fix(f"{condition}, raise {name} to {2 * int(now)}", {name: str(2 * int(now))})
    return Fix(f"{condition}, raise {name}")


class _LostTuples(obsdk.Cause):
    tuples: int
    settled: int
    bolt: str | None = None
    bolt_tuples: int = 0
    """Those that it failed, or neither acked nor failed."""

    def _summary(self, what: str) -> str:
        return f"{self.tuples:,} of {self.settled:,} tuples ({self.tuples / self.settled:.1%}) {what}"


class FailedTuples(_LostTuples):
    """At least 0.1% of a Storm topology's tuples fail.

    Mend the bolt that calls `fail()`, or have it ack bad tuples and emit them to an error stream.
    """

    kind = "failed_tuples"
    label = "tuples that failed"

    def words(self, app: obsdk.Application) -> Words:
        blame = f"{self.bolt} called fail() on {self.bolt_tuples:,}" if self.bolt else "no captured bolt failed them"
        fixes = "mend what makes it fail", "ack bad tuples and emit them to an error stream, as a spout replays them"
        summary = self._summary("failed")
        return Words(summary, f"{summary}; {blame}", [Fix(text, changes_code=True) for text in fixes])


class TimedOutTuples(_LostTuples):
    """At least 0.1% of a Storm topology's tuples time out.

    Mend the bolt that never acks them, the queue that they wait in, or the workers that die.
    """

    kind = "timed_out_tuples"
    label = "tuples that timed out"
    workers_died: bool

    def words(self, app: obsdk.Application) -> Words:
        if self.bolt_tuples:
            cause = f"{self.bolt} neither acked nor failed {self.bolt_tuples:,} tuples"
            fixes = [Fix(f"make {self.bolt} ack or fail on every path", changes_code=True)]
            fixes.append(_doubled(app, _TIMEOUT, "if it holds tuples on purpose"))
        elif self.bolt:
            cause = f"they wait in the queue of bolt {self.bolt}"
            fixes = [Fix("shorten that queue first: each replay of a timed-out tuple makes it longer")]
        elif self.workers_died:
            cause, fixes = "workers died, and the tuples in them with them", [Fix("stop the workers from dying")]
        else:
            cause = "no bolt was seen to drop them or keep them waiting"
            fixes = [
                _doubled(app, _TIMEOUT, "if they are slow"),
                Fix("call resetTimeout() for them", changes_code=True),
            ]
        summary = self._summary("timed out")
        return Words(summary, f"{summary} ({_TIMEOUT} is {app.settings.get(_TIMEOUT, 'unknown')}); {cause}", fixes)


class Deaths(kinds.Outages):
    label = "worker restarts"
    error: str
    component: str | None
    alike: int

    def words(self, app: obsdk.Application) -> Words:
        died = "a worker died" if self.restarts == 1 else f"workers died {self.restarts:,} times"
        which = "" if self.alike == self.restarts else f" of {self.alike:,}"
        which += f" in {self.component}" if self.component else ""
        # Without a worker's start, as in a log at WARN, only the time from one death to the next is known.
        down = ("" if app.has("task") else "at most ") + format_seconds(self.down_s or 0)
        if self.component:
            text = "catch the exception in {} and fail or ack the tuple: one that escapes stops the worker"
            unknown = Fix(text.format(self.component), changes_code=True)
        else:
            unknown = Fix("read that worker's worker.log and worker.log.err just before the death")
        return self.explained(
            "Restarting workers",
            f"{died}, and tasks were down for {down}; the cause{which}: {self.error}",
            unknown,
            basis="the time from each death until the next worker ran its tasks",
        )


def lost_tuples(app: obsdk.Application, queue: QueueWait | None) -> Iterator[obsdk.Cause | Looked]:
    totals = app.query(
        """select component, any_value(attributes->>'storm.kind') = 'spout' as spout, sum(acked) as acked,
                  sum(failed) as failed, sum(timed_out) as timed_out, sum(executed - ticks) as executed,
                  coalesce(sum(executed) filter (sampled), 0) as sampled
           from storm_reading join span on id = 'stage:' || component
           where not starts_with(component, '__') group by component order by component"""
    )
    spouts, bolts = [row for row in totals if row["spout"]], [row for row in totals if not row["spout"]]
    failed, timed_out = (sum(row[name] for row in spouts) for name in ("failed", "timed_out"))
    settled = failed + timed_out + sum(row["acked"] for row in spouts)
    for count, what, kind in ((failed, "failed", FailedTuples), (timed_out, "timed out", TimedOutTuples)):
        if not count:
            why = _could_not_show(app, what, bolts) if settled else "no spout's tuple was acked or failed"
            yield Looked(kind, not why, why)
        elif count < _NOTABLE_SHARE * settled:
            app.notes.append(f"{count:,} of {settled:,} tuples {what}.")
        elif kind is FailedTuples:
            yield FailedTuples(tuples=count, settled=settled, **_worst(bolts, lambda bolt: bolt["failed"], 1))
        else:
            waits = {"span_id": queue.span_id, "bolt": queue.bolt} if queue else {}
            blame = _worst(bolts, _unsettled, max(count / 2, 2)) or waits
            died = bool(app.timeline.of_kind("restart"))
            yield TimedOutTuples(tuples=count, settled=settled, workers_died=died, **blame)


def _could_not_show(app: obsdk.Application, what: str, bolts: list[dict[str, Any]]) -> str | None:
    if app.settings.get("topology.acker.executors") == "0":
        return "with no ackers, every tuple is acked at once"
    if what == "failed":
        return "bolts failed some, which no spout heard of" if any(bolt["failed"] for bolt in bolts) else None
    if app.settings.get("topology.enable.message.timeouts", "").lower() == "false":
        return "timeouts are off"
    timeout = app.settings.get(_TIMEOUT, "")
    ((seconds,),) = app.sql("select (max(end_ns) - min(start_ns)) / 1e9 from storm_reading")
    return "the run was shorter than the timeout" if timeout.isdecimal() and seconds < int(timeout) else None


def _worst(bolts: list[dict[str, Any]], count: Callable[[dict[str, Any]], int], least: float) -> dict[str, Any]:
    if (worst := max(bolts, key=count, default=None)) is None or count(worst) < least:
        return {}
    return {"span_id": f"stage:{worst['component']}", "bolt": worst["component"], "bolt_tuples": count(worst)}


def _unsettled(bolt: dict[str, Any]) -> int:
    """Tuples that it neither acked nor failed; none if the error of Storm's sampled counts could explain them."""
    count: int = bolt["executed"] - bolt["acked"] - bolt["failed"]
    return count if count > _NOTABLE_SHARE * bolt["sampled"] else 0


def deaths(app: obsdk.Application) -> Iterator[Deaths]:
    rows = app.sql(
        """select start_ns, coalesce(end_ns, $1), error, attributes->>'storm.component'
           from span where kind = 'restart' order by start_ns""",
        app.end_ns,
    )
    if not rows and app.has("task") and not app.has("storm_reading"):
        app.notes.append("No worker died in the time that these logs cover.")
    for (error, component), alike in Counter(row[2:] for row in rows).most_common(1):
        down_s, span_id = obsdk.Intervals.of(row[:2] for row in rows).ns / 1e9, component and f"stage:{component}"
        yield Deaths(
            span_id=span_id,
            at_most_s=down_s,
            down_s=down_s,
            restarts=len(rows),
            error=error,
            component=component,
            alike=alike,
        ).traced(app, error)
