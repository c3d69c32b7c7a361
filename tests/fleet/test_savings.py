"""Core-hours under dynamic allocation, against figures worked out by hand."""

import io

import pytest

import obsdk
from obsdk_fleet._savings import saving_core_hours
from support import ROOT

S = 10**9


class Elastic:
    """One core for all 1000 s, and 99 more for the first 100. Stage 1 lasts 600 s, the last 500 of them in one task."""

    @obsdk.hookimpl(tryfirst=True)
    def obsdk_read(self, loader):
        loader.claim(lambda source: True)
        app = loader.application("made-up", "1")
        app.start_ns, app.end_ns, app.ended = 0, 1000 * S, True
        app.add("span", id="stage", kind="stage", key="1", start_ns=0, end_ns=600 * S)
        for id, cores, end, task_end in (("kept", 1, 1000, 600), ("released", 99, 100, 40)):
            app.add("process", id=id, cores=cores, slots=1, start_ns=0, end_ns=end * S)
            app.add("span", id=id, kind="task", parent_id="stage", process_id=id, start_ns=0, end_ns=task_end * S)
        app.add("critical_path", start_ns=600 * S, end_ns=1000 * S, category="driver")


@pytest.mark.parametrize(
    ("facts", "core_seconds"),
    [
        ({"kind": "driver_gap", "saving_s": 400}, 400),
        ({"kind": "straggler", "stage_id": "1", "saving_s": 510}, 500 + 10 * 100),
        ({"kind": "skew", "stage_id": "1", "saving_s": 590}, 60 * 99),  # Only the cores that idled until released.
        ({"kind": "idle_cores", "details": {"saving_core_hours": 9, "suggested_cores": 50}}, 50 * 100),
    ],
)
def test_released_cores_are_not_saved_again(facts, core_seconds):
    (app,) = obsdk.load(io.BytesIO(b"x"), plugins=[Elastic()]).applications
    assert saving_core_hours(
        app, obsdk.Finding.model_construct(**dict.fromkeys(obsdk.Finding.model_fields) | {"details": {}} | facts), 10.9
    ) == pytest.approx(core_seconds / 3600)


@pytest.mark.slow
def test_shorter_micro_batches_save_no_core_hours():
    (app,) = obsdk.load(ROOT / "tests/online/moving-stream.zstd").applications
    (warm_up,) = app.findings
    assert warm_up.saving_s > 1 and saving_core_hours(app, warm_up, 2) is None
