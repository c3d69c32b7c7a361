"""One application's tables in DuckDB: buffered rows, bulk loads, and merging rows that share a key."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import islice
from typing import Any

import duckdb

from obsdk._model.bulk import insert, quote
from obsdk._model.schema import Column, Table
from obsdk._model.tables import TABLES

_BATCH_ROWS = 10_000


def connect() -> duckdb.DuckDBPyConnection:
    """A private database that can reach no file, network or extension repository."""
    # One thread: the tables are small enough that a pool costs more CPU than it saves.
    return duckdb.connect(
        config={
            "threads": 1,
            # A checkpoint would compress the tables over and over as they grow, and renumber their rows.
            "checkpoint_threshold": "1TB",
            # On tables this small, these cost more time to plan than they save.
            "disabled_optimizers": "compressed_materialization,statistics_propagation,common_subplan",
            "enable_external_access": False,
            "autoinstall_known_extensions": False,
            "python_enable_replacements": False,
        }
    )


class Store:
    """The tables of one application, in a schema of their own."""

    def __init__(self, database: duckdb.DuckDBPyConnection, schema: str) -> None:
        self.schema = schema
        self.tables: dict[str, Table] = {}
        self.connection = database.cursor()
        self._pending: dict[str, list[Mapping[str, object]]] = {}
        self._unmerged: set[str] = set()
        self.connection.execute(f"create schema {schema}; use {schema}; set enable_progress_bar = false")
        for table in TABLES:
            self.create(table)

    def create(self, table: Table) -> None:
        if table.name not in self.tables:
            columns = ", ".join(f"{quote(c.name)} {c.sql_type}" for c in table.columns)
            self.connection.execute(f"create table {quote(table.name)} ({columns})")
            self.tables[table.name] = table

    def drop(self, table: str) -> None:
        self.execute(f"drop table {quote(table)}")
        del self.tables[table]

    def add(self, table: str, row: Mapping[str, object]) -> None:
        pending = self._pending.setdefault(table, [])
        pending.append(row)
        if len(pending) >= _BATCH_ROWS:
            self._write_pending(table)

    def extend(self, table: str, names: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
        remaining = iter(rows)
        while batch := list(islice(remaining, _BATCH_ROWS)):
            self.extend_columns(table, dict(zip(names, zip(*batch, strict=True), strict=True)))

    def extend_columns(self, table: str, values: Mapping[str, Sequence[object]]) -> None:
        self._write_pending(table)
        columns = {c.name: c for c in self.tables[table].columns}
        if unknown := values.keys() - columns.keys():
            raise ValueError(f"table {table} has no column {', '.join(sorted(unknown))}")
        insert(self.connection, table, {columns[name]: cells for name, cells in values.items()})
        self._unmerged.add(table)

    def settle(self) -> None:
        """Make every row added so far visible to SQL, merged."""
        for table in list(self._pending):
            self._write_pending(table)
        while self._unmerged:
            self._merge(self.tables[self._unmerged.pop()])

    def execute(self, sql: str, parameters: Sequence[object] = ()) -> list[tuple[Any, ...]]:
        self.settle()
        return self.connection.execute(sql, list(parameters)).fetchall()

    def _write_pending(self, table: str) -> None:
        if rows := self._pending.pop(table, None):
            names = dict.fromkeys(name for row in rows for name in row)
            self.extend_columns(table, {name: [row.get(name) for row in rows] for name in names})

    def _merge(self, table: Table) -> None:
        if not table.key:
            return
        name, key = quote(table.name), f"hash({', '.join(map(quote, table.key))})"
        run = self.connection.execute
        repeated = f"select {key} from {name} group by all having count(*) > 1"
        if not run(f"{repeated} limit 1").fetchall():
            return
        merged = ", ".join(quote(c.name) if c.name in table.key else _merged(c) for c in table.columns)
        run(
            f"create temp table merged as select {merged} from {name} where {key} in ({repeated}) "
            f"group by {', '.join(map(quote, table.key))} order by min(rowid); "
            f"delete from {name} where {key} in ({repeated}); insert into {name} from merged; drop table merged"
        )


def _merged(column: Column) -> str:
    name = quote(column.name)
    if column.type == "JSON":
        present = f"list({name} order by rowid) filter ({name} is not null)"
        return f"list_reduce({present}, lambda older, newer: json_merge_patch(older, newer))"
    return f"arg_max({name}, rowid)"
