"""From the logs of brokers, clients and workers to one application."""

import heapq
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import obsdk
from obsdk_kafka.read import clocks, connect, coordinator, members, requests, streams
from obsdk_kafka.read.groups import Group, Groups, role_of
from obsdk_kafka.read.progress import SECOND
from obsdk_kafka.read.readings import Readings
from obsdk_kafka.read.rebalances import add_rebalances
from obsdk_kafka.read.tables import TABLES
from obsdk_kafka.read.tasks import Tasks
from obsdk_kafka.read.wording import Line, Tally, Wording, short_logger

_VERSION = re.compile(r"Kafka version ?: (\S{1,40})")
_BROKER = re.compile(r"\[(?:KafkaRaftServer nodeId=|KafkaServer id=|GroupCoordinator (?:id=)?)([0-9]{1,10})")
_CONNECT_LOGGER = re.compile(r"\bconnect\.runtime\.|\.k\w*\.c\w*\.r(un|untime)?\.")
_QUARTER_HOUR = 900
_END_OF_TIME = 2**63

_LAG_MEASURES = """
insert into measure (subject_id, name, start_ns, end_ns, value, unit)
select coalesce(o.span_id, 'job:' || l.group_id), 'lag', time_ns, time_ns, sum(lag), 'count'
from kafka_lag l asof left join kafka_ownership o
    on o.group_id = l.group_id and o.topic = l.topic and o.partition = l.partition and o.start_ns <= l.time_ns
group by all having count(lag) = count(*)
"""


class Logs(obsdk.LogReader):
    """Every line goes to `Readings`. `watch` keeps only those, and takes all its processes for one application."""

    def __init__(self, loader: obsdk.Loader) -> None:
        super().__init__(loader)
        self._readings = Readings(watching=True)
        self._id, self._settled_ns = "", 0

    def feed(self, log: obsdk.ProcessLog, records: Sequence[obsdk.LogRecord]) -> None:
        self._id = self._id or log.run_id or log.id
        app = self.loader.application("kafka", self._id)
        for record in records:
            self._readings.read(app, Line.of(record, log, log.id))
        if any(record.event == "kafka.positions" for record in records):
            obsdk.Update(application=app.id).add_to(app)  # So that it lives while this process does.

    def advance(self, time_ns: int) -> None:
        if time_ns >= self._settled_ns + SECOND:
            self._settled_ns = time_ns
            if not self._readings.are_settled:
                self._readings.settle(self.loader.application("kafka", self._id), time_ns)
            self._readings.forget(time_ns)

    def close(self, log: obsdk.ProcessLog) -> None:
        self._readings.close(log)

    def read(self, logs: Sequence[obsdk.ProcessLog]) -> None:
        for run in _runs([log for log in logs if log.records]):
            _Run(self.loader.application("kafka", run[0].run_id or run[0].id)).read(run)


def _runs(logs: list[obsdk.ProcessLog]) -> list[list[obsdk.ProcessLog]]:
    """Captures that overlap are one run. A text log, whose time zone may be unknown, joins the nearest."""
    runs: list[list[obsdk.ProcessLog]] = []
    reached = 0
    for log in sorted((log for log in logs if log.kind != "text"), key=_first_ns):
        if not runs or (_first_ns(log) > reached and (log.run_id is None or log.run_id != runs[-1][-1].run_id)):
            runs.append([])
        runs[-1].append(log)
        reached = max(reached, _last_ns(log))
    for log in (log for log in logs if log.kind == "text"):
        if runs:
            min(runs, key=lambda run: abs(_first_ns(run[0]) - _first_ns(log))).append(log)
        else:
            runs.append([log])
    return runs


def _first_ns(log: obsdk.ProcessLog) -> int:
    return log.records[0].time_ns


def _last_ns(log: obsdk.ProcessLog) -> int:
    return max(log.last_ns or 0, log.records[-1].time_ns)


def _without_copies(logs: list[obsdk.ProcessLog]) -> list[obsdk.ProcessLog]:
    """Leave out the text of a process that was also captured. Time zones differ by whole quarter hours."""
    captures = [log for log in logs if log.kind != "text"]
    if len(captures) in (0, len(logs)):
        return logs

    def mark(line: Line) -> int:
        return hash((line.logger, line.message.strip(), line.time_ns // 10**9 % _QUARTER_HOUR))

    loggers = {short_logger(logger) for log in captures for logger in log.loggers} - {""}
    captured = {mark(line) for log in captures for line in _lines(log, "") if line.logger}
    has_requests = any("kafka.requests" in log.event_names for log in captures)

    def is_copy(log: obsdk.ProcessLog) -> bool:
        if has_requests and all(map(requests.is_request, log.loggers)):
            return True
        found = Counter(mark(line) in captured for line in _lines(log, "") if line.logger in loggers)
        return found[True] > 0.7 * found.total()

    return [log for log in logs if log.kind != "text" or not is_copy(log)]


class _Run:
    def __init__(self, app: obsdk.Application) -> None:
        self._app = app
        self._groups = Groups()
        self._readings = Readings(watching=False)
        self._tasks = Tasks(app)
        self._members = members.Members(self._groups)
        self._streams = streams.Streams(app, self._groups, self._tasks)
        self._tallies: dict[str, Tally] = defaultdict(Tally)
        self._has_info: dict[str, bool] = {}
        """For each process that logged a statement about a group or a task."""
        self._readers: list[tuple[Wording[Any], Callable[[Line], bool]]] = [
            (members.WORDING, self._members.read),
            (streams.WORDING, self._streams.read),
            (connect.WORDING, connect.Connect(app, self._groups, self._tasks).read),
            (coordinator.WORDING, coordinator.Coordinator(self._groups).read),
        ]

    def read(self, all_logs: list[obsdk.ProcessLog]) -> None:
        app, logs = self._app, _without_copies(all_logs)
        clocks.align(logs)
        for table in TABLES:
            app.create(table)
        for log in all_logs:
            log.attach(app, None, **_describe(log))
        # In order of time, because a group's coordinator moves from one broker to another.
        for line in heapq.merge(*(_lines(log, log.attach(app)) for log in logs), key=lambda line: line.time_ns):
            self._readings.read(app, line)
            self._read(line)
        self._streams.finish()
        for group in self._groups.values():
            add_rebalances(app, group)
            self._add_group(group)
        self._tasks.finish()
        for log in logs:
            requests.add_captured(app, log, log.attach(app))
            requests.add_logged(app, log, log.attach(app))
        self._readings.settle(app, _END_OF_TIME)
        if app.has("kafka_lag"):
            app.sql(_LAG_MEASURES)
        self._conclude(logs)

    def _read(self, line: Line) -> None:
        if members.lists_settings(line):
            self._members.configure(line)
        elif version := _VERSION.match(line.message):
            self._app.version = self._app.version or version[1]
        elif line.record.event is None and not self._read_statement(line):
            self._app.ignored_events[line.logger or "no logger"] += 1
        elif line.record.event is None and not requests.is_request(line.record.logger):
            self._has_info[line.process_id] = self._has_info.get(line.process_id) or not line.is_warning

    def _read_statement(self, line: Line) -> bool:
        if not line.logger:
            return any(read(line) for _, read in self._readers)
        for wording, read in self._readers:
            if line.logger in wording.loggers and line.record.level not in ("DEBUG", "TRACE"):
                self._tallies[wording.subject].count(self._app, line, read(line))
                return True
        return line.logger == "logger" and requests.is_request(line.record.logger)

    def _add_group(self, group: Group) -> None:
        app = self._app
        # Where only a broker or a consumer logged, the client ids tell the role.
        role = role_of({cause.who or "" for cause in group.causes}) if group.role == "group" else None
        facts = {"kafka.group": group.id, "kafka.role": role or group.role, "kafka.protocol": group.protocol}
        facts["kafka.coordinator"] = "seen" if group.coordinated else None
        job = {"kind": "job", "key": group.id, "name": group.name, "start_ns": group.first_ns, "attributes": facts}
        app.add("span", id=group.span_id, parent_id=app.ROOT, **job)
        for member in group.members.values():
            limits = ("max.poll.interval.ms", "max.poll.records", "session.timeout.ms")
            settings = {name.replace(".", "_"): member.setting(name) for name in limits}
            if member.protocol:
                who = {"member": member.client_id, "process_id": member.process_id, "protocol": member.protocol}
                app.add("kafka_member", group_id=group.id, **who, **settings)
        for held in group.ownerships:
            span_id = self._tasks.add_ownership(group.id, held) if group.role == "group" else group.span_id
            who = {"group_id": group.id, "member": held.member.client_id, "topic": held.partition[0]}
            when = {"start_ns": held.start_ns, "end_ns": held.end_ns, "lost": held.lost}
            app.add("kafka_ownership", span_id=span_id, partition=held.partition[1], **who, **when)

    def _conclude(self, logs: list[obsdk.ProcessLog]) -> None:
        app = self._app
        names = sorted(group.name for group in self._groups.values())
        app.name = ", ".join(names) if 0 < len(names) <= 3 else f"{len(names)} groups" if names else "kafka"
        app.streaming = True
        app.start_ns, app.end_ns = min(map(_first_ns, logs)), max(map(_last_ns, logs))
        app.ended = all(log.ended for log in logs)
        # The findings add to `checked` only subjects that are listed here.
        understood = [subject for subject, tally in self._tallies.items() if tally.trusted]
        doubted = [subject for subject in self._tallies if subject not in understood]
        subjects = {"kafka.understood": ", ".join(understood), "kafka.doubted": ", ".join(doubted)}
        app.add("span", id=app.ROOT, attributes=subjects)
        only_warned = (log for log in logs if log.kind == "text" and self._has_info.get(log.attach(app)) is False)
        for log in only_warned:
            if not any(map(_is_kafkas_info, log.records)):
                message = "it has only Kafka's warnings and errors, so it shows no rebalance, restore or what one cost"
                log.add_gap("no_info_lines", message, "log org.apache.kafka at level INFO, or capture with `obsdk run`")
        if not (self._has_info or any(map(app.has, ("kafka_rebalance", "kafka_request", "kafka_lag")))):
            lines = sum(app.ignored_events.values())
            remedy = "give the INFO log of a consumer, Streams, Connect or the group's coordinating broker"
            app.add_gap("unmatched_lines", "no line about a group, a task or a request was matched", remedy, lines or 1)


def _is_kafkas_info(record: obsdk.LogRecord) -> bool:
    return record.level == "INFO" and record.logger.startswith(("org.apache.kafka.", "o.a.k.", "kafka."))


def _lines(log: obsdk.ProcessLog, process_id: str) -> Iterator[Line]:
    return (Line.of(record, log, process_id) for record in log.records)


def _describe(log: obsdk.ProcessLog) -> dict[str, object]:
    life = {"start_ns": log.start_ns, "end_ns": log.last_ns if log.ended else None}
    if any(map(_CONNECT_LOGGER.search, log.loggers)):
        return {"role": "connect", "name": "Connect worker", **life}
    if broker := next(filter(None, (_BROKER.match(record.message) for record in log.records)), None):
        return {"role": "broker", "name": f"broker {broker[1]}", **life}
    serves = "kafka.requests" in log.event_names or any(map(requests.is_request, log.loggers))
    return {"role": "broker" if serves else "client", "name": log.main or log.source.rpartition("/")[2], **life}
