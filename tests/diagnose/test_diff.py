"""Two runs compared."""

import io
import json
import re

import pytest

import obsdk
import obsdk_diagnose
from support import batch, cli
from support.logs import DEMO, demo_lines
from support.planted import RECORDINGS


def compare(old, new):
    comparison = obsdk_diagnose.diff(obsdk.load(old), obsdk.load(new))
    assert sum(part.change_s for part in comparison.parts) == pytest.approx(comparison.change_s, abs=0.002)
    return comparison


@pytest.mark.slow
@pytest.mark.parametrize(
    ("run", "stage", "cause"),
    [("01", "5", "skew"), ("03", "3", "spill"), ("05", "3", "tiny_tasks"), ("06", "3", "retries"), ("07", "3", "gc")],
)
def test_the_planted_stage_and_cause_are_named_either_way_round(shared, run, stage, cause):
    slow, fixed = (shared / "spark-planted" / f"run-{run}{suffix}.zstd" for suffix in ("", "-fixed"))
    improved, regressed = compare(slow, fixed).parts[0], compare(fixed, slow).parts[0]
    assert (improved.old_stage_id, improved.cause, improved.change_s < 0) == (stage, cause, True)
    assert (regressed.new_stage_id, regressed.cause, regressed.change_s > 0) == (stage, cause, True)


@pytest.mark.parametrize(("size", "cause"), [(5000, "work"), (9000, "input_size")])
def test_input_is_compared_in_a_unit_that_both_runs_have(size, cause):
    old, new = (batch.load([batch.Stage([length])], slots=1).applications[0] for length in (10, 20))
    old.add("task", span_id="t0.0", input_rows=50, input_bytes=5000)
    new.add("task", span_id="t0.0", input_bytes=size)
    assert obsdk_diagnose.diff(old, new).parts[0].cause == cause


def test_stages_match_when_their_ids_shift():
    shifted = re.sub(
        rb'("(?:Stage ID|Stage IDs|Parent IDs)":\[?)([\d,]*\d)',
        lambda found: found[1] + b",".join(b"%d" % (int(id) + 40) for id in found[2].split(b",")),
        b"".join(demo_lines()),
    )
    stages = [part for part in compare(DEMO, io.BytesIO(shifted)).parts if part.old_stage_id or part.new_stage_id]
    assert [(int(part.new_stage_id) - int(part.old_stage_id), part.change_s) for part in stages] == [(40, 0)] * 3


def test_settings_and_plans_are_shown_beside_the_change():
    assert compare(RECORDINGS / "spill.zstd", RECORDINGS / "spill-control.zstd").settings == {
        "spark.memory.fraction": ("0.03", None)
    }
    assert "+BroadcastHashJoin" in str(compare(RECORDINGS / "join.zstd", RECORDINGS / "join-control.zstd").parts)


@pytest.mark.slow
def test_fail_on_a_regression():
    healthy, stalled = RECORDINGS / "healthy.zstd", RECORDINGS / "driver-gap.zstd"
    done = cli("diff", healthy, stalled, "--json", "--fail-on", "regression", expect=1)
    assert json.loads(done.stdout)["parts"][0]["cause"] == "driver_gap"
    assert "faster" in cli("diff", stalled, healthy, "--fail-on", "regression>1s", "--fail-on", "any").stdout
