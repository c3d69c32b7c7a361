"""Jobs from the logs of JobManagers and TaskManagers, whether text or captured."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

import obsdk
from obsdk_flink.read import processes, rates, streams, tables
from obsdk_flink.read.executions import Execution, LoggedJob, add_failures, all_overlap, report_uncaptured
from obsdk_flink.read.job import MS, no_busy_time
from obsdk_flink.read.journal import Journal, News

_NEW_NS = 30_000 * MS
_NOTICED_NS = 10_000 * MS
_REMEMBERED_NS = 300_000 * MS
_NO_BUSY_TIME = "job {} is scheduled as a stream, and text has no busy times; watch its URL or a capture"


class Logs(obsdk.LogReader):
    """Every record goes to one journal. `analyze` writes its jobs at the end, and `watch` its news after each piece."""

    def __init__(self, loader: obsdk.Loader) -> None:
        super().__init__(loader)
        self._journal = Journal()
        self._captures: dict[obsdk.ProcessLog, obsdk.ProcessLog] = {}
        """By the text log of the same process."""

    def read(self, logs: Sequence[obsdk.ProcessLog]) -> None:
        logs = sorted(logs, key=lambda log: log.kind == "capture")  # So that a capture's finer times win.
        if len(logs) > 1:
            self._captures = processes.relate(logs)
        super().read(logs)

    def feed(self, log: obsdk.ProcessLog, records: Sequence[obsdk.LogRecord]) -> None:
        news = self._journal.read(log, records)
        if self.loader.watching and records:
            self._pass_on(log, news)
            self._journal.forget(records[-1].time_ns - _REMEMBERED_NS, {app.id for app in self.loader.applications})

    def close(self, log: obsdk.ProcessLog) -> None:
        if self.loader.watching:
            self._journal.processes.pop(log, None)

    def _app(self, job: LoggedJob) -> obsdk.Application:
        return self.loader.application("flink", job.id)

    def _pass_on(self, log: obsdk.ProcessLog, news: News) -> None:
        if log.kind == "text":
            self._pass_on_tasks(log, news)
        else:
            self._pass_on_rates(news)
        ends = {job.id: job.end_ns for job in news.ended}
        for app in (app for app in self.loader.applications if app.id in ends):
            app.ended, app.end_ns = True, ends[app.id]

    def _pass_on_rates(self, news: News) -> None:
        measured = [(each, each.job) for each in news.executions if each.job and each.has_new_totals]
        for execution, job in measured:
            execution.settle(job)
            app, attempt, series = self._app(job), execution.attempt, execution.attempt.series
            if not execution.is_announced:
                # Far back, it is one that had fallen silent, or whose first readings were rotated away.
                if (start := attempt.start_of(series[0])).time_ns > series[0].time_ns - _NEW_NS:
                    series.insert(0, start)
                if series[-1].busy is None:
                    app.add_gap(*no_busy_time(execution.name))
            rates.announce(app, job, attempt, series)
            if execution.has_last_totals:
                app.add("span", id=attempt.span_id, end_ns=series[-1].time_ns)
            attempt.series, execution.is_announced = series[-1:], True
        for job in dict.fromkeys([*news.planned, *(job for _, job in measured)]):
            rates.announce_graph(self._app(job), job)
            streams.add_graph(self._app(job), job)
        for job, number in news.checkpoints:
            tables.add_checkpoint(self._app(job), job, number)

    def _pass_on_tasks(self, log: obsdk.ProcessLog, news: News) -> None:
        """Text has no busy times, so a batch job's tasks stand in for them, as the JobManager timed them."""
        for job in news.begun:
            app = self._app(job)
            if job.streaming is not False:
                self.loader.warn(_NO_BUSY_TIME.format(app.id), "no_work")
        for each in (each for each in news.executions if each.master_log is log and "DEPLOYING" in each.master):
            if each.job and each.job.streaming is False and each.attempt.worker:
                app, stage = self._app(each.job), f"stage:{each.attempt.vertex}"
                app.add("span", id=stage, kind="stage", name=each.name)
                place = {"parent_id": stage, "process_id": f"taskmanager:{each.attempt.worker}"}
                times = {"start_ns": each.master["DEPLOYING"].time_ns, "end_ns": each.master_end_ns}
                app.add("span", id=each.attempt.span_id, kind="task", **place, **times)

    def finish(self) -> None:
        jobs, executions = self._journal.jobs, defaultdict(list)
        for id, execution in self._journal.executions.items():
            # A log that starts in mid-run never ties a graph to its job, but most clusters run only one.
            if job_id := self._journal.job_of.get(id[:32]) or (len(jobs) == 1 and next(iter(jobs))):
                executions[job_id].append(execution)
            elif log := execution.master_log or execution.worker_log:
                log.add_gap("job_unknown", "names tasks, but not their job", "add the log from the job's submission on")
        for job in jobs.values():
            self._write(self._app(job), job, executions[job.id])

    def _write(self, app: obsdk.Application, job: LoggedJob, executions: list[Execution]) -> None:
        for execution in executions:
            execution.settle(job)
            if execution.was_deployed:
                execution.enlist(job)
            if series := (attempt := execution.attempt).series:
                rates.add_intervals(app, attempt, [attempt.start_of(series[0]), *series])
                if attempt.running_ns and series[-1].busy is None:
                    job.add_gap(*no_busy_time(execution.name))
        add_failures(job, executions)
        if job.streaming is None and (job.checkpoints or job.attempts):
            job.streaming = bool(job.checkpoints) or all_overlap(job.attempts)
        workers = {each.worker_log: each.attempt.worker for each in executions if each.worker_log}
        masters = [log for log in job.masters if self._captures.get(log) not in job.masters]
        for log in (*workers, *masters):
            self._attach(app, job, log, "taskmanager" if log in workers else "jobmanager")
        # Only the JobManager tells of restarts, at INFO, as it does of the submission.
        job.shows_restarts = job.start_ns is not None or None
        if masters and not any("INFO" in log.levels for log in masters):
            message = "the JobManager's log has only warnings, so completed checkpoints and restarts are unknown"
            job.add_gap("warnings_only", message, "log at INFO, or add the job's archive")
        if masters and not app.ended and job.state != "SUSPENDED":
            # A job that waits logs nothing, and is there for as long as its JobManager is.
            app.end_ns = max(log.last_ns or 0 for log in masters) or None
        if any(log.kind == "capture" for log in (*workers, *masters)):
            report_uncaptured(job, executions)
        tables.write(app, job, {worker: log.attach(app) for log, worker in workers.items() if worker})
        self._add_deaths(app, job, workers)
        for each in executions:
            if each.worker_log and each.job:
                app.add("span", id=each.attempt.span_id, process_id=each.worker_log.attach(app))
                if (start := each.worker.get("DEPLOYING")) and start.thread:
                    each.worker_log.bind(app, each.attempt.span_id, start, each.worker.get("freed"))

    def _attach(self, app: obsdk.Application, job: LoggedJob, log: obsdk.ProcessLog, role: str) -> None:
        """With the text logs of the same process, which alone have its settings."""
        process_id = log.attach(app, role=role)
        texts = [text for text, capture in self._captures.items() if capture is log]
        for process in (self._journal.processes[each] for each in (log, *texts)):
            job.version, job.settings = job.version or process.version, process.settings | job.settings
        for text in texts:
            text.secondary = True
            text.attach(app, process_id)

    def _add_deaths(self, app: obsdk.Application, job: LoggedJob, workers: Iterable[obsdk.ProcessLog]) -> None:
        named = app.rows("process", "name", "id", role=["taskmanager"])
        deaths = [(id, self._journal.deaths.get(name)) for name, id in named]
        # Its own last words come last, as they say more than its container's exit code.
        deaths += [(log.attach(app), self._journal.processes[log].death) for log in workers]
        for id, death in deaths:
            if death and death[0] <= (job.end_ns or death[0]) + _NOTICED_NS:
                app.add("process", id=id, lost=True, end_ns=death[0], end_reason=death[1])
