import gzip
import io
import json
import random
import subprocess
from collections import Counter

import pytest

import obsdk
import obsdk_profile
from obsdk_profile.read.jfr.bulk import Varints
from obsdk_profile.read.jfr.reader import JfrReader
from obsdk_profile.read.jfr.types import varint
from support import jfr

DATA = jfr.PROFILE_TESTS / "data"


def content(name):
    return gzip.decompress((DATA / f"{name}.jfr.gz").read_bytes())


def expected(name):
    return Counter(json.loads(gzip.decompress((DATA / f"{name}.printed.json.gz").read_bytes())))


@pytest.fixture(scope="module")
def traces():
    return {name: obsdk.load(DATA / f"{name}.jfr.gz") for name in ("jdk17", "jdk25", "async")}


@pytest.mark.parametrize("name", ["jdk17", "jdk25", "async"])
def test_stacks_equal_those_that_jfr_printed(traces, name):
    assert jfr.counted(jfr.loaded(traces[name])) == expected(name)


@pytest.mark.parametrize("name", ["jdk17", "jdk25", "async"])
def test_each_kind_finds_its_planted_method(traces, name):
    assert obsdk_profile.profile(traces[name]).methods()[0].name == "Busy.spin"
    allocated = obsdk_profile.profile(traces[name], kind="alloc")
    assert (allocated.unit, allocated.methods()[0].name) == ("bytes", "Busy.allocate")
    waits = {method.name: method.total for method in obsdk_profile.profile(traces[name], kind="lock").methods()}
    assert 0.5e9 < waits["Busy.contend"] < 4.5e9  # two threads, two seconds
    assert 0.5e9 < waits["Busy.queue"] < 4.5e9


def test_idle_threads_are_left_out_and_counted(traces):
    def waiting(profile):
        return sum(method.own for method in profile.methods() if method.name == "sun.nio.ch.EPoll.wait")

    everything, default = (obsdk_profile.profile(traces["jdk17"], idle=idle) for idle in (True, False))
    assert waiting(default) == 0
    assert waiting(everything) == everything.total - default.total > 50
    assert f"Idle samples left out: {waiting(everything)} " in " ".join(default.notes)


def test_periods_and_names_come_from_the_recording(traces):
    rows = traces["jdk25"].query("select distinct kind, weight from sample where kind in ('cpu', 'native') order by 1")
    assert rows == [{"kind": "cpu", "weight": 10_000_000}, {"kind": "native", "weight": 20_000_000}]
    assert obsdk_profile.profile(traces["async"], kind="wall").period_ns == 50_000_000
    assert traces["jdk17"].query("from sample where thread_name = ? limit 1", 'deep "ü" 🔥')
    assert traces["jdk17"].query("from sample where detail = 'byte[]' limit 1")
    assert any(frames[0] == "[truncated]" for frames in obsdk_profile.profile(traces["jdk17"]).stacks)


def test_a_kind_that_was_not_recorded_says_how_to_record_it(traces):
    with pytest.raises(obsdk.InputError, match="--profile-events wall"):
        obsdk_profile.profile(traces["jdk17"], kind="wall")


@pytest.mark.parametrize("kept", [3, 68, -1])
@pytest.mark.slow
def test_a_cut_recording_gives_its_whole_chunks_and_a_gap(kept):
    trace = obsdk.load(io.BytesIO(content("jdk17") + content("async") + content("jdk25")[:kept]))
    assert jfr.counted(jfr.loaded(trace)) == expected("jdk17") + expected("async")
    assert [gap.code for gap in trace.applications[0].gaps] == ["profile_cut"]


def test_a_recording_with_no_whole_chunk_is_refused():
    with pytest.raises(obsdk.InputError, match="no whole chunk: cut short"):
        obsdk.load(io.BytesIO(content("jdk17")[:50_000]))


def test_a_damaged_chunk_costs_only_itself():
    damaged = bytearray(content("jdk17"))
    damaged[68:80] = bytes(12)
    trace = obsdk.load(io.BytesIO(damaged + content("jdk25")))
    assert jfr.counted(jfr.loaded(trace)) == expected("jdk25")
    assert [gap.code for gap in trace.applications[0].gaps] == ["profile_damaged"]


def test_overlapping_dumps_count_once():
    trace = obsdk.load(io.BytesIO(content("jdk17")), io.BytesIO(content("jdk17") + content("jdk25")))
    assert jfr.counted(jfr.loaded(trace)) == expected("jdk17") + expected("jdk25")


def test_varints_decoded_together_equal_those_decoded_singly():
    data = bytes(random.Random(1).choices(range(256), weights=[1] * 128 + [6] * 128, k=20_000)) + bytes(10)
    singly, pos = [], 0
    while pos < len(data):
        value, pos = varint(data, pos)
        singly.append(value)
    starts = Varints(data).starts(0, len(data))
    values, after = Varints(data).at(starts[:-1])
    assert (values.tolist(), after.tolist()) == (singly, starts[1:].tolist())


@pytest.mark.parametrize("rounds", [24, pytest.param(1500, marks=pytest.mark.extended)])
def test_mutations_give_samples_or_gaps(rounds):
    chance, original, outcomes = random.Random(7), content("async"), Counter()
    for round_ in range(rounds):
        mutant = bytearray(original)
        for _ in range(chance.choice([1, 3, 20])):
            mutant[chance.randrange(4, chance.choice([68, 12_000, len(mutant)]))] = chance.randrange(256)
        recording = JfrReader().read([bytes(mutant)])
        assert recording.samples or recording.gaps
        outcomes[bool(recording.gaps)] += 1
        if recording.samples and (rounds > 24 or round_ % 12 == 0):
            with obsdk.load(io.BytesIO(mutant)) as trace:
                obsdk_profile.profile(trace).render("pprof")
    assert len(outcomes) == 2


@pytest.fixture(scope="module")
def classes(tmp_path_factory):
    directory = tmp_path_factory.mktemp("classes")
    source = jfr.PROFILE_TESTS / "jobs" / "Busy.java"
    subprocess.run([jfr.jdk(17) / "javac", "-encoding", "UTF-8", "-d", directory, source], check=True)
    return directory


@pytest.mark.live
@pytest.mark.parametrize("version", [17, 25])
def test_a_fresh_recording_equals_jfr_print(version, classes, tmp_path):
    home, recording = jfr.jdk(version), tmp_path / "busy.jfr"
    flag = f"-XX:StartFlightRecording=filename={recording},settings=profile"
    subprocess.run([home / "java", flag, "-XX:TieredStopAtLevel=1", "-cp", classes, "Busy", "1500"], check=True)
    ours, theirs = jfr.loaded(obsdk.load(recording)), jfr.printed(recording, home)
    assert any("Busy.spin" in frames for _, _, frames, _, _ in theirs)
    assert jfr.counted(ours) == jfr.counted(theirs)
    assert sorted(s[-1] for s in ours) == pytest.approx(sorted(s[-1] for s in theirs), rel=0, abs=1e-3)


@pytest.mark.live
def test_what_was_allocated_before_the_recording_is_left_out(tmp_path):
    job = jfr.PROFILE_TESTS / "jobs" / "RecordedLate.java"
    subprocess.run([jfr.jdk(17) / "java", "-XX:TieredStopAtLevel=1", "-Xmx64m", job, tmp_path / "late.jfr"], check=True)
    assert 0 < obsdk_profile.profile(obsdk.load(tmp_path / "late.jfr"), kind="alloc").total < 500e6


@pytest.mark.live
def test_a_read_that_blocks_is_idle_whoever_called_it(tmp_path):
    job, recording = jfr.PROFILE_TESTS / "jobs" / "Readers.java", tmp_path / "readers.jfr"
    subprocess.run([jfr.jdk(17) / "java", "-XX:TieredStopAtLevel=1", job, recording], check=True)
    blocked, working = obsdk.load(recording).query(
        """select list_contains(frames, 'Readers.working') as works, count(*) as n, avg(idle::int) as idle
           from sample join stack on id = stack_id where frames[-1] like '%.readBytes' group by 1 order by 1"""
    )
    assert min(working["n"], blocked["n"]) >= 5
    assert working["idle"] < 0.5 < blocked["idle"]
