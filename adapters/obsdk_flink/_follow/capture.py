"""Follow running jobs through their capture."""

import re
from collections.abc import Iterator

import msgspec

import obsdk
from obsdk_flink import _events
from obsdk_flink import _responses as rest
from obsdk_flink._follow.job import NOTHING, SILENCE_NS, LiveJob, Totals
from obsdk_flink._job import MS

_JOB_ENDED = re.compile(r"\(([0-9a-f]{32})\) switched from state \w+ to (?:FINISHED|FAILED|CANCELED)\.$")


class Capture:
    def __init__(self, source: obsdk.LiveSource) -> None:
        self._source = source
        self._parser = obsdk.CaptureParser(source.name)
        self._jobs: dict[str, LiveJob] = {}
        self._ends: dict[str, int] = {}
        self._lost = 0

    def updates(self) -> Iterator[obsdk.Update]:
        seen_any = False
        while self._jobs or not (seen_any and all(log.ended for log in self._parser.logs)):
            reached = self._read_a_block_of_each_file()
            seen_any |= bool(self._jobs)
            all_ended = not reached and all(log.ended for log in self._parser.logs)
            newest = min(reached, default=max((log.last_ns or 0 for log in self._parser.logs), default=0))
            for id, job in list(self._jobs.items()):
                if (lost := self._parser.lost + self._parser.damaged) > self._lost:
                    job.gaps.append(("records_lost", lost - self._lost, f"{self._source.name}: lacks records"))
                    self._lost = lost
                # The TaskManagers' last readings are in other files, which are flushed every second.
                if ended := all_ended or self._ends.get(id, 2**62) < newest - 3000 * MS:
                    del self._jobs[id]
                    self._ends.pop(id, None)
                yield job.update(read_up_to=min(reached, default=2**62), ended=ended)
            if not reached:
                yield NOTHING

    def _read_a_block_of_each_file(self) -> list[int]:
        """Gives the time that each file with new lines has been read to. A process's parts are read in order."""
        reached: dict[str, int] = {}
        for file in self._source.files():
            process = re.sub(r"[.-]\d+$", "", file.stem) if file.suffix == ".jsonl" else None
            if process and process not in reached and (lines := self._source.lines(file)):
                records = self._parser.feed(b"\n".join([*lines, b""]))
                reached[process] = records[-1][1].time_ns if records else 2**62
                for _, record in records:
                    try:
                        self._take(record)
                    except (*rest.UNREADABLE, ValueError):
                        self._parser.damaged += 1
        return list(reached.values())

    def _job(self, id: str) -> LiveJob:
        return self._jobs.get(id) or self._jobs.setdefault(id, LiveJob(id))

    def _take(self, record: obsdk.LogRecord) -> None:
        if record.event == "flink.task":
            reading = msgspec.json.decode(record.json, type=_events.Reading)
            job = self._job(reading.job)
            _, vertex, subtask, _ = reading.attempt.split("_")
            if reading.attempt not in job.totals and reading.busy is not None:
                began = record.time_ns - (reading.busy + reading.idle + reading.backpressured) * MS
                # Far back, it is one that had fallen silent, or whose first readings were rotated away.
                if began > record.time_ns - SILENCE_NS:
                    job.totals[reading.attempt] = Totals(began, 0, 0, 0)
            totals = Totals(record.time_ns, reading.busy, reading.idle, reading.backpressured)
            job.reading(reading.attempt, job.name(vertex, reading.name), subtask, totals)
            if reading.last:
                del job.totals[reading.attempt]
        elif record.event == "flink.plan":
            plan = msgspec.json.decode(record.json, type=_events.Plan)
            self._job(plan.job).plan(plan.vertices, plan.plan)
        elif record.event == "flink.checkpoint":
            done = msgspec.json.decode(record.json, type=_events.EndedCheckpoint)
            self._job(done.job).checkpoint(done.checkpoint)
        elif (end := _JOB_ENDED.search(record.message)) and end[1] in self._jobs:
            self._ends[end[1]] = record.time_ns
