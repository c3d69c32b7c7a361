"""Critical participation against published answers and two exact references."""

import json
import math
from fractions import Fraction
from random import Random

import pytest

from obsdk_online import watch
from support import activities
from support.activities import record, windows_of

SUMMARIES = ("by_activity", "by_worker", "by_operator", "by_channel")


def assert_matches(window, reference):
    paths, summaries = reference
    assert window.paths_log10 == (pytest.approx(math.log10(paths), abs=1e-9) if paths else None)
    assert ("no_path" in [violation.code for violation in window.violations]) == (paths == 0)
    for name, expected in summaries.items():
        found = getattr(window, name)
        assert found.keys() >= expected.keys()
        assert found == pytest.approx({key: float(expected.get(key, 0)) for key in found}, abs=1e-12)


def test_published_answers(shared, tmp_path):
    for case in json.loads((shared / "participation.json").read_text()):
        start, end = case["window_ns"]
        (window,) = watch(activities.write(tmp_path / "log", case["records"]), [(start, end)], once=True)
        for name in SUMMARIES:
            expected = {key: float(Fraction(value)) for key, value in case[name].items()}
            assert getattr(window, name) == pytest.approx(expected, abs=1e-12), case["name"]
        assert bool(window.violations) == (case["paths"] == 0), case["name"]
        scores = {(e.worker, e.to_worker, e.start_ns, e.end_ns): score for e, score in window.edges()}
        for each in case["records"]:
            key = (each["worker"], each.get("to_worker"), max(start, each["start_ns"]), min(end, each["end_ns"]))
            if each["expected"] == "outside":
                assert key not in scores
            elif each["expected"] is not None:
                assert scores[key] == pytest.approx(float(Fraction(each["expected"])), abs=1e-12)


@pytest.mark.slow
def test_random_graphs_match_a_walk_of_every_path():
    crossed = 0
    for seed in range(60):
        random = Random(seed)
        records = activities.random_graph(random, random.randint(2, 4), 30, random.randrange(16))
        cuts = [(0, 30), *sorted((start := random.randrange(20), start + random.randint(1, 10)) for _ in range(4))]
        cuts.sort()
        for window, cut in zip(windows_of(records, cuts), cuts, strict=True):
            reference = activities.by_listing_paths(records, *cut)
            assert reference == activities.by_exact_counts(records, *cut)
            assert_matches(window, reference)
            crossed += reference[0] > 1
    assert crossed > 150


@pytest.mark.slow
@pytest.mark.parametrize(("seed", "workers", "messages"), [(1, 2, 7000), (2, 3, 10_000)])
def test_more_than_1e1000_paths(seed, workers, messages):
    random, length = Random(seed), messages * 10
    names = [f"w{number}" for number in range(workers)]
    records = [record("processing", name, 0, length, f"operator of {name}") for name in names]
    # One worker's few paths must survive being added to the others' astronomically many.
    records += [record("io", "loner", 0, length), record("data", "loner", length - 9, length - 8, to="w0")]
    for time in random.sample(range(1, length - 5), messages):
        sender, receiver = random.sample(names, 2)
        records.append(record("data", sender, time, time + random.randrange(3), to=receiver))
    reference = activities.by_exact_counts(records, 0, length)
    assert reference[0] > 10**1000
    assert_matches(*windows_of(records, length), reference)


def test_sliding_windows_start_at_multiples_of_the_slide_and_match_the_reference():
    records = list(activities.rounds(6, slow=lambda round: f"w{round % 3}", start=10_300))
    found = windows_of(records, 2000, slide=500)
    assert [window.start_ns for window in found] == list(range(10_000, 14_501, 500))
    for window in found:
        assert_matches(window, activities.by_exact_counts(records, window.start_ns, window.end_ns))


def test_a_gap_is_waiting_if_a_message_ends_it_even_after_the_window():
    records = [
        record("processing", "A", 0, 20),
        record("processing", "B", 0, 2),
        record("data", "A", 14, 15, to="B"),
        record("processing", "B", 15, 17),
        record("processing", "B", 19, 20),
    ]
    first, second = windows_of(records, 10)
    assert first.by_worker == {"A": 1, "B": 0}
    assert first.degraded == 0
    assert second.by_activity["unknown"] == pytest.approx(0.1)
    assert second.degraded == pytest.approx(0.1)
