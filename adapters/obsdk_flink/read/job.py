"""What one source knows about one job, in Flink's terms. Times are epoch nanoseconds; None is unknown."""

import html
import re
from dataclasses import dataclass, field
from typing import NamedTuple

import obsdk
from obsdk_flink.read import responses as rest

MS = 1_000_000
TERMINAL_STATES = ("FINISHED", "FAILED", "CANCELED")


@dataclass
class Vertex:
    name: str | None = None
    parallelism: int | None = None
    max_parallelism: int | None = None
    operators: list[str] = field(default_factory=list)
    inputs: list[rest.PlanInput] | None = None
    partitions: int | None = None
    """A Kafka source's."""
    sharing_group: str | None = None
    room: int | None = None
    """The most subtasks that the cluster has slots for."""
    computing: float | None = None
    contended: float | None = None
    """The parts of its busy time in which its threads ran, and queued for a lock or a pool."""


@dataclass
class Counters:
    """A subtask's totals since it began to run."""

    busy_ms: float | None = None
    idle_ms: float | None = None
    backpressured_ms: float | None = None
    records_in: int | None = None
    records_out: int | None = None
    bytes_in: int | None = None
    bytes_out: int | None = None


class Totals(NamedTuple):
    """A subtask's milliseconds and records up to a time, and its gauges then."""

    time_ns: int
    busy: float | None
    idle: float | None
    backpressured: float | None
    records_in: float | None = None
    records_out: float | None = None
    read: float | None = None
    """What a source has read from outside."""
    pending: float | None = None
    watermark: float | None = None
    fetches: float | None = None
    """A Kafka source's, which learns of its backlog only with each."""

    @classmethod
    def of(cls, time_ns: int, c: Counters) -> "Totals":
        return cls(time_ns, c.busy_ms, c.idle_ms, c.backpressured_ms, c.records_in, c.records_out)


@dataclass
class Attempt:
    vertex: str
    subtask: int
    number: int
    state: str = "CREATED"
    worker: str | None = None
    host: str | None = None
    deployed_ns: int | None = None
    initializing_ns: int | None = None
    running_ns: int | None = None
    end_ns: int | None = None
    measured_ns: int | None = None
    """When a server's copy of its counters was taken."""
    speculative: bool | None = None
    stack_trace: str | None = None
    counters: Counters = field(default_factory=Counters)
    raw_counters: Counters | None = None
    """A server's, with the times that are too early to trust by themselves."""
    totals: list[Totals] = field(default_factory=list)
    parallelism: int | None = None
    """Its vertex's at the time, where that may since have changed."""

    @property
    def id(self) -> str:
        return f"{self.vertex}.{self.subtask}.{self.number}"


@dataclass
class Checkpoint:
    start_ns: int | None = None
    end_ns: int | None = None
    completed: bool | None = None
    failure: str | None = None
    savepoint: bool | None = None
    state_bytes: int | None = None
    parts: list[tuple[str, rest.SubtaskCheckpoint]] = field(default_factory=list)
    """Each subtask's, after its vertex."""
    stack_trace: str | None = None


@dataclass
class Failure:
    """What made the job restart or fail. `attempt` is None where the JobManager itself raised it."""

    time_ns: int
    stack_trace: str | None
    attempt: Attempt | None


@dataclass
class Job:
    id: str
    name: str | None = None
    version: str | None = None
    state: str | None = None
    streaming: bool | None = None
    start_ns: int | None = None
    end_ns: int | None = None
    seen_ns: int | None = None
    """The last moment at which an unfinished job is known to have run."""
    checkpointing: rest.CheckpointConfig | None = None
    shows_restarts: bool | None = None
    """Whether the source would have shown any restart since the job's submission."""
    settings: dict[str, str] = field(default_factory=dict)
    vertices: dict[str, Vertex] = field(default_factory=dict)
    attempts: list[Attempt] = field(default_factory=list)
    checkpoints: dict[int, Checkpoint] = field(default_factory=dict)
    heap_bytes: int | None = None
    """The task heap of the TaskManagers that run it."""
    slot_pool: tuple[int, int] | None = None
    """The TaskManagers that had offered slots, and the slots that it was granted, when it last gave up waiting."""
    failures: list[Failure] = field(default_factory=list)
    gaps: list[tuple[str, str, str | None, int]] = field(default_factory=list)

    def vertex(self, id: str) -> Vertex:
        return self.vertices.setdefault(id, Vertex())

    def checkpoint(self, id: int) -> Checkpoint:
        return self.checkpoints.setdefault(id, Checkpoint())

    def add_graph(self, vertices: list[rest.VertexSummary], plan: rest.Plan | None) -> None:
        for summary in vertices:
            vertex = self.vertex(summary.id)
            vertex.name, vertex.max_parallelism = summary.name, known(summary.max_parallelism) or None
            vertex.parallelism = known(summary.parallelism) or vertex.parallelism
            vertex.sharing_group = summary.sharing_group
        if plan and plan.type:
            self.streaming = plan.type == "STREAMING"
        for node in plan.nodes if plan else ():
            vertex = self.vertex(node.id)
            vertex.operators, vertex.inputs = _chained_operators(node.description), node.inputs

    def add_checkpoint(self, summary: rest.CheckpointSummary) -> None:
        completed = {"COMPLETED": True, "FAILED": False}.get(summary.status)
        start, length = nanoseconds(summary.trigger_timestamp), summary.end_to_end_duration
        end = None if completed is None or start is None or length < 0 else min(start + length * MS, 2**63 - 1)
        size, parts = known(summary.state_size) if completed else None, self.checkpoint(summary.id).parts
        facts = completed, summary.failure_message, summary.is_savepoint, size, parts
        self.checkpoints[summary.id] = Checkpoint(start, end, *facts)

    def add_gap(self, code: str, message: str, remedy: str | None = None, count: int = 1) -> None:
        self.gaps.append((code, message, remedy, count))


def no_busy_time(vertex_name: str | None) -> tuple[str, str, str]:
    message = f"busy time is not a number for {vertex_name}, so it is unknown"
    return "busy_time_unknown", message, "Flink does not measure it for legacy sources or DataSet tasks"


def nanoseconds(milliseconds: int | None) -> int | None:
    return milliseconds * MS if milliseconds and 0 < milliseconds < 9 * 10**12 else None


def known(value: int | None) -> int | None:
    return None if value is None or value < 0 else value


def _chained_operators(description: str) -> list[str]:
    """The operators in a vertex's description, which is a tree drawn with `+-` and `:-`, one to a line."""
    lines = html.unescape(description.replace("<br/>", "\n")).split("\n")
    branches = [match[1] for line in lines[1:] if (match := re.match(r"[ :]*[+:]- (.*)", line))]
    return [name for name in (lines[0], *branches) if name]


def root_cause(stack_trace: str | None) -> str | None:
    """The innermost exception's own line."""
    line = obsdk.root_cause(stack_trace)
    return line and line.removeprefix("org.apache.flink.util.SerializedThrowable: ")
