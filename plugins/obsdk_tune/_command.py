"""`obsdk tune`."""

from typing import Any

import click

import obsdk
import obsdk_tune

_CHOICES = ("goal", "job", "max_cores", "max_memory", "core_hour_price", "gib_hour_price")


@click.command("tune")
@click.argument("sources", nargs=-1, required=True, metavar="SOURCE...")
@click.option(
    "--goal",
    type=click.Choice(["cost", "time"]),
    default="cost",
    help="The fewest core- and memory-hours at no more than 10% longer, which is the default; or the shortest run.",
)
@click.option("--job", metavar="PATTERN", help="Use only the runs of this name; * stands for any text.")
@click.option("--max-cores", type=int, metavar="N", help="Allow so many cores in all, if that is more than it has had.")
@click.option("--max-memory", metavar="SIZE", help="Allow an executor so much heap, such as 8g.")
@click.option("--core-hour-price", type=float, metavar="PRICE", help="Show money, in the currency of this price.")
@click.option("--gib-hour-price", type=float, metavar="PRICE", help="Memory's price. With none, 8 GiB count as a core.")
@click.option("--json", "as_json", is_flag=True, help="Print the answer as JSON.")
@click.option("--conf", is_flag=True, help="Print only the settings, as arguments for spark-submit.")
@click.option("--properties", is_flag=True, help="Print only the settings, as lines to append to a properties file.")
@click.option("--full", is_flag=True, help="With those two, also print what the oldest run had, as logs may expire.")
@obsdk.source_options
def command(sources: tuple[str, ...], as_json: bool, conf: bool, properties: bool, full: bool, **options: Any) -> None:
    """Give a recurring Spark job the settings for its next run, from the logs of its past runs."""
    if as_json + conf + properties > 1:
        raise click.UsageError("choose one of --json, --conf and --properties")
    if full and not (conf or properties):
        raise click.UsageError("--full needs --conf or --properties; --json has `full_settings`")
    choices = {name: options.pop(name) for name in _CHOICES}
    tuning = obsdk_tune.tune(obsdk.load_for_command(sources, **options), **choices)
    if not (conf or properties):
        click.echo(tuning.model_dump_json() if as_json else str(tuning))
        return
    for note in tuning.notes:
        click.echo(obsdk.printable(f"obsdk: {note}"), err=True)
    if conf:
        click.echo(" ".join(tuning.arguments(full)))
    else:
        for name, value in (tuning.full_settings if full else tuning.settings).items():
            click.echo(f"{name}={value}")
