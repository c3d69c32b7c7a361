"""Split a thread's time by its counters."""

from obsdk._ingest.process.records import LogRecord

_COUNTERS = (
    ("on_cpu", "cpu_ns", 1),
    ("run_queue", "run_queue_ns", 1),
    ("classes_loaded", "classes", 1),
    ("class_loading", "class_ms", 1_000_000),
    ("jit", "jit_ms", 1_000_000),
    ("gc_pause", "gc_ms", 1_000_000),
)


def measures_between(start: LogRecord, end: LogRecord) -> dict[str, int]:
    """What the counters say of the time between two records of one thread. What they cannot say is left out."""
    measures = {}
    for name, counter, scale in _COUNTERS:
        before, after = getattr(start, counter), getattr(end, counter)
        if before is not None and after is not None and after >= before:
            measures[name] = (after - before) * scale
    if "on_cpu" in measures and "run_queue" in measures and end.time_ns >= start.time_ns:
        # The clocks are read one after another, and the thread can be preempted in between.
        elapsed = end.time_ns - start.time_ns
        measures["on_cpu"] = min(measures["on_cpu"], elapsed)
        measures["run_queue"] = min(measures["run_queue"], elapsed - measures["on_cpu"])
        measures["blocked"] = elapsed - measures["on_cpu"] - measures["run_queue"]
    return measures
