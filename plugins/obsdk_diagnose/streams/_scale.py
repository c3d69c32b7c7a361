"""Sizing a source's streams, and carrying a plan out: rescale, measure, and go back if it was for the worse."""

import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

import obsdk
from obsdk_diagnose import _choice
from obsdk_diagnose.streams._model import BUSY, Model
from obsdk_diagnose.streams._plan import model_for, plans
from obsdk_diagnose.streams._readings import Flags
from obsdk_diagnose.streams._results import JobPlan, Plan, Step, spelt
from obsdk_diagnose.streams._sizing import Sizing, size

_STALE_S = 90
_MEASURED_S = 8
_PATIENCE_S, _EVENING_OUT_S = 300, 60
_POLL_S = 2
_NO_WORSE, _AS_PREDICTED = 0.95, 0.75
_PROMISING, _BETTER = 1.15, 1.05


@dataclass(frozen=True)
class Scaling:
    load: Callable[[], obsdk.Trace]
    rate: float | None
    least: int
    most: int | None
    shrink: bool
    tell: Callable[[str], object]

    def run(self, apply: bool, wanted: str | None) -> Plan:
        apps = _choice.called(self.load(), wanted)
        for app in apps:
            app.analyze()
        streams = _choice.running_first([app for app in apps if app.has("stream_reading")]) or apps[:1]
        if apply:
            return Plan(applications=self._apply(_choice.only(streams, "--apply changes")))
        models = [(app, model_for(app)) for app in streams]
        return Plan(applications=[plan for app, model in models for plan in plans(app, model, self._size(model))])

    def _size(self, model: Model, *, afresh: bool = False) -> Sizing:
        sizing = size(model, self.rate, self.least, self.most, afresh=afresh)
        return sizing if self.shrink or afresh else sizing._replace(needed=np.maximum(sizing.needed, model.now))

    def _apply(self, app: obsdk.Application) -> list[JobPlan]:
        model = model_for(app)
        if app.ended or not app.scaler:
            why = "it has ended" if app.ended else "this source offers no way to rescale it"
            raise obsdk.InputError(f"nothing was changed in {app.id}, as {why}; leave out --apply to see the plan")
        if doubt := _unsettled(model, app.scaler.settle_s):
            raise obsdk.InputError(f"nothing was changed in {app.id}, as {doubt}; try again in a while")
        sizing = self._size(model)
        results = plans(app, model, sizing)
        steps: list[Step] = []
        first, is_guess = model.now, np.isnan(sizing.inputs).any()
        # The first step can fall short, or show the input's rate or a limit. A second one puts that right.
        for _ in range(2):
            if (sizing.needed == model.now).all():
                break
            try:
                step, after = self._step(app, app.scaler, model, sizing)
            except obsdk.InputError as error:
                if not steps:
                    raise
                made = f"{app.id} was rescaled ({spelt(steps[0].parallelism)})"
                raise obsdk.InputError(f"{made}, and then a second step failed: {error}") from None
            steps.append(step)
            if step.went_back or not after:
                break
            results = list(map(_corrected, results, plans(app, model, sizing)))
            model, sizing = after, self._size(after)
            if is_guess or any(sizing.limits):
                sizing = self._size(after, afresh=True)
                sizing = sizing._replace(needed=np.maximum(sizing.needed, np.minimum(first, after.now)))
        if not steps:
            return [result.model_copy(update={"outcome": "unchanged"}) for result in results]
        if after:
            limits = dict(zip((o.key for o in after.graph.operators), self._size(after).limits, strict=True))
            for operator in (operator for result in results for operator in result.operators):
                operator.limit = limits.get(operator.id) or operator.limit
        outcome = "went_back" if steps[0].went_back else "applied"
        kept = [step for step in steps if not step.went_back] or steps
        done = {"outcome": outcome, "steps": steps, "measured_per_s": None if results[1:] else kept[-1].measured_per_s}
        return [result.model_copy(update=done) for result in results]

    def _step(
        self, app: obsdk.Application, scaler: obsdk.Scaler, model: Model, sizing: Sizing
    ) -> tuple[Step, Model | None]:
        operators, places = model.graph.operators, np.flatnonzero(sizing.needed != model.now)
        wanted = {operators[at].id: int(sizing.needed[at]) for at in places}
        shown = {model.graph.names[at]: int(sizing.needed[at]) for at in places}
        before = model.whole(model.sustained_now)
        predicted = model.whole(model.sustained(model.resized(sizing.needed)))
        self.tell(f"rescaling {spelt(shown)}")
        scaler.rescale(wanted)
        self.tell("measuring the result")
        after = self._measure(app, scaler, model, wanted)
        measured = after.whole(after.sustained_now) if after else None
        is_worse = after is None
        if after and before and predicted and measured is not None:
            # The estimate of an idle job's capacity is loose, and matters only if the job no longer keeps up.
            falls_short = measured < min(_NO_WORSE * min(before, sizing.target.sum()), _AS_PREDICTED * predicted)
            in_vain = predicted >= _PROMISING * before and measured < _BETTER * before and after.is_full.any()
            is_worse = bool(falls_short or in_vain)
        elif after:
            is_worse = bool(np.nansum(model.throughput) > 0 and not np.nansum(after.load.rate))
        if is_worse:
            self.tell("going back, as the job is no better" if after else "going back, as the job cannot be measured")
            try:
                scaler.rescale({operators[at].id: int(model.now[at]) for at in places})
            except obsdk.InputError as error:
                raise obsdk.InputError(f"{app.id} was rescaled to no good, and going back failed: {error}") from None
        return Step(parallelism=shown, predicted_per_s=predicted, measured_per_s=measured, went_back=is_worse), after

    def _measure(
        self, app: obsdk.Application, scaler: obsdk.Scaler, before: Model, wanted: dict[str, int]
    ) -> Model | None:
        time.sleep(scaler.settle_s)
        deadline, latest = time.monotonic() + max(_PATIENCE_S, 15 * scaler.settle_s), None
        while time.monotonic() < deadline:
            try:
                for again in (each for each in self.load().applications if each.id == app.id):
                    model = model_for(again, [before], scaler.settle_s)
                    if _shows(model, before, wanted, scaler.settle_s):
                        latest, deadline = model, min(deadline, time.monotonic() + _EVENING_OUT_S)
                        if not (_is_lopsided(model) & ~_is_lopsided(before)).any():
                            return model
            except obsdk.InputError as error:
                self.tell(f"no figures yet: {error}")
            time.sleep(max(_POLL_S, scaler.settle_s / 10))
        return latest


def _corrected(first: JobPlan, last: JobPlan) -> JobPlan:
    """The plan of the last step, beside the job as it was before the first."""
    operators = [
        was.model_copy(update={"needed": now.needed}) for was, now in zip(first.operators, last.operators, strict=True)
    ]
    return last.model_copy(update={"actual_per_s": first.actual_per_s, "operators": operators})


def _shows(model: Model, before: Model, wanted: dict[str, int], settle_s: float) -> bool:
    """Whether it has enough readings of the same job at the new parallelism."""
    if model.graph.place != before.graph.place or _unsettled(model, settle_s):
        return False
    is_new = all(model.now[at] != before.now[at] for at in map(model.graph.place.__getitem__, wanted))
    return is_new and bool(np.nanmax(model.load.seconds) >= _MEASURED_S)


def _is_lopsided(model: Model) -> Flags:
    """Where any instance takes any record, that often passes: one is working off the records that were under way."""
    load, graph = model.load, model.graph
    is_even = (graph.routing == "even") & ~graph.is_source
    return np.asarray(is_even & model.is_full & (load.work < BUSY * load.busy * model.now))


def _unsettled(model: Model, settle_s: float) -> str | None:
    """Why its figures are not those of the job as it runs now."""
    load = model.load
    if np.isnan(load.end).all() or (load.instances < load.parallelism).any():
        return "some of its instances have no recent figures"
    if np.isnan(load.busy).all():
        return "no busy time is known, as when it has just restarted"
    if any(o.parallelism not in (None, now) for o, now in zip(model.graph.operators, load.parallelism, strict=True)):
        return "its figures are from before its last change"
    if (age_s := time.time() - np.nanmin(load.end)) > max(_STALE_S, 6 * settle_s):
        return f"its figures are {obsdk.format_seconds(age_s)} old, by this machine's clock"
    return None
