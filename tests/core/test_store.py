"""Small tables are answered from Python and large ones by DuckDB, and nobody may be able to tell."""

import duckdb
import pytest

import obsdk
from obsdk._model import store
from support.logs import DEMO
from support.planted import RECORDINGS
from support.tables import add_job, trace_of


@pytest.mark.slow
@pytest.mark.parametrize("log", [DEMO, RECORDINGS / "lost-executor.zstd", RECORDINGS / "stream.zstd"])
def test_a_report_is_the_same_whoever_holds_the_rows(log, monkeypatch):
    from_python = obsdk.load(log).analyze().model_dump()
    monkeypatch.setattr(store, "_FEW_ROWS", 0)
    assert obsdk.load(log).analyze().model_dump() == from_python


def test_compression_changes_no_report_and_no_order_of_rows(monkeypatch):
    def results():
        trace = obsdk.load(RECORDINGS / "lost-executor.zstd")
        return trace.analyze().model_dump(), trace.applications[0].sql("from span order by rowid")

    monkeypatch.setattr(store, "_FEW_ROWS", 0)
    plain = results()
    monkeypatch.setattr(store, "_UNCOMPRESSED_ROWS", 1)
    assert results() == plain


def test_compression_leaves_a_callers_transaction_alone(monkeypatch):
    monkeypatch.setattr(store, "_UNCOMPRESSED_ROWS", 1)
    app = trace_of(lambda app: add_job(app, [[10]])).applications[0]
    app.sql("begin")
    app.extend("span", ("id", "kind"), [(f"own:{number}", "own") for number in range(3000)])
    app.sql("commit")
    assert app.sql("select count(*) from span where kind = 'own'") == [(3000,)]


@pytest.mark.parametrize("few", [0, 2000])
def test_rows_merge_and_take_their_columns_types(few, monkeypatch):
    def fill(app):
        app.add("span", id="a", key=7, start_ns=1, attributes={"x": {"y": 1}, "z": 1})
        assert app.sql("select start_ns from span") == [(1,)]
        app.add("span", id="a", start_ns=None, end_ns=2.0, attributes={"x": {"w": 2}, "z": 3})
        assert app.rows("span", "key", "start_ns", "end_ns", id=["a"]) == [("7", 1, 2)]
        assert app.sql("select attributes->'x'->>'y', attributes->'x'->>'w', attributes->>'z' from span") == [
            tuple("123")
        ]
        app.sql("delete from span")
        assert not app.has("span")

    monkeypatch.setattr(store, "_FEW_ROWS", few)
    assert not trace_of(fill).warnings


def test_views_join_each_application_by_itself():
    trace = trace_of(lambda app: add_job(app, [[10, 30]]), lambda app: add_job(app, [[50]]))
    tasks = trace.query("select application_key, stage_name, run_ns // 1000000 as ms from task_attempt order by all")
    assert [tuple(row.values()) for row in tasks] == [(1, "step 0", 10), (1, "step 0", 30), (2, "step 0", 50)]
    assert [row["path_ns"] for row in trace.query("from stage_time order by application_key")] == [30e6, 50e6]
    assert trace.applications[1].sql("select path_ns from stage_time") == [(50e6,)]


def test_a_closed_trace_and_the_next_share_nothing():
    with trace_of(lambda app: add_job(app, [[10]]), lambda app: add_job(app, [[20]])) as closed:
        closed.analyze()
    following = trace_of(lambda app: add_job(app, [[30]]))
    closed.close()
    for read in (lambda: closed.query("from span"), lambda: closed.applications[0].sql("from span")):
        with pytest.raises(duckdb.ConnectionException):
            read()
    schemas = following.query("select distinct schema_name from duckdb_tables() order by 1")
    assert [row["schema_name"] for row in schemas] == ["app_1", "main"]
    assert following.query("select run_ns from task") == [{"run_ns": 30_000_000}]


def test_a_run_with_too_many_tasks_is_refused_whole_even_beside_another():
    ((tasks,),) = obsdk.load(DEMO).applications[0].sql("select count(*) from span where kind = 'task'")
    assert obsdk.load(DEMO, limits=obsdk.Limits(max_tasks=tasks)).applications
    with pytest.raises(obsdk.InputError, match=f"over {tasks - 1} tasks.*--max-tasks"):
        obsdk.load(DEMO, RECORDINGS / "stream.zstd", limits=obsdk.Limits(max_tasks=tasks - 1))


@pytest.mark.parametrize("rows", [3, 6000])
def test_columns_of_unequal_length_are_refused(rows):
    [app] = trace_of(lambda app: None).applications
    with pytest.raises(ValueError, match="differ in length"):
        app.extend_columns("task", {"span_id": list(map(str, range(rows))), "run_ns": [1, 2]})
