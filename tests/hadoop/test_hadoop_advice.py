"""Advice names the settings that Hadoop reads for this job, and only whole sources give an all-clear."""

import gzip
import re

import pytest

import obsdk
from obsdk_hadoop.advice.settings import Settings
from support import hadoop, storm

OLD_API = {"mapred.mapper.class": "org.apache.hadoop.streaming.PipeMapper", "stream.map.streamprocessor": "cat"}
NEW_API = {"mapred.mapper.new-api": "true"}
FULL_QUEUE = {"yarn.scheduler.maximum-allocation-mb": "1024"}


def advice(kind, name, settings):
    return finding(kind, name, settings).advice


def finding(kind, name, settings):
    trace = obsdk.load(next(hadoop.recorded(name).history.glob("*.jhist.gz")))
    trace.applications[0].add_settings(settings)
    return next(f for f in trace.analyze().applications[0].findings if f.kind == kind)


def master_log(name="attempts"):
    return storm.text(next(hadoop.recorded(name).logs.glob("*_000001/syslog.gz")))


def analyse(tmp_path, text):
    (tmp_path / "syslog").write_text(text)
    return obsdk.load(tmp_path / "syslog").analyze().applications[0]


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        (OLD_API, {"job.maps"}),
        (NEW_API, {"split.maxsize"}),
        ({}, {"job.maps", "split.maxsize"}),
        (OLD_API | {"mapred.input.format.class": "a.lib.CombineTextInputFormat"}, {"split.maxsize"}),
        (NEW_API | {"mapreduce.input.fileinputformat.split.minsize": "268435456"}, {"split.maxsize", "split.minsize"}),
    ],
)
@pytest.mark.slow
def test_splits_are_made_smaller_by_the_setting_that_the_api_reads(settings, named):
    assert set(re.findall(r"job\.maps|split\.m..size", advice("spill", "spill", settings | FULL_QUEUE))) == named


def test_streaming_combines_files_with_the_old_apis_class_and_keeps_offsets_from_its_mapper():
    (app,) = obsdk.load(hadoop.recorded("healthy").history).applications
    app.add_settings(OLD_API)
    text = Settings(app).larger_splits().text
    assert all(part in text for part in ("mapred.lib.CombineTextInputFormat", "maxsize=", "ignoreKey=true"))


def test_a_secret_in_a_jobs_name_or_counter_is_hidden(tmp_path):
    content = gzip.decompress(next(hadoop.recorded("attempts").history.glob("*.jhist.gz")).read_bytes()).decode()
    content = content.replace('"jobName":"attempts"', '"jobName":"load password=hunter2"')
    (tmp_path / "job.jhist").write_text(content.replace('"name":"Shuffle Errors"', '"name":"password=hunter2"'))
    (app,) = obsdk.load(tmp_path).applications
    groups = str(app.sql("select distinct group_name from hadoop_counter"))
    assert [("password" in text, "hunter2" in text) for text in (app.name, groups)] == [(True, False)] * 2


def test_a_larger_sort_buffer_brings_heap_and_container_with_it():
    text = advice("spill", "spill", {"mapreduce.task.io.sort.mb": "1", "mapred.child.java.opts": "-Xmx200m"})
    buffer, container, heap = map(int, re.findall(r"(?:to|by) (\d+)", text))
    assert (heap, container) == (buffer - 1, pytest.approx(heap / 0.8, abs=1))
    assert "-Xmx in mapred.child.java.opts" in text


@pytest.mark.parametrize(
    ("options", "changed"),
    [
        ("", {"mapreduce.map.memory.mb": "2048"}),
        ("-Xss1m -Xmx400m", {"mapreduce.map.memory.mb": "1524", "mapreduce.map.java.opts": "-Xss1m -Xmx800m"}),
        ("-Xmx400m -Dpassword=hunter2", {}),
    ],
)
def test_more_heap_keeps_the_other_options_or_gives_no_settings(options, changed):
    settings = {"fs.defaultFS": "file:///", "mapreduce.map.memory.mb": "1024", "mapreduce.map.java.opts": options}
    assert finding("gc", "gc", settings).fixes[0].settings == changed


def test_a_masters_log_alone_does_not_call_a_failed_attempt_fine(tmp_path):
    report = analyse(tmp_path, master_log())
    assert "retries" not in report.checked
    assert any("retries" in note for note in report.notes)


@pytest.mark.parametrize(
    "settings",
    [{"mapreduce.map.memory.mb": "2048"}, {"mapreduce.reduce.cpu.vcores": "2"}, {"mapreduce.chain.mapper.size": "2"}],
)
def test_uber_mode_is_not_advised_where_the_master_would_refuse_it(settings):
    assert "ubertask" not in advice("startup", "healthy", settings)


@pytest.mark.parametrize(
    ("diagnostics", "right", "wrong"),
    [
        (
            "task timeout set: 600s, taskTimedOut: true; task stuck timeout set: 600s, taskStuck: false",
            "progress",
            "Xmx",
        ),
        ("task timeout set: 600s, taskTimedOut: true; task stuck timeout set: 600s, taskStuck: true", "start", "raise"),
        ("Error: java.lang.OutOfMemoryError: unable to create new native thread", "thread pools", "Xmx"),
        ("Error: java.lang.OutOfMemoryError: Direct buffer memory", "MaxDirectMemorySize", "Xmx"),
        ("Container [pid=1] is running beyond virtual memory limits.", "vmem-pmem-ratio", "Xmx"),
        (
            "Error: java.lang.OutOfMemoryError: Java heap space\n\tat a.MapTask$MapOutputBuffer.init(MapTask.java)",
            "lower mapreduce.task.io.sort.mb",
            "reduce.memory",
        ),
    ],
)
@pytest.mark.slow
def test_the_diagnostics_pick_the_remedy(tmp_path, diagnostics, right, wrong):
    text = master_log().replace("Error: java.lang.IllegalStateException: planted failure", diagnostics)
    text = text[: text.index("\n", text.index("to FAILED")) + 1]
    text += re.search(r".*Job Transitioned from SETUP to RUNNING\n", text)[0].replace(
        "SETUP to RUNNING", "RUNNING to FAILED"
    )
    (failure,) = [f for f in analyse(tmp_path, text).findings if f.kind == "failure"]
    assert (right in failure.advice, wrong in failure.advice) == (True, False)


def test_a_masters_log_that_begins_after_the_failure_does_not_clear_retries(tmp_path):
    text = master_log()
    report = analyse(tmp_path, text[text.index("\n", text.rindex("to FAILED")) + 1 :])
    assert (report.status, report.checked) == ("succeeded", [])
    assert "no_start" in {gap.code for gap in report.gaps}


def test_a_later_masters_log_alone_clears_nothing(tmp_path):
    report = analyse(tmp_path, re.sub(r"(appattempt_\d+_\d+)_000001", r"\1_000002", master_log()))
    assert (report.checked, "no_start" in {gap.code for gap in report.gaps}) == ([], True)


def test_tasks_logs_without_their_masters_clear_nothing():
    logs = [path for path in hadoop.recorded("attempts").logs.iterdir() if not path.name.endswith("_000001")]
    (report,) = obsdk.load(logs).analyze().applications
    assert (report.counts.task_attempts > 0, report.checked) == (True, [])


def test_a_cut_history_does_not_clear_the_commit(tmp_path):
    content = gzip.decompress(next(hadoop.recorded("attempts").history.glob("*.jhist.gz")).read_bytes()).decode()
    report = analyse(tmp_path, content[: content.index('{"type":"JOB_FINISHED"')])
    assert (report.status == "succeeded", "set-up and commit" in report.checked) == (False, False)
