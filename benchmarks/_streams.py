"""What a framework gives stream_scaling.py: a module `_streams_NAME` with `CASES`, and `cluster(directory)`.

That context manager yields a function `start(cases, arriving)`, which runs the cases side by side and gives a `Job`
for each. `arriving(case)` is its input's rate.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Protocol


@dataclass(frozen=True)
class Case:
    graph: str
    parallelism: int
    rerun: Mapping[str, int]
    """The change whose effect is predicted, by parts of operators' names."""
    arriving: float | None = None
    """An input that is too much for it; None to leave it out of `scale --apply`."""
    limit: str | None = None
    """What `scale` should say that more instances cannot cure."""
    alone: bool = field(default=False, kw_only=True)
    """Whether it needs the machine's cores to itself."""


class Job(Protocol):
    @property
    def source(self) -> str:
        """What obsdk is given."""

    def position(self) -> tuple[float, float]:
        """A time in seconds and the source records read by then, by the job's own count."""

    def parallelism(self) -> dict[str, int]:
        """By the framework's own word."""

    def rerun(self, parallelism: Mapping[str, int]) -> None:
        """Change it without obsdk."""

    def cancel(self) -> None: ...


def least_that_suffices(size: int, arriving: float, rate_with: Callable[[int], float]) -> int:
    """Takes instances away for as long as a rerun keeps up."""
    while size > 1 and (rate := rate_with(size - 1)) >= 0.99 * arriving:
        print(f"  {size - 1} would do for {arriving:,.0f} a second: they read {rate:,.0f}", flush=True)
        size -= 1
    return size
