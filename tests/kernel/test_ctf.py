import json
import random
import shutil
import subprocess
import tarfile

import pytest

import obsdk
from support import cli, ctf, kernel, require
from support.ctf import EPOCH, MS

pytestmark = pytest.mark.live
ON_CPU = """select os_tid, sum(end_ns - start_ns) from thread_state join thread on id = thread_id
            where state = 'running' group by 1"""


@pytest.fixture(autouse=True)
def bt2():
    kernel.need_bt2()


def states(app, tid):
    return app.sql(
        f"""select (start_ns - {EPOCH}) / {MS}, (end_ns - {EPOCH}) / {MS}, state from thread_state
            join thread on id = thread_id where host_tid = ? order by 1""",
        tid,
    )


def codes(app):
    return {gap.code: gap.count for gap in app.gaps}


def packets(count=4, discarded_in=None):
    """Thread 7 runs from 10 to 15 ms, from 20 to 25 ms and so on: once in each packet."""
    trace = ctf.Trace()
    for number in range(1, count + 1):
        if number > 1:
            trace.new_packet(0, 5 * (number == discarded_in))
        trace.switch(10 * number, 0, 7)
        trace.switch(10 * number + 5, 0, 0)
    return trace


@pytest.mark.parametrize("name", ["lttng-tracefile-rotation", "many-threads"])
def test_on_cpu_time_of_public_traces(shared, name):
    expected = json.loads((shared / "kernel" / "answers.json").read_text())[name]["on_cpu_ns"]
    [app] = obsdk.load(shared / "kernel" / name).applications
    found = dict(app.sql(ON_CPU))
    assert {tid: found[int(tid)] for tid in expected} == expected
    assert not app.gaps


def test_discarded_events_of_a_public_trace_are_counted(shared):
    [app] = obsdk.load(shared / "kernel" / "multi-domains").applications
    assert codes(app)["kernel_events_lost"] == 728


def test_a_trace_that_babeltrace_refuses_is_read_to_its_end(shared):
    [app] = kernel.analysed(shared / "kernel" / "synctraces-scp_src")
    assert codes(app) == {"kernel_packets_overlap": 9}
    assert app.end_ns > 1361214078861349013 + 20 * 10**9  # where babeltrace2 stops
    assert app.sql("select distinct device from block_io where bytes > 0") == [("8:0",)]


def test_perf_ctf_agrees_with_babeltrace(shared):
    path = shared / "kernel" / "perf-taskset2"
    command = [require("babeltrace2", "apt-get install babeltrace2"), "--clock-cycles", path]
    expected, since = {}, {}
    for line in subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines():
        if "sched_switch" in line:
            time = int(line[1 : line.index("]")])
            prev, to = (int(line.split(f" {field} = ")[1].split(",")[0]) for field in ("prev_pid", "next_pid"))
            if prev and prev in since:
                expected[prev] = expected.get(prev, 0) + time - since.pop(prev)
            since[to] = time
    [app] = obsdk.load(path).applications
    assert dict(app.sql(ON_CPU)) == expected


def test_preemption_wakeups_and_reused_ids(tmp_path):
    trace, marks = ctf.Trace(), (0, 256, 1024, 2048, 4096)
    for number, mark in enumerate(marks):
        trace.switch(2 * number + 1, 0, 7)
        trace.switch(2 * number + 2, 0, 8, state=mark)
    trace.switch(11, 0, 7)
    trace.switch(12, 0, 8, state=1026)
    trace.wake(14, 0, 7)
    trace.switch(15, 0, 7)
    trace.wake(15.5, 1, 7)  # overtakes the switch
    trace.switch(16, 0, 8)
    trace.switch(17, 0, 7)
    trace.switch(18, 0, 8, state=16)
    trace.event(20, 0, "sched_process_fork", parent_tid=8, child_tid=7, child_pid=8)
    trace.switch(21, 0, 7)
    trace.switch(22, 0, 8)
    [app] = obsdk.load(trace.write(tmp_path / "t")).applications
    assert states(app, 7) == [
        *((n, n + 1, "running" if n % 2 else "runnable") for n in range(1, 12)),
        *[(12, 14, "blocked"), (14, 15, "runnable"), (15, 16, "running"), (16, 17, "runnable"), (17, 18, "running")],
        *[(20, 21, "runnable"), (21, 22, "running")],
    ]
    assert app.sql("select count(*) from thread where os_tid = 7") == [(2,)]


def test_wakeups_from_interrupts_are_not_blamed_on_the_running_thread(tmp_path):
    handlers = [
        ("timer", "timer_hrtimer_expire", {}),
        ("timer", "irq_softirq", {"vec": 1}),
        ("network", "irq_softirq", {"vec": 3}),
        ("disk", "irq_softirq", {"vec": 4}),
        ("disk", "irq_handler", {"name": "nvme0q1"}),
        ("network", "irq_handler", {"name": "eth0-TxRx-1"}),
        ("interrupt", "irq_handler", {"name": "i8042"}),
        (None, None, {}),
    ]
    trace = ctf.Trace()
    trace.switch(1, 0, 7)
    for number, (_, handler, fields) in enumerate(handlers, 1):
        trace.switch(10 * number, 0, 8)
        trace.wake(10 * number + 2, 0, 7, handler, **fields)
        trace.switch(10 * number + 4, 0, 7, state=0)
    [app] = obsdk.load(trace.write(tmp_path / "t")).applications
    found = "select cause, os_tid from thread_state left join thread on id = waker_id where state = 'blocked'"
    assert app.sql(f"{found} order by start_ns") == [(cause, None if cause else 8) for cause, _, _ in handlers]


def test_lost_events_make_their_time_unknown(tmp_path):
    trace = packets(discarded_in=3)
    trace.switch(1, 1, 9)
    trace.switch(44, 1, 0)
    [app] = obsdk.load(trace.write(tmp_path / "t")).applications
    assert codes(app) == {"kernel_events_lost": 5}
    assert [state for start, _, state in states(app, 7) if 25 <= start < 35] == ["unknown"] * 2
    assert dict(app.sql(ON_CPU)) == {7: 15 * MS, 9: 43 * MS}


def test_a_cpu_whose_first_packets_were_overwritten(tmp_path):
    trace = packets()
    trace.switch(1, 1, 9)
    trace.switch(2, 1, 0)
    trace.switch(44, 1, 9)
    stream = trace.write(tmp_path / "t") / "channel_0"
    data = stream.read_bytes()
    stream.write_bytes(data[data.index(data[:4], 4) :])
    [app] = obsdk.load(stream.parent).applications
    assert codes(app) == {"kernel_packets_lost": 1}
    assert (2, 44, "unknown") in states(app, 9)


def test_a_clock_that_steps_back(tmp_path):
    trace = packets(2)
    trace.switch(24, 0, 7)
    trace.switch(30, 0, 0)
    [app] = obsdk.load(trace.write(tmp_path / "t")).applications
    assert codes(app) == {"kernel_clock_backwards": 1}
    assert (10, 15, "running") in states(app, 7)
    assert (20, 25, "running") not in states(app, 7)


def test_damage_costs_only_its_packets(tmp_path):
    stream = packets(5).write(tmp_path / "t") / "channel_0"
    data = bytearray(stream.read_bytes()[:-9])
    second = data.index(data[:4], 4)
    data[second + 52] = 99  # an event class that does not exist
    stream.write_bytes(data)
    [app] = obsdk.load(stream.parent).applications
    assert codes(app) == {"kernel_trace_damaged": 2}
    assert f"channel_0, byte {second}" in app.gaps[0].message
    assert [row for row in states(app, 7) if row[2] == "running"] == [(n, n + 5, "running") for n in (10, 30, 40)]
    assert (15, 30, "unknown") in states(app, 7)


def test_an_archived_trace(tmp_path):
    with tarfile.open(tmp_path / "t.tgz", "w:gz") as archive:
        archive.add(packets().write(tmp_path / "t"), "kernel")
    [app] = obsdk.load(tmp_path / "t.tgz").applications
    assert dict(app.sql(ON_CPU)) == {7: 20 * MS}


def test_the_same_trace_twice_counts_once(tmp_path):
    [app] = obsdk.load(packets().write(tmp_path / "a"), packets().write(tmp_path / "b")).applications
    assert dict(app.sql(ON_CPU)) == {7: 20 * MS}
    assert codes(app) == {"kernel_trace_repeated": 1}


def test_unusable_traces_say_why(tmp_path):
    path = packets().write(tmp_path / "t")
    for source, message in ((path / "metadata", "no stream files"), (path / "channel_0", "without their metadata")):
        with pytest.raises(obsdk.InputError, match=message):
            obsdk.load(source)
    (path / "metadata").write_text((path / "metadata").read_text()[:300])
    with pytest.raises(obsdk.InputError, match=r"metadata: cannot be read \(it is not valid CTF"):
        obsdk.load(path)


def test_without_bt2_the_install_command_is_given(tmp_path):
    done = cli("analyze", packets().write(tmp_path / "t"), env={"OBSDK_BT2_PYTHON": "/no/python"}, expect=2)
    assert "apt-get install python3-bt2" in done.stderr


@pytest.mark.extended
def test_mutations_give_gaps_or_input_errors(shared, tmp_path):
    chance = random.Random(7)
    for number in range(16):
        copy = tmp_path / str(number)
        shutil.copytree(shared / "kernel" / "lttng-tracefile-rotation" / "kernel", copy, copy_function=shutil.copyfile)
        file = chance.choice(sorted(path for path in copy.iterdir() if path.is_file()))
        data = bytearray(file.read_bytes())
        for _ in range(chance.choice((1, 20))):
            data[chance.randrange(chance.choice((100, len(data))))] = chance.randrange(256)
        file.write_bytes(data[: chance.choice((None, chance.randrange(len(data))))])
        try:
            apps = kernel.analysed(copy)
        except obsdk.InputError:
            assert file.name == "metadata"
        else:
            assert apps[0].sql("select count(*) > 0, bool_and(end_ns > start_ns) from thread_state") == [(True, True)]
