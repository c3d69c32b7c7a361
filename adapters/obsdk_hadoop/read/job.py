"""One MapReduce job, as a history or a log tells it."""

import re
from dataclasses import dataclass, field

import obsdk

ATTEMPT_ID = re.compile(r"attempt_((?:local)?\d{1,20}_\d{1,9})_([mr])_(\d{1,9})_(\d{1,9})")
JOB_ID = re.compile(r"job_(?:local)?\d{1,20}_\d{1,9}")
STAGES = {"m": "map", "r": "reduce"}
JOB_STATES = {"SUCCEEDED": "succeeded", "FAILED": "failed", "ERROR": "failed", "KILLED": "cancelled"}
# An attempt's time stops at the first of a pair; the second only waits for its container to exit.
ATTEMPT_STATES = {
    "SUCCESS_FINISHING_CONTAINER": "succeeded",
    "SUCCEEDED": "succeeded",
    "FAIL_FINISHING_CONTAINER": "failed",
    "FAILED": "failed",
    "KILLED": "killed",
}

_EXCEPTION = re.compile(r"^(?:.*?: |Caused by: )??((?:[a-z_$][\w$]*\.)+[\w$]*(?:Exception|Error)\b.*)$", re.M)


@dataclass(slots=True)
class Attempt:
    """Times are nanoseconds since the epoch."""

    id: str
    stage: str
    partition: int
    number: int
    start: int | None = None
    map_end: int | None = None
    shuffle_end: int | None = None
    sort_end: int | None = None
    end: int | None = None
    status: str | None = None
    judged: bool = False
    """Whether the status is the application master's, rather than the task's own view."""
    diagnostics: str | None = None
    container: str | None = None
    host: str | None = None
    locality: str | None = None
    speculative: bool | None = None
    output_lost: bool | None = None
    counters: dict[str, int] = field(default_factory=dict)
    """Hadoop's own counters, by name; the user's are only in the `hadoop_counter` table."""

    @property
    def span_id(self) -> str:
        return f"task:{self.id}"

    def finish(self, status: str, time: int | None, diagnostics: str | None = None) -> None:
        # A map whose output cannot be fetched is ended a second time, long after it stopped running.
        if self.status == "succeeded" and status != "succeeded":
            self.output_lost = True
        else:
            self.end = time
        self.status = status
        self.diagnostics = diagnostics or self.diagnostics


@dataclass
class Master:
    """One attempt of the application master."""

    start: int | None
    container: str | None
    host: str | None


@dataclass
class Job:
    id: str
    name: str | None = None
    user: str | None = None
    queue: str | None = None
    uber: bool | None = None
    submitted: int | None = None
    launched: int | None = None
    end: int | None = None
    status: str | None = None
    diagnostics: str | None = None
    tasks: dict[str, int] = field(default_factory=dict)
    """How many tasks each stage has."""
    masters: list[Master] = field(default_factory=list)
    attempts: dict[str, Attempt] = field(default_factory=dict)

    @property
    def span_id(self) -> str:
        return f"job:{self.id}"

    @property
    def local(self) -> bool:
        """Whether it ran inside its client, without YARN."""
        return self.id.startswith("job_local")

    def attempt(self, id: str) -> Attempt | None:
        """The attempt with this id, made on first use; None if the id is not one of this job's."""
        if id not in self.attempts:
            match = ATTEMPT_ID.fullmatch(id)
            if not match or f"job_{match[1]}" != self.id:
                return None
            self.attempts[id] = Attempt(id, STAGES[match[2]], int(match[3]), int(match[4]))
        return self.attempts[id]


def root_cause(diagnostics: str | None) -> str | None:
    """The innermost exception of Hadoop's diagnostics, or else their first line."""
    lines = [line.strip()[:1000] for line in obsdk.redact(diagnostics or "").splitlines()]
    thrown = next(filter(None, map(_EXCEPTION.match, lines)), None)
    # The stack trace comes after words of Hadoop's own.
    return obsdk.root_cause("\n".join([thrown[1], *lines] if thrown else lines))
