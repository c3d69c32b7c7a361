"""A broker's request times: from the capture's readings, or from its request log."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Annotated

import msgspec

import obsdk
from obsdk_kafka.read.tables import PHASES, REQUEST
from obsdk_kafka.read.wording import Count, Event

Millis = Annotated[float, msgspec.Meta(ge=0, lt=1e12)]
_Requests = Event[tuple[str, Count, tuple[Millis, Millis, Millis, Millis, Millis, Millis]]]
_REQUEST_COLUMNS = [column.name for column in REQUEST.columns]

_LOGGED_TIMES = ("requestQueue", "local", "remote", "responseQueue", "send", "throttle")
_LOGGED_TIME = re.compile(r'"(\w+)TimeMs":([0-9]{1,9}(?:\.[0-9]+)?(?:E-[0-9]+)?)[,}]')
_LOGGED_NAME = re.compile(r'"requestApiKeyName":"(\w+)"')
_FOLLOWER = re.compile(r'"replicaId":[0-9]')


def add_captured(app: obsdk.Application, log: obsdk.ProcessLog, process_id: str) -> None:
    totals: dict[str, Sequence[float]] = defaultdict(lambda: (0,) * (1 + len(PHASES)))
    previous_ns = None
    for record in log.records if "kafka.requests" in log.event_names else ():
        if record.event == "kafka.requests" and (requests := log.decode(record, _Requests)):
            # The figures are totals since the broker's start, and Fetch is the sum of FetchConsumer and FetchFollower.
            for request, count, phases in (row for row in requests.rows if row[0] != "Fetch"):
                before, totals[request] = totals[request], tuple(map(max, (count, *phases), totals[request]))
                more, *millis = (new - old for new, old in zip(totals[request], before, strict=True))
                row = process_id, request, previous_ns, record.time_ns, int(more), *(round(ms * 1e6) for ms in millis)
                app.extend(REQUEST.name, _REQUEST_COLUMNS, [row] if more else [])
            previous_ns = record.time_ns


def add_logged(app: obsdk.Application, log: obsdk.ProcessLog, process_id: str) -> None:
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
