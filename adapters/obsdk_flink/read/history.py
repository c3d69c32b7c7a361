"""A job from the REST API's responses, wherever they are kept."""

import re
from collections.abc import Callable
from itertools import product
from typing import TypeVar

import msgspec

from obsdk_flink.read import responses as rest
from obsdk_flink.read.job import MS, TERMINAL_STATES, Attempt, Failure, Job, Totals, known, nanoseconds, no_busy_time

T = TypeVar("T")
Fetch = Callable[[str], bytes | None]
"""The response at a path, or None if there is none."""

_EARLIER_ATTEMPTS = 100
# Flink adds an unfinished idle or blocked period to its totals only every 5 s, and calls the remainder busy.
_TRUSTED_AFTER_MS = 10_000
_MOMENT_MS = 1000
_SAME_FAILURE_MS = 100
_FAILED_TASK = re.compile(r"(.*) \((\d{1,9})/\d+\)(?: - execution #(\d{1,9}))?", re.DOTALL)


class History:
    def __init__(self, fetch: Fetch, id: str, source: str) -> None:
        self._fetch, self.job, self._source = fetch, Job(id), source

    def start(self, listed: rest.JobDetails | None) -> "History":
        """Read the graph and the subtasks. `listed` is the job's entry in the overview, should its details be lost."""
        self.details(listed)
        self.attempts(_EARLIER_ATTEMPTS)
        return self

    def finish(self) -> Job:
        job = self.job
        if job.streaming is not False:
            self.checkpoints()
            self._acknowledgements()
        self._failures()
        settings = self._get("/jobmanager/config", list[rest.Setting], optional=True) or []
        job.settings = {setting.key: setting.value for setting in settings if setting.value is not None}
        environment = self._get("/jobmanager/environment", rest.Environment, optional=True) or rest.Environment()
        jars = (re.search(r"flink-(?:dist|runtime)(?:_2\.\d+)?-(\d[^/]*)\.jar$", jar) for jar in environment.classpath)
        job.version = next((jar[1] for jar in jars if jar), None)
        return job

    def _get(self, suffix: str, shape: type[T], *, optional: bool = False) -> T | None:
        path = f"/jobs/{self.job.id}{suffix}"
        body = self._fetch(path)
        if body is None or re.match(rb'\s*\{\s*"errors"', body):
            if not optional:
                remedy = "read the job's whole archive, or ask the server again"
                self.job.add_gap("missing_part", f"{self._source}: has nothing for {path}", remedy)
            return None
        try:
            return msgspec.json.decode(body, type=shape)
        except rest.UNREADABLE as error:
            message = f"{self._source}: {path} is not as Flink 1.20 or 2.x writes it ({error})"
            self.job.add_gap("unreadable_part", message, "check Flink's version, and any proxy in front of it")
            return None

    def details(self, listed: rest.JobDetails | None = None) -> None:
        job = self.job
        if not (details := self._get("", rest.JobDetails) or listed):
            return
        job.name, job.state, job.start_ns = details.name, details.state, nanoseconds(details.start_time)
        if details.state in TERMINAL_STATES:
            job.end_ns = nanoseconds(details.end_time)
        else:
            job.seen_ns = nanoseconds(details.now)
        job.add_graph(details.vertices, details.plan)
        if details.job_type:
            job.streaming = details.job_type == "STREAMING"

    def attempts(self, earlier: int) -> None:
        for vertex in list(self.job.vertices):
            self._attempts(vertex, earlier)

    def _attempts(self, vertex: str, earlier: int) -> None:
        details = self._get(f"/vertices/{vertex}", rest.VertexDetails)
        for latest in details.subtasks if details else ():
            given = {s.attempt: s for s in (latest, *(latest.other_concurrent_attempts or ()))}
            first_concurrent = min(given)
            for number in range(max(given), -1, -1):
                path = f"/vertices/{vertex}/subtasks/{latest.subtask}/attempts/{number}"
                subtask = given.get(number)
                if not subtask and number >= latest.attempt - earlier:
                    subtask = self._get(path, rest.Subtask, optional=True)
                if not subtask:
                    message = f"{self._source}: the oldest attempts of restarted subtasks are not kept"
                    remedy = "raise jobmanager.execution.attempts-history-size, or add the JobManager's log"
                    self.job.add_gap("attempts_dropped", message, remedy, number + 1)
                    break
                self._attempt(vertex, subtask, speculative=number in given and number > first_concurrent)

    def _attempt(self, vertex: str, subtask: rest.Subtask, speculative: bool) -> None:
        if (start := nanoseconds(subtask.start_time)) is None:
            return
        attempt = Attempt(vertex, subtask.subtask, subtask.attempt, subtask.status, subtask.taskmanager_id)
        attempt.host = (subtask.endpoint or subtask.host or "").rsplit(":", 1)[0] or None
        attempt.deployed_ns, attempt.speculative = start, speculative
        attempt.end_ns = nanoseconds(subtask.end_time) if subtask.status in TERMINAL_STATES else None
        deploying, initializing, running = (
            subtask.status_duration.get(state, -1) for state in ("DEPLOYING", "INITIALIZING", "RUNNING")
        )
        ran = running >= 0 or subtask.status == "RUNNING"
        if deploying >= 0 and (ran or initializing >= 0 or subtask.status == "INITIALIZING"):
            attempt.initializing_ns = nanoseconds(subtask.start_time + deploying)
            if ran and initializing >= 0:
                attempt.running_ns = nanoseconds(subtask.start_time + deploying + initializing)
        if ran:
            self._measure(attempt, subtask)
        self.job.attempts.append(attempt)

    def _measure(self, attempt: Attempt, subtask: rest.Subtask) -> None:
        metrics, name = subtask.metrics, self.job.vertex(attempt.vertex).name
        totals = Totals(
            busy=_milliseconds(metrics.accumulated_busy_time),
            idle=_milliseconds(metrics.accumulated_idle_time),
            backpressured=_milliseconds(metrics.accumulated_backpressured_time),
            records_in=known(metrics.read_records),
            records_out=known(metrics.write_records),
            bytes_in=known(metrics.read_bytes),
            bytes_out=known(metrics.write_bytes),
        )
        # An attempt that ended without a last report, as on a lost TaskManager, has zeros that claim to be complete.
        unreported = subtask.status in TERMINAL_STATES and totals.busy == 0 and not any(totals)
        if unreported and subtask.status_duration.get("RUNNING", 0) < _MOMENT_MS:
            return
        if unreported or not (metrics.read_records_complete and metrics.write_records_complete):
            message = f"{self._source}: the JobManager has no metrics for a subtask of {name}"
            self.job.add_gap("metrics_missing", message, "a lost TaskManager's are gone; otherwise ask again")
            return
        attempt.latest = totals
        if totals.busy is None:
            self.job.add_gap(*no_busy_time(name))
            return
        attempt.measured_ns = attempt.running_ns and attempt.running_ns + round(totals.total_ms * MS)
        attempt.is_young = subtask.status not in TERMINAL_STATES and totals.total_ms < _TRUSTED_AFTER_MS
        if attempt.is_young:
            message = f"{self._source}: Flink overstates busy time in a subtask's first seconds, so it is left out"
            self.job.add_gap("too_early", message, "ask again once the job has run for 20 s")

    def checkpoints(self) -> None:
        # A job without checkpoints has neither response.
        config = self.job.checkpointing = self._get("/checkpoints/config", rest.CheckpointConfig, optional=True)
        if not (listing := self._get("/checkpoints", rest.Checkpoints, optional=not (config and config.interval_ms))):
            return
        for summary in listing.history:
            self.job.add_checkpoint(summary)
        # The total also counts triggers that never became checkpoints, so only a gap in the ids shows a loss.
        oldest = min(self.job.checkpoints, default=0)
        if (dropped := min(listing.counts.total - len(listing.history), oldest - 1)) > 0:
            message = f"{self._source}: keeps only the last {len(listing.history)} checkpoints"
            self.job.add_gap("checkpoints_dropped", message, "raise web.checkpoints.history", dropped)

    def _acknowledgements(self) -> None:
        for (number, checkpoint), vertex in product(self.job.checkpoints.items(), self.job.vertices):
            details = self._get(f"/checkpoints/details/{number}/subtasks/{vertex}", rest.VertexCheckpoint)
            checkpoint.parts += [(vertex, subtask) for subtask in (details.subtasks if details else ())]

    def _failures(self) -> None:
        if not (exceptions := self._get("/exceptions", rest.Exceptions)):
            return
        history, self.job.shows_restarts = exceptions.exception_history, True
        failed = {
            (self.job.vertex(a.vertex).name, a.subtask + 1, a.number): a
            for a in self.job.attempts
            if a.state == "FAILED"
        }

        def blame(entry: rest.ExceptionEntry) -> Attempt | None:
            task = _FAILED_TASK.fullmatch(entry.task_name or "")
            attempt = failed.get((task[1], int(task[2]), int(task[3] or 0))) if task else None
            if attempt:
                attempt.stack_trace = entry.stacktrace
            return attempt

        for entry in reversed(history.entries):
            self.job.failures.append(Failure(max(entry.timestamp, 0) * MS, entry.stacktrace, blame(entry)))
            for other in entry.concurrent_exceptions or ():  # These shared that one's restart.
                blame(other)
        # `truncated` tells only of what the response left out, not of what the JobManager had forgotten.
        unexplained = [attempt for attempt in failed.values() if not attempt.stack_trace]
        oldest = min((entry.timestamp for entry in history.entries), default=0)
        if history.truncated or any(a.end_ns and a.end_ns < (oldest - _SAME_FAILURE_MS) * MS for a in unexplained):
            message = f"{self._source}: gives only the newest {len(history.entries)} failures"
            remedy = "raise web.exception-history-size, or add the JobManager's log"
            self.job.add_gap("failures_dropped", message, remedy)


def _milliseconds(time: float | str | None) -> float | None:
    """Flink writes "NaN" for a time that it does not measure."""
    return time if isinstance(time, float) and 0 <= time < 9e12 else None
