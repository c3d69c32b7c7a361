"""One profile file as arrays of events."""

import re
from functools import cached_property
from typing import Any

import numpy as np

import obsdk
from obsdk import Array, Intervals
from obsdk_tensorflow._schema import MESSAGES, columns

_LONGEST_NS = 2**45
_MOST_THREADS = 2**16
_NO_STAT = -1
_HOST = re.compile(r"/host:(CPU|\d)")


class Profile:
    """One worker's file. Times are nanoseconds after `origin_ns`. Damage raises DecodeError or OverflowError."""

    def __init__(self, source: obsdk.Source) -> None:
        self.source = source
        space = MESSAGES["Space"].FromString(source.read())
        self.problems: list[str] = [*space.errors, *space.warnings]
        self.host_name: str | None = next(iter(space.hostnames), None)
        host = next((plane for plane in space.planes if _HOST.match(plane.name) and plane.lines), None)
        if host is None:
            raise obsdk.InputError(f"{source.name}: has no host events; profile some steps, with host_tracer_level=2")
        first_ns = min(line.timestamp_ns for line in host.lines)
        devices = [plane for plane in space.planes if plane.name.startswith("/device:") and plane.lines]
        self.planes = [Events(plane, first_ns) for plane in (host, *devices)]
        self.host, *self.devices = self.planes
        starts = (_stats(plane.stats, _names(plane.stat_names)).get("profile_start_time") for plane in space.planes)
        self.origin_ns: int = first_ns + next((start for start in starts if isinstance(start, int)), 0)


class Events:
    """The events of a host or a device. Methods take and give arrays of their positions."""

    def __init__(self, plane: Any, first_ns: int) -> None:
        self.plane: str = plane.name
        self.threads: list[str] = [line.name for line in plane.lines]
        self.stat_names = _names(plane.stat_names)
        self._encoded: list[bytes] = []
        for line in plane.lines:
            self._encoded += line.events[:]
        self.thread = np.repeat(np.arange(len(self.threads)), [len(line.events) for line in plane.lines])
        name_id, offset_ps, duration_ps = columns("Events", self._encoded)
        self.start = np.array([line.timestamp_ns - first_ns for line in plane.lines])[self.thread] + offset_ps // 1000
        self.end = self.start + np.maximum(duration_ps, 0) // 1000
        if len(self.threads) > _MOST_THREADS or max(-self.start.min(initial=0), self.end.max(initial=0)) > _LONGEST_NS:
            raise OverflowError
        names = _names(plane.event_names)
        used, first, self.name = np.unique(name_id, return_index=True, return_inverse=True)
        last = first.copy()
        np.maximum.at(last, self.name, np.arange(len(name_id)))
        self._samples = np.union1d(first, last)
        self.names = [names.get(id, "") for id in used.tolist()]

    def named(self, pattern: str) -> Array:
        """Those whose whole name matches."""
        return np.flatnonzero(np.array([bool(re.fullmatch(pattern, name)) for name in self.names], bool)[self.name])

    def having(self, stat: str) -> Array:
        """Those with this stat. Only names whose first or last event has it are searched, as stats are dear to read."""
        owners, _ = self._find(self._samples, stat)
        events = np.flatnonzero(np.isin(self.name, self.name[self._samples[owners]]))
        return np.asarray(events[self._find(events, stat)[0]])

    def numbers(self, events: Array, stat: str) -> Array:
        """Each one's value of an integer stat, or for a text its key in `stat_names`; 0 where it has none."""
        owners, found = self._find(events, stat)
        values = np.zeros(len(events), np.int64)
        values[owners] = found
        return values

    def _find(self, events: Array, stat: str) -> tuple[Array, Array]:
        boundary = MESSAGES["Event"](stats=[{"name": _NO_STAT}]).SerializeToString()
        joined = boundary.join([self._encoded[event] for event in events.tolist()])
        name, unsigned, signed, text_id = columns("Stats", MESSAGES["EventsStats"].FromString(joined).stats[:])
        wanted = np.isin(name, [id for id, known in self.stat_names.items() if known == stat])
        return np.cumsum(name == _NO_STAT)[wanted], (unsigned | signed | text_id)[wanted]

    def stats(self, event: int) -> dict[str, str | int]:
        return _stats(MESSAGES["Event"].FromString(self._encoded[event]).stats, self.stat_names)

    def forget_stats(self) -> None:
        """They take most of the memory."""
        self._encoded = []

    def ns(self, events: Array) -> Array:
        return np.asarray(self.end[events] - self.start[events])

    def cover(self, events: Array) -> Intervals:
        """When any of them was under way."""
        return Intervals(self.start[events], self.end[events])

    def outermost(self, events: Array) -> Array:
        """Those that lie within no other of them on their thread, in order of thread and time."""
        starts, ends = self._laid_out
        events = events[np.lexsort((-ends[events], starts[events]))]
        return np.asarray(events[np.diff(np.maximum.accumulate(ends[events]), prepend=-(2**62)) > 0])

    def enclosing(self, events: Array, among: Array) -> Array:
        """For each, the outermost of `among` that holds it on its thread, or -1."""
        starts, ends = self._laid_out
        outer = self.outermost(among)
        found = np.append(outer, -1)[np.searchsorted(starts[outer], starts[events], "right") - 1]
        return np.where((found >= 0) & (ends[events] <= ends[found]), found, -1)

    def preceding(self, events: Array, among: Array) -> Array:
        """For each, the last of `among` to end before it on its thread, or -1."""
        starts, ends = self._laid_out
        among = among[np.argsort(ends[among], kind="stable")]
        found = np.append(among, -1)[np.searchsorted(ends[among], starts[events], "right") - 1]
        return np.where((found >= 0) & (self.thread[found] == self.thread[events]), found, -1)

    @cached_property
    def _laid_out(self) -> tuple[Array, Array]:
        """Starts and ends with the threads one after another, so that one search serves them all."""
        shift = self.thread * 2 * _LONGEST_NS
        return self.start + shift, self.end + shift


def _names(entries: Any) -> dict[int, str]:
    return {entry.id: entry.value.name for entry in entries}


def _stats(stats: Any, names: dict[int, str]) -> dict[str, str | int]:
    return {
        names.get(stat.name, ""): stat.text or (stat.text_id and names.get(stat.text_id)) or stat.int or stat.uint
        for stat in stats
    }
