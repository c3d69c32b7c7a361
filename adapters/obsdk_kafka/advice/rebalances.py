"""Why a group keeps rebalancing: which member, which reason, what it cost and which setting."""

import bisect
import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

import obsdk
from obsdk import Fix, format_seconds, listed
from obsdk_kafka.advice.settings import Settings
from obsdk_kafka.advice.words import about, group_on

Row = dict[str, Any]

_HOUR_NS = 3600 * 10**9
_RETURN_NS = 600 * 10**9
_INTERVAL, _SESSION, _INSTANCE = "max.poll.interval.ms", "session.timeout.ms", "group.instance.id"

# How many in one hour make a finding, the setting to look at, and what the member did.
_REASONS = {
    "poll_timeout": (1, _INTERVAL, "overran its poll interval"),
    "session_timeout": (1, _SESSION, "stopped heartbeating"),
    "rebalance_timeout": (1, _INTERVAL, "did not answer a rebalance in time"),
    "duplicate_instance": (1, _INSTANCE, "was fenced by another with its group.instance.id"),
    "dropped": (1, _SESSION, "was dropped by the coordinator"),
    "left_and_returned": (2, _INTERVAL, "left and rejoined without restarting"),
    "left": (3, _INSTANCE, "closed and was soon replaced"),
    "metadata": (10, None, "rejoined for changed topics or partitions"),
    "other": (10, None, "asked for a rebalance"),
    "unknown": (10, None, "began a rebalance"),
}
# What to do first, where no setting's new value can be given.
_REMEDIES = {
    "session_timeout": "look for a crash, a GC pause or a network fault on it",
    "rebalance_timeout": "shorten its rebalance listener",
    "duplicate_instance": f"give each consumer its own {_INSTANCE}, and stop one before its successor starts",
    "dropped": "add the coordinating broker's log, which says why; the usual cause is a pause past the session timeout",
    "left_and_returned": "add its log, to tell a poll timeout from a call of unsubscribe()",
    "left": f"keep consumers open. If restarts are intended, give each its own lasting {_INSTANCE}, so that one "
    "within the session timeout moves no partition",
    "metadata": "narrow the subscription's pattern, or create topics in batches",
    "other": "see its reason. Streams asks every probing.rebalance.interval.ms until its standbys catch up",
    "unknown": "add the log of the group's coordinating broker, which names the member and the reason",
}
# The setting and the remedy, where a role or a protocol has no such setting as the usual one.
_SPECIAL = {
    ("workers", "left"): (
        "scheduled.rebalance.max.delay.ms",
        "keep workers running. If restarts are intended, keep scheduled.rebalance.max.delay.ms above their length",
    ),
    ("connector", "left"): (None, "see in the worker's log why its tasks restart, such as a changed configuration"),
    ("connector", "duplicate_instance"): (
        _INSTANCE,
        f"remove {_INSTANCE} from the connector's and the worker's settings, as every task gets the same one",
    ),
    ("streams protocol", "left"): (None, "keep instances running, or restart them less often"),
}

_CAUSES = """
select group_id, member, time_ns, reason, detail, span_id, poll_gap_ns from kafka_rebalance_cause
union all
select group_id, null, start_ns, 'unknown', null, span_id, null from kafka_rebalance r join span on span.id = r.span_id
where span_id not in (select span_id from kafka_rebalance_cause where span_id is not null)
order by group_id, time_ns, reason
"""
_DOUBTS = {
    # A coordinator logs every fault, so a few rebalances for which it gives no cause are routine.
    "why {} rebalanced (add the coordinating broker's log)": f"""
        select group_id from ({_CAUSES}) join span job on job.kind = 'job' and job.key = group_id
        where reason = 'unknown' group by group_id
        having count(*) >= if(any_value(attributes->>'kafka.coordinator') is null, 1, 3)
            and any_value(attributes->>'kafka.role') <> 'workers'""",
    "why a member of {} left and came back (add its log)": """
        select distinct group_id from kafka_rebalance_cause where reason = 'left_and_returned'""",
    # One that empties its group has no end.
    "whether {} finished rebalancing (a minute later, the log has no end of it)": """
        select distinct group_id from kafka_rebalance join span on id = span_id
        where end_ns is null and (attributes->>'kafka.rebalance.reason') is distinct from 'left'
            and start_ns + 60e9 < (from log_end)""",
}

_FIGURES = """
select r.*, start_ns, end_ns from kafka_rebalance r join span on span.id = r.span_id
where span_id in (select unnest(?::varchar[]))
"""
# Members of one name have settings only if they agree.
_MEMBER = """
select if(count(distinct columns('^(max|session)_')) = 1, any_value(columns('^(max|session)_')), null)
from kafka_member where group_id = ? and member = ?
"""
_HOLDS = """
select list(distinct topic order by topic), bool_or(lost) filter (member = ?) from kafka_ownership where group_id = ?
"""


class Rebalances(obsdk.Cause):
    """A Kafka group rebalanced for a fault, such as a poll or session timeout; or for 3 restarts, or 10 requests, in an
    hour. `details.reason` says which.

    Poll more often or allow longer, or keep members alive. The figure is the time for which partitions went unread.
    """

    kind = "rebalance"
    label = "rebalances"
    group: str
    reason: str
    member: str
    """The one with the most events."""
    events: int
    setting: str | None
    topics: list[str]
    rebalances: int
    rebalancing_s: float
    stopped_s: float | None
    max_poll_interval_ms: int | None
    max_poll_records: int | None
    session_timeout_ms: int | None
    longest_poll_gap_s: float | None
    commonest_reason: str | None
    _members: Counter[str]
    _silent: bool
    """Whether partitions also sat unread before each rebalance, until the session expired."""

    def words(self, app: obsdk.Application) -> obsdk.Words:
        settings, did = Settings.of(app, self.group), _REASONS[self.reason][2]
        times = {1: "once", 2: "twice"}.get(self.events, f"{self.events:,} times")
        what = f"{self.member} {did} {times}"
        if len(self._members) > 1:
            what = f"a member {did} {times}: {listed([f'{who} ({n:,})' for who, n in self._members.most_common()])}"
        evidence = f"{group_on(app, self.group)}: {what}. {self._cost()}."
        if self._silent:
            evidence += " Before each, its partitions also sat unread for the session timeout."
        if self.commonest_reason:
            evidence += f" Its commonest reason: {self.commonest_reason}"
        overran = self.reason == "poll_timeout"
        if overran and self.max_poll_interval_ms:
            gap = self.longest_poll_gap_s
            evidence += f" It may take {format_seconds(self.max_poll_interval_ms / 1000)} between polls"
            evidence += f", and took up to {format_seconds(gap)}." if gap else "."
        no_help = f"raising {settings.name(_SESSION)}: its heartbeats were on time" if overran else None
        summary = f"A member of {group_on(app, self.group)} {'' if self.at_most_s is None else 'that '}{did}"
        return obsdk.Words(summary, evidence, list(self._fixes(settings)), no_help)

    def _cost(self) -> str:
        made = f"That made {obsdk.counted(self.rebalances, 'rebalance')}"
        if not self.rebalances:
            return "The rebalance that followed is not in these logs"
        if self.stopped_s is None:
            return f"{made}, which took {format_seconds(self.rebalancing_s)}; members' logs show what went unread"
        doubt = ", as far as these members' logs show" if self.at_most_s is None else ""
        return f"{made}, in which partitions went unread for {format_seconds(self.stopped_s)}{doubt}"

    def _fixes(self, settings: Settings) -> Iterator[Fix]:
        setting, remedy = _remedy(settings, self.reason)
        if remedy:
            yield Fix(remedy)
        if self.reason == "session_timeout":
            yield settings.longer_session(self.session_timeout_ms)
        if setting != _INTERVAL:
            return
        interval, batch = settings.name(_INTERVAL), settings.name("max.poll.records")
        allowed_ms, records, gap_s = self.max_poll_interval_ms, self.max_poll_records, self.longest_poll_gap_s
        if settings.role == "workers":
            yield from (Fix("find the connector that is slow to start or stop"), Fix(f"raise {interval}"))
            return
        if allowed_ms:
            longer = math.ceil(2 * gap_s) * 1000 if gap_s else 2 * allowed_ms
            why = ", twice the longest gap" if gap_s else ""
            yield Fix(f"raise {interval} from {allowed_ms} to {longer}{why}", {interval: str(longer)})
            if records and records > 1:
                fewer = str(max(1, records * allowed_ms // longer))
                yield Fix(f"if full batches take that time, lower {batch} from {records} to {fewer}", {batch: fewer})
        else:
            yield from (Fix(f"lower {batch}"), Fix(f"raise {interval}"))
        yield Fix("move the slow work off the polling thread", changes_code=True)


def find(app: obsdk.Application, *, understood: bool) -> Iterator[obsdk.Cause | obsdk.Looked]:
    workers = {key for (key,) in app.sql("select key from span where attributes->>'kafka.role' = 'workers'")}
    for group, rows in itertools.groupby(app.query(_CAUSES), key=lambda row: row["group_id"]):
        causes = list(rows)
        for reason, (per_hour, _, _) in _REASONS.items():
            events = _restarts(causes) if reason == "left" else [c for c in causes if c["reason"] == reason]
            # Connect's workers rebalance by design whenever a connector changes.
            routine = group in workers and reason in ("other", "unknown")
            if _busiest_hour(events) >= per_hour and not routine:
                yield _cause(app, group, reason, events, _rebalances_of(events, causes, by_anyone=reason == "left"))
    # One fault is enough for a finding, so a single rebalance that could hide one leaves the kind in doubt.
    prefix = "with log_end as (select ?::bigint)"
    doubts = {text: [group for (group,) in app.sql(prefix + query, app.end_ns)] for text, query in _DOUBTS.items()}
    app.cannot_see += [text.format(listed(sorted(groups))) for text, groups in doubts.items() if groups]
    if not understood:
        app.cannot_see.append("every rebalance (give the INFO log of the consumers or of their coordinating broker)")
    elif not any(doubts.values()) and (app.has("kafka_rebalance") or app.has("kafka_member")):
        yield obsdk.Looked(Rebalances)
    if app.has("kafka_rebalance") and not app.has("kafka_ownership"):
        app.cannot_see.append("who owned which partition (add the consumers' logs)")


def _restarts(causes: list[Row]) -> list[Row]:
    """Departures that a join follows. A whole group that stops and starts again counts once."""
    moves = [cause for cause in causes if cause["reason"] in ("left", "joined")]
    return [
        first
        for first, then in itertools.pairwise(moves)
        if (first["reason"], then["reason"]) == ("left", "joined") and then["time_ns"] - first["time_ns"] <= _RETURN_NS
    ]


def _busiest_hour(events: list[Row]) -> int:
    moments = [event["time_ns"] for event in events]
    return max((bisect.bisect(moments, start + _HOUR_NS) - index for index, start in enumerate(moments)), default=0)


def _rebalances_of(events: list[Row], causes: list[Row], *, by_anyone: bool) -> list[str]:
    """Those that the events set off, and those of each member's return."""
    joins: dict[str | None, list[Row]] = defaultdict(list)
    for cause in causes:
        if cause["reason"] == "joined":
            joins[None if by_anyone else cause["member"]].append(cause)
    spans = {event["span_id"] for event in events}
    for event in events:
        later = joins[None if by_anyone else event["member"]]
        index = bisect.bisect(later, event["time_ns"], key=lambda join: join["time_ns"])
        if index < len(later) and later[index]["time_ns"] - event["time_ns"] <= _RETURN_NS:
            spans.add(later[index]["span_id"])
    return sorted(spans - {None})


def _remedy(settings: Settings, reason: str) -> tuple[str | None, str | None]:
    role = "streams protocol" if settings.protocol == "streams" else settings.role
    return _SPECIAL.get((role, reason), (_REASONS[reason][1], _REMEDIES.get(reason)))


def _cause(app: obsdk.Application, group: str, reason: str, events: list[Row], span_ids: list[str]) -> Rebalances:
    members = Counter(event["member"] or "an unseen member" for event in events)
    worst, settings = members.most_common(1)[0][0], Settings.of(app, group)
    setting, rebalances = _remedy(settings, reason)[0], app.query(_FIGURES, span_ids)
    stops = [row["stopped_ns"] for row in rebalances if row["stopped_ns"] is not None]
    ((topics, lost),) = app.sql(_HOLDS, worst, group)
    ((interval_ms, records, session_ms),) = app.sql(_MEMBER, group, worst)
    # A static member gives its partitions up when it closes, so the wait for its session to expire was seen.
    silent = reason == "session_timeout" and lost is not False
    gaps_ns = [event["poll_gap_ns"] or 0 for event in events if event["member"] == worst]
    given = Counter(event["detail"] for event in events if event["detail"])
    return Rebalances(
        **about(group),
        at_most_s=sum(stops) / 1e9 if stops and not silent and all(row["exact"] for row in rebalances) else None,
        group=group,
        reason=reason,
        member=worst,
        events=len(events),
        setting=setting and settings.name(setting),
        topics=topics or [],
        rebalances=len(rebalances),
        rebalancing_s=obsdk.Intervals.of((r["start_ns"], r["end_ns"]) for r in rebalances if r["end_ns"]).ns / 1e9,
        stopped_s=sum(stops) / 1e9 if stops else None,
        max_poll_interval_ms=interval_ms,
        max_poll_records=records,
        session_timeout_ms=session_ms,
        longest_poll_gap_s=max(gaps_ns, default=0) / 1e9 or None,
        commonest_reason=max(given, key=given.__getitem__, default=None),
        _members=members,
        _silent=silent,
    )
