"""Figures and users' text, as people read them."""

import re
from collections.abc import Sequence
from itertools import groupby

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")
# A word or a figure, with the punctuation of a sentence around it, which no renderer takes for markup or a link.
_PLAIN_WORD = re.compile(r"""[("']*[~+-]?(?:[^\W_]+(?:['-][^\W_]+)*|\d[\d.,]*[%x]?)[)"'.,;:]*|->""")
_VARYING = re.compile(
    r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|(?<![a-z])(?=[a-f]*\d)[0-9a-f]{12,}"
    r"|\d{4}[-/_.]?\d\d[-/_.]?\d\d(?:[T _-]\d\d(?:[:_.-]?\d\d){0,2}(?:\.\d+)?(?:Z|[+-]\d\d:?\d\d)?)?\d*|\d{3,}",
    re.I,
)


def format_seconds(seconds: float) -> str:
    """Such as `42 ms`, `0.25 s`, `17.8 s`, `12.5 min` or `3.1 h`."""
    size = abs(seconds)
    if 0 < size < 0.1:
        return f"{seconds * 1000:.0f} ms" if size >= 0.001 else f"{seconds * 1000:.2g} ms"
    if size < 600:
        return f"{seconds:.2f} s" if 0 < size < 1 else f"{seconds:.1f} s"
    return f"{seconds / 60:.1f} min" if size < 7200 else f"{seconds / 3600:,.1f} h"


def format_bytes(size: float) -> str:
    """Such as `512 B` or `1.5 GiB`."""
    for power, unit in ((4, "TiB"), (3, "GiB"), (2, "MiB"), (1, "KiB")):
        if abs(size) >= 1024**power:
            return f"{size / 1024**power:,.1f} {unit}"
    return f"{size:.0f} B"


def format_rate(per_s: float) -> str:
    """Records a second, such as `0.25`, `480` or `12,300`: three digits, which is all that a measured rate has."""
    return f"{float(f'{per_s:.3g}'):,.0f}" if abs(per_s) >= 10 else f"{per_s:.2g}"


def counted(number: int, noun: str) -> str:
    """Such as `1 task` or `1,200 tasks`."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def listed(names: Sequence[str], most: int = 3) -> str:
    """Such as `a, b, c and 12 more`."""
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def job_name(name: str | None, id: str) -> str:
    """The name that a recurring job's runs share: dates, ids and long numbers become `#`. With no name, the id."""
    return _VARYING.sub("#", name) if name else id


def printable(text: str) -> str:
    """The text with control characters escaped, so that a log cannot drive the terminal."""
    return _CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def markdown_text(text: str) -> str:
    """The text on one line of Markdown, in which it can make no markup, link or mention.

    Any word that is not plain becomes code, since GitHub finds mentions and links in spite of backslashes.
    """
    pieces = []
    for plain, words in groupby(printable(text).split(), lambda word: bool(_PLAIN_WORD.fullmatch(word))):
        piece = " ".join(words)
        pieces.append(piece if plain else _as_code(piece))
    # At the start of a line, this would begin a list.
    return re.sub(r"^(\d+)([.)](?: |$))", r"\1\\\2", " ".join(pieces))


def _as_code(text: str) -> str:
    code = text.rstrip(" .,;:") or text  # A sentence's punctuation must not be copied with a setting.
    if code.count(")") > code.count("("):
        code = code.removesuffix(")") or code
    fence = "`" * (1 + max(map(len, re.findall("`+", code)), default=0))
    space = " " if "`" in code else ""
    return f"{fence}{space}{code}{space}{fence}{text.removeprefix(code)}"


def encodable(text: str) -> str:
    """The text without lone surrogates, which UTF-8 cannot hold."""
    return text.encode(errors="replace").decode()


def shorten(text: str, length: int) -> str:
    return text if len(text) <= length else f"{text[: length - 1]}…"[:length]
