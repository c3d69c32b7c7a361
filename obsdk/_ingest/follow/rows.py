"""From the rows that readers add to what `watch` needs of them. This is the only place that knows both."""

from __future__ import annotations

import math
from collections import OrderedDict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, cast

from obsdk._ingest.follow.records import Activity, Episode, TaskRun, Update
from obsdk._model.application import Application
from obsdk._model.store import Store
from obsdk._model.stream_tables import STREAM_TABLES

Row = dict[str, Any]

_RATES = {"busy": "processing", "backpressured": "backpressured", "idle": "idle"}
_PHASES = {"serialization": "deserialize_ns", "shuffle_wait": "shuffle_wait_ns", "gc": "gc_ns"}
_OWN_TIMES = {"deserialize_ns", "run_ns", "serialize_ns"}
_KEYS = {"span": "id", "task": "span_id"}
_STREAM_TABLES = tuple(table.name for table in STREAM_TABLES)
_LISTS = ("activities", "tasks", "episodes", "gaps")
_TASK_PATIENCE_NS, _WORKER_PATIENCE_NS = 30 * 10**9, 15 * 10**9
_AVERAGED = "busy time is known only for each task's whole life, so every window shows that average"


class _Hold(NamedTuple):
    """Windows wait at `time_ns` for a worker's next rate, until `expiry_ns` or until the log that tells of it ends."""

    time_ns: int
    expiry_ns: int
    teller: object
    is_missed: bool = False
    """Whether to report it if the rate never comes."""


class Rows:
    """Stands in for a watched application's tables. It keeps open tasks and recent names, and lets all else go."""

    def __init__(self, framework: str, id: str, attempt: str | None) -> None:
        self.app = Application(cast(Store, self), framework, id, attempt)
        self.has_news = False
        self.remembered = 10_000
        """How many stages and ended tasks are kept."""
        self._new: dict[str, dict[object, Row]] = {"span": {}, "task": {}, "measure": {}, "edge": {}}
        self._given: list[Update] = []
        self._ready: dict[str, list[Any]] = {name: [] for name in _LISTS}
        self._stream: dict[str, list[Row]] = {}
        self._is_stream = self._quiet_is_waiting = False
        self._stages: OrderedDict[str | None, str] = OrderedDict()
        self._first_named: OrderedDict[object, str] = OrderedDict()
        self._open: dict[str, Row] = {}
        self._ended: OrderedDict[str, Row] = OrderedDict()
        self._edges: dict[tuple[str, str], None] = {}
        self._links: dict[tuple[str, str], None] = {}
        self._holds: dict[str, _Hold] = {}
        self._newest_ns = self._checkpoint_ns = 0

    def add(self, table: str, row: Mapping[str, object]) -> None:
        self._is_stream |= table in _STREAM_TABLES
        if table in _STREAM_TABLES or (table == "edge" and (self._is_stream or self.app.streaming)):
            kept = {name: value for name, value in row.items() if value is not None}
            kept |= self.app._secrets.hide({name: kept[name] for name in ("name", "backlog_at") if name in kept})
            self._stream.setdefault(table, []).append(kept)
            self.has_news = True
        if (new := self._new.get(table)) is not None:
            known = new.setdefault(row[_KEYS[table]] if table in _KEYS else len(new), {})
            known |= {name: value for name, value in row.items() if value is not None}
            self.has_news = True

    def extend(self, table: str, names: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
        for row in rows:
            self.add(table, dict(zip(names, row, strict=True)))

    def extend_columns(self, table: str, values: Mapping[str, Sequence[object]]) -> None:
        self.extend(table, list(values), zip(*values.values(), strict=True))

    def create(self, table: object, rows: object = None) -> None:
        """No other table is kept."""

    def take(self, update: Update) -> None:
        """Pass on what a reader has put in `watch`'s own terms."""
        self._given.append(update)
        self._quiet_is_waiting |= update.quiet_is_waiting
        self._links |= dict.fromkeys(update.links)
        self.app.complete_ns = self.app.complete_ns if update.complete_ns is None else update.complete_ns
        self.has_news = True

    def settle(self, teller: object = None) -> None:
        """Convert the rows of one piece, which came from the log `teller` if from any."""
        new, self._new = self._new, {table: {} for table in self._new}
        given, self._given, self.has_news = self._given, [], False
        for update in given:
            for name in _LISTS:
                self._ready[name] += getattr(update, name)
            if teller:
                for rate in (activity for activity in update.activities if activity.share is not None):
                    self._holds[rate.worker] = _Hold(rate.end_ns, _expiry(rate, _WORKER_PATIENCE_NS), teller)
        for span in new["span"].values():
            if span.get("kind") == "stage":
                self._name(span)
        for id, span in new["span"].items():
            if span.get("kind") == "task" or id in self._open:
                self._task(span | new["task"].get(id, {}), teller)
            elif span.get("kind") in ("micro_batch", "checkpoint"):
                self._ready["episodes"] += self._episode(span)
        if self.app.streaming:
            for measure in new["measure"].values():
                self._ready["activities"] += self._rate(measure, teller)
            self._edges |= {(edge["from_id"], edge["to_id"]): None for edge in new["edge"].values()}

    def release(self, teller: object, time_ns: int | None) -> bool:
        """A log has ended, and its tasks end with it. Gives whether windows were waiting for it."""
        for task in [task for task in self._open.values() if task["teller"] is teller and not self.app.streaming]:
            self._task({"id": task["id"], "end_ns": time_ns}, teller)
        holds, self._holds = self._holds, {key: hold for key, hold in self._holds.items() if hold.teller is not teller}
        return len(holds) > len(self._holds)

    def forget(self, teller: object) -> None:
        """A log will say no more. A stream's tasks that it left open are kept only as long as ended ones."""
        for id in [id for id, task in self._open.items() if task["teller"] is teller and self.app.streaming]:
            self._remember(self._ended, id, self._open.pop(id) | {"teller": None})

    def update(self, known_ns: int | None = None) -> Update:
        """What has been settled since the last call. Nothing unread is from before `known_ns`."""
        stream, self._stream = self._stream, {}
        if self.app.streaming:
            self._newest_ns = max([self._newest_ns, *(r.get("end_ns", 0) for r in stream.get("stream_reading", ()))])
        now = self._newest_ns if known_ns is None else known_ns
        expired = [self._holds.pop(key) for key, hold in list(self._holds.items()) if hold.expiry_ns < now]
        if count := sum(hold.is_missed for hold in expired):
            self.app.add_gap("silent_worker", "windows no longer wait for tasks that report nothing", count=count)
        ready, self._ready = self._ready, {name: [] for name in _LISTS}
        ready["gaps"] += [(gap.code, gap.count, gap.message) for gap in self.app.gaps]
        self.app._gaps.clear()
        bounds = [now or None, self.app.complete_ns, *(hold.time_ns for hold in self._holds.values())]
        names = self._stages
        return Update(
            application="_".join(filter(None, (self.app.id, self.app.attempt))),
            links=[*self._links, *((names[a], names[b]) for a, b in self._edges if a in names and b in names)],
            complete_ns=min((bound for bound in bounds if bound is not None), default=None),
            quiet_is_waiting=self._quiet_is_waiting,
            stream=stream,
            **cast(Any, ready),
        )

    def _name(self, stage: Row) -> None:
        if "name" not in stage and stage["id"] in self._stages:
            return
        name = self.app._secrets.hide(stage.get("name") or stage["id"])
        place = name, None if self.app.streaming else stage.get("parent_id", stage["id"])
        self._remember(self._first_named, place, self._first_named.get(place, stage["id"]))
        twin = f" ({(stage.get('key') or stage['id'])[:8]})" if self._first_named[place] != stage["id"] else ""
        self._remember(self._stages, stage["id"], name + twin)

    def _remember(self, known: OrderedDict[Any, Any], key: object, value: object) -> None:
        known[key] = value
        if len(known) > self.remembered:
            known.popitem(last=False)

    def _task(self, row: Row, teller: object) -> None:
        id, known = row["id"], self._open.pop(row["id"], None)
        task = (known or self._ended.get(id) or {"teller": teller}) | row
        start, end = task.get("start_ns"), task.get("end_ns")
        if end is None:
            self._open[id] = task
        if self.app.streaming:
            if end is not None:
                self._remember(self._ended, id, task | {"teller": None})
                self._holds.pop(id, None)
            elif start is not None:
                self._holds.setdefault(id, _Hold(start, start + _TASK_PATIENCE_NS, teller))
        elif start is not None:
            if end is not None and task.keys() >= _OWN_TIMES and (own := sum(map(task.__getitem__, _OWN_TIMES))):
                end = min(end, start + own)  # The logged end can come after the slot's next launch.
            phases = tuple((name, task[column]) for name, column in _PHASES.items() if task.get(column, 0) > 0)
            operator = self._stages.get(task.get("parent_id")) or task.get("parent_id") or "task"
            self._ready["tasks"].append(TaskRun(id, task.get("process_id", "worker"), operator, start, end, phases))

    def _episode(self, span: Row) -> Iterator[Episode]:
        start, end = span.get("start_ns"), span.get("end_ns")
        if start is None or end is None or end <= start:
            return
        if span["kind"] == "checkpoint":  # Its window is the work that it commits: all since the one before.
            if end <= self._checkpoint_ns or span.get("status", "succeeded") != "succeeded":
                return
            start, self._checkpoint_ns = self._checkpoint_ns or start, end
        yield Episode(
            span["kind"].replace("_", "-"), self.app._secrets.hide(span.get("name") or span["id"]), start, end
        )

    def _rate(self, measure: Row, teller: object) -> Iterator[Activity]:
        id, start, end = measure["subject_id"], measure.get("start_ns"), measure.get("end_ns")
        task, value = self._open.get(id) or self._ended.get(id), measure.get("value", math.nan)
        if not (task and measure["name"] in _RATES and measure.get("unit") in ("ns", "ratio") and math.isfinite(value)):
            return
        if start is not None and end is not None and end > start and task.get("parent_id") in self._stages:
            operator, share = self._stages[task["parent_id"]], value / (end - start if measure["unit"] == "ns" else 1)
            worker = f"{operator}/{task.get('partition', task.get('key', id))}"
            yield (rate := Activity(_RATES[measure["name"]], worker, start, end, operator, share=share))
            self._newest_ns = max(self._newest_ns, end)
            if id in self._open:
                self._holds[id] = _Hold(end, _expiry(rate, _TASK_PATIENCE_NS), teller, is_missed=True)


def _expiry(rate: Activity, patience_ns: int) -> int:
    return rate.end_ns + min(max(patience_ns, 3 * (rate.end_ns - rate.start_ns)), 10 * patience_ns)


def as_update(app: Application) -> Update:
    """All that a loaded application's tables say about its workers."""
    rows = Rows(app.framework, app.id, app.attempt)
    rows.app.streaming, rows.remembered = app.streaming, 2**62
    spans = app.query(
        """select id, parent_id, kind, name, key, status, process_id, start_ns, end_ns,
               partition, deserialize_ns, run_ns, serialize_ns, shuffle_wait_ns, gc_ns
           from span left join task on span_id = id where kind <> 'task' or end_ns is not null or not ?
           order by if(kind = 'stage', start_ns, end_ns), id""",
        app.ended and not app.streaming,
    )
    # A figure for a task's whole life is used only where there is no other.
    measures = app.query(
        """with rate as (
               select subject_id, m.name, value, unit, m.start_ns is null as lifelong,
                   coalesce(m.start_ns, s.start_ns + coalesce(deserialize_ns, 0)) as start_ns,
                   coalesce(m.end_ns, s.end_ns, $1) as end_ns
               from measure m join span s on s.id = subject_id and kind = 'task' left join task on span_id = s.id
               where m.name in $2)
           from rate where lifelong = (select bool_and(lifelong) from rate)""",
        app.end_ns,
        list(_RATES),
    )
    stream = [(table, app.query(f"from {table}")) for table in _STREAM_TABLES if app.has(table)]
    for table, found in (*stream, ("span", spans), ("measure", measures), ("edge", app.query("from edge"))):
        for row in found:
            rows.add(table, row)
    rows.settle()
    update = rows.update(0)
    update.complete_ns = app.end_ns if update.tasks else None
    if app.has("activity"):
        update.activities, update.tasks = [Activity(*row) for row in app.sql("from activity")], ()
    elif update.activities and measures[0]["lifelong"]:
        update.gaps = [("averaged", 1, _AVERAGED)]
    return update
