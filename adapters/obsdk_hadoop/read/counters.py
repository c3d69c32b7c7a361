"""Hadoop's counters: their table, and what they say about a task."""

from collections.abc import Iterable, Mapping

import obsdk

COUNTER = obsdk.Table(
    "hadoop_counter",
    "Every counter of a MapReduce job and of its attempts, the user's included.",
    (
        obsdk.Column("span_id", "ID", "The job or the attempt."),
        obsdk.Column("group_name", "VARCHAR", "Such as `org.apache.hadoop.mapreduce.TaskCounter`."),
        obsdk.Column("name", "VARCHAR", "Such as `SPILLED_RECORDS`."),
        obsdk.Column("value", "BIGINT", "Its final value."),
    ),
    key=("span_id", "group_name", "name"),
)

Counter = tuple[str, str, int]
"""Group, name and value."""

_TASK_GROUP = "org.apache.hadoop.mapreduce.TaskCounter"
_INPUT_GROUP = "org.apache.hadoop.mapreduce.lib.input.FileInputFormatCounter"
_OUTPUT_GROUP = "org.apache.hadoop.mapreduce.lib.output.FileOutputFormatCounter"
_OWN_GROUPS = (_TASK_GROUP, _INPUT_GROUP, _OUTPUT_GROUP)

# A log shows only the names that are meant for people.
_SHOWN_GROUPS = {
    "Map-Reduce Framework": _TASK_GROUP,
    "File Input Format Counters": _INPUT_GROUP,
    "File Output Format Counters": _OUTPUT_GROUP,
}
_SHOWN_NAMES = {
    "GC time elapsed (ms)": "GC_TIME_MILLIS",
    "CPU time spent (ms)": "CPU_MILLISECONDS",
    "Failed Shuffles": "FAILED_SHUFFLE",
    "Input split bytes": "SPLIT_RAW_BYTES",
    "Total committed heap usage (bytes)": "COMMITTED_HEAP_BYTES",
    "Physical memory (bytes) snapshot": "PHYSICAL_MEMORY_BYTES",
    "Virtual memory (bytes) snapshot": "VIRTUAL_MEMORY_BYTES",
    "Peak Map Physical memory (bytes)": "MAP_PHYSICAL_MEMORY_BYTES_MAX",
    "Peak Map Virtual memory (bytes)": "MAP_VIRTUAL_MEMORY_BYTES_MAX",
    "Peak Reduce Physical memory (bytes)": "REDUCE_PHYSICAL_MEMORY_BYTES_MAX",
    "Peak Reduce Virtual memory (bytes)": "REDUCE_VIRTUAL_MEMORY_BYTES_MAX",
}
_LONGEST_MS = 1 << 40


def parse(lines: Iterable[str]) -> list[Counter]:
    """The built-in task counters of the listing that Hadoop logs: a line for each group, then `name=value` lines."""
    counters, group = [], None
    for line in lines:
        name, equals, value = (part.strip() for part in line.rpartition("="))
        if not equals:
            group = _SHOWN_GROUPS.get(value)
        elif group and value.isdecimal() and len(value) < 19:
            counters.append((group, _SHOWN_NAMES.get(name) or name.upper().replace(" ", "_"), int(value)))
    return counters


def store(app: obsdk.Application, span_id: str, counters: list[Counter]) -> dict[str, int]:
    """Add counters to their table, and return those that are Hadoop's own."""
    app.create(COUNTER)
    app.extend(COUNTER.name, ("span_id", "group_name", "name", "value"), ((span_id, *each) for each in counters))
    return {name: value for group, name, value in counters if group in _OWN_GROUPS and value >= 0}


def task_figures(stage: str, counters: Mapping[str, int], map_only: bool) -> dict[str, int | None]:
    """Columns of the `task` table. CPU_MILLISECONDS is the whole container's, and so is not the task's `cpu_ns`."""
    get = counters.get
    gc_ms = get("GC_TIME_MILLIS")
    figures = {
        "gc_ns": gc_ms * 1_000_000 if gc_ms is not None and gc_ms < _LONGEST_MS else None,
        "output_bytes": get("BYTES_WRITTEN"),
    }
    if stage == "reduce":
        rows = get("REDUCE_INPUT_RECORDS")
        figures |= {
            "shuffle_read_bytes": get("REDUCE_SHUFFLE_BYTES"),
            "shuffle_read_rows": rows,
            "output_rows": get("REDUCE_OUTPUT_RECORDS"),
        }
    else:
        rows = get("MAP_OUTPUT_RECORDS")
        if rows is not None:
            rows = min(max(rows - get("COMBINE_INPUT_RECORDS", 0) + get("COMBINE_OUTPUT_RECORDS", 0), 0), rows)
        figures |= {
            "input_bytes": get("BYTES_READ"),
            "input_rows": get("MAP_INPUT_RECORDS"),
            "shuffle_write_bytes": get("MAP_OUTPUT_MATERIALIZED_BYTES"),
            "output_rows" if map_only else "shuffle_write_rows": rows,
        }
    # Every shuffled row goes to disk once on each side, even with memory to spare.
    spilled = get("SPILLED_RECORDS")
    figures["spill_rows"] = None if spilled is None or rows is None else max(spilled - rows, 0)
    return figures
