"""The line of the user's program that Spark names for a query, a stage or an RDD."""

import re
from collections.abc import Iterable
from functools import lru_cache

from obsdk import SourceLine

USELESS_SITE = re.compile(r" at (Native\w+|Direct\w+|CompletableFuture|ThreadPool\w+|FutureTask|<unknown>|Unknown)")
_SITE = re.compile(r"[\w$]+ at (?!PythonRDD\.scala|SerDeUtil\.scala)(.+\.\w+|<[\w -]+>):([1-9]\d{0,8})")
_FRAME = re.compile(r"^(?:\S*/)?([\w$.<>]+)\(([^():]+):([1-9]\d{0,8})\)$", re.MULTILINE)
_LIBRARY = re.compile(
    r"(org\.apache\.(spark|iceberg|hudi)|io\.delta|com\.(databricks|nvidia)|scala|javax?|jdk|sun|py4j)\.(?!examples\.)"
)
_SITE_IN_JDK = re.compile(rf"[\w$]+{USELESS_SITE.pattern}\S*")
_STREAM_IDS = re.compile(r"\bid = [\w-]+\s+runId = [\w-]+\s+batch = ")


def span_name(description: str) -> str:
    """On one line, without a call site in the JDK or the ids that Spark puts before a micro-batch's number."""
    if _SITE_IN_JDK.fullmatch(description):
        return description.partition(" ")[0]
    return " ".join(_STREAM_IDS.sub("batch ", description).split())[:300]


@lru_cache(1024)
def source_line(site: str | None, stack: str | None = None) -> SourceLine | None:
    """From a site such as `count at Job.scala:7`. One inside a library gives way to its caller, if the stack has it."""
    frames, own = _frames(stack), named_line(site)
    if own and not any(is_library and file == own.file for is_library, file, _ in frames):
        return own
    return next((SourceLine(file, line) for is_library, file, line in frames if not is_library), None)


def named_line(site: str | None) -> SourceLine | None:
    """Whoever's it is."""
    named = None if USELESS_SITE.search(site or "") else _SITE.fullmatch(site or "")
    return SourceLine(named[1], int(named[2])) if named else None


def library_files(stacks: Iterable[str | None]) -> dict[str, bool]:
    """Whether each file in these stacks is a library's. An RDD's site has no stack of its own to tell."""
    files = {(is_library, file) for stack in set(stacks) for is_library, file, _ in _frames(stack)}
    return {file: (False, file) not in files for _, file in files}


def _frames(stack: str | None) -> list[tuple[bool, str, int]]:
    return [(bool(_LIBRARY.match(code)), file, int(line)) for code, file, line in _FRAME.findall(stack or "")]
