"""Event time that stands still, and the source subtasks that hold it."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import obsdk
from obsdk import Fix, Words, format_seconds
from obsdk_flink.advice.graph import Stage

_EVENT_TIME = re.compile(r"EventTime|rowtime|time_col=|IntervalJoin|Interval Join")
_NEVER = -(2**62)
_LONG_AGO_S = 60
_HELD_BACK = 0.1


class StalledWatermark(obsdk.Cause):
    """A Flink vertex takes records while its watermark stands still, so its windows and timers do not fire.

    Let the source that holds it be marked idle, or give it no more subtasks than it has partitions with records.
    """

    kind = "stalled_watermark"
    label = "watermarks"
    vertex: str
    seconds: float
    """For how long it was watched."""
    behind_s: float | None
    """The wall clock; None if no watermark has ever come."""
    source_name: str
    idle_subtasks: list[int]
    """From 0. Empty where every subtask reads, so that one of their partitions must be the idle one."""

    def words(self, app: obsdk.Application) -> Words:
        stood = "has never had a watermark" if self.behind_s is None else f"is {format_seconds(self.behind_s)} behind"
        held = f"{self.source_name} reads records but emits no later watermark: one of its partitions may be idle"
        if idle := self.idle_subtasks:
            which = ", ".join(str(subtask + 1) for subtask in idle[:5]) + " and more" * (len(idle) > 5)
            held = f"subtask{'s' * (len(idle) > 1)} {which} of {self.source_name} read nothing, and held it"
        return Words(
            f"Event time stands still in {self.vertex}",
            f"it took records for {format_seconds(self.seconds)} with no advance, and {stood}; {held}",
            [
                Fix(f"add withIdleness() to the watermark strategy of {self.source_name}", changes_code=True),
                Fix("in SQL, set table.exec.source.idle-timeout to 1min", {"table.exec.source.idle-timeout": "1min"}),
            ],
            "more parallelism: a watermark is the least of all its inputs'",
        )


class _Subtask(NamedTuple):
    number: int
    watermark: float
    moved: bool
    seconds: float
    now_s: float
    records: float
    blocked: float


# A source's watermark is the one that it emits, and any other vertex's the one that it is given.
_SUBTASKS = """
    with seen as (
        select parent_id as stage, partition, max(value) as watermark, max(value) > min(value) as moved,
               min(m.end_ns) as first_ns, max(m.end_ns) as last_ns
        from measure m join task_attempt s on s.id = subject_id
        where m.name = 'watermark' group by s.id, parent_id, partition having last_ns > first_ns)
    select stage, partition, watermark, moved, (last_ns - first_ns) / 1e9, last_ns / 1e9, coalesce(records_in, 0),
           coalesce(blocked_ns, 0) / (last_ns - first_ns)
    from seen join stream_reading on operator_id = stage and instance = (partition + 1)::varchar and end_ns = last_ns
    order by 1, 2"""


def find(app: obsdk.Application, stages: dict[str, Stage]) -> Iterator[StalledWatermark | obsdk.Looked]:
    subtasks: dict[str, list[_Subtask]] = defaultdict(list)
    for stage, *figures in app.sql(_SUBTASKS) if app.status == "running" else ():
        subtasks[stage].append(_Subtask(*figures))
    stuck = [
        stage
        for stage in stages.values()
        if stage.inputs and any(s.records for s in subtasks[stage.id]) and not any(s.moved for s in subtasks[stage.id])
    ]
    blamed = set()
    for stage in sorted(stuck, key=lambda stage: len(stage.reachable(downstream=False))):
        if (cause := _held_by(app, stage, subtasks)) and cause.source_name not in blamed:
            blamed.add(cause.source_name)
            yield cause
    if any(subtask.moved for each in subtasks.values() for subtask in each):
        yield obsdk.Looked(StalledWatermark, seen=bool(stuck))


def _held_by(app: obsdk.Application, stage: Stage, subtasks: dict[str, list[_Subtask]]) -> StalledWatermark | None:
    own = min(subtasks[stage.id], key=lambda subtask: subtask.watermark)
    behind_s = None if own.watermark < _NEVER else own.now_s - own.watermark / 1000
    sources = [above for above in stage.reachable(downstream=False) if not above.inputs]
    others_advance = any(subtask.moved for source in sources for subtask in subtasks[source.id])
    operators = app.rows("span", "name", parent_id=[stage.id], kind=["operator"])
    needs_it = any(_EVENT_TIME.search(name or "") for (name,) in operators)
    if not (others_advance or (needs_it and (app.seconds if behind_s is None else behind_s) >= _LONG_AGO_S)):
        return None
    for source in sources:
        # Under backpressure, watermarks only queue with the records.
        holding = [
            s for s in subtasks[source.id] if not s.moved and s.watermark <= own.watermark and s.blocked < _HELD_BACK
        ]
        idle = [subtask.number for subtask in holding if not subtask.records]
        if idle or (holding and needs_it):
            return StalledWatermark(
                span_id=stage.id,
                vertex=stage.name,
                seconds=own.seconds,
                behind_s=behind_s,
                source_name=source.name,
                idle_subtasks=idle,
            )
    return None
