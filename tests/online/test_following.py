"""Files that grow, rotate and are compressed, and watches that are restarted."""

import gzip
import lzma
import shutil
import struct
from contextlib import ExitStack, contextmanager
from itertools import islice
from pathlib import Path
from random import Random

import cramjam
import pytest

import obsdk
from obsdk._ingest.follow import follower
from obsdk._ingest.follow.files import Files
from obsdk._ingest.sources import codecs
from obsdk_online import _feed, _progress, watch
from support import activities
from support.activities import record, rounds
from support.fleet import run_log

SPARK = Path(__file__).with_name("moving-stream.zstd")
PARTS = [b"one\ntw", b"o\n", b"three\nfour\n"]


def lz4(part):
    return struct.pack("<8sBIII", b"LZ4Block", 0x10, len(part), len(part), 0) + part


def snappy(part):
    return struct.pack(">I", len(block := bytes(cramjam.snappy.compress_raw(part)))) + block


PACKED = {
    "plain": b"\xef\xbb\xbf" + b"".join(PARTS),
    "zstd": b"".join(bytes(cramjam.zstd.compress(part)) for part in PARTS),
    "gzip": b"".join(map(gzip.compress, PARTS)),
    "xz": b"".join(map(lzma.compress, PARTS)),
    "utf-16": b"".join(PARTS).decode().encode("utf-16"),
    "lz4": b"".join(map(lz4, PARTS)),
    "snappy": b"\x82SNAPPY\0\0\0\0\1\0\0\0\1" + b"".join(map(snappy, PARTS)),
    "lzf": b"".join(b"ZV\0" + struct.pack(">H", len(part)) + part for part in PARTS),
}


@contextmanager
def following(path, finished=False):
    with ExitStack() as resources:
        yield Files(path, resources, finished=finished).list()[0]


def drain(file):
    return b"".join(iter(file.block, b"")).splitlines()


def append(path, data):
    with path.open("ab") as file:
        file.write(data)


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(codecs, "CHUNK", 2000)
    monkeypatch.setattr(_progress, "_SAVE_EVERY_S", 0)


@pytest.mark.parametrize("codec", PACKED)
def test_lines_arrive_whole_however_the_writer_cuts_them(codec, tmp_path):
    (path := tmp_path / "log").touch()
    with following(path) as source:
        lines = []
        for byte in PACKED[codec]:
            append(path, bytes([byte]))
            lines += drain(source)
        assert (lines, source.take_gaps()) == ([b"one", b"two", b"three", b"four"], [])


def test_a_damaged_frame_costs_only_itself(tmp_path):
    frames = [bytes(cramjam.zstd.compress(b"line %d\n" % n * 50)) for n in range(3)]
    (path := tmp_path / "log").write_bytes(frames[0] + frames[1][:4] + b"\xff" * 20 + frames[2])
    with following(path, finished=True) as source:
        assert set(filter(None, drain(source))) == {b"line 0", b"line 2"}
        assert [code for code, _, _ in source.take_gaps()] == ["damaged_frame"]


def test_a_file_is_followed_through_rotation_and_truncation(tmp_path):
    (path := tmp_path / "log").write_bytes(b"the first line\n")
    with following(path) as source:
        assert drain(source) == [b"the first line"]
        append(path, b"second\n")
        path.rename(tmp_path / "log.1")
        assert drain(source) == [b"second"]
        path.write_bytes(b"the third line\n")
        assert drain(source) == [b"the third line"]
        path.write_bytes(b"fourth, after a truncation\n")
        assert drain(source) == [b"fourth, after a truncation"]


def test_a_renamed_file_keeps_its_place_and_parts_are_in_order(tmp_path):
    for name in ("part_10", "part_9.inprogress"):
        (tmp_path / name).write_bytes(b"first of " + name.encode() + b"\n")
    files = Files(tmp_path, ExitStack(), finished=False)
    assert [drain(file) for file in files.list()] == [[b"first of part_9.inprogress"], [b"first of part_10"]]
    append((tmp_path / "part_9.inprogress").rename(tmp_path / "part_9"), b"more\n")
    assert [drain(file) for file in files.list()] == [[b"more"], []]


@pytest.mark.parametrize("attempt", ['"App Attempt ID":"{}",', ""], ids=["two attempts", "one id twice"])
def test_an_archive_gives_the_windows_of_every_run_as_its_directory_does(attempt, tmp_path):
    (logs := tmp_path / "logs").mkdir()
    for day in (1, 2):
        identity = f'{attempt.format(day)}"App ID":"a"'
        (logs / str(day)).write_text(run_log(day).replace(f'"App ID":"run-{day}"', identity))
    followed, loaded = (
        [(window.application, window.start_ns) for window in watch(source, "1h", once=True) if window.records]
        for source in (logs, shutil.make_archive(logs, "zip", logs))
    )
    assert loaded == followed and len(loaded) == 2


def test_logs_that_lie_too_deep_to_be_followed_are_reported(tmp_path):
    (tmp_path / "team" / "day").mkdir(parents=True)
    for folder in (tmp_path, tmp_path / "team" / "day"):
        activities.write(folder / "log", rounds(1))
    losses = []
    assert list(watch(tmp_path, 1000, once=True, on_loss=losses.append))
    assert [loss.message.partition(",")[0] for loss in losses] == [f"{tmp_path}/team/day is skipped"]


def test_a_growing_activity_log(tmp_path):
    text = activities.text(rounds(3)).encode()
    (path := tmp_path / "log").write_bytes(text[: len(text) // 2])
    windows = watch(path, 1000, lateness=0, patience="1h")
    first = next(windows)
    append(path, text[len(text) // 2 :])
    assert [first, *islice(windows, 2)] == list(watch(path, 1000, once=True))


def test_a_finished_log_may_be_in_any_order(tmp_path, small_blocks):
    records = list(rounds(30, slow=lambda round: f"w{round % 3}", length=700))
    expected = activities.windows_of(records, 2000)
    for order in (lambda each: each["worker"], lambda _, random=Random(1): random.random()):  # noqa: B008
        found = list(watch(activities.write(tmp_path / "log", sorted(records, key=order)), 2000, once=True))
        assert [(w.start_ns, w.gaps, w.violations) for w in found] == [(w.start_ns, [], w.violations) for w in expected]
        assert [w.by_worker for w in found] == [pytest.approx(w.by_worker) for w in expected]


@pytest.mark.parametrize("slide", [None, 500])
def test_a_restart_loses_no_window_and_repeats_keep_their_ids(slide, tmp_path, small_blocks):
    records = [*rounds(40, slow=lambda round: f"w{round % 3}", length=700), record("io", "long", 3000, 9000)]
    path = activities.write(tmp_path / "log", sorted(records, key=lambda each: each["end_ns"]))
    options = {"window": 2000, "slide": slide, "once": True}
    expected = {window.id: window for window in watch(path, **options)}
    seen, firsts = set(), []
    while len(seen) < len(expected):
        windows = list(islice(watch(path, state=tmp_path / "state", **options), 24 if slide else 7))
        assert windows[0].start_ns not in firsts
        firsts.append(windows[0].start_ns)
        for window in windows:
            assert (window.by_worker, window.gaps) == (pytest.approx(expected[window.id].by_worker), [])
            seen.add(window.id)
    assert len(firsts) > 1


def test_a_restart_on_a_spark_log_passes_over_what_was_given(tmp_path, small_blocks):
    expected = [window.id for window in watch(SPARK, "micro-batch", once=True)]
    first = list(islice(watch(SPARK, "micro-batch", once=True, state=tmp_path / "state"), 4))
    rest = [window.id for window in watch(SPARK, "micro-batch", once=True, state=tmp_path / "state")]
    assert first[3].id == expected[3]
    assert rest == expected[3:]


@pytest.mark.parametrize(
    "content", ["", "my notes", '{"obsdk_watch": 2, "windows": ""}', '{"obsdk_watch": 1, "windows": "x"}']
)
def test_a_file_that_is_not_this_watchs_state_is_left_alone(content, tmp_path):
    (state := tmp_path / "state").write_text(content)
    with pytest.raises(obsdk.InputError, match="name a new file"):
        list(watch(activities.write(tmp_path / "log", rounds(1)), 1000, once=True, state=state))
    assert state.read_text() == content


def test_a_directory_that_holds_only_hidden_files_is_waited_for(tmp_path, monkeypatch):
    monkeypatch.setattr(follower, "_UNRECOGNISED_S", 0)
    (tmp_path / ".obsdk").mkdir()
    (tmp_path / ".obsdk" / "settings").write_text("written before the job starts\n")
    with _feed.open_updates(tmp_path, once=False, resume=None, plugins=()) as updates:
        assert [update.caught_up for update in islice(updates, 2)] == [True, True]
