"""OTLP's messages as keyword arguments of opentelemetry-proto's classes, from which either encoding is made."""

import hashlib
import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from importlib import metadata
from operator import itemgetter
from typing import Any

from obsdk._output.otlp.records import Value
from obsdk._text import encodable

Message = dict[str, Any]
Attributes = Mapping[str, Value]
SCOPE = {"name": "obsdk", "version": next((found.version for found in metadata.distributions(name="obsdk")), "")}
INTERNAL, SAMPLED, ERROR = 1, 1, 2  # A span's kind, its flags, and a status.
VALUE_FIELDS = {bool: "bool_value", int: "int_value", float: "double_value", str: "string_value"}
_GLIMPSE = 32  # Where so many values differ, the rest are not searched for repeats.


@dataclass(frozen=True)
class Spans:
    """A block of spans, as columns. An object for each attribute of each task would cost more than reading the log."""

    trace_ids: Sequence[bytes]
    span_ids: Sequence[bytes]
    parent_ids: Sequence[bytes | None]
    names: Sequence[str]
    starts: Sequence[int]
    ends: Sequence[int]
    details: Sequence[Message | None]
    shared: Attributes = field(default_factory=dict)
    """The attributes that all have alike."""
    columns: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    """The others, by key. A column holds values of one type and, but for the last, None."""

    @classmethod
    def of(cls, rows: Sequence[Sequence[Any]]) -> "Spans":
        """From a row for each span, with its fields up to `details`."""
        columns: list[Any] = [*zip(*rows, strict=True)] or [()] * 7
        return cls(*columns)

    def __len__(self) -> int:
        return len(self.span_ids)


def each_encoded(encode: Callable[[Sequence[Any]], Iterable[bytes]], column: Sequence[Any]) -> Iterable[bytes]:
    """With nothing for None. Tasks repeat most values, so each is encoded once."""
    if len(set(column[:_GLIMPSE])) == _GLIMPSE and None not in column:
        return encode(column)
    values = list(set(column) - {None})
    encoded = {None: b"", **dict(zip(values, encode(values) if values else (), strict=True))}
    pieces: tuple[bytes, ...] = itemgetter(*column, None)(encoded)  # Twice as fast as a loop.
    return pieces[:-1]


def details(
    facts: Mapping[str, Any], error: str | None = None, links: Sequence[Message] = (), events: Sequence[Message] = ()
) -> Message:
    """What only some spans have."""
    status = {} if error is None else {"status": {"code": ERROR, "message": encodable(error)}}
    return {"attributes": key_values(facts), "links": list(links), "events": list(events), **status}


def link(trace_id: bytes, span_id: bytes, relation: str) -> Message:
    return {"trace_id": trace_id, "span_id": span_id, "attributes": key_values({"obsdk.link": relation})}


def event(name: str, time_ns: int, facts: Mapping[str, Any]) -> Message:
    return {"name": name, "time_unix_nano": time_ns, "attributes": key_values(facts)}


def key_values(facts: Mapping[str, Any]) -> list[Message]:
    return [{"key": encodable(key), "value": {VALUE_FIELDS[type(value)]: value}} for key, value in known(facts).items()]


def known(facts: Mapping[str, Any]) -> dict[str, Value]:
    """The facts that have a value, as OTLP can carry them. Lists and objects become JSON, which every backend shows."""
    return {key: _value(value) for key, value in facts.items() if value is not None}


def _value(value: Any) -> Value:
    if hasattr(value, "tolist"):  # numpy's
        value = value.tolist()
    if isinstance(value, int) and not -(2**63) <= value < 2**63:
        return float(value) if value.bit_length() < 1000 else str(value)
    for kind in (bool, int, float):
        if isinstance(value, kind):
            return kind(value)
    return encodable(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str))


def stable_id(key: str, size: int = 8) -> bytes:
    """The id for `key`, the same on every machine and in every release."""
    return hashlib.blake2b(key.encode("utf-8", "replace")).digest()[:size]


def stable_ids(prefix: str, keys: Iterable[str]) -> list[bytes]:
    """The `stable_id` of each key after the prefix, in half the time."""
    start, ids = hashlib.blake2b(prefix.encode("utf-8", "replace")), []
    for key in keys:
        hashed = start.copy()
        hashed.update(key.encode("utf-8", "replace"))
        ids.append(hashed.digest()[:8])
    return ids
