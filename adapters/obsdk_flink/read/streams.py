"""A streaming job into the tables of the model of a stream, less the time that Flink wrongly calls busy."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from itertools import pairwise

import obsdk
from obsdk_flink.read.job import MS, TERMINAL_STATES, Attempt, Job, Totals, Vertex

_UNBOOKED_MS = 5000
"""A server's totals can lack this much of an unfinished idle or blocked period, which then counts as busy."""
_HELD_BACK, _BUSY, _SATURATED, _TRIFLING = 0.1, 0.7, 0.9, 0.02
_CHECKPOINTS_TO_TRUST = 5
_FRESH_FETCHES = 10
_ASYNCHRONOUS = re.compile(r"async wait operator|AsyncWait|async=\[true]")


def add_graph(app: obsdk.Application, job: Job) -> None:
    consumers = Counter(source.id for vertex in job.vertices.values() for source in vertex.inputs or ())
    readers = _readers(job)
    for id, vertex in job.vertices.items():
        row: dict[str, object] = {"parallelism": vertex.parallelism, "max_parallelism": vertex.max_parallelism}
        if vertex.inputs is not None:
            strategies = {(source.ship_strategy or "").partition("[")[0] for source in vertex.inputs}
            is_sole = "BROADCAST" not in strategies and all(consumers[source.id] == 1 for source in vertex.inputs)
            routing = "keyed" if strategies & {"HASH", "CUSTOM"} else "even"
            row |= {"routing": "broadcast" if strategies == {"BROADCAST"} else routing, "sole_consumer": is_sole}
            row |= {"max_parallelism": 1} if strategies == {"GLOBAL"} else {}
            if vertex.partitions:
                most = min(vertex.partitions, vertex.max_parallelism or vertex.partitions)
                row |= {"routing": "partitions", "max_parallelism": most}
            elif 0 < readers[id] < (vertex.parallelism or 0):
                row |= {"routing": "partitions", "max_parallelism": readers[id]}
        app.add("stream_operator", id=f"stage:{id}", key=id, name=vertex.name, room=vertex.room, **row)


def _readers(job: Job) -> Counter[str]:
    """For a source whose subtasks are all measured, how many have ever emitted: the others have no partition."""
    sources = [attempt for attempt in job.attempts if job.vertex(attempt.vertex).inputs == []]
    unmeasured = {attempt.vertex for attempt in sources if attempt.counters.records_out is None}
    active = {(a.vertex, a.subtask) for a in sources if a.counters.records_out and a.vertex not in unmeasured}
    return Counter(vertex for vertex, _ in active)


def write(app: obsdk.Application, job: Job) -> None:
    """Another source of the same job may have given some subtasks' readings already."""
    if any(vertex.inputs is None for vertex in job.vertices.values()):
        return
    add_graph(app, job)
    given = (
        set(app.sql("select distinct operator_id, instance from stream_reading")) if app.has("stream_reading") else ()
    )
    inflated = _inflated(job)
    present = next((a.totals[-2:] for a in job.attempts if a.measured_ns and len(a.totals) > 1), None)
    for attempt in (a for a in job.attempts if (f"stage:{a.vertex}", str(a.subtask + 1)) not in given):
        totals = _series(attempt, job)
        if attempt.vertex in inflated and not attempt.totals:
            totals = [each._replace(busy=None) for each in totals]
        for before, now in pairwise(totals):
            add_reading(app, job, attempt, before, now)
        if present and attempt.state == "FINISHED":
            add_reading(app, job, attempt, *(Totals(each.time_ns, 0, 0, 0, 0, 0) for each in present))
        for each in (each for each in attempt.totals if each.watermark is not None):
            times = {"start_ns": each.time_ns, "end_ns": each.time_ns}
            app.add(
                "measure", subject_id=f"task:{attempt.id}", name="watermark", value=each.watermark, unit="ms", **times
            )


def _series(attempt: Attempt, job: Job) -> list[Totals]:
    """Its totals from the moment that it began to run."""
    totals, end = attempt.totals, attempt.end_ns or job.seen_ns
    if not totals and end and attempt.counters.idle_ms is not None:
        totals = [Totals.of(end, attempt.counters)]
    if not totals:
        return []
    first = totals[0]
    length = round(sum(filter(None, first[1:4])) * MS)
    began = first.time_ns - length if first.busy is not None else attempt.running_ns or first.time_ns - length
    totals = [Totals(began, 0, 0, 0, 0, 0, read=0), *totals]
    # Once it has run out of input it counts as busy, until those below it drain.
    if attempt.state == "FINISHED" and len(totals) > 2 and any(totals[-1][4:6]):
        active = next(at for at, each in enumerate(totals) if each[4:6] == totals[-1][4:6])
        totals[active:] = [each._replace(busy=None) if active < len(totals) - 1 else each for each in totals[active:]]
    return totals


def add_reading(app: obsdk.Application, job: Job, attempt: Attempt, before: Totals, now: Totals) -> None:
    if not 0 < before.time_ns < now.time_ns:
        return
    vertex, length = job.vertex(attempt.vertex), (now.time_ns - before.time_ns) / MS
    _, busy, idle, blocked, taken, emitted, read, growth, _, fetches = (
        None if old is None or new is None else new - old for old, new in zip(before, now, strict=True)
    )
    if vertex.inputs == []:
        taken = read if now.read else emitted if now.records_out or len(job.vertices) > 1 else None
    if fetches is not None and fetches < _FRESH_FETCHES and now.pending:
        growth = None  # While it works through a fetch, its backlog seems to fall however much arrives.
    if attempt.measured_ns and attempt.state not in TERMINAL_STATES and busy is not None:
        if attempt.counters.busy_ms is None or (not before.busy and length < 2 * _UNBOOKED_MS):
            busy = None
        elif (blocked or 0) >= _HELD_BACK * length:
            busy = _busy_while_blocked(now, busy, emitted or 0)
            blocked = length - (idle or 0) - (busy or 0)
    if (busy or 0) < _BUSY * length and any(map(_ASYNCHRONOUS.search, vertex.operators)):
        busy = None  # Its calls take none of its thread's time until its queue is full.
    parts = {"busy_ns": busy, "blocked_ns": blocked} | _parts(vertex, busy)
    app.add(
        "stream_reading",
        operator_id=f"stage:{attempt.vertex}",
        instance=str(attempt.subtask + 1),
        process_id=attempt.worker and f"taskmanager:{attempt.worker}",
        start_ns=before.time_ns,
        end_ns=now.time_ns,
        parallelism=attempt.parallelism or vertex.parallelism,
        records_in=taken,
        records_out=emitted,
        backlog=now.pending,
        backlog_growth=growth,
        **{name: None if ms is None else round(min(max(ms, 0), length) * MS) for name, ms in parts.items()},
    )


def _parts(vertex: Vertex, busy: float | None) -> dict[str, float | None]:
    shares = {"cpu_ns": vertex.computing, "contended_ns": vertex.contended}
    return {name: share * busy for name, share in shares.items() if share is not None and busy is not None}


def _busy_while_blocked(now: Totals, busy: float, emitted: float) -> float | None:
    """Blocked periods are long, so what is unbooked can swamp an interval. The whole life's cost is truer."""
    lifelong = now.busy or 0
    if not now.records_out or _TRIFLING * sum(filter(None, now[1:4])) < lifelong < _UNBOOKED_MS:
        return None
    return min(max(lifelong * emitted / now.records_out, busy - _UNBOOKED_MS), busy + _UNBOOKED_MS)


def _inflated(job: Job) -> set[str]:
    """The vertices whose totals hold time in which they had finished, and waited for others to."""
    finished = [a for a in job.attempts if a.state == "FINISHED" and a.counters.idle_ms is not None]
    busy: dict[str, float] = defaultdict(float)
    blocked: dict[str, float] = defaultdict(float)
    for attempt in job.attempts:
        times = attempt.counters.busy_ms or 0, attempt.counters.idle_ms or 0, attempt.counters.backpressured_ms or 0
        busy[attempt.vertex] = max(busy[attempt.vertex], times[0] / (sum(times) or 1))
        blocked[attempt.vertex] = max(blocked[attempt.vertex], times[2] / (sum(times) or 1))
    inputs = {id: [source.id for source in vertex.inputs or ()] for id, vertex in job.vertices.items()}
    held = {id for id, sources in inputs.items() if any(blocked[source] >= _HELD_BACK for source in sources)}
    overloaded = {id for id in inputs if busy[id] >= (_BUSY if id in held else _SATURATED)}
    inflated = _above(overloaded, inputs)
    # A branch that finishes before the others waits for the next checkpoint.
    completed = sum(bool(checkpoint.completed) for checkpoint in job.checkpoints.values())
    if finished and job.checkpointing and job.checkpointing.interval_ms and completed < _CHECKPOINTS_TO_TRUST:
        outputs: dict[str, list[str]] = defaultdict(list)
        for id, sources in inputs.items():
            for source in sources:
                outputs[source].append(id)
        inflated |= {
            id for id in overloaded - held if len(_above([id], inputs) | _above([id], outputs)) + 1 < len(inputs)
        }
    return inflated & {attempt.vertex for attempt in finished}


def _above(vertices: Iterable[str], inputs: dict[str, list[str]]) -> set[str]:
    found: set[str] = set()
    waiting = list(vertices)
    while waiting:
        new = set(inputs.get(waiting.pop(), ())) - found
        found |= new
        waiting += new
    return found
