"""OTLP in protobuf, by opentelemetry-proto.

Serialised messages merge when they are joined. So a span is put together from parts that many spans share, and spans
are serialised apart, which lets a request be cut by size. Building each span whole takes ten times as long.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial
from itertools import chain, repeat
from struct import Struct
from typing import Any

from google.protobuf.wrappers_pb2 import UInt64Value
from opentelemetry.proto.common.v1.common_pb2 import InstrumentationScope
from opentelemetry.proto.metrics.v1.metrics_pb2 import ExponentialHistogramDataPoint, Metric
from opentelemetry.proto.resource.v1.resource_pb2 import Resource
from opentelemetry.proto.trace.v1.trace_pb2 import ResourceSpans, ScopeSpans, Span

from obsdk._output.otlp.messages import INTERNAL, SAMPLED, SCOPE, Message, Spans, details, each_encoded

CONTENT_TYPE = "application/x-protobuf"
_RESOURCES, _SCOPES, _ITEMS = 1, 2, 2  # The numbers of a request's nested fields, which both signals share.
_ID, _START, _END = (
    span.SerializeToString()[:-8]
    for span in (Span(span_id=bytes(8)), Span(start_time_unix_nano=1), Span(end_time_unix_nano=1))
)
_FIXED = Struct(f"<{len(_ID)}s8s{len(_START)}sQ{len(_END)}sQ")
_Packed = ExponentialHistogramDataPoint.Buckets  # Any message with a list of integers serialises them in one call.
_VARINT = re.compile(rb"[\x80-\xff]*+.", re.S)


def spans(block: Spans) -> Iterator[bytes]:
    alike = Span(flags=SAMPLED, kind=Span.SpanKind.ValueType(INTERNAL), **details(block.shared))
    columns = (
        each_encoded(partial(_strings, lambda id: Span(trace_id=id)), block.trace_ids),
        each_encoded(partial(_strings, lambda id: Span(parent_span_id=id)), block.parent_ids),
        _strings(lambda name: Span(name=name), list(map(str.encode, block.names))),
        map(_FIXED.pack, repeat(_ID), block.span_ids, repeat(_START), block.starts, repeat(_END), block.ends),
        [Span(**own).SerializeToString() if own else b"" for own in block.details],
        repeat(alike.SerializeToString(), len(block)),
        *(each_encoded(partial(_attributes, key), column) for key, column in block.columns.items()),
    )
    return map(b"".join, zip(*columns, strict=True))


def metric(message: Message) -> bytes:
    return Metric(**message).SerializeToString()


def request(signal: str, resource: Message, items: Sequence[bytes]) -> bytes:
    scope = ScopeSpans(scope=InstrumentationScope(name=SCOPE["name"], version=SCOPE["version"])).SerializeToString()
    headings = [_heading(_ITEMS, len(item)) for item in items]
    size = sum(map(len, chain(headings, items)))
    start = ResourceSpans(resource=Resource(**resource)).SerializeToString()
    start += _heading(_SCOPES, len(scope) + size) + scope
    return b"".join(
        [_heading(_RESOURCES, len(start) + size), start, *chain.from_iterable(zip(headings, items, strict=True))]
    )


def _attributes(key: str, values: Sequence[Any]) -> list[bytes]:
    def holding(value: object) -> Span:
        return Span(**details({key: value}))

    if type(values[0]) is str:
        return _strings(lambda text: holding(text.decode()), list(map(str.encode, values)))
    if type(values[0]) is int and min(values) >= 0:
        _tag, _size, *varints = _VARINT.findall(_Packed(bucket_counts=values).SerializeToString())
        return _strings(lambda varint: holding(1 << 7 * (len(varint) - 1)), varints)
    return [holding(value).SerializeToString() for value in values]


def _strings(ending_in: Callable[[Any], Span], values: Sequence[bytes]) -> list[bytes]:
    """What comes before a message's last value depends only on that value's length."""
    before = {size: ending_in(bytes(size)).SerializeToString()[: -size or None] for size in set(map(len, values))}
    return [before[len(value)] + value for value in values]


@lru_cache(maxsize=4096)
def _heading(number: int, size: int) -> bytes:
    """What makes the next `size` bytes a field. The generated classes would have to parse them again."""
    return bytes([number << 3 | 2]) + UInt64Value(value=size).SerializeToString()[1:]
