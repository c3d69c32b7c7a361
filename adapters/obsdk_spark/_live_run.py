"""A running application's events as tasks and micro-batches, for `watch`."""

from collections.abc import Iterator
from typing import TypeVar

import obsdk
from obsdk_spark._events import schema
from obsdk_spark._events.decoding import Decoder
from obsdk_spark._events.schema import MS
from obsdk_spark._events.stages import Stage, scope_name
from obsdk_spark._events.streams import parse_time

# The listener bus keeps the order in which events were posted, which is nearly that of their times.
_DISORDER_NS = 200 * MS
# A micro-batch's start is told only at its end. Wait this long for that before giving out its tasks.
_BATCH_PATIENCE_NS = 10_000 * MS
_REMEMBERED = 5000

_Key = TypeVar("_Key")
_Value = TypeVar("_Value")


class LiveRun:
    """What must be remembered of one driver's events, which is little and bounded."""

    def __init__(self, name: str) -> None:
        self.ended = False
        self.gaps: list[tuple[str, int, str]] = []
        self._id: str | None = None
        self._name = name
        self.decoder = Decoder(lambda code, message, _: self.gaps.append((code, 1, message)))
        self.decoder.begin(name)
        self._speculates = False
        self._batch_of_stage: dict[int, str] = {}
        self._steps: dict[str, int] = {}
        self._operators: dict[int, str] = {}
        self._running: dict[int, tuple[int, obsdk.TaskRun]] = {}
        self._abandoned: dict[int, None] = {}
        self._newest = self._complete = 0
        self._streaming = False
        self._batch_seen_ns: int | None = None

    def read(self, lines: list[bytes]) -> obsdk.Update:
        tasks: list[obsdk.TaskRun] = []
        episodes: list[obsdk.Episode] = []
        for event in self.decoder.decode(lines):
            if isinstance(event, schema.TaskStart | schema.TaskEnd):
                tasks += self._task(event)
            elif isinstance(event, schema.StreamProgress):
                episodes += self._batch(event.progress)
            else:
                tasks += self._other(event)
        if not self._streaming or (self._batch_seen_ns and self._newest - self._batch_seen_ns > _BATCH_PATIENCE_NS):
            self._complete = max(self._complete, self._newest - (0 if self.ended else _DISORDER_NS))
        if self._id is None and not (tasks or episodes or self.ended):
            return obsdk.Update(application="")
        self._id, gaps, self.gaps = self._id or self._name, self.gaps, []
        return obsdk.Update(
            application=self._id,
            tasks=tasks,
            episodes=episodes,
            gaps=gaps,
            complete_ns=self._complete,
            ended=self.ended,
        )

    def _saw(self, ms: int | None) -> None:
        self._newest = max(self._newest, (ms or 0) * MS)

    def _other(self, event: schema.Event) -> Iterator[obsdk.TaskRun]:
        if isinstance(event, schema.ApplicationStart):
            self._id = self._id or "_".join(filter(None, (event.app_id, event.app_attempt_id))) or None
        elif isinstance(event, schema.JobStart):
            self._job(event)
        elif isinstance(event, schema.JobEnd):
            self._saw(event.completion_time)
        elif isinstance(event, schema.StageSubmitted):
            _remember(self._operators, event.stage_info.stage_id, obsdk.redact(self._operator(event.stage_info)))
        elif isinstance(event, schema.StageCompleted):
            yield from self._abandon(event.stage_info)
        elif isinstance(event, schema.StreamEnd):
            self._streaming = False
        elif isinstance(event, schema.ApplicationEnd):
            self._saw(event.timestamp)
            self.ended, self._streaming = True, False

    def _job(self, event: schema.JobStart) -> None:
        self._saw(event.submission_time)
        properties = event.properties or {}
        if (batch := properties.get("streaming.sql.batchId")) is not None:
            self._streaming, self._batch_seen_ns = True, self._batch_seen_ns or self._newest
            for stage in event.stage_ids:
                _remember(self._batch_of_stage, stage, f"{properties.get('spark.jobGroup.id')} {batch}")

    def _operator(self, info: schema.StageInfo) -> str:
        """A stage of a stream is named by its place in the micro-batch, which stays as its id changes."""
        scopes = (scope_name(rdd.scope) for rdd in sorted(info.rdd_info, key=lambda rdd: rdd.rdd_id))
        name = Stage(info.stage_id, 0, call_site=info.stage_name, scopes=list(dict.fromkeys(filter(None, scopes)))).name
        if info.stage_attempt_id and info.stage_id in self._operators:
            return self._operators[info.stage_id]
        if (batch := self._batch_of_stage.get(info.stage_id)) is None:
            return f"stage {info.stage_id}: {name}"
        _remember(self._steps, batch, self._steps.get(batch, 0) + 1)
        return f"step {self._steps[batch]}: {name}"

    def _task(self, event: schema.TaskStart | schema.TaskEnd) -> Iterator[obsdk.TaskRun]:
        info = event.task_info
        if info.launch_time <= 0 or (
            isinstance(event, schema.TaskEnd) and event.task_end_reason.reason == "Resubmitted"
        ):
            return
        self._saw(max(info.launch_time, info.finish_time if isinstance(event, schema.TaskEnd) else 0))
        operator = self._operators.get(event.stage_id, f"stage {event.stage_id}")
        identity = (str(info.task_id), f"executor:{info.executor_id}", operator, info.launch_time * MS)
        if isinstance(event, schema.TaskStart):
            task = obsdk.TaskRun(*identity)
            self._speculates |= info.speculative
            self._running[info.task_id] = (event.stage_id, task)
            yield task
            return
        self._running.pop(info.task_id, None)
        if info.task_id in self._abandoned:
            return
        end, phases = max(info.finish_time, info.launch_time), {}
        if m := event.task_metrics:
            # The logged finish can come after the slot's next launch; the executor's own figures cannot.
            own = m.executor_deserialize_time + m.executor_run_time + m.result_serialization_time
            end = min(end, info.launch_time + own) if own else end
            phases = {
                "serialization": m.executor_deserialize_time,
                "shuffle_wait": m.shuffle_read_metrics.fetch_wait_time,
                "gc": m.jvm_gc_time,
            }
        yield obsdk.TaskRun(*identity, end * MS, tuple((name, ms * MS) for name, ms in phases.items() if ms > 0))

    def _abandon(self, info: schema.StageInfo) -> Iterator[obsdk.TaskRun]:
        """End a finished stage's open tasks: a speculative loser, or one whose end was lost and would run for ever."""
        self._saw(info.completion_time)
        for id, (stage, task) in list(self._running.items()):
            if stage == info.stage_id:
                del self._running[id]
                _remember(self._abandoned, id, None)
                if not (self._speculates or info.failure_reason):
                    self.gaps.append(
                        ("events_missing", 1, f"{self._name}: task {id} has no end, so its stage's is used")
                    )
                yield obsdk.TaskRun(task.id, task.process, task.operator, task.start_ns, self._newest)

    def _batch(self, progress: schema.Progress) -> Iterator[obsdk.Episode]:
        start, length = parse_time(progress.timestamp), progress.duration_ms.get("triggerExecution")
        if start is not None and length is not None and "addBatch" in progress.duration_ms:
            end = start + length * MS
            self._streaming, self._batch_seen_ns, self._complete = True, None, max(self._complete, end)
            yield obsdk.Episode("micro-batch", f"{progress.name or 'stream'} batch {progress.batch_id}", start, end)


def _remember(known: dict[_Key, _Value], key: _Key, value: _Value) -> None:
    known[key] = value
    if len(known) > _REMEMBERED:
        del known[next(iter(known))]
