"""One run of one application: what readers fill and analyses read."""

from __future__ import annotations

import hmac
import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from obsdk._model.gap import Gap
from obsdk._model.scheduler import ScheduledBy, scheduled_by
from obsdk._model.schema import Table
from obsdk._model.secrets import Secrets
from obsdk._model.store import Store

if TYPE_CHECKING:
    from obsdk._findings.analysis import Analysis
    from obsdk._findings.cause import Cause, Throughput
    from obsdk._findings.edits import Edit, Simulator
    from obsdk._findings.failures.records import Catalogue
    from obsdk._findings.finding import Finding
    from obsdk._findings.report import ApplicationReport
    from obsdk._model.scaler import Scaler
    from obsdk._model.timeline import Timeline

_FREE_TEXT = ("name", "error", "stack_trace", "end_reason")
_DIGEST_KEY = os.urandom(32)


class Application:
    """Get one from `Loader.application` or `Trace.applications`. Use it from one thread at a time."""

    ROOT = "application"
    """The id of the application's own span."""

    def __init__(self, store: Store, framework: str, id: str, attempt: str | None) -> None:
        self.framework = framework
        self.id = id
        self.attempt = attempt
        self.run: object = None
        """What tells it from other runs with its id. A stored history gives that, and a text log does not."""
        self.name: str | None = None
        self.version: str | None = None
        self.status: str | None = None
        """`succeeded`, `failed`, `cancelled` or `running`; `unknown` if no reader could tell."""
        self.error: str | None = None
        self.start_ns: int | None = None
        """Where no reader sets it, loading takes the first known time; likewise the last for `end_ns`."""
        self.end_ns: int | None = None
        self.ended = False
        """Whether an end was recorded."""
        self.complete_ns: int | None = None
        """For `watch`: a reader's promise that no row to come starts before this."""
        self.streaming = False
        """Whether its tasks run side by side for as long as it does, so that it has no critical path."""
        self.interactive = False
        """Whether a person drives it, as in a shell or a notebook, so that its driver's idle time is no waste."""
        self.scheduled = True
        """Whether a scheduler placed its tasks. If they only divide up its time, the shared findings do not apply."""
        self.traceparent: str | None = None
        self.simulator: Simulator | None = None
        self.throughput: Callable[[Sequence[Edit]], Throughput | None] | None = None
        """For a stream, what prices edits."""
        self.scaler: Scaler | None = None
        self.causes: tuple[Cause, ...] = ()
        """What the analyses so far have detected, before pricing and ranking."""
        self.checked: list[str] = []
        """Once it is analysed, the causes that were looked for and not found, as the verdict names them."""
        self.cannot_see: list[str] = []
        """What this kind of source cannot show, as the verdict names it."""
        self.notes: list[str] = []
        """Further lines for the verdict."""
        self.ignored_events: Counter[str] = Counter()
        """Event types that no reader uses, with their counts."""
        self.options: Mapping[str, object] = {}
        """The further keyword arguments of `obsdk.load`, for analyses."""
        self._store = store
        self._secrets = Secrets()
        self._digests: dict[str, bytes | None] = {}
        self._hidden_ids: dict[str, int] = {}
        self._swept: dict[str, int] = {}
        self._timeline: tuple[int, Timeline] | None = None
        self._gaps: dict[str, Gap] = {}
        self._skipped_analyses: dict[str, str] = {}
        self._terms: Mapping[str, str] = {}
        self._catalogues: Sequence[Catalogue] = ()
        self._findings: list[Finding] | None = None
        self._analyse: Callable[[Application], object] | None = None
        self._report: Callable[[Application], ApplicationReport] | None = None
        self._analyses_run: list[Analysis] = []

    def __repr__(self) -> str:
        return f"<Application {self.framework} {self.id}>"

    def add(self, table: str, /, **row: object) -> None:
        """Add a row, or more columns of the row with the same key. Secrets in its text are redacted."""
        for column in _FREE_TEXT:
            if isinstance(text := row.get(column), str):
                row[column] = self._secrets.redact(text)
        if isinstance(attributes := row.get("attributes"), Mapping):
            row["attributes"] = {
                name: self._attribute(name, value) if isinstance(value, str) else value
                for name, value in attributes.items()
                if value is not None
            }
        self._store.add(table, row)

    def _attribute(self, name: str, value: str) -> str:
        setting = name.removeprefix(f"{self.framework}.conf.")
        if setting == name:
            return self._secrets.attribute(name, value)
        self._digests[name] = _digest(value)
        return self._secrets.setting(setting, value)

    def extend(self, table: str, columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
        """Add many rows, fast. Their secrets are hidden once loading, or analysis, has ended."""
        self._store.extend(table, columns, rows)

    def extend_columns(self, table: str, columns: Mapping[str, Sequence[object]]) -> None:
        """Like `extend`, with a list for each column, which is faster still."""
        self._store.extend_columns(table, columns)

    def create(self, table: Table, rows: Callable[[], Iterable[Sequence[object]]] | None = None) -> None:
        """Make a table of the caller's own, which can then be filled and queried like the others.

        `rows` fills it when it is first queried. They are not searched for secrets: take their text from other tables.
        """
        self._store.create(table, rows)

    def drop(self, table: str) -> None:
        """Remove a table that was made with `create`."""
        self._store.drop(table)

    def add_settings(self, settings: Mapping[str, object]) -> None:
        """Record configuration. A value is kept only if it is known to be harmless, or the user asks for it."""
        given = {name: str(value) for name, value in settings.items() if value is not None}
        self._digests |= {name: _digest(value) for name, value in given.items()}
        rows = [(self._secrets.redact(name), self._secrets.setting(name, value)) for name, value in given.items()]
        self._store.extend("setting", ("name", "value"), rows)

    def setting_digest(self, name: str) -> bytes | None:
        """Equal for equal values, hidden or not, within this process alone. A job's own value comes first.

        None if the setting is absent, or the source itself hid its value.
        """
        return self._digests.get(f"{self.framework}.conf.{name}", self._digests.get(name))

    def add_gap(self, code: str, message: str, remedy: str | None = None, count: int = 1) -> None:
        """Report a loss. Losses with one code are counted together, under the first one's message."""
        if code in self._gaps:
            self._gaps[code].count += count
        else:
            self._gaps[code] = Gap(code=code, count=count, message=self._secrets.redact(message), remedy=remedy)

    def term(self, word: str) -> str:
        """The framework's own name for a thing, such as Hadoop's `container` for `executor`."""
        return self._terms.get(word, word)

    @property
    def seconds(self) -> float:
        """Its length, as far as it is known."""
        return ((self.end_ns or 0) - (self.start_ns or 0)) / 1e9

    @property
    def worthwhile_s(self) -> float:
        """A saving below this is within the noise between two runs."""
        return max(0.5, min(0.05 * self.seconds, 60))

    @property
    def findings(self) -> list[Finding]:
        """The most important first. Asking for them runs the analyses, unless that has been done."""
        if self._findings is None and self._analyse:
            self._analyse(self)
        if self._findings is None:
            raise RuntimeError("findings are made after every reader and analysis: yield a Cause, or read app.causes")
        return self._findings

    @property
    def gaps(self) -> list[Gap]:
        return list(self._gaps.values())

    @property
    def settings(self) -> dict[str, str]:
        return dict(self.rows("setting", "name", "value"))

    @property
    def scheduled_by(self) -> ScheduledBy | None:
        """The scheduler's task that started it, if its settings say."""
        return scheduled_by(self.settings, self.framework)

    @property
    def timeline(self) -> Timeline:
        """Its spans, processes and tasks in memory, which costs far less than a query for each question."""
        from obsdk._model.timeline import Timeline  # It imports numpy, which `watch` and `run` can do without.

        version = sum(self._store.changes[table] for table in ("span", "task", "process"))
        if self._timeline is None or self._timeline[0] != version:
            self._timeline = version, Timeline(self._store)
        return self._timeline[1]

    def rows(self, table: str, /, *columns: str, **among: Sequence[str]) -> list[Any]:
        """Columns of a table, as in `rows("span", "id", "name", kind=["job"])`. For a small run it needs no SQL."""
        return self._store.select(table, columns, among)

    def sql(self, statement: str, *parameters: object) -> list[tuple[Any, ...]]:
        """Run DuckDB SQL on this application's tables, with `?` for each parameter."""
        return self._store.execute(statement, parameters)

    def query(self, statement: str, *parameters: object) -> list[dict[str, Any]]:
        """Like `sql`, with each row as a dict."""
        result = self._store.run(statement, parameters)
        names = [column[0] for column in result.description]
        return [dict(zip(names, row, strict=True)) for row in result.fetchall()]

    def analyze(self) -> ApplicationReport:
        """Run every analysis that applies, unless that has been done, and give the report."""
        if self._report is None:
            raise RuntimeError("an application cannot be analysed until its load has finished")
        return self._report(self)

    def has(self, table: str) -> bool:
        """Whether the table exists and has a row."""
        return self._store.has(table)


def _digest(value: str) -> bytes | None:
    if re.search(r"\*{6}|\[redacted]|\[hidden]|<redacted>", value):
        return None
    return hmac.digest(_DIGEST_KEY, value.encode(errors="backslashreplace"), "sha256")
