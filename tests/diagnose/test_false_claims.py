"""What a verdict must not claim."""

import io
import json

import pytest

import obsdk
import obsdk_diagnose
from obsdk import kinds
from obsdk._findings.steps import Priced, rank
from support.logs import analyze, demo_lines

MS = 1_000_000


def one_stage(lengths_ms, rows=100, unpacking_ms=(), ready_ms=100):
    """A run of one task at a time in its driver's JVM."""

    class Reader:
        @obsdk.hookimpl
        def obsdk_read(self, loader):
            loader.claim(lambda source: True)
            app = loader.application("made-up", "run")
            app.start_ns = 10**18
            start = now = app.start_ns + ready_ms * MS
            app.add("process", id="jvm", role="driver", slots=1, start_ns=now)
            for n, length in enumerate(lengths_ms):
                times = {"start_ns": now, "end_ns": (now := now + length * MS), "status": "succeeded"}
                app.add("span", id=f"t{n}", parent_id="s", kind="task", process_id="jvm", **times)
                unpacked = unpacking_ms[n] if n < len(unpacking_ms) else 2
                row = {"input_rows": rows, "deserialize_ns": unpacked * MS, "run_ns": (length - unpacked) * MS}
                app.add("task", span_id=f"t{n}", partition=n, **row)
            times = {"start_ns": start, "end_ns": now, "status": "succeeded"}
            app.add("span", id="j", kind="job", key="0", **times)
            app.add("span", id="s", parent_id="j", kind="stage", key="0", name="scan", **times)
            app.end_ns, app.ended, app.status = now, True, "succeeded"

    return obsdk.load(io.BytesIO(b"\0"), plugins=[Reader()])


def found(trace):
    return [finding.kind for finding in trace.analyze().applications[0].findings]


def test_a_driver_that_was_slow_to_start_is_cold_though_it_unpacks_quickly():
    lengths = [4000, 2000] + [200] * 10
    assert found(one_stage(lengths, unpacking_ms=[60], ready_ms=2000)) == ["warm_up"]
    assert "warm_up" not in found(one_stage(lengths, unpacking_ms=[60]))


def test_diff_blames_the_input_and_not_the_warm_up_that_came_with_it():
    large, small = one_stage([9000, 5000] + [1000] * 6, 10**7, [900]), one_stage([10] * 8, 2)
    assert "warm_up" in found(large)
    assert obsdk_diagnose.diff(large, small).parts[0].cause == "input_size"


def test_a_bound_leads_a_price_only_if_it_is_far_larger():
    cause = kinds.Startup(before_first_stage_s=0, executor_wait_s=0)
    price, near, far = Priced(cause, 10), Priced(cause, None, 12), Priced(cause, None, 50)
    assert rank([near, price, far]) == [far, price, near]


def test_a_dying_driver_is_no_gap():
    *lines, last = demo_lines()

    def gaps(exit_code):
        end = json.loads(last)
        end |= {"Timestamp": end["Timestamp"] + 60_000, "ExitCode": exit_code}
        report = analyze(io.BytesIO(b"".join(lines) + json.dumps(end).encode() + b"\n"))
        return [finding for finding in report.findings if finding.kind == "driver_gap"]

    assert gaps(0)
    assert not gaps(1)


@pytest.mark.slow
def test_a_librarys_line_is_not_given_as_the_users(shared):
    report = analyze(shared / "spark-public/sync/emr.zip")
    assert {finding.source.file for finding in report.findings if finding.source} == {"textsimilarity.scala"}
    assert {one.source.file for one in report.operators if one.source} == {"textsimilarity.scala"}
    assert report.time_went[0].label == "Library code in IDF"


def test_a_busy_session_is_not_called_idle(shared):
    report = analyze(shared / "spark-public/rapids/db_sim_eventlog")
    assert [finding.summary for finding in report.findings] == ["A pause in an interactive session"]
