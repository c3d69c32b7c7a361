"""Made-up captures of Storm workers, for runs longer or stranger than a test could record."""

import json

SECOND = 10**9


def line(process, number, second, **fields):
    record = {"obsdk": f"{process:012x}", "n": number, "type": "event", "mono": second * SECOND, **fields}
    return json.dumps(record, separators=(",", ":")) + "\n"


def write_worker(directory, process, seconds, *, task=1, ended=True):
    """A Storm worker with one bolt that is busy half of the time."""
    who = {"topology": "t-1-1", "worker": f"w{process}", "task": task}
    bolt = {"port": 1, "component": f"Bolt{task}", "spout": False, "executor": 1, "tasks": 1, "inputs": []}
    header = {"type": "header", "version": 1, "frameworks": ["storm"], "run": "r", "wall": seconds[0] * SECOND}
    lines = [line(process, 0, seconds[0], **header, started=seconds[0] * SECOND)]
    lines.append(line(process, 1, seconds[0], name="storm.task", data=who | bolt | {"settings": {}}))
    for n, second in enumerate(seconds[1:], 1):
        counts = {"executed": 500 * n, "timed": 25 * n, "timed_ms": 25 * n}
        lines.append(line(process, n + 1, second, name="storm.counts", data=who | counts))
    lines += [line(process, len(lines), seconds[-1], type="end")] * ended
    (directory / f"jvm-1-{process:012x}.0.jsonl").write_text("".join(lines))
