import base64
import gzip
import io
import random
import re
from contextlib import suppress

import pytest

import obsdk
import obsdk_profile
from obsdk_profile._frames import is_waiting, stable
from support import jfr

DATA = jfr.PROFILE_TESTS / "data"


def load(text, **options):
    return obsdk.load(io.BytesIO(text.encode()), **options)


def gaps(trace):
    return {gap.code: gap.count for gap in trace.applications[0].gaps}


def test_folded_stacks_in_each_tools_spelling():
    trace = load(
        "# a comment\r\n"
        "[worker 1 tid=7];java/lang/Thread.run_[j];a/B.<init>:12_[i] 3\r\n"
        "java.lang.Thread.run;a.B.<init>\t2\r"
        " \r\n"
        "main (job.py:3);work (lib/x.py:40) 4\r\n"
        "a;operator new(unsigned long);Foo::bar 1.0\r\n"
        "a;b many\r\n"
    )
    assert obsdk_profile.profile(trace).stacks == {
        ("java.lang.Thread.run", "a.B.<init>"): 5,
        ("main (job.py)", "work (lib/x.py)"): 4,
        ("a", "operator new(unsigned long)", "Foo::bar"): 1,
    }
    assert obsdk_profile.profile(trace, lines=True).stacks["java.lang.Thread.run", "a.B.<init>:12"] == 3
    assert trace.query("select os_tid, thread_name from sample where count = 3") == [
        {"os_tid": 7, "thread_name": "worker 1"}
    ]
    assert gaps(trace) == {"profile_bad_lines": 1}
    assert "line 7" in trace.applications[0].gaps[0].message


def test_a_baselines_count_is_no_part_of_a_frame():
    trace = load("main;grew 1 5\nmain;gone 3 0\nmain;new 0 2\n")
    assert obsdk_profile.profile(trace).stacks == {("main", "grew"): 5, ("main", "new"): 2}
    assert gaps(trace) == {"profile_differential": 1}
    assert ("main", "step 1") in obsdk_profile.profile(load("main;step 1 5\nmain;other 2\n")).stacks


def test_frames_that_differ_only_in_a_last_number_stay_apart():
    trace = load("main;worker 1 30\nmain;worker 2 70\n")
    assert obsdk_profile.profile(trace).stacks == {("main", "worker 1"): 30, ("main", "worker 2"): 70}
    assert gaps(trace) == {}


@pytest.mark.parametrize(
    "text", ["apples 3\npears 4\n", "12:00:01 INFO a;b took 5\n", "x = 1; y = 2\nz = 3; w = 4\n", "a;b;c\n1;2;3\n"]
)
def test_other_text_is_not_taken_for_a_profile(text):
    with pytest.raises(obsdk.InputError):
        load(text)


@pytest.mark.parametrize("name", ["async-traces.txt", "async-flat.txt"])
def test_async_profilers_text_agrees_with_its_own_summary(name):
    text = (DATA / name).read_text()
    trace = obsdk.load(DATA / name)
    profile = obsdk_profile.profile(trace, idle=True)
    assert profile.total + gaps(trace).get("profile_samples_lost", 0) == int(re.search(r"samples *: (\d+)", text)[1])
    assert profile.methods()[0][:2] == ("Busy.spin", int(re.search(r"% +(\d+) +Busy.spin", text)[1]))
    assert ("profile_flat" in gaps(trace)) == ("flat" in name)
    assert "profile_bad_lines" not in gaps(trace)


def test_async_profilers_collapsed_output():
    lines = (DATA / "async-collapsed.txt").read_bytes().splitlines()
    profile = obsdk_profile.profile(obsdk.load(DATA / "async-collapsed.txt"), idle=True)
    assert profile.total == sum(int(line.split()[-1]) for line in lines)
    assert any(frames[0] == "java.lang.Thread.run" and frames[-1] == "Busy.spin" for frames in profile.stacks)


def test_per_task_and_per_stage_files_need_no_log(tmp_path):
    (tmp_path / "jvmprofile_TID_7.txt").write_bytes((DATA / "async-flat.txt").read_bytes())
    (tmp_path / "jvmprofile_TID_70.txt").write_text("alone 9\n")
    (tmp_path / "jvmprofile_stageID_3_stageAttemptNum_1.jfr.gz").write_bytes((DATA / "async.jfr.gz").read_bytes())
    trace = obsdk.load(tmp_path)
    assert obsdk_profile.profile(trace, task=70).stacks == {("alone",): 9}
    assert obsdk_profile.profile(trace, task=7).total == 25
    whole = obsdk_profile.profile(obsdk.load(DATA / "async.jfr.gz"))
    assert obsdk_profile.profile(trace, stage="3.1").stacks == whole.stacks
    with pytest.raises(obsdk.InputError, match="no task '8'; try 7, 70"):
        obsdk_profile.profile(trace, task=8)


def test_the_agents_statsd_lines():
    text = (DATA / "statsd-jvm-profiler.txt").read_text()
    trace = load(text)
    profile = obsdk_profile.profile(trace, idle=True, lines=True)
    assert profile.total == sum(map(int, re.findall(r"cpu\.trace\.\D.*:(\d+)\|g", text)))
    assert any(
        frames[:1] == ("java.lang.Thread.run:840",) and frames[-1] == "sun.nio.ch.EPoll.wait"
        for frames in profile.stacks
    )
    assert obsdk_profile.profile(trace).methods()[0].name == "Busy.spin"
    used = trace.query("select value from jvm_gauge where name = 'heap.total.used'")
    assert [row["value"] for row in used] == list(map(int, re.findall(r"\.heap\.total\.used:(\d+)", text)))
    assert gaps(trace) == {}


def test_a_signed_gauge_is_a_change_and_the_zero_before_a_negative_one_is_no_reading():
    lines = b"heap.a.used:333|g\nheap.a.used:-10|g\nheap.a.used:+4|g\nheap.a.max:0|g\nheap.a.max:-1|g\n"
    rows = obsdk.load(io.BytesIO(lines)).query("select value from jvm_gauge")
    assert [row["value"] for row in rows] == [333, 323, 327, -1]


def test_statsd_lines_by_prefix():
    text = "a.x.cpu.trace.p-C-f-1.p-C-main-2:3|g\na.xy.cpu.trace.p-C-g-1:4|g|#env:prod\nweb.hits:1|c\nnoise\n"
    assert obsdk_profile.profile(load(text, profile_prefix="a.x")).stacks == {("p.C.main", "p.C.f"): 3}
    assert obsdk_profile.profile(load(text)).total == 7
    assert gaps(load(text)) == {"profile_bad_lines": 1, "profile_other_metrics": 1}
    with pytest.raises(obsdk.InputError, match=r"its prefixes are a\.x, a\.xy"):
        load(text, profile_prefix="b")


@pytest.mark.parametrize(
    ("frames", "waiting"),
    [
        (["io.netty.channel.epoll.Native.epollWait"], True),
        (["sun.nio.ch.NioSocketImpl.read", "sun.nio.ch.SocketDispatcher.read0"], True),
        (["sun.nio.ch.SocketChannelImpl.read", "sun.nio.ch.SocketDispatcher.read0"], False),
        (["java.io.FileInputStream.readBytes"], False),
        (["java.util.ArrayDeque.poll"], False),
        (["my.Consumer.accept"], False),
        (["libc.so.6.epoll_wait"], True),
        (["java.lang.Object.wait", "my.Work.run"], False),
    ],
)
def test_which_stacks_are_waiting(frames, waiting):
    assert is_waiting(frames) == waiting


@pytest.mark.parametrize(
    "frame", ["A$$Lambda$12+0x00007f01a4001800.1234.run", "A$$Lambda.0x000000000f040210.run", "A$$Lambda$7/123456.run"]
)
def test_a_lambda_has_one_name_in_every_jvm(frame):
    assert stable(frame) == "A$$Lambda.run"


@pytest.mark.parametrize("rounds", [2, pytest.param(150, marks=pytest.mark.extended)])
@pytest.mark.parametrize("name", ["async-traces.txt", "async-collapsed.txt", "statsd-jvm-profiler.txt"])
@pytest.mark.slow
def test_mutations_give_a_profile_or_a_clear_error(name, rounds):
    chance, read = random.Random(name), 0
    for _ in range(rounds):
        mutant = bytearray((DATA / name).read_bytes())
        for _ in range(60):
            at = chance.randrange(30, len(mutant))
            mutant[at : at + chance.randrange(9)] = chance.choice(
                [b";", b"\n", b"9" * 17, b"\xff", b":", b".", b"-", b""]
            )
        with suppress(obsdk.InputError), obsdk.load(io.BytesIO(mutant)) as trace:
            profile = obsdk_profile.profile(trace, idle=True)
            assert profile.total == sum(row["count"] for row in trace.query("from sample where kind = 'cpu'")) > 0
            packed = re.search(rb'data-packed="([^"]+)', profile.render("html"))[1]
            assert f'"nodes":[0,0,{profile.total},0,' in gzip.decompress(base64.b64decode(packed)).decode()
            read += 1
    assert read
