"""Follow running jobs, through a JobManager's URL or a capture, as each subtask's busy and backpressured time."""

import math
import re
import time
from collections.abc import Iterator
from contextlib import closing
from typing import NamedTuple, TypeVar

import httpx
import msgspec

import obsdk
from obsdk_flink import _events, _history
from obsdk_flink import _responses as rest
from obsdk_flink._job import MS, TERMINAL_STATES
from obsdk_flink._server import Server, probe

T = TypeVar("T")

_POLL_S = 0.5
# Flink adds an unfinished idle or blocked period to its totals every 5 s, and calls it busy until then. Readings
# that are 5 s apart lag alike, so that their difference is right.
_REST_INTERVAL_NS = 4900 * MS
_SILENCE_NS = 30_000 * MS
_JOB_ENDED = re.compile(r"\(([0-9a-f]{32})\) switched from state \w+ to (?:FINISHED|FAILED|CANCELED)\.$")
_NOTHING = obsdk.Update(application="", caught_up=True)
_UNREADABLE = (msgspec.DecodeError, UnicodeError, RecursionError)


class _Totals(NamedTuple):
    """A subtask's milliseconds up to a time."""

    time_ns: int
    busy: float | None
    idle: float
    backpressured: float


class _Job:
    def __init__(self, id: str, totals: dict[str, _Totals] | None = None) -> None:
        self.id = id
        self.totals = totals or {}
        self.gaps: list[tuple[str, int, str]] = []
        self._names: dict[str, str] = {}
        self._links: list[tuple[str, str]] = []
        self._activities: list[obsdk.Activity] = []
        self._episodes: list[obsdk.Episode] = []
        self._newest_ns = self._checkpoint_ns = 0

    def name(self, vertex: str, name: str) -> str:
        if vertex not in self._names:
            name = obsdk.redact(name)
            self._names[vertex] = f"{name} ({vertex[:6]})" if name in self._names.values() else name
        return self._names[vertex]

    def plan(self, vertices: list[rest.VertexSummary], plan: rest.Plan | None) -> None:
        for vertex in vertices:
            self.name(vertex.id, vertex.name)
        edges = [(source.id, node.id) for node in (plan.nodes if plan else ()) for source in node.inputs]
        self._links = [(self._names[a], self._names[b]) for a, b in edges if a in self._names and b in self._names]

    def reading(self, attempt: str, operator: str, subtask: object, now: _Totals) -> None:
        before, self.totals[attempt] = self.totals.get(attempt), now
        self._newest_ns = max(self._newest_ns, now.time_ns)
        if before is None:
            if now.busy is None:
                self.gaps.append(("busy_time_unknown", 1, f"Flink does not measure the busy time of {operator}"))
        elif (length_ms := (now.time_ns - before.time_ns) / MS) > 0:
            for activity, new, old in zip(("processing", "idle", "backpressured"), now[1:], before[1:], strict=True):
                if new is not None and old is not None:
                    times, share = (before.time_ns, now.time_ns), (new - old) / length_ms
                    self._activities.append(
                        obsdk.Activity(activity, f"{operator}/{subtask}", *times, operator, None, share)
                    )

    def checkpoint(self, summary: rest.CheckpointSummary) -> None:
        """A checkpoint's window is the work that it commits: all since the one before."""
        found = _history.checkpoint(summary)
        if found.completed and found.start_ns and found.end_ns and found.end_ns > self._checkpoint_ns:
            start, self._checkpoint_ns = self._checkpoint_ns or found.start_ns, found.end_ns
            self._episodes.append(obsdk.Episode("checkpoint", f"checkpoint {summary.id}", start, found.end_ns))

    def update(self, *, read_up_to: int = 2**62, ended: bool = False, position: str | None = None) -> obsdk.Update:
        silent = [
            id for id, last in self.totals.items() if last.time_ns < min(self._newest_ns, read_up_to) - _SILENCE_NS
        ]
        for id in silent:
            del self.totals[id]
        if silent:
            self.gaps.append(("silent_worker", len(silent), "windows no longer wait for subtasks that report nothing"))
        update = obsdk.Update(
            application=self.id,
            activities=self._activities,
            episodes=self._episodes,
            links=self._links,
            gaps=self.gaps,
            complete_ns=min(read_up_to, min((last.time_ns for last in self.totals.values()), default=self._newest_ns)),
            position=position,
            ended=ended,
        )
        self._activities, self._episodes, self.gaps = [], [], []
        return update


def follow(source: obsdk.LiveSource) -> Iterator[obsdk.Update] | None:
    if source.url:
        return None if source.once or not source.url.startswith("http") else _follow_url(source)
    parser = obsdk.CaptureParser(source.name)
    for number, file in enumerate(source.files()[:50]):
        parser.feed(source.head(file), number)
    return _Capture(source).updates() if any("flink" in log.frameworks for log in parser.logs) else None


def _follow_url(source: obsdk.LiveSource) -> Iterator[obsdk.Update] | None:
    client = httpx.Client(follow_redirects=True)
    if probed := probe(client, source):
        rest_api = _Rest(probed[0], probed[2], source.resume)
        # What has finished has only totals, which the reader of histories gives.
        if not rest_api.all_over():
            return rest_api.updates()
    client.close()
    return None


class _Rest:
    def __init__(self, server: Server, wanted: str | None, resume: str | None) -> None:
        self._server, self._wanted = server, wanted
        self._jobs: dict[str, _Job] = {}
        try:
            self._saved = msgspec.json.decode(resume or "{}", type=dict[str, dict[str, _Totals]])
        except _UNREADABLE:
            self._saved = {}

    def all_over(self) -> bool:
        listed = self._listed() or []
        return (bool(listed) or bool(self._wanted)) and all(job.state in TERMINAL_STATES for job in listed)

    def updates(self) -> Iterator[obsdk.Update]:
        reachable = seen_any = False
        with closing(self._server.client):
            while self._jobs or not seen_any:
                due, was_reachable = time.monotonic() + _POLL_S, reachable
                self._server.fault = None
                if reachable := (listed := self._listed()) is not None:
                    yield from self._poll(listed or [])
                elif was_reachable:
                    message = f"{self._server.name}: stopped answering ({self._server.fault}); still trying"
                    yield obsdk.Update(application="", gaps=[("server_lost", 1, message)])
                seen_any |= bool(self._jobs)
                while time.monotonic() < due:
                    yield _NOTHING

    def _get(self, path: str, shape: type[T]) -> T | None:
        try:
            return msgspec.json.decode(self._server.fetch(path, 10) or b"", type=shape)
        except _UNREADABLE:
            return None

    def _listed(self) -> list[rest.JobDetails] | None:
        overview = self._get("/jobs/overview", rest.Overview)
        return None if overview is None else [job for job in overview.jobs if self._wanted in (None, job.jid)]

    def _poll(self, listed: list[rest.JobDetails]) -> Iterator[obsdk.Update]:
        running = [job.jid for job in listed if job.state not in TERMINAL_STATES]
        for id in [id for id in self._jobs if id not in running]:
            yield self._jobs.pop(id).update(ended=True)
        for id in running:
            job = self._jobs[id] = self._jobs.get(id) or _Job(id, self._saved.pop(id, None))
            if details := self._get(f"/jobs/{id}", rest.JobDetails):
                self._read(job, details)
                # The totals let a restart spread what it missed over the time that it was away.
                totals = {id: job.totals for id, job in self._jobs.items()} | self._saved
                yield job.update(position=msgspec.json.encode(totals).decode())

    def _read(self, job: _Job, details: rest.JobDetails) -> None:
        now = (details.now or 0) * MS or time.time_ns()
        if job.totals and now < min(last.time_ns for last in job.totals.values()) + _REST_INTERVAL_NS - 1000 * MS:
            return
        job.plan(details.vertices, details.plan)
        for vertex in details.vertices:
            found = self._get(f"/jobs/{job.id}/vertices/{vertex.id}", rest.VertexDetails)
            for subtask in found.subtasks if found else ():
                place = f"{vertex.id}.{subtask.subtask}."
                attempt = f"{place}{subtask.attempt}"
                if subtask.attempt and attempt not in job.totals:
                    job.totals = {id: last for id, last in job.totals.items() if not id.startswith(place)}
                before = job.totals.get(attempt)
                if subtask.status != "RUNNING":
                    job.totals.pop(attempt, None)
                elif (totals := _totals(subtask, now)) and not (
                    before and totals.time_ns < before.time_ns + _REST_INTERVAL_NS
                ):
                    job.reading(attempt, job.name(vertex.id, vertex.name), subtask.subtask, totals)
        checkpoints = self._get(f"/jobs/{job.id}/checkpoints", rest.Checkpoints)
        for summary in sorted(checkpoints.history if checkpoints else (), key=lambda summary: summary.id):
            job.checkpoint(summary)


def _totals(subtask: rest.Subtask, now_ns: int) -> _Totals | None:
    """The JobManager's copy of the metrics can be 10 s old, but the three totals add up to when they were taken."""
    metrics = subtask.metrics
    given = (metrics.accumulated_busy_time, metrics.accumulated_idle_time, metrics.accumulated_backpressured_time)
    busy, idle, blocked = (value if isinstance(value, float) and math.isfinite(value) else None for value in given)
    if idle is None or blocked is None or not (busy or idle or blocked):
        return None
    if busy is None:
        return _Totals(now_ns, None, idle, blocked)
    began = subtask.start_time + sum(max(0, subtask.status_duration.get(s, 0)) for s in ("DEPLOYING", "INITIALIZING"))
    return _Totals(min(now_ns, round(began + busy + idle + blocked) * MS), busy, idle, blocked)


class _Capture:
    def __init__(self, source: obsdk.LiveSource) -> None:
        self._source = source
        self._parser = obsdk.CaptureParser(source.name)
        self._jobs: dict[str, _Job] = {}
        self._ends: dict[str, int] = {}
        self._lost = 0

    def updates(self) -> Iterator[obsdk.Update]:
        seen_any = False
        while self._jobs or not (seen_any and all(log.ended for log in self._parser.logs)):
            reached = self._read_a_block_of_each_file()
            seen_any |= bool(self._jobs)
            all_ended = not reached and all(log.ended for log in self._parser.logs)
            newest = min(reached, default=max((log.last_ns or 0 for log in self._parser.logs), default=0))
            for id, job in list(self._jobs.items()):
                if (lost := self._parser.lost + self._parser.damaged) > self._lost:
                    job.gaps.append(("records_lost", lost - self._lost, f"{self._source.name}: lacks records"))
                    self._lost = lost
                # The TaskManagers' last readings are in other files, which are flushed every second.
                if ended := all_ended or self._ends.get(id, 2**62) < newest - 3000 * MS:
                    del self._jobs[id]
                    self._ends.pop(id, None)
                yield job.update(read_up_to=min(reached, default=2**62), ended=ended)
            if not reached:
                yield _NOTHING

    def _read_a_block_of_each_file(self) -> list[int]:
        """Gives the time that each file with new lines has been read to. A process's parts are read in order."""
        reached: dict[str, int] = {}
        for file in self._source.files():
            process = re.sub(r"[.-]\d+$", "", file.stem) if file.suffix == ".jsonl" else None
            if process and process not in reached and (lines := self._source.lines(file)):
                records = self._parser.feed(b"\n".join([*lines, b""]))
                reached[process] = records[-1][1].time_ns if records else 2**62
                for _, record in records:
                    try:
                        self._take(record)
                    except (*_UNREADABLE, ValueError):
                        self._parser.damaged += 1
        return list(reached.values())

    def _job(self, id: str) -> _Job:
        return self._jobs.get(id) or self._jobs.setdefault(id, _Job(id))

    def _take(self, record: obsdk.LogRecord) -> None:
        if record.event == "flink.task":
            reading = msgspec.json.decode(record.json, type=_events.Reading)
            job = self._job(reading.job)
            _, vertex, subtask, _ = reading.attempt.split("_")
            if reading.attempt not in job.totals and reading.busy is not None:
                began = record.time_ns - (reading.busy + reading.idle + reading.backpressured) * MS
                # Far back, it is one that had fallen silent, or whose first readings were rotated away.
                if began > record.time_ns - _SILENCE_NS:
                    job.totals[reading.attempt] = _Totals(began, 0, 0, 0)
            totals = _Totals(record.time_ns, reading.busy, reading.idle, reading.backpressured)
            job.reading(reading.attempt, job.name(vertex, reading.name), subtask, totals)
            if reading.last:
                del job.totals[reading.attempt]
        elif record.event == "flink.plan":
            plan = msgspec.json.decode(record.json, type=_events.Plan)
            self._job(plan.job).plan(plan.vertices, plan.plan)
        elif record.event == "flink.checkpoint":
            done = msgspec.json.decode(record.json, type=_events._Checkpoint)
            self._job(done.job).checkpoint(done.checkpoint)
        elif (end := _JOB_ENDED.search(record.message)) and end[1] in self._jobs:
            self._ends[end[1]] = record.time_ns
