"""What must hold of any input, on seeded random ones."""

import gzip
import io
import json
import random
from collections import Counter
from datetime import UTC, datetime, timedelta
from itertools import pairwise
from zoneinfo import ZoneInfo

import numpy as np
import pytest

import obsdk
import obsdk_diagnose
import obsdk_profile
from obsdk._ingest.capture.format import CaptureParser
from obsdk._ingest.logs.dates import Clock
from obsdk._ingest.logs.layout import compile_layout
from obsdk_kernel.analyse.timeline import State, Timeline
from obsdk_kernel.perf.reader import read_perf
from obsdk_profile.read.jfr.bulk import Varints
from support import ROOT, batch, otlp, perf_data
from support.framings import FRAMINGS, zipped
from support.logs import assert_tiles, demo_lines


@pytest.fixture
def chance(seed):
    return random.Random(seed)


def seeds(count, more=0):
    extended = [pytest.param(seed, marks=pytest.mark.extended) for seed in range(count, count + more)]
    return pytest.mark.parametrize("seed", [*range(count), *extended])


def cut_up(data, chance, pieces):
    cuts = sorted(chance.randrange(len(data) + 1) for _ in range(pieces - 1))
    return [data[start:end] for start, end in pairwise([0, *cuts, len(data)])]


@seeds(2, more=40)
def test_in_any_graph_of_stages_the_path_tiles_the_run_and_the_replay_repeats_it(chance):
    stages = [
        batch.Stage([chance.randint(5, 90) for _ in range(chance.randint(1, 7))], chance.sample(range(n), min(n, 2)))
        for n in range(chance.randint(4, 7))
    ]
    slots, work = chance.randint(2, 5), sum(sum(stage.tasks) for stage in stages)
    trace = batch.load(stages, slots, scale=1000)  # A wait of milliseconds would count as the scheduler's own delay.
    assert_tiles(trace.analyze().applications[0])
    replayed = {n: obsdk_diagnose.what_if(trace, cores=n).predicted_s for n in (1, slots, 64)}
    assert (replayed[1], replayed[slots]) == (work, batch.length_ms(stages, slots))
    # A stage that began just as an unrelated one ended may be taken to have waited for it.
    assert batch.length_ms(stages, 64) <= replayed[64] <= replayed[slots]


@pytest.mark.slow
def test_ids_survive_repacking_and_the_growth_of_a_log(tmp_path):
    def ids(content):
        obsdk.load(io.BytesIO(content)).export(file=tmp_path / "spans.jsonl")
        return {(span.trace, span.id) for span in otlp.spans(otlp.read_file(tmp_path / "spans.jsonl"))}

    lines, chance = demo_lines(), random.Random(0)
    whole, early = ids(b"".join(lines)), ids(b"".join(lines[: chance.randrange(len(lines) // 2, len(lines) - 9)]))
    assert ids(zipped(other_name=b"".join(map(FRAMINGS["lz4"], cut_up(b"".join(lines), chance, 9))))) == whole
    assert len(early) > 10
    assert early < whole


@seeds(8)
def test_a_threads_states_tile_its_life_and_its_running_time_is_what_was_planted(chance):
    content, ran = perf_data.schedule(chance, turns=60, threads=chance.randint(2, 6), cpus=chance.randint(1, 3))
    timeline = Timeline(read_perf(content, "planted"))
    states, running = timeline.states, {}
    for life, tid in enumerate(timeline.lives["tid"].tolist()):
        start, end, state = (states[name][states["life"] == life] for name in ("start", "end", "state"))
        assert start[1:].tolist() == end[:-1].tolist()
        assert State.UNKNOWN not in state
        running[tid] = int((end - start)[state == State.RUNNING].sum())
    assert running == ran


@seeds(1, more=10)
def test_samples_are_conserved_through_splitting_and_every_text_format(chance, tmp_path):
    tasks = [Counter() for _ in range(3)]
    for number, stacks in enumerate(tasks):
        for _ in range(40):
            frames = ("main", *chance.choices(["a.B.<init>", 'say "x"', "é.f", "a.B.g"], k=chance.randint(1, 6)))
            stacks[frames] += chance.randint(1, 10**6)
        text = "".join(f"{';'.join(frames)} {count}\n" for frames, count in stacks.items())
        (tmp_path / f"jvmprofile_TID_{number}.txt").write_text(text, encoding="utf-8")
    trace, planted = obsdk.load(tmp_path), sum(tasks, Counter())
    whole, by_task = obsdk_profile.profile(trace), obsdk_profile.profiles(trace, "task")
    assert whole.stacks == planted
    assert [by_task[f"task:{number}"].stacks for number in range(3)] == tasks
    assert sum(method.own for method in whole.methods()) == planted.total()
    assert max(method.total for method in whole.methods()) == planted.total()
    assert obsdk_profile.profile(obsdk.load(io.BytesIO(whole.render("folded")))).stacks == planted
    assert sum(json.loads(whole.render("speedscope"))["profiles"][0]["weights"]) == planted.total()


@seeds(20)
def test_any_layers_of_frames_give_back_the_bytes(chance):
    content = plain = b"text " + chance.randbytes(chance.randint(0, 4000)) * chance.randint(1, 9)
    for codec in chance.choices(list(FRAMINGS), k=chance.randint(1, 4)):
        content = b"".join(map(FRAMINGS[codec], filter(None, cut_up(content, chance, chance.randint(1, 4)))))
    assert obsdk.Source("layers", lambda: io.BytesIO(content), obsdk.Limits()).read() == plain


@seeds(3)
def test_a_capture_gives_the_same_records_wherever_it_is_cut(chance):
    def records(pieces):
        parser = CaptureParser()
        found = [item for piece in pieces for item in parser.feed(b"".join(piece)).items()]
        return sorted((log.id, each.time_ns, each.message, each.json) for log, own in found for each in own)

    lines = gzip.decompress((ROOT / "tests" / "capture" / "golden.jsonl.gz").read_bytes()).splitlines(keepends=True)
    assert records(cut_up(lines, chance, 20)) == records([lines]) != []


@pytest.mark.parametrize(
    ("java", "python"),
    [
        ("ISO8601", "%Y-%m-%dT%H:%M:%S,{ms}"),
        ("DATE", "%d %b %Y %H:%M:%S,{ms}"),
        ("yy/MM/dd hh:mm:ss.SSS a", "%y/%m/%d %I:%M:%S.{ms} %p"),
        ("EEE, dd MMMM yyyy HH:mm:ss.SSS Z", "%a, %d %B %Y %H:%M:%S.{ms} %z"),
    ],
)
@pytest.mark.parametrize("zone", ["Europe/Paris", "Australia/Lord_Howe", "America/St_Johns"])
def test_a_written_time_is_read_back(java, python, zone):
    chance, clock, layout = random.Random(zone), Clock(ZoneInfo(zone)), compile_layout(f"%d{{{java}}} %m")
    for ms in sorted(chance.randrange(10**12, 2 * 10**12) for _ in range(200)):
        moment = (datetime.fromtimestamp(0, UTC) + timedelta(milliseconds=ms)).astimezone(ZoneInfo(zone))
        line = moment.strftime(python).format(ms=f"{ms % 1000:03}") + " hello"
        # Alone, a time in the hour that the clocks repeat cannot say which of the two it is.
        if not moment.fold:
            assert clock.instant(layout.before.match(line).groupdict()) == ms * 10**6


@seeds(3)
def test_jfrs_integers_of_every_length_are_read_back(chance):
    def written(value):
        out = bytearray()
        while value > 0x7F and len(out) < 8:
            out.append(value & 0x7F | 0x80)
            value >>= 7
        return bytes([*out, value])

    values = [chance.getrandbits(chance.choice([chance.randint(1, 64), 64])) for _ in range(500)]
    data = b"".join(map(written, values)) + b"\0"
    varints = Varints(data)
    assert varints.at(np.array(varints.starts(0, len(data))[: len(values)]))[0].tolist() == values
