"""The log of a group's member: a consumer under any protocol, or a Connect worker."""

import re
from typing import NamedTuple

from obsdk_kafka.read.groups import Cause, Group, Groups, Member, Ownership, Partition, Rebalance
from obsdk_kafka.read.wording import Line, Wording

_CONTEXT = re.compile(
    r"\[(?P<kind>Consumer|Worker) (?:instanceId=.{0,300}?, )?clientId=(?P<client>.{0,500}?), "
    r"groupId=(?P<group>.{0,500}?)\] "
)
_PARTITION = re.compile(r"(?<![\w.-])([\w.-]+)-([0-9]{1,9})(?![\w.-])")
_SETTING = re.compile(
    r"^\s+(client\.id|group\.id|group\.protocol|max\.poll\.\S+|session\.timeout\.ms) = (.*?)\r?$", re.MULTILINE
)
_GENERATION = r"Generation\{generationId=(?P<generation>[0-9]{1,10}), memberId='(?P<member_id>.*?)'"

WORDING: "Wording[Members]" = Wording(
    "rebalances",
    "AbstractCoordinator ConsumerCoordinator WorkerCoordinator ConsumerRebalanceListenerInvoker "
    "ConsumerMembershipManager MembershipManagerImpl StreamsMembershipManager "
    "ConsumerHeartbeatRequestManager HeartbeatRequestManager StreamsGroupHeartbeatRequestManager",
    r"""
    Discovered group coordinator|Group coordinator .* is unavailable or invalid|Requesting disconnect from last
    Finished assignment for group|Notifying assignor|Updating assignment with|Skipped assignment for
    Found no committed offset|Setting offset for partition|The following (not-)?subscribed topics
    (Sync|Join)Group failed: (The group began|Coordinator|.*Need to re-join|.*Marking coordinator)
    JoinGroup failed due to non-fatal|Rebalance (started|failed)|FindCoordinator request hit
    Attempt to heartbeat (failed since|with )|Resetting (generation|the last seen)|Generation data was cleared
    Failing OffsetCommit|(As|S)ynchronous auto-commit|Offset ?[cC]ommit (failed|cannot)|Auto-commit
    Giving away all assigned|The pause flag in partitions|Close timed out with|Client requested disconnect
    Member \S+ (received heartbeat interval|will join the group|is triggering callbacks|completed callback)
    Reconciling assignment|Interrupting reconciliation|Revoking previously assigned|Assigned tasks with
    Assigning active tasks|Received Streams group configuration|Membership is in the following statuses
    \w+HeartbeatRequest failed (for member \S+ because (epoch|member)|because the group coordinator|because the coord)
    The following partitions still have unstable|Member \S+ with epoch \S+ (got fenced but|was leaving the group)
    Catching up to assignment|Current config state offset|Broker coordinator was unreachable
    """,
)


def lists_settings(line: Line) -> bool:
    return line.record.event == "kafka.client" or line.message.startswith("ConsumerConfig values")


def _settings(line: Line) -> dict[str, str] | None:
    """The few settings that matter, from the list that a group's new consumer logs or gives its reporter."""
    if not lists_settings(line):
        return None
    given = line.record.data if line.record.event else dict(_SETTING.findall(line.message))
    settings = {name: str(value) for name, value in given.items()} if isinstance(given, dict) else {}
    return settings if settings.get("group.id", "null") != "null" and "client.id" in settings else None


class Speaker(NamedTuple):
    client_id: str
    group_id: str
    partitions: list[Partition]
    """Those that it is being given, or is giving up."""
    is_worker: bool = False


def speaker_of(line: Line) -> Speaker | None:
    """The member of a group that logged this line."""
    if settings := _settings(line):
        return Speaker(settings["client.id"], settings["group.id"], [])
    if (context := _CONTEXT.match(line.message)) and context["group"] != "null":
        listed = line.message.partition("assigned partitions")[2]
        return Speaker(context["client"], context["group"], _partitions(listed), context["kind"] == "Worker")
    return None


class Members:
    def __init__(self, groups: Groups) -> None:
        self._groups = groups
        # Those of the line being read.
        self._group = Group("")
        self._member = Member("", "")

    def read(self, line: Line) -> bool:
        if not (context := _CONTEXT.match(line.message)):
            return False
        if context["group"] == "null":
            return True
        self._group = self._groups.seen(context["group"], line.time_ns)
        self._member = self._group.member(line.process_id, context["client"])
        if context["kind"] == "Worker":
            self._group.role, self._group.protocol = "workers", "classic"
        return WORDING.read(self, line, line.message[context.end() :])

    def configure(self, line: Line) -> None:
        if settings := _settings(line):
            group = self._groups.seen(settings["group.id"], line.time_ns)
            member = group.member(line.process_id, settings["client.id"])
            member.settings |= settings
            # An earlier consumer of this name may have died without a word.
            member.rebalancing_since, member.overrun, member.owned = None, None, {}

    @WORDING.on(r"\(Re-\)joining group")
    def _joining(self, line: Line) -> None:
        self._member.protocol = self._group.protocol = "classic"
        self._begin(line.time_ns)

    @WORDING.on(r"Request joining group due to: (?P<reason>.*)")
    def _asked_to_join(self, line: Line, reason: str) -> None:
        if re.match("encountered (UNKNOWN_MEMBER_ID|ILLEGAL_GENERATION)", reason) and self._member.owned:
            self._cause(line, "dropped")
        elif reason.startswith("cached metadata has changed"):
            self._cause(line, "metadata")

    @WORDING.on(f"Successfully joined group with generation {_GENERATION}")
    def _joined(self, line: Line, generation: str, member_id: str) -> None:
        # In a log that begins mid-run, a member's first id is not new: only a new consumer logs its settings.
        is_new = self._member.member_id != member_id and (self._member.member_id or self._member.settings)
        self._identify(member_id)
        if is_new:
            self._cause(line, "joined")

    @WORDING.on(f"Successfully synced group in generation {_GENERATION}")
    def _synced(self, line: Line, generation: str, member_id: str) -> None:
        self._identify(member_id)
        self._end(line.time_ns, int(generation))

    @WORDING.on(r"Member (?P<member_id>.*?) sending LeaveGroup request to coordinator .* due to (?P<reason>.*)")
    def _leaving(self, line: Line, member_id: str, reason: str) -> None:
        self._identify(member_id)
        self._member.rebalancing_since = None
        if "poll timeout" not in reason:
            self._cause(line, "left")
        elif self._member.overrun:
            self._member.overrun.member_id = member_id
        else:
            self._overran(line)

    @WORDING.on(r"(?:[cC]onsumer|worker) poll timeout has expired")
    def _overran(self, line: Line) -> None:
        """Kafka warns once of each, and at level WARN logs no return between them."""
        self._member.overrun = self._cause(line, "poll_timeout")
        # The member logs the loss only at its next poll, long after the group has moved on.
        self._member.release(list(self._member.owned), line, lost=True)

    @WORDING.on(r"Time between subsequent calls to poll.*? approximately by (?P<millis>[0-9]{1,12}) ms")
    def _polled_late(self, line: Line, millis: str) -> None:
        self._measure_overrun(int(millis) * 1_000_000)

    @WORDING.on(r".{0,200}?(?:group.instance.id|instance id) .{0,200}?fenced", r"Caught fenced group\.instance\.id")
    def _fenced_by_twin(self, line: Line) -> None:
        self._cause(line, "duplicate_instance")

    @WORDING.on(r"Member (?P<member_id>\S*) with epoch -?\d+ transitioned from (?P<old>\w+) to (?P<new>\w+)")
    def _changed_state(self, line: Line, member_id: str, old: str, new: str) -> None:
        self._member.protocol = self._group.protocol = "streams" if line.logger.startswith("Streams") else "consumer"
        self._identify(member_id)
        if new == "JOINING" and old != "FENCED":
            self._cause(line, "joined")
        elif new == "FENCED" and self._member.owned:
            self._cause(line, "dropped")
        elif new == "UNSUBSCRIBED" and old == "LEAVING":
            self._cause(line, "left")
        if new in ("JOINING", "RECONCILING"):
            self._begin(line.time_ns)
        elif new == "STABLE":
            self._end(line.time_ns, None)
        elif new in ("STALE", "UNSUBSCRIBED"):
            self._member.rebalancing_since = None

    @WORDING.on(r"Adding newly assigned partitions:(?P<listed>.*)")
    def _assigned(self, line: Line, listed: str) -> None:
        for partition in _partitions(listed):
            if partition not in self._member.owned:
                self._own(line, partition, line.time_ns)

    @WORDING.on(r"(?P<verb>Revoke|Lost) previously assigned partitions(?P<listed>.*)")
    def _released(self, line: Line, verb: str, listed: str) -> None:
        member, partitions = self._member, _partitions(listed)
        if member.overrun:
            self._measure_overrun(line.time_ns - member.overrun.time_ns)
            return
        for partition in partitions:
            if partition not in member.owned:
                self._own(line, partition, None)
        member.release(partitions, line, lost=verb == "Lost")

    def _own(self, line: Line, partition: Partition, start_ns: int | None) -> None:
        self._member.owned[partition] = Ownership(self._member, partition, line, start_ns)
        self._group.ownerships.append(self._member.owned[partition])

    def _identify(self, member_id: str) -> None:
        if member_id:
            self._member.member_id = member_id
            self._group.by_member_id[member_id] = self._member

    def _cause(self, line: Line, reason: str) -> Cause:
        cause = Cause(line.time_ns, reason, self._member.member_id, by_coordinator=False, member=self._member)
        self._group.causes.append(cause)
        return cause

    def _measure_overrun(self, excess_ns: int) -> None:
        allowed_ms = self._member.setting("max.poll.interval.ms")
        if self._member.overrun and allowed_ms is not None:
            self._member.overrun.poll_gap_ns = allowed_ms * 1_000_000 + excess_ns

    def _begin(self, time_ns: int) -> None:
        self._member.overrun = None
        if self._member.rebalancing_since is None:
            self._member.rebalancing_since = time_ns

    def _end(self, time_ns: int, generation: int | None) -> None:
        if self._member.rebalancing_since is not None:
            self._group.witnessed.append(Rebalance(self._member.rebalancing_since, time_ns, generation))
        self._member.rebalancing_since = None


def _partitions(listed: str) -> list[Partition]:
    return [(topic, int(number)) for topic, number in _PARTITION.findall(listed)]
