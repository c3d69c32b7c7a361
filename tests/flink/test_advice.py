"""Findings and their fixes, on recorded archives."""

import json
import re

import pytest

from support.flink_archives import archive, edited, recording, report_of, responses


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("backpressure", [("backpressure", "Step")]),
        ("skew", [("skew", "Step"), ("backpressure", "Step")]),
        ("snapshot", [("checkpoint", "Step")]),
        ("expire", [("checkpoint", "Step")]),
        ("restart", [("restart", "Step")]),
        ("healthy", []),
    ],
)
@pytest.mark.slow
def test_each_planted_cause_is_found_and_nothing_else(name, expected):
    report = report_of(recording(name))
    assert ([(finding.kind, finding.stage_name) for finding in report.findings], report.gaps) == (expected, [])


def test_a_subtask_that_never_answers_is_blamed_for_an_expired_checkpoint():
    paths = responses("expire")
    for path, body in paths.items():
        if "/checkpoints/details/" in path and "/subtasks/" in path:
            details = json.loads(body)
            stalled = [s["index"] for s in details["subtasks"] if s.get("checkpoint", {}).get("sync", 0) > 3000]
            for index in stalled:
                details["subtasks"][index] = {"index": index, "status": "pending_or_failed"}
            paths[path] = json.dumps(details)
    (finding,) = [finding for finding in report_of(archive(paths)).findings if finding.kind == "checkpoint"]
    assert "subtask 2/2 of Step did not answer in time" in finding.evidence


def checkpoint_advice(phase, *edits):
    """The slow snapshots' time, moved to another phase."""
    paths = responses("snapshot")
    for path, body in paths.items():
        for old, new in edits:
            body = body.replace(old, new)
        details = json.loads(body)
        if "/checkpoints/details/" in path and "/subtasks/" in path:
            for subtask in details["subtasks"]:
                if (times := subtask.get("checkpoint")) and times["sync"] > 2000:
                    (times if phase == "async" else subtask)[phase], times["sync"] = times["sync"], 0
        paths[path] = json.dumps(details)
    (finding,) = [finding for finding in report_of(archive(paths)).findings if finding.kind == "checkpoint"]
    assert finding.details["phase"] == phase
    return finding.advice


@pytest.mark.parametrize(
    "obstacle",
    [
        ('"max_concurrent":1', '"max_concurrent":2'),
        ("exactly_once", "at_least_once"),
        ("REBALANCE", "CUSTOM"),
        ("REBALANCE", "RESCALE"),
        None,
    ],
)
@pytest.mark.slow
def test_unaligned_checkpoints_are_advised_only_where_flink_takes_them(obstacle):
    assert ("unaligned" in checkpoint_advice("start_delay", *filter(None, [obstacle]))) == (obstacle is None)


def test_incremental_checkpoints_are_advised_by_backend_and_version():
    rocks = ("HashMapStateBackend", "EmbeddedRocksDBStateBackend")
    assert "incremental" not in checkpoint_advice("async")
    assert "execution.checkpointing.incremental" in checkpoint_advice("async", rocks)
    assert "state.backend.incremental" in checkpoint_advice("async", rocks, ("dist-2.3.0", "dist-1.18.1"))


@pytest.mark.parametrize(("most", "advised"), [(2, None), (3, 3)])
def test_no_parallelism_above_the_maximum_is_advised(most, advised):
    (finding,) = report_of(edited("backpressure", '"maxParallelism":128', f'"maxParallelism":{most}')).findings
    assert finding.details["limit"] == "partitions"
    assert (finding.details["needed"], "raise its parallelism" in finding.advice) == (advised, bool(advised))


def test_a_beam_stream_is_told_its_own_option():
    (finding,) = report_of(edited("backpressure", '"Step"', '"Slow/ParMultiDo(Slow)"')).findings
    assert finding.stage_name == "Slow" and f"--parallelism={finding.details['needed']}" in finding.advice


def test_fixes_carry_their_settings_and_parallelism():
    (finding,) = report_of(edited("backpressure", '"maxParallelism":128', '"maxParallelism":3')).findings
    assert [(fix.parallelism, fix.changes_code) for fix in finding.fixes[:2]] == [({"Step": 3}, False), ({}, True)]
    (config,) = [json.loads(body) for path, body in responses("expire").items() if path.endswith("checkpoints/config")]
    (finding,) = report_of(recording("expire")).findings
    assert finding.fixes[-1].settings == {"execution.checkpointing.timeout": f"{2 * config['timeout'] // 1000}s"}


def with_state(sizes):
    """The healthy job with a checkpoint every 10 s, in which each subtask of Step has so many MiB."""
    paths = responses("healthy")
    listing = next(path for path in paths if path.endswith("/checkpoints"))
    (job,) = [json.loads(body) for path, body in paths.items() if re.fullmatch(r"/jobs/\w{32}", path)]
    history = []
    for number, size in enumerate(sizes, 1):
        times = {"trigger_timestamp": job["start-time"] + number * 10_000, "end_to_end_duration": 10 * size}
        history.append({"id": number, "status": "COMPLETED", **times})
        for vertex in job["vertices"]:
            own = size if vertex["name"] == "Step" else 0
            part = {
                "state_size": own << 20,
                "end_to_end_duration": 10 * own,
                "checkpoint": {"sync": 0, "async": 10 * own},
            }
            subtasks = [{"index": index, **part} for index in range(2)]
            paths[f"{listing}/details/{number}/subtasks/{vertex['id']}"] = json.dumps({"subtasks": subtasks})
    paths[listing] = json.dumps({"counts": {"total": len(history)}, "history": history})
    return archive(paths)


def test_state_that_keeps_growing_has_a_time_until_it_matters():
    (finding,) = report_of(with_state(range(1, 9))).findings
    assert (finding.kind, finding.stage_name) == ("state_growth", "Step")
    # Writing takes 10 ms longer every 10 s, and the timeout is 600 s.
    figures = finding.details["bytes_per_s"], finding.details["times_out_s"]
    assert figures == pytest.approx((2 * 2**20 / 10, 600_000), rel=0.001)


@pytest.mark.parametrize("sizes", [[5] * 8, [1, 2, 3, 1, 2, 3, 4, 5], [1, 4, 6, 7, 8, 8, 8, 8]])
def test_state_that_is_level_cleared_or_levelling_off_is_fine(sizes):
    report = report_of(with_state(sizes))
    assert (report.findings, "growing state" in report.checked) == ([], True)
