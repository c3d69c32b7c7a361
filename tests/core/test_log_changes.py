"""A listing that is kept up to date, against a fresh one."""

import os
import random
import shutil

import pytest

import obsdk
from obsdk._ingest import changes

NAMES = [
    "a",
    "a.inprogress",
    "b",
    "events_1_x",
    "events_2_x",
    "events_10_x",
    "events_1_y",
    "out.log",
    "metadata",
    ".a.crc",
]


def apply(known, found):
    for name, files in found:
        assert known.get(name, []) != files
        known[name] = files
    return {name: files for name, files in known.items() if files}


@pytest.mark.slow
@pytest.mark.parametrize("scheme", ["", "local://"])
def test_after_any_changes_it_agrees_with_a_fresh_listing(scheme, tmp_path):
    chance, known, root = random.Random(1), {}, f"{scheme}{tmp_path}"
    (tmp_path / "kept").touch()
    listing = obsdk.LogChanges(root)
    for _ in range(60):
        folder = tmp_path.joinpath(*chance.choice([(), ("p",), ("p", "q"), ("r",)]))
        folder.mkdir(parents=True, exist_ok=True)
        if (dice := chance.random()) < 0.7:
            with (folder / chance.choice(NAMES)).open("a") as file:
                file.write("x")
        elif dice < 0.9 or folder == tmp_path:
            (folder / chance.choice(NAMES)).unlink(missing_ok=True)
        else:
            shutil.rmtree(folder)
        growing = [file.location for files in known.values() for file in files]
        known = apply(known, listing.glance(growing) if known and dice % 0.1 < 0.08 else listing.sweep())
        assert known == dict(obsdk.list_logs(root))


def test_a_glance_looks_only_at_new_files_and_a_sweep_finds_the_rest(tmp_path, monkeypatch):
    monkeypatch.setattr(changes, "_SMALL_FOLDER", 2)
    (tmp_path / "output").mkdir()
    (tmp_path / "circle").symlink_to(tmp_path)
    for name in ("old", "growing", "output/table"):
        (tmp_path / name).touch()
    listing = obsdk.LogChanges(tmp_path, skip=str(tmp_path / "output"))

    def names(found):
        return sorted(os.path.basename(name) for name, _ in found)

    assert names(listing.sweep()) == ["growing", "old"]
    for name in ("old", "growing", "new"):
        (tmp_path / name).write_text("x")
    assert names(listing.glance([str(tmp_path / "growing")])) == ["growing", "new"]
    assert names(listing.sweep()) == ["old"]
