"""The report's file, without a browser."""

import base64
import gzip
import itertools
import json
import math
import re
from html.parser import HTMLParser

import pytest
from markupsafe import Markup

import obsdk
import obsdk_diagnose
from obsdk._output.pages import charts, lanes, page
from report.report_pages import MARKUP, OWN, PANELS, awkward_run
from support import ROOT, cli, streams
from support.logs import demo_lines
from support.tables import MS, T0, add_job, add_span, trace_of

RECORDINGS = ROOT / "tests" / "diagnose" / "recordings"


def unpacked(packed):
    return json.loads(gzip.decompress(base64.b64decode(packed)))


class Parsed(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(re.sub(r"<style>.*?</style>|<script>.*?</script>", "", text, flags=re.S))

    def handle_starttag(self, name, attributes):
        self.tags.append({"tag": name, **dict(attributes)})

    def handle_data(self, data):
        self.text += f"{data}|"

    def data(self, kind):
        packed = [tag["data-packed"] for tag in self.tags if tag.get("data-widget") == kind]
        return list(map(unpacked, packed))


@pytest.fixture(scope="module")
def awkward():
    return trace_of(awkward_run, analyses=[OWN, PANELS])


def test_text_stays_text_secrets_are_gone_and_nothing_is_fetched(awkward):
    parsed = Parsed(awkward.html())
    assert not [tag for tag in parsed.tags if tag.get("id") == "leak" or "src" in tag]
    assert all(tag["href"].startswith(("#", "data:")) for tag in parsed.tags if "href" in tag)
    assert f"select '{MARKUP}'|" in parsed.text and f"{MARKUP} costs at most 99.0 s" in parsed.text
    assert "hunter2" not in parsed.text and "db.password|[redacted]" in parsed.text
    assert "|2.0 s|1.5 KiB|second|unknown|unknown|third|30.0 s|5 B|" in parsed.text


def test_each_fix_is_listed_with_its_settings(awkward):
    assert f"Change|{MARKUP}|a.b=4g\nc={MARKUP}|Copy|Or|rewrite it |changes code|" in Parsed(awkward.html()).text


def test_a_plugins_text_stays_text_even_where_it_calls_itself_markup():
    own = Markup(MARKUP)
    panel = obsdk.Panel(own).text(own).table([own], [(own,)], title=own).table(["n"], [(1,)], units={"n": own})
    parsed = Parsed(obsdk.render_panels(own, [panel, obsdk.Panel("\ud800\u202e")]))
    assert not [tag for tag in parsed.tags if tag.get("id") == "leak"]
    assert f"|1 {MARKUP}|" in parsed.text and "|?\\u202e|" in parsed.text


def test_a_notebook_gets_the_same_page_in_a_sandbox(awkward):
    (frame,) = [tag for tag in Parsed(awkward._repr_html_()).tags if tag["tag"] == "iframe"]
    assert (frame["srcdoc"], frame["sandbox"]) == (awkward.html(), "allow-scripts")


def test_a_source_with_no_spans_has_its_panels_and_no_timeline():
    parsed = Parsed(trace_of(lambda app: None, analyses=[PANELS]).html())
    assert (len(parsed.data("chart")), parsed.data("timeline")) == (2, [])


def test_a_task_with_no_figures_is_unknown_rather_than_zero_and_a_retried_stage_says_so():
    def lost(app):
        add_span(app, "stage:1", None, 0, 9, name="map", attempt=1)
        add_span(app, "task:1", "stage:1", 0, 9, status="failed")

    (data,) = Parsed(trace_of(lost).html()).data("timeline")
    assert [unpacked(data["figures"])[name] for name in ("work", "gc", "outside", "bytes")] == [[None]] * 4
    assert "stage 1: map (retry 1)" in data["labels"]


def test_a_broken_panel_costs_only_itself(monkeypatch):
    monkeypatch.delenv("OBSDK_DEBUG")
    raises = obsdk.Analysis(name="raises", run=lambda app: None, panels=lambda app: 1 / 0)
    wrong = obsdk.Analysis(name="wrong", run=lambda app: None, panels=lambda app: [obsdk.Panel("W").lanes([("a",)])])
    parsed = Parsed(trace_of(lambda app: None, analyses=[raises, wrong, PANELS]).html())
    assert "The panels of raises could not be drawn" in parsed.text and "This panel could not be drawn" in parsed.text
    assert len(parsed.data("chart")) == 2


def test_a_mistake_in_a_table_is_raised_where_it_is_made():
    with pytest.raises(ValueError, match="2 values"):
        obsdk.Panel("p").table(["a", "b"], [(1,)])
    with pytest.raises(ValueError, match="no column c"):
        obsdk.Panel("p").table(["a"], [(1,)], bar="c")


def test_large_blocks_are_cut_with_a_note_and_keep_their_meaning(monkeypatch):
    monkeypatch.setattr(charts, "MOST_POINTS", 240)
    monkeypatch.setattr(lanes, "MOST_INTERVALS", 2)
    panel = (
        obsdk.Panel("Large")
        .chart({"spike": [(n, {777: 50, 900: math.nan}.get(n, 1)) for n in range(3000)]}, x_unit="")
        .chart({f"s{s}": [(n, 1 / 30) for n in range(95)] for s in range(30)}, kind="stacked", x_unit="")
        .lanes([("a", T0, T0 + length * MS, "running") for length in (3, 1, 2)])
        .table(["n"], [(n,) for n in range(1001)])
    )
    parsed = Parsed(obsdk.render_panels("Alone", [panel]))
    line, stack = parsed.data("chart")
    (spike,) = line["series"]
    assert len(spike["x"]) <= 241 and spike["y"][spike["x"].index(777)] == 50 and None in spike["y"]
    assert [sum(ys) for ys in zip(*(s["y"] for s in stack["series"]), strict=True)] == pytest.approx([1] * 10)
    assert parsed.data("lanes")[0]["length"] == [3000, 2000]
    for words in ("thinned", "averaged", "longest 2 of 3", "first 1,000 of 1,001"):
        assert words in parsed.text


def test_a_run_too_large_for_the_page_keeps_its_failed_and_longest_tasks(monkeypatch):
    lengths = [1 + n * 7919 % 997 for n in range(3000)]
    trace = trace_of(lambda app: add_job(app, [[*lengths, 50_000]], slots=64, failed=["task:0.0.0"]))
    monkeypatch.setattr(page, "PAGE_BYTES", 28_000)
    parsed = Parsed(trace.html())
    (data,) = parsed.data("timeline")
    assert {0, 3000} <= set(unpacked(data["figures"])["partition"]) and len(data["stage"]) < 2000
    assert f"{data['spans']:,} of 3,004 spans are drawn" in parsed.text


def test_many_applications_get_an_index_and_the_worst_in_full(monkeypatch):
    monkeypatch.setattr(page, "MOST_APPLICATIONS", 1)
    parsed = Parsed(trace_of(lambda app: None, awkward_run, analyses=[OWN]).html())
    assert "2 applications" in parsed.text and "toy 1|run-1" in parsed.text
    assert [tag["tag"] for tag in parsed.tags].count("article") == len(parsed.data("timeline")) == 1


def test_a_sites_pages_share_their_assets(awkward, tmp_path):
    obsdk.write_assets(tmp_path / "assets")
    back = obsdk.Link(MARKUP, "index.html")
    panel = obsdk.Panel("Runs").table(["Run"], [(obsdk.Link(f"run {n}", f"{n}.html"),) for n in range(250)])
    for html in (
        obsdk.render_run(awkward.applications[0], assets="assets", trail=[back]),
        obsdk.render_panels("Job", [panel], verdict=MARKUP, figures={"Runs": "250"}, assets="assets", trail=[back]),
    ):
        tags = Parsed(html).tags
        files = [
            tag.get("src") or tag["href"] for tag in tags if tag["tag"] == "script" or tag.get("rel") == "stylesheet"
        ]
        assert files and all((tmp_path / name).is_file() for name in files)
        assert {"tag": "a", "href": "index.html"} in tags


@pytest.mark.parametrize("href", ["https://example.com/", "//example.com", "javascript:alert(1)", " a:b", "\\\\host"])
def test_a_link_stays_within_its_site(href):
    with pytest.raises(ValueError, match="not a relative URL"):
        obsdk.Link("away", href)


def test_a_page_holds_only_the_libraries_that_it_draws_with_each_under_its_licence(awkward):
    def libraries(html):
        return set(
            re.findall(r"^(uplot|@dagrejs/dagre|d3-flame-graph) [\d.]+\n\n.*?(?:Copyright|License)", html, re.M | re.S)
        )

    assert libraries(obsdk.render_panels("Text", [obsdk.Panel("p").text('data-widget="chart"')])) == set()
    assert libraries(obsdk.render_panels("Chart", [obsdk.Panel("p").chart({"a": [(1, 1)]})])) == {"uplot"}
    assert libraries(awkward.html()) == {"uplot", "@dagrejs/dagre", "d3-flame-graph"}


def test_the_plan_has_sparks_own_counts_of_rows_and_the_finding_on_its_join():
    (graphs,) = Parsed(obsdk.load(ROOT / "obsdk" / "demo" / "orders.zstd").html()).data("graph")
    nodes = graphs[0]["nodes"]
    stages = [json.loads(line)["Stage Info"] for line in demo_lines() if b"SparkListenerStageCompleted" in line]
    sums = [one for stage in stages for one in stage["Accumulables"]]
    counted = {int(one["Value"]) for one in sums if one["Name"] in ("number of output rows", "shuffle records written")}
    assert {label for node in nodes for _, label in node["inputs"] if label} == {f"{n:,} rows" for n in counted}
    assert [node["name"] for node in nodes if 1 in node["findings"]] == ["SortMergeJoin on customer"]


def test_every_choice_of_fixes_has_the_time_that_what_if_gives():
    trace = obsdk.load(ROOT / "obsdk" / "demo" / "orders.zstd")
    (answers,) = Parsed(trace.html()).data("savings")
    ranks = [int(key) for key in answers if "," not in key]
    choices = [choice for size in range(1, 6) for choice in itertools.combinations(ranks, size)]
    assert len(answers) == len(choices) >= 3
    for choice in choices:
        predicted = obsdk.format_seconds(obsdk_diagnose.what_if(trace, fixes=choice).predicted_s)
        assert answers[",".join(map(str, choice))][1].startswith(f"The run would take {predicted},")


def test_ticked_fixes_of_a_stream_have_the_rate_that_what_if_gives():
    steps = [streams.Step("read", 0.001)]
    for name, cost_s in (("join", 0.01), ("sum", 0.0098)):
        steps.append(streams.Step(name, cost_s, 4, inputs=(steps[-1].name,), hot=0.3, routing="keyed"))
    app = streams.running(steps, 900)
    (answers,) = Parsed(obsdk.render_run(app)).data("savings")
    assert len(answers) >= 3
    for ranks, (saving, _) in answers.items():
        plan = obsdk_diagnose.what_if(app, fixes=map(int, ranks.split(",")))
        way = "At most" if plan.at_most else "About"
        assert saving == f"{way} {obsdk.format_rate(plan.predicted_per_s)} records a second"


@pytest.mark.slow
def test_diff_writes_its_page_but_never_over_a_source(tmp_path):
    old, new = RECORDINGS / "orders.zstd", tmp_path / "new.zstd"
    new.write_bytes((RECORDINGS / "orders-salted.zstd").read_bytes())
    assert "would be overwritten" in cli("diff", old, new, "--html", new, expect=2).stderr
    headline = cli("diff", old, new, "--html", tmp_path / "diff.html").stdout.splitlines()[0]
    parsed = Parsed((tmp_path / "diff.html").read_text(encoding="utf-8"))
    assert f"|{headline}|" in parsed.text
    before, after = parsed.data("timeline")
    assert before["end"] == after["end"], "both timelines have one scale"
