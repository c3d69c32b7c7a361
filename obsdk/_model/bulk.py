"""Columns of Python values into a DuckDB table, each by the cheapest route that fits it.

A JSON array takes any type and needs no import. numpy is three times as fast, which repays its import on a large batch.
"""

import json
import re
import struct
from collections.abc import Mapping, Sequence
from typing import Any

import duckdb
import msgspec

from obsdk._model.schema import Column

_LARGE_BATCH = 5000
_EXACT: dict[str, set[type]] = {
    "VARCHAR": {str},
    "BIGINT": {int},
    "INTEGER": {int},
    "BOOLEAN": {bool},
    "DOUBLE": {int, float},
}


def quote(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def insert(connection: duckdb.DuckDBPyConnection, table: str, values: Mapping[Column, Sequence[Any]]) -> None:
    arrays: dict[str, object] = {}
    selects: list[str] = []
    unnests: list[str] = []
    constants: list[object] = []
    documents: list[str] = []
    for index, (column, cells) in enumerate(values.items()):
        name, large = f"c{index}", len(cells) >= _LARGE_BATCH
        if large and index and _is_constant(cells, column):
            name = "?"
            constants.append(cells[0])
        elif large and (packed := _as_array(cells, column)) is not None:
            arrays[name] = packed
        else:
            unnests.append(f"""unnest(from_json(?, '["{column.sql_type}"]')) as {name}""")
            documents.append(_json(cells))
        selects.append(name)
    sources = ["batch"] * bool(arrays) + [f"(select {', '.join(unnests)})"] * bool(unnests)
    names = ", ".join(quote(column.name) for column in values)
    if arrays:
        connection.register("batch", arrays)
    try:
        connection.execute(
            f"insert into {quote(table)} ({names}) select {', '.join(selects)} from "
            f"{' positional join '.join(sources)}",
            constants + documents,
        )
    finally:
        if arrays:
            connection.unregister("batch")


def is_exact(cells: Sequence[Any], column: Column) -> bool:
    """Whether DuckDB would give these back as they are."""
    known = [cell for cell in cells if cell is not None]
    if not set(map(type, known)) <= _EXACT.get(column.sql_type, set()):
        return False
    if column.sql_type == "VARCHAR":
        return not re.search("[\ud800-\udfff]", "".join(known))
    return all(map((2.0**31 if column.sql_type == "INTEGER" else 2.0**62).__gt__, map(abs, known)))


def _is_constant(cells: Sequence[Any], column: Column) -> bool:
    first = cells[0]
    plain = first is None or isinstance(first, int) or (isinstance(first, str) and first.isascii())
    return plain and column.type != "JSON" and first == cells[-1] and cells.count(first) == len(cells)


def _as_array(cells: Sequence[Any], column: Column) -> object | None:
    import numpy

    try:
        if column.sql_type in ("BIGINT", "INTEGER"):
            return numpy.frombuffer(struct.pack(f"{len(cells)}q", *cells), numpy.int64)
        if column.sql_type == "VARCHAR":
            "".join(filter(None, cells)).encode()  # Only valid text may go this way.
            return numpy.array(cells, dtype=object)
    except (TypeError, struct.error, UnicodeEncodeError):
        pass
    return None


def _json(cells: Sequence[object]) -> str:
    try:
        return msgspec.json.encode(cells).decode()
    except UnicodeEncodeError:  # Lone surrogates, from file names or JSON escapes.
        return json.dumps(cells, ensure_ascii=False).encode(errors="replace").decode()
