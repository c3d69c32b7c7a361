"""From a recording's events to each thread's states."""

from enum import IntEnum
from functools import cached_property

import numpy as np

from obsdk_kernel._columns import ABSENT, BEGINNING, FOREVER, Columns, Ints, concatenate, filled, latest, pick, take
from obsdk_kernel._recording import Recording, Stretch
from obsdk_kernel.analyse.wakeups import wakeups
from obsdk_kernel.perf.format import Cause

# prev_state marks preemption with a bit that depends on the kernel's version, but never one of the low eight.
_SLEEPING_BITS = 0xFF
_DEAD_BITS = 0x70


class State(IntEnum):
    RUNNING = 0
    RUNNABLE = 1
    BLOCKED = 2
    UNKNOWN = 3


class _Step(IntEnum):
    IN = 0
    PREEMPTED = 1
    SLEPT = 2
    WOKEN = 3
    BORN = 4
    GONE = 5
    EXEC = 6


_STATE_AFTER = np.array(
    [State.RUNNING, State.RUNNABLE, State.BLOCKED, State.RUNNABLE, State.RUNNABLE, ABSENT, State.RUNNING], np.int64
)


class Timeline:
    """The kernel reuses thread ids, so states belong to a life: a row of `lives`, which is ordered by id."""

    def __init__(self, recording: Recording) -> None:
        self.recording = recording
        wakes = wakeups(recording)
        self.has_wakeups = wakes is not None
        steps = _steps(recording, wakes)
        first = _differs(steps["tid"]) | (steps["step"] == _Step.BORN)
        steps["life"] = np.cumsum(first) - 1
        born = steps["step"][first] == _Step.BORN
        self.lives: Columns = {"tid": steps["tid"][first], "start": np.where(born, steps["time"][first], BEGINNING)}
        self.lives["parent"] = np.where(born, self.life_at(steps["waker"][first], steps["time"][first]), ABSENT)
        states = _states(_without_idle_wakeups(steps), recording.end)
        wakers = self.life_at(states["waker"], states["end"])
        unrecorded = (states["waker"] > 0) & (wakers == ABSENT) & (states["state"] == State.BLOCKED)
        states |= {"waker": wakers, "cause": np.where(unrecorded, Cause.OTHER_PROCESS, states["cause"])}
        self.states = _unknown_where_lost(states, recording.losses)
        """Columns life, start, end, state, cpu, waker (a life) and cause, ordered by life and time."""

    def life_at(self, tids: Ints, times: Ints) -> Ints:
        return latest(self.lives["tid"], self.lives["start"], tids, times)

    def running_on(self, cpus: Ints, times: Ints) -> Ints:
        """The life that was on each CPU at each time: the one that the CPU's next switch takes off it."""
        lives = filled(len(times))
        for cpu in self.cpus.keys() & set(cpus.tolist()):
            runs, asked = self.cpus[cpu], cpus == cpu
            row = np.searchsorted(runs["start"], times[asked], side="right") - 1
            lives[asked] = np.where((row >= 0) & (runs["end"][row] > times[asked]), runs["life"][row], ABSENT)
        return lives

    @cached_property
    def cpus(self) -> dict[int, Columns]:
        """What ran on each CPU, in order."""
        runs = take(self.states, (self.states["state"] == State.RUNNING) & (self.states["cpu"] != ABSENT))
        runs = take(runs, np.argsort(runs["start"], kind="stable"))
        return {cpu: take(runs, runs["cpu"] == cpu) for cpu in np.unique(runs["cpu"]).tolist()}

    @cached_property
    def pids(self) -> Ints:
        """Each life's process, where the trace tells."""
        sources = [(kind, "tid", "pid") for kind in ("context_switch", "task_fork", "dump")]
        sources += [(kind, "current", "current_pid") for kind in ("switch", "waking", "wakeup")]
        if self.recording.tracer.startswith("lttng"):  # to perf, child_pid is the thread
            sources.append(("fork", "child", "child_pid"))
        return self._last_known(sources)

    @cached_property
    def names(self) -> list[str | None]:
        names = self._last_known(
            [("dump", "tid", "comm"), ("switch", "prev", "prev_comm"), ("task_name", "tid", "comm")]
        )
        for life in np.argsort(self.lives["start"]).tolist():
            if names[life] == ABSENT and (parent := self.lives["parent"][life]) != ABSENT:
                names[life] = names[parent]
        texts = [*self.recording.texts, None]
        return [texts[name] for name in names.tolist()]

    @cached_property
    def inner_ids(self) -> dict[tuple[int, int], list[int]]:
        """The lives that knew themselves by each (PID namespace, thread id)."""
        found: dict[tuple[int, int], list[int]] = {}
        for kind, tid in (("dump", "tid"), ("dump_namespace", "tid"), ("fork", "child")):
            if events := self.recording.events.get(kind):
                lives = self.life_at(events[tid], events["time"]).tolist()
                for life, *key in zip(lives, events["pid_ns"].tolist(), events["inner_tid"].tolist(), strict=True):
                    if life != ABSENT:
                        found.setdefault((key[0], key[1]), []).append(life)
        return found

    def _last_known(self, sources: list[tuple[str, str, str]]) -> Ints:
        values = filled(len(self.lives["tid"]))
        for kind, tid, column in sources:
            if column in (events := self.recording.events.get(kind, {})):
                lives = self.life_at(events[tid], events["time"])
                known = (lives != ABSENT) & (events[column] != ABSENT)
                values[lives[known]] = events[column][known]
        return values


def _steps(recording: Recording, wakes: Columns | None) -> Columns:
    """Everything that changes a thread's state, ordered by thread and time."""
    events, nothing = recording.events, filled(0)
    parts = [dict.fromkeys(("time", "order", "cpu", "tid", "step", "waker", "cause"), nothing)]

    def add(rows: Columns, tid: str, step: Ints | int, **more: Ints) -> None:
        common = {name: rows[name] for name in ("time", "order", "cpu")}
        parts.append(common | {"tid": rows[tid], "step": np.broadcast_to(step, len(rows[tid]))} | more)

    if rows := events.get("context_switch"):
        ways = [rows["out"] == 0, rows["preempted"] != 0]
        add(rows, "tid", np.select(ways, [_Step.IN, _Step.PREEMPTED], _Step.SLEPT))
        if rows := events.get("task_exit"):
            add(rows, "tid", _Step.GONE)
        if rows := events.get("task_name"):
            add(take(rows, rows["exec"] != 0), "tid", _Step.EXEC)
    elif rows := events.get("switch"):
        left = [rows["prev_state"] & _SLEEPING_BITS == 0, rows["prev_state"] & _DEAD_BITS != 0]
        add(rows, "prev", np.select(left, [_Step.PREEMPTED, _Step.GONE], _Step.SLEPT))
        add(rows, "next", _Step.IN)
    if rows := events.get("task_fork"):
        add(take(rows, rows["time"] > 0), "tid", _Step.BORN, waker=rows["parent"][rows["time"] > 0])
    elif rows := events.get("fork"):
        add(rows, "child", _Step.BORN, waker=rows["parent"])
    if wakes:
        add(wakes, "tid", _Step.WOKEN, waker=wakes["waker"], cause=wakes["cause"])
    steps = concatenate(parts)
    # In a recording of one job, a thread that never leaves a CPU is another's. 0 is every CPU's idle task.
    switched = steps["tid"][np.isin(steps["step"], (_Step.PREEMPTED, _Step.SLEPT, _Step.GONE))]
    is_recorded = np.isin(steps["tid"], switched) | (recording.whole_system and len(switched) > 0)
    steps = take(steps, is_recorded & (steps["tid"] > 0))
    return take(steps, np.lexsort((steps["order"], steps["time"], steps["tid"])))


def _differs(values: Ints) -> np.typing.NDArray[np.bool_]:
    return np.asarray(np.diff(values, prepend=ABSENT) != 0)


def _neighbour(steps: Columns, column: str, by: int) -> Ints:
    """The column's value `by` rows further on in the same life."""
    rows = np.arange(len(steps["life"])) + by
    rows[(rows < 0) | (rows >= len(rows))] = ABSENT
    return np.where(pick(steps["life"], rows) == steps["life"], pick(steps[column], rows), ABSENT)


def _without_idle_wakeups(steps: Columns) -> Columns:
    """Keep only the wakeups that end a sleep, and the exec that a recording starts with."""
    steps = take(steps, (steps["step"] != _Step.EXEC) | _differs(steps["life"]))
    step, before = steps["step"], _neighbour(steps, "step", -1)
    # A wakeup can overtake the switch that puts its thread to sleep.
    overtaken = (step == _Step.SLEPT) & (before == _Step.WOKEN) & (_neighbour(steps, "step", 1) == _Step.IN)
    steps["step"] = np.where(overtaken, _Step.PREEMPTED, step)
    return take(steps, (step != _Step.WOKEN) | (before == _Step.SLEPT) | (before == ABSENT))


def _states(steps: Columns, trace_end: int) -> Columns:
    step, after, next_cpu = steps["step"], _neighbour(steps, "step", 1), _neighbour(steps, "cpu", 1)
    state, is_last = _STATE_AFTER[step], after == ABSENT
    leaves_cpu = np.isin(after, (_Step.PREEMPTED, _Step.SLEPT, _Step.GONE))
    possible = np.where(state == State.RUNNING, leaves_cpu & (next_cpu == steps["cpu"]), ~leaves_cpu)
    woken = after == _Step.WOKEN
    states = {
        "life": steps["life"],
        "start": steps["time"],
        "end": np.where(is_last, trace_end, _neighbour(steps, "time", 1)),
        "state": np.where(possible | (is_last & (state != State.RUNNING)), state, State.UNKNOWN),
        # A preempted thread waits where it was, and a woken one where it will run.
        "cpu": np.select(
            [state == State.BLOCKED, np.isin(step, (_Step.WOKEN, _Step.BORN))], [ABSENT, next_cpu], steps["cpu"]
        ),
        "waker": np.select([woken, step == _Step.BORN], [_neighbour(steps, "waker", 1), steps["waker"]], ABSENT),
        "cause": np.where(woken, _neighbour(steps, "cause", 1), ABSENT),
    }
    dead = is_last & np.isin(steps["life"], steps["life"][step == _Step.GONE])
    return take(states, (state != ABSENT) & ~dead & (states["end"] > states["start"]))


def _unknown_where_lost(states: Columns, losses: list[Stretch]) -> Columns:
    """From a loss until its next event a thread may have done anything, unless it was running on another CPU."""
    cut = filled(len(states["start"]), FOREVER)
    for cpu in {loss.cpu for loss in losses}:
        starts, ends = np.array(sorted(loss[1:] for loss in losses if loss.cpu == cpu), np.int64).T
        first = np.searchsorted(np.maximum.accumulate(ends), states["start"], side="right")
        exposed = (states["state"] != State.RUNNING) | (states["cpu"] == cpu) | (cpu == ABSENT)
        cut = np.where(exposed, np.minimum(cut, np.append(starts, FOREVER)[first]), cut)
    hit = cut < states["end"]
    cut = np.maximum(cut, states["start"])
    known = states | {"end": np.minimum(cut, states["end"])}
    known |= {name: np.where(hit, ABSENT, states[name]) for name in ("waker", "cause")}
    lost = take(states | {"start": cut, "state": filled(len(cut), State.UNKNOWN)}, hit)
    joined = {name: np.concatenate([known[name], lost[name]]) for name in states}
    for name in ("cpu", "waker", "cause"):
        joined[name][joined["state"] == State.UNKNOWN] = ABSENT
    joined = take(joined, joined["end"] > joined["start"])
    return take(joined, np.lexsort((joined["start"], joined["life"])))
