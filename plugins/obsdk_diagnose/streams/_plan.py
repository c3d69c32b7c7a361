"""What `obsdk scale` and `obsdk what-if` say of a stream."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

import obsdk
from obsdk import edits, format_rate, format_seconds
from obsdk_diagnose.streams._history import model_of
from obsdk_diagnose.streams._model import Change, Model
from obsdk_diagnose.streams._readings import Flags, Floats, either, known, ratio, readings_of, some
from obsdk_diagnose.streams._sizing import Limit, Sizing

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


class JobPlan(_Model):
    """Rates are source records a second, and None is unknown."""

    id: str
    name: str | None
    input_per_s: float | None = Field(description="What comes, or the rate that was asked for.")
    actual_per_s: float | None = Field(description="What the job can sustain as it is.")
    predicted_per_s: float | None = Field(description="What it could with the needed parallelism.")
    at_most: bool = Field(description="Whether that is only a bound; `caveats` then say why.")
    catch_up_s: float | None = Field(description="How long its backlog would then last; None also for never.")
    operators: list[OperatorPlan]
    caveats: list[str]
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
        lines.append(f"as planned {_outlook(self)}" if self.changes else "")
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


class StreamPrediction(_Model):
    """What `obsdk what-if --json` prints for a stream; `str()` gives its text. Rates are those that it can sustain."""

    id: str
    parallelism: dict[str, int]
    faster: dict[str, float]
    fixes: dict[int, str]
    predicted_per_s: float | None
    at_most: bool = Field(description="Whether that is only a bound; `caveats` then say why.")
    actual_per_s: float | None
    input_per_s: float | None
    catch_up_s: float | None
    limited_by: str | None = Field(description="The operator that would set the pace; None if the host would.")
    caveats: list[str]

    def __str__(self) -> str:
        pace = f"{self.limited_by or 'the host'} would set the pace" if self.predicted_per_s is not None else ""
        lines = [
            f"as it ran  {_rate(self.actual_per_s)}",
            f"predicted  {_outlook(self)}",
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


def _outlook(plan: JobPlan | StreamPrediction) -> str:
    seconds = plan.catch_up_s or 0
    caught_up = f", caught up in {format_seconds(seconds)}{' at best' * plan.at_most}" if seconds >= 1 else ""
    return f"{'at most ' * plan.at_most}{_rate(plan.predicted_per_s)}{caught_up}"


def model_for(app: obsdk.Application, earlier: Iterable[Model] = (), settle_s: float = 0) -> Model:
    app.analyze()
    if app.simulator and not app.streaming and not app.has("stream_reading"):
        raise obsdk.InputError(f"{app.id} cannot be sized as a stream: it is a batch job; try `obsdk what-if --cores`")
    if not app.has("stream_reading") or not len((readings := readings_of(app)).end):
        gaps = [gap for gap in app.gaps if gap.code != "text_time_zone"][:3]
        why = "; ".join(f"{gap.message}{f' ({gap.remedy})' if gap.remedy else ''}" for gap in gaps)
        need = "it needs a stream's rates and busy times, from a running cluster, an archive or a capture"
        raise obsdk.InputError(f"{app.id} cannot be sized: {need}{f'. {why}' if why else ''}")
    return model_of(readings, ended=app.ended, earlier=earlier, settle_s=settle_s)


def plans(app: obsdk.Application, model: Model, sizing: Sizing) -> list[JobPlan]:
    """One for the job, or one for each of several that share nothing, such as a cluster's consumer groups."""
    graph, change = model.graph, model.change()._replace(instances=sizing.needed)
    now, after, load = model.sustained(model.change()), model.sustained(change), model.load
    catch_up, found = model.catch_up(after, sizing.inputs), []
    for places in [[at] for at in graph.order] if graph.is_apart else [graph.order]:
        flows, first = np.isin(np.arange(graph.flows), graph.flow[places]), graph.operators[places[0]]
        operators = [
            OperatorPlan(
                id=graph.operators[at].key or graph.operators[at].id,
                name=graph.operators[at].name,
                parallelism=int(load.parallelism[at]),
                needed=int(sizing.needed[at]),
                limit=sizing.limits[at],
                busy=known(min(load.busy[at], 1)),
            )
            for at in places
        ]
        predicted, missing = model.whole(after, flows), list(model.missing(change, after, flows))
        caveats = [*_doubts(predicted, missing), *_caveats(app, model, change, sizing.inputs, flows)]
        if (after < sizing.inputs)[flows].any() and not any(operator.limit for operator in operators):
            caveats.insert(0, "Within its bounds, the plan does not reach the input's rate.")
        found.append(
            JobPlan(
                id=first.key or first.id if graph.is_apart else app.id,
                name=first.name if graph.is_apart else app.name,
                input_per_s=known(sizing.inputs[flows].sum()),
                actual_per_s=model.whole(now, flows),
                predicted_per_s=predicted,
                at_most=bool(predicted and missing),
                catch_up_s=_longest(catch_up[flows]),
                operators=operators,
                caveats=caveats,
            )
        )
    return found


def predict(
    app: obsdk.Application,
    parallelism: Mapping[str, int],
    faster: Mapping[str, float],
    cured: Mapping[int, obsdk.Finding],
) -> StreamPrediction:
    model = model_for(app)
    operators, labels = model.graph.operators, model.graph.names
    if any(count < 1 for count in parallelism.values()) or not all(factor > 0 for factor in faster.values()):
        raise obsdk.InputError("each parallelism and each factor must be above 0")
    sizes = {_place(model, text): count for text, count in parallelism.items()}
    factors = {_place(model, text): factor for text, factor in faster.items()}
    changes: list[edits.Edit] = [edit for finding in cured.values() for edit in finding.edits]
    changes += [edits.Rescale(operators[place].id, count) for place, count in sizes.items()]
    changes += [edits.SpeedUp(operators[place].id, factor) for place, factor in factors.items()]
    change = model.change(changes)
    after, inputs = model.sustained(change), np.where(model.input_known, model.input, np.nan)
    touched = [
        *sizes,
        *factors,
        *np.flatnonzero((change.instances != model.now) | change.spread | (change.faster != 1)),
    ]
    flows = np.isin(np.arange(model.graph.flows), model.graph.flow[touched] if touched else model.graph.flow)
    weights = np.where(flows, model.weight, 0)[model.graph.flow]
    place = int(np.argmin(either(ratio(model.bounds(change), weights), np.inf)))
    caveats = [
        f"{labels[at]} cannot use more than {operators[at].max_parallelism}."
        for at, count in sizes.items()
        if count > model.graph.most[at]
    ]
    predicted, missing = model.whole(after, flows), list(model.missing(change, after, flows))
    return StreamPrediction(
        id=app.id,
        parallelism={labels[at]: int(change.instances[at]) for at in np.flatnonzero(change.instances != model.now)},
        faster={labels[at]: factor for at, factor in factors.items()},
        fixes={rank: finding.kind for rank, finding in cured.items()},
        predicted_per_s=predicted,
        at_most=bool(predicted and missing),
        actual_per_s=model.whole(model.sustained(model.change()), flows),
        input_per_s=known(inputs[flows].sum()),
        catch_up_s=_longest(model.catch_up(after)[flows]),
        limited_by=labels[place] if model.bounds(change)[place] <= after[model.graph.flow[place]] else None,
        caveats=[*caveats, *_doubts(predicted, missing), *_caveats(app, model, change, inputs, flows)],
    )


def _doubts(rate: float | None, missing: list[str]) -> list[str]:
    return [f"The rate is {'only a bound' if rate else 'unknown'}, as {why}." for why in missing]


def _longest(seconds: Floats) -> float | None:
    return known(np.fmax.reduce(seconds, initial=-np.inf))


def _place(model: Model, text: str) -> int:
    operators = model.graph.operators
    for matches in (
        [at for at, o in enumerate(operators) if text in (o.id, o.key, model.graph.names[at])],
        [at for at, o in enumerate(operators) if text == o.name],
        [at for at, o in enumerate(operators) if text in o.name],
        [
            at
            for at, o in enumerate(operators)
            if text.lower() in o.name.lower() or (len(text) > 5 and (o.key or "").startswith(text))
        ],
    ):
        if len(matches) == 1:
            return matches[0]
        if matches:
            which = some([f"{operators[at].name} ({operators[at].key or operators[at].id})" for at in matches])
            raise obsdk.InputError(f"{text!r} fits {len(matches)} operators: {which}; give more of a name, or an id")
    raise obsdk.InputError(f"no operator is called {text!r}; there are {some([o.name for o in operators], 20)}")


def _caveats(app: obsdk.Application, model: Model, change: Change, inputs: Floats, flows: Flags) -> Iterator[str]:
    graph, load, here = model.graph, model.load, flows[model.graph.flow]
    if unknown := graph.named(here & graph.is_source & np.isnan(inputs)[graph.flow]):
        guess = " and the job is full. A plan is then a step towards it" * bool(model.is_full[here].any())
        yield (
            f"The input's rate is unknown, as {unknown} shows no current backlog{guess}; "
            "measure it where the records wait, as `obsdk scale kafka://BROKER` does for a group, and give the --rate."
        )
    elif not model.weight[flows].any():
        yield "No records came while it was measured, so their cost is unknown."
    for operator in (graph.operators[at] for at in np.flatnonzero(here) if graph.operators[at].understated):
        yield f"These rates are the least that {operator.name} could take, as {operator.understated}."
    if (change.instances < model.now)[here].any():
        yield f"It was measured for {format_seconds(np.nanmax(load.seconds))}: keep room for peaks that did not show."
    yield from (f"Gap: {gap.message}." for gap in app.gaps if not gap.code.endswith("_dropped"))
