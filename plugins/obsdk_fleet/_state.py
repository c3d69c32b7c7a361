"""What has been analysed so far, in SQLite. A log's rows, its spans and the fact that it is done are one write."""

import json
import sqlite3
import threading
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import obsdk
from obsdk_fleet._copies import better, may_affect, same_run
from obsdk_fleet._logs import Log
from obsdk_fleet._migration import RUN_COLUMNS_SINCE_2, migrate
from obsdk_fleet._worker import Result, Rows

FORMAT = 2

# A request in the outbox is deleted once it has arrived. One without spans only tells of some that were refused.
# The `tries` of a text log's start at -1, which holds them back while its run's stored history may be yet to come.
_SCHEMA = f"""
create table if not exists log (name text primary key, fingerprint text, failed int, exported_to text, rows text,
    made_by text, modified_s real);
create table if not exists run (run_key text, log text, ended int, tasks int, gaps int,
    {", ".join(RUN_COLUMNS_SINCE_2)}, primary key (run_key, log));
create index if not exists run_by_log on run (log);
create table if not exists outbox (id integer primary key autoincrement, log text, run_key text, tries int default 0,
    problem text, spans blob);
create index if not exists outbox_by_log on outbox (log);
create index if not exists outbox_by_turn on outbox (tries, id) where spans is not null;
create table if not exists job (page text primary key, digest text, tuning text);
create temp table waiting (name text primary key, log text);
"""
_UNFINISHED = {"plugin_failed", "analysis_failed", "unreadable"}
_ADD_RUN = """replace into run values (:run_key, :log, :ended, :task_attempts, :gaps, :summary,
                                       :framework || '/' || :id, :attempt, :name, :start_ms, :end_ms, :stored)"""
_BEST_COPIES = f"""select log, run_key from run a
    where not exists (select 1 from run b where {same_run("a", "b")} and {better("b", "a")})"""
_EXPORTED_FROM_ANOTHER_LOG = f"""select 1 from run a, run b join log on log.name = b.log
    where a.log = ? and a.run_key = ? and exported_to = ? and b.run_key != a.run_key and {same_run("a", "b")}
    and not a.stored and (b.stored or {better("b", "a")})"""
_SENT = """select 1 from run join log on log.name = run.log
           where run_key = :run_key and exported_to = :destination and tasks >= :task_attempts
           and (ended or not :ended and end_ms >= :end_ms)"""


class Stale(NamedTuple):
    """What has changed since the tables were written."""

    logs: set[str]
    runs: set[str]


class State:
    """One other thread may use the outbox. `destination` names where spans go, and is None if they go nowhere."""

    def __init__(self, path: Path, made_by: str, destination: str | None) -> None:
        self.made_by = made_by
        self.stale: Stale | None = None
        """None stands for everything."""
        self.outbox_errors_changed = False
        self._path, self._destination = path, destination
        self._database = sqlite3.connect(path, timeout=0, check_same_thread=False, cached_statements=0)
        self._writing = threading.Lock()

    def open(self) -> bool:
        """Lock it and bring it to today's format. Gives whether that took a migration."""
        # The lock is held until the end, and goes with the process if that is killed.
        self._database.executescript(
            "pragma locking_mode = exclusive; pragma journal_mode = wal; pragma secure_delete = on; "
            "begin exclusive; commit"
        )
        version: int = self._one("pragma user_version")[0]
        if version > FORMAT:
            raise obsdk.InputError(f"{self._path}: written by a later obsdk (format {version}); upgrade obsdk")
        self._database.executescript(_SCHEMA)
        if version == 1:
            migrate(self._database)
        self._database.execute("create index if not exists run_by_identity on run (identity, start_ms)")
        self._database.execute("pragma synchronous = normal")
        return version == 1

    def mark_current(self) -> None:
        self._database.execute(f"pragma user_version = {FORMAT}")

    def close(self) -> None:
        with self._writing:
            self._database.close()

    def needed(self, log: Log, retry_errors: bool) -> Log | None:
        """The log as a worker should get it, unless it is done."""
        done = "select failed, exported_to, made_by from log where name = ? and fingerprint = ?"
        if not (known := self._one(done, log.name, log.fingerprint)):
            return log
        failed, exported_to, made_by = known
        exported = self._destination in (None, exported_to)
        is_done = made_by == self.made_by and (not retry_errors if failed else exported)
        return None if is_done else log._replace(exported=exported)

    def queue(self, logs: Iterable[Log], retry_errors: bool) -> tuple[int, int]:
        """Note the logs that are needed; give their count, and that of the rest."""
        seen = waiting = 0
        with self._transaction() as execute:
            for log in logs:
                seen += 1
                if needed := self.needed(log, retry_errors):
                    waiting += execute(
                        "insert or ignore into waiting values (?, ?)", (log.name, json.dumps(needed))
                    ).rowcount
        return waiting, seen - waiting

    def waiting(self) -> Iterator[Log]:
        last = 0
        while batch := self._all("select rowid, log from waiting where rowid > ? limit 500", last):
            last = batch[-1][0]
            yield from (Log(*json.loads(text)) for _, text in batch)

    def record(self, log: Log, result: Result) -> None:
        """Replace what was known of a log."""
        rows, apps = result.rows, result.rows.get("applications", [])
        is_final = not result.unreachable and not any(_UNFINISHED.intersection(app["gaps"]) for app in apps)
        fingerprint = f"{log.fingerprint} in part" if result.unended else log.fingerprint  # So that it is still needed.
        known = self._one("select rows, fingerprint, exported_to from log where name = ?", log.name)
        is_same = known and known[1] == fingerprint
        exported_to = self._destination if result.spans else known[2] if is_same else None
        keeps_runs = known and not apps and (is_same or result.unreachable)  # An earlier result is better than none.
        with self._transaction() as execute:
            self._note_change(log.name)
            if keeps_runs:
                rows = json.loads(known[0]) | rows
            elif known and not is_same:
                self._keep_departed(log.name, json.loads(known[0]), apps)
            for app in apps:
                self._queue_spans(log.name, app, result)
            made_by = self.made_by if is_final else None
            values = log.name, fingerprint, not apps, exported_to, json.dumps(rows), made_by, log.modified_s
            execute("replace into log values (?, ?, ?, ?, ?, ?, ?)", values)
            if not keeps_runs:
                execute("delete from run where log = ?", (log.name,))
            for app in apps:
                own = {"summary": result.summaries.get(app["run_key"]), "stored": app["run_key"] in result.stored}
                execute(_ADD_RUN, app | own | {"log": log.name, "gaps": len(app["gaps"])})
            self._note_change(log.name)

    def forget(self, name: str) -> None:
        """Drop the error of a file that is gone, such as a copy's temporary one. Runs stay."""
        with self._transaction() as execute:
            unused = "delete from log where name = ? and not exists (select 1 from run where run.log = log.name)"
            if execute(unused, (name,)).rowcount:
                self._note_change(name)

    def rows(self) -> Iterator[Rows]:
        """The stale rows in order of their logs' names, less the runs of which another log has a better copy."""
        stale = self.stale
        logs: Iterable[tuple[str, str]] = self._database.execute("select name, rows from log order by name")
        if stale:
            among = "and a.run_key in (select value from json_each(?))"
            best = set(self._all(f"{_BEST_COPIES} {among}", json.dumps([*stale.runs])))
            names = sorted(stale.logs.union(name for name, _ in best))
            logs = (row for name in names for row in self._all("select name, rows from log where name = ?", name))
        else:
            best = set(self._all(_BEST_COPIES))
        for name, text in logs:
            if not stale or name in stale.logs:
                best.add((name, None))  # Its errors.
            rows: Rows = json.loads(text)
            yield {table: [row for row in found if (name, row.get("run_key")) in best] for table, found in rows.items()}
        with self._writing:
            self.outbox_errors_changed = False
            unsent = self._all("select log, max(problem) from outbox where problem is not null group by log")
        yield {"errors": [{"source": name, "kind": "export", "message": problem} for name, problem in unsent]}

    def summary(self, run_key: str) -> str | None:
        best = "select summary from run where run_key = ? order by ended desc, stored desc, tasks desc, gaps, log"
        text: str | None = self._one(best, run_key)[0]
        return text

    def modified_s(self, name: str) -> float | None:
        seconds: float | None = self._one("select max(modified_s) from log where name = ?", name)[0]
        return seconds

    def jobs(self) -> dict[str, tuple[str, str | None]]:
        """By its page, a digest of what each job's was made from, and its tuning."""
        return {page: (digest, tuning) for page, digest, tuning in self._all("select * from job")}

    def record_jobs(self, changed: Iterable[tuple[str, str, str | None]], gone: Iterable[str]) -> None:
        with self._transaction():
            self._database.executemany("replace into job values (?, ?, ?)", changed)
            self._database.executemany("delete from job where page = ?", zip(gone))

    def next_request(self, more_to_read: bool = False) -> tuple[int, bytes] | None:
        """Its id and its spans. One that fails goes behind the others, and a lesser copy of a run is dropped."""
        first = "select id, spans, log, run_key from outbox where spans is not null and tries >= ? order by tries, id"
        with self._transaction() as execute:
            while row := self._one(f"{first} limit 1", 0 if more_to_read else -1):
                id, spans, log, run_key = row
                if not self._one(_EXPORTED_FROM_ANOTHER_LOG, log, run_key, self._destination):
                    return id, zlib.decompress(spans)
                execute("delete from outbox where id = ?", (id,))
                self.outbox_errors_changed = True
        return None

    def sent(self, id: int, refusal: str | None) -> None:
        with self._transaction() as execute:
            self.outbox_errors_changed |= bool(
                refusal or self._one("select max(problem) from outbox where id = ?", id)[0]
            )
            execute("update outbox set spans = null, problem = ? where id = ?", (refusal, id))
            execute("delete from outbox where id = ? and problem is null", (id,))

    def not_sent(self, id: int, problem: str) -> None:
        """The problem also explains the requests that have not been tried."""
        with self._transaction() as execute:
            self.outbox_errors_changed |= bool(
                execute("update outbox set problem = ? where problem is null", (problem,)).rowcount
            )
            execute("update outbox set tries = tries + 1, problem = ? where id = ?", (problem, id))

    def unsent_logs(self) -> int:
        count: int = self._one("select count(distinct log) from outbox where spans is not null")[0]
        return count

    def _queue_spans(self, name: str, app: dict[str, Any], result: Result) -> None:
        execute, key = self._database.execute, app["run_key"]
        requests, tries = result.spans.get(key), 0 if key in result.stored else -1
        if requests and not execute(_SENT, app | {"destination": self._destination}).fetchone():
            execute("delete from outbox where log = ? and coalesce(run_key = ?, true)", (name, key))
            for request in requests:
                values = name, key, tries, zlib.compress(request.encode())
                execute("insert into outbox (log, run_key, tries, spans) values (?, ?, ?, ?)", values)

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
            self.stale.runs.update(
                *self._all(f"select b.run_key from run a, run b where a.log = ? and {may_affect('a', 'b')}", name)
            )

    @contextmanager
    def _transaction(self) -> Iterator[Any]:
        with self._writing, self._database:
            yield self._database.execute

    def _one(self, sql: str, *parameters: object) -> Any:
        return self._database.execute(sql, parameters).fetchone()

    def _all(self, sql: str, *parameters: object) -> list[Any]:
        return self._database.execute(sql, parameters).fetchall()


def _overlap(one: dict[str, Any], other: dict[str, Any]) -> bool:
    """True where that is unknown."""
    starts, ends = ([one[name], other[name]] for name in ("start_ms", "end_ms"))
    return None in starts + ends or bool(max(starts) <= min(ends))
