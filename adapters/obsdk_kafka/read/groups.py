"""What members and coordinators said of each group, before it is pieced together."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field

from obsdk_kafka.read.wording import Line

Partition = tuple[str, int]

_UUID_SUFFIX = re.compile(r"-[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$")
_CLIENT_IDS = {"streams": r"-StreamThread-\d", "connector": r"^connector-consumer-", "workers": r"^connect-(\S+:)?\d+$"}


def without_uuid(name: str) -> str:
    """Kafka makes a classic member's id, and a Streams client's, by adding a UUID to the name that users know."""
    return _UUID_SUFFIX.sub("", name)


def role_of(client_ids: Collection[str]) -> str | None:
    """What a group is, if its members have the client ids that Streams or Connect gives them."""
    return next((role for role, mark in _CLIENT_IDS.items() if any(re.search(mark, id) for id in client_ids)), None)


@dataclass
class Ownership:
    member: "Member"
    partition: Partition
    first: Line
    """The first line that told of it."""
    start_ns: int | None
    end_ns: int | None = None
    lost: bool = False
    last: Line | None = None


@dataclass(eq=False)
class Cause:
    time_ns: int
    reason: str
    member_id: str | None
    by_coordinator: bool
    member: "Member | None" = None
    detail: str | None = None
    poll_gap_ns: int | None = None

    @property
    def who(self) -> str | None:
        return self.member.client_id if self.member else self.member_id and without_uuid(self.member_id)


@dataclass
class Rebalance:
    start_ns: int
    end_ns: int | None = None
    generation: int | None = None
    """Of the classic protocol. The others' members change epoch each in its own time."""


@dataclass(eq=False)
class Member:
    client_id: str
    process_id: str
    settings: dict[str, str] = field(default_factory=dict)
    protocol: str | None = None
    member_id: str | None = None
    owned: dict[Partition, Ownership] = field(default_factory=dict)
    rebalancing_since: int | None = None
    overrun: Cause | None = None
    """The poll timeout that it has not yet returned from."""

    def setting(self, name: str) -> int | None:
        value = self.settings.get(name, "")
        return int(value) if re.fullmatch(r"[0-9]{1,10}", value) else None

    def release(self, partitions: list[Partition], line: Line, *, lost: bool) -> None:
        for partition in partitions:
            if ownership := self.owned.pop(partition, None):
                ownership.end_ns, ownership.lost, ownership.last = line.time_ns, lost, line


@dataclass
class Group:
    id: str
    role: str = "group"
    """Or `streams`, `connector` or `workers`."""
    name: str = ""
    protocol: str | None = None
    """The last that a member or the coordinator showed."""
    first_ns: int | None = None
    members: dict[tuple[str, str], Member] = field(default_factory=dict)
    by_member_id: dict[str, Member] = field(default_factory=dict)
    ownerships: list[Ownership] = field(default_factory=list)
    causes: list[Cause] = field(default_factory=list)
    coordinated: list[Rebalance] = field(default_factory=list)
    """Rebalances as the coordinator logged them."""
    witnessed: list[Rebalance] = field(default_factory=list)
    """Each member's part in them."""

    @property
    def span_id(self) -> str:
        return job_id(self.id)

    @property
    def unsettled(self) -> Rebalance | None:
        """The rebalance that its coordinator has begun and not ended."""
        return self.coordinated[-1] if self.coordinated and self.coordinated[-1].end_ns is None else None

    def member(self, process_id: str, client_id: str) -> Member:
        """Default client ids repeat from one process to the next."""
        if (process_id, client_id) not in self.members:
            self.members[process_id, client_id] = Member(client_id, process_id)
        return self.members[process_id, client_id]


class Groups(dict[str, Group]):
    def seen(self, id: str, time_ns: int) -> Group:
        if id not in self:
            self[id] = Group(id, name=id, first_ns=time_ns)
        return self[id]


def job_id(group_id: str) -> str:
    return f"job:{group_id}"
