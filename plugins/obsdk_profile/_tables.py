"""The plugin's tables, and filling them from a recording."""

from collections import defaultdict
from dataclasses import dataclass
from itertools import count, pairwise

import msgspec

import obsdk
from obsdk import Column as C
from obsdk_profile.read.recording import Recording, Stack

STACK = obsdk.Table(
    "stack",
    "A call stack of the `sample` table.",
    (
        C("id", "INTEGER", "Unique within its application."),
        C("frames", "VARCHAR[]", "Method names, root first, exactly as recorded."),
        C("lines", "INTEGER[]", "Each frame's line number; NULL where unknown."),
        C("truncated", "BOOLEAN", "Whether the profiler cut off the root end."),
    ),
)
RECORDING = obsdk.Table(
    "recording",
    "One profiler's output for one process.",
    (
        C("id", "INTEGER", "Unique within its application."),
        C("source", "VARCHAR", "The file or server."),
        C(
            "profiler",
            "VARCHAR",
            "`jfr`, `async-profiler`, `py-spy`, `statsd-jvm-profiler`, `folded`, or `jvm` for gauges alone.",
        ),
        C("process_id", "ID", "The process, where the application has it."),
        C("host", "VARCHAR", "Its host."),
        C("pid", "BIGINT", "Its process id."),
        C("prefix", "VARCHAR", "The metric prefix that it came under."),
        C("start_ns", "BIGINT", "Its start."),
        C("end_ns", "BIGINT", "Its end."),
        C("cpu_ns", "BIGINT", "The process's CPU time, over as much of the recording as has load readings."),
        C("sampled_ns", "BIGINT", "What the `cpu` samples of that time stand for."),
    ),
)
JVM_GAUGE = obsdk.Table(
    "jvm_gauge",
    "A reading of a JVM's memory, GC, class loading or CPU load.",
    (
        C("recording_id", "INTEGER", "Its row in `recording`."),
        C("name", "VARCHAR", "statsd-jvm-profiler's name for it, such as `heap.total.used`."),
        C("time_ns", "BIGINT", "When it was read."),
        C("value", "DOUBLE", "Bytes, a count, milliseconds of GC, or percent of the host's CPU."),
    ),
)

_SAMPLE_COLUMNS = ("recording_id", "kind", "stack_id", "count", "weight", "idle", "time_ns", "os_tid", "thread_name")
# A name recurs in thousands of stacks, so DuckDB is given each once, and numbers for the frames.
_ADD_STACKS = """
    insert into stack
    select id, list_select(from_json($1, '["varchar"]'), frames), list_transform(lines, lambda n: nullif(n, 0)), cut
    from (select unnest(from_json($2, '[["bigint"]]')) frames, unnest(from_json($3, '[["integer"]]')) lines,
                 unnest(from_json($4, '["boolean"]')) cut, unnest(from_json($5, '["integer"]')) id)"""
REMEDIES = {
    "profile_cut": "copy the file again once the JVM has ended, or dump it with `jcmd PID JFR.dump`",
    "profile_damaged": "copy the file again",
    "profile_failed": "see `obsdk doctor`, or try the other --profiler",
    "profile_file_missing": "copy the whole capture, and let JVMs exit rather than killing them",
    "profile_paused": "give obsdk that recording with the capture, or use --profiler async",
    "profile_python_not_covered": "install py-spy on the workers' hosts, and let it trace them (see `obsdk doctor`)",
}


@dataclass(frozen=True)
class Placement:
    """Where a recording belongs."""

    app: obsdk.Application
    process_id: str | None = None
    span_id: str | None = None
    stage_span_id: str | None = None
    clock_shift_ns: int = 0


def store(recording: Recording, source: str, place: Placement) -> None:
    app = place.app
    for table in (STACK, RECORDING, JVM_GAUGE):
        app.create(table)
    ((number, first_stack),) = app.sql("select (select count(*) from recording), (select count(*) from stack)")

    def shifted(time_ns: int | None) -> int | None:
        return None if time_ns is None else time_ns + place.clock_shift_ns

    cpu_ns, sampled_ns = _cpu_use(recording)
    facts = {name: getattr(recording, name) for name in ("profiler", "host", "pid", "prefix")}
    times = {"start_ns": shifted(recording.start_ns), "end_ns": shifted(recording.end_ns)}
    facts |= {"process_id": place.process_id, "cpu_ns": cpu_ns, "sampled_ns": sampled_ns}
    app.add("recording", id=number, source=source, **facts, **times)
    stacks, numbers = defaultdict[Stack, int](count(first_stack).__next__), defaultdict[str, int](count(1).__next__)
    names = {name: name and obsdk.redact(name) for name in {sample.thread_name for sample in recording.samples}}
    spans = (place.span_id, place.stage_span_id)
    samples = (
        (number, kind, stacks[stack], n, weight, idle, shifted(time_ns), tid, names[name], detail, *spans)
        for kind, stack, n, weight, idle, time_ns, tid, name, detail in recording.samples
    )
    app.extend("sample", (*_SAMPLE_COLUMNS, "detail", "span_id", "stage_span_id"), samples)
    frames = [list(map(numbers.__getitem__, stack.frames)) for stack in stacks]
    columns = (list(numbers), frames, [s.lines for s in stacks], [s.truncated for s in stacks], list(stacks.values()))
    app.sql(_ADD_STACKS, *(msgspec.json.encode(column).decode() for column in columns))
    gauges = ((number, name, shifted(time_ns), value) for name, time_ns, value in recording.gauges)
    app.extend("jvm_gauge", ("recording_id", "name", "time_ns", "value"), gauges)
    for (code, message), times_seen in recording.gaps.items():
        app.add_gap(code, f"{source}: {message}", REMEDIES.get(code), times_seen)


def _cpu_use(recording: Recording) -> tuple[int | None, int | None]:
    samples, cpu_ns = recording.samples, recording.cpu_ns
    if cpu_ns is None and (loads := sorted(recording.loads)):
        cpu_ns = round(sum(cores * (end - start) for (start, _), (end, cores) in pairwise(loads)))
        samples = [sample for sample in samples if loads[0][0] <= (sample.time_ns or 0) < loads[-1][0]]
    if not cpu_ns or not 0 < cpu_ns < 2**63:
        return None, None
    weights = [sample.weight for sample in samples if sample.kind == "cpu"]
    return cpu_ns, None if None in weights else min(sum(filter(None, weights)), 2**63 - 1)
