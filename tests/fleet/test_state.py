"""What fleet keeps between runs: through an upgrade, a change of plugins and a full disk.

`with-secrets` is an output of the first release, from logs with made-up secrets in their names. Never record it again.
"""

import json
import shutil
import sqlite3
import subprocess
from contextlib import closing

import duckdb
import pytest

import obsdk
import obsdk_fleet
from obsdk_fleet import _output
from support import OBSDK, ROOT
from support.logs import demo_lines

OLD = ROOT / "tests" / "fleet" / "with-secrets"
TABLES = ("applications", "stages", "findings", "errors")


def rows(output, table, columns="*"):
    return duckdb.execute(f"select {columns} from read_parquet(?)", [str(output / f"{table}.parquet")]).fetchall()


def remains(output):
    text = b"".join(file.read_bytes() for file in output.rglob("*") if file.is_file())
    text += repr([rows(output, table) for table in TABLES]).encode()
    return {secret for secret in ("Summer#", "Path7", "Path8", "Flag7", "Error7", "Gone7") if secret.encode() in text}


@pytest.fixture
def logs(tmp_path):
    (tmp_path / "logs").mkdir()
    return tmp_path / "logs"


@pytest.mark.slow
@pytest.mark.parametrize("cut_at", [None, (obsdk, "job_name"), (_output, "write_tables")])
def test_secrets_leave_an_old_output_and_every_row_stays(cut_at, logs, tmp_path, monkeypatch):
    output = shutil.copytree(OLD, tmp_path / "out")
    (output / "index.html").write_text("password=Summer#2024")
    with closing(sqlite3.connect(output / "state.sqlite")) as state:  # Most builds of SQLite leave deleted text behind.
        state.executescript("pragma secure_delete = off; create table t as select repeat from (select "
                            "replace(hex(zeroblob(9000)), '00', 'Gone7') as repeat); drop table t")  # fmt: skip
    assert len(remains(output)) == 6
    if cut_at:
        with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
            patch.setattr(*cut_at, lambda *_: 1 / 0)
            obsdk_fleet.fleet(logs, output)
    with pytest.raises(obsdk.InputError, match="holds no files"):
        obsdk_fleet.fleet(logs, output)
    assert remains(output) == set()
    for table in ("applications", "stages", "findings"):
        old = duckdb.read_parquet(str(OLD / f"{table}.parquet")).columns
        columns = ", ".join(name for name in old if table != "applications" or name not in ("source", "name", "job"))
        assert sorted(rows(output, table, columns)) == sorted(rows(OLD, table, columns))
    assert len(rows(output, "errors")) == len(rows(OLD, "errors")) == 1
    assert sorted(rows(output, "applications", "id, name")) == [
        ("app-0", "plain"),
        ("app-1", "load password=[redacted] then [redacted]"),
        ("app-2", "Project [password#12]"),
        ("app-3", "['--password', [redacted]]"),
    ]


PLUGIN = """
import obsdk
@obsdk.hookimpl
def obsdk_analyses():
    return [obsdk.Analysis(name="mine", run=lambda app: app.add_gap(%r, "seen"))]
"""


@pytest.mark.slow
def test_a_log_is_read_again_when_a_plugins_code_changes_and_a_failure_loses_nothing(logs, tmp_path, monkeypatch):
    (logs / "orders").write_bytes(b"".join(demo_lines()))
    (info := tmp_path / "site" / "mine-1.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text("Name: mine\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[obsdk]\nmine = mine\n")
    monkeypatch.syspath_prepend(info.parent)
    output = tmp_path / "out"
    for code, timeout_s, kept in (("first", 600, "first"), ("second", 600, "second"), ("the third", 0.001, "second")):
        (info.parent / "mine.py").write_text(PLUGIN % code)
        assert obsdk_fleet.fleet(logs, output, workers=1, timeout_s=timeout_s).analysed == 1
        assert rows(output, "applications", "gaps") == [([kept],)]
    assert rows(output, "errors", "kind") == [("timeout",)]


@pytest.mark.live
def test_a_full_disk_keeps_the_state_and_says_so(logs, tmp_path):
    if not shutil.which("unshare") or subprocess.run(["unshare", "-rm", "true"]).returncode:
        pytest.skip("needs user namespaces, to mount a small disk")
    (logs / "orders").write_bytes(b"".join(demo_lines()))
    (tmp_path / "disk").mkdir()
    script = f"""
        mount -t tmpfs -o size=2m small disk && cp -r {OLD} disk/out || exit 9
        for free in 0 40 120 200; do
            head -c ${{free}}k /dev/zero > disk/spare; cat /dev/zero > disk/filler 2> /dev/null; rm disk/spare
            {OBSDK} fleet logs -o disk/out > /dev/null; rm disk/filler
        done
        {OBSDK} fleet logs -o disk/out --json; cp -r disk/out ."""
    done = subprocess.run(["unshare", "-rm", "sh", "-c", script], cwd=tmp_path, capture_output=True, text=True)
    said = [line for line in done.stderr.splitlines() if not line.endswith(" logs")]
    assert len(said) >= 3 and "Keep state.sqlite" in said[0] and all("space" in line for line in said), said
    assert json.loads(done.stdout)["applications"] == 5
    assert remains(tmp_path / "out") == set()
