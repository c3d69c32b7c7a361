"""Two runs side by side. The critical path tiles each, so the parts add up to the change in wall time exactly."""

import re
from collections import Counter
from collections.abc import Iterator

from pydantic import BaseModel, ConfigDict

import obsdk
from obsdk import format_bytes, format_seconds
from obsdk_diagnose._matching import StageRun, match, stage_runs

_SHOWN = 8
_INPUT_CHANGE = 1.2
# Settings that differ between any two runs.
_PER_RUN = re.compile(
    r"[._](id|port|host|hostname|address|dir|uri|startTime|submitTime|submittime|submithostname|submithostaddress)$"
    r"|app\.name|appUIAddress|AmIpFilter|traceparent|pod\.name|podNamePrefix|app\.initial|repl\.class"
    r"|parentRunId|obsdk\.(task|try)$",
    re.I,
)
_CAUSES = {"compute": "work", "unknown": "work", "failed_attempt": "retries", "cpu_wait": "cpu_contention"}
_INPUT = "select sum(input_bytes), sum(input_rows) from task_attempt where status = 'succeeded'"
_JOBS_SETTINGS = """
select substr(name, length($1) + 1), arg_max(attributes->>('$."' || name || '"'), start_ns)
from (select unnest(json_keys(attributes)) as name, attributes, start_ns from span where kind = 'job')
where starts_with(name, $1) and not contains(name, '"') group by 1
"""
_OUTSIDE_STAGES = (
    "select category, sum(end_ns - start_ns) / 1e9 from critical_path where stage_span_id is null group by 1"
)


class _Model(BaseModel):
    model_config = ConfigDict(defer_build=True)


class Run(_Model):
    id: str
    name: str | None
    version: str | None
    status: str | None
    ended: bool
    seconds: float
    input_bytes: int | None
    input_rows: int | None
    gaps: list[str]


class Part(_Model):
    """A stage, or the time outside all stages, with its time on each run's critical path."""

    name: str
    old_stage_id: str | None = None
    new_stage_id: str | None = None
    old_s: float
    new_s: float
    change_s: float
    cause: str
    operator: str | None = None
    """The label of the operator whose time changed the most."""
    evidence: list[str] = []


class Comparison(_Model):
    """What `obsdk diff --json` prints; `str()` gives its text."""

    old: Run
    new: Run
    change_s: float
    parts: list[Part]
    settings: dict[str, tuple[str | None, str | None]]
    hidden_settings: list[str]
    """Set in both runs, and hidden by a log itself, so that they may or may not differ."""
    cut_short: dict[str, str]
    """OLD or NEW, with the reason, if its time is not that of a whole run."""

    def __str__(self) -> str:
        lines = [self.headline(), ""]
        for change, what, evidence in self._largest_parts():
            lines += [f"{change:>10}  {'  '.join(what)}", *(f"{'':>12}{line}" for line in evidence)]
        lines += ["", *(text if label is None else f"{label:<9} {text}" for label, text in self.other_changes())]
        return obsdk.printable("\n".join(lines).rstrip())

    def to_markdown(self) -> str:
        """The text that `obsdk diff --markdown` prints."""
        text = obsdk.markdown_text
        lines = [f"### {text(self.headline())}", ""]
        for change, what, evidence in self._largest_parts():
            lines += [f"- **{change}** {' · '.join(map(text, what))}", *(f"  - {text(line)}" for line in evidence)]
        if others := [f"{label} {change}" if label else change for label, change in self.other_changes()]:
            lines += ["", "#### Other changes", "", *(f"- {text(change)}" for change in others)]
        return "\n".join(lines).rstrip()

    def headline(self) -> str:
        old, new = self.old, self.new
        share = f" ({abs(self.change_s) / old.seconds:.0%})" if old.seconds else ""
        way = f"{format_seconds(abs(self.change_s))} {'slower' if self.change_s > 0 else 'faster'}{share}"
        way = way if self.change_s else "no change"
        if self.cut_short:
            way = "not comparable, since " + " and ".join(f"{label} {why}" for label, why in self.cut_short.items())
        before, after = (f"{run.name or run.id} {format_seconds(run.seconds)}" for run in (old, new))
        return f"{before} -> {after}: {way}"

    def _largest_parts(self) -> Iterator[tuple[str, list[str], list[str]]]:
        """The change, the cause and place, and the evidence."""
        shown = [part for part in self.parts[:_SHOWN] if abs(part.change_s) >= max(0.05, self.old.seconds / 200)]
        for part in shown:
            ids = " -> ".join(dict.fromkeys(filter(None, (part.old_stage_id, part.new_stage_id))))
            place = f"stage {ids}, {part.name}" if ids not in ("", part.name) else part.name
            yield _signed(part.change_s), [part.cause, place], part.evidence
        if rest := round(self.change_s - sum(part.change_s for part in shown), 3):
            yield _signed(rest), ["everything else"], []

    def other_changes(self) -> Iterator[tuple[str | None, str]]:
        old, new = self.old, self.new
        for label, a, b in (("outcome", old.status, new.status), ("version", old.version, new.version)):
            if a != b:
                yield label, f"{a} -> {b}"
        if (old.input_bytes, old.input_rows) != (new.input_bytes, new.input_rows):
            yield "input", f"{_size(old.input_rows, old.input_bytes)} -> {_size(new.input_rows, new.input_bytes)}"
        for name, values in list(self.settings.items())[: 2 * _SHOWN]:
            change = " -> ".join("unset" if value is None else value[:60] for value in values)
            if values[0] == values[1]:
                change = "changed, and hidden (--show-setting NAME shows it)"
            yield "setting", f"{name}: {change}"
        if len(self.settings) > 2 * _SHOWN:
            yield "", f"{len(self.settings) - 2 * _SHOWN} more settings in --json"
        if hidden := len(self.hidden_settings):
            yield None, f"{obsdk.counted(hidden, 'hidden setting')} could not be compared; --json has the names"
        for label, run in (("OLD", old), ("NEW", new)):
            yield from ((None, f"Gap in {label}: {gap}") for gap in run.gaps)


def compare(old: obsdk.Application, new: obsdk.Application) -> Comparison:
    if old.framework != new.framework:
        raise obsdk.InputError(f"a {old.framework} run cannot be compared with a {new.framework} run")
    for app in (old, new):
        if app.streaming or app.start_ns is None:
            raise obsdk.InputError(f"{app.id} has no critical path to compare: diff needs two batch runs")
    runs = _run(old), _run(new)
    costs = _costs(old), _costs(new)
    parts = [_stage_part(a, b, *costs) for a, b in match(stage_runs(old), stage_runs(new))]
    parts += _outside_stages(old, new)
    before, after = _settings(old), _settings(new)
    if bool(old.settings) != bool(new.settings):
        runs[bool(old.settings)].gaps.append("its settings were not recorded, so none are compared")
        before = after = {}
    names = sorted(name for name in before.keys() | after.keys() if not _PER_RUN.search(name))
    digests = {name: (old.setting_digest(name), new.setting_digest(name)) for name in names}
    hidden = {name for name in names if name in before and name in after and None in digests[name]}
    same = {name for name, (a, b) in digests.items() if a == b and name in before and name in after}
    return Comparison(
        old=runs[0],
        new=runs[1],
        change_s=round(runs[1].seconds - runs[0].seconds, 3),
        parts=sorted(parts, key=lambda part: -abs(part.change_s)),
        settings={
            name: (before.get(name), after.get(name)) for name in names if name not in hidden and name not in same
        },
        hidden_settings=sorted(hidden),
        cut_short={label: why for label, a, b in (("OLD", old, new), ("NEW", new, old)) if (why := _cut_short(a, b))},
    )


def _cut_short(app: obsdk.Application, other: obsdk.Application) -> str | None:
    if app.status in ("failed", "cancelled"):
        return "failed" if app.status == "failed" else "was cancelled"
    # Some platforms never log a run's end, and then the other run lacks one too.
    if not app.ended and (other.ended or any(job.end_ns is None for job in app.timeline.of_kind("job"))):
        return "has not ended in its log"
    return None


def _run(app: obsdk.Application) -> Run:
    ((size, rows),) = app.sql(_INPUT)
    return Run(
        id=app.id,
        name=app.name,
        version=app.version,
        status=app.status,
        ended=app.ended,
        seconds=app.seconds,
        input_bytes=size,
        input_rows=rows,
        gaps=[gap.message for gap in app.gaps],
    )


def _settings(app: obsdk.Application) -> dict[str, str]:
    """The run's settings, under those that its jobs changed, which are attributes named `FRAMEWORK.conf.NAME`."""
    return app.settings | dict(app.sql(_JOBS_SETTINGS, f"{app.framework}.conf."))


_Costs = dict[str | None, dict[str, obsdk.Finding]]


def _costs(app: obsdk.Application) -> _Costs:
    by_stage: _Costs = {}
    for finding in app.findings:
        for key in finding.details.get("stage_ids", [finding.stage_id]):
            by_stage.setdefault(key, {}).setdefault(finding.kind, finding)
    return by_stage


def _stage_part(old: StageRun | None, new: StageRun | None, old_costs: _Costs, new_costs: _Costs) -> Part:
    old_s, new_s = (sum(stage.path_s.values()) if stage else 0.0 for stage in (old, new))
    sides = [(old, old_costs.get(old.key, {}) if old else {}), (new, new_costs.get(new.key, {}) if new else {})]
    (faster, had), (slower, has) = sides if new_s > old_s else reversed(sides)
    evidence = list(_differences(old, new)) if old and new else [f"only in {'OLD' if old else 'NEW'}"]
    operator, change = _changed_operator(old, new)
    evidence[:0] = [change] if change else []
    # The finding whose cost grew most explains the slower run's extra time, if it is large enough to.
    growth = {kind: _cost(finding) - (_cost(had[kind]) if kind in had else 0) for kind, finding in has.items()}
    if faster and slower and _had_more_input(slower, faster):
        growth = {kind: cost for kind, cost in growth.items() if kind not in had}
        fallback = "input_size"
    else:
        fallback = _other_cause(faster, slower)
    if fallback in ("input_size", "plan"):  # More or other work takes longer to warm up to, which is not its cause.
        growth.pop("warm_up", None)
    worst = max(growth, key=lambda kind: growth[kind], default=None)
    if worst and growth[worst] >= abs(new_s - old_s) / 4:
        evidence.insert(0, f"in {'NEW' if slower is new else 'OLD'}: {has[worst].evidence}")
    else:
        worst = fallback
    return Part(
        name=next((stage.name for stage in (new, old) if stage and stage.name), ""),
        old_stage_id=old.key if old else None,
        new_stage_id=new.key if new else None,
        old_s=old_s,
        new_s=new_s,
        change_s=round(new_s - old_s, 6),
        cause=worst,
        operator=operator,
        evidence=evidence,
    )


def _had_more_input(stage: StageRun, other: StageRun) -> bool:
    more, less = (stage.rows, other.rows) if stage.rows and other.rows else (stage.bytes, other.bytes)
    return bool(more and less and more > _INPUT_CHANGE * less)


def _changed_operator(old: StageRun | None, new: StageRun | None) -> tuple[str | None, str | None]:
    """Its label, and its times. None unless it accounts for a quarter of the stage's change."""
    before, after = (stage.operator_s if stage else {} for stage in (old, new))
    change_s = sum(new.path_s.values() if new else ()) - sum(old.path_s.values() if old else ())
    gain = {label: (after.get(label, 0) - before.get(label, 0)) * change_s for label in (*before, *after)}
    label = max(gain, key=lambda label: gain[label], default=None)
    if label is None or gain[label] <= change_s**2 / 4:
        return None, None
    times = (format_seconds(side[label]) if label in side else "absent" for side in (before, after))
    return label, f"{label}: {' -> '.join(times)}"


def _cost(finding: obsdk.Finding) -> float:
    return finding.saving_s or finding.upper_bound_s or 0.0


def _other_cause(faster: StageRun | None, slower: StageRun | None) -> str:
    if not faster or not slower or (faster.operators and slower.operators and faster.operators != slower.operators):
        return "plan"
    change: Counter[str] = Counter()
    for stage, sign in ((slower, 1), (faster, -1)):
        for category, seconds in stage.path_s.items():
            change[_CAUSES.get(category, category)] += round(sign * seconds * 1000)
    return change.most_common(1)[0][0] if change else "work"


def _differences(old: StageRun, new: StageRun) -> Iterator[str]:
    if old.tasks != new.tasks:
        yield f"tasks {old.tasks:,} -> {new.tasks:,}"
    if old.rows != new.rows or (not old.rows and old.bytes != new.bytes):
        yield f"input {_size(old.rows, old.bytes)} -> {_size(new.rows, new.bytes)}"
    if old.operators and new.operators and (before := old.operators) != (after := new.operators):
        changes = [f"-{name}" for name in sorted(before - after)] + [f"+{name}" for name in sorted(after - before)]
        yield f"plan {', '.join(changes)}"


def _outside_stages(old: obsdk.Application, new: obsdk.Application) -> Iterator[Part]:
    before, after = dict(old.sql(_OUTSIDE_STAGES)), dict(new.sql(_OUTSIDE_STAGES))
    for category in sorted(before.keys() | after.keys()):
        old_s, new_s = before.get(category, 0.0), after.get(category, 0.0)
        cause = "driver_gap" if category == "driver" else category
        label, slower = ("NEW", new) if new_s > old_s else ("OLD", old)
        evidence = [f"in {label}: {finding.evidence}" for finding in slower.findings if finding.kind == cause][:1]
        change_s = round(new_s - old_s, 6)
        yield Part(name="no task running", old_s=old_s, new_s=new_s, change_s=change_s, cause=cause, evidence=evidence)


def _size(rows: int | None, size: int | None) -> str:
    return ", ".join(([] if rows is None else [f"{rows:,} rows"]) + ([format_bytes(size)] if size else [])) or "unknown"


def _signed(seconds: float) -> str:
    return f"{'+' if seconds > 0 else '-'}{format_seconds(abs(seconds))}"
