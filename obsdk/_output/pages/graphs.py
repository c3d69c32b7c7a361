"""The graphs that assets/graph.js draws: each query's plan, a stream's operators, or else the stages."""

from collections import defaultdict
from dataclasses import dataclass, field

from obsdk._findings.finding import Finding
from obsdk._findings.plan import Plan, Step
from obsdk._findings.time_went import file_and_line
from obsdk._model.application import Application
from obsdk._output.pages.outline import Outline
from obsdk._output.pages.places import operator_id
from obsdk._output.pages.values import Widget, shown, with_unit
from obsdk._text import counted

_NODE_BYTES = 300
_MINOR_ROLES = ("plumbing", "project", "sort")
_MINOR_SHARE = 0.02
_KEYED_ROLES = ("join", "loop_join", "window", "aggregate")
_ON_PATH = "on the critical path"


@dataclass
class Node:
    id: str
    name: str
    note: str
    figure: str
    weight: float
    """What sets its colour, and its claim to be drawn in a graph that is too large."""
    stages: list[str]
    """The span ids of those that ran it, the dearest first."""
    inputs: list[tuple[str, str]] = field(default_factory=list)
    """Each one's id, and the label of its edge."""
    facts: list[tuple[str, str]] = field(default_factory=list)
    findings: list[int] = field(default_factory=list)
    minor: bool = False
    line: str | None = None
    text: str | None = None
    frames: str | None = None


@dataclass
class Graph:
    key: str
    title: str
    selects: str
    """What a node's id is: that of an `operator` or of a `span`."""
    scale: tuple[float, str]
    """The weight that has the strongest colour, and the words for it."""
    nodes: list[Node]
    text: str | None = None
    span: str | None = None
    """A plan's query has these two: its SQL or description, and its span's id."""

    def mark(self, app: Application) -> "Graph":
        """Put each finding on the node that it names."""
        nodes = {node.id: node for node in self.nodes}
        for rank, finding in enumerate(app.findings, 1):
            if node := nodes.get(operator_id(app, finding) or "") or nodes.get(finding.span_id or ""):
                node.findings.append(rank)
        return self


def drawn(graphs: list[Graph], count: int, room: int) -> tuple[Widget | None, list[Graph]]:
    """The first of `count` graphs that fit in `room` bytes, and those graphs."""
    while graphs:
        cut = len(graphs) < count and f"The {len(graphs):,} plans that matter most are drawn, of {count:,}."
        if len((widget := Widget("graph", graphs, cut)).packed) <= room:
            return widget, graphs
        graphs = graphs[: len(graphs) // 2]
    return None, []


def stage_graph(app: Application, outline: Outline) -> list[Graph]:
    timeline, tasks = app.timeline, app.timeline.tasks
    path_ns, nodes = timeline.path_ns, {}
    rows_read = dict(zip(timeline.spans, tasks.by_parent(tasks["shuffle_read_rows"], tasks.succeeded), strict=True))
    for stage in outline.stages:
        count, ns = len(tasks.of_stage.get(stage.id, ())), path_ns[stage.id]
        facts = [(name, with_unit(time, "ns")) for name, time in ((_ON_PATH, ns), ("took", stage.ns)) if time]
        figure = with_unit(ns, "ns") if ns else ""
        nodes[stage.id] = Node(stage.id, shown(stage.label), counted(count, "task"), figure, ns, [stage.id], [], facts)
    for source, target, kind in timeline.edges:
        if source in nodes and target in nodes and kind != "inferred":
            nodes[target].inputs.append((source, ""))
    for node in nodes.values():
        if len(node.inputs) == 1 and (rows := rows_read[node.id]):  # A stage's count covers all of its inputs.
            node.inputs = [(node.inputs[0][0], counted(rows, "row"))]
    if not any(node.inputs for node in nodes.values()):
        return []
    scale = _path_scale(max(node.weight for node in nodes.values()) / 1e9)
    return [Graph("stages", "Stages", "span", (scale[0] * 1e9, scale[1]), list(nodes.values())).mark(app)]


def plans(app: Application, outline: Outline, room: int) -> tuple[list[Graph], int]:
    """As many as are likely to fit, those with findings and the dearest first, and the number of all."""
    plan, by_query = Plan.of(app), defaultdict[str, list[Step]](list)
    for step in plan.steps.values():
        by_query[step.query_id or "other"].append(step)
    ranks = defaultdict[Step | None, list[int]](list)
    for rank, finding in enumerate(app.findings, 1):
        ranks[_step_of(finding, plan)].append(rank)

    def importance(key: str) -> tuple[int, float]:
        """Warm-up is no fault of a plan, and what ran outside queries is many things together."""
        own = (rank for step in by_query[key] for rank in ranks.get(step, ()))
        first = min((rank for rank in own if app.findings[rank - 1].kind != "warm_up"), default=len(app.findings) + 1)
        return first, -sum(step.path_s for step in by_query[key]) / (4 if key == "other" else 1)

    kept, nodes = [], 0
    for key in sorted(by_query, key=importance):
        kept.append(key)
        if (nodes := nodes + len(by_query[key])) * _NODE_BYTES > room:
            break
    metrics = _metrics(app, [step.id for key in kept for step in by_query[key]])
    scale = _path_scale(max((step.path_s for step in plan.steps.values()), default=0))
    queries, graphs = {query.key: query for query in outline.queries}, []
    for key in kept:
        steps, query = by_query[key], queries.get(key)
        seconds = sum(step.path_s for step in steps)
        title = query.label if query else "Outside queries" if key == "other" else f"query {key}"
        members = [_node(app, step, ranks.get(step, []), metrics[step.id], seconds) for step in steps]
        text = shown(query.text, 20_000) if query and query.text else None
        title = f"{with_unit(seconds, 's')} · {shown(title, 90)}"
        graphs.append(Graph(key, title, "operator", scale, members, text, query.id if query else None))
    return graphs, len(by_query)


def _path_scale(seconds: float) -> tuple[float, str]:
    return seconds, f"{with_unit(seconds, 's')} {_ON_PATH}"


def _step_of(finding: Finding, plan: Plan) -> Step | None:
    """Its operator. One about a whole stage goes on the dearest, or for keys' faults on the one that needs the keys."""
    if finding.operator and finding.operator.id in plan.steps:
        return plan.steps[finding.operator.id]
    stage = finding.span_id or ""
    steps = [step for step in plan.of_stage.get(stage, ()) if stage in step.stages]
    keyed = [step for step in steps if step.role in _KEYED_ROLES and finding.kind in ("skew", "spill")]
    if keyed:
        return min(keyed, key=lambda step: step.depth)
    return max(steps, key=lambda step: step.times[stage].task_ns if stage in step.times else 0, default=None)


def _metrics(app: Application, ids: list[str]) -> dict[str, list[tuple[str, str]]]:
    metrics = defaultdict(list)
    for id, name, value, unit in app.rows("measure", "subject_id", "name", "value", "unit", subject_id=ids):
        if value:
            metrics[id].append((shown(name, 80), with_unit(value, unit or "")))
    return metrics


def _node(app: Application, step: Step, ranks: list[int], metrics: list[tuple[str, str]], query_s: float) -> Node:
    stages = sorted(step.stages, key=lambda stage: stage != step.main_stage)
    key = app.timeline.spans[stages[0]].key if stages else None
    line = file_and_line(step.source) if step.source else None
    about = "~" * (step.basis == "estimated")
    facts = [(_ON_PATH, f"{with_unit(step.path_s, 's')}, {step.basis}")] if step.times else []
    facts += [("in all tasks", about + with_unit(step.task_s, "s"))] if step.times else []
    if step.source:
        facts.append(("line" if step.own_line else "its query's line", shown(step.source, 400)))
    return Node(
        id=step.id,
        name=shown(step.label or step.name),
        note=shown(" · ".join(filter(None, (line if step.own_line else None, key and f"stage {key[:12]}")))),
        figure=about + with_unit(step.path_s, "s") if step.path_s >= 0.001 else "",
        weight=step.path_s,
        stages=stages,
        # Only rows that were counted: an operator that counts none, such as a limit, may well drop some.
        inputs=[(one.id, "" if one.rows is None else counted(one.rows, "row")) for one in step.inputs],
        facts=facts + metrics,
        findings=ranks,
        minor=step.role in _MINOR_ROLES and not ranks and step.path_s <= _MINOR_SHARE * query_s,
        line=line and shown(line),
        text=step.description and shown(step.description, 2000),
        frames=step.frames,
    )
