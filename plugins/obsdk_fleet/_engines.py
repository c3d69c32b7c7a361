"""Run workers over logs: on this machine's cores, or on a Spark cluster's."""

import os
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import closing
from functools import partial
from itertools import islice
from typing import Any

import obsdk
from obsdk_fleet._logs import Log
from obsdk_fleet._worker import Result, Settings, Worker

Results = Generator[tuple[Log, Result], None, None]

_LOGS_PER_TASK = 20


class Pool:
    """Workers on this machine. Each starts its process when it is first needed."""

    def __init__(self, settings: Settings, size: int | None) -> None:
        self.size = size or (len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1)
        self._workers = [Worker(settings) for _ in range(self.size)]
        self._idle = list(self._workers)
        self._threads = ThreadPoolExecutor(self.size)

    def submit(self, log: Log) -> Future[tuple[Log, Result]]:
        return self._threads.submit(self._analyse, log)

    def rest(self) -> None:
        """End the processes."""
        for worker in self._workers:
            worker.close()

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        self.rest()

    def _analyse(self, log: Log) -> tuple[Log, Result]:
        worker = self._idle.pop()  # The last to finish, whose process is there already.
        try:
            return log, worker.analyse(log)
        finally:
            self._idle.append(worker)


def locally(logs: Iterator[Log], settings: Settings, count: int | None) -> Results:
    running: set[Future[tuple[Log, Result]]] = set()
    with closing(Pool(settings, count)) as pool:
        while running := running | set(map(pool.submit, islice(logs, 2 * pool.size - len(running)))):
            done, running = wait(running, return_when=FIRST_COMPLETED)
            yield from (future.result() for future in done)


def on_spark(logs: Iterator[Log], settings: Settings, session: Any, count: int | None) -> Results:
    """One Spark job for each batch of logs, so that a killed run loses at most a batch's work."""
    context = session.sparkContext
    while batch := list(islice(logs, (tasks := count or 2 * context.defaultParallelism) * _LOGS_PER_TASK)):
        try:
            results = (
                context.parallelize(batch, min(tasks, len(batch))).mapPartitions(partial(_task, settings)).collect()
            )
        except Exception as error:  # Py4J's, with the executor's traceback in its text.
            lines = [line for line in str(error).splitlines() if "Error" in line or "Exception" in line]
            cause = obsdk.redact(next((line for line in lines if "ModuleNotFound" in line), "".join(lines[:1]))[:300])
            raise obsdk.InputError(
                f"the Spark job failed: {cause}; obsdk must be installed on every executor"
            ) from None
        yield from results


def _task(settings: Settings, logs: Iterable[Log]) -> Iterator[tuple[Log, Result]]:
    with closing(Worker(settings)) as worker:
        yield from ((log, worker.analyse(log)) for log in logs)
