"""One fleet run: list, analyse what is new, and write the results."""

import hashlib
import os
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any

import obsdk
from obsdk_fleet import _engines
from obsdk_fleet._logs import logs_under
from obsdk_fleet._parquet import write_tables
from obsdk_fleet._state import State
from obsdk_fleet._summary import Fleet, page, summarise
from obsdk_fleet._worker import Settings


def run(
    root: str,
    output: str,
    settings: Settings,
    workers: int | None,
    spark: Any,
    retry_errors: bool,
    progress: Callable[[int, int], None] | None,
) -> Fleet:
    if root.lower().startswith(("http://", "https://")) or "://" in output:
        raise obsdk.InputError("fleet reads a directory or a bucket, and writes to a local directory")
    directory, destination = Path(output).absolute(), _destination(settings)
    logs = logs_under(root, output)
    if (first := next(logs, None)) is None:
        raise obsdk.InputError(f"{obsdk.redact(root)}: holds no files outside {output}; give the directory of the logs")
    try:
        directory.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise obsdk.InputError(f"{output}: {error.strerror}; the output must be a directory") from None
    with closing(State(directory)) as state:
        total, unchanged = state.queue((log for part in ([first], logs) for log in part), destination, retry_errors)
        if spark is None:
            results = _engines.locally(state.waiting(), settings, workers)
        else:
            results = _engines.on_spark(state.waiting(), settings, spark, workers)
        undelivered = 0
        with closing(results):
            for done, (log, rows) in enumerate(results, 1):
                undelivered += state.record(log, rows, destination)
                if progress:
                    progress(done, total)
        with write_tables(state.rows(), directory) as database:
            fleet = summarise(database, output, total, unchanged, undelivered)
            (directory / "index.html").write_text(page(fleet, database), encoding="utf-8")
    return fleet


def _destination(settings: Settings) -> str | None:
    """Names where spans go, without storing a URL that may hold a password."""
    names = ("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "OTEL_EXPORTER_OTLP_ENDPOINT")
    endpoint = settings.endpoint or next(filter(None, map(os.environ.get, names)), "")
    return hashlib.sha256(obsdk.redact(endpoint).encode()).hexdigest()[:16] if settings.export else None
