"""Tune's answer, and its forms."""

from collections.abc import Iterator, Mapping
from typing import Literal

import numpy as np
from pydantic import Field

import obsdk
from obsdk import counted, format_seconds
from obsdk_tune._summary import CodeFix, Record

_CHANGES_SHOWN = 5


class Step(Record):
    """One way in which the next run differs from the latest, or a reason to wait for it."""

    settings: dict[str, str]
    why: str
    saving_s: float | None = None
    cures: str | None = Field(default=None, exclude=True, repr=False)
    """The `summary` of a change of code that it makes needless."""


class Change(Record):
    """What an earlier change of settings really saved on each run, on today's input; below 0 if it hurt."""

    run_id: str
    start_ms: int
    settings: dict[str, str | None]
    runs: int
    outcome: Literal["kept", "taken back", "unknown"] = "unknown"
    saved_s: float | None = None
    saved_core_hours: float | None = None
    beyond_noise: bool = False

    def __str__(self) -> str:
        if self.saved_s is None:
            result = "it made the job succeed" if self.outcome == "kept" else "no run with it has succeeded"
        else:
            result = f"{format_seconds(abs(self.saved_s))} {'faster' if self.saved_s >= 0 else 'slower'}"
            if (hours := self.saved_core_hours) is not None:
                result += f", {_figure(abs(hours))} {'fewer' if hours >= 0 else 'more'} core-hours"
            result += "" if self.beyond_noise else ", within the noise"
        return f"{self.outcome}: {assignments(self.settings)} ({counted(self.runs, 'run')}): {result}"


class Trial(Record):
    """A past run. Its `settings` are those that differ from the oldest run's."""

    id: str
    start_ms: int
    status: str
    settings: dict[str, str | None]
    seconds: float
    core_hours: float | None
    input: dict[str, float]


class Tuning(Record):
    """What `obsdk tune --json` prints; `str()` gives its text. `actual_` figures are the job's as it runs now."""

    job: str
    goal: str
    settings: dict[str, str] = Field(default_factory=dict)
    """All that the next run should be given, on top of the settings of the oldest run."""
    full_settings: dict[str, str] = Field(default_factory=dict)
    """With those that the oldest run had already, for a scheduler whose older logs expire."""
    predicted_s: float | None = None
    predicted_core_hours: float | None = None
    predicted_gib_hours: float | None = None
    predicted_price: float | None = None
    actual_s: float | None = None
    actual_core_hours: float | None = None
    actual_gib_hours: float | None = None
    actual_price: float | None = None
    settled: bool = False
    noise: float | None = None
    steps: list[Step] = Field(default_factory=list)
    changes: list[Change] = Field(default_factory=list)
    trials: list[Trial] = Field(default_factory=list)
    code_fixes: list[CodeFix] = Field(default_factory=list)
    notes: list[str] = Field(default_factory=list)
    flags: dict[str, str] = Field(default={}, exclude=True, repr=False)

    def arguments(self, full: bool = False) -> list[str]:
        """For spark-submit, after the job's own options. Where those have a flag for a setting, so do these."""
        arguments = []
        for name, value in (self.full_settings if full else self.settings).items():
            arguments += ["--conf", f"{name}={value}", *([self.flags[name], value] if name in self.flags else [])]
        return arguments

    def __str__(self) -> str:
        return obsdk.printable("\n".join(self._lines()))

    def _lines(self) -> Iterator[str]:
        state = f"settled: no gain exceeds the noise of {self.noise or 0:.0%}" if self.settled else "not settled"
        yield f"{self.job}: {counted(len(self.trials), 'run')}, goal {self.goal}, {state}"
        yield "\nGive the next run, on top of the oldest run's settings:" + ("" if self.settings else " nothing")
        yield from (f"  {name}={value}" for name, value in self.settings.items())
        rows = {
            "as it runs": (self.actual_s, self.actual_core_hours, self.actual_gib_hours, self.actual_price),
            "predicted": (self.predicted_s, self.predicted_core_hours, self.predicted_gib_hours, self.predicted_price),
        }
        yield ""
        for label, (seconds, *figures) in rows.items():
            forms = zip(("{} core-hours", "{} GiB-hours", "costs {}"), figures, strict=True)
            parts = [form.format(_figure(figure)) for form, figure in forms if figure is not None]
            yield "  ".join([f"{label:<10} {'unknown' if seconds is None else format_seconds(seconds):>9}", *parts])
        sections = {
            "Why": [_step(step) for step in self.steps],
            "Earlier changes": [str(change) for change in self.changes[-_CHANGES_SHOWN:]],
            "Needs a change of code": [_code_fix(fix) for fix in self.code_fixes],
            "Notes": self.notes,
        }
        for title, lines in sections.items():
            yield from [f"\n{title}", *(f"  {line}" for line in lines)] if lines else ()


def assignments(settings: Mapping[str, str | None]) -> str:
    return ", ".join(f"no {name}" if value is None else f"{name}={value}" for name, value in settings.items())


def _figure(value: float) -> str:
    if value >= 100:
        return f"{value:,.0f}"
    return np.format_float_positional(round(value, 6), 3, fractional=False, trim="-")


def _step(step: Step) -> str:
    saving = f"; saves {format_seconds(step.saving_s)}" if step.saving_s else ""
    return f"{assignments(step.settings)}: {step.why}{saving}" if step.settings else step.why


def _code_fix(fix: CodeFix) -> str:
    price = f"saves at most {format_seconds(fix.upper_bound_s)}" if fix.upper_bound_s else "no price"
    price = f"saves {format_seconds(fix.saving_s)}" if fix.saving_s else price
    place = f" at {fix.source}" if fix.source else ""
    return f"{fix.summary}{place} ({price}): {fix.text}"
