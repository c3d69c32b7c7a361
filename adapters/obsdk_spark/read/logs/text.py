"""Text logs and traced log events, of drivers and of executors."""

import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Sequence

import msgspec

import obsdk
from obsdk_spark.read.events.failures import condensed
from obsdk_spark.read.events.run import Run
from obsdk_spark.read.events.schema import MS, ApplicationStart
from obsdk_spark.read.events.watched import WatchedRun
from obsdk_spark.read.logs.attempts import ATTEMPT_RULES, EXECUTOR_RULES, Attempts
from obsdk_spark.read.logs.driver_log import DRIVER_RULES, DriverLog, Line
from obsdk_spark.read.logs.uncaught import Uncaught, fail

_APPLICATION_ID = re.compile(
    r"(?<![\w-])(local-\d{13}|app-\d{14}-\d{4,}|application_\d{13}_\d{4,}|spark-[0-9a-f]{32})(?!\d)"
)
_RULES = (*DRIVER_RULES, *EXECUTOR_RULES, obsdk.LogRule("executor_id", r"^Starting executor ID (\S+) on host"))
_OPENING_RECORDS = 10_000
"""A process names its application as it starts, and looking for that in every line would double the cost."""
_HELD_LINES, _LINES_OF_A_JOB = 50_000, 100
_UNSETTLED_MS = 2000
"""Under `watch`, the newest lines wait, since later ones make their times more exact."""
_WHOLE_TRACES = 200
"""Later ones lose their libraries' frames, or a log of little else would have to fit in memory."""
_OF_DRIVER = {"submitted", "job", "stage", "task", "task_end", "task_lost", "starved"}
_CONTAINER = re.compile(r"container_(?:e\d+_)?(\d{13}_\d{4,})_")
_UNSEEN = (
    "task metrics such as rows, spill and GC, query plans, settings and most stage dependencies (text logs lack them)"
)


class _Part:
    """One process's lines about one application."""

    def __init__(self, log: obsdk.ProcessLog, number: int, loader: obsdk.Loader) -> None:
        self.log, self.run = log, (WatchedRun if loader.watching else Run)(loader, f"{log.id}-{number}")
        self.number = number
        self.driver, self.uncaught, self.attempts = DriverLog(), Uncaught(), Attempts()
        self.seen: set[str] = set()
        self.members = [self]
        self.ran = self.attempts.ids
        """The tasks that it and its members ran."""
        self.start_ns = self.end_ns = self.last_ns = self.records = 0
        self._lines: list[Line] = []
        self._executor = log.id
        in_containers = [f"application_{id}" for id in _CONTAINER.findall(log.source)]
        self._ids = Counter(_APPLICATION_ID.findall(log.source)[-1:] + in_containers[-1:])

    @property
    def is_driver(self) -> bool:
        return not self.seen.isdisjoint(_OF_DRIVER)

    @property
    def executor(self) -> str:
        return "driver" if self.is_driver else self._executor

    @property
    def application(self) -> str | None:
        return self._ids.most_common(1)[0][0] if self._ids else None

    def take(self, record: obsdk.LogRecord, found: tuple[str, re.Match[str]] | None) -> None:
        self.uncaught.take(record)
        self.last_ns, self.records = record.time_ns, self.records + 1
        if found:
            name, match = found
            self.seen.add(name)
            if name in ATTEMPT_RULES:
                self.attempts.take(self.log, name, match, record)
            elif name == "executor_id":
                self._executor = match[1]
            else:
                if len(self._lines) >= _HELD_LINES and (name == "job" or not self._is_announcing_a_job()):
                    self.flush()
                self._lines.append((name, match, record.time_ns // MS))
        elif self.records < _OPENING_RECORDS and (named := _APPLICATION_ID.search(record.message)):
            self._ids[named[1]] += 1
        else:
            return
        self.start_ns, self.end_ns = self.start_ns or record.time_ns, record.time_ns

    def _is_announcing_a_job(self) -> bool:
        return any(name == "job" for name, _, _ in self._lines[-_LINES_OF_A_JOB:])

    def give_settled(self, has_driver: bool) -> None:
        """Under `watch`: give the rows that no later line can change, and let go of what has ended."""
        assert isinstance(self.run, WatchedRun)
        settled = bisect_left(self._lines, self.last_ns // MS - _UNSETTLED_MS, key=lambda line: line[2])
        # By its first task, an application has logged its id.
        if "stopped" in self.seen or (settled and "task" in self.seen):
            self.flush(None if "stopped" in self.seen else settled)
            self.run.flush()
            self.driver.forget()
        elif self.attempts.ids and not has_driver:  # A driver's log tells of the same tasks, and more exactly.
            told = [each.as_event(self._executor) for each in self.attempts.all()]
            self.run.take([ApplicationStart(0, None, self.application or "executors"), *told])
            self.run.flush()
        self.attempts = Attempts(each for each in self.attempts.others.values() if not (has_driver or each.end))

    def flush(self, count: int | None = None) -> None:
        """Turn the held lines, or the first so many, into rows."""
        lines = [line for line in self._lines if self.is_driver or line[0] == "version"]
        events, self._lines = self.driver.events(lines, self.log.resolution_ns, count), lines[count:] if count else []
        # With no start time, it merges with any event log of this id, whose start would never match to the millisecond.
        id = next(filter(None, (part.application for part in self.members)), None)
        self.run.take([ApplicationStart(0, self.driver.name, id), *events])


class Texts(obsdk.LogReader):
    def __init__(self, loader: obsdk.Loader, captures: Sequence[obsdk.ProcessLog] = ()) -> None:
        super().__init__(loader)
        sources: list[obsdk.Source] = []
        loader.claim(sources.append)
        self._better = [s.name.encode(errors="replace") + s.head for s in sources if b'"Event"' in s.head]
        """How the better sources that are yet to be read begin, which names their applications."""
        self._better += (record.json for log in captures for record in log.records[:1000] if record.event == "spark")
        self._parts: dict[obsdk.ProcessLog, list[_Part]] = {}
        self._traces = 0
        self._has_driver = False

    def feed(self, log: obsdk.ProcessLog, records: Sequence[obsdk.LogRecord]) -> None:
        match = log.matcher(_RULES)
        parts = self._parts.get(log) or self._parts.setdefault(log, [_Part(log, 0, self.loader)])
        sifted = log.sift(_RULES, records)
        # While an application starts, any line may name it.
        messages = "\n".join([record.message for record in sifted])
        starts = "Running Spark version" in messages or "Submitted application" in messages
        for record in records if starts or parts[-1].records < _OPENING_RECORDS else sifted:
            if record.exception or "\n\tat " in record.message:
                record = self._within_budget(record)
            # A JVM can run one SparkContext after another, and a file can be appended to.
            if (found := match(record)) and found[0] in ("version", "submitted") and "submitted" in parts[-1].seen:
                parts.append(_Part(log, parts[-1].number + 1, self.loader))
            parts[-1].take(record, found)
        if self.loader.watching:
            self._has_driver |= any(part.is_driver for part in parts)
            for part in parts:
                part.give_settled(self._has_driver)
            del parts[:-1]

    def close(self, log: obsdk.ProcessLog) -> None:
        if self.loader.watching:
            self._parts.pop(log, None)

    def _within_budget(self, record: obsdk.LogRecord) -> obsdk.LogRecord:
        self._traces += 1
        if self._traces <= _WHOLE_TRACES:
            return record
        exception = record.exception and condensed(record.exception)
        return msgspec.structs.replace(record, message=condensed(record.message), exception=exception)

    def finish(self) -> None:
        parts = [part for parts in self._parts.values() for part in parts if part.start_ns]
        heads = [part for part in parts if part.is_driver]
        for part in (part for part in parts if not part.is_driver):
            if head := _head_of(part, heads):
                head.members.append(part)
                head.ran = head.ran | part.ran
            elif part.ran:
                heads.append(part)
        for head in heads:
            _read(head, self._better)


def _head_of(part: _Part, heads: list[_Part]) -> _Part | None:
    """By the application's id, or else if just one application was running then."""
    same = [head for head in heads if part.application and head.application == part.application]
    possible = same or [head for head in heads if not (head.application and part.application)]
    running = [head for head in possible if head.start_ns <= part.end_ns and part.start_ns <= head.end_ns]
    if same:
        return (running or same)[0]
    ran_there = [head for head in running if part.ran.isdisjoint(head.ran)]
    return ran_there[0] if len(ran_there) == 1 else None


def _read(head: _Part, better: Iterable[bytes]) -> None:
    head.flush()
    driver = head.driver
    for part in head.members:
        head.run.take(each.as_event(part.executor) for each in part.attempts.all(but=driver.tasks))
    app = head.run.finish()
    app.start_ns = head.start_ns // MS * MS if driver.name is not None else None
    if head.is_driver:
        _judge(app, head)
        if not app.ended:
            # Where only warnings are logged, the wait for executors is not known to outlast the last one about it.
            app.end_ns = head.end_ns if driver.only_waited else head.last_ns
    secondary = any(app.id.encode() in opening for opening in better)
    for part in head.members:
        part.log.secondary = secondary
        process = part.log.attach(app, f"executor:{part.executor}", role="driver" if part.is_driver else "executor")
        part.uncaught.add_last_words(app, process)
        for attempt in part.attempts.all() if part.log.records.threads else ():
            if attempt.start and attempt.start.thread:
                part.log.bind(app, f"task:{attempt.id}", attempt.start, attempt.end)
    if not secondary:
        _report(app, head)


def _judge(app: obsdk.Application, driver: _Part) -> None:
    if "succeeded" in driver.seen:
        return
    if thrown := driver.uncaught.in_main or driver.uncaught.in_script:
        app.error = None  # It says more than an exit code, or a job that the program survived.
        fail(app, thrown)
    elif app.status == "succeeded" and "shutdown_hook" in driver.seen:
        app.status = None  # It returned, threw or was killed, and log4j's own file would not show which.


def _report(app: obsdk.Application, head: _Part) -> None:
    if _UNSEEN not in app.cannot_see:
        app.cannot_see.append(_UNSEEN)
    if head.is_driver and not (app.name or app.version):
        message = "the log lacks the application's start, so figures cover only what follows its first line"
        app.add_gap("start_missing", message, "give the whole log, with its rotated parts")
    if not head.is_driver:
        message = "there are only executors' logs, which name no job, and no stage's start or end"
        app.add_gap("driver_not_captured", message, "give the driver's log too")
    elif not (head.driver.tasks or head.ran or "stage" in head.seen):
        message = "the log tells of no task; PySpark and the shells log only warnings unless told otherwise"
        app.add_gap("no_tasks_captured", message, "give the event log, or capture the job with `obsdk run`")
