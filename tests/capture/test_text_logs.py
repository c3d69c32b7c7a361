import gzip
import json
import random
import re
from datetime import UTC, datetime
from itertools import product

import pytest

import obsdk
from obsdk._ingest.process.records import Spool, columns_of
from support.capture import gaps, read_logs
from support.logs import demo_lines

SECOND = 1_000_000_000
NOON = int(datetime(2026, 3, 4, 12, tzinfo=UTC).timestamp()) * SECOND
SPARK = """\
WARNING: Using incubator modules
26/03/04 12:00:00 INFO SparkContext: Running Spark version 3.5.1
26/03/04 12:00:00 INFO SparkContext: Submitted application: nightly
26/03/04 12:00:01 INFO StandaloneSchedulerBackend: Connected to Spark cluster with app ID app-20260304120001-0007
26/03/04 12:00:02 INFO DAGScheduler: Got job 0 (count at Job.scala:9) with 1 output partitions
26/03/04 12:00:02 INFO DAGScheduler: Final stage: ResultStage 1 (count at Job.scala:9)
26/03/04 12:00:02 INFO DAGScheduler: Parents of final stage: List(ShuffleMapStage 0)
26/03/04 12:00:02 INFO DAGScheduler: Submitting 1 missing tasks from ShuffleMapStage 0 (MapPartitionsRDD[1] at map at Job.scala:8) (first 15 tasks are for partitions Vector(0))
26/03/04 12:00:02 INFO TaskSetManager: Starting task 0.0 in stage 0.0 (TID 0) (10.0.0.5, executor 1, partition 0, PROCESS_LOCAL, 7 bytes)
26/03/04 12:00:04 INFO TaskSetManager: Finished task 0.0 in stage 0.0 (TID 0) in 2345 ms on 10.0.0.5 (executor 1) (1/1)
26/03/04 12:00:04 INFO DAGScheduler: ShuffleMapStage 0 (map at Job.scala:8) finished in 2.4 s
26/03/04 12:00:04 INFO DAGScheduler: Submitting 1 missing tasks from ResultStage 1 (ShuffledRDD[2] at count at Job.scala:9) (first 15 tasks are for partitions Vector(0))
26/03/04 12:00:04 INFO TaskSetManager: Starting task 0.0 in stage 1.0 (TID 1) (10.0.0.5, executor 1, partition 0, NODE_LOCAL, 7 bytes)
26/03/04 12:00:05 WARN TaskSetManager: Lost task 0.0 in stage 1.0 (TID 1) (10.0.0.5 executor 1): java.io.IOException: password=hunter2 refused
\tat example.Job.run(Job.scala:9)

26/03/04 12:00:05 INFO DAGScheduler: ResultStage 1 (count at Job.scala:9) failed in 1.0 s due to Job aborted due to stage failure: Task 0 in stage 1.0 failed 1 times, most recent failure: Lost task 0.0 in stage 1.0 (TID 1) (10.0.0.5 executor 1): java.io.IOException: password=hunter2 refused
26/03/04 12:00:05 INFO DAGScheduler: Job 0 failed: count at Job.scala:9, took 3.5 s
26/03/04 12:00:06 INFO SparkContext: Successfully stopped SparkContext
"""  # noqa: E501
EXECUTOR = """\
26/03/04 12:00:01 INFO Executor: Starting executor ID 1 on host 10.0.0.5
26/03/04 12:00:02 INFO Executor: Running task 0.0 in stage 0.0 (TID 0)
26/03/04 12:00:04 INFO Executor: Finished task 0.0 in stage 0.0 (TID 0). 9 bytes result sent to driver
"""
WORK = "select id, parent_id, start_ns, end_ns, status from span order by id"


@pytest.fixture
def write(tmp_path):
    def write(text, name="job.log"):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return tmp_path / name

    return write


def work(*sources, **options):
    [app] = obsdk.load(*sources, **options).applications
    return app.sql(WORK)


@pytest.mark.parametrize("run", ["run-06", "run-09"])
def test_a_text_log_gives_its_event_logs_counts_and_merges_with_it(run, shared):
    text, events = shared / "text-logs" / f"spark-{run}.log", shared / "spark-planted" / f"{run}.zstd"
    expected = json.loads((shared / "spark-planted" / "answers.json").read_text())[f"{run}.zstd"]
    [app] = json.loads(obsdk.load(text).analyze().model_dump_json())["applications"]
    assert (app["id"], app["counts"], app["status"]) == (expected["id"], expected["counts"], "succeeded")
    assert {gap["code"] for gap in app["gaps"]} == {"text_resolution", "text_time_zone"}
    [merged] = obsdk.load(text, events).applications
    assert (merged.sql(WORK), merged.gaps) == (work(events), [])


def test_a_record_starts_only_at_a_date_in_the_first_column(shared):
    [log] = read_logs(shared / "spark-faults" / "17-text-multiline")
    assert [record.level for record in log.records] == ["INFO", "ERROR", "INFO"]
    assert log.records[1].message == "Exception in task 0.0 in stage 0.0 (TID 0)"
    assert log.records[1].exception.endswith("Caused by: java.io.IOException: closed\n\t... 12 more")
    assert log.records[0].time_ns == datetime(2022, 1, 13, 2, 4, 11, tzinfo=UTC).timestamp() * SECOND


def test_a_failed_spark_job(write):
    trace = obsdk.load(write(SPARK), write(EXECUTOR, "stderr"))
    [app] = trace.applications
    assert (app.id, app.name, app.version, app.status) == ("app-20260304120001-0007", "nightly", "3.5.1", "failed")
    assert app.error == "java.io.IOException: password=[redacted] refused"
    assert app.sql("select end_ns - start_ns, process_id from span where id = 'task:0'") == [
        (2_345_000_000, "executor:1")
    ]
    assert app.sql("select from_id, to_id from edge") == [("stage:0.0", "stage:1.0")]
    assert app.sql("select count(*) from span where stack_trace like '%hunter2%'") == [(0,)]
    assert gaps(trace).keys() == {"text_resolution", "text_time_zone"}


def test_two_applications_in_one_file_stay_apart(write):
    later = SPARK.replace("12:00:", "13:00:").replace("-0007", "-0008")
    assert [app.id[-4:] for app in obsdk.load(write(SPARK + later)).applications] == ["0007", "0008"]


def test_changed_wording_is_counted(write):
    assert gaps(obsdk.load(write(SPARK.replace("Starting task 0.0", "Starting task #0"))))["unmatched_lines"] == 2


def test_a_log_that_tells_of_nothing_does_not_pass_for_a_healthy_run(write):
    trace = obsdk.load(write("26/03/04 12:00:00 WARN NativeCodeLoader: no native library\n" * 3))
    assert (trace.applications[0].status, gaps(trace)["unmatched_lines"]) == ("unknown", 3)


def test_rotated_and_gzipped_files_join(write, tmp_path):
    whole = work(write(SPARK))
    lines = SPARK.splitlines(keepends=True)
    write(gzip.compress("".join(lines[:6]).encode()), "job.log.2.gz")
    write("".join(lines[6:11]), "job.log.1")
    write("".join(lines[11:]))
    assert work(tmp_path) == whole
    (tmp_path / "job.log.2.gz").rename(tmp_path / "job.log.4.gz")
    assert gaps(obsdk.load(tmp_path))["missing_part"] == 2


@pytest.mark.slow
@pytest.mark.parametrize(
    "wrap",
    [
        lambda line: f"[pod/a/spark] 2026-03-04T12:00:00.123456789Z {line}",
        lambda line: f"2026-03-04T12:00:00.123456789Z stderr F {line}",
        lambda line: json.dumps({"log": line + "\n"}, separators=(",", ":")),
        lambda line: f"[Stage 0:>   (0 + 1) / 1]\r\x1b[32m{line}\x1b[0m\r",
        lambda line: f"\x1b[36mspark-1  | \x1b[0m[Stage 0:>   (0 + 1) / 1]\r{line}\r\r",
        lambda line: f"spark_1 | 2026-03-04T12:00:00.123456789Z {line}\ndb-1    | 2026-03-04 12:00:00 UTC LOG: ready",
        lambda line: f"[2026-03-04T13:00:00.101+0000] {{spark_submit.py:641}} INFO - {line}",
        lambda line: f"[2026-03-04, 13:00:00 UTC] {{pod_manager.py:472}} INFO - [base] {line}",
        lambda line: f"[2026-03-04 13:00:00] INFO - {line}",
        lambda line: f"Mar  4 13:00:00 edge-1 spark-submit[412]: {line}",
        lambda line: f"nightly-driver spark {line}",
    ],
    ids=["kubectl", "cri", "docker", "terminal", "compose", "services", "airflow", "pod", "dated", "syslog", "stern"],
)
def test_what_collectors_add_is_taken_off(wrap, write):
    def read(text):
        [log] = read_logs(write(text))
        return [(r.time_ns, r.level, r.logger, r.message, r.exception) for r in log.records]

    assert read("\n".join(map(wrap, SPARK.splitlines()))) == read(SPARK)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda piece, last: json.dumps({"log": piece + "\n" * last, "stream": "stderr"}),
        lambda piece, last: f"2026-03-04T12:00:00.123456789Z stderr {'F' if last else 'P'} {piece}",
    ],
    ids=["docker", "cri"],
)
def test_a_line_that_the_container_runtime_cut_is_whole_again(wrap, write):
    message = "Submitted application: " + "a" * 40_000
    lines = [*SPARK.splitlines(), f"26/03/04 23:00:00 INFO SparkContext: {message}"]
    pieces = [wrap(x[at : at + 16384], at + 16384 > len(x)) for x in lines for at in range(0, len(x), 16384)]
    [log] = read_logs(write("\n".join(pieces) + "\n"))
    assert message in [record.message for record in log.records]


def test_interleaved_services_are_a_process_each(write):
    lines = [f"driver-1  | {line}" for line in SPARK.splitlines()]
    lines[6:6] = [*(f"worker-1  | {line}" for line in EXECUTOR.splitlines()), "db-1      | 12:00:00 ready"]
    trace = obsdk.load(write("\n".join(lines)))
    assert trace.applications[0].sql("select id from process order by id") == [("executor:1",), ("executor:driver",)]
    assert ["skipped the output of db-1" in warning for warning in trace.warnings] == [True]


@pytest.mark.parametrize(
    "thrown",
    [
        'Exception in thread "main" java.lang.Error: x\n\tat a.B.c(B.java:1)',
        "Traceback (most recent call last):\nKeyError\n\nThen:\n\nTraceback (most recent call last):\nOSError",
    ],
)
def test_what_the_runtime_prints_is_a_record_of_its_own(thrown, write):
    [log] = read_logs(write(f"{EXECUTOR}{thrown}\n"))
    last, printed = log.records[-2:]
    assert (last.message[-6:], last.exception) == ("driver", None)
    assert (printed.time_ns, printed.message, printed.exception) == (NOON + 4 * SECOND, thrown.split("\n")[0], thrown)


@pytest.mark.parametrize("start", ["t (TID 7)\n\tat a.B.c(B.java:1)\n", '{\n  "id" : "q",\n  "batchId" : 3\n}\n'])
def test_a_tail_can_begin_inside_a_record(start, write):
    assert work(write(start + SPARK, "tail")) == work(write(SPARK))


def test_a_layout_is_learnt_after_a_long_preamble(write):
    header = "2026-03-04T12:00:00.000Z  INFO 1 --- [billing] [           main] "
    lines = [f"{header}c.e.Billing : step {n}" for n in range(5000)]
    [log] = read_logs(write("\n".join([*lines, f"{header}o.a.k.c.u.AppInfoParser : Kafka version: 4.1.0"])))
    assert (log.frameworks, len(log.records), log.records[0].message) == (("kafka",), 5001, "step 0")


@pytest.mark.parametrize(
    ("date", "day"), [("14/03/2026", 14), ("03/14/2026", 14), ("04.03.2026", 4), ("03/04/2026", None)]
)
def test_day_and_month_are_never_guessed(date, day, write):
    [app] = obsdk.load(write(SPARK.replace("26/03/04", date))).applications
    assert ("text_date" in {gap.code for gap in app.gaps}) == (day is None)
    assert day is None or app.start_ns == NOON + (day - 4) * 86_400 * SECOND


def test_a_line_that_nearly_fits_a_learnt_layout_is_given_up(write):
    fitting = "2026-03-04 12:00:00 INFO a | b | c [x] [y] (z) o.a.Foo - Running Spark version 3\n"
    [log] = read_logs(write(f"{fitting}2026-03-04 12:00:00 INFO {'a | [ ] ( ) ] ' * 100}\n"))
    assert [record.message for record in log.records] == ["Running Spark version 3"]


def test_springs_own_pattern_can_be_given(write):
    layout = (
        "%clr(%d{${LOG_DATEFORMAT_PATTERN:-yyyy-MM-dd'T'HH:mm:ss.SSSXXX}}){faint} %clr(${LOG_LEVEL_PATTERN:-%5p}) "
        "%clr(${PID:- }){magenta} %clr(---){faint} %clr(%applicationName[%15.15t]){faint} "
        "%clr(${LOG_CORRELATION_PATTERN:-}){faint}%clr(%-40.40logger{39}){cyan} %clr(:){faint} "
        "%m%n${LOG_EXCEPTION_CONVERSION_WORD:-%wEx}"
    )
    line = "2026-03-04T12:00:00.000Z  INFO 1 --- [billing] [           main] c.e.Billing        : a : b\n"
    [[r]] = [log.records for log in read_logs(write(line), layout=layout)]
    assert (r.time_ns, r.level, r.thread_name, r.logger, r.message) == (NOON, "INFO", "main", "c.e.Billing", "a : b")


def test_an_event_log_with_a_stray_line_on_top_is_no_text_log(write):
    events = "\n".join(map(str.strip, map(bytes.decode, demo_lines())))
    assert work(write(f"26/03/04 12:00:00 WARN NativeCodeLoader: none\n{events}", "stray")) == work(write(events))


@pytest.mark.parametrize(
    ("old", "new"), [("\n", "\r"), ("\n", "\r\n"), (" INFO DAG", "\xa0INFO DAG"), ("Got", "\0Got")]
)
def test_odd_bytes_change_nothing(old, new, write):
    assert work(write(SPARK.replace(old, new), "odd")) == work(write(SPARK))


def test_an_executor_tells_of_the_tasks_that_the_drivers_log_lacks(write):
    more = """\
26/03/04 12:00:04 INFO Executor: Running task 5.2 in stage 1.0 (TID 123456789012)
26/03/04 12:00:04 INFO Executor: Running task 6.0 in stage 1.0 (TID 8)
26/03/04 12:00:05 INFO Executor: Finished task 5.2 in stage 1.0 (TID 123456789012). 9 bytes result sent to driver
"""
    [app] = obsdk.load(write(SPARK), write(EXECUTOR + more, "executor.log")).applications
    assert app.sql(
        """select key, parent_id, partition, attempt, process_id, (end_ns - start_ns) // 1000000, status
           from span join task on id = span_id where key <> '1' order by key"""
    ) == [
        ("0", "stage:0.0", 0, 0, "executor:1", 2345, "succeeded"),
        ("123456789012", "stage:1.0", 5, 2, "executor:1", 1000, "succeeded"),
        ("8", "stage:1.0", 6, 0, "executor:1", None, None),
    ]


def test_a_task_id_that_a_later_run_uses_again_gets_no_end_from_the_earlier(write):
    again = "26/03/04 12:02:00 INFO Executor: Running task 0.0 in stage 0.0 (TID 0)\n"
    [app] = obsdk.load(write(EXECUTOR + again)).applications
    assert app.sql("select start_ns, end_ns from span where kind = 'task'") == [(NOON + 120 * SECOND, None)]


def test_a_rule_that_can_begin_with_anything_hides_no_other():
    rules = [obsdk.LogRule("start", "^(?:Re|)started"), obsdk.LogRule("end", "^Finished")]
    match = obsdk.ProcessLog(id="a", kind="text", source="a").matcher(rules)
    assert [match(obsdk.LogRecord(0, message=text))[0] for text in ("Finished", "started")] == ["end", "start"]


def test_a_class_name_that_storm_shares_does_not_make_a_spark_log_storms(write):
    [log] = read_logs(write(f"{SPARK}26/03/04 12:00:06 INFO Utils: Successfully started service\n"))
    assert log.frameworks == ("spark",)


def test_yarn_logs_are_split_by_container(write):
    sections = (
        f"Container: container_e1_1772625600000_0001_01_00000{n} on host{n}_8041\n{'=' * 30}\nLogType:stderr\n"
        f"LogContents:\n{text}\nEnd of LogType:stderr\n"
        for n, text in enumerate([SPARK.replace("app-20260304120001-0007", "none"), EXECUTOR], 1)
    )
    [app] = obsdk.load(write("".join(sections))).applications
    assert app.id == "application_1772625600000_0001"
    assert app.sql("select id, host from process order by id") == [
        ("executor:1", "host2"),
        ("executor:driver", "host1"),
    ]


@pytest.mark.parametrize(
    ("layout", "line", "after_noon_ns"),
    [
        ("%d [%t] %-5level %logger{36} - %msg%n", "2026-03-04 12:00:00,250 [a b] INFO  x.Y - hello", 250_000_000),
        ("%d{ISO8601}|%5p|%t|%c|%m%n", "2026-03-04T12:00:01,000| INFO|a b|x.Y|hello", SECOND),
        ("%d{DATE} %p (%t) %c:%L %m%n", "04 Mar 2026 12:00:00,001 INFO (a b) x.Y:12 hello", 1_000_000),
        (
            "%d{yyyy-MM-dd'T'HH:mm:ss.SSSSSSXXX} %p [%t] %c %m%n",
            "2026-03-04T14:00:00.000007+02:00 INFO [a b] x.Y hello",
            7000,
        ),
        (
            "%d{M/d/yyyy h:mm:ss a}{America/New_York} %p [%t] %c %m%n",
            "3/4/2026 7:00:02 AM INFO [a b] x.Y hello",
            2 * SECOND,
        ),
        (
            "%d{UNIX_MILLIS} %highlight{%p} [%t]%notEmpty{ <%X{k}>} %c: %m%n%ex",
            f"{NOON // 10**6} INFO [a b] x.Y: hello",
            0,
        ),
        ("100%% %d{COMPACT} %p %m (%c, %t)%n", "100% 20260304120000000 INFO hello (x.Y, a b)", 0),
    ],
)
def test_any_layout_can_be_given(layout, line, after_noon_ns, write):
    [log] = read_logs(write(f"{line}\njava.lang.Error: x\n\tat a.B.c(B.java:1)\n"), layout=layout)
    [r] = log.records
    assert (r.time_ns - NOON, r.level, r.logger, r.thread_name, r.message) == (
        after_noon_ns,
        "INFO",
        "x.Y",
        "a b",
        "hello",
    )
    assert r.exception == "java.lang.Error: x\n\tat a.B.c(B.java:1)"


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({}, "--layout"),
        ({"layout": "%p %m"}, "needs a time"),
        ({"layout": "%d %q %m"}, "no conversion"),
        ({"layout": "%d{yy %m"}, "never closed"),
        ({"layout": "%d %p: %m"}, "no line fits"),
        ({"timezone": "Mars/Olympus"}, "no time zone"),
    ],
)
def test_an_unreadable_log_or_option_names_the_fix(options, complaint, write):
    with pytest.raises(obsdk.InputError, match=complaint):
        obsdk.load(write("12:00:00 <INFO> hello\n"), **options)


def test_the_time_zone_moves_the_run_and_ends_its_gap(write):
    trace = obsdk.load(write(SPARK), timezone="Asia/Tokyo")
    assert trace.applications[0].start_ns == NOON - 9 * 3600 * SECOND
    assert "text_time_zone" not in gaps(trace)


@pytest.mark.parametrize(
    ("layout", "times"),
    [
        ("%d{yy/MM/dd HH:mm:ss} %m%n", ["26/10/25 02:59:59", "26/10/25 02:00:01", "26/10/25 02:00:03"]),
        ("%d{HH:mm:ss} %m%n", ["23:59:59", "00:00:01", "00:00:03"]),
    ],
    ids=["clocks go back", "midnight"],
)
def test_time_runs_on_where_the_written_time_goes_back(layout, times, write):
    [log] = read_logs(write("".join(f"{time} x\n" for time in times)), layout=layout, timezone="Europe/Paris")
    assert [record.time_ns - log.records[0].time_ns for record in log.records] == [0, 2 * SECOND, 4 * SECOND]


@pytest.mark.parametrize("seed", range(3))
def test_damage_gives_only_gaps_or_an_input_error(seed, write):
    rng, data = random.Random(seed), bytearray(SPARK.encode())
    for _ in range(25):
        at = rng.randrange(len(data))
        data[at : at + rng.randrange(3)] = rng.choice([b"", b"\n", b"9" * 25, b"\xff", b"(", b"0", b"-"])
    try:
        assert all(app.gaps for app in obsdk.load(write(bytes(data))).analyze().applications)
    except obsdk.InputError as error:
        assert "job.log" in str(error)


@pytest.mark.parametrize("layout", ["%d %p %c: %m%n", "[%d] %p [%t] %m (%c)%n"])
def test_a_long_log_comes_back_whole_and_in_order_of_time(layout, tmp_path, monkeypatch):
    monkeypatch.setattr("obsdk._ingest.sources.source.CHUNK", 5000)
    monkeypatch.setattr("obsdk._ingest.process.records._MOST_IN_MEMORY", 1000)
    chance, written = random.Random(1), []
    with (tmp_path / "log").open("w") as file:
        for number in range(3000):
            ms = 1_800_000_000_000 + 100 * number - chance.choice([0] * 20 + [250, 70_000])
            trace = "java.io.IOException: no\n\tat a.B.c(B.java:1)" if chance.random() < 0.05 else None
            date = f"{datetime.fromtimestamp(ms // 1000, UTC):%Y-%m-%d %H:%M:%S},{ms % 1000:03}"
            fields = {"%d": date, "%p": "INFO", "%t": "main", "%c": f"a.C{number % 3}", "%m": f"m {number}", "%n": "\n"}
            file.write(re.sub("%.", lambda found: fields[found[0]], layout) + (f"{trace}\n" if trace else ""))  # noqa: B023
            written.append((ms * 10**6, fields["%c"], fields["%m"], trace))
    [log] = read_logs(tmp_path, layout=layout)
    found = [(record.time_ns, record.logger, record.message, record.exception) for record in log.records]
    assert sorted(found, key=str) == sorted(written, key=str)
    assert [record[0] for record in found] == sorted(record[0] for record in written)
    assert (log.records[0].time_ns, log.records[-1].time_ns, len(log.records)) == (found[0][0], found[-1][0], 3000)


def test_logs_that_were_joined_are_merged_in_pieces_once_too_many_overlap(write, monkeypatch):
    monkeypatch.setattr("obsdk._ingest.sources.source.CHUNK", 1000)
    tasks = (EXECUTOR.replace("TID 0", f"TID {n}").replace("task 0.0", f"task {n}.0") for n in range(300))
    joined = write("".join(tasks))
    [whole] = obsdk.load(joined).applications
    monkeypatch.setattr("obsdk._ingest.process.records._MOST_MERGED", 100)
    [pieces] = obsdk.load(joined).applications
    lengths = "select end_ns - start_ns, count(*) from span where kind = 'task' group by 1"
    assert whole.sql(lengths) == pieces.sql(lengths) == [(2 * SECOND, 300)]
    assert {gap.code for gap in pieces.gaps} - {gap.code for gap in whole.gaps} == {"out_of_order"}
    assert max(map(len, read_logs(joined)[0].blocks())) < 300  # Of 900.


@pytest.mark.parametrize(
    "pattern", ["^ab?c", "^ab|c", "^(?:ab|b)c", "^(?:ab|b)?c", "^a(b|c)", "^a[|(]|b", r"^a\(|b", "^a*"]
)
def test_a_rule_matches_what_its_pattern_does(pattern):
    log, rules = obsdk.ProcessLog(id="a", kind="text", source="a"), [obsdk.LogRule("rule", pattern)]
    records = [obsdk.LogRecord(0, level="INFO", message="".join(text)) for text in product("abc(", repeat=3)]
    log.records.store(Spool(), columns_of(records))
    found = [record.message for block in log.blocks() for record in filter(log.matcher(rules), log.sift(rules, block))]
    assert found == [record.message for record in records if re.search(pattern, record.message)]
