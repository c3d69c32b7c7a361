"""One process's log, whether from a capture, a text file or a kernel trace."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal, NamedTuple, TypeVar

import msgspec

from obsdk._ingest.process.counters import measures_between
from obsdk._ingest.process.records import LogRecord, LogThread, Records
from obsdk._ingest.process.rules import LogRule, Matcher
from obsdk._redact import redact

if TYPE_CHECKING:
    import re

    from obsdk._model.application import Application

T = TypeVar("T")
_SPLIT = ("on_cpu", "run_queue", "blocked")


class Binding(NamedTuple):
    app: Application
    span_id: str
    start: LogRecord
    end: LogRecord | None


@dataclass(eq=False, kw_only=True)
class ProcessLog:
    """What one process logged, in order of time."""

    id: str
    """Unique among logs, and the same on every reading."""
    kind: Literal["capture", "text", "trace"]
    source: str
    """Its file, for messages."""
    records: Records = field(default_factory=Records, repr=False)
    """A sequence that lies in a temporary file, so keep only what you need of it. Empty under `watch`."""
    frameworks: tuple[str, ...] = ()
    runtime: str = "jvm"
    """`jvm` or `python`."""
    main: str | None = None
    """The main class or script."""
    run_id: str | None = None
    """Shared by the processes of one `obsdk run`."""
    host: str | None = None
    pid: int | None = None
    boot_id: str | None = None
    pid_namespace: int | None = None
    monotonic_offset_ns: int | None = None
    """A record's time less the host's monotonic time; the same for all logs of one boot."""
    clock_shift_ns: int | None = None
    """What `align_clocks` added to its times, if anything."""
    cores: int | None = None
    start_ns: int | None = None
    """When the process started."""
    last_ns: int | None = None
    """When it was last known to be alive."""
    ended: bool = False
    """Whether it is known to have exited in good order."""
    exit_code: int | None = None
    """The exit status of the `obsdk run` command that this process was part of; negative for a signal."""
    resolution_ns: int = 1
    secondary: bool = False
    """Set it where a more exact source covers the same run, so that the limits of text are not reported."""
    threads: dict[int, LogThread] = field(default_factory=dict, repr=False)
    """By Java thread id."""
    samples: dict[str, list[LogRecord]] = field(default_factory=dict, repr=False)
    """By thread id: readings of its counters, taken every few seconds and at exit."""
    _gaps: list[tuple[str, str, str | None, int]] = field(default_factory=list, repr=False)
    _attached: dict[Application, str] = field(default_factory=dict, repr=False)
    _bound: list[Binding] = field(default_factory=list, repr=False)
    _matchers: dict[tuple[LogRule, ...], Matcher] = field(default_factory=dict, repr=False)

    @property
    def loggers(self) -> set[str]:
        return self.records.loggers

    @property
    def levels(self) -> set[str]:
        return self.records.levels

    @property
    def event_names(self) -> set[str]:
        return self.records.event_names

    def blocks(self) -> Iterator[Sequence[LogRecord]]:
        """The records, in the pieces that a reader is fed."""
        return filter(None, self.records.blocks())

    def events(self, name: str) -> list[LogRecord]:
        """The events with this name."""
        return [record for record in self.records if record.event == name] if name in self.event_names else []

    def decode(self, record: LogRecord, shape: type[T]) -> T | None:
        """An event's data, as a type that msgspec knows. Data that does not fit is the gap `bad_event`, and None."""
        try:
            return msgspec.json.decode(record.json, type=shape, strict=False)
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            remedy = "copy the capture again, or update obsdk"
            self.add_gap("bad_event", f"a {record.event or record.marker} event cannot be read ({error})", remedy)
            return None

    def matcher(self, rules: Iterable[LogRule]) -> Callable[[LogRecord], tuple[str, re.Match[str]] | None]:
        """Gives the name and the match of the first rule that a message matches.

        Messages that have a rule's hint and match no rule become the gap `unmatched_lines`.
        """
        return self._matcher(tuple(rules)).match

    def sift(self, rules: Iterable[LogRule], records: Sequence[LogRecord]) -> list[LogRecord]:
        """Quickly leave out one-line messages below WARN that no rule can match. The last record always stays."""
        return self._matcher(tuple(rules)).sift(records)

    def _matcher(self, rules: tuple[LogRule, ...]) -> Matcher:
        return self._matchers.get(rules) or self._matchers.setdefault(rules, Matcher(rules))

    def scan(self, rules: Iterable[LogRule]) -> Iterator[tuple[str, re.Match[str], LogRecord]]:
        """A pass over all the records with `matcher`: each match's rule, the match and the record."""
        self._matchers.pop(rules := tuple(rules), None)  # So that a second pass counts no line again.
        match = self.matcher(rules)
        return ((*found, record) for record in self.records if (found := match(record)))

    def attach(self, app: Application, process_id: str | None = None, **columns: object) -> str:
        """Make this log a process of `app`, with further `process` columns, and give the process's id.

        The log's gaps and its users' spans then go to `app`. A log can be attached to several applications.
        """
        process_id = self._attached[app] = process_id or self._attached.get(app) or f"process:{self.id}"
        names = ("host", "pid", "boot_id", "pid_namespace", "monotonic_offset_ns", "clock_shift_ns")
        known = {name: getattr(self, name) for name in names}
        app.add("process", **{"id": process_id, **known, **columns})
        return process_id

    def bind(self, app: Application, span_id: str, start: LogRecord, end: LogRecord | None = None) -> dict[str, int]:
        """Tie a span to the thread that logged `start`, and add and return the measures between the two records.

        With no `end`, or one from another thread, they run to that thread's last reading before it.
        It sets the span's process and thread, and not its times.
        """
        process_id = self._attached.get(app) or self.attach(app)
        if (thread := start.thread) is None:
            app.add("span", id=span_id, process_id=process_id)
            return {}
        if self.records.has_markers:
            self._bound.append(Binding(app, span_id, start, end))
        last = end if end is not None and end.thread is thread else self._last_reading(thread, start, end)
        measures = measures_between(start, last) if last else {}
        split = {f"obsdk.{name}_ns": measures[name] for name in _SPLIT if name in measures}
        app.add("span", id=span_id, process_id=process_id, thread_id=thread.id, attributes=split or None)
        if last:
            interval = {"subject_id": span_id, "start_ns": start.time_ns, "end_ns": last.time_ns}
            for name, value in measures.items():
                unit = "count" if name == "classes_loaded" else "ns"
                app.add("measure", name=name, value=value, unit=unit, **interval)
        return measures

    def _last_reading(self, thread: LogThread, start: LogRecord, end: LogRecord | None) -> LogRecord | None:
        samples = self.samples.get(thread.id, [])
        count = bisect_right(samples, end.time_ns, key=lambda sample: sample.time_ns) if end else len(samples)
        return samples[count - 1] if count and samples[count - 1].time_ns > start.time_ns else None

    def add_gap(self, code: str, message: str, remedy: str | None = None, count: int = 1) -> None:
        """Report a loss to whichever applications this log is attached to."""
        self._gaps.append((code, redact(f"{self.source}: {message}"), remedy, count))
