"""Streams tasks, connectors and connector tasks that died, and what the fixes in failures.toml need to know."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from urllib.parse import quote

import obsdk
from obsdk import kinds, listed
from obsdk_kafka.advice.words import about, group_on

_FAILED = """
select job.key, job.name, job.attributes->>'kafka.role', failed.error, list(distinct failed.name)
from span failed
left join span stage on stage.id = failed.parent_id and failed.kind = 'task'
join span job on job.id = coalesce(stage.parent_id, failed.id) and job.kind = 'job'
where failed.error is not null group by all order by all
"""
_GROUP = "select name, attributes->>'kafka.role' from span where id = ?"
_POLLING = """select max(max_poll_records), max(max_poll_interval_ms) from kafka_member
              having count(distinct (max_poll_records, max_poll_interval_ms)) = 1"""


class Died(kinds.Failure):
    label = "task failures"
    explains = ("lag", "skew", "straggler")
    group: str
    failed: list[str]
    error: str
    connector: str | None

    def words(self, app: obsdk.Application) -> obsdk.Words:
        group = group_on(app, self.group)
        who = f"connector {self.connector} ({group})" if self.connector else group
        evidence = f"{who}: {listed(self.failed)} failed with {self._because(self.error)}"
        words = self.explained(f"{self.connector or self.group}: {self.error}", evidence, self._start_here())
        if not self.connector:
            return words
        restart = f"POST /connectors/{quote(self.connector, safe='')}/restart?includeTasks=true&onlyFailed=true"
        then = f", and then {restart}, as Connect restarts nothing by itself"
        first, *others = words.fixes
        return replace(words, fixes=[replace(first, text=first.text + then), *others])


def find(app: obsdk.Application) -> Iterator[Died]:
    for group, name, role, error, failed in app.sql(_FAILED):
        connector = name if role == "connector" else None
        died = Died(**about(group), group=group, failed=sorted(failed), error=error, connector=connector)
        yield died.traced(app, error)


def _facts(scene: obsdk.Scene) -> dict[str, str]:
    app = scene.app
    name, kind = next(iter(app.sql(_GROUP, scene.span_id)), (None, None))
    facts = {"role": "JVM", "kind": kind or ""}
    facts |= {client: f"{client}.override." if kind == "connector" else "" for client in ("consumer", "producer")}
    if kind == "connector":
        facts["connector"] = name
    for values in app.sql(_POLLING) if app.has("kafka_member") else ():
        known = zip(("max.poll.records", "max.poll.interval.ms"), values, strict=True)
        facts |= {facts["consumer"] + setting: str(value) for setting, value in known if value}
    for fact, figure in (("room", "bytes"), ("longer", "waited")):
        if figure in scene.found:
            facts[fact] = str(min(2 * int(scene.found[figure]), 2**31 - 1))
    return facts


CATALOGUE = obsdk.Catalogue("kafka", Path(__file__).with_suffix(".toml"), _facts)
