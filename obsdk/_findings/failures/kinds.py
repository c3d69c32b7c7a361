"""The kinds of failure, and what any cause gains by being traced back. Public through `obsdk.kinds`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Self

from msgspec.structs import replace

from obsdk._findings.cause import Cause, Fix, Words
from obsdk._findings.failures.records import Link
from obsdk._text import counted, format_seconds, shorten

if TYPE_CHECKING:
    from obsdk._model.application import Application


class Traced(Cause):
    """A cause with an error behind it. Make it, and then call `traced`."""

    chain: tuple[Link, ...] = ()
    first_cause: str | None = None
    meaning: str | None = None
    where: str | None = None
    retry_may_pass: bool | None = None
    _fixes: tuple[Fix, ...] = ()
    _no_help: str | None = None

    def traced(self, app: Application, error: str | None, process_id: str | None = None) -> Self:
        """With its chain, class, line and fixes. `error` is a span's `error`, or any stack trace or message.

        `process_id` names a lost process to start from, where there is no error or the error is only its symptom.
        """
        from obsdk._findings.failures.chain import trace_back

        return replace(self, **trace_back(app, error, self.span_id, process_id))

    def explained(self, summary: str, evidence: str, *otherwise: Fix, basis: str | None = None) -> Words:
        """Words with the fixes of its class. `otherwise` is for an unknown one, and must guess nothing."""
        return Words(summary, evidence, self._fixes or otherwise, self._no_help, basis)

    def _because(self, error: str | None) -> str:
        """The error, and its first cause if that arose elsewhere."""
        if len({(link.span_id, link.process_id) for link in self.chain}) > 1 and error:
            return f"{error.rstrip('.')}; before that, {shorten(self.chain[-1].text, 160)}"
        return error or "no cause was recorded"

    def _start_here(self) -> Fix:
        place = f" at {self.source}" if self.source else ""
        return Fix(f"obsdk knows no fix for this error: start from the first cause{place}")


class Failure(Traced):
    """The run, or a part that it cannot do without, failed. It is always listed first.

    Remove the first cause. Other figures describe a broken run.
    """

    kind = "failure"


class RunFailed(Failure):
    error: str | None
    stage_id: str | None = None
    failed_attempts: int = 0
    failed_task_s: float | None = None
    """The time of all the run's failed attempts."""
    run_s: float | None = None

    def words(self, app: Application) -> Words:
        evidence = self._because(self.error)
        if self.stage_id is not None:
            after = f" after {counted(self.failed_attempts, 'failed attempt')}" if self.failed_attempts else ""
            evidence = f"stage {self.stage_id} was aborted{after}: {evidence}"
        if self.run_s:
            evidence = f"{evidence.rstrip('.')}. The run had taken {format_seconds(self.run_s)}"
            evidence += f", and failed attempts {format_seconds(self.failed_task_s)}" if self.failed_task_s else ""
        cause = self.first_cause or self.error or "no cause was recorded"
        unknown = self._start_here() if self.error else Fix("look for the cause in the logs of its processes")
        return self.explained(f"{self.meaning}: {cause}" if self.meaning else cause, evidence, unknown)


class FailedJob(Traced):
    """A job failed and the run went on.

    Check that the program means to survive it.
    """

    kind = "failed_job"
    job_id: str | None
    error: str | None
    failed_jobs: int

    def words(self, app: Application) -> Words:
        others = f", as did {self.failed_jobs - 1:,} more" if self.failed_jobs > 1 else ""
        return Words(
            f"Job {self.job_id} failed, though the run went on",
            f"job {self.job_id} failed{others}: {self._because(self.error)}",
            [*self._fixes, Fix("check that the program means to survive this, and that its results are whole")],
            self._no_help,
        )


class Retries(Traced):
    """Attempts failed and were repeated, or output was lost and made again.

    Remove the cause of the failures. The price is that of the wasted attempts.
    """

    kind = "retries"
    failed_attempts: int
    error: str | None
    """The commonest among them, which `alike` had."""
    alike: int = 0
    repeated_tasks: int = 0
    lost_executors: int = 0
    loss_reason: str | None = None
    pending: bool = False
    """Whether the log ends before any rerun succeeds."""

    def words(self, app: Application) -> Words:
        sequel = ", and the log shows no rerun that succeeded" if self.pending else " and had to be repeated"
        parts = [f"{counted(self.failed_attempts, 'attempt')} failed{sequel}"] if self.failed_attempts else []
        parts += [f"{self.alike:,} with {_first_sentence(self.error)}"] if self.error else []
        if self.repeated_tasks:
            parts.append(f"{counted(self.repeated_tasks, 'finished task')} ran again after output was lost")
        lost = app.term("lost executor")
        if self.lost_executors:
            parts.append(
                f"{counted(self.lost_executors, lost)} ({_first_sentence(self.loss_reason or 'no reason given')})"
            )
        summary = f"Losing {lost.removeprefix('lost ')}s" if self.lost_executors else "Retrying failed tasks"
        unpriced = "the log ends before the reruns do, so this has no price"
        return Words(
            "Tasks are failing" if self.pending else summary,
            "; ".join(parts),
            self._fixes or [self._start_here()],
            self._no_help or "allowing more retries: each one costs its time again",
            unpriced if self.pending else "a replay without the wasted attempts",
        )


def _first_sentence(text: str) -> str:
    return shorten(" ".join(text.split()).split(". ")[0], 200)
