"""Shuffles and sorts that the job asked for and nothing needs, and work squeezed into few partitions."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from msgspec import structs

import obsdk
from obsdk import Step, Words, edits, format_bytes, kinds
from obsdk_spark.advice.context import Context
from obsdk_spark.advice.fixes import in_code
from obsdk_spark.advice.plans.steps import above, feeding, raw_text, shares, whole
from obsdk_spark.advice.plans.work import PERHAPS, PlanCause, Range, Suspect, Work

_ASKED_FOR = re.compile(r"REPARTITION|RoundRobin|rangepartitioning|\), false, \[id=")
_NEEDS_ARRANGEMENT = re.compile(
    r"(first|last|collect_\w+|listagg|any_value|_increasing_id|partition_id|randn?)\(", re.I
)
_BY_PARTITION = re.compile(r"Limit|Merge|Shuffled\w*Join|Pandas|InArrow|(Aggregate|Window)Python|UDTF")
_KEEPS_ONE = re.compile(r"Aggregate\(keys?=\[.+functions=\[((partial_)?first\([^()]+\)(, )?)*\]")
_SPREADING_S, _MOST_ADDED = 1e-6, 0.25
"""For a row, and as a share of a stage's work."""
_TAKES = re.compile(r"(take|first|isEmpty|runJob|toLocalIterator) at ")
_SHRINKS = 100
_FEWEST_ROWS = 100_000
"""Fewer cost next to nothing to move, and are spread because each is much work."""


class NeedlessShuffle(PlanCause):
    """The job repartitioned or sorted rows for a step that has no use for it, or deduplicated unique ones.

    Remove that call. The price is that of the shuffle and the sort.
    """

    kind = "needless_shuffle"
    label = "needless shuffles"
    explains = ("spill", "shuffle_wait", "recompute")
    rows: int
    bytes: int
    _call: str
    _next: str

    def words(self, app: obsdk.Application) -> Words:
        return Words(
            f"A needless {'sort' if self._call.startswith('orderBy') else 'shuffle'}",
            f"{self._call} moved {self.rows:,} rows, {format_bytes(self.bytes)}, and {self._next} has no use for that",
            [in_code(f"remove the {self._call} before {self._next}")],
            basis="a replay without it",
        )


class NeedlessDistinct(NeedlessShuffle):
    def words(self, app: obsdk.Application) -> Words:
        return Words(
            "A distinct that removed nothing",
            f"{self._call} shuffled {self.rows:,} rows, {format_bytes(self.bytes)}, and no two were equal",
            [in_code("if the rows are always unique, drop the distinct() or dropDuplicates(), or write UNION ALL")],
            basis="a replay without it",
        )


class Squeezed(kinds.TooFewTasks):
    explains = ("idle_cores",)
    _summary: str

    def covers(self, other: obsdk.Cause) -> bool:
        return type(other) is kinds.TooFewTasks and other.span_id == self.span_id

    def words(self, app: obsdk.Application) -> Words:
        return replace(super().words(app), summary=self._summary)


class FirstRows(Squeezed):
    def stands(self, others: Sequence[obsdk.Cause]) -> bool:
        """`take` and `show` start with one partition, however many there are, so there is nothing to report."""
        return False


def find(work: Work) -> Iterator[Suspect]:
    for shuffle in work.ran("shuffle"):
        if not shuffle.rows or shuffle.rows < _FEWEST_ROWS:
            continue
        if not _ASKED_FOR.search(text := raw_text(shuffle)):
            yield from _distinct(shuffle, shuffle.rows)
            continue
        *between, user = [shuffle, *above(shuffle, "project", "filter", "plumbing", "sort", "expand", "join", "python")]
        if not (between and _ignores_arrangement(user, shuffle.rows)):
            continue
        after = (*between, user)
        if any(_NEEDS_ARRANGEMENT.search(raw_text(step)) or _BY_PARTITION.search(step.name) for step in after):
            continue
        sorts = [step for step in between if step.role == "sort"]
        is_sort = "rangepartitioning" in text and "REPARTITION" not in text
        part = shares([shuffle, *sorts[:is_sort]])
        # Without it, what follows would run only as widely as what came before.
        writer, reader = shuffle.stages[-1], user.stages[-1] if user.stages else None
        following_ns = work.totals[reader].work_ns * (1 - part.get(reader or "", 0))
        narrowing_ns = following_ns * max(work.width(reader) / work.width(writer) - 1, 0)
        cuts = [(part, Range(0.6, 1, 1).less(narrowing_ns / max(work.task_ns(part), 1)))]
        if is_sort:  # A sort first runs its input to sample the keys.
            cuts.append((whole(stage for stage in shuffle.stages if not shuffle.runs[stage].rows), Range(0.8, 1, 1)))
        count = re.findall(r"(\d+)\)(?:, REPARTITION_(?:BY|WITH)_NUM|, false|$)", text)
        arguments = ", ".join(filter(None, (*count[: not is_sort], shuffle.subject)))
        call = f"orderBy({arguments})" if is_sort else f"repartition({arguments})"
        cause = NeedlessShuffle(rows=shuffle.rows, bytes=shuffle.bytes or 0, _call=call, _next=user.label)
        yield Suspect(cause, shuffle, cuts)


def _distinct(shuffle: Step, rows: int) -> Iterator[Suspect]:
    steps = [*shuffle.inputs, shuffle, *above(shuffle, "plumbing", "sort")]
    first, last = steps[0], steps[-1]
    if not all(_KEEPS_ONE.search(raw_text(step)) for step in (first, last)) or not first.rows_in == last.rows == rows:
        return
    user = [last, *above(last, "project", "filter")][-1]
    # Spark plans count(distinct), INTERSECT and EXCEPT with such a step.
    is_planned = "distinct " in raw_text(user) or any(
        re.search("LeftSemi|LeftAnti", raw_text(s)) for s in feeding(first)
    )
    if not is_planned and (user.role == "write" or _ignores_arrangement(user, rows)):
        cause = NeedlessDistinct(rows=rows, bytes=shuffle.bytes or 0, _call=last.label, _next=user.label)
        sorts = [step for step in first.inputs if step.role == "sort"]
        # Spark could then read fewer columns.
        reading = [step for step in feeding(first) if step not in (first, *sorts)]
        yield Suspect(cause, last, [(shares([*steps, *sorts]), Range(0.6, 1, 1)), (shares(reading), PERHAPS)])


def _ignores_arrangement(user: Step, rows: int) -> bool:
    """Another shuffle, a broadcast, or an aggregate that works before one or leaves next to nothing to shuffle."""
    if user.role != "aggregate":
        return user.role in ("shuffle", "broadcast") and "SinglePartition" not in raw_text(user)
    return [step.role for step in user.consumers] == ["shuffle"] or (user.rows or rows) * _SHRINKS <= rows


def squeezed(app: obsdk.Application) -> Iterator[Squeezed]:
    """Name the operator behind a stage of too few tasks."""
    for cause in app.causes:
        if type(cause) is not kinds.TooFewTasks:
            continue
        if named := _squeezing(app, cause):
            step, summary = named
            one = Squeezed(**structs.asdict(cause), _summary=summary)
            one = structs.replace(one, operator=step.operator, source=step.source)
            if step.role != "window":  # Spreading these rows takes a shuffle, or a sort before the one that there is.
                added = min((cause.rows or 0) * _SPREADING_S / (cause.longest_s * cause.tasks), _MOST_ADDED)
                slower = edits.SpeedUp(cause.span_id or "", 1 / (1 + added))
                one = structs.replace(one, edits=(*cause.edits, slower), most_edits=cause.edits)
            yield one
        elif _takes_a_few(Context(app, cause.span_id)):
            yield FirstRows(**structs.asdict(cause), _summary="")


def _takes_a_few(c: Context) -> bool:
    takes = c.runs("CollectLimit") or _TAKES.match(c.stage.get("spark.stage.call_site", ""))
    return bool(takes) and not c.runs("Exchange")


def _squeezing(app: obsdk.Application, cause: kinds.TooFewTasks) -> tuple[Step, str] | None:
    for step in obsdk.Plan.of(app).of_stage.get(cause.span_id or "", ()):
        if step.name.lower() == "coalesce":
            return step, "Work squeezed by coalesce()"
        if step.role == "window" and cause.tasks == 1 and not step.subject:
            return step, "A window with no partitionBy"
        if step.role == "shuffle" and cause.span_id not in step.stages and "_BY_NUM" in raw_text(step):
            return step, "Work squeezed by repartition()"
    return None
