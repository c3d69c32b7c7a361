"""What follows from threads' timelines: each span's states, to whom it lost the CPU, and who used the CPUs."""

import obsdk
from obsdk_kernel.analyse.path import add_kernel_paths
from obsdk_kernel.analyse.views import STINT

# HotSpot's and OpenJ9's threads, as the kernel names them.
_JIT = "^(C[12] Compiler|JVMCI|JIT )"
_GC = "^(GC Thread|GC [WS]|G1 |VM Thread|[ZX](Worker|Driver|Director)|Shenandoah|ParGC|CMS |Gang w)"
# So short a wait with no recorded thread on the core is the switch itself, or the core waking from idle.
_SWITCH_NS = 100_000
_SLICES = 200


def _cut(intervals: str, tiles: str, key: str) -> str:
    """Each interval cut to each `tile` of its key. Tiles are disjoint, so finding the first and last is enough."""
    return f"""(
        with tile as materialized (select *, row_number() over (order by {key}, start_ns) as n from {tiles})
        select t as tile,
               i.* replace (greatest(i.start_ns, t.start_ns) as start_ns, least(i.end_ns, t.end_ns) as end_ns)
        from (select i.*, unnest(range(a.n, z.n + 1)) as n from {intervals} i
              asof join (select {key}, end_ns, n from tile) a on i.{key} = a.{key} and i.start_ns < a.end_ns
              asof join (select {key}, start_ns, n from tile) z on i.{key} = z.{key} and i.end_ns > z.start_ns) i
        join tile t using (n))"""


_TRACED_THREAD = f"""
    create temp table traced_thread as
    select t.id as thread_id, process_id, trace_id, level, whole_system,
           case when whole_system and process_id is null then 'other_process'
                when regexp_matches(comm, '{_JIT}') then 'jit' when regexp_matches(comm, '{_GC}') then 'gc'
                else 'job' end as role
    from thread t left join kernel_thread on t.id = thread_id left join kernel_trace k on k.id = trace_id
    qualify row_number() over (partition by t.id order by level desc, trace_id) = 1"""
_STINTS_STATES = "(from thread_state where thread_id in (select thread_id from stint))"
_PIECE = f"""
    create temp table piece as select span_id, thread_id, start_ns, end_ns, tile.state, tile.cpu
    from {_cut("stint", _STINTS_STATES, "thread_id")}"""
# A trace outranks the counters, unless it has unknown time. Where a wakeup was not recorded, the wait for a CPU that
# followed it looks like sleep: the counter has that `hidden` time.
_TRACED_STATES = """
    create temp table traced as
    select *, end_ns - start_ns - running - runnable - blocked as unknown,
           least(greatest(counted_queue - runnable, 0), blocked) as hidden
    from stint join traced_thread using (thread_id) join (
        select span_id, sum(if(state = 'running', end_ns - start_ns, 0)) as running,
               sum(if(state = 'runnable', end_ns - start_ns, 0)) as runnable,
               sum(if(state = 'blocked', end_ns - start_ns, 0)) as blocked
        from piece where state <> 'unknown' group by 1) using (span_id)
    where unknown = 0 or counted_cpu is null or counted_queue is null;
    delete from task_state where span_id in (select span_id from traced);
    insert into task_state
    select span_id, thread_id, start_ns, end_ns, running, runnable + hidden, blocked - hidden, unknown,
           coalesce(level, 2), 0 from traced order by start_ns"""
# A span waits for a CPU when its own thread does, and when it is stopped for a garbage collector that does.
_COLLECTORS = "(from kernel_path join traced_thread using (thread_id) where role = 'gc' and depth > 0)"
_COLLECTORS_WAITS = "(from thread_state join traced_thread using (thread_id) where role = 'gc' and state = 'runnable')"
_WAIT = f"""
    create temp table wait as
    select *, trace_id::bigint << 32 | cpu::uinteger as core, row_number() over () as id from (
        select span_id, thread_id, start_ns, end_ns, cpu, false as in_gc from piece
        where state = 'runnable' and cpu is not null union all
        select span_id, thread_id, start_ns, end_ns, tile.cpu, true
        from {_cut(_COLLECTORS, _COLLECTORS_WAITS, "thread_id")}) join traced_thread using (thread_id);
    update task_state t set gc_queue_ns = ns
    from (select span_id, sum(end_ns - start_ns) as ns from wait where in_gc group by 1) w
    where w.span_id = t.span_id"""
_RUNS = """(
    select thread_id, role, start_ns, end_ns, trace_id::bigint << 32 | cpu::uinteger as core
    from thread_state join traced_thread using (thread_id)
    where state = 'running' and core in (select core from wait))"""
# The kernel counts throttling as it ends, so waits that end between two readings get it, longest first. A total from
# the counters can be a little under what the timeline shows, so the parts are scaled to it.
_CPU_WAIT = f"""
    insert into cpu_wait
    with rival as (select id, span_id, tile.role, tile.thread_id, end_ns - start_ns as ns
                   from {_cut("wait", _RUNS, "core")}),
    rest as (select *, greatest(0, end_ns - start_ns - coalesce(explained, 0)) as rest
             from wait left join (select id, sum(ns) as explained from rival group by 1) using (id)),
    reading as (select subject_id, start_ns, end_ns, max(value)::bigint as ns from measure
                where name = 'cpu_throttled' group by all),
    throttled as (
        select span_id, rest, rest < {_SWITCH_NS} or whole_system as is_idle,
               if(rest >= {_SWITCH_NS} and w.end_ns > r.start_ns, rest, 0) as claim,
               greatest(0, least(claim, coalesce(r.ns, 0) + claim - sum(claim) over (
                   partition by span_id, subject_id, r.end_ns order by rest desc, id))) as quota
        from rest w asof left join reading r on subject_id = process_id and w.end_ns <= r.end_ns),
    part as (
        select span_id, role, thread_id, sum(ns) as ns from (
            select span_id, role, thread_id, ns from rival union all
            select span_id, 'quota', null, quota from throttled union all
            select span_id, if(is_idle, 'scheduler', 'other_process'), null, rest - quota from throttled) group by all)
    select span_id, role, part.thread_id,
           floor(ns * least(1, (run_queue_ns + gc_queue_ns) / sum(ns) over (partition by span_id))) as scaled
    from part join task_state using (span_id) qualify scaled > 0"""
# Where tasks share a thread, its CPU time is no one task's. Time outside tasks is what remains without theirs.
_CPU_USE = f"""
    insert into cpu_use
    with alone as (
        select span_id, task_id, stage_span_id from stint join task_part using (span_id)
        window thread as (partition by thread_id order by start_ns rows between unbounded preceding and 1 preceding)
        qualify coalesce(max(end_ns) over thread, start_ns) <= start_ns
            and coalesce(lead(start_ns) over thread, end_ns) >= end_ns),
    run as (
        select *, 1 as sign from thread_state where state = 'running' union all by name
        select *, 1 as sign from piece join alone using (span_id) where state = 'running' union all by name
        select *, -1 as sign from piece semi join alone using (span_id) where state = 'running'),
    grid as (select min(start_ns) as zero, (max(end_ns) - zero - 1) // {_SLICES} + 1 as width from thread_state)
    select slice, slice + width, trace_id, cpu, thread_id, task_id, stage_span_id,
           sum(sign * (least(end_ns, slice + width) - greatest(start_ns, slice))) as ns
    from (select *, unnest(range(start_ns - (start_ns - zero) % width, end_ns, width)) as slice from run, grid)
    join traced_thread using (thread_id) group by all having ns > 0 order by all"""
_TASK_OF_CALL = """
    update {table} set span_id = found.span_id
    from (select c.rowid as call, t.span_id, t.end_ns > c.start_ns as within from {table} c
          asof join (from task_state where span_id in (select id from span where kind in ('task', 'phase'))) t
          on t.thread_id = c.thread_id and c.start_ns >= t.start_ns) found
    where {table}.rowid = call and within"""


def add_traced(app: obsdk.Application) -> None:
    """Needs `task_state` as the counters give it."""
    app.sql(";".join([f"create temp table stint as from {STINT}", _TRACED_THREAD, _PIECE, _TRACED_STATES]))
    add_kernel_paths(app)
    calls = [_TASK_OF_CALL.format(table=table) for table in ("syscall", "block_io")]
    app.sql(";".join([_WAIT, _CPU_WAIT, _CPU_USE, *calls]))
    app.sql("drop table stint; drop table traced_thread; drop table piece; drop table traced; drop table wait")
