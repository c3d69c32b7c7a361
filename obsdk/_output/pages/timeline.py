"""The data of the timeline and of the task scatter."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np

from obsdk._findings.time_went import category_name
from obsdk._model.application import Application
from obsdk._model.timeline import Array, Tasks
from obsdk._output.pages.lanes import SERIES_TONES, Drawing
from obsdk._output.pages.values import Widget, packed, shown
from obsdk._output.timing import OUTLINE, drawable_spans

MOST_SPANS = 200_000
_FEWEST_SPANS = 200
_PREVIEW_ABOVE = 10_000
_MOST_DETAILED = 2000
_PLURALS = {"query": "Queries", "micro_batch": "Micro-batches", "user": "User spans", "application": "Application"}
_LOST = "lost"
Pages = Mapping[str, Sequence[tuple[str, str]]]


class _Span(NamedTuple):
    id: str
    parent: str | None
    kind: str
    process: str | None
    begin_ns: int
    finish_ns: int
    status: str | None
    is_open: bool
    label: str
    number: int | None = None
    """That of a task whose label is `task N`. Apart, the labels pack smaller."""
    key: int | None = None


def spans_to_draw(app: Application) -> int:
    """0 where there is only the application's own."""
    spans, tasks = app.timeline.spans.values(), app.timeline.tasks
    timed = [span.id for span in spans if span.kind != "operator" and (span.start_ns, span.end_ns) != (None, None)]
    count = len(timed) + int((tasks.started | tasks.ended).sum())
    return count if count > (app.ROOT in timed) else 0


def timeline(app: Application, pages: Pages, room: int, length_ns: int) -> Widget:
    """The timeline, with as many spans as fit in `room` bytes, and an axis that is at least `length_ns` long."""
    spans, path = spans_to_draw(app), app._store.given("critical_path")
    segments = app.sql("select count(*) from critical_path")[0][0] if path is None else len(path)
    most = min(max(spans, segments // 2 + 1), MOST_SPANS)
    while True:
        kept = f"{most:,} of {spans:,} spans are drawn: the outline, then failed, critical and the longest tasks."
        merged = segments > 2 * most and "The critical path is simplified: each stretch shows what took most of it."
        data = _Timeline(app, most if spans > most else None, most if merged else None).data(pages)
        drawn = Widget("timeline", data | {"end": length_ns // 1000}, spans > most and kept, merged)
        if len(drawn.packed) <= room or most <= _FEWEST_SPANS:
            return drawn
        most = max(int(most * 0.9 * room / len(drawn.packed)), _FEWEST_SPANS)


def preview(app: Application, length_ns: int) -> str | None:
    """For a large run, the JSON of its outline and longest tasks, to draw while the rest of the page is being read."""
    if spans_to_draw(app) < _PREVIEW_ABOVE:
        return None
    lanes = _Timeline(app, _FEWEST_SPANS, _FEWEST_SPANS).drawing.data()
    return msgspec.json.encode(lanes | {"end": length_ns // 1000}).decode()


class _Timeline:
    def __init__(self, app: Application, most_spans: int | None, most_segments: int | None) -> None:
        self._app, self._most_segments = app, most_segments
        self._most_detailed = min(_MOST_DETAILED, most_spans or _MOST_DETAILED)
        self.drawing = Drawing(app.start_ns or 0)
        self._index: dict[str | None, int] = {}
        cut = f"""order by kind in {OUTLINE} desc, status is not distinct from 'failed' desc,
                      id in (select span_id from critical_path where span_id is not null) desc,
                      finish_ns - begin_ns desc, id
                  limit {most_spans}"""
        rows = app.sql(
            f"""with kept as (
                    select *, try_cast(regexp_extract(label, '^task ([1-9][0-9]*)$', 1) as int) as number
                    from ({drawable_spans(app)}) where kind <> 'operator' and coalesce(start_ns, end_ns) is not null
                    {cut if most_spans else ""})
                select id, parent, kind, process_id, begin_ns, finish_ns, status, open,
                    if(number is null, label, 'task'), number, try_cast(key as int)
                from kept order by begin_ns, finish_ns desc, id"""
        )
        self._lost = sorted((p for p in app.timeline.processes if p.lost and p.end_ns), key=lambda p: p.end_ns or 0)
        self._spans = list(map(_Span._make, rows))
        for lost in self._lost:
            at_ns, label = lost.end_ns or 0, f"{lost.name or lost.id} was lost"
            self._spans.append(_Span(lost.id, None, _LOST, None, at_ns, at_ns, "failed", False, label))
        self._add_lanes()
        tasks = self._tasks = [span for span in self._spans if span.kind == "task"]
        others = self._others = [span for span in self._spans if span.kind != "task"]
        stages = [span.id for span in others if span.kind == "stage"]
        tones: dict[str | None, str]
        tones = {id: SERIES_TONES[place % len(SERIES_TONES)] for place, id in enumerate(stages)}
        # Tasks come first, so that the columns of their figures share their indexes.
        for span in (*tasks, *others):
            self._add_span(span, tones)
        self._path = self._add_path()

    def data(self, pages: Pages) -> dict[str, Any]:
        tasks, others = self._tasks, self._others
        figures = _figures(self._app.timeline.tasks, [span.id for span in tasks])
        findings = self._app.findings
        blamed = [finding.span_id for finding in findings]
        blamed += [link["span_id"] for finding in findings for link in finding.details.get("chain") or ()]
        return self.drawing.data() | {
            "spans": len(self._index),
            "ids": {id: self._index[id] for id in (*(span.id for span in others), *blamed) if id in self._index},
            "processes": {
                key[1]: lane for key, lane in self.drawing.lanes().items() if isinstance(key, tuple) and key[1]
            },
            "stage": [self._index.get(span.parent) for span in tasks],
            "number": [span.number for span in tasks],
            # Packed apart, as the first drawing does not wait for them.
            "figures": packed({"id": [span.key for span in tasks], **figures}),
            "open": [self._index[span.id] for span in self._spans if span.is_open],
            "details": self._details(),
            "pages": {self._index[id]: links for id, links in pages.items() if id in self._index},
            "first": next((self._index[id] for id in blamed if id in self._index), None),
            **self._path,
        }

    def _add_lanes(self) -> None:
        drawing = self.drawing
        drawing.lane("path", "Critical path", 1)
        kinds = {span.kind for span in self._spans} - {"task"}
        plurals = _PLURALS | {_LOST: f"Lost {self._app.term('executor')}s"}
        for kind in sorted(kinds, key=lambda kind: (OUTLINE.index(kind) if kind in OUTLINE else len(OUTLINE), kind)):
            drawing.lane(kind, plurals.get(kind) or shown(f"{kind.replace('_', ' ').capitalize()}s", 40), 8)
        known: dict[str | None, tuple[str, str | None, int | None]]
        known = {p.id: (p.name or p.id, p.host, p.slots) for p in self._app.timeline.processes}
        for id in sorted({span.process for span in self._spans if span.kind == "task"}, key=_natural_order):
            name, host, slots = known.get(id, (id or "Tasks", None, None))
            # A slot's next task often starts before the last one's end is logged, so the slots cap the rows.
            rows = slots if slots and not self._app.streaming else 256
            drawing.lane(("process", id), shown(name if host in (None, name) else f"{name}\n{host}", 120), rows)

    def _add_span(self, span: _Span, tones: Mapping[str | None, str]) -> None:
        is_task = span.kind == "task"
        if span.status in ("failed", "killed"):
            style = self.drawing.category(span.status)
        else:
            style = self.drawing.style(tones.get(span.parent if is_task else span.id, "outline"))
        lane = ("process", span.process) if is_task else span.kind
        self._index[span.id] = self.drawing.add(lane, span.begin_ns, span.finish_ns, style, span.label)

    def _add_path(self) -> dict[str, list[int | None]]:
        app, drawing = self._app, self.drawing
        if not self._most_segments:
            segments = app.rows("critical_path", "start_ns", "end_ns", "category", "span_id", "stage_span_id")
        else:
            stretch = f"start_ns // {((app.end_ns or 0) - (app.start_ns or 0)) // self._most_segments + 1}"
            path = f"""select min(low), max(high), arg_max(category, ns), arg_max(task, ns), arg_max(stage, ns) from (
                select {stretch} as stretch, category, min(start_ns) as low, max(end_ns) as high,
                    sum(end_ns - start_ns) as ns, arg_max(span_id, end_ns - start_ns) as task,
                    arg_max(stage_span_id, end_ns - start_ns) as stage
                from critical_path group by all) group by stretch"""
            segments = app.sql(path)
        segments.sort(key=lambda segment: segment[:2])
        for start, end, category, *_ in segments:
            name = category_name(category)
            drawing.add("path", start, end, drawing.category(category, name), name)
        return {
            "pathTask": [self._index.get(segment[3]) for segment in segments],
            "pathStage": [self._index.get(segment[4]) for segment in segments],
        }

    def _details(self) -> dict[int, dict[str, str]]:
        """What a click shows beyond the columns: failures, and the attributes of the longest spans."""
        details = {self._index[p.id]: {"reason": shown(p.end_reason, 1000)} for p in self._lost if p.end_reason}
        for id, error, attributes in self._app.sql(
            """select id, error, attributes from span
               where kind <> 'operator' and (error is not null or attributes is not null)
               order by error is null, kind = 'task', end_ns - start_ns desc, id limit ?""",
            self._most_detailed,
        ):
            own = msgspec.json.decode(attributes or "{}")
            facts = {"error": error, **(own if isinstance(own, dict) else {})}
            if id in self._index:
                known = [(name, value) for name, value in facts.items() if value is not None]
                details[self._index[id]] = {shown(name, 80): shown(value, 1000) for name, value in known[:30]}
        return details


def _figures(tasks: Tasks, ids: list[str]) -> dict[str, list[int | None]]:
    """Those of these tasks, with times in microseconds. A sum is unknown only if all its parts are."""
    positions = dict(zip(tasks.id.tolist(), range(len(tasks)), strict=True))
    own = [positions[id] for id in ids]

    def total(first: str, second: str) -> Array:
        return np.where(np.isnan(tasks[first]) & np.isnan(tasks[second]), np.nan, tasks.sum_of(first, second))

    wall_ns = np.where(tasks.started & tasks.ended, tasks.wall_ns, np.nan)
    figures = {
        "partition": tasks["partition"],
        "work": (tasks["run_ns"] - tasks.sum_of("gc_ns", "shuffle_wait_ns")) / 1000,
        "gc": tasks["gc_ns"] / 1000,
        "shuffle": tasks["shuffle_wait_ns"] / 1000,
        "serialization": total("deserialize_ns", "serialize_ns") / 1000,
        "outside": (wall_ns - tasks["run_ns"] - tasks.sum_of("deserialize_ns", "serialize_ns")) / 1000,
        "bytes": total("input_bytes", "shuffle_read_bytes"),
        "rows": total("input_rows", "shuffle_read_rows"),
    }
    return {name: tasks.listed(values[own]) for name, values in figures.items()}


def _natural_order(id: str | None) -> list[tuple[int, str]]:
    """So that executor 2 comes before executor 10."""
    return [(len(part), part) if part.isdigit() else (0, part) for part in re.split(r"(\d+)", id or "")]
