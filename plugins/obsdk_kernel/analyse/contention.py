"""The `cpu_contention` finding."""

from collections.abc import Iterator

import obsdk
from obsdk import Fix, edits
from obsdk_kernel.analyse.views import TASK_TIME

_LEAST_SHARE = 0.15
_LEAST_NS = 500_000_000
# A stream's task that sleeps for more than this, and more than it computes, keeps up however late it is woken.
_SLACK = 0.1
RIVALS = {
    "other_process": "other processes",
    "quota": "the cgroup's CPU quota",
    "jit": "the JVM's JIT compiler",
    "gc": "the JVM's garbage collector",
    "job": "the job's own threads and workers",
    "scheduler": "switching and idle cores",
    "unknown": "causes that were not recorded",
}
# By the rival that took the most.
_FIXES = {
    "other_process": [Fix("move the other work off these hosts"), Fix("reserve cores for the job with a cpuset")],
    "quota": [Fix("raise or remove the container's CPU limit"), Fix("run fewer tasks at once in the container")],
    "jit": [Fix("leave each JVM a core beyond its task slots"), Fix("reuse JVMs that are already warm")],
    "gc": [Fix("enlarge the heap"), Fix("leave the collector a core"), Fix("allocate less", changes_code=True)],
    "job": [Fix("add CPUs without adding task slots"), Fix("start fewer threads in each task", changes_code=True)],
    "scheduler": [Fix("look for a CPU limit or a narrow CPU affinity, which leave cores idle")],
    "unknown": [Fix("run with `obsdk run --kernel` to see who has the CPU: the job, another process or a CPU limit")],
}
# A busy task also sleeps, through GC pauses, which grow when CPUs are short.
_TOTALS = f"""
    select sum(run_queue), sum(known), sum(elapsed),
           bool_or(run_queue > {_LEAST_SHARE} * known and blocked <= greatest({_SLACK} * known, on_cpu))
    from {TASK_TIME} where not warm_up"""
_QUEUES = f"select task_id, run_queue from {TASK_TIME} where not warm_up and run_queue > 0"
_WAITS = f"cpu_wait join task_part using (span_id) semi join (from {TASK_TIME} where not warm_up) using (task_id)"
_SHARES = f"select lost_to, sum(ns) / sum(sum(ns)) over () from {_WAITS} group by 1 order by 2 desc, 1"
_NEIGHBOURS = f"""
    select comm from {_WAITS} join kernel_thread using (thread_id)
    where lost_to = 'other_process' and comm is not null group by 1 order by sum(ns) desc, 1 limit 3"""


class CpuContention(obsdk.Cause):
    """Tasks waited for a CPU for 15% of their time, and half a second in all.

    Free the cores of whatever else runs there, or add cores without adding slots. The price is that of the wait.
    """

    kind = "cpu_contention"
    label = "CPU contention"
    lost_s: float
    share: float
    lost_to_s: dict[str, float]
    """By rival, largest first."""
    neighbours: list[str]
    """The busiest threads of other processes."""

    def words(self, app: obsdk.Application) -> obsdk.Words:
        top, evidence = next(iter(self.lost_to_s)), _waited(self.lost_s, self.share)
        if set(self.lost_to_s) != {"unknown"}:
            shown = [(rival, s) for rival, s in self.lost_to_s.items() if s >= self.lost_s / 100]
            evidence += ": " + ", ".join(f"{obsdk.format_seconds(s)} to {RIVALS[rival]}" for rival, s in shown)
        evidence += f"; the busiest other threads were {', '.join(self.neighbours)}" if self.neighbours else ""
        summary = "Waiting for a CPU" + ("" if top == "unknown" else f" (mostly lost to {RIVALS[top]})")
        no_help = "more task slots on the same cores: they would only lengthen the queue"
        return obsdk.Words(summary, f"tasks {evidence}", _FIXES[top], no_help)

    def matters(self, saving_s: float, app: obsdk.Application) -> bool:
        return True  # It has thresholds of its own, and slows every stage whether on the critical path or not.


def _waited(seconds: float, share: float) -> str:
    return f"waited {obsdk.format_seconds(seconds)} for a CPU, {share:.0%} of their time"


def find_contention(app: obsdk.Application) -> Iterator[CpuContention | obsdk.Looked]:
    [(lost, known, elapsed, has_no_slack)] = app.sql(_TOTALS)
    if not known:
        return
    if lost < max(_LEAST_NS, _LEAST_SHARE * known):
        if known >= elapsed / 2:
            yield obsdk.Looked(CpuContention)
    elif app.streaming and not has_no_slack:
        app.notes.append(f"Tasks {_waited(lost / 1e9, lost / known)}, but those that waited also had time to spare.")
    else:
        yield CpuContention(
            lost_s=lost / 1e9,
            share=lost / known,
            lost_to_s={rival: round(share * lost) / 1e9 for rival, share in app.sql(_SHARES)},
            neighbours=[name for (name,) in app.sql(_NEIGHBOURS)],
            edits=() if app.streaming else (edits.Shorten(dict(app.sql(_QUEUES))),),
        )
