"""What a reader is given: the sources that nobody has claimed yet, and the applications so far."""

import errno
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any
from weakref import WeakSet

import duckdb

from obsdk._errors import InputError, NoRoomError, raise_if_fatal
from obsdk._ingest.process.log import ProcessLog
from obsdk._ingest.process.records import Spool
from obsdk._ingest.sources.discovery import Discovery
from obsdk._ingest.sources.source import Source
from obsdk._model.application import Application
from obsdk._model.secrets import Secrets
from obsdk._model.store import Store
from obsdk._plugins import Plugins
from obsdk._redact import redact


class Loader:
    """The state of one `obsdk.load` or one watch, as readers see it."""

    watching = False
    """Whether this is a watch, where a reader must keep nothing that only its `finish` needs."""
    growing = False
    """Whether this is a watch of a source that may still grow."""
    position: str | None = None
    """In a watch, a reader may note here how far it has got. A restart finds what is safe to go on from."""

    def __init__(
        self,
        database: duckdb.DuckDBPyConnection | None,
        discovery: Discovery,
        plugins: Plugins,
        options: dict[str, object],
    ) -> None:
        self.options = options
        """The keyword arguments of `obsdk.load` that are meant for readers."""
        self.applications: list[Application] = []
        self._database = database
        self._discovery = discovery
        self._unclaimed: list[Source] = []
        self._logs: list[ProcessLog] = []
        self._without_records: dict[Source, tuple[InputError | None, Sequence[str]]] = {}
        """Text that may hold a bare stack trace: why it was rejected, or which of its containers were not read."""
        self._plugins = plugins
        self._rejected = discovery.problems
        self._numbers = itertools.count(1)
        self._runs: dict[tuple[str, str], list[Application]] = {}
        self._asked_for: WeakSet[Application] = WeakSet()
        shown: Any = options.get("show_settings") or ()
        self._secrets = Secrets((name for names in plugins.call("obsdk_harmless_settings") for name in names), shown)

    def claim(self, recognises: Callable[[Source], object]) -> list[Source]:
        """Take the sources that `recognises` accepts, usually by their `head`. No other reader will see them."""
        claimed: list[Source] = []
        others: list[Source] = []
        for source in self._unclaimed:
            (claimed if recognises(source) else others).append(source)
        self._unclaimed = others
        return claimed

    def download(self, url: str) -> list[Source]:
        """Fetch an HTTP URL: one source, or an archive's files. Raises `InputError` if the server refuses."""
        return list(self._discovery.download(url))

    def application(self, framework: str, id: str, attempt: str | None = None, *, run: object = None) -> Application:
        """The application with this identity, made on first use, so that its sources merge.

        `run` tells apart runs that reuse an id, such as by exact start time. None, there or as the attempt, matches
        any.
        """
        known = self._runs.setdefault((framework, id), [])
        for app in reversed(known):
            if _compatible(app.attempt, attempt) and _compatible(app.run, run):
                app.attempt, app.run = app.attempt or attempt, run if app.run is None else app.run
                self._asked_for.add(app)
                return app
        app = self._new_application(framework, id, attempt)
        app.run, app.options, app._secrets = run, self.options, self._secrets
        known.append(app)
        self.applications.append(app)
        return app

    def _new_application(self, framework: str, id: str, attempt: str | None) -> Application:
        assert self._database
        store = Store(self._database, f"app_{next(self._numbers)}", self._discovery._limits.max_tasks)
        return Application(store, framework, id, attempt)

    def discard(self, app: Application | None) -> None:
        """Forget an application whose source turned out to be unusable, so that half of it is not reported."""
        if app in self.applications:
            self.applications.remove(app)
            key = app.framework, app.id
            self._runs[key].remove(app)
            if not self._runs[key]:
                del self._runs[key]

    def reject(self, error: InputError) -> None:
        """Give up on one source and go on: this becomes a warning, or the error if nothing at all can be read."""
        raise_if_fatal(error)
        self._rejected.append(error)

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Read one source in this block. An `InputError` rejects it, and discards the applications that it began.

        An earlier application that the block asked for gets the gap `source_part_read`.
        """
        earlier = len(self.applications)
        self._asked_for.clear()
        try:
            yield
        except InputError as error:
            self.reject(error)
            for app in self.applications[earlier:]:
                self.discard(app)
            for app in self._asked_for:
                app.add_gap("source_part_read", f"one of its sources was read only in part: {error}")

    def warn(self, message: str, code: str = "skipped") -> None:
        """Report something that belongs to no one application. A watch shows it at once, as a loss with this code."""
        self._plugins.warnings.append(redact(message))

    @cached_property
    def _spool(self) -> Spool:
        return Spool()

    def _run(self, kinds_by_origin: Mapping[Any, Sequence[Any]]) -> None:
        """Give each kind of reader its origins."""
        for kind in sorted(dict.fromkeys(itertools.chain(*kinds_by_origin.values())), key=lambda kind: kind.last):
            failure = f"plugin {kind.__module__.partition('.')[0].removeprefix('obsdk_')} failed to read"
            with self._plugins._contained(failure), self._whole_or_not_at_all():
                kind(self).read([origin for origin, kinds in kinds_by_origin.items() if kind in kinds])

    @contextmanager
    def _whole_or_not_at_all(self) -> Iterator[None]:
        """Forget the applications of a reader that fails: half of one has wrong figures and false gaps."""
        earlier = set(self.applications)
        try:
            yield
        except Exception as error:
            if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                raise NoRoomError(error) from None
            for app in set(self.applications) - earlier:
                self.discard(app)
            raise


def says_nothing(app: Application) -> bool:
    return any(gap.code in ("unmatched_lines", "no_tasks_captured") for gap in app.gaps) and not app.has("task")


def _compatible(known: object, new: object) -> bool:
    return known is None or new is None or known == new
