"""What the capture's Java side adds to the log: each task's totals, the graph, and checkpoints' phases."""

from typing import Annotated

import msgspec

from obsdk_flink.read import responses as rest

_JobId = Annotated[str, msgspec.Meta(pattern="^[0-9a-f]{32}$")]
ATTEMPT = r"[0-9a-f]{32}_[0-9a-f]{32}_\d{1,9}_\d{1,9}"


class Reading(msgspec.Struct):
    job: _JobId
    attempt: Annotated[str, msgspec.Meta(pattern=f"^{ATTEMPT}$")]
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


class Acknowledgements(msgspec.Struct):
    job: _JobId
    id: rest.Count
    vertex: str
    subtasks: list[rest.SubtaskCheckpoint]


class Fault(msgspec.Struct):
    what: str
    error: str


SHAPES: dict[str, type[msgspec.Struct]] = {
    "flink.task": Reading,
    "flink.plan": Plan,
    "flink.checkpoint": EndedCheckpoint,
    "flink.acks": Acknowledgements,
    "flink.fault": Fault,
}
