"""Writes that make too many files, or rewrite rows that did not change."""

import math
import re
from collections.abc import Iterator

import numpy as np

import obsdk
from obsdk import Step, Words, edits, format_bytes
from obsdk_spark._settings import MIB
from obsdk_spark.advice.context import Run
from obsdk_spark.advice.fixes import in_code
from obsdk_spark.advice.plans.steps import plain, raw_text, shares, whole
from obsdk_spark.advice.plans.work import PlanCause, Range, Suspect, Work

_MANY_FILES, _SMALL_BYTES, _GOOD_BYTES = 100, 4 * MIB, 128 * MIB
_BYTES_A_FILE = MIB / 2
"""Opening, closing and committing a file takes about as long as writing so much."""
_AMPLIFIED = 10


class SmallFilesWritten(PlanCause):
    """A write made 100 files or more, of under 4 MiB on average, and four times as many as it needs.

    Repartition by the partition columns before the write. The price is that of the extra files.
    """

    kind = "small_files_written"
    explains = ("tiny_tasks", "straggler", "warm_up")
    files: int
    bytes: int
    partitions: int
    suggested_files: int
    _columns: str
    _tasks: int
    _is_bucketed: bool
    _rows_a_file: int

    def covers(self, other: obsdk.Cause) -> bool:
        """The tasks that it removes take their warm-up with them, but a run's other stages keep theirs."""
        return super().covers(other) and getattr(other, "cold_tasks", 0) <= self._tasks

    def words(self, app: obsdk.Application) -> Words:
        starts_more = self.files > self._tasks * max(self.partitions, 1)
        if starts_more and self._is_bucketed:
            fix = "repartition by the bucket columns, into as many partitions as buckets, just before the write"
        elif starts_more:  # Nothing else makes a task start another file.
            fix = f"remove maxRecordsPerFile, or raise it to {self._rows_a_file:,}"
        elif self.partitions > self.suggested_files:
            fix = f"partition the table by something coarser than {self._columns}, and repartition by that first"
        elif self.partitions:
            fix = f"repartition by {self._columns} just before the write, in place of any other repartition"
        else:
            fix = f"repartition({self.suggested_files}) just before the write, in place of any other repartition"
        into = f", into {self.partitions:,} partitions" if self.partitions else ""
        return Words(
            "Writing many small files",
            f"{obsdk.counted(self._tasks, 'task')} wrote {self.files:,} files of "
            f"{format_bytes(self.bytes / self.files)} on average{into}",
            [in_code(fix)],
            basis=f"a replay that writes and commits {self.suggested_files:,} files; their readers gain too",
        )


class MergeRewrite(PlanCause):
    """A MERGE copied ten times as many rows as it changed, because they share files with the changed ones.

    Have the table record deletions apart from its files. The figure is a bound: all the work on the copied rows.
    """

    kind = "merge_rewrite"
    label = "merges"
    copied_rows: int
    changed_rows: int
    _is_delta: bool

    def words(self, app: obsdk.Application) -> Words:
        fixes = [in_code("cluster the table by the merge key, so that the changed rows lie in few files")]
        if not self._is_delta:
            text = "on an Iceberg table of format 2 or later, set the property write.merge.mode=merge-on-read"
            fixes.insert(0, in_code(f"{text}, and compact it now and then"))
        elif Run.of(app).settings.since(3, 5):  # Delta 3.1, the first to merge with them, needs Spark 3.5.
            text = "set the table property delta.enableDeletionVectors=true"
            fixes.insert(0, in_code(f"{text}, if you have Delta 3.1 or later and all its readers support them"))
        return Words(
            "A MERGE that rewrites far more than it changes",
            f"it copied {self.copied_rows:,} rows unchanged, to change {self.changed_rows:,}",
            fixes,
            basis="a replay that reads and writes only the changed rows, though some reading must remain",
        )


def find(work: Work) -> Iterator[Suspect]:
    for step in work.plan.steps.values():
        if step.role == "write" and (step.files or 0) >= _MANY_FILES and step.bytes and step.stages:
            yield from _small_files(work, step, step.files or 0, step.bytes)
        elif re.search("MergeInto|MergeRows", step.name):
            yield from _merge(work, step)


def _small_files(work: Work, write: Step, files: int, size: int) -> Iterator[Suspect]:
    measures, stage = work.plan.measures[write.id], write.stages[-1]
    partitions = int(measures.get("number of dynamic part", 0))
    wanted = max(math.ceil(size / _GOOD_BYTES), math.ceil(work.width(stage)))
    wanted = max(wanted, partitions) if files >= 4 * partitions else wanted
    if size >= files * _SMALL_BYTES or files < 4 * wanted:
        return
    extra = 1 - wanted / files
    of_files = extra * files * _BYTES_A_FILE / (files * _BYTES_A_FILE + size)
    columns = re.search(r", (?:true|false), \[(.+?)\]", plain(raw_text(write)))
    cause = SmallFilesWritten(
        files=files,
        bytes=size,
        partitions=partitions,
        suggested_files=wanted,
        _columns=columns[1] if columns else "its partition columns",
        _tasks=work.totals[stage].tasks,
        _is_bucketed=" buckets, " in raw_text(write),
        _rows_a_file=int(round((write.rows or 0) * _GOOD_BYTES / size, -3)),
    )
    part, commit_ns = shares([write]), int(measures.get("job commit time", 0) * extra)
    position = work.stage_from(work.spans[stage].end_ns)
    commit = edits.ShortenGap(work.stages[position].id if position < len(work.stages) else None, commit_ns)
    cuts = [(part, Range(0.7 * of_files, of_files, extra)), ({stage: 1 - part[stage]}, Range(0, 0, of_files))]
    # With fewer files go the tasks that wrote them, and the launching and unpacking of each.
    tasks, own = work.tasks, work.own_tasks(stage)[wanted:]
    overhead = np.maximum(tasks.wall_ns[own] - tasks.work_ns[own], 0).astype(int)
    fewer = edits.Shorten(dict(zip(tasks.id[own].tolist(), overhead.tolist(), strict=True)))
    yield Suspect(cause, write, cuts, other_edits=[commit, fewer], driver_ns=commit_ns)


def _merge(work: Work, merge: Step) -> Iterator[Suspect]:
    counts = work.plan.measures[merge.id]
    copied = int(sum(rows for name, rows in counts.items() if re.search("rows (rewritten|copied) unmodified", name)))
    verbs = ("inserted", "updated", "deleted")
    changed = int(sum(counts.get(f"number of {v} rows", counts.get(f"number of target rows {v}", 0)) for v in verbs))
    if copied < _AMPLIFIED * max(changed, 1):
        return
    # Delta's command writes through queries of its own.
    query = work.spans[f"query:{merge.query_id}"]
    during = work.stages[work.stage_from(query.start_ns) : work.stage_from(query.end_ns or work.app.end_ns)]
    if writing := [stage.id for stage in during if work.totals[stage.id].output_rows or stage.id in merge.stages]:
        cause = MergeRewrite(
            span_id=max(writing, key=lambda stage: work.totals[stage].work_ns),
            copied_rows=copied,
            changed_rows=changed,
            _is_delta="MergeInto" in merge.name,
            figure="bound",
        )
        # The stages that shuffle the copied rows on their way count too.
        carrying = [s.id for s in during if s.id in writing or work.totals[s.id].input_rows >= copied]
        yield Suspect(cause, merge, [(whole(carrying), Range(0, 0, copied / (copied + changed)))])
