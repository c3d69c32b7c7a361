"""Task attempts. These are nearly all of a log, so they go from events to columns with no object in between."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache

import obsdk
from obsdk_spark.read.events import failures
from obsdk_spark.read.events.schema import MS, EndReason, TaskEnd, TaskMetrics, TaskStart

_BATCH = 40_000
_HELD_EVENTS = 200
"""So few are still in the processor's cache when their columns are taken."""
_KILLED = ("TaskKilled", "TaskCommitDenied")
# Many tasks share these texts, and finding one costs less than making it.
_stage_id, _name, _process_id = (lru_cache(1 << 14)(form.format) for form in ("stage:{}.{}", "task {}", "executor:{}"))

Columns = dict[str, Iterable[object]]


class Tasks:
    """Turns task events into `span` and `task` rows."""

    def __init__(self, application: Callable[[], obsdk.Application]) -> None:
        self.ended_by_stage: Counter[str] = Counter()
        self.hosts: dict[str, str | None] = {}
        self.died_with_work: set[str] = set()
        self.peak_heap: dict[str, int] = {}
        self.running: dict[int, TaskStart] = {}
        self._application = application
        self._ended: list[TaskEnd] = []
        self._tables: dict[str, dict[str, list[object]]] = {"span": defaultdict(list), "task": defaultdict(list)}
        self._details: list[tuple[str, dict[str, object]]] = []

    def start(self, event: TaskStart) -> None:
        self.running[event.task_info.task_id] = event

    def end(self, event: TaskEnd) -> None:
        info, reason = event.task_info, event.task_end_reason.reason
        if reason != "Success":
            if reason in ("Resubmitted", "ExecutorLostFailure"):
                self.died_with_work.add(info.executor_id)
            if reason == "Resubmitted":  # It repeats an earlier success, whose output went with its executor.
                self._details.append(("task", {"span_id": f"task:{info.task_id}", "output_lost": True}))
                return
            self._details.append(("span", _failure(info.task_id, event.task_end_reason)))
        self.running.pop(info.task_id, None)
        if (executor := event.task_executor_metrics) and executor.heap > self.peak_heap.get(info.executor_id, 0):
            self.peak_heap[info.executor_id] = executor.heap
        if event.stage_attempt_id < 0:
            self._tabulate_ended()
            event.stage_attempt_id = self._last_attempt(event.stage_id)
        self._ended.append(event)
        if len(self._ended) >= _HELD_EVENTS:
            self._tabulate_ended()
            if len(self._tables["span"]["id"]) >= _BATCH:
                self.flush()

    def flush(self, *, unfinished: bool = False) -> None:
        self._tabulate_ended()
        if unfinished:
            running = list(self.running.values())
            stages = self._tabulate(running, [None] * len(running), [None] * len(running))
            self.ended_by_stage.update(dict.fromkeys(stages, 0))  # Only these tasks may tell of their stage.
        app = self._application()
        for table, columns in self._tables.items():
            app.extend_columns(table, columns)
            columns.clear()
        for table, row in self._details:
            app.add(table, **row)
        self._details = []

    def forget(self) -> None:
        """Let go of all but the running tasks."""
        for totals in (self.ended_by_stage, self.hosts, self.died_with_work, self.peak_heap):
            totals.clear()

    def _tabulate_ended(self) -> None:
        ended, self._ended = self._ended, []
        statuses = ["succeeded" if (why := e.task_end_reason.reason) == "Success" else _status(why) for e in ended]
        self.ended_by_stage.update(self._tabulate(ended, statuses, [event.task_metrics for event in ended]))

    def _tabulate(
        self, events: Sequence[TaskStart | TaskEnd], statuses: Sequence[str | None], metrics: list[TaskMetrics | None]
    ) -> list[str]:
        """Add to the columns, and give each task's stage."""
        infos = [event.task_info for event in events]
        keys = [str(info.task_id) for info in infos]
        ids = ["task:" + key for key in keys]
        partitions = [info.partition_id if info.partition_id >= 0 else info.index for info in infos]
        stages = [
            _stage_id(e.stage_id, e.stage_attempt_id if e.stage_attempt_id >= 0 else self._last_attempt(e.stage_id))
            for e in events
        ]
        self.hosts |= {info.executor_id: info.host for info in infos}
        span: Columns = {
            "id": ids,
            "parent_id": stages,
            "kind": ["task"] * len(ids),
            "name": map(_name, partitions),
            "key": keys,
            "attempt": [info.attempt for info in infos],
            "process_id": [_process_id(info.executor_id) for info in infos],
            "start_ns": [info.launch_time * MS if info.launch_time > 0 else None for info in infos],
            "end_ns": [
                (i.finish_time if i.finish_time > i.launch_time else i.launch_time) * MS
                if status and i.finish_time > 0
                else None
                for i, status in zip(infos, statuses, strict=True)
            ],
            "status": statuses,
        }
        task: Columns = {
            "span_id": ids,
            "partition": partitions,
            "speculative": [info.speculative for info in infos],
            "locality": [info.locality for info in infos],
            **_figures(metrics),
        }
        for table, more in zip(self._tables.values(), (span, task), strict=True):
            for name, values in more.items():
                table[name] += values
        return stages

    def _last_attempt(self, stage: int) -> int:
        """Older Sparks give the attempt as -1 for a task that is launched just as its stage is cancelled."""
        attempt = 0
        while f"stage:{stage}.{attempt + 1}" in self.ended_by_stage:
            attempt += 1
        return attempt


def _figures(metrics: list[TaskMetrics | None]) -> Columns:
    reads = [m and m.shuffle_read_metrics for m in metrics]
    writes = [m and m.shuffle_write_metrics for m in metrics]
    return {
        "run_ns": [m and m.executor_run_time * MS for m in metrics],
        "cpu_ns": [(m and m.executor_cpu_time) or None for m in metrics],  # It is 0 where Spark did not measure.
        "gc_ns": [m and m.jvm_gc_time * MS for m in metrics],
        "deserialize_ns": [m and m.executor_deserialize_time * MS for m in metrics],
        "serialize_ns": [m and m.result_serialization_time * MS for m in metrics],
        "shuffle_wait_ns": [read and read.fetch_wait_time * MS for read in reads],
        "shuffle_write_ns": [write and write.shuffle_write_time for write in writes],
        "input_bytes": [m and m.input_metrics.bytes_read for m in metrics],
        "input_rows": [m and m.input_metrics.records_read for m in metrics],
        "output_bytes": [m and m.output_metrics.bytes_written for m in metrics],
        "output_rows": [m and m.output_metrics.records_written for m in metrics],
        "shuffle_read_bytes": [read and read.local_bytes_read + read.remote_bytes_read for read in reads],
        "shuffle_read_rows": [read and read.total_records_read for read in reads],
        "shuffle_write_bytes": [write and write.shuffle_bytes_written for write in writes],
        "shuffle_write_rows": [write and write.shuffle_records_written for write in writes],
        "spill_memory_bytes": [m and m.memory_bytes_spilled for m in metrics],
        "spill_disk_bytes": [m and m.disk_bytes_spilled for m in metrics],
        "peak_memory_bytes": [m and m.peak_execution_memory for m in metrics],
    }


def _status(reason: str) -> str:
    return "killed" if reason in _KILLED else "failed"


def _failure(task: int, end: EndReason) -> dict[str, object]:
    if end.class_name:
        text = end.full_stack_trace or f"{end.class_name}: {end.description or ''}"
    else:
        text = ": ".join(filter(None, (end.reason, (end.message or end.loss_reason or end.kill_reason or "").strip())))
    row = failures.outcome(text) | {"status": _status(end.reason)}
    return {"id": f"task:{task}", "attributes": {"spark.task.end_reason": end.reason}, **row}
