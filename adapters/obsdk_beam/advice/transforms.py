"""Which transform takes the time, and whether fusion keeps it from using the workers."""

import json
from collections.abc import Iterator
from dataclasses import dataclass

import obsdk
from obsdk import Fix, Looked, Words, format_seconds

_SHORTEST_S = 2
_SHARE_OF_STAGE = 0.5
_SHARE_OF_RUN = 0.25
_OCCUPIED = 0.4
"""Below this share of its stage's life, a transform mostly waits for input, and keeps up with it."""
_UNDERUSED = 0.5
_FAN_OUT = 10
_BLOCKED = 0.3


@dataclass
class _Transform:
    stage: str
    stage_name: str
    name: str
    key: str
    after: list[str]
    seconds: float
    longest_s: float
    """Its time in the one bundle or task where it took longest."""
    cold_s: float
    elements_in: float | None
    elements_out: float | None

    @property
    def fan_out(self) -> float:
        return (self.elements_out or 0) / self.elements_in if self.elements_in else 0


@dataclass
class _Load:
    """How a stage's bundles or tasks overlap."""

    busy_s: float = 0
    wall_s: float = 0
    peak: int = 0

    @property
    def parallelism(self) -> float:
        return self.busy_s / self.wall_s


class SlowTransform(obsdk.Cause):
    """One Beam transform has half of its stage's work, for 2 s, a quarter of the run and 40% of the stage's life.

    Make it cheaper for each element: set up once, and batch calls to services. The figure is a bound.
    """

    kind = "slow_transform"
    label = "slow transforms"
    transform: str
    seconds: float
    share_of_stage: float
    elements: float | None
    next_transform: str | None
    next_s: float | None

    def words(self, app: obsdk.Application) -> Words:
        evidence = (
            f"{self.transform} takes {format_seconds(self.seconds)}, {self.share_of_stage:.0%} of its stage's work"
        )
        if self.elements:
            evidence += f", at {format_seconds(self.seconds / self.elements)} for each of {self.elements:,.0f} elements"
        if self.next_transform:
            evidence += f"; next is {self.next_transform}, with {format_seconds(self.next_s or 0)}"
        setup, batch = (
            ("setup()", "BatchElements") if _python(app) else ("@Setup", "GroupIntoBatches, which needs keys")
        )
        fixes = f"open connections and load models once, in {setup}", f"batch calls to services with {batch}"
        return Words(
            f"The transform {self.transform}",
            evidence,
            [Fix(text, changes_code=True) for text in fixes],
            "tuning the other transforms of its stage" if self.next_transform else None,
            "its own time, within the time that its stage ran",
        )


class Fusion(obsdk.Cause):
    """A slow Beam transform is fused to its input, and runs on at most half of the workers or slots.

    Put a `Reshuffle` before it, or after the fan-out above it. The bound has it spread over every worker.
    """

    kind = "fusion"
    transform: str
    parallelism: float
    workers: int
    fan_out: str | None
    fan_in_elements: float | None
    fan_out_elements: float | None

    def words(self, app: obsdk.Application) -> Words:
        fused, place = "its input, and has that input's parallelism", f"before {self.transform}"
        if self.fan_out:
            fused = (
                f"{self.fan_out}, which makes {self.fan_out_elements:,.0f} elements from {self.fan_in_elements:,.0f}"
            )
            place = f"after {self.fan_out}"
        reshuffle = "Reshuffle" if _python(app) else "Reshuffle.viaRandomKey()"
        return Words(
            f"Fusing {self.transform} to {self.fan_out or 'its input'}",
            f"{self.transform} runs {self.parallelism:.1f} bundles at a time where {self.workers} could run: "
            f"it is fused to {fused}",
            [Fix(f"put a {reshuffle} {place}, which ends the fused stage", changes_code=True)],
            "more workers: the stage has no more bundles to give them",
            f"{self.transform} spread evenly over {self.workers}",
        )


def _python(app: obsdk.Application) -> bool:
    return app.framework == "beam" and not app.streaming  # Java's direct runner is read as a stream.


def find(app: obsdk.Application) -> Iterator[obsdk.Cause | Looked]:
    transforms = _transforms(app)
    if not transforms or (app.framework == "beam" and not app.ended and not transforms[0].seconds):
        app.cannot_see.append("time per Beam transform (needs a capture of the workers, with bundles that ended)")
        return
    ((run_s,),) = app.sql(
        "select (max(coalesce(end_ns, ?)) - min(start_ns)) / 1e9 from span where kind = 'task'", app.end_ns
    )
    loads = _loads(app)
    workers = max(
        max((load.peak for load in loads.values()), default=0), sum(p.slots or 0 for p in app.timeline.processes)
    )
    fuses = app.framework != "beam" or any(transform.after for transform in transforms)
    found = False
    # A transform that emits into a blocked output is sampled as running.
    blocked = {row[0] for row in app.sql(_BLOCKED_STAGES, _BLOCKED)}
    for stage, load in loads.items():
        peers = {transform.key: transform for transform in transforms if transform.stage == stage}
        slowest = next(iter(peers.values()), None)
        if not slowest or not slowest.seconds or not load.wall_s or stage in blocked:
            continue
        if slowest.seconds - slowest.cold_s < _SHORTEST_S:
            continue
        share = slowest.seconds / sum(peer.seconds for peer in peers.values())
        wall_s = max(slowest.longest_s, slowest.seconds / load.parallelism)
        if share >= _SHARE_OF_STAGE and wall_s >= max(_SHORTEST_S, _SHARE_OF_RUN * run_s, _OCCUPIED * load.wall_s):
            found = True
            yield _slow(slowest, share, min(slowest.seconds, load.wall_s), peers)
            if fuses and workers > 1 and slowest.seconds / wall_s <= _UNDERUSED * workers:
                yield from _fusion(slowest, peers, workers, wall_s)
    # Python gives its transforms' times with a bundle's result.
    if not found and _python(app) and app.sql(_UNFINISHED):
        app.cannot_see.append("time per Beam transform in bundles that failed or did not end")
    elif not found and any(transform.stage in blocked for transform in transforms):
        app.cannot_see.append("time per Beam transform in backpressured stages")
    else:
        yield Looked(SlowTransform)
        yield from [Looked(Fusion, workers > 1 or not found, "only one worker was seen")] if fuses else []


def panels(app: obsdk.Application) -> Iterator["obsdk.Panel"]:
    if transforms := _transforms(app):
        rows = [(t.name, t.stage_name, t.seconds, t.elements_in, t.elements_out) for t in transforms]
        panel = obsdk.Panel("Beam transforms").text("Sampled time in each transform, without those that it feeds.")
        yield panel.table(["Transform", "Stage", "Time", "In", "Out"], rows, units={"Time": "s"}, bar="Time")


def _slow(slow: _Transform, share: float, wall_s: float, peers: dict[str, _Transform]) -> SlowTransform:
    second = next((peer for peer in peers.values() if peer is not slow), None)
    return SlowTransform(
        span_id=slow.stage,
        at_most_s=wall_s,
        transform=slow.name,
        seconds=slow.seconds,
        share_of_stage=share,
        elements=slow.elements_in,
        next_transform=second.name if second else None,
        next_s=second.seconds if second else None,
    )


def _fusion(slow: _Transform, peers: dict[str, _Transform], workers: int, wall_s: float) -> Iterator[Fusion]:
    # With fewer elements than workers, there is nothing to spread.
    if (fan := _fan_out(slow, peers)) or slow.elements_in is None or slow.elements_in >= workers:
        yield Fusion(
            span_id=slow.stage,
            at_most_s=wall_s - slow.seconds / workers,
            transform=slow.name,
            parallelism=slow.seconds / wall_s,
            workers=workers,
            fan_out=fan.name if fan else None,
            fan_in_elements=fan.elements_in if fan else None,
            fan_out_elements=fan.elements_out if fan else None,
        )


def _fan_out(slow: _Transform, peers: dict[str, _Transform]) -> _Transform | None:
    """The transform above it in its stage that multiplies elements most, if one does so by much."""
    above = list(slow.after)
    for key in above:
        above += [name for name in peers[key].after if name not in above] if key in peers else []
    widest = max((peers[key] for key in above if key in peers), key=lambda transform: transform.fan_out, default=None)
    return widest if widest and widest.fan_out >= _FAN_OUT else None


def _transforms(app: obsdk.Application) -> list[_Transform]:
    rows = app.sql(
        """select t.parent_id, s.name, t.name, t.key, t.attributes->>'obsdk.beam.after',
                  max(value) filter (m.name = 'own_time') / 1e9 as seconds,
                  max(value) filter (m.name = 'longest_own_time') / 1e9,
                  coalesce(max(value) filter (m.name = 'cold_own_time'), 0) / 1e9,
                  max(value) filter (m.name = 'elements_in'), max(value) filter (m.name = 'elements_out')
           from span t join span s on s.id = t.parent_id join measure m on m.subject_id = t.id
           where t.id like 'transform:%' group by all order by seconds desc, 1, 4"""
    )
    return [
        _Transform(stage, title, name, key, json.loads(after or "[]"), *rest)
        for stage, title, name, key, after, *rest in rows
    ]


def _loads(app: obsdk.Application) -> dict[str, _Load]:
    rows = app.sql(
        """with tasks as (select parent_id, start_ns, coalesce(end_ns, ?) as end_ns from span
                          where kind = 'task' and start_ns is not null),
           steps as (select parent_id, start_ns as "at", 1 as change from tasks
                     union all select parent_id, end_ns, -1 from tasks),
           levels as (select parent_id, sum(change) over w as running, (lead("at") over w - "at") / 1e9 as seconds
                      from steps window w as (partition by parent_id order by "at", change rows unbounded preceding))
           select parent_id, sum(running * seconds), sum(seconds), max(running)
           from levels where running > 0 group by 1""",
        app.end_ns,
    )
    return {stage: _Load(busy or 0, wall or 0, int(peak)) for stage, busy, wall, peak in rows}


_UNFINISHED = "select 1 from span where kind = 'task' and status is distinct from 'succeeded' limit 1"
_BLOCKED_STAGES = """
    select s.parent_id from measure m join span s on s.id = subject_id
    where m.start_ns is null and m.name in ('busy', 'idle', 'backpressured')
    group by 1 having sum(value) filter (m.name = 'backpressured') > ? * sum(value)"""
