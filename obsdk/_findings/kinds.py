"""The kinds that several frameworks share, with their evidence and their plain wording. Public as `obsdk.kinds`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal

from obsdk._findings.cause import Cause, Fix, Words
from obsdk._findings.failures.kinds import FailedJob as FailedJob
from obsdk._findings.failures.kinds import Failure as Failure
from obsdk._findings.failures.kinds import Retries as Retries
from obsdk._findings.failures.kinds import RunFailed as RunFailed
from obsdk._findings.failures.kinds import Traced as Traced
from obsdk._findings.stream_kinds import Backpressure as Backpressure
from obsdk._findings.stream_kinds import Bottleneck as Bottleneck
from obsdk._findings.stream_kinds import Lag as Lag
from obsdk._findings.stream_kinds import Outages as Outages
from obsdk._findings.stream_kinds import Restart as Restart
from obsdk._findings.stream_kinds import Skew as Skew
from obsdk._findings.stream_kinds import Straggler as Straggler
from obsdk._findings.stream_limits import BlockedInput as BlockedInput
from obsdk._findings.stream_limits import FallingBehind as FallingBehind
from obsdk._findings.stream_limits import HotInstance as HotInstance
from obsdk._findings.stream_limits import Overloaded as Overloaded
from obsdk._findings.stream_limits import OverloadedOperator as OverloadedOperator
from obsdk._findings.stream_limits import OverloadedSource as OverloadedSource
from obsdk._findings.stream_limits import SlowInstance as SlowInstance
from obsdk._findings.stream_limits import Stalled as Stalled
from obsdk._text import counted, format_bytes, format_seconds

if TYPE_CHECKING:
    from obsdk._model.application import Application


class HeavyTasks(Skew):
    partition: int | None
    task_s: float
    median_task_s: float
    rows: int | None
    median_rows: int
    bytes: int | None
    median_bytes: int
    rows_written: int | None
    median_rows_written: int
    spilled_bytes: int | None
    heavy_tasks: int
    tasks: int
    from_input: bool
    sets_floor: bool

    def words(self, app: Application) -> Words:
        if (self.rows or 0) >= 2 * max(self.median_rows, 1):
            had, usual = f"{self.rows:,} rows", f"{self.median_rows:,} rows"
        elif (self.bytes or 0) >= 2 * max(self.median_bytes, 1 << 16):
            had, usual = format_bytes(self.bytes or 0), format_bytes(self.median_bytes)
        else:
            had, usual = f"{self.rows_written:,} rows written", f"{self.median_rows_written:,} rows written"
        evidence = f"partition {self.partition}: {format_seconds(self.task_s)}, {had}"
        evidence += f"; median {format_seconds(self.median_task_s)}, {usual}"
        if self.heavy_tasks > 1:
            evidence += f"; {self.heavy_tasks:,} of {self.tasks:,} partitions are like it"
        if self.spilled_bytes:
            evidence += f"; it spilled {format_bytes(self.spilled_bytes)}"
        fix = "split the large inputs" if self.from_input else "spread the hot key over more partitions"
        return Words(
            "Uneven input" if self.from_input else "One hot key" if self.heavy_tasks == 1 else "Key skew",
            evidence,
            [Fix(fix, changes_code=True)],
            f"more {app.term('executor')}s: one task sets the floor" if self.sets_floor else None,
            "a replay with the stage's work spread evenly over its tasks",
        )


class SlowTasks(Straggler):
    partition: int | None
    process: str | None
    host: str | None
    slow_place: str | None
    slow_tasks: int
    tasks: int
    task_s: float
    usual_s: float
    load: float
    """The slowest task's data, over the median's."""
    input_recorded: bool

    def words(self, app: Application) -> Words:
        took, usual, place = format_seconds(self.task_s), format_seconds(self.usual_s), self.slow_place
        data = "no more data" if self.input_recorded else "no recorded input that would explain it"
        data = f"its {self.load:.1f} times the data allowed for" if self.load >= 1.5 else data
        if place:
            summary = f"A slow {place.split()[0]}"
            seen = (
                f"{self.slow_tasks:,} tasks on {place} were slow, with {data}: up to {took}, against {usual} elsewhere"
            )
        else:
            summary = "A straggling task" if self.slow_tasks == 1 else "Straggling"
            seen = f"partition {self.partition} on {self.process} took {took}, against {usual} for its peers"
            seen += f", with {data}"
            seen += f"; {self.slow_tasks:,} of {self.tasks:,} tasks are like it" if self.slow_tasks > 1 else ""
        return Words(
            summary,
            seen,
            [Fix(f"check {place}, or run without it" if place else "find what those tasks waited for")],
            "repartitioning: the data is already even" if self.input_recorded and self.load < 1.5 else None,
            "a replay with those tasks as fast as their peers",
        )


class UnevenTasks(Cause):
    """A task held its stage up, and the log cannot tell more work from a delay.

    Compare that task's input with its peers'.
    """

    kind = "uneven_tasks"
    partition: int | None
    task_s: float
    median_task_s: float
    running: bool

    def words(self, app: Application) -> Words:
        return Words(
            "A task took far longer than its peers, and the log does not say why",
            f"partition {self.partition} {'was still running after' if self.running else 'took'} "
            f"{format_seconds(self.task_s)}, against a median of {format_seconds(self.median_task_s)}",
            [Fix("compare that task's input with its peers'; if it is no larger, find what the task waited for")],
            basis="the log cannot tell more work from a delay here, so this has no price",
        )


class Gc(Cause):
    """Garbage collection paused tasks for a tenth of their time or more.

    Give the JVM a larger heap, or keep less in it. The price is that of the pauses.
    """

    kind = "gc"
    label = "GC"
    gc_share: float
    gc_s: float

    def words(self, app: Application) -> Words:
        return Words(
            "Garbage collection",
            f"GC pauses were {self.gc_share:.0%} of the tasks' {format_seconds(self.gc_s / self.gc_share)}",
            [Fix("give the JVM a larger heap, or keep less in it")],
            basis="a replay without the pauses",
        )


class ShuffleWait(Cause):
    """Tasks waited for shuffled data for a tenth of their time or more.

    Shuffle less, or fetch more at a time. Some fetching must remain, so the figure is a bound.
    """

    kind = "shuffle_wait"
    wait_share: float
    run_s: float
    bytes: int | None
    tasks: int

    def words(self, app: Application) -> Words:
        fetched = f", fetching {format_bytes(self.bytes)}" if self.bytes else ""
        return Words(
            "Waiting for shuffle data",
            f"tasks waited for {self.wait_share:.0%} of their {format_seconds(self.run_s)}{fetched}",
            [Fix("shuffle less, or fetch more at a time")],
            basis="a replay with no waiting at all, though some fetching must remain",
        )


class Spill(Cause):
    """Tasks wrote data to disk because it did not fit in memory.

    Give each task more memory, or less data. Logs have no time for spilling, so the figure is a bound.
    """

    kind = "spill"
    spill_disk_bytes: int | None
    spill_memory_bytes: int | None
    spill_rows: int | None
    peak_memory_bytes: int | None
    tasks: int
    spilled_tasks: int
    from_input: bool
    has_peers: bool
    """Whether enough like tasks did not spill to show what those that did could have taken."""

    def words(self, app: Application) -> Words:
        disk, memory = self.spill_disk_bytes, self.spill_memory_bytes
        amount = f"{format_bytes(disk)} to disk" if disk else f"{self.spill_rows or 0:,} rows"
        amount += f" ({format_bytes(memory)} in memory)" if memory else ""
        bound = "is all the time of the tasks that spilled"
        bound = "has those tasks run at the best rate of the ones that did not spill" if self.has_peers else bound
        return Words(
            "Spilling to disk",
            f"{self.spilled_tasks:,} of {self.tasks:,} tasks spilled {amount}",
            [Fix("give each task more memory, or less data")],
            basis=f"the log has no time for spilling; the bound {bound}",
        )


class TinyTasks(Cause):
    """A stage has many tasks that are a quarter overhead, or very many with almost no data.

    Run fewer, larger tasks. The price is the overhead of the tasks that would go.
    """

    kind = "tiny_tasks"
    tasks: int
    slots: int
    suggested_tasks: int
    median_task_s: float
    overhead_share: float
    rows: int | None
    bytes: int | None
    from_input: bool

    def words(self, app: Application) -> Words:
        each = format_seconds(self.median_task_s) + (f", {self.rows / self.tasks:,.0f} rows" if self.rows else "")
        each += f", {format_bytes(self.bytes / self.tasks)}" if self.bytes else ""
        measured = self.figure == "price"
        return Words(
            "Running tiny tasks",
            f"{self.tasks:,} tasks on {self.slots:,} slots, each about {each}; "
            f"{'' if measured else 'at least '}{self.overhead_share:.0%} of their time is overhead",
            [Fix(f"run about {self.suggested_tasks:,} tasks instead")],
            basis="a replay with fewer tasks, less the overhead of the rest"
            if measured
            else "the log cannot tell work from overhead inside a task, so this has no price",
        )


class IdleCores(Cause):
    """A long stage has tasks for half the slots or fewer; or half the cores would take under 5% longer.

    Split the stage, priced with its work over every slot; or run on fewer cores, which saves core-hours.
    """

    kind = "idle_cores"


class TooFewTasks(IdleCores):
    tasks: int
    slots: int
    suggested_tasks: int
    longest_s: float
    rows: int | None
    bytes: int | None
    from_input: bool

    def words(self, app: Application) -> Words:
        data = f" for {self.rows:,} rows" if self.rows else ""
        doubt = "" if self.figure == "price" else "; the log does not show that it can be divided"
        return Words(
            "Running too few tasks",
            f"{counted(self.tasks, 'task')} of up to {format_seconds(self.longest_s)}{data}, "
            f"with {self.slots:,} slots to run on",
            [Fix(f"split the stage into at least {self.suggested_tasks:,} tasks")],
            f"more {app.term('executor')}s: there are no tasks for them",
            f"a replay with the stage's work divided over every slot{doubt}",
        )


class TooManyCores(IdleCores):
    cores: int
    suggested_cores: int
    longer_s: float
    core_hours: float
    saving_core_hours: float

    def words(self, app: Application) -> Words:
        fewer = counted(self.suggested_cores, "core")
        return Words(
            f"It would run about as fast on {self.suggested_cores:,} of its {self.cores:,} cores",
            f"a replay on {fewer} takes {format_seconds(self.longer_s)} longer, "
            f"and {self.saving_core_hours:.2g} fewer core-hours of {self.core_hours:.2g}",
            [Fix(f"run on {fewer}, if the data still fits in memory")],
            basis="this saves core-hours, not time",
        )


_GAP_WORDS = {
    "between": ("The driver working alone", "cut that work, overlap it with the jobs, or move it into tasks"),
    "within": ("The driver's planning and committing", "simplify the plan, or list and commit fewer files"),
    "many": ("The driver's time between many small jobs", "run fewer, larger jobs, or several at once"),
    "idle": ("An interactive session mostly sat idle", "nothing, if someone was typing"),
}


class DriverGap(Cause):
    """No task ran for a second or more, while the driver worked alone.

    Cut that work, overlap it, or move it into tasks. The price is the gap, and its range starts at nothing. For work
    on collected rows, within a query, and for many short gaps, the figure is a bound.
    """

    kind = "driver_gap"
    label = "driver gaps"
    where: Literal["between", "within", "many", "idle"]
    """Between queries, within one, among many small jobs, or in a session that waited for its user."""
    place: str
    longest_s: float
    at_s: float
    gaps: int
    total_s: float

    def words(self, app: Application) -> Words:
        summary, fix = _GAP_WORDS[self.where]
        evidence = f"no task ran for {format_seconds(self.longest_s)} {self.place}"
        evidence += f"; {format_seconds(self.total_s)} in all such gaps" if self.gaps > 1 else ""
        if self.where == "idle":
            return Words(
                summary, evidence, [Fix(fix)], basis="the session probably waited for its user, so this has no price"
            )
        doubt = "the log does not show how much of that can go" if self.figure == "price" else "some must remain"
        return Words(
            summary,
            evidence,
            [Fix(fix, changes_code=True)],
            f"more {app.term('executor')}s: they would idle too",
            f"a replay without those gaps, though {doubt}",
        )


class Startup(Cause):
    """Starting, and waiting for executors, took 30 s and a tenth of the run.

    Check the cluster's queue, and what is shipped and loaded at start. The figure is a bound.
    """

    kind = "startup"
    before_first_stage_s: float
    executor_wait_s: float
    no_task_ran: bool = False

    def words(self, app: Application) -> Words:
        executors = f"{app.term('executor')}s"
        waited = f"{format_seconds(self.executor_wait_s)} waiting for {executors}"
        if self.no_task_ran:
            fix = f"check that the cluster's queue has room for {executors} of the size asked for, and that they start"
            return Words(
                f"No task ever ran: the job is waiting for {executors}", f"{waited}, and none came", [Fix(fix)]
            )
        evidence = f"{format_seconds(self.before_first_stage_s)} before the first stage"
        evidence += f", and {waited}" if self.executor_wait_s else ""
        fixes = [Fix("check the cluster's queue, and what is shipped and loaded at start")]
        if not app.interactive:
            return Words("Start-up", evidence, fixes, basis="the whole of that time, though some start-up must remain")
        summary = f"Waiting for {executors}" if self.executor_wait_s else "An interactive session mostly sat idle"
        basis = f"only the wait for {executors}, since the session probably waited for its user before that"
        return Words(summary, evidence, fixes, basis=basis)


class WarmUp(Cause):
    """Tasks on a new JVM ran slower than their like on a warm one.

    Keep JVMs for longer, or warm them before they take tasks. The price has those tasks run warm. A cold driver
    that runs the tasks itself has none.
    """

    kind = "warm_up"
    label = "warm-up"
    explains = ("straggler",)
