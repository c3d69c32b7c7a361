"""Rebuild topologies from the logs of workers, supervisors and Nimbus, and from the hook's events."""

import re
from collections import defaultdict
from collections.abc import Sequence

import obsdk
from obsdk_storm.read.executors import Executors
from obsdk_storm.read.readings import Meter
from obsdk_storm.read.rules import DEATHS, RULES
from obsdk_storm.read.tables import start_task, write
from obsdk_storm.read.topology import Counts, Description, Task, TaskEvent, Topology, Worker, WorkerEvent, span_id

_EVENTS = {
    "storm.worker": WorkerEvent,
    "storm.task": Description,
    "storm.thread": TaskEvent,
    "storm.counts": Counts,
    "storm.task_end": Counts,
    "storm.hook_failed": object,
}
_MOST_TASKS_IN_AN_EXECUTOR = 100_000
_DYING_NS = 5 * 10**9
"""How long after a crash the same JVM can still log others."""
_WORKER_MAIN = "daemon.worker.Worker"
_EXECUTOR_THREAD = re.compile(r"-executor\[(\d{1,9}), \d+\]$")
_STOCK_PATH = re.compile(r"workers-artifacts/([^/]+)/(\d{1,5})/")


class Logs(obsdk.LogReader):
    """A task's span and its readings become rows as they come. How workers ended is known only at the end."""

    def __init__(self, loader: obsdk.Loader) -> None:
        super().__init__(loader)
        self._topologies: dict[str, Topology] = {}
        self._loads: dict[str, Executors] = defaultdict(Executors)
        self._logs: dict[obsdk.ProcessLog, _LogReader] = {}

    def feed(self, log: obsdk.ProcessLog, records: Sequence[obsdk.LogRecord]) -> None:
        if log not in self._logs:
            topologies = {} if self.loader.watching else self._topologies
            self._logs[log] = _LogReader(log, topologies, self._loads, self.loader)
        self._logs[log].feed(records)
        for id, executors in self._loads.items() if self.loader.watching else ():
            if executors.has_news:
                executors.write(self.loader.application("storm", id), whole=False)

    def close(self, log: obsdk.ProcessLog) -> None:
        for worker in self._logs.pop(log).live if log in self._logs else ():
            worker.last_seen = max(worker.last_seen, log.last_ns or 0)

    def finish(self) -> None:
        for topology in self._topologies.values():
            write(app := self.loader.application("storm", topology.id), topology)
            self._loads[topology.id].write(app, whole=True)


class _LogReader:
    """Each rule and event has a method of its name. A log can hold many workers, in turn or at once."""

    def __init__(
        self, log: obsdk.ProcessLog, topologies: dict[str, Topology], loads: dict[str, Executors], loader: obsdk.Loader
    ) -> None:
        self._log, self._topologies, self._loads, self._loader = log, topologies, loads, loader
        self._meters: dict[Task, Meter] = {}
        self._workers: dict[Worker, Topology] = {}
        self._newest: dict[int | None, Worker] = {}
        """By port."""
        self._loading: dict[str | None, Worker] = {}
        self._deaths: dict[str | None, tuple[int, str]] = {}
        self._supervised: dict[str, Worker] = {}
        self._warnings_only = "INFO" not in log.levels

    def feed(self, records: Sequence[obsdk.LogRecord]) -> None:
        match = self._log.matcher(RULES)
        # The agent names its worker from another thread, a moment after the first message.
        for record in sorted(records, key=lambda record: record.event != "storm.worker"):
            if record.event and record.event in _EVENTS:
                if event := self._log.decode(record, _EVENTS[record.event]):
                    getattr(self, f"_on_{record.event.removeprefix('storm.')}")(event, record)
            elif not self._loader.watching and (found := match(record)):
                getattr(self, f"_on_{found[0]}")(found[1], record)

    def _topology(self, id: str) -> Topology:
        return self._topologies.setdefault(id, Topology(id))

    def _enter(self, topology_id: str, worker_id: str, record: obsdk.LogRecord, port: int | None = None) -> Worker:
        topology = self._topology(topology_id)
        worker = topology.worker(worker_id, record.time_ns)
        worker.port, worker.last_seen = port or worker.port, max(worker.last_seen, record.time_ns)
        if worker.log is None or self._log.kind == "capture":
            worker.log = self._log
        if self._newest.get(None) is worker:  # Its port may be known by now.
            self._newest[worker.port] = self._newest.pop(None)
        elif worker not in self._workers:
            self._newest[worker.port] = worker
        self._workers[worker], topology.worker_logs[self._log] = topology, worker
        return worker

    @property
    def live(self) -> list[Worker]:
        return list(self._newest.values())

    def _executor(self, first: int, component: str | None = None, *, starting: bool = False) -> list[Task]:
        """The tasks of the running executor that fits, if only one does: topologies in one JVM number theirs alike."""
        found = []
        for worker in self.live:
            task = worker.tasks.get(first)
            if task and task.end is None and component in (None, task.component) and not (starting and task.ready):
                found.append([other for other in worker.tasks.values() if other.executor == task.executor])
        return found[0] if len(found) == 1 else []

    # The hook and the agent

    def _task(self, event: TaskEvent, record: obsdk.LogRecord) -> Task | None:
        task = self._enter(event.topology, event.worker, record).tasks.get(event.task)
        if task is None:
            message = "the hook's counts of a task are left out, as its description was lost"
            self._log.add_gap("undescribed_task", message, "give all of the capture's files")
        return task

    def _on_worker(self, event: WorkerEvent, record: obsdk.LogRecord) -> None:
        self._loading["main"] = worker = self._enter(event.topology, event.worker, record, event.port)
        worker.start = min(worker.start, self._log.start_ns or worker.start)

    def _on_task(self, event: Description, record: obsdk.LogRecord) -> None:
        self._loading[record.thread_name] = worker = self._enter(event.topology, event.worker, record, event.port)
        task = worker.tasks.setdefault(event.task, Task(event.task, event.component, event.executor, record.time_ns))
        task.description, task.spout, task.executor = event, event.spout, event.executor
        self._loads[event.topology].start(task, event)
        start_task(self._loader.application("storm", event.topology), task, event)

    def _on_thread(self, event: TaskEvent, record: obsdk.LogRecord) -> None:
        if task := self._task(event, record):
            task.on_thread, task.ready = (self._log, record), task.ready or record.time_ns

    def _on_counts(self, counts: Counts, record: obsdk.LogRecord) -> None:
        if task := self._task(counts, record):
            # A meter outlives its task, as the timer's reading can be written after the task's own last one.
            meter = self._meters[task] = self._meters.get(task) or Meter(task)
            app = self._loader.application("storm", counts.topology)
            if interval := meter.add(app, record.time_ns, counts):
                self._loads[counts.topology].add(interval)
            if record.event == "storm.task_end":
                task.end = record.time_ns
                app.add("span", id=span_id(task.number, counts.worker), end_ns=max(task.end, task.start))

    _on_task_end = _on_counts

    def _on_hook_failed(self, error: object, record: obsdk.LogRecord) -> None:
        self._log.add_gap("hook_failed", f"the task hook could not start: {error}", "report Storm's version")

    # A worker

    def _on_launching(self, match: re.Match[str], record: obsdk.LogRecord) -> None:
        self._loading[record.thread_name] = self._enter(match["topology"], match["worker"], record, int(match["port"]))

    def _on_loading(self, match: re.Match[str], record: obsdk.LogRecord) -> None:
        first, last = int(match["first"]), int(match["last"] or match["first"])
        worker = self._loading.get(record.thread_name) or self._worker_of_path(record)
        if worker and first >= 0 and last - first < _MOST_TASKS_IN_AN_EXECUTOR:
            worker.last_seen = max(worker.last_seen, record.time_ns)
            for number in range(first, last + 1):
                worker.tasks.setdefault(number, Task(number, match["component"], first, record.time_ns))

    def _worker_of_path(self, record: obsdk.LogRecord) -> Worker | None:
        """For a log whose first lines were rotated away."""
        if not self._workers and (match := _STOCK_PATH.search(self._log.source)):
            return self._enter(match[1], self._log.id, record, int(match[2]))
        return next(iter(self._workers)) if len(self._workers) == 1 and not self._loading else None

    def _worker_of_crash(self, record: obsdk.LogRecord) -> None:
        """A log at WARN has no launches, so only a later crash shows that another worker ran."""
        self._worker_of_path(record)
        if not self._workers and _EXECUTOR_THREAD.search(record.thread_name or ""):
            self._enter(self._log.id, self._log.id, record)
        for worker in () if self._loading else self.live:
            if worker.died and record.time_ns > worker.died + _DYING_NS:
                self._enter(self._workers[worker].id, f"{self._log.id}.{len(self._workers)}", record, worker.port)

    def _on_ready(self, match: re.Match[str], record: obsdk.LogRecord) -> None:
        for task in self._executor(int(match["first"]), match["component"], starting=True):
            task.spout, task.ready = match["kind"] == "spout", record.time_ns
            task.on_thread = task.on_thread or (self._log, record)
        for worker in self.live:
            worker.last_seen = max(worker.last_seen, record.time_ns)

    def _on_stopping(self, match: re.Match[str], record: obsdk.LogRecord) -> None:
        self._worker_of_path(record)
        for worker in self.live:
            if worker.port == int(match["port"]) and self._workers[worker].id == match["topology"]:
                worker.stopped = worker.last_seen = record.time_ns
                for task in worker.tasks.values():
                    task.end = task.end or record.time_ns

    def _on_shut_down(self, match: re.Match[str], record: obsdk.LogRecord) -> None:
        for task in self._executor(int(match["first"]), match["component"]) if len(self.live) == 1 else ():
            task.end = record.time_ns

    def _on_crash(self, match: re.Match[str], record: obsdk.LogRecord) -> None:
        """It ends the JVM, and so every worker in it."""
        self._worker_of_crash(record)
        stack_trace = None if match["why"] else record.exception
        for worker in self.live:
            if worker.stopped is None:
                worker.die(record.time_ns, match["why"] and f"it halted ({match['why']})", stack_trace)
        if (thread := _EXECUTOR_THREAD.search(record.thread_name or "")) and stack_trace:
            for task in self._executor(int(thread[1])):
                task.error = stack_trace

    def _on_shell_died(self, match: re.Match[str], record: obsdk.LogRecord) -> None:
        """The worker then shuts down as if in good order. In local mode a bolt's subprocess does not end it."""
        self._worker_of_crash(record)
        local = len(self.live) > 1 or not (self._log.main or _WORKER_MAIN).endswith(_WORKER_MAIN)
        for worker in () if local and match["kind"] == "ShellBolt" else self.live:
            if worker.stopped is None and not any(task.end for task in worker.tasks.values()):
                cause = obsdk.root_cause(record.exception) or "no cause is logged"
                worker.die(record.time_ns, f"the subprocess of a {match['kind']} died ({cause})")

    # A supervisor

    def _on_death(self, match: re.Match[str], record: obsdk.LogRecord) -> None:
        topology = re.search(r" for topology: (\S+)$", record.message)
        if topology and self._warnings_only:
            # The slots' changes, which name the workers, are logged at INFO.
            worker = self._supervise(topology[1], f"{self._log.id}.{len(self._supervised)}", record)
            worker.die(record.time_ns, DEATHS[match["why"]])
        else:
            self._deaths[record.thread_name] = record.time_ns, DEATHS[match["why"]]

    def _on_slot(self, match: re.Match[str], record: obsdk.LogRecord) -> None:
        death = self._deaths.pop(record.thread_name, None)
        if match["old"] and match["old"] != "null":
            worker = self._supervise(match["old_topology"], match["old"], record)
            if death:
                worker.die(*death)
            elif match["state"].startswith("kill"):
                worker.stopped = worker.stopped or record.time_ns
        if match["worker"] and match["worker"] != "null":
            worker = self._supervise(match["topology"], match["worker"], record)
            if match["state"].lower() == "running":
                worker.ready = record.time_ns

    def _supervise(self, topology_id: str, worker_id: str, record: obsdk.LogRecord) -> Worker:
        topology = self._topology(topology_id)
        topology.daemon_logs[self._log] = None
        self._supervised[worker_id] = worker = topology.worker(worker_id, record.time_ns)
        if slot := re.fullmatch(r"SLOT_(\d{1,5})", record.thread_name or ""):
            worker.port = int(slot[1])
        return worker

    def _on_exited(self, match: re.Match[str], record: obsdk.LogRecord) -> None:
        if worker := self._supervised.get(match["worker"]):
            worker.exit_code = int(match["code"])

    # Nimbus

    def _on_activated(self, match: re.Match[str], record: obsdk.LogRecord) -> None:
        topology = self._topology(match["topology"])
        topology.activated, topology.daemon_logs[self._log] = topology.activated or record.time_ns, None

    def _on_killed(self, match: re.Match[str], record: obsdk.LogRecord) -> None:
        topology = self._topology(match["topology"])
        topology.killed, topology.daemon_logs[self._log] = record.time_ns, None

    def _on_known(self, match: re.Match[str], record: obsdk.LogRecord) -> None:
        """The line says nothing that others do not."""
