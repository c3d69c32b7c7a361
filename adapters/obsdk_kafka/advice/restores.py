"""Streams tasks that wait long for their state."""

import itertools
from collections.abc import Iterator

import obsdk
from obsdk import Fix, format_seconds, listed
from obsdk_kafka.advice.settings import Settings
from obsdk_kafka.advice.words import about, group_on

_SLOW_NS = 5 * 10**9
# With fewer, the time went to starting up rather than to restoring.
_LEAST_RECORDS = 1000

_BY_ORIGIN = {
    "in_memory": [Fix("use a persistent store, as one in memory is rebuilt at every start", changes_code=True)],
    "no_checkpoint": [Fix("keep state.dir on a lasting volume and close cleanly, as it found no local state")],
    "checkpoint": [],
    None: [Fix("keep state.dir on a lasting volume")],
}

_LARGE = """
select r.*, start_ns, end_ns, status, coalesce(end_ns, ?) - start_ns as took_ns
from kafka_restore r join span s on s.id = r.span_id
where if(status = 'succeeded', records, greatest(records, end_offset)) >= ? order by group_id, changelog
"""


class Restore(obsdk.Cause):
    """Kafka Streams took 5 s or more to restore at least 1,000 records into a store, and its task waited.

    Keep the state on a lasting volume, or have a standby replica. The figure is the time that tasks waited.
    """

    kind = "restore"
    label = "state restores"
    group: str
    store: str | None
    changelog: str
    records: int | None
    origin: str | None
    unreached_offset: int | None
    restores: int
    longest_s: float
    waited_s: float

    def words(self, app: obsdk.Application) -> obsdk.Words:
        took, group = format_seconds(self.longest_s), group_on(app, self.group)
        did = f"took {took} to restore {self.records or 0:,} records from {self.changelog}"
        if self.unreached_offset is not None:
            did = f"had not reached offset {self.unreached_offset:,} of {self.changelog} after {took}"
        return obsdk.Words(
            f"Restoring the state of {group}" + ("" if self.at_most_s else " has not finished"),
            f"{group}: {f'store {self.store}' if self.store else 'a store'} {did}. Tasks waited "
            f"{format_seconds(self.waited_s)} for {obsdk.counted(self.restores, 'slow restore')}, processing nothing.",
            [*_BY_ORIGIN[self.origin], Settings.of(app, self.group).standby()],
        )


def find(app: obsdk.Application, *, understood: bool) -> Iterator[obsdk.Cause | obsdk.Looked]:
    large = app.query(_LARGE, app.end_ns, _LEAST_RECORDS) if app.has("kafka_restore") else []
    if untimed := sorted({row["changelog"] for row in large if None in (row["start_ns"], row["end_ns"])}):
        app.cannot_see.append(f"how long {listed(untimed)} took to restore (the log lacks its start or its end)")
    elif understood:
        yield obsdk.Looked(Restore)
    slow = (row for row in large if (row["took_ns"] or 0) >= _SLOW_NS)
    for group, rows in itertools.groupby(slow, key=lambda row: row["group_id"]):
        restores = list(rows)
        worst = max(restores, key=lambda row: row["took_ns"])
        waited_s = obsdk.Intervals.of((row["start_ns"], row["start_ns"] + row["took_ns"]) for row in restores).ns / 1e9
        yield Restore(
            **about(group),
            at_most_s=waited_s if all(row["status"] for row in restores) else None,
            group=group,
            **{name: worst[name] for name in ("store", "changelog", "records", "origin")},
            unreached_offset=None if worst["status"] == "succeeded" else worst["end_offset"],
            restores=len(restores),
            longest_s=worst["took_ns"] / 1e9,
            waited_s=waited_s,
        )
