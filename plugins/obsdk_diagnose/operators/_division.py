"""Divide one stage's task time among its operators: by their timers, and the rest by what their rows should cost."""

from dataclasses import dataclass

from obsdk import Step
from obsdk_diagnose.operators._samples import Sampled

# For each role, the nanoseconds of a row that it takes and of one that it gives, and those of starting it in a task.
# They are orders of magnitude, and it is their ratios that count.
_COSTS = {
    "scan": (0, 100, 5e6),
    "text_scan": (0, 1000, 5e6),
    "cache": (300, 50, 1e6),
    "values": (0, 5, 1e5),
    "filter": (10, 0, 1e5),
    "project": (10, 0, 1e5),
    "expand": (0, 30, 1e5),
    "aggregate": (40, 300, 2e6),
    "sort": (300, 0, 2e6),
    "window": (300, 0, 1e6),
    "join": (50, 30, 1e6),
    "loop_join": (5, 30, 1e6),
    "shuffle": (300, 200, 3e6),
    "broadcast": (100, 0, 1e5),
    "python": (2000, 0, 5e7),
    "function": (500, 0, 2e6),
    "write": (0, 600, 5e6),
    "other": (50, 0, 1e6),
    "plumbing": (0, 0, 0),
}
_TEXT_BYTE_NS = 15
_FILE_NS = 10e6
_OPAQUE = ("python", "function")
"""The user's own code can take any time, so it gets whatever the engine's operators cannot plausibly have used."""
_SLOWEST = 4
"""How many times its usual cost is plausible."""
_MOSTLY = 0.75


@dataclass
class StageWork:
    id: str
    tasks: int
    ns: int
    rows: int
    """Those that its tasks read, for operators that count none."""
    input_bytes: int
    cpu_ns: int = 0


def divide(stage: StageWork, steps: list[Step], sampled: Sampled | None) -> dict[Step, tuple[float, str]]:
    """Each operator's share and its basis."""
    steps = sorted(steps, key=lambda step: step.depth)
    runs = {step: step.runs[stage.id] for step in steps}
    timers = {step: run.timer_ns for step, run in runs.items() if run.timer_ns}
    expected = _expected_ns(stage, steps)
    ns = {step: float(timers.get(step, 0) * (runs[step].timer in ("all", "part"))) for step in steps}
    net = {step: own for step, own in ns.items() if own}
    if sampled:
        _add_samples(stage, sampled, expected, ns, net)
    # A timer that covers its inputs is shared by those below it that no nearer timer covers.
    unsettled: dict[Step, list[Step]] = {}
    spent: dict[Step, float] = {}
    # A plan that starts from values made in this very stage has no edge to the operators that made them.
    entry = next((step for step in steps if step.role == "values" and step.query_id), None)
    makers = [step for step in steps if entry and not step.query_id and step.role != "write"]
    for step in (step for step in steps if step not in makers):
        below = [source for source in step.inputs if source in unsettled and not runs[step].reads]
        sharing = [one for source in below for one in unsettled.pop(source)] + [step] * (runs[step].timer != "all")
        sharing += makers if step is entry else []
        spent[step] = ns[step] + sum(spent[source] for source in below)
        if step in timers and runs[step].timer in ("inputs", "open"):
            left = max(timers[step] - spent[step], 0)
            net[step] = ns[step] + left
            if runs[step].timer == "inputs" and _spread(left, {one: expected[one] for one in sharing}, ns):
                spent[step], sharing = spent[step] + left, []
        unsettled[step] = sharing
    # What no timer covers includes starting each operator.
    rest = {step: 0.0 if runs[step].timer == "all" else _COSTS[step.role][2] * stage.tasks for step in steps}
    for step in (one for sharing in unsettled.values() for one in sharing):
        rest[step] += expected[step]
    left = max(stage.ns - sum(ns.values()), 0) if stage.ns else sum(rest.values())
    if not _spread(left, rest, ns):
        _spread(left, dict(ns), ns)
    total = sum(ns.values())
    return {
        step: (ns[step] / total, "measured" if _agree(ns[step], net.get(step, 0)) else "estimated")
        for step in steps
        if ns[step]
    }


def _add_samples(
    stage: StageWork, sampled: Sampled, expected: dict[Step, float], ns: dict[Step, float], net: dict[Step, float]
) -> None:
    """Samples divide the tasks' CPU time, and leave their waits to be estimated. An engine's whole timer stands."""
    seen = dict.fromkeys(ns, 0.0)
    for owners, share in sampled.items():
        cpu_ns = share * (stage.cpu_ns or stage.ns)
        _spread(cpu_ns, {step: expected[step] or 1 for step in owners if step in seen}, seen)
        if len(owners) == 1 and owners[0] in seen and owners[0].runs[stage.id].timer != "all":
            net[owners[0]] = max(net.get(owners[0], 0), cpu_ns)
    ns |= {step: max(ns[step], own) for step, own in seen.items() if step.runs[stage.id].timer != "all"}


def _agree(one: float, other: float) -> bool:
    return min(one, other) >= _MOSTLY * max(one, other)


def _spread(amount: float, expected: dict[Step, float], ns: dict[Step, float]) -> bool:
    """Add an amount to operators in proportion to what is expected of them, if anything is."""
    if not (total := sum(expected.values())):
        return False
    opaque = sum(cost for step, cost in expected.items() if step.role in _OPAQUE)
    pace = min(amount / total, _SLOWEST) if opaque else amount / total
    for step, cost in expected.items():
        is_opaque = opaque and step.role in _OPAQUE
        ns[step] += (amount - pace * (total - opaque)) * cost / opaque if is_opaque else pace * cost
    return True


def _expected_ns(stage: StageWork, steps: list[Step]) -> dict[Step, float]:
    given: dict[Step, float] = {}
    expected = {}
    leaves = [step for step in steps if step.runs[stage.id].reads or all(stage.id not in s.runs for s in step.inputs)]
    scans = sum(step.role.endswith("scan") for step in leaves)
    uncounted = stage.rows / max(sum(step.role != "write" for step in leaves), 1)
    for step in steps:
        run, (per_taken, per_given, _) = step.runs[stage.id], _COSTS[step.role]
        sources = [] if run.reads else step.inputs
        sides = [given.get(one, uncounted if one.rows_out is None else one.rows_out) for one in sources]
        taken = sum(sides) if sides else uncounted
        if run.rows is None:  # Branches that part and meet again would otherwise double their rows each time.
            taken = min(taken, max([stage.rows, *sides]))
        given[step] = taken if run.rows is None else run.rows
        if step.role == "loop_join" and len(sides) == 2:
            taken = sides[0] * sides[1]
        elif step.role in ("shuffle", "cache"):  # The one cost is that of storing a row, and the other of reading it.
            taken, per_given = (0, per_given) if run.reads or not sides else (given[step], 0)
        cost = taken * per_taken + given[step] * per_given
        if step.role == "text_scan" and scans == 1:
            cost = max(cost, stage.input_bytes * _TEXT_BYTE_NS)
        expected[step] = cost * (step.weight or 1) + (step.files or 0) * _FILE_NS / max(len(step.stages), 1)
    return expected
