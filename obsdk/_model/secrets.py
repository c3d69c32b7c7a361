"""Which settings are shown, and the credentials that were met, so that they are hidden wherever else they appear."""

import fnmatch
import os
import re
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from typing import Any

from obsdk._redact import HINT, REDACTED, blank, names_a_secret, secrets_in, words

_SHORTEST = 6
_MOST_IN_A_PATTERN = 1000
_MOST_SOUGHT_SINGLY = 100
_FIGURE = re.compile(r"-?(\d+)(?:\.\d{1,6})?(?:e-?\d\d?)?[fl]? ?([kmgtp]i?b?|b|bytes|[nmu]?s|sec|min|h|d|%)?", re.I)
_QUANTITY = re.compile(
    r"size|bytes|max|\bmin|time|interval|threshold|limit|memory|buffer|rows|records|\bms\b|millis|period|delay|partit"
)
_MAYBE_SECRET = re.compile(r"\b(?:pin|otp|code|salt|seed|account|card)$")
_IDENTIFIER = re.compile(r"\b(?:id|name|host|user|version|class|dir|path|table|topic|queue|selector|commit)$")
_JAVA_OPTIONS = re.compile(r"(?:java|jvm|child|command)[._-]?opt(?:ion)?s", re.I)
_JAVA_OPTION = re.compile(r"""(?:"[^"]*"?|'[^']*'?|[^\s"'])+""")
_JVM_FLAG = re.compile(
    r"-X(?:m[xsn]|ss)\d+\w?|-XX:[+-]\w+|-XX:\w+=[\d.]+\w?|--add-(?:opens|exports|modules)=[\w./=,-]+|-server|-verbose:gc"
)


class Secrets:
    """Hides secrets in texts that belong together: a credential that is recognised in one is hidden in all."""

    def __init__(self, harmless: Iterable[str] = (), shown: str | Iterable[str] = ()) -> None:
        """`harmless` is what plugins say of settings' names and `shown` what the user says, both with `*` for any."""
        given = [os.environ.get("OBSDK_SHOW_SETTINGS", ""), *([shown] if isinstance(shown, str) else shown)]
        self._named = {name.strip() for names in given for name in names.split(",")}
        self._shown = {*harmless, *self._named}
        self._wildcards = _any_of(frozenset(filter(re.compile(r"[*?[]").search, self._shown)))
        self._credentials: set[str] = set()
        self._lengths: dict[str, set[int]] = {}
        """Those of the credentials that begin with each prefix, so that one pass finds any number of them."""

    def hide(self, data: Any) -> Any:
        """A text, or lists and dicts of texts, without secrets."""
        return each_text(each_text(data, self.redact), self.without_credentials)

    def _pool(self, other: "Secrets") -> None:
        """From now on, what either has met is hidden by both."""
        for value in list(self._credentials):
            other._remember(value)
        self._credentials, self._lengths = other._credentials, other._lengths

    def redact(self, text: str) -> str:
        """Like `obsdk.redact`, and remember what was hidden."""
        spans = secrets_in(text)
        for start, end in spans:
            self._remember(text[start:end].strip("\\\"'{}").removeprefix("Bearer ").removeprefix("Basic "))
        return blank(text, spans)

    def without_credentials(self, text: str) -> str:
        return blank(text, self._credentials_in(text)) if self._credentials else text

    def setting(self, name: str, value: str) -> str:
        """A setting's value if it is known to be harmless."""
        if name in self._named or value.strip().lower() in ("", "true", "false"):
            return self.redact(value)
        if names_a_secret(name):
            return self.attribute(name, value)
        if _JAVA_OPTIONS.search(name):
            self.redact(value)
            return _JAVA_OPTION.sub(self._java_option, value)
        redacted = self.redact(value)
        if name in self._shown or self._wildcards.match(name) or _is_figure(words(name), value.strip()):
            return redacted
        if _looks_random(value) and not _IDENTIFIER.search(words(name)):
            self._remember(value)
        return REDACTED

    def attribute(self, name: str, value: str) -> str:
        """A fact that the job or a reader named, which is shown unless that name suggests a secret."""
        redacted = self.redact(value)
        if not names_a_secret(name) or value.lower() in ("", "true", "false"):
            return redacted
        self._remember(value.strip())
        return REDACTED

    def pattern(self) -> str:
        """For DuckDB and Python: it matches, in lower case, every text that `hide` would change."""
        prefixes = ("".join(f"\\x{ord(c):02x}" if c.isascii() else "." for c in p.lower()) for p in self._lengths)
        return "" if len(self._lengths) > _MOST_IN_A_PATTERN else "|".join([HINT, *prefixes])

    def _java_option(self, option: re.Match[str]) -> str:
        name, equals, value = option[0].partition("=")
        if _JVM_FLAG.fullmatch(option[0]):
            return option[0]
        if equals and re.fullmatch(r"-(?:D|XX:)[\w.-]+", name) and not _JAVA_OPTIONS.search(name):
            return f"{name}={self.setting(name.removeprefix('-D'), value.strip(chr(34) + chr(39)))}"
        return REDACTED

    def _remember(self, value: str) -> None:
        # Hiding a word, a path or a class everywhere would garble the report, and give the secret away by the holes.
        ordinary = r"[A-Za-z][a-z]{0,10}|[a-z_]{1,14}|[\d.]{1,7}|(?:\w+:)?/[a-z/].*|(?:[a-z]\w*\.){2,}\w+|\*+.*|\$\{.*"
        if len(value) >= _SHORTEST and REDACTED not in value and not re.fullmatch(ordinary, value):
            self._credentials.add(value)
            self._lengths.setdefault(value[:_SHORTEST], set()).add(len(value))

    def _credentials_in(self, text: str) -> Iterator[tuple[int, int]]:
        if len(self._lengths) <= _MOST_SOUGHT_SINGLY and not any(prefix in text for prefix in self._lengths):
            return
        for start in range(len(text)):
            for length in self._lengths.get(text[start : start + _SHORTEST], ()):
                if text[start : start + length] in self._credentials:
                    yield start, start + length


@lru_cache(maxsize=8)
def _any_of(names: frozenset[str]) -> re.Pattern[str]:
    return re.compile("|".join(map(fnmatch.translate, names)) or "(?!)")


def each_text(data: Any, change: Callable[[str], object]) -> Any:
    if isinstance(data, dict):
        return {each_text(key, change): each_text(value, change) for key, value in data.items()}
    if isinstance(data, list | tuple):
        return [each_text(item, change) for item in data]
    return change(data) if isinstance(data, str) else data


def _is_figure(name: str, value: str) -> bool:
    """A long bare number may be a PIN or an account, unless its name says that it is a quantity."""
    figure = _FIGURE.fullmatch(value)
    return bool(figure and not _MAYBE_SECRET.search(name) and (len(figure[1]) <= 5 or _QUANTITY.search(name)))


def _looks_random(value: str) -> bool:
    if len(value) < 8 or not re.fullmatch(r"[^\s,:]+", value) or not re.search(r"\d", value):
        return False
    runs = re.findall(r"[A-Z]?[a-z]+|[A-Z]+|\d+", value)
    jumbled = len(runs) - len(re.findall(r"[._/-]", value)) > max(3, len(value) / 4)
    return jumbled or bool(re.search(r"[!#$%&@^]", value) and re.search("[A-Za-z]", value) and "/" not in value)
