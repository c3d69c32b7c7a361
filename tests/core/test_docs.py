"""The manual keeps step with the product. Every example is run, or else support/manual.py says why not."""

import json
import os
import re
import runpy
import shlex
import tomllib

import click
import pytest

import reference_docs
from obsdk._cli.main import build_cli
from obsdk._plugins import Plugins
from support import ROOT, manual
from support.manual import PAGES

# Options of other programs and of the examples' scripts.
FOREIGN_OPTIONS = {"--jars", "--threads", "--overwrite", "--beam_plugins", "--maxParallelism", "--jfr", "--scale"}


def named(page):
    return str(page.relative_to(ROOT))


def flags(command):
    return {flag for option in command.get_params(click.Context(command)) for flag in option.opts}


@pytest.mark.slow
@pytest.mark.parametrize("name", reference_docs.PAGES)
def test_a_generated_page_is_current(name):
    assert (ROOT / "docs" / name).read_text() == reference_docs.PAGES[name](), "run `make docs`"


def test_the_manual_is_short():
    pages = [ROOT / "README.md", *ROOT.glob("docs/**/*.md")]
    assert sum(len(page.read_text().split()) for page in pages) < 20_000


def test_each_option_that_the_text_names_exists():
    known = FOREIGN_OPTIONS.union(*map(flags, build_cli(Plugins()).commands.values()))
    named_options = {option for page in PAGES for option in re.findall(r"`(--[a-z][\w-]*)", page.read_text())}
    assert named_options - known == set()


def test_links_lead_somewhere_and_to_every_page():
    def anchors(page):
        headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
        return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}

    broken, reached = [], {ROOT / "README.md"}
    for page in [*PAGES, ROOT / "CHANGELOG.md"]:
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
            if path:
                reached.add(target.resolve())
    assert broken == []
    assert set(PAGES) - reached == set()


def test_what_is_not_run_at_least_parses():
    cli = build_cli(Plugins())
    for block in (block for page in PAGES for block in manual.blocks(page)):
        if block.language == "json":
            list(map(json.loads, block.code.splitlines()))
        elif block.language == "toml":
            tomllib.loads(block.code)
        for command in manual.commands(block.code) if block.language == "sh" else ():
            program, *words = shlex.split(manual.bare(command), comments=True)
            if manual.is_synopsis(command):
                assert set(re.findall(r"(?<![\w-])--?[a-z][\w-]*", command)) <= flags(cli.commands[words[0]])
            elif program == "obsdk" and not manual.is_run(command):
                cli.commands[words[0]].make_context(words[0], words[1:])
            elif program == "make":
                assert f"\n{words[0]}:" in (ROOT / "Makefile").read_text()
            elif program.startswith("examples/"):
                assert os.access(ROOT / program, os.X_OK)


@pytest.mark.live
@pytest.mark.parametrize("page", [page for page in PAGES if any(manual.examples(page))], ids=named)
def test_its_examples_run_and_print_what_it_shows(page, tmp_path):
    assert manual.faults(page, manual.examples(page), tmp_path) == []


@pytest.mark.live
@pytest.mark.extended
@pytest.mark.timeout(1200)
def test_the_programs_of_the_released_docs_run(tmp_path):
    """As they were written. Where they run a file in examples/, it is today's, which has had its upgrade step."""
    release = manual.released(tmp_path / "release", "README.md", "docs", "examples", "tests/support/manual.py")
    is_run = runpy.run_path(release / "tests/support/manual.py")["is_run"]
    faults, ran = [], 0
    for number, page in enumerate([release / "README.md", *sorted(release.glob("docs/**/*.md"))]):
        if examples := list(manual.examples(page, release, is_run)):
            (directory := tmp_path / str(number)).mkdir()
            faults += manual.faults(page, examples, directory)
            ran += len(examples)
    assert faults == []
    assert ran > 40
