"""What the capture's Java side adds to the log: each task's totals, the graph, and checkpoints' phases."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Annotated, TypeVar

import msgspec

import obsdk
from obsdk_flink import _history
from obsdk_flink import _responses as rest
from obsdk_flink._job import MS, Attempt, Counters, Job
from obsdk_flink._tables import TIMES

T = TypeVar("T")
_JobId = Annotated[str, msgspec.Meta(pattern="^[0-9a-f]{32}$")]


class Reading(msgspec.Struct):
    job: _JobId
    attempt: str
    name: str
    idle: rest.Millis
    backpressured: rest.Millis
    records_in: rest.Count = msgspec.field(name="in")
    records_out: rest.Count = msgspec.field(name="out")
    busy: rest.Millis | None = None
    bytes_in: rest.Count | None = None
    bytes_out: rest.Count | None = None
    last: bool = False


class Plan(msgspec.Struct):
    job: _JobId
    plan: rest.Plan
    vertices: list[rest.VertexSummary] = []
    version: str | None = None
    checkpointing: rest.CheckpointConfig | None = None
    settings: dict[str, str] = {}


class EndedCheckpoint(msgspec.Struct):
    job: _JobId
    checkpoint: rest.CheckpointSummary


class _Acknowledgements(msgspec.Struct):
    job: _JobId
    id: rest.Count
    vertex: str
    subtasks: list[rest.SubtaskCheckpoint]


class _Fault(msgspec.Struct):
    what: str
    error: str


class Meters:
    def __init__(self, logs: Sequence[obsdk.ProcessLog], job: Callable[[str], Job]) -> None:
        self.job_of_graph: dict[str, str] = {}
        self._readings: dict[str, list[tuple[int, Reading]]] = defaultdict(list)
        for log in logs:
            for time, reading in _decoded(log, "flink.task", Reading):
                self._readings[reading.attempt].append((time, reading))
                self.job_of_graph[reading.attempt[:32]] = job(reading.job).id
            for _, plan in _decoded(log, "flink.plan", Plan):
                _add_plan(job(plan.job), plan)
            for _, ended in _decoded(log, "flink.checkpoint", EndedCheckpoint):
                job(ended.job).checkpoints[ended.checkpoint.id] = _history.checkpoint(ended.checkpoint)
            for _, acks in _decoded(log, "flink.acks", _Acknowledgements):
                parts = [_history.acknowledgement(acks.vertex, subtask) for subtask in acks.subtasks]
                job(acks.job).checkpoint(acks.id).acknowledgements += parts
            for _, fault in _decoded(log, "flink.fault", _Fault):
                message = f"this Flink would not give {fault.what} ({fault.error})"
                log.add_gap("metrics_unreadable", message, "add the job's archive or the JobManager's URL")

    def add_totals(self, id: str, attempt: Attempt, job: Job) -> None:
        if (readings := self._readings.get(id)) and (attempt.running_ns or readings[0][1].busy is not None):
            # The timer's reading can be written after the task's own last one.
            _, r = max(readings, key=lambda reading: (reading[1].last, reading[0]))
            attempt.counters = Counters(
                r.busy, r.idle, r.backpressured, r.records_in, r.records_out, r.bytes_in, r.bytes_out
            )
            if r.busy is None:
                job.lacks_busy_time(r.name)

    def add_intervals(self, app: obsdk.Application, attempts: Mapping[str, Attempt]) -> None:
        rows = (row for id, attempt in attempts.items() for row in self._intervals(id, attempt))
        app.extend("measure", ("subject_id", "name", "start_ns", "end_ns", "value", "unit"), rows)

    def _intervals(self, id: str, attempt: Attempt) -> Iterator[tuple[object, ...]]:
        before: tuple[int, Reading] | None = None
        for time, reading in self._readings.get(id, ()):
            totals = [getattr(reading, name) for name in TIMES]
            # The first reading covers the time since the task began to run, which its three parts add up to.
            start = before[0] if before else time - sum(totals) * MS if reading.busy is not None else attempt.running_ns
            for name, total in zip(TIMES, totals, strict=True):
                if total is not None and start is not None and 0 < start < time:
                    value = total - (getattr(before[1], name) or 0 if before else 0)
                    yield f"task:{attempt.id}", name, start, time, max(value, 0) * MS, "ns"
            before = time, reading
            if reading.last:
                break

    def report_missing(self, job: Job, has_master: bool) -> None:
        ran = [attempt for attempt in job.attempts if attempt.running_ns and attempt.state == "FINISHED"]
        if unmeasured := sum(attempt.counters.idle_ms is None for attempt in ran):
            message = "the TaskManagers of some tasks were not captured"
            job.add_gap("tasks_not_captured", message, "add every TaskManager's capture", unmeasured)
        if not has_master:
            job.add_gap(
                "master_not_captured", "the JobManager was not captured", "add its capture, or the job's archive"
            )


def _add_plan(job: Job, event: Plan) -> None:
    _history.add_plan(job, event.plan)
    job.version, job.settings = event.version, job.settings | event.settings
    for summary in event.vertices:
        vertex = job.vertex(summary.id)
        vertex.name = summary.name
        vertex.max_parallelism = summary.max_parallelism if (summary.max_parallelism or 0) > 0 else None
    if event.checkpointing:
        _history.add_checkpoint_config(job, event.checkpointing)


def _decoded(log: obsdk.ProcessLog, name: str, shape: type[T]) -> Iterator[tuple[int, T]]:
    for record in log.events(name):
        try:
            yield record.time_ns, msgspec.json.decode(record.json, type=shape)
        except (msgspec.DecodeError, UnicodeError) as error:
            log.add_gap("unreadable_event", f"a {name} event cannot be read ({error})", "update obsdk")
