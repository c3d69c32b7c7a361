"""A child process that analyses one log after another, so that a crash, a hang or a huge log costs only that log."""

import contextlib
import gc
import json
import os
import resource
import subprocess
import sys
import threading
import time
from typing import Any, NamedTuple

import msgspec

import obsdk
from obsdk_fleet._logs import Log

Rows = dict[str, list[dict[str, Any]]]

_OUT_OF_MEMORY = 75
_LOGS_PER_PROCESS = 500
"""A process is replaced after this many, so that what the allocator keeps cannot add up."""


class Settings(NamedTuple):
    timeout_s: float
    memory_mb: int
    export: bool
    site: bool
    options: dict[str, Any]
    dead_after_s: float = 900


class Result(msgspec.Struct):
    """What came of one log."""

    rows: Rows = {}
    reports: dict[str, str] = {}
    """Pages, by their path in the output."""
    summaries: dict[str, str] = {}
    """What `tune` needs to know of each run, by its key."""
    spans: dict[str, list[str]] = {}
    """Each run's requests in OTLP's JSON, by its key."""
    stored: list[str] = []
    """The keys of the runs that come from a stored history, such as an event log."""
    unended: bool = False
    """A run in it was left out, as it has no end yet."""
    unreachable: bool = False
    """Its store failed, so it may be readable later."""


def failure(name: str, kind: str, message: str, *, unreachable: bool = False) -> Result:
    error = {"source": name, "kind": kind, "message": obsdk.redact(message)}
    return Result({"errors": [error]}, unreachable=unreachable)


class Worker:
    """The parent's side. Use it from one thread; `close` may come from another."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._process: subprocess.Popen[str] | None = None
        self._served = 0

    def analyse(self, log: Log) -> Result:
        name = log.name
        if log.problem:
            return failure(name, "unusable", f"{log.problem}; check its permissions")
        process = self._process
        if process is None or process.poll() is not None or self._served >= _LOGS_PER_PROCESS:
            process = self._start()
        assert process.stdin and process.stdout
        timed_out = threading.Event()

        def give_up() -> None:
            timed_out.set()
            process.kill()

        timer = threading.Timer(self._settings.timeout_s, give_up)
        timer.daemon = True
        timer.start()
        with contextlib.suppress(BrokenPipeError):
            process.stdin.write(json.dumps(log) + "\n")
            process.stdin.flush()
        answer = process.stdout.readline()
        timer.cancel()
        self._served += 1
        if answer.endswith("\n"):
            return Result(**json.loads(answer))
        code = process.wait()
        if timed_out.is_set():
            return failure(name, "timeout", f"took over {self._settings.timeout_s:g} s; raise --timeout")
        if self._served > 1 and self._process:  # Earlier logs may be to blame, so it gets a process to itself.
            return self.analyse(log)
        if code == _OUT_OF_MEMORY:
            return failure(name, "memory", f"needed over {self._settings.memory_mb:,} MB; raise --memory")
        return failure(
            name, "crash", f"its process died with code {code}; run `obsdk analyze` on it with OBSDK_DEBUG=1"
        )

    def close(self) -> None:
        process, self._process = self._process, None
        if process:
            process.kill()
            process.wait()
            for pipe in filter(None, (process.stdin, process.stdout)):
                with contextlib.suppress(OSError):
                    pipe.close()

    def _start(self) -> "subprocess.Popen[str]":
        self.close()
        # The child must find the same packages, wherever a cluster has unpacked them.
        env = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path)), "OPENBLAS_NUM_THREADS": "1"}
        pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        command = [sys.executable, "-P", "-c", "from obsdk_fleet._worker import serve; serve()"]
        process = self._process = subprocess.Popen(command, env=env, text=True, process_group=0, **pipes)
        assert process.stdin
        process.stdin.write(json.dumps(self._settings) + "\n")
        self._served = 0
        return process


def serve() -> None:
    """The child's side: a request and an answer on each line."""
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # Whatever a plugin prints must not pass for an answer.
    settings = Settings(*json.loads(sys.stdin.readline()))
    threading.Thread(target=_watch, args=(settings.memory_mb, os.getppid()), daemon=True).start()
    from obsdk_fleet._rows import analyse

    gc.set_threshold(200_000, 20, 100)  # As the command does.
    for request in sys.stdin:
        log = Log(*json.loads(request))
        try:
            result = analyse(log, settings)
        except MemoryError:
            os._exit(_OUT_OF_MEMORY)
        except Exception as error:
            result = failure(log.name, "crash", f"{type(error).__name__}: {error}"[:500])
        answers.write(json.dumps(msgspec.structs.asdict(result)) + "\n")
        answers.flush()


def _watch(memory_mb: int, parent: int) -> None:
    while os.getppid() == parent:
        if _resident_bytes() > memory_mb << 20:
            os._exit(_OUT_OF_MEMORY)
        time.sleep(0.05)
    os._exit(1)


def _resident_bytes() -> int:
    try:
        with open("/proc/self/statm") as sizes:
            return int(sizes.read().split()[1]) * resource.getpagesize()
    except OSError:  # macOS, which gives the peak in bytes.
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
