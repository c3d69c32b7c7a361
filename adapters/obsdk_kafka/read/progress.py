"""From a group's places in its partitions to the tables that all streams share.

A position moves in steps, at each commit or poll, and is out of date in between. So a member's readings run from one
step to a later one, and its lag is that just after a step.
"""

from collections import Counter, deque
from collections.abc import Collection, Hashable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import obsdk
from obsdk_kafka.read.groups import Partition, job_id

SECOND = 10**9
PATIENCE_NS = 20 * SECOND
"""Four of a consumer's usual intervals between commits."""
_MARKER = 1
"""The offset that ends a transaction holds no record, so a consumer that has read everything can be this far behind."""
_SAMPLE_NS, _SAMPLES = 30 * SECOND, 10
_LEAST_MEAN_ARRIVALS = 20


class Place(NamedTuple):
    position: int
    end: int | None

    @property
    def lag(self) -> int | None:
        return None if self.end is None else max(self.end - self.position, 0)


class Mark(NamedTuple):
    """One member's places at one time."""

    time_ns: int
    member: str | None
    places: dict[Partition, Place]
    members: int | None
    """The group's."""
    process_id: str | None = None
    waited_ns: int | None = None

    @property
    def position(self) -> int:
        return sum(place.position for place in self.places.values())

    @property
    def backlog(self) -> int | None:
        lags = [place.lag for place in self.places.values()]
        return None if None in lags else sum(lag for lag in lags if lag and lag > _MARKER)

    def continues(self, before: "Mark") -> bool:
        """False after a rebalance, or once an offset was reset."""
        same = (self.members, self.places.keys()) == (before.members, before.places.keys())
        return same and all(self.places[key].position >= place.position for key, place in before.places.items())


class Stretch(NamedTuple):
    first: Mark
    last: Mark
    measured: bool = True
    """False if its positions may be out of date."""


@dataclass
class _Member:
    first: Mark
    last: Mark
    moved_ns: int
    exact: bool
    longest_step_ns: int = 0
    covered_ns: int = 0


class Meter:
    """One group's readings, in turn. A member that is behind and still for `patience_ns` has read nothing."""

    def __init__(self, group: str, shortest_ns: int) -> None:
        self.group, self.patience_ns, self._shortest_ns = group, PATIENCE_NS, shortest_ns
        self._members: dict[Hashable, _Member] = {}
        self._ends: dict[Partition, deque[tuple[int, int]]] = {}
        self._worst: dict[Partition, Partition] = {}
        """By a member's first partition, the one on which it was last known to be furthest behind."""

    def read(self, who: Hashable, mark: Mark) -> Stretch | None:
        """The stretch that ends with this mark, if one does."""
        self._note_ends(mark)
        member, now = self._members.get(who), mark.time_ns
        if not member or not mark.continues(member.last):
            self._members[who] = _Member(mark, mark, now, exact=mark.backlog == 0)
            return None
        moved, member.last = mark.position > member.last.position or mark.backlog == 0, mark
        if moved:
            member.longest_step_ns, member.moved_ns = max(member.longest_step_ns, now - member.moved_ns), now
            if not member.exact:
                member.first, member.exact = mark, True
        elif now - member.moved_ns < max(self.patience_ns, 2 * member.longest_step_ns):
            return None
        if now - member.first.time_ns < self._shortest_ns:
            return None
        stretch, member.first = Stretch(member.first, mark), mark
        member.covered_ns += now - stretch.first.time_ns
        return stretch

    def _note_ends(self, mark: Mark) -> None:
        for partition, place in mark.places.items():
            ends = self._ends.setdefault(partition, deque(maxlen=_SAMPLES))
            if place.end is not None:
                if len(ends) > 1 and ends[-1][0] - ends[-2][0] < _SAMPLE_NS:
                    ends.pop()
                ends.append((mark.time_ns, place.end))

    def keep_only(self, members: Collection[Hashable], partitions: Collection[Partition]) -> None:
        self._members = {who: member for who, member in self._members.items() if who in members}
        self._ends = {partition: ends for partition, ends in self._ends.items() if partition in partitions}
        self._worst = {first: worst for first, worst in self._worst.items() if first in partitions}

    def has_covered(self, length_ns: int) -> bool:
        return all(member.covered_ns >= length_ns for member in self._members.values())

    def caught_up(self) -> Iterator[Stretch]:
        """The last stretches, too short to have ended, of the members that have since read everything."""
        for member in self._members.values():
            if member.first.backlog and member.last.backlog == 0:
                yield Stretch(member.first, member.last)

    def unmeasured(self) -> Iterator[Stretch]:
        """For the members whose rate is not known yet, their lag at least."""
        for member in self._members.values():
            if not member.covered_ns:
                yield Stretch(member.last._replace(time_ns=member.last.time_ns - self._shortest_ns), member.last, False)

    def add_operator(self, app: obsdk.Application, members: int | None, *, by_number: bool = True) -> None:
        """With `by_number`, partitions of one number go to one member, as under the range assignor and in Streams."""
        per_hour: Counter[tuple[str, int]] = Counter()
        arrived = 0
        for (topic, number), ends in self._ends.items():
            (first_ns, first), (last_ns, last) = (ends[0], ends[-1]) if ends else ((0, 0), (0, 0))
            # A topic that Streams repartitions through starts a sub-topology, with tasks of its own.
            unit = "" if by_number and not topic.endswith("-repartition") else topic, number
            per_hour[unit] += max(last - first, 0) * 3600 * SECOND // max(last_ns - first_ns, 1)
            arrived += last - first
        id, size = job_id(self.group), {"parallelism": members, "max_parallelism": len(per_hour) or None}
        routing = "fixed" if members is None else "partitions"
        app.add("stream_operator", id=id, key=self.group, name=self.group, routing=routing, **size)
        if arrived >= _LEAST_MEAN_ARRIVALS * len(per_hour) and all(len(ends) > 1 for ends in self._ends.values()):
            for (topic, number), records in sorted(per_hour.items()):
                name = f"{topic}-{number}" if topic else str(number)
                app.add("stream_partition", operator_id=id, partition=name, records=records)

    def add_reading(self, app: obsdk.Application, stretch: Stretch, ages_ns: dict[Partition, int]) -> None:
        first, last, measured = stretch
        busy_ns = growth = None
        if first.waited_ns is not None and last.waited_ns is not None and last.waited_ns >= first.waited_ns:
            busy_ns = max(last.time_ns - first.time_ns - (last.waited_ns - first.waited_ns), 0)
        if measured and first.backlog is not None and last.backlog is not None:
            growth = last.backlog - first.backlog
        first_held = min(last.places)
        if last.backlog is not None:
            self._worst[first_held] = max(last.places, key=lambda key: (ages_ns.get(key, 0), last.places[key].lag))
        worst = self._worst.get(first_held, first_held)
        app.add(
            "stream_reading",
            operator_id=job_id(self.group),
            # By its first partition, so that a member and the one that replaces it do not count as two.
            instance=last.member and "{}-{}".format(*first_held),
            process_id=last.process_id,
            start_ns=first.time_ns,
            end_ns=last.time_ns,
            parallelism=last.members,
            records_in=last.position - first.position if measured else None,
            busy_ns=busy_ns,
            backlog=last.backlog,
            backlog_growth=growth,
            backlog_age_ns=ages_ns.get(worst),
            backlog_at="{}-{}".format(*worst) if first_held in self._worst else None,
        )
