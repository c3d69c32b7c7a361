"""Read an LTTng or perf trace in the Common Trace Format, through the system's bt2."""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections import Counter, defaultdict
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

import obsdk
from obsdk_kernel._columns import ABSENT, BEGINNING, FOREVER, Columns, filled
from obsdk_kernel._recording import TRACEPOINTS, Recording, Stretch

INSTALL_HINT = (
    "install it with 'apt-get install python3-bt2' or 'dnf install python3-babeltrace2' (it is not on PyPI), "
    "or set OBSDK_BT2_PYTHON to a Python that can import bt2"
)
_WORKER = Path(__file__).with_name("bt2_worker.py")
_STAGGER_NS = 1_000_000  # CPUs start and stop one after another
_LOST = "so their time is unknown"
_GAPS = {
    "events": ("kernel_events_lost", f"the tracer discarded events, {_LOST}", "give the channel larger sub-buffers"),
    "packets": ("kernel_packets_lost", f"packets are missing, {_LOST}", "keep every file, and avoid overwrite mode"),
    "backwards": ("kernel_clock_backwards", f"events are out of order, {_LOST}", "use a stable clock source"),
    "overlap": (
        "kernel_packets_overlap",
        "time runs backwards between packets, which babeltrace2 refuses; all events were read, in the order written",
        "record with a newer LTTng",
    ),
}
Json = dict[str, Any]


def python_with_bt2() -> str | None:
    """The first that has it. -I keeps this environment's packages, and the working directory, out of it."""
    chosen = os.environ.get("OBSDK_BT2_PYTHON")
    for python in filter(
        None, map(shutil.which, [chosen] if chosen else ["/usr/bin/python3", sys.executable, "python3"])
    ):
        if subprocess.run([python, "-I", "-c", "import bt2"], capture_output=True).returncode == 0:
            return python
    return None


def read_ctf(directory: Path, place: str) -> Recording:
    """The events of the trace in a directory that holds `metadata` and stream files."""
    if not (python := python_with_bt2()):
        raise obsdk.InputError(f"{place}: reading a CTF trace needs bt2, which no Python here has; {INSTALL_HINT}")
    with tempfile.TemporaryDirectory(prefix="obsdk-ctf-") as scratch:
        command = [python, "-I", str(_WORKER), str(directory), scratch]
        done = subprocess.run(command, input=json.dumps(TRACEPOINTS).encode(), capture_output=True)
        if done.returncode:
            error = done.stderr.decode(errors="replace").strip().rpartition("\n")[2] or f"exit {done.returncode}"
            raise obsdk.InputError(f"{place}: bt2 failed in {python} ({error}); check that babeltrace2 reads it")
        pieces = json.loads(Path(scratch, "pieces.json").read_text())
        if len(pieces) == 1 and "error" in pieces[0] and "file" not in pieces[0]:
            reason = _brief(pieces[0]["error"])
            if scratch in reason:  # bt2 then says only which of our own copies it could not open.
                reason = "it is not valid CTF; run babeltrace2 on the trace to see the line"
            raise obsdk.InputError(f"{place}/metadata: cannot be read ({reason}); copy the trace again")
        return _Assembly(place, Path(scratch)).build(pieces)


def _brief(reason: str) -> str:
    """libbabeltrace2's message without the addresses that follow it."""
    return re.split(r": [\w-]+=", reason.strip().partition("\n")[0])[0].rstrip(".")[:200]


class _Assembly:
    """Joins the worker's pieces into a recording."""

    def __init__(self, place: str, scratch: Path) -> None:
        self.recording = Recording(place)
        self.scratch = scratch
        self.parts: dict[str, list[Columns]] = defaultdict(list)
        self.problems: Counter[str] = Counter()
        self.packets: dict[int, list[Stretch]] = defaultdict(list)
        """For each CPU, what the packets of each of its streams cover."""
        self.frequency = 10**9

    def build(self, pieces: list[Json]) -> Recording:
        recording = self.recording
        streams = [self.read_piece(self.scratch / piece["result"]) if "result" in piece else [] for piece in pieces]
        recording.set_events(self.parts)
        for _, start, end in chain(*streams):
            recording.start, recording.end = min(recording.start, start), max(recording.end, end)
        if recording.tracer == "lttng-modules" and len(pieces) == 1:
            self.note_late_and_early_cpus()
        for problem, count in self.problems.items():
            recording.gap(*_GAPS[problem], count)
        self.report_damage(pieces, streams)
        return recording

    def read_piece(self, result: Path) -> list[Stretch]:
        """Take a piece's events, and return the stretch that those of each stream cover."""
        recording, piece = self.recording, json.loads(result.read_text())
        if "clock" in piece:
            self.describe(piece["env"], *piece["clock"])
        texts = np.array([recording.intern(_printable(text)) for text in piece["texts"]], np.int64)
        for number, table in enumerate(piece["tables"]):
            rows = np.fromfile(result.with_suffix(f".{number}"), np.int64).reshape(-1, len(table["columns"]))
            columns = {name: filled(len(rows)) for name in TRACEPOINTS[table["kind"]].fields}
            columns |= zip(table["columns"], rows.T, strict=True)
            columns |= {name: texts[columns[name]] for name in table["text_columns"]}
            columns["cpu"] = columns.pop("perf_cpu", columns["cpu"])
            seconds, cycles = np.divmod(columns["time"], self.frequency)
            columns["time"] = seconds * 10**9 + cycles * 10**9 // self.frequency
            columns["order"] += recording.events_read
            columns["name"] = filled(len(rows), recording.intern(table["name"]))
            self.parts[table["kind"]].append(columns)
        recording.events_read += piece["events"]
        for problem, cpu, start, end, count in piece["problems"]:
            self.problems[problem] += count
            if problem != "overlap":
                recording.losses.append(self.stretch(cpu, start, end))
        for stream in piece["streams"]:
            self.packets[stream["cpu"]].append(self.stretch(stream["cpu"], stream["begin"], stream["end"]))
        return [self.stretch(s["cpu"], s["first"], s["last"]) for s in piece["streams"] if s["first"] is not None]

    def stretch(self, cpu: int, start: int | None, end: int | None) -> Stretch:
        if start is None or end is None:
            return Stretch(cpu, BEGINNING, FOREVER)
        return Stretch(cpu, *(min(cycles * 10**9 // self.frequency, FOREVER) for cycles in (start, end)))

    def note_late_and_early_cpus(self) -> None:
        """A snapshot, or a ring of files, reaches further back on a quiet CPU than on a busy one."""
        for cpu, covered in self.packets.items():
            if (start := min(each.start for each in covered)) > self.recording.start + _STAGGER_NS:
                self.recording.losses.append(Stretch(cpu, BEGINNING, start))
                self.problems["packets"] += 1
            if (end := max(each.end for each in covered)) < self.recording.end - _STAGGER_NS:
                self.recording.losses.append(Stretch(cpu, end, FOREVER))
                self.problems["packets"] += 1

    def describe(self, env: dict[str, str], clock: str, uuid: str, frequency: int, seconds: int, cycles: int) -> None:
        recording, self.frequency = self.recording, frequency
        recording.tracer = env.get("tracer_name", "ctf")
        recording.host = env.get("hostname") or env.get("host")
        recording.pid = int(env["vpid"]) if env.get("vpid", "").isdecimal() else None
        recording.monotonic = clock == "monotonic"
        recording.resolution_ns = max(1, 10**9 // frequency)
        recording.epoch_offset_ns = (seconds * 10**9 + cycles * 10**9 // frequency) or None
        if recording.tracer.startswith("lttng"):
            recording.boot_id = uuid or None  # LTTng names its clock after the boot

    def report_damage(self, pieces: list[Json], streams: list[list[Stretch]]) -> None:
        """A packet that cannot be read leaves a hole between the readable pieces of its file."""
        damaged: dict[str, list[Json]] = defaultdict(list)
        for index, piece in enumerate(pieces):
            if "error" in piece:
                damaged[piece["file"]].append(piece)
                same_file = [i for i, other in enumerate(pieces) if other["file"] == piece["file"]]
                before = [stream for i in same_file if i < index for stream in streams[i]]
                after = [stream for i in same_file if i > index for stream in streams[i]]
                cpu = next((stream.cpu for stream in before + after), ABSENT)
                start, end = before[-1].end if before else BEGINNING, after[0].start if after else FOREVER
                self.recording.losses.append(Stretch(cpu, start, end))
        for file, packets in damaged.items():
            where = f"{file}, byte {packets[0]['offset']}"
            message = f"{where}: damaged packets were skipped ({_brief(packets[0]['error'])}), {_LOST}"
            self.recording.gap("kernel_trace_damaged", message, "copy it again", len(packets))


def _printable(text: str) -> str:
    """The kernel cuts names at 15 bytes, even inside a character."""
    return text if text.isascii() else text.encode(errors="surrogateescape").decode(errors="replace")
