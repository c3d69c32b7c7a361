"""From a failure back to its first cause, across exceptions, attempts and lost processes."""

from __future__ import annotations

from datetime import UTC, datetime
from typing import Any, NamedTuple

from obsdk._findings.cause import Fix
from obsdk._findings.failures.catalogue import Classes, Match, classes_of
from obsdk._findings.failures.fixes import worked_out
from obsdk._findings.failures.records import Link, Scene
from obsdk._findings.failures.traces import Thrown, exceptions, root_cause
from obsdk._model.application import Application
from obsdk._model.timeline import Process
from obsdk._text import shorten

_LINK_LENGTH = 480
_NOTICE_NS = 180 * 10**9
"""How long a death can go unreported: a heartbeat's timeout, and some more."""
_LAST_WORDS_NS = 30 * 10**9
_ERRORS = """
select s.id, s.kind, coalesce(s.stack_trace, s.error), s.process_id, coalesce(s.end_ns, s.start_ns),
       case s.kind when 'task' then concat(coalesce(s.name, 'a task'), ' of stage ' || parent.key)
                   when 'stage' then 'stage ' || s.key end
from span s left join span parent on parent.id = s.parent_id and parent.kind = 'stage'
where coalesce(s.stack_trace, s.error) is not null and """
# A stage or a job can fail with only the outermost message of its task's exception.
_WITH_ERROR = f"""{_ERRORS} (s.error = $1 or s.stack_trace = $1 or length($1) > 40 and contains(s.stack_trace, $1))
qualify row_number() over (
    partition by s.kind order by $2 in (s.id, s.parent_id) desc nulls last, s.end_ns desc nulls last, s.id) = 1
order by s.kind = 'task' desc, s.kind = 'stage' desc, length(s.stack_trace) desc nulls last, s.id"""
_BEFORE = f"""{_ERRORS} s.status = 'failed' and ($1 is null or s.process_id = $1)
and coalesce(s.end_ns, s.start_ns) between $2 and $3
qualify row_number() over (partition by s.error order by s.end_ns, s.id) = 1 order by 5, s.id limit 50"""
_RUNNING = """
select stage_key from task_attempt where process_id = $1 and status is distinct from 'succeeded'
order by start_ns desc nulls last, id limit 1"""


class _Error(NamedTuple):
    span_id: str | None
    kind: str | None
    trace: str
    process_id: str | None = None
    time_ns: int | None = None
    subject: str | None = None


class _Step(NamedTuple):
    error: _Error
    thrown: list[Thrown]
    match: Match | None

    @property
    def headline(self) -> str:
        """An outer exception that gives the class says more than the bare one within it."""
        return self.match.headline if self.match else root_cause(self.error.trace) or ""

    @property
    def is_symptom(self) -> bool:
        return bool(self.match and self.match.entry.symptom)


def failure_class(app: Application, error: str) -> str | None:
    """The class that a stack trace or a message has by itself, such as `disk_full`, in an analysed application."""
    match = classes_of(app).match(exceptions(error))
    return match.name if match else None


def trace_back(app: Application, error: str | None, span_id: str | None, process_id: str | None) -> dict[str, Any]:
    """The fields of `Traced`."""
    if not (error or process_id):
        return {}
    walk = _Walk(app, classes_of(app))
    if error:
        walk.from_error(app._secrets.redact(error), span_id)
    if not walk.steps or walk.steps[-1].is_symptom:
        walk.to_lost_process(process_id)
    return walk.fields(span_id) if walk.steps else {}


class _Walk:
    def __init__(self, app: Application, classes: Classes) -> None:
        self._app, self._classes = app, classes
        self._processes = {process.id: process for process in app.timeline.processes}
        self.steps: list[_Step] = []
        self._callers: list[str] = []
        """The same error as its job or its driver had it, with the line that started the work."""

    def _step(self, error: _Error) -> _Step:
        thrown = exceptions(error.trace)
        return _Step(error, thrown, self._classes.match(thrown))

    def from_error(self, text: str, span_id: str | None) -> None:
        rows = self._app.sql(_WITH_ERROR, text, span_id)
        step = self._step(_Error(*rows[0]) if rows else _Error(None, None, text))
        self._callers = [_Error(*row).trace for row in rows[1:]]
        self.steps.append(step)
        if self._classes.is_noise(step.headline) and (not step.match or step.is_symptom):
            self._to_earlier(None, step.error.time_ns or self._app.end_ns)

    def _to_earlier(self, process_id: str | None, time_ns: int | None) -> None:
        """The first error shortly before that time which is no consequence. Of a process, only one with a class."""
        if time_ns is None:
            return
        since_ns = time_ns - (_NOTICE_NS if process_id else _LAST_WORDS_NS)
        for row in self._app.sql(_BEFORE, process_id, since_ns, time_ns):
            step = self._step(_Error(*row))
            is_fatal = step.match and step.match.entry.where in ("heap", "off_heap", "disk", "process")
            is_consequence = step.is_symptom or self._classes.is_noise(step.headline)
            if (is_fatal or step.error.kind == "error") and not is_consequence:
                self.steps.append(step)
                return

    def to_lost_process(self, process_id: str | None) -> None:
        if not (process := self._blamed(process_id)):
            return
        running = self._app.sql(_RUNNING, process.id)
        subject = process.name or process.id
        subject += f" on {process.host}" if process.host else ""
        subject += f", running stage {running[0][0]}," if running and running[0][0] else ""
        reason = process.end_reason or "no reason was recorded"
        self.steps.append(step := self._step(_Error(None, "process", reason, process.id, process.end_ns, subject)))
        if not step.match or step.is_symptom:
            self._to_earlier(process.id, process.end_ns)

    def _blamed(self, process_id: str | None) -> Process | None:
        """The lost process that the error names or ran in; or else the last that was lost before it."""
        lost = sorted((p for p in self._processes.values() if p.lost), key=lambda p: p.end_ns or 0)
        step = self.steps[-1] if self.steps else None
        found = step.match.groups if step and step.match else {}
        if named := found.get("process"):
            return next((p for p in lost if named in (p.id, p.id.rpartition(":")[2], p.name)), None)
        if step and step.error.process_id and step.match and step.match.entry.where in ("process", "container"):
            return next((p for p in lost if p.id == step.error.process_id), None)
        if (host := found.get("host")) and (there := [p for p in lost if p.host == host]):
            lost = there
        elif host and any(p.host == host for p in self._processes.values()):
            return None
        elif given := [p for p in lost if p.id == process_id]:
            return given[0]
        time_ns = (step and step.error.time_ns) or self._app.end_ns or 0
        before = [p for p in lost if (p.end_ns or 0) <= time_ns]
        soon_after = [p for p in lost if 0 < (p.end_ns or 0) - time_ns <= _NOTICE_NS]
        return next(iter(before[::-1] + soon_after), None)

    def fields(self, span_id: str | None) -> dict[str, Any]:
        # A bare exit code says less than the error that led to it, unless that is a symptom as well.
        known = [step for step in reversed(self.steps) if step.match]
        first = max(known, key=lambda s: (not s.is_symptom, s.match and s.match.entry.priority), default=self.steps[-1])
        chains = [*map(exceptions, self._callers[::-1]), *(step.thrown for step in self.steps)]
        fields: dict[str, Any] = {
            "chain": tuple(link for step in self.steps for link in self._links(step)),
            "first_cause": self.steps[-1].headline,
            "source": self._classes.users_line([thrown for chain in chains for thrown in chain]),
        }
        return fields | (self._of_class(first.match, first.error, span_id) if first.match else {})

    def _of_class(self, match: Match, error: _Error, span_id: str | None) -> dict[str, Any]:
        app, entry = self._app, match.entry
        in_task = error.kind in ("task", "stage", "process") or self._classes.is_in_task(error.trace)
        if error.kind == "error" and (process := self._processes.get(error.process_id or "")):
            in_task = process.role not in ("driver", "master", "client")
        role, settings = app.term("executor" if in_task else "driver"), app.settings
        facts: dict[str, str | Fix] = {**settings, **match.groups, "role": role, "in_task": str(in_task).lower()}
        for catalogue in app._catalogues:
            if catalogue.facts and catalogue.framework in (app.framework, None):
                facts |= catalogue.facts(Scene(app, span_id, in_task, match.groups))
        fixes = (worked_out(rules, facts, app.version, bool(settings)) for rules in self._classes.fixes[match.name])
        where = f"{facts['role']} heap" if entry.where == "heap" else entry.where and entry.where.replace("_", " ")
        return {
            "failure_class": match.name,
            "meaning": (entry.meaning or "").replace("{role}", str(facts["role"])),
            "where": where,
            "retry_may_pass": entry.retry,
            "_fixes": tuple(next(filter(None, fixes), ())),
            "_no_help": entry.no_help,
        }

    def _links(self, step: _Step) -> list[Link]:
        """The outermost exception, the one that gives the class, and the innermost: the others only pass it on."""
        error, process = step.error, self._processes.get(step.error.process_id or "")
        outer, inner = step.thrown[0].headline if step.thrown else "", root_cause(error.trace) or ""
        texts = [] if _is_within(outer, step.headline) or _is_empty(outer) else [outer]
        texts += [step.headline] if _is_within(inner, step.headline) else [step.headline, inner]
        place = f" on {process.name}" if process and process.name else ""
        if error.kind == "process":
            told = step is not self.steps[0] and step.headline in self.steps[0].headline
            texts[0] = f"{error.subject} was lost{_at(error.time_ns)}" + ("" if told else f": {texts[0]}")
        elif error.subject:
            texts[0] = f"{error.subject} failed{place}{_at(error.time_ns)}: {texts[0]}"
        elif process:
            texts[0] = f"{process.name or process.id} logged{_at(error.time_ns)}: {texts[0]}"
        time_ms = error.time_ns // 10**6 if error.time_ns else None
        return [Link(shorten(text, _LINK_LENGTH), error.span_id, error.process_id, time_ms) for text in texts]


def _is_within(headline: str, other: str) -> bool:
    return other.startswith(headline[:150].rstrip("."))


def _is_empty(headline: str) -> bool:
    return headline.endswith(("Exception:", "Error:", "Throwable:", "):"))


def _at(time_ns: int | None) -> str:
    return f" at {datetime.fromtimestamp(time_ns // 10**9, UTC):%H:%M:%S} UTC" if time_ns else ""
