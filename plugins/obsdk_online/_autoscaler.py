"""`watch --scale`: windows say when a job wants another size, and `scale --apply` measures afresh and gives it one."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field

import obsdk
import obsdk_diagnose

_GROW_AFTER_S = 10
_RESTS_S = {"applied": 30, "unchanged": 120, "refused": 60, "went_back": 3600}
_RECENT_S = 60


@dataclass
class _Job:
    direction: int = 0
    since_ns: int = 0
    """From when its windows have wanted it to grow, or to shrink."""
    rests_until: float = 0


@dataclass
class Autoscaler:
    """Give it each window. It changes one job at a time, from a thread, and tells `on_decision` of each as a span."""

    source: str
    min_parallelism: int
    max_parallelism: int
    shrink_after_s: float
    on_decision: Callable[[obsdk.OtlpSpan], object]
    _began_ns: int = field(default_factory=time.time_ns, init=False)
    _jobs: dict[str, _Job] = field(default_factory=dict, init=False)
    _thread: threading.Thread | None = field(default=None, init=False)

    @property
    def is_acting(self) -> bool:
        return bool(self._thread and self._thread.is_alive())

    def see(self, window: obsdk.Window) -> None:
        job, direction = self._jobs.setdefault(window.application, _Job()), self._direction(window)
        is_stale = time.time_ns() - window.end_ns > _RECENT_S * 10**9 + window.end_ns - window.start_ns
        if direction != job.direction or is_stale or self.is_acting:
            job.direction, job.since_ns = direction, window.end_ns
        lasted_s = (window.end_ns - job.since_ns) / 1e9
        is_due = lasted_s > 0 and lasted_s >= (_GROW_AFTER_S if direction > 0 else self.shrink_after_s)
        is_backlog = window.end_ns < self._began_ns  # Later windows, which are about to come, may want otherwise.
        if direction and is_due and not is_backlog and time.monotonic() >= job.rests_until:
            self._thread = threading.Thread(target=self._act, args=(window, job), name="obsdk-scale", daemon=True)
            self._thread.start()

    def _direction(self, window: obsdk.Window) -> int:
        if any(min(o.needed, self.max_parallelism) > o.parallelism for o in window.operators):
            return 1
        return -any(max(o.needed, self.min_parallelism) < o.parallelism for o in window.operators)

    def _act(self, window: obsdk.Window, job: _Job) -> None:
        began, error = time.time_ns(), None
        attributes: dict[str, str | float | None] = {"obsdk.application.id": window.application}
        try:
            plan, *_ = obsdk_diagnose.scale(
                self.source,
                apply=True,
                application=window.application,
                min_parallelism=self.min_parallelism,
                max_parallelism=self.max_parallelism,
                shrink=job.direction < 0,
            ).applications
        except Exception as failure:  # No fault of one decision may end a watch that has run for a month.
            outcome, error = "refused", obsdk.redact(str(failure))
        else:
            outcome = plan.outcome or "unchanged"
            sizes = {name: count for step in plan.steps for name, count in step.parallelism.items()}
            attributes["obsdk.scale.parallelism"] = ", ".join(f"{name}={n}" for name, n in sizes.items()) or None
            attributes["obsdk.scale.limit"] = next((o.limit for o in plan.operators if o.limit), None)
            for name in ("input_per_s", "actual_per_s", "predicted_per_s", "measured_per_s"):
                attributes[f"obsdk.scale.{name}"] = getattr(plan, name)
        job.rests_until = time.monotonic() + _RESTS_S[outcome]
        attributes["obsdk.scale.outcome"] = outcome
        trace = f"scale {window.application} {began}"
        self.on_decision(obsdk.OtlpSpan(trace, "scale", "scale", began, time.time_ns(), None, attributes, error))
