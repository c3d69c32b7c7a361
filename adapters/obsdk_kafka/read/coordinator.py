"""The log of a broker's group coordinator: Scala's in Kafka 3, and Java's in Kafka 4."""

import re

from obsdk_kafka.read.groups import Cause, Groups, Rebalance
from obsdk_kafka.read.wording import Line, Wording

_CONTEXT = re.compile(r"\[Group(?:Coordinator|MetadataManager) [^\]]*\]:? ")
_GROUP = r"\[Group(?:Id)? (?P<group>.{1,500}?)\](?:\[MemberId (?P<tagged>\S+)\])? "
_NUMBER = "[0-9]{1,10}"

# The reasons that the coordinator gives for a classic rebalance. Leaving has a line of its own.
_REASONS = [
    (reason, re.compile(pattern))
    for reason, pattern in (
        ("joined", r"Adding new member (.*?) with group instance"),
        ("session_timeout", r"removing member (.*?) on heartbeat expiration"),
        ("rebalance_timeout", r"Removing (?:\w*Set\(|\[)?(.*?)[)\]]? on pending sync"),
        ("", r"Removing member (.*?) on LeaveGroup|explicit `LeaveGroup`"),
        ("metadata", r"(?:Leader|Updating metadata for member) (\S+) .*client reason: cached metadata has changed"),
        ("other", r"(?:Leader|Updating metadata for (?:static )?member|Member) (\S+) "),
    )
]

WORDING: "Wording[Coordinator]" = Wording(
    "rebalances",
    "GroupCoordinator GroupMetadataManager",
    r"""
    Starting up|Startup complete|Shut(ting )?down|(Elected|Resigned) as the group coordinator
    Scheduling (un)?loading|Finished (un)?loading|(Unl|L)oad(ing|ed) (group|member|consumer)|Removed \d+ (expired )?offs
    (Dynamic|Static) [mM]ember (with|which)|Stabilized group|Group \S+ transitioned to Dead|The following groups were
    Member .* in group .* has failed, removing|Pending member .* has been removed|Generated \d+ tombstone
    \[GroupId=.*?\] (Unload|Load)|\[Group .*?\] Pending member|Pending member with memberId|Loaded classic group
    Request memberId=.* is fenced|The following offsets of the group|Creating simple consumer group
    Cannot (up|down)grade|Group \S+ (is dead|has moved away)|Received notification of
    (Not|Already) (loading|removing) offsets|BrokerId \d+ is no longer a coordinator
    \[GroupId .*?\] (Member('s new assignment| updated its| initialized the| joined with)|Computed new metadata hash)
    \[GroupId .*?\] (Configuring the topology|Valid topic configuration|Computed new subscription|Dynamic member with)
    \[GroupId .*?\] Member \S+ (updated its subscribed|new assignment state|joins the share|left the share)
    \[GroupId .*?\] Static [mM]ember (\S+ with instance id \S+ temporarily left|with instance id \S+ re-joins)
    """,
)


class Coordinator:
    def __init__(self, groups: Groups) -> None:
        self._groups = groups

    def read(self, line: Line) -> bool:
        context = _CONTEXT.match(line.message)
        return WORDING.read(self, line, line.message[context.end() if context else 0 :])

    @WORDING.on(r"Preparing to rebalance group (?P<group>.{1,500}?) in state \w+ with .*?\(reason: (?P<why>.*)\)")
    def _preparing(self, line: Line, group: str, why: str) -> None:
        self._begin(line, group)
        self._groups[group].protocol = "classic"
        reason, member_id = next(
            ((reason, match[1]) for reason, pattern in _REASONS if (match := pattern.match(why))), ("other", None)
        )
        if reason:
            self._cause(line, group, reason, member_id, why.rpartition("client reason: ")[2] or why)

    @WORDING.on(
        rf"Assignment received from leader (?:.*? )?for group (?P<group>.*?) for generation (?P<number>{_NUMBER})",
        rf"Group (?P<group>.*?) with generation (?P<number>{_NUMBER}) is now empty",
    )
    def _settled(self, line: Line, group: str, number: str) -> None:
        if rebalance := self._groups.seen(group, line.time_ns).unsettled:
            rebalance.end_ns, rebalance.generation = line.time_ns, int(number)

    @WORDING.on(r"Pending dynamic member with id (?P<member_id>.*?) joins group (?P<group>.*?) in ")
    def _admitted(self, line: Line, member_id: str, group: str) -> None:
        self._cause(line, group, "joined", member_id)

    @WORDING.on(
        r"Member MemberMetadata\(memberId=(?P<member_id>.*?), groupInstanceId=.* has left group (?P<group>.*?) "
        r"through explicit(?P<why>.*)",
        r"\[Group(?:Id)? (?P<group>.*?)\] (?:(?:Dynamic|Static) [mM]|M)ember (?P<member_id>\S+) .{0,300}?"
        r"has left group through explicit(?P<why>.*)",
    )
    def _left_classic(self, line: Line, group: str, member_id: str, why: str) -> None:
        self._cause(line, group, "poll_timeout" if "poll timeout" in why else "left", member_id)

    @WORDING.on(
        r"Group (?P<group>.*?) removed (?:dynamic )?members who haven't (?:joined|sent their sync requests?): "
        r"(?:\w*Set\(|\[)?(?P<listed>[^)\]]*)"
    )
    def _too_late(self, line: Line, group: str, listed: str) -> None:
        for member_id in listed.split(", "):
            self._cause(line, group, "rebalance_timeout", member_id)

    @WORDING.on(
        rf"{_GROUP}(?:Static [mM]|M)ember (?:(?P<member_id>\S+) )?(?:with instance id \S+ )?"
        r"(?P<verb>joins|left) the (?P<protocol>consumer|streams) group"
    )
    def _came_or_went(
        self, line: Line, group: str, tagged: str | None, member_id: str | None, verb: str, protocol: str
    ) -> None:
        self._groups.seen(group, line.time_ns).protocol = protocol
        self._cause(line, group, "joined" if verb == "joins" else "left", member_id or tagged)

    @WORDING.on(rf"{_GROUP}(?:Streams m|M)ember (?P<member_id>\S+) fenced from the group because (?P<why>.*)")
    def _fenced(self, line: Line, group: str, tagged: str | None, member_id: str, why: str) -> None:
        self._cause(line, group, "session_timeout" if "session expired" in why else "rebalance_timeout", member_id)

    @WORDING.on(rf"{_GROUP}Static member (?P<member_id>\S+) with instance id \S+ (?:is fenced by|cannot join)")
    def _twinned(self, line: Line, group: str, tagged: str | None, member_id: str) -> None:
        self._cause(line, group, "duplicate_instance", member_id)

    @WORDING.on(rf"{_GROUP}Bumped (?:streams )?group epoch to ")
    def _bumped(self, line: Line, group: str, tagged: str | None) -> None:
        self._begin(line, group)

    @WORDING.on(rf"{_GROUP}Computed a new target assignment")
    def _computed(self, line: Line, group: str, tagged: str | None) -> None:
        if rebalance := self._groups.seen(group, line.time_ns).unsettled:
            rebalance.end_ns = line.time_ns

    def _begin(self, line: Line, group_id: str) -> None:
        group = self._groups.seen(group_id, line.time_ns)
        if not group.unsettled:
            group.coordinated.append(Rebalance(line.time_ns))

    def _cause(self, line: Line, group: str, reason: str, member_id: str | None, detail: str | None = None) -> None:
        cause = Cause(line.time_ns, reason, member_id, True, detail=detail if reason == "other" else None)
        self._groups.seen(group, line.time_ns).causes.append(cause)
