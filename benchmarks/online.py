"""`obsdk watch`: records a second on one core, the time for one large window, and memory as a run grows."""

import argparse
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path
from random import Random

from _measure import OBSDK, cost, report
from support.storm_workers import write_worker

SECOND = 10**9
PARSE_ONLY = "import json, sys\nfor line in open(sys.argv[1], 'rb'): json.loads(line)"


def second_of_records(workers: int, records: int, random: Random) -> list[tuple[str, int, int]]:
    """Records as (start of the line, start, end). A third are messages, and a quarter of those end a wait."""
    steps = records * 2 // 3 // workers
    lines = []
    for worker in range(workers):
        cuts = [0, *sorted(random.sample(range(1000, SECOND, 1000), steps - 1)), SECOND]
        for step in range(steps):
            start, end = cuts[step], cuts[step + 1]
            work = f'"processing","operator":"operator {random.randrange(20)}"'
            activity = '"waiting"' if step % 8 == 1 and step < steps - 1 else work
            lines.append((f'{{"activity":{activity},"worker":"worker {worker}"', start, end))
            if step % 2:
                sender = (worker + random.randrange(1, workers)) % workers
                message = f'{{"activity":"data","worker":"worker {sender}","to_worker":"worker {worker}"'
                lines.append((message, max(0, end - random.randrange(100_000)), end))
    while len(lines) < records:
        start = random.randrange(SECOND - 1000)
        lines.append(('{"activity":"data","worker":"worker 0","to_worker":"worker 1"', start, start + 1000))
    return sorted(lines, key=lambda line: line[2])


def write_log(path: Path, second: list[tuple[str, int, int]], seconds: int) -> Path:
    with path.open("w") as file:
        for base in range(1_800_000_000 * SECOND, (1_800_000_000 + seconds) * SECOND, SECOND):
            file.writelines(
                f'{line},"start_ns":{base + start},"end_ns":{base + end}}}\n' for line, start, end in second
            )
    return path


def one_window(log: Path) -> float:
    """Seconds to read, decode, score, judge and print one window, in a process that is already running."""
    from obsdk_online import watch

    began = time.perf_counter()
    (window,) = watch(log, "1s", once=True)
    window.to_json()
    assert (window.records, len(window.by_worker), window.violations) == (100_000, 1000, []), window.violations
    return time.perf_counter() - began


def capture_peak_mb(directory: Path, hours: int) -> float:
    """Follow a capture of Storm workers that are read every second, and replaced every hour."""
    directory.mkdir()
    for hour in range(hours):
        for task in range(1, 4):
            start = 1_800_000_000 + 3600 * hour
            write_worker(directory, 4 * hour + task, range(start, start + 3601), task=task)
    return cost([OBSDK, "watch", directory, "--window", "60s", "--json"]).peak_mb


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=10, help="length of the short run, at 20,000 records a second")
    parser.add_argument("--pairs", type=int, default=3)
    options = parser.parse_args()
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    with tempfile.TemporaryDirectory() as directory:
        second = second_of_records(100, 20_000, Random(1))
        short = write_log(Path(directory, "short.jsonl"), second, options.seconds)
        long = write_log(Path(directory, "long.jsonl"), second, options.seconds * 10)
        runs = {
            log: [cost([OBSDK, "watch", log, "--window", "1s", "--once", "--json"]) for _ in range(options.pairs)]
            for log in (short, long)
        }
        records = len(second) * options.seconds * 10
        wall_s, cpu_s = (statistics.median(getattr(run, name) for run in runs[long]) for name in ("wall_s", "cpu_s"))
        report("watch, records a second on one core, from launch to exit", records / wall_s, at_least=200_000)
        report("watch, records a CPU second", records / cpu_s)
        report("watch, CPU time over a bare json.loads", cpu_s / cost([sys.executable, "-c", PARSE_ONLY, long]).cpu_s)
        peaks = [max(run.peak_mb for run in runs[log]) for log in (short, long)]
        report("watch, peak MB", peaks[1])
        report("watch, peak memory of a run ten times as long, as a ratio", peaks[1] / peaks[0], at_most=1.1)

        peaks = [capture_peak_mb(Path(directory, f"{hours} hours"), hours) for hours in (2, 20)]
        report("watch, the same for a capture, of 2 and of 20 hours", peaks[1] / peaks[0], at_most=1.1)

        wide = write_log(Path(directory, "wide.jsonl"), second_of_records(1000, 100_000, Random(2)), 1)
        seconds = statistics.median(one_window(wide) for _ in range(options.pairs))
        report("watch, seconds for a window of 1,000 workers and 100,000 records", seconds, at_most=1)


if __name__ == "__main__":
    main()
