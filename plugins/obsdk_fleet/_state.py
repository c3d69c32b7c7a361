"""What has been analysed so far, in SQLite. A log's rows, its spans and the fact that it is done are one write."""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import obsdk
from obsdk_fleet import _outbox
from obsdk_fleet._copies import better, is_one_off, may_affect, same_run
from obsdk_fleet._database import Database
from obsdk_fleet._logs import Log
from obsdk_fleet._migration import migrate
from obsdk_fleet._worker import Result, Rows

FORMAT = 2

_SCHEMA = """
create table if not exists log (name text primary key, fingerprint text, failed int, exported_to text, rows text,
    made_by text, modified_s real);
create table if not exists run (run_key text, log text, ended int, tasks int, gaps int, primary key (run_key, log));
create index if not exists run_by_log on run (log);
create table if not exists job (page text primary key, digest text, tuning text);
create temp table waiting (name text primary key, log text);
"""
_RUN_COLUMNS_SINCE_2 = (
    *("summary text", "identity text", "attempt text", "name text", "start_ms int", "end_ms int"),
    *("stored int default 0", "zone_unknown int default 1", "one_off int default 1"),
)
_UNFINISHED = {"plugin_failed", "analysis_failed", "unreadable"}
_ADD_RUN = """replace into run values (:run_key, :log, :ended, :task_attempts, :gaps, :summary,
    :framework || '/' || :id, :attempt, :name, :start_ms, :end_ms, :stored, :zone_unknown, :one_off)"""
_BEST_COPIES = f"""select log, run_key from run a
    where not exists (select 1 from run b where {same_run("a", "b")} and {better("b", "a")})"""
_AFFECTED = f"select b.run_key from run a, run b where a.log = ? and {may_affect('a', 'b')}"


class Stale(NamedTuple):
    """What has changed since the tables were written."""

    logs: set[str]
    runs: set[str]


class State:
    """`destination` names where spans go, and is None if they go nowhere."""

    def __init__(self, path: Path, made_by: str, destination: str | None) -> None:
        self.made_by = made_by
        self.stale: Stale | None = None
        """None stands for everything."""
        self._path, self._destination = path, destination
        self._database = Database(path)
        self.outbox = _outbox.Outbox(self._database, destination)

    def open(self) -> bool:
        """Lock it and bring it to today's format. Gives whether that took a migration."""
        # The lock is held until the end, and goes with the process if that is killed.
        self._database.executescript(
            "pragma locking_mode = exclusive; pragma journal_mode = wal; pragma secure_delete = on; "
            "begin exclusive; commit"
        )
        version: int = self._database.one("pragma user_version")[0]
        if version > FORMAT:
            raise obsdk.InputError(f"{self._path}: written by a later obsdk (format {version}); upgrade obsdk")
        self._database.executescript(_SCHEMA + _outbox.SCHEMA)
        present = {name for (name,) in self._database.all("select name from pragma_table_info('run')")}
        for column in _RUN_COLUMNS_SINCE_2:
            if column.split()[0] not in present:
                self._database.execute(f"alter table run add column {column}")
        if version == 1:
            migrate(self._database)
        self._database.execute("create index if not exists run_by_identity on run (identity, start_ms)")
        self._database.execute("pragma synchronous = normal")
        return version == 1

    def mark_current(self) -> None:
        self._database.execute(f"pragma user_version = {FORMAT}")

    def close(self) -> None:
        self._database.close()

    def needed(self, log: Log, retry_errors: bool) -> Log | None:
        """The log as a worker should get it, unless it is done."""
        done = "select failed, exported_to, made_by from log where name = ? and fingerprint = ?"
        if not (known := self._database.one(done, log.name, log.fingerprint)):
            return log
        failed, exported_to, made_by = known
        exported = self._destination in (None, exported_to)
        is_done = made_by == self.made_by and (not retry_errors if failed else exported)
        return None if is_done else log._replace(exported=exported)

    def queue(self, logs: Iterable[Log], retry_errors: bool) -> tuple[int, int]:
        """Note the logs that are needed; give their count, and that of the rest."""
        seen = waiting = 0
        with self._database.transaction() as execute:
            for log in logs:
                seen += 1
                if needed := self.needed(log, retry_errors):
                    waiting += execute(
                        "insert or ignore into waiting values (?, ?)", (log.name, json.dumps(needed))
                    ).rowcount
        return waiting, seen - waiting

    def waiting(self) -> Iterator[Log]:
        last = 0
        while batch := self._database.all("select rowid, log from waiting where rowid > ? limit 500", last):
            last = batch[-1][0]
            yield from (Log(*json.loads(text)) for _, text in batch)

    def record(self, log: Log, result: Result) -> None:
        """Replace what was known of a log."""
        rows, apps = result.rows, result.rows.get("applications", [])
        is_final = not result.unreachable and not any(_UNFINISHED.intersection(app["gaps"]) for app in apps)
        fingerprint = f"{log.fingerprint} in part" if result.unended else log.fingerprint  # So that it is still needed.
        known = self._database.one("select rows, fingerprint, exported_to from log where name = ?", log.name)
        is_same = known and known[1] == fingerprint
        exported_to = self._destination if result.spans else known[2] if is_same else None
        keeps_runs = known and not apps and (is_same or result.unreachable)  # An earlier result is better than none.
        with self._database.transaction() as execute:
            self._note_change(log.name)
            if keeps_runs:
                rows = json.loads(known[0]) | rows
            elif known and not is_same:
                self._keep_departed(log.name, json.loads(known[0]), apps)
            for app in apps:
                if requests := result.spans.get(app["run_key"]):
                    self.outbox.add(log.name, app, requests, stored=app["run_key"] in result.stored)
            made_by = self.made_by if is_final else None
            values = log.name, fingerprint, not apps, exported_to, json.dumps(rows), made_by, log.modified_s
            execute("replace into log values (?, ?, ?, ?, ?, ?, ?)", values)
            if not keeps_runs:
                execute("delete from run where log = ?", (log.name,))
            for app in apps:
                own = {"summary": result.summaries.get(app["run_key"]), "stored": app["run_key"] in result.stored}
                own |= {"zone_unknown": "text_time_zone" in app["gaps"], "one_off": is_one_off(app["id"])}
                execute(_ADD_RUN, app | own | {"log": log.name, "gaps": len(app["gaps"])})
            self._note_change(log.name)

    def forget(self, name: str) -> None:
        """Drop the error of a file that is gone, such as a copy's temporary one. Runs stay."""
        with self._database.transaction() as execute:
            unused = "delete from log where name = ? and not exists (select 1 from run where run.log = log.name)"
            if execute(unused, (name,)).rowcount:
                self._note_change(name)

    def rows(self) -> Iterator[Rows]:
        """The stale rows in order of their logs' names, less the runs of which another log has a better copy."""
        stale, database = self.stale, self._database
        logs: Iterable[tuple[str, str]]
        if stale:
            among = "and a.run_key in (select value from json_each(?))"
            best = set(database.all(f"{_BEST_COPIES} {among}", json.dumps([*stale.runs])))
            names = sorted(stale.logs.union(name for name, _ in best))
            logs = (row for name in names for row in database.all("select name, rows from log where name = ?", name))
        else:
            best = set(database.all(_BEST_COPIES))
            logs = database.execute("select name, rows from log order by name")
        for name, text in logs:
            if not stale or name in stale.logs:
                best.add((name, None))  # Its errors.
            rows: Rows = json.loads(text)
            yield {table: [row for row in found if (name, row.get("run_key")) in best] for table, found in rows.items()}
        yield {"errors": self.outbox.take_errors()}

    def summary(self, run_key: str) -> str | None:
        best = "select summary from run where run_key = ? order by ended desc, stored desc, tasks desc, gaps, log"
        text: str | None = self._database.one(best, run_key)[0]
        return text

    def modified_s(self, name: str) -> float | None:
        seconds: float | None = self._database.one("select max(modified_s) from log where name = ?", name)[0]
        return seconds

    def jobs(self) -> dict[str, tuple[str, str | None]]:
        """By its page, a digest of what each job's was made from, and its tuning."""
        return {page: (digest, tuning) for page, digest, tuning in self._database.all("select * from job")}

    def record_jobs(self, changed: Iterable[tuple[str, str, str | None]], gone: Iterable[str]) -> None:
        with self._database.transaction():
            self._database.executemany("replace into job values (?, ?, ?)", changed)
            self._database.executemany("delete from job where page = ?", zip(gone))

    def _keep_departed(self, name: str, earlier: Rows, apps: list[dict[str, Any]]) -> None:
        """A run that was rotated out of its log, or written over, stays as one does whose log is gone."""
        before, now = ({app["run_key"]: app for app in each} for each in (earlier.get("applications", []), apps))
        arrived = [now[key] for key in now.keys() - before.keys()]
        for key in before.keys() - now.keys():
            if not any(_overlap(before[key], app) for app in arrived):  # Or else it may be that run, better known.
                rows = {table: [row for row in found if row.get("run_key") == key] for table, found in earlier.items()}
                own = f"{name} ({key})"
                copy = "replace into log select ?, null, 0, exported_to, ?, null, modified_s from log where name = ?"
                self._database.execute(copy, (own, json.dumps(rows), name))
                self._database.execute(
                    "update or replace run set log = ? where log = ? and run_key = ?", (own, name, key)
                )

    def _note_change(self, name: str) -> None:
        if self.stale:
            self.stale.logs.add(name)
            self.stale.runs.update(key for (key,) in self._database.all(_AFFECTED, name))


def _overlap(one: dict[str, Any], other: dict[str, Any]) -> bool:
    """True where that is unknown."""
    starts, ends = ([one[name], other[name]] for name in ("start_ms", "end_ms"))
    return None in starts + ends or bool(max(starts) <= min(ends))
