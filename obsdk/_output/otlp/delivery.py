"""Send the same items to every chosen destination in batches, and account for each item."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from types import ModuleType
from typing import IO, TYPE_CHECKING

from obsdk._output.otlp import as_json, settings
from obsdk._output.otlp.messages import Attributes, Message, Spans, key_values
from obsdk._output.otlp.records import ExportResult
from obsdk._output.otlp.settings import Endpoint, Signal
from obsdk._output.otlp.transport import Answer, Destination, Receiver

if TYPE_CHECKING:
    from opentelemetry.sdk.trace.export import SpanExporter

# Under gRPC's 4 MiB, and the 1 MiB that nginx takes in a request and the Collector reads in a line.
BATCH_BYTES = 960_000
Items = Spans | Sequence[Message]


class JsonLinesFile(Destination):
    """OTLP's file format: a JSON request on each line. Both signals may share one."""

    def __init__(self, path: str | os.PathLike[str], file: IO[bytes]) -> None:
        self.label, self.encoding, self._descriptor = os.fspath(path), as_json, file.fileno()

    def post(self, body: bytes) -> Answer:
        line = memoryview(body)
        try:
            while line:
                line = line[os.write(self._descriptor, line) :]
        except BrokenPipeError:
            raise
        except OSError as error:
            return Answer("failed", str(error.strerror))
        return Answer("accepted")


class Delivery:
    """With no destination given, the receiver that the environment names."""

    def __init__(
        self,
        endpoint: str | None,
        protocol: str | None,
        headers: Mapping[str, str] | None,
        file: JsonLinesFile | None,
        exporter: "SpanExporter | None" = None,
    ) -> None:
        self._overrides = settings.resource_overrides()
        self._local: list[Destination] = [file] if file else []
        if exporter is not None:
            from obsdk._output.otlp.sdk_exporter import SdkExporter

            self._local.append(SdkExporter(exporter))
        signals = settings.SIGNALS if endpoint or not self._local else ()
        self._receivers = {
            signal: _receiver(settings.endpoint(signal, endpoint, protocol, headers)) for signal in signals
        }

    def send(self, signal: Signal, groups: Iterable[tuple[Attributes, Iterable[Items]]]) -> ExportResult:
        """Deliver blocks of items, each group under its resource."""
        results = dict.fromkeys(filter(None, (self._receivers.get(signal), *self._local)), ExportResult())
        for destination in results:
            destination.down = False
        for facts, blocks in groups:
            resource = {"attributes": key_values({**facts, **self._overrides})}
            for items in filter(len, blocks):
                for destination in results:
                    for batch in _batches(destination.encoding, items):
                        results[destination] += _post(destination, signal, resource, batch)
        worst = min(results.values(), key=lambda result: result.accepted)
        return replace(worst, messages=sum(results.values(), ExportResult()).messages)

    def close(self) -> None:
        """A file is its opener's to close, and an exporter its caller's."""
        for receiver in self._receivers.values():
            receiver.close()


def _receiver(endpoint: Endpoint) -> Receiver:
    if endpoint.protocol == "grpc":
        from obsdk._output.otlp.over_grpc import GrpcReceiver

        return GrpcReceiver(endpoint)
    from obsdk._output.otlp.over_http import HttpReceiver

    return HttpReceiver(endpoint)


def _batches(encoding: ModuleType, items: Items) -> Iterator[list[bytes]]:
    batch: list[bytes] = []
    size = 0
    for encoded in encoding.spans(items) if isinstance(items, Spans) else map(encoding.metric, items):
        if batch and size + len(encoded) > BATCH_BYTES:
            yield batch
            batch, size = [], 0
        batch.append(encoded)
        size += len(encoded)
    if batch:
        yield batch


def _post(to: Destination, signal: Signal, resource: Message, batch: list[bytes]) -> ExportResult:
    count = len(batch)
    if to.down:
        return ExportResult(undelivered=count)
    answer = to.post(to.encoding.request(signal, resource, batch))
    if answer.verdict == "too_large" and count > 1:
        return _post(to, signal, resource, batch[: count // 2]) + _post(to, signal, resource, batch[count // 2 :])
    to.down = answer.verdict in ("denied", "failed")
    messages = (f"{to.label}: {answer.message}",) if answer.message else ()
    if answer.verdict == "failed":
        return ExportResult(undelivered=count, messages=messages)
    rejected = min(answer.rejected, count) if answer.verdict == "accepted" else count
    return ExportResult(accepted=count - rejected, rejected=rejected, messages=messages)
