"""Each cold task's excess over its like on a warm JVM.

Tasks are alike if their stages have one name, one plan and as many partitions, as a loop's rounds do.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from statistics import median, median_low
from typing import NamedTuple

import numpy as np

import obsdk

_MS = 1_000_000
_FIRST_TASKS = 1000
_NOISE, _NOISE_NS = 0.1, 5 * _MS
_MANY_CLASSES = 300
_COLD_START_NS = 1000 * _MS
"""A driver gets ready in a tenth of this when its classes are already loaded."""
_OPENING_NS = 5000 * _MS
_FEWEST_PEERS = 3
_SETTLED_WAVES = 10
_WARM_AFTER_NS = 30_000 * _MS
_MEASURES = ("classes_loaded", "python_start", "code_generation")
_COMPUTING = ("project", "filter", "aggregate", "expand", "python")
_VARYING = re.compile(r"\b\w*\d\w*")
"""Ids, numbers and dates, which differ from round to round."""


class Task(NamedTuple):
    id: str
    stage_span_id: str
    jvm: obsdk.Process
    start: int
    like: str
    partition: int | None
    wall: int
    certain: int
    """Time that is warm-up whatever its peers took: unpacking, and where captured, code generation and worker start."""
    size: int
    in_cold_jvm: bool
    excess: int = 0

    @property
    def slots(self) -> int:
        return self.jvm.slots or 1


def _early_tasks(app: obsdk.Application) -> Iterator[Task]:
    """Each JVM's first tasks in order of start, if any JVM was cold."""
    tasks, classes, first_use = app.timeline.tasks, dict[str, float](), defaultdict[str, float](float)
    for id, name, value in app.rows("measure", "subject_id", "name", "value", name=_MEASURES):
        if name == "classes_loaded" and value is not None:
            classes[id] = max(value, classes.get(id, 0))
        else:
            first_use[id] += value or 0
    placed = np.flatnonzero(tasks.started & (tasks.process >= 0))
    placed = placed[np.argsort(tasks.process[placed], kind="stable")]
    early, opening = np.zeros(len(tasks), bool), {}
    for own in np.split(placed, np.flatnonzero(np.diff(tasks.process[placed])) + 1) if len(placed) else ():
        starts = tasks.start_ns[own]
        early[own] = tasks.ordinary[own] & (starts <= starts[:_FIRST_TASKS][-1])
        opening[tasks.process[own[0]]] = own[early[own] & (starts < starts[0] + _OPENING_NS)]
    # A JVM has been cold if an opening task loaded many classes or, where that is not recorded, was far slower to
    # unpack than the quickest. An application that starts in a warm JVM shows neither.
    unpacking = tasks.sum_of("deserialize_ns")
    quickest_ns, cold = max(unpacking[early].min(initial=np.inf), _MS), set()
    for process, own in opening.items():
        slow_ns = max(10 * quickest_ns, 0 if _was_slow_to_start(app, tasks.processes[process]) else 100 * _MS)
        loaded = [classes[id] for id in tasks.id[own] if id in classes]
        if max(loaded) >= _MANY_CLASSES if loaded else (unpacking[own] >= slow_ns).any():
            cold.add(process)
    if not cold:
        return
    partition, rows = tasks["partition"], tasks.sum_of("input_rows", "shuffle_read_rows")
    likes = {
        id: f"{app.timeline.spans[id].name or id} {len(set(tasks.listed(partition[own])) - {None})} {_work(app, id)}"
        for id, own in tasks.of_stage.items()
        if early[own].any()
    }
    size = np.where(rows, rows, tasks.sum_of("input_bytes", "shuffle_read_bytes"))
    columns = (tasks.id, tasks.parent, tasks.process, tasks.start_ns, partition, tasks.wall_ns, unpacking, size)
    listed = (tasks.listed(column[early]) for column in columns)
    for id, parent, process, start, part, wall, unpacked, data in zip(*listed, strict=True):
        stage, certain = tasks.parents[parent].id, min(unpacked + round(first_use.get(id, 0)), wall)
        yield Task(id, stage, tasks.processes[process], start, likes[stage], part, wall, certain, data, process in cold)


def _work(app: obsdk.Application, stage_span_id: str) -> str:
    """What a stage computes for each row, which its name leaves out."""
    steps = obsdk.Plan.of(app).of_stage.get(stage_span_id, ())
    return " ".join(sorted(_VARYING.sub("", step.description or "") for step in steps if step.role in _COMPUTING))


def _was_slow_to_start(app: obsdk.Application, jvm: obsdk.Process) -> bool:
    return bool(jvm.role == "driver" and jvm.start_ns and app.start_ns and jvm.start_ns - app.start_ns > _COLD_START_NS)


def cold_tasks(app: obsdk.Application) -> list[Task]:
    """Those with an excess, the worst first."""
    alike: dict[str, dict[str, list[Task]]] = defaultdict(lambda: defaultdict(list))
    worked: Counter[str] = Counter()
    young = set()
    for task in _early_tasks(app):
        alike[task.like][task.jvm.id].append(task)
        # A JVM that has worked for this long is warm, and a task this long is slow for other reasons.
        if worked[task.jvm.id] < _WARM_AFTER_NS * task.slots and task.wall < _WARM_AFTER_NS * 2:
            young.add(task.id)
        worked[task.jvm.id] += task.wall
    excesses = (item for group in alike.values() for item in _excesses(group))
    cold = [task._replace(excess=excess) for task, excess in excesses if excess and task.id in young]
    return sorted(cold, key=lambda task: (-task.excess, task.id))


def _excesses(by_process: dict[str, list[Task]]) -> Iterator[tuple[Task, int]]:
    # The later half of each JVM's run of like tasks is the yardstick, and never its first wave.
    most = max(len(tasks) for tasks in by_process.values())
    warm = [task for tasks in by_process.values() for task in tasks[max(tasks[0].slots, most // 2) :]]
    warm = warm or [task for tasks in by_process.values() for task in tasks if not task.in_cold_jvm]
    usual = median(task.wall for task in warm) if len(warm) >= _FEWEST_PEERS else None
    usual_size = median(task.size for task in warm) if warm else 0
    floors = _slow_partitions(warm)
    for tasks in by_process.values():
        if not tasks[0].in_cold_jvm:
            continue
        if usual is None:  # There is too little to compare with.
            yield from ((task, task.certain) for task in tasks if task.certain >= 100 * _MS)
            continue
        # A JVM that never gets faster is not cold but slow. One that left early may have been on its way still.
        waves, own_best = len(tasks) / tasks[0].slots, min(task.wall for task in tasks)
        settled = waves >= _SETTLED_WAVES or (waves >= 3 and own_best > 3 * usual)
        yield from _while_cold(tasks, max(usual, own_best) if settled else usual, usual_size, floors)


def _slow_partitions(warm: list[Task]) -> dict[int | None, int]:
    """The least time of each partition that is far slower than most in every warm round, and so is not cold."""
    walls = defaultdict(list)
    for task in warm:
        walls[task.partition].append(task.wall)
    least = {partition: min(own) for partition, own in walls.items() if len(own) > 1}
    usual = median_low(least.values()) if least else 0
    return {partition: wall for partition, wall in least.items() if wall > 2 * usual}


def _while_cold(
    tasks: list[Task], usual: float, usual_size: float, floors: dict[int | None, int]
) -> list[tuple[Task, int]]:
    """One JVM's like tasks, up to the wave at which their summed excess, less an allowance for noise, is greatest."""
    excesses: list[tuple[Task, int]] = []
    surplus = best = 0.0
    cold = 0
    for first in range(0, len(tasks), tasks[0].slots):
        wave = tasks[first : first + tasks[0].slots]
        if not usual_size and any(task.size for task in wave):
            break
        # A task with more data is expected to take longer in proportion, so that skew is not counted.
        expected = [usual * (max(task.size / usual_size, 1) if usual_size else 1) for task in wave]
        expected = [max(time, floors.get(task.partition, 0)) for task, time in zip(wave, expected, strict=True)]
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
