"""Cutting samples by task, on a model made here, where the right answer is known for every sample."""

import io
import random
from collections import Counter

import pytest

import obsdk
import obsdk_profile
from obsdk_profile._tables import Placement, store
from obsdk_profile.read.captured import name_uncovered_python
from obsdk_profile.read.recording import Recording, Sample, Stack
from support.tables import add_span, trace_of

MS = 1_000_000


class Planted(obsdk.Cause):
    """Stands for any finding about a stage."""

    kind = "planted"

    def words(self, app):
        return obsdk.Words("Planted", "one task is slow")


def model(tasks, samples, extra=lambda app: None):
    """Tasks are (key, stage, process, OS thread, start, end); samples are (process, OS thread, time, leaf)."""

    class Reader:
        @obsdk.hookimpl
        def obsdk_read(self, loader):
            loader.claim(lambda source: True)
            app = loader.application("made-up", "run")
            for key, stage, process, tid, start, end in tasks:
                app.add("process", id=process, slots=2)
                app.add("thread", id=f"{process}/{tid}", process_id=process, os_tid=tid)
                app.add("span", id=f"stage:{stage}", kind="stage", key=stage, name=f"read -> step {stage}")
                times = {"start_ns": start * MS, "end_ns": end and end * MS, "status": end and "succeeded"}
                place = {"parent_id": f"stage:{stage}", "process_id": process, "thread_id": f"{process}/{tid}"}
                app.add("span", id=f"task:{key}", kind="task", key=str(key), **times, **place)
                app.add("task", span_id=f"task:{key}", cpu_ns=end and (end - start) * MS)
            app.sql(
                "update span s set start_ns = (select min(start_ns) from span where parent_id = s.id), "
                "end_ns = (select max(end_ns) from span where parent_id = s.id) where kind = 'stage'"
            )
            recordings = {process: Recording("jfr") for process, *_ in samples}
            for process, tid, at, leaf in samples:
                stack = Stack.of("run", leaf)
                recordings[process].samples.append(Sample("cpu", stack, 1, 10 * MS, False, at * MS, tid))
            for process, recording in recordings.items():
                store(recording, "made up", Placement(app, process))
            extra(app)

        @obsdk.hookimpl
        def obsdk_analyses(self):
            return [obsdk.Analysis(name="planted", run=lambda app: [Planted(span_id="stage:4")], finds=(Planted,))]

    return obsdk.load(io.BytesIO(b"\x01model"), plugins=[Reader()])


def leaves(profile):
    return {frames[-1]: count for frames, count in profile.stacks.items()}


@pytest.fixture(scope="module")
def busy():
    """Two processes with the same thread ids, each thread running tasks of three stages with pauses between."""
    chance, tasks, samples = random.Random(3), [], []
    for process in ("a", "b"):
        for tid in (11, 12):
            now = 0
            for _ in range(12):
                start = now + chance.choice([0, 0, 35])
                now = start + chance.randrange(20, 300)
                tasks.append((len(tasks), chance.choice("012"), process, tid, start, now))
            samples += [(process, tid, at, chance.choice("xyz")) for at in range(0, now + 50, 10)]
    return model(tasks, samples), tasks, samples


def within(tasks, samples):
    return Counter(
        leaf for p, t, at, leaf in samples for _, _, q, u, start, end in tasks if (p, t) == (q, u) and start <= at < end
    )


def test_every_task_and_stage_gets_exactly_its_own_samples(busy):
    trace, tasks, samples = busy
    by_task, by_stage = obsdk_profile.profiles(trace, "task"), obsdk_profile.profiles(trace, "stage")
    assert {key: leaves(p) for key, p in by_task.items()} == {f"task:{t[0]}": within([t], samples) for t in tasks}
    for stage in "012":
        expected = within([task for task in tasks if task[1] == stage], samples)
        assert leaves(by_stage[f"stage:{stage}"]) == leaves(obsdk_profile.profile(trace, stage=stage)) == expected
    assert obsdk_profile.profile(trace).total == len(samples)


def test_the_critical_path_gets_the_samples_of_its_tasks_while_they_are_on_it(busy):
    trace, tasks, samples = busy
    path = trace.query("select span_id, start_ns, end_ns from critical_path where span_id is not null")
    pieces = [(*tasks[int(s["span_id"][5:])][:4], s["start_ns"] / MS, s["end_ns"] / MS) for s in path]
    on_path = obsdk_profile.profile(trace, critical_path=True)
    assert leaves(on_path) == within(pieces, samples)
    assert 0 < on_path.total < len(samples) / 2


def test_an_operator_is_found_in_its_stages_name(busy):
    profile = obsdk_profile.profile(busy[0], operator="step 1")
    assert profile.stacks == obsdk_profile.profile(busy[0], stage=1).stacks
    assert "whole stage" in " ".join(profile.notes)


@pytest.fixture(scope="module")
def skewed():
    tasks = [(0, "4", "a", 1, 0, 100), (1, "4", "a", 1, 100, 300), (2, "4", "a", 2, 0, 1000)]
    samples = [("a", 1, at, "parse") for at in range(0, 300, 10)]
    samples += [("a", 2, at, "parse" if at < 200 else "hotKey") for at in range(0, 1000, 20)]

    def extra(app):
        app.add("span", id="mine", kind="user", name="load", thread_id="a/2", start_ns=100 * MS, end_ns=300 * MS)

    return model(tasks, samples, extra)


def test_coverage_is_sampled_time_over_cpu_time(skewed):
    profile = obsdk_profile.profile(skewed, task=2)
    assert profile.coverage == 0.5
    assert profile.notes[0].startswith("The samples cover 50% of the 1.0 s of CPU time")
    assert obsdk_profile.profile(skewed, stage=4).coverage == pytest.approx(0.8 / 1.3)
    assert obsdk_profile.profile(skewed).coverage is None
    assert "unknown" in obsdk_profile.profile(skewed).notes[0]


def test_the_slowest_task_is_compared_with_the_median(skewed):
    difference = obsdk_profile.slowest_task(skewed, stage=4)
    assert difference.title == "slowest task 2 (1.0 s) against median task 1 (0.20 s)"
    assert difference.render("folded") == b"run;hotKey 0 40\nrun;parse 20 10\n"


def test_a_users_span_holds_what_its_thread_did(skewed):
    assert leaves(obsdk_profile.profile(skewed, span="load")) == {"parse": 5, "hotKey": 5}


def test_findings_and_spans_name_the_hottest_frames(skewed):
    (finding,) = [f for f in skewed.analyze().applications[0].findings if f.kind == "planted"]
    assert finding.evidence == "one task is slow; hottest code: hotKey 50%, parse 50%"
    assert finding.details["hot_frames"] == [{"frame": "hotKey", "share": 0.5}, {"frame": "parse", "share": 0.5}]
    query = """select attributes->>'$."obsdk.profile.hot_frames"' as hot from span where id = 'task:2'"""
    assert skewed.query(query) == [{"hot": "hotKey 80%, parse 20%"}]


def test_tasks_that_share_a_thread_are_not_guessed_between():
    tasks = [
        (0, "0", "a", 1, 0, None),
        (1, "0", "a", 1, 50, None),
        (2, "1", "a", 2, 0, None),
        (3, "2", "a", 2, 0, None),
    ]
    samples = [("a", 1, 10, "alone"), ("a", 1, 900, "either"), ("a", 2, 900, "anyone")]
    trace = model(tasks, samples, lambda app: setattr(app, "streaming", True))
    assert {key: leaves(p) for key, p in obsdk_profile.profiles(trace, "task").items()} == {"task:0": {"alone": 1}}
    by_stage = obsdk_profile.profiles(trace, "stage")
    assert {key: leaves(p) for key, p in by_stage.items()} == {"stage:0": {"alone": 1, "either": 1}}
    assert ("profile_shared_thread", 2) in [(gap.code, gap.count) for gap in trace.applications[0].gaps]


def test_a_drivers_loose_times_give_the_overlap_to_the_later_task():
    trace = model([(0, "0", "a", 1, 0, 140), (1, "1", "a", 1, 100, 200)], [("a", 1, 120, "x")])
    assert list(obsdk_profile.profiles(trace, "task")) == ["task:1"]


@pytest.mark.parametrize(("end_ms", "first"), [(30, "profile a longer run"), (5000, "install"), (None, "install")])
def test_python_work_too_short_to_sample_is_not_blamed_on_py_spy_first(end_ms, first):
    def fill(app):
        app.end_ns = app.start_ns + 6000 * MS
        add_span(app, "phase:0:python", None, 0, end_ms)
        store(Recording("jvm"), "made up", Placement(app))
        name_uncovered_python(app)

    [gap] = trace_of(fill).applications[0].gaps
    assert gap.code == "profile_python_not_covered"
    assert gap.remedy.startswith(first)
