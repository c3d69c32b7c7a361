"""Scenarios whose answers can be worked out by hand."""

import json
import re

import pytest

import obsdk
from support import ROOT, ctf, kernel
from support.ctf import EPOCH, MS

SPLIT = f"select on_cpu_ns / {MS}, run_queue_ns / {MS}, blocked_ns / {MS}, unknown_ns / {MS}, level from task_state"


def scheduler(**facts):
    """Task thread 11 of process 10. Thread 12 holds a lock, 13 compiles, 14 collects, and 50 is a neighbour."""
    trace = ctf.Trace(**facts)
    for tid in (11, 12, 13, 14, 50):
        ids = {"tid": tid, "vtid": tid - 9, "pid": 10 if tid < 50 else 50, "ns_level": 1, "ns_inum": 77 + tid // 50}
        trace.event(1, 0, "lttng_statedump_process_state", **ids, name="java")
    trace.switch(10, 1, 12)
    trace.switch(20, 1, 0)
    trace.switch(900, 0, 11)
    trace.event(1050, 0, "syscall_entry_read", fd=3)
    trace.event(1060, 0, "block_rq_insert", dev=8 << 20 | 1, sector=64, nr_sector=16)
    trace.event(1061, 1, "block_rq_issue", dev=8 << 20 | 1, sector=64, nr_sector=16)
    trace.event(1065, 1, "block_rq_complete", dev=8 << 20 | 1, sector=64, nr_sector=16)
    trace.event(1070, 0, "syscall_exit_read", ret=1)
    trace.switch(1100, 0, 13, state=0, name="C2 CompilerThre")
    trace.switch(1400, 0, 14, name="GC Thread#0")
    trace.switch(1600, 0, 50, name="backup")
    trace.switch(2500, 0, 11)
    trace.switch(2600, 0, 0)
    trace.wake(3500, 1, 12, "timer_hrtimer_expire")
    trace.switch(3510, 1, 12)
    trace.wake(3600, 1, 11)
    trace.switch(3620, 0, 11)
    trace.switch(3700, 1, 0)
    trace.switch(4100, 0, 0)
    return trace


def analysed(directory, trace, log_facts=None, plugins=(), **context):
    kernel.need_bt2()
    log = ctf.Trace("lttng-ust", **log_facts or {})
    for ms, message in ((1000, "start 1"), (4000, "end 1")):
        log.log(ms, 0, message, **context)
    log.write(directory / "ust")
    trace.write(directory / "kernel")
    loaded = obsdk.load(directory, plugins=[ctf.ToyAdapter(), *plugins])
    loaded.analyze()
    return loaded, next(app for app in loaded.applications if app.framework == "toy")


@pytest.fixture(scope="module")
def loaded(tmp_path_factory):
    return analysed(tmp_path_factory.mktemp("trace"), scheduler(), vtid=2, vpid=1, pid_ns=77)


@pytest.fixture
def app(loaded):
    return loaded[1]


@pytest.mark.slow
def test_a_thread_in_a_container_is_found_on_the_host(app):
    assert app.sql("select os_tid, host_tid, inferred from thread join span on thread.id = thread_id") == [
        (2, 11, False)
    ]
    assert app.sql(SPLIT) == [(580, 1420, 1000, 0, 3)]
    assert "Thread states: level 3, context switches and wakeups." in app.notes


def test_the_kernel_path_follows_the_waker(app):
    path = f"""select (end_ns - {EPOCH}) / {MS}, host_tid, state, cause, depth
               from kernel_path join thread on id = thread_id order by start_ns"""
    assert app.sql(path) == [
        (1100, 11, "running", None, 0),
        (2500, 11, "runnable", None, 0),
        (2600, 11, "running", None, 0),
        (3500, 12, "blocked", "timer", 1),
        (3510, 12, "runnable", None, 1),
        (3600, 12, "running", None, 1),
        (3620, 11, "runnable", None, 0),
        (4000, 11, "running", None, 0),
    ]


def test_the_finding_says_to_whom(app):
    [finding] = [finding for finding in app.findings if finding.kind == "cpu_contention"]
    assert finding.details["lost_s"] == 1.42
    assert finding.details["lost_to_s"] == {"other_process": 0.9, "jit": 0.3, "gc": 0.2, "scheduler": 0.02}
    assert finding.evidence.endswith("the busiest other threads were backup")
    assert finding.fixes[0].text == "move the other work off these hosts"
    assert finding.saving_s == pytest.approx(1.42)  # the only task, so all of its wait


def test_cpu_use_adds_up(app):
    by = f"select span_id, stage_span_id, cpu, sum(on_cpu_ns) / {MS} from cpu_use group by all order by 3, 4"
    assert app.sql(by) == [("1", "stage", 0, 580), (None, None, 0, 1400), (None, None, 1, 190)]


def test_system_calls_and_block_io_belong_to_the_task(app):
    assert app.sql("select span_id, name, end_ns - start_ns from syscall") == [("1", "read", 20 * MS)]
    assert app.sql("select span_id, device, bytes, end_ns - start_ns from block_io") == [("1", "8:1", 8192, 4 * MS)]


def test_the_critical_path_is_refined(app):
    path = dict(app.sql(f"select category, sum(end_ns - start_ns) / {MS} from critical_path group by all"))
    assert path == {"compute": 580, "cpu_wait": 1420, "blocked": 1000}


def test_exported_spans_carry_the_states(loaded, tmp_path):
    loaded[0].export(file=tmp_path / "spans.jsonl")
    text = json.dumps([json.loads(line) for line in (tmp_path / "spans.jsonl").read_text().splitlines()])
    for name, ms in (("run_queue_ns", 1420), ("kernel.path.timer_ns", 900), ("kernel.cpu_lost_to.jit_ns", 300)):
        assert f'{{"key": "obsdk.{name}", "value": {{"intValue": "{ms * MS}"}}}}' in text


def test_the_report_has_the_panels(loaded):
    page = loaded[0].html()
    for title in ("Thread states", "CPU use", "Kernel path", "System calls and block I/O"):
        assert title in page
    text = re.sub(r"(<[^>]*>|\s)+", " ", page)
    for row in ("other processes 0.90 s", "(12) waiting on timer 0.90 s", "read 1 20 ms", "8:1 1 4"):
        assert row in text


def test_without_an_id_the_thread_is_inferred(tmp_path):
    _, app = analysed(tmp_path, scheduler())
    assert app.sql("select host_tid, inferred from thread join span on thread.id = thread_id") == [(11, True)]
    assert app.sql(SPLIT) == [(580, 1420, 1000, 0, 3)]
    assert any("inferred" in note for note in app.notes)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("facts", "reason"),
    [
        ({"frequency": 1000}, "too coarse"),
        ({"clock": "realtime"}, "another clock"),
        ({"boot": "0" + ctf.BOOT[1:]}, "no kernel trace"),
    ],
)
def test_inference_is_refused(tmp_path, facts, reason):
    _, app = analysed(tmp_path, scheduler(), facts)
    assert app.sql("select thread_id from span where kind = 'task'") == [(None,)]
    assert reason in next(gap.message for gap in app.gaps if gap.code == "thread_unknown")


def test_an_inner_id_with_no_namespace_is_not_taken_for_the_hosts(tmp_path):
    _, app = analysed(tmp_path, scheduler(), vtid=50)
    assert not app.has("task_state")


@pytest.mark.parametrize(("timeouts", "depth"), [((1, 8, 64, 512, 1000), 1), ((1, 100, 500, 1000), 0)])
@pytest.mark.slow
def test_hotspots_polling_of_a_monitor_is_a_wait_for_its_holder(tmp_path, timeouts, depth):
    trace, now = ctf.Trace(), 1100
    trace.switch(800, 1, 12)
    trace.switch(900, 0, 11)
    for timeout in timeouts:
        trace.switch(now, 0, 0)
        trace.wake(now + timeout, 0, 11, "timer_hrtimer_expire")
        trace.switch(now + timeout + 0.1, 0, 11)
        now += timeout + 0.2
    trace.switch(now, 0, 0)
    trace.wake(3000, 1, 11)
    trace.switch(3001, 0, 11)
    trace.switch(4100, 0, 0)
    trace.switch(4100, 1, 0)
    _, app = analysed(tmp_path, trace, vtid=11)
    assert app.sql(f"select depth from kernel_path where end_ns - start_ns = 1000 * {MS}") == [(depth,)]


def test_an_unmapped_container_thread_is_found_by_when_it_ran(tmp_path):
    kernel.need_bt2()
    log = ctf.Trace("lttng-ust")
    for ms, message in ((1000, "start 1"), (1050, "end 1"), (2550, "start 2"), (3650, "end 2")):
        log.log(ms, 0, message, vtid=2, pid_ns=99)
    sources = log.write(tmp_path / "ust"), scheduler().write(tmp_path / "kernel")
    [app] = obsdk.load(sources, plugins=[ctf.ToyAdapter()]).applications
    assert app.sql("select os_tid, host_tid from thread where inferred") == [(2, 11)]


def test_a_collector_that_waits_for_a_cpu_is_contention(tmp_path):
    trace = ctf.Trace()
    for tid in (11, 14):
        trace.event(1, 0, "lttng_statedump_process_state", tid=tid, pid=10, name="java")
    trace.switch(900, 0, 11)
    trace.switch(1100, 0, 14, name="VM Thread")
    trace.switch(1200, 0, 50, state=0)
    trace.switch(3200, 0, 14, name="VM Thread")
    trace.wake(3299, 0, 11)
    trace.switch(3300, 0, 11)
    trace.wake(4050, 0, 50, "timer_hrtimer_expire")
    trace.switch(4100, 0, 0)
    _, app = analysed(tmp_path, trace, vtid=11)
    assert app.sql(f"select run_queue_ns, gc_queue_ns / {MS} from task_state") == [(MS, 2000)]
    [lost] = [finding.details["lost_to_s"] for finding in app.findings if finding.kind == "cpu_contention"]
    assert lost == {"other_process": 2.0, "gc": 0.001}


def test_a_span_beyond_the_trace_is_unknown_there(tmp_path):
    trace = ctf.Trace()
    trace.switch(900, 0, 11)
    trace.switch(1500, 0, 0)
    _, app = analysed(tmp_path, trace, vtid=11)
    assert app.sql(SPLIT) == [(500, 0, 0, 2500, 2)]
    assert "CPU contention" not in app.checked


def test_a_process_that_the_job_started_is_its_own(tmp_path):
    trace = ctf.Trace()
    trace.event(1, 0, "lttng_statedump_process_state", tid=11, pid=10, name="java")
    trace.switch(900, 0, 11)
    trace.event(1050, 0, "sched_process_fork", parent_tid=11, parent_pid=10, child_tid=60, child_pid=60)
    trace.switch(1100, 0, 60, state=0, name="python3")
    trace.switch(3100, 0, 11)
    trace.switch(4100, 0, 0)
    _, app = analysed(tmp_path, trace, vtid=11)
    assert [finding.details["lost_to_s"] for finding in app.findings] == [{"job": 2.0}]


@pytest.mark.slow
def test_a_stream_with_time_to_spare_is_not_held_back_by_waiting_for_a_cpu():
    for app in obsdk.load(ROOT / "tests/storm/recordings/local").applications:
        assert "cpu_contention" not in [finding.kind for finding in app.analyze().findings]


def test_a_stream_whose_task_never_rests_is_held_back(tmp_path):
    class Streaming:
        @obsdk.hookimpl
        def obsdk_analyses(self):
            return [
                obsdk.Analysis(name="stream", run=lambda app: setattr(app, "streaming", True), makes=("task_state",))
            ]

    trace = ctf.Trace()
    trace.switch(900, 0, 11)
    trace.switch(1100, 0, 50, state=0)
    trace.switch(3100, 0, 11)
    trace.switch(4100, 0, 0)
    _, app = analysed(tmp_path, trace, vtid=11, plugins=[Streaming()])
    assert app.streaming
    assert [finding.details["lost_s"] for finding in app.findings] == [2.0]
