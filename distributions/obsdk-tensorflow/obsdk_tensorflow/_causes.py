"""The kinds of finding, and their words."""

from collections.abc import Mapping
from typing import Literal

import obsdk
from obsdk import Fix, Words, counted, format_seconds
from obsdk_tensorflow._pipeline import Stage

Limit = Literal["serial", "no_prefetch", "no_cache", "python", "work"]
NOTABLE = 0.1
"""The share of the steps' time from which a saving stands out from the noise between two profiles."""
_BASES = {
    "no_cache": "the waits for that stage after its first pass, and the cores that it takes from the steps",
    "python": "the waits for that stage, and the step's own Python, which shares the GIL with it",
    "work": "the waits for that stage",
}


class StepCause(obsdk.Cause):
    steps: int
    step_saving_s: float
    """The saving, or its bound, for each step."""
    _steady_s: float

    def matters(self, saving_s: float, app: obsdk.Application) -> bool:
        return saving_s > NOTABLE * self._steady_s

    def _each_step(self) -> str:
        saving = f"{'about' if self.figure == 'price' else 'at most'} {format_seconds(self.step_saving_s)}"
        return f"The change saves {saving} a step, over {counted(self.steps, 'step')}"


class InputWait(StepCause):
    """TensorFlow's steps waited for a stage of their tf.data pipeline.

    Make that stage parallel, prefetch or cache its output, or take Python out of it.
    """

    kind = "input_wait"
    label = "waiting for input"

    stage: str
    limit: Limit
    """What the first fix removes."""
    pipeline: list[str]
    """From the source to the step."""
    waited_s: float
    """For this stage's own work."""
    holds_gil: bool
    """Whether its function was seen to keep the steps' own Python from running."""
    parallelism: int
    cores: int | None
    function_ops: list[str]
    """The dearest types of op in the stage's function."""
    _stage: Stage
    _limits: Mapping[Limit, float]
    """The best first, each with its price for a step, or 0."""
    _in_interleave: bool

    def words(self, app: obsdk.Application) -> Words:
        width = "serial" if self.parallelism == 1 else f"only {self.parallelism}-way parallel"
        summary = {
            "serial": f"The {width} tf.data {self.stage} stage",
            "no_prefetch": f"The lack of a prefetch after the tf.data {self.stage} stage",
            "no_cache": f"Running the tf.data {self.stage} stage again in each epoch",
            "python": f"The Python function in the tf.data {self.stage} stage",
            "work": f"The tf.data {self.stage} stage",
        }[self.limit]
        line = " > ".join(f"[{stage}]" if stage == self.stage else stage for stage in self.pipeline)
        evidence = f"steps waited {format_seconds(self.waited_s)} ({self.waited_s / app.seconds:.0%}) for {line}"
        if self._stage.name == "MapAndBatch":
            evidence += ", which tf.data fused with the batch after it"
        if self.function_ops:
            evidence += f". Its function's time is in {' and '.join(self.function_ops)}"
        no_help = "more prefetch, as a buffer adds no speed" if "Prefetch" in self.pipeline else None
        if self.holds_gil:
            evidence += ", and it holds the GIL, for which the steps' own Python waits too"
            no_help = "num_parallel_calls or prefetch, as only one thread runs Python at a time"
        once = ". It feeds a cache, so only the first epoch gains" if self._stage.feeds_cache else ""
        prices = {k: f" (about {format_seconds(s)} a step)" for k, s in self._limits.items() if s and k != self.limit}
        return Words(
            summary,
            f"{evidence}. {self._each_step()}{once}",
            [Fix(self._fix(limit) + prices.get(limit, ""), changes_code=True) for limit in self._limits],
            no_help=no_help,
            basis=_BASES.get(self.limit, "the busiest of the pipeline's threads, the step and the cores, once changed"),
        )

    def _fix(self, limit: Limit) -> str:
        call = {"Map": "that .map()", "Interleave": "that .interleave()"}.get(
            self._stage.kind, f"the {self.stage} stage"
        )
        parallel = (
            f"give {'the .interleave() around it' if self._in_interleave else call} num_parallel_calls=tf.data.AUTOTUNE"
        )
        if any("PyFunc" in op for op in self.function_ops[:1]):
            parallel += ", if its Python waits or releases the GIL, as I/O and NumPy do"
        return {
            "serial": parallel,
            "no_prefetch": "end the pipeline with .prefetch(tf.data.AUTOTUNE)",
            "no_cache": f"add .cache() after {call}, with any shuffle and repeat after the cache, "
            "if its output fits in memory and never varies",
            "python": "replace from_generator() with tf.data's own sources, and do its work in a parallel .map() of ops"
            if self._stage.kind == "Generator"
            else "write the function with TensorFlow's ops, in place of tf.py_function or tf.numpy_function",
            "work": f"make {call} cheaper, or do its work once, before training",
        }[limit]


class Retracing(StepCause):
    """A tf.function was traced again and again.

    Pass it tensors of one shape, and define it once.
    """

    kind = "retracing"

    function: str
    tracings: int
    redefined: bool
    """Whether each call was of a new tf.function."""

    def words(self, app: obsdk.Application) -> Words:
        fixes = [
            f"pass {self.function} tensors in place of Python values that change",
            "if shapes vary, give its tf.function an input_signature with None for them, or reduce_retracing=True",
        ]
        if self.redefined:
            fixes = [f"make the tf.function of {self.function} once, outside the loop"]
        return Words(
            f"Retracing {self.function}",
            f"{self.function} was traced and optimised again {self.tracings:,} times. {self._each_step()}",
            [Fix(text, changes_code=True) for text in fixes],
            basis="the steps without those tracings",
        )


class SlowOp(StepCause):
    """One TensorFlow op takes most of the step.

    Make it smaller, run it less often or replace it.
    """

    kind = "slow_op"
    label = "one op that sets the step's length"

    op: str
    share: float

    def words(self, app: obsdk.Application) -> Words:
        return Words(
            f"The op {self.op}",
            f"it is {self.share:.0%} of the critical path, more than all else together. {self._each_step()}",
            [Fix(f"make {self.op} smaller, run it in fewer steps, or use a cheaper op", changes_code=True)],
            basis="its time on the critical path",
        )


class SlowWorker(StepCause):
    """The workers of synchronous training waited for one of them.

    Even out their work, or replace its host.
    """

    kind = "slow_worker"
    label = "a slow worker"
    explains = ("input_wait", "retracing", "slow_op")

    workers: list[str]
    """The slow ones, slowest first."""
    own_step_s: float
    others_step_s: float
    """Like `own_step_s`, without waits for other workers."""
    excess_in: str
    """The operator whose time is furthest above the others'."""

    def words(self, app: obsdk.Application) -> Words:
        names = obsdk.listed(self.workers, 5)
        return Words(
            f"The slow worker {self.workers[0]}",
            f"its own part of a step takes {format_seconds(self.own_step_s)}, against "
            f"{format_seconds(self.others_step_s)} on the workers that wait for it. The largest difference is in "
            f"{self.excess_in}. {self._each_step()}",
            [Fix(f"give {names} the same work as the others, in {self.excess_in}"), Fix("replace or unload the host")],
            basis="the steps at the pace of the other workers",
        )
