"""One application's report as one screen of text, or of Markdown."""

import textwrap
from collections.abc import Iterator

from pydantic import BaseModel, ConfigDict, Field

from obsdk._errors import UNFINISHED
from obsdk._findings.finding import Finding
from obsdk._findings.report import ApplicationReport, Share, Work
from obsdk._findings.time_went import abridged, file_and_line
from obsdk._text import counted, format_rate, format_seconds, markdown_text, printable

_WIDTH = 120
_FINDINGS_SHOWN = 4
_SHARES_SHOWN = 6
_NO_GAIN = 0.05


class Report(BaseModel):
    """The answer for every application of a trace. `str()` gives the text that `obsdk analyze` prints."""

    model_config = ConfigDict(defer_build=True, extra="forbid")

    schema_version: int = Field(default=1, serialization_alias="schema")
    applications: list[ApplicationReport]
    warnings: list[str]

    def to_json(self) -> str:
        """The document that `obsdk analyze --json` prints."""
        return self.model_dump_json(by_alias=True)

    def to_markdown(self) -> str:
        """The text that `obsdk analyze --markdown` prints."""
        return "\n\n".join(map(_markdown, self.applications))

    def __str__(self) -> str:
        return "\n\n".join(map(verdict, self.applications))


def verdict(app: ApplicationReport) -> str:
    lines = [run_title(app), *_wrap(headline(app)), ""]
    for label, entries in _overview(app):
        # No-break spaces keep each entry on one line.
        text = "\xa0\xa0 ".join(entry.replace(" ", "\xa0") for entry in entries)
        lines += [line.replace("\xa0", " ").rstrip() for line in _wrap(text, f"{label:<22}")]
    for rank, finding in enumerate(app.findings[:_FINDINGS_SHOWN], 1):
        lines += ["", f"{rank}. {'  '.join(_heading(finding, app))}"]
        lines += [line for label, text in _fields(finding) for line in _wrap(text, f"   {label:<10}")]
    if more := _more_findings(app):
        lines += ["", *_wrap(more)]
    if closing := [line for label, text in _closing(app) for line in _wrap(text, label)]:
        lines += ["", *closing]
    return printable("\n".join(lines))


def _markdown(app: ApplicationReport) -> str:
    text = markdown_text
    lines = [f"### {' · '.join(map(text, run_title(app).split('  ')))}", "", f"**Verdict:** {text(headline(app))}", ""]
    lines += [f"- **{label}:** {' · '.join(map(text, entries))}" for label, entries in _overview(app)]
    for rank, finding in enumerate(app.findings[:_FINDINGS_SHOWN], 1):
        lines += ["", f"#### {rank}. {' · '.join(map(text, _heading(finding, app)))}", ""]
        lines += [f"- **{label.capitalize() or 'Chain'}:** {text(value)}" for label, value in _fields(finding)]
    if notes := [note for note in (_more_findings(app), *map("".join, _closing(app))) if note]:
        lines += ["", "#### Notes", "", *(f"- {text(note)}" for note in notes)]
    return "\n".join(lines)


def run_title(app: ApplicationReport) -> str:
    """What ran, for how long, and whether its log is whole."""
    parts = [_shorten(app.name or app.id, 60), f"{app.framework_name} {app.version or ''}".strip()]
    if app.attempt:
        parts.append(f"attempt {app.attempt}")
    parts.append("outcome unknown" if app.status == "unknown" else app.status)
    if (seconds := app.seconds) is not None:
        parts.append(format_seconds(seconds) if app.ended else f"at least {format_seconds(seconds)}")
    if app.cores:
        busy = "" if app.busy_ratio is None else f", {app.busy_ratio:.0%} busy"
        parts.append(counted(app.cores, "core") + busy)
    if unfinished(app):
        return "  ".join([*parts, "analysis unfinished"])
    parts.append(f"log incomplete ({counted(len(app.gaps), 'gap')})" if app.gaps else "log complete")
    return "  ".join(parts)


def unfinished(app: ApplicationReport) -> str | None:
    """The fault that kept a reader or an analysis from its end."""
    return next((gap.message for gap in app.gaps if gap.code in UNFINISHED), None)


def headline(app: ApplicationReport) -> str:
    """The answer in one sentence."""
    if (fault := unfinished(app)) and not any(finding.kind == "failure" for finding in app.findings):
        return f"No verdict: {fault}."
    if app.work and app.findings:
        return f"Most of the time is the job's own work. {_work(app.work, app)}"
    if not app.findings:
        if not app.checked:
            if app.ended and app.critical_path and not app.counts.stage_attempts:
                return "No task ran, so there is nothing to check."
            return "No verdict: this source shows too little to check."
        nothing = "Nothing worth fixing in the part that could be read." if app.gaps else "Nothing is worth fixing."
        return f"{nothing} {_work(app.work, app)}" if app.work else nothing
    top = app.findings[0]
    subject = top.summary or top.kind.replace("_", " ").capitalize()
    if top.kind == "failure":
        return f"Failed: {_shorten(top.summary or top.evidence, 400)}"
    if top.details.get("off_critical_path"):
        return f"Nothing is worth fixing: the {top.kind.replace('_', ' ')} below is off the critical path."
    if top.source and (line := file_and_line(top.source)) not in subject:
        subject = f"{subject} at {line}"
    if top.throughput:
        return f"{subject} holds the job to {format_rate(top.throughput.actual_per_s)} records a second."
    if top.saving_s is not None:
        return f"{subject} costs about {format_seconds(top.saving_s)}{_share(top.saving_s, app)}."
    if top.upper_bound_s is not None:
        return f"{subject} costs at most {format_seconds(top.upper_bound_s)}{_share(top.upper_bound_s, app)}."
    return f"{subject.rstrip('.')}."


def _work(work: Work, app: ApplicationReport) -> str:
    seconds, saving_s = work.operator.seconds, work.more_cores_saving_s
    dearest = f"The dearest operator is {work.operator.label}, at about {format_seconds(seconds)}{_share(seconds, app)}"
    if saving_s is None:
        return f"{dearest}."
    if saving_s < _NO_GAIN * (app.seconds or 0):
        return f"{dearest}; more cores would gain little."
    return f"{dearest}; {work.more_cores:,} cores would save about {format_seconds(saving_s)}{_share(saving_s, app)}."


def price(finding: Finding) -> str | None:
    if rates := finding.throughput:
        now, then = format_rate(rates.actual_per_s), format_rate(rates.predicted_per_s)
        soonest = " at best" * rates.at_most
        caught_up = f", caught up in {format_seconds(rates.catch_up_s)}{soonest}" if rates.catch_up_s else ""
        gain = f"from {now} to {'at most ' * rates.at_most}{then} records a second{caught_up}"
        return gain if rates.predicted_per_s > rates.actual_per_s else f"at {now} records a second"
    if finding.saving_range_s and finding.saving_s:
        low, high = map(format_seconds, finding.saving_range_s)
        number, _, unit = low.partition(" ")
        if low != high:
            return f"saves {number if high.partition(' ')[2] == unit and ' ' not in unit else low} to {high}"
    if finding.saving_s is not None:
        return f"saves ~{format_seconds(finding.saving_s)}"
    return None if finding.upper_bound_s is None else f"saves at most {format_seconds(finding.upper_bound_s)}"


def place(finding: Finding, app: ApplicationReport) -> str:
    """Its operator and line, or else its stage."""
    if operator := finding.operator:
        label = next((one.label for one in app.operators if one.id == operator.id), operator.name)
        stage = finding.stage_id and f"stage {finding.stage_id[:12]}"
        return ", ".join(filter(None, (label, file_and_line(finding.source) if finding.source else stage)))
    name = None if finding.stage_name == finding.stage_id else finding.stage_name
    stage = finding.stage_id and f"stage {finding.stage_id[: 12 if name else None]}"
    line = file_and_line(finding.source) if finding.source else None
    return ", ".join(filter(None, (stage, name, None if line and line in (name or "") else line)))


def share_time(share: Share) -> str:
    """With a `~` if it is estimated."""
    return "~" * (share.basis == "estimated") + format_seconds(share.seconds)


def _chain(finding: Finding) -> list[str]:
    """A failure's links, back to its first cause."""
    links = [link["text"] for link in finding.details.get("chain") or ()]
    return [f"because {text}" if place else text for place, text in enumerate(links)] if len(links) > 1 else []


def failure_class(finding: Finding) -> str:
    if not finding.details.get("chain"):
        return ""
    where, retry = finding.details.get("where"), finding.details.get("retry_may_pass")
    parts = (
        finding.cause,
        where and f"where: {where}",
        f"your code: {finding.source}" if finding.source else None,
        None if retry is None else "a plain retry may pass" if retry else "a plain retry will fail again",
    )
    return "; ".join(filter(None, parts))


def _overview(app: ApplicationReport) -> Iterator[tuple[str, list[str]]]:
    if by := app.scheduled_by:
        names = {"DAG": by.dag, "task": by.task, "run": by.run} if by.dag else {"job": by.job}
        yield "Scheduled by", [f"{what} {_shorten(name, 80)}" for what, name in names.items() if name]
    counts = app.counts
    ran = [counted(count, noun) for noun, count in app.what_ran.items()]
    ran += [
        f"{n:,} {word}"
        for n, word in ((counts.failed_task_attempts, "failed"), (counts.killed_task_attempts, "killed"))
        if n
    ]
    if counts.jobs or counts.stage_attempts or counts.task_attempts:
        yield "What ran", [", ".join(ran)]
    if largest := abridged(app.time_went, _SHARES_SHOWN):
        yield "Where the time went", [f"{share_time(share)} {_shorten(share.label, 80)}" for share in largest]


def _heading(finding: Finding, app: ApplicationReport) -> Iterator[str]:
    return filter(None, (finding.kind, price(finding), _shorten(place(finding, app), 80)))


def _fields(finding: Finding) -> list[tuple[str, str]]:
    fields = [
        ("evidence", finding.evidence),
        *(("" if place else "chain", text) for place, text in enumerate(_chain(finding))),
        ("class", failure_class(finding)),
        ("change", finding.advice),
        ("no help", finding.no_help),
        ("basis", finding.basis if finding.saving_s is None else None),
    ]
    return [(label, _shorten(text, 600)) for label, text in fields if text]


def _more_findings(app: ApplicationReport) -> str | None:
    rest = app.findings[_FINDINGS_SHOWN:]
    kinds = ", ".join(dict.fromkeys(finding.kind for finding in rest))
    return f"{len(rest)} more in --json and --html: {kinds}." if rest else None


def _closing(app: ApplicationReport) -> Iterator[tuple[str, str]]:
    for label, names in (("Checked and fine", app.checked), ("Cannot see", app.cannot_see)):
        if names:
            yield "", f"{label}: {', '.join(names)}."
    yield from (("", note) for note in app.notes)
    for gap in app.gaps:
        times = f" ({gap.count:,} in all)" if gap.count > 1 else ""
        yield "Gap: ", f"{gap.message}{times}{f'; {gap.remedy}' if gap.remedy else ''}"


def _share(seconds: float, app: ApplicationReport) -> str:
    return f" ({seconds / app.seconds:.0%})" if app.seconds else ""


def _shorten(text: str, length: int) -> str:
    text = " ".join(text.split())
    return text if len(text) <= length else f"{text[: length - 3]}..."


def _wrap(text: str, label: str = "") -> list[str]:
    indent = " " * len(label)
    return textwrap.wrap(
        text, _WIDTH, initial_indent=label, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False
    )
