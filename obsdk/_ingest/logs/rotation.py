"""Join the files that rotation has made of one process's log."""

import re
from collections import defaultdict
from itertools import pairwise

from obsdk._ingest.process.log import ProcessLog

_COMPRESSION = re.compile(r"\.(gz|zst|zstd|bz2|xz|lz4|snappy|zip(/[^/]*)?)$")
_DATE = re.compile(r"[._-](\d{4}-\d\d-\d\d([._T-]{1,2}\d{1,4})*|active)(?=(\.[a-z]+)?$)")


def join_rotated(logs: list[ProcessLog]) -> list[ProcessLog]:
    """Files join if their names differ only by a number or date that rotation adds, and their times do not overlap."""
    families: dict[str, list[ProcessLog]] = defaultdict(list)
    for log in logs:
        families[live_name(log.source)].append(log)
    joined: list[ProcessLog] = []
    for family in families.values():
        family.sort(key=lambda log: (log.records[0].time_ns, log.records[-1].time_ns, -_number(log.source)))
        whole = family[0]
        for earlier, part in pairwise(family):
            # Threads take their timestamps a moment before they write.
            if part.records[0].time_ns < whole.records[-1].time_ns - 1_000_000_000:
                joined.append(whole)
                whole = part
                continue
            if (count := abs(_number(earlier.source) - _number(part.source)) - 1) > 0 and _number(part.source):
                whole.add_gap(
                    "missing_part", f"{count:,} rotated files before {part.source} are absent", "give them too", count
                )
            whole.records.join(part.records)
            whole.last_ns = part.last_ns
            whole._gaps += [gap for gap in part._gaps if not gap[0].startswith("text_")]
        joined.append(whole)
    return joined


def live_name(name: str) -> str:
    return _DATE.sub("", re.sub(r"\.\d{1,4}$", "", _COMPRESSION.sub("", name)))


def _number(name: str) -> int:
    found = re.search(r"[a-z]\.(\d{1,4})$", _COMPRESSION.sub("", name))
    return int(found[1]) if found else 0
