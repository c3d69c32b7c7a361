"""From causes to findings: price, rank, word. No step changes what an earlier one made."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import msgspec

from obsdk._findings.cause import Advice, Cause, Looked, Remark, Throughput, Words
from obsdk._findings.edits import Edit, Simulator
from obsdk._findings.finding import Finding
from obsdk._model.application import Application
from obsdk._text import format_seconds, listed

_STAGES_LISTED = 5
_RERUNS_DIFFER = 0.1
"""The same work never takes the same time twice, and one run cannot show by how much."""


class Priced(NamedTuple):
    cause: Cause
    saving_s: float | None = None
    upper_bound_s: float | None = None
    off_path: bool = False
    saving_range_s: tuple[float, float] | None = None
    throughput: Throughput | None = None


def price(app: Application, causes: Iterable[Cause]) -> list[Priced]:
    """The causes that matter, each with what the simulator says that its edits would save."""
    priced = []
    for cause in causes:
        if cause.throughput or not (cause.edits and app.simulator):
            rates = cause.throughput or (app.throughput(cause.edits) if cause.edits and app.throughput else None)
            priced.append(Priced(cause, None, cause.at_most_s, throughput=rates))
            continue
        seconds = _possible(app, app.simulator.saving_s(cause.edits))
        if not cause.matters(seconds, app):
            continue
        one = Priced(cause, off_path=cause.is_off_path(seconds, app))
        if cause.figure == "price":
            low, high = _extremes(app.simulator, cause.edits, cause.least_edits, cause.most_edits)
            ends = _possible(app, low * (1 - _RERUNS_DIFFER)), _possible(app, high * (1 + _RERUNS_DIFFER))
            one = one._replace(saving_s=seconds, saving_range_s=ends)
        elif cause.figure == "bound":
            _, high = _extremes(app.simulator, cause.edits, cause.most_edits)
            one = one._replace(upper_bound_s=_possible(app, high))
        priced.append(one)
    return priced


def _extremes(simulator: Simulator, likely: Sequence[Edit], *others: Sequence[Edit]) -> tuple[float, float]:
    alternatives = [likely, *(edits for edits in others if edits and edits != likely)]
    ends = [end for edits in alternatives for end in simulator.range_s(edits)]
    return min(ends), max(ends)


def _possible(app: Application, saving_s: float) -> float:
    return round(min(max(saving_s, 0.0), app.seconds), 3)


def rank(priced: Sequence[Priced]) -> list[Priced]:
    """Those that no other explains: a failure first, and then the dearest."""
    standing = [one for one in priced if one.cause.stands([other.cause for other in priced if other is not one])]
    return sorted(standing, key=_importance, reverse=True)


def _importance(priced: Priced) -> tuple[bool, float]:
    """A bound says only that the saving lies between nothing and it, so it counts as the middle of that."""
    return priced.cause.kind == "failure", priced.saving_s or (priced.upper_bound_s or 0.0) / 2


def account(app: Application, looks: Sequence[Looked], priced: Sequence[Priced]) -> None:
    """Say what became of each kind that was looked for, and has no cause that matters."""
    found = {one.cause.kind for one in priced}
    unfound = [
        (app.term(look.kind.label or look.kind.kind.replace("_", " ")), look)
        for look in looks
        if look.kind.kind not in found
    ]
    unseen = [f"{label} ({look.why_not})" if look.why_not else label for label, look in unfound if not look.could_see]
    doubted = {label for label, look in unfound if look.seen or not look.could_see}
    app.cannot_see += unseen
    app.checked += [label for label, _ in unfound if label not in doubted]
    if seen := dict.fromkeys(label for label, look in unfound if look.seen and look.could_see):
        app.notes.append(f"Seen, with no saving large or sure enough to list: {', '.join(seen)}.")


def word(app: Application, ranked: Sequence[Priced], advice: Advice | None, remarks: Sequence[Remark]) -> list[Finding]:
    stages: dict[str | None, tuple[str | None, str | None]]
    stages = {stage.id: (stage.key, stage.name) for stage in app.timeline.of_kind("stage")}
    return [_finding(app, one, advice, remarks, *stages.get(one.cause.span_id, (None, None))) for one in ranked]


def _finding(
    app: Application,
    priced: Priced,
    advice: Advice | None,
    remarks: Sequence[Remark],
    stage_id: str | None,
    stage_name: str | None,
) -> Finding:
    cause = priced.cause
    own, advised = cause.words(app), _advised(app, cause, advice)
    fixes = list(advised.fixes) or list(own.fixes)
    evidence = advised.evidence or own.evidence
    details = {name: value for name, value in msgspec.structs.asdict(cause).items() if is_evidence(name)}
    for remark in remarks:
        if remark.span_id == cause.span_id:
            evidence = f"{evidence.rstrip('.')}; {remark.text}"
            details |= remark.details
    if cause.stage_ids:
        details["stage_ids"] = cause.stage_ids
        evidence += _likewise(cause.stage_ids[1:])
    if priced.off_path:
        details["off_critical_path"] = True
        cost = format_seconds(cause.off_path_s or 0)
        evidence += f". It costs the stage {cost}, but the stage is off the critical path"
    return Finding(
        kind=cause.kind,
        summary=advised.summary or own.summary,
        evidence=evidence,
        advice="; or ".join(fix.text for fix in fixes),
        fixes=fixes,
        span_id=cause.span_id,
        stage_id=stage_id,
        stage_name=stage_name,
        operator=cause.operator,
        source=cause.source,
        cause=cause.failure_class,
        saving_s=priced.saving_s,
        saving_range_s=priced.saving_range_s,
        upper_bound_s=priced.upper_bound_s,
        throughput=priced.throughput,
        basis=advised.basis or own.basis or ("a replay of the run without that time" if cause.edits else None),
        no_help=advised.no_help or own.no_help,
        details=msgspec.to_builtins(details),
        edits=cause.edits if cause.figure != "sign" else (),
    )


def is_evidence(field: str) -> bool:
    return not field.startswith("_") and field not in Cause.__annotations__


def _advised(app: Application, cause: Cause, advice: Advice | None) -> Words:
    wordings = advice.wordings if advice else {}
    wording = next((wordings[kind] for kind in type(cause).__mro__ if kind in wordings), None)
    words = wording(cause, app) if wording else ()
    return words if isinstance(words, Words) else Words(fixes=words)


def _likewise(others: Sequence[str]) -> str:
    stages = f"stage{'s' if len(others) > 1 else ''} {listed(others, _STAGES_LISTED)}"
    return f". Likewise in {stages}, which the figure includes" if others else ""
