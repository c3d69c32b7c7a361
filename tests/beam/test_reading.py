"""Recorded captures of the example's pipelines, and names."""

import contextlib
import gzip
import io
import random
import re
import sys
from pathlib import Path

import pytest

import obsdk
import support
from obsdk_beam.read import names

RECORDED = Path(__file__).with_name("recorded")


def recording(name):
    return gzip.decompress((RECORDED / f"{name}.jsonl.gz").read_bytes())


def report_of(content):
    (report,) = obsdk.load(io.BytesIO(content)).analyze().applications
    return report


@pytest.mark.parametrize(("name", "kinds"), [("python", ["slow_transform", "fusion"]), ("java", ["slow_transform"])])
def test_the_slow_transform_is_found(name, kinds):
    findings = [finding for finding in report_of(recording(name)).findings if "transform" in finding.details]
    assert [(finding.kind, finding.details["transform"]) for finding in findings] == [(kind, "Slow") for kind in kinds]


def test_a_killed_pipeline_has_an_open_bundle_and_no_verdict_on_transforms():
    whole = recording("python")
    report = report_of(whole[: whole.index(b"beam.bundle_end")])
    assert (report.ended, report.counts.task_attempts) == (False, 0)
    assert "no_end" in {gap.code for gap in report.gaps}
    assert "slow transforms" not in report.checked


def test_a_pipeline_killed_in_its_slow_bundle_has_no_verdict_on_transforms():
    lines = recording("python").splitlines(True)
    slow = re.compile(rb'beam.bundle_end.*"ms":\{[^}]*:\d{4}')
    report = report_of(b"".join(line for line in lines if not slow.search(line) and b"pipeline_end" not in line))
    assert report.counts.task_attempts > 0
    assert not {"slow transforms", "fusion"} & {*report.checked}
    assert "slow_transform" not in {finding.kind for finding in report.findings}


@pytest.mark.parametrize(("name", "own", "other"), [("python", "BatchElements", "@"), ("java", "@Setup", "BatchEl")])
def test_advice_names_what_the_users_sdk_has(name, own, other):
    (advice,) = [finding.advice for finding in report_of(recording(name)).findings if finding.kind == "slow_transform"]
    assert own in advice and other not in advice


def test_a_secret_in_a_transforms_name_is_in_no_span():
    trace = obsdk.load(io.BytesIO(recording("python").replace(b'"Parse"', b'"Parse password=hunter2"')))
    spans = str(trace.query("select * from span"))
    assert "Parse password" in spans and "hunter2" not in spans


@pytest.mark.slow
@pytest.mark.parametrize("name", ["python", "java"])
def test_damaged_events_give_only_gaps_or_an_input_error(name):
    chance = random.Random(5)
    for _ in range(4):
        lines = recording(name).splitlines()
        for index, line in enumerate(lines):
            values = list(re.finditer(rb'(?<=[:,\[])(\d+|"[^"]*")(?=[,}\]])', line.partition(b'"data"')[2]))
            if values and chance.random() < 0.3:
                value, offset = chance.choice(values), line.index(b'"data"') + len(b'"data"')
                new = chance.choice([b"null", b"-1", b'""', b"[]", b"9" * 18, b"0"])
                lines[index] = line[: offset + value.start()] + new + line[offset + value.end() :]
        with contextlib.suppress(obsdk.InputError):
            assert report_of(b"\n".join(lines) + b"\n").framework == "beam"


@pytest.mark.parametrize(
    ("host", "user"),
    [
        ("Parse/ParMultiDo(Parse) -> Slow/ParMultiDo(LookUp) -> ToBinaryKeyedWorkItem", "Parse -> Slow"),
        ("Source: Impulse -> [3]{Read, Map(<lambda at a/b.py:1>), Slow}", "Read -> Map(<lambda at a/b.py:1>) -> Slow"),
        ("CHAIN MapPartition (MapPartition at [2]{a, b}) -> FlatMap (FlatMap at ExtractOutput[0])", "a -> b"),
        ("A/ParMultiDo(X) -> (B/ParMultiDo(Y) -> C/ParMultiDo(Z), D/ParMultiDo(W))", "A -> B -> C -> D"),
        ("CHAIN FlatMap (FlatMap at A/ParMultiDo(X)) -> GroupCombine (GroupCombine at GroupCombine: B/Sum)", "A -> B"),
        ("Source: Numbers -> Parse", None),
    ],
)
def test_stages_are_named_after_the_users_transforms(host, user):
    assert names.of_host(host) == user


def test_spark_stages_are_named_without_sparks_own_rdds():
    rdds = "ParallelCollectionRDD, Files/Impulse.out, MapPartitionsRDD, Slow/ParMultiDo(LookUpPrice).output"
    assert names.of_rdds(rdds) == "Files -> Slow"
    assert names.of_rdds("ShuffledRDD, MapPartitionsRDD") is None


def test_run_keeps_the_users_own_sitecustomize(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("print('mine')")
    command = [sys.executable, "-c", "import sys; print('obsdk_beam_recorder' in sys.modules)"]
    options = {"env": {"PYTHONPATH": str(tmp_path)}}
    done = support.cli("run", "-o", tmp_path / "capture", "--framework", "beam", "--", *command, **options)
    # Once in obsdk's own process, and once in the job's.
    assert done.stdout.split() == ["mine", "mine", "True"]


@pytest.mark.slow
def test_a_run_within_a_run_keeps_it_too(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("print('mine')")
    inner = [sys.executable, "-m", "obsdk", "run", "-o", tmp_path / "inner", "--framework", "beam", "--"]
    command = ["run", "-o", tmp_path / "outer", "--framework", "beam", "--", *inner, sys.executable, "-c", "pass"]
    done = support.cli(*command, env={"PYTHONPATH": str(tmp_path)})
    assert done.stdout.split() == ["mine"] * 3


@pytest.mark.parametrize(
    ("name", "rdds", "renamed"),
    [
        ("foreach at BoundedDataset.java:127", "MapPartitionsRDD, Slow/ParMultiDo(LookUp).output", "Slow"),
        ("count at Orders.java:12", "MapPartitionsRDD", "count at Orders.java:12"),
    ],
)
def test_a_spark_stage_is_known_for_beams_by_its_rdds(name, rdds, renamed):
    class OneStage:
        @obsdk.hookimpl
        def obsdk_read(self, loader):
            loader.claim(bool)
            stage = {"id": "stage:0", "kind": "stage", "start_ns": 1, "end_ns": 2}
            app = loader.application("spark", "a")
            app.add("span", name=name, attributes={"spark.stage.rdds": rdds}, **stage)
            app.add("span", **stage | {"id": "task:0", "kind": "task"}, parent_id="stage:0", name=f"{name} (1/1)")

    trace = obsdk.load(io.BytesIO(b"\0"), plugins=[OneStage()])
    trace.analyze()
    assert trace.query("select name from span where kind = 'stage'") == [{"name": renamed}]
    assert trace.query("select name from span where kind = 'task'") == [{"name": f"{renamed} (1/1)"}]
