"""Partitions that take most of a topic's records. A broker's capture shows them with no consumer in sight."""

from collections import defaultdict
from collections.abc import Iterator

from msgspec.structs import replace

import obsdk
from obsdk import Fix, format_rate, kinds, listed

_SHORTEST_NS = 5 * 10**9
_HOT_RATIO = 3
_LEAST_HOT_RECORDS = 1000
_KEEPS_UP_S = 10

# Each partition's arrivals, from the replica that was watched longest, or else from the ends that consumers saw.
_ARRIVALS = """
with watched as (
    select topic, partition, true as by_broker, max(end_offset) - min(end_offset) as records,
        min(time_ns) as first_ns, max(time_ns) as last_ns
    from kafka_log_end group by topic, partition, process_id
    union all
    select topic, partition, false, sum(arrived), min(time_ns), max(time_ns) from (
        select *, greatest(0, position + lag - lag(position + lag) over w) as arrived
        from kafka_lag where lag is not null window w as (partition by group_id, topic, partition order by time_ns)
    ) group by topic, partition, group_id
)
select topic, partition, records, records * 1e9 / (last_ns - first_ns) from watched
where last_ns - first_ns >= ?
qualify row_number() over (partition by topic, partition order by by_broker desc, last_ns - first_ns desc) = 1
"""

# The groups that read a topic, and whether each is known to keep up to the last.
_READERS = """
select group_id, coalesce(any_value(lag_s < $2) and max(time_ns) - max(time_ns) filter (lag is not null) < $3, false)
from kafka_lag left join stream_load on operator_id = 'job:' || group_id where topic = $1 group by 1 order by 1
"""


class HotPartition(obsdk.Cause):
    """A Kafka partition took 3 times the others' mean, and 1,000 records, and its consumers are not seen to keep up.

    Give records a key with more distinct values, or salt the hot key.
    """

    kind = "hot_partition"
    label = "hot partitions"
    explains = ("skew",)
    topic: str
    partition: int
    partitions: int
    share: float
    records_per_s: float
    others_per_s: float
    groups: tuple[str, ...] = ()
    """Those that are not seen to keep up."""

    def covers(self, other: obsdk.Cause) -> bool:
        return isinstance(other, kinds.HotInstance) and other.name in self.groups

    def words(self, app: obsdk.Application) -> obsdk.Words:
        readers = f" for group{'s' * (len(self.groups) > 1)} {listed(self.groups)}" if self.groups else ""
        return obsdk.Words(
            f"One hot partition of {self.topic}{readers}",
            f"{self.topic}-{self.partition} takes {self.share:.0%} of the records of the {self.partitions} partitions "
            f"seen: {format_rate(self.records_per_s)} a second on average, against {format_rate(self.others_per_s)} "
            "for each of the others",
            [
                Fix("give records a key with more distinct values", changes_code=True),
                Fix("salt the hot key if its order is not needed", changes_code=True),
            ],
            "more partitions or consumers: one key goes to one partition, which one consumer reads",
        )


def find(app: obsdk.Application) -> Iterator[obsdk.Cause | obsdk.Looked]:
    topics: dict[str, list[tuple[float, int, int]]] = defaultdict(list)
    for topic, partition, records, per_s in app.sql(_ARRIVALS, _SHORTEST_NS):
        topics[topic].append((per_s, records, partition))
    if any(len(partitions) > 1 for partitions in topics.values()):
        yield obsdk.Looked(HotPartition)
    for topic, partitions in sorted(topics.items()):
        (per_s, records, partition), *others = sorted(partitions, reverse=True)
        rest = sum(other[0] for other in others)
        if others and records >= _LEAST_HOT_RECORDS and per_s >= _HOT_RATIO * rest / len(others):
            hot = HotPartition(
                topic=topic,
                partition=partition,
                partitions=len(partitions),
                share=per_s / (per_s + rest),
                records_per_s=per_s,
                others_per_s=rest / len(others),
            )
            yield from _judged(app, hot)


def _judged(app: obsdk.Application, hot: HotPartition) -> Iterator[HotPartition]:
    readers = app.sql(_READERS, hot.topic, _KEEPS_UP_S, _SHORTEST_NS) if app.has("stream_load") else []
    troubled = {cause.operator.id for cause in app.causes if cause.operator and cause.kind in ("lag", "skew")}
    hot = replace(hot, groups=tuple(group for group, keeps_up in readers if group in troubled or not keeps_up))
    if readers and not hot.groups:
        app.notes.append(f"{hot.words(app).evidence}. Its consumers keep up.")
    elif skew := next(filter(hot.covers, app.causes), None):  # It has the price of spreading the records.
        yield replace(
            hot,
            span_id=skew.span_id,
            operator=skew.operator,
            edits=skew.edits,
            throughput=skew.throughput,
            at_most_s=skew.at_most_s,
        )
    else:
        yield hot
