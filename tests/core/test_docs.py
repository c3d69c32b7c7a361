"""The manual keeps step with the product. Every example is run, or else support/manual.py says why not."""

import json
import os
import re
import shlex
import subprocess
import sys
import tomllib

import click
import pytest

import obsdk
import table_docs
from obsdk._cli.main import build_cli
from obsdk._plugins import Plugins
from support import ROOT, manual, otlp
from support.manual import PAGES


def test_every_option_is_on_its_commands_page():
    for name, command in build_cli(Plugins()).commands.items():
        page = ROOT / "docs" / "commands" / f"{'analyze' if name == 'demo' else name}.md"
        text = page.read_text() + (ROOT / "docs" / "sources.md").read_text()
        flags = [flag for option in command.get_params(click.Context(command)) for flag in option.opts]
        assert [flag for flag in flags if flag.startswith("--") and flag != "--help" and flag not in text] == [], name


def test_every_public_name_is_mentioned():
    text = "".join(page.read_text() for page in PAGES)
    assert [name for name in obsdk.__all__ if not re.search(rf"[`.]{name}\b", text)] == []


def test_the_tables_page_is_current():
    assert (ROOT / "docs" / "tables.md").read_text() == table_docs.page()


def test_links_lead_somewhere():
    def anchors(page):
        headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
        return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}

    broken = []
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert broken == []


def named(page):
    return str(page.relative_to(ROOT))


def examples(page):
    """What is run of a page, in order: each shell command, and each Python block that is no excerpt."""
    for block in manual.blocks(page):
        if block.language == "sh":
            yield from (
                manual.Block("sh", command) for command in manual.commands(block.code) if manual.is_run(command)
            )
        elif block.language == "python" and not is_excerpt(block.code):
            yield block


def is_excerpt(code):
    """Whether the lines stand just so in one of the examples, which have tests of their own."""

    def flat(text):
        return "\n".join(line.strip() for line in text.splitlines() if line.strip())

    return any(flat(code) in flat(file.read_text()) for file in ROOT.glob("examples/**/*.py"))


@pytest.mark.parametrize("page", PAGES, ids=named)
def test_what_is_not_run_at_least_parses(page):
    cli = build_cli(Plugins())
    for block in manual.blocks(page):
        assert block.language in ("sh", "python", "json", "toml", "text", "java", "yaml", "xml", "properties")
        if block.language == "json":
            list(map(json.loads, block.code.splitlines()))
        elif block.language == "toml":
            tomllib.loads(block.code)
        for command in manual.commands(block.code) if block.language == "sh" else ():
            program, *words = shlex.split(manual.bare(command), comments=True)
            if manual.is_synopsis(command):
                flags = {flag for option in cli.commands[words[0]].params for flag in option.opts}
                assert set(re.findall(r"(?<![\w-])--?[a-z][\w-]*", command)) <= flags
            elif program == "obsdk" and not manual.is_run(command):
                cli.commands[words[0]].make_context(words[0], words[1:])
            elif program == "make":
                assert f"\n{words[0]}:" in (ROOT / "Makefile").read_text()
            elif program.startswith("examples/"):
                assert os.access(ROOT / program, os.X_OK)


def test_each_reason_not_to_run_is_in_use_and_names_its_test():
    shell = [block.code for page in PAGES for block in manual.blocks(page) if block.language == "sh"]
    commands = [manual.bare(command) for code in shell for command in manual.commands(code)]
    for pattern, (_, test) in manual.NOT_RUN.items():
        assert any(re.search(pattern, command) for command in commands), pattern
        assert (ROOT / test).exists()


@pytest.mark.live
@pytest.mark.parametrize("page", [page for page in PAGES if any(examples(page))], ids=named)
def test_its_examples_run(page, tmp_path):
    absolute = manual.prepare(page, tmp_path)
    preamble = f"{manual.PREAMBLE['']}\n{manual.PREAMBLE.get(page.name, '')}\n"
    with otlp.receiver() as receiver:
        env = os.environ | {
            "PATH": os.pathsep.join([str(tmp_path / "site"), os.path.dirname(sys.executable), os.environ["PATH"]]),
            "PYTHONPATH": os.pathsep.join([str(tmp_path / "site"), str(ROOT / "tests")]),
            "OTEL_EXPORTER_OTLP_ENDPOINT": receiver.url,
        }
        for language, code in examples(page):
            for path in absolute:
                code = code.replace(path, f".{path}")
            assert not re.search(r"://(?!localhost:4318)", code), "list it in NOT_RUN"
            code = code.replace("http://localhost:4318", receiver.url)
            if language == "python":
                command = [
                    sys.executable,
                    "-c",
                    preamble + re.sub(r"\b(watch\((?!.*once=).*)\):", r"\1, once=True):", code),
                ]
            else:
                command = ["bash", "-o", "pipefail", "-ec", code]
            options = {"cwd": tmp_path, "env": env, "stdin": subprocess.DEVNULL, "timeout": 300}
            done = subprocess.run(command, capture_output=True, text=True, **options)
            assert done.returncode == 0, f"{code}\n{done.stderr}"
