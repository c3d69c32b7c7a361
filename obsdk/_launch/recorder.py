"""Write a capture from a Python process.

This file imports only the standard library and runs on Python 3.8: the capture jar carries a copy, as the module
`obsdk_recorder`, for workers on which obsdk is not installed.
"""

from __future__ import annotations

import atexit
import inspect
import json
import logging
import os
import platform
import sys
import threading
import time
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import wraps
from itertools import count
from typing import Any, TypeVar, cast

_PARTS = 8
_MAX_TEXT = 64 * 1024
_DEFAULT_MAX_BYTES = 256 << 20
_STDOUT_HEADER_NS = 60_000_000_000
_Function = TypeVar("_Function", bound="Callable[..., Any]")
# The ids of the spans that this thread or asyncio task is inside, outermost first. Both copies of this module share it.
_INSIDE: ContextVar[tuple[str, ...]] = sys.__dict__.setdefault("_obsdk_inside", ContextVar("obsdk", default=()))


def _read(path: str) -> str | None:
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read(256).decode().strip()
    except OSError:
        return None


def _namespace(kind: str) -> int | None:
    try:
        return os.stat(f"/proc/self/ns/{kind}").st_ino
    except OSError:
        return None


def _counters() -> dict[str, Any]:
    scheduler = (_read("/proc/thread-self/schedstat") or "").split()
    cpu = time.thread_time_ns() if hasattr(time, "thread_time_ns") else None
    # A kernel that keeps no statistics shows zeros throughout.
    waited = int(scheduler[1]) if len(scheduler) == 3 and scheduler[2] != "0" else None
    return {"mono": time.monotonic_ns(), "cpu": cpu, "runq": waited}


class _Writer:
    """One process's capture. Records are written at once, since workers are killed without notice."""

    def __init__(self, output: str) -> None:
        self.output, self.pid = output, os.getpid()
        self._id = os.urandom(6).hex()
        self._lock = threading.RLock()
        self._numbers, self._thread_ids = count(), count(1)
        self._local = threading.local()
        self._descriptor: int | None = None
        self._part = self._size = self._lost = self._opened_ns = 0
        limit = os.environ.get("OBSDK_MAX_BYTES", "")
        self._part_bytes = (int(limit) if limit.isdigit() else _DEFAULT_MAX_BYTES) // _PARTS
        atexit.register(self._end)

    def record(self, kind: str, fields: Mapping[str, object]) -> None:
        counters = _counters()
        with self._lock:
            try:
                self._open()
                if self._lost:
                    self._write("lost", {"count": self._lost, "reason": "write_failed"})
                    self._lost = 0
                self._write(kind, {"thread": self._thread(), **counters, **fields})
            except Exception:
                self._lost += 1

    def _thread(self) -> int:
        local, name = self._local, threading.current_thread().name
        if not hasattr(local, "id"):
            local.id, local.written = next(self._thread_ids), None
        if local.written != (self._part, name):
            self._write("thread", {"thread": local.id, "os_tid": threading.get_native_id(), "name": name})
            local.written = (self._part, name)
        return int(local.id)

    def _path(self, part: int) -> str:
        return os.path.join(self.output, f"python-{self.pid}-{self._id}.{part}.jsonl")

    def _open(self) -> None:
        if self.output == "stdout":
            if self._descriptor is not None and time.monotonic_ns() - self._opened_ns < _STDOUT_HEADER_NS:
                return
            self._descriptor = 1
        elif self._descriptor is None or self._size >= self._part_bytes:
            os.makedirs(self.output, exist_ok=True)
            previous = self._descriptor
            self._descriptor = os.open(self._path(self._part), os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666)
            if previous is not None:
                os.close(previous)
            if self._part >= _PARTS:
                with suppress(OSError):
                    os.remove(self._path(self._part - _PARTS + 1))
        else:
            return
        self._part, self._size, self._opened_ns = self._part + 1, 0, time.monotonic_ns()
        self._write("header", _header())

    def _write(self, kind: str, fields: Mapping[str, object]) -> None:
        body = json.dumps({k: v for k, v in fields.items() if v is not None}, separators=(",", ":"), default=str)
        line = f'{{"obsdk":"{self._id}","n":{next(self._numbers)},"type":"{kind}",{body[1:]}\n'.encode()
        while line and self._descriptor is not None:
            written = os.write(self._descriptor, line)
            self._size += written
            line = line[written:]

    def _end(self) -> None:
        if self.pid == os.getpid():
            with self._lock, suppress(OSError):
                self._write("end", {"mono": time.monotonic_ns()})


def _header() -> dict[str, object]:
    return {
        "version": 1,
        "runtime": "python",
        "frameworks": [name for name in os.environ.get("OBSDK_FRAMEWORKS", "").split(",") if name],
        "main": os.path.basename(sys.argv[0]) if getattr(sys, "argv", None) else None,
        "run": os.environ.get("OBSDK_RUN"),
        "host": platform.node(),
        "boot_id": _read("/proc/sys/kernel/random/boot_id"),
        "pid": os.getpid(),
        "pid_ns": _namespace("pid"),
        "time_ns": _namespace("time"),
        "cores": os.cpu_count(),
        "wall": time.time_ns(),
        "mono": time.monotonic_ns(),
    }


def _record(kind: str, fields: Mapping[str, object]) -> None:
    if output := os.environ.get("OBSDK_OUTPUT"):
        # Both copies of this module share a process's writer, so that a thread has one identity. A fork gets its own.
        writers = sys.__dict__.setdefault("_obsdk_writers", {})
        key = (os.getpid(), output)
        (writers.get(key) or writers.setdefault(key, _Writer(output))).record(kind, fields)


def _plain(value: object) -> object:
    """The value with only what JSON can hold."""
    if isinstance(value, Mapping):
        return {_text(key): _plain(item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [_plain(item) for item in value]
    if isinstance(value, float):
        return value if value - value == 0 else None
    return value if value is None or isinstance(value, int) else _text(value)


def _text(value: object) -> str:
    try:
        return str(value)[:_MAX_TEXT].encode(errors="replace").decode()
    except Exception:
        return f"<{type(value).__name__}>"


def record_event(name: str, data: object = None) -> None:
    """Write an event with this thread's counters, if `OBSDK_OUTPUT` names a directory or `stdout`. Never raises."""
    with suppress(RecursionError):
        _record("event", {"name": name, "data": _plain(data)})


def _failure(error: BaseException | None) -> str | None:
    return f"{type(error).__name__}: {_text(error)}" if isinstance(error, Exception) else None


def _first_step(items: AsyncGenerator[object, object]) -> Awaitable[object]:
    """Hidden from the event loop, which would close an unfinished generator while its wrapper is closing it too."""
    hooks = sys.get_asyncgen_hooks()
    sys.set_asyncgen_hooks(firstiter=None, finalizer=lambda _: None)
    try:
        return items.asend(None)
    finally:
        sys.set_asyncgen_hooks(*hooks)


def _innermost() -> str | None:
    return next(reversed(_INSIDE.get()), None)


class _Span:
    """It holds only text, so that PySpark can pickle a function that it decorates."""

    def __init__(self, name: str, attributes: Mapping[str, object]) -> None:
        self._fields = {"logger": "obsdk", "level": "INFO", "message": _text(name)}
        self._context = {key: _text(value) for key, value in attributes.items()}
        self._blocks: list[str] = []

    def __enter__(self) -> None:
        can_await = sys._getframe(1).f_code.co_flags & (inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR)
        self._blocks.append(self._begin(shares_thread=bool(can_await)))

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        # Several threads or tasks can be in blocks of one span object.
        id = next((id for id in reversed(_INSIDE.get()) if id in self._blocks), self._blocks[-1])
        self._blocks.remove(id)
        self._end(id, error)

    def _begin(self, *, shares_thread: bool = False, adopts: bool = True) -> str:
        id = os.urandom(6).hex()
        data = {"id": id, "parent": _innermost(), "shares_thread": shares_thread}
        _record("log", {**self._fields, "marker": "begin", "context": self._context, "data": data})
        if adopts:
            _INSIDE.set((*_INSIDE.get(), id))
        return id

    def _end(self, id: str, error: BaseException | None) -> None:
        _INSIDE.set(tuple(other for other in _INSIDE.get() if other != id))
        _record("log", {**self._fields, "marker": "end", "exception": _failure(error), "data": {"id": id}})

    @contextmanager
    def _suspendable(self, *, adopts: bool) -> Iterator[None]:
        """Other code runs on its thread meanwhile. A generator adopts no spans, as they may be its consumer's."""
        id = self._begin(shares_thread=True, adopts=adopts)
        try:
            yield
        except BaseException as error:
            self._end(id, error)
            raise
        self._end(id, None)

    def __call__(self, function: _Function) -> _Function:
        def call(*arguments: Any, **keywords: Any) -> Any:
            with self:
                return function(*arguments, **keywords)

        def generate(*arguments: Any, **keywords: Any) -> Any:
            with self._suspendable(adopts=False):
                return (yield from function(*arguments, **keywords))

        async def wait(*arguments: Any, **keywords: Any) -> Any:
            with self._suspendable(adopts=True):
                return await function(*arguments, **keywords)

        async def stream(*arguments: Any, **keywords: Any) -> Any:
            with self._suspendable(adopts=False), suppress(StopAsyncIteration):  # There is no `yield from` for these.
                items = function(*arguments, **keywords)
                step = _first_step(items)
                while True:
                    item = await step
                    try:
                        step = items.asend((yield item))
                    except BaseException as error:
                        step = items.athrow(error)

        # Calling a generator or a coroutine does none of its work.
        if inspect.isasyncgenfunction(function):
            return cast(_Function, wraps(function)(stream))
        timed = generate if inspect.isgeneratorfunction(function) else call
        return cast(_Function, wraps(function)(wait if inspect.iscoroutinefunction(function) else timed))


def span(name: str, /, **attributes: object) -> _Span:
    """Record the block, or the decorated function, as a span. Outside a captured run it does nothing."""
    return _Span(name, attributes)


class SpanHandler(logging.Handler):
    """Makes a span from two log calls with one message, given `extra={"obsdk": "begin"}` and then `"end"`."""

    def emit(self, record: logging.LogRecord) -> None:
        marker = getattr(record, "obsdk", None)
        if marker in ("begin", "end"):
            with suppress(Exception):
                error = record.exc_info[1] if record.exc_info else None
                fields: dict[str, object] = {"logger": record.name, "level": record.levelname, "marker": marker}
                if record.thread not in (None, threading.get_ident()):  # Behind a QueueListener.
                    fields.update(thread=None, cpu=None, runq=None, logged_by=str(record.threadName))
                elif marker == "begin":
                    fields["data"] = {"parent": _innermost()}
                _record("log", {**fields, "message": _text(record.getMessage()), "exception": _failure(error)})
