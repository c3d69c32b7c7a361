"""Failures that no adapter reads: bare stack traces, and last words. They are placed when all else is known."""

import hashlib
import re
from collections import defaultdict, deque
from collections.abc import Sequence
from itertools import chain

from obsdk._findings.failures.traces import exceptions, root_cause
from obsdk._framework import Framework
from obsdk._ingest.loader import Loader, says_nothing
from obsdk._ingest.process.log import ProcessLog
from obsdk._ingest.sources.source import Source
from obsdk._load.printed import Printed, crash_in, is_output, opens_with_trace, printed_in
from obsdk._model.application import Application

_DYING_NS = 60 * 10**9
_EXCERPT_RECORDS = 100
_WORKERS = ("executor", "taskmanager", "worker", "container", "python_worker")
_EXPLAINED = "select 1 from span where error = ? and (kind in ('task', 'stage') or stack_trace is not null)"


def read(loader: Loader, sources: Sequence[Source]) -> None:
    frameworks = list(loader._plugins.call("obsdk_framework"))
    for log in loader._logs:
        _last_words(log, frameworks)
    alone = len(sources) == 1
    quiet = [app for app in loader.applications if says_nothing(app)]
    # What a cluster manager reports of a failure can quote a few lines of a log.
    quoting = [s for s in sources if alone and quiet == loader.applications != [] and opens_with_trace(s)]
    unread = dict(loader._without_records)
    for source, names in _unexplained(loader, sources).items():
        unread[source] = None, [*names, *unread.get(source, (None, ()))[1]]
    for source in dict.fromkeys([*loader._unclaimed, *unread, *quoting]):
        rejection, containers = unread.get(source, (None, ()))
        if containers and all(app.status == "succeeded" for app in loader.applications):
            continue
        for printed in printed_in(source, () if source in quoting else containers, alone):
            _place(loader, source, printed, frameworks, in_container=bool(containers))
            loader.claim({source}.__contains__)
            if rejection in loader._rejected:
                loader._rejected.remove(rejection)
    for app in (app for app in quiet if app.error):
        _merge_excerpt(loader, app)


def _unexplained(loader: Loader, sources: Sequence[Source]) -> dict[Source, list[str]]:
    """The masters' containers of runs that may have failed unexplained. YARN can put their stdout before their log."""
    names: dict[str, list[str]] = defaultdict(list)
    for log in (log for log in loader._logs if "#" in log.source):
        for app, process_id in log._attached.items():
            if (
                app.status in ("failed", None)
                and not _is_worker(app, process_id)
                and not app.sql(_EXPLAINED, app.error)
            ):
                file, _, container = log.source.rpartition("#")
                names[file].append(container)
    return {source: names[source.name] for source in sources if source.name in names}


def _last_words(log: ProcessLog, frameworks: Sequence[Framework]) -> None:
    if not log.records:
        return
    last = log.records[-1]
    crash = crash_in(f"{last.message}\n{last.exception or ''}")
    fatal = "|".join(message for f in frameworks if f.name in log.frameworks for message in f.fatal_messages)
    for app, process_id in log._attached.items():
        if app.ended and (app.end_ns or last.time_ns) < last.time_ns - _DYING_NS:  # Its cluster died later.
            continue
        if crash:
            _died(app, crash, process_id, last.time_ns)
        if app.error or app.status in ("succeeded", "cancelled"):
            continue
        excerpt = len(log.records) <= _EXCERPT_RECORDS and says_nothing(app)
        if not excerpt and not (fatal and log.levels & {"ERROR", "FATAL", ""}):
            continue
        for record in reversed(list(chain(*deque(log.blocks(), maxlen=2)))):
            if record.time_ns < max(app.end_ns or 0, last.time_ns) - _DYING_NS:
                break
            is_fatal = bool(fatal and re.match(fatal, record.message))
            ends_excerpt = excerpt and (record.level in ("ERROR", "FATAL", "") or _is_failure(record.message))
            if record.exception and (is_fatal or ends_excerpt):
                _fail(app, Printed(re.sub(r'\AException in thread "[^\n]*?" ', "", record.exception), is_fatal))
                break


def _is_failure(message: str) -> bool:
    """Frameworks log a task's failure below ERROR, as they do harmless exceptions."""
    return bool(re.search(r"\b(?:FAILED|FAILING)\b|Lost task|Job aborted", message))


def _place(
    loader: Loader, source: Source, printed: Printed, frameworks: Sequence[Framework], in_container: bool
) -> None:
    logs = [log for log in loader._logs if log.source.rpartition("/")[0] == source.name.rpartition("/")[0]]
    if is_output(source) and not in_container and len(logs) == 1 and len(logs[0]._attached) == 1:
        ((app, process_id),) = logs[0]._attached.items()
        return _died(app, printed, process_id, logs[0].last_ns)
    framework = _framework_of(printed.trace, frameworks)
    apps = [app for app in loader.applications if app.framework == framework] or loader.applications
    apps = [app for app in apps if not app.id.startswith("trace-")]
    apps = [app for app in apps if app.id in printed.trace or app.status == "failed"] or apps
    if len(apps) != 1:
        app = loader.application(framework, f"trace-{hashlib.sha256(printed.trace.encode()).hexdigest()[:12]}")
        app.name, app.status, app.ended = source.name, "failed", True
        app.add_gap("trace_only", "a stack trace has no settings or times", "add the run's log, for fixes with values")
        _fail(app, printed)
    elif apps[0].status == "succeeded" and (in_container or printed.in_worker or not printed.fatal):
        apps[0].notes.append(f"The run succeeded in spite of {root_cause(printed.trace)}, in {source.name}.")
    else:
        _fail(apps[0], printed)


def _framework_of(trace: str, frameworks: Sequence[Framework]) -> str:
    """The one that has the outermost frame, as that runs the others; or else the first that is named or quoted."""
    names = re.compile(rf"(?:\b|apache_|\bpy)({'|'.join(re.escape(f.name) for f in frameworks)})[./\\]\w")
    owners = (frame.owner for thrown in exceptions(trace) for frame in reversed(thrown.frames))
    found = [name for text in (*owners, trace) for name in names.findall(text)]
    found += [f.name for f in frameworks if f.messages and re.search("|".join(f.messages), trace)]
    yielding = {f.name for f in frameworks if set(f.yields_to) & set(found)}
    return next((name for name in found if name not in yielding), "unknown")


def _is_worker(app: Application, process_id: str) -> bool:
    return any(role in _WORKERS for (role,) in app.sql("select role from process where id = ?", process_id))


def _died(app: Application, printed: Printed, process_id: str, time_ns: int | None) -> None:
    if not _is_worker(app, process_id):
        return _fail(app, printed)
    ((end_ns,),) = app.sql("select end_ns from process where id = ?", process_id)
    error, time_ns = root_cause(printed.trace), min(filter(None, (time_ns, end_ns)), default=None)
    span = {"id": f"error:{process_id}:printed", "kind": "error", "name": "last words", "status": "failed"}
    app.add(
        "span", **span, process_id=process_id, start_ns=time_ns, end_ns=time_ns, error=error, stack_trace=printed.trace
    )
    if end_ns is None:
        app.add("process", id=process_id, lost=True, end_ns=time_ns, end_reason=error)


def _fail(app: Application, printed: Printed) -> None:
    error = root_cause(printed.trace)
    if app.error and app.error != error and app.sql(_EXPLAINED, app.error):
        app.notes.append(f"Another error was given with the run: {error}")
        return
    # A driver that throws can still stop its context in good order.
    app.status, app.error = "failed" if printed.fatal and not printed.in_worker else app.status, error
    app.add("span", id=app.ROOT, error=error, stack_trace=printed.trace)


def _merge_excerpt(loader: Loader, excerpt: Application) -> None:
    """A few lines that were copied from a log name no application."""
    hosts = [app for app in loader.applications if app.framework == excerpt.framework and not says_nothing(app)]
    if excerpt.error and len(hosts) == 1 and (hosts[0].status != "succeeded" or excerpt.status == "failed"):
        traces = excerpt.sql("select stack_trace from span where id = ? and stack_trace is not null", excerpt.ROOT)
        _fail(hosts[0], Printed(traces[0][0] if traces else excerpt.error, excerpt.status == "failed"))
        loader.discard(excerpt)
