"""A run under `watch`: its rows are given after every piece, and whatever has ended is let go."""

from collections import defaultdict

import obsdk
from obsdk_spark.read.events import schema
from obsdk_spark.read.events.run import Run
from obsdk_spark.read.events.schema import MS
from obsdk_spark.read.events.stages import Job
from obsdk_spark.read.events.streams import write_batch

# The listener bus keeps the order in which events were posted, which is nearly that of their times.
_DISORDER_NS = 200 * MS
# A micro-batch's start is told only at its end. Wait this long for that before giving out its tasks.
_BATCH_PATIENCE_NS = 10_000 * MS
_AS_STORED = (
    *(schema.TaskStart, schema.ApplicationStart, schema.ApplicationEnd, schema.EnvironmentUpdate, schema.StreamIdle),
    *(schema.ExecutorAdded, schema.ExecutorRemoved, schema.ResourceProfileAdded),
)


class WatchedRun(Run):
    def __init__(self, loader: obsdk.Loader, fallback_id: str) -> None:
        super().__init__(loader, fallback_id)
        self.handlers = defaultdict(lambda: lambda _: None, {kind: self.handlers[kind] for kind in _AS_STORED})
        self.handlers |= {
            schema.TaskEnd: self._task_end,
            schema.StageSubmitted: self._stage_submitted,
            schema.StageCompleted: self._stage_completed,
            schema.JobStart: self._job_start,
            schema.JobEnd: self._job_end,
            schema.StreamProgress: self._progress,
            schema.StreamEnd: self._stream_end,
            schema.WarmUp: self._executors.warmed,
        }
        self._steps: dict[str | None, tuple[str, int]] = {}
        """For each stream, its latest batch and how many stages that has had."""
        self._abandoned: set[int] = set()
        self._newest_ms = self._complete_ns = 0
        self._streaming = self._speculates = self._told_end = self._told_settings = False
        self._batch_seen_ms: int | None = None

    def flush(self) -> None:
        if self._told_end or not (self._app or self.start or self._newest_ms or self._tasks.running):
            return
        app = self._application()
        if not self._told_settings:
            app.add_settings(self._settings)  # So that their credentials are hidden in the names of stages.
            self._told_settings = True
        self._saw(
            self.end.timestamp if self.end else None,
            *(each.task_info.launch_time for each in self._tasks.running.values()),
        )
        self._tasks.flush(unfinished=True)
        self._tasks.forget()
        self._executors.forget()
        self._readings.flush(app)
        self._give_losses(app)
        overdue = self._batch_seen_ms and (self._newest_ms - self._batch_seen_ms) * MS > _BATCH_PATIENCE_NS
        if self.end or overdue or not self._streaming:
            self._complete_ns = max(self._complete_ns, self._newest_ms * MS - (0 if self.end else _DISORDER_NS))
        app.complete_ns = self._complete_ns
        if self.end:
            app.end_ns, app.ended, self._told_end = self._newest_ms * MS, True, True

    def _environment(self, event: schema.EnvironmentUpdate) -> None:
        super()._environment(event)
        self._told_settings = False

    def _saw(self, *times_ms: int | None) -> None:
        self._newest_ms = max(self._newest_ms, 0, *filter(None, times_ms))

    def _task_end(self, event: schema.TaskEnd) -> None:
        self._saw(event.task_info.finish_time)
        self._speculates |= event.task_info.speculative
        if event.task_info.task_id in self._abandoned:
            self._abandoned.remove(event.task_info.task_id)
        else:
            self._streams_task_end(event)

    def _job_start(self, event: schema.JobStart) -> None:
        self._saw(event.submission_time)
        self._stages.job_start(event)
        if "streaming.sql.batchId" in (event.properties or {}):
            self._streaming, self._batch_seen_ms = True, self._batch_seen_ms or self._newest_ms

    def _job_end(self, event: schema.JobEnd) -> None:
        self._saw(event.completion_time)
        self._stages.forget(event.job_id)

    def _stage_submitted(self, event: schema.StageSubmitted) -> None:
        """A stage of a stream is named by its place in the micro-batch, which stays as its id changes."""
        stage = self._stages.submitted(event)
        job = Job() if stage.job is None else self._stages.jobs[stage.job]
        stream, batch = job.properties.get("spark.jobGroup.id"), job.properties.get("streaming.sql.batchId")
        if earlier := next((each for each in job.stages if each.id == stage.id and each.operator_name), None):
            stage.operator_name = earlier.operator_name
        elif batch is None:
            stage.operator_name = f"stage {stage.id}: {stage.name}"
        else:
            last, steps = self._steps.get(stream, (batch, 0))
            self._steps[stream] = batch, (step := steps + 1 if last == batch else 1)
            stage.operator_name = f"step {step}: {stage.name}"
        self._application().add("span", id=stage.span_id, kind="stage", name=stage.operator_name)

    def _stage_completed(self, event: schema.StageCompleted) -> None:
        """End its open tasks: a speculative loser, or one whose end was lost and would run for ever."""
        info = event.stage_info
        self._saw(info.completion_time)
        self._readings.stage_completed(self._stages.properties_of(self._stages.completed(event)), info)
        running = [task for task in self._tasks.running.values() if task.stage_id == info.stage_id]
        for task in running:
            task.task_info.finish_time = self._newest_ms
            self._task_end(
                schema.TaskEnd(task.stage_id, task.task_info, schema.EndReason("TaskKilled"), task.stage_attempt_id)
            )
            self._abandoned.add(task.task_info.task_id)
        if running and not (self._speculates or info.failure_reason):
            message = f"task {running[0].task_info.task_id} has no end, so its stage's is used"
            self._application().add_gap("events_missing", message, count=len(running))

    def _stream_end(self, event: schema.StreamEnd) -> None:
        self._streaming = False
        self._readings.end(event.id)

    def _progress(self, event: schema.StreamProgress) -> None:
        self._readings.progress(event.progress)
        if event.progress.ran and (end_ns := write_batch(self._application(), event.progress)):
            self._streaming, self._batch_seen_ms, self._complete_ns = True, None, max(self._complete_ns, end_ns)
