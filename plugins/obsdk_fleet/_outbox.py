"""The spans that wait in the state. Each run is sent as one trace, however many logs tell of it."""

import time
import zlib
from typing import Any

from obsdk_fleet._copies import better, same_run
from obsdk_fleet._database import Database

# A request is deleted once it has arrived. One without spans only tells of some that were refused.
# The `tries` of a text log's start at -1, which holds them back while its run's stored history may be yet to come.
SCHEMA = """
create table if not exists outbox (id integer primary key autoincrement, log text, run_key text, tries int default 0,
    problem text, spans blob);
create index if not exists outbox_by_log on outbox (log);
create index if not exists outbox_by_turn on outbox (tries, id) where spans is not null;
create table if not exists traced (run_key text, destination text, ended int, primary key (run_key, destination));
"""
_QUEUED = """select 1 from run join log on log.name = run.log
    where run_key = :run_key and exported_to = :destination and tasks >= :task_attempts
    and (ended or not :ended and end_ms >= :end_ms)"""
# Another copy stands for a run if it is the better one, or if its trace has gone out already. A trace that went out
# before the run's end gives way to a whole one. Any other that has begun to go out is finished.
_HAS_STAND_IN = f"""select 1 from run a, run b join log on log.name = b.log
    left join traced on traced.run_key = b.run_key and destination = exported_to
    where a.log = ? and a.run_key = ? and exported_to = ? and b.run_key != a.run_key and {same_run("a", "b")}
    and (not a.stored and (b.stored or {better("b", "a")}) or traced.ended >= a.ended)
    and not exists (select 1 from traced own
        where own.run_key = a.run_key and own.destination = exported_to and own.ended >= b.ended)"""
_NOTE_TRACED = "replace into traced select run_key, ?, ended from outbox join run using (log, run_key) where id = ?"
_NEXT = """select id, spans, log, run_key from outbox where spans is not null and tries >= ?
    and (tries >= 0 or not exists (select 1 from log where name = outbox.log and modified_s between ? and ?))
    order by tries, id limit 1"""


class Outbox:
    """A thread other than the state's may send from it. `destination` names where spans go, if anywhere."""

    def __init__(self, database: Database, destination: str | None) -> None:
        self.errors_changed = False
        self._database, self._destination = database, destination

    def add(self, log: str, app: dict[str, Any], requests: list[str], *, stored: bool) -> None:
        """Call it in the transaction that records the run, and before that."""
        execute = self._database.execute
        if not execute(_QUEUED, app | {"destination": self._destination}).fetchone():
            execute("delete from outbox where log = ? and coalesce(run_key = ?, true)", (log, app["run_key"]))
            for request in requests:
                values = log, app["run_key"], 0 if stored else -1, zlib.compress(request.encode())
                execute("insert into outbox (log, run_key, tries, spans) values (?, ?, ?, ?)", values)

    def next_request(self, more_to_read: bool = False, hold_s: float = 0) -> tuple[int, bytes] | None:
        """Its id and its spans. A text log's wait while there is more to read, and for `hold_s` after it is written."""
        now = time.time()
        with self._database.transaction() as execute:
            while row := self._database.one(_NEXT, 0 if more_to_read else -1, now - hold_s, now + hold_s):
                id, spans, log, run_key = row
                if not self._database.one(_HAS_STAND_IN, log, run_key, self._destination):
                    return id, zlib.decompress(spans)
                execute("delete from outbox where id = ?", (id,))
                self.errors_changed = True
        return None

    def sent(self, id: int, refusal: str | None) -> None:
        with self._database.transaction() as execute:
            had_problem = self._database.one("select 1 from outbox where id = ? and problem is not null", id)
            self.errors_changed |= bool(refusal or had_problem)
            execute(_NOTE_TRACED, (self._destination, id))
            execute("update outbox set spans = null, problem = ? where id = ?", (refusal, id))
            execute("delete from outbox where id = ? and problem is null", (id,))

    def not_sent(self, id: int, problem: str) -> None:
        """It goes behind the others. The problem also explains the requests that have not been tried."""
        with self._database.transaction() as execute:
            newly_explained = execute("update outbox set problem = ? where problem is null", (problem,)).rowcount
            self.errors_changed |= bool(newly_explained)
            execute("update outbox set tries = tries + 1, problem = ? where id = ?", (problem, id))

    def unsent_logs(self) -> int:
        count: int = self._database.one("select count(distinct log) from outbox where spans is not null")[0]
        return count

    def take_errors(self) -> list[dict[str, Any]]:
        """Its rows of the `errors` table."""
        with self._database.transaction():
            self.errors_changed = False
            unsent = self._database.all("select log, max(problem) from outbox where problem is not null group by log")
        return [{"source": name, "kind": "export", "message": problem} for name, problem in unsent]
