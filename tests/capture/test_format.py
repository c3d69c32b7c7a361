"""Reading captures. golden.jsonl is a real Spark run with two executor JVMs, in format 1; it must stay readable."""

import gzip
import json
import random
import re
from pathlib import Path

import pytest

import obsdk
from obsdk._ingest.capture.format import CaptureParser
from support.capture import gaps, read_logs

GOLDEN = gzip.decompress(Path(__file__).with_name("golden.jsonl.gz").read_bytes())
LINES = GOLDEN.splitlines()
RECORDS = [json.loads(line) for line in LINES]
THREADS = json.loads(Path(__file__).with_name("golden-threads.json").read_text())
"""Each task's process and thread, as the job read them from the kernel."""
EXECUTORS = {r["data"]["executor"]: r["obsdk"] for r in RECORDS if r.get("name") == "spark.executor"}
SPANS = "select id, parent_id, thread_id, start_ns, end_ns, attributes from span order by id"


def load(directory, *files):
    for number, lines in enumerate(files):
        (directory / f"part-{number}").write_bytes(b"".join(line + b"\n" for line in lines))
    return obsdk.load(directory)


def encode(records):
    return [json.dumps(record, separators=(",", ":")).encode() for record in records]


@pytest.fixture(scope="module")
def golden(tmp_path_factory):
    return load(tmp_path_factory.mktemp("golden"), LINES)


@pytest.fixture
def assert_golden(golden):
    def check(trace, expected_gaps=None):
        assert trace.applications[0].sql(SPANS) == golden.applications[0].sql(SPANS)
        assert gaps(trace) == (expected_gaps or {})

    return check


def test_the_golden_capture(golden):
    [app] = golden.applications
    assert (app.framework, app.name, app.status, app.gaps) == ("spark", "threads", "succeeded", [])
    rows = app.sql(
        "select key, pid, os_tid from span join thread on thread.id = thread_id "
        "join process on process.id = thread.process_id where kind = 'task'"
    )
    assert {task: [pid, tid] for task, pid, tid in rows} == THREADS
    assert app.sql(
        """select count(*), count(*) filter (total = length) from (
               select sum(value) as total, any_value(end_ns - start_ns) as length from measure
               where name in ('on_cpu', 'run_queue', 'blocked') and regexp_full_match(subject_id, 'task:\\d+')
               group by subject_id)"""
    ) == [(len(THREADS), len(THREADS))]


def test_packing_attempts_and_merging_rows_in_steps_change_nothing(tmp_path, golden, monkeypatch):
    monkeypatch.setattr("obsdk_spark.read.logs.attempts._PACKED_AT_ONCE", 3)
    monkeypatch.setattr("obsdk._model.store._FEW_ROWS", 0)
    monkeypatch.setattr("obsdk._model.store._MERGED_AT_ONCE", 5)
    [app], [expected] = load(tmp_path, LINES).applications, golden.applications
    for rows in ("select * exclude attributes, attributes->>'obsdk.on_cpu_ns' from span", "from measure"):
        assert app.sql(f"{rows} order by all") == expected.sql(f"{rows} order by all")


def test_order_and_repeats_change_nothing(tmp_path, assert_golden):
    lines = random.Random(1).sample(LINES, len(LINES))
    assert_golden(load(tmp_path, lines[200:], lines[:250]))


def test_unknown_fields_and_types_and_reordered_keys_change_nothing(tmp_path, assert_golden):
    records = [{**r, "later": [1], "type": "later"} if r["type"] == "clock" else r | {"later": {}} for r in RECORDS]
    assert_golden(load(tmp_path, [json.dumps(record, sort_keys=True).encode() + b"\r" for record in records]))


@pytest.mark.parametrize(
    "wrap",
    [
        lambda line: b"[pod/driver/spark] 2026-01-02T03:04:05.123456789Z " + line,
        lambda line: b"a print with no line feed" + line + b"\n26/01/02 03:04:05 INFO Executor: noise \xff",
        lambda line: json.dumps({"log": line.decode() + "\n", "stream": "stdout"}, separators=(",", ":")).encode(),
    ],
    ids=["kubectl", "mixed", "docker"],
)
def test_a_capture_is_found_in_other_output(wrap, tmp_path, assert_golden):
    assert_golden(load(tmp_path, map(wrap, LINES)))


def test_a_capture_is_found_after_any_amount_of_other_text(tmp_path, assert_golden):
    assert_golden(load(tmp_path, [b"Container: container_1_1_01_1 on host_1", *[b"export A=b"] * 20_000, *LINES]))


def test_a_cut_last_line_costs_only_itself(tmp_path, assert_golden):
    assert_golden(load(tmp_path, [*LINES, LINES[-1][:30]]), {"bad_line": 1})


def test_missing_records_are_counted(tmp_path, assert_golden):
    first, second = [record for record in RECORDS if record["type"] == "clock"][:2]
    assert_golden(load(tmp_path, encode(r for r in RECORDS if r not in (first, second))), {"missing_records": 2})


def test_tasks_whose_executor_is_missing_are_counted(tmp_path):
    [pid] = {r["pid"] for r in RECORDS if r["type"] == "header" and r["obsdk"] == EXECUTORS["0"]}
    trace = load(tmp_path, encode(r for r in RECORDS if r["obsdk"] != EXECUTORS["0"]))
    assert gaps(trace) == {"tasks_without_thread": sum(thread[0] == pid for thread in THREADS.values())}


def test_executors_alone_give_their_tasks(tmp_path):
    trace = load(tmp_path, encode(r for r in RECORDS if r["obsdk"] in EXECUTORS.values()))
    assert "driver_not_captured" in gaps(trace)
    assert trace.applications[0].sql("select count(thread_id) from span where kind = 'task'") == [(len(THREADS),)]


def test_records_with_no_header_or_clock_are_refused(tmp_path):
    with pytest.raises(obsdk.InputError, match="no header"):
        load(tmp_path, encode(r for r in RECORDS if r["type"] not in ("header", "clock")))


def test_a_tail_with_no_header_takes_its_clock_from_later_records(tmp_path, golden):
    tail = encode(r for r in RECORDS if r["n"] > 0)
    [app] = load(tmp_path, [b'0.0 (TID 0)"}', *tail]).applications
    tasks = "select id, start_ns, end_ns, status from span where kind = 'task' order by id"
    assert (app.framework, app.sql(tasks)) == ("spark", golden.applications[0].sql(tasks))
    assert "missing_records" in {gap.code for gap in app.gaps}


def test_a_newer_format_is_refused(tmp_path):
    with pytest.raises(obsdk.InputError, match=r"format 2.*upgrade"):
        load(tmp_path, encode(r | {"version": 2} for r in RECORDS))


def on_other_hosts(aheads_ns, boot_id="own", mono=lambda ahead_ns: 10**14):
    def moved(record, host):
        record = record | {name: record[name] + aheads_ns[host] for name in ("wall", "started") if name in record}
        record |= {"mono": record["mono"] + mono(aheads_ns[host])} if "mono" in record else {}
        place = {"host": f"host{host}"} | ({"boot_id": f"{boot_id}{host}"} if boot_id else {})
        return record | place if record["type"] == "header" else record

    hosts = {EXECUTORS[host]: host for host in aheads_ns}
    return encode(moved(record, hosts[record["obsdk"]]) if record["obsdk"] in hosts else record for record in RECORDS)


@pytest.mark.parametrize(
    ("machines", "error_ns"),
    [({}, 50e6), ({"boot_id": None, "mono": lambda _: 0}, 1e6), ({"boot_id": None, "mono": lambda ahead: ahead}, 50e6)],
    ids=["machines", "containers", "containers with both clocks out"],
)
def test_planted_clock_offsets_are_corrected_and_each_is_reported(machines, error_ns, tmp_path, golden):
    aheads_ns = {"0": 2 * 10**9, "1": -5 * 10**9}
    [app] = load(tmp_path, on_other_hosts(aheads_ns, **machines)).applications
    starts = "select m.start_ns from measure m join span on id = subject_id where m.name = 'on_cpu' order by id"
    errors = [abs(a - b) for (a,), (b,) in zip(app.sql(starts), golden.applications[0].sql(starts), strict=True)]
    assert max(errors) < error_ns
    [gap] = app.gaps
    said = {host: (float(s), way) for host, s, way in re.findall(r"of host(.) is (\S+) s (\w+)", gap.message)}
    assert said == {"0": (pytest.approx(2, abs=0.05), "ahead"), "1": (pytest.approx(5, abs=0.05), "behind")}
    for host, ahead_ns in aheads_ns.items():
        [(shift,)] = app.sql("select clock_shift_ns from process where id = ?", f"executor:{host}")
        assert abs(shift + ahead_ns) < error_ns


def test_a_host_whose_clock_is_right_is_left_alone(tmp_path):
    [app] = load(tmp_path, on_other_hosts({"1": 0})).applications
    assert (app.gaps, app.sql("select count(clock_shift_ns) from process")) == ([], [(0,)])


def test_offsets_are_bounded_through_a_third_host():
    a, b, c = (obsdk.ProcessLog(id=name, kind="text", source=name, last_ns=0) for name in "abc")
    # b's clock is 1,000 ahead of a's, and c's is 5,000 ahead; each message takes 10.
    order = [((a, 0), (b, 1010)), ((b, 1020), (a, 30)), ((b, 1100), (c, 5110)), ((c, 5120), (b, 1130))]
    obsdk.align_clocks([a, b, c], a, order)
    assert (a.last_ns, b.last_ns, c.last_ns) == (0, -1000, -5000)


def test_the_incremental_parser_gives_what_a_whole_reading_does(tmp_path):
    parser, found = CaptureParser(), []
    for line in [*LINES[1:50], LINES[0], *LINES[40:]]:
        found += [(log, record) for log, records in parser.feed(line).items() for record in records]
    (tmp_path / "capture").write_bytes(GOLDEN)
    whole = [(log, record) for log in read_logs(tmp_path) for record in log.records]
    assert sorted((log.id, r.message, r.json) for log, r in found) == sorted(
        (log.id, r.message, r.json) for log, r in whole
    )
    assert (parser.lost, parser.damaged) == (0, 0)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_damage_gives_only_gaps_or_an_input_error(seed, tmp_path):
    rng, records = random.Random(seed), [dict(record) for record in RECORDS]
    for record in rng.sample(records, 60):
        record[rng.choice(list(record))] = rng.choice([None, -1, 0, 2**61, 2**70, "", "x", [], {}, {"task": "x"}, 1.5])
    data = bytearray(b"\n".join(encode(records)))
    for _ in range(30):
        data[rng.randrange(len(data))] = rng.randrange(256)
    try:
        assert any(app.gaps for app in load(tmp_path, [bytes(data)]).analyze().applications)
    except obsdk.InputError as error:
        assert "part-0" in str(error)


def test_a_runs_exit_status_reaches_its_processes(tmp_path):
    header = {"obsdk": "a" * 12, "n": 0, "type": "header", "version": 1, "wall": 1, "mono": 1, "run": "b" * 12}
    trace = load(tmp_path, encode([header]), encode([{"obsdk": "b" * 12, "n": 0, "type": "exit", "code": -9}]))
    assert [log.exit_code for log in read_logs(tmp_path)] == [-9]
    assert (trace.warnings, "missing_header" in gaps(trace)) == ([], False)
