"""One application's tables. DuckDB costs milliseconds a statement, so rows wait in Python until one needs them."""

import os
import re
import tempfile
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import closing, suppress
from itertools import islice
from typing import Any

import duckdb

from obsdk._errors import TooManyTasksError
from obsdk._model.bulk import insert, is_exact, quote
from obsdk._model.schema import Column, Table
from obsdk._model.tables import TABLES
from obsdk._model.views import VIEWS

Rows = Iterable[Sequence[object]]

_BATCH_ROWS = 10_000
_FEW_ROWS = 2000
_MERGED_AT_ONCE, _MOST_MERGES = 10_000, 20  # A merge holds two kilobytes a row, and each one scans the table.
_UNCOMPRESSED_ROWS = 400_000
"""Compressed, a large run's rows take a tenth of the memory, for about 2 microseconds each."""
_WRITES = {"insert", "update", "delete", "merge", "truncate", "alter", "drop"}
_DEFINES = {"create", "attach", "pragma", "use"}
_spare: list[duckdb.DuckDBPyConnection] = []


def connect() -> duckdb.DuckDBPyConnection:
    """A private database that can reach no file, network or extension repository."""
    try:
        return _spare.pop()
    except IndexError:
        return duckdb.connect(
            config={
                "threads": 1,  # The tables are small enough that a pool costs more CPU than it saves.
                # Its own checkpoints would compress the tables over and over as they grow.
                "checkpoint_threshold": "1TB",
                # On tables this small, these cost more time to plan than they save.
                "disabled_optimizers": "compressed_materialization,statistics_propagation,common_subplan",
                # SQL can read the directory that DuckDB spills to, whatever else is shut.
                "temp_directory": os.path.join(tempfile.gettempdir(), f"obsdk-{os.urandom(8).hex()}"),
                "enable_external_access": False,
                "autoinstall_known_extensions": False,
                "python_enable_replacements": False,
            }
        )


def release(database: duckdb.DuckDBPyConnection, stores: Sequence["Store"]) -> None:
    """Close a database that holds only stores' tables. Emptied, it serves the next load at a tenth of the cost."""
    for store in stores:
        store._cursor.close()
    if _spare or any(store._eager or store._large for store in stores):
        database.close()
        return
    for (schema,) in database.execute("select schema_name from duckdb_schemas() where not internal").fetchall():
        if schema != "main":
            database.execute(f"drop schema {quote(schema)} cascade")
    _spare.append(database)


class Store:
    """The tables of one application, in a schema of their own."""

    def __init__(self, database: duckdb.DuckDBPyConnection, schema: str, max_tasks: int) -> None:
        self.schema = schema
        self.tables: dict[str, Table] = {}
        self.writes: Counter[str] = Counter()
        """Grows whenever a table is written."""
        self.changes: Counter[str] = Counter()
        """Likewise, but for a row that only gains attributes."""
        self._database, self._cursor = database, database.cursor()
        self._cursor.execute(f"create schema {schema}; use {schema}; set enable_progress_bar = false")
        self._columns: dict[str, dict[str, Column]] = {}
        self._pending: dict[str, list[Mapping[str, object]]] = {}
        self._deferred: dict[str, Callable[[], Rows]] = {}
        self._written: dict[str, list[Mapping[str, object]] | None] = {}
        """For each table with rows in DuckDB, those rows, unless they are many or SQL has written to it."""
        self._news: dict[str, list[Mapping[str, object]] | None] = {}
        self._created: set[str] = set()
        self._unmerged: set[str] = set()
        self._eager = self._large = False
        self._uncompressed = self._tasks = 0
        self._max_tasks = max_tasks
        for table in TABLES:
            self.create(table)

    @property
    def connection(self) -> duckdb.DuckDBPyConnection:
        """DuckDB itself, with every table and view in it."""
        self.settle([*self.tables, *VIEWS])
        return self._cursor

    def create(self, table: Table, rows: Callable[[], Rows] | None = None) -> None:
        if table.name not in self.tables:
            self.tables[table.name] = table
            self._columns[table.name] = {column.name: column for column in table.columns}
            if rows:
                self._deferred[table.name] = rows

    def drop(self, table: str) -> None:
        self._cursor.execute(f"drop table if exists {quote(table)}")
        for by_table in (self.tables, self._columns, self._pending, self._deferred, self._written):
            by_table.pop(table, None)
        self._created.discard(table)
        self._unmerged.discard(table)

    def add(self, table: str, row: Mapping[str, object]) -> None:
        self._note(table, row.keys(), [row])
        if table == "span" and row.get("kind") == "task":
            self._count_tasks(1)
        pending = self._pending.setdefault(table, [])
        pending.append(row)
        if len(pending) >= _BATCH_ROWS:
            self._write_pending(table)

    def extend(self, table: str, names: Sequence[str], rows: Rows) -> None:
        remaining = iter(rows)
        while batch := list(islice(remaining, _BATCH_ROWS)):
            self.extend_columns(table, dict(zip(names, zip(*batch, strict=True), strict=True)))

    def extend_columns(self, table: str, values: Mapping[str, Sequence[object]]) -> None:
        length, *others = set(map(len, values.values())) or {0}
        if others:
            raise ValueError(f"the columns for table {table} differ in length")
        if not length:
            return
        if table == "span":
            self._count_tasks(values.get("kind", ()).count("task"))
        pending = self._pending.setdefault(table, [])
        if len(pending) + length < _FEW_ROWS:
            rows = [dict(zip(values, row, strict=True)) for row in zip(*values.values(), strict=True)]
            self._note(table, values.keys(), rows)
            pending += rows
        else:
            self._note(table, values.keys())
            self._write_pending(table)
            self._insert(table, values)
            self._written[table], self._large = None, True
            self._unmerged.add(table)

    def given(self, table: str) -> list[Mapping[str, object]] | None:
        """The rows as they were added, if Python still has them all."""
        written = self._written.get(table, [])
        return None if written is None else written + self._pending.get(table, [])

    def take_news(self, table: str) -> list[Mapping[str, object]] | None:
        """The rows that were added since the last call, unless they are many or SQL has written to the table."""
        return self._news.pop(table, [])

    def has(self, table: str) -> bool:
        if table in self._deferred or self._written.get(table, []) is None:
            return bool(self.execute(f"select 1 from {quote(table)} limit 1"))
        return bool(self._pending.get(table) or self._written.get(table))

    def settle(self, names: Iterable[str] | None = None) -> None:
        """Make the rows of these tables and views, or of all tables, visible to SQL, merged."""
        for name in list(self.tables) if names is None else names:
            if name in self.tables:
                if rows := self._deferred.pop(name, None):
                    self.extend(name, list(self._columns[name]), rows())
                self._create(name)
                self._write_pending(name)
                if name in self._unmerged:
                    self._merge(self.tables[name])
            else:
                self.settle(VIEWS[name].over)
                self._create(name)

    def read(self, sql: str, parameters: Sequence[object] = ()) -> duckdb.DuckDBPyConnection:
        """Run a statement that brings no new text into a table, and give its result to be fetched."""
        words = _words(sql)
        named = [name for name in (*self.tables, *VIEWS) if name.lower() in words]
        self.settle(named if named and not self._eager else [*self.tables, *named])
        return self._cursor.execute(sql, list(parameters))

    def run(self, sql: str, parameters: Sequence[object] = ()) -> duckdb.DuckDBPyConnection:
        words = _words(sql)
        # Once SQL has defined things of its own, a statement's words no longer tell which tables it reads.
        self._eager |= bool(words & _DEFINES) or sql.lstrip().lower().startswith("set")
        result = self.read(sql, parameters)
        if words & _WRITES:
            targets = set(re.findall(r'(?:into|update|delete\s+from|truncate|table)\s+"?(\w+)', sql.lower()))
            named = [name for name in self.tables if name.lower() in words]
            for name in [name for name in named if name.lower() in targets] or named:
                self._written[name] = None
                self._note(name, ())
        return result

    def execute(self, sql: str, parameters: Sequence[object] = ()) -> list[tuple[Any, ...]]:
        return self.run(sql, parameters).fetchall()

    def select(self, table: str, names: Sequence[str], among: Mapping[str, Sequence[str]]) -> list[Any]:
        """Some columns of the rows whose texts are among those given; from Python, if DuckDB would say the same."""
        if (rows := self.given(table)) is not None and table not in self._deferred:
            rows = _merged_rows(self.tables[table], rows)
            for name, texts in zip(among, map(set, among.values()), strict=True):
                rows = [row for row in rows if row.get(name) in texts]
            columns = [[row.get(name) for row in rows] for name in names]
            if all(is_exact(cells, self._columns[table][n]) for n, cells in zip(names, columns, strict=True)):
                return list(zip(*columns, strict=True))
        where = " and ".join(["true", *(f"{quote(name)} in (select unnest(?::varchar[]))" for name in among)])
        sql = f"select {', '.join(map(quote, names))} from {quote(table)} where {where}"
        return self.read(sql, [list(texts) for texts in among.values()]).fetchall()

    def _count_tasks(self, more: int) -> None:
        self._tasks += more
        if self._tasks > self._max_tasks:
            raise TooManyTasksError(self._max_tasks)

    def _note(self, table: str, names: Any, rows: Sequence[Mapping[str, object]] | None = None) -> None:
        if names and not names <= self._columns[table].keys():
            raise ValueError(f"table {table} has no column {', '.join(sorted(names - self._columns[table].keys()))}")
        self.writes[table] += 1
        if names != {"id", "attributes"}:
            self.changes[table] += 1
        news = self._news.setdefault(table, [])
        if rows is None or news is None or len(news) >= _FEW_ROWS:
            self._news[table] = None
        else:
            news += rows

    def _create(self, name: str) -> None:
        if name not in self._created:
            if table := self.tables.get(name):
                columns = ", ".join(f"{quote(c.name)} {c.sql_type}" for c in table.columns)
                self._cursor.execute(f"create table {quote(name)} ({columns})")
            else:
                self._cursor.execute(f"create view {name} as {VIEWS[name].sql}")
            self._created.add(name)

    def _write_pending(self, table: str) -> None:
        if not (rows := self._pending.pop(table, None)):
            return
        written = self._written.get(table, [])
        few = written is not None and len(written) + len(rows) < _FEW_ROWS
        given = [*written, *rows] if few and written is not None else None
        if not given:
            self._unmerged.add(table)
        elif self.tables[table].key:
            rows = _merged_rows(self.tables[table], given)
            if written:  # Writing a few rows anew costs less than merging in SQL.
                self._cursor.execute(f"drop table {quote(table)}")
                self._created.remove(table)
        names = dict.fromkeys(name for row in rows for name in row)
        self._insert(table, {name: [row.get(name) for row in rows] for name in names})
        self._written[table] = given

    def _insert(self, table: str, values: Mapping[str, Sequence[object]]) -> None:
        self._create(table)
        insert(self._cursor, table, {self._columns[table][name]: cells for name, cells in values.items()})
        self._uncompressed += len(next(iter(values.values())))
        if self._uncompressed >= _UNCOMPRESSED_ROWS:
            self._uncompressed = 0
            # It is refused while a caller's own transaction is open, which it would abort on the same cursor.
            with suppress(duckdb.TransactionException), closing(self._database.cursor()) as cursor:
                cursor.execute("checkpoint")

    def _merge(self, table: Table) -> None:
        self._unmerged.remove(table.name)
        if not table.key:
            return
        name, key = quote(table.name), f"hash({', '.join(map(quote, table.key))})"
        counted = f"select {key} as hash from {name} group by all having count(*) > 1 order by min(rowid)"
        hashes = [hash for (hash,) in self._cursor.execute(counted).fetchall()]
        merged = ", ".join(quote(c.name) if c.name in table.key else _merged(c) for c in table.columns)
        step = max(_MERGED_AT_ONCE, len(hashes) // _MOST_MERGES + 1)
        for first in range(0, len(hashes), step):
            listed = f"""select unnest(from_json('{hashes[first : first + step]}', '["UBIGINT"]'))"""
            # By rowid, DuckDB reads the other columns of those rows alone.
            repeated = f"from {name} where rowid in (select rowid from {name} where {key} in ({listed}))"
            self._cursor.execute(
                f"create temp table merged as select {merged} {repeated} "
                f"group by {', '.join(map(quote, table.key))} order by min(rowid); "
                f"delete {repeated}; insert into {name} from merged; drop table merged"
            )


def _words(sql: str) -> set[str]:
    """Those that may name a table, which a value that is compared, as in `kind = 'task'`, does not."""
    text = re.sub(r"(?:=|<>|distinct from) '\w+'", " ", sql.lower())
    return {*re.findall(r"\w+", text), *re.findall(r'"([^"]+)"', text)}


def _merged(column: Column) -> str:
    name = quote(column.name)
    if column.type == "JSON":
        present = f"list({name} order by rowid) filter ({name} is not null)"
        return f"list_reduce({present}, lambda older, newer: json_merge_patch(older, newer))"
    return f"arg_max({name}, rowid)"


def _merged_rows(table: Table, rows: list[Mapping[str, object]]) -> list[Mapping[str, object]]:
    if not table.key:
        return rows
    merged: dict[tuple[object, ...], Mapping[str, object]] = {}
    for row in rows:
        key = tuple(map(row.get, table.key))
        known = merged.get(key)
        merged[key] = _patched(known, {n: v for n, v in row.items() if v is not None}) if known else row
    return list(merged.values())


def _patched(older: object, newer: Any) -> Any:
    """As DuckDB's `json_merge_patch`."""
    if not isinstance(older, Mapping) or not isinstance(newer, Mapping):
        return newer
    both = {**older, **{name: _patched(older.get(name), value) for name, value in newer.items()}}
    return {name: value for name, value in both.items() if value is not None}
