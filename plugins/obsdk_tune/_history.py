"""What a job's runs have shown: which settings to keep, and which ways led to worse."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import median
from typing import Literal, NamedTuple

from obsdk_tune import _knobs as knobs
from obsdk_tune._goal import LONGER, Goal
from obsdk_tune._summary import Summary
from obsdk_tune._tuning import Change
from obsdk_tune._yardstick import RECENT, Yardstick

Position = Mapping[str, float | str | None]
"""Settings' amounts, with `cores` for all those that size the cluster."""

_RUNS_TO_DECIDE = 3
_FOR_SPEED = {*knobs.CORES, *knobs.SPLITS, *knobs.SHUFFLES, *knobs.TASKS}


@dataclass(eq=False)
class Group:
    """The runs that had one set of settings."""

    settings: dict[str, str]
    runs: list[Summary] = field(default_factory=list)

    @property
    def good(self) -> list[Summary]:
        return [run for run in self.runs if run.status == "succeeded"]

    @property
    def cores(self) -> int:
        """Those that it asked for. What a run then gets varies with the queue, and with its input."""
        return max((run.cluster.asked for run in self.runs if run.cluster), default=0)


class Setback(NamedTuple):
    """A way from better settings to worse."""

    better: Position
    worse: Position
    just_now: bool


class History:
    def __init__(self, runs: Sequence[Summary], goal: Goal, fixed: Collection[str]) -> None:
        """`fixed` names the settings that the job overrides, so that giving them changed nothing."""
        self.runs, self.goal = runs, goal
        self.tuned = {*_FOR_SPEED, runs[-1].heap_setting}.difference(fixed)
        if runs[-1].manager != "local":
            self.tuned.discard(knobs.MASTER)
        groups: dict[object, Group] = {}
        for run in runs:
            settings = {name: value for name, value in run.settings.items() if name in self.tuned}
            key = tuple((name, knobs.amount(name, settings[name])) for name in knobs.differences({}, settings))
            self.latest = groups.setdefault(key, Group(settings))
            self.latest.runs.append(run)
        self.yardstick = Yardstick([group.good for group in groups.values()])
        self.changes: list[Change] = []
        self.undecided = False
        """Whether the latest settings need another run."""
        self._setbacks: list[Setback] = []
        self.kept, *later = groups.values()
        self.most_cores = self._cores_today(self.kept)
        """Among the settings that were ever kept."""
        self._slowdown = 0.0
        """The logarithm of the kept settings' time over the time that users count on."""
        for group in later:
            self._judge(group)

    @property
    def longest_s(self) -> float:
        """The limit of the goal `cost`. It goes by the time that users count on, so that tenths do not add up."""
        return self.yardstick.usage(self.kept.good).seconds / math.exp(self._slowdown) * (1 + LONGER)

    def standing(self, now: Position, wanted: Position) -> Literal["untried", "suspect", "barred"]:
        """A step is suspect if it was only ever tried with others, and may then be tried by itself."""
        alike = [
            (setback, name)
            for setback in self._setbacks
            for name in wanted.keys() & setback.worse.keys()
            if _same_way(now[name], wanted[name], setback.better[name], setback.worse[name])
        ]
        if not alike:
            return "untried"
        alone = [(setback, name) for setback, name in alike if setback.worse.keys() <= wanted.keys()]
        halfway = len(alone) == 1 and all(_is_halfway(now[name], wanted[name], s.worse[name]) for s, name in alone)
        return "barred" if any(setback.just_now for setback, _ in alike) or (alone and not halfway) else "suspect"

    def _cores_today(self, group: Group) -> int:
        """Dynamic allocation would have grown with the input, so a ceiling that tune put on it must grow too."""
        cores = 0
        for run in group.runs:
            if run.cluster:
                grown = run.cluster.cores * self.yardstick.growth(run) if run.dynamic else 0
                cores = max(cores, run.cluster.cores, min(int(grown), run.cluster.asked))
        return cores

    def _judge(self, new: Group) -> None:
        old = self.kept
        change = Change(
            run_id=new.runs[0].id,
            start_ms=new.runs[0].start_ms,
            settings=knobs.differences(old.settings, new.settings),
            runs=len(new.runs),
        )
        self.changes.append(change)
        slowdown = 0.0
        if not new.good:
            change.outcome = "taken back" if old.good and self._is_to_blame(new) else "unknown"
        elif old.good:
            slowdown = self._compare(old, new, change)
        else:
            change.outcome = "kept"
        if change.outcome == "taken back":
            self._note_setback(old, new, just_now=new is self.latest)
        elif change.outcome == "kept" or not old.good:
            self.kept, self._slowdown = new, slowdown
            self.most_cores = max(self.most_cores, self._cores_today(new))
            if old.good and not self._rescued(old, new):
                self._note_setback(new, old, just_now=False)
        elif new is self.latest and new.good:
            self.undecided = True

    def _compare(self, old: Group, new: Group, change: Change) -> float:
        """Fill the change in, and give the new settings' slowdown.

        Code and clusters drift, so the runs that count are those nearest to the last switch between the two.
        """
        switch = min(old.good[-1].start_ms, new.good[-1].start_ms)
        earlier, later = (sorted(g.good, key=lambda run: abs(run.start_ms - switch))[:RECENT] for g in (old, new))
        before, after = map(self.yardstick.usage, (earlier, later))
        doubt, longer = self.yardstick.doubt(earlier, later), math.log(after.seconds / before.seconds)
        gain = math.log(self.goal.score(before) / self.goal.score(after))
        change.saved_s, change.beyond_noise = before.seconds - after.seconds, max(abs(gain), abs(longer)) > doubt
        change.saved_core_hours = before.core_hours - after.core_hours if old.cores and new.cores else None
        if self._rescued(old, new):
            change.outcome = "kept"
            return 0
        too_slow = self._slowdown + longer - math.log1p(LONGER) if self.goal.name == "cost" else -math.inf
        # A queue or a slow machine shows in the time between tasks, and one such run must not undo a saving.
        idle_before, idle_after = (median(run.seconds - run.working_s for run in runs) for runs in (earlier, later))
        unrelated = max(idle_after - idle_before, 0) / after.seconds
        # Whoever paid for a much faster run would lose more than the goal allows by going back.
        if -longer > max(math.log1p(LONGER), doubt) or (gain > 0 and too_slow <= 0):
            change.outcome = "kept"
        elif -gain > doubt + unrelated or too_slow > doubt / 2 + unrelated or len(later) >= _RUNS_TO_DECIDE:
            change.outcome = "taken back"
        # Users count on the oldest settings' time, and on a shorter one that was paid for or has become usual.
        is_windfall = gain > 0 and len(new.good) < _RUNS_TO_DECIDE
        return self._slowdown + longer if is_windfall else max(self._slowdown + longer, 0)

    def _rescued(self, old: Group, new: Group) -> bool:
        """Whether the new settings came because the old had stopped working."""
        last = [run for run in old.runs if run.start_ms <= new.runs[0].start_ms][-1:]
        return any(self._broke(run) or any(trouble.settings for trouble in run.troubles) for run in last)

    def _is_to_blame(self, group: Group) -> bool:
        """One unfinished run may be going still."""
        overdue = any(run.seconds > 2 * self.longest_s for run in group.runs)
        broken = [run for run in group.runs if self._broke(run)]
        return overdue or len(broken) > 1 or any(run.status == "failed" for run in broken)

    @staticmethod
    def _broke(run: Summary) -> bool:
        return run.status != "succeeded" and not (run.troubles and all(t.blameless for t in run.troubles))

    def _note_setback(self, better: Group, worse: Group, just_now: bool) -> None:
        if worse.good and not any(map(self.yardstick.is_near, worse.good)):
            return  # It says little about today's input.
        names = knobs.differences(better.settings, worse.settings)
        ends = (position({name: g.settings.get(name) for name in names}, g.cores) for g in (better, worse))
        self._setbacks.append(Setback(next(ends), next(ends), just_now))


def position(settings: Mapping[str, str | None], cores: int) -> Position:
    amounts = {name: knobs.amount(name, value) for name, value in settings.items() if name not in knobs.CORES}
    return amounts | {"cores": float(cores)} if settings.keys() & knobs.CORES else amounts


def _same_way(now: object, wanted: object, better: object, worse: object) -> bool:
    match now, wanted, better, worse:
        case float(start), float(end), float(good), float(bad):
            return (end - start) * (bad - good) > 0
    return wanted == worse


def _is_halfway(now: object, wanted: object, worse: object) -> bool:
    """Whether it goes at most half as far, by ratio."""
    match now, wanted, worse:
        case float(start), float(end), float(bad) if min(start, end, bad) > 0:
            return 2 * abs(math.log(end / start)) <= abs(math.log(bad / start)) + 1e-9
    return False
