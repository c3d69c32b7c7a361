"""A seventh engine on the public API alone. The right values are worked out from its six tasks."""

import runpy
from types import ModuleType

import pytest

import obsdk
import obsdk_diagnose
from support import ROOT

TOY = ROOT / "examples" / "toy-engine"


@pytest.fixture(scope="module")
def plugin():
    module = ModuleType("toy")
    vars(module).update(runpy.run_path(TOY / "toy.py"))
    return module


@pytest.fixture(scope="module")
def trace(plugin):
    return obsdk.load(TOY / "nightly.jsonl", plugins=[plugin])


def test_it_gets_the_shared_findings_and_its_own_priced_and_in_its_words(trace):
    skew, locks = trace.analyze().applications[0].findings
    # Reading took 14 s, and is 20 s of work for two workers. Both writers waited 3 s, side by side.
    assert [(f.kind, f.saving_s) for f in (skew, locks)] == [("skew", 4), ("lock_wait", 3)]
    assert (skew.fixes[0].settings, skew.no_help) == ({"toy.max_rows": "2000"}, "more workers: one task sets the floor")
    assert locks.details == {"tasks": 2, "waited_s": 6}


def test_its_fixes_apply_together(trace):
    assert obsdk_diagnose.what_if(trace, fixes=[1, 2]).predicted_s == 10 + 2


@pytest.mark.parametrize(("run", "gaps"), [("nightly", ["source_part_read"]), ("weekly", [])])
def test_half_of_a_refused_file_never_passes_for_a_whole_run(plugin, tmp_path, run, gaps):
    whole = (TOY / "nightly.jsonl").read_text()
    (tmp_path / "a").write_text(whole)
    (tmp_path / "b").write_text(whole.replace("nightly", run) + "x" * 2_000_000 + "\n")
    options = {"plugins": [plugin], "limits": obsdk.Limits(max_line_bytes=1_000_000)}
    trace = obsdk.load(tmp_path, **options)
    assert [(app.id, [gap.code for gap in app.gaps]) for app in trace.applications] == [("nightly", gaps)]
    assert ["--max-line-bytes" in warning for warning in trace.warnings] == [True]
    with pytest.raises(obsdk.InputError, match="--max-line-bytes"):
        obsdk.load(tmp_path / "b", **options)


def test_it_is_short_and_uses_only_public_names():
    code = (TOY / "toy.py").read_text()
    assert len(code.splitlines()) < 150
    assert "obsdk._" not in code
