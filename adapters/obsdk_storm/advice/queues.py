"""Queues in which tuples wait long, whether or not their bolts keep up."""

import math
from collections.abc import Iterator

import obsdk
from obsdk import Fix, Words, format_seconds, kinds

PENDING, ACKERS = "topology.max.spout.pending", "topology.acker.executors"

_ACKED_PER_S = """select sum(acked) * 1e9 / nullif(sum(storm_reading.end_ns - storm_reading.start_ns), 0)
    from storm_reading join span on id = 'stage:' || component where (attributes->>'storm.kind') = 'spout'
    group by component having sum(acked + failed + timed_out) > 0 order by 1 desc limit 1"""

# A state lasts if it holds for three readings, and for a fifth of the time or half a minute.
# A bolt that cannot emit into a full queue is a victim, and its own queue only shows that.
_LONG_QUEUES = """
with recursive reading as (
    select component, split_part(executor, ':', 1) as first_task, (max(end_ns) - min(start_ns)) / 1e9 as seconds,
        sum(executed) as executed, max(queued) as queued, max(queued) >= 0.9 * nullif(max(queue_size), 0) as is_full
    from (select *, row_number() over (partition by span_id order by end_ns) as nth from storm_reading)
    group by component, executor, nth having seconds > 0
), state as (
    select component, name, sum(seconds) filter (holds) as held_s,
        sum(queued * seconds) filter (holds) / held_s as mean_queued, sum(executed) filter (holds) / held_s as per_s
    from reading, (values ('full', is_full), ('long', queued > 0 and queued * seconds >= executed)) as each(name, holds)
    group by component, first_task, name
    having count(*) filter (holds) >= 3 and held_s >= least(0.2 * sum(seconds), 30)
), feeds_full(id, full_id) as (
    select from_id, to_id from edge join state on to_id = 'stage:' || component where name = 'full'
    union select from_id, full_id from edge join feeds_full on to_id = id
)
select component, mean_queued, held_s, mean_queued / nullif(per_s, 0)
from state join span on id = 'stage:' || component
where state.name = 'long' and (attributes->>'storm.kind') = 'bolt'
    and id not in (select id from feeds_full where id <> full_id)
qualify row_number() over (partition by component order by mean_queued desc) = 1 order by 2 desc
"""


class QueueWait(obsdk.Cause):
    """Tuples wait a second or more in a Storm bolt's queue, and no queue below it is full.

    Speed up the bolt, and until then limit the spouts' pending tuples; if it finishes none, take a thread dump.
    """

    kind = "queue_wait"
    explains = ("lag",)
    bolt: str
    queued: float
    seconds: float
    wait_s: float | None

    def covers(self, other: obsdk.Cause) -> bool:
        return isinstance(other, kinds.Stalled) and other.span_id == self.span_id and not self.wait_s

    def words(self, app: obsdk.Application) -> Words:
        seen = f"its queue held {self.queued:,.0f} tuples on average for {format_seconds(self.seconds)}"
        if not self.wait_s:
            text = "take a thread dump of its worker, and put a timeout on the call that execute() is waiting in"
            return Words(f"Bolt {self.bolt} is stuck", f"{seen}, and it finished none", [Fix(text, changes_code=True)])
        wait, fixes = format_seconds(self.wait_s), [Fix(f"speed up {self.bolt}", changes_code=True)]
        if self.bolt == "__acker":
            fixes = [Fix(f"raise {ACKERS} and resubmit")]
        # The limit is for each spout task, and counts only the tuples that ackers track. This allows a second's worth.
        for (rate,) in () if app.settings.get(ACKERS) == "0" else app.sql(_ACKED_PER_S):
            limit, now = math.ceil(rate or 0), app.settings.get(PENDING, "")
            if limit and not (now.isdecimal() and int(now) <= limit):
                text = f"set {PENDING} to {limit}, or above what any window holds, so the backlog stays in the source"
                fixes.append(Fix(text, {PENDING: str(limit)}))
        evidence = f"{seen}; at {self.queued / self.wait_s:,.0f} a second, a tuple that arrives waits {wait}"
        return Words(f"Tuples wait {wait} for bolt {self.bolt}", evidence, fixes)


def long_queues(app: obsdk.Application) -> Iterator[QueueWait]:
    for bolt, queued, seconds, wait_s in app.sql(_LONG_QUEUES):
        yield QueueWait(span_id=f"stage:{bolt}", bolt=bolt, queued=queued, seconds=seconds, wait_s=wait_s)
