"""Kernel correlation: what each task's thread really did."""

from __future__ import annotations

from collections.abc import Callable
from importlib import import_module
from typing import Any

import obsdk

# Each in both byte orders. CTF's metadata may also be text, or in version 2.
_PERF = (b"PERFILE2", b"2ELIFREP")
_PACKET = (b"\xc1\x1f\xfc\xc1", b"\xc1\xfc\x1f\xc1")
_METADATA = (b"\x57\x1d\xd1\x75", b"\x75\xd1\x1d\x57", b"/* CTF 1", b'\x1e{"type":"preamble"')


def _later(module: str, function: str) -> Callable[..., Any]:
    return lambda *arguments: getattr(import_module(f"{__name__}.{module}"), function)(*arguments)


@obsdk.hookimpl(trylast=True)
def obsdk_read(loader: obsdk.Loader) -> None:
    if sources := loader.claim(lambda source: source.head.startswith(_PERF + _PACKET + _METADATA)):
        _later("_reader", "read")(loader, sources)


@obsdk.hookimpl
def obsdk_record() -> obsdk.Recorder:
    import click

    return obsdk.Recorder(
        options=[click.Option(["--kernel"], is_flag=True, help="Record when the job's threads ran, waited and slept.")],
        prepare=_later("record.recipe", "write_recipe"),
        record=_later("record.run", "record_run"),
        check=_later("record.run", "checks"),
    )


@obsdk.hookimpl
def obsdk_analyses() -> list[obsdk.Analysis]:
    from obsdk_kernel.analyse.contention import CpuContention, find_contention

    return [
        obsdk.Analysis(
            name="thread_states",
            run=_later("analyse.states", "analyse"),
            needs=("thread",),
            makes=("task_state", "cpu_wait", "cpu_use", "kernel_path"),
            panels=_later("analyse.panels", "panels"),
        ),
        obsdk.Analysis(name="cpu_contention", run=find_contention, needs=("task_state",), finds=(CpuContention,)),
        obsdk.Analysis(
            name="critical_path_by_thread_state",
            run=_later("analyse.refine", "refine_critical_path"),
            needs=("critical_path", "task_state"),
        ),
    ]
