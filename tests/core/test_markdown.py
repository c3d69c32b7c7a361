"""Markdown, as a real parser with GitHub's extensions reads it."""

import random
import re

import pytest
from click.testing import CliRunner
from markdown_it import MarkdownIt

import obsdk
from obsdk._cli.main import build_cli
from obsdk._plugins import Plugins
from support import ROOT
from support.logs import DEMO, demo_with

PIECES = [
    *"`*_~|\\[]()<>!#&$@:;.,-+='\"/ \n\t",
    *("``", "**", "~~", "1.", "2)", "- ", "# ", "> ", "---", "    ", " ", " ", "a", "7", "é", "&amp;", "<b>", "<!--"),
    *("@team", "#12", ":fire:", "www.example.com", "https://example.com", "a@example.com", "[x](y)", "![x](y)", "$x$"),
]
PARSER = MarkdownIt("gfm-like")
MARKUP = "*a* `b` <img src=x> [c](http://example.com) @team #12 |\n# d"


def parsed(markdown):
    """The kinds of all its elements, its text, and the part of that which is not code."""
    blocks = PARSER.parse(markdown)
    inline = [child for block in blocks for child in block.children or ()]
    prose = " ".join(token.content for token in inline if token.type == "text")
    return {token.type for token in blocks + inline}, "".join(token.content for token in inline), prose


def test_any_text_stays_text():
    choose = random.Random(1)
    for _ in range(1500):
        text = "".join(choose.choices(PIECES, k=choose.randint(1, 10)))
        kinds, shown, prose = parsed(obsdk.markdown_text(text))
        assert kinds <= {"paragraph_open", "inline", "text", "code_inline", "paragraph_close"}, text
        assert shown == " ".join(text.split())
        assert not re.search(r"[@#$<]|:\w", prose), text  # GitHub's mentions, references, mathematics and emoji.


def test_a_sentences_punctuation_stays_out_of_code():
    assert obsdk.markdown_text("job 1 (at job.py:7), in f().") == "job 1 (at `job.py:7`), in `f()`."


def cli(*arguments):
    return CliRunner().invoke(build_cli(Plugins()), list(map(str, arguments)))


def words(text):
    return re.findall(r"[^\W_]+", text.lower())


@pytest.mark.parametrize("command", ["analyze", "diff"])
@pytest.mark.slow
def test_it_says_all_that_the_text_does_and_a_log_adds_no_markup(command, tmp_path):
    (log := tmp_path / "log").write_bytes(demo_with({"spark.yarn.queue": MARKUP}, name=MARKUP))
    sources = [log] if command == "analyze" else [ROOT / "tests/diagnose/recordings/orders-salted.zstd", log]
    markdown = cli(command, *sources, "--markdown").stdout
    kinds, shown, prose = parsed(markdown)
    assert " ".join(MARKUP.split()) in shown
    assert not kinds & {"em_open", "link_open", "image", "html_inline", "html_block", "table_open", "fence"}
    assert "@" not in prose
    remaining = iter(words(markdown))
    assert all(word in remaining for word in words(cli(command, *sources).stdout))


def test_it_is_not_also_json():
    assert "choose one" in cli("analyze", DEMO, "--json", "--markdown").stderr
