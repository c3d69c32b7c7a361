"""Slow and failing checkpoints, traced to the phase and subtask where the time was lost."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

import obsdk
from obsdk import Fix, Words, format_seconds, kinds
from obsdk_flink.advice import remedies
from obsdk_flink.advice.graph import Stage
from obsdk_flink.read.tables import PHASES

_SLOW_S = 1.0
_STUCK_S = 60
_NEEDS_PHASES = Fix("read the job's archive or REST API, or capture it, to see the phase and subtask to blame")
# Whatever the setting, Flink aligns the barriers of a vertex that has one such input.
_ALWAYS_ALIGNED = {"FORWARD", "RESCALE", "BROADCAST"}
_PHASE_WORDS = {
    "start_delay": "waiting for the barrier (start delay)",
    "alignment": "aligning its inputs' barriers",
    "sync": "in the synchronous snapshot",
    "async": "writing the snapshot (the asynchronous part)",
}


class Checkpoints(obsdk.Cause):
    """A stream's checkpoints fail, hang, take half their interval or timeout, or stop a subtask for a tenth of it.

    Shorten the phase that is named, in that subtask: the barrier's wait, the snapshot, or writing it to storage.
    """

    kind = "checkpoint"
    label = "checkpoints"


class _LastCheckpoints(Checkpoints):
    label = "the last checkpoints"


class StuckCheckpoint(Checkpoints):
    name: str
    pending_s: float

    def words(self, app: obsdk.Application) -> Words:
        summary = f"Flink's {self.name} has not completed after {format_seconds(self.pending_s)}"
        fix = Fix("look at the subtasks that have not acknowledged it, for a blocked operator or slow storage")
        return Words(summary, summary, [fix])


class _Traced(Checkpoints):
    """With the subtask and the phase that lost the most time, where phases are known."""

    explains = ("backpressure", "bottleneck", "skew", "straggler")
    _stages: dict[str, Stage]
    subtask: int | None = None
    phase: str | None = None
    phase_s: float | None = None
    """In each checkpoint."""
    without_phase_s: float | None = None
    """How long one would take without it, at the least."""
    paused_ratio: float | None = None
    """The share of its time for which that subtask stood still in snapshots."""

    def covers(self, other: obsdk.Cause) -> bool:
        """Flink counts a synchronous snapshot as busy time. Where that is most of it, this cause says it all."""
        return other.span_id == self.span_id and 2 * (self.paused_ratio or 0) > (getattr(other, "busy_ratio", 1) or 1)

    def _place(self) -> str:
        stage = self._stages[self.span_id or ""]
        return f"{stage.label(self.subtask or 0)} of {stage.name}"

    def _words(self, app: obsdk.Application, summary: str, evidence: str, *last: Fix) -> Words:
        if not self.phase:
            return Words(summary, evidence, [_NEEDS_PHASES, *last])
        stage = self._stages[self.span_id or ""]
        evidence += f"; {self._place()} spends {format_seconds(self.phase_s or 0)} of each {_PHASE_WORDS[self.phase]}"
        evidence += f", without which they could take as little as {format_seconds(self.without_phase_s or 0)}"
        if self.phase != "sync":
            return Words(summary, evidence, [*self._fixes(app, stage), *last])
        fix = "shorten snapshotState(), which stops processing: flush less there, or keep large state in keyed state"
        evidence += f"; it takes no records for {self.paused_ratio or 0:.0%} of its time"
        basis = "the time that the subtask stood still in these snapshots"
        return Words(f"Snapshotting {stage.name}", evidence, [Fix(fix, changes_code=True), *last], basis=basis)

    def _fixes(self, app: obsdk.Application, stage: Stage) -> Iterator[Fix]:
        config, overtakes = remedies.job_facts(app), _ALWAYS_ALIGNED.isdisjoint(stage.strategies or ())
        if self.phase == "async":
            yield Fix("check the checkpoint storage's throughput")
            if not remedies.keeps_state_on_heap(app):
                yield from remedies.switch_on(app, remedies.INCREMENTAL, "with RocksDB")
        elif not stage.inputs or (overtakes and config.get("unaligned")):
            text = "barriers wait for no buffered records here, so shorten the longest single record or burst of timers"
            yield Fix(text, changes_code=True)
        else:
            yield Fix("barriers queue behind its records: make it faster", changes_code=True)
            yield from remedies.unaligned_checkpoints(app, self._stages.values()) if overtakes else ()
            yield from remedies.switch_on(app, remedies.DEBLOAT)


class SlowCheckpoints(_Traced):
    slow: int
    completed: int
    median_s: float
    interval_s: float

    def words(self, app: obsdk.Application) -> Words:
        # Slow checkpoints delay the next, so their spacing in a log is not the interval that was set.
        pace = "at an interval of" if "interval_ms" in remedies.job_facts(app) else "and one starts every"
        took, interval = format_seconds(self.median_s), format_seconds(self.interval_s)
        evidence = f"{self.slow} of {self.completed} completed checkpoints are slow, typically {took}"
        return self._words(app, f"Checkpoints take {took}", f"{evidence}, {pace} {interval}")


class FailedCheckpoints(_Traced):
    failed: int
    completed: int | None
    error: str
    unanswered: int = 0
    """How many of them `subtask` never acknowledged."""

    def covers(self, other: obsdk.Cause) -> bool:
        """A subtask that missed its checkpoints reports no phases, and may have been busy only with those snapshots."""
        stalled = isinstance(other, kinds.SlowInstance) and other.span_id == self.span_id
        stalled = stalled and getattr(other, "instance", None) == str((self.subtask or 0) + 1)
        return stalled or super().covers(other)

    def words(self, app: obsdk.Application) -> Words:
        summary = (
            f"{self.failed} of {'the' if self.completed is None else self.failed + self.completed} checkpoints failed"
        )
        evidence = f"{summary}: {self.error.rstrip('.')}"
        if "expired" not in self.error:
            fix = Fix("find the exception in the TaskManager's log, and check the checkpoint storage")
            return Words(summary, evidence, [fix])
        if not self.unanswered:
            return self._words(app, summary, evidence, remedies.longer_timeout(app))
        evidence += f"; in {self.unanswered}, {self._place()} did not answer in time"
        fix = Fix("its inputs did answer, so look there for a blocked operator, backpressure or slow storage")
        return Words(summary, evidence, [fix, remedies.longer_timeout(app)])


@dataclass
class _Checkpoint:
    id: str
    status: str
    start_s: float
    seconds: float
    error: str | None
    parts: dict[str, dict[int, dict[str, float] | None]] = field(default_factory=lambda: defaultdict(dict))
    """For each stage and subtask, the seconds in each phase, or None if it never acknowledged."""


def find(app: obsdk.Application, stages: dict[str, Stage]) -> Iterator[obsdk.Cause | obsdk.Looked]:
    checkpoints = _read(app, stages)
    yield from _failing(app, checkpoints, stages)
    yield from _stuck(app, checkpoints)
    if not checkpoints:
        return
    config = remedies.job_facts(app)
    completed = [checkpoint for checkpoint in checkpoints if checkpoint.status == "succeeded"]
    spacing = [later.start_s - earlier.start_s for earlier, later in pairwise(checkpoints)]
    interval = config.get("interval_ms", 0) / 1000 or (statistics.median(spacing) if spacing else None)
    slow = _slow(completed, min(filter(None, (interval, config.get("timeout_ms", 0) / 1000)), default=0))
    if not slow:
        yield obsdk.Looked(_LastCheckpoints if any(g.code == "checkpoints_dropped" for g in app.gaps) else Checkpoints)
    elif not interval:
        app.cannot_see.append("whether checkpoints are slow for their interval")
    elif 2 * len(slow) < len(completed):
        app.notes.append(f"{len(slow):,} of {len(completed):,} completed checkpoints were slow.")
    else:
        place = _blame(slow, checkpoints, stages) or {
            "span_id": max(slow, key=lambda checkpoint: checkpoint.seconds).id
        }
        place |= {"median_s": statistics.median(checkpoint.seconds for checkpoint in slow), "interval_s": interval}
        place |= _without_pauses(app, place)
        yield SlowCheckpoints(_stages=stages, slow=len(slow), completed=len(completed), **place)
    if not any(checkpoint.parts for checkpoint in checkpoints):
        app.cannot_see.append("checkpoint phases")


def _without_pauses(app: obsdk.Application, place: dict[str, Any]) -> dict[str, Any]:
    """Where snapshots help to fill a vertex, its edits: they count as busy time, and it is faster without them."""
    busy_in = "select busy from stream_load where operator_id = ? and busy >= 0.9"
    paused = place.get("paused_ratio")
    for (busy,) in app.sql(busy_in, place["span_id"]) if paused and app.has("stream_load") else ():
        if paused < 0.9 * busy:
            return {"edits": (obsdk.edits.SpeedUp(place["span_id"], busy / (busy - paused)),)}
    return {}


def _read(app: obsdk.Application, stages: dict[str, Stage]) -> list[_Checkpoint]:
    rows = app.sql(
        """select id, status, start_ns / 1e9, (end_ns - start_ns) / 1e9, error from span
           where kind = 'checkpoint' and name like 'checkpoint%' and status in ('succeeded', 'failed')
             and end_ns >= start_ns order by start_ns"""
    )
    found = {row[0]: _Checkpoint(*row) for row in rows}
    phases = ", ".join(f"coalesce({phase}_ns, 0) / 1e9" for phase in PHASES)
    for id, stage, subtask, total, *seconds in app.sql(
        f"select span_id, stage_span_id, subtask, total_ns, {phases} from checkpoint_subtask order by all"
    ):
        if id in found and stage in stages:
            found[id].parts[stage][subtask] = None if total is None else dict(zip(PHASES, seconds, strict=True))
    return list(found.values())


def _slow(completed: list[_Checkpoint], allowed_s: float) -> list[_Checkpoint]:
    limit, longest_pause = max(_SLOW_S, allowed_s / 2), max(_SLOW_S, allowed_s / 10)
    slow = [c for c in completed if c.seconds >= limit or max(_phase(c, "sync"), default=0) >= longest_pause]
    # The first checkpoint of a healthy job is often slow, while classes load.
    return [] if slow and slow == completed[:1] and slow[0].seconds < 10 * _SLOW_S else slow


def _stuck(app: obsdk.Application, ended: list[_Checkpoint]) -> Iterator[StuckCheckpoint]:
    """The newest checkpoint of a job that goes on, if it has been pending far longer than the others took."""
    newest = app.sql(
        """select id, name, status is null and kind = 'checkpoint', (? - start_ns) / 1e9 from span
           where kind in ('checkpoint', 'restart') and start_ns is not null order by start_ns desc limit 1""",
        app.end_ns,
    )
    for id, name, pending, seconds in () if app.ended else newest:
        if pending and seconds >= max([_STUCK_S, *(2 * c.seconds for c in ended if c.status == "succeeded")]):
            yield StuckCheckpoint(span_id=id, name=name, pending_s=seconds)


def _blame(checkpoints: list[_Checkpoint], among: list[_Checkpoint], stages: dict[str, Stage]) -> dict[str, Any]:
    """The subtask and phase that lost the most time in these checkpoints, as fields of a cause."""
    lost: dict[tuple[str, int, str], float] = defaultdict(float)
    for checkpoint in checkpoints:
        for place, seconds in _own_delays(checkpoint, stages):
            lost[place] += seconds
    if not lost:
        return {}
    (stage, subtask, phase), seconds = max(lost.items(), key=lambda item: item[1])
    fields = {"span_id": stage, "subtask": subtask, "phase": phase, "phase_s": seconds / len(checkpoints)}
    fields["without_phase_s"] = max(statistics.mean(c.seconds for c in checkpoints) - seconds / len(checkpoints), 0)
    if phase == "sync":
        period_s = max(c.start_s + c.seconds for c in among) - among[0].start_s
        # The pause after the last one belongs to it too.
        pauses = [max(later.start_s - c.start_s - c.seconds, 0) for c, later in pairwise(among)] or [0]
        fields |= {"at_most_s": seconds, "paused_ratio": min(seconds / (period_s + statistics.mean(pauses) or 1), 1)}
    return fields


def _phase(checkpoint: _Checkpoint, phase: str) -> Iterator[float]:
    return (part[phase] for parts in checkpoint.parts.values() for part in parts.values() if part)


def _own_delays(checkpoint: _Checkpoint, stages: dict[str, Stage]) -> Iterator[tuple[tuple[str, int, str], float]]:
    """Each subtask's phases, less what it inherited from a barrier that its inputs sent late."""
    sent = {
        stage: [part["start_delay"] + part["alignment"] for part in parts.values() if part]
        for stage, parts in checkpoint.parts.items()
    }
    for stage, parts in checkpoint.parts.items():
        arrivals = [time for source in stages[stage].inputs for time in sent.get(source.id, ())] or [0]
        for subtask, part in parts.items():
            if part:
                aligned = part["start_delay"] + part["alignment"]
                own = part | {
                    "start_delay": part["start_delay"] - max(arrivals),
                    "alignment": aligned - max(part["start_delay"], *arrivals),
                }
                yield from (((stage, subtask, phase), max(seconds, 0)) for phase, seconds in own.items())


def _failing(app: obsdk.Application, ended: list[_Checkpoint], stages: dict[str, Stage]) -> Iterator[obsdk.Cause]:
    if not (failed := [checkpoint for checkpoint in ended if checkpoint.status == "failed"]):
        return
    error = statistics.mode(checkpoint.error or "no reason recorded" for checkpoint in failed)
    # A checkpoint that is declined is dropped at once, so only after a timeout does silence mean anything.
    expired = [checkpoint for checkpoint in failed if "expired" in error and "expired" in (checkpoint.error or "")]
    silent = Counter(place for checkpoint in expired for place in _first_silent(checkpoint, stages))
    # Subtasks still report their phases after the timeout.
    place = _blame(expired, ended, stages) or {"span_id": failed[-1].id}
    for (stage, subtask), count in silent.most_common(1):
        if 2 * count > len(expired):
            place = {"span_id": stage, "subtask": subtask, "unanswered": count}
    completed = None if any(gap.code == "warnings_only" for gap in app.gaps) else len(ended) - len(failed)
    yield FailedCheckpoints(_stages=stages, failed=len(failed), completed=completed, error=error, **place)


def _first_silent(checkpoint: _Checkpoint, stages: dict[str, Stage]) -> Iterator[tuple[str, int]]:
    silent = {stage: [s for s, part in parts.items() if part is None] for stage, parts in checkpoint.parts.items()}
    for stage, subtasks in silent.items():
        if not any(silent.get(source.id) for source in stages[stage].reachable(downstream=False)):
            yield from ((stage, subtask) for subtask in subtasks)
