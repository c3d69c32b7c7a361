"""What a setting is called for each kind of group. A name that is wrong for it is ignored, or stops its start."""

from typing import NamedTuple

import obsdk
from obsdk_kafka.read.groups import job_id

# Under the newer protocols the broker sets it, and a client that sets session.timeout.ms is refused.
_SESSION = {
    "classic": ("session.timeout.ms", "group.max.session.timeout.ms"),
    "consumer": ("consumer.session.timeout.ms", "group.consumer.max.session.timeout.ms"),
    "streams": ("streams.session.timeout.ms", "group.streams.max.session.timeout.ms"),
}
_LONGEST_SESSION_MS = 1_800_000
_OF_GROUP = "in the group's configuration (kafka-configs.sh --entity-type groups)"

_FACTS = "select attributes->>'kafka.role', attributes->>'kafka.protocol' from span where id = ?"


class Settings(NamedTuple):
    role: str
    protocol: str | None
    """None where no line showed it."""

    @classmethod
    def of(cls, app: obsdk.Application, group: str) -> "Settings":
        return cls(*app.sql(_FACTS, job_id(group))[0])

    def name(self, setting: str) -> str:
        """The name of a classic consumer's setting here."""
        if self.role == "workers":
            return "rebalance.timeout.ms" if setting == "max.poll.interval.ms" else setting
        if setting == "session.timeout.ms" and self.protocol in ("consumer", "streams"):
            return _SESSION[self.protocol][0]
        return f"consumer.override.{setting}" if self.role == "connector" else setting

    def longer_session(self, now_ms: int | None) -> obsdk.Fix:
        name = self.name("session.timeout.ms")
        text = f"to outlast a pause, raise {name}"
        if self.protocol is None:
            return obsdk.Fix(f"{text} (under the consumer protocol, only the group's {_SESSION['consumer'][0]})")
        limit = f"the brokers' {_SESSION[self.protocol][1]}"
        if self.protocol != "classic":
            return obsdk.Fix(f"{text} {_OF_GROUP} to {limit}, by default 60000", {name: "60000"})
        if now_ms and 2 * now_ms <= _LONGEST_SESSION_MS:
            return obsdk.Fix(f"{text} from {now_ms} to {2 * now_ms}", {name: str(2 * now_ms)})
        return obsdk.Fix(f"{text}, up to {limit}")

    def standby(self) -> obsdk.Fix:
        name, where = ("streams.", f" {_OF_GROUP}") if self.protocol == "streams" else ("", "")
        name += "num.standby.replicas"
        return obsdk.Fix(f"run a second instance and set {name}=1{where}, so that it has the state", {name: "1"})
