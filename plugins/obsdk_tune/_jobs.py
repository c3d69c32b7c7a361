"""Which runs are of one job."""

import re
import shlex
from collections import Counter
from collections.abc import Iterable
from fnmatch import fnmatchcase

import obsdk
from obsdk_tune._summary import Summary

_ALIKE, _THE_SAME = 0.5, 0.9
_NAMES_LISTED = 5


def of_one_job(summaries: Iterable[Summary], pattern: str | None) -> tuple[list[Summary], list[Summary]]:
    """The runs, oldest first, and those of their name that did other work."""
    unique = {(run.start_ms, run.id, run.attempt or ""): run for run in summaries}
    everything = [unique[key] for key in sorted(unique)]
    if not everything:
        raise obsdk.InputError("no run of Spark was found; tune needs the event logs of a Spark job")
    runs = [run for run in everything if pattern is None or fnmatchcase(run.name, pattern) or _job(run) == pattern]
    if not runs:
        raise obsdk.InputError(f"no run is named {pattern!r}; the logs are of {_listed(everything)}")
    model = next((run for run in reversed(runs) if run.status == "succeeded"), runs[-1])
    if pattern is None and not all(_is_named_like(run, model) for run in runs):
        raise obsdk.InputError(
            f"these are logs of different jobs: {_listed(runs)}; give one job's logs, or choose with --job PATTERN"
        )
    if pattern is None and (other := next((r for r in runs if _likeness(r, model, as_a_part=True) < _ALIKE), None)):
        raise obsdk.InputError(
            f"these are logs of different jobs: {other.id} and {model.id} share a name, but few queries or tables; "
            f"give one job's logs, or keep those like the newest with --job {shlex.quote(_job(model))}"
        )
    own = [run for run in runs if _likeness(run, model) >= _ALIKE]
    if own[-1].status == "stream":
        raise obsdk.InputError(
            f"{own[-1].name} is a stream, whose partitions are fixed by its checkpoint; "
            "tune is for batch jobs, so use `obsdk scale`"
        )
    return own, [run for run in runs if _likeness(run, model) < _ALIKE]


def _job(run: Summary) -> str:
    return obsdk.job_name(run.name, run.id)


def _is_named_like(run: Summary, model: Summary) -> bool:
    """A short number or a suffix may be a run's, or may make another job: then the work decides."""
    shorter, longer = sorted((re.sub(r"[\d\W_]+", " ", _job(one)).strip() + " " for one in (run, model)), key=len)
    return _job(run) == _job(model) or (longer.startswith(shorter) and _likeness(run, model) >= _THE_SAME)


def _likeness(run: Summary, model: Summary, as_a_part: bool = False) -> float:
    """The share of their operators that both have. A run that broke off shows only a part."""
    own, others = set(run.work), set(model.work)
    if not own or not others:
        return 1
    whole = run.status == model.status == "succeeded" and not as_a_part
    return len(own & others) / (len(own | others) if whole else min(len(own), len(others)))


def _listed(runs: list[Summary]) -> str:
    counts = Counter(map(_job, runs)).most_common()
    return obsdk.listed([f"{name} ({obsdk.counted(count, 'run')})" for name, count in counts], _NAMES_LISTED)
