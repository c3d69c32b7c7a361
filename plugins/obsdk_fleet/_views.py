"""What the summary, the site and the metrics all read: runs against their past, what each job loses, and jobs."""

from typing import Any

import duckdb

from obsdk_fleet._paths import JOB_PAGE_SQL

# A successful batch run has regressed if it is a fifth and a second slower than the median of the ten before it, and
# slower than every one of them. `age` is 1 for a job's latest run that is over. A run has failed if its verdict says
# so, even where its framework recorded no outcome.
_RUNS = f"""
with judged as (
    select *, status = 'failed' or top_finding is not distinct from 'failure' as failed from applications
), compared as (
    select run_key, list(duration_s) over earlier as earlier_s from judged
    where status = 'succeeded' and not failed and duration_s is not null and stream is not true
    window earlier as (partition by framework, job order by start_ms, run_key desc
                       rows between 10 preceding and 1 preceding)
)
select a.*, {JOB_PAGE_SQL} as page, list_median(earlier_s) as usual_s,
       coalesce(duration_s > greatest(1.2 * usual_s, usual_s + 1, list_max(earlier_s)), false) as regressed,
       row_number() over (partition by framework, job order by status = 'running', start_ms desc, run_key) as age
from judged a left join compared using (run_key)
"""
# One problem of one job, over all its runs, with the finding in which it cost most. A failure loses the whole run.
_LOSSES = """
with each_run as (
    select page, kind, place, cause, run_key, start_ms, min(rank) as rank,
           max(if(kind = 'failure', core_hours, f.saving_core_hours)) as lost_core_hours,
           max(if(kind = 'failure', duration_s, coalesce(f.saving_s, upper_bound_s))) as lost_s
    from findings f join runs using (run_key) group by all
), summed as (
    select page, kind, place, cause, sum(lost_core_hours) as core_hours, sum(lost_s) as seconds, count(*) as runs,
           max(start_ms) as last_ms,
           unnest(first({run_key: run_key, rank: rank}
                        order by lost_core_hours desc, lost_s desc, start_ms desc, run_key))
    from each_run group by page, kind, place, cause
)
select page, core_hours, runs, last_ms, run_key, rank,
       row_number() over (partition by page order by core_hours desc, seconds desc, runs desc, run_key, rank) as nth
from summed
"""
_WORDED_LOSSES = """
select losses.*, kind, advice, evidence, report,
       coalesce(summary, kind) || coalesce(' (' || place || ')', '') as problem
from losses join findings using (run_key, rank) join runs using (run_key)
"""
_JOBS = """
with totals as (
    select page, framework, job, count(*) as runs, count(*) filter (failed) as failed_runs,
           sum(core_hours) as core_hours, sum(saving_core_hours) as saving_core_hours, sum(saving_s) as saving_s,
           arg_min(source, age) as last_source, max(start_ms) as last_ms, arg_min(run_key, age) as last_run,
           arg_min(run_key, age) filter (status = 'succeeded' and not failed and duration_s is not null) as last_success
    from runs group by all
)
select totals.*, duration_s as last_s, usual_s, coalesce(regressed, false) as regressed,
       kind as top_finding, problem, evidence, advice,
       top.core_hours as problem_core_hours, top.report || '#finding=' || rank as problem_page,
       row_number() over (order by totals.saving_core_hours desc, totals.saving_s desc, totals.core_hours desc,
                          totals.framework, totals.job) as nth
from totals left join runs on run_key = last_success
left join (from worded_losses where nth = 1) top on top.page = totals.page
"""


def add_views(database: duckdb.DuckDBPyConnection) -> None:
    database.execute(f"create table runs as {_RUNS}")
    database.execute(f"create table losses as {_LOSSES}")
    database.execute(f"create view worded_losses as {_WORDED_LOSSES}")
    database.execute(f"create table jobs as {_JOBS}")


def select(database: duckdb.DuckDBPyConnection, sql: str) -> list[dict[str, Any]]:
    result = database.execute(sql)
    names = [column[0] for column in result.description]
    return [dict(zip(names, row, strict=True)) for row in result.fetchall()]
