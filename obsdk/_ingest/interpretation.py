"""From sources to logs, through the adapters, to applications with their gaps and their users' spans."""

import re
from collections.abc import Iterable, Sequence
from functools import cache

from obsdk._errors import InputError
from obsdk._framework import Framework
from obsdk._ingest.capture.collection import Collection, take_damage
from obsdk._ingest.loader import Loader
from obsdk._ingest.logs.reader import TextReader
from obsdk._ingest.logs.rotation import join_rotated
from obsdk._ingest.process.log import ProcessLog
from obsdk._ingest.process.records import LogRecord
from obsdk._ingest.process.rules import logger_likeness
from obsdk._ingest.process.user_spans import add_user_spans
from obsdk._ingest.sources.source import Source
from obsdk._model.application import Application

_TELLING_RECORDS = 5000


def read_sources(sources: list[Source], loader: Loader) -> None:
    collection = Collection(loader)
    text_reader = TextReader(cache(lambda: loader._plugins.call("obsdk_framework")), loader.options, loader._spool)
    texts: list[ProcessLog] = []
    for source in sources:
        try:
            logs = text_reader.read(source, collection.others(source))
        except InputError as error:
            loader.reject(error)
            continue
        # The text around a capture repeats it, and less exactly.
        if collection.holds(source):
            continue
        if not logs:
            loader.reject(rejection := InputError(f"{source.name}: {text_reader.why_nothing()}"))
            loader._without_records[source] = rejection, ()
            continue
        if unread := text_reader.unread:
            loader.warn(f"{source.name}: skipped the output of {', '.join(unread[:10])}, which is no known log")
            loader._without_records[source] = None, unread
        take_damage(source, logs[0])
        texts += logs
    interpret_logs(join_rotated(texts) + collection.logs(), loader)


def interpret_logs(logs: Iterable[ProcessLog], loader: Loader) -> None:
    """Hand logs that you have decoded yourself to the log readers. Their frameworks are found from their loggers."""
    logs = list(logs)
    loader._logs += logs
    for log in logs:
        log.records.store(loader._spool)
    if unnamed := [log for log in logs if log.kind != "capture" or not log.frameworks]:
        frameworks = loader._plugins.call("obsdk_framework")
        for log in unnamed:
            log.frameworks = identify(log, frameworks, log.records)
    logs.sort(key=lambda log: (_first_ns(log), log.id))
    loader._run({log: loader._plugins.call("obsdk_log_reader", log=log, loader=loader) for log in logs})
    used = [log for log in logs if log._attached]
    for log in logs:
        for matcher in (matcher for matcher in log._matchers.values() if matcher.unmatched):
            message = f"{matcher.unmatched:,} lines are worded in a way that is not known, such as {matcher.example!r}"
            log.add_gap("unmatched_lines", message, "report the framework's version and that line", matcher.unmatched)
        if not log._attached:
            _adopt(log, used, loader)
        add_user_spans(log)
        _add_threads(log)
        _report(log)


def identify(log: ProcessLog, frameworks: list[Framework], records: Sequence[LogRecord]) -> tuple[str, ...]:
    """By its loggers. Where they are shortened past telling, its messages decide, or its layout in `log.frameworks`."""
    written = log.loggers - {""}
    likeness = {}
    for framework in frameworks:
        names = [name.partition("=")[0] for name in (*framework.loggers, *framework.text_loggers)]
        likeness[framework.name] = max((logger_likeness(w, name) for w in written for name in names), default=0)
    sure = {name for name, score in likeness.items() if score == 2}
    possible = {name for name, score in likeness.items() if score == 1} if written else set(likeness)
    opening = "\n".join(record.message[:700].partition("\n")[0] for record in records[:_TELLING_RECORDS])
    spoken = {f.name for f in frameworks if f.messages and re.search(f"^(?:{'|'.join(f.messages)})", opening, re.M)}
    spoken |= {f.name for f in frameworks} & {name.partition(".")[0] for name in log.event_names}
    likely = spoken or set(log.frameworks)
    found = sure | spoken | (possible & likely or possible) if possible or sure else likely
    if spoken and not any("." in logger for logger in written):  # Several frameworks have a class called Task or Utils.
        sure &= spoken
        found = spoken if any(f.name in sure and not f.yields_to for f in frameworks) else found
    return tuple(sorted(f.name for f in frameworks if f.name in found and not sure.intersection(f.yields_to)))


def _adopt(log: ProcessLog, used: Sequence[ProcessLog], loader: Loader) -> None:
    """Find a home for a log that no adapter used."""
    mates = [other for other in used if _related(log, other)]
    if apps := [app for other in mates for app in other._attached]:
        app = min(apps, key=lambda app: _distance(app, _first_ns(log)))
        if log.records.has_markers:
            log.attach(app, name=log.main, role=log.runtime)
        elif log.kind == "text":
            loader.warn(f"{log.source}: none of its {len(log.records):,} messages says anything that is known")
        else:
            _add_gaps(app, log)
        return
    app = loader.application(log.frameworks[0] if log.frameworks else "unknown", log.run_id or log.id)
    app.name = app.name or log.main or log.source
    times = [time for time in (app.start_ns, app.end_ns, log.last_ns) if time is not None]
    times += [log.records[0].time_ns, log.records[-1].time_ns] if log.records else []
    app.start_ns, app.end_ns = min(times, default=None), max(times, default=None)
    log.attach(app, name=log.main, role=log.runtime)
    if log.kind == "capture":
        remedy = "check that the job ran a task, and that --framework names its framework"
        log.add_gap("no_tasks_captured", "the capture holds no job or task of a known framework", remedy)
    else:
        message = f"none of its {len(log.records):,} messages tells of a job or a task in wording that is known"
        remedy = "give a log written at level INFO, or capture the job with `obsdk run`"
        log._gaps = [gap for gap in log._gaps if gap[0] != "unmatched_lines"]
        log.add_gap("unmatched_lines", message, remedy, len(log.records))


def _related(log: ProcessLog, other: ProcessLog) -> bool:
    if log.run_id and other.run_id:
        return log.run_id == other.run_id
    if log.kind == "text":
        return log.source.partition("#")[0] == other.source.partition("#")[0]
    return log.source.rpartition("/")[0] == other.source.rpartition("/")[0]


def _first_ns(log: ProcessLog) -> int:
    return log.records[0].time_ns if log.records else log.last_ns or 0


def _distance(app: Application, time: int) -> int:
    return max((app.start_ns or time) - time, time - (app.end_ns or time), 0)


def _add_threads(log: ProcessLog) -> None:
    for thread in dict.fromkeys([*log.threads.values(), *log.records.threads.values()]):
        inferred = None if thread.os_tid is None else thread.inferred
        for app, process in log._attached.items():
            app.add(
                "thread", id=thread.id, process_id=process, os_tid=thread.os_tid, name=thread.name, inferred=inferred
            )


def _report(log: ProcessLog) -> None:
    # Python's workers are killed as a matter of course, and write each record at once.
    if log.kind == "capture" and log.runtime == "jvm" and not log.ended:
        message = "the process was killed or is still running, so its last seconds may be missing"
        log.add_gap("capture_unfinished", message)
    if log.records.goes_back:
        message = "its times start over too often to be put in one order, so it was read in pieces"
        log.add_gap("out_of_order", message, "if it joins several logs, give them as separate files")
    if log.secondary:
        log._gaps = [gap for gap in log._gaps if not gap[0].startswith("text_")]
    for app in log._attached:
        _add_gaps(app, log)
        unseen = "CPU time and OS threads (text logs have none)"
        if log.kind == "text" and not log.secondary and unseen not in app.cannot_see:
            app.cannot_see.append(unseen)


def _add_gaps(app: Application, log: ProcessLog) -> None:
    # A log that two adapters, or two passes of one, have scanned says the same thing twice.
    for code, message, remedy, count in dict.fromkeys(log._gaps):
        app.add_gap(code, message, remedy, count)
