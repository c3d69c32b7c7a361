"""The way for a plugin to deliver spans and gauges of its own."""

import os
from collections.abc import Iterable, Mapping
from contextlib import ExitStack, closing
from dataclasses import replace
from typing import Self

from obsdk._files import writing
from obsdk._output.otlp.delivery import Delivery, JsonLinesFile
from obsdk._output.otlp.messages import Message, Spans, details, key_values, stable_id
from obsdk._output.otlp.recorded import recorded_spans
from obsdk._output.otlp.records import ExportResult, OtlpGauge, OtlpSpan
from obsdk._text import encodable


class OtlpClient:
    """Sends OTLP to `endpoint`, to `file`, or to both; with neither, to where the OTEL_* variables point.

    Each call retries as the specification asks, returns when it is done, and counts what arrived. A delivery that
    fails raises nothing, and the next call tries afresh. Use a client as a context manager, from one thread at a time.
    The file grows with each call; with `append`, it keeps what it held.
    """

    def __init__(
        self,
        *,
        endpoint: str | None = None,
        file: str | os.PathLike[str] | None = None,
        protocol: str | None = None,
        headers: Mapping[str, str] | None = None,
        append: bool = False,
    ) -> None:
        with ExitStack() as stack:
            lines = None
            if file is not None:
                with writing(file):
                    lines = JsonLinesFile(file, stack.enter_context(open(file, "ab", buffering=0)))
            self._delivery = stack.enter_context(closing(Delivery(endpoint, protocol, headers, lines)))
            if file is not None and not append and os.path.isfile(file):  # Last, so that a bad setting costs nothing.
                os.truncate(file, 0)
            self._opened = stack.pop_all()

    def send_spans(self, spans: Iterable[OtlpSpan], *, service: str) -> ExportResult:
        """Deliver spans as those of the named service."""
        rows = [_row(span) for span in spans]
        result = self._delivery.send("traces", [({"service.name": service}, [Spans.of(rows)])])
        return replace(result, trace_ids=tuple(dict.fromkeys(row[0].hex() for row in rows)))

    def send_gauges(self, gauges: Iterable[OtlpGauge], *, service: str) -> ExportResult:
        """Deliver gauge points as those of the named service. Jaeger and Tempo take no metrics; a Collector does."""
        return self._delivery.send("metrics", [({"service.name": service}, [list(map(_metric, gauges))])])

    def resend(self, line: str | bytes) -> ExportResult:
        """Deliver the spans in one line of a file that `Trace.export` wrote."""
        return self._delivery.send("traces", recorded_spans(line))

    def close(self) -> None:
        """Close the connections and the file."""
        self._opened.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _row(span: OtlpSpan) -> tuple[bytes, bytes, bytes | None, str, int, int, Message]:
    return (
        stable_id(span.trace, 16),
        stable_id(f"{span.trace}\0{span.id}"),
        None if span.parent is None else stable_id(f"{span.trace}\0{span.parent}"),
        encodable(span.name),
        int(span.start_ns),
        int(span.end_ns),
        details(span.attributes, span.error),
    )


def _metric(gauge: OtlpGauge) -> Message:
    point = {"time_unix_nano": int(gauge.time_ns), "as_double": float(gauge.value)}
    texts = {name: encodable(getattr(gauge, name)) for name in ("name", "description", "unit")}
    return {**texts, "gauge": {"data_points": [point | {"attributes": key_values(gauge.attributes)}]}}
