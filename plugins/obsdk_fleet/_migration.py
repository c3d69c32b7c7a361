"""Bring a state of format 1 to format 2: note what made each result, and take out the secrets that got through."""

import json
import sqlite3

import obsdk
from obsdk_fleet._logs import shown_name
from obsdk_fleet._worker import Rows


def migrate(database: sqlite3.Connection) -> None:
    """Safe to cut short and run again: the rows change in one transaction, and the caller then raises the format."""
    if not database.execute("select 1 from pragma_table_info('log') where name = 'made_by'").fetchone():
        with database:
            database.execute("begin")
            database.execute("update log set exported_to = null where failed or undelivered")
            for change in ("drop column undelivered", "add column made_by text", "add column modified_s real"):
                database.execute(f"alter table log {change}")
            for (name,) in database.execute("select name from log").fetchall():
                _clean_log(database, name)
    # Free pages and the write-ahead log hold the text of rows that were replaced, now or by an earlier run.
    database.executescript("vacuum; pragma wal_checkpoint(truncate)")


def _clean_log(database: sqlite3.Connection, name: str) -> None:
    ((fingerprint, text),) = database.execute("select fingerprint, rows from log where name = ?", (name,))
    old: Rows = json.loads(text)
    new: Rows = obsdk.Secrets().hide(old)
    source, keys = shown_name(name, fingerprint), {}
    for index, (was, app) in enumerate(zip(old.get("applications", []), new.get("applications", []), strict=True)):
        # Runs whose ids differ only in a secret must stay apart.
        hidden_id = was["id"] if was["id"] == app["id"] else f"{app['id']} {fingerprint[:8]}.{index}"
        keys[was["run_key"]] = was["run_key"].replace(was["id"], hidden_id, 1)
        is_unchanged = (was["name"], was["id"]) == (app["name"], app["id"])
        app["job"] = was["job"] if is_unchanged else obsdk.job_name(app["name"], app["id"])
    for table, rows in new.items():
        for was, row in zip(old[table], rows, strict=True):
            if "run_key" in row:
                row["run_key"] = keys[was["run_key"]]
            if "source" in row:
                row["source"] = source
    unsent = [error for error in new["errors"] if error["kind"] == "export"]
    new["errors"] = [error for error in new["errors"] if error not in unsent]
    database.executemany("insert into outbox (log, problem) values (:source, :message)", unsent)
    database.execute("update log set name = ?, rows = ? where name = ?", (source, json.dumps(new), name))
    database.executemany(
        "update run set run_key = ?, log = ? where run_key = ? and log = ?",
        [(key, source, was, name) for was, key in keys.items()],
    )
