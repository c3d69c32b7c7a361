"""What one source knows about one job, in Flink's terms. Times are epoch nanoseconds; None is unknown."""

import html
import re
from dataclasses import dataclass, field
from typing import Any, NamedTuple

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


class Totals(NamedTuple):
    """A subtask's milliseconds and records from its start up to a time, and its gauges then.

    `watch` saves these as lists, so a new field goes last.
    """

    time_ns: int = 0
    busy: float | None = None
    idle: float | None = None
    backpressured: float | None = None
    records_in: float | None = None
    records_out: float | None = None
    read: float | None = None
    """What a source has read from outside."""
    pending: float | None = None
    watermark: float | None = None
    fetches: float | None = None
    """A Kafka source's, which learns of its backlog only with each."""
    bytes_in: int | None = None
    bytes_out: int | None = None

    @classmethod
    def zero(cls, time_ns: int) -> "Totals":
        return cls(time_ns, busy=0, idle=0, backpressured=0, records_in=0, records_out=0, read=0)

    @property
    def times(self) -> dict[str, float]:
        """The parts of its time that are known."""
        parts = {"busy": self.busy, "idle": self.idle, "backpressured": self.backpressured}
        return {name: ms for name, ms in parts.items() if ms is not None}

    @property
    def total_ms(self) -> float:
        return sum(self.times.values())

    @property
    def records(self) -> tuple[float | None, float | None]:
        return self.records_in, self.records_out

    def since(self, before: "Totals") -> "Totals":
        """What each figure has gained."""
        pairs = zip(before, self, strict=True)
        gains: list[Any] = [None if old is None or new is None else new - old for old, new in pairs]
        return Totals(*gains)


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
    latest: Totals = field(default_factory=Totals)
    """Its totals at its end, or so far."""
    is_young: bool = False
    """Whether a server gave them in its first seconds, when only the difference from later times can be trusted."""
    series: list[Totals] = field(default_factory=list)
    """Its totals over time, where it was measured while it ran."""
    parallelism: int | None = None
    """Its vertex's at the time, where that may since have changed."""

    @property
    def id(self) -> str:
        return f"{self.vertex}.{self.subtask}.{self.number}"

    @property
    def span_id(self) -> str:
        return f"task:{self.id}"

    @property
    def trusted(self) -> Totals:
        return self.latest._replace(busy=None, idle=None, backpressured=None) if self.is_young else self.latest

    def start_of(self, first: Totals) -> Totals:
        """Its totals as it began to run. With busy time, the parts of its first totals add up to the time since."""
        began_ns = first.time_ns - round(first.total_ms * MS)
        return Totals.zero(began_ns if first.busy is not None else self.running_ns or began_ns)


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


@dataclass(eq=False)
class Failure:
    """What made the job restart or fail. `attempt` is None where the JobManager itself raised it."""

    time_ns: int
    stack_trace: str | None
    attempt: Attempt | None


@dataclass(eq=False)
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

    @property
    def running(self) -> list[Attempt]:
        return [attempt for attempt in self.attempts if attempt.state == "RUNNING"]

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
        self.checkpoints[summary.id] = Checkpoint(
            start_ns=start,
            end_ns=None if completed is None or start is None or length < 0 else min(start + length * MS, 2**63 - 1),
            completed=completed,
            failure=summary.failure_message,
            savepoint=summary.is_savepoint,
            state_bytes=known(summary.state_size) if completed else None,
            parts=self.checkpoint(summary.id).parts,
        )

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
