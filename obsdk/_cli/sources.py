"""What every command that reads sources shares: its options, a progress bar, warnings and `--fail-on`'s exit."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, TypeVar

import click

from obsdk._ingest.sources.limits import Limits
from obsdk._text import printable

if TYPE_CHECKING:
    from obsdk._trace import Trace

_Command = TypeVar("_Command", bound=Callable[..., Any])
_LIMITS = {
    "max_line_bytes": "Refuse a file with a longer line.",
    "max_expansion": "Refuse a file that unpacks to more times its size, once past 1 GiB.",
    "max_archive_depth": "Refuse archives nested deeper.",
    "max_tasks": "Refuse a run with more tasks. Each takes about 0.3 kB of memory.",
}
_READER_OPTIONS = {
    "layout": (
        "PATTERN",
        "The log4j, Logback or Spring pattern of text logs that are not in a stock layout. It needs %d or %r before "
        "%m, and English months.",
    ),
    "timezone": ("ZONE", "The time zone of text logs that name none, such as Europe/Paris."),
}


def source_options(command: _Command) -> _Command:
    """Add the options that control reading to a click command, which takes them as `**options`."""
    for name, text in reversed(_LIMITS.items()):
        flag = f"--{name.replace('_', '-')}"
        default = getattr(Limits, name)
        option = click.option(flag, type=click.IntRange(1), metavar="N", default=default, show_default=True, help=text)
        command = option(command)
    text = "Show this setting's value. * stands for any text, but not in a name that suggests a secret. Repeatable."
    command = click.option("--show-setting", "show_settings", metavar="NAME", multiple=True, help=text)(command)
    for name, (metavar, text) in reversed(_READER_OPTIONS.items()):
        command = click.option(f"--{name}", metavar=metavar, help=text)(command)
    return command


def load_for_command(sources: Iterable[str], **options: Any) -> Trace:
    """`obsdk.load` for a command with `source_options`: it shows progress, and prints warnings to standard error."""
    from obsdk._load import load
    from obsdk._model.secrets import Secrets

    limits = Limits(**{name: options.pop(name) for name in _LIMITS if name in options})
    with _progress_bar() as progress:
        given = {name: value for name, value in options.items() if value is not None}
        trace = load(sources, limits=limits, progress=progress, **given)
    if context := click.get_current_context(silent=True):  # `diff` prints two loads side by side.
        trace.applications[0]._secrets._pool(context.meta.setdefault("obsdk.secrets", Secrets()))
    warn(trace.warnings)
    return trace


def warn(warnings: Iterable[str]) -> None:
    """Print each warning once in a command's life."""
    context = click.get_current_context(silent=True)
    printed = context.ensure_object(set) if context else set()
    for warning in warnings:
        if warning not in printed:
            printed.add(warning)
            click.echo(printable(f"obsdk: warning: {warning}"), err=True)


def exit_if_met(reasons: Sequence[str]) -> None:
    """End a command with code 1 if `Rule.met_by` gave any reason, and print them to standard error."""
    for reason in reasons:
        click.echo(f"obsdk: {reason}", err=True)
    if reasons:
        raise click.exceptions.Exit(1)


@contextmanager
def _progress_bar() -> Iterator[Callable[[int, int], None] | None]:
    if not sys.stderr.isatty():
        yield None
        return
    from tqdm import tqdm

    with tqdm(desc="reading", unit="B", unit_scale=True, delay=1, leave=False) as bar:

        def show(done: int, total: int) -> None:
            bar.total = total
            bar.update(done - bar.n)

        yield show
