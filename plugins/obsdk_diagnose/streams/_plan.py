"""From the model to the answers of `obsdk scale` and `obsdk what-if`."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

import obsdk
from obsdk import edits, format_seconds
from obsdk_diagnose.streams._history import model_of
from obsdk_diagnose.streams._model import Change, Model
from obsdk_diagnose.streams._readings import Flags, Floats, either, known, ratio, readings_of
from obsdk_diagnose.streams._results import JobPlan, OperatorPlan, StreamPrediction
from obsdk_diagnose.streams._sizing import Sizing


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
    graph, load, change, found = model.graph, model.load, model.resized(sizing.needed), []
    after = model.sustained(change)
    for places in [[at] for at in graph.order] if graph.is_apart else [graph.order]:
        flows, first = np.isin(np.arange(graph.flows), graph.flow[places]), graph.operators[places[0]]
        operators = [
            OperatorPlan(
                id=graph.operators[at].key,
                name=graph.operators[at].name,
                parallelism=int(load.parallelism[at]),
                needed=int(sizing.needed[at]),
                limit=sizing.limits[at],
                busy=known(min(load.busy[at], 1)),
            )
            for at in places
        ]
        id, name = (first.key, first.name) if graph.is_apart else (app.id, app.name)
        outlook = _outlook(app, model, change, after, sizing.inputs, flows)
        plan = JobPlan(id=id, name=name, operators=operators, **outlook)
        if (after < sizing.inputs)[flows].any() and not any(operator.limit for operator in operators):
            plan.caveats.insert(0, "Within its bounds, the plan does not reach the input's rate.")
        found.append(plan)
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
    after, touched = model.sustained(change), [*sizes, *factors, *np.flatnonzero(model.changed(change))]
    flows = np.isin(np.arange(model.graph.flows), model.graph.flow[touched] if touched else model.graph.flow)
    weights = np.where(flows, model.weight, 0)[model.graph.flow]
    place = int(np.argmin(either(ratio(model.bounds(change), weights), np.inf)))
    prediction = StreamPrediction(
        id=app.id,
        parallelism={labels[at]: int(change.instances[at]) for at in np.flatnonzero(change.instances != model.now)},
        faster={labels[at]: factor for at, factor in factors.items()},
        fixes={rank: finding.kind for rank, finding in cured.items()},
        limited_by=labels[place] if model.bounds(change)[place] <= after[model.graph.flow[place]] else None,
        **_outlook(app, model, change, after, model.known_input, flows),
    )
    too_many = [at for at, count in sizes.items() if count > model.graph.most[at]]
    prediction.caveats[:0] = (f"{labels[at]} cannot use more than {operators[at].max_parallelism}." for at in too_many)
    return prediction


def _outlook(
    app: obsdk.Application, model: Model, change: Change, after: Floats, inputs: Floats, flows: Flags
) -> dict[str, Any]:
    """The fields that plans and predictions share, for these flows, which would sustain `after` with the change."""
    predicted, missing = model.whole(after, flows), list(model.missing(change, after, flows))
    doubts = [f"The rate is {'only a bound' if predicted else 'unknown'}, as {why}." for why in missing]
    return {
        "input_per_s": known(inputs[flows].sum()),
        "actual_per_s": model.whole(model.sustained_now, flows),
        "predicted_per_s": predicted,
        "at_most": bool(predicted and missing),
        "catch_up_s": known(np.fmax.reduce(model.catch_up(after, inputs)[flows], initial=-np.inf)),
        "caveats": [*doubts, *_caveats(app, model, change, inputs, flows)],
    }


def _place(model: Model, text: str) -> int:
    operators, is_id = model.graph.operators, len(text) > 5
    for matches in (
        [at for at, o in enumerate(operators) if text in (o.id, o.key, model.graph.names[at])],
        [at for at, o in enumerate(operators) if text == o.name],
        [at for at, o in enumerate(operators) if text in o.name],
        [at for at, o in enumerate(operators) if text.lower() in o.name.lower() or (is_id and o.key.startswith(text))],
    ):
        if len(matches) == 1:
            return matches[0]
        if matches:
            which = obsdk.listed([f"{operators[at].name} ({operators[at].key})" for at in matches], 5)
            raise obsdk.InputError(f"{text!r} fits {len(matches)} operators: {which}; give more of a name, or an id")
    names = obsdk.listed([operator.name for operator in operators], 20)
    raise obsdk.InputError(f"no operator is called {text!r}; there are {names}")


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
    for operator in (graph.operators[at] for at in np.flatnonzero(here & graph.is_understated)):
        yield f"These rates are the least that {operator.name} could take, as {operator.understated}."
    if (change.instances < model.now)[here].any():
        yield f"It was measured for {format_seconds(np.nanmax(load.seconds))}: keep room for peaks that did not show."
    yield from (f"Gap: {gap.message}." for gap in app.gaps if not gap.code.endswith("_dropped"))
