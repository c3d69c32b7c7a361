"""Kafka: brokers, consumer groups, Streams and Connect."""

from __future__ import annotations

import obsdk


@obsdk.hookimpl
def obsdk_framework() -> obsdk.Framework:
    from obsdk_kafka._framework import KAFKA

    return KAFKA


@obsdk.hookimpl
def obsdk_log_reader(log: obsdk.ProcessLog, loader: obsdk.Loader) -> type[obsdk.LogReader] | None:
    # Beside another framework, that one runs the job that is watched. Text has no busy times.
    if "kafka" not in log.frameworks or (loader.watching and (len(log.frameworks) > 1 or log.kind == "text")):
        return None
    from obsdk_kafka.read.logs import Logs

    return Logs


@obsdk.hookimpl
def obsdk_reader(source: obsdk.Source) -> type[obsdk.SourceReader] | None:
    if not (source.url or "").lower().startswith("kafka://"):
        return None
    from obsdk_kafka.read.broker.reader import Brokers

    return Brokers


@obsdk.hookimpl
def obsdk_analyses(framework: str | None) -> list[obsdk.Analysis | obsdk.Advice | obsdk.Catalogue]:
    if framework not in ("kafka", None):
        return []
    from obsdk_kafka.advice.analysis import ANALYSIS
    from obsdk_kafka.advice.failures import CATALOGUE
    from obsdk_kafka.advice.lag import ADVICE

    return [ANALYSIS, ADVICE, CATALOGUE]
