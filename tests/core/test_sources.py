"""Compression, archives, damage and limits, seen as a reader sees them."""

import gzip
import io
import random
import sys

import pytest

import obsdk
from support.framings import FRAMINGS, tarred, zipped

LINES = [b"line %d %s" % (n, random.Random(n).randbytes(20).hex().encode()) for n in range(3000)]
TEXT = b"\n".join(LINES) + b"\n"
PIECES = [b"\n".join(LINES[n : n + 500]) + b"\n" for n in range(0, 3000, 500)]


def read(*sources, **options):
    """Each source's lines by name, the gaps' codes, and the warnings."""
    found = {}

    class Reader:
        @obsdk.hookimpl(tryfirst=True)
        def obsdk_read(self, loader):
            for source in loader.claim(lambda source: b"line " in source.head):
                found[source.path.name] = list(source.lines())
                source.report_damage(loader.application("test", "one"))

    trace = obsdk.load(
        [io.BytesIO(source) if isinstance(source, bytes) else source for source in sources],
        plugins=[Reader()],
        **options,
    )
    return found, [gap.code for gap in trace.applications[0].gaps], trace.warnings


@pytest.mark.slow
@pytest.mark.parametrize("codec", FRAMINGS)
def test_every_frame_is_read_and_a_cut_one_costs_only_itself(codec):
    frames = [FRAMINGS[codec](piece) for piece in PIECES]
    assert read(b"".join(frames)) == ({"stream": LINES}, [], [])
    found, gaps, _ = read(b"".join(frames)[: -len(frames[-1]) // 2])
    assert found["stream"][:2500] == LINES[:2500]
    assert gaps == ["cut_frame"]


@pytest.mark.parametrize("url", ["file:{}/a b", "file:{}/a%20b", "file://{}/a b/", "file://localhost{}/a%20b"])
def test_a_file_url_is_a_path(url, tmp_path):
    (tmp_path / "a b").mkdir()
    (tmp_path / "a b" / "log").write_bytes(TEXT)
    url = url.format(tmp_path)
    assert read(url) == ({"log": LINES}, [], [])
    assert [name for name, _ in obsdk.list_logs(url)] == [f"{tmp_path}/a b/log"]
    assert list(obsdk.follow(url, list, once=True)) == []


def test_running_out_of_memory_is_not_damage(monkeypatch):
    def exhaust(*_):
        raise MemoryError

    archive = zipped(log=TEXT)
    monkeypatch.setattr("zipfile.ZipExtFile.read", exhaust)
    with pytest.raises(MemoryError):
        read(archive)


@pytest.mark.parametrize("codec", ["zstd", "gzip", "xz", "lz4"])
def test_reading_resumes_after_a_damaged_frame(codec):
    frames = [FRAMINGS[codec](piece) for piece in PIECES]
    frames[2] = frames[2][:3] + b"\xff" * 40 + frames[2][43:]
    found, gaps, _ = read(b"".join(frames))
    assert [line for line in found["stream"] if line] == LINES[:1000] + LINES[1500:]
    assert gaps == ["damaged_frame"]


@pytest.mark.parametrize("text", [b"\xef\xbb\xbf" + TEXT, TEXT.replace(b"\n", b"\r\n"), TEXT.decode().encode("utf-16")])
def test_byte_order_marks_and_line_endings_change_nothing(text):
    assert read(text)[0] == {"stream": LINES}


def test_archives_inside_archives_and_their_litter():
    inner = gzip.compress(tarred(a=gzip.compress(TEXT), **{"._a": b"line junk"}))
    found, _, warnings = read(zipped(inner=inner, b=TEXT, notes=b"hello", **{"__MACOSX/b": b"line junk"}))
    assert found == {"a": LINES, "b": LINES}
    assert len(warnings) == 1
    assert "notes" in warnings[0]


def test_a_cut_tar_gives_what_is_there():
    found, _, warnings = read(tarred(a=TEXT, b=TEXT)[: len(TEXT) * 3 // 2])
    assert found["a"] == LINES
    assert found["b"][:1000] == LINES[:1000]
    assert "cut short" in warnings[0]


def test_a_file_named_twice_or_linked_in_a_loop_is_read_once(tmp_path):
    (tmp_path / "log").write_bytes(TEXT)
    (tmp_path / "loop").symlink_to(tmp_path)
    (tmp_path / "alias").symlink_to(tmp_path / "log")
    assert len(read(tmp_path, tmp_path / "log")[0]) == 1


@pytest.mark.parametrize(
    ("content", "limits", "words"),
    [
        (TEXT + b"x" * 3_000_000, {"max_line_bytes": 2_000_000}, "--max-line-bytes"),
        (TEXT, {"max_line_bytes": 10}, "--max-line-bytes"),
        (FRAMINGS["zstd"](b"line \n" * 2_000_000), {"expansion_floor_bytes": 1 << 20}, "--max-expansion"),
        (zipped(a=b"line \n" * 999_999), {"expansion_floor_bytes": 1 << 20, "max_expansion": 50}, "--max-expansion"),
        (zipped(a=zipped(b=zipped(c=zipped(d=TEXT)))), {}, "--max-archive-depth"),
        (zipped(a=TEXT)[:-30], {}, "cut short"),
        (b"", {}, "is empty"),
        (b"\x89PNG\r\n" + bytes(range(256)), {}, "not a log"),
    ],
    ids=range(8),
)
def test_unusable_input_is_refused_in_one_line(content, limits, words):
    with pytest.raises(obsdk.InputError, match=words) as refusal:
        read(content, limits=obsdk.Limits(**limits))
    assert "\n" not in str(refusal.value)


def test_the_expansion_limit_starts_only_past_its_floor():
    assert len(read(FRAMINGS["zstd"](b"line \n" * 500_000))[0]["stream"]) == 500_000


def test_a_missing_file_system_names_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "adlfs", None)
    with pytest.raises(obsdk.MissingExtraError, match=r'pip install "\.\[azure\]"'):
        obsdk.load("abfs://container/logs")


def test_a_confined_listing_follows_only_the_links_that_stay_inside(tmp_path):
    root, beside = tmp_path / "logs", tmp_path / "logs-of-others"
    for folder in (root, beside):
        folder.mkdir()
        (folder / "file").write_text(folder.name)
    for name, target in {"in": root / "file", "out": beside / "file", "folder": beside, "via": root / "out"}.items():
        (root / name).symlink_to(target)
    found = {file.location.removeprefix(f"{root}/"): file for file in obsdk.list_files(root, confined=True)}
    assert {name for name, file in found.items() if not file.problem} == {"file", "in"}
    assert {name for name, file in found.items() if file.problem} == {"out", "folder", "via"}
    assert found["in"].modified_s == (root / "file").stat().st_mtime
    with found["in"].open() as file:
        assert file.read() == b"logs"
