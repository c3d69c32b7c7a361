"""Input past each stated limit, at its default, is refused by the real command under a cap on memory and CPU time."""

import gzip
import json
import resource
import struct
import tarfile

import pytest

import support
from support import perf_data
from support.framings import FRAMINGS, zipped
from support.logs import demo_lines

pytestmark = pytest.mark.live
MIB = 1 << 20
zstd = FRAMINGS["zstd"]
LINE, EXPANSION = "--max-line-bytes", "--max-expansion"
OPENINGS = {
    "spark": demo_lines()[0],
    "flink": b'{"archive":[{"path":"/jobs/overview","json":"',
    "hadoop": b"Avro-Json\n{}\n",
    "capture": b'{"obsdk":"0123456789ab","n":0,"type":"header","version":1,"wall":1,"mono":1}\n',
    "text": b"24/03/31 02:30:00 INFO Executor: Running task 0.0 in stage 1.0 (TID 2)\n",
    "activities": b'{"activity":"processing","worker":"a","start_ns":1,"end_ns":2}\n',
    "folded": b"a;b 1\n" * 9,
    "jfr": b"FLR\0\0\2\0\1" + struct.pack(">q", 2**40) + b"\1" * 52,
    "perf": perf_data.header(),
}


def cap(mebibytes=1536):
    resource.setrlimit(resource.RLIMIT_DATA, (mebibytes * MIB, mebibytes * MIB))
    resource.setrlimit(resource.RLIMIT_CPU, (60, 60))


def refusal(tmp_path, content, *command):
    (tmp_path / "input").write_bytes(content)
    arguments = command or ("analyze", tmp_path / "input")
    # Each thread's stack and buffers count against the cap, and a large host would have hundreds.
    return support.cli(*arguments, expect=2, preexec_fn=cap, env={"OPENBLAS_NUM_THREADS": "1"}).stderr


def some_in_ci(names, always):
    return [name if name in always else pytest.param(name, marks=pytest.mark.extended) for name in names]


@pytest.mark.parametrize("kind", some_in_ci([kind for kind in OPENINGS if kind not in ("jfr", "perf")], ["spark"]))
def test_a_line_of_over_512_mib(kind, tmp_path):
    assert LINE in refusal(tmp_path, zstd(OPENINGS[kind]) + zstd(b"x" * MIB) * 513)


@pytest.mark.parametrize("kind", some_in_ci(OPENINGS, ["capture", "jfr"]))
def test_gigabytes_in_a_few_megabytes(kind, tmp_path):
    filling = zstd((OPENINGS[kind] * MIB)[: 64 * MIB] if len(OPENINGS[kind]) < 200 else bytes(64 * MIB))
    assert EXPANSION in refusal(tmp_path, zstd(OPENINGS[kind]) + filling * 500)


@pytest.mark.parametrize("inner", [gzip.compress(b""), FRAMINGS["lz4"](b"")], ids=["gzip", "lz4"])
def test_gigabytes_of_empty_frames_under_another_layer(inner, tmp_path):
    assert EXPANSION in refusal(tmp_path, zstd(inner * MIB) * 500)


def test_an_archive_that_declares_too_much(tmp_path):
    hole = tarfile.TarInfo("log")
    hole.pax_headers = {"GNU.sparse.size": str(2**40), "GNU.sparse.map": "0,0"}
    assert EXPANSION in refusal(tmp_path, hole.tobuf(tarfile.PAX_FORMAT) + bytes(1024))


def test_archives_nested_four_deep(tmp_path):
    assert "--max-archive-depth" in refusal(tmp_path, zipped(a=zipped(b=zipped(c=zipped(d=OPENINGS["spark"])))))


def test_perf_records_that_unpack_too_far(tmp_path):
    packed = zstd(bytes(64 * MIB))
    assert "without -z" in refusal(tmp_path, perf_data.header() + perf_data.record(81, packed))


def test_a_followed_line_of_over_512_mib(tmp_path):
    content = zstd(OPENINGS["activities"]) + zstd(b"x" * MIB) * 513
    assert "has a line of over" in refusal(tmp_path, content, "watch", "--once", tmp_path / "input")


def test_a_piped_line_of_over_16_mib(tmp_path):
    (tmp_path / "input").write_bytes(OPENINGS["activities"] + b"x" * 40 * MIB)
    with (tmp_path / "input").open("rb") as piped:
        done = support.cli("watch", "-", expect=2, stdin=piped, preexec_fn=cap, env={"OPENBLAS_NUM_THREADS": "1"})
    assert "has a line of over" in done.stderr


@pytest.mark.extended
def test_a_window_of_over_four_million_records(tmp_path):
    line = '{{"activity":"processing","worker":"w{}","start_ns":{},"end_ns":{}}}\n'
    with (tmp_path / "input").open("w") as log:
        log.writelines(line.format(n % 10, n // 10, n // 10 + 1) for n in range(9_000_000))
    watch = ["watch", tmp_path / "input", "--once", "--window", "1h", "--json"]
    windows = support.cli(*watch, preexec_fn=lambda: cap(2560), env={"OPENBLAS_NUM_THREADS": "1"}).stdout.splitlines()
    assert "overflow" in {gap["code"] for window in map(json.loads, windows) for gap in window["gaps"]}


def test_a_layout_that_would_take_for_ever_to_match(tmp_path):
    layout = ["--layout", "%t " * 7 + "%d %m"]
    assert "free-text" in refusal(tmp_path, b"a " * 999, "analyze", tmp_path / "input", *layout)
