"""`obsdk what-if`, `obsdk scale` and `obsdk diff`."""

import math
from pathlib import Path
from typing import Any

import click

import obsdk
import obsdk_diagnose

_DEFAULT_REGRESSION = "regression>10%"
_application = click.option("--application", metavar="ID", help="Which of the source's jobs, by its id or name.")


@click.command("what-if")
@click.argument("sources", nargs=-1, required=True, metavar="SOURCE...")
@click.option("--cores", type=click.IntRange(1, 1_000_000), metavar="N", help="The total number of cores.")
@click.option("--faster", multiple=True, metavar="STAGE=FACTOR", help="Make a stage's tasks that many times as fast.")
@click.option("--fix", "fixes", multiple=True, type=click.IntRange(1), metavar="RANK", help="Cure that finding.")
@click.option("--parallelism", multiple=True, metavar="OPERATOR=N", help="Give a stream's operator N instances.")
@_application
@click.option("--json", "as_json", is_flag=True, help="Print the prediction as JSON.")
@obsdk.source_options
def what_if(
    sources: tuple[str, ...],
    cores: int | None,
    faster: tuple[str, ...],
    fixes: tuple[int, ...],
    parallelism: tuple[str, ...],
    application: str | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Predict a run's time, or a stream's rate, with findings cured or with other resources.

    All options but --cores may be repeated. An OPERATOR is an id, or a part of a name that no other has; on a stream,
    --faster takes one too. A Spark stream's rate is predicted only for --parallelism, or a --fix that is priced in
    records a second, and neither combines with --cores.
    """
    factors, sizes = dict(map(_factor, faster)), dict(map(_size, parallelism))
    trace = obsdk.load_for_command(sources, **options)
    prediction = obsdk_diagnose.what_if(
        trace, cores=cores, faster=factors, fixes=fixes, parallelism=sizes, application=application
    )
    click.echo(prediction.model_dump_json() if as_json else str(prediction))


@click.command()
@click.argument("sources", nargs=-1, required=True, metavar="SOURCE...")
@click.option(
    "--rate", type=float, metavar="PER_SECOND", help="Size for this many source records. Default: the input's."
)
@click.option("--apply", is_flag=True, help="Rescale the job, measure it, and go back if it is no better.")
@click.option("--min-parallelism", type=click.IntRange(1), default=1, metavar="N", help="Shrink no operator below N.")
@click.option("--max-parallelism", type=click.IntRange(1), metavar="N", help="Grow no operator above N.")
@_application
@click.option("--json", "as_json", is_flag=True, help="Print the plan as JSON.")
@obsdk.source_options
def scale(
    sources: tuple[str, ...],
    rate: float | None,
    apply: bool,
    min_parallelism: int,
    max_parallelism: int | None,
    application: str | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Give each operator of a stream the parallelism that it needs.

    Only prints, unless it is given --apply. Exits 1 if the job had to go back.
    """
    plan = obsdk_diagnose.scale(
        lambda: obsdk.load_for_command(sources, **options),
        rate=rate,
        apply=apply,
        min_parallelism=min_parallelism,
        max_parallelism=max_parallelism,
        application=application,
        on_progress=lambda text: click.echo(obsdk.printable(f"obsdk: {text}"), err=True),
    )
    click.echo(plan.model_dump_json() if as_json else str(plan))
    obsdk.exit_if_met([f"{job.id} went back" for job in plan.applications if job.outcome == "went_back"])


def _size(text: str) -> tuple[str, int]:
    operator, _, count = (part.strip() for part in text.rpartition("="))
    if not (operator and count.isdecimal() and len(count) < 8 and int(count)):
        raise click.BadParameter(f"{text!r} is not an operator and a number, such as Map=4", param_hint="--parallelism")
    return operator, int(count)


def _factor(text: str) -> tuple[str, float]:
    stage, _, factor = text.rpartition("=")
    try:
        value = float(factor.removesuffix("x"))
    except ValueError:
        value = math.nan
    if not stage or not value > 0:
        raise click.BadParameter(f"{text!r} is not a stage id and a factor, such as 4=2", param_hint="--faster")
    return stage, value


@click.command()
@click.argument("old")
@click.argument("new")
@click.option("--json", "as_json", is_flag=True, help="Print the comparison as JSON.")
@click.option("--markdown", is_flag=True, help="Print the comparison as Markdown, for a pull request or a chat.")
@click.option(
    "--html", type=click.Path(dir_okay=False, path_type=Path), help="Also write a page with both runs side by side."
)
@click.option(
    "--fail-on",
    multiple=True,
    metavar="RULE",
    help=(
        "Exit 1 on a slowdown (`regression>5%`, `regression>30s`; 10% by default) or on a finding in NEW (`skew>10%`)."
    ),
)
@obsdk.source_options
def diff(
    old: str, new: str, as_json: bool, markdown: bool, html: Path | None, fail_on: tuple[str, ...], **options: Any
) -> None:
    """Say why one run took longer than another."""
    if as_json and markdown:
        raise click.UsageError("choose one of --json and --markdown")
    texts = [_DEFAULT_REGRESSION if text.strip() == "regression" else text for text in fail_on]
    rules = [obsdk.Rule.parse(text, installed_only=True) for text in texts]
    obsdk.check_output("--html", html, (old, new))
    before, after = (obsdk.load_for_command([source], **options) for source in (old, new))
    comparison = obsdk_diagnose.diff(before, after)
    if html:
        with obsdk.replacing(html) as file:
            file.write(obsdk_diagnose.diff_html(before, after).encode())
    click.echo(comparison.model_dump_json() if as_json else comparison.to_markdown() if markdown else str(comparison))
    reasons = []
    for rule in rules:
        if rule.subject != "regression":
            reasons += rule.met_by(after.applications[0].analyze())
        elif undecided := [
            line for run in (before, after) for line in rule.undecided_for(run.applications[0].analyze())
        ]:
            reasons += undecided
        elif why := comparison.cut_short.get("NEW"):
            reasons.append(f"--fail-on {rule.text} cannot pass: NEW {why}")
        elif comparison.change_s > 0 and rule.exceeded_by(comparison.change_s, comparison.old.seconds):
            reasons.append(f"--fail-on {rule.text} is met: {obsdk.format_seconds(comparison.change_s)} slower")
    obsdk.exit_if_met(reasons)


COMMANDS: list[click.Command] = [what_if, scale, diff]
