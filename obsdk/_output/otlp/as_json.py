"""OTLP in JSON, by msgspec. Protobuf's `json_format` writes ids in base64, against OTLP, and takes 20 times as long."""

import math
from binascii import hexlify
from collections.abc import Iterator, Sequence
from functools import cache, partial
from itertools import repeat
from typing import Any

from msgspec import Raw
from msgspec.json import Encoder, encode

from obsdk._output.otlp.messages import INTERNAL, SAMPLED, SCOPE, VALUE_FIELDS, Message, Spans, each_encoded, key_values

CONTENT_TYPE = "application/json"
_ENCODER = Encoder()
_NAME = b'","name":%b,"flags":%d,"kind":%d,' % (b"%b", SAMPLED, INTERNAL)


def spans(block: Spans) -> Iterator[bytes]:
    """Column by column, which takes a tenth of the time that encoding a dict for each span does."""
    last = next(reversed([*block.columns]), None)
    shared = b"".join(encode(each) + b"," for each in _spelled(key_values(block.shared)))
    columns = (
        each_encoded(partial(_ids, b'{"traceId":"%b'), block.trace_ids),
        each_encoded(partial(_ids, b'","parentSpanId":"%b'), [id or b"" for id in block.parent_ids]),
        _ids(b'","spanId":"%b', block.span_ids),
        _filled(_NAME, block.names),
        _filled(b'"startTimeUnixNano":"%b', block.starts),
        _filled(b'","endTimeUnixNano":"%b",', block.ends),
        [_opening(own, bool(last)) if own else b'"attributes":[' for own in block.details],
        repeat(shared, len(block)),
        *(each_encoded(partial(_attributes, last, key), column) for key, column in block.columns.items()),
        repeat(b"]}", len(block)),
    )
    return map(b"".join, zip(*columns, strict=True))


def _opening(own: Message, more_follow: bool) -> bytes:
    """The details, with their list of attributes last and left open."""
    spelled = _spelled(own)
    spelled["attributes"] = attributes = spelled.pop("attributes")
    return encode(spelled)[1:-2] + b"," * bool(attributes and more_follow)


def metric(message: Message) -> bytes:
    return encode(_spelled(message))


def request(signal: str, resource: Message, items: Sequence[bytes]) -> bytes:
    """One line, with its ending."""
    noun = "Spans" if signal == "traces" else "Metrics"
    scopes = [{"scope": SCOPE, noun.lower(): [Raw(b"\n")]}]
    before, after = encode({f"resource{noun}": [{"resource": _spelled(resource), f"scope{noun}": scopes}]}).split(b"\n")
    pieces = list(items) or [b""]
    pieces[0] = before + pieces[0]  # At the ends, so that the megabyte between them is copied once.
    pieces[-1] += after + b"\n"
    return b",".join(pieces)


def _attributes(last: str | None, key: str, values: Sequence[Any]) -> list[bytes]:
    kind = type(values[0])
    value = b'"%b"' if kind is int else b"%b"
    form = b'{"key":%b,"value":{%b:%b}}' % (encode(key), encode(_camel(VALUE_FIELDS[kind])), value)
    return _filled(form + b"," * (key != last), _spelled(list(values)) if kind is float else values)


def _filled(form: bytes, values: Sequence[Any]) -> list[bytes]:
    """The form with each value's JSON for its `%b`. JSON holds no line feed."""
    before, _, after = form.rpartition(b"%b")
    return (before + _ENCODER.encode_lines(values).replace(b"\n", b"%b\n%b" % (after, before))).split(b"\n")[:-1]


def _ids(form: bytes, ids: Sequence[bytes]) -> list[bytes]:
    return [form % hexlify(id) for id in ids]


def _spelled(value: Any, name: str = "") -> Any:
    """Names in camel case, ids in hexadecimal, and as strings whatever a JSON number cannot hold."""
    if isinstance(value, dict):
        return {_camel(key): _spelled(each, key) for key, each in value.items()}
    if isinstance(value, list):
        return [_spelled(each) for each in value]
    if isinstance(value, bytes):
        return value.hex()
    if isinstance(value, float) and not math.isfinite(value):
        return "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"
    return str(value) if name in ("int_value", "time_unix_nano") else value


@cache
def _camel(name: str) -> str:
    return name[0] + name.title().replace("_", "")[1:]
