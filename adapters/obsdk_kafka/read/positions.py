"""The positions that a group's captured consumers reported, as lags and as the readings of a stream."""

from bisect import bisect_left, bisect_right
from collections import Counter, deque
from dataclasses import dataclass
from typing import NamedTuple

import obsdk
from obsdk_kafka.read.ends import REMEMBERED_NS, Ends
from obsdk_kafka.read.groups import Partition
from obsdk_kafka.read.progress import PATIENCE_NS, SECOND, Mark, Meter, Place

Position = tuple[int, int]
"""A consumer's offsets from its partition's start, and to the end that it knows."""
_Who = tuple[str, str]
"""A process and a client."""

_SHORTEST_NS, _USUAL_INTERVAL_NS = 2 * SECOND, 5 * SECOND
_TOGETHER_NS = 15 * SECOND
"""A group's members take this long to start or to stop, which is no change of its size."""
_COLUMNS = (
    *("group_id", "process_id", "member", "time_ns", "waited_ns"),
    *("topic", "partition", "position", "reported_lag", "lag"),
)


@dataclass(slots=True)
class _Arrivals:
    """Between two times at which a partition's end is known, records are taken to have come evenly."""

    start_ns: int
    start: int
    end_ns: int | None = None
    end: int = 0


class _Sample(NamedTuple):
    time_ns: int
    position: int
    reported_lag: int
    lag: int | None
    arrivals: _Arrivals
    """Since the end was last known."""

    def precedes_fetch(self, position: int, reported: int) -> bool:
        """Whether the consumer has asked for the end again by its next sample, as one that has nothing to do must."""
        return position + reported != self.position + self.reported_lag or reported == self.reported_lag == 0

    @property
    def awaits_end(self) -> bool:
        return self.lag is None and self.arrivals.end_ns is None

    @property
    def place(self) -> Place:
        if self.lag is not None:
            return Place(self.position, self.position + self.lag)
        if (known := self.arrivals).end_ns is None or known.end_ns == known.start_ns:
            return Place(self.position, None)
        share = (self.time_ns - known.start_ns) / (known.end_ns - known.start_ns)
        return Place(self.position, known.start + round(share * (known.end - known.start)))


class GroupPositions:
    def __init__(self, name: str, ends: Ends) -> None:
        self._meter, self._ends = Meter(name, _SHORTEST_NS), ends
        self._latest: dict[Partition, _Sample] = {}
        self._first_ns: dict[_Who, int] = {}
        self._last_ns: dict[_Who, int] = {}
        self.unmeasured: deque[tuple[_Who, int, int | None, dict[Partition, _Sample]]] = deque()

    def add(
        self, app: obsdk.Application, who: _Who, time_ns: int, waited_ns: int | None, held: dict[Partition, Position]
    ) -> None:
        """One member's reading. They come in order of time."""
        samples = {partition: self._sample(partition, time_ns, *position) for partition, position in held.items()}
        self._latest |= samples
        self._first_ns.setdefault(who, time_ns)
        self._last_ns[who] = time_ns
        self.unmeasured.append((who, time_ns, waited_ns, samples))
        reading = self._meter.group, *who, time_ns, waited_ns
        rows = [(*reading, *partition, *held[partition], sample.lag) for partition, sample in samples.items()]
        app.extend("kafka_lag", _COLUMNS, rows)

    def _sample(self, partition: Partition, time_ns: int, position: int, reported: int) -> _Sample:
        """A consumer's own lag is current only just after a fetch: while it works through a buffer, it only falls."""
        before = self._latest.get(partition)
        size = self._ends.size(partition, before.time_ns if before else time_ns - _USUAL_INTERVAL_NS, time_ns)
        if size is not None:
            lag = max(size - position, reported)
        elif before and not before.precedes_fetch(position, reported):
            return _Sample(time_ns, position, reported, None, before.arrivals)
        else:
            lag = reported
        if before:
            before.arrivals.end_ns, before.arrivals.end = time_ns, position + lag
        return _Sample(time_ns, position, reported, lag, _Arrivals(time_ns, position + lag))

    def measure(self, app: obsdk.Application, now: int) -> None:
        """Add the stream's readings, as far as the partitions' ends are known or no longer worth waiting for."""
        if not self.unmeasured:
            return
        starts, ends = sorted(self._first_ns.values()), sorted(self._last_ns.values())
        is_whole, members = self._is_seen_whole(), None
        while self.unmeasured:
            who, time_ns, waited_ns, samples = self.unmeasured[0]
            if is_whole:
                begun = bisect_right(starts, max(time_ns, starts[0] + _TOGETHER_NS))
                members = begun - bisect_left(ends, min(time_ns, ends[-1] - _TOGETHER_NS))
            if now - time_ns < PATIENCE_NS and any(sample.awaits_end for sample in samples.values()):
                break
            self.unmeasured.popleft()
            places = {partition: sample.place for partition, sample in samples.items()}
            if stretch := self._meter.read(who, Mark(time_ns, who[1], places, members, who[0], waited_ns)):
                self._meter.add_reading(app, stretch, {})
        for stretch in self._meter.caught_up() if now - ends[-1] > REMEMBERED_NS else ():
            self._meter.add_reading(app, stretch, {})
        self._meter.add_operator(app, members)

    def _is_seen_whole(self) -> bool:
        """Whether each partition of its topics was read by a captured member."""
        counts = Counter(topic for topic, _ in self._latest)
        return all(max(n, self._ends.last_partition.get(topic, 0)) < counts[topic] for topic, n in self._latest)

    def forget(self, now: int) -> bool:
        """Drop the members and partitions that have long been silent. Gives whether any is left."""
        self._latest = {key: sample for key, sample in self._latest.items() if now - sample.time_ns <= REMEMBERED_NS}
        self._last_ns = {who: time_ns for who, time_ns in self._last_ns.items() if now - time_ns <= REMEMBERED_NS}
        self._first_ns = {who: self._first_ns[who] for who in self._last_ns}
        self._meter.keep_only(self._last_ns, self._latest)
        return bool(self._last_ns)
