"""Read the growing logs of several processes as one, in order of time. Captures and text logs share this."""

import heapq
from collections.abc import Iterator
from contextlib import suppress
from typing import Generic, Protocol, TypeVar

from obsdk._ingest.follow.files import Files, GrowingFile
from obsdk._ingest.follow.records import Update
from obsdk._ingest.follow.rows import Rows
from obsdk._ingest.follow.session import Session
from obsdk._ingest.sources.source import HEAD_BYTES


class _Timed(Protocol):
    reached_ns: int


Feed = TypeVar("Feed", bound=_Timed)


class Merging(Generic[Feed]):
    """A feed is the files of one log, and how far they have been read."""

    def __init__(self, session: Session, files: Files, name: str) -> None:
        self.has_work = False
        self._session, self._files, self._name = session, files, name
        self._feeds: dict[str, Feed] = {}
        self._looked_at: dict[str, int] = {}
        """Each log's size when it was last looked at. One that is not ours gets another look once its head grows."""

    def _open(self, key: str, files: list[GrowingFile]) -> Feed | None:
        """None unless the files are of this kind."""
        raise NotImplementedError

    def _read_block(self, feed: Feed) -> bool:
        """Feed its readers the next block, if there is one."""
        raise NotImplementedError

    def _open_new(self, present: dict[str, list[GrowingFile]]) -> None:
        self._looked_at = {key: size for key, size in self._looked_at.items() if key in present}
        for key in (key for key in present if key not in self._feeds and self._looked_at.get(key, 0) < HEAD_BYTES):
            if (size := sum(file.status()[0] for file in present[key])) > self._looked_at.get(key, 0):
                self._looked_at[key] = size
                with suppress(FileNotFoundError):
                    if feed := self._open(key, present[key]):
                        self._feeds[key] = feed

    def _read_in_order(self) -> Iterator[tuple[str, int | None]]:
        """Always read the feed that is furthest behind, so that a backlog need not be held.

        After each block it gives that feed's key, and the time up to which all have been read; None if it is drained.
        """
        waiting = sorted((feed.reached_ns, key) for key, feed in self._feeds.items())
        while waiting:
            key = heapq.heappop(waiting)[1]
            if self._read_block(feed := self._feeds[key]):
                heapq.heappush(waiting, (feed.reached_ns, key))
                yield key, waiting[0][0]
            else:
                yield key, None

    def _update(self, rows: Rows, known_ns: int, ended: bool) -> Update:
        update = self._session.update(rows, known_ns, ended)
        self.has_work |= bool(update.activities or update.tasks or update.stream.get("stream_reading"))
        return update
