"""Feed readers a growing capture: its files in order of time, when a window is complete, and when it ends."""

import re
import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from obsdk._ingest.capture.format import CaptureParser
from obsdk._ingest.follow.files import Files, GrowingFile
from obsdk._ingest.follow.merging import Merging
from obsdk._ingest.follow.records import END_OF_TIME, Update
from obsdk._ingest.follow.rows import Rows
from obsdk._ingest.follow.session import CAUGHT_UP, Session
from obsdk._ingest.process.log import ProcessLog
from obsdk._ingest.reader import LogReader
from obsdk._ingest.sources.source import Source

_SECOND = 10**9
_FLUSH_NS = 2 * _SECOND
"""A JVM writes its records every second, and they can tell of the second before."""
_SILENCE_NS = 15 * _SECOND
_RESTART_NS = 120 * _SECOND
"""How long a cluster may take to replace a process."""
_LONGEST_TASK_NS = 3600 * _SECOND
_NEVER = -END_OF_TIME
_PART = re.compile(r"(.*/(?:jvm|python)-\d+-[0-9a-f]{12})\.\d+\.jsonl(?:\.\w+)?")


def logs_in(source: Source) -> list[ProcessLog]:
    """The processes whose headers are near the start of a file."""
    parser = CaptureParser(source.name)
    parser.feed(source.head.rpartition(b"\n")[0] if b"obsdk" in source.head else b"")
    return parser.logs


@dataclass(eq=False)
class _Feed:
    """The parts of one process, or one file of collected output."""

    parser: CaptureParser
    reached_ns: int
    one_process: bool
    files: list[GrowingFile] = field(default_factory=list)
    unread: list[GrowingFile] = field(default_factory=list)
    readers: dict[ProcessLog, list[LogReader]] = field(default_factory=dict)
    told_lost: int = 0

    def is_spent(self, now: int) -> bool:
        """Whether its process is long over. Shutdown hooks can write after the end, and a paused JVM can wake."""
        silence = now - self.reached_ns
        return self.one_process and all(
            silence > _SILENCE_NS if log.ended else log.runtime == "jvm" and silence > _LONGEST_TASK_NS
            for log in self.parser.logs
        )


class Captures(Merging[_Feed]):
    """It holds only the processes that still run, and of each only what its readers keep."""

    def __init__(self, session: Session, files: Files, name: str) -> None:
        super().__init__(session, files, name)
        self._tellers: defaultdict[Rows, set[ProcessLog]] = defaultdict(set)
        self._heard_ns: dict[Rows, int] = {}
        self._oldest_ns, self._newest_ns, self._last_ended = END_OF_TIME, _NEVER, False
        self._written_at = 0.0

    def updates(self) -> Iterator[Update]:
        warned = False
        while True:
            yield from self._catch_up()
            quiet_ns = round(max(0, time.time() - self._written_at) * _SECOND) if self._last_ended else 0
            over = not self._session.growing or self._is_over(quiet_ns)
            yield from self._give(END_OF_TIME, self._newest_ns + quiet_ns, over)
            if over:
                return
            if not (self.has_work or warned) and self._oldest_ns < self._newest_ns - _RESTART_NS:
                warned = True
                yield Update(application="", gaps=[("no_work", 1, f"{self._name}: has no tasks or busy times so far")])
            yield CAUGHT_UP

    def _catch_up(self) -> Iterator[Update]:
        self._list_files()
        # Finished output of several processes may hold them one after another.
        in_order = self._session.growing or all(feed.one_process for feed in self._feeds.values())
        drained: list[str] = []
        for key, read_to in self._read_in_order():
            if read_to is None:  # One that is drained early in a backlog is known to be over only later in it.
                drained = [each for each in (*drained, key) if not self._close_if_spent(each)]
            else:
                read_to = read_to if in_order else _NEVER
                yield from self._give(read_to, min(read_to, self._newest_ns), False)

    def _close_if_spent(self, key: str) -> bool:
        if is_spent := self._feeds[key].is_spent(self._newest_ns):
            for file in self._feeds[key].files:
                file.retire()
            self._session.close(self._feeds.pop(key).readers)
            self._looked_at[key] = END_OF_TIME
        return is_spent

    def _list_files(self) -> None:
        present: dict[str, list[GrowingFile]] = defaultdict(list)
        for file in self._files.list():
            present[part[1] if (part := _PART.fullmatch(str(file.path))) else str(file.path)].append(file)
        self._open_new(present)
        for key, feed in list(self._feeds.items()):
            feed.files = present.get(key, [])
            feed.unread = list(feed.files)
            if not feed.files and feed.reached_ns < self._newest_ns - _RESTART_NS:
                self._session.close(self._feeds.pop(key).readers)

    def _open(self, key: str, files: list[GrowingFile]) -> _Feed | None:
        for file in files:
            if logs := logs_in(file.source()):
                began = min(log.start_ns or _NEVER for log in logs)
                return _Feed(CaptureParser(str(file.path)), began, one_process=key != str(file.path))
        return None

    def _read_block(self, feed: _Feed) -> bool:
        while feed.unread and not (block := feed.unread[0].block()):
            del feed.unread[0]
        if not feed.unread:
            return False
        session, file = self._session, feed.unread[0]
        self._written_at = max(self._written_at, file.status()[1])
        for log, records in feed.parser.feed(block).items():
            self._oldest_ns = min(self._oldest_ns, records[0].time_ns)
            if log not in feed.readers:
                feed.readers[log] = session.readers("obsdk_log_reader", log=log)
            for reader in feed.readers[log]:
                for rows in session.run(reader.feed, log, records, teller=log):
                    self._tellers[rows].add(log)
                    self._heard_ns[rows] = max(self._heard_ns.get(rows, _NEVER), records[-1].time_ns)
            session.take_gaps(log)
        for log in feed.parser.logs:
            feed.reached_ns = max(feed.reached_ns, log.last_ns or _NEVER)
            if (log.last_ns or _NEVER) >= self._newest_ns:
                self._newest_ns, self._last_ended = log.last_ns or _NEVER, log.ended
        session.gaps += file.take_gaps()
        if (lost := feed.parser.lost + feed.parser.damaged) > feed.told_lost:
            session.gaps.append(("records_lost", lost - feed.told_lost, f"{file.path}: lacks records"))
            feed.told_lost = lost
        return True

    def _is_over(self, quiet_ns: int) -> bool:
        logs = [log for feed in self._feeds.values() for log in feed.parser.logs]
        since = self._newest_ns + quiet_ns - _SILENCE_NS
        gone = self._last_ended and all(log.ended or (log.last_ns or _NEVER) < since for log in logs)
        all_ended = self.has_work and not self._session.rows and all(log.ended for log in logs)
        return gone and (all_ended or all(log.run_id for log in logs) or quiet_ns > _RESTART_NS)

    def _give(self, read_to: int, now: int, over: bool) -> Iterator[Update]:
        """An update for each application. Every file has been read at least to `read_to`."""
        self._session.advance(END_OF_TIME if over else now)
        for rows in list(self._session.rows.values()):
            tellers = self._tellers[rows]
            for log in [log for log in tellers if _is_gone(log, now)]:
                tellers.remove(log)
                if rows.release(log, log.last_ns) and not log.ended:
                    message = f"windows no longer wait for process {log.pid} on {log.host}, which writes nothing"
                    rows.app.add_gap("silent_worker", message)
            heard = self._heard_ns.setdefault(rows, now)
            # The last words of its other processes are in other files.
            finished = rows.app.ended and (rows.app.end_ns or heard) < now - _FLUSH_NS
            if ended := over or finished or (not tellers and heard < now - _RESTART_NS):
                del self._tellers[rows], self._heard_ns[rows]
            alive = [log.last_ns or _NEVER for log in tellers if log.runtime == "jvm"]
            known_ns = max(_NEVER, min([read_to, self._newest_ns, *alive]) - _FLUSH_NS)
            yield self._update(rows, known_ns, ended)
        yield from self._session.notices()


def _is_gone(log: ProcessLog, now: int) -> bool:
    # Only a JVM writes its clock while it has nothing to say.
    return log.ended or (log.last_ns or _NEVER) < now - (_SILENCE_NS if log.runtime == "jvm" else _LONGEST_TASK_NS)
