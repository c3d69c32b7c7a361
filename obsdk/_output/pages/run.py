"""One application's report, as sections that together fit in so many bytes."""

from collections import Counter, defaultdict
from typing import Any

from markupsafe import Markup

from obsdk._findings.finding import Finding
from obsdk._findings.plan import Plan
from obsdk._findings.report import ApplicationReport, Share
from obsdk._model.application import Application
from obsdk._output.pages import graphs, streams
from obsdk._output.pages.outline import Outline
from obsdk._output.pages.places import Places
from obsdk._output.pages.savings import savings
from obsdk._output.pages.sections import Panels, Section
from obsdk._output.pages.templating import macros
from obsdk._output.pages.timeline import preview, spans_to_draw, timeline


class RunReport:
    """The macros of templates/run.html are given this as `run`."""

    def __init__(self, app: Application, report: ApplicationReport, prefix: str, room: int) -> None:
        self._app, self._room, self._macros = app, room, macros("run")
        self._most = max(room // 30_000, 5)  # Rows of each list: text takes a small share of the room.
        self._outline = Outline(app)
        self.report, self.prefix, self.places = report, prefix, Places(app, prefix)
        self.panels = Panels(prefix, app.start_ns)
        self.has_timeline = bool(spans_to_draw(app))
        plans, count = graphs.plans(app, self._outline, room // 5)
        stream = streams.graph(app)
        # A stream of one step says less than its query's plan.
        joined = any(node.inputs for graph in stream for node in graph.nodes)
        found = (stream + plans if joined else plans + stream) or graphs.stage_graph(app, self._outline)
        self._graph, drawn = graphs.drawn(found, max(count + len(stream), len(found)), room // 5)
        self.graph_title = "Plan" if plans and not joined else "Graph"
        self._has_graph = bool(found)
        self.graph_keys = {graph.key for graph in drawn}
        self.node_ids = {node.id for graph in drawn for node in graph.nodes}
        self.ranks_in_graph = {rank for graph in drawn for node in graph.nodes for rank in node.findings}

    def header(self, heading: str = "h1") -> Any:
        return self._macros.header(self, heading)

    def whole(self) -> Any:
        app, run, most = self._app, self._macros, self._most
        offered = self.panels.sections(self.panels.offered_by(app), self._room * 2 // 5)
        failure = self._section("failure", "Why it failed", run.failure(self))
        findings, time_went, graph, stages = self._main()
        combined = self._section("savings", "Savings", run.savings(self, savings(app)))
        history = self._section("history", "Rate, capacity and lag", run.history(self, *streams.history(app)))
        has_tasks = (
            not app.streaming and self.has_timeline and (app.timeline.tasks.started & app.timeline.tasks.ended).any()
        )
        later = [
            self._section("tasks", "Tasks", run.tasks() if has_tasks else Markup()),
            stages,
            self._section("operators", "Operators", run.operators(self, most)),
            *offered,
            self._section("queries", "Queries", run.queries(self, self._outline.queries, self._lines(), min(most, 30))),
            self._section("gaps", "Gaps", run.gaps(self.report.gaps, self.panels.failures)),
            self._section("settings", "Settings", run.settings(sorted(app.settings.items()), 2 * most)),
        ]
        drawn = self._timeline([failure, findings, time_went, combined, graph, history, *later], app.seconds)
        return run.article(self, failure, findings, [time_went, combined], [graph, history, drawn, *later])

    def comparable(self, length_s: float) -> list[Section]:
        """The sections to set beside another run's, with a timeline of that length."""
        findings, time_went, graph, stages = main = self._main()
        return [self._timeline(main, length_s), time_went, findings, graph, stages]

    def stack_trace(self, span_id: str | None) -> str | None:
        rows = self._app.sql("select stack_trace from span where id = ?", span_id)
        return rows[0][0] if rows else None

    def is_on_timeline(self, finding: Finding) -> bool:
        return self.has_timeline and bool(self.places.about(finding).keys() - {"operator"})

    def operator_of(self, share: Share) -> str | None:
        """The id of the dearest drawn operator that an entry of "where the time went" stands for."""
        drawn = share.operator_ids & self.node_ids
        return next((one.id for one in self.report.operators if one.id in drawn), None)

    def _section(self, name: str, title: str, body: Markup) -> Section:
        return Section(f"{self.prefix}-{name}", title, body)

    def _main(self) -> list[Section]:
        run = self._macros
        return [
            self._section("findings", "Findings", run.findings(self, min(self._most, 50))),
            self._section("time", "Where the time went", run.time_went(self)),
            self._section("graph", self.graph_title, run.graph(self._graph) if self._has_graph else Markup()),
            self._section("stages", "Stages", run.stages(self, *self._outline.stage_table(), self._most)),
        ]

    def _timeline(self, others: list[Section], length_s: float) -> Section:
        """It takes the room that the other sections leave."""
        body = Markup()
        if self.has_timeline:
            room = self._room - sum(len(section.body.encode()) for section in others) - 10_000
            first = self._macros.preview(preview(self._app, length_ns := round(length_s * 1e9)))
            body = first + macros("parts").widget(timeline(self._app, self.panels.pages, room - len(first), length_ns))
        return self._section("timeline", "Timeline", body)

    def _lines(self) -> dict[str | None, list[str]]:
        """The lines of each query, by its id, the dearest first."""
        seconds: dict[str | None, Counter[str]] = defaultdict(Counter)
        for step in Plan.of(self._app).steps.values():
            if step.source:
                seconds[step.query_id][str(step.source)] += round(step.path_s * 1000)
        return {key: [line for line, _ in lines.most_common(20)] for key, lines in seconds.items()}
