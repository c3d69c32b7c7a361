"""Follow a running application, through its event log or its capture."""

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import obsdk
from obsdk_spark._live_run import LiveRun

_EVENT = re.compile(rb'\A\s*\{.*?"Event"\s*:\s*"(?:SparkListener|org\.apache\.spark\.)', re.DOTALL)
_ROLLED = re.compile(r"events_(\d{1,9})_.+")


def follow(source: obsdk.LiveSource) -> Iterator[obsdk.Update] | None:
    heads = [source.head(file) for file in source.files()[:50]]
    if any(head.startswith(b'{"obsdk":"') for head in heads):
        return _follow_capture(source) if "spark" in source.frameworks() else None
    if not any(_EVENT.match(head) for head in heads):
        return None
    # Databricks' parts are out of order by name, and are left to the reader of finished logs.
    return None if any(b"DBCEventLogging" in head[:200] for head in heads) else _follow_event_logs(source)


def _follow_event_logs(source: obsdk.LiveSource) -> Iterator[obsdk.Update]:
    logs: dict[str, _EventLog] = {}
    skipped: set[str] = set()
    while not logs or not all(log.run.ended for log in logs.values()):
        busy = False
        for key, files in _files_by_log(source).items():
            if key not in logs and key not in skipped:
                if _EVENT.match(head := source.head(files[0])):
                    logs[key] = _EventLog(Path(key).name)
                elif b"\n" in head:
                    skipped.add(key)
                    message = f"{files[0]} is skipped, as it is no event log that can be followed"
                    yield obsdk.Update(application="", gaps=[("skipped_file", 1, message)])
            if (log := logs.get(key)) and not log.run.ended and (lines := log.next_lines(source, files)):
                busy = True
                yield log.run.read(lines)
        if not busy:
            yield obsdk.Update(application="", caught_up=True)


def _files_by_log(source: obsdk.LiveSource) -> dict[str, list[Path]]:
    logs = defaultdict(list)
    for file in source.files():
        if not (file.name.startswith("appstatus_") or file.name.endswith(".compact.inprogress")):
            logs[str(file.parent if _ROLLED.fullmatch(file.name) else file).removesuffix(".inprogress")].append(file)
    return logs


class _EventLog:
    """How far one log has been read."""

    def __init__(self, name: str) -> None:
        self.run = LiveRun(name)
        self._name = name
        self._part: str | None = None
        self._number = 0

    def next_lines(self, source: obsdk.LiveSource, files: list[Path]) -> list[bytes]:
        """Spark closes one part of a rolled log before it begins the next."""
        for file in files:
            if file.name != self._part and (rolled := _ROLLED.fullmatch(file.name)):
                if self._part and int(rolled[1]) <= self._number:  # Read already, though perhaps compacted since.
                    continue
                self.run.decoder.begin(file.name)
                if (missing := int(rolled[1]) - self._number - 1) > 0:
                    message = f"{self._name}: lacks the parts before {file.name}"
                    self.run.gaps.append(("part_missing", missing, message))
                self._part, self._number = file.name, int(rolled[1])
            if lines := source.lines(file):
                return lines
        return []


def _follow_capture(source: obsdk.LiveSource) -> Iterator[obsdk.Update]:
    parser = obsdk.CaptureParser(source.name)
    runs: dict[str, LiveRun] = {}
    told_lost = 0
    while not runs or not all(run.ended for run in runs.values()):
        busy = False
        for file in source.files():
            while file.suffix == ".jsonl" and (lines := source.lines(file)):
                busy = True
                events: defaultdict[str, list[bytes]] = defaultdict(list)
                for log, record in parser.feed(b"\n".join([*lines, b""])):
                    if record.event == "spark":
                        events[log.id].append(record.json)
                for id, texts in events.items():
                    run = runs[id] = runs.get(id) or LiveRun(id)
                    if (lost := parser.lost + parser.damaged) > told_lost:
                        run.gaps.append(("records_lost", lost - told_lost, f"{source.name}: the capture lacks records"))
                        told_lost = lost
                    yield run.read(texts)
        for log in parser.logs:
            if log.ended and log.id in runs and not runs[log.id].ended:
                runs[log.id].ended = True
                yield runs[log.id].read([])
        if not busy:
            yield obsdk.Update(application="", caught_up=True)
