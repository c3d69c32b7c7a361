"""`obsdk watch` and `obsdk publish`."""

from __future__ import annotations

import gc
import os
import shutil
import signal
import sys
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from typing import TYPE_CHECKING, Any

import click

import obsdk

if TYPE_CHECKING:
    from obsdk_online._autoscaler import Autoscaler
    from obsdk_online._otlp import WindowExporter

_NOT_DELIVERED = 3
_HOME_AND_CLEAR = "\x1b[H\x1b[J"
_EXPORT_OPTIONS = ("endpoint", "metrics_endpoint", "protocol", "file")
_ENDPOINT_VARIABLES = ("OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")


@click.command()
@click.argument("source")
@click.option("--window", default="10s", show_default=True, help="A duration, or micro-batch or checkpoint.")
@click.option("--slide", metavar="DURATION", help="Start a window this often. Default: as often as it is long.")
@click.option("--once", is_flag=True, help="Stop at the end of what has been written.")
@click.option("--json", "as_json", is_flag=True, help="Print a line of JSON for each window.")
@click.option("--lateness", default="250ms", show_default=True, help="Wait for an activity log's late records.")
@click.option("--patience", default="5s", show_default=True, help="Wait for an activity log's silent worker.")
@click.option("--state", metavar="FILE", help="Keep progress here, to go on after a restart.")
@click.option("--endpoint", metavar="URL", help="Send OTLP spans and metrics here. Default: as OTEL_* say, or nowhere.")
@click.option("--metrics-endpoint", metavar="URL", help="Send the metrics here instead.")
@click.option("--protocol", type=click.Choice(["http/protobuf", "http/json", "grpc"]), help="Default: http/protobuf.")
@click.option("--file", metavar="FILE", help="Write OTLP JSON Lines to this file: a new one, or that of --state.")
@click.option(
    "--buffer", type=click.IntRange(1), default=1000, show_default=True, help="Windows kept while a backend is down."
)
@click.option(
    "--metrics-port", metavar="[HOST:]PORT", help="Serve streams' gauges, on loopback unless a host is given."
)
@click.option("--scale", is_flag=True, help="Keep rescaling the source's streams. Needs --max-parallelism.")
@click.option("--min-parallelism", type=click.IntRange(1), metavar="N", help="Shrink no operator below N. Default: 1.")
@click.option("--max-parallelism", type=click.IntRange(1), metavar="N", help="Grow no operator above N.")
@click.option(
    "--shrink-after", metavar="DURATION", help="Shrink a job once it has been too large this long. Default: 5m."
)
def watch(source: str, as_json: bool, buffer: int, metrics_port: str | None, **options: Any) -> None:
    """Name the bottleneck of a running job, window by window.

    SOURCE is a capture directory, a Spark event log, a Flink URL, an activity log, or kafka://HOST:PORT[/TOPIC].
    Exits 3 if any window's spans did not arrive.
    """
    from obsdk_online._metrics import Latest
    from obsdk_online._watch import watch

    destinations = {name: options.pop(name) for name in _EXPORT_OPTIONS}
    export, shown, latest = None, 0, Latest()
    autoscaler = _autoscaler(source, options, lambda span: _decided(span, export))
    # Windows make many small tuples and hardly any cycles, so frequent collections find nothing.
    gc.set_threshold(100_000)
    signal.signal(signal.SIGTERM, _terminate)
    with suppress(_Terminated), ExitStack() as resources:
        resources.enter_context(obsdk.serve_metrics(metrics_port, latest))
        resources.callback(_warn_if_acting, autoscaler)
        if export := _exporter(destinations, buffer, options["state"]):
            resources.callback(_warn_of_losses, export)
            resources.enter_context(export)
        show, troubles = _printer(as_json, options["once"], export), _Troubles()
        windows = watch(
            source, export=export, on_loss=lambda loss: _warn(f"{loss.message} ({loss.count:,})"), **options
        )
        for window in resources.enter_context(closing(windows)):
            latest.see(window)
            if autoscaler:
                autoscaler.see(window)
            show(window)
            if export:
                troubles.warn(export)
            shown += 1
        if not shown and not options["state"]:
            _warn(f"no {options['window']} window is complete in this source")
    if export and export.dropped:
        raise click.exceptions.Exit(_NOT_DELIVERED)


@click.command()
@click.argument("source")
@click.argument("topic", metavar="kafka://HOST:PORT/TOPIC")
@click.option("--once", is_flag=True, help="Stop at the end of what has been written.")
def publish(source: str, topic: str, once: bool) -> None:
    """Publish a running job's records to Kafka, for `obsdk watch` on other machines.

    If restarted, it repeats its source from the start.
    """
    from obsdk_online._kafka import publish

    click.echo(f"{publish(source, topic, once=once):,} records published")


class _Terminated(KeyboardInterrupt):
    """SIGTERM, which is how a service is asked to stop, and no failure."""


def _terminate(*_: object) -> None:
    raise _Terminated


def _warn(message: str) -> None:
    click.echo(obsdk.printable(obsdk.redact(f"obsdk: warning: {message}")), err=True)


def _autoscaler(source: str, options: dict[str, Any], tell: Callable[[obsdk.OtlpSpan], object]) -> Autoscaler | None:
    from obsdk_online._autoscaler import Autoscaler
    from obsdk_online._cuts import nanoseconds
    from obsdk_online._watch import TOPIC

    wanted, least, most, after = map(options.pop, ("scale", "min_parallelism", "max_parallelism", "shrink_after"))
    if not wanted:
        if least or most or after:
            raise click.UsageError("--min-parallelism, --max-parallelism and --shrink-after are for --scale")
        return None
    if not most or most < (least or 1):
        raise click.UsageError("--scale needs bounds: give --max-parallelism, at or above any --min-parallelism")
    if options["once"]:
        raise click.UsageError("--scale goes on for as long as the job does; for one step, use `obsdk scale --apply`")
    if TOPIC.match(source):
        raise click.UsageError("--scale has to measure and change the job: give its own location, not a topic")
    return Autoscaler(source, least or 1, most, nanoseconds(after or "5m", "--shrink-after") / 1e9, tell)


def _decided(span: obsdk.OtlpSpan, export: WindowExporter | None) -> None:
    facts = {name.rpartition(".")[2]: value for name, value in span.attributes.items() if value is not None}
    told = (f"{name} {obsdk.format_rate(v) if isinstance(v, float) else v}" for name, v in facts.items())
    click.echo(obsdk.printable(f"obsdk: scale: {'; '.join([*told, *filter(None, [span.error])])}"), err=True)
    if export:
        export.decisions.append(span)


def _warn_if_acting(autoscaler: Autoscaler | None) -> None:
    if autoscaler and autoscaler.is_acting:
        _warn("a rescale may be under way, and will not be measured or undone")


def _exporter(destinations: dict[str, Any], buffer: int, state: str | None) -> WindowExporter | None:
    has_spans = destinations["endpoint"] or destinations["file"] or any(map(os.environ.get, _ENDPOINT_VARIABLES))
    if not has_spans:
        if destinations["metrics_endpoint"]:
            raise click.UsageError("--metrics-endpoint needs a place for the spans too: add --endpoint or --file")
        return None
    if (file := destinations["file"]) and os.path.isfile(file) and os.path.getsize(file):
        with open(file, "rb") as earlier:
            if not (state and os.path.exists(state) and b'"obsdk.window.id"' in earlier.read(1 << 16)):
                raise obsdk.InputError(
                    f"{file} exists: give --file a new name, or the --state that it was written with"
                )
    from obsdk_online._otlp import WindowExporter

    return WindowExporter(**destinations, buffer=buffer)


def _printer(as_json: bool, once: bool, export: WindowExporter | None) -> Callable[[obsdk.Window], None]:
    from obsdk_online import _view

    if as_json:
        return lambda window: click.echo(window.to_json())
    if once or not sys.stdout.isatty() or os.environ.get("TERM") == "dumb":
        return lambda window: click.echo(_view.brief(window))
    earlier: deque[str] = deque(maxlen=10)

    def redraw(window: obsdk.Window) -> None:
        status = f"export: {export.problem}; {export.dropped:,} dropped" if export and export.problem else ""
        screen = _HOME_AND_CLEAR + _view.screen(window, earlier, status, *shutil.get_terminal_size())
        click.echo(screen.encode(sys.stdout.encoding, "backslashreplace"))  # As text, its escapes would be shown.
        earlier.append(_view.headline(window))

    return redraw


class _Troubles:
    """Tells of the export's troubles when they begin, and again whenever the windows dropped have doubled."""

    _spans_fail = _gauges_fail = False
    _doublings = 0

    def warn(self, export: WindowExporter) -> None:
        doublings = export.dropped.bit_length()
        if (export.problem and not self._spans_fail) or doublings > self._doublings:
            _warn(f"spans are not arriving ({export.problem}); {export.dropped:,} windows dropped so far")
        if export.gauge_problem and not self._gauges_fail:
            _warn(f"metrics are not arriving ({export.gauge_problem})")
        self._spans_fail, self._gauges_fail = bool(export.problem), bool(export.gauge_problem)
        self._doublings = doublings


def _warn_of_losses(export: WindowExporter) -> None:
    if export.gauges_dropped:
        _warn(f"{export.gauges_dropped:,} metric points did not arrive ({export.gauge_problem})")
    if export.dropped:
        cause = f" ({export.problem})" if export.problem else ""
        _warn(f"the spans of {export.dropped:,} of {export.sent:,} windows did not arrive{cause}")
