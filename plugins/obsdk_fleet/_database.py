"""The connection to the state's SQLite file, which two threads share."""

import sqlite3
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any


class Database(sqlite3.Connection):
    def __init__(self, path: Path) -> None:
        super().__init__(path, timeout=0, check_same_thread=False, cached_statements=0)
        self._turn = threading.Lock()

    @contextmanager
    def transaction(self) -> Iterator[Callable[..., sqlite3.Cursor]]:
        with self._turn, self:
            yield self.execute

    def one(self, sql: str, *parameters: object) -> Any:
        return self.execute(sql, parameters).fetchone()

    def all(self, sql: str, *parameters: object) -> list[Any]:
        return self.execute(sql, parameters).fetchall()

    def close(self) -> None:
        with self._turn:
            super().close()
