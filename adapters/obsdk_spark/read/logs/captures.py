"""Captures: the driver's events give the structure, and the executors' messages each task's thread."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import msgspec
from pyroaring import BitMap64

import obsdk
from obsdk_spark.read.events.reader import EventReader
from obsdk_spark.read.events.run import Run
from obsdk_spark.read.events.schema import MS
from obsdk_spark.read.logs.attempts import ATTEMPT_RULES, EXECUTOR_RULES, Attempt, Attempts
from obsdk_spark.read.logs.uncaught import fail

_SPLIT = ("on_cpu", "run_queue")
_RULES = (
    *EXECUTOR_RULES,
    obsdk.LogRule("code_generation", r"^Code generated in (?P<ms>\d{1,9}(?:\.\d+)?) ms"),
    # A reused worker booted before its task began, which shows as a negative time.
    obsdk.LogRule("python_start", r"^Times: total = (?:\d+, boot = (?P<ms>\d{1,9}), init = (?P<init>\d{1,9}))?"),
    obsdk.LogRule("dropped", r"event.* from (queue )?obsdk", "org.apache.spark.scheduler.AsyncEventQueue"),
)
_NO_SPLIT = """update span set attributes = json_merge_patch(attributes,
    '{"obsdk.on_cpu_ns":null,"obsdk.run_queue_ns":null,"obsdk.blocked_ns":null}') where id in (select unnest(?))"""
_INTERRUPTED = (-2, -15, 130, 143)
"""SIGINT and SIGTERM, and the codes that a JVM or a shell exits with after them."""
_Moment = tuple[obsdk.ProcessLog, int]


class _Note(msgspec.Struct):
    """The data of the plugin's and the Python worker's own events."""

    context: str = ""
    executor: str = "driver"
    application: str | None = None
    task: int = -1


@dataclass
class _Work:
    """A Python worker's part in one task."""

    log: obsdk.ProcessLog
    start: obsdk.LogRecord
    first: bool
    end: obsdk.LogRecord | None = None


@dataclass
class _Context:
    """What the captures hold of one SparkContext."""

    driver: obsdk.ProcessLog | None = None
    events: EventReader | None = None
    application: str | None = None
    executors: dict[obsdk.ProcessLog, str] = field(default_factory=dict)
    attempts: Attempts = field(default_factory=Attempts)
    python: dict[int, list[_Work]] = field(default_factory=lambda: defaultdict(list))
    runs_python: bool = False
    uncaught: str | None = None
    first_use: Counter[tuple[int, str]] = field(default_factory=Counter)


@dataclass
class _Process:
    """What one process is doing at the point that has been read."""

    drives: str
    executes: str | None = None
    running: dict[object, Attempt] = field(default_factory=dict)
    """By thread."""
    work: _Work | None = None
    dropped: bool = False


class Captures(obsdk.LogReader):
    def __init__(self, loader: obsdk.Loader) -> None:
        super().__init__(loader)
        self._contexts: dict[str, _Context] = defaultdict(_Context)
        self._processes: dict[obsdk.ProcessLog, _Process] = {}

    def read(self, logs: Sequence[obsdk.ProcessLog]) -> None:
        """Text goes first, so that a capture of the same run overrides its coarser times."""
        captures = [log for log in logs if log.kind == "capture"]
        if texts := [log for log in logs if log.kind != "capture"]:
            from obsdk_spark.read.logs.text import Texts

            Texts(self.loader, captures).read(texts)
        super().read(captures)

    def feed(self, log: obsdk.ProcessLog, records: Sequence[obsdk.LogRecord]) -> None:
        process, match = self._processes.setdefault(log, _Process(log.id)), log.matcher(_RULES)
        events: dict[str, list[bytes]] = defaultdict(list)
        for record in records:
            if record.event == "spark":
                events[process.drives].append(record.json)
            elif record.event == "spark.driver":
                process.drives = _note(record).context
            elif self.loader.watching:
                continue
            elif record.event:
                self._event(log, process, record)
            elif found := match(record):
                self._message(log, process, record, *found)
        for name, lines in events.items():
            if (context := self._contexts[name]).events is None:
                context.driver, context.events = log, EventReader(self.loader, context.application or name)
                context.events.begin(log.source)
            context.events.feed(b"\n".join(lines))

    def close(self, log: obsdk.ProcessLog) -> None:
        if self.loader.watching:
            for name in [name for name, context in self._contexts.items() if context.driver is log]:
                del self._contexts[name]
        if (process := self._processes.pop(log, None)) and process.dropped:
            remedy = "raise spark.scheduler.listenerbus.eventqueue.obsdk.capacity"
            log.add_gap("listener_events_dropped", "Spark dropped events on their way to the capture", remedy)

    def finish(self) -> None:
        last: dict[object, tuple[obsdk.Application, obsdk.ProcessLog]] = {}
        for name, context in self._contexts.items():
            if not (app := context.events.finish() if context.events else _without_driver(name, context, self.loader)):
                continue
            _tie(app, context)
            if context.uncaught:
                fail(app, context.uncaught)
            if driver := context.driver:
                runs = last.get(driver.run_id, (app, driver)), (app, driver)
                last[driver.run_id] = max(runs, key=lambda run: run[0].start_ns or 0)
        for app, driver in last.values():  # A command can run several applications, and ends after its last.
            _judge_by_exit(app, driver.exit_code)

    def _event(self, log: obsdk.ProcessLog, process: _Process, record: obsdk.LogRecord) -> None:
        if record.event == "spark.executor":
            context = self._contexts[(note := _note(record)).context]
            context.executors[log], context.application = note.executor, note.application or context.application
            process.executes, process.running = note.context, {}
        elif record.event == "uncaught":
            self._contexts[process.drives].uncaught = record.exception or "an uncaught exception"
        elif record.event == "spark.python_start":
            note, process.work = _note(record), _Work(log, record, first=process.work is None)
            self._contexts[note.context].python[note.task].append(process.work)
        elif record.event == "spark.python_end" and process.work and not process.work.end:
            process.work.end = record
        elif record.event == "spark.task_failed" and (attempt := process.running.get(record.thread)):
            # Some failures are not logged. Spark names a thread after its current task.
            is_same_task = attempt.start and record.thread_name == attempt.start.thread_name
            if is_same_task and not attempt.end:
                attempt.end, attempt.reason = record, "UnknownReason"

    def _message(
        self, log: obsdk.ProcessLog, process: _Process, record: obsdk.LogRecord, rule: str, match: re.Match[str]
    ) -> None:
        process.dropped |= rule == "dropped"
        if process.executes is None and rule == "running":
            # Without the plugin there is no note, and all that the JVM logged is taken for one application's.
            process.executes = log.run_id or log.id
            self._contexts[process.executes].executors[log] = log.id
        if process.executes is None:
            return
        context = self._contexts[process.executes]
        context.runs_python |= rule == "python_start"
        if rule in ATTEMPT_RULES:
            attempt = context.attempts.take(log, rule, match, record)
            if rule == "running":
                process.running[record.thread] = attempt
        elif rule in ("code_generation", "python_start") and match["ms"] and record.thread in process.running:
            milliseconds = float(match["ms"]) + int(match.groupdict().get("init") or 0)
            context.first_use[process.running[record.thread].id, rule] += round(milliseconds * MS)


def _note(record: obsdk.LogRecord) -> _Note:
    try:
        return msgspec.json.decode(record.json, type=_Note)
    except (msgspec.DecodeError, UnicodeDecodeError):
        return _Note()


def _without_driver(name: str, context: _Context, loader: obsdk.Loader) -> obsdk.Application | None:
    if not context.attempts.ids:
        return None
    run = Run(loader, context.application or name)
    run.take(attempt.as_event(context.executors[attempt.log]) for attempt in context.attempts.all())
    app, remedy = run.finish(), "give the driver's capture or the event log too"
    app.add_gap("driver_not_captured", "the capture has tasks, and none of the driver's events", remedy)
    return app


def _judge_by_exit(app: obsdk.Application, code: int | None) -> None:
    """Spark reports a clean end even when the driver's own code threw after its jobs."""
    if code in _INTERRUPTED and not app.error:
        app.status = "cancelled"
    elif code:
        how = f"was killed by signal {-code}" if code < 0 else f"exited with code {code}"
        app.status, app.error = "failed", app.error or f"the command that ran the driver {how}"
    if code is not None:
        app.add("span", id=app.ROOT, attributes={"process.exit.code": code})


def _tie(app: obsdk.Application, context: _Context) -> None:
    tasks = {
        int(key): rest for key, *rest in app.sql("select key, start_ns, end_ns, status from span where kind = 'task'")
    }
    workers = list(dict.fromkeys(work.log for works in context.python.values() for work in works))
    shifts: dict[obsdk.ProcessLog, int] = {}
    if context.driver:
        shifts = obsdk.align_clocks(
            [*context.executors, *workers], context.driver, _order(context.driver, context, tasks)
        )
        context.driver.attach(app, "executor:driver", role="driver")
    for log, executor in context.executors.items():
        log.attach(app, f"executor:{executor}")
    for log in workers:
        log.attach(app, name=f"Python worker {log.pid}", role="python_worker")
    bound, unsplit = BitMap64(), []
    for attempt in context.attempts.all():
        if attempt.id in tasks and attempt.start and attempt.start.thread:
            python = context.python.get(attempt.id, [])
            _shift([attempt, *python], shifts)
            bound.add(attempt.id)
            unsplit += [] if _bind(app, attempt, python) else [f"task:{attempt.id}"]
    if unsplit:  # The JVM's thread alone would pass a worker's time off as blocked.
        app.sql(_NO_SPLIT, unsplit)
    for (id, name), spent in context.first_use.items():
        app.add("measure", subject_id=f"task:{id}", name=name, value=spent, unit="ns")
    _report(app, context, len(tasks), len(tasks) - len(bound))


def _order(
    driver: obsdk.ProcessLog, context: _Context, tasks: dict[int, list[Any]]
) -> Iterator[tuple[_Moment, _Moment]]:
    """A task runs after the driver launches it, and succeeds before the driver hears so. The driver's times are cut."""
    for attempt in context.attempts.all():
        launched, finished, status = tasks.get(attempt.id, (None, None, None))
        if launched and attempt.start:
            yield (driver, launched - MS), (attempt.log, attempt.start.time_ns)
        if finished and attempt.end and status == "succeeded":
            yield (attempt.log, attempt.end.time_ns), (driver, finished + 2 * MS)


def _shift(held: Sequence[Attempt | _Work], shifts: Mapping[obsdk.ProcessLog, int]) -> None:
    for each in held:
        for record in filter(None, (each.start, each.end)):
            record.time_ns += shifts.get(each.log, 0)


def _bind(app: obsdk.Application, attempt: Attempt, python: list[_Work]) -> bool:
    """Gives whether the task's time could be split for its Python workers too."""
    assert attempt.start
    span_id = f"task:{attempt.id}"
    split = attempt.log.bind(app, span_id, attempt.start, attempt.end)
    parts = [_bind_worker(app, span_id, number, work) for number, work in enumerate(python)]
    if parts and all("blocked" in measures for measures in (split, *parts)):
        # The JVM's thread is blocked while its worker runs, so the worker's time comes out of that.
        total = {name: sum(measures[name] for measures in (split, *parts)) for name in _SPLIT}
        total["blocked"] = max(0, split["blocked"] - sum(measures[name] for measures in parts for name in _SPLIT))
        total["python_on_cpu"] = total["on_cpu"] - split["on_cpu"]
        app.add("span", id=span_id, attributes={f"obsdk.{name}_ns": value for name, value in total.items()})
        return True
    return not parts


def _bind_worker(app: obsdk.Application, task: str, number: int, work: _Work) -> dict[str, int]:
    span_id = f"{task}:python{number + 1 if number else ''}"
    times = {"start_ns": work.start.time_ns, "end_ns": work.end.time_ns if work.end else None}
    app.add("span", id=span_id, parent_id=task, kind="phase", name="Python worker", **times)
    measures = work.log.bind(app, span_id, work.start, work.end)
    if work.first and "blocked" in measures:
        # A worker is forked for its first task, which therefore waits for its imports.
        measures["on_cpu"] += work.start.cpu_ns or 0
        measures["run_queue"] += work.start.run_queue_ns or 0
        app.add("measure", subject_id=span_id, name="python_start_cpu", value=work.start.cpu_ns, unit="ns")
    return measures


def _report(app: obsdk.Application, context: _Context, tasks: int, unbound: int) -> None:
    if not tasks:
        app.add_gap("no_tasks_captured", "the application ran no task while it was captured")
    elif unbound:
        message = f"{unbound:,} of {tasks:,} tasks have no thread, as their executors' records are missing"
        remedy = "give the executors' captures too; one that is killed loses its last second"
        app.add_gap("tasks_without_thread", message, remedy, unbound)
    if context.runs_python and not context.python:
        message = "Python workers were not captured, so their time shows as blocked"
        remedy = "leave spark.python.worker.module (Spark 3: daemon.module) unset, and spark.python.use.daemon on"
        app.add_gap("python_not_captured", message, remedy)
