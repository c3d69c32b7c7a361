"""A topology, its workers and their tasks, as logs and the hook tell of them."""

from dataclasses import dataclass, field
from typing import Annotated, NamedTuple

import msgspec

import obsdk

_Count = Annotated[int, msgspec.Meta(ge=0, lt=1 << 53)]
_Small = Annotated[int, msgspec.Meta(ge=0, lt=1 << 31)]


class WorkerEvent(msgspec.Struct, kw_only=True):
    """The event `storm.worker`, and what every event of the hook holds."""

    topology: str
    worker: str
    port: _Small | None = None


class TaskEvent(WorkerEvent, kw_only=True):
    task: _Small


class Input(NamedTuple):
    source: str
    stream: str
    encoded_grouping: str
    fields: list[str]

    @property
    def grouping(self) -> str:
        return "global" if self.encoded_grouping == "fields" and not self.fields else self.encoded_grouping


class Description(TaskEvent):
    """The event `storm.task`."""

    component: str
    spout: bool
    executor: _Small
    tasks: _Small
    inputs: list[Input]
    settings: dict[str, object]
    version: str | None = None


class Counts(TaskEvent):
    """The events `storm.counts` and `storm.task_end`: running totals, and the queue as it is."""

    emitted: _Count = 0
    executed: _Count = 0
    ticks: _Count = 0
    acked: _Count = 0
    failed: _Count = 0
    timed_out: _Count = 0
    guessed: _Count = 0
    timed: _Count = 0
    timed_ms: _Count = 0
    sampled: _Count = 0
    """How many readings have had Storm's own counts in place of the hook's."""
    looks: _Count = 0
    contended: _Count = 0
    """In how many of the `looks` at its thread that queued for a lock or a pool."""
    queued: _Count | None = None
    overflow: _Count | None = None
    queue_size: _Count | None = None
    pending_ms: int | None = None
    backpressure_ms: int | None = None


def span_id(task: int, worker: str) -> str:
    return f"task:{task}:{worker}"


@dataclass(eq=False)
class Task:
    """One life of a task: a new worker starts a new one."""

    number: int
    component: str
    executor: int
    """The first task of its executor."""
    start: int
    spout: bool | None = None
    ready: int | None = None
    end: int | None = None
    error: str | None = None
    on_thread: tuple[obsdk.ProcessLog, obsdk.LogRecord] | None = None
    description: Description | None = None
    total: Counts | None = None
    """Its latest reading."""


@dataclass(eq=False)
class Worker:
    """One life of a worker."""

    id: str
    start: int
    last_seen: int
    port: int | None = None
    ready: int | None = None
    stopped: int | None = None
    """When it began to shut down, which it also does after a crash."""
    died: int | None = None
    stack_trace: str | None = None
    reason: str | None = None
    """Why it died, if there is no exception to say so."""
    exit_code: int | None = None
    log: obsdk.ProcessLog | None = None
    tasks: dict[int, Task] = field(default_factory=dict)

    def die(self, time: int, reason: str | None = None, stack_trace: str | None = None) -> None:
        self.died = min(self.died or time, time)
        self.reason, self.stack_trace = self.reason or reason, self.stack_trace or stack_trace


@dataclass
class Topology:
    id: str
    activated: int | None = None
    killed: int | None = None
    workers: dict[str, Worker] = field(default_factory=dict)
    worker_logs: dict[obsdk.ProcessLog, Worker] = field(default_factory=dict)
    """Every log of a worker, as one can have both a capture and a text log."""
    daemon_logs: dict[obsdk.ProcessLog, None] = field(default_factory=dict)

    def worker(self, id: str, time: int) -> Worker:
        worker = self.workers.setdefault(id, Worker(id, time, time))
        worker.start = min(worker.start, time)
        return worker
