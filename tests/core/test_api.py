"""The public API against the last release, and the JSON against its schema."""

import json
import re

import griffe
import jsonschema
import pytest

import obsdk
import reference_docs
from support import ROOT, manual
from support.logs import DEMO


def is_real(breakage):
    """A private base class, or the way that a constant is written, is no part of the API."""
    if breakage.kind is griffe.BreakageKind.CLASS_REMOVED_BASE:
        return not all(str(base).startswith("_") for base in breakage.old_value)
    return breakage.kind is not griffe.BreakageKind.ATTRIBUTE_CHANGED_VALUE


@pytest.mark.slow
def test_each_public_name_that_broke_has_an_upgrade_step(tmp_path):
    old, new = reference_docs.load("obsdk", manual.released(tmp_path, "obsdk")), reference_docs.load("obsdk")
    old.exports = [name for name, member in old.members.items() if member.is_alias and name[0] != "_"]
    old.exports = [name for name in old.exports if old[name].target_path.startswith("obsdk.")]
    new.exports = obsdk.__all__
    assert len(old.exports) == 59
    broken = {
        breakage.obj.name if breakage.obj.name != "__init__" else breakage.obj.parent.name
        for breakage in griffe.find_breaking_changes(old, new)
        if is_real(breakage)
    }
    assert "LiveSource" in broken
    changelog = (ROOT / "CHANGELOG.md").read_text().partition("\n## Upgrading")[2]
    assert sorted(name for name in broken if not re.search(rf"[`.]{name}\b", changelog)) == []


@pytest.mark.slow
@pytest.mark.parametrize(
    "source",
    [
        DEMO,
        ROOT / "tests/flink/recorded/backpressure.json.gz",
        ROOT / "tests/hadoop/recordings/spill/history",
        ROOT / "tests/kafka/recordings/planted-4/clients.log.gz",
    ],
    ids=lambda path: path.name,
)
def test_a_report_fits_the_schema_and_a_finding_without_its_evidence_does_not(source):
    validator = jsonschema.Draft202012Validator(json.loads((ROOT / "docs" / "analyze.schema.json").read_text()))
    report = json.loads(obsdk.load(source).analyze().to_json())
    validator.validate(report)
    report["applications"][0]["findings"][0]["details"] = {}
    assert not validator.is_valid(report)
