"""Where partitions began and ended, as captured brokers saw them."""

from array import array
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable

from obsdk_kafka.read.groups import Partition
from obsdk_kafka.read.progress import SECOND

REMEMBERED_NS = 300 * SECOND


class _Replica:
    """Arrays, as a broker can have millions of readings."""

    def __init__(self) -> None:
        self.times, self.starts, self.ends = array("q"), array("q"), array("q")


class Ends:
    def __init__(self) -> None:
        self._replicas: dict[Partition, dict[str, _Replica]] = defaultdict(lambda: defaultdict(_Replica))
        self.last_partition: dict[str, int] = {}
        """By topic."""
        self.read_ns: dict[str, int] = {}
        """When each broker was last read."""

    def add(self, process_id: str, time_ns: int, rows: Iterable[tuple[str, int, int, int]]) -> None:
        self.read_ns[process_id] = time_ns
        for topic, number, start, end in rows:
            replica = self._replicas[topic, number][process_id]
            replica.times.append(time_ns)
            replica.starts.append(start)
            replica.ends.append(end)
            self.last_partition[topic] = max(number, self.last_partition.get(topic, 0))

    def size(self, partition: Partition, previous_ns: int, time_ns: int) -> int | None:
        """The last reading by `time_ns` serves once, or while the end stands still, but not if the start then moves."""
        places = ((each, bisect_right(each.times, time_ns) - 1) for each in self._replicas.get(partition, {}).values())
        if not (known := [(replica, at) for replica, at in places if at >= 0]):
            return None
        replica, at = max(known, key=lambda place: place[0].times[place[1]])
        has_next = at + 1 < len(replica.times)
        if has_next and replica.starts[at + 1] != replica.starts[at]:
            return None
        is_current = replica.times[at] > previous_ns or (has_next and replica.ends[at + 1] == replica.ends[at])
        return replica.ends[at] - replica.starts[at] if is_current else None

    def forget(self, now: int) -> None:
        for partition, replicas in list(self._replicas.items()):
            for process_id, replica in list(replicas.items()):
                old = bisect_right(replica.times, now - REMEMBERED_NS)
                del replica.times[:old], replica.starts[:old], replica.ends[:old]
                if not replica.times:
                    del replicas[process_id]
            if not replicas:
                del self._replicas[partition]
        self.read_ns = {id: time_ns for id, time_ns in self.read_ns.items() if now - time_ns < REMEMBERED_NS}
        self.last_partition = dict(sorted(self._replicas))
