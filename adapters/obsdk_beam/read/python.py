"""Pipelines of the Python SDK, from the events that `recorder` wrote in the driver and the workers."""

import hashlib
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import msgspec

import obsdk
from obsdk_beam.read import names, tables
from obsdk_beam.read.tables import Count, Transform

_MOST_DESCRIPTORS = 10_000
_START = "beam.pipeline_start"
_PORTS = _SOURCE, _SINK = "beam:runner:source:v1", "beam:runner:sink:v1"
_STATUS = {"DONE": "succeeded", "FAILED": "failed", "CANCELLED": "cancelled"}


class _Step(msgspec.Struct):
    id: str
    name: str
    urn: str
    inputs: list[str]
    outputs: list[str]


class _Descriptor(msgspec.Struct):
    stage: str
    transforms: list[_Step]


class _Bundle(msgspec.Struct):
    bundle: str
    stage: str = ""
    error: str | None = None
    ms: dict[str, Count] = {}
    elements: dict[str, Count] = {}


class _Run(msgspec.Struct):
    version: str | None = None
    runner: str | None = None
    state: str | int | None = None
    """A portable runner gives a number, until it is asked."""
    error: str | None = None


@dataclass
class _Stage:
    id: str
    job: str
    steps: list[_Step]
    own_ns: dict[str, Counter[str]] = field(default_factory=dict)
    elements: Counter[str] = field(default_factory=Counter)
    bundles: int = 0


class Pipelines:
    """One application for each `obsdk run`, or for each driver. Workers of no known run go with a lone driver."""

    def __init__(self, loader: obsdk.Loader) -> None:
        self.loader = loader
        self.workers_id = "workers"
        self.job_starts: dict[str, list[int]] = {}
        self.stages: dict[str, dict[str, _Stage]] = defaultdict(dict)

    def id_of(self, log: obsdk.ProcessLog, is_driver: bool) -> str:
        return log.run_id or (log.id if is_driver else self.workers_id)

    def begin(self, logs: Sequence[obsdk.ProcessLog]) -> None:
        """A worker's bundle belongs to the job that a driver had last started, so stored jobs are read first."""
        drivers = [log for log in logs if _START in log.event_names]
        if len(unnamed := [log.id for log in drivers if not log.run_id]) == 1:
            self.workers_id = unnamed[0]
        groups = defaultdict(list)
        for log in logs:
            groups[id := self.id_of(log, log in drivers)].append(log)
            role = "driver" if log in drivers else "worker"
            log.attach(self.loader.application("beam", id), role=role, name=f"{role} {log.pid}" if log.pid else role)
        self.job_starts = {id: _jobs(self.loader.application("beam", id), members) for id, members in groups.items()}

    def finish(self) -> None:
        for id in self.job_starts:
            app, stages = self.loader.application("beam", id), list(self.stages[id].values())
            for stage in stages:
                _write_transforms(app, stage)
            _add_edges(app, stages)
            tables.bound_stages(app)
            if not stages:
                remedy = "give remote workers --beam_plugins=obsdk_beam.recorder, and add their output"
                app.add_gap("no_bundles", "no bundle ran in the captured processes", remedy)


class Process:
    """A driver's or a worker's bundles, which become rows as they start and end."""

    def __init__(self, log: obsdk.ProcessLog, pipelines: Pipelines) -> None:
        self._log, self._pipelines = log, pipelines
        self._id = pipelines.id_of(log, _START in log.event_names)
        self._steps: dict[str, list[_Step]] = {}
        self._undescribed: dict[str, list[obsdk.LogRecord]] = defaultdict(list)
        """Other threads can run a stage's bundles while one describes it."""
        self._open: dict[tuple[str, str], tuple[str, _Stage, obsdk.LogRecord]] = {}

    @property
    def _app(self) -> obsdk.Application:
        return self._pipelines.loader.application("beam", self._id)

    def take(self, record: obsdk.LogRecord) -> None:
        if record.event == _START:
            self._id = self._pipelines.id_of(self._log, is_driver=True)
        elif record.event == "beam.stage" and (described := self._log.decode(record, _Descriptor)):
            self._steps[described.stage] = _in_order(described.transforms)
            if self._pipelines.loader.watching and len(self._steps) > _MOST_DESCRIPTORS:
                del self._steps[next(iter(self._steps))]
            for earlier in self._undescribed.pop(described.stage, ()):
                self.take(earlier)
        elif record.event in ("beam.bundle_start", "beam.bundle_end") and (bundle := self._log.decode(record, _Bundle)):
            if bundle.stage not in self._steps:
                self._undescribed[bundle.stage].append(record)
            elif record.event == "beam.bundle_start":
                self._start(bundle, record)
            elif (bundle.stage, bundle.bundle) in self._open:
                self._end(bundle, record)

    def close(self) -> None:
        for id, _, start in () if self._pipelines.loader.watching else self._open.values():
            self._log.bind(self._app, id, start)
        if lost := sum(r.event == "beam.bundle_start" for records in self._undescribed.values() for r in records):
            message = "a bundle's stage is not described, so it is left out"
            self._log.add_gap("stage_unknown", message, "add every part of it", lost)

    def _start(self, bundle: _Bundle, record: obsdk.LogRecord) -> None:
        app, steps, stages = self._app, self._steps[bundle.stage], self._pipelines.stages[self._id]
        job = max(bisect_right(self._pipelines.job_starts.get(self._id, ()), record.time_ns) - 1, 0)
        # Runners number a stage anew for each worker, so it is known by its transforms.
        key = hashlib.sha256("\n".join([str(job), *sorted(step.name for step in steps)]).encode()).hexdigest()[:8]
        stage = stages.setdefault(key, _Stage(f"stage:{key}", f"job:{job}", steps))
        if not stage.bundles or self._pipelines.loader.watching:
            # A port is where the runner hands data over, and has a name of the runner's.
            name = names.stage(s.name for s in steps if s.urn not in _PORTS) or names.stage(s.name for s in steps)
            app.add("span", id=stage.id, parent_id=stage.job, kind="stage", name=name, key=key, attempt=0)
        id = f"task:{key}.{stage.bundles}"
        place = {"parent_id": stage.id, "process_id": f"process:{self._log.id}"}
        named = {"name": bundle.bundle, "key": bundle.bundle}
        app.add("span", id=id, kind="task", attempt=0, start_ns=record.time_ns, **named, **place)
        app.add("task", span_id=id, partition=stage.bundles)
        self._open[bundle.stage, bundle.bundle] = id, stage, record
        stage.bundles += 1

    def _end(self, bundle: _Bundle, record: obsdk.LogRecord) -> None:
        app, (id, stage, start) = self._app, self._open.pop((bundle.stage, bundle.bundle))
        status = "failed" if bundle.error else "succeeded"
        app.add("span", id=id, end_ns=record.time_ns, status=status, error=bundle.error)
        if not self._pipelines.loader.watching:
            app.add("task", span_id=id, run_ns=record.time_ns - start.time_ns)
            self._log.bind(app, id, start, record)
            stage.elements.update(bundle.elements)
            for step in filter(bundle.ms.get, bundle.ms):
                stage.own_ns.setdefault(step, Counter())[id] = bundle.ms[step] * 1_000_000


def _runs(log: obsdk.ProcessLog, event: str) -> list[tuple[obsdk.LogRecord, _Run]]:
    return [(record, run) for record in log.events(event) if (run := log.decode(record, _Run))]


def _jobs(app: obsdk.Application, logs: list[obsdk.ProcessLog]) -> list[int]:
    """Add a job for each run of a pipeline, and give their starts."""
    runs = []
    for log in logs:
        ends = _runs(log, "beam.pipeline_end")
        for start, run in _runs(log, _START):
            end = next(((r, e) for r, e in ends if r.thread is start.thread and r.time_ns >= start.time_ns), None)
            runs.append((start.time_ns, run, end))
            app.name, app.version = log.main, run.version
    runs.sort(key=lambda run: run[0])
    statuses = []
    for index, (start_ns, run, end) in enumerate(runs):
        # A remote runner returns at once, with the pipeline still running.
        status = _STATUS.get(str(end[1].state)) if end else None
        end_ns, error = (end[0].time_ns, end[1].error) if end and status else (None, None)
        facts = {"start_ns": start_ns, "end_ns": end_ns, "status": status, "error": error}
        attributes = {"obsdk.beam.runner": run.runner, "obsdk.beam.sdk": "python"}
        app.add("span", id=f"job:{index}", kind="job", name="pipeline", key=str(index), attributes=attributes, **facts)
        statuses.append(status)
        app.error, app.end_ns = app.error or error, max(filter(None, (app.end_ns, end_ns)), default=None)
    if runs:
        app.start_ns, app.ended = runs[0][0], all(statuses)
        app.status = next((status for status in ("failed", None, "cancelled") if status in statuses), "succeeded")
    for log in logs:
        for record, crash in _runs(log, "beam.program_failed"):
            app.status, app.ended, app.error = "failed", True, app.error or crash.error
            app.end_ns = max(app.end_ns or 0, record.time_ns)
    if not app.ended:
        app.add_gap("no_end", "the pipeline's end is not recorded", "it was killed, or runs on a remote runner")
    return [run[0] for run in runs]


def _in_order(steps: list[_Step]) -> list[_Step]:
    """Producers before their consumers."""
    ordered: list[_Step] = []
    waiting = sorted(steps, key=lambda step: step.id)
    while waiting:
        unmade = {output for step in waiting for output in step.outputs}
        ready = next((step for step in waiting if unmade.isdisjoint(step.inputs)), waiting[0])
        waiting.remove(ready)
        ordered.append(ready)
    return ordered


def _write_transforms(app: obsdk.Application, stage: _Stage) -> None:
    def count(collections: list[str]) -> int | None:
        counts = [stage.elements[name] for name in collections if name in stage.elements]
        return sum(counts) if counts else None

    transforms = [
        Transform(
            step.name,
            stage.own_ns.get(step.id, Counter()),
            count(step.inputs),
            count(step.outputs),
            tuple(other.name for other in stage.steps if set(other.outputs).intersection(step.inputs)),
        )
        for step in stage.steps
    ]
    tables.write_transforms(app, stage.id, transforms)


def _add_edges(app: obsdk.Application, stages: list[_Stage]) -> None:
    """Stages meet at a collection, or at the two halves of a grouping, which are named NAME/Write and NAME/Read."""
    writers: dict[tuple[str, str], list[str]] = defaultdict(list)
    for stage in stages:
        for step in (step for step in stage.steps if step.urn == _SINK):
            for name in filter(None, [*step.inputs, step.name.rpartition("/Write")[0]]):
                writers[stage.job, name].append(stage.id)
    starts = dict(app.sql("select parent_id, min(start_ns) from span where kind = 'task' group by 1"))
    ends = dict(app.sql("select parent_id, max(end_ns) from span where kind = 'task' group by 1"))
    for stage in stages:
        for step in stage.steps:
            read = [*step.outputs, step.name.removesuffix("/Read")] if step.urn == _SOURCE else step.inputs
            for source in (source for name in read for source in writers[stage.job, name] if source != stage.id):
                waited = ends[source] is not None and ends[source] <= starts[stage.id]
                app.add("edge", from_id=source, to_id=stage.id, kind="blocking" if waited else "pipelined")
