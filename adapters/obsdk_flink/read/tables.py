"""A job into the model. Ids depend on Flink's own alone, so that every source of a job fills the same rows."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping

import obsdk
from obsdk_flink.read import responses as rest
from obsdk_flink.read import streams
from obsdk_flink.read.job import MS, TERMINAL_STATES, Attempt, Failure, Job, known, root_cause

JOB = "job"
PHASES = ("start_delay", "alignment", "sync", "async")

CHECKPOINT_SUBTASK = obsdk.Table(
    "checkpoint_subtask",
    "One subtask's part in a checkpoint. Its times are NULL if it never acknowledged.",
    (
        obsdk.Column("span_id", "ID", "The checkpoint."),
        obsdk.Column("stage_span_id", "ID", "The vertex."),
        obsdk.Column("subtask", "INTEGER", "From 0."),
        obsdk.Column("total_ns", "BIGINT", "From the trigger to its acknowledgement."),
        obsdk.Column("start_delay_ns", "BIGINT", "From the trigger to its first barrier."),
        obsdk.Column("alignment_ns", "BIGINT", "From its first barrier to its last."),
        obsdk.Column("sync_ns", "BIGINT", "The snapshot, during which it processes nothing."),
        obsdk.Column("async_ns", "BIGINT", "Writing the snapshot to storage."),
        obsdk.Column("state_bytes", "BIGINT", "The size of its state."),
    ),
    key=("span_id", "stage_span_id", "subtask"),
)

_JOB_STATUS = {"FINISHED": "succeeded", "FAILED": "failed", "CANCELED": "cancelled"}
_TASK_STATUS = {"FINISHED": "succeeded", "FAILED": "failed", "CANCELED": "killed"}
# Checkpoints that Flink abandons because tasks are starting, ending or restarting. Healthy jobs have them.
_ABANDONED = re.compile(
    "task is closing|tasks not ready|Not all required tasks|oordinator shutdown|Coordinator is suspending|subsumed"
    "|scheduler is shut down|FailoverRegion is restarting|Task has failed|job has failed|[Uu]nknown task"
    "|input stream is finished|Task local checkpoint failure"
)
_SAME_FAILURE_NS = 1_000 * MS


def write(app: obsdk.Application, job: Job, processes: Mapping[str, str] = {}) -> None:
    """`processes` gives the process of each TaskManager that was captured."""
    for code, message, remedy, count in job.gaps:
        app.add_gap(code, message, remedy, count)
    _job(app, job)
    by_vertex = defaultdict(list)
    for attempt in job.attempts:
        by_vertex[attempt.vertex].append(attempt)
        _attempt(app, job, attempt)
    _workers(app, job, processes)
    for vertex, attempts in by_vertex.items():
        _vertex(app, job, vertex, attempts)
        for source in job.vertex(vertex).inputs or ():
            if source.id in by_vertex:
                kind = "blocking" if source.exchange.lower().startswith("blocking") else "pipelined"
                app.add("edge", from_id=f"stage:{source.id}", to_id=f"stage:{vertex}", kind=kind)
    if job.streaming:
        streams.write(app, job)
    app.create(CHECKPOINT_SUBTASK)
    app.extend(CHECKPOINT_SUBTASK.name, [column.name for column in CHECKPOINT_SUBTASK.columns], _parts(job))
    add_checkpoints(app, job)
    _restarts(app, job)


def _job(app: obsdk.Application, job: Job) -> None:
    app.name, app.version = job.name or app.name, job.version or app.version
    app.start_ns = job.start_ns or app.start_ns
    if job.streaming is not None:
        app.streaming = job.streaming
    if job.state in TERMINAL_STATES:
        app.status, app.ended, app.end_ns = _JOB_STATUS[job.state], job.end_ns is not None, job.end_ns
    elif job.seen_ns and not app.ended:
        app.status, app.end_ns = "unknown" if job.state == "SUSPENDED" else "running", job.seen_ns
    stack_trace = job.failures[-1].stack_trace if job.state == "FAILED" and job.failures else None
    app.error = root_cause(stack_trace) or app.error
    app.add_settings(job.settings)
    attributes: dict[str, object] = {
        "obsdk.start_missing": True if app.start_ns is None else None,
        "obsdk.flink.shows_restarts": job.shows_restarts,
        "obsdk.flink.heap_bytes": job.heap_bytes,
    }
    if job.streaming is not False and any("NoResourceAvailable" in (f.stack_trace or "") for f in job.failures):
        needed = max((vertex.parallelism or 0 for vertex in job.vertices.values()), default=0)
        names = ("obsdk.flink.needed_slots", "obsdk.flink.taskmanagers", "obsdk.flink.got_slots")
        attributes |= zip(names, (needed or None, *(job.slot_pool or ())), strict=False)
    if config := job.checkpointing:
        attributes |= {
            "obsdk.flink.checkpoint.interval_ms": config.interval_ms,
            "obsdk.flink.checkpoint.timeout_ms": known(config.timeout),
            "obsdk.flink.checkpoint.unaligned": config.unaligned_checkpoints,
            "obsdk.flink.checkpoint.max_concurrent": config.max_concurrent,
            "obsdk.flink.checkpoint.mode": config.mode,
            "obsdk.flink.checkpoint.backend": config.state_backend,
        }
    times = {"start_ns": job.start_ns, "end_ns": job.end_ns}
    outcome = {"status": _JOB_STATUS.get(job.state or ""), "error": root_cause(stack_trace), "stack_trace": stack_trace}
    app.add("span", id=JOB, kind="job", name=job.name, key=job.id, attributes=attributes, **times, **outcome)
    if job.start_ns is not None:
        unmark = """json_merge_patch(attributes, '{"obsdk.start_missing": null}')"""
        app.sql(f"update span set attributes = {unmark} where id = ?", JOB)
    if job.version and not re.match(r"1\.20\b|2\.\d", job.version):
        message = f"Flink {job.version} is not a version that obsdk knows, so figures may be missing or misread"
        if "unknown_version" not in (gap.code for gap in app.gaps):
            app.add_gap("unknown_version", message, "it reads 1.20 and 2.x")


def _workers(app: obsdk.Application, job: Job, processes: Mapping[str, str]) -> None:
    ids = dict(app.sql("select name, id from process where role = 'taskmanager'")) | dict(processes)
    slots = job.settings.get("taskmanager.numberOfTaskSlots", "")
    for worker, host in {a.worker: a.host for a in job.attempts if a.worker}.items():
        id = ids.setdefault(worker, f"taskmanager:{worker}")
        count = int(slots) if re.fullmatch("[0-9]{1,6}", slots) else None
        host = host if id.startswith("taskmanager:") else None
        app.add("process", id=id, name=worker, role="taskmanager", host=host, slots=count)
    app.extend("span", ("id", "process_id"), [(a.span_id, ids[a.worker]) for a in job.attempts if a.worker])


def _vertex(app: obsdk.Application, job: Job, id: str, attempts: list[Attempt]) -> None:
    vertex = job.vertex(id)
    starts = [a.deployed_ns for a in attempts if a.deployed_ns]
    ends = [a.end_ns for a in attempts if a.end_ns]
    outcomes: dict[int, str] = {}
    for attempt in sorted(attempts, key=lambda a: (a.state == "FINISHED" and not job.streaming, a.number)):
        outcomes[attempt.subtask] = attempt.state
    states = set(outcomes.values())
    over = states <= set(TERMINAL_STATES) and (states == {"FINISHED"} or job.state in TERMINAL_STATES)
    status = next((_JOB_STATUS[s] for s in ("FAILED", "CANCELED", "FINISHED") if s in states), None) if over else None
    times = {"start_ns": min(starts, default=None), "end_ns": max(ends, default=None) if over else None}
    attributes = {
        "obsdk.flink.parallelism": vertex.parallelism,
        "obsdk.flink.max_parallelism": vertex.max_parallelism,
        "obsdk.flink.inputs": None if vertex.inputs is None else [i.ship_strategy or "" for i in vertex.inputs],
    }
    stage = {"id": f"stage:{id}", "parent_id": JOB, "kind": "stage", "name": vertex.name, "key": id, "attempt": 0}
    app.add("span", status=status, attributes=attributes, **stage, **times)
    for index, name in enumerate(vertex.operators):
        app.add("span", id=f"operator:{id}.{index}", parent_id=f"stage:{id}", kind="operator", name=name, **times)


def _attempt(app: obsdk.Application, job: Job, attempt: Attempt) -> None:
    id, vertex, totals = attempt.span_id, job.vertex(attempt.vertex), attempt.trusted
    app.add(
        "span",
        id=id,
        parent_id=f"stage:{attempt.vertex}",
        kind="task",
        name=f"{vertex.name or attempt.vertex} ({attempt.subtask + 1}/{vertex.parallelism or '?'})",
        key=attempt.id,
        attempt=attempt.number,
        start_ns=attempt.deployed_ns,
        end_ns=attempt.end_ns,
        status=_TASK_STATUS.get(attempt.state),
        error=root_cause(attempt.stack_trace),
        stack_trace=attempt.stack_trace,
    )
    app.add(
        "task",
        span_id=id,
        partition=attempt.subtask,
        speculative=attempt.speculative,
        deserialize_ns=_between(attempt.deployed_ns, attempt.initializing_ns),
        run_ns=_between(attempt.initializing_ns, attempt.end_ns),
        shuffle_read_rows=totals.records_in,
        shuffle_read_bytes=totals.bytes_in,
        shuffle_write_rows=totals.records_out,
        shuffle_write_bytes=totals.bytes_out,
    )
    for name, ms in totals.times.items():
        app.add("measure", subject_id=id, name=name, value=ms * MS, unit="ns")
    if attempt.initializing_ns:
        times = {"start_ns": attempt.initializing_ns, "end_ns": attempt.running_ns or attempt.end_ns}
        app.add("span", id=f"initializing:{attempt.id}", parent_id=id, kind="phase", name="initializing", **times)


def add_checkpoints(app: obsdk.Application, job: Job) -> None:
    for number in sorted(job.checkpoints):
        add_checkpoint(app, job, number)


def add_checkpoint(app: obsdk.Application, job: Job, number: int) -> None:
    id, checkpoint, status = f"checkpoint:{number}", job.checkpoints[number], None
    if checkpoint.completed is not None:
        abandoned = _ABANDONED.search(checkpoint.failure or "")
        status = "succeeded" if checkpoint.completed else "cancelled" if abandoned else "failed"
    app.add(
        "span",
        id=id,
        parent_id=JOB,
        kind="checkpoint",
        name=f"{'savepoint' if checkpoint.savepoint else 'checkpoint'} {number}",
        key=str(number),
        start_ns=checkpoint.start_ns,
        end_ns=checkpoint.end_ns,
        status=status,
        error=checkpoint.failure,
        attributes={"obsdk.flink.state_bytes": checkpoint.state_bytes},
    )
    if checkpoint.completed and checkpoint.parts and (start := checkpoint.start_ns):
        vertex, last = max(checkpoint.parts, key=lambda part: known(part[1].end_to_end_duration) or 0)
        where = {"obsdk.flink.vertex": job.vertex(vertex).name, "obsdk.flink.subtask": last.index}
        for name, length in zip(PHASES, _phases(last), strict=True):
            if length and (end := start + length * MS) < 2**63:
                times = {"start_ns": start, "end_ns": end}
                app.add("span", id=f"{id}.{name}", parent_id=id, kind="phase", name=name, attributes=where, **times)
                start = end


def _parts(job: Job) -> Iterator[tuple[object, ...]]:
    for number, checkpoint in job.checkpoints.items():
        for vertex, part in checkpoint.parts:
            times = (time and time * MS for time in (known(part.end_to_end_duration), *_phases(part)))
            yield f"checkpoint:{number}", f"stage:{vertex}", part.index, *times, known(part.state_size)


def _phases(part: rest.SubtaskCheckpoint) -> Iterator[int | None]:
    return map(known, (part.start_delay, part.alignment.duration, part.checkpoint.sync, part.checkpoint.async_))


def _restarts(app: obsdk.Application, job: Job) -> None:
    # A failure of no task has no id, so it is matched by time with one that another source gave.
    unmatched = dict(app.sql("select id, start_ns from span where kind = 'restart' and key is null"))
    # The last failure of a failed job ended it.
    failures = job.failures[: -1 if job.state == "FAILED" else None]
    ends = dict(_recoveries(job, failures))
    for failure in failures:
        same = (id for id, time in unmatched.items() if abs(time - failure.time_ns) < _SAME_FAILURE_NS)
        id = f"restart:{failure.attempt.id}" if failure.attempt else next(same, f"restart:{failure.time_ns // MS}")
        unmatched.pop(id, None)
        app.add(
            "span",
            id=id,
            parent_id=JOB,
            kind="restart",
            name="restart",
            key=failure.attempt and failure.attempt.span_id,
            start_ns=failure.time_ns,
            end_ns=ends[failure],
            error=root_cause(failure.stack_trace),
            stack_trace=failure.stack_trace,
        )


def _recoveries(job: Job, failures: list[Failure]) -> Iterator[tuple[Failure, int | None]]:
    """When the failed subtask ran again, or any subtask where the job as a whole failed."""
    earlier = sorted(job.attempts, key=lambda attempt: attempt.deployed_ns or 0)
    # The adaptive scheduler keeps only the last attempts, so when it ran again after an earlier failure is unknown.
    lacks_attempts = all(attempt.number > 1 for attempt in job.attempts)
    next_run: dict[tuple[str, int] | None, int | None] = {}
    for failure in sorted(failures, key=lambda failure: -failure.time_ns):
        while earlier and (earlier[-1].deployed_ns or 0) > failure.time_ns:
            later = earlier.pop()
            for key in (None, (later.vertex, later.subtask)):
                next_run[key] = min(filter(None, (next_run.get(key), later.running_ns or later.end_ns)), default=None)
        if failure.attempt:
            yield failure, next_run.get((failure.attempt.vertex, failure.attempt.subtask))
        else:
            yield failure, failure.time_ns if next_run and lacks_attempts else next_run.get(None)


def _between(start: int | None, end: int | None) -> int | None:
    return None if start is None or end is None or end < start else end - start
