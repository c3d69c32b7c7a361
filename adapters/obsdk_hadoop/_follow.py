"""Follow a growing capture, as the attempts that the application master or the local runner starts and ends."""

import re
from collections.abc import Iterator

import msgspec

import obsdk
from obsdk_hadoop._job import ATTEMPT_ID, ATTEMPT_STATES, JOB_ID, JOB_STATES, STAGES
from obsdk_hadoop._rules import RULES

_WANTED = ("launched", "attempt_state", "job_state", "local_start", "local_end", "local_failure", "outcome")
_RULES = [(rule.name, re.compile(rule.pattern).search) for rule in RULES if rule.name in _WANTED]


def follow(source: obsdk.LiveSource) -> Iterator[obsdk.Update] | None:
    # Of a finished job, the history beside the capture tells more.
    if source.once or source.frameworks() - {"kafka"} != {"hadoop"}:
        return None
    return source.follow_capture(lambda log: _Process().read)


class _Process:
    def __init__(self) -> None:
        self._running: dict[str, obsdk.TaskRun] = {}

    def read(self, record: obsdk.LogRecord) -> obsdk.Update | None:
        found = next(((name, match) for name, search in _RULES if (match := search(record.message))), None)
        if found is None:
            return None
        rule, match = found
        if rule in ("launched", "local_start"):
            return self._start(match["attempt"], match.groupdict().get("host") or "local", record.time_ns)
        if rule == "local_end" or (rule == "attempt_state" and match["state"] in ATTEMPT_STATES):
            return self._end(_job(match["attempt"]), [match["attempt"]], record.time_ns, ended=False)
        job = JOB_ID.search(match[0])
        # A client hears of the end later than the master, except for the local runner, which has no master.
        if job and (match["state"] in JOB_STATES if rule == "job_state" else "local" in job[0]):
            return self._end(job[0], [id for id in self._running if _job(id) == job[0]], record.time_ns, ended=True)
        return None

    def _start(self, attempt: str, host: str, time_ns: int) -> obsdk.Update:
        task = self._running[attempt] = obsdk.TaskRun(attempt, host, STAGES[attempt.split("_")[3]], time_ns)
        return obsdk.Update(application=_job(attempt), tasks=[task])

    def _end(self, job: str, attempts: list[str], time_ns: int, *, ended: bool) -> obsdk.Update | None:
        running = [self._running.pop(id) for id in attempts if id in self._running]
        tasks = [msgspec.structs.replace(task, end_ns=time_ns) for task in running]
        return obsdk.Update(application=job, tasks=tasks, ended=ended) if tasks or ended else None


def _job(attempt: str) -> str:
    parts = ATTEMPT_ID.fullmatch(attempt)
    assert parts, "the rules match only well-formed ids"
    return f"job_{parts[1]}"
