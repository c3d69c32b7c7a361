"""What limits the input pipeline, and what each change to it would save."""

from collections import Counter
from collections.abc import Collection, Iterator

import numpy as np

import obsdk
from obsdk import Intervals
from obsdk_tensorflow._causes import NOTABLE, InputWait, Limit
from obsdk_tensorflow._pipeline import WRAPPERS, Stage
from obsdk_tensorflow._run import Run
from obsdk_tensorflow._worker import COMPUTE, INPUT, PYTHON, Worker

_READERS = ("Interleave", "FlatMap")
_OPS_NAMED = 0.1


def find(run: Run) -> Iterator[InputWait]:
    worker = run.slowest
    costs = Counter({stage: _cost_ns(stage) for stage in worker.pipeline.stages})
    if costs.total() > NOTABLE * worker.steady_ns:
        for place, (stage, ns) in enumerate(costs.most_common()):
            if not place or ns > NOTABLE * worker.steady_ns:
                yield _cause(run, stage)


def _cost_ns(stage: Stage) -> int:
    """Without the time of handing elements from thread to thread, which no line of the program sets."""
    if stage.name in ("Prefetch", *WRAPPERS) or stage.is_spent:
        return 0
    return (min(stage.awaited.ns, stage.work_ns) if stage.kind == "Map" else stage.awaited.ns) + stage.gil_ns


def _cause(run: Run, stage: Stage) -> InputWait:
    worker = run.slowest
    parallel = None if stage.gil_ns else _made_parallel(stage, worker.pipeline.cores)
    prices = {limit: ns for limit, ns in _prices(worker, stage, parallel) if ns >= NOTABLE * worker.steady_ns}
    # No profile shows whether Python draws random numbers, which a cache would freeze.
    limits = sorted(prices, key=lambda limit: (limit == "no_cache" and stage.runs_python, -prices[limit]))
    if stage.runs_python or not limits:
        limits.append("python" if stage.runs_python else "work")
    saved_ns = {INPUT: prices.get(limits[0]) or max(_saving(worker, gone=[stage]), stage.awaited.ns)}
    least_ns = dict(saved_ns)
    if limits[0] == "python":  # The step's own Python may have been waiting for the GIL.
        saved_ns[COMPUTE] = worker.between_ops[PYTHON]
    elif limits[0] == "no_cache":
        saved_ns[COMPUTE] = max(stage.gil_ns, _crowding_ns(worker)) * saved_ns[INPUT] / worker.phases[INPUT].ns
    elif limits[0] == "serial" and stage.runs_python:
        least_ns = {}  # Python can hold the GIL without holding up the steps' own, and then more threads gain nothing.
    line = [*reversed([*stage.upstream()]), *stage.downstream()]
    return InputWait(
        **run.saving(saved_ns),
        operator=obsdk.Operator(f"operator:tf.data {stage.label}", stage.name),
        least_edits=run.shorten(least_ns) if prices and least_ns != saved_ns else (),
        figure="price" if prices else "bound",
        stage=stage.label,
        limit=limits[0],
        pipeline=[one.label for one in line if one.name not in WRAPPERS],
        waited_s=stage.awaited.ns / 1e9,
        holds_gil=bool(stage.gil_ns),
        parallelism=stage.parallelism,
        cores=worker.pipeline.cores,
        function_ops=[op for op, ns in stage.ops.most_common(2) if ns >= _OPS_NAMED * stage.ops.total()],
        _stage=stage,
        _limits={limit: prices.get(limit, 0) / len(worker.steps) / 1e9 for limit in limits},
        _in_interleave=parallel not in (None, stage),
    )


def _made_parallel(stage: Stage, cores: int | None) -> Stage | None:
    """The stage whose `num_parallel_calls` would spread this one's work over more cores."""
    target = stage.within(("Interleave",)) or stage
    can_be = target.kind == "Map" or (target.kind == "Interleave" and target is not stage)
    is_tuned = target.stats.get("autotune") == "true"
    return target if can_be and not is_tuned and target.parallelism < (cores or 0) else None


def _prices(worker: Worker, stage: Stage, parallel: Stage | None) -> Iterator[tuple[Limit, float]]:
    if parallel:
        yield "serial", _saving(worker, parallel=parallel)
    if not stage.gil_ns and not any(one.has_own_thread for one in (stage, *stage.downstream())):
        yield "no_prefetch", _saving(worker, prefetch=True)
    before = list((stage.within(_READERS) or stage).upstream())
    is_random = any("Random" in op for one in before for op in one.ops)
    if not (is_random or stage.feeds_cache) and (again := worker.pipeline.second_pass_ns(stage)) is not None:
        waits = worker.phases[INPUT]
        later = (waits & Intervals([again], [worker.end])).ns / (waits.ns or 1)
        yield "no_cache", _saving(worker, gone=before) * later


def _crowding_ns(worker: Worker) -> float:
    """Where the pipeline leaves the model less than a core, what the usual step loses against the quick ones."""
    cores, stages = worker.pipeline.cores, worker.pipeline.stages
    if not cores or worker.ops.device_ns or sum(s.cpu_ns for s in stages) <= (cores - 1) * worker.steady_ns:
        return 0
    quick, usual = np.quantile(worker.by_step(worker.phases[COMPUTE]), [0.1, 0.5])
    return float(usual - quick) * len(worker.steps)


def _saving(
    worker: Worker, parallel: Stage | None = None, gone: Collection[Stage] = (), prefetch: bool = False
) -> float:
    """Threads work side by side, so after a change the steps take as long as the busiest does, or as the cores allow.

    A stage runs on the thread of the nearest stage after it that has one, or else on the step's.
    """
    cores, waited_ns = worker.pipeline.cores, worker.phases[INPUT].ns
    by_thread: Counter[Stage | None] = Counter()
    cpu_ns = worker.phases[COMPUTE].ns - worker.ops.device_ns
    for stage in worker.pipeline.stages:
        if stage in gone:
            continue
        reader = stage.within(("Interleave",))
        width = max((cores or 1) if one is parallel else one.parallelism for one in (stage, reader or stage))
        thread = next((one for one in stage.downstream() if one.has_own_thread or one is parallel), None)
        by_thread[stage if stage.has_own_thread or width > 1 else thread] += stage.work_ns // width
        cpu_ns += stage.cpu_ns
    # Such waits are for threads to start and stop, so they go only with the stages.
    unexplained_ns = 0 if gone else waited_ns - sum(stage.awaited.ns for stage in worker.pipeline.stages)
    step_ns = worker.steady_ns - waited_ns + unexplained_ns + (0 if prefetch else by_thread.pop(None, 0))
    return max(min(worker.steady_ns - max(step_ns, *by_thread.values(), cpu_ns / cores if cores else 0), waited_ns), 0)
