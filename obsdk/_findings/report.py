"""What analyses produce, in the shape of `analyze --json`."""

from dataclasses import dataclass

from pydantic import BaseModel, ConfigDict, Field

from obsdk._findings.cause import SourceLine
from obsdk._findings.finding import Finding
from obsdk._model.gap import Gap
from obsdk._model.scheduler import ScheduledBy


class _Model(BaseModel):
    model_config = ConfigDict(defer_build=True, extra="forbid")


@dataclass(slots=True)
class Segment:
    """One piece of the critical path. There can be a million, so it is lighter than a model."""

    start_ms: int
    end_ms: int
    category: str
    stage_id: str | None


class Counts(_Model):
    """What ran: recorded job starts, submitted stage attempts and ended task attempts."""

    jobs: int
    stage_attempts: int
    task_attempts: int
    failed_task_attempts: int
    killed_task_attempts: int


class Share(_Model):
    """One entry of "where the time went"."""

    label: str
    seconds: float
    basis: str | None = None
    """For an operator, `measured` or `estimated`."""
    category: str = Field(default="compute", exclude=True)
    operator_ids: frozenset[str] = Field(default=frozenset(), exclude=True)


@dataclass(slots=True)
class OperatorTime:
    """An operator's time on the critical path."""

    id: str
    name: str
    label: str
    query_id: str | None
    stage_id: str | None
    seconds: float
    basis: str
    source: SourceLine | None


class Work(_Model):
    """The answer for a run that is mostly the work that it was asked to do."""

    operator: Share
    more_cores: int | None
    more_cores_saving_s: float | None


class ApplicationReport(_Model):
    """The answer for one application."""

    id: str
    attempt: str | None
    name: str | None
    framework: str
    version: str | None
    status: str
    start_ms: int | None
    end_ms: int | None
    ended: bool
    cores: int | None
    busy_ratio: float | None
    counts: Counts
    task_run_time_ms: int | None
    time_went: list[Share]
    operators: list[OperatorTime]
    work: Work | None
    critical_path: list[Segment]
    findings: list[Finding]
    checked: list[str]
    cannot_see: list[str]
    notes: list[str]
    gaps: list[Gap]
    ignored_events: dict[str, int]
    skipped_analyses: dict[str, str]
    scheduled_by: ScheduledBy | None = None
    scheduled: bool = Field(default=True, exclude=True)
    terms: dict[str, str] = Field(default={}, exclude=True)

    @property
    def seconds(self) -> float | None:
        """Its length, or None if that is unknown."""
        return None if self.start_ms is None or self.end_ms is None else (self.end_ms - self.start_ms) / 1000

    @property
    def framework_name(self) -> str:
        """As its makers spell it."""
        return self.terms.get(self.framework, self.framework.capitalize())

    @property
    def what_ran(self) -> dict[str, int]:
        """Counts by their nouns, without stages and tasks that only divide up the time."""
        placed = {"stage": self.counts.stage_attempts, "ended task": self.counts.task_attempts}
        return {self.terms.get("job", "job"): self.counts.jobs} | (placed if self.scheduled else {})
