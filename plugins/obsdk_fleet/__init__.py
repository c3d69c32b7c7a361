"""Analyse every log under a path into Parquet tables, and rank the jobs by the core-hours that could be saved."""

from __future__ import annotations

from typing import TYPE_CHECKING

import lazy_loader

import obsdk

if TYPE_CHECKING:
    import click

    from obsdk_fleet._follower import follow
    from obsdk_fleet._run import fleet

__all__ = ["fleet", "follow"]
__getattr__ = lazy_loader.attach(__name__, submod_attrs={"_run": ["fleet"], "_follower": ["follow"]})[0]


@obsdk.hookimpl
def obsdk_commands() -> list[click.Command]:
    from obsdk_fleet._command import command

    return [command]
