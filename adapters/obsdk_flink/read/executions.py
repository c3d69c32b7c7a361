"""A job and its attempts as the two sides logged them, and what follows once both have been read."""

from bisect import bisect
from collections.abc import Collection
from dataclasses import dataclass, field

import obsdk
from obsdk_flink.read.job import TERMINAL_STATES, Attempt, Failure, Job

_TIME_OF_STATE = {"DEPLOYING": "deployed_ns", "INITIALIZING": "initializing_ns", "RUNNING": "running_ns"}


@dataclass(eq=False)
class LoggedJob(Job):
    masters: dict[obsdk.ProcessLog, None] = field(default_factory=dict)
    """The logs of its JobManagers."""
    taken: set[str] = field(default_factory=set)
    """The ids of its attempts."""


@dataclass(eq=False)
class Execution:
    attempt: Attempt
    name: str | None = None
    master: dict[str, obsdk.LogRecord] = field(default_factory=dict)
    worker: dict[str, obsdk.LogRecord] = field(default_factory=dict)
    """The record of each state, as its JobManager and as its TaskManager logged it."""
    master_log: obsdk.ProcessLog | None = None
    worker_log: obsdk.ProcessLog | None = None
    job: LoggedJob | None = None
    """Set once its attempt has its final number."""
    heard_ns: int = 0
    was_recovered: bool = False
    """Whether the JobManager named its failure as the reason for a restart."""
    has_last_totals: bool = False
    is_announced: bool = False
    """Whether `watch` has been given totals. Its attempt's `series` then starts with the last of those."""

    @property
    def has_new_totals(self) -> bool:
        return len(self.attempt.series) > (1 if self.is_announced else 0)

    @property
    def master_end_ns(self) -> int | None:
        return next((self.master[state].time_ns for state in TERMINAL_STATES if state in self.master), None)

    @property
    def was_deployed(self) -> bool:
        """Any state that only follows deployment shows it, since the log may start after that."""
        later = self.master.keys() - {"SCHEDULED", "CANCELED", "FAILED"}
        if "SCHEDULED" in self.master:
            later.discard("CANCELING")  # One that waits for a slot is cancelled too.
        return bool(self.worker or later or self.master.keys() == {"FAILED"})

    def enlist(self, job: LoggedJob) -> None:
        if not self.job:
            # After a JobManager fails over, attempts count from 0 again.
            while self.attempt.id in job.taken:
                self.attempt.number += 1
            job.taken.add(self.attempt.id)
            job.attempts.append(self.attempt)
            self.job = job

    def settle(self, job: Job) -> None:
        """The JobManager's times are those that Flink itself reports. The TaskManager's stand in for missing ones."""
        attempt, vertex, records = self.attempt, job.vertex(self.attempt.vertex), self.worker | self.master
        vertex.name, vertex.parallelism = self.name or vertex.name, attempt.parallelism or vertex.parallelism
        for state, column in _TIME_OF_STATE.items():
            if state in records:
                attempt.state = state
                setattr(attempt, column, records[state].time_ns)
        if end := next((s for side in (self.master, self.worker) for s in TERMINAL_STATES if s in side), None):
            attempt.state, attempt.end_ns = end, records[end].time_ns
        if attempt.state == "FAILED":
            attempt.stack_trace = records["FAILED"].exception
        if attempt.series and (attempt.running_ns or attempt.series[-1].busy is not None):
            attempt.latest = attempt.series[-1]


def add_failures(job: Job, executions: Collection[Execution]) -> None:
    newest = {(a.vertex, a.subtask): a.number for a in sorted(job.attempts, key=lambda a: a.number)}
    for execution in executions:
        attempt = execution.attempt
        restarted = newest.get((attempt.vertex, attempt.subtask), 0) > attempt.number
        # A JobManager says which failure it recovers from; the others that it caused are no further restarts.
        recovered = execution.was_recovered if execution.master_log else restarted
        if attempt.state == "FAILED" and recovered and attempt.end_ns:
            job.failures.append(Failure(attempt.end_ns, attempt.stack_trace, attempt))
    job.failures.sort(key=lambda failure: failure.time_ns)
    # Flink does not chain the exception of the checkpoint that was one too many.
    declined = sorted((c.end_ns, c.stack_trace) for c in job.checkpoints.values() if c.end_ns and c.stack_trace)
    for failure in job.failures:
        trace, before = failure.stack_trace or "", bisect(declined, (failure.time_ns + 1,))
        if before and "tolerable failure threshold" in trace and "expired before" not in trace:
            failure.stack_trace = f"{trace}\nCaused by: {declined[before - 1][1]}"


def report_uncaptured(job: LoggedJob, executions: Collection[Execution]) -> None:
    ran = [each for each in executions if each.attempt.running_ns and each.attempt.end_ns]
    if unmeasured := sum(not each.attempt.series for each in ran):
        message = "the TaskManagers of some tasks were not captured"
        job.add_gap("tasks_not_captured", message, "add every TaskManager's capture", unmeasured)
    if cut := sum(not each.has_last_totals for each in ran if each.attempt.series):
        message = "the captures of some tasks stop before their ends, and so do their totals"
        job.add_gap("tasks_cut_short", message, "add the job's archive, unless their TaskManager died", cut)
    if not job.masters:
        job.add_gap("master_not_captured", "the JobManager was not captured", "add its capture, or the job's archive")


def all_overlap(attempts: list[Attempt]) -> bool:
    """Whether every vertex started before any had ended, as in a streaming job."""
    first: dict[str, int] = {}
    last: dict[str, int] = {}
    for attempt in attempts:
        first[attempt.vertex] = min(first.get(attempt.vertex, 2**63), attempt.deployed_ns or 0)
        last[attempt.vertex] = max(last.get(attempt.vertex, 0), attempt.end_ns or 2**63)
    return max(first.values()) < min(last.values())
