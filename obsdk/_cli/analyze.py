"""`obsdk analyze` and `obsdk demo`."""

from __future__ import annotations

import shutil
import sys
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Any

import click

from obsdk._cli.outputs import OUTPUT_FILE, check_output
from obsdk._cli.sources import exit_if_met, load_for_command, source_options, warn
from obsdk._files import replacing
from obsdk._findings.rules import Rule

_DEMO_LOG = Path(__file__).parent.parent / "demo" / "orders.zstd"


@click.command()
@click.argument("sources", nargs=-1, required=True, metavar="SOURCE...")
@click.option("--json", "as_json", is_flag=True, help="Print the report as JSON.")
@click.option("--markdown", is_flag=True, help="Print the verdict as Markdown, for a pull request or a chat.")
@click.option("--html", type=OUTPUT_FILE, help="Also write the report as one self-contained page.")
@click.option("--trace-events", type=OUTPUT_FILE, help="Also write the timeline for Perfetto or Trace Compass.")
@click.option(
    "--fail-on",
    multiple=True,
    metavar="RULE",
    help="Exit 1 on a finding: a kind, `any` or `gaps`, with an optional threshold, as in `skew>10%` or `any>30s`.",
)
@click.option(
    "--latency-objective",
    type=click.FloatRange(0, min_open=True),
    metavar="SECONDS",
    help="List the micro-batches that took longer because a JVM was new; by default, twice the median.",
)
@source_options
def analyze(
    sources: tuple[str, ...],
    as_json: bool,
    markdown: bool,
    html: Path | None,
    trace_events: Path | None,
    fail_on: tuple[str, ...],
    **options: Any,
) -> None:
    """Say where the time went, and what to change.

    A SOURCE is a file, directory, archive, URL, or - for standard input.
    """
    if as_json and markdown:
        raise click.UsageError("choose one of --json and --markdown")
    rules = [Rule.parse(text, installed_only=True) for text in fail_on]
    check_output("--html", html, sources)
    check_output("--trace-events", trace_events, sources)
    trace = load_for_command(sources, **options)
    report = trace._report(brief=not as_json)
    warn(report.warnings)
    reasons = [reason for rule in rules for app in report.applications for reason in rule.met_by(app)]
    # A closed pipe, as under `| head`, must cost neither the files nor a rule's exit code.
    if html:
        with replacing(html) as file:
            file.write(trace.html().encode())
    if trace_events:
        trace.write_trace_events(trace_events)
    with suppress(BrokenPipeError) if reasons else nullcontext():
        click.echo(report.to_json() if as_json else report.to_markdown() if markdown else str(report))
    exit_if_met(reasons)


@click.command()
@click.option("--json", "as_json", is_flag=True, help="Print the report as JSON.")
@click.option("--html", type=OUTPUT_FILE, help="Also write the report as one self-contained page.")
@click.pass_context
def demo(context: click.Context, as_json: bool, html: Path | None) -> None:
    """Analyse a bundled recording of a real Spark run."""
    context.invoke(analyze, sources=(str(_DEMO_LOG),), as_json=as_json, html=html, fail_on=())
    program = "obsdk" if shutil.which("obsdk") else sys.argv[0]  # `make demo` leaves it off the PATH.
    click.echo(f"\nTo see it in Jaeger, run `make jaeger`, then: {program} export {_DEMO_LOG}", err=True)
