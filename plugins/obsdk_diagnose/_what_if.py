"""Predictions from the simulator."""

from collections.abc import Iterator, Mapping, Sequence

from pydantic import BaseModel, ConfigDict

import obsdk
from obsdk import edits, format_seconds
from obsdk_diagnose.batch._simulator import BatchSimulator
from obsdk_diagnose.batch._workload import Workload
from obsdk_diagnose.streams._plan import predict as predict_stream
from obsdk_diagnose.streams._results import StreamPrediction

_CURVE_FACTORS = (1 / 8, 1 / 4, 1 / 2, 3 / 4, 1, 3 / 2, 2, 4, 8)
_NOTABLE_DOUBT = 0.05
_MOST_CORES = 1_000_000
_LEAST_FACTOR, _GREATEST_FACTOR = 0.001, 1_000_000_000


class Prediction(BaseModel):
    """What `obsdk what-if --json` prints; `str()` gives its text."""

    model_config = ConfigDict(defer_build=True)

    id: str
    cores: int | None
    faster: dict[str, float]
    fixes: dict[int, str]
    """The kinds of the findings that were cured, by rank."""
    predicted_s: float
    predicted_core_hours: float | None
    actual_cores: int | None
    actual_s: float
    actual_core_hours: float | None
    replay_error: float
    caveats: list[str]

    def __str__(self) -> str:
        def row(label: str, cores: int | None, seconds: float, core_hours: float | None) -> str:
            size = f"{cores:,} core{'s' if cores > 1 else ''}" if cores else "unknown cores"
            cost = "" if core_hours is None else f"  {core_hours:,.3g} core-hours"
            return f"{label:<10} {size:>13}  {format_seconds(seconds):>9}{cost}"

        lines = [
            row("as it ran", self.actual_cores, self.actual_s, self.actual_core_hours),
            row("predicted", self.cores, self.predicted_s, self.predicted_core_hours),
            *(f"           with stage {stage} {factor:g} times as fast" for stage, factor in self.faster.items()),
            *(f"           without finding {rank}, {kind}" for rank, kind in self.fixes.items()),
            *self.caveats,
        ]
        return obsdk.printable("\n".join(lines))


def predict(
    app: obsdk.Application,
    cores: int | None,
    faster: Mapping[str, float],
    ranks: Sequence[int],
    sizes: Mapping[str, int],
) -> Prediction | StreamPrediction:
    if not all(_LEAST_FACTOR <= factor <= _GREATEST_FACTOR for factor in faster.values()):
        raise obsdk.InputError(f"a factor for --faster must be from {_LEAST_FACTOR} to {_GREATEST_FACTOR:,}")
    cured = {rank: _curable(app, rank) for rank in ranks}
    simulator = app.simulator
    if (
        sizes
        or any(finding.throughput for finding in cured.values())
        or (not simulator and (app.streaming or app.throughput))
    ):
        if cores or any(not finding.throughput for finding in cured.values()):
            what = "--cores" if cores else "a --fix that is priced in seconds"
            raise obsdk.InputError(f"{app.id} is sized as a stream, by --parallelism; leave out {what}")
        return predict_stream(app, sizes, faster, cured)
    if not isinstance(simulator, BatchSimulator):
        raise obsdk.InputError(f"{app.id} has no task to replay; what-if needs a batch run's log, or a stream's rates")
    if cores is not None and not 1 <= cores <= _MOST_CORES:
        raise obsdk.InputError(f"the number of cores must be from 1 to {_MOST_CORES:,}")
    workload = simulator.workload
    if cores and not workload.sized:
        raise obsdk.InputError(f"{app.id} does not record how many cores it had, so --cores cannot be predicted")
    changes = [edit for finding in cured.values() for edit in finding.edits]
    changes = [edit for edit in changes if not (cores and isinstance(edit, edits.Resize))]
    changes += [*_sped_up(workload, faster), *([edits.Resize(cores)] if cores else [])]
    held = workload.held
    had = held.peak if workload.sized else None
    cores = next((edit.cores for edit in reversed(changes) if isinstance(edit, edits.Resize)), had)
    seconds = max(app.seconds - simulator.saving_s(changes), 0)
    least_s, most_s = simulator.range_s(changes)
    caveats = ["Apart from these changes, tasks are assumed to do the same work."]
    if app.scheduled:
        caveats[0] += " They stay as many, but for scans and shuffles that the engine would cut finer."
    if most_s - least_s > _NOTABLE_DOUBT * seconds:
        ends = " to ".join(format_seconds(max(app.seconds - saving_s, 0)) for saving_s in (most_s, least_s))
        caveats.append(f"It could take {ends}, depending on how much tasks on one machine slow each other.")
    if not app.ended or app.status in ("failed", "cancelled"):
        caveats.insert(0, "The log is not of a whole run: both times cover only the part that it shows.")
    caveats += [
        f"Finding {rank} has only a bound, so this is the best case." for rank, f in cured.items() if f.upper_bound_s
    ]
    caveats += [f"Gap: {gap.message}." for gap in app.gaps]
    return Prediction(
        id=app.id,
        cores=cores,
        faster={str(stage): factor for stage, factor in faster.items()},
        fixes={rank: finding.kind for rank, finding in cured.items()},
        predicted_s=round(seconds, 3),
        predicted_core_hours=held.core_s(cores, seconds) / 3600 if cores and had and seconds else None,
        actual_cores=had,
        actual_s=app.seconds,
        actual_core_hours=held.core_hours if had else None,
        replay_error=simulator.error,
        caveats=caveats,
    )


def panels(app: obsdk.Application) -> Iterator[obsdk.Panel]:
    simulator = app.simulator
    if isinstance(simulator, BatchSimulator) and simulator.workload.sized and (had := simulator.workload.held.peak):
        counts = sorted({max(round(had * factor), 1) for factor in _CURVE_FACTORS})
        curve = [(cores, max(app.seconds - simulator.saving_s([edits.Resize(cores)]), 0)) for cores in counts]
        yield (
            obsdk.Panel("What if it had other cores")
            .chart({"predicted": curve}, x_unit="cores", y_unit="s", levels={"this run": app.seconds})
            .text(f"This run had {had:,}. Tasks are assumed to do the same work.")
        )


def _curable(app: obsdk.Application, rank: int) -> obsdk.Finding:
    if not 1 <= rank <= len(app.findings):
        has = obsdk.counted(len(app.findings), "finding")
        raise obsdk.InputError(f"--fix {rank}: {app.id} has {has}; `obsdk analyze` numbers them from 1")
    if not ((finding := app.findings[rank - 1]).edits or finding.throughput):
        raise obsdk.InputError(
            f"--fix {rank}: the log does not show what curing {finding.kind} would change; leave it out"
        )
    return finding


def _sped_up(workload: Workload, faster: Mapping[str, float]) -> Iterator[edits.SpeedUp]:
    for key, factor in faster.items():
        if not (attempts := [stage for stage in workload.stages if stage.key == str(key)]):
            known = ", ".join(list(dict.fromkeys(str(stage.key) for stage in workload.stages))[:20])
            raise obsdk.InputError(f"no stage {key} ran; those that did begin with {known}")
        yield from (edits.SpeedUp(stage.id, factor) for stage in attempts)
