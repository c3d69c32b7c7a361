"""Text logs and captures: CPU and memory as they grow, and speed beside an earlier release's `obsdk`."""

import argparse
import re
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from datetime import datetime, timedelta
from functools import partial
from itertools import count
from pathlib import Path
from random import Random

from _measure import OBSDK, SHARED, cost, paired, report
from online import second_of_records, write_log
from scaling import capture
from support.storm_workers import write_worker

MB = 1 << 20
_TASK = re.compile(r"(Starting|Finished) (task .*?\))")
_PUBLIC = ("spark-driver-public.log", "spark-run-06.log", "spark-run-09.log")
_STAMP, _STAMPED = "%y/%m/%d %H:%M:%S", re.compile(r"^(\d\d/\d\d/\d\d [\d:]{8})", re.M)
_ID = re.compile(r"(?:(?<=[Jj]ob )|(?<=[Ss]tage )|(?<=TID ))\d+")
_CHATTER = (
    "INFO BlockManagerInfo: Added broadcast_{n}_piece0 in memory on node-{host}:40123 (size: 31.4 KiB, free: 2.1 GiB)",
    "INFO MemoryStore: Block rdd_{n}_7 stored as values in memory (estimated size 412.9 KiB, free 1803.2 MiB)",
    "INFO MapOutputTrackerMasterEndpoint: Asked to send map output locations for shuffle {n} to 10.0.3.{host}:51234",
    "INFO FileScanRDD: Reading File path: s3a://lake/orders/day=17/part-{n}.parquet, range: 0-134217728, values: []",
    "INFO Ingest: customer batch {n} was checked against the rules of region {host}, and 4 rows were set aside",
)


def driver_messages(lines_a_task: int) -> Iterator[str]:
    """A Spark driver that runs one job of 100 tasks after another, amid what makes such logs large."""
    yield "INFO SparkContext: Running Spark version 3.5.1"
    yield "INFO SparkContext: Submitted application: orders"
    for job in count():
        yield f"INFO DAGScheduler: Got job {job} (count at Orders.scala:9) with 100 output partitions"
        yield f"INFO DAGScheduler: Final stage: ResultStage {job} (count at Orders.scala:9)"
        yield f"INFO DAGScheduler: Submitting 100 missing tasks from ResultStage {job} (MapPartitionsRDD[1])"
        for index in range(100):
            task = f"task {index}.0 in stage {job}.0 (TID {100 * job + index})"
            yield f"INFO TaskSetManager: Starting {task} (node-1, executor 1, partition {index}, ANY, 900 bytes)"
            yield from (_CHATTER[n % len(_CHATTER)].format(n=job + n, host=index) for n in range(lines_a_task))
            yield f"INFO TaskSetManager: Finished {task} in 200 ms on node-1 (executor 1) ({index + 1}/100)"
        yield f"INFO DAGScheduler: ResultStage {job} (count at Orders.scala:9) finished in 20.2 s"
        yield f"INFO DAGScheduler: Job {job} finished: count at Orders.scala:9, took 20.2 s"


def write_text(directory: Path, megabytes: int, lines_a_task: int) -> None:
    """A driver's log and its executor's."""
    directory.mkdir()
    with (directory / "driver.log").open("w") as driver, (directory / "executor.log").open("w") as executor:
        size = 0
        for number, message in enumerate(driver_messages(lines_a_task)):
            if number % 1000 == 0:
                stamp = time.strftime(_STAMP, time.gmtime(1_800_000_000 + number // 1000))
            size += driver.write(f"{stamp} {message}\n")
            if message.startswith("INFO TaskSetManager") and (task := _TASK.search(message)):
                said = "Running {}" if task[1] == "Starting" else "Finished {}. 1371 bytes result sent to driver"
                size += executor.write(f"{stamp} INFO Executor: {said.format(task[2])}\n")
            if size > megabytes * MB:
                return


def write_traces(path: Path, megabytes: int) -> None:
    """A driver whose every task fails with a trace of its own, of 10 kB."""
    frames = "".join(
        f"\tat org.apache.spark.rdd.MapPartitionsRDD.compute(MapPartitionsRDD.scala:{n})\n" for n in range(64)
    )
    with path.open("w") as file:
        size = 0
        for number, message in enumerate(driver_messages(0)):
            if message.startswith("INFO TaskSetManager: Finished"):
                task = message.partition("Finished ")[2].partition(" in 200")[0]
                message = (
                    f"WARN TaskSetManager: Lost {task} (node-1 executor 1): java.lang.RuntimeException: row {number}\n"
                    f"{frames}Caused by: java.io.IOException: no order {number} at jdbc:x://db?password=hunter2\n"
                    f"\tat com.acme.Orders.parse(Orders.java:{number})\n{frames}\t... 9 more"
                )
            stamp = time.strftime(_STAMP, time.gmtime(1_800_000_000 + number // 100))
            if (size := size + file.write(f"{stamp} {message}\n")) > megabytes * MB:
                return


def write_repeated(path: Path, megabytes: int, log: Path) -> None:
    """A real log's start, and then its jobs over and over, with later times and ids."""
    text = log.read_text()
    begin = text.rfind("\n", 0, text.index("Starting job")) + 1
    jobs = text[begin : [*re.finditer(r"Job \d+ (finished|failed).*\n", text)][-1].end()]
    times = {stamp: datetime.strptime(stamp, _STAMP) for stamp in _STAMPED.findall(jobs)}
    length, ids = max(times.values()) - min(times.values()) + timedelta(seconds=1), max(map(int, _ID.findall(jobs))) + 1

    def again(turn: int) -> str:
        later = {stamp: (at + length * turn).strftime(_STAMP) for stamp, at in times.items()}
        return _ID.sub(lambda id: str(int(id[0]) + ids * turn), _STAMPED.sub(lambda stamp: later[stamp[0]], jobs))

    with path.open("w") as file:
        file.write(text[:begin])
        file.writelines(map(again, range(megabytes * MB // len(jobs))))


def times_as_fast(release: str, path: Path, pairs: int) -> float:
    ours, theirs = ([obsdk, "analyze", path, "--json"] for obsdk in (OBSDK, release))
    return statistics.median(paired(lambda: cost(ours).cpu_s, lambda: cost(theirs).cpu_s, pairs))


def write_capture(directory: Path, records: int) -> None:
    directory.mkdir()
    for task in range(1, 11):
        write_worker(directory, task, range(1_800_000_000, 1_800_000_000 + records // 10), task=task)


def growth(name: str, write: Callable[[Path, int], None], size: int, folder: Path, release: str | None) -> float:
    """Report on an input of this size and of a tenth of it, and give the peak memory."""
    small, large = folder / f"small {name}", folder / f"large {name}"
    write(small, size // 10)
    write(large, size)
    tenth, whole = (cost([OBSDK, "analyze", path, "--json"]) for path in (small, large))
    report(f"{name}, CPU seconds", whole.cpu_s)
    report(f"{name}, CPU for ten times as much, as a ratio", whole.cpu_s / tenth.cpu_s, at_most=11)
    report(f"{name}, peak MB for a tenth", tenth.peak_mb)
    if release:
        before = cost([release, "analyze", large, "--json"])
        report(f"{name}, times as fast as the release", before.cpu_s / whole.cpu_s, at_least=5 if name == "text" else 1)
        report(f"{name}, the release's peak MB", before.peak_mb)
    return whole.peak_mb


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("release", nargs="?", help="an earlier `obsdk`; b5b2e6c takes ten times the text in memory")
    parser.add_argument("--text-mb", type=int, default=200, help="2048 for the target on memory; 0 to skip")
    parser.add_argument("--lines-a-task", type=int, default=14, help="other lines for each task, as in real logs")
    parser.add_argument("--traces-mb", type=int, default=100, help="1024 for the target on memory; 0 to skip")
    parser.add_argument("--records", type=int, default=200_000, help="in the capture; 0 to skip")
    parser.add_argument("--captured-tasks", type=int, default=20_000, help="in a capture of Spark; 0 to skip")
    parser.add_argument("--public-mb", type=int, default=200, help="of each public log, repeated; 0 to skip")
    parser.add_argument("--pairs", type=int, default=3, help="of runs on each public log")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        folder = Path(directory)
        if options.text_mb:
            write = partial(write_text, lines_a_task=options.lines_a_task)
            report("text, peak MB", growth("text", write, options.text_mb, folder, options.release), at_most=600)
        for name in _PUBLIC if options.release and options.public_mb and SHARED.exists() else ():
            write_repeated(folder / name, options.public_mb, SHARED / "text-logs" / name)
            ratio = times_as_fast(options.release, folder / name, options.pairs)
            report(f"{name} repeated, times as fast as the release", ratio, at_least=5)
        if options.traces_mb:
            report("traces, peak MB", growth("traces", write_traces, options.traces_mb, folder, None), at_most=500)
        if options.records:
            report("capture, peak MB", growth("capture", write_capture, options.records, folder, options.release))
        if options.captured_tasks:
            report("captured tasks, peak MB", growth("tasks", capture, options.captured_tasks, folder, options.release))
        if options.records and options.release:
            activities = write_log(folder / "activities", second_of_records(100, 20_000, Random(1)), 20)
            for source, window in ((folder / "large capture", "60s"), (activities, "1s")):
                arguments = ["watch", source, "--once", "--json", "--window", window]
                before, now = (cost([obsdk, *arguments]).cpu_s for obsdk in (options.release, OBSDK))
                report(f"watch of {source.name}, times as fast as the release", before / now, at_least=1)


if __name__ == "__main__":
    main()
