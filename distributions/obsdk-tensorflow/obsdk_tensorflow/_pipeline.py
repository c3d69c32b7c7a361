"""The tf.data stages of one worker: what each did, and which of them the steps were waiting for."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from obsdk import Array, Intervals
from obsdk_tensorflow._events import Events

_OWN_THREAD = re.compile(r"Prefetch|.*Parallel.*|MapAndBatch|ParseExample.*|DataService.*")
_DECORATION = re.compile(r"^(Legacy)?Parallel|AndBatch$|V\d+$")
WRAPPERS = ("Root", "Model", "MaxIntraOpParallelism", "PrivateThreadPool")
"""What tf.data puts around every pipeline."""
# A distributed dataset has a second pipeline, which only prefetches the first one's batches to a device.
_DEVICE_COPIER = r"Iterator::(Root::)?Prefetch::Generator"
_MOST_DEPTH = 200
_SAMPLED = 500
_GIL_TURN_NS = 5_000_000


@dataclass(eq=False)
class Stage:
    """One transformation, over all its iterators. Its path runs from the consumer, as in `Root::Prefetch::Map`."""

    path: str
    consumer: Stage | None
    inputs: list[Stage] = field(default_factory=list)
    events: Array = field(default_factory=lambda: np.zeros(0, np.int64))
    """In order of time."""
    renewals: list[int] = field(default_factory=list)
    """Times at which it was past its first pass."""
    is_spent: bool = False
    """Whether it feeds a cache that is full by the profile's end."""
    stats: dict[str, str | int] = field(default_factory=dict)
    label: str = ""
    has_own_thread: bool = False
    parallelism: int = 1
    work_ns: int = 0
    """Its own time during the steps, summed over threads."""
    ops: Counter[str] = field(default_factory=Counter)
    """The nanoseconds of its function, by type of op."""
    computing: Intervals = field(default_factory=lambda: Intervals([], []))
    """When its function ran."""
    awaited: Intervals = field(default_factory=lambda: Intervals([], []))
    """When a step waited for its own work."""
    gil_ns: int = 0
    """If its function was seen to hold the GIL, the time of the steps' own Python while that function ran."""

    @property
    def name(self) -> str:
        return re.sub(r"\[\d+]", "", self.path.rpartition("::")[2])

    @property
    def kind(self) -> str:
        """Its name as the user wrote it, before tf.data made it parallel or fused it with a batch."""
        return _DECORATION.sub("", self.name)

    @property
    def runs_python(self) -> bool:
        return 2 * sum(ns for op, ns in self.ops.items() if "PyFunc" in op) > self.ops.total()

    @property
    def cpu_ns(self) -> int:
        """Python and readers may only be waiting."""
        return 0 if self.runs_python or not self.ops else self.work_ns

    @property
    def feeds_cache(self) -> bool:
        return any("Cache" in stage.name for stage in self.downstream())

    def upstream(self) -> Iterator[Stage]:
        """Itself and all that feeds it, with sources last."""
        yield self
        for stage in self.inputs:
            yield from stage.upstream()

    def downstream(self) -> Iterator[Stage]:
        """All that it feeds, nearest first."""
        if self.consumer:
            yield self.consumer
            yield from self.consumer.downstream()

    def within(self, kinds: tuple[str, ...]) -> Stage | None:
        """The stage of one of these kinds whose function made it, as an interleave's makes a reader for each file."""
        return next((s for s in self.downstream() if s.kind in kinds and self.path.startswith(f"{s.path}[")), None)


class Pipeline:
    def __init__(self, host: Events) -> None:
        self._host = host
        self.stages = _stages(host)
        """Each comes after its consumer."""
        self._calls = host.named(r"InstantiatedCapturedFunction::Run\w*")
        self._runs, self._owner = self._function_runs()
        roots = [stage.stats.get("cpu_budget") for stage in self.stages if stage.name in WRAPPERS]
        self.cores = max((budget for budget in roots if isinstance(budget, int)), default=0) or None

    def does(self, events: Array) -> Array:
        """Whether each event is part of a stage's function, rather than of the model."""
        pooled = np.array([name.startswith("tf_data_private") for name in self._host.threads])
        return np.asarray(pooled[self._host.thread[events]] | (self._host.enclosing(events, self._runs) >= 0))

    def _function_runs(self) -> tuple[Array, Array]:
        """The events in which functions ran, and for each event of the host its stage's position, or -1.

        A call lies in its stage's event. An asynchronous one follows the event of its stage's input instead.
        The executor's events, on any thread, have the id of their call.
        """
        host, calls = self._host, self._calls
        owner, consumer = np.full((2, len(host.start) + 1), -1, np.int32)
        positions = {stage: position for position, stage in enumerate(self.stages)}
        for stage, position in positions.items():
            owner[calls[host.enclosing(calls, stage.events) >= 0]] = position
            consumer[stage.events] = positions[stage.consumer] if stage.consumer else -1
        detached = host.named("InstantiatedCapturedFunction::RunAsync")
        owner[detached] = consumer[host.preceding(detached, np.flatnonzero(consumer >= 0))]
        executions = host.named("ExecutorState::Process") if len(calls) else calls
        call_ids, ids = host.numbers(calls, "id"), host.numbers(executions, "id")
        known, order = np.isin(ids, call_ids), np.argsort(call_ids)
        owner[executions[known]] = owner[calls[order[np.searchsorted(call_ids, ids[known], sorter=order)]]]
        return np.append(calls, executions[known]), owner

    def measure(self, ops: Array, steps: Intervals) -> None:
        """Give each stage its work. `ops` are those of its functions."""
        host = self._host
        ops = host.outermost(ops)
        owners, op_ns = self._owner[host.enclosing(ops, self._runs)], steps.within(host.start[ops], host.end[ops])
        for position, stage in enumerate(self.stages):
            stage.computing = host.cover(ops[owners == position])
            by_name = np.bincount(host.name[ops[owners == position]], op_ns[owners == position])
            for name in np.flatnonzero(by_name):
                stage.ops[host.names[name].rpartition(":")[2].strip()] += int(by_name[name])
            if stage.has_own_thread and stage.kind not in ("Batch", "DataService"):
                stage.work_ns = stage.ops.total()  # Its events are only waits.
                continue
            inner = np.concatenate([stage.events[:0], *(source.events for source in stage.inputs)])
            parts = (stage.events, inner[host.enclosing(inner, stage.events) >= 0])
            whole_ns, inner_ns = (int(steps.within(host.start[part], host.end[part]).sum()) for part in parts)
            stage.work_ns = max(whole_ns - inner_ns, 0)

    def blame(self, waits: Intervals) -> None:
        """Pass each wait up the pipeline for as long as an input is at work. The stage where it stops is its cause."""
        self._blame([stage for stage in self.stages if not stage.consumer], waits)

    def _blame(self, stages: list[Stage], waits: Intervals) -> Intervals:
        """Gives the waits that none of these stages explains."""
        for stage in sorted(stages, key=lambda stage: stage.name == "Prefetch" and not stage.inputs):
            # An event that was open when the profile began is missing, though those of its inputs are there.
            recorded = self._host.cover(stage.events) | stage.computing
            unrecorded = Intervals([-(2**61)], recorded.starts[:1] if recorded.ns else [2**61])
            rest = self._blame(stage.inputs, waits & (recorded | unrecorded))
            stage.awaited = rest & recorded
            waits = (waits - recorded - unrecorded) | (rest - recorded)
        return waits

    def blame_for_gil(self, in_python: Intervals) -> None:
        """A call from Python that has done its work returns only once it has the GIL again."""
        host = self._host
        for stage in (stage for stage in self.stages if stage.runs_python):
            executions = host.named("EagerExecute")
            executions = executions[~self.does(executions)]
            callers = host.enclosing(executions, host.named(r"TFE_Py_\w*Execute\w*"))
            done, returned = host.end[executions[callers >= 0]], host.end[callers[callers >= 0]]
            stalls = (returned - done)[stage.computing.within(done, returned) > 0]
            if len(stalls) and np.median(stalls) > _GIL_TURN_NS / 2:
                stage.gil_ns = (in_python & stage.computing).ns

    def second_pass_ns(self, stage: Stage) -> int | None:
        """From when it was going over its input again: for `repeat`, or for a new epoch's iterator."""
        host = self._host
        stage = stage.within(("Interleave", "FlatMap")) or stage
        if not len(stage.events):
            return None
        first, last = host.start[stage.events[[0, -1]]]
        # A new iterator can have the address, and so the id, of the one before it.
        makings = host.named(r".*: ?MakeIterator")
        for repeat in (one for one in stage.downstream() if "Repeat" in one.name and one.inputs):
            own = host.named("MakeIterator::.*")
            own = own[(host.enclosing(own, repeat.events) >= 0) & (host.enclosing(own, repeat.inputs[0].events) < 0)]
            makings = np.append(makings, own)
        made = host.start[makings]
        renewals = list(stage.renewals)
        while len(stage.inputs) == 1:  # A repeat may also stand before it.
            stage = stage.inputs[0]
            renewals += stage.renewals
        return min([*renewals, *made[(first < made) & (made < last)].tolist()], default=None)


def _stages(host: Events) -> list[Stage]:
    by_path: dict[str, Stage] = {}
    iterators = host.named(rf"(?!{_DEVICE_COPIER}$)Iterator::.+")
    repeated = host.named(r"Iterator::.*Repeat\[[1-9]\d*]::.+")
    positions = np.zeros(len(host.names), np.int64)
    numbered: dict[Stage, int] = {}
    for name in np.unique(host.name[iterators]):
        # An index counts epochs or files, except where it tells apart the inputs of a stage that has several.
        path = re.sub(r"(Repeat|Interleave\w*|FlatMap)\[\d+]", r"\1[]", host.names[name])
        path = path.replace("CacheImpl", "Cache")  # A cache's inner iterator is named as if it stood beside it.
        stage, parts = None, path.split("::")[1:_MOST_DEPTH]
        for depth in range(1, len(parts) + 1):
            own = re.sub(r"\[\d*]$", "", "::".join(parts[:depth]))
            stage = by_path[own] = by_path.get(own) or Stage(own, stage)
        if stage:
            positions[name] = numbered.setdefault(stage, len(numbered))
    for stage, position in numbered.items():
        events = host.outermost(iterators[positions[host.name[iterators]] == position])
        stage.events = events[np.argsort(host.start[events], kind="stable")]
        sample = stage.events[:: len(events) // _SAMPLED + 1]
        stage.renewals = host.start[sample[1:][np.diff(host.numbers(sample, "id")) != 0]].tolist()
        stage.renewals += host.start[stage.events[np.isin(stage.events, repeated)][:1]].tolist()
        stage.stats = host.stats(stage.events[len(stage.events) // 2])
        stage.parallelism = max(given, 1) if isinstance(given := stage.stats.get("parallelism"), int) else 1
    is_distributed = bool(len(host.named(_DEVICE_COPIER)))
    for stage in by_path.values():
        stage.has_own_thread = bool(_OWN_THREAD.fullmatch(stage.name)) or (is_distributed and stage.name in WRAPPERS)
        if stage.consumer:
            stage.consumer.inputs.append(stage)
    stages = [stage for root in by_path.values() if not root.consumer for stage in root.upstream()]
    for stage in stages:
        if cache := next((one for one in stage.downstream() if "Cache" in one.name), None):
            filled = host.end[cache.inputs[0].events].max(initial=0)
            stage.is_spent = host.start[cache.events].max(initial=0) > filled
    _label(stages)
    return stages


def _label(stages: list[Stage]) -> None:
    """Stages of one kind are counted from the source, as their lines stand in the program."""
    totals, seen = Counter(stage.kind for stage in stages), Counter[str]()
    for stage in reversed(stages):
        seen[stage.kind] += 1
        given = str(stage.stats.get("name") or "").removeprefix("fused(").partition(",")[0]
        if given and stage.kind != "Prefetch" and not re.search(r"Dataset\w*(:\d+|/_\d+)?$", given):
            stage.label = f"{stage.kind} '{given}'"
        else:
            stage.label = f"{stage.kind} {seen[stage.kind]}" if totals[stage.kind] > 1 else stage.kind
