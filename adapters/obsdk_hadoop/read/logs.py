"""Rebuild jobs from what the client, the application master, the tasks and the local runner log."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from urllib.parse import unquote_plus

import msgspec

import obsdk
from obsdk_hadoop.read import counters
from obsdk_hadoop.read.job import ATTEMPT_STATES, JOB_STATES, Attempt, Job, Master
from obsdk_hadoop.read.rules import RULES
from obsdk_hadoop.read.tables import write

_ANY_ID = re.compile(r"\b(?:job|task|attempt|appattempt|application)_((?:local)?\d{1,20}_\d{1,9})(?!\d)")
_CONTAINER = re.compile(r"container_(?:e\d+_)?(\d{1,20}_\d{1,9})_\d+_\d+")
_WATCHED = {"launched", "attempt_state", "job_state", "local_start", "done", "local_failure", "outcome"}


class _Container(msgspec.Struct):
    id: str | None = None
    attempt: str | None = None
    settings: dict[str, str | None] | None = None


@dataclass
class _Work:
    """What one thread logged of one attempt, which it may not name until the end."""

    first: obsdk.LogRecord
    last: obsdk.LogRecord | None = None
    attempt: Attempt | None = None
    marks: dict[str, int] = field(default_factory=dict)


class Logs(obsdk.LogReader):
    def __init__(self, loader: obsdk.Loader) -> None:
        super().__init__(loader)
        self._jobs: dict[str, Job] = {}
        self._processes: dict[obsdk.ProcessLog, _Process] = {}

    def feed(self, log: obsdk.ProcessLog, records: Sequence[obsdk.LogRecord]) -> None:
        if log not in self._processes:
            self._processes[log] = _Process(log, {} if self.loader.watching else self._jobs, self.loader)
        self._processes[log].feed(records)

    def close(self, log: obsdk.ProcessLog) -> None:
        if self.loader.watching:
            self._processes.pop(log, None)

    def finish(self) -> None:
        for process in self._processes.values():
            process.attach()
        for job in self._jobs.values():
            write(self.loader.application("hadoop", job.id), job)


class _Process:
    """Each rule has a method of its name. The master's times override those of a task or a client."""

    def __init__(self, log: obsdk.ProcessLog, jobs: dict[str, Job], loader: obsdk.Loader) -> None:
        self._log, self._jobs, self._loader = log, jobs, loader
        self._own_jobs: dict[str, Job] = {}
        self._open: dict[str | None, _Work] = {}
        self._works: list[tuple[Job, _Work]] = []
        self._interleaved = False
        self._running: set[str] = set()
        """The jobs that `watch` has been told of."""
        self._speculating: set[tuple[str, int]] = set()
        self._sole: Attempt | None = None
        """The attempt that this whole process ran."""
        self._container = next(reversed([named[0] for named in _CONTAINER.finditer(log.source)]), None)
        for record in log.events("hadoop.container"):
            self._read_container(record)

    def feed(self, records: Sequence[obsdk.LogRecord]) -> None:
        matcher = self._log.matcher(RULES)
        for record in records:
            if (found := matcher(record)) and (not self._loader.watching or found[0] in _WATCHED):
                rule, match = found
                if named := _ANY_ID.search(match[0]):
                    self._use(named[1])
                if rule != "known":
                    getattr(self, f"_on_{rule}")(match, record)
                if self._loader.watching:
                    self._tell(self._job, match.groupdict().get("attempt"))

    def _tell(self, job: Job, attempt_id: str | None) -> None:
        """Give `watch` what has changed, and forget what has ended. Only a master or a local runner starts attempts."""
        self._works.clear()
        for attempt in list(job.attempts.values()) if job.end else filter(None, [job.attempt(attempt_id or "")]):
            stage, end = f"stage:{attempt.stage}", attempt.end or job.end
            if attempt.start:
                self._app(job).add("span", id=stage, kind="stage", name=attempt.stage)
                place = {"parent_id": stage, "process_id": attempt.host or "local"}
                self._app(job).add("span", id=attempt.id, kind="task", start_ns=attempt.start, end_ns=end, **place)
                self._running.add(job.id)
            if end:
                del job.attempts[attempt.id]
        if job.end:
            del self._jobs[job.id], self._own_jobs[job.id]
            if job.id in self._running:
                self._running.remove(job.id)
                self._app(job).ended, self._app(job).end_ns = True, job.end

    def attach(self) -> None:
        """Once every log is read, as only the master's says which attempt a container ran."""
        if not self._own_jobs:
            mentions = (_ANY_ID.search(record.message) for record in self._log.records)
            if named := _CONTAINER.match(self._container or "") or next(filter(None, mentions), None):
                self._use(named[1])
        for job in self._own_jobs.values():
            ran_here = [a for a in job.attempts.values() if self._container and a.container == self._container]
            self._sole = self._sole or (ran_here[0] if len(ran_here) == 1 else None)
            container = self._container or (self._sole.container if self._sole else None)
            role = None if container else "local_runner" if job.local else "client"
            self._log.attach(self._app(job), container, role=role, name=role and role.replace("_", " "))
        unfinished = [(job, work) for work in self._open.values() for job in list(self._own_jobs.values())[-1:]]
        for job, work in self._works + unfinished:
            attempt = work.attempt or self._sole
            if attempt is not None and attempt.id in job.attempts and not self._interleaved:
                self._bind(job, attempt, work)

    def _bind(self, job: Job, attempt: Attempt, work: _Work) -> None:
        for name, time in work.marks.items():
            setattr(attempt, name, time)
        first = work.first
        if attempt is self._sole and first.thread:
            first = next(record for record in self._log.records if record.thread is first.thread)
        attempt.start = attempt.start or first.time_ns
        if first.thread or job.local:
            self._log.bind(self._app(job), attempt.span_id, first, work.last)

    def _use(self, number: str) -> None:
        id = f"job_{number}"
        self._own_jobs.pop(id, None)
        self._own_jobs[id] = self._jobs.setdefault(id, Job(id))

    @property
    def _job(self) -> Job:
        """The job that was named last. Lines from before any is named go to one that is thrown away."""
        return next(reversed(self._own_jobs.values()), None) or Job("")

    def _app(self, job: Job) -> obsdk.Application:
        return self._loader.application("hadoop", job.id)

    def _attempt(self, match: re.Match[str]) -> Attempt:
        attempt = self._job.attempt(match["attempt"])
        assert attempt, "the rules match only well-formed ids"
        return attempt

    def _read_container(self, record: obsdk.LogRecord) -> None:
        container = self._log.decode(record, _Container)
        if container and (named := _CONTAINER.fullmatch(container.id or "")):
            self._container = named[0]
            self._use(named[1])
            job = self._job
            self._sole = job.attempt(container.attempt or "")
            if settings := container.settings:
                self._app(job).add_settings(settings)
                job.name, job.user = settings.get("mapreduce.job.name"), settings.get("mapreduce.job.user.name")
                job.queue = settings.get("mapreduce.job.queuename")

    # The client

    def _on_submitted(self, match: re.Match[str], record: obsdk.LogRecord) -> None:
        self._job.submitted = record.time_ns

    def _on_outcome(self, match: re.Match[str], record: obsdk.LogRecord) -> None:
        job = self._job
        job.status = job.status or JOB_STATES.get(match["state"] or "SUCCEEDED", "failed")
        job.end = job.end or record.time_ns
        job.diagnostics = job.diagnostics or match["why"]

    # The application master

    def _on_master(self, match: re.Match[str], record: obsdk.LogRecord) -> None:
        self._container = self._container or f"master:{int(match['number'])}"
        if all(master.start != record.time_ns for master in self._job.masters):
            self._job.masters.append(Master(record.time_ns, self._container, self._log.host))

    def _on_tasks(self, match: re.Match[str], record: obsdk.LogRecord) -> None:
        self._job.tasks["map" if "splits" in match[0] else "reduce"] = int(match["count"])

    def _on_uber(self, match: re.Match[str], record: obsdk.LogRecord) -> None:
        self._job.uber = not match["not"]

    def _on_history_file(self, match: re.Match[str], record: obsdk.LogRecord) -> None:
        self._job.name = self._job.name or unquote_plus(match["name"])

    def _on_job_state(self, match: re.Match[str], record: obsdk.LogRecord) -> None:
        job = self._job
        if match["state"] == "SETUP":
            job.launched = job.launched or record.time_ns
        elif status := JOB_STATES.get(match["state"]):
            job.status, job.end = status, record.time_ns

    def _on_launched(self, match: re.Match[str], record: obsdk.LogRecord) -> None:
        attempt = self._attempt(match)
        attempt.start, attempt.container, attempt.host = record.time_ns, match["container"], match["host"]
        if self._job.uber:
            attempt.container = self._container

    def _on_speculating(self, match: re.Match[str], record: obsdk.LogRecord) -> None:
        self._speculating.add(("map" if match["stage"] == "m" else "reduce", int(match["partition"])))

    def _on_attempt_state(self, match: re.Match[str], record: obsdk.LogRecord) -> None:
        attempt = self._attempt(match)
        if match["old"] == "NEW":
            attempt.speculative = (attempt.stage, attempt.partition) in self._speculating
            self._speculating.discard((attempt.stage, attempt.partition))
        status = ATTEMPT_STATES.get(match["state"])
        if status and not (status == attempt.status and attempt.judged):
            if not attempt.judged:
                attempt.status = None
            attempt.finish(status, record.time_ns)
            attempt.judged = True

    def _on_diagnostics(self, match: re.Match[str], record: obsdk.LogRecord) -> None:
        attempt = self._attempt(match)
        text = "\n".join(filter(None, (match["text"].strip(), record.exception)))
        attempt.diagnostics = attempt.diagnostics or text

    # A task, in a container or in the local runner

    def _on_local_start(self, match: re.Match[str], record: obsdk.LogRecord) -> None:
        self._close_unfinished(record)
        attempt = self._attempt(match)
        attempt.start = record.time_ns
        self._open[record.thread_name] = _Work(record, attempt=attempt)

    def _close_unfinished(self, record: obsdk.LogRecord) -> None:
        if work := self._open.pop(record.thread_name, None):
            if self._log.kind == "text" and not (self._job.local and record.thread_name):
                self._interleaved = True  # Several containers' logs in one file, or a layout with no threads.
            elif work.attempt:
                self._works.append((self._job, work))

    def _on_work(self, match: re.Match[str], record: obsdk.LogRecord) -> None:
        if not self._job.local:
            self._close_unfinished(record)
            self._open[record.thread_name] = _Work(record)

    def _on_fetching(self, match: re.Match[str], record: obsdk.LogRecord) -> None:
        """Shuffle lines have a file of their own, in which only this one names the attempt."""
        if not self._job.local and not self._job.uber:
            self._interleaved |= self._sole not in (None, self._attempt(match))
            self._sole = self._attempt(match)

    def _mark(self, name: str, record: obsdk.LogRecord) -> None:
        self._open.setdefault(record.thread_name, _Work(record)).marks[name] = record.time_ns

    def _on_map_end(self, match: re.Match[str], record: obsdk.LogRecord) -> None:
        self._mark("map_end", record)

    def _on_shuffle_end(self, match: re.Match[str], record: obsdk.LogRecord) -> None:
        self._mark("shuffle_end", record)

    def _on_last_merge(self, match: re.Match[str], record: obsdk.LogRecord) -> None:
        if (work := self._open.get(record.thread_name)) and "shuffle_end" in work.marks:
            self._mark("sort_end", record)

    def _on_done(self, match: re.Match[str], record: obsdk.LogRecord) -> None:
        attempt = self._attempt(match)
        if not attempt.judged:
            attempt.finish("succeeded", record.time_ns)
        if work := self._open.pop(record.thread_name, None):
            work.attempt, work.last = attempt, record
            self._works.append((self._job, work))

    def _on_counters(self, match: re.Match[str], record: obsdk.LogRecord) -> None:
        attempt = self._attempt(match)
        listing = counters.parse(record.message.splitlines()[1:])
        attempt.counters |= counters.store(self._app(self._job), attempt.span_id, listing)

    def _on_local_failure(self, match: re.Match[str], record: obsdk.LogRecord) -> None:
        """The local runner lets every task run, and then reports the first failure without saying whose it was."""
        job = self._job
        job.status, job.end, job.diagnostics = "failed", record.time_ns, record.exception
        for attempt in job.attempts.values():
            attempt.status = attempt.status or "failed"
