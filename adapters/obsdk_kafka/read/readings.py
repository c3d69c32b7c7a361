"""Lag, offsets and request times: from the capture's readings, or from a broker's request log."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import Annotated, Generic, NamedTuple, TypeVar

import msgspec

import obsdk
from obsdk_kafka.read.busy import Idle
from obsdk_kafka.read.groups import Groups
from obsdk_kafka.read.tables import PHASES, REQUEST
from obsdk_kafka.read.wording import Count

Row = TypeVar("Row")
Millis = Annotated[float, msgspec.Meta(ge=0, lt=1e12)]
Number = Annotated[int, msgspec.Meta(ge=0, lt=2**31)]


class _Event(msgspec.Struct, Generic[Row]):
    rows: list[Row]


_Positions = _Event[tuple[str, str, Number, Count, Count]]
_LogEnds = _Event[tuple[str, Number, Count, Count]]
_Requests = _Event[tuple[str, Count, tuple[Millis, Millis, Millis, Millis, Millis, Millis]]]
_END_COLUMNS = ("process_id", "time_ns", "topic", "partition", "start_offset", "end_offset")
_PLACE_COLUMNS = ("member", "topic", "partition", "position", "reported_lag")
_POSITION_COLUMNS = ("group_id", "process_id", "time_ns", "waited_ns", *_PLACE_COLUMNS)
_REQUEST_COLUMNS = [column.name for column in REQUEST.columns]
_ONE_READING_NS = 500 * 10**6
"""Readings are at least a second apart, but for the last."""

_LOGGED_TIMES = ("requestQueue", "local", "remote", "responseQueue", "send", "throttle")
_LOGGED_TIME = re.compile(r'"(\w+)TimeMs":([0-9]{1,9}(?:\.[0-9]+)?(?:E-[0-9]+)?)[,}]')
_LOGGED_NAME = re.compile(r'"requestApiKeyName":"(\w+)"')
_FOLLOWER = re.compile(r'"replicaId":[0-9]')

# A consumer's own figure is current only just after a fetch: while it works through a buffer, it falls however much
# arrives. A broker's end offset serves once, or while it stands still, but not if the start of the partition moves.
_CURRENT_LAG = """
with broker as (
    select topic, partition, time_ns, end_offset - start_offset as size,
        coalesce(lead(start_offset) over w, start_offset) = start_offset as steady,
        lead(end_offset) over w = end_offset as idle
    from kafka_log_end window w as (partition by process_id, topic, partition order by time_ns)
), consumer as (
    select rowid as row, *, lag(time_ns, 1, time_ns - 5000000000) over w as previous_ns,
        position + reported_lag is distinct from lag(position + reported_lag) over w
            or (reported_lag = 0 and lag(reported_lag) over w = 0) as fetched
    from kafka_lag window w as (partition by group_id, topic, partition order by time_ns)
), current as (
    select row, case
        when b.steady and (b.idle or b.time_ns > c.previous_ns) then greatest(b.size - position, reported_lag)
        when fetched then reported_lag end as lag
    from consumer c asof left join broker b
        on b.topic = c.topic and b.partition = c.partition and b.time_ns <= c.time_ns
)
update kafka_lag set lag = current.lag from current where kafka_lag.rowid = current.row
"""

_LAG_MEASURES = """
insert into measure (subject_id, name, start_ns, end_ns, value, unit)
select coalesce(o.span_id, 'job:' || l.group_id), 'lag', time_ns, time_ns, sum(lag), 'count'
from kafka_lag l asof left join kafka_ownership o
    on o.group_id = l.group_id and o.topic = l.topic and o.partition = l.partition and o.start_ns <= l.time_ns
group by all having count(lag) = count(*)
"""


def add_positions(app: obsdk.Application, log: obsdk.ProcessLog, process_id: str, groups: Groups) -> None:
    """A pass of its own, as a client's group may first be named after its first readings."""
    group_of = {
        client: group.id
        for group in groups.values()
        for process, client in group.members
        if process == process_id and group.role != "workers"
    }
    spelling = _spellings(held.partition[0] for group in groups.values() for held in group.ownerships)
    for time_ns, waits, positions in _positions(log):
        spelling |= _spellings(topic for _, topic, _ in positions)
        places = {(client, spelling.get(topic, topic), n): figures for (client, topic, n), figures in positions.items()}
        rows = [
            (group_of[client], process_id, time_ns, waits.get(client), client, *partition, *figures)
            for (client, *partition), figures in places.items()
            if client in group_of
        ]
        app.extend("kafka_lag", _POSITION_COLUMNS, rows)


class _Reading(NamedTuple):
    time_ns: int
    waits: dict[str, int | None]
    positions: dict[tuple[str, str, int], tuple[int, int]]
    """By client, topic and partition: the position and the lag."""


def _positions(log: obsdk.ProcessLog) -> Iterator[_Reading]:
    """A reading of many partitions takes several events, which are joined here."""
    waits: dict[str, int | None] = {}
    reading = _Reading(0, {}, {})
    for record in log.records if "kafka.positions" in log.event_names else ():
        if record.event == "kafka.idle" and (idle := log.decode(record, Idle)):
            waits = dict(idle.consumers)
        elif record.event == "kafka.positions" and (event := log.decode(record, _Positions)):
            positions = {row[:3]: row[3:] for row in event.rows}
            if record.time_ns - reading.time_ns > _ONE_READING_NS or positions.keys() & reading.positions.keys():
                yield reading
                reading = _Reading(record.time_ns, waits, {})
            reading.positions.update(positions)
    yield reading


def add_broker_readings(app: obsdk.Application, log: obsdk.ProcessLog, process_id: str) -> None:
    totals: dict[str, Sequence[float]] = defaultdict(lambda: (0,) * (1 + len(PHASES)))
    previous_ns = None
    for record in log.records if log.event_names & {"kafka.log_ends", "kafka.requests"} else ():
        if record.event == "kafka.log_ends" and (ends := log.decode(record, _LogEnds)):
            app.extend("kafka_log_end", _END_COLUMNS, [(process_id, record.time_ns, *row) for row in ends.rows])
        elif record.event == "kafka.requests" and (requests := log.decode(record, _Requests)):
            # The figures are totals since the broker's start, and Fetch is the sum of FetchConsumer and FetchFollower.
            for request, count, phases in (row for row in requests.rows if row[0] != "Fetch"):
                before, totals[request] = totals[request], tuple(map(max, (count, *phases), totals[request]))
                more, *millis = (new - old for new, old in zip(totals[request], before, strict=True))
                row = process_id, request, previous_ns, record.time_ns, int(more), *(round(ms * 1e6) for ms in millis)
                app.extend(REQUEST.name, _REQUEST_COLUMNS, [row] if more else [])
            previous_ns = record.time_ns


def _spellings(topics: Iterable[str]) -> dict[str, str]:
    """Metrics turn a topic's dots into underscores. Kafka 4 gives both spellings, and Kafka 3 only that one."""
    return {topic.replace(".", "_"): topic for topic in topics if "." in topic}


def derive_lag(app: obsdk.Application) -> None:
    if app.has("kafka_lag"):
        app.sql(_CURRENT_LAG)
        app.sql(_LAG_MEASURES)


def add_request_log(app: obsdk.Application, log: obsdk.ProcessLog, process_id: str) -> None:
    if any(map(is_request, log.loggers)):
        app.extend(REQUEST.name, _REQUEST_COLUMNS, ((process_id, *row) for row in _requests_by_second(log)))


def _requests_by_second(log: obsdk.ProcessLog) -> Iterator[tuple[object, ...]]:
    """The sums of `kafka.request.logger`'s lines."""
    records = (record for record in log.records if is_request(record.logger))
    unmatched = 0
    for second, together in groupby(records, lambda record: record.time_ns // 10**9):
        phases_ns = defaultdict(list)
        for record in together:
            name = _LOGGED_NAME.search(record.message, 0, 2000)
            # The response, which comes before the connection, has a throttle time of its own.
            times = dict(_LOGGED_TIME.findall(record.message.rpartition('"connection":')[2]))
            if not name or not all(phase in times for phase in _LOGGED_TIMES):
                unmatched += 1
                continue
            request = name[1].title().replace("_", "")
            if request == "Fetch":
                request += "Follower" if _FOLLOWER.search(record.message) else "Consumer"
            phases_ns[request].append([round(float(times[phase]) * 1e6) for phase in _LOGGED_TIMES])
        for request, each in phases_ns.items():
            yield request, second * 10**9, (second + 1) * 10**9, len(each), *map(sum, zip(*each, strict=True))
    if unmatched:
        remedy = "obsdk knows those of Kafka 3.9 to 4.4"
        log.add_gap("unmatched_lines", "request log lines went unmatched", remedy, unmatched)


def is_request(logger: str) -> bool:
    return logger.endswith(("request.logger", "k.r.logger"))
