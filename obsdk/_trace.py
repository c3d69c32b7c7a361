"""Loaded applications, to analyse, query and export."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterable, Mapping
from types import TracebackType
from typing import TYPE_CHECKING, Any, Self

import duckdb

from obsdk._findings.analysis import analyse
from obsdk._findings.summary import summarise
from obsdk._model.application import Application
from obsdk._model.query import Queries
from obsdk._model.store import release
from obsdk._output.verdict import Report
from obsdk._plugins import Plugins

if TYPE_CHECKING:
    from opentelemetry.sdk.trace.export import SpanExporter

    from obsdk._output.otlp.records import ExportResult


class Trace:
    """What `obsdk.load` returns. It holds its tables in memory until it is closed or collected."""

    def __init__(self, database: duckdb.DuckDBPyConnection, applications: list[Application], plugins: Plugins) -> None:
        self.applications = sorted(applications, key=lambda app: (app.start_ns or 0, app.id))
        self._database, self._plugins = database, plugins
        self._lock = threading.RLock()
        self._queries: Queries | None = None
        self._closed = False
        self._analysed: set[Application] = set()
        for app in applications:
            app._analyse = self._analyse
            app._report = lambda app: summarise(self._analyse(app))

    @property
    def warnings(self) -> list[str]:
        """Skipped files and broken plugins. What an application lost is in its gaps."""
        return list(dict.fromkeys(self._plugins.warnings))

    def analyze(self) -> Report:
        """Run every analysis that applies, once, and report on each application."""
        return self._report(brief=False)

    def query(self, sql: str, *parameters: object) -> list[dict[str, Any]]:
        """Run a DuckDB SELECT on the tables of all applications, with `?` for each parameter."""
        names, rows = self._query(sql, parameters)
        return [dict(zip(names, row, strict=True)) for row in rows]

    def export(
        self,
        *,
        endpoint: str | None = None,
        file: str | os.PathLike[str] | None = None,
        exporter: SpanExporter | None = None,
        all_tasks: bool = False,
        traceparent: str | None = None,
        protocol: str | None = None,
        headers: Mapping[str, str] | None = None,
        max_spans: int | None = None,
        max_bytes: int | None = None,
        only: Iterable[Application] | None = None,
    ) -> ExportResult:
        """Send the applications, or `only` some, as OpenTelemetry spans, and say how many arrived.

        `exporter` is any OpenTelemetry `SpanExporter`, which is not shut down. The rest are `obsdk export`'s options.
        """
        from obsdk._output.otlp.api import export

        with self._lock:
            return export(
                list(map(self._analyse, self.applications if only is None else only)),
                endpoint=endpoint,
                file=file,
                exporter=exporter,
                all_tasks=all_tasks,
                traceparent=traceparent,
                protocol=protocol,
                headers=headers,
                max_spans=max_spans,
                max_bytes=max_bytes,
            )

    def html(self) -> str:
        """The report as one self-contained page."""
        from obsdk._output.pages.page import render

        with self._lock:
            return render(self._analysed_applications())

    def write_trace_events(self, path: str | os.PathLike[str]) -> None:
        """Write the timeline in Trace Event format, which Perfetto and Trace Compass open."""
        from obsdk._output.trace_events import write

        with self._lock:
            write(self._analysed_applications(), path)

    def close(self) -> None:
        """Free the tables."""
        with self._lock:
            if self._queries:
                self._database.close()
            elif not self._closed:
                database, self._database = self._database, self._database.cursor()
                self._database.close()  # The database itself may go on to serve another trace.
                release(database, [app._store for app in self.applications])
            self._closed = True

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None) -> None:
        self.close()

    def _repr_html_(self) -> str:
        from obsdk._output.pages.page import notebook

        with self._lock:
            return notebook(self._analysed_applications())

    def _report(self, *, brief: bool) -> Report:
        with self._lock:
            applications = [summarise(app, brief=brief) for app in self._analysed_applications()]
            return Report(applications=applications, warnings=self.warnings)

    def _query(self, sql: str, parameters: tuple[object, ...] = ()) -> tuple[list[str], list[tuple[Any, ...]]]:
        with self._lock:
            self._queries = self._queries or Queries(self._database, self._analysed_applications())
            return self._queries.run(sql, parameters)

    def _analysed_applications(self) -> list[Application]:
        return [self._analyse(app) for app in self.applications]

    def _analyse(self, app: Application) -> Application:
        if app not in self._analysed:
            offered = [
                item for items in self._plugins.call("obsdk_analyses", framework=app.framework) for item in items
            ]
            for fault in dict.fromkeys(self._plugins.faults):
                app.add_gap("plugin_failed", fault)
            self._analysed.add(app)
            analyse(app, offered)
        return app
