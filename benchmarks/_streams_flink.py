"""Flink's cases for stream_scaling.py: the graphs of tests/flink/jobs/Scaled.java."""

import contextlib
import itertools
import os

from _streams import Case
from support import scaled_flink

CORES = os.cpu_count()
# A subtask takes 100 records a second, or 20 calls. Flink's hash gives one of 5 subtasks 12 of the 50 windowed keys.
CASES = [
    Case("chained", 1, {"work": 4}, 430),
    Case("shuffled", 2, {"work": 6, "split": 3}, 640),
    Case("windowed", 2, {"work": 5}, 420),
    Case("joined", 2, {"work": 7}, 520),
    Case("calling", 1, {"work": 6}, 105),
    Case("branched", 2, {"work": 4, "audit": 2}, 440),
    Case("skewed", 3, {"work": 8}, 300, "skew"),
    Case("pooled", 3, {"work": 6}, 300, "external"),
    Case("computing", CORES, {"work": 2 * CORES}, 100_000, "host", alone=True),
]


@contextlib.contextmanager
def cluster(directory):
    rounds = itertools.count(1)
    with scaled_flink.cluster(directory) as running:

        def start(cases, arriving):
            round_ = next(rounds)
            jobs = {f"{case.graph}{round_}": (case.graph, arriving(case), case.parallelism) for case in cases}
            started = scaled_flink.submit(running, jobs)
            return [started[name] for name in jobs]

        yield start
