"""The joins that several statements share."""

# A task's time by state, with its worker's. The two can run, or wait, at the same time. `run_queue` includes the wait
# for a collector that had no CPU, and `blocked` is the sleep that the framework's GC and shuffle figures leave over.
TASK_TIME = """(
    select task_id, warm_up, elapsed, elapsed - unknown as known, least(cpu, known) as on_cpu,
           least(queue + gc, known - on_cpu) as run_queue, least(gc, run_queue) as gc_queue,
           greatest(0, known - on_cpu - run_queue - greatest(0, explained - gc)) as blocked
    from (select task_id, max(end_ns) - min(start_ns) as elapsed, max(unknown_ns) as unknown, sum(on_cpu_ns) as cpu,
                 sum(run_queue_ns) as queue, sum(gc_queue_ns) as gc, coalesce(bool_or(warm_up), false) as warm_up,
                 any_value(coalesce(gc_ns, 0) + coalesce(shuffle_wait_ns, 0)) as explained
          from task_state join task_part using (span_id) left join task on task.span_id = task_id
          group by task_id))"""
# A span's time on its thread. The capture's counters give it exactly; the span's own times may be the driver's.
STINT = """(
    from (
        select id as span_id, thread_id, coalesce(m.start_ns, s.start_ns) as start_ns,
               coalesce(m.end_ns, s.end_ns, last_ns) as end_ns, counted_cpu, counted_queue
        from span s left join (select thread_id, max(end_ns) as last_ns from thread_state group by 1) using (thread_id)
        left join (select subject_id, start_ns, end_ns,
                          max(value) filter (name = 'on_cpu')::bigint as counted_cpu,
                          max(value) filter (name = 'run_queue')::bigint as counted_queue
                   from measure where name in ('on_cpu', 'run_queue') and start_ns is not null group by 1, 2, 3
                   qualify row_number() over (partition by subject_id order by end_ns - start_ns desc) = 1) m
             on subject_id = id)
    where end_ns > start_ns and thread_id in (select id from thread))"""
