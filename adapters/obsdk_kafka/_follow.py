"""Follow a growing capture, as how busy each consumer and each broker's request handlers are."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated

import msgspec

import obsdk
from obsdk_kafka._members import consumer_settings
from obsdk_kafka._wording import Line

_BROKERS = "request handlers"
_MOST_CLIENTS = 10_000
# Their poll-idle-ratio-avg is no stand-in: a mean over polls hides the one long pause among many short ones.
_UNKNOWN = "how busy {} is cannot be known, as only the classic group protocol counts a consumer's time spent waiting"

_Nanos = Annotated[int, msgspec.Meta(ge=0, lt=2**62)]


class _Idle(msgspec.Struct):
    """The event `kafka.idle`. A consumer has its client id and, where Kafka counts it, its total wait."""

    consumers: list[tuple[str, _Nanos | None]]
    handlers: _Nanos | None = None


@dataclass
class _Waiter:
    """Kafka counts a wait only once it is over, so one reading can look busier than it was, and the next idler."""

    waited_ns: int
    ahead_ns: int = 0
    """Busy time that was given out, and has turned out to be waiting."""

    def busy(self, waited_ns: int, length_ns: int) -> float | None:
        waited, self.waited_ns = waited_ns - self.waited_ns, waited_ns
        if waited < 0:  # A new consumer has taken the name.
            self.ahead_ns = 0
            return None
        busy = length_ns - waited - self.ahead_ns
        self.ahead_ns = min(max(0, -busy), length_ns)
        return max(0, busy) / length_ns


def follow(source: obsdk.LiveSource) -> Iterator[obsdk.Update] | None:
    if source.frameworks() != {"kafka"}:  # Beside another framework, that one runs the job.
        return None
    names: list[str] = []

    def reader_for(log: obsdk.ProcessLog) -> "_Process":
        names[:] = names or [log.run_id or log.id]  # The processes of one directory are one application.
        return _Process(names[0], log)

    return source.follow_capture(lambda log: reader_for(log).read)


class _Process:
    def __init__(self, application: str, log: obsdk.ProcessLog) -> None:
        self._application, self._log = application, log
        self._groups: dict[str, str] = {}
        self._waiters: dict[str, _Waiter] = {}
        self._read_ns: int | None = None

    def read(self, record: obsdk.LogRecord) -> obsdk.Update | None:
        if record.event == "kafka.idle":
            return self._reading(msgspec.json.decode(record.json, type=_Idle), record.time_ns)
        if settings := consumer_settings(Line.of(record, self._log, "")):
            self._groups.pop(settings["client.id"], None)
            self._groups[settings["client.id"]] = settings["group.id"]
            if len(self._groups) > _MOST_CLIENTS:
                del self._groups[min(self._groups, key=self._waiters.__contains__)]  # The oldest that is gone.
        return None

    def _reading(self, idle: _Idle, now: int) -> obsdk.Update:
        since, self._read_ns = self._read_ns or now, now
        # A consumer with no group, such as Streams' restorer, is not polled steadily.
        rows = [(client, self._groups[client], waited) for client, waited in idle.consumers if client in self._groups]
        rows += [] if idle.handlers is None else [("broker", _BROKERS, idle.handlers)]
        unknown = sorted({group for _, group, waited in rows if waited is None})
        earlier, self._waiters = self._waiters, {}
        activities = []
        for name, operator, waited_ns in rows:
            if waited_ns is not None:
                waiter = self._waiters[name] = earlier.get(name) or _Waiter(waited_ns)
                if name in earlier and now > since and (busy := waiter.busy(waited_ns, now - since)) is not None:
                    worker = f"{name}@{self._log.host}:{self._log.pid}"
                    activities.append(obsdk.Activity("processing", worker, since, now, operator, share=busy))
        return obsdk.Update(
            application=self._application,
            activities=activities,
            gaps=[("busy_time_unknown", 1, _UNKNOWN.format(", ".join(unknown[:3])))] if unknown else [],
            complete_ns=now if rows else None,
        )
