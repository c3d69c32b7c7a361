"""Claim captures and log4j text, and hand them to the adapters."""

import re

from obsdk._ingest.loader import Loader
from obsdk._ingest.sources.source import HEAD_BYTES, Source

_RECORD = re.compile(rb'\{\\?"obsdk\\?":\\?"[0-9a-f]{12}\\?",\\?"n\\?":')
_REWRITTEN_HEADER = re.compile(rb'\s*\{(?=.*"obsdk" ?: ?")(?=.*"type" ?: ?"header")')
_TIMED_LINE = re.compile(rb"^(?!\{)(?=.{0,160}\d:\d\d:\d\d|\[?1\d{12}\b).{0,700}", re.M)
_LEVEL = re.compile(rb"(?:\b|(?<=\dm))(?:TRACE|DEBUG|INFO|WARN|WARNING|ERROR|SEVERE|FATAL)\b")
_EVENT = re.compile(rb'^\{"Event": ?"', re.M)
_JSON_LOG = re.compile(rb'"(?:log\.)?level"\s*:\s*"[A-Z]{4,5}"|"short_message"\s*:|^\{"log": ?"')
_JSON_LINE = re.compile(rb'^[^{\n]{0,200}\{.*"(?:log\.)?level" ?: ?"[A-Z]{4,5}"', re.M)
_STRAY_NULS = 4


def read(loader: Loader) -> None:
    """Runs before every other reader, so it imports nothing until a source is its own."""
    if sources := loader.claim(lambda source: is_log(source, loader)):
        from obsdk._ingest.interpretation import read_sources

        read_sources(sources, loader)


def is_log(source: Source, loader: Loader) -> bool:
    return _is_ours(source, "layout" in loader.options) or _has_message(source, loader)


def _is_ours(source: Source, layout_given: bool) -> bool:
    head = source.head.lstrip(b"\0 \t\r\n")
    if head.startswith(b'{"Event"') or not head:
        return False
    if _RECORD.search(head) or _REWRITTEN_HEADER.match(head[:4096]):
        return True
    if _EVENT.search(head):  # An event log, with stray lines on top.
        return False
    if re.match(rb'(\[\s*)?\{\s*"', head) and _JSON_LOG.search(head[:4096]):
        return True
    if head.count(0, 0, 4096) > _STRAY_NULS or head.startswith(b"Avro-"):
        return False
    # A tail can begin anywhere, even inside a message that is JSON.
    lines = [line for line in _TIMED_LINE.findall(head) if not line.lstrip(b"[, \t").startswith((b'"', b"{"))]
    if any(map(_LEVEL.search, lines)):
        return True
    if re.match(rb'(\[\s*)?\{\s*"', head):
        return False
    if layout_given or _JSON_LINE.search(head):
        return True
    # Collected output can open with any amount of other text.
    return len(source.head) >= HEAD_BYTES and any(_RECORD.search(chunk) for chunk in source.chunks())


def _has_message(source: Source, loader: Loader) -> bool:
    """Whether text without levels has a time and a framework's known message on one line."""
    if source.head.lstrip()[:1] in b"{<" or b"\0" in source.head or _EVENT.search(source.head):
        return False
    lines = b"\n".join(line for line in _TIMED_LINE.findall(source.head) if b'":' not in line).decode(errors="replace")
    frameworks = loader._plugins.call("obsdk_framework") if lines else ()
    return any(re.search(message, lines) for framework in frameworks for message in framework.messages)
