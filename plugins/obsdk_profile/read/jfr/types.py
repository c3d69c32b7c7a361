"""JFR's encodings, and decoders built from the type descriptions that every chunk carries."""

import struct
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element

Decoder = Callable[[bytes, int], tuple[Any, int]]
"""Takes the bytes and a position; returns the value and the position after it."""

_INTEGERS = frozenset({"long", "int", "short", "char"})
_BYTES = frozenset({"byte", "boolean"})
_FLOATS = {"float": struct.Struct(">f"), "double": struct.Struct(">d")}


class Field(NamedTuple):
    name: str
    type_id: int
    pooled: bool
    array: bool


def varint(data: bytes, pos: int) -> tuple[int, int]:
    """Seven bits a byte, low bits first, except that a ninth byte gives all eight."""
    value = data[pos]
    if value < 0x80:
        return value, pos + 1
    value &= 0x7F
    for shift in (7, 14, 21, 28, 35, 42, 49):
        pos += 1
        byte = data[pos]
        if byte < 0x80:
            return value | byte << shift, pos + 1
        value |= (byte & 0x7F) << shift
    return value | data[pos + 1] << 56, pos + 2


def length(data: bytes, pos: int) -> tuple[int, int]:
    """A count of items, each of which takes at least a byte."""
    count, pos = varint(data, pos)
    if count > len(data) - pos:
        raise ValueError(f"a length of {count} is more than the chunk holds")
    return count, pos


def varints(data: bytes, pos: int, count: int) -> tuple[list[int], int]:
    return _repeated(varint, count, data, pos)


def string(data: bytes, pos: int) -> tuple[str | int | None, int]:
    """A string, or its key in the pool of strings."""
    encoding = data[pos]
    if encoding < 2:
        return ("" if encoding else None), pos + 1
    if encoding == 2:
        return varint(data, pos + 1)
    size, pos = length(data, pos + 1)
    raw = data[pos : pos + size]
    if encoding == 5 or (encoding in (3, 4) and raw.isascii()):
        return raw.decode("latin-1"), pos + size
    if encoding == 3:
        return _modified_utf8(raw), pos + size
    if encoding != 4:
        raise ValueError(f"string encoding {encoding} does not exist")
    units = bytearray()
    for _ in range(size):
        unit, pos = varint(data, pos)
        units += (unit & 0xFFFF).to_bytes(2)
    return units.decode("utf-16-be", "replace"), pos


def _modified_utf8(raw: bytes) -> str:
    """The JVM writes a character beyond U+FFFF as two surrogates of three bytes each."""
    try:
        return raw.decode("utf-8", "surrogatepass").encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    except UnicodeError:
        return raw.decode("utf-8", "replace")


class Types:
    """The types of one metadata event. A struct decodes to a dict, and a pooled value to its key."""

    def __init__(self, description: bytes) -> None:
        table, start = _array(string)(description, 0)
        classes = {int(each.attrib["id"]): each for each in _element(description, start, table)[0].iter("class")}
        self.names = {type_id: each.attrib["name"] for type_id, each in classes.items()}
        self.ids = {name: type_id for type_id, name in self.names.items()}
        self.fields = {type_id: [_field(f.attrib) for f in each.findall("field")] for type_id, each in classes.items()}
        self.decoder = cache(self._decoder)

    def is_varint(self, item: Field) -> bool:
        name = self.names[item.type_id]
        return not item.array and (item.pooled or name in _INTEGERS or name == "boolean")

    def _decoder(self, type_id: int) -> Decoder:
        name = self.names[type_id]
        if name in _INTEGERS:
            return varint
        if name in _BYTES:
            return lambda data, pos: (data[pos], pos + 1)
        if layout := _FLOATS.get(name):
            return lambda data, pos: (layout.unpack_from(data, pos)[0], pos + layout.size)
        if name == "java.lang.String":
            return string
        if not self.fields[type_id]:
            raise ValueError(f"type {name} has no fields")
        return _struct([(field.name, self._field_decoder(field)) for field in self.fields[type_id]])

    def _field_decoder(self, item: Field) -> Decoder:
        single = varint if item.pooled else self.decoder(item.type_id)
        return _array(single) if item.array else single


def _struct(fields: list[tuple[str, Decoder]]) -> Decoder:
    def decode(data: bytes, pos: int) -> tuple[dict[str, Any], int]:
        values = {}
        for name, decode_field in fields:
            values[name], pos = decode_field(data, pos)
        return values, pos

    return decode


def _array(single: Decoder) -> Decoder:
    def decode(data: bytes, pos: int) -> tuple[list[Any], int]:
        count, pos = length(data, pos)
        return _repeated(single, count, data, pos)

    return decode


def _repeated(decode: Decoder, count: int, data: bytes, pos: int) -> tuple[list[Any], int]:
    values = []
    for _ in range(count):
        value, pos = decode(data, pos)
        values.append(value)
    return values, pos


def _field(attributes: dict[str, str]) -> Field:
    array = attributes.get("dimension", "0") != "0"
    return Field(attributes["name"], int(attributes["class"]), "constantPool" in attributes, array)


def _element(data: bytes, pos: int, table: list[str]) -> tuple[Element, int]:
    """The metadata is a table of strings, then a tree of elements that refer to them."""
    name, pos = varint(data, pos)
    element = Element(table[name])
    count, pos = varint(data, pos)
    for _ in range(count):
        key, pos = varint(data, pos)
        value, pos = varint(data, pos)
        element.set(table[key], table[value])
    count, pos = varint(data, pos)
    for _ in range(count):
        child, pos = _element(data, pos, table)
        element.append(child)
    return element, pos
