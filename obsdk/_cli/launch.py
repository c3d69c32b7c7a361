"""The commands `run`, `setup` and `doctor`."""

import os
import signal
import sys
from collections.abc import Callable
from typing import Any

import click

from obsdk._cli.sources import warn
from obsdk._plugins import Plugins
from obsdk._text import printable


class _WithRecorders(click.Command):
    """Takes the options of plugins too, which are imported only once this command is chosen."""

    _added: list[click.Parameter] | None = None

    def get_params(self, ctx: click.Context) -> list[click.Parameter]:
        if self._added is None:
            self._added = [option for recorder in Plugins().call("obsdk_record") for option in recorder.options]
            self.params += self._added
        return super().get_params(ctx)


def _capture_options(command: Callable[..., None]) -> Callable[..., None]:
    for option in (
        click.option(
            "--max-bytes",
            type=click.IntRange(1 << 15),
            help="The most that one process keeps on disk; its oldest part but the first then goes.  "
            "[default: 1 GiB; 256 MiB for Python]",
        ),
        click.option(
            "--logger", "loggers", multiple=True, metavar="NAME[=LEVEL]", help="Capture this logger too, or not if OFF."
        ),
        click.option("--classpath", multiple=True, metavar="PATH", help="The framework's jars, or their directory."),
        click.option("-o", "--output", "directory", required=True, metavar="DIR", help="The directory to write."),
    ):
        command = option(command)
    return command


@click.command(cls=_WithRecorders, context_settings={"allow_interspersed_args": False})
@_capture_options
@click.option(
    "--framework", "frameworks", multiple=True, metavar="NAME", help="The framework, if it is not recognised."
)
@click.argument("command", nargs=-1, type=click.UNPROCESSED)
def run(command: tuple[str, ...], directory: str, **options: Any) -> None:
    """Run a job and capture it, for `analyze`. Exits as the job did.

    The command keeps its standard streams and signals, and JVMs that are still exiting get 10 s. If the capture cannot
    be set up, nothing starts and the exit code is 2. Runs can share a directory. Keep the jar's cache, $OBSDK_CACHE or
    ~/.cache/obsdk, while commands run. Except with Spark, each JVM prints one line about JAVA_TOOL_OPTIONS.
    """
    from obsdk._launch import launch

    code = launch.run(command, directory, forward_signals=True, warn=lambda message: warn([message]), **options)
    if code < 0 and -code in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM, signal.SIGKILL):
        # A shell stops its script on Ctrl-C only if the command died of the signal. The others would dump core.
        if -code != signal.SIGKILL:
            signal.signal(-code, signal.SIG_DFL)
        os.kill(os.getpid(), -code)
    sys.exit(128 - code if code < 0 else code)


@click.command(cls=_WithRecorders)
@_capture_options
@click.argument("framework")
def setup(framework: str, directory: str, **options: Any) -> None:
    """Write the capture jar and the settings for a cluster.

    It needs the jars that the cluster runs, from --classpath or a variable such as FLINK_HOME or KAFKA_HOME. For Spark
    and Hadoop, run it on a host with the cluster's configuration, whose values it keeps.
    """
    from obsdk._launch import launch

    click.echo(launch.setup(framework, directory, warn=lambda message: warn([message]), **options), nl=False)


@click.command(context_settings={"allow_interspersed_args": False})
@click.option("--json", "as_json", is_flag=True, help="Print the checks as JSON.")
@click.argument("submit", nargs=-1, type=click.UNPROCESSED)
def doctor(submit: tuple[str, ...], as_json: bool) -> None:
    """Say what works on this host, and how to get the rest. Exits 0 either way.

    Given a SUBMIT command with no job, such as `spark-submit --master yarn`, run a tiny job to check that cluster.
    """
    import json
    from dataclasses import asdict

    from obsdk import _doctor

    checks = _doctor.doctor(submit)
    if as_json:
        click.echo(json.dumps([asdict(check) for check in checks], indent=2))
        return
    width = max(len(check.name) for check in checks)
    for check in checks:
        click.echo(printable(f"{'yes' if check.works else 'no ':3}  {check.name:{width}}  {check.detail}"))
        if check.remedy and not check.works:
            click.echo(printable(f"{'':{width + 7}}fix: {check.remedy}"))


COMMANDS: list[click.Command] = [run, setup, doctor]
