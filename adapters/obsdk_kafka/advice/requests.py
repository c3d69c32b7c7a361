"""Where a broker's request time goes."""

import itertools
from collections.abc import Iterator
from typing import Any

import obsdk
from obsdk_kafka.read.tables import PHASES

Row = dict[str, Any]

_SLOW_NS = 100 * 10**6
_SLOW_INTERVALS = 10
_THROTTLED_NS = 5 * 10**9

# Other requests, such as JoinGroup, wait by design, and so does a fetch in its remote phase.
_WATCHED = ("Produce", "FetchConsumer", "FetchFollower", "OffsetCommit", "Metadata")

_ABOUT = {
    "queue": (
        "waiting for a handler thread",
        "raise num.io.threads (8 by default), unless the broker's CPU or disk is already full",
    ),
    "local": (
        "in the handler",
        "check the log disks' latency, flush.messages, recompression (compression.type) and any authorizer",
    ),
    "remote": (
        "waiting for replicas",
        "find the slow follower, by its disk and network, and raise num.replica.fetchers (1 by default) on it",
    ),
    "response_queue": ("waiting for a network thread", "raise num.network.threads"),
    "send": (
        "sending the response",
        "check the network to the clients, and consumers that read old data from disk rather than the page cache",
    ),
    "throttle": (
        "held back by a quota",
        "raise the client's quota (producer_byte_rate, consumer_byte_rate or request_percentage), or send less",
    ),
}

# Each broker's requests of one type, summed apart by whether they were throttled, and slow for long.
# A cold start or a pause slows only a few intervals in a row.
_SUMS = f"""
with timed as (
    select *, queue_ns + local_ns + if(request like 'Fetch%', 0, remote_ns) + response_queue_ns + send_ns
        >= {_SLOW_NS}::hugeint * requests as is_slow
    from kafka_request where request in (select unnest(?::varchar[]))
), stretches as (
    select *, count(*) filter (not is_slow) over (partition by process_id, request order by end_ns) as stretch
    from timed
), judged as (
    select *, is_slow and count(*) over (partition by process_id, request, stretch, is_slow) >= {_SLOW_INTERVALS}
        as lasted
    from stretches
)
select process_id, coalesce(p.name, p.id) as broker, request, lasted, throttle_ns > 0 as throttled,
    count(*) as intervals, sum(requests) as requests, {", ".join(f"sum({phase}_ns) as {phase}_ns" for phase in PHASES)}
from judged join process p on p.id = process_id group by 1, 2, 3, 4, 5 order by 1, 3
"""


class RequestTime(obsdk.Cause):
    """A broker's produce, fetch, commit or metadata requests averaged 100 ms in 10 intervals running, not counting a
    fetch's wait for data; or quotas held them back for 5 s in all.

    That depends on the phase that took longest: more threads, a faster disk or follower, or a larger quota.
    """

    kind = "request_time"
    broker: str
    request: str
    phase: str
    requests: int
    total_s: float
    mean_ms: dict[str, float]

    def words(self, app: obsdk.Application) -> obsdk.Words:
        where, fix = _ABOUT[self.phase]
        return obsdk.Words(
            f"{self.request} requests to {self.broker} spend their time {where}",
            f"{self.broker}: {self.request} requests spent {obsdk.format_seconds(self.total_s)} in all {where}. "
            f"The mean of the {obsdk.counted(self.requests, 'request')} at those times: {_split(self.mean_ms)}.",
            [obsdk.Fix(fix)],
        )


def find(app: obsdk.Application) -> Iterator[obsdk.Cause | obsdk.Looked]:
    rows, longest = app.query(_SUMS, list(_WATCHED)), 0
    for (_, request), grouped in itertools.groupby(rows, key=lambda row: (row["process_id"], row["request"])):
        sums = list(grouped)
        longest = max(longest, sum(row["intervals"] for row in sums))
        phases = [p for p in PHASES if p != "throttle" and not (p == "remote" and request.startswith("Fetch"))]
        if slow := [row for row in sums if row["lasted"]]:
            yield _cause(slow, phases)
        if sum(row["throttle_ns"] for row in sums) >= _THROTTLED_NS:
            yield _cause([row for row in sums if row["throttled"]], [*phases, "throttle"], "throttle")
    if produced := [row for row in rows if row["request"] == "Produce"]:
        app.notes.append(f"The mean Produce request: {_split(_cause(produced, list(PHASES)).mean_ms)}.")
    why_not = "too few requests were seen" if app.has("kafka_request") else "capture a broker, or give its request log"
    yield obsdk.Looked(RequestTime, longest >= _SLOW_INTERVALS, why_not)


def _cause(sums: list[Row], phases: list[str], phase: str | None = None) -> RequestTime:
    requests = sum(row["requests"] for row in sums)
    totals = {name: sum(row[f"{name}_ns"] for row in sums) for name in phases}
    phase = phase or max(phases, key=totals.__getitem__)
    return RequestTime(
        broker=sums[0]["broker"],
        request=sums[0]["request"],
        phase=phase,
        requests=requests,
        total_s=totals[phase] / 1e9,
        mean_ms={name: ns / requests / 1e6 for name, ns in totals.items()},
    )


def _split(mean_ms: dict[str, float]) -> str:
    longest = sorted(mean_ms.items(), key=lambda item: -item[1])[:3]
    return ", ".join(f"{ms:,.1f} ms {_ABOUT[phase][0]}" for phase, ms in longest if ms >= 0.05) or "under 1 ms"
