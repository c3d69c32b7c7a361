"""Apache Flink: job archives, the REST API, logs and captures."""

from __future__ import annotations

import re

import obsdk

_ARCHIVE = re.compile(rb'\s*\{\s*"archive"\s*:\s*\[')


@obsdk.hookimpl
def obsdk_framework() -> obsdk.Framework:
    from obsdk_flink import _framework

    return _framework.framework()


@obsdk.hookimpl
def obsdk_record() -> obsdk.Recorder:
    from obsdk_flink.launch.setup import recorder

    return recorder()


@obsdk.hookimpl
def obsdk_log_reader(log: obsdk.ProcessLog) -> type[obsdk.LogReader] | None:
    if "flink" not in log.frameworks:
        return None
    from obsdk_flink.read.logs import Logs

    return Logs


@obsdk.hookimpl
def obsdk_reader(source: obsdk.Source, loader: obsdk.Loader) -> type[obsdk.SourceReader] | None:
    if not (source.url or "").lower().startswith("http"):
        return None
    from obsdk_flink.read.server import reader_for

    return reader_for(source, loader)


@obsdk.hookimpl
def obsdk_read(loader: obsdk.Loader) -> None:
    for source in loader.claim(lambda source: _ARCHIVE.match(source.head)):
        from obsdk_flink.read import archive

        archive.read(loader, source)


@obsdk.hookimpl
def obsdk_harmless_settings() -> list[str]:
    from obsdk_flink._harmless import NAMES

    return NAMES.split()


@obsdk.hookimpl
def obsdk_analyses(framework: str | None) -> list[obsdk.Analysis | obsdk.Advice | obsdk.Catalogue]:
    if framework not in ("flink", None):
        return []
    from obsdk_flink.advice.analysis import ANALYSIS
    from obsdk_flink.advice.failures import CATALOGUE
    from obsdk_flink.advice.remedies import ADVICE

    return [ANALYSIS, ADVICE, CATALOGUE]
