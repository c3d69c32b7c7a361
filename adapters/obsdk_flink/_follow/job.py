"""A running job's readings as updates, wherever they come from."""

from typing import NamedTuple

import obsdk
from obsdk_flink import _history
from obsdk_flink import _responses as rest
from obsdk_flink._job import MS

SILENCE_NS = 30_000 * MS
NOTHING = obsdk.Update(application="", caught_up=True)


class Totals(NamedTuple):
    """A subtask's milliseconds up to a time."""

    time_ns: int
    busy: float | None
    idle: float
    backpressured: float


class LiveJob:
    def __init__(self, id: str, totals: dict[str, Totals] | None = None) -> None:
        self.id = id
        self.totals = totals or {}
        self.gaps: list[tuple[str, int, str]] = []
        self._names: dict[str, str] = {}
        self._links: list[tuple[str, str]] = []
        self._activities: list[obsdk.Activity] = []
        self._episodes: list[obsdk.Episode] = []
        self._newest_ns = self._checkpoint_ns = 0

    def name(self, vertex: str, name: str) -> str:
        if vertex not in self._names:
            name = obsdk.redact(name)
            self._names[vertex] = f"{name} ({vertex[:6]})" if name in self._names.values() else name
        return self._names[vertex]

    def plan(self, vertices: list[rest.VertexSummary], plan: rest.Plan | None) -> None:
        for vertex in vertices:
            self.name(vertex.id, vertex.name)
        edges = [(source.id, node.id) for node in (plan.nodes if plan else ()) for source in node.inputs]
        self._links = [(self._names[a], self._names[b]) for a, b in edges if a in self._names and b in self._names]

    def reading(self, attempt: str, operator: str, subtask: object, now: Totals) -> None:
        before, self.totals[attempt] = self.totals.get(attempt), now
        self._newest_ns = max(self._newest_ns, now.time_ns)
        if before is None:
            if now.busy is None:
                self.gaps.append(("busy_time_unknown", 1, f"Flink does not measure the busy time of {operator}"))
        elif (length_ms := (now.time_ns - before.time_ns) / MS) > 0:
            for activity, new, old in zip(("processing", "idle", "backpressured"), now[1:], before[1:], strict=True):
                if new is not None and old is not None:
                    times, share = (before.time_ns, now.time_ns), (new - old) / length_ms
                    self._activities.append(
                        obsdk.Activity(activity, f"{operator}/{subtask}", *times, operator, None, share)
                    )

    def checkpoint(self, summary: rest.CheckpointSummary) -> None:
        """A checkpoint's window is the work that it commits: all since the one before."""
        found = _history.checkpoint(summary)
        if found.completed and found.start_ns and found.end_ns and found.end_ns > self._checkpoint_ns:
            start, self._checkpoint_ns = self._checkpoint_ns or found.start_ns, found.end_ns
            self._episodes.append(obsdk.Episode("checkpoint", f"checkpoint {summary.id}", start, found.end_ns))

    def update(self, *, read_up_to: int = 2**62, ended: bool = False, position: str | None = None) -> obsdk.Update:
        silent = [
            id for id, last in self.totals.items() if last.time_ns < min(self._newest_ns, read_up_to) - SILENCE_NS
        ]
        for id in silent:
            del self.totals[id]
        if silent:
            self.gaps.append(("silent_worker", len(silent), "windows no longer wait for subtasks that report nothing"))
        update = obsdk.Update(
            application=self.id,
            activities=self._activities,
            episodes=self._episodes,
            links=self._links,
            gaps=self.gaps,
            complete_ns=min(read_up_to, min((last.time_ns for last in self.totals.values()), default=self._newest_ns)),
            position=position,
            ended=ended,
        )
        self._activities, self._episodes, self.gaps = [], [], []
        return update
