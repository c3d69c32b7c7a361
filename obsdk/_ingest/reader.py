"""The one way in for every format that comes in pieces, whether it is stored or still growing."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Generic, TypeVar

from obsdk._ingest.process.log import ProcessLog
from obsdk._ingest.process.records import LogRecord
from obsdk._ingest.sources.source import Source

if TYPE_CHECKING:
    from obsdk._ingest.loader import Loader

Origin = TypeVar("Origin", Source, ProcessLog)
Piece = TypeVar("Piece")


class Reader(Generic[Origin, Piece]):
    """Takes the next piece of its input, and adds rows. One instance reads all that is its own in a load or a watch."""

    last: ClassVar[bool] = False
    """Whether it runs after the other readers of its kind, to add to their applications."""

    def __init__(self, loader: Loader) -> None:
        self.loader = loader

    def feed(self, origin: Origin, piece: Piece, /) -> None:
        """Add the rows that this piece tells of. `watch` makes its windows from them, and offers no SQL."""
        raise NotImplementedError

    def advance(self, time_ns: int, /) -> None:
        """Under `watch`, all of a capture's processes have been fed up to this time. The last is in the far future."""

    def close(self, origin: Origin, /) -> None:
        """That origin has no more pieces."""

    def finish(self) -> None:
        """Add the rows that need the whole input. `watch` never calls it."""

    def read(self, origins: Sequence[Origin], /) -> None:
        """Read stored input to its end. Override it to look at the origins first, or to order them."""
        for origin in origins:
            pieces: Iterable[Any] = [b""] if isinstance(origin, Source) and origin.url else origin.blocks()
            with self.loader.reading():
                for piece in pieces:
                    self.feed(origin, piece)
                self.close(origin)
        self.finish()


LogReader = Reader[ProcessLog, Sequence[LogRecord]]
"""Reads the processes of captures and text logs. A piece is some records of one, in order of time."""
SourceReader = Reader[Source, bytes]
"""Reads files or servers. A piece is some whole lines; for a URL it is empty, and asks for a poll."""
