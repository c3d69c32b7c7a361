"""Profiles and flame graphs for a run, a stage, a task or the critical path."""

from __future__ import annotations

from collections.abc import Callable
from importlib import import_module
from typing import TYPE_CHECKING, Any

import lazy_loader

import obsdk

if TYPE_CHECKING:
    import click

    from obsdk_profile._api import Profile, SendResult, profile, profiles, send, slowest_task

__all__ = ["Profile", "SendResult", "profile", "profiles", "send", "slowest_task"]
__getattr__ = lazy_loader.attach(__name__, submod_attrs={"_api": __all__})[0]


def _later(module: str, function: str) -> Callable[..., Any]:
    return lambda *arguments: getattr(import_module(f"{__name__}.{module}"), function)(*arguments)


@obsdk.hookimpl
def obsdk_record() -> obsdk.Recorder:
    from obsdk_profile.record.options import RECORDER

    return RECORDER


@obsdk.hookimpl
def obsdk_log_reader(log: obsdk.ProcessLog, loader: obsdk.Loader) -> None:
    # A capture says whose its profile files are. Those are read later, once the applications exist.
    if not loader.watching and "profile.start" in log.event_names:
        profiled: Any = loader.options.setdefault("_profiled_logs", [])
        profiled.append(log)


@obsdk.hookimpl(trylast=True)
def obsdk_read(loader: obsdk.Loader) -> None:
    from obsdk_profile.read.recognise import is_profile

    sources = loader.claim(lambda source: is_profile(source, loader))
    if sources or "_profiled_logs" in loader.options:
        _later("read.sources", "read")(sources, loader)


@obsdk.hookimpl
def obsdk_analyses() -> list[obsdk.Analysis]:
    name, panels = _later("_hot_code", "name_hot_code"), _later("render.report", "panels")
    return [
        obsdk.Analysis(name="profile", run=_later("_attribution", "attribute"), needs=("sample",), makes=("profile",)),
        obsdk.Analysis(name="hot_code", run=name, needs=("sample",), after=("profile",), panels=panels),
    ]


@obsdk.hookimpl
def obsdk_commands() -> list[click.Command]:
    from obsdk_profile._command import command

    return [command]
