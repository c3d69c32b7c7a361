"""`obsdk profile`."""

from __future__ import annotations

import re
import sys
from pathlib import Path
from typing import Any, Literal

import click

import obsdk
import obsdk_profile as profiling

_SUFFIXES = {
    "table": ".txt",
    "speedscope": ".speedscope.json",
    "json": ".json",
    "folded": ".folded",
    "html": ".html",
    "pprof": ".pb.gz",
}
_SELECTION = ("application", "stage", "task", "operator", "span", "critical_path", "kind", "idle")
_UNDELIVERED = 3


@click.command("profile", short_help="Show which code a run, stage, task or the critical path spent its time in.")
@click.argument("sources", nargs=-1, required=True, metavar="SOURCE...")
@click.option("--stage", metavar="ID", help="Only this stage, by id or name.")
@click.option("--task", metavar="ID", help="Only this task.")
@click.option("--operator", metavar="NAME", help="Only this operator, with those that share its thread.")
@click.option("--span", metavar="ID", help="Only this span, such as a job, a micro-batch or your own.")
@click.option("--critical-path", is_flag=True, help="Only the critical path.")
@click.option("--application", metavar="ID", help="Which application, where several have profiles.")
@click.option("--kind", type=click.Choice(["cpu", "wall", "alloc", "lock"]), help="By default the first recorded.")
@click.option("--idle", is_flag=True, help="Keep the samples of waiting threads.")
@click.option("--lines", is_flag=True, help="Add line numbers to frames.")
@click.option("--format", type=click.Choice(list(_SUFFIXES)), help="By default from the output's name, else table.")
@click.option("--json", "as_json", is_flag=True, help="Short for --format json.")
@click.option("--top", type=click.IntRange(1), default=20, show_default=True, help="Methods in the table.")
@click.option("-o", "--output", type=click.Path(path_type=Path), help="The file to write; with --split, a directory.")
@click.option("--split", type=click.Choice(["task", "stage"]), help="Write a file for each task or stage.")
@click.option("--baseline", metavar="SOURCE", multiple=True, help="Show the change in amounts since this run.")
@click.option("--slowest", is_flag=True, help="Show the slowest task's difference from its median peer.")
@click.option("--send", metavar="URL", help="Send stacks and JVM gauges to statsd://HOST:PORT or to InfluxDB.")
@click.option("--database", metavar="NAME", help="The InfluxDB database to read or to send to.")
@click.option("--prefix", metavar="PREFIX", help="statsd-jvm-profiler's metric prefix.")
@click.option("--tag-mapping", metavar="TAGS", help="An InfluxDB tag, or SKIP, for each part of the prefix.")
@obsdk.source_options
def command(
    sources: tuple[str, ...],
    lines: bool,
    format: str | None,
    as_json: bool,
    top: int,
    output: Path | None,
    split: Literal["task", "stage"] | None,
    baseline: tuple[str, ...],
    slowest: bool,
    send: str | None,
    **options: Any,
) -> None:
    """Show which code took the time, from captures, JFR files, folded stacks, StatsD lines or InfluxDB."""
    if sum(map(bool, (split, baseline, slowest, send))) > 1:
        raise click.UsageError("give only one of --split, --baseline, --slowest and --send")
    if split and not output:
        raise click.UsageError("--split needs a directory: give -o DIR")
    format = "json" if as_json else format or _format_of(output)
    if format == "pprof" and output in (None, Path("-")) and sys.stdout.isatty():
        raise click.UsageError("pprof is binary: give -o FILE")
    obsdk.check_output("-o", None if split else output, (*sources, *baseline))
    selection = {name: options.pop(name) for name in _SELECTION}
    metrics = {name: value for name in ("database", "prefix", "tag_mapping") if (value := options.pop(name))}
    if not send:
        options |= {f"profile_{name}": value for name, value in metrics.items()}
    trace = obsdk.load_for_command(sources, **options)
    if send:
        return _send(trace, send, **metrics, **selection)
    if split and output:
        return _write_each(profiling.profiles(trace, split, lines=lines, **selection), output, format, top)
    shown = (profiling.slowest_task if slowest else profiling.profile)(trace, lines=lines, **selection)
    if baseline:
        earlier, wanted = obsdk.load_for_command(baseline, **options), selection["application"]
        # Another run has another id, so it is known by its name, unless it is alone.
        name = next((app.name for app in trace.applications if app.id == wanted), wanted)
        selection |= {"kind": shown.kind, "application": name if earlier.applications[1:] else None}
        shown = shown.against(profiling.profile(earlier, lines=lines, **selection))
    _write(shown, output, format, top)


def _format_of(output: Path | None) -> str:
    name = output.name if output else ""
    known = [*_SUFFIXES.items(), ("pprof", ".pprof"), ("folded", ".collapsed")]
    return next((format for format, suffix in known if name.endswith(suffix)), "table")


def _write(profile: profiling.Profile, output: Path | None, format: str, top: int) -> None:
    content = profile.render(format, top=top)
    if output and output != Path("-"):
        with obsdk.replacing(output) as file:
            file.write(content)
    else:
        click.echo(content.decode(errors="replace") if sys.stdout.isatty() else content, nl=False)
    if output or format not in ("table", "json"):
        for note in profile.notes:
            _tell(note)


def _write_each(profiles: dict[str, profiling.Profile], directory: Path, format: str, top: int) -> None:
    if not profiles:
        raise obsdk.InputError("no sample is tied to a task or stage: give the capture of `obsdk run --profile`")
    directory.mkdir(parents=True, exist_ok=True)
    taken: set[str] = set()
    for span_id, profile in profiles.items():
        name = re.sub(r"[^\w.-]+", "-", span_id).strip(".-")[:150]
        name += f"~{len(taken)}" if name in taken else ""
        taken.add(name)
        path = directory / f"{name}{_SUFFIXES[format]}"
        with obsdk.replacing(path) as file:
            file.write(profile.render(format, top=top))
        click.echo(path)
        _tell(f"{profile.title}: {profile.notes[0]}")


def _send(trace: obsdk.Trace, url: str, **options: Any) -> None:
    result = profiling.send(trace, url, **options)
    click.echo(f"sent {result.sent:,} points")
    if result.too_long:
        _tell(f"{result.too_long:,} stacks were not sent, being longer than a metric's name can be")
    if result.error:
        _tell(result.error)
    if not result.ok:
        sys.exit(_UNDELIVERED)


def _tell(message: str) -> None:
    click.echo(obsdk.printable(f"obsdk: {message}"), err=True)
