"""The settings for a recurring Spark job's next run, from the logs of its past runs: `obsdk tune`."""

from __future__ import annotations

from typing import TYPE_CHECKING

import lazy_loader

import obsdk

if TYPE_CHECKING:
    import click

    from obsdk_tune._summarise import summarise
    from obsdk_tune._summary import Summary
    from obsdk_tune._tune import tune
    from obsdk_tune._tuning import Tuning

__all__ = ["Summary", "Tuning", "summarise", "tune"]
__getattr__ = lazy_loader.attach(__name__, submod_attrs={f"_{name.lower()}": [name] for name in __all__})[0]


@obsdk.hookimpl
def obsdk_commands() -> list[click.Command]:
    from obsdk_tune._command import command

    return [command]
