"""One worker's steps, with each moment given to what held it up."""

import re
from collections import Counter
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

import obsdk
from obsdk import Array, Intervals
from obsdk_tensorflow._events import Events, Profile
from obsdk_tensorflow._pipeline import Pipeline

INPUT, TRACING, COLLECTIVES, COMPUTE = "input", "tracing", "collectives", "compute"
PYTHON, RUNTIME = "Python between ops", "TensorFlow between ops"

# A graph's op is `node:Type`. An eager one has only the event of its dispatch, as has a function.
_OP = r"[\w./>-]*:[A-Z_]\w*|EagerLocalExecute: (?!__)\w+"
_COLLECTIVE = r"(.*: ?)?(Collective(Reduce|Gather|Bcast|AllToAll)\w*|Nccl\w+|Horovod\w+)|.*nccl\w*Kernel.*|all-reduce.*"
_ONLY_WAITS = r".*: ?(\w*(Iterator|PartitionedCall)\w*|(Stateless)?(While|If|Case)|RemoteCall|_(Host)?(Send|Recv))"
# A function that XLA compiled whole runs as one op, of a type with that function's own name.
_COMPILED = re.compile(r".*:__inference_(.+)_\d+")
_MS = 1_000_000


class Step(NamedTuple):
    name: str
    start: int
    end: int


class Tracing(NamedTuple):
    """A call of a tf.function, up to when its new graph began to run."""

    function: str
    start: int
    end: int
    is_repeat: bool
    is_new: bool
    """Whether this tf.function had not been called before, though one of its name may have been."""


class Worker:
    def __init__(self, profile: Profile) -> None:
        self.profile, host = profile, profile.host
        self.name = profile.host_name or profile.source.path.name.partition(".xplane")[0]
        self.pipeline = pipeline = Pipeline(host)
        requests = host.named(r"IteratorGetNext(AsOptional)?Op::DoCompute")
        requests = requests[~pipeline.does(requests)]
        ops = host.named(rf"(?!(?:{_ONLY_WAITS}|{_COLLECTIVE})$)(?:{_OP})")
        of_data = pipeline.does(ops)
        calls = host.having("tf_function_call")
        calls = host.outermost(calls[~pipeline.does(calls)])
        self.steps, self.steps_from = _steps(host, calls, requests, ops[~of_data])
        if not self.steps:
            raise obsdk.InputError(f"{profile.source.name}: shows no op; profile some steps, with host_tracer_level=2")
        self.start, self.end = self.steps[0].start, max(step.end for step in self.steps)
        self.has_input = bool(len(requests) and pipeline.stages)

        whole = Intervals([self.start], [self.end])
        self.tracings = _tracings(host, calls)
        tracing = whole & Intervals.of((one.start, one.end) for one in self.tracings)
        self.steady_ns = (whole - Intervals.of((one.start, one.end) for one in self.tracings if not one.is_repeat)).ns
        """Its time without each function's first tracing, which a longer run would not repeat."""
        self.ops = _Ops(profile, ops[~of_data], whole - tracing)
        idle = whole - tracing - self.ops.busy
        waits = idle & (host.cover(requests) | _renewing_iterators(host))
        exchanges = Intervals([], [])
        for events in profile.planes:
            exchanges |= events.cover(events.named(_COLLECTIVE))
        self.exchanges = bool(exchanges.ns)
        exchanges &= idle - waits
        self.phases = {INPUT: waits, TRACING: tracing, COLLECTIVES: exchanges}
        self.phases[COMPUTE] = whole - waits - tracing - exchanges
        between = self.phases[COMPUTE] - self.ops.busy
        executing = host.cover(host.named("EagerKernelExecute|SessionRun"))
        in_python = between - executing if executing.ns else executing  # One call can outlast the whole profile.
        self.between_ops = {PYTHON: in_python.ns, RUNTIME: between.ns - in_python.ns}
        pipeline.measure(ops[of_data], whole)
        pipeline.blame(waits)
        pipeline.blame_for_gil(in_python)
        for events in profile.planes:
            events.forget_stats()

    @property
    def ns(self) -> int:
        return self.end - self.start

    @property
    def dates_ns(self) -> tuple[int, int]:
        """Its start and end, since the epoch."""
        return self.profile.origin_ns + self.start, self.profile.origin_ns + self.end

    def by_step(self, time: Intervals) -> Array:
        """Its nanoseconds from each step's start to the next one's."""
        cuts = np.array([*(step.start for step in self.steps), self.end])
        return time.within(cuts[:-1], cuts[1:])

    @cached_property
    def own_steps_ns(self) -> Array:
        """Without the waits for other workers."""
        return self.by_step(~self.phases[COLLECTIVES])

    @cached_property
    def own_step_ns(self) -> float:
        """The median, as a stall that could have struck any worker does not make one slow."""
        return float(np.median(self.own_steps_ns))

    def shares(self) -> dict[str, Counter[str]]:
        """For each phase, its nanoseconds by what took them."""
        stages = Counter({f"tf.data {stage.label}": stage.awaited.ns for stage in self.pipeline.stages})
        stages["tf.data, in no stage"] = self.phases[INPUT].ns - stages.total()
        tracings: Counter[str] = Counter()
        for tracing in self.tracings:
            tracings[f"tracing {tracing.function}"] += min(tracing.end, self.end) - max(tracing.start, self.start)
        return {
            INPUT: +stages,
            TRACING: +tracings,
            COLLECTIVES: +Counter({"waiting for other workers": self.phases[COLLECTIVES].ns}),
            COMPUTE: self.ops.path_ns + Counter(self.between_ops),
        }


class _Ops:
    """The model's ops. Of those that run at once, the one that ends last is on the path, and a device's come first."""

    def __init__(self, profile: Profile, host_ops: Array, during: Intervals) -> None:
        self.path_ns: Counter[str] = Counter()
        self.runs: Counter[str] = Counter()
        self.busy = Intervals([], [])
        for device in profile.devices:
            self._add(device, *_kernels(device), during)
        self.device_ns = self.busy.ns
        names = [_COMPILED.sub(r"\1:_XlaRun", name.removeprefix("EagerLocalExecute: ")) for name in profile.host.names]
        self._add(profile.host, host_ops, profile.host.name[host_ops], names, during)

    def _add(self, events: Events, ops: Array, labels: Array, names: list[str], during: Intervals) -> None:
        order = np.argsort(-events.end[ops], kind="stable")
        starts, ends = events.start[ops[order]], events.end[ops[order]]
        ends[1:] = np.clip(np.minimum.accumulate(starts)[:-1], starts[1:], ends[1:])
        path_ns = np.bincount(labels[order], (during - self.busy).within(starts[::-1], ends[::-1])[::-1])
        runs = np.bincount(labels)
        for label in np.flatnonzero(path_ns):
            self.path_ns[names[label]] += int(path_ns[label])
            self.runs[names[label]] += int(runs[label])
        self.busy |= during & events.cover(ops)


def op_type(label: str) -> str:
    return label.rpartition(":")[2].removesuffix(" on the device")


def _kernels(device: Events) -> tuple[Array, Array, list[str]]:
    """A GPU's kernels or a TPU's ops, each named after the op that it is part of. Other lines repeat these."""
    lines = np.array([name.startswith("Stream") or name == "XLA Ops" for name in device.threads])
    kernels = np.setdiff1d(np.flatnonzero(lines[device.thread]), device.named(_COLLECTIVE))
    ops = device.numbers(kernels, "tf_op" if "tf_op" in device.stat_names.values() else "level 0")
    keys, labels = np.unique(np.where(ops > 0, ops, -1 - device.name[kernels]), return_inverse=True)
    names = [device.stat_names.get(key, "") if key > 0 else device.names[-1 - key][:80] for key in keys.tolist()]
    return kernels, labels, [f"{name} on the device" for name in names]


def _renewing_iterators(host: Events) -> Intervals:
    """Python drops the last epoch's iterator as it does any tensor, and then waits for its threads to stop."""
    makings, drops = host.named(r".*: ?(MakeIterator|DeleteIterator)"), host.named("TFE_DeleteTensorHandle")
    drops = host.preceding(makings, drops[host.ns(drops) > _MS])
    return host.cover(np.append(makings, drops[drops >= 0]))


def _steps(host: Events, calls: Array, requests: Array, ops: Array) -> tuple[list[Step], str]:
    """The steps, and how they are known."""
    if len(markers := host.outermost(host.having("step_num"))):
        markers = markers[host.thread[markers] == np.bincount(host.thread[markers]).argmax()]
        numbers = host.numbers(markers, "step_num").tolist()
        names = [f"{host.names[name]} {number}" for name, number in zip(host.name[markers], numbers, strict=True)]
        return list(map(Step, names, host.start[markers].tolist(), host.end[markers].tolist())), "markers"
    if not len(work := np.concatenate([calls, requests, ops])):
        return [], ""
    first, last = int(host.start[work].min()), int(host.end[work].max())
    dearest = np.bincount(host.name[calls], host.ns(calls), minlength=1).argmax()
    calls = calls[host.name[calls] == dearest]
    sizes = host.numbers(requests, "element_size")  # The request that finds the input at its end has none.
    batches = requests[sizes > 0] if sizes.any() else requests
    if len(calls) > 1 and (len(calls) <= len(requests) + 1 or len(requests) < 2):
        cuts, basis = np.sort(host.end[calls])[:-1], f"calls of {host.names[dearest]}"
    elif len(batches) > 1:
        cuts, basis = np.sort(host.start[batches])[1:], "the batches that were taken"
    else:
        cuts, basis = batches[:0], ""
    times = pairwise([first, *cuts.tolist(), last])
    return [Step(f"step {number}", start, end) for number, (start, end) in enumerate(times)], basis


def _tracings(host: Events, calls: Array) -> list[Tracing]:
    """A new graph is built in Python, and then optimised as part of its first run."""
    built = np.sort(host.end[host.named("tf.function-graph_building")])
    runs = np.sort(host.start[host.named("EagerKernelExecute")])
    tracings, seen = [], set()
    for call in calls[host.ns(calls) >= _MS].tolist():
        stats, function = host.stats(call), host.names[host.name[call]]
        if str(stats.get("tf_function_call")).startswith("traced"):
            start, end = int(host.start[call]), int(host.end[call])
            since = max([start, *built[: np.searchsorted(built, end, "right")][-1:]])
            last_run = runs[np.searchsorted(runs, since) : np.searchsorted(runs, end)][-1:]
            # A first call traces twice if it makes variables.
            is_new = stats.get("tracing_count") in (None, 1, 2)
            tracings.append(
                Tracing(function, start, int(min([end, *last_run])), function in seen or not is_new, is_new)
            )
            seen.add(function)
    return tracings
