"""Take secrets out of all that an application holds, however and whenever it got there."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

import msgspec

from obsdk._model.bulk import quote
from obsdk._model.schema import Column, Table
from obsdk._model.secrets import each_text

if TYPE_CHECKING:
    from obsdk._model.application import Application

_TEXTS = ("id", "name", "error", "checked", "cannot_see", "notes")
_TEXT_TYPES = ("VARCHAR", "JSON", "VARCHAR[]")
# JSON escapes some characters of a credential, so the pattern cannot be trusted to find it there.
_SUSPECT = r"regexp_matches({}, $1 || '|\\', 'i')"
_CHANGES = Table("hidden_text", "", (Column("was", "VARCHAR", ""), Column("becomes", "VARCHAR", "")))


def sweep(app: Application) -> None:
    secrets = app._secrets
    while True:
        known = len(secrets._credentials)
        vars(app).update(secrets.hide({name: getattr(app, name) for name in _TEXTS}))
        for gap in app.gaps:
            vars(gap).update(secrets.hide(vars(gap)))
        if found := app._findings:
            app._findings = [f.model_validate(secrets.hide(f.model_dump()) | {"edits": f.edits}) for f in found]
        for table, column, texts in list(_suspects(app)):
            _replace(app, table, column, texts)
        if len(secrets._credentials) == known:  # Otherwise a credential was met after a text that holds it.
            return


def _doubtful(app: Application) -> Iterator[Table]:
    """The tables that may hold a secret. Rows that were searched are searched again only for a new credential."""
    store, secrets = app._store, app._secrets
    hint, known = re.compile(secrets.pattern()), len(secrets._credentials)  # The search itself may meet more.
    for table in store.tables.values():
        rows = store.take_news(table.name)
        if rows is None or app._swept.get(table.name) != known:
            rows = store.given(table.name)
        app._swept[table.name] = known
        names = [column.name for column in table.columns if column.sql_type in _TEXT_TYPES]
        texts: set[str] = set()
        for cell in (row.get(name) for row in rows or () for name in names):
            if isinstance(cell, str):
                texts.add(cell)
            elif cell is not None:
                each_text(msgspec.to_builtins(cell), texts.add)
        if rows is None or any(hint.search(text.lower()) and secrets.hide(text) != text for text in texts):
            yield table


def _suspects(app: Application) -> Iterator[tuple[str, Column, list[str]]]:
    places: list[tuple[str, Column]] = []
    selects = []
    for table in _doubtful(app):
        if columns := [c for c in table.columns if c.sql_type in _TEXT_TYPES]:
            numbers, texts = range(len(places), len(places) + len(columns)), ", ".join(map(_as_text, columns))
            rows = f"{quote(table.name)} where {_SUSPECT.format(f'concat_ws(chr(10), {texts})')}"
            selects.append(f"select unnest({list(numbers)}) as place, unnest([{texts}]) as text from {rows}")
            places += [(table.name, column) for column in columns]
    query = f"""select place, list(distinct text) from ({" union all ".join(selects)}) where {_SUSPECT.format("text")}
                group by 1 order by 1"""
    for place, found in app.sql(query, app._secrets.pattern()) if selects else ():
        yield *places[place], found


def _as_text(column: Column) -> str:
    name = quote(column.name)
    return name if column.sql_type == "VARCHAR" else f"to_json({name})::varchar"


def _replace(app: Application, table: str, column: Column, texts: list[str]) -> None:
    plain = column.sql_type == "VARCHAR"
    values = texts if plain else [json.loads(text) for text in texts]
    changes = [
        (text, hidden if plain else json.dumps(hidden))
        for text, value, hidden in zip(texts, values, app._secrets.hide(values), strict=True)
        if hidden != value
    ]
    if column.type == "ID":  # Ids that differ only in a secret must stay apart.
        numbers = app._hidden_ids
        changes = [(text, f"{hidden} {numbers.setdefault(text, len(numbers))}") for text, hidden in sorted(changes)]
    if changes:
        app.create(_CHANGES)
        app.extend(_CHANGES.name, ("was", "becomes"), changes)
        value = "becomes" if plain else f"becomes::json::{column.sql_type}"
        app.sql(
            f"update {quote(table)} set {quote(column.name)} = {value} from hidden_text where {_as_text(column)} = was"
        )
        app.drop(_CHANGES.name)
