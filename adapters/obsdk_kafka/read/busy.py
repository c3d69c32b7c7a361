"""How busy each consumer and each broker's request handlers are, for `watch`."""

from dataclasses import dataclass

import msgspec

import obsdk
from obsdk_kafka.read.wording import Count

_BROKERS = "request handlers"
# Their poll-idle-ratio-avg is no stand-in: a mean over polls hides the one long pause among many short ones.
_UNKNOWN = "how busy {} is cannot be known, as only the classic group protocol counts a consumer's time spent waiting"


class Idle(msgspec.Struct):
    """The event `kafka.idle`. A consumer has its client id and, where Kafka counts it, its total wait."""

    consumers: list[tuple[str, Count | None]]
    handlers: Count | None = None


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


class Busy:
    def __init__(self, log: obsdk.ProcessLog) -> None:
        self._log = log
        self._waiters: dict[str, _Waiter] = {}
        self._read_ns: int | None = None

    def read(self, app: obsdk.Application, idle: Idle, group_of: dict[str, str], now: int) -> None:
        since, self._read_ns = self._read_ns or now, now
        # A consumer with no group, such as Streams' restorer, is not polled steadily.
        rows = [(client, group_of[client], waited) for client, waited in idle.consumers if client in group_of]
        rows += [] if idle.handlers is None else [("broker", _BROKERS, idle.handlers)]
        if unknown := sorted({group for _, group, waited in rows if waited is None}):
            app.add_gap("busy_time_unknown", _UNKNOWN.format(obsdk.listed(unknown)))
        earlier, self._waiters = self._waiters, {}
        activities = []
        for name, operator, waited_ns in rows:
            if waited_ns is not None:
                waiter = self._waiters[name] = earlier.get(name) or _Waiter(waited_ns)
                if name in earlier and now > since and (busy := waiter.busy(waited_ns, now - since)) is not None:
                    worker = f"{name}@{self._log.host}:{self._log.pid}"
                    activities.append(obsdk.Activity("processing", worker, since, now, operator, share=busy))
        obsdk.Update(application=app.id, activities=activities).add_to(app)
