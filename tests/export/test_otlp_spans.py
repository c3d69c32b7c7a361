"""What the exported spans say, read back through OpenTelemetry's own classes."""

import json
import re
from collections import defaultdict

import pytest
from opentelemetry import trace as global_api
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

import obsdk
from report.report_pages import MARKUP, OWN
from support import otlp
from support.logs import DEMO
from support.tables import MS, T0, add_job, add_span, trace_of

TRACEPARENT = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"


def eventful(app):
    add_job(app, [[10, 20, 900, 30, 40], [50, 60]], failed=["task:0.0.1"])
    app.add("span", id="task:0.0.1", stack_trace="java.io.IOException: disk gone\n\tat Disk.read")
    app.add("span", id="task:0.0.3", status="killed", error="another attempt succeeded")
    facts = {"url": "jdbc:mysql://ann:hunter2@db/x", "neg": -5, "huge": 2**70, "list": [1, "é"], "long": "x" * 9000}
    add_span(app, "query:1", None, 0, None, name='naïve "\u2028" 表', attributes=facts | {"obsdk.kind": "query"})
    add_span(app, "operator:1", "query:1", None, None, name="Scan")
    app.add("measure", subject_id="stage:0.0", name="busy", value=0.5)
    app.add("measure", subject_id="stage:0.0", name="lag", start_ns=T0, end_ns=T0, value=7)
    app.add_gap("bad_line", "line 3 is not JSON", count=2)


@pytest.fixture(scope="module")
def trace():
    return trace_of(eventful, analyses=[OWN])


@pytest.fixture
def export(tmp_path):
    def run(trace, **options):
        result = trace.export(file=tmp_path / "spans.jsonl", **options)
        spans = otlp.spans(otlp.read_file(tmp_path / "spans.jsonl"))
        assert (result.ok, result.accepted) == (True, len(spans))
        assert sorted(result.trace_ids) == sorted({span.trace for span in spans})
        return result, spans

    return run


def by_id(spans):
    return {span.attributes["obsdk.id"]: span for span in spans if "obsdk.id" in span.attributes}


def test_every_span_has_its_parent_times_and_figures(trace, export):
    spans = by_id(export(trace)[1])
    rows = trace.query("select * from span")
    assert spans.keys() == {row["id"] for row in rows}
    for row in rows:
        span = spans[row["id"]]
        assert span.parent == (spans[row["parent_id"]].id if row["parent_id"] else "")
        if row["end_ns"]:
            assert (span.raw.start_time_unix_nano, span.raw.end_time_unix_nano) == (row["start_ns"], row["end_ns"])
    task = spans["task:0.0.2"].attributes
    assert (task["obsdk.task.run_ns"], task["obsdk.task.gc_ns"], task["host.name"]) == (900 * MS, 0, "host-1")
    assert "obsdk.task.cpu_ns" not in task
    assert spans["stage:0.1"].raw.name == "[own] stage 0.1: step 1"
    assert spans["stage:0.1"].links == [(spans["stage:0.0"].trace, spans["stage:0.0"].id, "blocking")]
    assert spans["application"].resource["service.name"] == "toy 1"


def test_the_critical_path_is_marked(trace, export):
    critical = {
        id: s.attributes["obsdk.critical_ns"]
        for id, s in by_id(export(trace)[1]).items()
        if s.attributes.get("obsdk.critical")
    }
    expected_ms = {"task:0.0.2": 900, "task:0.1.1": 60, "stage:0.0": 900, "stage:0.1": 60, "job:0": 960}
    assert critical == {id: ms * MS for id, ms in (expected_ms | {"application": 960}).items()}


def test_a_failure_carries_its_status_and_exception_and_a_kill_does_not(trace, export):
    spans = by_id(export(trace)[1])
    failed, killed = spans["task:0.0.1"], spans["task:0.0.3"]
    assert (failed.raw.status.code, failed.raw.status.message) == (2, "java.io.IOException: disk gone")
    ((name, facts),) = failed.events
    assert (name, facts["exception.type"], facts["exception.message"]) == (
        "exception",
        "java.io.IOException",
        "disk gone",
    )
    assert facts["exception.stacktrace"].endswith("Disk.read")
    assert failed.attributes["error.type"] == "java.io.IOException"
    assert (killed.raw.status.code, killed.attributes["obsdk.reason"]) == (0, "another attempt succeeded")


def test_findings_measures_gaps_and_attributes_travel(trace, export):
    spans = by_id(export(trace)[1])
    assert spans["stage:0.1"].attributes["obsdk.finding.kind"] == "own"
    assert spans["stage:0.1"].events[0][1]["obsdk.finding.upper_bound_s"] == 99.0
    first, second = json.loads(spans["stage:0.1"].attributes["obsdk.finding.fixes"])
    assert (first["settings"], second["changes_code"]) == ({"a.b": "4g", "c": MARKUP}, True)
    assert {k: v for k, v in spans["stage:0.0"].attributes.items() if "measure" in k} == {"obsdk.measure.busy": 0.5}
    assert [facts["obsdk.gap.count"] for name, facts in spans["application"].events if name == "obsdk.gap"] == [2]
    query = spans["query:1"].attributes
    assert (query["url"], query["neg"], query["list"]) == ("jdbc:mysql://ann:[redacted]@db/x", -5, '[1, "é"]')
    assert (query["huge"], len(query["long"])) == (2.0**70, 8192)


def test_missing_times_are_flagged_and_not_made_up(trace, export):
    spans = by_id(export(trace)[1])
    query, operator = spans["query:1"], spans["operator:1"]
    assert (query.attributes["obsdk.open"], query.raw.end_time_unix_nano) == (True, T0 + 960 * MS)
    assert operator.attributes["obsdk.time_unknown"]
    assert operator.raw.start_time_unix_nano == operator.raw.end_time_unix_nano == T0


def test_protobuf_json_and_the_sdk_agree_on_every_field(trace, tmp_path):
    def comparable(requests):
        spans = otlp.spans(requests)
        for span in spans:
            raw = vars(span).pop("raw")
            span.rest = (raw.name, raw.kind, raw.start_time_unix_nano, raw.end_time_unix_nano, str(raw.status))
            span.times = [event.time_unix_nano for event in raw.events]
        return spans

    memory, provider = InMemorySpanExporter(), global_api.get_tracer_provider()
    with otlp.receiver() as server:
        result = trace.export(endpoint=server.url, file=tmp_path / "spans", exporter=memory)
    expected = comparable([encode_spans(memory.get_finished_spans())])
    assert len(expected) == result.accepted == 13
    assert comparable(call.request for call in server.calls) == expected
    assert comparable(otlp.read_file(tmp_path / "spans")) == expected
    assert global_api.get_tracer_provider() is provider


@pytest.mark.parametrize("protocol", ["http/protobuf", "http/json"])
def test_figures_of_every_size_arrive_whether_tasks_share_them_or_not(protocol):
    sizes = sorted({2**bits + step for bits in range(63) for step in (-1, 0)})
    columns = {
        "cpu_ns": sizes,
        "input_rows": [-size for size in sizes],
        "output_rows": [*sizes[:-1], None],
        "output_bytes": [size % 3 or None for size in sizes],
        "spill_rows": [7] * len(sizes),
        "locality": ["é" * number for number in range(len(sizes))],
    }

    def fill(app):
        add_job(app, [[10] * len(sizes)])
        app.extend_columns("task", {"span_id": [f"task:0.0.{n}" for n in range(len(sizes))], **columns})

    with otlp.receiver() as server:
        trace_of(fill).export(endpoint=server.url, protocol=protocol)
    spans = by_id(otlp.spans(call.request for call in server.calls))
    for name, given in columns.items():
        assert [spans[f"task:0.0.{n}"].attributes.get(f"obsdk.task.{name}") for n in range(len(sizes))] == given


def test_ids_depend_on_the_run_alone(trace, export):
    ids = [{(span.trace, span.id) for span in export(one)[1]} for one in (trace, trace_of(eventful, eventful))]
    assert ids[0] < ids[1] and len(ids[1]) == 2 * len(ids[0])


def test_a_traceparent_comes_from_the_argument_then_the_variable_then_the_run(trace, export, monkeypatch):
    def root(**options):
        span = by_id(export(trace, **options)[1])["application"]
        return span.trace, span.parent

    monkeypatch.setattr(trace.applications[0], "traceparent", f"00-{'1' * 32}-{'2' * 16}-00")
    monkeypatch.setenv("TRACEPARENT", "nonsense")
    assert root() == ("1" * 32, "2" * 16)
    assert "TRACEPARENT was ignored" in export(trace)[0].messages[0]
    monkeypatch.setenv("TRACEPARENT", f"01-{'3' * 32}-{'4' * 16}-01-later")
    assert root() == ("3" * 32, "4" * 16)
    assert root(traceparent=TRACEPARENT) == tuple(TRACEPARENT.split("-")[1:3])


@pytest.mark.parametrize("bad", ["x", f"00-{'0' * 32}-{'1' * 16}-01", f"ff{TRACEPARENT[2:]}", f"{TRACEPARENT}-more"])
def test_a_bad_traceparent_is_refused_before_the_file_is_touched(trace, tmp_path, bad):
    with pytest.raises(obsdk.InputError, match="traceparent"):
        trace.export(file=tmp_path / "spans", traceparent=bad)
    assert not (tmp_path / "spans").exists()


def check_traces(spans, max_spans, max_bytes=3_000_000):
    """Each trace is one tree within the limits, and every link leads to an exported span."""
    traces = defaultdict(list)
    for span in spans:
        traces[span.trace].append(span)
    everywhere = {(span.trace, span.id) for span in spans}
    assert len(everywhere) == len(spans)
    for members in traces.values():
        assert len(members) <= max_spans
        assert sum(span.raw.ByteSize() + 3 for span in members) <= max_bytes
        assert sum(not span.parent for span in members) == 1
        assert all((span.trace, span.parent) in everywhere for span in members if span.parent)
        assert all(link[:2] in everywhere for span in members for link in span.links)
    return traces


@pytest.fixture(scope="module")
def wide():
    lengths = [10 + n * 37 % 101 for n in range(150)]
    return trace_of(lambda app: add_job(app, [lengths, lengths], failed=["task:0.1.0"], slots=8))


@pytest.mark.parametrize("limits", [{"max_spans": 10}, {"max_spans": 31}, {"max_spans": 120}, {"max_bytes": 100_000}])
def test_a_large_run_keeps_what_matters_and_counts_the_rest(wide, export, limits):
    result, spans = export(wide, **limits)
    traces = check_traces(spans, **{"max_spans": 5000} | limits)
    kept = by_id(spans)
    critical = {row["span_id"] for row in wide.query("select span_id from critical_path where span_id is not null")}
    slowest = wide.query("select id from span where kind = 'task' and end_ns - start_ns >= ?", 109 * MS)
    assert len(critical) > 30
    assert kept.keys() >= {*critical, "task:0.1.0", *(row["id"] for row in slowest)}
    assert result.omitted == 304 - len(kept) > 0
    assert (len(traces) > 1) == (limits.get("max_spans", 99) < 40)
    for stage in ("0.0", "0.1"):
        totals = kept[f"stage:{stage}"].attributes
        assert totals["obsdk.tasks.omitted"] == 150 - sum(id.startswith(f"task:{stage}") for id in kept)
        assert (totals["obsdk.tasks.count"], totals["obsdk.tasks.input_bytes"]) == (150, 15_000)
    assert {kept[id].trace for id in ("application", "stage:0.1", "task:0.1.0")} == {result.trace_ids[0]}
    assert {link[0] for link in kept["application"].links} == set(result.trace_ids[1:])


def test_all_tasks_lifts_the_limits_or_spreads_over_those_given(wide, export):
    result, spans = export(wide, all_tasks=True)
    assert (len(spans), result.omitted, len(result.trace_ids)) == (304, 0, 1)
    result, spans = export(wide, all_tasks=True, max_spans=50)
    check_traces(spans, 50)
    assert (len(by_id(spans)), result.omitted) == (304, 0)
    found = {span.id: span for span in spans}
    for id, task in by_id(spans).items():
        if id.startswith("task:"):
            parent = found[task.parent]
            stage = found[parent.links[0][1]] if parent.attributes["obsdk.kind"] == "continuation" else parent
            assert stage.attributes["obsdk.id"] == f"stage:{id[5:8]}"


def test_an_outline_too_large_for_one_trace_overflows_too(export):
    def many_jobs(app):
        for number in range(25):
            add_job(app, [[5]], number=number, start_ms=number * 10)

    spans = export(trace_of(many_jobs), max_spans=12)[1]
    check_traces(spans, 12)
    assert len(by_id(spans)) == 76


def test_runs_that_join_one_trace_share_its_limit(export):
    both = trace_of(*[lambda app: add_job(app, [[10] * 60], slots=60)] * 2)
    result, spans = export(both, traceparent=TRACEPARENT, max_spans=40)
    assert (len(result.trace_ids), len(spans)) == (1, 40)


@pytest.mark.parametrize("all_tasks", [False, True])
def test_each_micro_batch_is_a_linked_trace(export, all_tasks):
    def stream(app):
        add_span(app, "query:s", None, 0, None)
        for batch in range(3):
            end = add_job(app, [[5, 6]], number=batch, parent=f"micro_batch:{batch}", start_ms=batch * 100)
            add_span(app, f"micro_batch:{batch}", "query:s", batch * 100, end)

    spans = export(trace_of(stream), all_tasks=all_tasks)[1]
    assert sorted(map(len, check_traces(spans, 5000).values())) == [5, 5, 5, 5]
    query, batch = by_id(spans)["query:s"], by_id(spans)["micro_batch:1"]
    assert batch.links == [(query.trace, query.id, "parent")]
    assert (batch.trace, batch.id, "child") in query.links
    (preview,) = (span for span in spans if span.trace == query.trace and span.raw.name == batch.raw.name)
    assert preview.links == [(batch.trace, batch.id, "child")]
    assert preview.raw.end_time_unix_nano == batch.raw.end_time_unix_nano


def test_names_show_findings_and_each_operators_share_of_the_stage_above_it(export):
    trace = obsdk.load(DEMO)
    spans = by_id(export(trace)[1])
    assert spans["stage:4.0"].raw.name.startswith("[skew, broadcast_join] stage 4: ")
    assert (spans["application"].raw.name, spans["query:4"].raw.name) == ("orders", "query 4: save")
    shares = [
        re.match(r"\[~(\d+)%]", s.raw.name)[1]
        for s in spans.values()
        if s.parent == spans["stage:0.0"].id and "obsdk.operator.name" in s.attributes
    ]
    assert sum(map(int, shares)) == pytest.approx(100, abs=2)


def test_every_event_of_a_failure_has_its_class(export):
    def full(app):
        add_job(app, [[10, 20]], failed=["task:0.0.1"])
        app.add("span", id="task:0.0.1", attempt=1, error="java.io.IOException: No space left on device")

    task = by_id(export(trace_of(full))[1])["task:0.0.1"]
    assert [facts["obsdk.failure.class"] for _, facts in task.events] == ["disk_full"]
    assert task.raw.name.endswith("(attempt 1)")


def test_a_run_with_no_spans_or_times_and_one_with_a_cycle_are_exported(export):
    def timeless(app):
        app.start_ns = None

    def cyclic(app):
        add_span(app, "user:a", "user:b", 0, 1)
        add_span(app, "user:b", "user:a", 0, 1)

    assert len(export(trace_of(timeless, cyclic))[1]) == 4


def test_fetching_in_several_goes_changes_no_span(trace, export, monkeypatch):
    def whole(spans):
        for span in spans:
            span.raw.attributes.sort(key=lambda attribute: attribute.key)
        return {span.id: span.raw for span in spans}

    at_once = whole(export(trace)[1])
    monkeypatch.setattr("obsdk._output.otlp.spans._FEWEST_FETCHED", 4)
    result, spans = export(trace)
    assert (whole(spans), result.accepted) == (at_once, len(at_once))
