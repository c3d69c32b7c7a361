"""Decode a `.jhist`: a format line, a schema line, then bare Avro events in JSON or binary."""

import mmap
import tempfile
from collections.abc import Iterator
from typing import Annotated, Any, NamedTuple

import msgspec

import obsdk

# Bounds that keep a damaged number out of the tables. Hadoop writes 0 or -1 for a time that never came.
_Millis = Annotated[int, msgspec.Meta(ge=-1, lt=1 << 42)]
_Count = Annotated[int, msgspec.Meta(ge=0, lt=1 << 31)]
_AVRO_PRIMITIVES = frozenset(("string", "int", "long", "boolean"))
COPY_AGAIN = "copy the file again, once its job has ended"


class Counter(msgspec.Struct):
    name: str
    value: Annotated[int, msgspec.Meta(ge=-(1 << 63), le=(1 << 63) - 1)]


class CounterGroup(msgspec.Struct):
    name: str
    counts: list[Counter]


class Counters(msgspec.Struct):
    groups: list[CounterGroup]


class Event(msgspec.Struct, rename="camel"):
    """The fields that are read, of every type of event."""

    type: str
    jobid: str | None = None
    job_name: str | None = None
    user_name: str | None = None
    job_queue_name: str | None = None
    uberized: bool | None = None
    total_maps: _Count | None = None
    total_reduces: _Count | None = None
    diagnostics: str | None = None
    node_manager_host: str | None = None
    container_id: str | None = None
    attempt_id: str | None = None
    tracker_name: str | None = None
    locality: str | None = None
    avataar: str | None = None
    error: str | None = None
    submit_time: _Millis = 0
    launch_time: _Millis = 0
    start_time: _Millis = 0
    map_finish_time: _Millis = 0
    shuffle_finish_time: _Millis = 0
    sort_finish_time: _Millis = 0
    finish_time: _Millis = 0
    counters: Counters | None = None
    total_counters: Counters | None = None


class Loss(NamedTuple):
    code: str
    message: str


def events(source: obsdk.Source, losses: list[Loss]) -> Iterator[Event]:
    """Every event that can be decoded. Raises `InputError` if a binary file's schema is unusable."""
    return _binary_events(source, losses) if source.head.startswith(b"Avro-Binary") else _json_events(source, losses)


def _json_events(source: obsdk.Source, losses: list[Loss]) -> Iterator[Event]:
    for number, line in enumerate(source.lines(), 1):
        if number <= 2 or not line.strip():
            continue
        try:
            record = msgspec.json.decode(line.decode(errors="replace"))
            fields = {name: _unwrapped(value) for name, value in _unwrapped(record["event"]).items()}
            event = msgspec.convert(fields | {"type": record["type"]}, Event)
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
            losses.append(Loss("bad_line", f"line {number} is no history event ({error})"))
        else:
            yield event


def _unwrapped(value: Any) -> Any:
    """Avro's JSON puts a union's value in an object whose one key names its type."""
    if isinstance(value, dict) and len(value) == 1:
        ((name, inner),) = value.items()
        if name in _AVRO_PRIMITIVES or "jobhistory." in name:
            return inner
    return value


def _binary_events(source: obsdk.Source, losses: list[Loss]) -> Iterator[Event]:
    try:
        import fastavro
    except ImportError:
        raise obsdk.MissingExtraError(f"{source.name}: a binary job history", "hadoop") from None

    header = source.head.split(b"\n", 2)
    try:
        schema = fastavro.parse_schema(msgspec.json.decode(header[1]))
    except Exception as error:  # fastavro lets any kind escape on a malformed schema.
        raise obsdk.InputError(f"{source.name}: line 2 is no Avro schema ({error}); {COPY_AGAIN}") from None

    # A mapped file is not held in memory, and a damaged length cannot ask it for more than there is.
    with tempfile.TemporaryFile() as file:
        file.writelines(source.chunks())
        file.flush()
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as stream:
            stream.seek(min(len(header[0]) + len(header[1]) + 2, len(stream)))
            while (at := stream.tell()) < len(stream):
                try:
                    record: Any = fastavro.schemaless_reader(stream, schema, None, handle_unicode_errors="replace")  # type: ignore[arg-type]
                    event = msgspec.convert(record["event"] | {"type": record["type"]}, Event)
                except Exception:  # Binary events have no framing, so nothing after a bad one can be found.
                    message = f"cut or damaged at byte {at:,}; the rest of the file was not read"
                    losses.append(Loss("damaged_history", message))
                    return
                yield event
