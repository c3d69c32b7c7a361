"""Task attempts as an executor logs them, on their own threads."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from struct import Struct

from pyroaring import BitMap64

import obsdk
from obsdk_spark.read.events.schema import MS, EndReason, TaskEnd, TaskInfo, TaskStart

TASK = r"task (?P<index>\d{1,9})\.(?P<attempt>\d{1,9}) in stage (?P<stage>\d{1,9})\.(?P<stage_attempt>\d{1,9})"
TASK_WITH_ID = rf"{TASK} \(TID (?P<id>\d{{1,18}})"
_EXECUTOR = "org.apache.spark.executor.Executor"
EXECUTOR_RULES = (
    obsdk.LogRule("running", rf"^Running {TASK_WITH_ID}", _EXECUTOR, hint="Running task"),
    obsdk.LogRule("Success", rf"^Finished {TASK_WITH_ID}\)(?! in )", _EXECUTOR, hint="result sent"),
    obsdk.LogRule("ExceptionFailure", rf"^Exception in {TASK_WITH_ID}", _EXECUTOR, hint="Exception in task"),
    obsdk.LogRule("TaskKilled", rf"^Executor (?:interrupted and )?killed (?:preempted )?{TASK_WITH_ID}", _EXECUTOR),
    obsdk.LogRule("warm_up", r"^[\w ]+ warm-up \(TID ", _EXECUTOR),
)
ATTEMPT_RULES = {"running", "Success", "ExceptionFailure", "TaskKilled"}


@dataclass(slots=True)
class Attempt:
    log: obsdk.ProcessLog
    named: re.Match[str]
    start: obsdk.LogRecord | None = None
    end: obsdk.LogRecord | None = None
    reason: str | None = None
    """Spark's name for how it ended."""

    def as_event(self, executor: str) -> TaskStart | TaskEnd:
        """For an attempt of which only its executor tells."""
        start, end = (record.time_ns // MS if record else 0 for record in (self.start, self.end))
        reason = EndReason(self.reason) if self.reason else None
        if reason and self.end and (trace := self.end.exception):
            reason.class_name, reason.full_stack_trace = trace.partition(":")[0], trace
        event = task_start(self.named, executor, start)
        return task_end(event, end, reason) if reason else event


class Attempts(dict[int, Attempt]):
    """By task id."""

    def take(self, log: obsdk.ProcessLog, rule: str, match: re.Match[str], record: obsdk.LogRecord) -> Attempt:
        if (attempt := self.get(id := int(match["id"]))) is None:
            attempt = self[id] = Attempt(log, match)
        if rule == "running":
            attempt.start = record
        else:
            attempt.end, attempt.reason = record, rule
        return attempt


class Successes:
    """Attempts that succeeded on no known thread, as bare numbers: executors' text can tell of millions."""

    _ROW = Struct("<4i3q")

    def __init__(self) -> None:
        self._rows = bytearray()

    def add(self, named: re.Match[str], start: obsdk.LogRecord | None, end: obsdk.LogRecord) -> None:
        self._rows += self._ROW.pack(*map(int, named.groups()), start.time_ns if start else 0, end.time_ns)

    def as_events(self, executor: str, but: BitMap64) -> Iterator[TaskEnd]:
        for index, attempt, stage, stage_attempt, id, start_ns, end_ns in self._ROW.iter_unpack(self._rows):
            if id not in but:
                info = TaskInfo(id, start_ns // MS, executor, index, attempt, finish_time=end_ns // MS)
                yield TaskEnd(stage, info, EndReason("Success"), stage_attempt)


def task_start(named: re.Match[str], executor: str, time_ms: int) -> TaskStart:
    info = TaskInfo(int(named["id"]), time_ms, executor, int(named["index"]), int(named["attempt"]))
    return TaskStart(int(named["stage"]), info, int(named["stage_attempt"]))


def task_end(start: TaskStart, time_ms: int, reason: EndReason) -> TaskEnd:
    start.task_info.finish_time = time_ms
    return TaskEnd(start.stage_id, start.task_info, reason, start.stage_attempt_id)
