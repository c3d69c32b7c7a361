"""State that grows with every checkpoint, and when that will hurt."""

import statistics
from collections.abc import Iterator
from itertools import pairwise

import obsdk
from obsdk import Fix, Words, format_bytes, format_seconds
from obsdk_flink.advice import remedies
from obsdk_flink.advice.graph import Stage

_FEWEST_CHECKPOINTS = 6
_LEAST_GROWTH = 1 << 18
_FAR_OFF_S = 30 * 86_400
_SIZES = """
    select stage_span_id, list((start_ns / 1e9, bytes, seconds) order by start_ns) from (
        select stage_span_id, start_ns, sum(state_bytes) as bytes, max(sync_ns + async_ns) / 1e9 as seconds
        from checkpoint_subtask join span on id = span_id
        where status = 'succeeded' and name like 'checkpoint%' and start_ns is not null group by all)
    where bytes is not null group by 1 order by 1"""


class StateGrowth(obsdk.Cause):
    """A Flink vertex's state grew with each checkpoint, without slowing, and would be too large within 30 days.

    Give the state a time to live, or clear it in a timer.
    """

    kind = "state_growth"
    label = "growing state"
    vertex: str
    bytes: int
    bytes_per_s: float
    checkpoints: int
    seconds: float
    """The time that those span."""
    fills_heap_s: float | None
    """At the latest, as objects are larger than their serialised form."""
    times_out_s: float | None
    """When writing it would take a checkpoint's whole timeout."""

    def words(self, app: obsdk.Application) -> Words:
        ends = [f"fills the task heap within {format_seconds(s)}" for s in filter(None, [self.fills_heap_s])]
        ends += [f"makes checkpoints time out in about {format_seconds(s)}" for s in filter(None, [self.times_out_s])]
        outlook = (
            f"at that pace it {' and '.join(ends)}" if ends else "the JobManager's URL would show when that matters"
        )
        return Words(
            f"The state of {self.vertex} keeps growing",
            f"it is {format_bytes(self.bytes)}, and grew by {format_bytes(self.bytes_per_s * 60)} a minute through "
            f"{self.checkpoints} checkpoints in {format_seconds(self.seconds)}; {outlook}, unless a window or a "
            "time to live that is longer than was seen clears it",
            [
                Fix("give the state a StateTtlConfig, or clear it in a timer", changes_code=True),
                Fix("in SQL, set table.exec.state.ttl to the longest time for which a key can come again"),
            ],
            "a larger heap or a longer timeout: they only put it off",
        )


def find(app: obsdk.Application, stages: dict[str, Stage]) -> Iterator[StateGrowth | obsdk.Looked]:
    config = remedies.job_facts(app)
    heap = config.get("heap_bytes") if remedies.keeps_state_on_heap(app) else None
    for stage, sizes in app.sql(_SIZES):
        if len(sizes) < _FEWEST_CHECKPOINTS or stage not in stages:
            continue
        times, counts, lengths = zip(*sizes, strict=True)
        per_s = _steady_growth(times, counts, times[-1] - (app.start_ns or 0) / 1e9)
        yield obsdk.Looked(StateGrowth, seen=bool(per_s))
        if not per_s:
            continue
        fills_s = max(heap - counts[-1], 1) / per_s if heap else None
        times_out_s = _reaches(times, [length or 0 for length in lengths], config.get("timeout_ms", 0) / 1000)
        doubles_s = counts[-1] / per_s
        if min(filter(None, (fills_s, times_out_s)), default=doubles_s) < _FAR_OFF_S:
            yield StateGrowth(
                span_id=stage,
                vertex=stages[stage].name,
                bytes=counts[-1],
                bytes_per_s=per_s,
                checkpoints=len(sizes),
                seconds=times[-1] - times[0],
                fills_heap_s=fills_s,
                times_out_s=times_out_s,
            )


def _steady_growth(times: tuple[float, ...], sizes: tuple[int, ...], age_s: float) -> float | None:
    """Bytes a second, unless the state shrank, is levelling off, or is too small to have grown so for all its life."""
    middle = len(sizes) // 2
    if sizes[-1] - sizes[0] < _LEAST_GROWTH or not times[0] < times[middle] < times[-1]:
        return None
    early = (sizes[middle] - sizes[0]) / (times[middle] - times[0])
    late = (sizes[-1] - sizes[middle]) / (times[-1] - times[middle])
    per_s = (sizes[-1] - sizes[0]) / (times[-1] - times[0])
    never_shrank = all(later >= 0.98 * earlier for earlier, later in pairwise(sizes))
    return per_s if never_shrank and early > 0 and late >= 0.7 * early and per_s * age_s <= 3 * sizes[-1] else None


def _reaches(times: tuple[float, ...], lengths: list[float], limit_s: float) -> float | None:
    """The seconds until the lengths reach the limit, if they clearly rise."""
    if not limit_s or len(set(lengths)) < 2 or statistics.correlation(times, lengths) < 0.8:
        return None
    return max(limit_s - lengths[-1], 1) / statistics.linear_regression(times, lengths).slope
