"""Profiles in text: folded stacks, and async-profiler's flat and traces output."""

import re
from collections.abc import Iterable

from obsdk_profile._frames import NO_STACK, is_waiting
from obsdk_profile.read.recording import Kind, Recording, Sample, Stack

_FOLDED = re.compile(r"(.*\S)[ \t]+(\d{1,15})(?:\.0*)?")
_THREAD = re.compile(r"\[(.*?) ?tid=(\d{1,18})\]")
_ANNOTATION = re.compile(r"_\[[01ijk]\]$")
_JVM_FRAME = re.compile(r"([\w$]+/[\w$.+/]+?)(?:\.|:::?)([\w$<>]+)")
_LINE = re.compile(r"(.*[^:]):(\d{1,9})")
_PYTHON_FRAME = re.compile(r"((?>.+? \().+):(\d{1,9})\)")
_TRACE = re.compile(r"--- (\d{1,18}) (\w+) \(.*\), (\d{1,18}) samples?")
_TRACE_FRAME = re.compile(r"\[ *\d+\] (.+)")
_FLAT_HEADING = re.compile(r"(\w+) +percent +samples +top")
_FLAT_ROW = re.compile(r"(\d{1,18}) +[\d.,]+% +(\d{1,18}) +(.+)")
_TOTAL = re.compile(r"Total samples *: (\d{1,18})")
_SUMMARY = re.compile(r"[- ]+|[\w ]+: .*|--- Execution profile ---")


def read_folded(lines: Iterable[str]) -> Recording:
    recording = Recording("folded")
    counted, bad = [], []
    for number, line in enumerate(lines, 1):
        if not line.strip() or line.startswith("#"):
            continue
        if (found := _FOLDED.fullmatch(line.strip())) and found[1].strip(";"):
            counted.append((found[1], int(found[2])))
        else:
            bad.append(number)
    # A difference of two profiles has the baseline's count before each line's own, and each stack once.
    later = {found[1]: count for stack, count in counted if (found := _FOLDED.fullmatch(stack))}
    if len(later) == len(counted) > 1:
        counted = list(later.items())
        recording.gap("profile_differential", "each line has two counts, so the first, a baseline's, was left out")
    for stack, count in counted:
        _add(recording, "cpu", [frame for frame in stack.split(";") if frame] or [NO_STACK], count, None)
    recording.skip_lines(bad, "a stack and a whole count")
    return recording


def read_async_text(lines: Iterable[str]) -> Recording:
    """The flat table repeats the traces' samples, so it is used only where there are no traces."""
    traces: list[tuple[str, int, int, list[str]]] = []
    flat: list[tuple[str, int, int, list[str]]] = []
    total, unit, bad = 0, "ns", []
    for number, line in enumerate(map(str.strip, lines), 1):
        if found := _TRACE.fullmatch(line):
            traces.append((found[2], int(found[1]), int(found[3]), []))
        elif traces and (found := _TRACE_FRAME.fullmatch(line)):
            traces[-1][3].append(found[1])
        elif found := _FLAT_HEADING.fullmatch(line):
            unit = found[1]
        elif found := _FLAT_ROW.fullmatch(line):
            flat.append((unit, int(found[1]), int(found[2]), [found[3]]))
        elif found := _TOTAL.fullmatch(line):
            total = int(found[1])
        elif line and not _SUMMARY.fullmatch(line):
            bad.append(number)
    recording = Recording("async-profiler")
    for unit, weight, count, frames in traces or flat:
        kind: Kind = "alloc" if unit == "bytes" else "cpu"
        if frames:
            _add(recording, kind, frames[::-1], count, weight if unit in ("ns", "bytes") else None)
    if flat and not traces:
        recording.gap("profile_flat", "a flat profile has no callers, so totals equal self; record collapsed or jfr")
    unlisted = max(total - sum(sample.samples for sample in recording.samples), 0)
    recording.gap("profile_samples_lost", "samples are counted in the file's total but not listed", unlisted)
    recording.skip_lines(bad, "async-profiler's output")
    return recording


def _add(recording: Recording, kind: Kind, names: list[str], count: int, weight: int | None) -> None:
    thread = _THREAD.fullmatch(names[0]) if len(names) > 1 else None
    frames, lines = zip(*map(_frame, names[bool(thread) :]), strict=True)
    sample = Sample(kind, Stack(frames, lines), count, weight, kind == "cpu" and is_waiting(frames))
    if count:
        recording.samples.append(sample._replace(os_tid=int(thread[2]), thread_name=thread[1]) if thread else sample)


def _frame(text: str) -> tuple[str, int]:
    """A frame as the JFR reader would name it, and its line."""
    name, line = _ANNOTATION.sub("", text) or text, 0
    if found := _PYTHON_FRAME.fullmatch(name):
        return f"{found[1]})", int(found[2])
    if found := _LINE.fullmatch(name):
        name, line = found[1], int(found[2])
    if not name.endswith((".py", ".js", ".so")) and (found := _JVM_FRAME.fullmatch(name)):
        name = f"{found[1].replace('/', '.')}.{found[2]}"
    return name, line
