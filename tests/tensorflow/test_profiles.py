"""Recordings of the jobs in support/tensorflow_job.py."""

import gzip
import json
import random
import shutil

import pytest

import obsdk
import obsdk_diagnose
import support
from obsdk_tensorflow._schema import MESSAGES, columns
from support import browser, otlp
from support.training import HEALTHY, PLANTED, RECORDINGS, assert_first_finding

MARKED_STEPS = json.loads((RECORDINGS / "steps.json").read_text())
SERIAL_MAP = gzip.decompress((RECORDINGS / "serial_map" / "host.xplane.pb.gz").read_bytes())


def analysed(case):
    (app,) = obsdk.load(RECORDINGS / case.replace(":", "_")).applications
    app.analyze()
    return app


def step_ns(app):
    return [ns for (ns,) in app.sql("select end_ns - start_ns from span where kind = 'job' order by start_ns")]


@pytest.mark.slow
@pytest.mark.parametrize("case", [*PLANTED, *HEALTHY])
def test_a_job_has_its_planted_finding_and_its_ten_steps(case):
    app = analysed(case)
    assert_first_finding(app, case)
    assert len(step_ns(app)) == 10
    if MARKED_STEPS.get(case):
        assert step_ns(app) == MARKED_STEPS[case]
    assert app.sql("select distinct category from critical_path") == [("compute",)]
    assert sum(share.seconds for share in app.analyze().time_went) == pytest.approx(app.seconds, abs=1e-4)
    for finding in app.findings:
        total_s = finding.saving_s or finding.upper_bound_s
        assert 10 * finding.details["step_saving_s"] == pytest.approx(total_s, abs=0.002)


def test_the_verdict_speaks_of_tensorflow_and_its_steps():
    lines = str(obsdk.load(RECORDINGS / "serial_map").analyze()).splitlines()
    assert ("TensorFlow" in lines[0], lines[3].split()) == (True, ["What", "ran", "10", "steps"])


def test_a_cache_that_would_be_full_already_saves_every_wait():
    """The profile starts in the second epoch, and shows the start of no other."""
    app = analysed("later_epoch")
    assert app.findings[0].saving_s >= 0.95 * app.findings[0].details["waited_s"]


def test_filling_a_cache_is_no_fault():
    app = analysed("no_cache:fixed")
    assert app.findings == []
    assert "a cache was being filled" in " ".join(app.notes)


def test_the_end_of_an_epochs_iterator_is_a_wait_for_input():
    app = analysed("epochs")
    drops = "select sum(end_ns - start_ns) / 1e9 from tensorflow_event where name = 'TFE_DeleteTensorHandle' and end_ns - start_ns > 1e7"  # noqa: E501
    shares = {share.label: share.seconds for share in app.analyze().time_went}
    assert shares["tf.data, in no stage"] > 0.7 * app.sql(drops)[0][0]


def test_a_function_that_xla_compiled_is_no_slow_op(tmp_path):
    """The slow op gets the name that Keras's step has under jit_compile=True."""
    space = MESSAGES["Space"].FromString(gzip.decompress((RECORDINGS / "slow_op" / "host.xplane.pb.gz").read_bytes()))
    for entry in (entry for plane in space.planes for entry in plane.event_names):
        if entry.value.name == "spectral_norm:Svd":
            entry.value.name = "__inference_one_step_on_data_3874:__inference_one_step_on_data_3874"
    (tmp_path / "host.xplane.pb").write_bytes(space.SerializeToString())
    report = obsdk.load(tmp_path).applications[0].analyze()
    assert (report.findings, report.operators[0].label) == ([], "one_step_on_data:_XlaRun")
    assert "compiled" in report.cannot_see[0]


def test_fleet_takes_a_sessions_hosts_as_one_run():
    assert [len(files) for _, files in obsdk.list_logs(RECORDINGS / "slow_worker")] == [2]
    with pytest.raises(obsdk.InputError, match="no framework 'tensorflow'"):
        obsdk.setup("tensorflow", "unused")


def test_a_parallel_map_is_not_told_to_be_parallel():
    assert not any("num_parallel_calls" in finding.advice for finding in analysed("serial_map:fixed").findings)


def test_the_path_follows_the_slow_worker_and_prices_its_delay():
    app = analysed("slow_worker")
    (finding,) = app.findings
    assert finding.details["workers"] == ["host (worker1.xplane.pb.gz)"]
    assert finding.details["step_saving_s"] == pytest.approx(0.03 - 0.01, rel=0.3)
    assert app.sql("select distinct process_id from span where kind = 'task'") == [("worker:1",)]


def test_one_worker_alone_cannot_clear_the_others():
    report = obsdk.load(RECORDINGS / "slow_worker" / "worker0.xplane.pb.gz").applications[0].analyze()
    assert report.cannot_see == ["a slow worker (give every worker's profile)"]


def test_a_logdir_has_a_run_for_each_session_and_a_worker_for_each_host(tmp_path):
    for session, case in (("first", "slow_worker"), ("second", "control")):
        shutil.copytree(RECORDINGS / case, tmp_path / "train" / "plugins" / "profile" / session)
    (tmp_path / "train" / "events.out.tfevents.1.host.v2").write_bytes(b"\x18\0\0\0\0\0\0\0")
    report = obsdk.load(tmp_path).analyze()
    assert sorted([finding.kind for finding in app.findings] for app in report.applications) == [[], ["slow_worker"]]
    assert report.warnings == []


def test_unrelated_profiles_in_one_folder_stay_apart_whatever_their_names(tmp_path):
    (tmp_path / "a").write_bytes(SERIAL_MAP)
    shutil.copy(RECORDINGS / "control" / "host.xplane.pb.gz", tmp_path / "b")
    assert len(obsdk.load(tmp_path).applications) == 2


def test_iterators_are_linked_operators_and_every_event_has_its_thread():
    app = analysed("serial_map")
    (stage,) = (step for step in obsdk.Plan.of(app).steps.values() if step.name == "MapAndBatch")
    assert [step.name for step in (*stage.inputs, *stage.consumers)] == ["Range", "Prefetch"]
    events = "select count(*) from tensorflow_event e join thread t on t.id = thread_id where e.name = 'train'"
    assert app.sql(events) == [(10,)]


def test_diff_and_what_if_need_nothing_of_their_own():
    slow = analysed("serial_map")
    (part,) = (part for part in obsdk_diagnose.diff(analysed("control"), slow).parts if part.name == "input")
    assert (part.cause, part.operator) == ("input_wait", "tf.data Map")
    assert "plan" not in [part.cause for part in obsdk_diagnose.diff(analysed("control"), slow).parts]  # One model.
    predicted_s = obsdk_diagnose.what_if(slow, fixes=[1]).predicted_s
    assert predicted_s == pytest.approx(slow.seconds - slow.findings[0].saving_s, abs=0.002)


@pytest.mark.live
def test_report_export_and_participation_need_nothing_of_their_own(tmp_path):
    source = RECORDINGS / "serial_map"
    support.cli("analyze", source, "--html", tmp_path / "report.html", "--fail-on", "input_wait", expect=1)
    with browser.chromium() as chromium, browser.visit(chromium, tmp_path / "report.html") as page:
        assert "The input pipeline, from its source" in page.inner_text("body")
    support.cli("export", source, "--file", tmp_path / "spans.jsonl")
    assert {"train 9", "[input_wait] input"} <= {
        span.raw.name for span in otlp.spans(otlp.read_file(tmp_path / "spans.jsonl"))
    }
    lines = support.cli("watch", source, "--once", "--window", "100ms", "--json").stdout.splitlines()
    shares = json.loads(lines[1])["by_operator"]
    assert max(shares, key=shares.get) == "input"


@pytest.mark.parametrize(
    "content", [SERIAL_MAP[:40], SERIAL_MAP[: len(SERIAL_MAP) // 2], SERIAL_MAP[:-2], b"some text\n", b"\x08\x01"]
)
def test_a_cut_or_foreign_file_is_named_with_what_to_do(content, tmp_path):
    (tmp_path / "bad.xplane.pb").write_bytes(content)
    with pytest.raises(obsdk.InputError, match=r"bad.xplane.pb: (is cut, damaged or no Tensor|has no host events).*; "):
        obsdk.load(tmp_path)


def test_a_cut_worker_is_reported_beside_the_whole_one(tmp_path):
    (tmp_path / "whole.xplane.pb").write_bytes(SERIAL_MAP)
    (tmp_path / "cut.xplane.pb").write_bytes(SERIAL_MAP[:5000])
    (warning,) = obsdk.load(tmp_path).analyze().warnings
    assert "cut.xplane.pb: is cut" in warning


@pytest.mark.slow
def test_mutated_profiles_are_read_or_refused(tmp_path):
    chance = random.Random(0)
    for _ in range(60):
        content = bytearray(SERIAL_MAP)
        for _ in range(3):
            content[chance.randrange(len(content))] ^= 1 << chance.randrange(7)
        (tmp_path / "host.xplane.pb").write_bytes(content)
        try:
            report = obsdk.load(tmp_path).analyze()
        except obsdk.InputError as error:
            assert "host.xplane.pb" in str(error)
        else:
            assert report.applications[0].time_went


def test_a_devices_kernels_come_before_the_hosts_work(tmp_path):
    """No GPU is at hand, so one kernel is added to a recording, with the names that TensorFlow gives a GPU's."""
    space = MESSAGES["Space"].FromString(SERIAL_MAP)
    kernel = MESSAGES["Events"](name=[1], offset_ps=[10**10], duration_ps=[10**11]).SerializeToString()
    kernel += MESSAGES["Event"](stats=[{"name": 1, "text_id": 2}]).SerializeToString()
    space.planes.add(
        name="/device:GPU:0",
        lines=[{"name": name, "events": [kernel]} for name in ("Stream #7(Compute)", "TensorFlow Name Scope")],
        event_names=[{"id": 1, "value": {"name": "volta_sgemm"}}],
        stat_names=[{"id": 1, "value": {"name": "tf_op"}}, {"id": 2, "value": {"name": "dense:MatMul"}}],
    )
    (tmp_path / "host.xplane.pb").write_bytes(space.SerializeToString())
    operators = obsdk.load(tmp_path).applications[0].analyze().operators
    assert {one.label: one.seconds for one in operators}["dense:MatMul on the device"] == 0.1


def test_columns_keep_messages_apart_when_fields_are_left_out():
    stats = [{"name": 1, "int": -1}, {}, {"uint": 5}, {"name": 2, "text": "a"}]
    name, unsigned, signed, _ = columns("Stats", [MESSAGES["Stat"](**stat).SerializeToString() for stat in stats])
    assert (name.tolist(), unsigned.tolist(), signed.tolist()) == ([1, 0, 0, 2], [0, 0, 5, 0], [-1, 0, 0, 0])
