"""Whether a busy vertex computes, waits or queues, which Flink's busy time does not tell, from a few thread dumps."""

import re
import time
from collections import Counter, defaultdict
from collections.abc import Collection
from urllib.parse import quote

from obsdk_flink.read import responses as rest
from obsdk_flink.read.client import Server
from obsdk_flink.read.job import Job

_DUMPS, _FEWEST = 10, 4
_MOST_S = 3
"""A dump stops its TaskManager for as long as it takes to walk the heap, so only small ones are asked, and briefly."""
_BUSY = 0.3
_RESTING = re.compile(r"TaskMailboxImpl|LocalBufferPool")
_NETWORK = re.compile(r"\(in native\)\s+at (\S*/)?(sun\.nio\.ch|java\.net)\.")
_QUEUED = re.compile(
    r"Id=\d+ BLOCKED|Semaphore\.\w*[aA]cquire|ReentrantLock\.lock|ConcurrentBag\.borrow|\.borrowObject"
)


class Sampler:
    def __init__(self, server: Server, jobs: list[Job]) -> None:
        self._server = server
        self._vertices: dict[str, dict[str, tuple[str, str]]] = defaultdict(dict)
        """By TaskManager and thread: the job and the vertex."""
        self._seen: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
        for job in jobs:
            for attempt in (attempt for attempt in job.attempts if attempt.series):
                vertex, totals = job.vertex(attempt.vertex), attempt.series[0]
                if attempt.worker and totals.busy and totals.busy >= _BUSY * totals.total_ms:
                    thread = f"{vertex.name} ({attempt.subtask + 1}/{vertex.parallelism})#{attempt.number}"
                    self._vertices[attempt.worker][thread] = job.id, attempt.vertex

    def sample_for(self, seconds: float, allowed: Collection[str]) -> None:
        """It takes that long, even with nothing to sample."""
        workers, began, spent = sorted(self._vertices.keys() & allowed), time.monotonic(), 0.0
        for number in range(_DUMPS):
            if workers and spent < _MOST_S and (asked := time.monotonic()) < began + seconds:
                self._dump(workers[number % len(workers)])
                spent += time.monotonic() - asked
            time.sleep(max(began + seconds * (number + 1) / _DUMPS - time.monotonic(), 0))

    def _dump(self, worker: str) -> None:
        dump = self._server.get(f"/taskmanagers/{quote(worker, ':')}/thread-dump", rest.ThreadDump)
        threads = dump.thread_infos if dump else []
        namesakes = Counter(thread.thread_name for thread in threads)
        for thread in threads:
            vertex = self._vertices[worker].get(thread.thread_name)
            if vertex and namesakes[thread.thread_name] == 1 and (state := _state(thread.stringified_thread_info)):
                self._seen[vertex][state] += 1

    def add_to(self, job: Job) -> None:
        for id, vertex in job.vertices.items():
            if (count := (seen := self._seen[job.id, id]).total()) >= _FEWEST:
                vertex.computing, vertex.contended = seen["computing"] / count, seen["contended"] / count


def _state(dump: str) -> str | None:
    """None for a thread that is idle or backpressured."""
    if re.search(r"Id=\d+ RUNNABLE", dump):
        return "waiting" if _NETWORK.search(dump) else "computing"
    if _RESTING.search(dump):
        return "waiting" if "MailboxExecutorImpl.yield" in dump else None
    return "contended" if _QUEUED.search(dump) else "waiting"
