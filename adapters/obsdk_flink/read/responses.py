"""The parts of Flink's REST responses that are read. An archive holds the same responses."""

from typing import Annotated, TypeVar

from msgspec import DecodeError, Meta, Struct, field, json

T = TypeVar("T")

UNREADABLE = (DecodeError, UnicodeError, RecursionError)
"""What decoding a damaged one raises."""
Millis = Annotated[int, Meta(ge=-1, lt=9 * 10**12)]
"""A time or a duration that fits in 64-bit nanoseconds; Flink writes -1 for unknown."""
Count = Annotated[int, Meta(ge=-1, le=2**63 - 1)]
Index = Annotated[int, Meta(ge=-1, lt=2**31)]


def decoded(body: bytes | None, shape: type[T]) -> T | None:
    """None for a response that is missing, or of another shape."""
    try:
        return json.decode(body or b"", type=shape, strict=False)
    except UNREADABLE:
        return None


class ServerConfig(Struct, rename="kebab"):
    flink_version: str


class Errors(Struct):
    errors: list[str]


class PlanInput(Struct):
    id: str
    exchange: str = ""
    ship_strategy: str | None = None


class PlanNode(Struct):
    id: str
    description: str = ""
    inputs: list[PlanInput] = []


class Plan(Struct):
    type: str | None = None
    nodes: list[PlanNode] = []


class VertexSummary(Struct):
    id: str
    name: str
    parallelism: Index
    max_parallelism: Index | None = field(name="maxParallelism", default=None)
    sharing_group: str | None = field(name="slotSharingGroupId", default=None)
    tasks: dict[str, int] = {}
    """How many subtasks are in each state."""


class JobDetails(Struct, rename="kebab"):
    jid: str
    name: str
    state: str
    start_time: Millis
    end_time: Millis
    now: Millis | None = None
    job_type: str | None = None
    vertices: list[VertexSummary] = []
    plan: Plan | None = None


class Overview(Struct):
    jobs: list[JobDetails]


class Metrics(Struct, rename="kebab"):
    read_bytes: Count | None = None
    write_bytes: Count | None = None
    read_records: Count | None = None
    write_records: Count | None = None
    read_records_complete: bool = False
    write_records_complete: bool = False
    accumulated_backpressured_time: float | str | None = None
    accumulated_idle_time: float | str | None = None
    accumulated_busy_time: float | str | None = None


class Subtask(Struct, rename="kebab"):
    subtask: Index
    attempt: Index
    status: str
    start_time: Millis
    end_time: Millis
    endpoint: str | None = None
    host: str | None = None
    taskmanager_id: str | None = None
    status_duration: dict[str, Millis] = {}
    metrics: Metrics = field(default_factory=Metrics)
    other_concurrent_attempts: "list[Subtask] | None" = None


class VertexDetails(Struct):
    subtasks: list[Subtask]


class Metric(Struct):
    id: str
    value: str | float | None = None


class Hardware(Struct, rename="camel"):
    cpu_cores: Index | None = None


class Memory(Struct, rename="camel"):
    task_heap: Count | None = None


class TaskManager(Struct, rename="camel"):
    id: str
    path: str = ""
    free_slots: Index = 0
    hardware: Hardware = field(default_factory=Hardware)
    memory_configuration: Memory = field(default_factory=Memory)


class TaskManagers(Struct):
    taskmanagers: list[TaskManager]


class ThreadInfo(Struct, rename="camel"):
    thread_name: str
    stringified_thread_info: str


class ThreadDump(Struct, rename="camel"):
    thread_infos: list[ThreadInfo]


class Setting(Struct):
    key: str
    value: str | None = None


class ExecutionConfig(Struct, rename="kebab"):
    job_parallelism: int = -1
    user_config: dict[str, str] = {}


class JobConfig(Struct, rename="kebab"):
    execution_config: ExecutionConfig


class Environment(Struct):
    classpath: list[str] = []


class CheckpointConfig(Struct):
    interval: Count
    timeout: Count
    unaligned_checkpoints: bool | None = None
    max_concurrent: Count | None = None
    mode: str | None = None
    state_backend: str | None = None

    @property
    def interval_ms(self) -> int | None:
        """The longest interval that there is means that checkpoints are off."""
        return self.interval if 0 < self.interval < 2**62 else None


class CheckpointSummary(Struct):
    id: Count
    status: str
    trigger_timestamp: Millis
    end_to_end_duration: Millis
    is_savepoint: bool = False
    state_size: Count | None = None
    failure_message: str | None = None


class CheckpointCounts(Struct):
    total: Count = 0
    completed: Count = 0
    restored: Count = 0


class Checkpoints(Struct):
    counts: CheckpointCounts
    history: list[CheckpointSummary]


class SnapshotTimes(Struct):
    sync: Millis | None = None
    async_: Millis | None = field(name="async", default=None)


class Alignment(Struct):
    duration: Millis | None = None


class SubtaskCheckpoint(Struct):
    index: Index
    end_to_end_duration: Millis | None = None
    start_delay: Millis | None = None
    state_size: Count | None = None
    checkpoint: SnapshotTimes = field(default_factory=SnapshotTimes)
    alignment: Alignment = field(default_factory=Alignment)


class VertexCheckpoint(Struct):
    subtasks: list[SubtaskCheckpoint]


class ExceptionEntry(Struct, rename="camel"):
    timestamp: Millis
    stacktrace: str | None = None
    task_name: str | None = None
    concurrent_exceptions: "list[ExceptionEntry] | None" = None


class ExceptionHistory(Struct):
    entries: list[ExceptionEntry]
    truncated: bool = False


class Exceptions(Struct, rename="camel"):
    exception_history: ExceptionHistory
