"""Python that is called for each row, or that is as slow as if it were."""

import re
from collections.abc import Iterator
from itertools import takewhile

import obsdk
from obsdk import Step, Words, format_seconds
from obsdk_spark.advice.context import Run
from obsdk_spark.advice.fixes import in_code
from obsdk_spark.advice.plans.steps import above, columns_in, feeding, raw_text, shares, shuffling
from obsdk_spark.advice.plans.work import PERHAPS, PlanCause, Range, Suspect, Work

# 101 and 301 are the evaluation types of a plain function and a table function whose rows travel in Arrow batches.
_ROW_WISE = re.compile(r"BatchEvalPython|ArrowEvalPython.*, [13]01$")
_GROUPED = re.compile(r"Groups|Aggregate|Window")
_FEWEST_ROWS, _MOST_SPARED = 10_000, 0.9
_OWN_WORK_NS = 1_000_000
"""A function that takes this long for a row is waiting or doing real work, which no built-in function would spare."""
_INTERPRETED_NS = 1000
"""Arithmetic on whole columns takes far less than this for a row, and a loop in Python hardly does."""


class Udf(PlanCause):
    """A Python UDF or RDD function took under a millisecond for each of many rows; a pandas one, over a microsecond.

    Use built-in functions, or work on whole columns. The price is Python's time, less what built-in functions would
    take. A pandas function may be doing real work, so its figure is a bound.
    """

    kind = "udf"
    label = "Python functions"
    explains = ("warm_up",)
    rows: int
    python_s: float
    other_s: float
    """The rest of its stages' task time."""
    _function: str = ""
    _start_s: float = 0

    def covers(self, other: obsdk.Cause) -> bool:
        return super().covers(other) and self._start_s >= getattr(other, "task_s", 0) / 2

    @property
    def seen(self) -> str:
        return (
            f"{self.rows:,} rows cost {self.python_s / self.rows * 1e6:,.1f} µs each in and around Python, "
            f"{format_seconds(self.python_s)} of task time; the rest of the stage takes "
            f"{self.other_s / self.rows * 1e6:,.1f} µs a row"
        )

    def words(self, app: obsdk.Application) -> Words:
        basis = "a replay without Python's time, keeping the JVM's own for built-in functions that do the same"
        if not self._function:
            fix = in_code("do this step with DataFrame functions, so that its rows stay in the JVM")
            return Words("A Python function on an RDD", self.seen, [fix], basis=basis)
        fixes = [in_code(f"replace {self._function} with built-in functions")]
        if Run.of(app).settings.since(2, 3):
            fixes.append(in_code("if it must stay Python, make it a pandas UDF that works on whole columns"))
        return Words("A Python UDF", self.seen, fixes, basis=basis)


class PandasFunction(Udf):
    _is_grouped: bool

    def words(self, app: obsdk.Application) -> Words:
        if self._is_grouped:
            built_in = "agg() or a window of built-in functions, if they can do it"
            other = "if the groups are many and small, group by a coarser key and split each within pandas"
        else:
            built_in = "built-in functions, if they can do it"
            other = "have it work on whole columns, with no apply(), iterrows() or loop"
        return Words(
            "A pandas function that is called for each group" if self._is_grouped else "A slow pandas function",
            self.seen,
            [in_code(f"replace {self._function} with {built_in}"), in_code(other)],
            basis="a replay without Python's time, since the log cannot tell a loop over rows from real work",
        )


def find(work: Work) -> Iterator[Suspect]:
    functions = work.ran("python")
    yield from filter(None, (_of_dataframe(work, step) for step in functions if step.name != "PythonRDD"))
    stages = dict.fromkeys(stage for step in functions if step.name == "PythonRDD" for stage in step.stages)
    yield from filter(None, (_of_rdds(work, stage) for stage in stages))


def _of_dataframe(work: Work, step: Step) -> Suspect | None:
    rows = max(step.rows_in or 0, step.rows or 0)  # A table function makes many of one.
    part, start_ns = shares([step]), work.python_start_ns(step)
    python_ns, all_ns = work.task_ns(part), sum(work.totals[stage].work_ns for stage in step.stages)
    if not _is_overhead(python_ns, rows):
        return None
    columns = columns_in(raw_text(step).partition("], [")[0])[:4]
    name, seconds = step.subject or "the UDF", (python_ns / 1e9, max(all_ns - python_ns, 0) / 1e9)
    if _ROW_WISE.match(raw_text(step)):
        call = f"{name} on {', '.join(columns)}" if columns else name
        cause = Udf(rows=rows, python_s=seconds[0], other_s=seconds[1], _function=call, _start_s=start_ns / 1e9)
        return Suspect(cause, step, [(part, _spared(work, step.stages, python_ns))])
    # Its timer also runs while Python waits for its input, so it is blamed only where the JVM mostly waited.
    jvm_ns = sum(work.totals[stage].cpu_ns for stage in step.stages)
    if python_ns - start_ns < rows * _INTERPRETED_NS or 2 * jvm_ns > all_ns - start_ns:
        return None
    is_grouped = bool(_GROUPED.search(step.name))
    cause = PandasFunction(
        rows=rows, python_s=seconds[0], other_s=seconds[1], _function=name, _is_grouped=is_grouped, figure="bound"
    )
    gathering = [one for source in step.inputs if is_grouped for one in shuffling(source)]
    return Suspect(cause, step, [(shares([step, *gathering]), PERHAPS)])


def _of_rdds(work: Work, stage: str) -> Suspect | None:
    """No timer shows an RDD's time in Python, so it is blamed only where the JVM mostly waited."""
    steps, totals = work.plan.of_stage[stage], work.totals[stage]
    functions = [step for step in steps if step.name == "PythonRDD" and not step.runs[stage].reads]
    around = {one for step in functions for one in _with_conversions(step, stage)}
    part = {stage: sum(step.times[stage].share for step in around if stage in step.times)}
    python_ns, rows = work.task_ns(part), totals.input_rows + totals.shuffled_rows
    if not _is_overhead(python_ns, rows) or 3 * totals.cpu_ns > totals.work_ns:
        return None
    cause = Udf(span_id=stage, rows=rows, python_s=python_ns / 1e9, other_s=max(totals.work_ns - python_ns, 0) / 1e9)
    # Each action has a PythonRDD of its own, and one rewriting cures all those that start from the same data.
    named = max(functions, key=lambda step: step.depth)
    origin = min(named.upstream(), key=lambda step: step.depth)
    return Suspect(cause, named, [(part, _spared(work, [stage], python_ns))], origin)


def _is_overhead(python_ns: float, rows: int) -> bool:
    return rows >= _FEWEST_ROWS and 0 < python_ns < rows * _OWN_WORK_NS


def _spared(work: Work, stages: list[str], python_ns: float) -> Range:
    """A task's CPU time is the JVM's alone. It would stay, spent on built-in functions in place of converting rows."""
    waited_ns = sum(max(work.totals[stage].work_ns - work.totals[stage].cpu_ns, 0) for stage in stages)
    waited = min(waited_ns / python_ns, _MOST_SPARED)
    return Range(0.6 * waited, waited, 1)


def _with_conversions(function: Step, stage: str) -> list[Step]:
    """PySpark's own steps around it, which pickle a DataFrame's rows, and unpickle the results or pair them."""
    names = ("PythonRDD", "map", "mapPartitions")
    before = takewhile(lambda step: step.name in names and stage in step.runs, feeding(function))
    after = takewhile(lambda step: step.name in names[1:], above(function, "function"))
    return [*before, *after, *(step for step in function.consumers if step.name == "PairwiseRDD")]
