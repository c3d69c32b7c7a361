"""What the perf and CTF readers produce: the events that matter, as columns, under one set of names."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

import obsdk
from obsdk_kernel._columns import BEGINNING, FOREVER, Columns, concatenate, take


class Tracepoint(NamedTuple):
    """The names that tracers give one kind of event, and for each column the fields that may hold it."""

    pattern: str
    fields: dict[str, list[str]]


# `context.` is an LTTng context. The first field that an event has is taken.
_CURRENT = {"current": ["common_pid", "context.tid"]}
_WAKE = {**_CURRENT, "tid": ["tid", "pid"], "flags": ["common_flags"]}
_REQUEST = {**_CURRENT, "dev": ["dev"], "sector": ["sector"], "sectors": ["nr_sector"]}
_INNER = {"tid": ["tid"], "inner_tid": ["vtid"], "pid_ns": ["ns_inum"]}
TRACEPOINTS = {
    "switch": Tracepoint(
        r"(sched:)?sched_switch",
        {
            "prev": ["prev_tid", "prev_pid"],
            "next": ["next_tid", "next_pid"],
            "prev_state": ["prev_state"],
            "prev_comm": ["prev_comm"],
        },
    ),
    "waking": Tracepoint(r"(sched:)?sched_waking", _WAKE),
    "wakeup": Tracepoint(r"(sched:)?sched_wakeup", _WAKE),
    "fork": Tracepoint(
        r"(sched:)?sched_process_fork",
        {
            "parent": ["parent_tid", "parent_pid"],
            "child": ["child_tid", "child_pid"],
            "child_pid": ["child_pid"],
            "inner_tid": ["vtids"],
            "pid_ns": ["child_ns_inum"],
        },
    ),
    "dump": Tracepoint(r"lttng_statedump_process_state", {**_INNER, "pid": ["pid"], "comm": ["name"]}),
    "dump_namespace": Tracepoint(r"lttng_statedump_process_pid_ns", _INNER),
    "irq_entry": Tracepoint(r"(irq:)?irq_handler_entry", {"device": ["name"]}),
    "irq_exit": Tracepoint(r"(irq:)?irq_handler_exit", {}),
    "softirq_entry": Tracepoint(r"(irq[:_])?softirq_entry", {"vec": ["vec"]}),
    "softirq_exit": Tracepoint(r"(irq[:_])?softirq_exit", {}),
    "timer_entry": Tracepoint(r"(timer[:_])?hrtimer_expire_entry", {}),
    "timer_exit": Tracepoint(r"(timer[:_])?hrtimer_expire_exit", {}),
    "syscall_entry": Tracepoint(
        r"(compat_)?syscall_entry_\w+|((raw_)?syscalls:|compat_)?sys_(?!exit$|exit_(?!group$))\w+",
        {**_CURRENT, "number": ["id"]},
    ),
    "syscall_exit": Tracepoint(r"(compat_)?syscall_exit_\w+|exit_syscall|((raw_)?syscalls:)?sys_exit\w*", _CURRENT),
    "block_insert": Tracepoint(r"(block:)?block_rq_insert", _REQUEST),
    "block_issue": Tracepoint(r"(block:)?block_rq_issue", _REQUEST),
    "block_complete": Tracepoint(r"(block:)?block_rq_complete", _REQUEST),
    "log": Tracepoint(
        r"lttng_log4j2?:event",
        {
            "message": ["msg"],
            "logger": ["logger_name"],
            "level": ["int_loglevel"],
            "thread": ["thread_name"],
            "tid": ["context.vtid"],
            "pid": ["context.vpid"],
            "pid_ns": ["context.pid_ns"],
        },
    ),
}


class Stretch(NamedTuple):
    """A time on one CPU, or on any if that is ABSENT."""

    cpu: int
    start: int
    end: int


class Throttle(NamedTuple):
    """Between two readings, a cgroup's quota held these processes back for `ns`, summed over CPUs."""

    start: int
    end: int
    ns: int
    pids: list[int]


@dataclass
class Recording:
    """One host's events, by kind. Times are on the tracer's own clock.

    Beside its own fields each event has `time`, `cpu`, `order` (which breaks ties in time) and `name`. A text is an
    index into `texts`.
    """

    place: str
    tracer: str = "perf"
    host: str | None = None
    boot_id: str | None = None
    pid: int | None = None
    pid_ns: int | None = None
    monotonic: bool = False
    epoch_offset_ns: int | None = None
    resolution_ns: int = 1
    whole_system: bool = True
    events_read: int = 0
    start: int = FOREVER
    end: int = BEGINNING
    events: dict[str, Columns] = field(default_factory=dict)
    texts: dict[str, int] = field(default_factory=dict)
    losses: list[Stretch] = field(default_factory=list)
    """Where events are missing or cannot be trusted."""
    throttles: list[Throttle] = field(default_factory=list)
    gaps: list[tuple[str, str, str, int]] = field(default_factory=list)

    def gap(self, code: str, message: str, remedy: str, count: int = 1) -> None:
        self.gaps.append((code, message, remedy, count))

    def report_to(self, app: obsdk.Application) -> None:
        for code, message, remedy, count in self.gaps:
            app.add_gap(code, f"{self.place}: {message}", remedy, count)

    def intern(self, text: str) -> int:
        return self.texts.setdefault(text, len(self.texts))

    def set_events(self, parts_by_kind: Mapping[str, list[Columns]]) -> None:
        """Keep the events of each kind that has any, in time order."""
        for kind, parts in parts_by_kind.items():
            if len((joined := concatenate(parts))["time"]):
                self.events[kind] = take(joined, np.lexsort((joined["order"], joined["time"])))

    def is_of(self, host: str | None, boot_id: str | None) -> bool:
        """A container has a host name of its own, but shares the boot id."""
        if self.boot_id and boot_id:
            return self.boot_id == boot_id
        return bool(host and self.host and (f"{host}.".startswith(f"{self.host}.") or self.host.startswith(f"{host}.")))
