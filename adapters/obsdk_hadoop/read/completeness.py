"""Once all of a job's sources are merged, say what they still leave out."""

import obsdk

_HISTORY = "add the job's .jhist file"
# A master's container id holds its number: container_CLUSTER_JOB_NUMBER_000001. Without one, it is `master:NUMBER`.
_EARLIER_MASTERS = r"""select max(try_cast(regexp_extract(id, '(\d+)(_\d+)?$', 1) as bigint)) > count(*) from process
                       where role = 'application_master'"""
_BEGINNING = """select bool_or(kind = 'stage' and (attributes->>'hadoop.tasks') is not null),
                       bool_or(kind = 'job' and start_ns is not null) from span"""


def check(app: obsdk.Application) -> None:
    if not app.ended:
        message = "the job has no end: it is still running, its application master died, or the file is cut"
        app.add_gap("no_end", message, "read it again once it has ended, and add its .jhist file")
    ((attempts, uncounted),) = app.sql(
        """select count(*), count(*) filter (status = 'succeeded' and coalesce(input_rows, shuffle_read_rows) is null)
           from task_attempt"""
    )
    if not attempts and app.status != "failed":
        remedy = f"{_HISTORY}, or its application master's log"
        app.add_gap("no_tasks", "no task attempt was found; a client's log names none", remedy)
    ((sized, submitted),) = app.sql(_BEGINNING)
    if attempts and (not (submitted if app.id.startswith("job_local") else sized) or app.sql(_EARLIER_MASTERS)[0][0]):
        message = "the job's beginning is missing, so there may have been other attempts, and failures among them"
        app.add_gap("no_start", message, f"{_HISTORY}, or the whole log of each application master")
    if uncounted:
        message = "attempts have no counters, so their skew, spill and GC are unknown"
        app.add_gap("no_counters", message, f"{_HISTORY}, or the tasks' logs", uncounted)
    for stage, wanted, done in app.sql(
        """select s.key, (s.attributes->>'hadoop.tasks')::bigint as wanted, count(distinct partition) as done
           from span s left join task_attempt t on t.parent_id = s.id and (t.status = 'succeeded' or output_lost)
           where s.kind = 'stage' group by all"""
    ):
        if app.status == "succeeded" and wanted and done < wanted:
            message = f"the job succeeded with {wanted:,} {stage} tasks, but only {done:,} are seen to end"
            app.add_gap("missing_tasks", message, "copy its files again", wanted - done)
