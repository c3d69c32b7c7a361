"""Read back a line of spans that `as_json` wrote, so that they can be delivered by any protocol."""

import re
from collections.abc import Iterator
from functools import cache
from typing import Any

from msgspec.json import decode

from obsdk._output.otlp.messages import Attributes, Spans

_HEAD = ("trace_id", "span_id", "parent_span_id", "name", "start_time_unix_nano", "end_time_unix_nano")


def recorded_spans(line: str | bytes) -> Iterator[tuple[Attributes, list[Spans]]]:
    for group in _unspelled(decode(line))["resource_spans"]:
        resource = {pair["key"]: value for pair in group["resource"]["attributes"] for value in pair["value"].values()}
        yield resource, [Spans.of([_row(span) for span in scope["spans"]]) for scope in group["scope_spans"]]


def _row(span: dict[str, Any]) -> Any:
    return *(span[name] for name in _HEAD), {name: value for name, value in span.items() if name not in _HEAD}


def _unspelled(value: Any, name: str = "") -> Any:
    if isinstance(value, dict):
        return {_snake(key): _unspelled(each, key) for key, each in value.items()}
    if isinstance(value, list):
        return [_unspelled(each) for each in value]
    if name.endswith("Id"):
        return bytes.fromhex(value)
    if name == "intValue" or name.endswith("UnixNano"):
        return int(value)
    return float(value) if name == "doubleValue" else value


@cache
def _snake(name: str) -> str:
    return re.sub(r"(?=[A-Z])", "_", name).lower()
