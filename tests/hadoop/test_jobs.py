"""Planted causes in real MapReduce jobs: as recorded, and run afresh on a mini YARN cluster."""

import functools
import re
import subprocess

import pytest

import obsdk
from support import ROOT, cli_json, hadoop, storm

LIVE = ("healthy", "skew")
ON_YARN = [name for name in hadoop.JOBS if not name.startswith("local")]


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    """The job for a (version, name). The first use of a cluster runs all of its jobs."""

    runs = {}

    def cluster(version, names):
        if (version, names) not in runs:
            runs[version, names] = None
            runs[version, names] = hadoop.run(tmp_path_factory.mktemp("yarn"), names, version)
        return runs[version, names] or pytest.fail("the cluster's run failed in an earlier test")

    def find(case):
        version, name = case
        if version == "recorded":
            return hadoop.recorded(name)
        names = LIVE if name in LIVE else tuple(other for other in hadoop.JOBS if other not in LIVE)
        return cluster(version, names)[name]

    return find


def on(*names):
    """Run a test on these jobs' recordings, and on the same jobs run afresh."""
    cases = []
    for name in names:
        cases += [pytest.param(("recorded", name), id=f"recorded-{name}")]
        fresh = pytest.mark.live if name in LIVE else pytest.mark.extended
        marks = [fresh] if name in LIVE else [fresh, pytest.mark.timeout(4000)]
        cases += [pytest.param((hadoop.NEWEST, name), marks=marks, id=f"{hadoop.NEWEST}-{name}")]
        if name in LIVE:
            cases += [pytest.param((hadoop.OLDEST, name), marks=pytest.mark.extended, id=f"{hadoop.OLDEST}-{name}")]
    return pytest.mark.parametrize("case", cases)


@functools.cache
def read(*sources):
    trace = obsdk.load(*sources)
    (report,) = trace.analyze().applications
    return trace.applications[0], report


def finding(report, kind):
    (found,) = [finding for finding in report.findings if finding.kind == kind]
    return found


def attempts(app):
    return app.sql(
        """select key, status, partition, coalesce(speculative, false), input_rows, shuffle_read_rows, spill_rows
           from span join task on span_id = id where status = 'succeeded' union all
           select key, status, partition, null, null, null, null
           from span join task on span_id = id where status <> 'succeeded' order by 1"""
    )


@on("healthy", "skew", "attempts", "spill", "fail", "uber")
@pytest.mark.slow
def test_counts_equal_hadoops_own_counters(job, case):
    (app, report), own = read(job(case).history), job(case).counters

    def both(pattern):
        return sum(own.get(pattern.format(stage), 0) for stage in ("MAPS", "REDUCES"))

    assert report.gaps == []
    assert report.counts.failed_task_attempts == both("NUM_FAILED_{}")
    assert app.sql("select count(*) from span where kind = 'task' and process_id is not null") == [
        (both("TOTAL_LAUNCHED_{}"),)
    ]
    if report.status == "succeeded":
        assert report.counts.killed_task_attempts == both("NUM_KILLED_{}")
        assert report.task_run_time_ms == both("MILLIS_{}")
        assert app.sql(
            """select sum(input_rows), sum(shuffle_write_rows), sum(shuffle_read_bytes), sum(gc_ns) // 1000000
               from task join span on id = span_id where status = 'succeeded'"""
        ) == [
            tuple(own[n] for n in ("MAP_INPUT_RECORDS", "MAP_OUTPUT_RECORDS", "REDUCE_SHUFFLE_BYTES", "GC_TIME_MILLIS"))
        ]


@on(*ON_YARN)
def test_the_critical_path_tiles_the_job(job, case):
    _, report = read(job(case).history)
    path = report.critical_path
    assert [report.start_ms] + [s.end_ms for s in path] == [s.start_ms for s in path] + [report.end_ms]
    assert path[0].category == "startup"
    if report.status == "succeeded":
        assert list(dict.fromkeys(s.stage_id for s in path if s.stage_id)) == ["map", "reduce"]


@on("healthy")
def test_a_healthy_job_has_no_finding(job, case):
    _, report = read(job(case).history)
    # On a busy machine the application master really does take long to start.
    slow_start = report.critical_path[0].end_ms - report.start_ms >= 10_000
    assert [f.kind for f in report.findings if not (f.kind == "startup" and slow_start)] == []
    assert {"skew", "spill", "GC", "retries"} <= set(report.checked)


@on("healthy")
def test_phases_tile_each_attempt(job, case):
    app, _ = read(job(case).history)
    assert app.sql(
        """select task.name, list(phase.name order by phase.start_ns, phase.end_ns),
                  sum(phase.end_ns - phase.start_ns) = any_value(task.end_ns - task.start_ns)
           from span phase join span task on task.id = phase.parent_id
           where phase.kind = 'phase' group by 1 order by 1"""
    ) == [
        ("map 0", ["map", "sort"], True),
        ("map 1", ["map", "sort"], True),
        ("reduce 0", ["shuffle", "sort", "reduce"], True),
    ]


@on("skew")
@pytest.mark.parametrize("source", ["history", "capture"])
def test_the_hot_key_and_the_retry(job, case, source):
    _, report = read(getattr(job(case), source))
    skew, retries = finding(report, "skew"), finding(report, "retries")
    assert (skew.stage_id, skew.details["partition"], skew.details["rows"]) == ("reduce", 0, 92_600)
    assert skew.saving_s > 5
    assert "combiner" in skew.advice
    assert retries.details["error"] == "java.lang.IllegalStateException: planted failure"


@on("attempts")
@pytest.mark.parametrize("source", ["history", "capture", "logs"])
def test_failed_killed_and_speculative_attempts(job, case, source):
    app, report = read(getattr(job(case), source))
    maps = {key[-8:]: (status, speculative) for key, status, _, speculative, *_ in attempts(app) if "_m_" in key}
    assert (maps["000000_0"][0], maps["000001_0"][0], maps["000001_1"]) == ("failed", "killed", ("succeeded", True))
    assert finding(report, "straggler").details["attempt"].endswith("m_000001_0")


@on("spill")
def test_spill_names_a_buffer_that_holds_the_output(job, case):
    spill = finding(read(job(case).history)[1], "spill")
    # Each map writes 2,000,000 records of 8 bytes, with 16 of metadata, into 80% of the buffer: 57.2 MiB.
    assert 58 <= int(re.search(r"sort\.mb \(now 1\) to (\d+)", spill.advice)[1]) <= 64
    assert "mapreduce.task.io.sort.mb (now 1)" in spill.advice


@on("gc")
@pytest.mark.parametrize("source", ["history", "capture"])
def test_gc(job, case, source):
    gc = finding(read(getattr(job(case), source))[1], "gc")
    assert (gc.stage_id, "mapreduce.map.memory.mb (now 1024)" in gc.advice) == ("map", True)


@on("startup")
def test_a_late_application_master(job, case):
    startup = finding(read(job(case).history)[1], "startup")
    assert startup.upper_bound_s > 20
    assert "queue" in startup.advice


def test_uber_mode_is_advised_only_where_it_is_off():
    healthy, uber = (finding(read(hadoop.recorded(name).history)[1], "startup") for name in ("healthy", "uber"))
    assert ("ubertask" in healthy.advice, "ubertask" in uber.advice) == (True, False)


@on("fail", "local_fail")
def test_a_failed_job_has_its_root_cause(job, case):
    _, report = read(job(case).history if case[1] == "fail" else job(case).capture)
    assert (report.status, report.findings[0].kind, report.findings[0].stage_id) == ("failed", "failure", "map")
    assert report.findings[0].summary == "java.lang.IllegalStateException: planted failure"


@on("kill")
def test_a_killed_job(job, case):
    _, report = read(job(case).history)
    assert (report.status, report.counts.task_attempts, report.counts.killed_task_attempts) == ("cancelled", 3, 3)
    assert any("killed" in note for note in report.notes)


@on("restart")
@pytest.mark.parametrize("source", ["history", "capture"])
def test_a_restarted_application_master(job, case, source):
    app, report = read(getattr(job(case), source))
    assert report.status == "succeeded"
    assert app.sql("select lost from process where role = 'application_master' order by start_ns") == [(True,), (None,)]
    assert finding(report, "restart").details["restarts"] == 1


@on("skew", "attempts", "uber", "gc")
@pytest.mark.slow
def test_a_capture_gives_the_historys_attempts_and_their_threads(job, case):
    (captured, report), (stored, _) = read(job(case).capture), read(job(case).history)
    assert attempts(captured) == attempts(stored)
    assert (captured.name, captured.status) == (stored.name, stored.status)
    # A container that is killed cannot say goodbye.
    assert {gap.code for gap in report.gaps} <= {"capture_unfinished"}
    merged, _ = read(job(case).capture, job(case).history)
    assert (attempts(merged), merged.start_ns, merged.end_ns) == (attempts(stored), stored.start_ns, stored.end_ns)
    threads = merged.sql(
        """select os_tid, thread.process_id = span.process_id from span left join thread on thread.id = thread_id
           where kind = 'task' and status = 'succeeded'"""
    )
    assert all(os_tid and in_its_container for os_tid, in_its_container in threads)
    assert len(set(threads)) == (1 if case[1] == "uber" else len(threads))


@on("attempts")
def test_container_logs_give_the_historys_attempts(job, case):
    (logged, report), (stored, _) = read(job(case).logs), read(job(case).history)
    assert attempts(logged) == attempts(stored)
    assert "unmatched_lines" not in [gap.code for gap in report.gaps]
    times = (
        "select id, start_ns, end_ns from span where kind in ('task', 'phase') and id not like '%m_000001_0' order by 1"
    )
    for (id, *ours), (same, *theirs) in zip(logged.sql(times), stored.sql(times), strict=True):
        assert id == same
        assert ours[1] - ours[0] == pytest.approx(theirs[1] - theirs[0], abs=2e9)


@on("local")
@pytest.mark.parametrize("source", ["capture", "logs"])
def test_the_local_runner(job, case, source):
    (app, report), own = read(getattr(job(case), source)), job(case).counters
    assert (report.status, report.counts.task_attempts) == ("succeeded", 3)
    assert app.sql("select sum(input_rows), sum(shuffle_read_rows) from task") == [
        (own["MAP_INPUT_RECORDS"], own["REDUCE_INPUT_RECORDS"])
    ]


@pytest.mark.extended
def test_the_example(tmp_path):
    storm.require_namespaces()
    subprocess.run([ROOT / "examples" / "hadoop" / "run", tmp_path], env=storm.environment(), check=True, timeout=800)
    (app,) = cli_json("analyze", tmp_path)["applications"]
    assert ("skew", "reduce") in [(finding["kind"], finding["stage_id"]) for finding in app["findings"]]
