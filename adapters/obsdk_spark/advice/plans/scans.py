"""Scans that read more than they need to, or in a dearer way."""

import re
from collections.abc import Iterator
from itertools import dropwhile

import obsdk
from obsdk import Step, Words, counted, format_bytes
from obsdk_spark._settings import MIB
from obsdk_spark.advice.fixes import in_code
from obsdk_spark.advice.plans.steps import (
    above,
    brief,
    columns_in,
    detail,
    raw_text,
    shares,
    shuffling,
    stored_columns,
    whole,
)
from obsdk_spark.advice.plans.work import ALL, PERHAPS, PlanCause, Range, Suspect, Work
from obsdk_spark.read.events.roles import text_format

_MANY_FILES = 200
_FEW_KEPT = 0.2
# Functions that keep a column's order, compared with a constant: a range of the bare column says the same.
_ORDERED = (
    r"(?:cast|to_date|year|date_format|trunc|from_unixtime|unix_timestamp|gettimestamp|date_add|date_sub|add_months"
    r"|datediff|substring(?=\(\w+#\d+, 1,))\(|(?:date_trunc|datediff)\([\w-]+, "
)
_TIDYING = r"(?:lower|upper|trim)\("
_COMPARED = r" (?:[<>]?=|[<>]|IN|INSET) (?![\w(]*#)[^#)]+"
_WRAPPED = re.compile(
    rf"\b(?:{_ORDERED}|{_TIDYING})+(\w+)#\d+[^#]*?\){_COMPARED}"
    rf"|\((\w+)#\d+L? [-+*] [\d.]+\){_COMPARED}"
    r"|StartsWith\((?:cast|date_format)\((\w+)#\d+[^#]*?\), [^#)]+\)"
)
_A_DATE = re.compile(r"\b(19|20)\d\d-\d\d|\byear\(")
_OF_TIME = re.compile(r"(?i)date|day|month|year|week|\b(\w+_)?(dt|ds|ym|ymd)\b")
_UNSTEADY = re.compile(r"\b(randn?|uuid|monotonically_increasing_id|input_file_name|spark_partition_id)\(", re.I)
_READER = re.compile(r"DataFrameReader\.(\w+)|SparkSession\.(sql)$")


class FullScan(PlanCause):
    """A scan parsed text, or read five times the rows that a filter kept and could have skipped most of them.

    Filter on a bare column or a partition column, and early; or store the table as Parquet.
    """

    kind = "full_scan"
    label = "scans"
    table: str
    rows: int


class TextFormat(FullScan):
    format: str
    bytes: int
    _columns: int

    def words(self, app: obsdk.Application) -> Words:
        used = f", to use {counted(self._columns, 'column')}" if self._columns else ""
        return Words(
            f"Parsing {self.format}",
            f"the scan parsed all {format_bytes(self.bytes)} of {self.table}{used}",
            [in_code(f"have {self.table} written as Parquet, or convert it once if it is read again")],
            basis="a replay with the scan at an estimate of Parquet's cost; converting is not counted",
        )


class Filtered(FullScan):
    kept_rows: int

    @property
    def seen(self) -> str:
        return f"a filter kept {self.kept_rows:,} of the {self.rows:,} rows read from {self.table}"


class WrappedColumn(Filtered):
    column: str
    _test: str

    def words(self, app: obsdk.Application) -> Words:
        fix = f"compare {self.column} itself with constants of its own type, as a range"
        if re.match(_TIDYING, self._test):
            fix = f"have {self.column} stored in that form, and compare the column itself"
        return Words(
            "A filter that the scan cannot use",
            f"{self.seen}; {self._test} wraps {self.column}, so it was not pushed down",
            [in_code(fix)],
            basis="a replay without that function; what the scan can skip depends on the order of the files' rows",
        )


class EveryPartition(Filtered):
    partitions: int
    _columns: str
    _dates: str
    """The filter's columns, where it tests dates and the partitions seem to be dates too."""

    def words(self, app: obsdk.Application) -> Words:
        how = f"if that is derived from {self._dates}" if self._dates else "if the rows lie in few partitions"
        return Words(
            "A scan with no partition filter",
            f"{self.seen}, from all its {self.partitions:,} partitions",
            [
                in_code(f"filter {self.table} on {self._columns} too, {how}"),
                in_code("partition or sort the table by the column that is filtered"),
            ],
            basis="a replay that reads the fewest partitions that could hold those rows",
        )


class LateFilter(Filtered):
    explains = ("udf",)
    _columns: str
    _barrier: str

    def words(self, app: obsdk.Application) -> Words:
        return Words(
            "A filter that comes late",
            f"{self.seen}, but only after {self._barrier}, which Spark cannot move it past",
            [in_code(f"filter on {self._columns} before {self._barrier}, if that leaves it unchanged")],
            basis="a replay in which only the rows that were kept get that far",
        )


class SchemaInference(PlanCause):
    """Spark read files only to learn their schema.

    Give the reader a schema. The price is that of the extra pass.
    """

    kind = "schema_inference"
    explains = ("full_scan", "recompute", "skew", "idle_cores", "tiny_tasks")
    bytes: int
    rows: int
    _reader: str

    def covers(self, other: obsdk.Cause) -> bool:
        same_text = isinstance(other, TextFormat) and abs(other.bytes - self.bytes) < self.bytes / 10
        return same_text or super().covers(other)

    def words(self, app: obsdk.Application) -> Words:
        read = f"{format_bytes(self.bytes)}, {self.rows:,} rows," if self.rows else "every file's footer"
        instead = {"csv": ", in place of inferSchema", "parquet": ", in place of mergeSchema"}.get(self._reader, "")
        reader, fix = f"read.{self._reader}()", f"give read.{self._reader}() a schema{instead}"
        if self._reader == "sql":
            reader, fix = "a SQL statement", "declare the columns, as in CREATE TEMPORARY VIEW name (columns) USING"
        return Words(
            "Inferring a schema",
            f"{reader} went through {read} only to learn the columns' types",
            [in_code(f"{fix}; print the inferred schema once to get it")],
            basis="a replay without that pass",
        )


class SmallFiles(PlanCause):
    """A scan opened 200 files or more, of under 1 MiB on average.

    Compact them. The figure is a bound: all of the stage's time.
    """

    kind = "small_files"
    explains = ("tiny_tasks", "full_scan")
    _operator: str
    files: int
    bytes: float

    def words(self, app: obsdk.Application) -> Words:
        fewer = max(round(self.bytes / (128 * MIB)), 1)
        return Words(
            "Reading many small files",
            f"{self._operator} opened {self.files:,} files of {format_bytes(self.bytes / self.files)} on average",
            [in_code(f"compact them into about {fewer:,}, by a repartition() before they are written")],
            basis="all of that stage's time, since the log has none for opening files",
        )


def find(work: Work) -> Iterator[Suspect]:
    inferring = {one.cause.span_id: one for one in _inferences(work)}
    yield from inferring.values()
    for scan in work.ran("scan", "text_scan"):
        if scan.main_stage in inferring or not scan.rows:
            continue
        if scan.files and scan.bytes is not None and scan.files >= _MANY_FILES and scan.bytes < scan.files * MIB:
            cause = SmallFiles(_operator=scan.label, files=scan.files, bytes=scan.bytes, figure="bound")
            yield Suspect(cause, scan, [(whole(scan.stages), PERHAPS)], scan.label)
        yield from _text(work, scan)
        if suspect := _late_filter(work, scan) or _unpruned(work, scan):
            yield suspect


def _inferences(work: Work) -> Iterator[Suspect]:
    """A reader runs stages of its own only to list files, to find a header, and for this."""
    for stage in work.stages:
        job, steps = work.spans.get(stage.parent_id or ""), work.plan.of_stage.get(stage.id, [])
        if not (job and steps and (found := _READER.search(work.api(stage.id)))):
            continue
        reader, totals = found[1] or found[2], work.totals[stage.id]
        scan = next((step for step in steps if step.role == "text_scan"), None)
        # A statement's own work is all in its plan.
        is_planned = reader == "sql" and not any(step.role == "function" and not step.query_id for step in steps)
        if is_planned or re.search("Listing leaf files|Delta", job.name or ""):
            continue
        merges = reader in ("parquet", "orc") and totals.tasks > 1 and len(steps) <= 2
        parses = totals.input_rows > totals.tasks or totals.input_bytes > totals.tasks * MIB
        if merges or (parses and (scan or reader in ("csv", "json", "xml"))):
            cause = SchemaInference(span_id=stage.id, bytes=totals.input_bytes, rows=totals.input_rows, _reader=reader)
            # The next scan would then be the one to meet cold code and a cold disk cache.
            yield Suspect(cause, scan or steps[0], [(whole([stage.id]), Range(0.7, 1, 1))], reader)


def _text(work: Work, scan: Step) -> Iterator[Suspect]:
    format, read = text_format(scan.description or ""), work.totals[scan.main_stage].input_bytes
    size = scan.bytes or read
    if scan.role != "text_scan" or not format or format == "TEXT" or not size or read < size / 2:
        return
    last = [scan, *above(scan, "project", "filter", "plumbing", "shuffle", "sort", "python", "function", "expand")][-1]
    if last.role != "write":  # That is the conversion itself.
        columns = len(stored_columns(scan) or _scanned(scan))
        cause = TextFormat(table=_table(scan), rows=scan.rows or 0, format=format, bytes=size, _columns=columns)
        yield Suspect(cause, scan, [(shares([scan]), ALL.less(0.1))], scan.label)


def _is_barrier(step: Step) -> bool:
    return step.role in ("python", "function") or (step.role == "project" and bool(_UNSTEADY.search(raw_text(step))))


def _late_filter(work: Work, scan: Step) -> Suspect | None:
    chain = above(scan, "project", "filter", "python", "function", "shuffle", "sort", "plumbing")
    late = list(dropwhile(lambda step: not _is_barrier(step), chain))
    if not (test := next((step for step in late if step.role == "filter"), None)):
        return None
    rows, kept, tested = late[0].rows_in or 0, test.rows, columns_in(raw_text(test))
    unchanged = tested and set(tested) <= set(_scanned(scan)) and test.rows_in == rows
    if not unchanged or kept is None or kept >= _FEW_KEPT * rows:
        return None
    barrier = f"{found[0]})" if (found := _UNSTEADY.search(raw_text(late[0]))) else late[0].label
    cause = LateFilter(table=_table(scan), rows=rows, kept_rows=kept, _columns=", ".join(tested), _barrier=barrier)
    dropped = Range((1 - kept / rows) / 2, 1 - kept / rows, 1)
    skipped = dropped if set(tested) <= set(_partition_columns(scan)) else PERHAPS
    part = shares([*shuffling(late[0].inputs[0]), *late[: late.index(test)]])
    working = max(1 - work.python_start_ns(late[0]) / max(work.task_ns(part), 1), 0)  # Python starts for few rows too.
    return Suspect(cause, test, [(part, Range(*(working * end for end in dropped))), (shares([scan]), skipped)])


def _unpruned(work: Work, scan: Step) -> Suspect | None:
    *between, test = [scan, *above(scan, "project")]
    table, rows, kept, text = _table(scan), scan.rows or 0, test.rows, raw_text(test)
    if test.role != "filter" or kept is None or kept > _FEW_KEPT * rows:
        return None
    dropped, partitions = 1 - kept / rows, int(work.plan.measures[scan.id].get("number of partitions read", 0))
    reads_all, keys = partitions > 1 and detail(scan, "PartitionFilters") == "[]", ", ".join(_partition_columns(scan))
    by_date = reads_all and _OF_TIME.search(keys) and _A_DATE.search(text)
    if not by_date and scan.role == "scan" and detail(scan, "PushedFilters") and (found := _WRAPPED.search(text)):
        # The function's own time goes for certain, and the scan's only if the files' rows are in order.
        cause: FullScan = WrappedColumn(
            table=table,
            rows=rows,
            kept_rows=kept,
            column=found[found.lastindex or 0],
            _test=brief(found[0]),
            figure="price" if test.task_s >= scan.task_s else "bound",
        )
        cuts = [(shares([test]), Range(0.5, 1, 1)), (shares(between), Range(0, dropped / 2, dropped))]
        return Suspect(cause, scan, cuts)
    if not (by_date or (reads_all and not _skips_by_range(scan))):
        return None
    cause = EveryPartition(
        table=table,
        rows=rows,
        kept_rows=kept,
        partitions=partitions,
        _columns=keys or "its partition column",
        _dates=" or ".join(columns_in(text)) if by_date else "",
        figure="bound",
    )
    most = min(dropped, 1 - 1 / partitions)
    return Suspect(cause, scan, [(shares([*between, test]), Range(0, 0, most))])


def _partition_columns(scan: Step) -> list[str]:
    """None where the plan's text was cut short."""
    is_whole = "..." not in raw_text(scan).partition("]")[0] and detail(scan, "ReadSchema").endswith(">")
    return [name for name in _scanned(scan) if name not in stored_columns(scan)] if is_whole else []


def _skips_by_range(scan: Step) -> bool:
    """Then the files' statistics have already spared the partitions that hold none of the rows."""
    return scan.role == "scan" and bool(re.search("GreaterThan|LessThan", detail(scan, "PushedFilters")))


def _table(scan: Step) -> str:
    return scan.subject or "the table"


def _scanned(scan: Step) -> list[str]:
    return columns_in(raw_text(scan).partition("]")[0])
