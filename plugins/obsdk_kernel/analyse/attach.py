"""Put a recording into an application's tables."""

from collections.abc import Mapping, Sequence

import numpy as np

import obsdk
from obsdk_kernel._columns import ABSENT, Columns, take
from obsdk_kernel._tables import TABLES
from obsdk_kernel.analyse.calls import block_requests, system_calls
from obsdk_kernel.analyse.matching import Match
from obsdk_kernel.analyse.timeline import State, Timeline
from obsdk_kernel.perf.format import Cause

_BATCH_ROWS = 100_000
_OVERLAPPING = "select 1 from kernel_trace where host is not distinct from ? and start_ns < ? and ? < end_ns"
_RENAMED = {"life": "thread_id", "waker": "waker_id", "start": "start_ns", "end": "end_ns"}
_ENUMS: dict[str, Sequence[str | None]] = {
    "state": [state.name.lower() for state in State],
    "cause": [None, *(cause.name.lower() for cause in Cause)],
}


def attach(app: obsdk.Application, timeline: Timeline, match: Match) -> None:
    """Add what happened while the application ran, under its own ids for the threads that it knows."""
    recording, offset = timeline.recording, match.offset_ns
    start, end = max(recording.start + offset, match.start_ns), min(recording.end + offset, match.end_ns)
    for table in TABLES:
        app.create(table)
    if app.sql(_OVERLAPPING, recording.host, end, start):  # It would count the host's CPU time twice.
        message = f"{recording.place}: it overlaps another trace of its host, and was not used"
        return app.add_gap("kernel_trace_repeated", message, "give one trace for each host")
    recording.report_to(app)
    [(number,)] = app.sql("select count(*) + 1 from kernel_trace")
    facts = {"host": recording.host, "tracer": recording.tracer, "whole_system": recording.whole_system}
    app.add("kernel_trace", id=number, level=3 if timeline.has_wakeups else 2, start_ns=start, end_ns=end, **facts)
    ids = [match.threads.get(life, [f"kernel:{number}:{life}"])[0] for life in range(len(timeline.pids))]
    intervals = {
        "thread_state": timeline.states,
        "syscall": system_calls(timeline),
        "block_io": block_requests(timeline),
    }
    texts, lives = list(recording.texts), set[int]()
    for name, rows in intervals.items():
        rows = take(rows, (rows["end"] + offset > start) & (rows["start"] + offset < end))
        rows |= {edge: (rows[edge] + offset).clip(start, end) for edge in ("start", "end")}
        _insert(app, name, rows, {"life": ids, "waker": ids, "name": texts, "device": texts, **_ENUMS})
        lives.update(np.union1d(rows["life"], rows.get("waker", rows["life"])).tolist())
    _add_threads(app, timeline, match, {life: ids[life] for life in sorted(lives - {ABSENT})}, number)
    processes = {int(timeline.pids[life]): process for life, (_, process) in match.threads.items()}
    for since, until, ns, pids in recording.throttles:
        for process in {processes[pid] for pid in pids if pid in processes and start <= until + offset <= end}:
            interval = {"start_ns": since + offset, "end_ns": until + offset}
            app.add("measure", subject_id=process, name="cpu_throttled", value=ns, unit="ns", **interval)
    if match.missing:
        message = f"{recording.place}: threads that ran tasks on this host were not found in it"
        app.add_gap("kernel_thread_missing", message, "start the recording before the job", match.missing)


def _add_threads(app: obsdk.Application, timeline: Timeline, match: Match, ids: dict[int, str], trace: int) -> None:
    tids, parents, pids = timeline.lives["tid"].tolist(), timeline.lives["parent"].tolist(), timeline.pids.tolist()
    processes = {pids[life]: process for life, (_, process) in match.threads.items() if pids[life] != ABSENT}
    # What the job's processes started, such as Python workers, is the job's too. A parent is born first.
    for life in np.argsort(timeline.lives["start"]).tolist():
        if parents[life] != ABSENT and pids[life] != ABSENT and pids[parents[life]] in processes:
            processes.setdefault(pids[life], processes[pids[parents[life]]])
    for life, (thread_id, _) in match.threads.items():
        app.add("thread", id=thread_id, host_tid=tids[life], inferred=life in match.inferred or None)
    inner = {life: tid for (_, tid), found in timeline.inner_ids.items() for life in found if processes}
    for life, thread_id in ids.items():
        own_id, pid = (None if number == ABSENT else number for number in (inner.get(life, tids[life]), pids[life]))
        app.add("kernel_thread", thread_id=thread_id, trace_id=trace, host_pid=pid, comm=timeline.names[life])
        if life not in match.threads:
            known = {"process_id": processes.get(pid), "os_tid": own_id, "host_tid": tids[life]}
            app.add("thread", id=thread_id, name=timeline.names[life], inferred=False, **known)


def _insert(app: obsdk.Application, table: str, rows: Columns, labels: Mapping[str, Sequence[str | None]]) -> None:
    """Add rows, with labels for the numbers of some columns. NULL stands for ABSENT, and for one with no label."""
    texts = {name: np.array([*labels[name], None], object) for name in labels}
    for at in range(0, len(rows["life"]), _BATCH_ROWS):
        columns = {}
        for name, values in rows.items():
            batch = values[at : at + _BATCH_ROWS]
            if name in texts:
                cells = texts[name][np.minimum(batch, len(labels[name]))]
            else:
                cells = np.ma.masked_equal(batch, ABSENT)
            columns[_RENAMED.get(name, name)] = cells.tolist()
        app.extend_columns(table, columns)
