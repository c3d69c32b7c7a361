"""From profile files to applications and their tables."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from statistics import median

from google.protobuf.message import DecodeError

import obsdk
from obsdk import Column, counted, format_seconds
from obsdk_tensorflow._causes import NOTABLE
from obsdk_tensorflow._events import Profile
from obsdk_tensorflow._run import RUNS, Run
from obsdk_tensorflow._worker import COMPUTE, INPUT, Worker, op_type

EVENT = obsdk.Table(
    "tensorflow_event",
    "Every event of a TensorFlow profile.",
    (
        Column("thread_id", "ID", "Its thread, or its device's stream."),
        Column("name", "VARCHAR", "Such as `dense/MatMul:MatMul` or `Iterator::Root::Prefetch`."),
        Column("start_ns", "BIGINT", "Its start."),
        Column("end_ns", "BIGINT", "Its end."),
    ),
)
_SPAN = ("id", "kind", "parent_id", "name", "key", "process_id", "start_ns", "end_ns", "status")
_MOST_OPERATORS = 200
_EARLIEST_DATE_NS = 10**18
_BESIDE_A_PROFILE = re.compile(r"events\.out\.tfevents\.|/plugins/profile/[^/]+/[^/]+\.(pb|json\.gz)$")


def read(sources: Sequence[obsdk.Source], loader: obsdk.Loader) -> None:
    loader.claim(lambda source: _BESIDE_A_PROFILE.search(source.name))
    runs: list[list[Worker]] = []
    for source in sources:
        try:
            worker = Worker(Profile(source))
        except (DecodeError, OverflowError):
            cause = "is cut, damaged or no TensorFlow profile; copy it again, once the profiler has stopped"
            loader.reject(obsdk.InputError(f"{source.name}: {cause}"))
            continue
        except obsdk.InputError as error:
            loader.reject(error)
            continue
        if run := next((run for run in runs if _ran_together(run[0], worker)), None):
            run.append(worker)
        else:
            runs.append([worker])
    for workers in runs:
        first = workers[0]
        id = f"{first.name}-{first.dates_ns[0] // 1_000_000}"
        app = loader.application("tensorflow", id, run=first.profile.source.name)
        RUNS[app] = Run(workers)
        _fill(app, RUNS[app])


def _ran_together(one: Worker, other: Worker) -> bool:
    """A session's folder has a file for each host. Workers that profile themselves have a folder each."""
    folder = one.profile.source.folder
    if folder == other.profile.source.folder and folder.parent.name == "profile":
        return True
    (start, end), (other_start, other_end) = one.dates_ns, other.dates_ns
    overlap = _EARLIEST_DATE_NS < max(start, other_start) < min(end, other_end)
    return overlap and start != other_start and one.exchanges and other.exchanges


def _fill(app: obsdk.Application, run: Run) -> None:
    slowest, source = run.slowest, run.workers[0].profile.source
    in_logdir = source.folder.parent.name == "profile"
    parts = [part for part in source.folder.parts if part not in ("plugins", "profile")]
    app.name = "/".join(parts[-3:]).lstrip("/") if in_logdir else source.path.name
    app.start_ns, app.end_ns = slowest.dates_ns
    app.ended, app.scheduled = True, False
    hosts = Counter(worker.name for worker in run.workers)
    for number, worker in enumerate(run.workers):
        host = worker.name
        if hosts[host] > 1:
            worker.name = f"{host} ({_distinct_part(worker, run.workers)})"
        app.add("process", id=f"worker:{number}", name=worker.name, role="worker", host=host)
        _add_worker(app, worker, f"worker:{number}", "job" if worker is slowest else "phase")
    _add_path(app, run, f"worker:{run.workers.index(slowest)}")
    _add_operators(app, slowest)
    app.create(EVENT, lambda: _events(run.workers))
    app.notes += _notes(run)


def _distinct_part(worker: Worker, workers: list[Worker]) -> str:
    others = {part for other in workers if other is not worker for part in other.profile.source.path.parts}
    return next((part for part in worker.profile.source.path.parts if part not in others), str(workers.index(worker)))


def _add_worker(app: obsdk.Application, worker: Worker, process: str, step_kind: str) -> None:
    profile, origin = worker.profile, worker.profile.origin_ns
    steps = (
        (f"step:{process}.{n}", step_kind, app.ROOT, name, str(n), process, origin + start, origin + end, None)
        for n, (name, start, end) in enumerate(worker.steps)
    )
    app.extend("span", _SPAN, steps)
    for events in profile.planes:
        threads = [(f"{process}{events.plane}/{n}", process, name) for n, name in enumerate(events.threads)]
        app.extend("thread", ("id", "process_id", "name"), threads)
    profile.source.report_damage(app)
    for problem in profile.problems:
        app.add_gap("profiler_warning", f"{profile.source.name}: the profiler says: {problem}")
    if profile.host_name is None:  # It is the file's last field.
        app.add_gap("part_missing", f"{profile.source.name}: may be cut, as it names no host", "copy it again")


def _add_path(app: obsdk.Application, run: Run, process: str) -> None:
    """Each phase is a stage. Its tasks and the other phases' tile the run, so they are the critical path."""
    origin = run.slowest.profile.origin_ns
    for phase, tasks in run.tasks.items():
        stage, starts, ends = f"stage:{phase}", (tasks.starts + origin).tolist(), (tasks.ends + origin).tolist()
        app.extend("span", _SPAN, [(stage, "stage", app.ROOT, phase, phase, None, app.start_ns, ends[-1], "succeeded")])
        names = [run.slowest.steps[step].name for step in tasks.steps.tolist()]
        rows = (
            (id, "task", stage, name, id.removeprefix("task:"), process, start, end, "succeeded")
            for id, name, start, end in zip(tasks.ids, names, starts, ends, strict=True)
        )
        app.extend("span", _SPAN, rows)
        figures = zip(tasks.ids, range(len(starts)), (tasks.ends - tasks.starts).tolist(), strict=True)
        app.extend("task", ("span_id", "partition", "run_ns"), figures)


def _add_operators(app: obsdk.Application, worker: Worker) -> None:
    stages = {f"tf.data {stage.label}": stage for stage in worker.pipeline.stages}
    for phase, shares in worker.shares().items():
        listed = Counter(dict(shares.most_common(_MOST_OPERATORS)))
        if phase == COMPUTE and len(shares) > len(listed):
            listed["other ops"] = shares.total() - listed.total()
        for label in {**listed, **stages} if phase == INPUT and shares else listed:
            id, stage = f"operator:{label}", stages.get(label)
            name = stage.name if stage else op_type(label)
            app.add("span", id=id, kind="operator", parent_id=f"stage:{phase}", name=label)
            app.add("operator", id=id, name=name, label=label, role="other", description=stage and stage.path)
            app.add("operator_run", operator_id=id, stage_span_id=f"stage:{phase}", timer_ns=listed[label], timer="all")
            if stage:
                app.add("measure", subject_id=id, name="own_time", value=stage.work_ns, unit="ns")
            if stage and stage.consumer:
                app.add("edge", from_id=id, to_id=f"operator:tf.data {stage.consumer.label}", kind="pipelined")


def _events(workers: list[Worker]) -> Iterator[tuple[str, str, int, int]]:
    for number, worker in enumerate(workers):
        for events in worker.profile.planes:
            threads = [f"worker:{number}{events.plane}/{n}" for n in range(len(events.threads))]
            names, origin = [obsdk.redact(name) for name in events.names], worker.profile.origin_ns
            texts = map(threads.__getitem__, events.thread), map(names.__getitem__, events.name)
            yield from zip(*texts, (events.start + origin).tolist(), (events.end + origin).tolist(), strict=True)


def _notes(run: Run) -> Iterator[str]:
    worker = run.slowest
    typical = format_seconds(median(step.end - step.start for step in worker.steps) / 1e9)
    advice = "Mark them with tf.profiler.experimental.Trace('train', step_num=step, _r=1)."
    if worker.steps_from == "markers":
        between_ns = worker.ns - sum(step.end - step.start for step in worker.steps)
        between = f", and {format_seconds(between_ns / 1e9)} between them" if between_ns > NOTABLE * worker.ns else ""
        yield f"The profile has {counted(len(worker.steps), 'step')}, of {typical} in the median{between}."
    elif worker.steps_from:
        yield f"Going by {worker.steps_from}, the profile has {len(worker.steps):,} steps, of {typical} in the median."
    else:
        yield f"The profile does not show its steps, so it counts as one. {advice}"
    if any(stage.is_spent and stage.awaited.ns > NOTABLE * worker.ns for stage in worker.pipeline.stages):
        yield "Steps waited while a cache was being filled, which later epochs do not repeat."
    if len(run.workers) > 1:
        yield f"Of {len(run.workers):,} workers, the critical path follows the slowest, {worker.name}."
    if worker.profile.origin_ns < _EARLIEST_DATE_NS:
        yield "This version of the profiler records no date, so times count from 1970."
