"""The fuzz targets on seeded mutations, and inputs that once broke a parser."""

import io
import json
import random
import struct
import tarfile
from contextlib import suppress

import pytest

import obsdk
from obsdk._ingest.capture.format import CaptureParser
from obsdk_kernel.perf.reader import read_perf
from support import perf_data
from support.fuzzing import TARGETS


@pytest.mark.slow
@pytest.mark.parametrize("rounds", [15, pytest.param(1500, marks=pytest.mark.extended)])
@pytest.mark.parametrize("name", TARGETS)
def test_a_mutated_seed_is_read_or_refused(name, rounds):
    target, chance = TARGETS[name], random.Random(name)
    seeds = target.seeds()
    for _ in range(rounds):
        data = bytearray(chance.choice(seeds))
        for _ in range(chance.choice((1, 3, 20))):
            at, other = chance.randrange(len(data) + 1), chance.randrange(len(data) + 1)
            data[at : at + chance.randint(0, 2)] = chance.choice(
                [chance.randbytes(1), b"9" * 20, data[other : other + 9]]
            )
        with suppress(obsdk.InputError):
            target.parse(bytes(data))
    target.parse(seeds[0])  # A target that refused everything would find nothing.


@pytest.mark.timeout(120)
@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("text_profile", b"a:1|g\n" + b"heap.cpu.trace.:" * 4000),
        ("text_profile", b"a;b 1\n" * 3 + b"a;" + b"b/" * 300_000 + b"! 1\n"),
        ("text_profile", b"a;b 1\n" * 3 + b"a;b" + b" (c" * 300_000 + b" 1\n"),
        ("text_log", b"[" + b"=" * 900_000 + b"\rline\n"),
    ],
    ids=["gauge names", "class names", "Python frames", "progress bar"],
)
def test_repetition_that_took_hours_does_not(name, content):
    TARGETS[name].parse(content)


def tar_header(size, kind=tarfile.REGTYPE):
    info = tarfile.TarInfo("log")
    info.size, info.type = size, kind
    return info.tobuf(tarfile.GNU_FORMAT)


@pytest.mark.parametrize(
    "content",
    [
        tar_header(0) + tar_header(-512),
        tar_header(2**62, tarfile.XHDTYPE),
        tar_header(2**70, tarfile.GNUTYPE_LONGNAME),
        tar_header(0, tarfile.XHDTYPE) * 3000,
    ],
    ids=["negative size", "huge header", "huge name", "chain of headers"],
)
def test_a_tar_that_defeats_tarfile_is_refused(content):
    with pytest.raises(obsdk.InputError, match="tar archive is cut short or damaged"):
        obsdk.load(io.BytesIO(content + bytes(1024)))


def test_following_a_jvm_that_churns_threads_keeps_a_bounded_number():
    def line(number, **fields):
        return json.dumps({"obsdk": "0123456789ab", "n": number, "mono": number, **fields}).encode() + b"\n"

    parser = CaptureParser()
    parser.feed(line(0, type="header", version=1, wall=0) + line(1, type="thread", thread=1, name="main"))
    threads = (1 if number % 100 == 0 else number for number in range(2, 10_001))
    records = parser.feed(b"".join(line(n, type="log", thread=thread) for n, thread in enumerate(threads, 2)))
    assert len(parser.logs[0].threads) <= 8192
    assert records[parser.logs[0]][-1].thread_name == "main"


def problems(content):
    return {code: count for code, _, _, count in read_perf(content, "perf.data").gaps}


def test_perfs_closing_count_of_lost_records_is_a_gap():
    content, _ = perf_data.schedule(random.Random(0), 5)
    total = struct.pack("<Q", 42)
    assert problems(content + perf_data.side_band(13, total, 0, 0, 0)) == {"kernel_events_lost": 42}
    assert problems(content + perf_data.side_band(13, total, 0, 0, 0, misc=1 << 15)) == {}  # a filter's, by request


def test_time_before_the_oldest_record_of_an_overwritten_buffer_is_unknown():
    records = [perf_data.switch(time, cpu, 7 + cpu, "in") for cpu, time in enumerate((1000, 5000))]
    recording = read_perf(perf_data.header(flags=1 << 27) + b"".join(records), "perf.data")
    assert [(loss.cpu, loss.end) for loss in recording.losses] == [(0, 1000), (1, 5000)]
    assert [code for code, *_ in recording.gaps] == ["kernel_events_overwritten"]
