"""The `warm_up` table, finding and panel."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from statistics import median
from typing import TypedDict

import obsdk
from obsdk import Column as C
from obsdk import counted, edits, format_seconds, kinds
from obsdk_warmup._causes import causes
from obsdk_warmup._estimate import Task, cold_tasks

WARM_UP = obsdk.Table(
    "warm_up",
    "The tasks that ran on a cold JVM.",
    (
        C("span_id", "ID", "The task."),
        C("process_id", "ID", "Its JVM."),
        C("excess_ns", "BIGINT", "How much longer it took than its like on a warm JVM, allowing for input size."),
    ),
)
_LATE = 2
"""Without an objective, a batch is late at this many times the usual length."""
_MOST_LISTED = 200


class Jvm(TypedDict):
    jvm: str
    cold_tasks: int
    cold_s: float
    task_s: float
    critical_path_s: float


class LateBatch(TypedDict):
    batch: str
    length_s: float
    warm_up_s: float


class ColdJvms(kinds.WarmUp):
    task_s: float
    cold_tasks: int
    cold_jvms: int
    worst_s: float
    worst_warm_s: float
    jvms: list[Jvm]
    parts_s: dict[str, float]
    classes_loaded: int | None
    jit_s: float | None
    objective_s: float | None
    late_batches: list[LateBatch]
    _mostly_cold: dict[str | None, list[int | None]]
    _opening_s: float
    _every_jvm: list[Jvm]

    def matters(self, saving_s: float, app: obsdk.Application) -> bool:
        """Every JVM starts cold; that is a finding only if it cost the run, or made a batch late."""
        return saving_s >= max(1, app.worthwhile_s) or bool(self.late_batches)

    def covers(self, other: obsdk.Cause) -> bool:
        """The first tasks of a JVM also look like stragglers, whose advice would not help."""
        cold = self._mostly_cold.get(other.span_id, [])
        return isinstance(other, kinds.SlowTasks) and other.partition in cold and other.slow_tasks <= len(cold)

    def words(self, app: obsdk.Application) -> obsdk.Words:
        evidence = (
            f"{counted(self.cold_tasks, 'task')} on {counted(self.cold_jvms, 'new JVM')} took "
            f"{format_seconds(self.task_s)} more than their like when warm; the worst {format_seconds(self.worst_s)} "
            f"against {format_seconds(self.worst_warm_s)}, and {self.jvms[0]['jvm']} was cold for "
            f"{format_seconds(self.jvms[0]['cold_s'])}"
        )
        if known := [f"{format_seconds(s)} {name}" for name, s in self.parts_s.items() if name != "other"]:
            evidence += f"; of the excess, {', '.join(known)}"
        summary, basis = "JVM warm-up", "a replay with those tasks as fast as their like on a warm JVM"
        if self.figure == "sign":
            summary = "A cold JVM slowed the run's start and its first tasks"
            evidence += f". It also took {format_seconds(self._opening_s)} before its first stage"
            basis = "a warm JVM would also start and plan sooner, and this run cannot show by how much"
        if late := [str(batch["batch"]) for batch in self.late_batches]:
            listed = f"batch{'es' if len(late) > 1 else ''} {obsdk.listed(late, 8)}"
            evidence += f". It made {listed} take over {format_seconds(self.objective_s or 0)}"
        fixes = [obsdk.Fix("keep JVMs for longer"), obsdk.Fix("start them with a class-data-sharing archive")]
        return obsdk.Words(summary, evidence, fixes, basis=basis)


def _jvms(app: obsdk.Application, tasks: list[Task]) -> list[Jvm]:
    path_ns, by_process = Counter[str](), defaultdict(list)
    for id, start, end in app.rows("critical_path", "span_id", "start_ns", "end_ns", span_id=[t.id for t in tasks]):
        path_ns[id] += end - start
    for task in tasks:
        by_process[task.jvm].append(task)
    jvms = [
        Jvm(
            jvm=process.name or process.id,
            cold_tasks=len(own),
            cold_s=(max(task.start + task.wall for task in own) - min(task.start for task in own)) / 1e9,
            task_s=sum(task.excess for task in own) / 1e9,
            critical_path_s=sum(min(task.excess, path_ns[task.id]) for task in own) / 1e9,
        )
        for process, own in by_process.items()
    ]
    return sorted(jvms, key=lambda jvm: (-jvm["task_s"], jvm["jvm"]))


def find(app: obsdk.Application) -> Iterator[obsdk.Cause | obsdk.Looked]:
    if app.streaming or not app.has("task") or not (tasks := cold_tasks(app)):
        return
    app.create(WARM_UP)
    for task in tasks:
        app.add("warm_up", span_id=task.id, process_id=task.jvm.id, excess_ns=task.excess)
        app.add("span", id=task.id, attributes={"obsdk.warm_up.excess_ns": task.excess})
    jvms = _jvms(app, tasks)
    total_s, worst = sum(jvm["task_s"] for jvm in jvms), tasks[0]
    mostly_cold: dict[str | None, list[int | None]] = defaultdict(list)
    for task in tasks:
        if task.excess >= task.wall / 2:
            mostly_cold[task.stage_span_id].append(task.partition)
    objective_s, late = _late_batches(app, tasks)
    # Never "fine": where tasks have no warm peers, only a part of the cost can be measured.
    if sum(jvm["critical_path_s"] for jvm in jvms) >= max(0.5, 0.01 * app.seconds):
        yield obsdk.Looked(ColdJvms, seen=True)
    opening_s = _opening_s(app, worst.jvm)
    yield ColdJvms(
        span_id=worst.stage_span_id,
        edits=(edits.Shorten({task.id: task.excess for task in tasks}),),
        figure="sign" if opening_s >= 1 else "price",
        _opening_s=opening_s,
        task_s=total_s,
        cold_tasks=len(tasks),
        cold_jvms=len(jvms),
        worst_s=worst.wall / 1e9,
        worst_warm_s=(worst.wall - worst.excess) / 1e9,
        jvms=jvms[:_MOST_LISTED],
        objective_s=objective_s,
        late_batches=late[:_MOST_LISTED],
        _mostly_cold=mostly_cold,
        _every_jvm=jvms,
        **vars(causes(app, total_s)),
    )


def _opening_s(app: obsdk.Application, jvm: obsdk.Process) -> float:
    """A JVM that is the driver too was as cold before its first stage. That has no warm like to be measured by."""
    start = min(stage.start_ns or app.end_ns or 0 for stage in app.timeline.of_kind("stage"))
    counts = jvm.role == "driver" and not (app.interactive or app.timeline.of_kind("micro_batch"))
    return (start - (app.start_ns or start)) / 1e9 if counts else 0


def _late_batches(app: obsdk.Application, tasks: list[Task]) -> tuple[float | None, list[LateBatch]]:
    """The objective, and the batches that would have met it but for a cold JVM."""
    spans, delays = app.timeline.spans, Counter[str | None]()
    ended = sorted((b.start_ns, b.end_ns, b.id) for b in app.timeline.of_kind("micro_batch") if b.start_ns and b.end_ns)
    if not ended:
        return None, []
    # A batch waits for the slowest cold task of each of its stages.
    for id, ns in {task.stage_span_id: task.excess for task in reversed(tasks)}.items():
        climbed = set()
        while id in spans and id not in climbed and spans[id].kind != "micro_batch":
            climbed.add(id)
            id = spans[id].parent_id or ""
        delays[id] += ns
    batches = [(str(spans[id].key), (end - start) / 1e9, delays[id] / 1e9) for start, end, id in ended]
    given = app.options.get("latency_objective")
    objective = float(given) if isinstance(given, int | float) else _LATE * median(length for _, length, _ in batches)
    return objective, [
        LateBatch(batch=key, length_s=length, warm_up_s=delay)
        for key, length, delay in batches
        if length > objective and (length - delay <= objective or delay >= (length - objective) / 2)
    ]


def panels(app: obsdk.Application) -> Iterator[obsdk.Panel]:
    if not (cause := next((cause for cause in app.causes if isinstance(cause, ColdJvms)), None)):
        return
    columns = ("JVM", "Cold tasks", "Cold for", "Task time lost", "On the critical path")
    jvms = [tuple(jvm.values()) for jvm in cause._every_jvm]
    panel = obsdk.Panel("Warm-up").table(columns, jvms, units=dict.fromkeys(columns[2:], "s"), bar=columns[3])
    if any(finding.kind == cause.kind for finding in app.findings):
        if cause.parts_s:
            panel.table(("Cause", "Time"), cause.parts_s.items(), title="By cause", units={"Time": "s"}, bar="Time")
        else:
            panel.text("This source does not show how the time divides; a capture from `obsdk run` does.")
        if cause.classes_loaded is not None:
            compiling = format_seconds(cause.jit_s or 0)
            panel.text(f"Meanwhile {cause.classes_loaded:,} classes loaded, and the JIT ran for {compiling}.")
        if late := [tuple(batch.values()) for batch in cause.late_batches]:
            title = f"Batches over {format_seconds(cause.objective_s or 0)} because a JVM was new"
            panel.table(("Batch", "Took", "Warm-up"), late, title=title, units={"Took": "s", "Warm-up": "s"})
    yield panel
