"""Put a topology into the tables."""

import re
from collections import Counter

import obsdk
from obsdk import Column
from obsdk_storm.read.readings import write_totals
from obsdk_storm.read.topology import Description, Task, Topology, Worker, span_id

STREAM = obsdk.Table(
    "storm_stream",
    "A bolt's subscription to a stream. The `edge` table has one row for each pair of components.",
    (
        Column("from_id", "ID", "The component that emits."),
        Column("to_id", "ID", "The bolt that subscribes."),
        Column("stream", "VARCHAR", "The stream's name."),
        Column("grouping", "VARCHAR", "Such as `shuffle` or `fields`."),
        Column("fields", "VARCHAR", "A fields grouping's fields, with commas between them."),
    ),
    key=("from_id", "to_id", "stream"),
)

_JOB = "job:topology"
_SILENT_NS = 60 * 10**9


def start_task(app: obsdk.Application, task: Task, description: Description) -> None:
    app.streaming, stage = True, f"stage:{task.component}"
    app.add("span", id=stage, kind="stage", name=task.component)
    id = span_id(task.number, description.worker)
    app.add("span", id=id, parent_id=stage, kind="task", key=str(task.number), start_ns=task.start)
    # Once all is read, only edges between components that were seen are kept.
    for input in description.inputs:
        app.add("edge", from_id=f"stage:{input.source}", to_id=stage, kind="pipelined")


def write(app: obsdk.Application, topology: Topology) -> None:
    workers = sorted(topology.workers.values(), key=lambda worker: worker.start)
    successors = {worker: _successor(worker, workers[index + 1 :]) for index, worker in enumerate(workers)}
    for worker, successor in successors.items():
        if successor and not worker.died and not _stopped(worker):
            worker.die(worker.last_seen, "it vanished without shutting down, as when it is killed with SIGKILL")
    _write_topology(app, topology, workers, [worker for worker in workers if successors[worker] is None])
    lives: Counter[int] = Counter()
    for worker in workers:
        process_id = _write_worker(app, worker)
        for task in worker.tasks.values():
            _write_task(app, worker, task, process_id, lives[task.number])
            lives[task.number] += 1
        if worker.died:
            _write_restart(app, worker, successors[worker], process_id)
    for log, worker in topology.worker_logs.items():
        if worker.log is not log:
            log.attach(app, f"worker:{worker.id}")
    for log in topology.daemon_logs:
        if log not in topology.worker_logs:
            log.attach(app, role="daemon", name=log.source.rpartition("/")[2])
    _write_components(app, [task for worker in workers for task in worker.tasks.values()])


def _successor(worker: Worker, later: list[Worker]) -> Worker | None:
    """The next worker to run one of its tasks. A supervisor's log names no tasks, but relaunches on the same port."""
    for other in later:
        if worker.tasks and other.tasks:
            if not worker.tasks.keys().isdisjoint(other.tasks):
                return other
        elif worker.died and worker.port == other.port and other.start >= worker.died:
            return other
    return None


def _stopped(worker: Worker) -> int | None:
    """When it shut down, if it did."""
    ends = [task.end for task in worker.tasks.values() if task.end]
    return max(ends) if ends else worker.stopped


def _write_topology(app: obsdk.Application, topology: Topology, workers: list[Worker], last: list[Worker]) -> None:
    described = [task.description for worker in workers for task in worker.tasks.values() if task.description]
    for description in described[-1:]:
        app.version = description.version
        app.add_settings(description.settings)
    app.streaming = True
    app.name = re.sub(r"-\d+-\d+$", "", topology.id)
    app.start_ns = min(filter(None, [topology.activated, *(worker.start for worker in workers)]), default=None)
    stops = [None if worker.died else _stopped(worker) for worker in last]
    # A topology never finishes: it is killed.
    if topology.killed or (stops and all(stops)):
        app.status, app.ended = "cancelled", True
        app.end_ns = max(filter(None, [topology.killed, *stops]))
    else:
        app.end_ns = max((max(worker.last_seen, worker.died or 0) for worker in workers), default=None)
        app.status = "running" if last and not all(worker.died for worker in last) else None
    for worker in last:
        reporting = any(task.total for task in worker.tasks.values()) and not (worker.died or _stopped(worker))
        if reporting and worker.last_seen < (app.end_ns or 0) - _SILENT_NS:
            message = f"the capture of the worker on port {worker.port} stops early, with no shutdown"
            app.add_gap("worker_silent", message, "it may have been killed: add its supervisor's log")
    end, status = (app.end_ns, "cancelled") if app.ended else (None, None)
    app.add("span", id=_JOB, kind="job", name=app.name, key=app.id, start_ns=app.start_ns, end_ns=end, status=status)


def _death(worker: Worker) -> str | None:
    code = "" if worker.exit_code is None else f" (exit code {worker.exit_code})"
    return (obsdk.root_cause(worker.stack_trace) or f"{worker.reason or 'it crashed'}{code}") if worker.died else None


def _write_worker(app: obsdk.Application, worker: Worker) -> str:
    process_id = f"worker:{worker.id}"
    columns = {
        "name": f"worker on port {worker.port}" if worker.port else "worker",
        "role": "worker",
        "start_ns": worker.start,
        "end_ns": worker.died or _stopped(worker),
        "lost": bool(worker.died),
        "end_reason": _death(worker),
    }
    if worker.log:
        return worker.log.attach(app, process_id, **columns)
    app.add("process", id=process_id, **columns)
    return process_id


def _write_task(app: obsdk.Application, worker: Worker, task: Task, process_id: str, life: int) -> None:
    id = span_id(task.number, worker.id)
    if task.on_thread and task.on_thread[1].thread:
        task.on_thread[0].bind(app, id, task.on_thread[1])
    app.add(
        "span",
        id=id,
        parent_id=f"stage:{task.component}",
        kind="task",
        name=f"{task.component} {task.number}",
        key=str(task.number),
        attempt=life,
        process_id=process_id,
        start_ns=task.start,
        end_ns=max(end, task.start) if (end := worker.died or task.end) else None,
        status="failed" if task.error else "killed" if worker.died else "cancelled" if task.end else None,
        error=obsdk.root_cause(task.error),
        stack_trace=task.error,
        attributes={"storm.executor": task.executor},
    )
    app.add("task", span_id=id, partition=task.number)
    write_totals(app, id, task)


def _write_restart(app: obsdk.Application, worker: Worker, successor: Worker | None, process_id: str) -> None:
    """From the death until the next worker runs its tasks; open if none does."""
    back = successor and max((task.ready for task in successor.tasks.values() if task.ready), default=successor.ready)
    back = back or (successor and successor.died)
    app.add(
        "span",
        id=f"restart:{worker.id}",
        parent_id=_JOB,
        kind="restart",
        name="worker restart",
        process_id=process_id,
        start_ns=worker.died,
        end_ns=back if back and worker.died and back >= worker.died else None,
        error=_death(worker),
        stack_trace=worker.stack_trace,
        attributes={"storm.component": next((task.component for task in worker.tasks.values() if task.error), None)},
    )


def _write_components(app: obsdk.Application, tasks: list[Task]) -> None:
    app.create(STREAM)
    app.sql("delete from edge")
    components: dict[str, list[Task]] = {}
    for task in tasks:
        components.setdefault(task.component, []).append(task)
    for name, lives in components.items():
        newest = {task.number: task for task in lives}.values()
        description = next((task.description for task in newest if task.description), None)
        spout = next((task.spout for task in lives if task.spout is not None), None)
        app.add(
            "span",
            id=f"stage:{name}",
            parent_id=_JOB,
            kind="stage",
            name=name,
            key=name,
            start_ns=min(task.start for task in lives),
            end_ns=app.end_ns if app.ended else None,
            status="cancelled" if app.ended else None,
            attributes={
                "storm.kind": None if spout is None else "spout" if spout else "bolt",
                "storm.executors": len({task.executor for task in newest}),
                "storm.tasks": description.tasks if description else None,
            },
        )
        if description and len(newest) < description.tasks:
            message = f"only {len(newest):,} of the {description.tasks:,} tasks of {name} were seen"
            app.add_gap("missing_tasks", message, "add every worker's capture", description.tasks - len(newest))
        for input in description.inputs if description else ():
            ends, fields = {"from_id": f"stage:{input.source}", "to_id": f"stage:{name}"}, ", ".join(input.fields)
            app.add(STREAM.name, **ends, stream=input.stream, grouping=input.grouping, fields=fields or None)
            if input.source in components:
                app.add("edge", **ends, kind="pipelined")
            else:
                app.add_gap("missing_tasks", f"no task of {input.source} was seen", "add every worker's capture")
