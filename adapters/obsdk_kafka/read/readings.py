"""What a capture samples of consumers and of a broker's partitions, decoded as it comes, whether stored or followed."""

from dataclasses import dataclass, field
from typing import Annotated

import msgspec

import obsdk
from obsdk_kafka.read import members
from obsdk_kafka.read.busy import Busy, Idle
from obsdk_kafka.read.ends import Ends
from obsdk_kafka.read.groups import Partition
from obsdk_kafka.read.positions import GroupPositions, Position
from obsdk_kafka.read.progress import PATIENCE_NS, SECOND
from obsdk_kafka.read.wording import Count, Event, Line

_Number = Annotated[int, msgspec.Meta(ge=0, lt=2**31)]
_Positions = Event[tuple[str, str, _Number, Count, Count]]
_LogEnds = Event[tuple[str, _Number, Count, Count]]
_END_COLUMNS = ("process_id", "time_ns", "topic", "partition", "start_offset", "end_offset")
_ONE_READING_NS = SECOND // 2
"""Readings are at least a second apart, but for the last."""
_ALL_HEARD_NS = 6 * SECOND
"""By then a group's other processes, which are read every 5 s, have been read too."""
_MOST_NAMES = 10_000


@dataclass
class _Reading:
    time_ns: int
    process_id: str
    process: "_Process"
    """Asked only later, as a client's group may first be named after its first readings."""
    waits: dict[str, int | None]
    positions: dict[tuple[str, str, int], Position] = field(default_factory=dict)
    """By client, topic and partition."""


@dataclass
class _Process:
    busy: Busy
    group_of: dict[str, str] = field(default_factory=dict)
    waits: dict[str, int | None] = field(default_factory=dict)
    latest: _Reading | None = None
    workers_group: str | None = None
    """A Connect worker gives this id to the readers of its own topics too, which are no members of it."""


class Readings:
    """Those of one run. `analyze` settles them once, at the end, and `watch` as time passes."""

    def __init__(self, *, watching: bool) -> None:
        self._watching = watching
        self._processes: dict[obsdk.ProcessLog, _Process] = {}
        self._spellings: dict[str, str] = {}
        self._ends = Ends()
        self._unsettled: list[_Reading] = []
        self._groups: dict[str, GroupPositions] = {}

    def read(self, app: obsdk.Application, line: Line) -> None:
        log, record = line.log, line.record
        process = self._processes.get(log) or self._processes.setdefault(log, _Process(Busy(log)))
        if record.event == "kafka.idle" and (idle := log.decode(record, Idle)):
            process.waits = dict(idle.consumers)
            if self._watching:
                process.busy.read(app, idle, process.group_of, line.time_ns)
        elif record.event == "kafka.positions" and (event := log.decode(record, _Positions)):
            self._join(process, line, {row[:3]: row[3:] for row in event.rows})
        elif record.event == "kafka.log_ends" and (ends := log.decode(record, _LogEnds)):
            app.extend("kafka_log_end", _END_COLUMNS, [(line.process_id, line.time_ns, *row) for row in ends.rows])
            self._ends.add(line.process_id, line.time_ns, ends.rows)
        elif (speaker := members.speaker_of(line)) and speaker.is_worker:
            process.workers_group = speaker.group_id
        elif speaker:
            process.group_of.pop(speaker.client_id, None)
            process.group_of[speaker.client_id] = speaker.group_id
            self._spell([topic for topic, _ in speaker.partitions])

    def close(self, log: obsdk.ProcessLog) -> None:
        self._processes.pop(log, None)

    def _join(self, process: _Process, line: Line, positions: dict[tuple[str, str, int], Position]) -> None:
        """A reading of many partitions takes several events."""
        reading = process.latest
        if not reading or line.time_ns - reading.time_ns > _ONE_READING_NS or positions.keys() & reading.positions:
            reading = process.latest = _Reading(line.time_ns, line.process_id, process, process.waits)
            self._unsettled.append(reading)
        reading.positions.update(positions)
        self._spell([topic for _, topic, _ in positions])

    def _spell(self, topics: list[str]) -> None:
        """Metrics turn a topic's dots into underscores. Kafka 4 gives both spellings, and Kafka 3 only that one."""
        self._spellings |= {topic.replace(".", "_"): topic for topic in topics if "." in topic}

    @property
    def are_settled(self) -> bool:
        return not self._unsettled and not any(group.unmeasured for group in self._groups.values())

    def settle(self, app: obsdk.Application, now: int) -> None:
        """Add the lags and rates that nothing later than `now` will change."""
        # A position is judged by the broker's readings on both sides of it.
        brokers = [time_ns - _ONE_READING_NS for time_ns in self._ends.read_ns.values() if now - time_ns < PATIENCE_NS]
        due_ns = min([now - _ALL_HEARD_NS, *brokers])
        due = sorted((each for each in self._unsettled if each.time_ns <= due_ns), key=lambda each: each.time_ns)
        self._unsettled = [each for each in self._unsettled if each.time_ns > due_ns]
        for reading in due:
            held: dict[str, dict[Partition, Position]] = {}
            for (client, topic, number), position in reading.positions.items():
                held.setdefault(client, {})[self._spellings.get(topic, topic), number] = position
            for client, positions in held.items():
                if (name := reading.process.group_of.get(client)) and name != reading.process.workers_group:
                    group = self._groups.get(name) or self._groups.setdefault(name, GroupPositions(name, self._ends))
                    group.add(app, (reading.process_id, client), reading.time_ns, reading.waits.get(client), positions)
        for name in sorted(self._groups):
            self._groups[name].measure(app, now)

    def forget(self, now: int) -> None:
        """Let go of what has long been silent, so that memory does not grow with a watch's length."""
        self._ends.forget(now)
        self._groups = {name: group for name, group in self._groups.items() if group.forget(now)}
        for topic in list(self._spellings)[:-_MOST_NAMES]:
            del self._spellings[topic]
        for process in self._processes.values():
            for client in [client for client in process.group_of if client not in process.waits][:-_MOST_NAMES]:
                del process.group_of[client]
