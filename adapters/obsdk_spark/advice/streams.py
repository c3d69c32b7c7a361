"""Fixes for a stream that falls behind, and batches that outrun their trigger.

The log does not hold the trigger's interval. But while a stream keeps up, Spark starts each batch on a multiple of it.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import obsdk
from obsdk import Fix, format_seconds, kinds
from obsdk_spark.advice.context import Run
from obsdk_spark.advice.fixes import in_code, resized
from obsdk_spark.read.events.readings import FEWEST_BATCHES, ON_TIME_NS

_INTERVALS_S = (3600, 1800, 900, 600, 300, 180, 120, 90, 60, 45, 30, 20, 15, 10, 8, 6, 5, 4, 3, 2, 1, 0.5)
_AT_THE_SOURCE = ("latestOffset", "getOffset", "setOffsetRange", "getEndOffset", "getBatch")


class Batch(NamedTuple):
    id: str
    start: int
    end: int
    rows: float
    lag: float | None

    @property
    def ns(self) -> int:
        return self.end - self.start


def by_query(app: obsdk.Application) -> dict[str, list[Batch]]:
    """By the query's run id, in order, less the first batch, which pays for start-up and the backlog."""
    run, queries = Run.of(app), defaultdict(list)
    for span in sorted(app.timeline.of_kind("micro_batch"), key=lambda span: span.start_ns or 0):
        if span.start_ns and span.end_ns:
            measures = run.measures[span.id]
            batch = Batch(span.id, span.start_ns, span.end_ns, measures.get("input rows", 0), measures.get("lag"))
            queries[span.id.removeprefix("batch:").rpartition(".")[0]].append(batch)
    return {id: batches[1:] for id, batches in queries.items()}


class SlowBatches(kinds.Lag):
    label = "batches against their trigger"
    trigger_s: float
    batches: int
    late_batches: int
    longest_s: float
    longest_phase: str
    """Of the slowest batch."""

    def stands(self, others: Sequence[obsdk.Cause]) -> bool:
        return not any(isinstance(other, kinds.FallingBehind) for other in others)

    def words(self, app: obsdk.Application) -> obsdk.Words:
        return obsdk.Words(
            "Overrunning the trigger",
            f"{self.late_batches:,} of {self.batches:,} batches took longer than their trigger of "
            f"{format_seconds(self.trigger_s)} (inferred from when batches started), "
            f"up to {format_seconds(self.longest_s)}",
            [_for_phase(self.longest_phase)],
            basis="the time by which batches overran",
        )


def find(app: obsdk.Application) -> Iterator[obsdk.Cause | obsdk.Looked]:
    for batches in by_query(app).values():
        if not (trigger := _trigger(batches)):
            app.cannot_see.append("the stream's trigger interval")
            continue
        recent = batches[len(batches) // 2 :]  # Early overruns are warm-up.
        if len(batches) < FEWEST_BATCHES or sum(batch.ns > trigger for batch in recent) * 3 < len(recent):
            yield obsdk.Looked(SlowBatches)
            continue
        slowest = max(batches, key=lambda batch: batch.ns)
        yield SlowBatches(
            span_id=slowest.id,
            at_most_s=sum(max(batch.ns - trigger, 0) for batch in batches) / 1e9,
            trigger_s=trigger / 1e9,
            batches=len(batches) + 1,
            late_batches=sum(batch.ns > trigger for batch in batches),
            longest_s=slowest.ns / 1e9,
            longest_phase=_longest_phase(app, slowest),
        )


def falling_behind(cause: kinds.Overloaded, app: obsdk.Application) -> obsdk.Words:
    batches = by_query(app)[cause.operator.id if cause.operator else ""]
    if not all(batch.lag and after.start - batch.end > 2 * ON_TIME_NS for batch, after in pairwise(batches[-3:])):
        return obsdk.Words(fixes=_more_capacity(cause, app, batches))
    last = batches[-1]
    return obsdk.Words(
        evidence=f"its last batch took {last.rows:,.0f} rows in {format_seconds(last.ns / 1e9)}, left {last.lag:,.0f} "
        "behind, and the one before waited for its trigger",
        fixes=[in_code("raise maxOffsetsPerTrigger, or shorten the trigger")],
        no_help="more executors: batches would only wait longer",
        basis="the rows of a batch over the time between batches",
    )


def _more_capacity(cause: kinds.Overloaded, app: obsdk.Application, batches: list[Batch]) -> Iterator[Fix]:
    if (phase := _longest_phase(app, batches[-1])) != "addBatch":
        yield _for_phase(phase)
    if cause.needed:
        yield replace(resized(app, f"give it {cause.needed:,} task slots", cause.needed), parallelism=cause.plan)
    if cause.limit == "skew":
        yield in_code(
            "spread its hot key: salt the key before the shuffle or, for a Kafka partition, set minPartitions"
        )
    if cause.limit == "partitions":
        count = cause.needed_without_maximum or f"more than {cause.max_parallelism}"
        yield in_code(
            f"give its dearest stage {count} tasks, by repartition() or Kafka's minPartitions, and as many slots"
        )
    if batches[-1].lag:
        yield in_code("raise maxOffsetsPerTrigger, so that more rows share each batch's fixed cost")
    yield in_code("make each row cheaper: `Where the time went` names the operators")


def _longest_phase(app: obsdk.Application, batch: Batch) -> str:
    times = app.rows("measure", "name", "value", subject_id=[batch.id], unit=["ns"])
    phases = {name.removesuffix(" time"): ns for name, ns in times}
    return str(max(phases.keys() - {"triggerExecution"}, key=phases.__getitem__, default="addBatch"))


def _for_phase(phase: str) -> Fix:
    if phase == "addBatch":
        return Fix("speed up the batch's own stages, or add cores; a cap like maxOffsetsPerTrigger only bounds a batch")
    if phase == "queryPlanning":
        return Fix("simplify the query: planning it takes longest")
    if phase in _AT_THE_SOURCE:
        return Fix("asking the source what is new takes longest: check its health, or keep fewer files in its path")
    if phase in ("walCommit", "commitOffsets"):
        return Fix(f"{phase} takes longest: move the whole checkpoint to faster storage, or lengthen the trigger")
    return Fix(f"{phase} takes longest: see what it waits for in the driver's log")


def _trigger(batches: list[Batch]) -> int | None:
    waited = [batch.start for before, batch in pairwise(batches) if batch.start - before.end > 2 * ON_TIME_NS]
    for interval in (int(seconds * 1e9) for seconds in _INTERVALS_S):
        on_time = {start for start in waited if start % interval <= ON_TIME_NS}
        # Two starts can share a longer interval by chance, so at least one pair of batches must be that far apart.
        adjacent = any(round((b.start - a.start) / interval) == 1 and b.start in on_time for a, b in pairwise(batches))
        if len(on_time) >= max(2, 0.8 * len(waited)) and adjacent:
            return interval
    return None
