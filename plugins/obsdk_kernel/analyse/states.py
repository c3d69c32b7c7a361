"""Each span's thread states, from the best level that has them."""

from collections import defaultdict

import obsdk
from obsdk_kernel._tables import LEVELS, TABLES
from obsdk_kernel.analyse.views import STINT

_COUNTED_STATES = f"""
    insert into task_state
    select span_id, thread_id, start_ns, end_ns, counted_cpu, counted_queue,
           end_ns - start_ns - counted_cpu - counted_queue as blocked, 0, 1, 0
    from {STINT} where blocked is not null order by start_ns"""
_UNEXPLAINED_WAITS = """
    insert into cpu_wait
    select span_id, 'unknown', null, run_queue_ns + gc_queue_ns - coalesce(explained, 0) as rest
    from task_state left join (select span_id, sum(ns) as explained from cpu_wait group by 1) using (span_id)
    where rest > 0"""
_SPLIT = ("on_cpu_ns", "run_queue_ns", "blocked_ns", "unknown_ns", "kernel.level", "kernel.thread_inferred")
_SPLITS = """
    select span_id, on_cpu_ns, run_queue_ns, blocked_ns, unknown_ns, level, coalesce(inferred, false)
    from task_state join thread on id = thread_id"""
_TOTALS = """
    select span_id, 'cpu_lost_to.' || lost_to || '_ns', sum(ns) from cpu_wait group by all union all
    select span_id, 'path.' || coalesce(cause, state) || '_ns', sum(end_ns - start_ns) from kernel_path group by all
    union all select span_id, 'syscalls', count(*) from syscall group by all
    union all select span_id, 'syscall_ns', sum(end_ns - start_ns) from syscall group by all
    union all select span_id, 'block_io_bytes', sum(bytes) from block_io group by all"""
_BUSIEST = """
    select coalesce(name, 'unnamed'), sum(on_cpu_ns) from cpu_use join thread on id = thread_id
    group by 1 order by 2 desc, 1 limit 5"""


def analyse(app: obsdk.Application) -> None:
    for table in TABLES:
        app.create(table)
    app.sql(_COUNTED_STATES)
    if app.has("thread_state"):
        from obsdk_kernel.analyse.traced import add_traced

        add_traced(app)
    app.sql(_UNEXPLAINED_WAITS)
    _annotate_spans(app)
    _name_levels(app)
    if app.framework == "kernel" and (busiest := app.sql(_BUSIEST)):
        listed = ", ".join(f"{name} {obsdk.format_seconds(ns / 1e9)}" for name, ns in busiest)
        app.notes.append(f"Most CPU time: {listed}.")
        app.cannot_see.append("tasks (give the job's capture, or its lttng_log4j trace, as well)")


def _annotate_spans(app: obsdk.Application) -> None:
    totals: dict[str, dict[str, int]] = defaultdict(dict)
    for span_id, name, value in app.sql(_TOTALS):
        totals[span_id][f"obsdk.kernel.{name}"] = value
    names = [f"obsdk.{name}" for name in _SPLIT]
    rows = ((id, dict(zip(names, split, strict=True)) | totals.pop(id, {})) for id, *split in app.sql(_SPLITS))
    app.extend("span", ("id", "attributes"), rows)


def _name_levels(app: obsdk.Application) -> None:
    used = app.sql("select level, count(*) from task_state group by 1 order by 1 desc")
    if not (used := used or app.sql("select distinct level, null from kernel_trace order by 1 desc")):
        return
    parts = [f"level {level}, {LEVELS[level]}" + (f" ({n:,} spans)" if n and used[1:] else "") for level, n in used]
    note = f"Thread states: {'; '.join(parts)}."
    if app.sql("select 1 from task_state join thread on id = thread_id where inferred limit 1"):
        note += " Some threads were inferred from the scheduler's events."
    app.notes.append(note)
    if used[0][0] == 1:
        app.cannot_see.append("who had the CPU while tasks waited (run with --kernel)")
    elif used[0][0] == 2:
        app.cannot_see.append("what blocked threads waited on (needs wakeups: --kernel as root)")
