"""One watch's readers, and the applications that they fill."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from obsdk._ingest.follow.records import Update
from obsdk._ingest.follow.rows import Rows
from obsdk._ingest.loader import Loader
from obsdk._ingest.process.log import ProcessLog
from obsdk._ingest.reader import LogReader, Reader
from obsdk._model.application import Application
from obsdk._redact import redact

CAUGHT_UP = Update(application="", caught_up=True)


class Session(Loader):
    """The loader that readers are given under `watch`. Its applications have no tables."""

    watching = True

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.rows: dict[Application, Rows] = {}
        self.gaps: list[tuple[str, int, str]] = []
        """Losses that are for the next application to report."""
        self._notices: list[tuple[str, int, str]] = []
        self._readers: dict[type, Reader[Any, Any]] = {}

    def _new_application(self, framework: str, id: str, attempt: str | None) -> Application:
        rows = Rows(framework, id, attempt)
        self.rows[rows.app] = rows
        return rows.app

    def warn(self, message: str, code: str = "skipped") -> None:
        self._notices.append((code, 1, redact(message)))

    def readers(self, hook: str, **origin: object) -> list[Reader[Any, Any]]:
        kinds = self._plugins.call(hook, loader=self, **origin)
        return [self._readers.get(kind) or self._readers.setdefault(kind, kind(self)) for kind in kinds]

    def run(self, step: Callable[..., None], *arguments: object, teller: object = None) -> list[Rows]:
        """Call a reader's method, and give the rows that it added to."""
        with self._plugins._contained(f"plugin {step.__module__.partition('.')[0]} failed to follow"):
            step(*arguments)
        changed = [rows for rows in self.rows.values() if rows.has_news]
        for rows in changed:
            rows.settle(teller)
        return changed

    def advance(self, time_ns: int) -> None:
        for reader in self._readers.values():
            self.run(reader.advance, time_ns)

    def close(self, readers: Mapping[ProcessLog, Iterable[LogReader]]) -> None:
        """Tell each log's readers that it has ended."""
        for log, own in readers.items():
            for reader in own:
                self.run(reader.close, log, teller=log)
            for rows in self.rows.values():
                rows.forget(log)

    def take_gaps(self, log: ProcessLog) -> None:
        self.gaps += [(code, count, message) for code, message, _, count in log._gaps]
        log._gaps.clear()

    def update(self, rows: Rows, known_ns: int | None, ended: bool) -> Update:
        update = rows.update(known_ns)
        faults = [("plugin_failed", 1, fault) for fault in dict.fromkeys(self._plugins.warnings)]
        update.gaps, update.position, update.ended = [*self.gaps, *faults, *update.gaps], self.position, ended
        for reported in (self.gaps, self._plugins.warnings, self._plugins.faults):
            reported.clear()
        if ended:
            self.discard(self.rows.pop(rows.app).app)
        return update

    def notices(self) -> Iterator[Update]:
        """The losses that no application is there to report, or that cannot wait for a window."""
        if gaps := self._notices + self.gaps:
            self._notices, self.gaps = [], []
            yield Update(application="", gaps=gaps)
