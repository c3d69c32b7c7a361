"""`obsdk fleet`."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import click

import obsdk
import obsdk_fleet

_UNDELIVERED = 3
_SECONDS = click.FloatRange(0, min_open=True)


@click.command("fleet")
@click.argument("root")
@click.option(
    "-o", "--output", required=True, metavar="DIR", help="Where the tables, the page and the progress are kept."
)
@click.option("--engine", type=click.Choice(["local", "spark"]), default="local", help="Where the logs are analysed.")
@click.option("--master", metavar="URL", help="The Spark cluster; by default, that of Spark's own configuration.")
@click.option("--workers", type=click.IntRange(1), metavar="N", help="Logs analysed at once; by default, one per core.")
@click.option(
    "--timeout", "timeout_s", type=_SECONDS, metavar="SECONDS", default=600, help="For one log; 600 by default."
)
@click.option(
    "--memory", "memory_mb", type=click.IntRange(1), metavar="MB", default=4096, help="For one log; 4096 by default."
)
@click.option("--export", is_flag=True, help="Also send every application over OTLP, as the OTEL_* variables say.")
@click.option("--endpoint", metavar="URL", help="Also send every application to this OTLP receiver.")
@click.option(
    "--retry-errors", is_flag=True, help="Analyse again the logs that gave an error, though they are unchanged."
)
@click.option("--json", "as_json", is_flag=True, help="Print the ranking as JSON.")
@obsdk.source_options
def command(root: str, output: str, engine: str, master: str | None, as_json: bool, **options: Any) -> None:
    """Rank every job under a path by what could be saved."""
    from tqdm import tqdm

    with _session(engine, master) as spark, tqdm(desc="logs", unit="log", disable=None, leave=False) as bar:

        def progress(done: int, total: int) -> None:
            bar.total = total
            bar.update(done - bar.n)
            if bar.disable and total and (done == total or done % max(total // 20, 100) == 0):
                click.echo(f"obsdk: {done:,} of {total:,} logs", err=True)

        result = obsdk_fleet.fleet(root, output, spark=spark, progress=progress, **options)
    click.echo(result.model_dump_json() if as_json else str(result))
    if result.undelivered:
        click.echo(f"obsdk: spans of {result.undelivered:,} logs did not arrive; run again to resend them", err=True)
        raise click.exceptions.Exit(_UNDELIVERED)


@contextmanager
def _session(engine: str, master: str | None) -> Iterator[Any]:
    if engine == "local":
        if master:
            raise click.UsageError("--master needs --engine spark")
        yield None
        return
    try:
        from pyspark.sql import SparkSession
    except ImportError:
        raise obsdk.MissingExtraError("--engine spark", "fleet-spark") from None
    builder = SparkSession.builder.appName("obsdk fleet")
    try:
        session = (builder.master(master) if master else builder).getOrCreate()
    except Exception as error:  # PySpark's and Py4J's own.
        raise obsdk.InputError(f"Spark did not start: {str(error)[:300]}; check --master and Java") from None
    try:
        yield session
    finally:
        session.stop()
