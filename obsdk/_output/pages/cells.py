"""A table's rows as markup. A site has tables of a million cells, which a template would take too long over."""

import re
from collections.abc import Callable, Sequence
from html import escape
from typing import Any, NamedTuple

from markupsafe import Markup

from obsdk._output.pages.values import Link, number, shown, with_unit

_LONG_TEXT = 30
"""Only longer text is wrapped, so that no name breaks at a phone's width."""
_PROSE = 100
"""A table with text this long after its first column shows each row as a card where it has little room."""
_LONG_WORD = re.compile(r"\S{25,}")


class Column(NamedTuple):
    name: str
    unit: str | None
    is_numeric: bool
    longest: float | None
    """The size that fills a bar, in a column of bars."""
    is_prose: bool


def columns(
    names: Sequence[str], rows: Sequence[Sequence[Any]], units: dict[str, str], bar: str | None
) -> list[Column]:
    found = []
    for place, name in enumerate(names):
        sizes = [abs(size) for row in rows if (size := number(row[place])) is not None]
        longest = max(sizes, default=None) if name == bar else None
        is_prose = place > 0 and any(isinstance(row[place], str) and len(row[place]) > _PROSE for row in rows)
        found.append(Column(name, units.get(name), bool(sizes or units.get(name)), longest, is_prose))
    return found


def table_rows(rows: Sequence[Sequence[Any]], columns: list[Column], first: Callable[[Any], Markup] | None) -> str:
    """`first` draws each row's first value."""
    lines, has_cards = [], any(column.is_prose for column in columns)
    labels = [f'<td data-name="{escape(shown(column.name))}"' for column in columns]
    for row in rows:
        cells = [_drawn(first(row[0]))] if first else []
        cells += map(_cell, row[len(cells) :], columns[len(cells) :])
        if has_cards:
            cells[1:] = (label + cell.removeprefix("<td") for label, cell in zip(labels[1:], cells[1:], strict=True))
        lines.append(f"<tr>{''.join(cells)}</tr>")
    return "".join(lines)


def _drawn(markup: Markup) -> str:
    return f'<td class="long">{markup}</td>' if len(markup.striptags()) > _LONG_TEXT else f"<td>{markup}</td>"


def _breakable(text: str) -> str:
    """So that a setting or a path that is too long for its column breaks between its parts, and not within one."""
    if len(text) <= _LONG_TEXT:
        return escape(text)
    return _LONG_WORD.sub(lambda word: re.sub(r"(?<=[./=_])(?=[^\W\d]{4})", "<wbr>", word[0]), escape(text))


def _cell(value: Any, column: Column) -> str:
    if (amount := number(value)) is not None:
        # A whole number with no unit may be an id, which must stay as it is.
        text = str(value) if column.unit is None and isinstance(value, int) else with_unit(amount, column.unit or "")
        tone = "" if column.unit != "+s" else " bad" if amount > 0 else " good"
        bar = f' bar" style="--share:{abs(amount) / column.longest:.3f}' if column.longest else ""
        return f'<td data-sort="{amount}" class="num{tone}{bar}">{escape(shown(text))}</td>'
    if value is None or value != value:
        text, markup = "", '<span class="muted">unknown</span>'
    elif isinstance(value, Link):
        text = shown(value.text, 1000)
        markup = f'<a href="{escape(str(value.href))}">{_breakable(text)}</a>'
    else:
        text = ("yes" if value else "no") if isinstance(value, bool) else shown(value, 1000)
        markup = _breakable(text)
    style = ' class="num"' if column.is_numeric else ' class="long"' if len(text) > _LONG_TEXT else ""
    return f"<td{style}>{markup}</td>"
