"""`--fail-on` rules."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import TYPE_CHECKING

from obsdk._errors import UNFINISHED, InputError
from obsdk._text import format_seconds, printable

if TYPE_CHECKING:
    from obsdk._findings.report import ApplicationReport

_RULE = re.compile(r"\s*([a-z][a-z0-9_.-]*)\s*(?:(?:>=?|[:=])\s*(\d+(?:\.\d+)?)\s*(%|ms|s|min|m|h)?)?\s*", re.I)
_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "min": 60, "h": 3600}
_SUBJECTS = ["any", "gaps", "regression", "failure"]
_ALIASES = {"finding": "any", "findings": "any", "gap": "gaps", "failed": "failure"}


@dataclass(frozen=True)
class Rule:
    """A kind of finding, `any`, `gaps` or `regression`, with an optional threshold in time or percent of the run."""

    text: str
    subject: str
    seconds: float | None = None
    percent: float | None = None

    @classmethod
    def parse(cls, text: str, *, installed_only: bool = False) -> Rule:
        """A kind that no installed plugin has is refused if it looks like a slip, or always with `installed_only`."""
        import difflib

        from obsdk._findings.registry import registered_kinds

        if not (match := _RULE.fullmatch(text)):
            raise InputError(f"--fail-on {text!r} is not a rule; write a kind and a threshold, such as 'skew>10%'")
        subject = match[1].lower().replace("-", "_")
        subject = _ALIASES.get(subject, subject)
        known = _SUBJECTS if subject in _SUBJECTS else sorted({*_SUBJECTS, *registered_kinds()})
        close = difflib.get_close_matches(subject, known, n=1, cutoff=0.75)
        if close and close[0] != subject and close[0] not in subject.split("_"):
            raise InputError(f"--fail-on {text!r}: no finding is called {subject}; did you mean {close[0]}?")
        if installed_only and subject not in known:
            raise InputError(f"--fail-on {text!r}: no finding is called {subject}; choose from {', '.join(known)}")
        if match[2] is None:
            return cls(text, subject)
        if match[3] == "%":
            return cls(text, subject, percent=float(match[2]))
        return cls(text, subject, seconds=float(match[2]) * _SECONDS[(match[3] or "s").lower()])

    def exceeded_by(self, seconds: float | None, run_s: float) -> bool:
        """Whether that much time passes the threshold. Unknown time passes only a rule that has none."""
        limit = self.seconds if self.percent is None else self.percent / 100 * run_s
        return limit is None or (seconds is not None and seconds > limit)

    def undecided_for(self, app: ApplicationReport) -> list[str]:
        """A line for each fault that left the application's analysis unfinished. No rule passes then."""
        faults = [gap.message for gap in app.gaps if gap.code in UNFINISHED]
        return [printable(f"--fail-on {self.text} cannot be checked for {app.id}: {fault}") for fault in faults]

    def met_by(self, app: ApplicationReport) -> list[str]:
        """A line for each way in which the application meets the rule, or for why that cannot be checked."""
        if self.subject == "regression":
            raise InputError("--fail-on regression needs two runs: use `obsdk diff OLD NEW`")
        if self.subject == "gaps":
            met = [gap.message for gap in app.gaps if gap.code not in UNFINISHED]
        else:
            costs = [(f.kind, f.upper_bound_s if f.saving_s is None else f.saving_s) for f in app.findings]
            met = [
                kind if seconds is None else f"{kind}, {format_seconds(seconds)}"
                for kind, seconds in costs
                if self.subject in ("any", kind) and (kind == "failure" or self.exceeded_by(seconds, app.seconds or 0))
            ]
        lines = [printable(f"--fail-on {self.text} is met by {app.id}: {reason}") for reason in met]
        return lines + self.undecided_for(app)
