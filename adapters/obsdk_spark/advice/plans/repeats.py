"""Work that was done again."""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterator

import obsdk
from obsdk import Step, Words, format_bytes, format_seconds
from obsdk_spark.advice.context import Context
from obsdk_spark.advice.fixes import assigned, in_code, worded
from obsdk_spark.advice.plans.steps import detail, plain, raw_text, stored_columns
from obsdk_spark.advice.plans.work import ALL, PERHAPS, PlanCause, Range, Suspect, Work
from obsdk_spark.read.events.roles import dear_calls, dear_expressions

Use = tuple[Step, str]
"""An operator, and a stage that computed it."""

# A cache is no quicker to read than a columnar file or a shuffle, so it pays only above one of these.
WORTH_KEEPING = ("text_scan", "python", "function", "join", "loop_join", "aggregate", "window")
# Orders of magnitude: storing one value in a cache, and loading a row of a few.
_STORE_NS, _LOAD_NS = 300, 80
_ALIKE, _PROBABLY = 1.5, Range(0, 0.8, 1)
_PARTIAL = re.compile(r"^(take|first|head|show|showString|isEmpty|runJob|toLocalIterator) at |CollectLimit")
_ALIAS, _BARE_COLUMNS = re.compile(r" AS [^#]*(#\d+)L?"), re.compile(r"^(Project \[|, )(\w+#\d+L?, )*")
_CACHED_PARTITIONING = "spark.sql.optimizer.canChangeCachedPlanOutputPartitioning"


class Recompute(PlanCause):
    """The same data was parsed or computed more than once; or a cache was never used again, or lost its data.

    Cache what is used again, and only that. The price is that of the repeats, less the cache's own cost.
    """

    kind = "recompute"
    label = "repeated work"


class Repeated(Recompute):
    explains = ("full_scan", "udf")
    times: int
    repeated_s: float
    rows: int
    bytes: int
    _perhaps_s: float
    """The rest of those stages' task time, where no plan shows whether that is a repeat too."""
    _is_alike: bool
    _what: str
    _is_scan: bool
    _is_rdd: bool
    _is_shuffled: bool
    _stage_keys: list[str]

    def covers(self, other: obsdk.Cause) -> bool:
        """A scan's format and an RDD's functions take a rewrite, and matter far less once they run once."""
        is_lessened = hasattr(other, "format") or (other.kind == "udf" and self._is_alike and self.times > 2)
        return is_lessened and getattr(other, "_stages", frozenset()) >= self._stages

    def words(self, app: obsdk.Application) -> Words:
        settings, size = Context(app, self.span_id).settings, f"{format_bytes(self.bytes)} of " if self.bytes else ""
        if self._is_rdd:
            fix = in_code(f"persist(StorageLevel.MEMORY_AND_DISK) the last RDD after {self._what} that they all use")
        else:
            fix = in_code(f"cache() the DataFrame after {self._what}, with only the columns that are used")
        merges = settings.is_on(_CACHED_PARTITIONING, settings.version == (3, 5))  # The default in Spark 3.5 alone.
        if self._is_shuffled and settings.coalesces and settings.since(3, 2) and not merges:
            fix = worded("{}, and {}", fix, assigned("set ", {_CACHED_PARTITIONING: "true"}, " to keep its tasks few"))
        stages = ", ".join(self._stage_keys[:5]) + (" and more" if self._stage_keys[5:] else "")
        doubt = ""
        if self._is_alike:
            doubt = f". The Python after it took {format_seconds(self._perhaps_s)} more, and about as long each time, "
            doubt += "so it is probably a repeat too; the log does not show its functions"
        elif self._perhaps_s > self.repeated_s / 2:
            doubt = f". What follows it took {format_seconds(self._perhaps_s)} more, and may be a repeat too: "
            doubt += "the log has no plan to tell, so only the top of the range counts it"
        return Words(
            f"{'Scanning' if self._is_scan else 'Computing'} the same data {self.times:,} times",
            f"{self._what} ran {self.times:,} times on the same {size}input, in stage{'s' * (',' in stages)} {stages}; "
            f"the repeats took {format_seconds(self.repeated_s)} of task time{doubt}",
            [fix, in_code("write it once as Parquet and read that, if it is too large to cache")],
            basis="a replay without the repeats, less an estimate for filling and reading a cache",
        )


def find(work: Work) -> Iterator[Suspect]:
    # Operators in a circle of inputs have no depth.
    order = sorted((s for s in work.plan.steps.values() if s.depth or not s.inputs), key=lambda step: step.depth)
    identities = _identities(work, order)
    uses: dict[int, list[Use]] = defaultdict(list)
    columns: dict[Step, int] = {}
    for step in order:
        uses[identities[step]] += [(step, stage) for stage in step.stages]
        columns[step] = sum(columns[source] for source in step.inputs) or len(stored_columns(step))
    again: dict[Step, list[str]] = defaultdict(list)
    for same in uses.values():
        # A cache is filled with all that is used, so it spares the queries that read fewer columns, such as a count.
        for step, stage in sorted(whole_uses(work, same), key=lambda use: -columns[use[0]])[1:]:
            again[step].append(stage)
    # A cache goes above the last operator that is repeated.
    tops: dict[Step, Step] = {}
    groups: dict[int, list[Step]] = defaultdict(list)
    cached: set[Step] = set()
    for step in reversed(order):
        if step.role == "cache" or not cached.isdisjoint(step.consumers):
            cached.add(step)
            continue
        top = next((tops[one] for one in step.consumers if one in tops), None)
        if step in again:
            tops[step] = top or step
            groups[identities[tops[step]]].append(step)
        elif top and step.role == "project":
            tops[step] = top
    for identity, steps in groups.items():
        if _is_planned_twice(steps):
            continue
        if any(map(is_worth_keeping, steps)) or _goes_on_alike(work, steps[0], uses[identity]):
            yield _suspect(work, steps, again, uses[identity])


def is_worth_keeping(step: Step) -> bool:
    return step.role in WORTH_KEEPING or (step.weight or 0) > 50 or "JDBC" in step.name


def _is_planned_twice(steps: list[Step]) -> bool:
    """Where a query's branches share a shuffle, Spark has kept what it could, and may itself have made the branches."""
    inputs = {source for step in steps for source in step.inputs}.difference(steps)
    return any(source.query_id and source.role == "shuffle" and len(source.consumers) > 1 for source in inputs)


def _goes_on_alike(work: Work, top: Step, uses: list[Use]) -> bool:
    """PySpark makes one new RDD of all the functions before each action. Only equal times hint that they are shared."""
    if top.query_id or top.role == "shuffle" or any(step.name != "PythonRDD" for step in top.consumers):
        return False
    times = [work.totals[stage].work_ns for _, stage in whole_uses(work, uses)]
    return len(top.consumers) > 1 and max(times) <= _ALIKE * min(times)


def _suspect(work: Work, steps: list[Step], again: dict[Step, list[str]], uses: list[Use]) -> Suspect:
    part: dict[str, float] = defaultdict(float)
    for step in steps:
        for stage in again[step]:
            part[stage] += step.times[stage].share if stage in step.times else 0
    top, named = steps[0], next((step for step in steps if step.role in WORTH_KEEPING), steps[0])
    totals, times = work.totals[again[top][0]], len(whole_uses(work, uses))
    rows = (top.rows_out or 0) // len(top.stages) if top.query_id else totals.input_rows
    what = named.label + (" and its filter" if top.role == "filter" else "")
    if _dear_formulas(top) and len({plain(raw_text(step)) for step, _ in uses}) > 1:  # Only the formulas are shared.
        rows, formulas = (top.rows_in or 0) // len(top.stages), str(dear_calls(raw_text(top)))
        what = f"{steps[-1].label} and {formulas}" if steps[-1].role == "text_scan" else formulas
        named = steps[-1] if steps[-1].role == "text_scan" else top
    repeated_ns = work.task_ns(part)
    rest = {stage: 1 - share for stage, share in part.items() if top.query_id is None}
    is_alike = _goes_on_alike(work, top, uses)
    kept = ALL.less(rows * (_columns_kept(uses) * _STORE_NS + times * _LOAD_NS) / max(repeated_ns, 1))
    cuts = [(part, kept), (rest, _PROBABLY if is_alike else PERHAPS)]
    cause = Repeated(
        span_id=max(part, key=lambda stage: work.task_ns({stage: part[stage]})),
        times=times,
        repeated_s=repeated_ns / 1e9,
        rows=rows,
        bytes=(named.bytes or totals.input_bytes) if named.role == "text_scan" else 0,
        _perhaps_s=work.task_ns(rest) / 1e9,
        _is_alike=is_alike,
        _what=what,
        _is_scan=named.role == "text_scan",
        _is_rdd=top.query_id is None and (top.name[0].islower() or top.name.endswith("RDD")),
        _is_shuffled=top.query_id is not None and any(step.role == "shuffle" for step in steps),
        _stage_keys=list(dict.fromkeys(str(work.spans[stage].key) for _, stage in _in_order(work, uses))),
    )
    return Suspect(cause, named, cuts, key=top)


def _columns_kept(uses: list[Use]) -> int:
    """About as many as its first few uses read from files."""
    scans = (one for step, _ in uses[:5] if step.query_id for one in step.upstream() if not one.inputs)
    return max(len({name for scan in scans for name in stored_columns(scan)}), 1)


def _in_order(work: Work, uses: list[Use]) -> list[Use]:
    return sorted(uses, key=lambda use: work.spans[use[1]].start_ns or 0)


def whole_uses(work: Work, uses: list[Use]) -> list[Use]:
    """In order, if there are several."""
    return [use for use in _in_order(work, uses) if _is_whole(work, *use)] if len(uses) > 1 else []


def _is_whole(work: Work, step: Step, stage: str) -> bool:
    """A retry is no repeat, and `take` and `show` go through the partitions a few at a time."""
    if work.spans[stage].attempt or work.spans[stage].status != "succeeded":
        return False
    if step.query_id is not None and len(step.stages) == 1 and step.role != "cache":
        return True  # Its identity holds the rows that this very stage gave.
    facts = work.run.attributes(stage)
    return not _PARTIAL.search(f"{facts.get('spark.stage.call_site')} {facts.get('spark.stage.operators')}")


def _identities(work: Work, order: list[Step]) -> dict[Step, int]:
    """Equal for operators that do the same to the same data, though each query prunes its columns differently."""
    numbers: dict[Hashable, int] = {}
    identities: dict[Step, int] = {}
    passed_on: dict[Step, int] = {}
    computed: dict[tuple[str | None, str], int] = {}

    def number(query_id: str | None, text: str, *more: Hashable) -> int:
        """A computed column counts where it is used, since a query that has no use for it leaves it out."""
        columns = tuple(computed[query_id, id] for id in re.findall(r"#\d+", text) if (query_id, id) in computed)
        return numbers.setdefault((columns, *more), len(numbers))

    for step in order:
        text, inputs = raw_text(step), tuple(passed_on[source] for source in step.inputs)
        own = step.name, _own_identity(work, step), inputs or _batch(work, step)
        identities[step] = number(step.query_id, text, *own)
        pieces = _ALIAS.split(text) if step.name == "Project" else []
        for before, id in zip(pieces[::2], pieces[1::2], strict=False):
            formula = _BARE_COLUMNS.sub("", before)
            computed[step.query_id, id] = number(step.query_id, formula, plain(formula))
        keeps_rows = step.role in ("project", "plumbing") and not re.search(r"Limit|UDF\(|\.\.\.|Object", text)
        passed_on[step] = inputs[0] if len(inputs) == 1 and step.query_id and keeps_rows else identities[step]
        # Spark moves a column's formula into whichever operator uses it.
        if len(inputs) == 1 and (formulas := _dear_formulas(step)):
            identities[step] = number(step.query_id, " ".join(formulas), inputs, frozenset(map(plain, formulas)))
    return identities


def _dear_formulas(step: Step) -> list[str]:
    """Without the JVM's UDFs, which all look alike."""
    may_have = step.query_id and (step.weight or 0) > 10 and step.role != "loop_join" and "UDF(" not in raw_text(step)
    return sorted(set(dear_expressions(raw_text(step)))) if may_have else []


def _batch(work: Work, source: Step) -> str | None:
    """Each of a stream's micro-batches has new data, however alike it looks."""
    span = work.spans.get(source.main_stage or "")
    while span and span.kind != "micro_batch":
        span = work.spans.get(span.parent_id or "")
    return span.id if span else None


def _own_identity(work: Work, step: Step) -> Hashable:
    if step.query_id is None and (step.role != "text_scan" or len(step.stages) != 1):
        return step.id
    text, totals = raw_text(step), work.totals[next(iter(step.stages), None)]
    if step.query_id is None:
        return (text, totals.tasks, totals.input_rows) if totals.input_rows else step.id
    rows = step.rows and step.rows // max(len(step.stages), 1)
    if location := detail(step, "Location"):
        # Pushed filters leave a text scan fewer rows, and as much to read.
        read_whole = step.role == "text_scan" and step.bytes and totals.input_bytes >= 0.9 * step.bytes
        files = step.id if "_delta_log" in location else location
        return files, plain(detail(step, "PartitionFilters")), step.files, step.bytes, read_whole or rows
    if step.rows and re.search("Scan (hive|JDBC)", step.name):  # Without the columns, which each query prunes.
        return plain(text.partition("HiveTableRelation")[2]), detail(step, "PushedFilters"), rows
    # Only its ids tell one anonymous function, or one local table, from another.
    is_opaque = step.role in ("python", "function") or "UDF(" in text or (not step.inputs and "Range" not in step.name)
    return re.sub(r"pythonUDF\d+#\d+", "", text) if is_opaque else plain(text), rows
