"""Follow a growing capture, as each task's busy and backpressured time."""

from collections.abc import Iterator

import msgspec

import obsdk
from obsdk_storm._readings import Meter
from obsdk_storm._topology import Counts, Description, Task, TaskEvent

_ACTIVITIES = {"busy": "processing", "backpressured": "backpressured"}


def follow(source: obsdk.LiveSource) -> Iterator[obsdk.Update] | None:
    ours = source.frameworks() - {"kafka"} == {"storm"}
    return source.follow_capture(lambda log: _Process().read) if ours else None


class _Process:
    """The running tasks of one JVM, by topology, and then by worker and number."""

    def __init__(self) -> None:
        self._meters: dict[str, dict[tuple[str, int], Meter]] = {}

    def read(self, record: obsdk.LogRecord) -> obsdk.Update | None:
        if record.event == "storm.task":
            return self._start(msgspec.json.decode(record.json, type=Description), record.time_ns)
        if record.event == "storm.thread":
            self._meter(msgspec.json.decode(record.json, type=TaskEvent)).task.ready = record.time_ns
        elif record.event in ("storm.counts", "storm.task_end"):
            return self._count(msgspec.json.decode(record.json, type=Counts), record)
        return None

    def _start(self, event: Description, time_ns: int) -> obsdk.Update:
        task = Task(event.task, event.component, event.executor, time_ns, event.spout)
        self._meters.setdefault(event.topology, {})[event.worker, event.task] = Meter(task)
        update = self._update(event.topology)
        update.links = [(obsdk.redact(source), obsdk.redact(event.component)) for source, *_ in event.inputs]
        return update

    def _meter(self, event: TaskEvent) -> Meter:
        if meter := self._meters.get(event.topology, {}).get((event.worker, event.task)):
            return meter
        raise ValueError("the task's description is lost")

    def _count(self, counts: Counts, record: obsdk.LogRecord) -> obsdk.Update:
        meter = self._meter(counts)
        reading, task = meter.read(record.time_ns, counts, counts), meter.task
        if record.event == "storm.task_end":
            del self._meters[counts.topology][counts.worker, counts.task]
        update = self._update(counts.topology)
        if reading is None:
            update.gaps = [("bad_event", 1, f"the counts of task {task.number} go backwards")]
            return update
        worker, times = f"{task.component}/{task.number}", (reading.start_ns, reading.end_ns)
        update.activities = [
            obsdk.Activity(_ACTIVITIES[name], worker, *times, task.component, share=share)
            for name, share in reading.shares()
        ]
        return update

    def _update(self, topology: str) -> obsdk.Update:
        complete = min((meter.time_ns for meter in self._meters[topology].values()), default=None)
        if complete is None:
            del self._meters[topology]
        return obsdk.Update(application=topology, complete_ns=complete)
