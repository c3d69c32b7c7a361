"""From causes in single stages to the few that are worth simulating: one for each change that would cure them."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

import obsdk
from obsdk_diagnose.batch._change import Change
from obsdk_diagnose.batch._workload import Stage, Workload

_MOST_SIMULATED = 16
# One change cures these in every stage at once.
_RUN_WIDE = ("gc", "spill", "retries", "shuffle_wait")
_ADD_UP = ("skew", "tiny_tasks", "idle_cores")


@dataclass
class Candidate:
    """A cause in one stage."""

    stage: Stage
    cause: obsdk.Cause
    local_s: float
    """What the stage would gain if it had the slots to itself."""

    @classmethod
    def of(cls, workload: Workload, stage: Stage, cause: obsdk.Cause, change: Change | None = None) -> "Candidate":
        """`change` is what the cause's edits come to, where many stages share them."""

        def length(durations: Sequence[int]) -> int:
            _, ends = stage.waves(durations, [0] * min(workload.slots_during(stage), len(durations) + 1))
            return max(ends)

        after = (change or Change(cause.edits)).durations(stage)
        return cls(stage, cause, (length(stage.durations) - length(after)) / 1e9)


def merged(workload: Workload, candidates: list[Candidate]) -> Iterator[obsdk.Cause]:
    """For each group, the worst stage's cause, with the edits of all."""
    groups = _groups(candidates, workload.app.worthwhile_s)[:_MOST_SIMULATED]
    # A broken run's path says nothing about a whole one's.
    on_path = None if workload.app.error else workload.app.timeline.path_ns
    for group in groups:
        worst, stages = max(group, key=lambda one: one.local_s), [one.stage for one in group]
        off_path = on_path is not None and sum(2 * on_path[s.id] - (s.end - s.start) for s in stages) < 0
        causes = list(dict.fromkeys(one.cause for one in group))
        yield replace(
            worst.cause,
            span_id=worst.stage.id,
            stage_ids=tuple(dict.fromkeys(str(stage.key) for stage in (worst.stage, *stages))),
            edits=tuple(edit for cause in causes for edit in cause.edits),
            least_edits=tuple(edit for cause in causes for edit in cause.least_edits),
            most_edits=tuple(edit for cause in causes for edit in cause.most_edits),
            off_path_s=_local_s(group) if off_path else None,
        )


def _groups(candidates: list[Candidate], worthwhile_s: float) -> list[list[Candidate]]:
    """Those that one change would cure, such as a stage's in a loop; the dearest first."""
    named: dict[tuple[object, ...], list[Candidate]] = defaultdict(list)
    for one in sorted(candidates, key=lambda one: -one.local_s):
        named[one.cause.kind, one.cause.figure, None if one.cause.kind in _RUN_WIDE else one.stage.name].append(one)
    groups: dict[tuple[object, ...], list[Candidate]] = defaultdict(list)
    for key, group in named.items():
        small = key[0] in _ADD_UP and _local_s(group) < worthwhile_s
        groups[key[:2] if small else key] += group
    promising = (g for g in groups.values() if _local_s(g) >= worthwhile_s / 2 or g[0].cause.kind == "retries")
    # Each kind's dearest goes first, so that many of one kind do not leave another unpriced.
    ranked = sorted(promising, key=_local_s, reverse=True)
    dearest = {group[0].cause.kind: group for group in reversed(ranked)}
    return sorted(ranked, key=lambda group: dearest[group[0].cause.kind] is not group)


def _local_s(group: list[Candidate]) -> float:
    return sum(one.local_s for one in group)
