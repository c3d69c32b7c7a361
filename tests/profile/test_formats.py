import base64
import gzip
import hashlib
import io
import json
import re
import subprocess

import pytest

import obsdk
import obsdk_profile
import support
from support import browser, hadoop, jfr

RECORDING = jfr.PROFILE_TESTS / "data" / "jdk17.jfr.gz"
HOSTILE = 'say "it\'s" </script><img src=x onerror=alert(1)> &amp'
NEW = f"main;a.Parser.<init>;a.Parser.read 50\nmain;a.Parser.<init> 10\nmain;walk;walk;walk 15\nmain;{HOSTILE} 25\n"
OLD = "main;a.Parser.<init>;a.Parser.read 10\nmain;walk;walk;walk 30\nmain;gone 20\n"


@pytest.fixture(scope="module")
def new():
    return obsdk_profile.profile(obsdk.load(io.BytesIO(NEW.encode())))


@pytest.fixture(scope="module")
def difference(new):
    return new.against(obsdk_profile.profile(obsdk.load(io.BytesIO(OLD.encode()))))


def test_self_and_total_count_recursion_once(new):
    assert new.methods() == [
        ("a.Parser.read", 50, 50),
        (HOSTILE, 25, 25),
        ("walk", 15, 15),
        ("a.Parser.<init>", 10, 60),
        ("main", 0, 100),
    ]
    assert re.search(r"10 +10.0% +60 +60.0% +a.Parser.<init>", new.render().decode())


def test_folded_output_gives_the_input_back(new):
    assert sorted(new.render("folded").decode().splitlines()) == sorted(NEW.splitlines())


def test_no_name_can_break_a_folded_line():
    profile = obsdk_profile.Profile("t", "cpu", "samples", {("a;b\nc", "step 2"): 3})
    assert profile.render("folded") == b"a:b c;step_2 3\n"


def test_the_flame_graphs_page_holds_names_as_data_and_allows_only_its_own_scripts(new):
    page = new.render("html").decode()
    (packed,) = re.findall(r'data-packed="(.*?)"', page)
    assert HOSTILE in json.loads(gzip.decompress(base64.b64decode(packed)))["names"]
    assert "<img" not in page
    allowed = re.search(r"script-src (.*?);", page)[1].split()
    digests = [hashlib.sha256(script.encode()).digest() for script in re.findall(r"(?s)<script>(.*?)</script>", page)]
    assert {f"'sha256-{base64.b64encode(digest).decode()}'" for digest in digests} <= set(allowed)
    assert digests and all(source.startswith("'sha256-") for source in allowed)


def test_speedscope_holds_every_stack(difference):
    document = json.loads(difference.render("speedscope"))
    names = [frame["name"] for frame in document["shared"]["frames"]]
    for profile, text in zip(document["profiles"], (NEW, OLD), strict=True):
        pairs = zip(profile["samples"], profile["weights"], strict=True)
        assert {f"{';'.join(names[i] for i in stack)} {weight}" for stack, weight in pairs} == set(text.splitlines())
        assert (profile["type"], profile["endValue"]) == ("sampled", sum(profile["weights"]))


def test_a_difference_ranks_by_change(difference):
    rows = [line.split()[:3] for line in difference.render(top=4).decode().splitlines()[-4:]]
    assert rows == [["+40", "10", "50"], ["+25", "0", "25"], ["-20", "20", "0"], ["-15", "30", "15"]]


def test_a_baseline_at_another_period_is_converted():
    fast = obsdk_profile.Profile("fast", "cpu", "samples", {(f"f{n}",): 1 for n in range(100)}, period_ns=5)
    slow = obsdk_profile.Profile("slow", "cpu", "samples", {("f",): 25}, period_ns=20)
    assert slow.against(fast).baseline.total == 25


@pytest.mark.slow
def test_the_command_writes_results_to_stdout_and_notes_to_stderr():
    done = support.cli("profile", RECORDING, "--format", "folded")
    assert all(re.fullmatch(r"\S.* \d+", line) for line in done.stdout.splitlines())
    assert "Busy.<init>;Busy.spin " in done.stdout
    assert "CPU time" in done.stderr


@pytest.mark.slow
def test_the_command_splits_into_files(tmp_path):
    (tmp_path / "jvmprofile_TID_1.txt").write_text(OLD)
    (tmp_path / "jvmprofile_TID_2.txt").write_text(NEW)
    support.cli("profile", tmp_path, "--split", "task", "--format", "folded", "-o", tmp_path / "out")
    written = {path.name: sorted(path.read_text().splitlines()) for path in (tmp_path / "out").iterdir()}
    assert written == {"task-1.folded": sorted(OLD.splitlines()), "task-2.folded": sorted(NEW.splitlines())}


@pytest.mark.parametrize(
    ("selection", "message"),
    [
        ({"stage": 1}, "give the run's capture too"),
        ({"critical_path": True}, "no critical path"),
        ({"stage": 1, "task": 2}, "only one of"),
        ({"application": "other"}, "choose an application"),
    ],
)
def test_a_selection_that_cannot_be_made_says_why(selection, message):
    with pytest.raises(obsdk.InputError, match=message):
        obsdk_profile.profile(obsdk.load(io.BytesIO(OLD.encode())), **selection)


@pytest.mark.live
def test_go_tool_pprof_agrees(new, difference, tmp_path):
    go = support.require("go", "apt-get install golang-go")

    def top(profile, *flags):
        (tmp_path / "p.pb.gz").write_bytes(profile.render("pprof"))
        command = [go, "tool", "pprof", "-top", "-nodefraction=0", *flags, "p.pb.gz"]
        text = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stdout
        rows = re.findall(r"(?m)^ *(-?\d+)\w* +\S+% +\S+% +(-?\d+)\w* +\S+% +(.+)$", text)
        return {name: (int(own), int(total)) for own, total, name in rows}

    assert top(new) == {name: (own, total) for name, own, total in new.methods()}
    assert top(difference)["gone"] == (-20, -20)
    real = obsdk_profile.profile(obsdk.load(RECORDING))
    assert top(real, "-sample_index=samples") == {name: (own, total) for name, own, total in real.methods()}


@pytest.fixture(scope="module")
def chromium():
    with browser.chromium() as running:
        yield running


def widths(page):
    """Each frame's width, in percent of the graph's, once they have stopped moving."""
    page.wait_for_function(
        """() => document.body.dataset.ready
            && [...document.querySelectorAll(".frame, .frame *")].every(e => !e.__transition)"""
    )
    script = """all => all.map(e => [e.getAttribute("name"), Math.round(
        100 * e.querySelector("rect").getAttribute("width") / e.parentNode.getAttribute("width"))])"""
    return dict(page.eval_on_selector_all(".frame", script))


def is_red(page, name):
    """Whether the browser paints it nearer to red than to blue."""
    fill = page.locator(f".frame[name='{name}'] rect").first.evaluate("e => getComputedStyle(e).fill")
    red, _, blue = map(float, re.findall(r"[\d.]+", fill))
    return red > blue


@pytest.mark.live
def test_the_flame_graph_zooms_searches_and_keeps_names_as_text(new, chromium, tmp_path):
    (tmp_path / "flame.html").write_bytes(new.render("html"))
    with browser.visit(chromium, tmp_path / "flame.html") as page:
        whole = {"all": 100, "main": 100, "a.Parser.<init>": 60, "a.Parser.read": 50, "walk": 15, HOSTILE: 25}
        assert widths(page) == whole
        assert page.locator("img").count() == 0

        page.locator(".frame[name='a.Parser.<init>'] rect").click()
        assert widths(page) == {"all": 100, "main": 100, "a.Parser.<init>": 100, "a.Parser.read": 83}
        assert page.inner_text(".readout") == "a.Parser.<init>: 60 samples, 60.0%"
        page.get_by_role("button", name="Reset zoom").click()
        assert widths(page) == whole

        for text, share, boxes in (
            ("<init>", 60, 1),
            ('"it\'s"', 25, 1),
            ("WALK", 15, 3),
            ("/read$|^w/", 65, 4),
            ("/(/", 0, 0),
        ):
            page.get_by_label("Search frames").fill(text)
            assert page.inner_text("[role=status]").startswith(f"Matched {share}.0%")
            assert page.locator("rect[fill*='--c4']").count() == boxes


@pytest.mark.live
def test_the_differential_flame_graph_shows_growth_and_what_vanished(difference, chromium, tmp_path):
    (tmp_path / "flame.html").write_bytes(difference.render("html"))
    with browser.visit(chromium, tmp_path / "flame.html") as page:
        assert is_red(page, "a.Parser.read") and not is_red(page, "walk")
        assert "gone" not in widths(page)
        page.get_by_role("button", name="Show the baseline's widths").click()
        assert widths(page)["gone"] == 33


@pytest.mark.slow
def test_an_applications_id_is_not_looked_for_in_its_baseline(tmp_path):
    (stacks := tmp_path / "a.folded").write_text("main;work 3\n")
    new, old = (hadoop.recorded(name).history for name in ("healthy", "spill"))
    chosen = ["--application", "job_1798200225069_0001"]
    done = support.cli("profile", new, stacks, *chosen, "--baseline", old, "--baseline", stacks)
    assert done.stdout.startswith("healthy against spill")


def test_the_command_does_not_write_over_its_source(tmp_path):
    (source := tmp_path / "run.folded").write_text(OLD)
    assert "is also a source" in support.cli("profile", source, "-o", source, expect=2).stderr
    assert source.read_text() == OLD
