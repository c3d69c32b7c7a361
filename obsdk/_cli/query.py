"""`obsdk query`."""

import sys
from collections.abc import Sequence
from typing import Any

import click

from obsdk._cli.sources import load_for_command, source_options, warn
from obsdk._text import printable

_Rows = Sequence[Sequence[object]]
_CELL_WIDTH = 80


@click.command()
@click.argument("sql")
@click.argument("sources", nargs=-1, required=True, metavar="SOURCE...")
@click.option("--json", "as_json", is_flag=True, help="Print a list of objects.")
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV, with a ' before text that looks like a formula.")
@source_options
def query(sql: str, sources: tuple[str, ...], as_json: bool, as_csv: bool, **options: Any) -> None:
    """Run SQL on the model's tables.

    `obsdk query "show tables" SOURCE` lists them, and "describe span" their columns.
    """
    if as_json and as_csv:
        raise click.UsageError("choose one of --json and --csv")
    trace = load_for_command(sources, **options)
    names, rows = trace._query(sql)
    warn(f"{app.id}: {gap.message}" for app in trace.applications for gap in app.gaps)
    (_print_json if as_json else _print_csv if as_csv else _print_table)(names, rows)


def _print_json(names: list[str], rows: _Rows) -> None:
    import msgspec

    encoder = msgspec.json.Encoder(enc_hook=str, decimal_format="number")
    click.echo(encoder.encode([dict(zip(names, row, strict=True)) for row in rows]).decode())


def _print_csv(names: list[str], rows: _Rows) -> None:
    import csv

    def inert(value: object) -> object:
        # A spreadsheet would run such text as a formula.
        return f"'{value}" if isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r")) else value

    writer = csv.writer(sys.stdout, lineterminator="\n" if sys.stdout.isatty() else "\r\n")
    writer.writerows([inert(value) for value in row] for row in (names, *rows))


def _print_table(names: list[str], rows: _Rows) -> None:
    def cell(value: object) -> str:
        text = "NULL" if value is None else printable(" ".join(str(value).split()))
        return text if len(text) <= _CELL_WIDTH else f"{text[: _CELL_WIDTH - 3]}..."

    cells = [[cell(value) for value in row] for row in (names, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        click.echo("  ".join(text.ljust(width) for text, width in zip(row, widths, strict=True)).rstrip())
