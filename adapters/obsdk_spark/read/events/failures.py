"""Find the root cause in Spark's failure messages, and tell a failure from a cancellation."""

import re
from functools import lru_cache

import obsdk

_LONGEST_TRACE = 32_000
_CANCELLED = re.compile(
    r"(?:\[\w+\] )?(?:Job \d+ cancelled|Job cancelled|Stage cancelled|Job aborted due to stage failure: "
    r"Stage cancelled)"
    r"|(?:[\w.]+: )?(?:\[SPARK_JOB_CANCELLED|java\.lang\.InterruptedException)|[\w.]+: Job \d+ cancelled"
)
_PYTHON_CRASH = re.compile(r"(Python worker exited unexpectedly[^\n]{0,1000})")  # Its own cause is a bare EOFException.
_LIBRARY_FRAMES = re.compile(r"\n\tat (?:org\.apache|scala|java|jdk|sun|io\.netty)\.[^\n]*+")
_POD_EXIT = re.compile(r"(The executor with id \d+ exited with exit code [^\n]*?)\.?\n")
_POD_CAUSE = re.compile(r"(?:following brief reason|following message|termination reason): (?!null|N/A)([^\n]+)")


def is_cancellation(message: str) -> bool:
    return bool(_CANCELLED.match(message))


def unwrapped(message: str) -> str:
    """With a reason on the line that announces it. Kubernetes' starts on the next, and names its cause further down."""
    if pod := _POD_EXIT.search(message):
        causes = dict.fromkeys(cause.strip() for cause in _POD_CAUSE.findall(message, pod.end()))
        message = message[: pod.start()] + "; ".join([pod[1], *causes])
    return re.sub(r"eason: *\n\s*", "eason: ", message).strip()


@lru_cache(maxsize=128)  # Failed tasks repeat one long trace.
def root_cause(message: str) -> str:
    """The innermost exception of a message, in one line."""
    crash = _PYTHON_CRASH.search(message)
    return obsdk.redact(crash[1] if crash else obsdk.root_cause(unwrapped(message)) or "no message")


def condensed(trace: str) -> str:
    """Its messages, and the frames of the user's code."""
    return _LIBRARY_FRAMES.sub("", trace)


def shortened(trace: str) -> str:
    """A long trace keeps its end, where its first cause is."""
    trace = condensed(trace) if len(trace) > _LONGEST_TRACE else trace
    return trace if len(trace) <= _LONGEST_TRACE else f"{trace[: _LONGEST_TRACE // 2]}\n{trace[-_LONGEST_TRACE // 2 :]}"


def outcome(message: str | None) -> dict[str, str | None]:
    """The status, error and stack trace columns of something that ended with this message, or with none."""
    if not message:
        return {"status": "succeeded"}
    status = "cancelled" if is_cancellation(message) else "failed"
    return {"status": status, "error": root_cause(message), "stack_trace": shortened(message)}
