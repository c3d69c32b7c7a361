"""docs/tables.md and docs/columns.csv, from the tables' declarations. reference_docs.py writes them."""

import csv
import io
import re
from importlib import import_module
from pathlib import Path

import obsdk
from obsdk._ingest.follow.records import ACTIVITY
from obsdk._model.query import APPLICATION
from obsdk._model.tables import TABLES
from obsdk._model.views import VIEWS

ROOT = Path(__file__).resolve().parents[1]
HEADER = """# Tables

`obsdk query` runs one DuckDB `SELECT` on these tables, and can read no file and change nothing.

```sh
obsdk query "select stage_name, sum(gc_ns) / 1e9 as gc_s from task_attempt group by 1" obsdk/demo/orders.zstd
obsdk query "describe task" obsdk/demo/orders.zstd
```

[columns.csv](columns.csv) gives every column's type and meaning. Times are nanoseconds since the epoch, and NULL means
unknown. Join on ids, but do not parse them. Outside the core, a table exists only if the source can fill it."""


def declared() -> dict[str, list[obsdk.Table]]:
    """Every table that a user can meet, by the part that declares it. A private name marks a scratch table."""
    found = {"core": [APPLICATION, *TABLES, *VIEWS.values(), ACTIVITY]}
    for folder in (ROOT / "adapters", ROOT / "plugins"):
        for file in sorted(folder.rglob("*.py")):
            parts = file.relative_to(folder).with_suffix("").parts
            for name in re.findall(r"^([A-Z]\w*) = (?:obsdk\.)?Table\(", file.read_text(), re.M):
                table = getattr(import_module(".".join(parts)), name)
                found.setdefault(parts[0].removeprefix("obsdk_"), []).append(table)
    return found


def page() -> str:
    parts = [HEADER]
    for part, tables in declared().items():
        parts.append(f"## {part.replace('_', ' ').capitalize()}")
        if part == "fleet":
            parts.append("These are the Parquet files that [`obsdk fleet`](commands/fleet.md) writes.")
        parts.append("\n".join(f"- **`{table.name}`**: {table.doc}" for table in tables))
    return "\n\n".join(parts) + "\n"


def columns() -> str:
    rows = csv.writer(text := io.StringIO(), lineterminator="\n")
    rows.writerow(["part", "table", "column", "type", "holds"])
    for part, tables in declared().items():
        rows.writerows([part, table.name, c.name, c.type, c.doc] for table in tables for c in table.columns)
    return text.getvalue()
