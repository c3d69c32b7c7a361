"""Which task freed the slot that each task ran in."""

import obsdk
from obsdk import Column as C

TASK_SLOT = obsdk.Table(
    "task_slot",
    "The slot that each task of a batch run had, made by the critical path.",
    (
        C("span_id", "ID", "The task."),
        C("pool", "ID", "Its process; NULL for the one pool of all processes whose slots are not known."),
        C("slots", "INTEGER", "The pool's size; for the NULL pool, the most tasks that ran at once."),
        C("freed_by_id", "ID", "The task that had the slot before it."),
    ),
)

# In a pool of n slots, the k-th launch takes the slot of the (k - n)-th end. That holds even where a launch is logged
# before the end that allowed it, as Spark's often are. An open task holds its slot for as long as its stage is open.
_MATCH = """
insert into task_slot
with attempt as (
    select t.id, t.start_ns, coalesce(t.end_ns, greatest(t.start_ns, coalesce(stage.end_ns, ?))) as end_ns,
           if(p.slots > 0, p.id, '') as pool, p.slots, t.rowid as position
    from span t join span stage on stage.id = t.parent_id left join process p on p.id = t.process_id
    where t.kind = 'task' and t.start_ns is not null
), unsized as (
    select start_ns, coalesce(start_ns + run_ns + coalesce(deserialize_ns, 0), end_ns) as busy_until, end_ns
    from attempt left join task on span_id = id where pool = ''
), peak as (
    select greatest(max(running), 1) as slots from (
        select sum(change) over (order by time, change rows unbounded preceding) as running
        from (select start_ns as time, 1 as change from unsized
              union all select least(busy_until, end_ns), -1 from unsized))
), ranked as (
    select id, pool, start_ns, if(pool = '', (select slots from peak), slots) as slots,
           row_number() over (order by pool, start_ns, position) as launch,
           row_number() over (order by pool, end_ns, position) as finish
    from attempt
)
select t.id, nullif(t.pool, ''), t.slots, if(before.launch < t.launch, before.id, null)
from ranked t left join ranked before on before.pool = t.pool and before.finish = t.launch - t.slots
"""


def match(app: obsdk.Application) -> None:
    app.create(TASK_SLOT)
    if not app.streaming:
        app.sql(_MATCH, app.end_ns)
