"""Apache Spark: event logs, History Servers, captures and text logs, and the wording of Spark's advice."""

from __future__ import annotations

from typing import TYPE_CHECKING

import lazy_loader

import obsdk
from obsdk_spark import read
from obsdk_spark._settings import Settings, format_size, parse_bytes

if TYPE_CHECKING:
    from obsdk_spark.advice.context import Context
    from obsdk_spark.advice.fixes import overhead

__all__ = ["Context", "Settings", "format_size", "overhead", "parse_bytes"]
__getattr__ = lazy_loader.attach(__name__, [], {"advice.context": ["Context"], "advice.fixes": ["overhead"]})[0]


@obsdk.hookimpl
def obsdk_framework() -> obsdk.Framework:
    from obsdk_spark._framework import FRAMEWORK

    return FRAMEWORK


@obsdk.hookimpl
def obsdk_log_reader(log: obsdk.ProcessLog, loader: obsdk.Loader) -> type[obsdk.LogReader] | None:
    if "spark" not in log.frameworks:
        return None
    if loader.watching and log.kind == "text":
        from obsdk_spark.read.logs.text import Texts

        return Texts
    from obsdk_spark.read.logs.captures import Captures

    return Captures


@obsdk.hookimpl
def obsdk_reader(source: obsdk.Source, loader: obsdk.Loader) -> type[obsdk.SourceReader] | None:
    # Databricks' parts are out of order by name, so a watch must read them whole.
    if not read.is_event_log(source) or (loader.watching and b"DBCEventLogging" in source.head[:200]):
        return None
    from obsdk_spark.read.event_logs import EventLogs

    return EventLogs


@obsdk.hookimpl
def obsdk_read(loader: obsdk.Loader) -> None:
    loader.claim(lambda source: source.url and read.read_history(source.url, loader))
    for app in loader.applications:
        if app.framework == "spark" and not app.ended and all(gap.code != "end_missing" for gap in app.gaps):
            message = "the log has no application end: the run is still going, was killed, or its log was cut"
            app.add_gap("end_missing", message, "figures cover what was written")


@obsdk.hookimpl
def obsdk_harmless_settings() -> list[str]:
    from obsdk_spark._harmless import NAMES

    return NAMES.split()


@obsdk.hookimpl
def obsdk_analyses(framework: str | None) -> list[obsdk.Analysis | obsdk.Advice | obsdk.Catalogue]:
    if framework not in ("spark", None):
        return []
    from obsdk_spark.advice import ANALYSES

    return ANALYSES
