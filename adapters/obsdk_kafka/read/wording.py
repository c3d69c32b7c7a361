"""Matching Kafka's log statements, and counting those whose wording is not known."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Annotated, Generic, TypeVar

import msgspec

import obsdk

T = TypeVar("T")
Count = Annotated[int, msgspec.Meta(ge=0, lt=2**62)]

# Connect's layout puts "[connector|task-0] " before the message.
_CONNECTOR_CONTEXT = re.compile(r"\[[^\]|\n]{1,500}\|[^\]\n]{1,100}\] ")


class Event(msgspec.Struct, Generic[T]):
    """The data of a capture's reading."""

    rows: list[T]


@lru_cache(maxsize=4096)
def short_logger(name: str) -> str:
    """Without its package, which layouts shorten and versions change."""
    return name.rpartition(".")[2].partition("$")[0].partition(":")[0]


@dataclass(slots=True)
class Line:
    """One log statement, from a capture or from text."""

    record: obsdk.LogRecord
    log: obsdk.ProcessLog
    process_id: str
    time_ns: int
    logger: str
    message: str

    @classmethod
    def of(cls, record: obsdk.LogRecord, log: obsdk.ProcessLog, process_id: str) -> "Line":
        context = _CONNECTOR_CONTEXT.match(record.message)
        message = record.message[context.end() if context else 0 :]
        return cls(record, log, process_id, record.time_ns, short_logger(record.logger), message)

    @property
    def is_warning(self) -> bool:
        return self.record.level in ("WARN", "ERROR", "FATAL")

    @property
    def failure(self) -> dict[str, str | None]:
        """The `error` and `stack_trace` of a span that this line ends."""
        error = obsdk.root_cause(self.record.exception) or obsdk.root_cause(self.message)
        return {"error": error, "stack_trace": self.record.exception}


class Wording(Generic[T]):
    """The statements of some loggers: those that a method of `T` acts on, and those known to say nothing needed."""

    def __init__(self, subject: str, loggers: str, harmless: str) -> None:
        """`loggers` are separated by spaces; `harmless` has a regular expression for a beginning on each line."""
        self.subject = subject
        # A layout such as %20.20c cuts a long name from the left.
        self.loggers = frozenset(name[-kept:] for name in loggers.split() for kept in range(20, 41))
        self._harmless = re.compile("|".join(line.strip() for line in harmless.strip().splitlines()))
        self._rules: list[tuple[re.Pattern[str], Callable[..., None]]] = []

    def on(self, *patterns: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
        """Call the decorated method for a statement that begins like this, with the named groups as arguments."""

        def register(method: Callable[..., None]) -> Callable[..., None]:
            self._rules += [(re.compile(pattern, re.DOTALL), method) for pattern in patterns]
            return method

        return register

    def read(self, reader: T, line: Line, text: str) -> bool:
        """Act on `text`, which is the line's message after its context. Returns whether its wording is known."""
        for pattern, method in self._rules:
            if match := pattern.match(text):
                method(reader, line, **match.groupdict())
                return True
        return self._harmless.match(text) is not None


@dataclass
class Tally:
    """How much of one subject's log was understood."""

    known: int = 0
    unknown: int = 0
    unknown_warnings: int = 0
    has_info: bool = False

    def count(self, app: obsdk.Application, line: Line, known: bool) -> None:
        self.has_info |= not line.is_warning
        if known:
            self.known += 1
            return
        self.unknown += 1
        self.unknown_warnings += line.record.level != "INFO"
        example = " ".join(obsdk.redact(line.message).split())[:200]
        app.add_gap(
            "unmatched_lines",
            f"Kafka log lines went unmatched, the first from {line.logger}: {example}",
            "read them yourself: obsdk knows the wording of Kafka 3.9 to 4.4",
        )

    @property
    def trusted(self) -> bool:
        """Whether finding nothing in these lines means that nothing is there."""
        return self.has_info and not self.unknown_warnings and self.unknown * 10 <= self.known
