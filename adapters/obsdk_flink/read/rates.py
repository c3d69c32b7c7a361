"""A running subtask's totals as rows over time, whether a capture or a server gave them."""

from collections.abc import Sequence
from itertools import pairwise

import obsdk
from obsdk_flink.read import streams
from obsdk_flink.read.job import MS, Attempt, Job, Totals


def add_intervals(app: obsdk.Application, attempt: Attempt, series: Sequence[Totals]) -> None:
    for before, now in pairwise(series):
        interval = {"subject_id": attempt.span_id, "start_ns": before.time_ns, "end_ns": now.time_ns}
        for name, ms in now.since(before).times.items() if 0 < before.time_ns < now.time_ns else ():
            app.add("measure", name=name, value=max(ms, 0) * MS, unit="ns", **interval)


def announce_graph(app: obsdk.Application, job: Job) -> None:
    """For `watch`, which cannot wait to see which vertices run. It takes a batch job's rates as a stream's."""
    app.streaming = True
    for id, vertex in job.vertices.items():
        app.add("span", id=f"stage:{id}", kind="stage", name=vertex.name, key=id[:6])
        for source in vertex.inputs or ():
            app.add("edge", from_id=f"stage:{source.id}", to_id=f"stage:{id}", kind="pipelined")


def announce(app: obsdk.Application, job: Job, attempt: Attempt, series: Sequence[Totals]) -> None:
    """For `watch`: a subtask's newest totals, after those that they follow. Windows then wait for its next."""
    app.add("span", id=attempt.span_id, parent_id=f"stage:{attempt.vertex}", kind="task", start_ns=series[0].time_ns)
    app.add("task", span_id=attempt.span_id, partition=attempt.subtask)
    add_intervals(app, attempt, series)
    streams.add_readings(app, job, attempt, series)
