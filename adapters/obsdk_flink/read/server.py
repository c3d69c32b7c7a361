"""A JobManager or a history server, by its URL or the URL of one of its jobs."""

import time
from collections.abc import Iterator

import msgspec

import obsdk
from obsdk_flink.read import cluster, gauges, rates, streams, tables
from obsdk_flink.read import responses as rest
from obsdk_flink.read.client import Server
from obsdk_flink.read.history import History
from obsdk_flink.read.job import MS, TERMINAL_STATES, Attempt, Job, Totals, no_busy_time
from obsdk_flink.read.threads import Sampler
from obsdk_flink.scaler import Scaler

_POLL_TIMEOUT_S = 10
_PAUSES_S = (1, 2, 2, 2, 2, 2, 2)
"""Together, longer than the 10 s that a JobManager leaves between two collections of metrics by default."""
_STALE_NS = 15_000 * MS
# Flink adds an unfinished idle or blocked period to its totals every 5 s, and calls it busy until then. Readings
# that are 5 s apart lag alike, so that their difference is right.
_INTERVAL_NS = 4900 * MS
_APART_S = 10
"""Between the two readings that show a running stream's present."""


def reader_for(source: obsdk.Source, loader: obsdk.Loader) -> type[obsdk.SourceReader] | None:
    if not (server := Server(source)).version:
        return None
    if loader.watching and ((jobs := server.jobs() or {}) or server.wanted):
        # What has finished has only totals, which `watch` takes from a whole load.
        return Servers if any(job.state not in TERMINAL_STATES for job in jobs.values()) else None
    return Servers


class Servers(obsdk.SourceReader):
    """`analyze` asks once for each job's history. `watch` asks again and again for its running subtasks."""

    def __init__(self, loader: obsdk.Loader) -> None:
        super().__init__(loader)
        self._server: Server | None = None
        self._answered = False
        self._totals = rest.decoded((loader.position or "").encode(), dict[str, dict[str, Totals]]) or {}
        """By job and attempt. Saved, they let a restart spread what it missed over the time that it was away."""

    def feed(self, source: obsdk.Source, _: bytes) -> None:
        if not self.loader.watching:
            return _read_jobs(self.loader, Server(source))
        server = self._server = self._server if self._server and self._server.version else Server(source)
        server.fault = None
        if (jobs := server.jobs(_POLL_TIMEOUT_S)) is not None:
            self._totals = {id: self._totals.get(id, {}) for id in jobs if jobs[id].state not in TERMINAL_STATES}
            for app in self.loader.applications:
                app.ended = app.id not in self._totals
            for id in self._totals:
                history = History(lambda path: server.fetch(path, _POLL_TIMEOUT_S), id, server.name)
                self._poll(server, self.loader.application("flink", id), history)
            self.loader.position = msgspec.json.encode(self._totals).decode()
        elif self._answered:
            message = f"{server.name}: stopped answering ({server.fault}); still trying"
            self.loader.warn(obsdk.redact(message), "server_lost")
        self._answered = jobs is not None

    def _poll(self, server: Server, app: obsdk.Application, history: History) -> None:
        history.details()
        job, last = history.job, self._totals[app.id]
        now = job.seen_ns or time.time_ns()
        if last and now < min(totals.time_ns for totals in last.values()) + _INTERVAL_NS - 1000 * MS:
            return
        history.attempts(earlier=0)
        history.checkpoints()
        rates.announce_graph(app, job)
        tables.add_checkpoints(app, job)
        running = {attempt.id: attempt for attempt in job.running}
        answered = {attempt.vertex for attempt in job.attempts}
        for id in [id for id in last if id not in running and id.partition(".")[0] in answered]:
            app.add("span", id=f"task:{id}", end_ns=last.pop(id).time_ns)
        # A first answer is as old as the last request before it, and a start there would blur all the time since.
        fresh_ns = {id: last[id].time_ns + _INTERVAL_NS if id in last else now - _STALE_NS for id in running}
        times = {id: a.measured_ns or now for id, a in running.items() if a.trusted.idle is not None}
        if not any(time_ns >= fresh_ns[id] for id, time_ns in times.items()):
            return
        for attempt, totals in _totals(server, job):
            if attempt.id in times and totals.total_ms and totals.time_ns >= fresh_ns[attempt.id]:
                if totals.busy is None and attempt.id not in last:
                    app.add_gap(*no_busy_time(job.vertex(attempt.vertex).name))
                rates.announce(app, job, attempt, [last.get(attempt.id, totals), totals])
                last[attempt.id] = totals
        streams.add_graph(app, job)  # After the gauges, which count a source's partitions.


def _read_jobs(loader: obsdk.Loader, server: Server) -> None:
    if not server.version or (jobs := server.jobs()) is None:
        cause = server.fault or "the answer is no list of jobs"
        raise obsdk.InputError(f"{server.name}: Flink did not list its jobs ({cause}); check the server and any proxy")
    wanted = server.wanted
    if not jobs and not (wanted and server.fetch(f"/jobs/{wanted}")):
        which = f"no job {wanted}" if wanted else "no jobs"
        raise obsdk.InputError(f"{server.name}: the server knows {which}; one that ended may be on the history server")
    histories = [_settled(server, id, jobs.get(id)) for id in ([wanted] if wanted else jobs)]
    histories, machines = _measured_again(server, histories)
    if any(_has_restarted(history.job) for history in histories) and not server.fault:
        histories, machines = _measured_again(server, histories)
    for history in histories:
        job, id = history.finish(), history.job.id
        # A history server may be of another version than the cluster that ran the job.
        job.version = job.version or server.version
        app = loader.application("flink", id, run=job.start_ns)
        if server.fault:
            app.add_gap("server_lost", f"{server.name}: stopped answering ({server.fault})", "try again")
        if server.paged:
            message = f"{server.name}: answered in pages, which Flink does not do, and only the first were read"
            app.add_gap("paged_response", message, "give the server's own address, not a gateway's")
        if machines and _is_live(job):
            machines.describe(app, job)
        if job.streaming and job.state not in TERMINAL_STATES:
            app.scaler = Scaler(server, id)
        tables.write(app, job)


def _is_live(job: Job) -> bool:
    return bool(job.streaming) and any(attempt.series for attempt in job.running)


def _has_restarted(job: Job) -> bool:
    """Between its two readings, so that it has only one."""
    return _is_live(job) and any(attempt.number and len(attempt.series) < 2 for attempt in job.running)


def _settled(server: Server, id: str, listed: rest.JobDetails | None, after_ns: int = 0) -> History:
    """A JobManager answers with the metrics that it last collected, however old, and only then collects new ones."""
    history = History(server.fetch, id, server.name).start(listed)
    for asked, pause in enumerate(_PAUSES_S):
        job, running = history.job, history.job.running
        waiting = any(a.latest.records_in is None or _stale(job, a) for a in running)
        # A first answer that is seconds old, or of unknown age for lack of busy time, is about to be replaced.
        waiting |= not asked and any((a.measured_ns or 0) < (job.seen_ns or 1) - _INTERVAL_NS for a in running)
        if server.fault or not (waiting or any((a.measured_ns or after_ns) < after_ns for a in running)):
            break
        time.sleep(pause)
        history = History(server.fetch, id, server.name).start(listed)
    job = history.job
    for attempt in (attempt for attempt in job.running if _stale(job, attempt)):
        attempt.latest = Totals()
        message = f"{server.name}: did not refresh the metrics of running subtasks, so they are left out"
        job.add_gap("metrics_stale", message, "ask again, or lower metrics.fetcher.update-interval")
    for attempt, totals in _totals(server, job) if job.streaming else ():
        attempt.series = [totals]
    return history


def _measured_again(server: Server, first: list[History]) -> tuple[list[History], cluster.Machines | None]:
    """Totals since the start hide what a stream does now, and one reading of a backlog does not show its growth."""
    if not (live := [history.job for history in first if _is_live(history.job)]):
        return first, None
    machines, sampler = cluster.Machines(server, live), Sampler(server, live)
    measured = {job.id: max(a.series[-1].time_ns for a in job.attempts if a.series) for job in live}
    age_s = ((live[-1].seen_ns or 0) - measured[live[-1].id]) / 1e9
    sampler.sample_for(min(max(_APART_S - age_s, _APART_S / 3), _APART_S), machines.small_heaps)
    second = []
    for history in first:
        if (job := history.job).id in measured:
            again = _settled(server, job.id, None, measured[job.id] + _INTERVAL_NS)
            earlier = {attempt.id: attempt.series[-1:] for attempt in job.attempts}
            for attempt in again.job.attempts:
                attempt.series[:0] = earlier.get(attempt.id, ()) if attempt.series else ()
            sampler.add_to(again.job)
            history = history if server.fault else again
        second.append(history)
    machines.measure_again()
    return second, machines


def _totals(server: Server, job: Job) -> Iterator[tuple[Attempt, Totals]]:
    """Of each subtask that runs and was measured, with their time and its gauges."""
    now = job.seen_ns or time.time_ns()
    measured = [attempt for attempt in job.running if attempt.latest != Totals()]
    # Totals without busy time do not tell their age, but were collected with the others.
    collected = max((attempt.measured_ns for attempt in measured if attempt.measured_ns), default=now)
    by_vertex = {vertex: gauges.read(server, job, vertex) for vertex in {attempt.vertex for attempt in measured}}
    for attempt in measured:
        totals = attempt.latest._replace(time_ns=min(attempt.measured_ns or collected, now))
        yield attempt, gauges.added_to(totals, by_vertex[attempt.vertex].get(attempt.subtask, {}))


def _stale(job: Job, attempt: Attempt) -> bool:
    """Whether a running subtask's totals miss a tenth of its run or 15 s. Asking twice takes up to a third of that."""
    if not (job.seen_ns and attempt.measured_ns and attempt.running_ns):
        return False
    allowed_ns = min(max((job.seen_ns - attempt.running_ns) / 10, _STALE_NS / 3), _STALE_NS)
    return job.seen_ns - attempt.measured_ns > allowed_ns
