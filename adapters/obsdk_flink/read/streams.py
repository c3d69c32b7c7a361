"""A streaming job into the tables of the model of a stream, less the time that Flink wrongly calls busy."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import pairwise

import obsdk
from obsdk_flink.read.job import MS, TERMINAL_STATES, Attempt, Job, Totals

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
    unmeasured = {attempt.vertex for attempt in sources if attempt.latest.records_out is None}
    active = {(a.vertex, a.subtask) for a in sources if a.latest.records_out and a.vertex not in unmeasured}
    return Counter(vertex for vertex, _ in active)


def write(app: obsdk.Application, job: Job) -> None:
    """Another source of the same job may have given some subtasks' readings already."""
    if any(vertex.inputs is None for vertex in job.vertices.values()):
        return
    add_graph(app, job)
    given = set(app.rows("stream_reading", "operator_id", "instance"))
    inflated = _inflated(job)
    present = next((a.series[-2:] for a in job.attempts if a.measured_ns and len(a.series) > 1), [])
    for attempt in (a for a in job.attempts if (f"stage:{a.vertex}", str(a.subtask + 1)) not in given):
        series = _series(attempt, job)
        if attempt.vertex in inflated and not attempt.series:
            series = [each._replace(busy=None) for each in series]
        add_readings(app, job, attempt, series)
        if attempt.state == "FINISHED":
            add_readings(app, job, attempt, [Totals.zero(each.time_ns) for each in present])
        for each in (each for each in attempt.series if each.watermark is not None):
            times = {"start_ns": each.time_ns, "end_ns": each.time_ns}
            app.add("measure", subject_id=attempt.span_id, name="watermark", value=each.watermark, unit="ms", **times)


def _series(attempt: Attempt, job: Job) -> list[Totals]:
    """Its totals from the moment that it began to run."""
    series, end = attempt.series, attempt.end_ns or job.seen_ns
    if not series and end and attempt.trusted.idle is not None:
        series = [attempt.latest._replace(time_ns=end)]
    if not series:
        return []
    series = [attempt.start_of(series[0]), *series]
    # Once it has run out of input it counts as busy, until those below it drain.
    if attempt.state == "FINISHED" and any(last := series[-1].records):
        active = next(at for at, each in enumerate(series) if each.records == last)
        if active < len(series) - 1:
            series[active:] = [each._replace(busy=None) for each in series[active:]]
    return series


def add_readings(app: obsdk.Application, job: Job, attempt: Attempt, series: Sequence[Totals]) -> None:
    for before, now in pairwise(series):
        if 0 < before.time_ns < now.time_ns:
            _add_reading(app, job, attempt, before, now)


def _add_reading(app: obsdk.Application, job: Job, attempt: Attempt, before: Totals, now: Totals) -> None:
    vertex, gain = job.vertex(attempt.vertex), now.since(before)
    length, busy, blocked, taken = gain.time_ns / MS, gain.busy, gain.backpressured, gain.records_in
    if vertex.inputs == []:
        taken = gain.read if now.read else gain.records_out if now.records_out or len(job.vertices) > 1 else None
    # While it works through a fetch, its backlog seems to fall however much arrives.
    is_backlog_stale = gain.fetches is not None and gain.fetches < _FRESH_FETCHES and now.pending
    if attempt.measured_ns and attempt.state not in TERMINAL_STATES and busy is not None:
        if attempt.is_young or (not before.busy and length < 2 * _UNBOOKED_MS):
            busy = None
        elif (blocked or 0) >= _HELD_BACK * length:
            busy = _busy_while_blocked(now, busy, gain.records_out or 0)
            blocked = length - (gain.idle or 0) - (busy or 0)
    if (busy or 0) < _BUSY * length and any(map(_ASYNCHRONOUS.search, vertex.operators)):
        busy = None  # Its calls take none of its thread's time until its queue is full.

    def ns(ms: float | None, share: float | None = 1) -> int | None:
        return None if ms is None or share is None else round(min(max(ms * share, 0), length) * MS)

    app.add(
        "stream_reading",
        operator_id=f"stage:{attempt.vertex}",
        instance=str(attempt.subtask + 1),
        process_id=attempt.worker and f"taskmanager:{attempt.worker}",
        start_ns=before.time_ns,
        end_ns=now.time_ns,
        parallelism=attempt.parallelism or vertex.parallelism,
        records_in=taken,
        records_out=gain.records_out,
        backlog=now.pending,
        backlog_growth=None if is_backlog_stale else gain.pending,
        busy_ns=ns(busy),
        cpu_ns=ns(busy, vertex.computing),
        contended_ns=ns(busy, vertex.contended),
        blocked_ns=ns(blocked),
    )


def _busy_while_blocked(now: Totals, busy: float, emitted: float) -> float | None:
    """Blocked periods are long, so what is unbooked can swamp an interval. The whole life's cost is truer."""
    lifelong = now.busy or 0
    if not now.records_out or _TRIFLING * now.total_ms < lifelong < _UNBOOKED_MS:
        return None
    return min(max(lifelong * emitted / now.records_out, busy - _UNBOOKED_MS), busy + _UNBOOKED_MS)


def _inflated(job: Job) -> set[str]:
    """The vertices whose totals hold time in which they had finished, and waited for others to."""
    finished = {a.vertex for a in job.attempts if a.state == "FINISHED" and a.latest.idle is not None}
    busy: dict[str, float] = defaultdict(float)
    blocked: dict[str, float] = defaultdict(float)
    for id, totals in ((attempt.vertex, attempt.trusted) for attempt in job.attempts):
        busy[id] = max(busy[id], (totals.busy or 0) / (totals.total_ms or 1))
        blocked[id] = max(blocked[id], (totals.backpressured or 0) / (totals.total_ms or 1))
    inputs: dict[str, list[str]] = defaultdict(list)
    outputs: dict[str, list[str]] = defaultdict(list)
    for id, vertex in job.vertices.items():
        for source in vertex.inputs or ():
            inputs[id].append(source.id)
            outputs[source.id].append(id)
    held = {id for id in job.vertices if any(blocked[source] >= _HELD_BACK for source in inputs[id])}
    overloaded = {id for id in job.vertices if busy[id] >= (_BUSY if id in held else _SATURATED)}
    inflated = _reached(overloaded, inputs)
    # A branch that finishes before the others waits for the next checkpoint.
    completed = sum(bool(checkpoint.completed) for checkpoint in job.checkpoints.values())
    if finished and job.checkpointing and job.checkpointing.interval_ms and completed < _CHECKPOINTS_TO_TRUST:
        for id in overloaded - held:
            if len({id} | _reached([id], inputs) | _reached([id], outputs)) < len(job.vertices):
                inflated.add(id)
    return inflated & finished


def _reached(vertices: Iterable[str], neighbours: dict[str, list[str]]) -> set[str]:
    found: set[str] = set()
    waiting = list(vertices)
    while waiting:
        new = set(neighbours[waiting.pop()]) - found
        found |= new
        waiting += new
    return found
