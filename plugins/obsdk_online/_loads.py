"""The last rows of a watched stream's tables, and what the model of a stream makes of them."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import obsdk
import obsdk_diagnose

_Row = Mapping[str, Any]
Tables = Mapping[str, Sequence[_Row]]
_KEYS = {"stream_operator": ("id",), "edge": ("from_id", "to_id"), "stream_partition": ("operator_id", "partition")}
_TIMED = ("stream_reading", "stream_host")
_TEXT = {
    *("id", "key", "name", "routing", "understated", "from_id", "to_id", "kind"),
    *("operator_id", "instance", "process_id", "backlog_at", "partition", "host"),
}
_KEPT_NS = 90 * 10**9
_FORGOTTEN_NS = 600 * 10**9
"""An operator with no reading for this long is gone."""
_FUTILE_NS = 3600 * 10**9
"""For this long, the readings from before a growth that brought nothing keep it from being asked for again."""
_MOST_EXPORTED = 50
_GAUGES = {
    "lag_s": ("lag", "s"),
    "backlog": ("backlog", "{record}"),
    "input_per_s": ("input", "{record}/s"),
    "per_s": ("rate", "{record}/s"),
    "capacity_per_s": ("capacity", "{record}/s"),
    "parallelism": ("parallelism", "{instance}"),
    "needed": ("needed", "{instance}"),
}


class Shape:
    """A stream's operators, edges and partitions, as they last were."""

    def __init__(self) -> None:
        self._rows: dict[str, dict[tuple[Any, ...], _Row]] = {table: {} for table in _KEYS}

    def add(self, tables: Tables) -> None:
        for table, known in self._rows.items():
            for row in tables.get(table, ()):
                key = tuple(map(row.get, _KEYS[table]))
                known[key] = {**known.get(key, {}), **row}

    def tables(self) -> dict[str, list[_Row]]:
        return {table: list(rows.values()) for table, rows in self._rows.items()}


def is_well_typed(tables: Tables) -> bool:
    """For rows that came from outside."""
    cells = (cell for rows in tables.values() for row in rows for cell in row.items())
    return all(value is None or isinstance(value, str if name in _TEXT else int | float) for name, value in cells)


class Loads:
    def __init__(self) -> None:
        self._shape = Shape()
        self._timed: dict[str, list[_Row]] = {table: [] for table in _TIMED}
        self._before_futile: list[_Row] = []

    def add(self, tables: Tables) -> None:
        self._shape.add(tables)
        for table, rows in self._timed.items():
            rows += (row for row in tables.get(table, ()) if row.get("start_ns") and row.get("end_ns"))

    def at(self, end_ns: int) -> list[obsdk.Window.Operator]:
        """For the window that ends then. Rows that no later one needs are let go."""
        for table, rows in self._timed.items():
            # Where readings are far apart, each instance's last stands until the next.
            ages = ((end_ns - row["end_ns"], row["end_ns"] - row["start_ns"], row) for row in rows)
            self._timed[table] = [row for age, length, row in ages if age < min(_KEPT_NS + length, _FORGOTTEN_NS)]
        tables = {table: [row for row in rows if row["start_ns"] < end_ns] for table, rows in self._timed.items()}
        if not (readings := tables.get("stream_reading")):
            return []
        sizes = {row["operator_id"]: row.get("parallelism") for row in sorted(readings, key=lambda row: row["end_ns"])}
        young = set(map(id, readings))
        kept = (row for row in self._before_futile if row["operator_id"] in sizes and id(row) not in young)
        readings += (row for row in kept if end_ns - row["end_ns"] < _FUTILE_NS)
        operators = obsdk_diagnose.operator_loads(tables | self._shape.tables())
        is_futile = any(operator.limit == "external" for operator in operators)
        self._before_futile = [r for r in readings if is_futile and r.get("parallelism") != sizes[r["operator_id"]]]
        return operators


def most_pressing(operators: Sequence[obsdk.Window.Operator]) -> list[obsdk.Window.Operator]:
    return sorted(operators, key=lambda o: (o.needed <= o.parallelism and not o.limit, -(o.lag_s or 0), -(o.busy or 0)))


def gauges(window: obsdk.Window) -> Iterator[obsdk.OtlpGauge]:
    """A figure that is unknown has no series."""
    for operator in most_pressing(window.operators)[:_MOST_EXPORTED]:
        attributes = {"obsdk.application.id": window.application, "obsdk.operator": operator.name}
        for field, (name, unit) in _GAUGES.items():
            if (value := getattr(operator, field)) is not None:
                yield obsdk.OtlpGauge(f"obsdk.stream.{name}", value, window.end_ns, attributes, unit)
