"""Send windows as OTLP spans and gauges, from a thread, so that a backend that is down never stops the watch."""

import os
import threading
from collections import deque
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Self

import obsdk
from obsdk_online import _loads

_SERVICE = "obsdk-watch"
_TOP = 20
"""Entries exported from each summary, which keeps a thousand workers from becoming a thousand series."""
_BATCH = 50
_RETRY_S = 2.0

_Item = tuple[int, list[obsdk.OtlpSpan], list[obsdk.OtlpGauge]]


class WindowExporter:
    """Pass one to `watch`, and use it as a context manager. The destinations are those of `obsdk.OtlpClient`.

    While spans do not arrive, up to `buffer` windows are kept and retried, and older ones are dropped and counted.
    Gauges go stale, so they get one try, once their window's spans have arrived. A `file` is added to.
    """

    def __init__(
        self,
        *,
        endpoint: str | None = None,
        file: str | os.PathLike[str] | None = None,
        protocol: str | None = None,
        metrics_endpoint: str | None = None,
        buffer: int = 1000,
    ) -> None:
        self.sent = 0
        """Windows given to `send`."""
        self.settled = 0
        """The number, in that order, of the last window that the backend answered for."""
        self.delivered = 0
        self.dropped = 0
        """Windows whose spans were refused, pushed out of the buffer, or still in it at the close."""
        self.gauges_dropped = 0
        self.problem: str | None = None
        """Why the last spans did not arrive."""
        self.gauge_problem: str | None = None
        self.decisions: deque[obsdk.OtlpSpan] = deque()
        """Spans that go with the next window. Any thread may add one."""
        self._spans = obsdk.OtlpClient(endpoint=endpoint, protocol=protocol) if endpoint or file is None else None
        self._gauges = (
            obsdk.OtlpClient(endpoint=metrics_endpoint, protocol=protocol) if metrics_endpoint else self._spans
        )
        # Written outside the thread, so that a retry repeats nothing in it and its size marks a window's end.
        self._file = None if file is None else obsdk.OtlpClient(file=file, append=True)
        self._path = os.path.realpath(file) if file is not None and os.path.isfile(file) else None
        self._buffer: deque[_Item] = deque()
        self._limit = max(1, buffer)
        self._failures = 0
        self._down = self._busy = self._closed = False
        self._changed = threading.Condition()
        self._thread = threading.Thread(target=self._run, name="obsdk-watch-export", daemon=True)
        self._thread.start()

    def send(self, window: obsdk.Window) -> None:
        """Queue a window. With a full buffer this waits for a backend that works, and drops for one that does not."""
        spans, gauges = list(_spans(window)), [*_gauges(window), *_loads.gauges(window)]
        while self.decisions:
            spans.append(self.decisions.popleft())
        if self._file:
            result = self._file.send_spans(spans, service=_SERVICE)
            if result.ok and self._gauges is self._spans:
                result = self._file.send_gauges(gauges, service=_SERVICE)
            if not result.ok:
                raise obsdk.Error(f"{result.messages[0]}; the watch has stopped, so that the file misses no window")
        if not self._gauges:
            self.sent = self.settled = self.delivered = self.sent + 1
            return
        with self._changed:
            self._changed.wait_for(lambda: len(self._buffer) < self._limit or self._down)
            self.sent += 1
            self._buffer.append((self.sent, spans, gauges))
            self._trim()
            self._changed.notify_all()

    def flush(self) -> bool:
        """Wait until the buffer is empty or a try fails, and say whether it is empty."""
        with self._changed:
            failures = self._failures
            self._changed.wait_for(lambda: not (self._buffer or self._busy) or self._failures > failures)
            return not (self._buffer or self._busy)

    def close(self) -> None:
        """Deliver what is left, unless the backend is down, and count what remains as dropped."""
        if self._closed:
            return
        if not self._down:
            self.flush()
        with self._changed:
            self._closed = True
            self._changed.notify_all()
        self._thread.join()
        self.dropped += len(self._buffer)
        self._buffer.clear()
        for client in filter(None, {self._spans, self._gauges, self._file}):
            client.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _written(self) -> dict[str, int]:
        return {self._path: os.path.getsize(self._path)} if self._path and os.path.exists(self._path) else {}

    def _rewind(self, written: Mapping[str, int]) -> None:
        """Take back what was written after the state was saved, whole or torn: those windows will come again."""
        for path, size in self._written().items():
            if not self.sent and written.get(path, size) < size:
                os.truncate(path, written[path])

    def _trim(self) -> None:
        while len(self._buffer) > self._limit:
            self._buffer.popleft()
            self.dropped += 1

    def _run(self) -> None:
        while True:
            with self._changed:
                if self._down:
                    self._changed.wait_for(lambda: self._closed, _RETRY_S)
                self._changed.wait_for(lambda: self._buffer or self._closed)
                if self._closed:
                    return
                batch = [self._buffer.popleft() for _ in range(min(_BATCH, len(self._buffer)))]
                self._busy = True
            try:
                result = self._deliver(batch)
            except Exception as error:  # A dead thread would leave `send` waiting for ever.
                result = obsdk.ExportResult(undelivered=1, messages=(obsdk.redact(str(error)),))
            with self._changed:
                self._account(batch, result)
                self._changed.notify_all()

    def _deliver(self, batch: list[_Item]) -> obsdk.ExportResult:
        spans = [span for _, each, _ in batch for span in each]
        result = self._spans.send_spans(spans, service=_SERVICE) if self._spans else obsdk.ExportResult()
        if self._gauges and not result.undelivered:
            gauges = self._gauges.send_gauges([gauge for _, _, each in batch for gauge in each], service=_SERVICE)
            self.gauges_dropped += gauges.rejected + gauges.undelivered
            self.gauge_problem = None if gauges.ok else "; ".join(gauges.messages)
        return result

    def _account(self, batch: list[_Item], result: obsdk.ExportResult) -> None:
        self._busy, self._down = False, bool(result.undelivered)
        self.problem = None if result.ok else "; ".join(result.messages)
        if self._down:
            self._failures += 1
            self._buffer.extendleft(reversed(batch))
            self._trim()
            return
        self.settled = batch[-1][0]
        if result.rejected:
            self.dropped += len(batch)
        else:
            self.delivered += len(batch)


def _summaries(window: obsdk.Window) -> Iterator[tuple[str, str, float]]:
    for dimension in ("activity", "worker", "operator", "channel"):
        shares = sorted(getattr(window, f"by_{dimension}").items(), key=lambda item: -item[1])
        for name, share in islice(shares, _TOP):
            yield dimension, name, share


def _spans(window: obsdk.Window) -> Iterator[obsdk.OtlpSpan]:
    """A trace for the window, in which a child's length is its participation."""
    bottleneck = vars(window.bottleneck) if window.bottleneck else {}
    yield obsdk.OtlpSpan(
        window.id,
        "window",
        "window",
        window.start_ns,
        window.end_ns,
        attributes={
            "obsdk.application.id": window.application,
            "obsdk.window.id": window.id,
            "obsdk.window.name": window.name,
            "obsdk.window.estimated": window.estimated,
            "obsdk.window.degraded": window.degraded,
            "obsdk.window.stragglers": ", ".join(s.worker for s in window.stragglers[:_TOP]) or None,
            "obsdk.window.patterns": "; ".join(match.message for match in window.patterns[:_TOP]) or None,
            "obsdk.window.violations": "; ".join(violation.message for violation in window.violations) or None,
            "obsdk.window.gaps": "; ".join(gap.message for gap in window.gaps) or None,
            **{f"obsdk.bottleneck.{name}": value for name, value in bottleneck.items()},
        },
    )
    for dimension, name, share in _summaries(window):
        if share > 0:
            end = window.start_ns + round(min(1.0, share) * (window.end_ns - window.start_ns))
            attributes: dict[str, str | float] = {"obsdk.dimension": dimension, "obsdk.name": name}
            attributes["obsdk.participation"] = share
            label = f"{dimension} {name}"
            yield obsdk.OtlpSpan(window.id, label, label, window.start_ns, end, parent="window", attributes=attributes)


def _gauges(window: obsdk.Window) -> Iterator[obsdk.OtlpGauge]:
    def gauge(metric: str, value: float, unit: str = "1", **attributes: str) -> obsdk.OtlpGauge:
        named = {f"obsdk.{key}": text for key, text in attributes.items()}
        return obsdk.OtlpGauge(
            f"obsdk.{metric}", value, window.end_ns, {"obsdk.application.id": window.application, **named}, unit
        )

    for dimension, name, share in _summaries(window):
        yield gauge("participation", share, dimension=dimension, name=name)
    if found := window.bottleneck:
        yield gauge("bottleneck.participation", found.participation, dimension=found.kind, name=found.name)
        if found.speedup_if_doubled is not None:
            yield gauge(
                "bottleneck.speedup_if_doubled", found.speedup_if_doubled, dimension=found.kind, name=found.name
            )
    if window.change:
        yield gauge("window.change", window.change.distance)
    yield gauge("window.degraded", window.degraded)
    yield gauge("window.stragglers", len(window.stragglers), "{worker}")
    yield gauge("window.violations", sum(violation.count for violation in window.violations), "{violation}")
    for match in window.patterns[:_TOP]:
        yield gauge("window.pattern", 1, pattern=match.pattern, name=match.subject)
