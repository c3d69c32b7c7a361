"""OTLP in protobuf, by opentelemetry-proto.

Serialised messages merge when they are joined. So a span is put together from parts that many spans share, and spans
are serialised apart, which lets a request be cut by size. Building each span whole takes ten times as long.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial
from itertools import repeat
from struct import Struct
from typing import Any

from google.protobuf.wrappers_pb2 import UInt64Value
from opentelemetry.proto.common.v1.common_pb2 import InstrumentationScope
from opentelemetry.proto.metrics.v1.metrics_pb2 import Metric
from opentelemetry.proto.resource.v1.resource_pb2 import Resource
from opentelemetry.proto.trace.v1.trace_pb2 import ResourceSpans, ScopeSpans, Span

from obsdk._output.otlp.messages import INTERNAL, SAMPLED, SCOPE, VALUE_FIELDS, Message, Spans, each_encoded

CONTENT_TYPE = "application/x-protobuf"
_RESOURCES, _SCOPES, _ITEMS = 1, 2, 2  # The numbers of a request's nested fields, which both signals share.
_TIME = Struct("<Q")


def spans(block: Spans) -> Iterator[bytes]:
    trace_ids, span_ids, parent_ids, names, starts, ends, details = zip(*block.rows, strict=True)
    columns = (
        each_encoded(partial(_strings, lambda id: Span(trace_id=id)), trace_ids),
        _strings(lambda id: Span(span_id=id), span_ids),
        each_encoded(partial(_strings, lambda id: Span(parent_span_id=id)), parent_ids),
        _strings(lambda name: Span(name=name), list(map(str.encode, names))),
        _times(Span(kind=Span.SpanKind.ValueType(INTERNAL), start_time_unix_nano=1), starts),
        _times(Span(end_time_unix_nano=1), ends),
        repeat(Span(flags=SAMPLED).SerializeToString(), len(block)),
        [Span(**own).SerializeToString() if own else b"" for own in details],
        *block.attributes(_attributes),
    )
    return (_heading(_ITEMS, len(span)) + span for span in map(b"".join, zip(*columns, strict=True)))


def metric(message: Message) -> bytes:
    serialised = Metric(**message).SerializeToString()
    return _heading(_ITEMS, len(serialised)) + serialised


def request(signal: str, resource: Message, items: Sequence[bytes]) -> bytes:
    scope = ScopeSpans(scope=InstrumentationScope(name=SCOPE["name"], version=SCOPE["version"])).SerializeToString()
    size = sum(map(len, items))
    start = ResourceSpans(resource=Resource(**resource)).SerializeToString()
    start += _heading(_SCOPES, len(scope) + size) + scope
    return b"".join([_heading(_RESOURCES, len(start) + size), start, *items])


def _attributes(key: str, values: Sequence[Any]) -> list[bytes]:
    span = Span()
    held, name = span.attributes.add(key=key).value, VALUE_FIELDS[type(values[0])]

    def holding(value: object) -> Span:
        setattr(held, name, value)
        return span

    if isinstance(values[0], str):
        return _strings(holding, list(map(str.encode, values)))
    return [holding(value).SerializeToString() for value in values]


def _strings(ending_in: Callable[[Any], Span], values: Sequence[bytes]) -> list[bytes]:
    """What comes before a message's last string depends only on that string's length."""
    before = {size: ending_in(bytes(size)).SerializeToString()[: -size or None] for size in set(map(len, values))}
    return [before[len(value)] + value for value in values]


def _times(ending_in_one: Span, times: Sequence[int]) -> Iterator[bytes]:
    before = ending_in_one.SerializeToString()[: -_TIME.size]
    return map(before.__add__, map(_TIME.pack, times))


@lru_cache(maxsize=4096)
def _heading(number: int, size: int) -> bytes:
    """What makes the next `size` bytes a field. The generated classes would have to parse them again."""
    return bytes([number << 3 | 2]) + UInt64Value(value=size).SerializeToString()[1:]
