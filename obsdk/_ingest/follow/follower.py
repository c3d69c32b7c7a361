"""Feed readers a source as it grows."""

import os
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path

from obsdk._errors import InputError
from obsdk._ingest.follow.captures import Captures, logs_in
from obsdk._ingest.follow.files import Files, GrowingFile
from obsdk._ingest.follow.records import Update
from obsdk._ingest.follow.session import CAUGHT_UP, Session
from obsdk._ingest.follow.text import Texts
from obsdk._ingest.reader import SourceReader
from obsdk._ingest.recognition import is_log
from obsdk._ingest.sources.discovery import Discovery
from obsdk._ingest.sources.limits import Limits
from obsdk._ingest.sources.listing import without_file_scheme
from obsdk._ingest.sources.source import Source
from obsdk._plugins import Plugins
from obsdk._redact import redact

_POLL_S = 0.5
# A job's first files say too little to tell whose they are.
_UNRECOGNISED_S = 3
_YOUNG_S = 60


def follow(
    location: str | os.PathLike[str],
    otherwise: Callable[[], Iterable[Update]],
    *,
    once: bool = False,
    position: str | None = None,
    plugins: Iterable[object] = (),
) -> Generator[Update, None, None]:
    """Feed a file, directory or server to its readers as it grows, and give what they add. It never sleeps.

    With nothing new it gives an update that is `caught_up`, or with `once` it stops. `position` is an earlier update's.
    If no reader can follow the source, it gives the updates of `otherwise`.
    """
    location = without_file_scheme(os.fspath(location))
    with ExitStack() as resources:
        discovery = Discovery(resources, Limits(), None)
        session = Session(None, discovery, Plugins(plugins), {})
        session.growing, session.position = not once, position
        if "://" in location:
            server = discovery.endpoint(location)
            polled = location.startswith(("http", "kafka")) and not once
            readers = session.readers("obsdk_reader", source=server) if polled else []
            yield from _poll(session, readers[0], server) if readers else otherwise()
        elif not os.path.exists(location):
            raise InputError(f"{redact(location)}: no such file or directory; start the job first, or check the path")
        else:
            yield from _files(session, Path(location), Files(Path(location), resources, finished=once), otherwise)


def _poll(session: Session, reader: SourceReader, server: Source) -> Iterator[Update]:
    seen_any = False
    while session.rows or not seen_any:
        due = time.monotonic() + _POLL_S
        for update in _news(session, reader.feed, server, b""):
            seen_any |= bool(update.application)
            yield update
        while time.monotonic() < due:
            yield CAUGHT_UP


def _news(session: Session, step: Callable[..., None], *arguments: object) -> Iterator[Update]:
    session.run(step, *arguments)
    for rows in list(session.rows.values()):
        yield session.update(rows, None, rows.app.ended)
    yield from session.notices()


def _files(session: Session, path: Path, files: Files, otherwise: Callable[[], Iterable[Update]]) -> Iterator[Update]:
    first_content: float | None = None
    while True:
        present = files.list()
        sources = [file.source() for file in present[:50]]
        if any(session.readers("obsdk_log_reader", log=log) for source in sources for log in logs_in(source)):
            yield from (captures := Captures(session, files, str(path))).updates()
            yield from () if captures.has_work else otherwise()
            return
        if any(session.readers("obsdk_reader", source=source) for source in sources):
            if deeper := next(path.glob("[!.]*/[!.]*/[!.]*"), None):
                session.warn(f"{deeper.parent} is skipped, as it lies too deep to be followed", "skipped_file")
            yield from _lines(session, files)
            return
        old = [size > 0 and time.time() - written > _YOUNG_S for size, written in map(GrowingFile.status, present)]
        if first_content is None and (any(old) or any(b"\n" in source.head for source in sources)):
            first_content = time.monotonic()
        if not session.growing or (first_content and time.monotonic() - first_content > _UNRECOGNISED_S):
            if session.growing and _is_text(session, sources):
                yield from Texts(session, files, str(path)).updates()
                return
            try:
                yield from otherwise()
                return
            except InputError:
                if not (session.growing and path.is_dir()) or (old and all(old)):
                    raise
                first_content = time.monotonic()
        yield CAUGHT_UP


def _is_text(session: Session, sources: list[Source]) -> bool:
    """Whether there are text logs, with no capture or history beside them, which would tell more."""
    logs = [source for source in sources if is_log(source, session) and not logs_in(source)]
    return bool(logs) and not any(each.head.startswith((b"{", b"Avro-")) for each in sources if each not in logs)


def _lines(session: Session, files: Files) -> Iterator[Update]:
    """Each file to its end, in turn: a writer closes one part of a log before it begins the next."""
    known: dict[GrowingFile, tuple[list[SourceReader], Source]] = {}
    seen_any = False
    while True:
        for file in files.list():
            if file not in known:
                readers = session.readers("obsdk_reader", source=(source := file.source()))
                if not (readers or b"\n" in source.head):
                    continue
                known[file] = readers[:1], source
                if not readers:
                    session.warn(f"{file.path} is skipped, as it is no log that can be followed", "skipped_file")
            readers, source = known[file]
            while readers and (block := file.block()):
                session.gaps += file.take_gaps()
                for update in _news(session, readers[0].feed, source, block):
                    seen_any |= bool(update.application)
                    yield update
            session.gaps += file.take_gaps()
        for file in [file for file in known if not (session.growing and file in files)]:
            readers, source = known.pop(file)
            yield from _news(session, readers[0].close, source) if readers else ()
        yield from session.notices()
        if not session.growing or (seen_any and not session.rows):
            return
        yield CAUGHT_UP
