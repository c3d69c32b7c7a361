"""Findings priced by a scheduler replay or the model of a stream, predictions, scaling, and the comparison of runs."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any

import obsdk

if TYPE_CHECKING:
    import click

    from obsdk_diagnose._diff import Comparison
    from obsdk_diagnose._held import Held
    from obsdk_diagnose._what_if import Prediction
    from obsdk_diagnose.streams._results import Plan, StreamPrediction

__all__ = ["cores_held", "diff", "diff_html", "operator_loads", "scale", "what_if"]


def what_if(
    run: obsdk.Trace | obsdk.Application,
    *,
    cores: int | None = None,
    faster: Mapping[str, float] | None = None,
    fixes: Iterable[int] = (),
    parallelism: Mapping[str, int] | None = None,
    application: str | None = None,
) -> Prediction | StreamPrediction:
    """Predict a run on that many cores, or with each stage in `faster` (by its id) that many times as fast.

    `fixes` has the ranks, from 1, of findings to cure. For a stream, `parallelism` gives operators so many instances;
    it and `faster` take an id, or a part of a name that only one operator has. All the changes apply together.
    Where a trace has several, `application` is the id or the name of one.
    """
    from obsdk_diagnose import _choice
    from obsdk_diagnose._what_if import predict

    if isinstance(run, obsdk.Trace):
        run = _choice.only(_choice.running_first(_choice.called(run, application)), "what-if predicts")
    run.analyze()
    return predict(run, cores, faster or {}, sorted(set(fixes)), parallelism or {})


def scale(
    source: str | os.PathLike[str] | obsdk.Trace | Callable[[], obsdk.Trace],
    *,
    rate: float | None = None,
    apply: bool = False,
    min_parallelism: int = 1,
    max_parallelism: int | None = None,
    shrink: bool = True,
    application: str | None = None,
    on_progress: Callable[[str], object] = lambda _: None,
) -> Plan:
    """Size each stream of a source, or the `application` of that id or name, for its input or for `rate` a second.

    `apply` rescales the job, measures it again, and goes back if it is no better. It takes minutes, and needs a source
    that can be loaded again: a location, or a function that loads it. Raises `obsdk.InputError` if the job cannot be
    sized or changed.
    """
    from obsdk_diagnose.streams._scale import Scaling

    if rate is not None and not 0 < rate < math.inf:
        raise obsdk.InputError(f"the rate must be a number above 0, not {rate}")
    if not 1 <= min_parallelism <= (min_parallelism if max_parallelism is None else max_parallelism):
        raise obsdk.InputError("the least parallelism must be from 1 to the greatest")
    if apply and isinstance(source, obsdk.Trace):
        raise obsdk.InputError("to apply a plan, give the job's location, as it has to be measured again")

    def load() -> obsdk.Trace:
        return source if isinstance(source, obsdk.Trace) else source() if callable(source) else obsdk.load(source)

    return Scaling(load, rate, min_parallelism, max_parallelism, shrink, on_progress).run(apply, application)


def operator_loads(tables: Mapping[str, Iterable[Mapping[str, Any]]]) -> list[obsdk.Window.Operator]:
    """What the model makes of a running stream, from the latest rows of `edge` and the `stream_` tables."""
    from obsdk_diagnose.streams._tables import operators

    return operators(lambda table, *columns: [tuple(map(row.get, columns)) for row in tables.get(table, ())])


def cores_held(app: obsdk.Application) -> Held:
    """A run's `peak` of cores and its `core_hours`."""
    from obsdk_diagnose._held import Held

    return Held(app)


def diff(old: obsdk.Trace | obsdk.Application, new: obsdk.Trace | obsdk.Application) -> Comparison:
    """Attribute the change in wall time between two runs to stages and causes."""
    from obsdk_diagnose._diff import compare

    return compare(_one_application(old), _one_application(new))


def diff_html(old: obsdk.Trace | obsdk.Application, new: obsdk.Trace | obsdk.Application) -> str:
    """The comparison as one self-contained page, with both runs side by side."""
    from obsdk_diagnose._diff_page import page

    return page(diff(old, new), _one_application(old), _one_application(new))


def _one_application(run: obsdk.Trace | obsdk.Application) -> obsdk.Application:
    if isinstance(run, obsdk.Application):
        app = run
    elif len(run.applications) == 1:
        (app,) = run.applications
    else:
        names = ", ".join(app.id for app in run.applications[:3])
        raise obsdk.InputError(f"the source holds {len(run.applications):,} applications ({names}); give one's log")
    app.analyze()
    return app


@obsdk.hookimpl
def obsdk_analyses() -> list[obsdk.Analysis]:
    from obsdk import kinds
    from obsdk_diagnose import _failures
    from obsdk_diagnose.batch._diagnose import FINDS, diagnose
    from obsdk_diagnose.operators._times import time_operators

    def diagnose_stream(app: obsdk.Application) -> Iterable[obsdk.Cause | obsdk.Looked]:
        from obsdk_diagnose.streams._diagnose import diagnose

        return diagnose(app)

    def panels(app: obsdk.Application) -> Iterable[obsdk.Panel]:
        from obsdk_diagnose._what_if import panels

        return panels(app)

    return [
        obsdk.Analysis(
            name="streams",
            run=diagnose_stream,
            finds=(
                *(kinds.OverloadedOperator, kinds.BlockedInput, kinds.OverloadedSource),
                *(kinds.FallingBehind, kinds.Stalled, kinds.HotInstance, kinds.SlowInstance),
            ),
            needs=("stream_reading",),
            after=("name",),
            makes=("stream_load", "stream_history"),
        ),
        obsdk.Analysis(
            name="operators",
            run=time_operators,
            needs=("operator_run",),
            makes=("operator_time",),
            after=("critical_path", "profile"),
        ),
        obsdk.Analysis(
            name="failures",
            run=_failures.find,
            finds=(kinds.RunFailed, kinds.FailedJob, kinds.Retries),
            after=("finding",),
        ),
        obsdk.Analysis(
            name="diagnose",
            run=diagnose,
            finds=FINDS,
            after=("critical_path", "edge"),
            makes=("simulator",),
            panels=panels,
        ),
    ]


@obsdk.hookimpl
def obsdk_commands() -> list[click.Command]:
    from obsdk_diagnose._commands import COMMANDS

    return COMMANDS
