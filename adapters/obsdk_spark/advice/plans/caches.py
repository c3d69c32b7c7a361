"""Caches that were not used again, or that did not keep their data."""

from collections import defaultdict
from collections.abc import Hashable, Iterator

import obsdk
from obsdk import Step, Words
from obsdk_spark.advice.context import Context
from obsdk_spark.advice.fixes import in_code, more_heap
from obsdk_spark.advice.plans.repeats import WORTH_KEEPING, Recompute, is_worth_keeping, whole_uses
from obsdk_spark.advice.plans.steps import raw_text, shares, stored_columns
from obsdk_spark.advice.plans.work import Range, Suspect, Work


class UnusedCache(Recompute):
    rows: int | None
    _what: str

    def words(self, app: obsdk.Application) -> Words:
        return Words(
            "A cache that is used only once",
            f"the result of {self._what} was cached, and nothing read its columns a second time",
            [in_code(f"remove the cache(), persist() or CACHE TABLE after {self._what}")],
            basis="a replay without filling and reading the cache; filters and columns could then reach the scan too",
        )


class LostCache(Recompute):
    explains = ("skew", "straggler")
    times: int
    _what: str

    def words(self, app: obsdk.Application) -> Words:
        return Words(
            "A cache that did not keep its data",
            f"the cached result of {self._what} was computed, wholly or in part, {self.times:,} times",
            [
                in_code("persist it with StorageLevel.MEMORY_AND_DISK, and unpersist() it only after its last use"),
                more_heap(Context(app, self.span_id).settings),
            ],
            basis="a replay that computes it once",
        )


def find(work: Work) -> Iterator[Suspect]:
    yield from _of_dataframes(work)
    for step in work.of_query[None]:
        if step.cached and step.stages and (suspect := _lost_rdd(work, step)):
            yield suspect


def _of_dataframes(work: Work) -> Iterator[Suspect]:
    readers: dict[Hashable, list[Step]] = defaultdict(list)
    for step in work.plan.steps.values():
        if step.role == "cache":  # Every query shows the very same plan under a cache, ids and all.
            readers[tuple(raw_text(source) for source in step.inputs if step.query_id)].append(step)
    all_reads_seen = () not in readers and work.app.status == "succeeded" and not work.app.interactive
    for key, same in readers.items():
        filled = [(step, stage) for step in same for stage in step.stages]
        if not (key and filled):
            continue
        first = filled[0][0]
        under = list(first.upstream())[1:]
        what = next((step for step in under if step.role in (*WORTH_KEEPING, "scan")), under[0]).label
        if lost := whole_uses(work, filled)[1:]:
            costs = shares({below for step in dict(lost) for below in step.upstream() if below.stages})
            part = {stage: costs[stage] for _, stage in lost}
            yield Suspect(LostCache(times=len(lost) + 1, _what=what), lost[0][0], [(part, Range(0.5, 0.9, 1))], key)
        elif all_reads_seen and _is_read_once(same, under):
            # Without the cache, a plain scan would read only the columns that are used.
            used = max(raw_text(step).partition("]")[0].count("#") for step in same)
            kept = len(stored_columns(under[-1]))
            pruned = 0 if any(map(is_worth_keeping, under)) else max(1 - used / max(kept, 1), 0)
            cuts = [(shares(same), Range(0.5, 1, 1)), (shares(under), Range(0, pruned, 1))]
            yield Suspect(UnusedCache(rows=first.rows_in, _what=what), first, cuts, key)


def _is_read_once(readers: list[Step], under: list[Step]) -> bool:
    """A count reads no column. Of plain columnar files it needs no cache, and is there to fill one."""
    if len(readers) == 2 and not any(map(is_worth_keeping, under)):
        readers = [reader for reader in readers if "#" in raw_text(reader)]
    return len(readers) == 1 and len(readers[0].consumers) == 1 and len(readers[0].runs) <= 2


def _lost_rdd(work: Work, rdd: Step) -> Suspect | None:
    """Evictions are not logged. But a task that misses the cache reads the very bytes that the first one did."""
    first = rdd.stages[-1]
    if any(step.runs[first].reads and (step.cached or step.role == "cache") for step in work.plan.of_stage[first]):
        return None  # One cache's blocks are often just as large as the next one's.
    filling, filled_ns = _by_partition(work, first), work.spans[first].end_ns
    making = shares(rdd.upstream()).get(first, 0)
    part = {}
    for stage in (stage for stage, run in rdd.runs.items() if run.reads):
        tasks = _by_partition(work, stage)
        if tasks.keys() == filling.keys() and filled_ns and filled_ns <= (work.spans[stage].start_ns or 0):
            missed = [ns for partition, (read, ns) in tasks.items() if read == filling[partition][0]]
            hits = [ns for partition, (read, ns) in tasks.items() if read != filling[partition][0]]
            if missed:
                lost_ns = sum(missed) - len(missed) * sum(hits) / len(hits) if hits else sum(missed) * making
                part[stage] = max(lost_ns, 0) / max(work.totals[stage].work_ns, 1)
    if not part:
        return None
    cause = LostCache(span_id=max(part, key=part.__getitem__), times=len(part) + 1, _what=rdd.label)
    return Suspect(cause, rdd, [(part, Range(0.6, 1, 1))])


def _by_partition(work: Work, stage: str) -> dict[float, tuple[tuple[float, ...], float]]:
    """The bytes that each of its tasks read, as input and from a shuffle, and the time that it worked."""
    own = [task for task in work.own_tasks(stage) if work.tasks.succeeded[task]]
    return {p: (tuple(read), ns) for p, ns, *read in work.reading[own].tolist()}
