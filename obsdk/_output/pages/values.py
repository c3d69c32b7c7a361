"""Values as a page shows them, and as its scripts get them."""

import base64
import gzip
import math
import re
from dataclasses import dataclass
from datetime import UTC, datetime
from numbers import Real
from typing import Any

import msgspec

from obsdk._redact import redact
from obsdk._text import encodable, format_bytes, format_rate, format_seconds, printable, shorten


@dataclass(frozen=True)
class Link:
    """Text that leads to another page of the same site, by a relative URL."""

    text: str
    href: str

    def __post_init__(self) -> None:
        relative(self.href)


def relative(url: str) -> str:
    """The URL, which must have no scheme or host: a page never leads out of its folder or bucket."""
    if re.search(r"^/|^[^/?#]*:|[\\\x00-\x20]", url):
        raise ValueError(f"{url!r} is not a relative URL")
    return url


class Widget:
    """Something for a script to draw. Its data is packed, which keeps it small and out of the HTML parser's reach."""

    def __init__(self, kind: str, data: object, *notes: str | bool) -> None:
        self.kind, self.notes = kind, list(filter(None, notes))
        self.packed = packed(data)


def packed(data: object) -> str:
    return base64.b64encode(gzip.compress(msgspec.json.encode(data), 3, mtime=0)).decode()


def clean(text: str) -> str:
    """Text that any page can hold: no lone surrogates, and no characters that reorder their neighbours."""
    return encodable(printable(text.replace("\r\n", "\n")))


def shown(text: object, length: int = 200) -> str:
    """A plugin's text, which the model has not redacted."""
    return shorten(clean(redact(str(text))), length)


def number(value: Any) -> float | None:
    """The value, if it is a finite number of any library's making."""
    is_number = isinstance(value, Real) or type(value).__name__ == "Decimal"
    return float(value) if is_number and not isinstance(value, bool) and math.isfinite(value) else None


def elapsed(seconds: float, run_s: float) -> str:
    """A moment since a run's start, as `elapsed` in assets/common.js puts it on the run's axes."""
    if run_s < 120:
        return f"{seconds:.1f} s"
    minutes, rest = divmod(round(abs(seconds)), 60)
    return f"{'-' * (seconds < 0)}{minutes // 60}:{minutes % 60:02}:{rest:02}"


def with_unit(value: float, unit: str) -> str:
    if unit in ("ns", "s"):
        return format_seconds(value / 1e9 if unit == "ns" else value) if value else "0 s"
    if unit == "+s":
        return "+" * (value > 0) + with_unit(value, "s")
    if unit == "bytes":
        return format_bytes(value)
    if unit == "ratio":
        return f"{value:.1%}" if 0 < abs(value) < 0.1 else f"{value:.0%}"
    if unit == "time" and abs(value) < 2**63:
        return f"{datetime.fromtimestamp(value / 1e9, UTC):%Y-%m-%d %H:%M:%S} UTC"
    if unit == "/s":
        return f"{format_rate(value)}/s"
    digits = f"{value:,.0f}" if value == int(value) or abs(value) >= 100 else f"{value:.3g}"
    return digits if unit in ("", "count") else f"{digits} {unit}"
