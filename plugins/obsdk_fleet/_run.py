"""One fleet run: list, analyse what is new, send its spans, and write the results."""

import os
from collections.abc import Callable
from contextlib import ExitStack, closing
from itertools import chain
from pathlib import Path
from typing import Any

import obsdk
from obsdk_fleet import _engines
from obsdk_fleet._logs import logs_under
from obsdk_fleet._output import STATE, check_places, opened
from obsdk_fleet._sender import Sender
from obsdk_fleet._summary import Fleet
from obsdk_fleet._worker import Settings


def fleet(
    root: str | os.PathLike[str],
    output: str | os.PathLike[str],
    *,
    workers: int | None = None,
    spark: Any = None,
    timeout_s: float = 600,
    memory_mb: int = 4096,
    export: bool = False,
    endpoint: str | None = None,
    retry_errors: bool = False,
    site: bool = True,
    progress: Callable[[int, int], None] | None = None,
    **options: Any,
) -> Fleet:
    """Bring the tables and the site in `output` up to date with the logs under `root`.

    With a `spark` session the logs are analysed on its executors, and otherwise by `workers` local processes. Each log
    gets `timeout_s` and `memory_mb`. `progress` is called with the logs done and their total. `layout`, `timezone`,
    `show_settings` and the fields of `obsdk.Limits` say how logs are read.
    """
    root, directory = os.fspath(root), os.fspath(output)
    settings = Settings(timeout_s, memory_mb, export or bool(endpoint), site, options)
    check_places(root, directory)
    logs = logs_under(root, directory)
    empty = obsdk.InputError(
        f"{obsdk.redact(root)}: holds no files outside {directory}; give the directory of the logs"
    )
    if (first := next(logs, None)) is None and not Path(directory, STATE).exists():
        raise empty
    with ExitStack() as stack:
        client = stack.enter_context(obsdk.OtlpClient(endpoint=endpoint)) if settings.export else None
        out = stack.enter_context(opened(directory, settings, endpoint))
        if first is None:
            raise empty
        state, sender = out.state, client and Sender(out.state.outbox, client)
        total, out.unchanged = state.queue(chain([first], logs), retry_errors)
        if spark is None:
            results = _engines.locally(state.waiting(), settings, workers)
        else:
            results = _engines.on_spark(state.waiting(), settings, spark, workers)
        for log, result in stack.enter_context(closing(results)):
            out.record(log, result)
            if sender and not sender.problem and out.analysed < total:
                sender.send(more_to_read=True)
            if progress:
                progress(out.analysed, total)
        if sender:
            sender.send()
            out.undelivered = state.outbox.unsent_logs() + sender.partly_refused
        return out.publish()
