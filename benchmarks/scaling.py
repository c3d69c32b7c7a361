"""Ten times the input should cost about ten times the CPU, in every reader and the analyses that follow it.

The cost of a tiny input is taken off both sides, as it would hide the growth.
"""

import argparse
import gzip
import json
import os
import random
import re
import struct
import tempfile
import time
from collections.abc import Callable, Iterator
from datetime import datetime, timedelta
from itertools import count
from pathlib import Path

import _spark_shapes as spark
import obsdk
from _measure import ROOT, report
from obsdk_kernel.ctf.reader import python_with_bt2
from support import activities, ctf, perf_data


def recorded(pattern: str) -> bytes:
    return gzip.decompress(next(ROOT.glob(f"tests/{pattern}")).read_bytes())


def flink_archive(path: Path, subtasks: int) -> None:
    """A recorded job at a higher parallelism."""
    entries = json.loads(recorded("flink/recorded/healthy.json.gz"))["archive"]
    for entry in entries:
        body = json.loads(entry["json"])
        if isinstance(body, dict) and body.get("subtasks"):
            key = "index" if "checkpoints" in entry["path"] else "subtask"
            body["subtasks"] = [body["subtasks"][0] | {key: number} for number in range(subtasks)]
        entry["json"] = json.dumps(body).replace('"parallelism": 2', f'"parallelism": {subtasks}')
    path.write_text(json.dumps({"archive": entries}))


def hadoop_history(path: Path, maps: int) -> None:
    """A recorded job with many more copies of one map."""
    lines = recorded("hadoop/recordings/attempts/history/*.jhist.gz").decode().splitlines()
    finished = next(line for line in lines[2:] if '"MAP_ATTEMPT_FINISHED"' in line)
    attempt = re.search(r"attempt_\d+_\d+_(m_\d+)_\d+", finished)
    own = "\n".join(line for line in lines[2:] if attempt[0] in line)
    copies = [own.replace(attempt[1], f"m_{number:06}") for number in range(100, 100 + maps)]
    path.write_text("\n".join(lines[:-2] + copies + lines[-2:]) + "\n")


def capture(path: Path, tasks: int) -> None:
    """The golden capture with one task of five seconds run again and again, on other partitions."""
    lines = recorded("capture/golden.jsonl.gz").decode().splitlines()
    its_id = re.compile(r'(?:(?<=TID )|(?<="Task ID":)|(?<="Index":)|(?<="Partition ID":))3\b')
    own, numbers = [line for line in lines if re.search(r'(TID |"Task ID":)3\b', line)], count(10_000)
    last_ms = max(int(time) for line in own for time in re.findall(r'"Finish Time":(\d+)', line))

    def later(line: str, ms: int) -> str:
        return re.sub(r'(?<=Time":)\d{13}|(?<="Timestamp":)\d{13}', lambda time: str(int(time[0]) + ms), line)

    def copy(line: str, task: int) -> str:
        line = re.sub(r'(?<="n":)\d+', lambda _: str(next(numbers)), its_id.sub(str(task), line), count=1)
        return re.sub(
            r'(?<="mono":)\d+', lambda time: str(int(time[0]) + task * 5100 * 10**6), later(line, task * 5100)
        )

    def is_after(line: str) -> bool:
        return any(int(time) > last_ms for time in re.findall(r'(?:Time|Timestamp)":(\d{13})', line))

    with path.open("w") as file:
        file.writelines(f"{later(line, (100 + tasks) * 5100 * is_after(line))}\n" for line in lines)
        file.writelines(f"{copy(line, task)}\n" for task in range(100, 100 + tasks) for line in own)


def text_log(path: Path, tasks: int) -> None:
    """A Spark driver's, in stages of a hundred tasks."""

    def messages(stage: int) -> Iterator[str]:
        yield f"DAGScheduler: Got job {stage} (count at a.py:1) with 100 output partitions"
        yield f"DAGScheduler: Final stage: ResultStage {stage} (count at a.py:1)"
        yield f"DAGScheduler: Submitting 100 missing tasks from ResultStage {stage} (PythonRDD[1] at count at a.py:1)"
        for n in range(100):
            task = f"task {n}.0 in stage {stage}.0 (TID {stage * 100 + n})"
            yield f"TaskSetManager: Starting {task} (host, executor 1, partition {n}, PROCESS_LOCAL, 900 bytes)"
            yield f"TaskSetManager: Finished {task} in 1000 ms on host (executor 1) ({n + 1}/100)"
        yield f"DAGScheduler: ResultStage {stage} (count at a.py:1) finished in 200.000 s"
        yield f"DAGScheduler: Job {stage} finished: count at a.py:1, took 200.1 s"

    every = (message for stage in range(tasks // 100 + 1) for message in messages(stage))
    stamps = (datetime(2024, 1, 1) + timedelta(seconds=n) for n in count())
    path.write_text("".join(f"{next(stamps):%y/%m/%d %H:%M:%S} INFO {message}\n" for message in every))


def jfr(path: Path, chunks: int) -> None:
    """A recorded chunk, over and over at later times."""
    chunk = recorded("profile/data/jdk17.jfr.gz")
    (size,), (start_ns,) = struct.unpack_from(">q", chunk, 8), struct.unpack_from(">q", chunk, 32)
    starts = (struct.pack(">q", start_ns + number * 10**10) for number in range(chunks))
    path.write_bytes(b"".join(chunk[:32] + start + chunk[40:size] for start in starts))


def folded(path: Path, stacks: int) -> None:
    chance, names = random.Random(0), [f"org/example/Class{n}.method" for n in range(stacks // 10 + 1)]
    path.write_text("".join(f"{';'.join(chance.choices(names, k=30))} {n % 9 + 1}\n" for n in range(stacks)))


def perf(path: Path, turns: int) -> None:
    path.write_bytes(perf_data.schedule(random.Random(0), turns // 2, threads=50)[0])


def ctf_trace(path: Path, switches: int) -> None:
    trace = ctf.Trace()
    for number in range(switches):
        trace.wake(number + 0.5, number % 2, 100 + number % 50)
        trace.switch(number + 1, number % 2, 100 + number % 50)
        if number % 1001 == 1000:
            trace.new_packet(number % 2)
    trace.write(path)


def activity_log(path: Path, rounds: int) -> None:
    activities.write(path, activities.rounds(rounds, workers=8, length=10**8))


# Each with its usual size.
READERS: dict[str, tuple[Callable[[Path, int], None], int]] = {
    "Spark tasks": (lambda path, size: spark.write(path, tasks=size), 5000),
    "Spark stages": (lambda path, size: spark.write(path, jobs=size), 1000),
    "Spark queries": (lambda path, size: spark.write(path, jobs=size, within="query"), 1000),
    "Spark micro-batches": (lambda path, size: spark.write(path, jobs=size, within="micro-batch"), 1000),
    "Spark executors": (lambda path, size: spark.write(path, executors=size, tasks=8 * size), 300),
    "Flink archive": (flink_archive, 300),
    "Hadoop history": (hadoop_history, 1000),
    "capture": (capture, 2000),
    "text log": (text_log, 5000),
    "JFR": (jfr, 40),
    "folded stacks": (folded, 3000),
    "perf": (perf, 60_000),
    "CTF": (ctf_trace, 10_000),
    "activity log": (activity_log, 2000),
}


def cpu_s(write: Callable[[Path, int], None], size: int, repeats: int) -> float:
    def now() -> float:
        return time.process_time() + sum(os.times()[2:4])  # CTF is decoded in a child.

    with tempfile.TemporaryDirectory() as scratch:
        write(path := Path(scratch, "input"), size)
        costs = []
        for _ in range(repeats):
            began = now()
            with obsdk.load(path) as trace:
                str(trace.analyze())
            costs.append(now() - began)
    return min(costs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("readers", nargs="*", default=READERS, help=", ".join(READERS))
    parser.add_argument("--scale", type=float, default=1, help="multiplies each usual size")
    options = parser.parse_args()
    for name in options.readers:
        write, size = READERS[name][0], round(READERS[name][1] * options.scale)
        if name == "CTF" and not python_with_bt2():
            print("skipped CTF: no Python here has bt2")
            continue
        tiny, usual, tenfold = cpu_s(write, 4, 3), cpu_s(write, size, 2), cpu_s(write, 10 * size, 1)
        figures = f"{tiny:.2f}, {usual:.2f} and {tenfold:.2f} CPU s"
        # The tiny run stands for the fixed cost, but it also did four units of work.
        fixed = tiny - 4 * (usual - tiny) / (size - 4)
        report(f"{name} ({figures}), ten times over once", (tenfold - fixed) / (usual - fixed), at_most=11)


if __name__ == "__main__":
    main()
