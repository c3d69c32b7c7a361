"""Spans that the user's own code marks."""

from bisect import bisect_right
from collections import defaultdict
from dataclasses import dataclass

import msgspec

from obsdk._ingest.process.log import Binding, ProcessLog
from obsdk._ingest.process.records import LogRecord
from obsdk._model.application import Application

_DEEPEST_NESTING = 16


class _Call(msgspec.Struct):
    """What Python's markers add. Markers with no id are paired by their text, and nested by their thread."""

    id: str | None = None
    parent: str | None = None
    shares_thread: bool = False


@dataclass(eq=False)
class _Marked:
    id: str
    outer_id: str | None
    begin: LogRecord
    shares_thread: bool
    end: LogRecord | None = None


def add_user_spans(log: ProcessLog) -> None:
    """Each goes under the user's span, or else the framework's, that was open on its thread."""
    if not log._attached or not log.records.has_markers:
        return
    by_thread: dict[object, list[Binding]] = defaultdict(list)
    for bound in sorted(log._bound, key=lambda bound: bound.start.time_ns):
        by_thread[bound.start.thread].append(bound)
    for span in _pairs(log):
        begin, end = span.begin, span.end
        app, parent_id = _enclosing(by_thread[begin.thread], begin) or (_current(log, begin), None)
        error = end.exception if end else None
        app.add(
            "span",
            id=span.id,
            parent_id=span.outer_id or parent_id,
            kind="user",
            name=begin.message,
            start_ns=begin.time_ns,
            end_ns=end.time_ns if end else None,
            status=("failed" if error else "succeeded") if end else None,
            error=error and error.partition("\n")[0],
            stack_trace=error,
            attributes=begin.context or None,
        )
        # A thread's counters and samples say nothing of a span that took turns on it with other code.
        log.bind(app, span.id, msgspec.structs.replace(begin, thread=None) if span.shares_thread else begin, end)


def _pairs(log: ProcessLog) -> list[_Marked]:
    spans: list[_Marked] = []
    open_spans: dict[object, list[_Marked]] = defaultdict(list)
    open_calls: dict[str | None, _Marked] = {}
    strays = 0
    for record in (record for record in log.records if record.marker):
        stack = open_spans[record.thread or record.thread_name]
        call = _Call() if record.json == b"null" else log.decode(record, _Call) or _Call()
        if record.marker == "begin":
            around = filter(None, [*stack[-1:], open_calls.get(call.parent)])
            outer = max(around, key=lambda span: span.begin.time_ns, default=None)
            outer_id = outer.id if outer else None
            spans.append(_Marked(f"user:{log.id}:{len(spans)}", outer_id, record, call.shares_thread))
            if call.id:
                open_calls[call.id] = spans[-1]
            else:
                stack.append(spans[-1])
        elif call.id in open_calls:
            open_calls.pop(call.id).end = record
        elif call.id:
            strays += 1
        elif record.marker == "end":
            for each in (stack, *open_spans.values()):  # Work can end on another thread than it began on.
                if span := next((span for span in reversed(each) if span.begin.message == record.message), None):
                    each.remove(span)
                    span.end = record
                    break
            else:
                strays += 1
    if strays:
        message = f"{strays:,} of the user's spans end without having begun"
        log.add_gap("unpaired_span", message, "log the same text with both markers", strays)
    return spans


def _enclosing(spans: list[Binding], record: LogRecord) -> tuple[Application, str] | None:
    count = bisect_right(spans, record.time_ns, key=lambda bound: bound.start.time_ns)
    for app, span_id, _, end in reversed(spans[max(0, count - _DEEPEST_NESTING) : count]):
        if end is None or record.time_ns <= end.time_ns:
            return app, span_id
    return None


def _current(log: ProcessLog, record: LogRecord) -> Application:
    """Of the log's applications, the last to have started by then."""
    started = [app for app in log._attached if (app.start_ns or 0) <= record.time_ns]
    return max(started, key=lambda app: app.start_ns or 0) if started else next(iter(log._attached))
