"""What the messages and events of JobManagers and TaskManagers say. It is the same for `analyze` and `watch`."""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

import obsdk
from obsdk_flink.read import events
from obsdk_flink.read.executions import Execution, LoggedJob
from obsdk_flink.read.job import MS, TERMINAL_STATES, Attempt, Checkpoint, Failure, Totals
from obsdk_flink.read.rules import RULES

Match = re.Match[str]


@dataclass
class Process:
    settings: dict[str, str] = field(default_factory=dict)
    version: str | None = None
    death: tuple[int, str | None] | None = None
    """When and why, in its own last words."""
    # The lines that tell of these name no job, but a line that follows does.
    schedules_batch: bool = False
    global_failure: obsdk.LogRecord | None = None
    slot_pool: tuple[int, int] | None = None


@dataclass
class News:
    """What one piece of a log told of."""

    executions: dict[Execution, None] = field(default_factory=dict)
    planned: list[LoggedJob] = field(default_factory=list)
    begun: list[LoggedJob] = field(default_factory=list)
    ended: list[LoggedJob] = field(default_factory=list)
    checkpoints: list[tuple[LoggedJob, int]] = field(default_factory=list)
    """Those that came with Flink's own statistics."""


class Journal:
    """Each rule and each event has a method of its name."""

    def __init__(self) -> None:
        self.jobs: dict[str, LoggedJob] = {}
        self.executions: dict[str, Execution] = {}
        self.processes: dict[obsdk.ProcessLog, Process] = defaultdict(Process)
        self.deaths: dict[str, tuple[int, str | None]] = {}
        """When and why TaskManagers died, as their JobManager heard."""
        self.job_of: dict[str, str] = {}
        """By the id of an execution graph or of a slot."""

    def read(self, log: obsdk.ProcessLog, records: Sequence[obsdk.LogRecord]) -> News:
        self._news = News()
        self._log, self._process, match = log, self.processes[log], log.matcher(RULES)
        for record in records:
            self._record = record
            if record.event and record.event in events.SHAPES:
                if event := log.decode(record, events.SHAPES[record.event]):
                    getattr(self, f"_on_{record.event.removeprefix('flink.')}")(event)
            elif found := match(record):
                getattr(self, f"_on_{found[0]}")(found[1])
        return self._news

    def forget(self, before_ns: int, watched: Collection[str]) -> None:
        """Keep the jobs and attempts that may say more, and none of their history."""

        def goes_on(each: Execution) -> bool:
            if each.job and not each.attempt.series:  # It is silent until it ends.
                return each.job.id in watched and not each.master_end_ns
            return each.heard_ns > before_ns

        self.executions = {id: each for id, each in self.executions.items() if goes_on(each)}
        attempts = defaultdict(list)
        for each in self.executions.values():
            attempts[each.job].append(each.attempt)
        # One with no state is yet to begin.
        self.jobs = {
            id: job
            for id, job in self.jobs.items()
            if id in watched or job in attempts or (job.masters and not job.state)
        }
        self.job_of = {id: job for id, job in self.job_of.items() if job in self.jobs}
        self.deaths.clear()
        for job in self.jobs.values():
            job.attempts, job.checkpoints, job.failures = attempts[job], {}, []
            job.taken = {attempt.id for attempt in job.attempts}

    def _job(self, id: str) -> LoggedJob:
        return self.jobs.get(id) or self.jobs.setdefault(id, LoggedJob(id))

    def _mastered(self, match: Match) -> LoggedJob:
        (job := self._job(match["job"])).masters[self._log] = None
        return job

    def _execution(self, id: str) -> Execution:
        if id not in self.executions:
            _, vertex, subtask, number = id.split("_")
            self.executions[id] = Execution(Attempt(vertex, int(subtask), int(number)))
        execution = self.executions[id]
        execution.heard_ns, self._news.executions[execution] = self._record.time_ns, None
        return execution

    # The capture's events

    def _on_task(self, reading: events.Reading) -> None:
        execution = self._execution(reading.attempt)
        if not execution.has_last_totals:  # The timer's can be written after the task's own last one.
            self.job_of[reading.attempt[:32]] = reading.job
            execution.enlist(self._job(reading.job))
            execution.name, execution.has_last_totals = execution.name or reading.name, reading.last
            figures = reading.busy, reading.idle, reading.backpressured, reading.records_in, reading.records_out
            sizes = {"bytes_in": reading.bytes_in, "bytes_out": reading.bytes_out}
            execution.attempt.series.append(Totals(self._record.time_ns, *figures, **sizes))

    def _on_plan(self, event: events.Plan) -> None:
        job = self._job(event.job)
        job.add_graph(event.vertices, event.plan)
        job.version, job.settings = event.version, job.settings | event.settings
        job.checkpointing = event.checkpointing or job.checkpointing
        self._news.planned.append(job)

    def _on_checkpoint(self, event: events.EndedCheckpoint) -> None:
        (job := self._job(event.job)).add_checkpoint(event.checkpoint)
        self._news.checkpoints.append((job, event.checkpoint.id))

    def _on_acks(self, event: events.Acknowledgements) -> None:
        self._job(event.job).checkpoint(event.id).parts += [(event.vertex, part) for part in event.subtasks]

    def _on_fault(self, event: events.Fault) -> None:
        message = f"this Flink would not give {event.what} ({event.error})"
        self._log.add_gap("metrics_unreadable", message, "add the job's archive or the JobManager's URL")

    # Jobs

    def _on_submitted(self, match: Match) -> None:
        job, now = self._mastered(match), self._record.time_ns
        job.name, job.start_ns = match["name"], min(job.start_ns or now, now)

    def _on_graph(self, match: Match) -> None:
        self.job_of[match["graph"]] = self._mastered(match).id

    def _on_scheduling(self, match: Match) -> None:
        self._process.schedules_batch = match["strategy"].startswith("Vertexwise")

    def _on_job_state(self, match: Match) -> None:
        job, process = self._mastered(match), self._process
        job.name, job.state = match["name"], match["state"]
        if (match["old"], job.state) == ("CREATED", "RUNNING"):
            self._news.begun.append(job)
        if process.schedules_batch and job.state == "RUNNING":
            job.streaming, process.schedules_batch = False, False
        if job.state == "RESTARTING" and (failure := process.global_failure):
            job.failures.append(Failure(failure.time_ns, failure.exception, None))
        process.global_failure = None
        self._end(job, job.state, self._record.exception)

    def _on_terminal(self, match: Match) -> None:
        if (job := self._mastered(match)).end_ns is None:
            self._end(job, match["state"], self._record.exception or self._record.message.partition("\n")[2])

    def _end(self, job: LoggedJob, state: str, stack_trace: str | None) -> None:
        if state in TERMINAL_STATES:
            job.state, job.end_ns = state, self._record.time_ns
            self._news.ended.append(job)
        if state == "FAILED":
            job.failures.append(Failure(self._record.time_ns, stack_trace, None))

    def _on_global_failure(self, _: Match) -> None:
        self._process.global_failure = self._record

    def _on_starved(self, match: Match) -> None:
        granted = sum(map(int, re.findall(r"numberOfRequiredSlots=(\d{1,9})", match[0])))
        self._process.slot_pool = int(match["workers"]), granted

    # Attempts

    def _on_master_state(self, match: Match) -> None:
        execution, process = self._named(match), self._process
        execution.master[match["state"]], execution.master_log = self._record, self._log
        if job := self.jobs.get(self.job_of.get(match["id"][:32], "")):
            if execution.was_deployed:
                execution.enlist(job)
            if match["state"] == "FAILED" and process.slot_pool:
                job.slot_pool, process.slot_pool = process.slot_pool, None

    def _on_worker_state(self, match: Match) -> None:
        execution = self._named(match)
        execution.worker[match["state"]], execution.worker_log = self._record, self._log

    def _named(self, match: Match) -> Execution:
        execution = self._execution(match["id"])
        execution.name, execution.attempt.parallelism = match["name"], int(match["parallelism"])
        return execution

    def _on_freed(self, match: Match) -> None:
        self._execution(match["id"]).worker["freed"] = self._record

    def _on_deployed(self, match: Match) -> None:
        attempt = self._execution(match["id"]).attempt
        attempt.worker, attempt.host = match["worker"], match["host"]

    def _on_recovering(self, match: Match) -> None:
        if execution := self.executions.get(match["id"]):
            execution.was_recovered = True

    def _on_slot(self, match: Match) -> None:
        self.job_of[match["slot"]] = match["job"]

    def _on_received(self, match: Match) -> None:
        if id := self.job_of.get(match["slot"]):
            self.job_of.setdefault(match["id"][:32], self._job(id).id)

    # Checkpoints

    def _checkpoint(self, match: Match) -> Checkpoint:
        return self._mastered(match).checkpoint(int(match["number"]))

    def _on_triggered(self, match: Match) -> None:
        checkpoint = self._checkpoint(match)
        checkpoint.start_ns, checkpoint.savepoint = self._record.time_ns, "savepoint" in match["type"].lower()

    def _on_completed(self, match: Match) -> None:
        if not (checkpoint := self._checkpoint(match)).completed:  # Else the capture's own statistics came first.
            checkpoint.start_ns = checkpoint.start_ns or self._record.time_ns - int(match["ms"]) * MS
            checkpoint.end_ns = checkpoint.start_ns + int(match["ms"]) * MS
            checkpoint.completed, checkpoint.state_bytes = True, int(match["bytes"])

    def _on_expired(self, match: Match) -> None:
        self._checkpoint_failed(match, "Checkpoint expired before completing.")

    def _on_declined(self, match: Match) -> None:
        reason = (self._record.exception or "Checkpoint was declined.").split("\n", 1)[0]
        self._checkpoint_failed(match, re.split("Failure reason: |Exception: ", reason)[-1])

    def _checkpoint_failed(self, match: Match, reason: str) -> None:
        if (checkpoint := self._checkpoint(match)).completed is None:
            checkpoint.start_ns, checkpoint.end_ns = checkpoint.start_ns or self._record.time_ns, self._record.time_ns
            checkpoint.completed, checkpoint.failure, checkpoint.stack_trace = False, reason, self._record.exception

    # Processes

    def _on_lost(self, match: Match) -> None:
        self.deaths[match["worker"]] = self._record.time_ns, match["why"]

    def _on_fatal(self, _: Match) -> None:
        self._process.death = self._record.time_ns, obsdk.root_cause(self._record.exception)

    def _on_version(self, match: Match) -> None:
        self._process.version = match["version"]

    def _on_setting(self, match: Match) -> None:
        self._process.settings[match["key"]] = match["value"]
