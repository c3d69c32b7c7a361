"""What `obsdk scale` and `obsdk what-if` say of a stream, as JSON and as text."""

from collections.abc import Mapping
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

import obsdk
from obsdk import format_rate, format_seconds
from obsdk_diagnose.streams._sizing import Limit

_LISTED = 30
_LIMITS = {
    "skew": "one instance gets a hot key",
    "partitions": "it has no more partitions or key groups to share out",
    "external": "its instances wait for something that they share",
    "host": "the machines have no more cores",
}


class _Model(BaseModel):
    model_config = ConfigDict(defer_build=True)


class OperatorPlan(_Model):
    id: str
    name: str
    parallelism: int
    needed: int
    limit: Limit | None = Field(description="What more instances cannot cure.")
    busy: float | None = Field(description="The share of time for which its busiest instance works.")


class Step(_Model):
    """One rescale that was made."""

    parallelism: dict[str, int]
    predicted_per_s: float | None
    measured_per_s: float | None
    went_back: bool


class _Outlook(_Model):
    """Rates are source records a second, and None is unknown."""

    id: str
    input_per_s: float | None = Field(description="What comes, or the rate that was asked for.")
    actual_per_s: float | None = Field(description="What the job can sustain as it is.")
    predicted_per_s: float | None = Field(description="What it could after the change.")
    at_most: bool = Field(description="Whether that is only a bound; `caveats` then say why.")
    catch_up_s: float | None = Field(description="How long its backlog would then last; None also for never.")
    caveats: list[str]

    def _after(self) -> str:
        seconds = self.catch_up_s or 0
        caught_up = f", caught up in {format_seconds(seconds)}{' at best' * self.at_most}" if seconds >= 1 else ""
        return f"{'at most ' * self.at_most}{_rate(self.predicted_per_s)}{caught_up}"


class JobPlan(_Outlook):
    """A job with the parallelism that it needs."""

    name: str | None
    operators: list[OperatorPlan]
    outcome: Literal["unchanged", "applied", "went_back"] | None = Field(default=None, description="With `apply`.")
    measured_per_s: float | None = Field(default=None, description="What it could sustain after the last step.")
    steps: list[Step] = []

    @property
    def changes(self) -> dict[str, int]:
        """By the operator's id."""
        return {o.id: o.needed for o in self.operators if o.needed != o.parallelism}

    def __str__(self) -> str:
        comes = "" if self.input_per_s is None else f", for an input of {format_rate(self.input_per_s)}"
        lines = [self.name or self.id, f"as it is   {_rate(self.actual_per_s)}{comes}"]
        lines.append(f"as planned {self._after()}" if self.changes else "")
        shown = sorted(self.operators, key=lambda o: not o.limit and o.needed == o.parallelism)[:_LISTED]
        width = max(len(operator.name[:60]) for operator in shown) if shown else 0
        lines = [*filter(None, lines), "", f"{'':{width}}  busy   now  needed"]
        for o in (operator for operator in self.operators if operator in shown):
            busy, limit = "?" if o.busy is None else f"{o.busy:.0%}", o.limit and f"  {o.limit}: {_LIMITS[o.limit]}"
            lines.append(f"{o.name[:60]:{width}} {busy:>5} {o.parallelism:>5} {o.needed:>7}{limit or ''}")
        lines += [f"and {len(self.operators) - len(shown):,} more in --json"] * (len(shown) < len(self.operators))
        lines += ["", *self.caveats, *([] if self.changes else ["The plan changes nothing."])]
        for step in self.steps:
            rates = f"predicted {_rate(step.predicted_per_s)}, measured {_rate(step.measured_per_s)}"
            lines.append(f"Rescaled {spelt(step.parallelism)}: {rates}.")
            lines += ["That was no better, so the job has its earlier parallelism again."] * step.went_back
        return obsdk.printable("\n".join(lines).rstrip())


class Plan(_Model):
    """What `obsdk scale --json` prints; `str()` gives its text."""

    applications: list[JobPlan]

    def __str__(self) -> str:
        return "\n\n".join(map(str, self.applications))


class StreamPrediction(_Outlook):
    """What `obsdk what-if --json` prints for a stream; `str()` gives its text."""

    parallelism: dict[str, int]
    faster: dict[str, float]
    fixes: dict[int, str]
    limited_by: str | None = Field(description="The operator that would set the pace; None if the host would.")

    def __str__(self) -> str:
        pace = f"{self.limited_by or 'the host'} would set the pace" if self.predicted_per_s is not None else ""
        lines = [
            f"as it ran  {_rate(self.actual_per_s)}",
            f"predicted  {self._after()}",
            *(f"           with {name} at {count}" for name, count in self.parallelism.items()),
            *(f"           with {name} {factor:g} times as fast" for name, factor in self.faster.items()),
            *(f"           without finding {rank}, {kind}" for rank, kind in self.fixes.items()),
            *([f"           {pace}"] if pace else []),
            *self.caveats,
        ]
        return obsdk.printable("\n".join(lines))


def spelt(parallelism: Mapping[str, int]) -> str:
    return ", ".join(f"{name} to {count}" for name, count in parallelism.items())


def _rate(per_s: float | None) -> str:
    return "an unknown rate" if per_s is None else f"{format_rate(per_s)} records a second"
