"""Feed readers growing text logs, in order of time."""

import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import chain
from pathlib import Path

from obsdk._ingest.follow.files import Files, GrowingFile
from obsdk._ingest.follow.merging import Merging
from obsdk._ingest.follow.records import END_OF_TIME, Update
from obsdk._ingest.follow.rows import Rows
from obsdk._ingest.follow.session import CAUGHT_UP, Session
from obsdk._ingest.interpretation import identify
from obsdk._ingest.logs.reader import TextReader
from obsdk._ingest.logs.rotation import live_name
from obsdk._ingest.process.log import ProcessLog
from obsdk._ingest.process.records import LogRecord, Spool
from obsdk._ingest.reader import LogReader
from obsdk._ingest.recognition import is_log

_DISORDER_NS = 10**9
"""Threads take their timestamps a moment before they write."""
_PATIENCE_S = 30
_NO_WORK = "has no tasks so far; give the master's log, or --once, or for a stream its server or a capture"


class _Log:
    """The parts that rotation had made of a log when it was found, and then the file under its name."""

    def __init__(self, path: Path, earlier: Sequence[GrowingFile], decoder: TextReader) -> None:
        self.file, self.decoder, self.reached_ns = GrowingFile(path, False), decoder, 0
        self.close = self.file.keep_open()
        self.earlier = chain.from_iterable(part.source().blocks() for part in earlier)
        self.readers: dict[ProcessLog, dict[LogReader, None]] = defaultdict(dict)
        self.tells_of: set[Rows] = set()


class Texts(Merging[_Log]):
    def __init__(self, session: Session, files: Files, name: str) -> None:
        super().__init__(session, files, name)
        self._frameworks = cache(lambda: session._plugins.call("obsdk_framework"))
        self._any_ended = False

    def updates(self) -> Iterator[Update]:
        patience: float | None = time.monotonic() + _PATIENCE_S
        try:
            while True:
                yield from self._catch_up()
                if self._any_ended and not self._session.rows:
                    return
                if patience and not self.has_work and time.monotonic() > patience:
                    patience = None
                    yield Update(application="", gaps=[("no_work", 1, f"{self._name}: {_NO_WORK}")])
                yield CAUGHT_UP
        finally:
            for log in self._feeds.values():
                log.close()

    def _catch_up(self) -> Iterator[Update]:
        self._open_new(present := self._list())
        has_news = False
        for name, read_to in self._read_in_order():
            if read_to is not None:
                has_news = True
                yield from self._give(read_to)
            elif name not in present:
                (gone := self._feeds.pop(name)).close()
                self._session.close(gone.readers)
        yield from self._give(END_OF_TIME) if has_news else ()

    def _list(self) -> dict[str, list[GrowingFile]]:
        """Each log's files, where those that rotation made go with the live one."""
        files = {str(file.path): file for file in self._files.list()}
        present: dict[str, list[GrowingFile]] = defaultdict(list)
        for name, file in files.items():
            live = live_name(name)
            present[live if live in files or live in self._feeds else name].append(file)
        return present

    def _open(self, key: str, files: list[GrowingFile]) -> _Log | None:
        if not any(is_log(file.source(), self._session) for file in files):
            return None
        earlier = sorted((file for file in files if str(file.path) != key), key=self._first_ns)
        return _Log(Path(key), earlier, self._decoder())

    def _decoder(self) -> TextReader:
        return TextReader(self._frameworks, self._session.options, Spool())

    def _first_ns(self, file: GrowingFile) -> int:
        logs = self._decoder().read(source := file.source(), [source.head])
        return min((log.records[0].time_ns for log in logs), default=0)

    def _read_block(self, log: _Log) -> bool:
        if not (block := next(log.earlier, b"") or log.file.block()):
            return False
        session = self._session
        session.gaps += log.file.take_gaps()
        for process, records in log.decoder.read_on(str(log.file.path), block):
            log.reached_ns = max(log.reached_ns, records[-1].time_ns)
            if not (log.tells_of and log.readers[process]):
                self._find_readers(process, records, log.readers[process])
            for reader in log.readers[process]:
                if told := session.run(reader.feed, process, records):
                    log.tells_of.update(told)
                    session.take_gaps(process)
        return True

    def _find_readers(self, process: ProcessLog, records: Sequence[LogRecord], known: dict[LogReader, None]) -> None:
        """A log's first lines may be those of a library, and its framework's come later."""
        process.loggers.update(record.logger for record in records)
        process.frameworks = identify(process, self._frameworks(), records)
        known |= dict.fromkeys(self._session.readers("obsdk_log_reader", log=process))

    def _give(self, read_to: int) -> Iterator[Update]:
        """An update for each application. Every log has been read at least to `read_to`."""
        for rows in list(self._session.rows.values()):
            heard = max((log.reached_ns for log in self._feeds.values() if rows in log.tells_of), default=0)
            update = self._update(rows, max(min(read_to, heard) - _DISORDER_NS, 0), rows.app.ended)
            if update.ended:
                self._any_ended = True
                for log in self._feeds.values():
                    log.tells_of.discard(rows)
            yield update
        yield from self._session.notices()
