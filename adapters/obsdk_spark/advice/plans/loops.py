"""A loop in the driver that runs one query again and again with other constants."""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator
from itertools import pairwise
from typing import ClassVar

import obsdk
from obsdk import Step, Words, edits, format_seconds, kinds
from obsdk_spark.advice.fixes import in_code
from obsdk_spark.advice.plans.steps import above, detail, plain, raw_text, shares, stored_columns, whole
from obsdk_spark.advice.plans.work import NEARLY_ALL, PERHAPS, PlanCause, Range, Suspect, Work

_FEWEST_ROUNDS = 5
_ONE_ANSWER = re.compile(r"(count|sum|mean|max|min|collect|saveAs\w+) at ")
"""Iterative algorithms, whose rounds cannot be joined, end theirs in `reduce` or `aggregate`."""
_COMPARISON = re.compile(r"(\w+(?:\([^()]*(?:\([^()]*\))?[^()]*\))?) ([<>]?=|[<>]|IN) (\(?[^()]+)\)")
_LONG = re.compile(r"\d\.\d{10,}")
_FEW_ROWS = 10_000
"""On so few rows a task, an operator's time is that of starting it."""
_OWN_CODE_NS = 1_000_000_000
"""A longer pause between two rounds is the program's own work, which one query would not spare."""


class ActionLoop(PlanCause):
    """The driver ran five or more queries or jobs of one shape in turn, that differ only in constants or columns.

    Run one query for all the values. The price is that of the rounds' planning, scheduling and repeated reading.
    """

    kind = "action_loop"
    label = "loops of actions"
    explains: ClassVar[tuple[str, ...]] = ("driver_gap", "recompute", "idle_cores", "tiny_tasks", "full_scan")
    queries: int
    total_s: float
    driver_s: float
    _table: str | None
    _fix: str

    def covers(self, other: obsdk.Cause) -> bool:
        if isinstance(other, kinds.DriverGap):
            return other.where == "many" and other.total_s < 2 * self.driver_s
        return super().covers(other)

    def words(self, app: obsdk.Application) -> Words:
        return Words(
            "A loop of actions",
            f"{self.queries:,} queries of one shape{f' on {self._table}' if self._table else ''} ran in turn, "
            f"{format_seconds(self.total_s / self.queries)} each, with {format_seconds(self.driver_s)} between stages",
            [
                in_code(self._fix),
                in_code("union the rounds' DataFrames and run one action, if no round needs another's result"),
            ],
            "more executors: each round waits for the one before",
            "a replay with one round's planning and scheduling, and each row read once",
        )


class RddLoop(ActionLoop):
    explains = ("driver_gap",)

    def words(self, app: obsdk.Application) -> Words:
        return Words(
            "A loop of actions",
            f"{self.queries:,} jobs from one line went through the same RDD in turn, "
            f"{format_seconds(self.total_s / self.queries)} each, with {format_seconds(self.driver_s)} between stages",
            [in_code(self._fix)],
            basis="a replay with only the first round, as an RDD's log does not show what each one computes",
        )


def find(work: Work) -> Iterator[Suspect]:
    yield from _of_queries(work)
    yield from _of_rdds(work)


def _of_queries(work: Work) -> Iterator[Suspect]:
    rounds: dict[Hashable, list[list[Step]]] = defaultdict(list)
    for id, steps in work.of_query.items():
        query = work.spans.get(_action(work, id))
        if query and query.parent_id == work.app.ROOT and query.end_ns and any(step.stages for step in steps):
            # The optimiser drops a projection here and a filter there, depending on the constants.
            shape = tuple(step.name for step in steps if step.role not in ("project", "filter", "plumbing"))
            rounds[shape, steps[0].source].append(steps)
    for alike in rounds.values():
        if len(alike) >= _FEWEST_ROUNDS and (suspect := _loop(work, alike)):
            yield suspect


def _action(work: Work, query_id: str | None) -> str:
    """Its span's id. A command, such as `saveAsTable`, does its work in a query within its own."""
    query = work.spans.get(id := f"query:{query_id}")
    return query.parent_id if query and query.parent_id and query.parent_id.startswith("query:") else id


def _loop(work: Work, rounds: list[list[Step]]) -> Suspect | None:
    queries = [work.spans[_action(work, steps[0].query_id)] for steps in rounds]
    in_turn = all((one.end_ns or 0) <= (following.start_ns or 0) for one, following in pairwise(queries))
    texts = {tuple(plain(step.description or "") for step in steps) for steps in rounds}
    fix = _fix(rounds[0], rounds[-1]) if 2 * len(texts) > len(rounds) else None
    if len(texts) == 1 and all(map(_appends_a_few, rounds)):
        fix = "gather the rounds' rows in a list, and write them once, if nothing needs them sooner"
    if not (in_turn and fix):
        return None
    # A round that opens its files anew runs stages for that before its query.
    pauses = (work.stages[work.stage_from(a.end_ns) : work.stage_from(b.start_ns)] for a, b in pairwise(queries))
    openings = [stage for pause in pauses for stage in pause if _opens_files(work, stage.id)]
    gaps = [gap for span in (*queries[1:], *openings) for gap in _gaps(work, span.start_ns or 0, span.end_ns)]
    driver_ns, part = sum(gap.ns for gap in gaps), shares(_spared(work, rounds))
    gone = edits.Drop([stage for stage, share in part.items() if share > NEARLY_ALL] + [s.id for s in openings])
    sources = [step for steps in rounds for step in steps if step.role.endswith("scan") or step.role == "cache"]
    tables = {step.subject for step in sources}
    cause = ActionLoop(
        queries=len(rounds),
        total_s=sum((query.end_ns or 0) - (query.start_ns or 0) for query in queries) / 1e9,
        driver_s=driver_ns / 1e9,
        _table=tables.pop() if len(tables) == 1 else None,
        _fix=fix,
    )
    writes = [step for step in rounds[-1] if step.role == "write"]
    named = max(sources or writes or rounds[-1][-1:], key=lambda step: step.task_s)
    cuts = [(part, Range(0.7, 1, 1)), (whole(gap.stage_span_id or "" for gap in gaps), PERHAPS)]
    return Suspect(cause, named, cuts, named.subject or named.label, [*gaps, gone], driver_ns)


def _opens_files(work: Work, stage: str) -> bool:
    return "DataFrameReader" in work.api(stage) and work.totals[stage].input_rows < _FEW_ROWS


def _appends_a_few(steps: list[Step]) -> bool:
    """Rows that the driver made, whose values no plan shows."""
    appends = (step for step in steps if step.role == "write" and "Append" in raw_text(step))
    are_few = any(0 < (step.rows or 0) < _FEW_ROWS for step in appends)
    return are_few and all(step.role == "values" for step in _sources(steps))


def _of_rdds(work: Work) -> Iterator[Suspect]:
    """Jobs of one stage, in each of which the user's own line derives a new RDD from the same old ones."""
    stages_in = Counter(stage.parent_id for stage in work.stages)
    rounds: dict[Hashable, list[str]] = defaultdict(list)
    for stage in work.stages:
        job, steps = work.spans.get(stage.parent_id or ""), work.plan.of_stage.get(stage.id, [])
        if job and job.parent_id == work.app.ROOT and stages_in[job.id] == 1 and stage.status == "succeeded":
            old = frozenset(step for step in steps if len(step.runs) > 1)
            new = [step for step in steps if step not in old]
            action = work.run.attributes(stage.id).get("spark.stage.call_site", "") if old else ""
            if _ONE_ANSWER.match(action) and any(step.own_line for step in new):
                rounds[action, old.intersection(source for step in new for source in step.inputs)].append(stage.id)
    for alike in rounds.values():
        spans = [work.spans[stage] for stage in alike]
        if len(alike) >= _FEWEST_ROUNDS and all((a.end_ns or 0) <= (b.start_ns or 0) for a, b in pairwise(spans)):
            gaps = [gap for span in spans[1:] for gap in _gaps(work, span.start_ns or 0, (span.start_ns or 0) + 1)]
            driver_ns = sum(gap.ns for gap in gaps)
            cause = RddLoop(
                queries=len(alike),
                total_s=sum((span.end_ns or 0) - (span.start_ns or 0) for span in spans) / 1e9,
                driver_s=driver_ns / 1e9,
                _table=None,
                _fix="key the rows by round and run one action, such as countByKey() or reduceByKey(), "
                "if no round needs another's result",
                figure="bound",
            )
            named = next(step for step in work.plan.of_stage[alike[-1]] if step.own_line and len(step.runs) == 1)
            yield Suspect(cause, named, [(whole(alike[1:]), PERHAPS)], None, [*gaps, edits.Drop(alike[1:])], driver_ns)


def _gaps(work: Work, start_ns: int, end_ns: int | None) -> Iterator[edits.ShortenGap]:
    """The driver's time before each stage of a round."""
    for before, stage in pairwise(work.stages[max(work.stage_from(start_ns) - 1, 0) : work.stage_from(end_ns)]):
        idle_from = start_ns if start_ns - (before.end_ns or 0) > _OWN_CODE_NS else before.end_ns or 0
        yield edits.ShortenGap(stage.id, max((stage.start_ns or 0) - idle_from, 0))


def _spared(work: Work, rounds: list[list[Step]]) -> set[Step]:
    """What one query would not do: read the same data again, and start operators for a few rows."""
    read, spared = set(map(_data, _sources(rounds[0]))), set[Step]()
    for steps in rounds[1:]:
        for source in (step for step in _sources(steps) if _data(step) in read):
            spared.update([source], (step for step in above(source, "project") if step.role in ("project", "filter")))
        read.update(map(_data, _sources(steps)))
        for step in steps:
            if max(step.rows_in or 0, step.rows or 0) < _FEW_ROWS * work.totals[step.main_stage].tasks:
                spared.add(step)
                if step.role == "values":  # With the RDDs that bring them from the driver.
                    spared.update(one for one in work.plan.of_stage[step.main_stage or ""] if not one.query_id)
    return spared


def _sources(steps: list[Step]) -> list[Step]:
    return [step for step in steps if step.runs and (not step.inputs or step.role == "cache")]


def _data(source: Step) -> Hashable:
    """Equal for scans that read the same bytes."""
    if not (location := detail(source, "Location")):
        return raw_text(source).partition("], [")[0]
    columns = None if source.role == "text_scan" else detail(source, "ReadSchema")
    return location, plain(detail(source, "PartitionFilters")), columns


def _fix(first: list[Step], last: list[Step]) -> str | None:
    """From what differs between two rounds. None for tables of different kinds, and for rounds that feed each other."""

    def differ(name: str) -> bool:
        return [detail(step, name) for step in _sources(first)] != [detail(step, name) for step in _sources(last)]

    if not _computed_constants(last) <= _computed_constants(first):
        return None
    writes = any(step.role == "write" for step in first)
    tests = _tests(first) ^ _tests(last)
    if varied := ", ".join(sorted({tested for tested, how, _ in tests if how == "="})):
        together = f"run one query with groupBy({varied})"
        if writes:
            together = f"write once, grouped or partitioned by {varied}"
        return f"{together}, in place of a filter and an action for each value"
    if differ("Location"):
        # A count reads no column, so only the tables' names can show that they are of one kind.
        are_alike = any(map(stored_columns, first)) or [s.subject for s in first] == [s.subject for s in last]
        return None if differ("ReadSchema") or not are_alike else "give all the paths to one read, and run one action"
    if tests:
        varied = ", ".join(sorted({tested for tested, _, _ in tests}))
        return f"work out from {varied} which rounds a row belongs to, group by that, and run one action"
    if writes or any("ExistingRDD" in step.name for step in first):
        return None
    return "compute all the rounds' figures in one agg() or select(), and run one action"


def _computed_constants(steps: list[Step]) -> set[str]:
    """Those in its formulas that nobody typed, and so an earlier round gave, as in a gradient descent."""
    formulas = (raw_text(step) for step in steps if step.role in ("project", "aggregate"))
    return {number for formula in formulas for number in _LONG.findall(formula)}


def _tests(steps: list[Step]) -> set[tuple[str, str, str]]:
    """What its filters compare with a constant, how, and with which."""
    texts = (plain(raw_text(step)) for step in steps if step.role == "filter" or not step.inputs)
    return {found for text in texts for found in _COMPARISON.findall(text)}
