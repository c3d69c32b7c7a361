"""What a running vertex's operators report beside their subtasks' totals: backlogs and watermarks."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from typing import Any
from urllib.parse import urlencode

from obsdk_flink.read import responses as rest
from obsdk_flink.read.client import Server
from obsdk_flink.read.job import MS, Job, Totals

_NAMES_IN_A_URL = 24
"""Flink refuses a request line of over 4,096 bytes, and an operator's name has up to 80 characters."""
_OF_OPERATORS = {
    "pendingRecords": "pending",
    "numRecordsIn": "read",
    "currentOutputWatermark": "watermark",
    "fetch-total": "fetches",
}
_OF_BEAM = {"pendingBytes": "pending_bytes", "source_bytes_read": "bytes", "source_elements_read": "elements"}
_OF_TASKS = {
    "accumulateBusyTimeMs": "busy",
    "accumulateIdleTimeMs": "idle",
    "accumulateBackPressuredTimeMs": "backpressured",
    "numRecordsOut": "records_out",
}
_FIELDS = _OF_OPERATORS | _OF_BEAM | _OF_TASKS
_INPUT_WATERMARK = "currentInputWatermark"
_PARTITION = re.compile(r"\.KafkaSourceReader\.topic\..*\.partition\.\d+\.currentOffset$")
_SEQUENCE_BYTES = 8


def read(server: Server, job: Job, id: str) -> dict[int, dict[str, Any]]:
    """For each subtask, the fields of `Totals` that it has."""
    path, vertex = f"/jobs/{job.id}/vertices/{id}", job.vertex(id)
    if vertex.inputs:
        return {subtask: {"watermark": value} for subtask, _, value in _values(server, f"{path}/watermarks")}
    listed = server.get(f"{path}/subtasks/metrics", list[rest.Metric]) or ()
    names = [metric.id for metric in listed if _is_wanted(metric.id)]
    vertex.partitions = sum(bool(_PARTITION.search(metric.id)) for metric in listed) or None
    wanted = [f"{subtask}.{name}" for subtask in range(vertex.parallelism or 0) for name in names]
    found: dict[int, dict[str, float]] = defaultdict(dict)
    for first in range(0, len(wanted), _NAMES_IN_A_URL):
        query = urlencode({"get": ",".join(wanted[first : first + _NAMES_IN_A_URL])})
        for subtask, name, value in _values(server, f"{path}/metrics?{query}"):
            field = _FIELDS[name]
            if value >= 0 or field == "watermark":
                found[subtask][field] = max(value, found[subtask].get(field, value))
    return {subtask: _in_records(figures, vertex.name or "") for subtask, figures in found.items()}


def _in_records(found: dict[str, float], vertex: str) -> dict[str, float]:
    """Beam gives a backlog in bytes. GenerateSequence with no rate never rests, and its endless backlog overflows."""
    pending, read, elements = (found.pop(field, None) for field in _OF_BEAM.values())
    each = read / elements if read and elements else None
    if "Read(UnboundedCountingSource)" in vertex:
        rests = found.get("idle", 0) > 0.01 * (found.get("busy", 0) + found.get("backpressured", 0))
        each = _SEQUENCE_BYTES if rests or 0 < (pending or 0) < 2**53 else None
    return found | ({"pending": pending / each} if each and pending is not None else {})


def added_to(totals: Totals, found: dict[str, Any]) -> Totals:
    """The JobManager may have collected anew since it gave the totals. A source's own times then date its backlog."""
    later = totals._replace(**found)
    moved_ms = later.total_ms - totals.total_ms
    if totals.busy is not None and found.keys() >= {*_OF_TASKS.values()} and moved_ms >= 0:
        return later._replace(time_ns=totals.time_ns + round(moved_ms * MS))
    return totals._replace(**{field: found[field] for field in _OF_OPERATORS.values() if field in found})


def _is_wanted(id: str) -> bool:
    name = id.rpartition(".")[2]
    return (
        id in _OF_TASKS
        or name == "currentOutputWatermark"
        or (name in _OF_OPERATORS | _OF_BEAM and id.startswith("Source__"))
    )


def _values(server: Server, path: str) -> Iterator[tuple[int, str, float]]:
    """Each metric's subtask, its name without its scope, and its value."""
    for metric in server.get(path, list[rest.Metric]) or ():
        name = metric.id.rpartition(".")[2]
        with suppress(ValueError):
            if math.isfinite(value := float(metric.value or 0)) and (name in _FIELDS or name == _INPUT_WATERMARK):
                yield int(metric.id.partition(".")[0]), name, value
