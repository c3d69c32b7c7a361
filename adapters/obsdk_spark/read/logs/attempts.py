"""Task attempts as an executor logs them, on their own threads."""

import re
import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from operator import attrgetter
from typing import Any

from msgspec import msgpack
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
_PACKED_AT_ONCE = 1000
_COUNTERS = ("cpu_ns", "run_queue_ns", "classes", "jit_ms", "gc_ms", "class_ms")
_FIGURES = attrgetter("time_ns", *_COUNTERS)


@dataclass(slots=True)
class Attempt:
    log: obsdk.ProcessLog
    id: int
    named: Sequence[str]
    """The groups of `TASK_WITH_ID`."""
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


class Attempts:
    """Those that succeeded are kept as packed numbers, since logs can tell of millions."""

    def __init__(self, running: Iterable[Attempt] = ()) -> None:
        self.others = {attempt.id: attempt for attempt in running}
        """Those that run or have failed, by task id."""
        self.ids = BitMap64(self.others)
        self._successes: list[tuple[Any, ...]] = []
        self._packed: list[bytes] = []
        self._places: dict[tuple[obsdk.ProcessLog, obsdk.LogThread | None], int] = {}

    def take(self, log: obsdk.ProcessLog, rule: str, match: re.Match[str], record: obsdk.LogRecord) -> Attempt:
        if (attempt := self.others.pop(id := int(match["id"]), None)) is None:
            attempt = Attempt(log, id, match.groups())
            self.ids.add(id)
        if rule == "running":
            attempt.start = record
        else:
            attempt.end, attempt.reason = record, rule
        if rule != "Success" or not attempt.start or attempt.start.thread is not record.thread:
            self.others[id] = attempt
            return attempt
        place = self._places.setdefault((attempt.log, record.thread), len(self._places))
        self._successes.append((place, id, attempt.named, _FIGURES(attempt.start), _FIGURES(record)))
        if len(self._successes) >= _PACKED_AT_ONCE:
            self._packed.append(zlib.compress(msgpack.encode(self._successes), 1))
            self._successes = []
        return attempt

    def all(self, but: BitMap64 | None = None) -> Iterator[Attempt]:
        """Those that succeeded are made anew each time."""
        places, wanted = list(self._places), self.ids - (but or BitMap64())
        unpacked = (msgpack.decode(zlib.decompress(block)) for block in self._packed if wanted)
        for place, id, named, *ends in chain(chain.from_iterable(unpacked), self._successes):
            begun_again = id in self.others and self.others[id].start  # As in a file that a later run appended to.
            if id in wanted and not begun_again:
                log, thread = places[place]
                start, end = (_record(thread, *figures) for figures in ends)
                yield Attempt(log, id, named, start, end, "Success")
        yield from (attempt for id, attempt in self.others.items() if id in wanted)


def _record(thread: obsdk.LogThread | None, time_ns: int, *counters: Any) -> obsdk.LogRecord:
    return obsdk.LogRecord(time_ns, thread=thread, **dict(zip(_COUNTERS, counters, strict=True)))


def task_start(named: Sequence[str], executor: str, time_ms: int) -> TaskStart:
    index, attempt, stage, stage_attempt, id = map(int, named[:5])
    return TaskStart(stage, TaskInfo(id, time_ms, executor, index, attempt), stage_attempt)


def task_end(start: TaskStart, time_ms: int, reason: EndReason) -> TaskEnd:
    start.task_info.finish_time = time_ms
    return TaskEnd(start.stage_id, start.task_info, reason, start.stage_attempt_id)
