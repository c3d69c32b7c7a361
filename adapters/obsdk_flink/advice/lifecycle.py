"""Time lost before subtasks run: restarts, waiting for slots, and slow initialisation."""

from collections import Counter
from collections.abc import Iterator

import obsdk
from obsdk import Fix, Looked, Words, format_seconds, kinds
from obsdk_flink.advice import remedies
from obsdk_flink.advice.graph import Stage

_LOOP = 3
_SLOW_START_S = 5
_ALWAYS_SLOW_START_S = 60
_SHARE_OF_RUN = 0.1
_LONG_WAIT_S = 30
_PARTS_LOST = {"server_lost", "cut_archive", "missing_part", "unreadable_part", "unmatched_lines", "job_unknown"}


class Restarts(kinds.Outages):
    root_exception: str | None
    task: str | None
    alike: int
    """How many followed that exception."""
    on_record: int
    is_exact: bool
    from_the_start: bool
    """Whether no checkpoint ever completed."""

    def words(self, app: obsdk.Application) -> Words:
        times = "once" if self.restarts == 1 else f"{self.restarts:,} times"
        evidence = f"restarted {times}" if self.is_exact else f"restarted at least {times}"
        evidence += "" if self.down_s is None else f", and was down for {format_seconds(self.down_s)}"
        evidence += f" in the {self.on_record:,} on record" if self.restarts > self.on_record else ""
        evidence += "; after " if self.alike == self.restarts else f"; {self.alike:,} of them after "
        evidence += self._because(self.root_exception) if self.root_exception else "an exception that was not recorded"
        evidence += f", in {self.task}" if self.task else ""
        if self.from_the_start:
            evidence = (
                evidence.rstrip(".") + "; no checkpoint completed, so each restart went back to where the job began"
            )
        return self.explained(
            "A restart loop" if self.restarts >= _LOOP else "Restarting",
            evidence,
            self._start_here(),
            basis="the time down, and the work since the last checkpoint",
        )


class NoSlots(kinds.Startup):
    def words(self, app: obsdk.Application) -> Words:
        return Words(
            "Waiting for the first subtask",
            f"no subtask was deployed in the {format_seconds(self.executor_wait_s)} after the job's submission",
            [Fix("check that the cluster has the job's slots; if so, see what the JobManager loads at the start")],
            basis="the time before the first deployment",
        )


class Initialization(obsdk.Cause):
    """A subtask took 5 s and a tenth of the run, or a minute, to restore its state and open its operators.

    Load lazily or in parallel, or restore state from a local copy. The figure is a bound.
    """

    kind = "initialization"
    label = "initialisation"
    _stage: Stage
    subtask: int
    attempt: int
    seconds: float
    other_vertices_s: float | None

    def words(self, app: obsdk.Application) -> Words:
        evidence = f"{self._stage.label(self.subtask)} took {format_seconds(self.seconds)} to restore state and open"
        if self.other_vertices_s is not None:
            evidence += f"; no other vertex took over {format_seconds(self.other_vertices_s)}"
        fixes = [Fix("make its operators' open() and initializeState() load lazily, or in parallel", changes_code=True)]
        if self.attempt:
            fixes += remedies.switch_on(app, remedies.LOCAL_RECOVERY, "if it is fetching keyed state, on the cluster")
        return Words(f"Initialising {self._stage.name}", evidence, fixes, basis="that subtask's time in INITIALIZING")


def restarts(app: obsdk.Application) -> Iterator[Restarts | Looked]:
    # Work since the last completed checkpoint, or since the subtask began to run, is done again.
    rows = app.sql(
        """select r.error, t.parent_id, t.name, r.start_ns, coalesce(r.end_ns, $1), greatest(
                      (select max(start_ns) from span c
                       where c.kind = 'checkpoint' and c.status = 'succeeded' and c.end_ns <= r.start_ns),
                      (select max(end_ns) from span e where e.kind = 'restart' and e.end_ns <= r.start_ns),
                      t.start_ns, $2)
           from span r left join span t on t.id = r.key where r.kind = 'restart' order by r.start_ns""",
        app.end_ns,
        app.start_ns,
    )
    # A later attempt with no known failure is a restart too: a rescale, or a failure that the source lost.
    ((attempts,),) = app.sql("select max(attempt) from span where kind = 'task'")
    gaps = {gap.code for gap in app.gaps}
    whole = _seen_from_submission(app) and "failures_dropped" not in gaps
    if not rows:
        if attempts:
            yield Looked(Restarts, False, "subtasks were started again, and the reason is not recorded")
        elif attempts is not None or not whole:
            yield Looked(Restarts, whole, "needs the job's archive, or the JobManager's whole log at INFO")
        return
    ((cause, count),) = Counter(row[0] for row in rows).most_common(1)
    _, stage, task, *_ = next(row for row in rows if row[0] == cause)
    # Warnings tell when a subtask failed, and not when it ran again.
    timed = "warnings_only" not in gaps and not ("attempts_dropped" in gaps and (attempts or 0) > 1)
    total = len(rows) if whole else max(len(rows), attempts or 0)
    lost = obsdk.Intervals.of((min(since, start), end) for *_, start, end, since in rows).ns / 1e9
    checkpoints = app.sql("select 1 from span where kind = 'checkpoint' and status = 'succeeded' limit 1")
    yield Restarts(
        span_id=stage,
        at_most_s=lost if timed and total == len(rows) else None,
        restarts=total,
        down_s=obsdk.Intervals.of((start, end) for *_, start, end, _ in rows).ns / 1e9 if timed else None,
        root_exception=cause,
        task=task,
        alike=count,
        on_record=len(rows),
        is_exact=whole,
        from_the_start=bool(whole and attempts and not checkpoints and "checkpoints_dropped" not in gaps),
    ).traced(app, cause)


def wait_for_slots(app: obsdk.Application) -> Iterator[NoSlots]:
    ((deployed, again),) = app.sql("select min(start_ns), max(attempt) from span where kind = 'task'")
    if again or app.start_ns is None or app.end_ns is None or not _seen_from_submission(app):
        return
    seconds = ((deployed or app.end_ns) - app.start_ns) / 1e9
    if seconds >= max(_LONG_WAIT_S, _SHARE_OF_RUN * app.seconds):
        yield NoSlots(at_most_s=seconds, before_first_stage_s=0, executor_wait_s=seconds, no_task_ran=not deployed)


def _seen_from_submission(app: obsdk.Application) -> bool:
    shown = app.sql("select 1 from span where (attributes->>'obsdk.flink.shows_restarts') is not null")
    return bool(shown) and not _PARTS_LOST & {gap.code for gap in app.gaps}


def initialisation(app: obsdk.Application, stages: dict[str, Stage]) -> Iterator[Initialization | Looked]:
    rows = app.sql(
        """select t.parent_id, partition, t.attempt, (coalesce(p.end_ns, ?) - p.start_ns) / 1e9 as seconds
           from span p join span t on t.id = p.parent_id join task on span_id = t.id
           where p.kind = 'phase' and p.name = 'initializing' and seconds is not null order by seconds desc, 1, 2""",
        app.end_ns,
    )
    if not rows or app.start_ns is None or app.end_ns is None:
        return
    stage, subtask, attempt, seconds = rows[0]
    yield Looked(Initialization)
    if stage in stages and seconds >= min(max(_SLOW_START_S, _SHARE_OF_RUN * app.seconds), _ALWAYS_SLOW_START_S):
        yield Initialization(
            span_id=stage,
            at_most_s=seconds,
            _stage=stages[stage],
            subtask=subtask,
            attempt=attempt,
            seconds=seconds,
            other_vertices_s=next((row[3] for row in rows if row[0] != stage), None),
        )
