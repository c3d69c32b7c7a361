"""One application's tables as OTLP spans."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec
import numpy as np

from obsdk._model.application import Application
from obsdk._model.tables import TASK
from obsdk._model.timeline import Array
from obsdk._output.otlp import as_protobuf
from obsdk._output.otlp.annotations import Annotations
from obsdk._output.otlp.layout import Layout, Part, Room, lay_out
from obsdk._output.otlp.messages import Attributes, Message, Spans, details, event, known, link, stable_id, stable_ids
from obsdk._output.otlp.traceparent import Parent
from obsdk._output.timing import drawable_spans
from obsdk._text import shorten

FORWARD_LINKS = 100
"""The most links from one trace to those that go on from it. Each of those always links back."""
_IDS = """select unnest(from_json(?, '["VARCHAR"]'))"""
_FEWEST_FETCHED, _MOST_FETCHES = 80_000, 10  # A fetch holds a kilobyte a span, and each one scans the tables.
_SPANS_AT_ONCE = 2048
_COUNT_BYTES = 11  # A span is measured without its heading, and before its count of omitted tasks is known.
_COLUMNS = {
    "obsdk.kind": "s.kind",
    "obsdk.key": "s.key",
    "obsdk.attempt": "s.attempt",
    "obsdk.status": "s.status",
    "obsdk.open": "nullif(s.open, false)",
    "obsdk.time_unknown": "nullif(s.time_unknown, false)",
    "obsdk.critical": "c.ns is not null or null",
    "obsdk.critical_ns": "c.ns",
    "obsdk.process": "coalesce(p.name, s.process_id)",
    "host.name": "p.host",
    "process.pid": "p.pid",
    "thread.name": "t.name",
    "obsdk.thread.os_tid": "t.os_tid",
    **{f"obsdk.task.{column.name}": f'task."{column.name}"' for column in TASK.columns[1:]},
}


class ApplicationSpans:
    """Call `plan`, then iterate."""

    def __init__(self, app: Application, parent: Parent | None, value_length: int) -> None:
        self._app, self._parent = app, parent
        # Some frameworks give every run the same id, so its start is part of its identity.
        self._identity = "\0".join((app.framework, app.id, app.attempt or "", str((app.start_ns or 0) // 10**6), ""))
        self._main = Part(app.ROOT, 0)
        self._notes = Annotations(app, value_length)
        self._value_length = value_length
        self._trace_ids = {self._main: parent.trace_id} if parent else {}
        self._links: dict[str, list[Message]] = {}
        self.layout = Layout()

    @property
    def resource(self) -> Attributes:
        app = self._app
        facts = {
            "service.name": (app.name or app.id)[:200],
            "service.instance.id": app.id,
            "obsdk.framework": app.framework,
            "obsdk.framework.version": app.version,
            "obsdk.application.attempt": app.attempt,
        }
        return self._notes.values(facts)

    @property
    def trace_ids(self) -> list[str]:
        parts = dict.fromkeys((self._main, *(self.layout.parts or {}).values()))
        return [self._trace_id(part).hex() for part in parts]

    def plan(self, room: Room | None, main_room: Room | None, all_tasks: bool) -> None:
        self._link()
        self.layout = lay_out(self._app, room, main_room, all_tasks, self._measure)
        self._link()

    def __iter__(self) -> Iterator[Spans]:
        yield from self._spans(self.layout.parts)
        if self.layout.stand_ins:
            yield self._stand_ins()
        if self.layout.tops and (previews := self._previews()):
            yield previews

    def _measure(self, ids: Iterable[str]) -> dict[str, int]:
        return {
            id: len(encoded) + _COUNT_BYTES
            for spans in self._spans(ids)
            for id, encoded in zip(spans.columns["obsdk.id"], as_protobuf.spans(spans), strict=True)
        }

    def _link(self) -> None:
        layout = self.layout
        links: dict[str, list[Message]] = defaultdict(list)
        self._links = links
        for source, target, kind in self._app.sql(
            "select from_id, to_id, kind from edge where from_id in (select id from span) order by all"
        ):
            if layout.parts is None or source in layout.parts:
                links[target].append(self._link_to(source, kind or "blocking"))
        forward = [
            (id, link(self._trace_id(part), self._stand_in_id(part, id), "continued_in"))
            for part, id in layout.stand_ins
            if id == part.top
        ]
        parts = layout.parts or {}
        for top, parent in layout.tops.items():
            if parent in parts:
                links[top].append(self._link_to(parent, "parent"))
                forward.append((parent, self._link_to(top, "child")))
        made: Counter[Part] = Counter()
        for id, onward in forward:
            made[parts[id]] += 1
            if made[parts[id]] <= FORWARD_LINKS:
                links[id].append(onward)

    def _spans(self, ids: Iterable[str] | None) -> Iterator[Spans]:
        annotated = self._notes.attributes.keys() | self._notes.events.keys() | self._links.keys()
        for table in self._blocks(ids):
            block, parents, labels, starts, ends, own = (array.tolist() for array in table[:6])
            if self.layout.parts is None:
                trace_ids = [self._trace_id(self._main)] * len(block)
                parent_ids = {parent: self._parent_id(self._main, parent) for parent in set(parents)}
                above = [parent_ids[parent] for parent in parents]
            else:
                parts = [self.layout.parts[id] for id in block]
                trace_ids = list(map(self._trace_id, parts))
                family = zip(parts, block, parents, strict=True)
                above = [self._parent_id(part, None if id == part.top else parent) for part, id, parent in family]
            cells = {key: _briefly(array) for key, array in zip(_COLUMNS, table[6:], strict=True)}
            shared = known({key: values[0] for key, values in cells.items() if len(values) == 1})
            columns = {key: values for key, values in cells.items() if len(values) > 1} | {"obsdk.id": block}
            rest: list[Message | None] = [None] * len(block)
            for row in [row for row, id in enumerate(block) if own[row] or id in annotated]:
                taken = [*shared, *(key for key, values in columns.items() if values[row] is not None)]
                rest[row] = self._details(block[row], ends[row], own[row] or {}, taken)
                labels[row] = self._notes.marked(block[row], labels[row])
            span_ids = stable_ids(self._identity, block)
            yield Spans(trace_ids, span_ids, above, labels, starts, ends, rest, shared, columns)

    def _blocks(self, ids: Iterable[str] | None) -> Iterator[list[Array]]:
        """Spans as columns. DuckDB gives arrays three times as fast as rows, but only a whole result's."""
        selected = [f'{self._cut_in_sql(name, expression)} as "{name}"' for name, expression in _COLUMNS.items()]
        query = f"""
            select s.id, s.parent, s.label, s.begin_ns, s.finish_ns,
                case when s.attributes is not null or s.error is not null or s.status = 'failed' then struct_pack(
                    s.attributes, s.error, s.stack_trace, failed := s.status = 'failed') end as own,
                {", ".join(selected)}
            from ({drawable_spans(self._app)}) s
            left join task on task.span_id = s.id
            left join process p on p.id = s.process_id
            left join thread t on t.id = s.thread_id
            left join (select span_id, sum(end_ns - start_ns)::bigint as ns from critical_path group by 1) c
                on c.span_id = s.id and s.kind = 'task'
            where s.position >= ? and s.position < ? {"" if ids is None else f"and s.id in ({_IDS})"}"""
        chosen = [] if ids is None else [_listed(ids)]
        ((count,),) = self._app.sql("select max(rowid) + 1 from span")
        step = max(_FEWEST_FETCHED, count // _MOST_FETCHES + 1)
        for first in range(0, count, step):
            arrays = self._app._store.read(query, [first, first + step, *chosen]).fetchnumpy()
            for start in range(0, len(arrays["id"]), _SPANS_AT_ONCE):
                yield [array[start : start + _SPANS_AT_ONCE] for array in arrays.values()]

    def _cut_in_sql(self, name: str, expression: str) -> str:
        is_free_text = name in ("obsdk.key", "obsdk.process", "host.name", "thread.name")
        return f"left({expression}, {self._value_length})" if is_free_text else expression

    def _details(self, id: str, end_ns: int, facts: dict[str, Any], taken: Iterable[str]) -> Message:
        notes = self._notes
        own = msgspec.json.decode(facts.get("attributes") or "{}")
        attributes = (notes.values(own) if isinstance(own, dict) else {}) | notes.attributes.get(id, {})
        if "obsdk.tasks.count" in attributes:
            attributes["obsdk.tasks.omitted"] = self.layout.omitted_tasks[id]
        events, error, reason = list(notes.events.get(id, ())), None, facts.get("error")
        if facts.get("failed"):
            error = shorten(reason or "failed", self._value_length)
            exception = notes.exception(reason, facts["stack_trace"])
            cause = notes.failure_class(id, reason, facts["stack_trace"])
            attributes |= {"error.type": exception.get("exception.type", "_OTHER"), **cause}
            events += [event("exception", end_ns, exception | cause)] if exception else []
        elif reason:
            attributes["obsdk.reason"] = shorten(reason, self._value_length)
        for key in taken:  # No key may be sent twice.
            attributes.pop(key, None)
        return details(attributes, error, self._links.get(id, ()), events)

    def _stand_ins(self) -> Spans:
        originals = {
            id: (f"{label} (continued)", begin, finish)
            for id, label, begin, finish in self._app.sql(
                f"select id, label, begin_ns, finish_ns from ({drawable_spans(self._app)}) where id in ({_IDS})",
                _listed(id for _, id in self.layout.stand_ins),
            )
        }
        rows = []
        for part, id in self.layout.stand_ins:
            parent = None if id == part.top else self._stand_in_id(part, part.top)
            facts = {"obsdk.kind": "continuation", "obsdk.part": part.number + 1}
            own = details(facts, links=[self._link_to(id, "continues")])
            rows.append((self._trace_id(part), self._stand_in_id(part, id), parent, *originals[id], own))
        return Spans.of(rows)

    def _previews(self) -> Spans:
        """A bar for each of the slowest micro-batches, linked to its trace. A stream's own has nothing else."""
        rows = []
        for id, label, begin, finish in self._app.sql(
            f"""select id, label, begin_ns, finish_ns from ({drawable_spans(self._app)}) where kind = 'micro_batch'
                order by coalesce(status = 'failed' or id in (select span_id from finding), false) desc,
                    finish_ns - begin_ns desc, id
                limit ?""",
            self.layout.previews,
        ):
            ids = self._trace_id(self._main), self._stand_in_id(self._main, id), self._span_id(self._app.ROOT)
            own = details({"obsdk.kind": "preview"}, links=[self._link_to(id, "child")])
            rows.append((*ids, self._notes.marked(id, label), begin, finish, own))
        return Spans.of(rows)

    def _parent_id(self, part: Part, parent: str | None) -> bytes | None:
        if parent is None:
            return self._parent.span_id if self._parent and part == self._main else None
        if self.layout.parts is None or self.layout.parts.get(parent, part) == part:
            return self._span_id(parent)
        return self._stand_in_id(part, parent)

    def _link_to(self, id: str, relation: str) -> Message:
        part = self._main if self.layout.parts is None else self.layout.parts[id]
        return link(self._trace_id(part), self._span_id(id), relation)

    def _trace_id(self, part: Part) -> bytes:
        if part not in self._trace_ids:
            self._trace_ids[part] = stable_id(f"{self._identity}{part.top}\0{part.number}", 16)
        return self._trace_ids[part]

    def _span_id(self, id: str) -> bytes:
        return stable_id(self._identity + id)

    def _stand_in_id(self, part: Part, id: str) -> bytes:
        return self._span_id(f"{id}\0{part.top}\0{part.number}")


def _briefly(array: Array) -> list[Any]:
    """Its values, with None for NULL; only one where all are the same."""
    values, absent = np.ma.getdata(array), np.ma.getmask(array)
    if absent.all():
        return [None]
    if not absent.any() and values[0] == values[-1] and (values == values[0]).all():
        values = values[:1]
    listed: list[Any] = (array if absent.any() else values).tolist()
    return listed


def _listed(ids: Iterable[str]) -> str:
    """The parameter of `_IDS`. DuckDB binds one JSON text far sooner than a list."""
    return msgspec.json.encode(list(ids)).decode()
