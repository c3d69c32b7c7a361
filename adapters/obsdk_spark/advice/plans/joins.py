"""Joins that compare every pair, multiply their rows, or move the wrong side."""

import re
from collections.abc import Iterator

import obsdk
from obsdk import Step, Words, edits, format_bytes, format_seconds, kinds
from obsdk_spark._settings import MIB
from obsdk_spark.advice.context import Context
from obsdk_spark.advice.fixes import change, in_code
from obsdk_spark.advice.joins import BROADCASTABLE_BYTES, OTHER_SIDE, side_to_broadcast
from obsdk_spark.advice.plans.steps import brief, feeding, plain, raw_text, shares, shuffling, whole
from obsdk_spark.advice.plans.work import ALL, PERHAPS, PlanCause, Range, Suspect, Work

_EXPLOSION = 10
_PAIRS_A_LOOKUP, _LOOKUP_NS = 10, 50
"""Looking a row up in a hash table costs about as much as so many of the simplest comparisons."""
_CONDITION = re.compile(r"(?:Build\w+, [\w(#)]+, |Product )(.*#.*)")
_THRESHOLD, _ADAPTIVE_THRESHOLD = (f"spark.sql.{part}autoBroadcastJoinThreshold" for part in ("", "adaptive."))


class ExplodingJoin(PlanCause):
    """A join made a million rows or more, and ten times as many as it read.

    Deduplicate a side, or join on more. The figure is a bound: all of the stage's time.
    """

    kind = "exploding_join"
    label = "joins"
    _operator: str
    output_rows: int
    left_rows: int
    right_rows: int

    def words(self, app: obsdk.Application) -> Words:
        keys = self._operator.partition(" on ")[2] if "Loop" not in self._operator else None
        keyed = f"{keys} repeats on both sides: deduplicate or aggregate one first, or join on more"
        return Words(
            "A join that multiplies its rows",
            f"{self._operator} made {self.output_rows:,} rows from {self.left_rows:,} and {self.right_rows:,}",
            [in_code(keyed if keys else "give the join an equality condition, or filter its inputs first")],
            basis="all of that stage's time, since only you know how many of the rows are wanted",
        )


class NestedLoopJoin(PlanCause):
    """A join with no equality to look rows up by compared every pair, and kept under a tenth of them.

    Give it an equality. The price is that of the comparisons, less that of the lookups.
    """

    kind = "nested_loop_join"
    label = "nested-loop joins"
    explains = ("skew", "straggler")
    condition: str
    pairs: int
    output_rows: int

    def words(self, app: obsdk.Application) -> Words:
        if " OR isnull(" in self.condition:
            fix = "write NOT IN as NOT EXISTS or a left_anti join, if its columns hold no nulls"
        elif _alternatives(self.condition) > 1:
            fix = "join once on each equality of the OR and union the results, leaving out pairs that matched before"
        elif re.search(r" [<>]=? ", self.condition):
            fix = "round the compared values into buckets, join on the bucket, and keep this condition as a filter"
        else:
            fix = "compute a key on each side that matching rows share, and join on that as well"
        return Words(
            "A join that compares every pair of rows",
            f"it tested {self.condition} on up to {self.pairs:,} pairs, to keep {self.output_rows:,}",
            [in_code(fix)],
            "a broadcast hint: every pair would still be compared",
            "a replay with hash lookups in place of the comparisons",
        )


class BroadcastJoin(PlanCause):
    """A join shuffled a side ten times as large as the other, which is small enough to broadcast.

    Broadcast the small side. The price is that of shuffling and sorting the large one.
    """

    kind = "broadcast_join"
    label = "joins that could broadcast"
    explains = ("shuffle_wait",)
    _operator: str
    side: str
    small_bytes: int
    large_bytes: int

    def words(self, app: obsdk.Application) -> Words:
        settings = Context(app, self.span_id).settings
        name = _ADAPTIVE_THRESHOLD if _ADAPTIVE_THRESHOLD in settings.values and settings.since(3, 2) else _THRESHOLD
        fixes = [in_code(f"wrap the {self.side} side in broadcast()")]
        # Without adaptive execution the threshold is compared with an estimate, which the log does not hold.
        if settings.adaptive and settings.size(name, "10m") < self.small_bytes:
            fixes.append(change(settings, "raise", name, "10m", f"{max(2 * self.small_bytes // MIB, 10)}m"))
        large, small = format_bytes(self.large_bytes), format_bytes(self.small_bytes)
        return Words(
            "A join could broadcast its small side",
            f"{self._operator} shuffled {large} to meet a {self.side} side of only {small}",
            fixes,
            basis="a replay without the large side's shuffle and sort, less an estimate for the broadcast",
        )


class LargeBroadcast(PlanCause):
    """The driver built and sent a broadcast of over 100 MiB, with at least half as many rows as the side that it joins.

    Let that join shuffle, or broadcast its other side. The figure is a bound: all from collecting it to using it.
    """

    kind = "large_broadcast"
    label = "large broadcasts"
    explains = ("driver_gap",)
    bytes: int
    rows: int
    other_rows: int
    driver_s: float
    _join: str
    _is_inner: bool
    """Other joins can broadcast only one of their sides."""

    def covers(self, other: obsdk.Cause) -> bool:
        return isinstance(other, kinds.DriverGap) and other.where == "within" and other.total_s < 2 * self.driver_s

    def words(self, app: obsdk.Application) -> Words:
        settings = Context(app, self.span_id).settings
        swap = ", or put it on the smaller side" if self._is_inner else ""
        fixes = [in_code(f"remove the broadcast hint from {self._join}{swap}")]
        if settings.size(_THRESHOLD, "10m") > 10 * MIB:
            fixes.append(change(settings, "if there is no hint, lower", _THRESHOLD, "10m", "10m"))
        elif settings.since(3, 0):  # Spark goes by the files' compressed size.
            fixes.append(in_code('if there is no hint, give that side hint("merge")'))
        else:
            fixes.append(in_code("if there is no hint, run ANALYZE TABLE on that side"))
        return Words(
            "A broadcast that is too large",
            f"the driver took {format_seconds(self.driver_s)} to build and send {format_bytes(self.bytes)}, "
            f"{self.rows:,} rows, to join {self.other_rows:,}",
            fixes,
            basis="a replay without collecting, building, sending and joining it, though a shuffle would take some",
        )


def find(work: Work) -> Iterator[Suspect]:
    for join in work.ran("join", "loop_join"):
        if len(join.inputs) < 2 or join.query_id is None:
            continue
        left, right = (source.rows_out or 0 for source in join.inputs[-2:])
        made = join.rows or 0
        if join.role == "loop_join" and (suspect := _nested_loop(work, join, left, right)):
            yield suspect
        elif left and right and made >= max(1_000_000, _EXPLOSION * (left + right)):
            cause = ExplodingJoin(
                _operator=join.label, output_rows=made, left_rows=left, right_rows=right, figure="bound"
            )
            yield Suspect(cause, join, [(whole(join.stages), PERHAPS)], join.label)
        elif join.name.startswith(("SortMergeJoin", "ShuffledHashJoin")):
            yield from _could_broadcast(work, join)
        elif join.role == "join":
            yield from _large_broadcast(work, join)


def _alternatives(condition: str) -> int:
    """How many equalities it ORs together; 0 if any alternative has none."""
    parts = condition.split(" OR ")
    return len(parts) if all(" = " in part for part in parts) else 0


def _nested_loop(work: Work, join: Step, left: int, right: int) -> Suspect | None:
    condition = plain(found[1]) if (found := _CONDITION.search(raw_text(join))) else ""
    # A cartesian product reads each partition of one side again for each of the other's.
    pairs = left * right // (max(work.totals[join.main_stage].tasks, 1) if "Cartesian" in join.name else 1)
    joins = max(_alternatives(condition), 1)
    lookups = (left + right) * joins
    if not condition or join.rows is None or pairs < max(2 * _PAIRS_A_LOOKUP * lookups, 10 * join.rows, 1):
        return None
    part = shares([join])
    # Each further join of a union reads its inputs again.
    reading_ns = work.task_ns(shares(step for step in feeding(join) if step is not join))
    added_ns = (joins - 1) * reading_ns + (lookups + join.rows) * _LOOKUP_NS
    cause = NestedLoopJoin(condition=brief(condition), pairs=pairs, output_rows=join.rows)
    return Suspect(cause, join, [(part, ALL.less(join.rows / pairs + added_ns / max(work.task_ns(part), 1)))])


def _could_broadcast(work: Work, join: Step) -> Iterator[Suspect]:
    facts = work.run.attributes(join.id)
    if not (side := side_to_broadcast(facts)):
        return
    small, large = facts[f"spark.join.{side}_bytes"], facts[f"spark.join.{OTHER_SIDE[side]}_bytes"]
    moves = {name: shuffling(source) for name, source in zip(OTHER_SIDE, join.inputs[-2:], strict=True)}
    if large >= max(10 * small, 10 * MIB) and moves[OTHER_SIDE[side]]:
        part = shares(moves[OTHER_SIDE[side]])
        # The driver alone would do about what all the tasks did for the small side.
        building_ns = work.task_ns(shares(moves[side])) * (work.width(join.main_stage) - 1)
        cause = BroadcastJoin(_operator=join.label, side=side, small_bytes=small, large_bytes=large)
        cuts = [(part, Range(0.6, 1, 1).less(building_ns / max(work.task_ns(part), 1))), (shares([join]), PERHAPS)]
        yield Suspect(cause, join, cuts, join.label)


def _large_broadcast(work: Work, join: Step) -> Iterator[Suspect]:
    for sent, other in (join.inputs[-2:], join.inputs[:-3:-1]):
        rows, other_rows, measures = sent.rows_out or 0, other.rows_out or 0, work.plan.measures[sent.id]
        driver_ns = int(measures.get("time to build", 0) + measures.get("time to broadcast", 0))
        is_large = sent.role == "broadcast" and (sent.bytes or 0) > BROADCASTABLE_BYTES and 2 * rows >= other_rows > 0
        if is_large and work.is_dear((), driver_ns):
            cause = LargeBroadcast(
                bytes=sent.bytes or 0,
                rows=rows,
                other_rows=other_rows,
                driver_s=driver_ns / 1e9,
                _join=join.label,
                _is_inner=", Inner," in raw_text(join),
                figure="bound",
            )
            gap = edits.ShortenGap(join.stages[0], driver_ns + int(measures.get("time to collect", 0)))
            cuts = [(whole([*sent.stages, *join.stages]), PERHAPS)]
            yield Suspect(cause, join, cuts, other_edits=[gap], driver_ns=driver_ns)
