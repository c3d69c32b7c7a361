"""Joins that many analyses need, by name. docs/tables.md is generated from these declarations."""

from dataclasses import dataclass

from obsdk._model.schema import Table
from obsdk._model.tables import TASK


@dataclass(frozen=True, kw_only=True)
class View(Table):
    over: tuple[str, ...]
    sql: str


_OF_THE_STAGE = ("key", "name", "attempt", "status", "start_ns", "end_ns")

TASK_ATTEMPT = View(
    "task_attempt",
    "A view of each task: the columns of its `span` and `task` rows, and its stage's as "
    f"{', '.join(f'`stage_{name}`' for name in _OF_THE_STAGE)}.",
    (),
    over=("span", "task"),
    sql=f"""select s.*, {", ".join(f"t.{column.name}" for column in TASK.columns)},
                   {", ".join(f"stage.{name} as stage_{name}" for name in _OF_THE_STAGE)}
            from span s left join task t on t.span_id = s.id left join span stage on stage.id = s.parent_id
            where s.kind = 'task'""",
)

TASK_PART = View(
    "task_part",
    "A view of each `span_id` that is a task or its work on another thread, with `task_id` and `stage_span_id`.",
    (),
    over=("span",),
    sql="""select s.id as span_id, task.id as task_id, task.parent_id as stage_span_id
           from span s join span task on task.id = if(s.kind = 'task', s.id, s.parent_id)
           where task.kind = 'task'
               and (s.kind = 'task' or (s.kind = 'phase' and s.thread_id is distinct from task.thread_id))""",
)

STAGE_TIME = View(
    "stage_time",
    "A view of each stage attempt: the columns of its `span` row, and `path_ns`, its time on the critical path.",
    (),
    over=("span", "critical_path"),
    sql="""select s.*, coalesce(path_ns, 0) as path_ns from span s
           left join (select stage_span_id, sum(end_ns - start_ns)::bigint as path_ns from critical_path group by 1)
               on stage_span_id = s.id
           where kind = 'stage'""",
)

VIEWS = {view.name: view for view in (TASK_ATTEMPT, TASK_PART, STAGE_TIME)}
