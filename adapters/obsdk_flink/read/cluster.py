"""The TaskManagers of a running cluster: their slots, heaps and CPU."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress
from urllib.parse import quote

import obsdk
from obsdk_flink.read import responses as rest
from obsdk_flink.read.client import Server
from obsdk_flink.read.job import Job

_SMALL_HEAP = 4 << 30


def is_elastic(settings: Mapping[str, str]) -> bool:
    """Whether Flink starts TaskManagers as it needs them, each with cores of its own."""
    return settings.get("execution.target", "").startswith(("kubernetes", "yarn"))


def task_managers(server: Server) -> list[rest.TaskManager]:
    listing = server.get("/taskmanagers", rest.TaskManagers)
    return listing.taskmanagers if listing else []


def slots(sizes: Iterable[tuple[str | None, int]]) -> dict[str | None, int]:
    """From each vertex's sharing group and parallelism: a group takes as many slots as its widest vertex."""
    return dict(sorted(sizes, key=lambda size: size[1]))


class Machines:
    """Measured when it is made, and again when it is told to."""

    def __init__(self, server: Server, jobs: list[Job]) -> None:
        used = {attempt.worker for job in jobs for attempt in job.running}
        self._server = server
        self._managers = [manager for manager in task_managers(server) if manager.id in used or manager.free_slots]
        self._before = self._after = self._cpu_ns()

    @property
    def small_heaps(self) -> set[str]:
        return {m.id for m in self._managers if 0 < (m.memory_configuration.task_heap or 0) <= _SMALL_HEAP}

    def measure_again(self) -> None:
        self._after = self._cpu_ns()

    def describe(self, app: obsdk.Application, job: Job) -> None:
        own = {attempt.worker for attempt in job.running}
        job.heap_bytes = sum(m.memory_configuration.task_heap or 0 for m in self._managers if m.id in own) or None
        if is_elastic(job.settings) or not self._managers:
            return
        held = slots((vertex.sharing_group, vertex.parallelism or 0) for vertex in job.vertices.values())
        for vertex in job.vertices.values():
            vertex.room = held[vertex.sharing_group] + sum(manager.free_slots for manager in self._managers)
        managers = [manager for manager in self._managers if manager.id in own or manager.free_slots]
        # The latest totals are those that were collected with the CPU times.
        totals = max((a.series for a in job.running if len(a.series) > 1), key=lambda t: t[0].time_ns, default=None)
        if totals and all(m.id in self._before and m.id in self._after for m in managers):
            used: Counter[str] = Counter()
            cores = {}
            for manager in managers:
                host = found[1] if (found := re.search(r"@(.*):\d+/", manager.path)) else "local"
                used[host] += self._after[manager.id] - self._before[manager.id]
                cores[host] = manager.hardware.cpu_cores
            times = {"start_ns": totals[0].time_ns, "end_ns": totals[1].time_ns}
            for host, cpu_ns in used.items():
                app.add("stream_host", host=host, cores=cores[host], cpu_ns=cpu_ns, **times)

    def _cpu_ns(self) -> dict[str, int]:
        found = {}
        for manager in self._managers:
            path = f"/taskmanagers/{quote(manager.id, ':')}/metrics?get=Status.JVM.CPU.Time"
            for metric in self._server.get(path, list[rest.Metric]) or ():
                with suppress(ValueError, OverflowError):
                    found[manager.id] = int(metric.value or "")
        return found
