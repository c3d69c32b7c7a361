"""Kafka's words for what the model of a stream finds, and what that model cannot know of partitions."""

from collections.abc import Iterator
from dataclasses import replace

import obsdk
from obsdk import Fix, Words, counted, format_rate, format_seconds, kinds, listed
from obsdk_kafka.advice.settings import Settings
from obsdk_kafka.advice.words import about, group_on

_READERS = {"streams": "threads (num.stream.threads) over all instances", "connector": "tasks (tasks.max)"}
_NOTABLE_LAG_S = 10
_MOST_NOTED = 10
_STALE_NS = 6 * 10**9

_PLACE = """
select member, lag, age_ns / 1e9 from kafka_lag where group_id = ? and topic || '-' || partition = ? and lag is not null
order by time_ns desc limit 1
"""
# For each member that has read nothing lately: the partition that is furthest behind, and whether others read.
_STUCK = """
with latest as (
    select * from stream_reading join stream_operator o on o.id = operator_id
    qualify row_number() over (partition by operator_id, instance order by end_ns desc) = 1
        and end_ns >= max(end_ns) over (partition by operator_id) - 30e9
)
select key, backlog_at, (select per_s > 0 from stream_load l where l.operator_id = latest.id)
from latest where records_in = 0 and backlog > 0
order by backlog_age_ns desc, backlog desc
"""
_GROUPS = """
with last as (
    select group_id, arg_max(lag, time_ns) as lag, max(time_ns) - max(time_ns) filter (lag is not null) as unknown_ns
    from kafka_lag group by group_id, topic, partition
)
select key, coalesce(backlog, sum(lag) filter (lag > 1), 0), lag_s, per_s is not null, routing = 'fixed',
    count(unknown_ns) = count(*) and max(unknown_ns) <= ?
from stream_load join stream_operator on id = operator_id join last on group_id = key
group by key, backlog, lag_s, per_s, routing order by key
"""


class StuckMember(kinds.Lag):
    """The others of its group may keep up, and so hide it in the group's totals."""

    explains = ("lag", "skew", "straggler")
    group: str
    backlog_at: str

    def covers(self, other: obsdk.Cause) -> bool:
        return other.span_id == self.span_id and not isinstance(other, StuckMember)

    def words(self, app: obsdk.Application) -> Words:
        return _stuck(app, self.group, self.backlog_at)


def find(app: obsdk.Application) -> Iterator[obsdk.Cause | obsdk.Looked]:
    if not app.has("stream_load"):
        why = "too few readings" if app.has("kafka_lag") else "give kafka://HOST:PORT, or capture the consumers"
        yield obsdk.Looked(kinds.Lag, False, why)
        return
    reported = {cause.operator.id: cause for cause in app.causes if cause.operator and cause.kind == "lag"}
    for group, partition, others_read in app.sql(_STUCK):
        if others_read and not isinstance(reported.get(group), StuckMember):
            reported[group] = StuckMember(**about(group), group=group, backlog_at=partition)
            yield reported[group]
    keeping_up, behind = [], []
    for group, backlog, lag_s, has_rate, is_partial, is_current in app.sql(_GROUPS, _STALE_NS):
        if is_partial:
            app.cannot_see.append(f"every member of {group}, so how many it needs")
        if group in reported:
            continue
        if not is_current:
            yield obsdk.Looked(kinds.Lag, False, f"of {group}, whose partitions' ends were not seen to the last")
        elif backlog and (lag_s is None or lag_s >= _NOTABLE_LAG_S):
            behind.append((backlog, group, lag_s, has_rate))
            yield obsdk.Looked(kinds.Lag, seen=True)
        else:
            keeping_up.append(group)
    behind.sort(reverse=True)
    app.notes += [_behind(app, *figures) for figures in behind[:_MOST_NOTED]]
    if rest := behind[_MOST_NOTED:]:
        app.notes.append(f"Also behind: {listed([group for _, group, _, _ in rest], _MOST_NOTED)}.")
    if keeping_up:
        app.notes.append(f"Under {_NOTABLE_LAG_S} s behind: {listed(keeping_up, _MOST_NOTED)}.")


def _behind(app: obsdk.Application, backlog: float, group: str, lag_s: float | None, has_rate: bool) -> str:
    age = f", the oldest for {format_seconds(lag_s)}" if lag_s else ""
    rate = "" if has_rate else " Its rate is unknown: it may be stuck, have just started, or commit rarely."
    return f"{backlog:,.0f} records wait for {group_on(app, group)}{age}.{rate}"


def _place(app: obsdk.Application, group: str, partition: str | None) -> str:
    for member, lag, age_s in app.sql(_PLACE, group, partition):
        age = f", by {lag:,} records and {format_seconds(age_s)}" if age_s else ""
        return f"; furthest behind is {partition}{f' ({member})' if member else ''}{age}"
    return ""


def _stuck(app: obsdk.Application, group: str, partition: str | None) -> Words:
    return Words(
        f"A member of {group_on(app, group)} is stuck",
        f"one member is stuck: it got no further while records waited{_place(app, group, partition)}",
        [
            Fix("take a thread dump of it, and look in its log for a record that it retries, a pause or a restore"),
            Fix("if it only commits rarely, ask the brokers for longer, with ?seconds=N"),
        ],
        "more consumers: whichever gets that partition may be stuck too",
    )


def stalled(cause: kinds.Stalled, app: obsdk.Application) -> Words:
    name = group_on(app, cause.name)
    partition = next((partition for group, partition, _ in app.sql(_STUCK) if group == cause.name), None)
    ((members,),) = app.sql("select parallelism from stream_operator where key = ?", cause.name)
    state = {None: "", 0: "has no members, and "}.get(members, f"has {counted(cause.parallelism, 'member')}, yet ")
    evidence = f"it {state}got no further in {format_seconds(cause.seconds)}; {cause.backlog:,.0f} records wait"
    evidence += _place(app, cause.name, partition)
    if cause.parallelism:
        return replace(_stuck(app, cause.name, partition), summary=f"The {name} is stuck", evidence=evidence)
    fixes = (
        "start its consumers, unless the group is retired",
        "if they assign partitions to themselves and commit rarely, as Flink does, ask for longer, with ?seconds=N",
    )
    return Words(f"The {name} has no members", evidence, map(Fix, fixes))


def falling_behind(cause: kinds.Overloaded, app: obsdk.Application) -> Words:
    role = Settings.of(app, cause.name).role
    readers, fixes = _READERS.get(role, "consumers"), []
    if cause.needed:
        settings = {"tasks.max": str(cause.needed)} if role == "connector" else {}
        fixes.append(Fix(f"run {cause.needed} {readers} in place of {cause.parallelism}", settings, cause.plan))
    if cause.limit == "skew":
        fixes.append(Fix("spread the hot key over more partitions", changes_code=True))
    elif cause.limit == "partitions":
        count = cause.needed_without_maximum or f"more than {cause.max_parallelism}"
        grow = f"use {count} partitions and as many {readers}, if keys may move and lose their order once"
        if role == "streams":
            # Streams refuses to run where an input's partitions no longer match those of its internal topics.
            grow = f"move to a new topic with {count} partitions and {readers}, under a new application.id"
        # A step that cannot catch up is no cure, so it comes second.
        fixes.insert(0, Fix(grow))
    *_, cheaper = cause.cures(app)
    waited = f", for up to {format_seconds(cause.lag_s)}" if cause.lag_s else ""
    members = "" if cause.routing == "fixed" else f" with {counted(cause.parallelism, 'member')}"
    came = "" if cause.input_per_s is None else f"records come at {format_rate(cause.input_per_s)} a second, and "
    return Words(
        f"The {group_on(app, cause.name)}, which falls behind,",
        f"{came}it reads {format_rate(cause.per_s or 0)} a second{members}; "
        f"{cause.backlog or 0:,.0f} wait{waited}{_place(app, cause.name, cause.backlog_at)}",
        [*fixes, cheaper],
        "more consumers: a partition has one reader" if cause.limit == "skew" and not cause.needed else None,
    )


def uneven(cause: kinds.HotInstance | kinds.SlowInstance, app: obsdk.Application) -> Words:
    member = next((member for member, *_ in app.sql(_PLACE, cause.name, cause.instance)), None)
    hot = isinstance(cause, kinds.HotInstance)
    fix = Fix("give records a key with more distinct values", changes_code=True)
    return Words(
        f"One {'overloaded' if hot else 'slow'} member of {group_on(app, cause.name)}",
        f"{member}, one of {cause.parallelism} members, gets {cause.share_of_records:.0%} of the records and is busy "
        f"{cause.busy_ratio:.0%} of the time; it reads {cause.instance}",
        [fix if hot else Fix(f"compare the CPU, GC and records of {member} with the other members'")],
    )


ADVICE = obsdk.Advice(
    "kafka",
    {kinds.Overloaded: falling_behind, kinds.Stalled: stalled, kinds.HotInstance: uneven, kinds.SlowInstance: uneven},
    terms={"instance": "consumer"},
)
