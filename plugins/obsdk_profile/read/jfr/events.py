"""Turn a chunk's events into samples and gauges."""

import re
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator
from functools import cache
from itertools import chain, groupby
from operator import itemgetter

from obsdk_profile._frames import is_waiting, may_block
from obsdk_profile.read.jfr.chunk import Chunk, Event
from obsdk_profile.read.jfr.names import Names
from obsdk_profile.read.recording import Gauge, Kind, Recording, Sample

_UNITS = {"ns": 1, "us": 10**3, "ms": 10**6, "s": 10**9, "m": 60 * 10**9}
_ASYNC_CPU_EVENTS = ("", "cpu", "cpu-clock", "itimer", "ctimer")
_ASYNC_CPU_INTERVAL, _ASYNC_WALL_INTERVAL = 10_000_000, 50_000_000
_ALLOCATIONS = {"jdk.ObjectAllocationInNewTLAB": "tlabSize", "jdk.ObjectAllocationOutsideTLAB": "allocationSize"}
_BLOCKED_NS = 2_000_000_000
_LOCKS = re.compile("ReentrantLock|ReentrantReadWriteLock|StampedLock|Semaphore")


class ChunkEvents:
    def __init__(self, chunk: Chunk, settings: dict[tuple[str, str], str], allocators: set[int]) -> None:
        """`settings` and `allocators`, the threads that have had an allocation sample, carry on through a file."""
        self._chunk, self._names, self._settings, self._allocators = chunk, Names(chunk), settings, allocators
        self._gaps: Counter[tuple[str, str]] = Counter()
        self._changes: dict[tuple[str, str], list[tuple[int, str]]] = {}
        for event in sorted(chunk.events("jdk.ActiveSetting"), key=itemgetter("startTime")):
            key = (chunk.types.names.get(event["id"], ""), chunk.text(event["name"]))
            settings[key] = chunk.text(event["value"])
            self._changes.setdefault(key, []).append((event["startTime"], settings[key]))

    def add_to(self, recording: Recording) -> None:
        """Everything is decoded first, so that a damaged chunk adds nothing."""
        chunk = self._chunk
        is_async = ("jdk.ActiveRecording", "engine") in self._settings and chunk.header.minor == 0
        running = self._async_samples() if is_async else _with_blocked_reads_idle(list(self._jdk_samples()))
        samples, gauges = [*running, *self._allocations(), *self._locks()], list(self._read_gauges())
        cores = next((e["hwThreads"] & 0xFFFF for e in chunk.events("jdk.CPUInformation")), 0)
        pid = next((e["pid"] & 0xFFFFFFFF for e in chunk.events("jdk.JVMInformation") if "pid" in e), None)
        lost = sum(event["lostSamples"] & 0xFFFFFFFF for event in chunk.events("jdk.CPUTimeSamplesLost"))
        overflows = sum(1 for _ in chunk.events("jdk.DataLoss"))
        recording.os_tids |= self._names.os_tids()
        recording.profiler, recording.pid = "async-profiler" if is_async else recording.profiler, recording.pid or pid
        recording.cover(chunk.header.start_ns, chunk.header.start_ns + chunk.header.duration_ns)
        recording.samples += samples
        recording.gauges += gauges
        recording.loads += [(g.time_ns, g.value / 100 * cores) for g in gauges if g.name == "cpu.jvm" and g.time_ns]
        recording.gaps += self._gaps
        recording.gap("profile_samples_lost", "the JVM's sampler dropped samples; lower its rate", lost)
        recording.gap("profile_samples_lost", "JFR's buffers overflowed; raise its memorysize option", overflows)

    def _jdk_samples(self) -> Iterator[Sample]:
        chunk = self._chunk
        if chunk.has("jdk.CPUTimeSample"):  # the same work as the two samplers below, measured better
            for event in chunk.events("jdk.CPUTimeSample"):
                yield self._sample("cpu", event, chunk.span_ns(event["samplingPeriod"]))
            return
        for event, period in self._with_periods("jdk.ExecutionSample"):
            yield self._sample("cpu", event, period)
        waits = cache(lambda key: is_waiting(self._names.stack(key).frames))
        for event, period in self._with_periods("jdk.NativeMethodSample"):
            yield self._sample("native", event, period, waits(event["stackTrace"]))

    def _with_periods(self, event_type: str) -> Iterator[tuple[Event, int | None]]:
        """Each event with the sampling period then in force; unknown if the recording left its settings out."""
        key = (event_type, "period")
        changes = self._changes.get(key) or [(0, self._settings.get(key, ""))]
        moments, periods = [at for at, _ in changes[1:]], [_duration_ns(value) for _, value in changes]
        return ((event, periods[bisect_right(moments, event["startTime"])]) for event in self._chunk.events(event_type))

    def _async_samples(self) -> Iterator[Sample]:
        chunk = self._chunk
        name = self._settings.get(("jdk.ActiveRecording", "event"), "")
        interval = int(self._settings.get(("jdk.ExecutionSample", "interval")) or 0)
        cpu = (interval or _ASYNC_CPU_INTERVAL) if name in _ASYNC_CPU_EVENTS else None
        wall = int(self._settings.get(("jdk.ExecutionSample", "wall")) or 0) or interval or _ASYNC_WALL_INTERVAL
        states = {key: chunk.text(state["name"]) for key, state in chunk.pool("jdk.types.ThreadState").items()}
        # Since 3.0 a CPU sample has the default state, which tells it from a wall-clock sample of the same type.
        stateful = "STATE_DEFAULT" in states.values()
        for event in chain(chunk.events("jdk.ExecutionSample"), chunk.events("profiler.WallClockSample")):
            state, count = states.get(event["state"]), event.get("samples", 1) & 0xFFFFFFFF
            if "samples" in event or name == "wall" or (stateful and state != "STATE_DEFAULT"):
                yield self._sample("wall", event, wall * count, state == "STATE_SLEEPING", count=count)
            else:
                yield self._sample("cpu", event, cpu, detail=None if cpu else name)

    def _allocations(self) -> Iterator[Sample]:
        chunk = self._chunk
        # The samples are drawn from the other two events, so they are never added to them.
        if chunk.has("jdk.ObjectAllocationSample") and not chunk.has("jdk.ObjectAllocationInNewTLAB"):
            sized = self._since_the_start(list(chunk.events("jdk.ObjectAllocationSample")))
        else:
            sized = ((event, event[size]) for name, size in _ALLOCATIONS.items() for event in chunk.events(name))
        for event, size in sized:
            yield self._sample("alloc", event, size, detail=self._names.of_class(event["objectClass"]))

    def _since_the_start(self, events: list[Event]) -> Iterator[tuple[Event, int | None]]:
        """A sample weighs all that its thread allocated since its last, even if that was before the recording."""
        for event in sorted(events, key=itemgetter("startTime")):
            event["is_first"] = event["eventThread"] not in self._allocators
            self._allocators.add(event["eventThread"])
        plausible = max((event["weight"] for event in events if not event["is_first"]), default=0)
        for event in events:
            if is_early := event["weight"] > plausible:
                message = "a thread's first allocation sample counts bytes from before the recording, and is left out"
                self._gaps["profile_earlier_allocations", message] += 1
            yield event, None if is_early else event["weight"]

    def _locks(self) -> Iterator[Sample]:
        for event_type, field in (("jdk.JavaMonitorEnter", "monitorClass"), ("jdk.ThreadPark", "parkedClass")):
            for event in self._chunk.events(event_type):
                lock = self._names.of_class(event[field])
                # A thread that is parked on a queue or a future waits for work, not for a lock.
                idle = field == "parkedClass" and not _LOCKS.search(lock)
                yield self._sample("lock", event, self._chunk.span_ns(event["duration"]), idle, lock or None)

    def _sample(
        self,
        kind: Kind,
        event: Event,
        weight: int | None,
        idle: bool = False,
        detail: str | None = None,
        count: int = 1,
    ) -> Sample:
        os_tid, thread_name = self._names.thread(event["sampledThread" if "sampledThread" in event else "eventThread"])
        stack, time_ns = self._names.stack(event["stackTrace"]), self._chunk.time_ns(event)
        weight = weight if weight is not None and 0 <= weight < 2**62 else None
        return Sample(kind, stack, count, weight, idle, time_ns, os_tid, thread_name, detail)

    def _read_gauges(self) -> Iterator[Gauge]:
        events, time_ns = self._chunk.events, self._chunk.time_ns
        for event in events("jdk.CPULoad"):
            load = event["jvmUser"] + event["jvmSystem"]
            if 0 < event["machineTotal"] <= 1 and 0 <= load <= 1:  # the first reading is all zeros
                yield Gauge("cpu.jvm", time_ns(event), round(100 * load, 3))
                yield Gauge("cpu.system", time_ns(event), round(100 * event["machineTotal"], 1))
        for event in events("jdk.GCHeapSummary"):
            yield Gauge("heap.total.used", time_ns(event), event["heapUsed"])
            yield Gauge("heap.total.committed", time_ns(event), event["heapSpace"]["committedSize"])
        for event in events("jdk.ClassLoadingStatistics"):
            loaded, unloaded = event["loadedClassCount"], event["unloadedClassCount"]
            yield Gauge("loaded-class-count", time_ns(event), loaded - unloaded)
            yield Gauge("total-loaded-class-count", time_ns(event), loaded)
            yield Gauge("unloaded-class-count", time_ns(event), unloaded)


def _with_blocked_reads_idle(samples: list[Sample]) -> list[Sample]:
    """Where its callers' names do not tell whether a read blocks: a thread that gets data is also seen outside it."""
    readers = {s.os_tid for s in samples if s.os_tid and not s.idle and may_block(s.stack.frames)}
    seen = sorted((s.os_tid, s.time_ns or 0, index) for index, s in enumerate(samples) if s.os_tid in readers)
    for (_, stack), group in groupby(seen, key=lambda each: (each[0], samples[each[2]].stack)):
        run = list(group)
        if run[-1][1] - run[0][1] >= _BLOCKED_NS and may_block(stack.frames):
            for _, _, index in run:
                samples[index] = samples[index]._replace(idle=True)
    return samples


def _duration_ns(text: str) -> int | None:
    found = re.fullmatch(r"\s*(\d+)\s*(ns|us|ms|s|m)\s*", text)
    return max(int(found[1]) * _UNITS[found[2]], _UNITS["ms"]) if found else None
