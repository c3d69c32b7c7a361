"""What obsdk reads of the profiler's XSpace message, declared here so that it needs neither TensorFlow nor protoc."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

import obsdk

_Field = descriptor_pb2.FieldDescriptorProto
_SCALARS = {"int": _Field.TYPE_INT64, "text": _Field.TYPE_STRING, "bytes": _Field.TYPE_BYTES}
_BOUNDARY = -(2**63)
# Each field's number and type, with `*` for a repeated one. On the wire, a map is a list of entries.
_MESSAGES = {
    "Space": {"planes": (1, "*Plane"), "errors": (2, "*text"), "warnings": (3, "*text"), "hostnames": (4, "*text")},
    "Plane": {
        "name": (2, "text"),
        "lines": (3, "*Line"),
        "event_names": (4, "*Entry"),
        "stat_names": (5, "*Entry"),
        "stats": (6, "*Stat"),
    },
    "Entry": {"id": (1, "int"), "value": (2, "Name")},
    "Name": {"name": (2, "text")},
    "Line": {"name": (2, "text"), "timestamp_ns": (3, "int"), "events": (4, "*bytes")},
    "Event": {"stats": (4, "*Stat")},
    "Stat": {"name": (1, "int"), "uint": (3, "int"), "int": (4, "int"), "text": (5, "text"), "text_id": (7, "int")},
    # Many events, or many stats, read as one message. See `columns`.
    "Events": {"name": (1, "*int"), "offset_ps": (2, "*int"), "duration_ps": (3, "*int")},
    "EventsStats": {"stats": (4, "*bytes")},
    "Stats": {"name": (1, "*int"), "uint": (3, "*int"), "int": (4, "*int"), "text_id": (7, "*int")},
}


def _classes() -> dict[str, Any]:
    file = descriptor_pb2.FileDescriptorProto(name="xspace.proto", syntax="proto3")
    for message, fields in _MESSAGES.items():
        declared = file.message_type.add(name=message)
        for name, (number, spelled) in fields.items():
            kind = spelled.removeprefix("*")
            label = _Field.LABEL_OPTIONAL if kind == spelled else _Field.LABEL_REPEATED
            if kind in _SCALARS:
                declared.field.add(name=name, number=number, label=label, type=_SCALARS[kind])
            else:
                declared.field.add(name=name, number=number, label=label, type=_Field.TYPE_MESSAGE, type_name=kind)
    return message_factory.GetMessages([file], descriptor_pool.DescriptorPool())


MESSAGES = _classes()


def columns(message: str, encoded: Iterable[bytes]) -> list[obsdk.Array]:
    """Each field of many encoded messages as an array, with 0 where one lacks it, and with no Python run for each.

    Protobuf reads messages that are joined as one, and appends their repeated fields. A boundary value in front of
    each message tells whose each value is, as a field that is 0 is not written.
    """
    fields = _MESSAGES[message]
    boundary = MESSAGES[message](**{field: [_BOUNDARY] for field in fields}).SerializeToString()
    joined = MESSAGES[message].FromString(boundary.join([b"", *encoded, b""]))
    arrays = []
    for field in fields:
        values = np.array(getattr(joined, field), np.int64)
        first = values[np.flatnonzero(values == _BOUNDARY)[:-1] + 1]
        arrays.append(np.where(first == _BOUNDARY, 0, first))
    return arrays
