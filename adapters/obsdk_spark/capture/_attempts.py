"""Task attempts as an executor logs them, on their own threads."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

import obsdk

TASK = r"task (?P<index>\d{1,9})\.(?P<attempt>\d{1,9}) in stage (?P<stage>\d{1,9})\.(?P<stage_attempt>\d{1,9})"
TASK_WITH_ID = rf"{TASK} \(TID (?P<id>\d{{1,18}})"
_EXECUTOR = "org.apache.spark.executor.Executor"
EXECUTOR_RULES = (
    obsdk.LogRule("warm_up", r"^[\w ]+ warm-up \(TID ", _EXECUTOR),
    obsdk.LogRule("running", rf"^Running {TASK_WITH_ID}", _EXECUTOR, hint="Running task"),
    obsdk.LogRule("Success", rf"^Finished {TASK_WITH_ID}\)(?! in )", _EXECUTOR, hint="result sent"),
    obsdk.LogRule("ExceptionFailure", rf"^Exception in {TASK_WITH_ID}", _EXECUTOR, hint="Exception in task"),
    obsdk.LogRule("TaskKilled", rf"^Executor (?:interrupted and )?killed (?:preempted )?{TASK_WITH_ID}", _EXECUTOR),
)
_ENDS = ("Success", "ExceptionFailure", "TaskKilled")

Match = tuple[str, re.Match[str], obsdk.LogRecord]


@dataclass
class Attempt:
    log: obsdk.ProcessLog
    executor: str
    named: re.Match[str]
    start: obsdk.LogRecord | None = None
    end: obsdk.LogRecord | None = None
    reason: str | None = None
    """Spark's name for how it ended."""


def attempts(log: obsdk.ProcessLog, executor: str, matches: Iterable[Match]) -> dict[int, Attempt]:
    """By task id."""
    found: dict[int, Attempt] = {}
    for name, match, record in matches:
        if name == "running" or name in _ENDS:
            attempt = found.setdefault(int(match["id"]), Attempt(log, executor, match))
            if name == "running":
                attempt.start = record
            else:
                attempt.end, attempt.reason = record, name
    return found
