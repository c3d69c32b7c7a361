"""Jobs from the logs of JobManagers and TaskManagers, whether text or captured."""

import re
from bisect import bisect
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import msgspec

import obsdk
from obsdk_flink.read import events, processes, rates, streams, tables
from obsdk_flink.read.job import MS, TERMINAL_STATES, Attempt, Counters, Failure, Job, Totals, no_busy_time
from obsdk_flink.read.responses import UNREADABLE
from obsdk_flink.read.rules import RULES

_NEW_NS = 30_000 * MS
_NOTICED_NS = 10_000 * MS
_REMEMBERED_NS = 300_000 * MS
_NO_BUSY_TIME = "job {} is scheduled as a stream, and text has no busy times; watch its URL or a capture"
_TIME_OF_STATE = {"DEPLOYING": "deployed_ns", "INITIALIZING": "initializing_ns", "RUNNING": "running_ns"}


@dataclass
class _Execution:
    """One attempt, as the two sides logged it."""

    attempt: Attempt
    name: str | None = None
    parallelism: int | None = None
    master: dict[str, obsdk.LogRecord] = field(default_factory=dict)
    worker: dict[str, obsdk.LogRecord] = field(default_factory=dict)
    master_log: obsdk.ProcessLog | None = None
    worker_log: obsdk.ProcessLog | None = None
    job: Job | None = None
    """Set once its attempt has its final number."""
    totals: Totals | None = None
    reading: events.Reading | None = None

    @property
    def was_deployed(self) -> bool:
        """Any state that only follows deployment shows it, since the log may start after that."""
        later = self.master.keys() - {"SCHEDULED", "CANCELED", "FAILED"}
        if "SCHEDULED" in self.master:
            later.discard("CANCELING")  # One that waits for a slot is cancelled too.
        return bool(self.worker or later or self.master.keys() == {"FAILED"})


class Logs(obsdk.LogReader):
    """Readings become rows as they come. The rest waits until both sides' logs are read; `watch` needs little of it.

    Each rule and each event has a method of its name.
    """

    def __init__(self, loader: obsdk.Loader) -> None:
        super().__init__(loader)
        self._jobs: dict[str, Job] = {}
        self._graphs: dict[str, Job] = {}
        """All that `watch` keeps of its jobs."""
        self._batches: dict[str, obsdk.Application] = {}
        """By execution graph, the running batch jobs whose text is watched."""
        self._graph_of: dict[str, str] = {}
        self._executions: dict[str, _Execution] = {}
        self._job_of: dict[str, str] = {}
        """By the id of an execution graph or of a slot."""
        self._taken: set[tuple[str, str]] = set()
        self._masters: dict[str, dict[obsdk.ProcessLog, None]] = {}
        self._settings: dict[obsdk.ProcessLog, dict[str, str]] = defaultdict(dict)
        self._versions: dict[obsdk.ProcessLog, str] = {}
        self._recovered: set[str | None] = set()
        self._vertexwise = False
        self._global_failure: obsdk.LogRecord | None = None
        self._slot_pool: tuple[int, int] | None = None
        self._deaths: dict[str | obsdk.ProcessLog, tuple[int, str | None]] = {}
        """When and why TaskManagers died, by their ids or their own logs."""
        self._captures: dict[obsdk.ProcessLog, obsdk.ProcessLog] = {}
        """By the text log of the same process."""

    def read(self, logs: Sequence[obsdk.ProcessLog]) -> None:
        logs = sorted(logs, key=lambda log: log.kind == "capture")  # So that a capture's finer times win.
        if len(logs) > 1:
            self._captures = processes.relate(logs)
        super().read(logs)

    def feed(self, log: obsdk.ProcessLog, records: Sequence[obsdk.LogRecord]) -> None:
        self._log, match = log, log.matcher(RULES)
        for record in records:
            if record.event and (shape := events.SHAPES.get(record.event)):
                try:
                    event = msgspec.json.decode(record.json, type=shape)
                except UNREADABLE as error:
                    log.add_gap("bad_event", f"a {record.event} event cannot be read ({error})", "update obsdk")
                else:
                    getattr(self, f"_on_{record.event.removeprefix('flink.')}")(event, record)
            elif (found := match(record)) and not self.loader.watching:
                getattr(self, f"_on_{found[0]}")(found[1], record)
            elif found:
                self._watch(*found, record)
        if self.loader.watching and records:
            since = records[-1].time_ns - _REMEMBERED_NS
            self._executions = {
                id: e
                for id, e in self._executions.items()
                if (e.totals.time_ns > since if e.totals else id[:32] in self._batches and not e.attempt.end_ns)
            }

    def _watch(self, rule: str, match: re.Match[str], record: obsdk.LogRecord) -> None:
        """Messages tell when jobs end. Text has no busy times, so there a batch job's tasks stand in for them."""
        if rule == "job_state" and match["state"] in TERMINAL_STATES:
            for app in (app for app in self.loader.applications if app.id == match["job"]):
                app.ended, app.end_ns = True, record.time_ns
            self._batches = {graph: app for graph, app in self._batches.items() if not app.ended}
        elif self._log.kind != "text":
            return
        elif rule == "graph":
            self._graph_of[match["job"]] = match["graph"]
        elif rule == "scheduling":
            self._on_scheduling(match, record)
        elif rule == "job_state" and match[0].endswith("CREATED to RUNNING"):
            app, graph = self.loader.application("flink", match["job"]), self._graph_of.pop(match["job"], "")
            if self._vertexwise:
                self._batches[graph], self._vertexwise = app, False
            else:
                self.loader.warn(_NO_BUSY_TIME.format(app.id), "no_work")
        elif rule in ("master_state", "deployed") and (job := self._batches.get(match["id"][:32])):
            getattr(self, f"_on_{rule}")(match, record)
            execution = self._execution(match["id"])
            if (attempt := _settle(execution)).worker:
                stage, times = f"stage:{attempt.vertex}", {"start_ns": attempt.deployed_ns, "end_ns": attempt.end_ns}
                job.add("span", id=stage, kind="stage", name=execution.name)
                place = {"parent_id": stage, "process_id": f"taskmanager:{attempt.worker}"}
                job.add("span", id=f"task:{attempt.id}", kind="task", **place, **times)

    def close(self, log: obsdk.ProcessLog) -> None:
        self._vertexwise, self._global_failure = False, None

    def finish(self) -> None:
        executions: dict[str, dict[str, _Execution]] = defaultdict(dict)
        for id, execution in self._executions.items():
            # A log that starts in mid-run never ties a graph to its job, but most clusters run only one.
            if job_id := self._job_of.get(id[:32]) or (len(self._jobs) == 1 and next(iter(self._jobs))):
                executions[job_id][id] = execution
            elif log := execution.master_log or execution.worker_log:
                log.add_gap("job_unknown", "names tasks, but not their job", "add the log from the job's submission on")
        for job in self._jobs.values():
            self._write_job(self.loader.application("flink", job.id), job, executions[job.id])

    def _enlist(self, execution: _Execution, job: Job) -> None:
        if not execution.job:
            execution.job, attempt = job, execution.attempt
            # After a JobManager fails over, attempts count from 0 again.
            while (job.id, attempt.id) in self._taken:
                attempt.number += 1
            self._taken.add((job.id, attempt.id))
            job.attempts.append(attempt)

    def _write_job(self, app: obsdk.Application, job: Job, executions: dict[str, _Execution]) -> None:
        for execution in executions.values():
            attempt = _settle(execution)
            if execution.was_deployed or execution.job:
                self._enlist(execution, job)
            vertex = job.vertex(attempt.vertex)
            vertex.name = execution.name or vertex.name
            attempt.parallelism = execution.parallelism
            vertex.parallelism = execution.parallelism or vertex.parallelism
            if (r := execution.reading) and (attempt.running_ns or r.busy is not None):
                counts = r.records_in, r.records_out, r.bytes_in, r.bytes_out
                attempt.counters = Counters(r.busy, r.idle, r.backpressured, *counts)
                if r.busy is None:
                    job.add_gap(*no_busy_time(r.name))
        self._add_failures(job, executions)
        if job.streaming is None and (job.checkpoints or job.attempts):
            job.streaming = bool(job.checkpoints) or _all_overlap(job.attempts)
        workers = {e.worker_log: e.attempt.worker for e in executions.values() if e.worker_log}
        mastered = self._masters.get(job.id, {})
        masters = [log for log in mastered if self._captures.get(log) not in mastered]
        for log in (*workers, *masters):
            process = log.attach(app, role="taskmanager" if log in workers else "jobmanager")
            texts = [text for text, capture in self._captures.items() if capture is log]
            for each in (log, *texts):
                job.version = job.version or self._versions.get(each)
                job.settings = self._settings[each] | job.settings
            for text in texts:
                text.secondary = True
                text.attach(app, process)
        # Only the JobManager tells of restarts, at INFO, as it does of the submission.
        job.shows_restarts = job.start_ns is not None or None
        if masters and not any("INFO" in log.levels for log in masters):
            message = "the JobManager's log has only warnings, so completed checkpoints and restarts are unknown"
            job.add_gap("warnings_only", message, "log at INFO, or add the job's archive")
        if masters and not app.ended and job.state != "SUSPENDED":
            # A job that waits logs nothing, and is there for as long as its JobManager is.
            app.end_ns = max(log.last_ns or 0 for log in masters) or None
        if any(log.kind == "capture" for log in (*workers, *masters)):
            _report_uncaptured(job, executions.values(), has_master=bool(masters))
        tables.write(app, job, {worker: log.attach(app) for log, worker in workers.items() if worker})
        self._add_deaths(app, job, workers)
        for e in executions.values():
            if e.worker_log and e.job:
                app.add("span", id=f"task:{e.attempt.id}", process_id=e.worker_log.attach(app))
                if (start := e.worker.get("DEPLOYING")) and start.thread:
                    e.worker_log.bind(app, f"task:{e.attempt.id}", start, e.worker.get("freed"))

    def _add_deaths(self, app: obsdk.Application, job: Job, logs: Iterable[obsdk.ProcessLog]) -> None:
        named = app.sql("select name, id from process where role = 'taskmanager'") if self._deaths else ()
        # Its own last words come last, as they say more than its container's exit code.
        for worker, id in (*named, *((log, log.attach(app)) for log in logs)):
            time_ns, why = self._deaths.get(worker, (0, None))
            if time_ns and time_ns <= (job.end_ns or time_ns) + _NOTICED_NS:
                app.add("process", id=id, lost=True, end_ns=time_ns, end_reason=why)

    def _add_failures(self, job: Job, executions: dict[str, _Execution]) -> None:
        newest = {(a.vertex, a.subtask): a.number for a in sorted(job.attempts, key=lambda a: a.number)}
        for id, execution in executions.items():
            attempt = execution.attempt
            restarted = newest.get((attempt.vertex, attempt.subtask), 0) > attempt.number
            # A JobManager says which failure it recovers from; the others that it caused are no further restarts.
            recovered = id in self._recovered if execution.master_log else restarted
            if attempt.state == "FAILED" and recovered and attempt.end_ns:
                job.failures.append(Failure(attempt.end_ns, attempt.stack_trace, attempt))
        job.failures.sort(key=lambda failure: failure.time_ns)
        # Flink does not chain the exception of the checkpoint that was one too many.
        declined = sorted((c.end_ns, c.stack_trace) for c in job.checkpoints.values() if c.end_ns and c.stack_trace)
        for failure in job.failures:
            trace, before = failure.stack_trace or "", bisect(declined, (failure.time_ns + 1,))
            if before and "tolerable failure threshold" in trace and "expired before" not in trace:
                failure.stack_trace = f"{trace}\nCaused by: {declined[before - 1][1]}"

    def _job(self, id: str) -> Job:
        return Job(id) if self.loader.watching else self._jobs.get(id) or self._jobs.setdefault(id, Job(id))

    def _mastered(self, id: str) -> Job:
        self._masters.setdefault(id, {})[self._log] = None
        return self._job(id)

    def _execution(self, id: str) -> _Execution:
        if id not in self._executions:
            _, vertex, subtask, number = id.split("_")
            self._executions[id] = _Execution(Attempt(vertex, int(subtask), int(number)))
        return self._executions[id]

    def _on_task(self, reading: events.Reading, record: obsdk.LogRecord) -> None:
        execution, app = self._execution(reading.attempt), self.loader.application("flink", reading.job)
        if execution.reading and execution.reading.last:  # The timer's can be written after the task's own last one.
            return
        times = reading.busy, reading.idle, reading.backpressured
        now = Totals(record.time_ns, *times, reading.records_in, reading.records_out)
        # The first reading covers the time since the task began to run, which its three parts add up to.
        running = execution.master.get("RUNNING") or execution.worker.get("RUNNING") or record
        began = running.time_ns if now.busy is None else now.time_ns - round(sum(filter(None, times))) * MS
        before = execution.totals or Totals(began, 0, 0, 0, 0, 0)
        if not self.loader.watching:
            self._job_of[reading.attempt[:32]] = reading.job
            self._enlist(execution, self._job(reading.job))
            execution.attempt.totals.append(now)
        else:
            # Far back, it is one that had fallen silent, or whose first readings were rotated away.
            before = before if execution.totals or began > now.time_ns - _NEW_NS else now
            job = Job(reading.job)
            job.vertex(execution.attempt.vertex).name = reading.name
            rates.announce_graph(app, job)
            rates.announce_task(app, execution.attempt, before.time_ns, now.time_ns if reading.last else None)
            streams.add_graph(app, job)
            streams.add_reading(app, self._graphs.get(job.id, job), execution.attempt, before, now)
            if now.busy is None and not execution.totals:
                app.add_gap(*no_busy_time(reading.name))
        rates.add_interval(app, execution.attempt, before, now)
        execution.totals, execution.reading = now, reading

    def _on_plan(self, event: events.Plan, record: obsdk.LogRecord) -> None:
        job = self._job(event.job)
        job.add_graph(event.vertices, event.plan)
        job.version, job.settings = event.version, job.settings | event.settings
        job.checkpointing = event.checkpointing or job.checkpointing
        if self.loader.watching:
            rates.announce_graph(app := self.loader.application("flink", job.id), job)
            streams.add_graph(app, job)
            watched = {app.id for app in self.loader.applications}
            self._graphs = {id: graph for id, graph in self._graphs.items() if id in watched} | {job.id: job}

    def _on_checkpoint(self, event: events.EndedCheckpoint, record: obsdk.LogRecord) -> None:
        (job := self._job(event.job)).add_checkpoint(event.checkpoint)
        if self.loader.watching:
            tables.add_checkpoints(self.loader.application("flink", job.id), job)

    def _on_acks(self, event: events.Acknowledgements, record: obsdk.LogRecord) -> None:
        self._job(event.job).checkpoint(event.id).parts += [(event.vertex, part) for part in event.subtasks]

    def _on_fault(self, event: events.Fault, record: obsdk.LogRecord) -> None:
        message = f"this Flink would not give {event.what} ({event.error})"
        self._log.add_gap("metrics_unreadable", message, "add the job's archive or the JobManager's URL")

    def _on_submitted(self, match: re.Match[str], record: obsdk.LogRecord) -> None:
        job = self._mastered(match["job"])
        job.name, job.start_ns = match["name"], min(job.start_ns or record.time_ns, record.time_ns)

    _on_initializing = _on_submitted

    def _on_graph(self, match: re.Match[str], record: obsdk.LogRecord) -> None:
        self._job_of[match["graph"]] = self._mastered(match["job"]).id

    def _on_scheduling(self, match: re.Match[str], record: obsdk.LogRecord) -> None:
        # The line names no job, but the next line of that job's does.
        self._vertexwise = match["strategy"].startswith("Vertexwise")

    def _on_job_state(self, match: re.Match[str], record: obsdk.LogRecord) -> None:
        job = self._mastered(match["job"])
        job.name, job.state = match["name"], match["state"]
        if self._vertexwise and job.state == "RUNNING":
            job.streaming, self._vertexwise = False, False
        if job.state == "RESTARTING" and self._global_failure:
            job.failures.append(Failure(self._global_failure.time_ns, self._global_failure.exception, None))
        self._global_failure = None
        if job.state in TERMINAL_STATES:
            job.end_ns = record.time_ns
        if job.state == "FAILED":
            job.failures.append(Failure(record.time_ns, record.exception, None))

    def _on_terminal(self, match: re.Match[str], record: obsdk.LogRecord) -> None:
        job = self._mastered(match["job"])
        if job.end_ns is None and match["state"] in TERMINAL_STATES:
            job.state, job.end_ns = match["state"], record.time_ns
            if job.state == "FAILED":
                trace = record.exception or record.message.partition("\n")[2]
                job.failures.append(Failure(record.time_ns, trace, None))

    def _on_master_state(self, match: re.Match[str], record: obsdk.LogRecord) -> None:
        execution = self._named(match)
        execution.master[match["state"]], execution.master_log = record, self._log
        if job := self._job_of.get(match["id"][:32]):
            if execution.was_deployed:
                self._enlist(execution, self._job(job))
            if match["state"] == "FAILED" and self._slot_pool:
                self._job(job).slot_pool, self._slot_pool = self._slot_pool, None

    def _on_starved(self, match: re.Match[str], record: obsdk.LogRecord) -> None:
        # The line names no job, but the failure that follows it does.
        self._slot_pool = int(match[1]), sum(map(int, re.findall(r"numberOfRequiredSlots=(\d{1,9})", match[0])))

    def _on_lost(self, match: re.Match[str], record: obsdk.LogRecord) -> None:
        self._deaths[match["worker"]] = record.time_ns, match["why"]

    def _on_fatal(self, match: re.Match[str], record: obsdk.LogRecord) -> None:
        self._deaths[self._log] = record.time_ns, obsdk.root_cause(record.exception)

    def _on_worker_state(self, match: re.Match[str], record: obsdk.LogRecord) -> None:
        execution = self._named(match)
        execution.worker[match["state"]], execution.worker_log = record, self._log

    def _named(self, match: re.Match[str]) -> _Execution:
        execution = self._execution(match["id"])
        execution.name, execution.parallelism = match["name"], int(match["parallelism"])
        return execution

    def _on_freed(self, match: re.Match[str], record: obsdk.LogRecord) -> None:
        self._execution(match["id"]).worker["freed"] = record

    def _on_deployed(self, match: re.Match[str], record: obsdk.LogRecord) -> None:
        attempt = self._execution(match["id"]).attempt
        attempt.worker, attempt.host = match["worker"], match["host"]

    def _on_recovering(self, match: re.Match[str], record: obsdk.LogRecord) -> None:
        self._recovered.add(match["id"])

    def _on_global_failure(self, match: re.Match[str], record: obsdk.LogRecord) -> None:
        self._global_failure = record

    def _on_slot(self, match: re.Match[str], record: obsdk.LogRecord) -> None:
        self._job_of[match["slot"]] = match["job"]

    def _on_received(self, match: re.Match[str], record: obsdk.LogRecord) -> None:
        if job := self._job_of.get(match["slot"]):
            self._job_of.setdefault(match["id"][:32], self._job(job).id)

    def _on_triggered(self, match: re.Match[str], record: obsdk.LogRecord) -> None:
        checkpoint = self._mastered(match["job"]).checkpoint(int(match["number"]))
        checkpoint.start_ns, checkpoint.savepoint = record.time_ns, "savepoint" in match["type"].lower()

    def _on_completed(self, match: re.Match[str], record: obsdk.LogRecord) -> None:
        checkpoint = self._mastered(match["job"]).checkpoint(int(match["number"]))
        if checkpoint.completed:  # The capture's own statistics came first.
            return
        checkpoint.start_ns = checkpoint.start_ns or record.time_ns - int(match["ms"]) * MS
        checkpoint.end_ns = checkpoint.start_ns + int(match["ms"]) * MS
        checkpoint.completed, checkpoint.state_bytes = True, int(match["bytes"])

    def _on_expired(self, match: re.Match[str], record: obsdk.LogRecord) -> None:
        self._checkpoint_failed(match, record, "Checkpoint expired before completing.")

    def _on_declined(self, match: re.Match[str], record: obsdk.LogRecord) -> None:
        reason = (record.exception or "Checkpoint was declined.").split("\n", 1)[0]
        self._checkpoint_failed(match, record, re.split("Failure reason: |Exception: ", reason)[-1])

    _on_aborted = _on_declined

    def _checkpoint_failed(self, match: re.Match[str], record: obsdk.LogRecord, reason: str) -> None:
        checkpoint = self._mastered(match["job"]).checkpoint(int(match["number"]))
        if checkpoint.completed is None:
            checkpoint.start_ns = checkpoint.start_ns or record.time_ns
            checkpoint.completed, checkpoint.end_ns, checkpoint.failure = False, record.time_ns, reason
            checkpoint.stack_trace = record.exception

    def _on_version(self, match: re.Match[str], record: obsdk.LogRecord) -> None:
        self._versions[self._log] = match["version"]

    def _on_setting(self, match: re.Match[str], record: obsdk.LogRecord) -> None:
        self._settings[self._log][match["key"]] = match["value"]


def _report_uncaptured(job: Job, executions: Iterable[_Execution], has_master: bool) -> None:
    ran = [each for each in executions if each.attempt.running_ns and each.attempt.end_ns]
    if unmeasured := sum(not each.reading for each in ran):
        message = "the TaskManagers of some tasks were not captured"
        job.add_gap("tasks_not_captured", message, "add every TaskManager's capture", unmeasured)
    if cut := sum(not each.reading.last for each in ran if each.reading):
        message = "the captures of some tasks stop before their ends, and so do their totals"
        job.add_gap("tasks_cut_short", message, "add the job's archive, unless their TaskManager died", cut)
    if not has_master:
        job.add_gap("master_not_captured", "the JobManager was not captured", "add its capture, or the job's archive")


def _settle(execution: _Execution) -> Attempt:
    """The JobManager's times, which are those that Flink itself reports; the TaskManager's where they are missing."""
    attempt = execution.attempt
    records = execution.worker | execution.master
    for state, column in _TIME_OF_STATE.items():
        if state in records:
            attempt.state = state
            setattr(attempt, column, records[state].time_ns)
    ends = [s for side in (execution.master, execution.worker) for s in TERMINAL_STATES if s in side]
    if ends:
        attempt.state, attempt.end_ns = ends[0], records[ends[0]].time_ns
    if attempt.state == "FAILED":
        attempt.stack_trace = records["FAILED"].exception
    return attempt


def _all_overlap(attempts: list[Attempt]) -> bool:
    """Whether every vertex started before any had ended, as in a streaming job."""
    first: dict[str, int] = {}
    last: dict[str, int] = {}
    for attempt in attempts:
        first[attempt.vertex] = min(first.get(attempt.vertex, 2**63), attempt.deployed_ns or 0)
        last[attempt.vertex] = max(last.get(attempt.vertex, 0), attempt.end_ns or 2**63)
    return max(first.values()) < min(last.values())
