"""Tie each sample to the task that its thread was running."""

import obsdk

# A driver's times for a task are loose, so they can overlap the next task's on the same thread by this much.
_HANDOVER_NS = 250_000_000
_NEVER = 2**63 - 1

# A stint is a task's time on one thread: its own, or a helper's such as a Python worker.
_STINTS = f"""
    with stint as (
        select thread.process_id, thread.os_tid, thread.id thread_id, task_id, stage_span_id stage_id,
               coalesce(exact.start_ns, s.start_ns) start_ns,
               case when s.end_ns is null then {_NEVER} else greatest(s.end_ns, exact.end_ns) end end_ns,
               case when s.end_ns is null and $streaming then {_NEVER} else coalesce(exact.end_ns, s.end_ns) end held_ns
        from task_part join span s on s.id = span_id join thread on thread.id = s.thread_id
        left join (
            select subject_id, min(start_ns) start_ns, max(end_ns) end_ns from measure where name = 'on_cpu' group by 1
        ) exact on exact.subject_id = s.id)
    select *, max(held_ns) over earlier earlier_held_ns,
           count(distinct stage_id) over (partition by thread_id) = 1 one_stage
    from stint where start_ns is not null
    window earlier as (
        partition by thread_id order by start_ns range unbounded preceding exclude current row)"""
_TIED = f"""
    create temp table tied as
    select s.row, s.count, s.idle, t.thread_id, t.stage_id, t.task_id, t.one_stage, s.time_ns < t.end_ns inside,
           coalesce(s.time_ns < t.earlier_held_ns and t.earlier_held_ns > t.start_ns + {_HANDOVER_NS}, false) shared
    from (
        select sample.rowid as row, sample.*, recording.process_id from sample join recording on id = recording_id
        where span_id is null and stage_span_id is null) s
    asof join ({_STINTS}) t on s.process_id = t.process_id and s.os_tid = t.os_tid and s.time_ns >= t.start_ns"""
# A thread id that was never reused names its thread, whether or not that ran a task.
_TIE_TO_THREADS = """
    update sample set thread_id = t.thread_id from (
        select r.id recording_id, os_tid, any_value(t.id) thread_id from thread t join recording r using (process_id)
        group by all having count(*) = 1) t
    where sample.recording_id = t.recording_id and sample.os_tid = t.os_tid"""
_TIE_TO_TASKS = """
    update sample set thread_id = tied.thread_id, span_id = if(shared, null, task_id),
                      stage_span_id = if(shared and not one_stage, null, stage_id)
    from tied where sample.rowid = tied.row and (inside or shared)"""


def attribute(app: obsdk.Application) -> None:
    if not app.has("thread"):
        return
    app.sql(";".join([_TIE_TO_THREADS, _TIED.replace("$streaming", str(app.streaming)), _TIE_TO_TASKS]))
    ((shared,),) = app.sql("select sum(count) from tied where shared and not idle")
    app.sql("drop table tied")
    if shared:
        message = "samples come from threads that ran several tasks at once, so they are tied to no task"
        app.add_gap("profile_shared_thread", message, "profile by stage, or give each task a thread", shared)
