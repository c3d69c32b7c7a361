"""What a finding's saving in time is worth in core-hours."""

import obsdk

_HOUR_NS = 3600e9
_SAME_WORK = ("skew", "idle_cores")
"""Their fix spreads the work without lessening it, so only idle cores are saved."""

# The time that a finding is about: its stages, the driver's part of the critical path, or else the whole run.
_LEVELS = """
with change as (
    select greatest(start_ns, $1) as began, least(end_ns, $2) as ended, coalesce(cores, slots, 0) as held,
           0 as busy, 0 as about from process
    union all select s.start_ns, coalesce(s.end_ns, $2), 0, coalesce(p.cores / nullif(p.slots, 0), 1), 0
        from span s left join process p on p.id = s.process_id where kind = 'task' and s.start_ns is not null
    union all select start_ns, coalesce(end_ns, $2), 0, 0, 1 from span where kind = 'stage' and key in $3::varchar[]
    union all select start_ns, end_ns, 0, 0, 1 from critical_path where category in $4::varchar[]
    union all select $1, $2, 0, 0, 1 where $3::varchar[] = [] and $4::varchar[] = []
), step as (
    select unnest([began, ended]) as at_ns, unnest([1, -1]) as sign, * from change where ended > began
), level as (
    select lead(at_ns) over so_far - at_ns as length, sum(sum(sign * held)) over so_far as held,
           sum(sum(sign * busy)) over so_far as busy, sum(sum(sign * about)) over so_far as about
    from step group by at_ns window so_far as (order by at_ns)
)
select held, sum(length), sum(length * greatest(held - busy, 0)) from level where about > 0 group by 1 order by 1
"""
_OUTSIDE_STAGES = {"driver_gap": ["driver", "startup"], "startup": ["startup", "executor_wait"]}


def is_stream(app: obsdk.Application) -> bool:
    """It runs until it is stopped, so neither its length nor its core-hours follow from its speed."""
    return app.streaming or bool(app.timeline.of_kind("micro_batch"))


def _cores_came_or_went(app: obsdk.Application) -> bool:
    tasks = app.timeline.tasks
    first = tasks.start_ns[tasks.started].min(initial=app.end_ns or 0)
    last = tasks.end_ns.max(initial=(app.end_ns or 0) - 10_000_000_000)
    return any((p.start_ns or 0) > first or (p.end_ns or last) < last for p in tasks.processes if p.cores or p.slots)


def saving_core_hours(app: obsdk.Application, finding: obsdk.Finding, mean_cores: float | None) -> float | None:
    """Where cores came and went, the time saved is taken to be that in which the fewest were held."""
    smaller_cluster: float | None = finding.details.get("saving_core_hours")
    shortens_run = finding.saving_s is not None and not is_stream(app)
    if mean_cores is None or (smaller_cluster is None and not shortens_run):
        return smaller_cluster
    saving_ns = (finding.saving_s or 0) * 1e9
    if not _cores_came_or_went(app):
        return saving_ns * mean_cores / _HOUR_NS if smaller_cluster is None else smaller_cluster
    categories = _OUTSIDE_STAGES.get(finding.kind, [])
    stages = [] if categories else finding.details.get("stage_ids") or list(filter(None, [finding.stage_id]))
    levels = app.sql(_LEVELS, app.start_ns, app.end_ns, stages, categories)
    saved = 0.0
    if smaller_cluster is None:
        for held, length, _ in levels:
            saved += held * min(length, saving_ns)
            saving_ns -= min(length, saving_ns)
    else:
        kept = finding.details.get("suggested_cores", 0)
        saved = min(smaller_cluster * _HOUR_NS, sum(max(held - kept, 0) * length for held, length, _ in levels))
    if finding.kind in _SAME_WORK:
        saved = min(saved, sum(idle for *_, idle in levels))
    return saved / _HOUR_NS
