"""One application's events: hand each to its collector, then settle who ran what and how it ended."""

import re
from collections.abc import Callable, Iterable
from typing import Any

import obsdk
from obsdk_spark.read.events import schema, submission
from obsdk_spark.read.events.captured_lines import CapturedLines
from obsdk_spark.read.events.executors import Executors
from obsdk_spark.read.events.queries import Queries
from obsdk_spark.read.events.rdds import RddOperators
from obsdk_spark.read.events.readings import Readings
from obsdk_spark.read.events.schema import ns
from obsdk_spark.read.events.stages import Stages
from obsdk_spark.read.events.streams import Streams
from obsdk_spark.read.events.tasks import Tasks
from obsdk_spark.read.events.warm_ups import write_warm_ups

_TRACEPARENT_SETTINGS = (
    "spark.obsdk.traceparent",
    "spark.traceparent",
    "spark.yarn.appMasterEnv.TRACEPARENT",
    "spark.kubernetes.driverEnv.TRACEPARENT",
    "spark.executorEnv.TRACEPARENT",
)
_SHELL = re.compile(r"Spark shell|PySparkShell|Databricks Shell|Zeppelin|livy-session|SparkSQL::|Thrift|Connect server")
_DROPPED = (
    "give the whole log; if the driver says that it dropped events, "
    "raise spark.scheduler.listenerbus.eventqueue.capacity"
)


class Run:
    def __init__(self, loader: obsdk.Loader, fallback_id: str) -> None:
        self.losses: dict[str, obsdk.Gap] = {}
        self.start: schema.ApplicationStart | None = None
        self.end: schema.ApplicationEnd | None = None
        self._loader, self._fallback_id = loader, fallback_id
        self._app: obsdk.Application | None = None
        self._version: str | None = None
        self._settings: dict[str, Any] = {}
        self._java_version: object = None
        self._command: object = None
        self._tasks, self._queries = Tasks(self._application), Queries(self._application)
        self._stages, self._streams, self._executors = Stages(), Streams(), Executors()
        self._stages.settings = self._settings
        self._readings = Readings(self._executors, self._settings)
        self._warm_ups: list[schema.WarmUp] = []
        self.handlers: dict[type[schema.Event], Callable[[Any], object]] = {
            schema.TaskStart: self._tasks.start,
            schema.TaskEnd: self._tasks.end,
            schema.StageSubmitted: self._stages.submitted,
            schema.StageCompleted: self._stage_completed,
            schema.StageExecutorMetrics: self._executor_metrics,
            schema.JobStart: self._stages.job_start,
            schema.JobEnd: self._stages.job_end,
            schema.LogStart: self._log_start,
            schema.DatabricksStart: self._log_start,
            schema.ApplicationStart: lambda event: setattr(self, "start", event),
            schema.ApplicationEnd: lambda event: setattr(self, "end", event),
            schema.EnvironmentUpdate: self._environment,
            schema.ExecutorAdded: self._executors.added,
            schema.ExecutorRemoved: self._executors.removed,
            schema.BlockManagerAdded: self._executors.block_manager_added,
            schema.ResourceProfileAdded: self._executors.profile_added,
            schema.QueryStart: self._queries.start,
            schema.QueryReplanned: self._queries.replanned,
            schema.QueryEnd: self._queries.end,
            schema.DriverMetrics: self._queries.driver_metrics,
            schema.QueryLines: self._lines,
            schema.RddLine: self._lines,
            schema.StreamProgress: self._progress,
            schema.StreamIdle: lambda event: self._readings.idle(event.run_id, event.timestamp),
            schema.StreamEnd: self._stream_end,
            schema.HostLoad: lambda event: setattr(self._readings, "host", event),
            schema.WarmUp: self._warm_up,
        }

    def take(self, events: Iterable[schema.Event]) -> None:
        for event in events:
            self.handlers[type(event)](event)

    def finish(self) -> obsdk.Application:
        app = self._application()
        self._tasks.flush(unfinished=True)
        self._give_losses(app)
        self._report_missing(app)
        self._write_work(app)
        self._executors.write(app, self._settings, self._tasks.hosts, self._tasks.died_with_work)
        write_warm_ups(app, self._warm_ups)
        for executor, heap in self._tasks.peak_heap.items():
            app.add("measure", subject_id=f"executor:{executor}", name="peak heap", value=heap, unit="bytes")
        self._describe(app)
        if not app.has("stream_reading"):  # A capture of the same run may have been read already.
            self._readings.write(app)
        self._judge(app)
        return app

    def _application(self) -> obsdk.Application:
        if self._app is None:
            start = self.start or schema.ApplicationStart(0)
            id = start.app_id or self._settings.get("spark.app.id") or self._fallback_id
            self._app = self._loader.application("spark", str(id), start.app_attempt_id, run=start.timestamp or None)
        return self._app

    def _log_start(self, event: schema.LogStart | schema.DatabricksStart) -> None:
        self._version = event.spark_version or self._version

    def _environment(self, event: schema.EnvironmentUpdate) -> None:
        self._settings.update(event.spark_properties)
        self._java_version = event.jvm_information.get("Java Version")
        self._command = event.system_properties.get("sun.java.command")

    def _lines(self, event: schema.QueryLines | schema.RddLine) -> None:
        CapturedLines.of(self._application()).add(event)

    def _stage_completed(self, event: schema.StageCompleted) -> None:
        stage = self._stages.completed(event)
        self._queries.stage_completed(self._stages.execution_of(stage), stage, event.stage_info.accumulables)
        self._readings.stage_completed(self._stages.properties_of(stage), event.stage_info)

    def _progress(self, event: schema.StreamProgress) -> None:
        self._streams.progress(event)
        self._readings.progress(event.progress)
        self.handlers[schema.TaskEnd] = self._streams_task_end  # A batch job's tasks are spared this.

    def _streams_task_end(self, event: schema.TaskEnd) -> None:
        self._tasks.end(event)
        self._readings.task_ended(event)

    def _stream_end(self, event: schema.StreamEnd) -> None:
        self._streams.end(event)
        self._readings.end(event.id)

    def _warm_up(self, event: schema.WarmUp) -> None:
        self._warm_ups.append(event)
        self._executors.warmed(event)

    def _executor_metrics(self, event: schema.StageExecutorMetrics) -> None:
        if event.executor_metrics.heap > self._tasks.peak_heap.get(event.executor_id, 0):
            self._tasks.peak_heap[event.executor_id] = event.executor_metrics.heap

    def _give_losses(self, app: obsdk.Application) -> None:
        for gap in self.losses.values():
            app.add_gap(gap.code, gap.message, gap.remedy, gap.count)
        self.losses.clear()

    def _report_missing(self, app: obsdk.Application) -> None:
        if not self.start and app.start_ns is None:
            app.add_gap("start_missing", "the log has no application start", "times begin at its first event")
        stages, ended = self._stages, self._tasks.ended_by_stage
        missing = [f"the start of job {id}" for id, job in stages.jobs.items() if not job.started]
        for span_id in ended.keys() - stages.stages.keys():
            stages.adopt(span_id)
            missing.append(f"the start and end of stage {span_id.removeprefix('stage:')}")
        for stage in stages.stages.values():
            job = None if stage.job is None else stages.jobs[stage.job]
            if job is None:
                missing.append(f"the job of stage {stage.id}")
            elif job.outcome.get("status") == "succeeded" and not stage.outcome and stage is job.stages[-1]:
                missing.append(f"the end of stage {stage.id}")
            absent = (stage.planned_tasks or 0) - ended.get(stage.span_id, 0)
            # A later attempt can be finished by an earlier one's tasks.
            if absent > 0 and stage.outcome.get("status") == "succeeded" and not stage.attempt:
                message = f"stage {stage.id} succeeded, but the log lacks the ends of some of its tasks"
                app.add_gap("tasks_missing", message, _DROPPED, absent)
        if missing:
            app.add_gap("events_missing", f"events are missing, such as {missing[0]}", _DROPPED, len(missing))

    def _write_work(self, app: obsdk.Application) -> None:
        queries, batch_of = self._queries.queries, self._streams.batch_of
        batches = {id: batch for id, q in queries.items() if (batch := batch_of(q.description, q.start_ns))}
        parents: dict[int, str] = {}
        for id, job in self._stages.jobs.items():
            batch = batch_of(job.properties.get("spark.job.description"), job.start_ns, job)
            if job.execution is not None and (query := queries.get(job.execution)):
                parents[id] = f"query:{job.execution}"
                if batch:
                    batches.setdefault(job.execution, batch)
                if query.end_ns and not query.outcome.get("error") and job.outcome.get("status") == "failed":
                    query.outcome = query.outcome or job.outcome
            elif batch:
                parents[id] = batch
        self._queries.write(app, batches)
        # Which operators of its query a stage runs is known only once it has ended, and RDDs must not stand in before.
        known = [s for s in self._stages.stages.values() if s.outcome or self._stages.execution_of(s) is None]
        RddOperators().write(app, known)
        self._streams.write(app)
        self._stages.write(app, parents)
        if any(stage.start_ns is None for stage in self._stages.stages.values()):
            app.sql(
                """update span set start_ns = first_launch
                   from (select parent_id as stage, min(start_ns) as first_launch from span where kind = 'task'
                       group by 1)
                   where id = stage and start_ns is null"""
            )

    def _describe(self, app: obsdk.Application) -> None:
        app.version = self._version or app.version
        app.name = (self.start and self.start.app_name) or self._settings.get("spark.app.name") or app.name
        app.interactive = bool(_SHELL.search(app.name or ""))
        app.add_settings(self._settings | {"java.version": self._java_version})
        app.traceparent = next(filter(None, map(self._settings.get, _TRACEPARENT_SETTINGS)), app.traceparent)
        if self.start:
            app.start_ns = ns(self.start.timestamp)
            submitted = submission.attributes(self._command, self._settings)
            app.add("span", id=app.ROOT, attributes={"user.name": self.start.user, **submitted})
        if self.end:
            app.end_ns, app.ended = ns(self.end.timestamp), True

    def _judge(self, app: obsdk.Application) -> None:
        """Spark records no outcome, so a run has failed if its last work did, or if its exit code says so.

        One that stopped before or during its work may have been killed, or have thrown, so its outcome is unknown.
        """
        work: list[Any] = [*self._stages.jobs.values(), *self._queries.queries.values()]
        last_success = max((w.start_ns or 0 for w in work if w.outcome.get("status") == "succeeded"), default=0)
        fatal = [w for w in work if w.outcome.get("status") == "failed" and (w.end_ns or last_success) >= last_success]
        exit_code = self.end and self.end.exit_code
        error = self._streams.failure or (fatal[0].outcome["error"] if fatal else None)
        # The driver's text log, which is read first, may have shown an exception that no event does.
        app.error = error or app.error or (f"the driver exited with code {exit_code}" if exit_code else None)
        cut_off = any(
            (job.start_ns or 0) > last_success and (not job.outcome or "shut down" in (job.outcome.get("error") or ""))
            for job in self._stages.jobs.values()
        )
        if self.end:
            finished = any(w.outcome.get("status") == "succeeded" for w in work) and not cut_off
            app.status = "failed" if app.error else "succeeded" if finished else None
