"""A fleet's site, tuning and metrics, from recordings of real runs."""

import functools
import http.server
import io
import os
import re
import shutil
import threading

import cramjam
import duckdb
import pytest
from playwright.sync_api import expect

import obsdk
import obsdk_fleet
import obsdk_tune
from obsdk_fleet import _metrics, _output, _rows, _site
from obsdk_fleet._logs import Log
from obsdk_fleet._worker import Result, Settings
from support import browser
from support.fleet import DAY_MS, ORDERS_S, failed_log, rows, run_log
from support.planted import RECORDINGS

NAME = "<b>load</b><img src=x onerror=alert(1)>"


def recorded(recording, name, day):
    text = bytes(cramjam.zstd.decompress((RECORDINGS / f"{recording}.zstd").read_bytes())).decode()
    text = re.sub(r"(?<=:)1\d{12}\b", lambda ms: str(int(ms[0]) + day * DAY_MS), text)
    return text.replace(f'"App Name":"{recording}"', f'"App Name":"{name}"')


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    logs, site = tmp_path_factory.mktemp("logs"), tmp_path_factory.mktemp("site")
    texts = [
        *(run_log(day, NAME) for day in range(3)),
        run_log(3, NAME, idle_s=20),
        recorded("spill", "sort", 0),
        recorded("spill-control", "sort", 1),
        *(recorded("healthy", "Spark shell", 0), recorded("driver-gap", "Spark shell", 0)),
        failed_log(1, "export", "java.io.IOException: No space left on device"),
        "no log",
    ]
    for number, text in enumerate(texts):
        (logs / str(number)).write_text(text)
    fleet = obsdk_fleet.fleet(logs, site, workers=1)
    return logs, site, {job.job: job for job in fleet.jobs}


@pytest.mark.slow
def test_a_jobs_fix_is_for_what_it_loses_most_and_names_its_subject(made):
    logs, _, jobs = made
    (usual,), (last,) = (obsdk.load(logs / name).analyze().applications for name in "03")
    assert (usual.findings[0].kind, last.findings[0].kind) == ("skew", "driver_gap")
    job, skew = jobs[NAME], usual.findings[0]
    assert (job.top_finding, job.advice, job.evidence) == ("skew", skew.advice, skew.evidence)
    assert job.problem.startswith(skew.summary)
    assert (job.regressed, job.last_s, job.usual_s) == (True, pytest.approx(ORDERS_S + 20), pytest.approx(ORDERS_S))


def test_shells_are_not_one_job(made):
    assert [job.runs for name, job in made[2].items() if name.startswith("Spark shell")] == [1, 1]


def test_runs_of_one_name_are_told_apart_by_their_scheduler():
    def job(name, setting, value):
        log = run_log(0, name).replace('"Spark Properties":{', f'"Spark Properties":{{"spark.{setting}":"{value}",')
        return _rows._job(obsdk.load(io.BytesIO(log.encode())).applications[0])

    assert job("arrow-spark", "openlineage.parentJobName", "sales.load") == "arrow-spark (sales.load)"
    cluster = "databricks.clusterUsageTags.clusterName"
    assert job("Databricks Shell", cluster, "job-4711-run-982") == "Databricks Shell (job-4711)"
    assert job("Databricks Shell", cluster, "shared") == "Databricks Shell (run-0)"


def test_the_causes_add_up_to_the_headline(made):
    with duckdb.connect() as database:
        database.read_parquet(str(made[1] / "findings.parquet")).create_view("findings")
        by_cause = sum(row[1] or 0 for row in database.execute(_site._BY_CAUSE).fetchall())
    assert by_cause == pytest.approx(rows(made[1], "applications", "sum(saving_core_hours)")[0][0])
    assert by_cause < rows(made[1], "findings", "sum(saving_core_hours)")[0][0]


def test_the_gains_are_those_that_tune_finds_in_the_logs(made):
    logs, _, jobs = made
    tuning, gains = obsdk_tune.tune(obsdk.load(logs / "4", logs / "5")), jobs["sort"].tuning
    before, after = (trial.seconds for trial in tuning.trials)
    assert (gains.changes, gains.next_s) == (1, tuning.actual_s - tuning.predicted_s)
    assert gains.past_s == pytest.approx(before - after, rel=0.01)
    assert f"and {before - after:.2f} s a run" in str(gains)


@pytest.mark.slow
def test_only_the_pages_of_changed_logs_are_made_again_and_every_link_leads_somewhere(made, tmp_path):
    _, site, jobs = made
    site = shutil.copytree(site, tmp_path / "site")
    for page in site.rglob("*.html"):
        os.utime(page, (0, 0))
    (tmp_path / "logs").mkdir()
    (tmp_path / "logs" / "new").write_text(run_log(4, NAME))
    obsdk_fleet.fleet(tmp_path / "logs", site, workers=1)
    (report,) = [page for id, page in rows(site, "applications", "id, report") if id == "run-4"]
    written = {page.relative_to(site).as_posix() for page in site.rglob("*.html") if page.stat().st_mtime}
    assert written == {"index.html", "runs.html", jobs[NAME].page, report}
    for page in site.rglob("*.html"):
        for address in re.findall(r'<(?:a|link|script) [^>]*(?:href|src)="(?!data:)([^"#]+)', page.read_text()):
            assert (path := (page.parent / address).resolve()).is_relative_to(site) and path.is_file()


def many_jobs(output, count, **facts):
    """The oldest has failed."""
    runs = [
        {"run_key": str(n), "id": str(n), "source": "log", "framework": "spark", "job": f"job-{n}-{'x ' * 150}"}
        | {"status": "succeeded" if n else "failed", "end_ms": n, "ended": True, "task_attempts": 1, "gaps": []}
        | {"core_hours": n, "attempt": None, "name": None, "start_ms": None}
        | facts
        for n in range(count)
    ]
    output.record(Log("log", [], "", None, None), Result({"applications": runs, "errors": []}))


def test_a_run_whose_verdict_is_a_failure_has_failed_though_its_outcome_is_unknown(tmp_path):
    with _output.opened(str(tmp_path), Settings(1, 1, False, False, {}), None) as output:
        many_jobs(output, 1, status="unknown", top_finding="failure")
        with output.tables() as database:
            gauges = {gauge.name: gauge.value for gauge in _metrics.table_gauges(database, output.state)}
            assert gauges["obsdk.job.failed"] == output.pages(database).jobs[0].failed_runs == 1


def test_the_series_are_bounded_and_healthy_jobs_do_not_crowd_out_a_failure(tmp_path):
    with _output.opened(str(tmp_path), Settings(1, 1, False, False, {}), None) as output:
        many_jobs(output, _metrics.MOST_JOBS + 7)
        with output.tables() as database:
            gauges = _metrics.table_gauges(database, output.state)
    failed = {gauge.attributes["obsdk.job"]: gauge.value for gauge in gauges if gauge.name == "obsdk.job.failed"}
    assert (len(failed), sum(failed.values())) == (_metrics.MOST_JOBS, 1) and max(map(len, failed)) < 300
    assert [gauge.value for gauge in gauges if gauge.name == "obsdk.fleet.jobs_left_out"] == [7]


@pytest.fixture(scope="module")
def chromium():
    expect.set_options(timeout=120_000)
    with browser.chromium() as running:
        yield running


def walk(page, check):
    """From the fleet to its dearest job, on to a run, and back."""
    check("index")
    page.get_by_role("link", name="One hot join key").first.click()
    expect(page.locator(".finding.marked")).to_contain_text("skew")
    page.go_back()
    page.get_by_role("link", name=NAME).first.click()
    expect(page.locator("h1")).to_have_text(NAME)
    expect(page.locator("body")).to_contain_text("Regressed")
    check("job")
    page.get_by_role("link", name="run-3").click()
    expect(page).to_have_url(re.compile("/runs/"))
    page.get_by_role("link", name=NAME).click()
    expect(page).to_have_url(re.compile("/jobs/"))
    page.get_by_role("link", name="Fleet", exact=True).click()
    page.get_by_role("link", name="sort", exact=True).first.click()
    expect(page.locator("body")).to_contain_text("What earlier changes gained")
    check("tuned")
    page.go_back()
    page.get_by_role("link", name="Find a run").click()
    expect(page.locator("h1")).to_have_text("Runs")
    check("runs")


@pytest.mark.live
@pytest.mark.parametrize(
    ("size", "scheme"),
    [
        ({}, "light"),
        (browser.PHONE, "dark"),
        *(pytest.param(*p, marks=pytest.mark.extended) for p in [({}, "dark"), (browser.PHONE, "light")]),
    ],
)
def test_it_leads_from_the_fleet_to_a_run_and_back(made, chromium, size, scheme, tmp_path):
    with browser.visit(chromium, made[1] / "index.html", **size, color_scheme=scheme) as page:

        def check(name):
            page.locator("body[data-ready]").wait_for()
            page.screenshot(path=tmp_path / f"{name}.png", full_page=True)
            browser.assert_fits(page)
            assert page.evaluate(
                "[...document.querySelectorAll('.prose')].every((t) => t.scrollWidth <= t.clientWidth)"
            )
            browser.assert_accessible(page)

        walk(page, check)


@pytest.mark.live
def test_it_works_below_a_web_servers_root_and_asks_for_nothing_outside(made, chromium):
    site, asked = made[1], []
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=site.parent)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server, chromium.new_page() as page:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        folder = f"http://127.0.0.1:{server.server_port}/{site.name}/"
        page.set_default_timeout(120_000)
        page.on("response", lambda response: asked.append((response.url.startswith(folder), response.status < 400)))
        page.goto(f"{folder}index.html")
        walk(page, lambda name: None)
        server.shutdown()
    assert set(asked) == {(True, True)}


@pytest.mark.live
def test_a_search_finds_a_job_beyond_the_first_rows(chromium, tmp_path):
    with _output.opened(str(tmp_path), Settings(1, 1, False, True, {}), None) as output:
        many_jobs(output, 150)
        output.publish()
    with browser.visit(chromium, tmp_path / "index.html") as page:
        page.locator("body[data-ready]").wait_for()
        expect(page.get_by_role("link", name="job-7-")).to_have_count(0)
        page.get_by_role("searchbox").fill("job-7-")
        page.get_by_role("link", name="job-7-").click()
        expect(page.locator("h1")).to_contain_text("job-7-")
