"""The report in a real browser, used as a reader would use it."""

import random

import pytest
from playwright.sync_api import expect

import obsdk
import obsdk_diagnose
from report.report_pages import MARKUP, OWN, PANELS, awkward_run, every_block, large_plan
from support import ROOT, browser, cli, streams
from support.tables import add_job, trace_of

pytestmark = pytest.mark.live
TIMELINE = "[data-widget=timeline]"
RECORDINGS = ROOT / "tests" / "diagnose" / "recordings"
expect.set_options(timeout=120_000)


@pytest.fixture(scope="module")
def awkward():
    return trace_of(awkward_run, analyses=[OWN, PANELS])


def settle(page):
    page.evaluate("new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))")


def point_at(page, label):
    """Where on the screen the timeline has the middle of a bar."""
    page.locator(f"{TIMELINE} canvas").scroll_into_view_if_needed()
    settle(page)
    return page.evaluate(
        """async ([selector, label]) => {
            const timeline = await document.querySelector(selector).started;
            const i = [...timeline.start.keys()].find((i) => timeline.label(i) === label);
            const box = timeline.canvas.getBoundingClientRect();
            return [box.x + timeline.x((timeline.start[i] + timeline.end[i]) / 2), box.y + timeline.y(i) + 5];
        }""",
        [TIMELINE, label],
    )


def colour_at(page, x, y):
    return page.locator(f"{TIMELINE} canvas").evaluate(
        """(canvas, [x, y]) => {
            const box = canvas.getBoundingClientRect();
            return [...canvas.getContext("2d").getImageData(x - box.x, y - box.y, 1, 1).data];
        }""",
        [x, y],
    )


def hover(page, canvas, across=0.5, down=0.5):
    canvas.scroll_into_view_if_needed()
    settle(page)
    box = canvas.bounding_box()
    page.mouse.move(box["x"] + box["width"] * across, box["y"] + box["height"] * down)
    readout = canvas.locator("xpath=ancestor::*[@data-widget]").locator(".readout")
    return (readout if readout.count() else page.locator(".tooltip")).inner_text()


def test_the_timeline_shows_tasks_failures_and_the_critical_path(show, awkward):
    with show(awkward.html()) as page:
        red, green, blue, alpha = colour_at(page, *point_at(page, "task 0.0.1"))
        assert red > 2 * max(green, blue) and alpha > 100
        for label, is_critical in (("task 0.0.3", False), ("task 0.0.2", True)):
            x, y = point_at(page, label)
            *colour, alpha = colour_at(page, x, y + 14)
            assert (max(colour) < 60 and alpha > 200) == is_critical, "a dark line runs under a critical task"
        page.mouse.move(x, y)
        readout = page.locator(f"{TIMELINE} .readout")
        assert readout.bounding_box()["y"] < page.locator(f"{TIMELINE} canvas").bounding_box()["y"], "it hides no row"
        for fact in ("task 0.0.2", MARKUP, "executor 1 on host-1", "lasts 900 ms", "on critical path 900 ms"):
            assert fact in readout.text_content()
        page.mouse.click(*point_at(page, "task 0.0.1"))
        expect(page.locator(".selection")).to_contain_text("java.io.IOException: disk gone")
        page.mouse.click(*point_at(page, f"stage 0.0: {MARKUP}"))
        expect(page.locator(".selection dd").last).to_have_text(MARKUP)
        assert page.locator("#leak").count() == 0 and page.locator("h1").text_content() == MARKUP


def test_zoom_by_drag_key_button_and_from_a_finding(show, awkward):
    with show(awkward.html()) as page:
        shown = page.locator(f"{TIMELINE} output")
        (start, y), (end, _) = point_at(page, "task 0.0.1"), point_at(page, "task 0.0.2")
        page.mouse.move(start, y)
        page.mouse.down()
        page.mouse.move(end, y, steps=3)
        page.mouse.up()
        low, high = (float(end.removesuffix(" s")) for end in shown.text_content().split(" to "))
        assert (low, high) == pytest.approx((0.1, 0.45), abs=0.005)
        page.keyboard.press("0")
        assert shown.text_content() == ""
        page.locator(TIMELINE).get_by_label("Zoom in").click()
        assert shown.text_content() == "0.240 s to 0.720 s"
        page.get_by_text("Show on the timeline").first.click()
        page.locator(".selection").get_by_text("stage 0.1: step 1").wait_for()
        assert shown.text_content().endswith("to 0.9600 s")


def test_the_address_holds_what_is_shown_through_back_and_reload(show, awkward):
    with show(awkward.html()) as page:
        shown, selection = page.locator(f"{TIMELINE} output"), page.locator(".selection")
        page.locator("#run-stages").get_by_text("stage 0.1").click()
        page.wait_for_url("**#stage=0.1")
        expect(selection).to_be_visible()
        page.keyboard.press("+")  # The link has left the keys with the timeline.
        page.wait_for_url("**#stage=0.1&from=*")
        zoomed = shown.text_content()
        page.locator("nav").get_by_text("Gaps").click()
        page.wait_for_url("**#run-gaps")
        page.go_back()
        page.reload()
        expect(selection).to_contain_text("stage 0.1: step 1")
        expect(shown).to_have_text(zoomed)
        page.go_back()
        expect(selection).to_be_hidden()
        expect(shown).to_have_text("")
        page.evaluate("location.hash = 'stage=0.0'")
        expect(selection).to_contain_text(f"stage 0.0: {MARKUP}")
        page.evaluate("location.hash = 'stage=constructor&item=1e9&from=x'")
        expect(selection).to_be_hidden()


def test_settings_are_copied_and_the_legend_hides_a_category(show, awkward):
    with show(awkward.html(), permissions=["clipboard-read", "clipboard-write"]) as page:
        page.get_by_role("button", name="Copy").click()
        page.get_by_text("Copied").wait_for()
        assert page.evaluate("navigator.clipboard.readText()") == f"a.b=4g\nc={MARKUP}"
        assert colour_at(page, *point_at(page, "work"))[3] > 100
        page.locator(f"{TIMELINE} .legend").get_by_text("work").click()
        x, y = point_at(page, "work")
        assert colour_at(page, x + 3, y)[3] == 0


def test_panels_draw_sort_and_embed_a_page_that_a_stage_links_to(show, awkward):
    with show(awkward.html(), color_scheme="dark") as page:
        panel = page.locator("section", has=page.get_by_role("heading", name="Everything"))
        line, stack, lanes = panel.locator("canvas").all()
        assert hover(page, line, across=0.98).split("\n") == ["8 cores", MARKUP, "7 s"]
        assert hover(page, stack).split()[-4:] == ["a", "25%", "b", "75%"]
        assert "500 ms" in hover(page, lanes, across=0.5, down=0.45)
        panel.get_by_role("button", name="Wait").click()
        expect(panel.locator("td:first-child")).to_have_text(["third", MARKUP, "second"])
        page.locator("#run-stages tr", has_text="stage 0.1").get_by_text("Flame graph").click()
        inside = page.frame_locator("iframe[title='Flame graph']").get_by_text("by script")
        assert inside.text_content() == "drawn by script in null"
        assert page.locator("#leak").count() == 0


def test_a_page_of_panels_alone_fits_a_phone(show):
    with show(obsdk.render_panels("Fleet", [every_block()]), width=390) as page:
        assert hover(page, page.locator("canvas").nth(1)).startswith("2023-11-14 22:13:20")
        assert page.evaluate("document.documentElement.scrollWidth") == 390


def test_it_works_in_a_notebooks_frame_and_with_several_runs(show):
    both = trace_of(awkward_run, lambda app: add_job(app, [[5]]), analyses=[OWN])
    with show(f"<meta charset=utf-8>{both._repr_html_()}") as page:
        frame = page.frame_locator("iframe")
        frame.locator(f"#run-1 {TIMELINE} canvas[data-drawn]").wait_for()
        frame.get_by_role("link", name="toy 2").click()
        frame.locator(f"#run-2 {TIMELINE} canvas[data-drawn]").wait_for(state="attached")
    with show(both.html()) as page:
        page.evaluate("location.hash = 'run=run-2&stage=0.0'")
        expect(page.locator("#run-2 .selection")).to_be_visible()


def test_the_report_of_a_real_spark_run(show, tmp_path):
    verdict = cli("analyze", ROOT / "obsdk" / "demo" / "orders.zstd", "--html", tmp_path / "real.html").stdout
    with show((tmp_path / "real.html").read_text(encoding="utf-8")) as page:
        assert page.locator(".verdict").text_content() == verdict.splitlines()[1]
        assert "work" in page.locator("#run-tasks .legend").inner_text()
        page.locator("#run-tasks canvas[data-drawn]").wait_for()
        page.evaluate("location.hash = 'stage=4'")
        expect(page.locator(".selection b")).to_contain_text("stage 4: ")
        page.evaluate("location.hash = 'task=17'")
        expect(page.locator(".selection dt:text-is('task id') + dd")).to_have_text("17")


def test_80_000_tasks_are_all_there_in_under_10_mb(show):
    lengths = random.Random(1).choices(range(1, 3000), k=20_000)
    html = trace_of(lambda app: add_job(app, [lengths] * 4, slots=8)).html()
    assert len(html.encode()) < 10_000_000
    with show(html) as page:
        page.mouse.move(*point_at(page, "task 0.3.19999"))
        assert "stage 0.3" in page.locator(".readout").inner_text()
        assert page.evaluate(f"async () => (await document.querySelector('{TIMELINE}').started).tasks") == 80_000
        assert page.locator("*").count() < 3000 and page.locator("#run-timeline canvas").count() == 1


def test_graph_timeline_and_flame_graph_select_each_other_and_keep_text_as_text(show, awkward):
    with show(awkward.html()) as page:
        aside, flame = page.locator(".aside"), page.locator("[data-widget=flame]")
        page.locator(".node", has_text=MARKUP).click()
        page.wait_for_url("**#operator=operator:1.1")
        assert aside.locator("pre").all_text_contents() == [MARKUP, f"select '{MARKUP}'"]
        expect(aside).to_contain_text(f"{MARKUP}:7")
        expect(page.locator(".selection b")).to_contain_text("stage 0.0")
        flame.locator("[name=hot] rect").click()
        page.wait_for_url("**#operator=operator:1.0&in=flame")
        expect(page.locator(".node[aria-pressed=true]")).to_contain_text("filter 0")
        expect(flame.get_by_role("status")).to_contain_text("75.0% (3 samples)")
        page.mouse.click(*point_at(page, "stage 0.1: step 1"))
        expect(page.locator(".finding.marked")).to_have_count(1)
        expect(page.locator(".node.marked")).to_have_count(0)
        expect(flame.locator("option:checked")).to_have_text("whole run")
        page.mouse.click(*point_at(page, "task 0.0.2"))
        expect(page.locator(".node.marked")).to_have_count(2)
        assert page.locator("#leak").count() == 0


def test_a_finding_leads_to_its_operator_and_ticks_survive_a_reload(show):
    trace = obsdk.load(ROOT / "obsdk" / "demo" / "orders.zstd")
    with show(trace.html()) as page:
        page.get_by_role("link", name="Show in the plan").first.click()
        expect(page.locator(".node[aria-pressed=true]")).to_contain_text("SortMergeJoin on customer")
        expect(page.locator(".node[aria-pressed=true]")).to_be_in_viewport()
        for box in page.locator(".savings input").all()[:2]:
            box.check()
        page.wait_for_url("**fix=1,2")
        page.reload()
        predicted = obsdk.format_seconds(obsdk_diagnose.what_if(trace, fixes=[1, 2]).predicted_s)
        expect(page.locator(".savings output")).to_contain_text(f"would take {predicted}")


def test_a_gap_and_a_lost_executor_are_shown_on_the_timeline(show):
    trace = obsdk.load(RECORDINGS / "driver-gap.zstd")
    findings = trace.analyze().applications[0].findings
    rank, gap = next((rank, one.details) for rank, one in enumerate(findings, 1) if one.kind == "driver_gap")
    with show(trace.html()) as page:
        page.locator(f"[data-finding='{rank}']").get_by_text("Show on the timeline").click()
        expect(page.locator(".selection b")).to_have_text("driver")
        low, high = (float(end[:-2]) for end in page.locator(f"{TIMELINE} output").text_content().split(" to "))
        assert low <= gap["at_s"] < gap["at_s"] + gap["longest_s"] <= high < low + 2 * gap["longest_s"]
    trace = obsdk.load(RECORDINGS / "lost-executor.zstd")
    (lost,) = trace.query("select name, end_reason from process where lost")
    with show(trace.html()) as page:
        page.evaluate("document.querySelectorAll('.finding').forEach((card) => (card.open = true))")
        page.locator(".finding", has_text="retries").locator(".links").get_by_text("Show on the timeline").click()
        expect(page.locator(".selection b")).to_have_text(f"{lost['name']} was lost")
        expect(page.locator(".selection")).to_contain_text(lost["end_reason"][:40])


def test_a_failed_run_opens_on_its_chain(show):
    trace = obsdk.load(RECORDINGS / "failure.zstd")
    (report,) = trace.analyze().applications
    chain = report.findings[0].details["chain"]
    with show(trace.html()) as page:
        first = page.locator("section").first
        assert first.locator(".chain p").all_text_contents() == [link["text"] for link in chain]
        expect(first).to_contain_text(f"{(chain[-1]['time_ms'] - report.start_ms) / 1000:.1f} s into the run")
        expect(first.get_by_text("First cause")).to_be_in_viewport()
        first.get_by_text("Show on the timeline").last.click()
        expect(page.locator(".selection")).to_contain_text("error")


def test_a_stream_shows_its_rates_on_the_graph_and_over_time(show):
    steps = [streams.Step("read", 0.001), streams.Step("slow", 0.01, inputs=("read",))]
    with show(obsdk.render_run(streams.running(steps, 300))) as page:
        expect(page.locator(".sheet text")).to_have_text("100/s")
        expect(page.locator(".node", has_text="slow")).to_contain_text("100% busy")
        expect(page.locator(".node", has_text="slow").locator("i")).to_have_text("1 backpressure")
        page.locator(".node", has_text="read").click()
        expect(page.locator("#run-history option:checked")).to_have_text("read")
        rates, lag = page.locator("#run-history canvas").first, page.locator("#run-history canvas").nth(1)
        assert hover(page, rates).split()[-6:] == ["input", "300/s", "processed", "100/s", "capacity", "1,000/s"]
        assert hover(page, lag, across=0.97).split()[-2:] == ["backlog", "6,000"]


def test_two_fingers_zoom_the_timeline_and_one_pans_it(show, awkward):
    with show(awkward.html(), **browser.PHONE) as page:
        shown, (_, y) = page.locator(f"{TIMELINE} output"), point_at(page, "task 0.0.2")
        screen = page.context.new_cdp_session(page)

        def swipe(*places):
            for step, xs in enumerate([*places, ()]):
                points = [{"x": x, "y": y, "id": finger} for finger, x in enumerate(xs)]
                kind = "touchEnd" if not xs else "touchMove" if step else "touchStart"
                screen.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})
                settle(page)
            return [float(end[:-2]) for end in shown.text_content().split(" to ")]

        low, high = swipe((220, 280), (200, 300), (190, 310))
        assert high - low == pytest.approx(0.96 / 2, rel=0.05)
        later_low, later_high = swipe((300,), (270,), (240,))
        assert later_low > low and later_high - later_low == pytest.approx(high - low, abs=0.005)


def test_a_plan_of_2000_nodes_opens_on_the_dearest_and_the_search_finds_any(show):
    with show(trace_of(large_plan).html()) as page:
        assert page.locator(".node").count() < 100 and page.locator(".node", has_text="scan 1999").count() == 1
        page.get_by_label("Search the graph").fill("scan 101")
        page.locator(".aside").get_by_text("scan 101", exact=True).click()
        expect(page.locator(".node[aria-pressed=true] b")).to_have_text("scan 101")
        expect(page.locator(".node[aria-pressed=true]")).to_be_in_viewport()


def test_a_long_table_is_searched_and_sorted_beyond_its_first_rows(show):
    panel = obsdk.Panel("Runs").table(["Run", "Took"], [(f"run {n} {MARKUP}", n) for n in range(900)])
    with show(obsdk.render_panels("Job", [panel])) as page:
        page.get_by_role("button", name="Took").click()
        expect(page.locator("td").first).to_have_text(f"run 899 {MARKUP}")
        page.get_by_label("Search the table").fill("RUN 777")
        expect(page.locator("td")).to_have_text([f"run 777 {MARKUP}", "777"])
        assert page.locator("#leak").count() == 0
        page.get_by_label("Search the table").fill("77")
        page.wait_for_url("**#table=Runs&find=77&descending=Took")
        page.reload()
        expect(page.locator("td.num").first).to_have_text("877")


def test_a_sites_pages_draw_with_shared_assets_and_a_point_opens_its_link(chromium, tmp_path, awkward):
    obsdk.write_assets(tmp_path / "assets")
    trend = obsdk.Panel("Trend").chart({"took": [(1, 5), (2, 6)]}, x_unit="", links={2: "run.html#stage=0.1"})
    (tmp_path / "job.html").write_text(obsdk.render_panels("Job", [trend], assets="assets"), encoding="utf-8")
    run = obsdk.render_run(awkward.applications[0], assets="assets", trail=[obsdk.Link("Job", "job.html")])
    (tmp_path / "run.html").write_text(run, encoding="utf-8")
    with browser.visit(chromium, tmp_path / "job.html") as page:
        page.locator("canvas[data-drawn]").wait_for()
        page.locator(".surface").click(position={"x": 1000, "y": 100})
        expect(page.locator(".selection b")).to_have_text("stage 0.1: step 1")
        page.get_by_role("link", name="Job", exact=True).click()
        expect(page.locator("h1")).to_have_text("Job")


def test_a_long_setting_in_a_narrow_table_breaks_between_its_parts(show):
    setting = "spark.sql.adaptive.skewJoin.skewedPartitionThresholdInBytes=16m"
    table = obsdk.Panel("Changes").table(["Job", "Change"], [("orders", f"set {setting}, " * 3)])
    line_starts = """(cell) => [...cell.childNodes].filter((node) => node.data).flatMap((node) => {
        const range = new Range(), top = (at) => {
            range.setStart(node, at), range.setEnd(node, at + 1);
            return range.getBoundingClientRect().top;
        };
        const starts = [...Array(node.length).keys()].filter((at) => at && top(at) > top(at - 1));
        return starts.map((at) => node.data.slice(at - 1, at + 1));
    })"""
    with show(obsdk.render_panels("Fleet", [table]), **browser.PHONE) as page:
        assert [pair for pair in page.locator("td.long").evaluate(line_starts) if pair.isalnum()] == []
        browser.assert_fits(page)
