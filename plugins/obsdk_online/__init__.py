"""Online bottleneck detection by critical participation: `obsdk watch`, and `obsdk_online.watch` from Python."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

import lazy_loader

import obsdk

if TYPE_CHECKING:
    import click

    from obsdk_online._kafka import publish
    from obsdk_online._otlp import WindowExporter
    from obsdk_online._watch import watch

__all__ = ["WindowExporter", "publish", "watch"]
_HOMES = {"_otlp": ["WindowExporter"], "_kafka": ["publish"], "_watch": ["watch"]}
__getattr__ = lazy_loader.attach(__name__, [], _HOMES)[0]

_ACTIVITY = re.compile(
    rb'^[ \t]*\{(?=[^\n]*"activity"\s*:\s*")(?=[^\n]*"worker"\s*:)[^\n]*"start_ns"\s*:', re.MULTILINE
)


@obsdk.hookimpl
def obsdk_reader(source: obsdk.Source) -> type[obsdk.SourceReader] | None:
    if not (b'"activity"' in source.head and _ACTIVITY.search(source.head)):
        return None
    from obsdk_online._activity_log import ActivityLogs

    return ActivityLogs


@obsdk.hookimpl
def obsdk_analyses(framework: str | None) -> Iterator[obsdk.Analysis | obsdk.Pattern]:
    from obsdk_online._leader import Leader

    def detect(app: obsdk.Application) -> Iterator[obsdk.Cause | obsdk.Looked]:
        if app.has("activity"):
            from obsdk_online import _report

            yield from _report.detect(app)

    def panels(app: obsdk.Application) -> Iterator[obsdk.Panel]:
        if app.streaming or app.has("activity") or app.sql("select 1 from span where kind = 'micro_batch' limit 1"):
            from obsdk_online import _report

            yield from _report.panels(app)

    yield obsdk.Analysis(name="participation", run=detect, finds=(Leader,), panels=panels)
    if framework is None:
        from obsdk_online._patterns import PATTERNS

        yield from PATTERNS


@obsdk.hookimpl
def obsdk_commands() -> list[click.Command]:
    from obsdk_online import _commands

    return [_commands.watch, _commands.publish]
