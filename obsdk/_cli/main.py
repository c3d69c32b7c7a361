"""The `obsdk` command: gathers the subcommands, and turns errors into one line and an exit code."""

import gc
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import click

from obsdk._cli.analyze import analyze, demo
from obsdk._cli.export import export
from obsdk._cli.launch import COMMANDS as CAPTURE_COMMANDS
from obsdk._cli.outputs import guard_standard_output, let_go_of_output
from obsdk._cli.query import query
from obsdk._cli.sources import warn
from obsdk._errors import Error, raise_if_fatal
from obsdk._plugins import Plugins, debugging, describe
from obsdk._redact import redact
from obsdk._text import printable

_UNUSABLE = 2


@contextmanager
def _exit_codes() -> Iterator[None]:
    """Give each failure its line and its code. Click would give some of them 1, which means that a rule was met."""
    try:
        try:
            yield
        except Exception as error:
            raise_if_fatal(error)
            raise
    except (click.ClickException, click.exceptions.Exit):
        raise
    except (KeyboardInterrupt, click.Abort):
        sys.exit(128 + signal.SIGINT)
    except BrokenPipeError:
        sys.exit(128 + signal.SIGPIPE)
    except Exception as error:
        if debugging() and not isinstance(error, Error):
            raise
        click.echo(printable(redact(f"obsdk: {_explain(error)}")), err=True)
        sys.exit(_UNUSABLE)


class _Group(click.Group):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        with _exit_codes():
            return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        with _exit_codes():
            super().invoke(ctx)
            if sys.stdout:
                sys.stdout.flush()


def build_cli(plugins: Plugins) -> click.Group:
    cli = _Group(
        "obsdk",
        help="Why is my dataflow job slow, and what do I change? Start with `obsdk demo`.",
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
    )
    offered = [command for commands in plugins.call("obsdk_commands") for command in commands]
    for command in (*offered, analyze, demo, query, export, *CAPTURE_COMMANDS):
        cli.add_command(command)
    return click.version_option(package_name="obsdk")(cli)


def main() -> None:
    # numpy starts a thread per core as it is imported, and nothing here multiplies matrices.
    blas_threads = os.environ.get("OPENBLAS_NUM_THREADS")
    if blas_threads is None and sys.argv[1:2] != ["run"]:
        os.environ["OPENBLAS_NUM_THREADS"] = "1"
    gc.set_threshold(200_000, 20, 100)  # Bulk reading makes millions of tuples and no cycles.
    bytes(16 << 20)  # Once glibc has freed a block this large, it stops going to the kernel for each smaller array.
    guard_standard_output()
    try:
        with _exit_codes():
            plugins = Plugins()
            cli = build_cli(plugins)
            warn(plugins.warnings)
            cli.main(prog_name="obsdk", obj=set(plugins.warnings))
    finally:
        let_go_of_output()
        gc.freeze()  # Spares a last collection of everything on the way out.


def _explain(error: Exception) -> str:
    if isinstance(error, Error):
        return str(error)
    if isinstance(error, MemoryError):
        return "ran out of memory, so there is no result; allow it more, or give it fewer sources at once"
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return f"unexpected {describe(error)}; rerun with OBSDK_DEBUG=1 and report the traceback"
