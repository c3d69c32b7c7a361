"""Piecing a group's rebalances together from what its members and its coordinator each saw."""

import bisect
import math
from collections import defaultdict
from collections.abc import Iterator

import obsdk
from obsdk_kafka.read.groups import Cause, Group, Member, Ownership, Partition, Rebalance, without_uuid

Handover = tuple[int, Member, Ownership | None]
"""When a partition was released, by whom, and its next known holder."""

# Members learn of a change at their next heartbeat, by default within 5 s, and clocks differ a little.
_SLACK_NS = 15 * 10**9

# From the best explanation to the worst: one departure can be logged as several of these.
_DEPARTURES = ("duplicate_instance", "poll_timeout", "session_timeout", "rebalance_timeout", "dropped", "left")


def add_rebalances(app: obsdk.Application, group: Group) -> None:
    causes = _distinct(group)
    _end_silent_ownerships(group, causes)
    handovers = list(_handovers(group))
    rebalances = _merge(group, handovers, [cause.time_ns for cause in causes])
    ends = [math.inf if rebalance.end_ns is None else rebalance.end_ns for rebalance in rebalances]
    span_ids = [f"rebalance:{group.id}:{index + 1}" for index in range(len(rebalances))]

    def following(time_ns: int) -> int | None:
        index = bisect.bisect_left(ends, time_ns)
        return index if index < len(ends) and rebalances[index].start_ns <= time_ns + _SLACK_NS else None

    pauses: dict[int | None, list[tuple[int, int]]] = defaultdict(list)
    for released_ns, _, successor in handovers:
        index = following(released_ns)
        if index is not None and (end_ns := rebalances[index].end_ns) is not None:
            pauses[index].append((released_ns, _pause_end(successor, end_ns)))
    by_rebalance: dict[int | None, list[Cause]] = defaultdict(list)
    for cause in causes:
        by_rebalance[index := following(cause.time_ns)].append(cause)
        _add_cause(app, group, cause, None if index is None else span_ids[index])
    exact = bool(group.coordinated) and all(c.member and c.member.protocol for c in causes if c.member_id)
    for index, rebalance in enumerate(rebalances):
        stopped_ns = obsdk.Intervals.of(pauses[index]).ns if group.ownerships and rebalance.end_ns is not None else None
        _add_span(app, group, span_ids[index], rebalance, by_rebalance[index], stopped_ns)
        app.add("kafka_rebalance", group_id=group.id, span_id=span_ids[index], stopped_ns=stopped_ns, exact=exact)


def _pause_end(successor: Ownership | None, rebalanced_ns: int) -> int:
    """A partition that no known member took soon after the rebalance went to one whose log is missing."""
    taken_ns = successor.start_ns if successor else None
    return taken_ns if taken_ns is not None and taken_ns <= rebalanced_ns + 10**9 else rebalanced_ns


def _distinct(group: Group) -> list[Cause]:
    """Each event once, in the words of whichever witness knew more."""
    accounts: dict[tuple[object, str], list[Cause]] = defaultdict(list)
    kept: list[Cause] = []
    _identify_leavers(group)
    for cause in sorted(_without_echoes(group), key=lambda cause: cause.time_ns):
        cause.member = cause.member or group.by_member_id.get(cause.member_id or "")
        who = cause.member_id or cause.member
        earlier = accounts[who, "departure" if cause.reason in _DEPARTURES else cause.reason]
        if not earlier or not _same_event(earlier, cause):
            earlier[:] = [cause]
            kept.append(cause)
            continue
        first = earlier[0]
        earlier.append(cause)
        first.poll_gap_ns = first.poll_gap_ns or cause.poll_gap_ns
        if cause.reason in _DEPARTURES:
            first.reason = min(first.reason, cause.reason, key=_DEPARTURES.index)
    _mark_returns(kept)
    return kept


def _identify_leavers(group: Group) -> None:
    """The newer protocols tell the broker only that an id left. A timeout at that time, logged at WARN, is its."""
    strangers = [c for c in group.causes if c.reason == "left" and c.member_id not in group.by_member_id]
    for cause in group.causes if group.protocol in ("consumer", "streams") else ():
        if cause.reason == "poll_timeout" and cause.member and cause.member_id is None:
            at = bisect.bisect(strangers, cause.time_ns, key=lambda left: left.time_ns)
            nearby = strangers[max(at - 1, 0) : at + 1]
            nearest = min(nearby, key=lambda left: abs(left.time_ns - cause.time_ns), default=None)
            if nearest and (member_id := nearest.member_id) and abs(nearest.time_ns - cause.time_ns) <= _SLACK_NS:
                cause.member_id = member_id
                group.by_member_id.setdefault(member_id, cause.member)


def _without_echoes(group: Group) -> list[Cause]:
    """A log at WARN has no member id, so each timeout that the coordinator saw is paired with one of the same name."""
    anonymous: dict[str | None, list[Cause]] = defaultdict(list)
    timeouts = [cause for cause in group.causes if cause.reason == "poll_timeout"]
    for cause in timeouts:
        if cause.member_id is None:
            anonymous[cause.who].append(cause)
    echoes = set()
    strangers = {c.member_id: c for c in timeouts if c.by_coordinator and c.member_id not in group.by_member_id}
    for cause in strangers.values():
        if own := anonymous[cause.who]:
            nearest = bisect.bisect(own, cause.time_ns, key=lambda echo: echo.time_ns) - 1
            echoes.add(own.pop(max(nearest, 0)))
    return [cause for cause in group.causes if cause not in echoes]


def _same_event(accounts: list[Cause], cause: Cause) -> bool:
    is_classic = cause.member_id and without_uuid(cause.member_id) != cause.member_id
    if is_classic and cause.reason in ("joined", *_DEPARTURES):
        return True  # A classic member id joins once and leaves once.
    witnesses = {account.by_coordinator for account in accounts}
    return cause.by_coordinator not in witnesses and cause.time_ns - accounts[0].time_ns <= _SLACK_NS


def _mark_returns(causes: list[Cause]) -> None:
    """The new protocols tell the broker no reason, but only a consumer that was never closed keeps its member id."""
    gone: dict[str | None, Cause] = {}
    for cause in causes:
        if cause.reason == "left" and cause.member is None:
            gone[cause.member_id] = cause
        elif cause.reason == "joined" and cause.member_id in gone:
            gone.pop(cause.member_id).reason = "left_and_returned"


def _end_silent_ownerships(group: Group, causes: list[Cause]) -> None:
    """A member that died logged no release: its hold ended when it was expelled, or when another took over."""
    expelled: dict[Member | None, list[int]] = defaultdict(list)
    for cause in causes:
        if cause.reason in ("session_timeout", "rebalance_timeout"):
            expelled[cause.member].append(cause.time_ns)
    for held, successor in _successions(group):
        times = [time_ns for time_ns in expelled[held.member] if time_ns > (held.start_ns or 0)][:1]
        if successor and successor.start_ns is not None and (held.end_ns is None or held.lost):
            times.append(successor.start_ns)
        if times and (held.end_ns is None or min(times) < held.end_ns):
            held.end_ns, held.lost, held.last = min(times), True, None


def _successions(group: Group) -> Iterator[tuple[Ownership, Ownership | None]]:
    by_partition: dict[Partition, list[Ownership]] = defaultdict(list)
    for ownership in sorted(group.ownerships, key=lambda ownership: ownership.start_ns or 0):
        by_partition[ownership.partition].append(ownership)
    for ownerships in by_partition.values():
        yield from zip(ownerships, [*ownerships[1:], None], strict=True)


def _handovers(group: Group) -> Iterator[Handover]:
    for held, successor in _successions(group):
        if held.end_ns is not None:
            yield held.end_ns, held.member, successor


def _merge(group: Group, handovers: list[Handover], cause_times: list[int]) -> list[Rebalance]:
    """The coordinator's rebalances, stretched over the members' parts. Parts that fit none are joined up."""
    parts = group.witnessed + [
        Rebalance(member.rebalancing_since) for member in group.members.values() if member.rebalancing_since
    ]
    # Under the new protocols one member's revocation and another's assignment are apart, yet one rebalance.
    parts += [
        Rebalance(released_ns, taker.start_ns)
        for released_ns, giver, taker in handovers
        if taker and taker.start_ns and taker.member is not giver and giver.protocol == "consumer"
        if 0 <= taker.start_ns - released_ns <= _SLACK_NS
    ]
    starts = [rebalance.start_ns for rebalance in group.coordinated]
    own: list[Rebalance] = []
    for part in sorted(parts, key=lambda part: part.start_ns):
        recent = (rebalance for rebalance in reversed(own[-4:]) if _continues(rebalance, part, cause_times))
        home = _coordinated(group, starts, part) or next(recent, None)
        if home is None:
            own.append(part)
        elif home.end_ns is not None and part.end_ns is not None:
            home.end_ns = max(home.end_ns, part.end_ns)
    return sorted(group.coordinated + own, key=lambda rebalance: (rebalance.end_ns or math.inf, rebalance.start_ns))


def _coordinated(group: Group, starts: list[int], part: Rebalance) -> Rebalance | None:
    latest = bisect.bisect_right(starts, part.end_ns or part.start_ns + _SLACK_NS)
    if part.generation is not None:
        nearby = group.coordinated[max(0, latest - 8) : latest + 8]
        return next((rebalance for rebalance in nearby if rebalance.generation == part.generation), None)
    if latest and part.start_ns <= (group.coordinated[latest - 1].end_ns or part.start_ns) + _SLACK_NS:
        return group.coordinated[latest - 1]
    return None


def _continues(earlier: Rebalance, part: Rebalance, cause_times: list[int]) -> bool:
    if earlier.generation is not None and part.generation is not None:
        return earlier.generation == part.generation
    if earlier.end_ns is None or part.start_ns <= earlier.end_ns:
        return True
    # It also does if the last known cause is recent, and the earlier one answered that.
    known = bisect.bisect_right(cause_times, part.end_ns or part.start_ns)
    return known > 0 and part.start_ns - _SLACK_NS <= cause_times[known - 1] <= earlier.end_ns


def _add_cause(app: obsdk.Application, group: Group, cause: Cause, span_id: str | None) -> None:
    app.add(
        "kafka_rebalance_cause",
        group_id=group.id,
        member=cause.who,
        time_ns=cause.time_ns,
        reason=cause.reason,
        detail=cause.detail and obsdk.redact(cause.detail)[:300],
        span_id=span_id,
        poll_gap_ns=cause.poll_gap_ns,
    )


def _add_span(
    app: obsdk.Application, group: Group, id: str, rebalance: Rebalance, causes: list[Cause], stopped_ns: int | None
) -> None:
    app.add(
        "span",
        id=id,
        parent_id=group.span_id,
        kind="rebalance",
        name=f"rebalance of {group.id}",
        key=None if rebalance.generation is None else str(rebalance.generation),
        start_ns=rebalance.start_ns,
        end_ns=rebalance.end_ns,
        status=None if rebalance.end_ns is None else "succeeded",
        attributes={
            "kafka.rebalance.reason": causes[0].reason if causes else None,
            "kafka.rebalance.member": causes[0].who if causes else None,
            "kafka.rebalance.stopped_ns": stopped_ns,
        },
    )
