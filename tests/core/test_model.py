"""Rows, merging, and the order of analyses."""

import io

import pytest

import obsdk
from support.logs import DEMO


def trace_of(fill, *analyses):
    class Plugin:
        @obsdk.hookimpl
        def obsdk_read(self, loader):
            loader.claim(lambda source: True)
            fill(loader)

        @obsdk.hookimpl
        def obsdk_analyses(self):
            return analyses

    return obsdk.load(io.BytesIO(b"\0"), plugins=[Plugin()])


def empty(loader):
    loader.application("test", "one")


def test_rows_with_one_id_merge_and_null_never_overwrites():
    def fill(loader):
        loader.application("test", "one").add("span", id="a", name="first", start_ns=1, attributes={"x": 1})
        loader.application("test", "one", "2").add("span", id="a", name="second", end_ns=9, attributes={"y": 2})

    assert trace_of(fill).query("select parent_id, name, start_ns, end_ns, attributes from span where id = 'a'") == [
        {"parent_id": "application", "name": "second", "start_ns": 1, "end_ns": 9, "attributes": '{"x":1,"y":2}'}
    ]


def test_large_batches_keep_every_value():
    rows = [
        (f"t{n}", None if n % 7 == 0 else n * 10**12, 5, None, "é\ud800" if n == 3 else None) for n in range(12_000)
    ]
    columns = ("span_id", "run_ns", "gc_ns", "cpu_ns", "locality")
    trace = trace_of(lambda loader: loader.application("test", "one").extend("task", columns, rows))
    rows[3] = (*rows[3][:4], "é?")
    assert trace.applications[0].sql(f"select {', '.join(columns)} from task") == rows


def test_ids_of_several_applications_do_not_join_across_them():
    def fill(loader):
        for name in "ab":
            app = loader.application("test", name)
            app.add("span", id="stage", kind="stage")
            app.add("span", id="task", parent_id="stage", kind="task")

    sql = "select count(*) as n from span t join span s on s.id = t.parent_id where t.kind = 'task'"
    assert trace_of(fill).query(sql) == [{"n": 2}]


def test_analyses_run_in_the_order_of_their_tables_or_say_why_not():
    ran = []

    def make(app):
        ran.append("make")
        app.create(obsdk.Table("mine", "", (obsdk.Column("n", "INTEGER", ""),)))
        app.add("mine", n=1)

    trace = trace_of(
        empty,
        obsdk.Analysis(name="use", run=lambda app: ran.append("use"), needs=("mine",)),
        obsdk.Analysis(name="make", run=make, makes=("mine",)),
        obsdk.Analysis(name="starved", run=lambda app: ran.append("starved"), needs=("sample",)),
        obsdk.Analysis(name="foreign", run=lambda app: ran.append("foreign"), frameworks=("spark",)),
    )
    assert trace.analyze().applications[0].skipped_analyses["starved"] == "no rows in sample"
    assert trace.query("from mine")[0]["n"] == 1
    assert ran == ["make", "use"]


@pytest.mark.parametrize(
    "sql", ["drop table span", "select 1; select 2", "from read_text('LICENSE')", "select nothing from span", "selec"]
)
def test_queries_only_read_the_tables(sql):
    with pytest.raises(obsdk.InputError):
        trace_of(empty).query(sql)


def test_explain_runs_only_a_select():
    trace = trace_of(empty)
    assert trace.query("explain analyze select * from span")
    with pytest.raises(obsdk.InputError, match="read-only"):
        trace.query("explain analyze delete from application")
    assert len(trace.query("from application")) == 1


def test_queries_see_nothing_of_the_working_directory_or_the_environment(tmp_path, monkeypatch):
    (tmp_path / ".tmp").mkdir()  # Where DuckDB spills by default.
    (tmp_path / ".tmp" / "notes").write_text("private")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HTTP_PROXY", "http://user:hunter2@127.0.0.1:9")
    monkeypatch.setattr("obsdk._model.store._spare", [])
    trace = trace_of(empty)
    with pytest.raises(obsdk.InputError, match="Permission"):
        trace.query("from read_text('.tmp/notes')")
    assert "hunter2" not in str(trace.query("from duckdb_settings()"))


@pytest.mark.parametrize(
    "text",
    [
        "jdbc:postgresql://db/x?user=a&password=hunter2&ssl=true",
        "https://user:hunter2@host:8443/path",
        "s3a://AKIA:hunter2/and+more@bucket/key",
        "-Xmx1g -Djavax.net.ssl.keyStorePassword=hunter2 -Dx=1",
        'PlainLoginModule required username="a" password="hunter2 more";',
        "Authorization: Bearer hunter2",
        "--db-password hunter2 --verbose",
        "https://a.blob.core.windows.net/c?sv=1&sig=hunter2",
        '{"api_key": "hunter2"}',
        "Map(url -> x, password -> hunter2)",
        "create table t using jdbc options (password 'hunter2')",
        "jdbc:oracle:thin:scott/hunter2@//db:1521/x",
    ],
)
def test_secrets_are_redacted(text):
    assert "hunter2" not in obsdk.redact(text)


@pytest.mark.parametrize(
    "text", ["spark://host:7077", "abfss://box@acct.dfs.core.windows.net/a", "Filter (token#3 = 1)"]
)
def test_ordinary_text_is_left_alone(text):
    assert obsdk.redact(text) == text


def test_the_root_cause_is_the_innermost_exception_and_not_a_suppressed_one():
    trace = "a.Outer: x\n\tat f\nCaused by: a.Inner: y\r\n\tSuppressed: a.Late\n\tCaused by: a.Later\n"
    assert [obsdk.root_cause(text) for text in (trace, "\nit died\nhere", " ", None)] == [
        "a.Inner: y",
        "it died",
        None,
        None,
    ]


def test_an_applications_findings_need_no_call_of_analyze():
    (app,) = obsdk.load(DEMO).applications
    assert app.findings[0].kind == "skew"


def test_an_analysis_that_reaches_for_the_findings_is_told_to_yield_a_cause():
    adding = obsdk.Analysis(name="adding", run=lambda app: app.findings.append(None))
    with pytest.raises(RuntimeError, match="yield a Cause"):
        trace_of(empty, adding).analyze()


def test_a_view_is_there_after_sql_has_made_a_table_of_its_own():
    (app,) = obsdk.load(DEMO).applications
    app.sql("create temp table own as select 1")
    assert app.sql("select count(*) from task_attempt") == app.sql("select count(*) from span where kind = 'task'")
