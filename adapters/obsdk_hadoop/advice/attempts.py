"""What only MapReduce shows: attempts that a speculative twin overtook, restarted masters, and phases."""

from collections.abc import Iterator

import obsdk
from obsdk import Fix, format_seconds, kinds
from obsdk_hadoop.advice.settings import Settings

_OVERTAKEN = """
select slow.parent_id, slow.key, host, (slow.end_ns - slow.start_ns) / 1e9, (twin.end_ns - twin.start_ns) / 1e9,
       (select sum(p.end_ns - p.start_ns) / 1e9 from critical_path p where p.span_id = slow.id) as delay
from task_attempt slow join task_attempt twin using (parent_id, partition)
left join process on process.id = slow.process_id
where slow.status = 'killed' and twin.speculative and twin.status = 'succeeded' and twin.end_ns is not null
      and slow.start_ns < twin.start_ns and slow.end_ns >= twin.start_ns and delay > 0 order by delay desc
"""

_COUNTED = (kinds.Skew, kinds.Straggler, kinds.Spill, kinds.Gc, kinds.ShuffleWait)
_ALL = (*_COUNTED, kinds.Retries, kinds.TinyTasks, kinds.IdleCores, kinds.DriverGap)
# For each gap, the kinds that it leaves without evidence.
_BLINDED: dict[str, tuple[type[obsdk.Cause], ...]] = {
    "no_start": _ALL,
    "missing_tasks": _ALL,
    "damaged_history": _ALL,
    "no_counters": _COUNTED,
    "no_end": (kinds.DriverGap,),
    "bad_line": (kinds.Retries,),
    "unmatched_lines": (kinds.Retries,),
}


class Overtaken(kinds.Straggler):
    """The shared detector compares attempts that succeeded, so it misses one that speculation cut short."""

    overtaken: int
    attempt: str
    host: str | None
    attempt_s: float
    twin_s: float

    def words(self, app: obsdk.Application) -> obsdk.Words:
        place = f" on {self.host}" if self.host else ""
        return obsdk.Words(
            "A slow attempt that had to be overtaken",
            f"{self.attempt}{place} was killed after {format_seconds(self.attempt_s)}, as a speculative twin "
            f"did its work in {format_seconds(self.twin_s)}",
            [Fix(f"find what held that attempt up{place}, from its container's log")],
            "turning speculation on: it is what ended the wait",
            "its time on the critical path, before the twin started",
        )


class MasterRestarts(kinds.Restart):
    restarts: int

    def words(self, app: obsdk.Application) -> obsdk.Words:
        memory = Settings(app).more_heap(None)
        return obsdk.Words(
            "Restarting the application master",
            f"YARN started {self.restarts + 1} application masters; each death loses the running attempts",
            [Fix("see why in the ResourceManager"), Fix(f"if it was memory, {memory.text}", memory.settings)],
            basis="the time until the last one started, though the tasks that finished in it were kept",
        )


def _detect(app: obsdk.Application) -> Iterator[obsdk.Cause | obsdk.Looked]:
    rows = app.sql(_OVERTAKEN) if app.has("critical_path") else []
    if rows and (delay := sum(row[-1] for row in rows)) >= 0.05 * app.seconds:
        stage, attempt, host, slow_s, twin_s, _ = rows[0]
        times = {"at_most_s": delay, "attempt_s": slow_s, "twin_s": twin_s}
        yield Overtaken(span_id=stage, overtaken=len(rows), attempt=attempt, host=host, **times)
    ((count, last),) = app.sql("select count(*), max(start_ns) from span where kind = 'restart'")
    if count:
        seconds = max(min(last or 0, app.end_ns or 0) - (app.start_ns or 0), 0) / 1e9
        yield MasterRestarts(restarts=count, at_most_s=seconds or None)
    for kind in dict.fromkeys(kind for gap in app.gaps for kind in _BLINDED.get(gap.code, ())):
        yield obsdk.Looked(kind, could_see=False)
    if app.status == "cancelled":
        why = (app.sql("select any_value(stack_trace) from span where kind = 'job'")[0][0] or "").strip()
        app.notes.append(f"The job was killed{f' ({why.splitlines()[0][:200]})' if why else ''}.")


def panels(app: obsdk.Application) -> Iterator[obsdk.Panel]:
    phases = app.sql(
        """select replace(task.parent_id, 'stage:', ''), phase.name, count(*), sum(phase.end_ns - phase.start_ns),
                  median(phase.end_ns - phase.start_ns), max(phase.end_ns - phase.start_ns)
           from span phase join span task on task.id = phase.parent_id
           where starts_with(phase.id, 'phase:attempt_') group by 1, 2 order by 1, min(phase.start_ns)"""
    )
    if phases:
        columns = ["Stage", "Phase", "Attempts", "Total", "Median", "Longest"]
        panel = obsdk.Panel("Phases and counters").text("An attempt's first phase includes the start of its JVM.")
        panel.table(columns, phases, units=dict.fromkeys(columns[3:], "ns"), bar="Total")
        if app.has("hadoop_counter"):
            counters = app.sql(
                """select split_part(group_name, '.', -1), name, value from hadoop_counter
                   where starts_with(span_id, 'job:') and value <> 0 order by 1, 2"""
            )
            if counters:
                panel.table(["Group", "Counter", "Value"], counters, title="The job's counters")
        yield panel


ANALYSIS = obsdk.Analysis(
    name="hadoop_attempts",
    run=_detect,
    finds=(Overtaken, MasterRestarts),
    after=("critical_path",),
    frameworks=("hadoop",),
    panels=panels,
)
