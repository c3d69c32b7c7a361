"""Each parser as a function of bytes, with inputs to start from. It may raise `obsdk.InputError`, and nothing else.

The targets use no database, which would cost a hundred times what parsing does.
"""

import gzip
import io
import json
import random
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack
from functools import cache, partial
from typing import NamedTuple

import obsdk
import obsdk_flink.read.archive
import obsdk_hadoop.read.history
import obsdk_online._activity_log
import obsdk_spark.read.event_logs
from obsdk._ingest import recognition
from obsdk._ingest.capture.collection import Collection
from obsdk._ingest.capture.format import CaptureParser
from obsdk._ingest.logs.reader import TextReader
from obsdk._ingest.process.records import Spool
from obsdk._ingest.sources.discovery import Discovery
from obsdk._plugins import Plugins
from obsdk_kernel.analyse.timeline import Timeline
from obsdk_kernel.perf.reader import read_perf
from obsdk_profile import _tables
from obsdk_profile.read import py_spy as _py_spy
from obsdk_profile.read import recognise as _recognise
from obsdk_profile.read import sources as _reading
from obsdk_profile.read.jfr.chunk import HEADER, MAGIC, Chunk
from obsdk_profile.read.jfr.reader import JfrReader
from support import ROOT, activities, perf_data
from support.framings import FRAMINGS, tarred, zipped

LIMITS = obsdk.Limits(expansion_floor_bytes=1 << 22)


class Target(NamedTuple):
    parse: Callable[[bytes], object]
    seeds: Callable[[], list[bytes]]


class _NoTables:
    def __init__(self):
        self.tables = {}

    def add(self, table, row):
        pass

    def create(self, table, rows):
        pass

    def extend(self, table, names, rows):
        assert all(len(row) == len(names) for row in rows)

    def extend_columns(self, table, values):
        assert len(set(map(len, values.values()))) <= 1

    def execute(self, *_):
        return []

    select = execute

    def has(self, table):
        return False


class _Loader(obsdk.Loader):
    def __init__(self):
        super().__init__(None, Discovery(ExitStack(), LIMITS, None), _plugins(), {})
        _plugins().warnings.clear()

    def application(self, framework, id, attempt=None, *, run=None):
        self.applications.append(obsdk.Application(_NoTables(), framework, id, attempt))
        return self.applications[-1]

    def discard(self, app):
        pass


_plugins = cache(lambda: Plugins(()))


def _source(data, name="input"):
    return obsdk.Source(name, partial(io.BytesIO, data), LIMITS)


def _recorded(pattern):
    return [_source(path.read_bytes()).read() for path in sorted(ROOT.glob(f"tests/{pattern}"))]


def _excerpts(pattern, *, head=0, size=12):
    """Short runs of lines from all over the recordings, each after its file's first `head` lines."""
    excerpts = []
    for content in _recorded(pattern):
        lines = [line for line in content.splitlines(keepends=True) if len(line) < 6000]
        starts = range(head, len(lines), max(size, len(lines) // 5))
        excerpts += [b"".join(lines[:head] + lines[start : start + size]) for start in starts]
    return excerpts


def codecs(data):
    deque(_source(data).lines(), 0)


def _framed():
    text = b"a line of text\n" * 9
    packed_lzf = b"ZV\1\0\x08\0\x0f\3abc\n\xe0\2\3"
    layered = FRAMINGS["gzip"](FRAMINGS["lz4"](text.decode().encode("utf-16")))
    return [*(frame(text) * 2 for frame in FRAMINGS.values()), packed_lzf, layered]


def archives(data):
    with ExitStack() as resources:
        for source in Discovery(resources, LIMITS, None)._unpack(_source(data)):
            source.read()


def _archived():
    tar = tarred(a=b"line\n", **{"long/" * 30 + "é": b"line\n"}).rstrip(b"\0") + bytes(1024)
    return [zipped(a=b"line\n" * 9, b=zipped(é=b"line\n")), tar, gzip.compress(tar), zipped(a=tar)]


def capture(data):
    parser, collection = CaptureParser(), Collection(_Loader())
    parser.feed(data)
    recognition._is_ours(source := _source(data), False)
    deque(collection.others(source), 0)
    for log in collection.logs():
        assert all(-(2**63) <= record.time_ns < 2**63 for record in log.records)


@cache
def _frameworks():
    return list(_plugins().call("obsdk_framework"))


def text_log(data):
    recognition._is_ours(source := _source(data), False)
    for log in TextReader(_frameworks, {}, Spool()).read(source, source.blocks()):
        assert all(-(2**63) <= record.time_ns < 2**63 for record in log.records)


def _text_logs():
    frame = {"class": "a.B", "method": "c", "file": "B.java", "line": 1}
    thrown = {"name": "a.Error", "message": "m", "extendedStackTrace": [frame], "cause": {"name": "b.Error"}}
    events = [
        {"instant": {"epochSecond": 1700000000, "nanoOfSecond": 5}, "level": "INFO", "message": "m", "thrown": thrown},
        {"@timestamp": "2024-03-31T02:30:00.123+02:00", "log.level": "WARN", "message": "m", "labels": {"a": 1}},
        {"timestamp": 1700000000.25, "level": 6, "short_message": "m", "full_message": "m\n\tat a.B.c"},
    ]
    line = "24/03/31 02:30:00 INFO Executor: Running task 0.0 in stage 1.0 (TID 2)\n"
    texts = [json.dumps(event, indent=indent) + "\n" for event in events for indent in (None, 2)]
    texts += [json.dumps({"log": line}) + "\n", f"[pod/a/b] 2024-03-31T02:30:00.123456789Z stdout F {line}"]
    texts += [f"Container: container_1_2 on host_8041\nLogType:stderr\n[Stage 0:=>  (1 + 1) / 2]\r\x1b[1m{line}"]
    logs = _excerpts("hadoop/recordings/attempts/logs/*.gz", size=5) + _excerpts("*/recordings/*/server.log.gz", size=5)
    return [text.encode() for text in texts] + logs + _excerpts("storm/recordings/*/logs/worker.log.gz", size=5)


def layout(data):
    """A pattern, then lines that are written in it."""
    pattern, *lines = data.split(b"\n")
    TextReader(list, {"layout": pattern.decode(errors="surrogateescape")}, Spool()).read(_source(b""), lines)


def _layouts():
    return [
        b"%d{ISO8601}{Europe/Paris} [%t] %-5p %c{1.} %X{a}- %m%n%ex\n2024-10-27T02:30:00,123 [main] INFO  a.B x- hi",
        b"%d{dd MMM yy hh:mm:ss.SSS a XXX} %highlight{%p} %m (%c:%L)%n\n01 Mar 24 02:30:00.123 PM +01:00 WARN a (b:1)",
        b"%d{UNIX_MILLIS} %notEmpty{[%marker] }%5r ${sys:a} %% %msg\n1700000000123 [m]    12 x % hi\n\tat a.B.c(B:1)",
        b"%d{EEE yy/M/d'T'H:m:s z} %m\nMon 24/3/1T2:3:4 GMT+01 hi",
        b"%r %d{ABSOLUTE_MICROS} %m\n5 23:59:59,000001 a\n6 00:00:01,000001 b",
    ]


def jfr(data):
    """A whole file; or a byte that picks a recording, then the events of a chunk that has its header and metadata."""
    reader = JfrReader()
    if not data.startswith(MAGIC):
        header, metadata, types, _ = _jfr_parts()[sum(data[:1]) % 3]
        data = HEADER.pack(*header._replace(size=HEADER.size + len(metadata) + len(data[1:]))) + metadata + data[1:]
        reader._types = dict(types)
    _tables._cpu_use(reader.read([data]))


@cache
def _jfr_parts():
    """Each recording's header, metadata and types, and its constant pools with a few events of each type."""
    parts = []
    for data in _recorded("profile/data/*.jfr.gz"):
        chunk = Chunk(data[: HEADER.unpack_from(data)[3]], types := {})
        events = {kind: [data[at : chunk._extent(at)[1]] for at in ats] for kind, ats in chunk._positions.items()}
        metadata, pools = events.pop(0)[-1], events.pop(1)
        few = [event for each in events.values() for event in each[: 3 if len(each) > 40 else None]]
        parts.append((chunk.header._replace(metadata_at=HEADER.size), metadata, types, (few, pools)))
    return parts


def _chunks():
    seeds = []
    for number, (_, _, _, (events, pools)) in enumerate(_jfr_parts()):
        chosen = [[], *([pool] for pool in pools if len(pool) > 1000)]
        seeds += [b"".join([bytes([number]), *events, *pool]) for pool in chosen]
    header, metadata, _, (events, _) = _jfr_parts()[0]
    body = b"".join([metadata, *events])
    return [*seeds, HEADER.pack(*header._replace(size=HEADER.size + len(body))) + body]


def text_profile(data):
    _py_spy.read_py_spy(data, 1, 0, [1, 5, 20], "RSR")
    if _recognise.format_of(source := _source(data, "input.folded")) in ("async-text", "folded", "statsd"):
        _reading._Reading(_Loader())._foreign(source)


def _text_profiles():
    change = {"name": "f", "ph": "B", "tid": 1, "ts": 9, "args": {"filename": "a.zip/b.py"}}
    timeline = json.dumps([change, change | {"ph": "E", "ts": 9000}]).encode()
    return [*_excerpts("profile/data/*.txt", head=2, size=6), timeline, b"a.cpu.trace.a-b-1.c--2:3|g|T1700000000\n"]


def perf(data):
    Timeline(read_perf(data, "input"))


def activity_log(data):
    obsdk_online._activity_log.ActivityLogs(_Loader()).read([_source(data)])


def _activities():
    return [activities.text(activities.random_graph(random.Random(seed), 2, 20, 3)).encode() for seed in range(3)]


def jhist(data):
    obsdk_hadoop.read.history.read(_Loader(), [_source(data)])


def spark_events(data):
    obsdk_spark.read.event_logs.EventLogs(_Loader()).read([_source(data)])


def flink_archive(data):
    obsdk_flink.read.archive.read(_Loader(), _source(data))


def _flink_archives():
    """With each job's own responses, and a few of those for its parts."""
    archives, chance = [], random.Random(0)
    for content in _recorded("flink/recorded/*.json.gz"):
        entries = [entry for entry in json.loads(content)["archive"] if len(entry["json"]) < 9000]
        own, parts = ([e for e in entries if (e["path"].count("/") <= 3) == wanted] for wanted in (True, False))
        archives.append(json.dumps({"archive": own + chance.sample(parts, min(len(parts), 6))}).encode())
    return archives


TARGETS = {
    "codecs": Target(codecs, _framed),
    "archives": Target(archives, _archived),
    "capture": Target(capture, lambda: _excerpts("capture/golden.jsonl.gz", head=1) + _excerpts("beam/*/*.gz", head=1)),
    "text_log": Target(text_log, _text_logs),
    "layout": Target(layout, _layouts),
    "jfr": Target(jfr, _chunks),
    "text_profile": Target(text_profile, _text_profiles),
    "perf": Target(perf, lambda: [perf_data.schedule(random.Random(seed), 4, threads=2)[0] for seed in range(2)]),
    "activity_log": Target(activity_log, _activities),
    "jhist": Target(jhist, partial(_recorded, "hadoop/recordings/*/history/*.jhist.gz")),
    "spark_events": Target(spark_events, partial(_excerpts, "diagnose/recordings/[frs][aet][itr]*.zstd", size=8)),
    "flink_archive": Target(flink_archive, _flink_archives),
}
