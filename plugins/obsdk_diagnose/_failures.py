"""Why a run, one of its jobs, or attempts that have yet to succeed, failed."""

import math
from collections.abc import Iterator

from msgspec.structs import replace

import obsdk
from obsdk import kinds

# Where the stage has an outcome, the attempts are a cost of retrying, or part of a failure.
_PENDING = """
with attempt as (
    select status, error, end_ns, parent_id, stage_status,
           bool_or(status = 'succeeded') over (partition by stage_key, partition) and partition is not null as done,
           bool_or(stage_status = 'succeeded') over (partition by stage_key) as recovered
    from task_attempt where span_id is not null and warm_up is not true
)
select count(*), min(error), arg_min(parent_id, coalesce(end_ns, 0)) from attempt
where status = 'failed' and done is not true and recovered is not true and stage_status is distinct from 'failed'
group by split_part(error, ':', 1) order by 1 desc, 2
"""


def find(app: obsdk.Application) -> Iterator[obsdk.Cause]:
    if any(cause.kind == "failure" for cause in app.causes):
        return
    jobs = sorted((j for j in app.timeline.of_kind("job") if j.status == "failed"), key=lambda j: j.end_ns or math.inf)
    if app.status == "failed" or (app.error and app.status != "succeeded"):
        error = app.error or (jobs[-1].error if jobs else None)
        yield _fatal(app, error).traced(app, error)
    elif not app.streaming:
        for job in jobs[:1]:
            cause = kinds.FailedJob(span_id=job.id, job_id=job.key, error=job.error, failed_jobs=len(jobs))
            yield cause.traced(app, job.error)
        if app.status != "succeeded":
            yield from _not_yet_repeated(app)


def _not_yet_repeated(app: obsdk.Application) -> Iterator[kinds.Retries]:
    """Failed attempts with no success after them. What they will cost in the end is not known."""
    if app.timeline.tasks.failed.any() and (errors := app.sql(_PENDING)):
        failed, (alike, error, stage_id) = sum(row[0] for row in errors), errors[0]
        cause = kinds.Retries(span_id=stage_id, failed_attempts=failed, error=error, alike=alike, pending=True)
        yield cause.traced(app, error)


def _fatal(app: obsdk.Application, error: str | None) -> kinds.RunFailed:
    failed = (stage for stage in app.timeline.of_kind("stage") if stage.status == "failed")
    stage = max(failed, key=lambda stage: (stage.error == error, stage.end_ns or 0), default=None)
    ((failed_ns,),) = app.sql("select sum(end_ns - start_ns) from span where kind = 'task' and status = 'failed'")
    cause = kinds.RunFailed(error=error, run_s=app.seconds or None, failed_task_s=failed_ns and failed_ns / 1e9)
    if stage is None or (error is not None and stage.error not in (error, None)):
        return cause
    tasks = app.timeline.tasks
    attempts = int(tasks.failed[tasks.parent == tasks.parents.index(stage)].sum())
    return replace(cause, span_id=stage.id, stage_id=stage.key, failed_attempts=attempts)
