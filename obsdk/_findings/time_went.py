"""Where the time went: the critical path by operator, and by cause where no operator was at work."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import PureWindowsPath

from obsdk._findings.cause import SourceLine
from obsdk._findings.edits import Resize
from obsdk._findings.finding import Finding
from obsdk._findings.plan import Plan, Step
from obsdk._findings.report import OperatorTime, Share, Work
from obsdk._model.application import Application

_CATEGORY_LABELS = {
    "compute": "work",
    "gc": "GC",
    "shuffle_wait": "shuffle wait",
    "serialization": "serialisation",
    "failed_attempt": "failed attempts",
    "executor_wait": "waiting for executors",
    "trigger_wait": "waiting for the next batch",
    "startup": "start-up",
    "cpu_wait": "waiting for a CPU",
    "slow_task": "waiting on one task",
    "slow_tasks": "waiting on slow tasks",
}
_FEWEST_LISTED, _MOST_LISTED = 5, 100
_LEFT_UNLISTED = 0.05
_MINOR_CAUSE = 0.1


def category_name(category: str) -> str:
    return _CATEGORY_LABELS.get(category, category)


def file_and_line(source: SourceLine) -> str:
    return f"{PureWindowsPath(source.file).name}:{source.line}"  # It takes either kind of slash.


def operator_times(app: Application) -> list[OperatorTime]:
    spans, steps = app.timeline.spans, Plan.of(app).steps.values()
    timed = sorted(((round(step.path_s, 3), step) for step in steps if step.times), key=lambda one: -one[0])
    return [
        OperatorTime(s.id, s.name, s.label, s.query_id, spans[s.main_stage or ""].key, seconds, s.basis, s.source)
        for seconds, s in timed
        if seconds
    ]


def time_went(app: Application) -> list[Share]:
    """The parts add up to the run."""
    shares = sorted((share for share in _shares(app) if share.seconds > 0), key=lambda share: -share.seconds)
    unlisted = whole = sum(share.seconds for share in shares)
    listed = 0
    while listed < min(len(shares), _MOST_LISTED) and (listed < _FEWEST_LISTED or unlisted > _LEFT_UNLISTED * whole):
        unlisted, listed = unlisted - shares[listed].seconds, listed + 1
    return [share.model_copy(update={"seconds": round(share.seconds, 6)}) for share in abridged(shares, listed)]


def abridged(shares: list[Share], most: int) -> list[Share]:
    if len(shares) <= most + 1:
        return shares
    other = Share(label="other", seconds=sum(share.seconds for share in shares[most:]), category="unknown")
    return [*shares[:most], other]


def honest_work(app: Application, shares: list[Share], cores: int | None) -> Work | None:
    """The dearest operator, if operators take most of the run and no finding would save much."""
    operators = [share for share in shares if share.basis]
    if not operators or sum(share.seconds for share in operators) < app.seconds / 2:
        return None
    least_major_s = min(_MINOR_CAUSE * app.seconds, operators[0].seconds)
    if not all(_is_minor(finding, least_major_s) for finding in app.findings):
        return None
    if not (cores and app.simulator):
        return Work(operator=operators[0], more_cores=None, more_cores_saving_s=None)
    saving_s = round(max(app.simulator.saving_s([Resize(2 * cores)]), 0.0), 3)
    return Work(operator=operators[0], more_cores=2 * cores, more_cores_saving_s=saving_s)


def _is_minor(finding: Finding, least_major_s: float) -> bool:
    """One with no figure may matter for another reason, unless it is only about idle time or a cold start."""
    most_s = finding.saving_range_s[1] if finding.saving_range_s else finding.upper_bound_s
    if finding.kind == "failure":
        return False
    return finding.kind in ("driver_gap", "startup", "warm_up") if most_s is None else most_s < least_major_s


def _shares(app: Application) -> Iterator[Share]:
    spans, plan = app.timeline.spans, Plan.of(app)
    seconds: dict[str, dict[str | None, float]] = defaultdict(lambda: defaultdict(float))
    for id, category, in_task, ns in app.timeline.path:
        stage = id if id in spans and category != "executor_wait" else None
        category = "compute" if category == "unknown" and in_task else category
        seconds[category][stage] += ns / 1e9
    work = seconds.pop("compute", {})
    for finding in app.findings:
        alone = finding.details.get("stage_ids") == [finding.stage_id]
        if finding.kind in ("skew", "straggler") and alone and finding.saving_s and finding.span_id in work:
            count = finding.details.get("heavy_tasks") or finding.details.get("slow_tasks")
            waiting = min(finding.saving_s, work[finding.span_id])
            work[finding.span_id] -= waiting
            seconds["slow_task" if count == 1 else "slow_tasks"][finding.span_id] += waiting
    by_step: dict[Step, dict[str, float]] = defaultdict(lambda: defaultdict(float))
    alike: dict[str, dict[str | None, float]] = defaultdict(dict)
    for stage, own in work.items():
        times = (
            {step: step.times[stage] for step in plan.of_stage.get(stage, ()) if stage in step.times} if stage else {}
        )
        for step, time in times.items():
            by_step[step][time.basis] += time.share * own
        if not times:
            alike[(stage and (spans[stage].name or spans[stage].key)) or ""][stage] = own
    yield from _by_operator(by_step)
    for name, stages in alike.items():
        yield _in_stages(app, stages, "compute", f"{name[:60]} work")
    yield from (_in_stages(app, stages, category, category_name(category)) for category, stages in seconds.items())


def _in_stages(app: Application, seconds: dict[str | None, float], category: str, in_many: str) -> Share:
    keys = {app.timeline.spans[stage].key if stage else None for stage, own in seconds.items() if own}
    key, in_one = next(iter(keys), None), category_name(category)
    label = in_many if len(keys) > 1 else f"stage {key[:12]} {in_one}" if key else in_one
    return Share(label=label, seconds=sum(seconds.values()), category=category)


def _by_operator(seconds: dict[Step, dict[str, float]]) -> Iterator[Share]:
    """Repeats of an operator are added up. So are the functions of one line, which nothing tells apart."""
    groups: dict[tuple[str, SourceLine | None], list[Step]] = defaultdict(list)
    for step in seconds:
        is_chained = step.role == "function" and step.query_id is None and step.source
        groups["" if is_chained else step.label, step.source if step.own_line or is_chained else None].append(step)
    for steps in groups.values():
        by_basis: Counter[str] = Counter()
        for step in steps:
            by_basis.update(seconds[step])
        sources = {step.source for step in steps}
        source = sources.pop() if len(sources) == 1 else None
        label = ", ".join(list(dict.fromkeys(step.label for step in steps))[:3])
        yield Share(
            label=f"{label} {file_and_line(source)}" if source else label,
            seconds=by_basis.total(),
            basis=by_basis.most_common(1)[0][0],
            operator_ids=frozenset(step.id for step in steps),
        )
