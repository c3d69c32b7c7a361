"""Each cold task's excess over its like on a warm JVM.

Tasks are alike if their stages have one name and as many partitions, as a stream's batches and a loop's rounds do.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from statistics import median, median_low
from typing import NamedTuple

import obsdk
from obsdk import Column as C

WARM_UP = obsdk.Table(
    "warm_up",
    "The tasks that ran on a cold JVM.",
    (
        C("span_id", "ID", "The task."),
        C("process_id", "ID", "Its JVM."),
        C("excess_ns", "BIGINT", "How much longer it took than its like on a warm JVM, allowing for input size."),
    ),
)

_MS = 1_000_000
_FIRST_TASKS = 1000
_NOISE, _NOISE_NS = 0.1, 5 * _MS
_MANY_CLASSES = 300
_FEWEST_PEERS = 3
_SETTLED_WAVES = 10
_WARM_AFTER_NS = 30_000 * _MS

# A JVM has been cold if an early task loaded many classes or, where that is not recorded, was far slower to unpack
# than the quickest. An application that starts in a warm JVM shows neither.
_TASKS = f"""
with early as (
    select process_id, list_max(min(start_ns, {_FIRST_TASKS})) as until, min(start_ns) as since
    from span where kind = 'task' group by 1
), t as (
    select s.id, s.process_id, s.parent_id, s.start_ns, s.end_ns, coalesce(deserialize_ns, 0) as unpacking,
           coalesce(nullif(coalesce(input_rows, 0) + coalesce(shuffle_read_rows, 0), 0),
                    coalesce(input_bytes, 0) + coalesce(shuffle_read_bytes, 0)) as size,
                    s.start_ns < since + 5e9 as is_first
    from span s join early on early.process_id = s.process_id and s.start_ns <= until left join task on span_id = s.id
    where kind = 'task' and status = 'succeeded' and s.end_ns >= s.start_ns and warm_up is not true
), cold as (
    select process_id from t left join measure on subject_id = id and name = 'classes_loaded' where is_first group by 1
    having coalesce(max(value) >= {_MANY_CLASSES},
                    max(unpacking) >= greatest({100 * _MS}, 10 * (select min(unpacking) from t)))
)
select t.id, t.process_id, coalesce(p.slots, 1), concat(coalesce(stage.name, stage.id), ' ', width),
       t.end_ns - t.start_ns, least(unpacking + coalesce(first_use, 0), t.end_ns - t.start_ns), size,
       t.process_id in (from cold)
from t join span stage on stage.id = t.parent_id left join process p on p.id = t.process_id
left join (select subject_id, sum(value)::bigint as first_use from measure
           where name in ('python_start', 'code_generation') group by 1) on subject_id = t.id
join (select parent_id, count(distinct partition) as width from span left join task on span_id = id
      where kind = 'task' and parent_id in (select parent_id from t) group by 1) w on w.parent_id = stage.id
where exists (from cold) order by t.start_ns, t.id
"""


class _Task(NamedTuple):
    id: str
    process: str
    slots: int
    like: str
    wall: int
    certain: int
    """Time that is warm-up whatever its peers took: unpacking, and where captured, code generation and worker start."""
    size: int
    in_cold_jvm: bool


def estimate(app: obsdk.Application) -> None:
    if app.streaming or not app.has("task"):
        return
    alike: dict[str, dict[str, list[_Task]]] = defaultdict(lambda: defaultdict(list))
    worked: Counter[str] = Counter()
    young = set()
    for task in map(_Task._make, app.sql(_TASKS)):
        alike[task.like][task.process].append(task)
        # A JVM that has worked for this long is warm, and a task this long is slow for other reasons.
        if worked[task.process] < _WARM_AFTER_NS * task.slots and task.wall < _WARM_AFTER_NS * 2:
            young.add(task.id)
        worked[task.process] += task.wall
    excesses = (item for group in alike.values() for item in _excesses(group))
    rows = [(task.id, task.process, excess) for task, excess in excesses if excess and task.id in young]
    if rows:
        app.create(WARM_UP)
        app.extend(WARM_UP.name, [column.name for column in WARM_UP.columns], rows)
        for id, _, excess in rows:
            app.add("span", id=id, attributes={"obsdk.warm_up.excess_ns": excess})


def _excesses(by_process: dict[str, list[_Task]]) -> Iterator[tuple[_Task, int]]:
    # The later half of each JVM's run of like tasks is the yardstick, and never its first wave.
    most = max(len(tasks) for tasks in by_process.values())
    warm = [task for tasks in by_process.values() for task in tasks[max(tasks[0].slots, most // 2) :]]
    warm += [task for tasks in by_process.values() for task in tasks if not task.in_cold_jvm and not warm]
    usual = median(task.wall for task in warm) if len(warm) >= _FEWEST_PEERS else None
    usual_size = median(task.size for task in warm) if warm else 0
    for tasks in by_process.values():
        if not tasks[0].in_cold_jvm:
            continue
        if usual is None:  # There is too little to compare with.
            yield from ((task, task.certain) for task in tasks if task.certain >= 100 * _MS)
            continue
        # A JVM that never gets faster is not cold but slow. One that left early may have been on its way still.
        waves, own_best = len(tasks) / tasks[0].slots, min(task.wall for task in tasks)
        settled = waves >= _SETTLED_WAVES or (waves >= 3 and own_best > 3 * usual)
        yield from _while_cold(tasks, max(usual, own_best) if settled else usual, usual_size)


def _while_cold(tasks: list[_Task], usual: float, usual_size: float) -> list[tuple[_Task, int]]:
    """One JVM's like tasks, up to the wave at which their summed excess, less an allowance for noise, is greatest."""
    excesses: list[tuple[_Task, int]] = []
    surplus = best = 0.0
    cold = 0
    for first in range(0, len(tasks), tasks[0].slots):
        wave = tasks[first : first + tasks[0].slots]
        if not usual_size and any(task.size for task in wave):
            break
        # A task with more data is expected to take longer in proportion, so that skew is not counted.
        expected = [usual * (max(task.size / usual_size, 1) if usual_size else 1) for task in wave]
        over = [int(task.wall - time) for task, time in zip(wave, expected, strict=True)]
        # Tasks side by side are about equally cold, and a JVM only gets warmer: a far slower task has other trouble.
        cap = 2 * max(median_low(over), 0) + _NOISE_NS
        if excesses:
            cap = min(cap, max(excess for _, excess in excesses[: len(wave)]))
        excesses += [(task, max(min(excess, cap), 0)) for task, excess in zip(wave, over, strict=True)]
        surplus += sum(
            min(excess, cap) - _NOISE * time - _NOISE_NS for excess, time in zip(over, expected, strict=True)
        )
        if surplus > best:
            best, cold = surplus, len(excesses)
    return excesses[:cold]
