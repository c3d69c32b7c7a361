"""Carry updates through a Kafka topic, keyed by application, to watchers that share it as a consumer group.

A message's value is lines of an activity log, so any producer can write one. What else an update says is a header.
"""

import hashlib
import logging
import os
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any
from urllib.parse import parse_qsl, urlsplit

import msgspec

import obsdk
from obsdk_online._activity_log import parse
from obsdk_online._feed import POLL_S, open_updates
from obsdk_online._loads import Shape, is_well_typed
from obsdk_online._progress import END_OF_INPUT, Events
from obsdk_online._rows import END_OF_TIME
from obsdk_online._streams import News, Settings, Streams

try:
    import confluent_kafka as kafka
except ImportError:
    raise obsdk.MissingExtraError("a kafka:// address", "kafka") from None

_HEADER = "obsdk"
_MESSAGE_BYTES, _MESSAGE_ROWS = 500_000, 200
_TIMEOUT_S = 30
_ABANDONED_S = 600
_MOST_MARKS = 120
"""Applications whose progress fits the 4,096 bytes that a broker keeps beside an offset."""


@dataclass(frozen=True)
class _Address:
    name: str
    topic: str
    config: dict[str, Any]


def _address(url: str) -> _Address:
    parts = urlsplit(url)
    name = f"kafka://{parts.netloc.rpartition('@')[2]}{parts.path}"
    if parts.scheme != "kafka" or not parts.netloc or "@" in parts.netloc or not parts.path.strip("/"):
        raise obsdk.InputError(f"{name}: give kafka://HOST:PORT[,HOST:PORT]/TOPIC[?SETTING=VALUE&...]")
    # A logger outside the hierarchy, with nowhere to write: the client would otherwise print to standard error.
    silent = logging.Logger("obsdk.kafka", logging.CRITICAL + 1)
    config = {"bootstrap.servers": parts.netloc, "logger": silent, **dict(parse_qsl(parts.query))}
    return _Address(name, parts.path.strip("/"), config)


def _connect(client: Any, address: _Address, defaults: dict[str, Any], fixed: dict[str, Any]) -> Any:
    try:
        connection = client({**defaults, **address.config, **fixed})
    except (kafka.KafkaException, TypeError, ValueError) as error:
        raise obsdk.InputError(obsdk.redact(f"{address.name}: {error}; mend the settings after the ?")) from None
    try:
        connection.list_topics(timeout=int(address.config.get("socket.timeout.ms", _TIMEOUT_S * 1000)) / 1000)
    except kafka.KafkaException as error:
        if client is kafka.Consumer:
            connection.close()
        raise obsdk.InputError(f"{address.name}: {error.args[0].str()}; check the address and the broker") from None
    return connection


def publish(source: str | os.PathLike[str], topic: str, *, once: bool = False, plugins: Iterable[object] = ()) -> int:
    """Follow a source as `watch` does, and publish its records to `kafka://HOST:PORT/TOPIC`. Gives their number.

    It waits for a slow broker. Raises `obsdk.Error` if the broker refuses a message, or stays away for 5 minutes.
    """
    address = _address(topic)
    failures: list[Any] = []
    fixed = {"enable.idempotence": True, "on_delivery": lambda error, _: failures.append(error) if error else None}
    defaults = {"compression.type": "zstd", "partitioner": "murmur2_random", "queue.buffering.max.kbytes": 65536}
    count = 0
    with open_updates(source, once=once, resume=None, plugins=plugins) as updates:
        producer = _connect(kafka.Producer, address, defaults, fixed)
        last_promise = None
        shapes: defaultdict[str, Shape] = defaultdict(Shape)
        for update in updates:
            if update.stream:  # A watcher can start at any offset, and readings mean nothing without their graph.
                shapes[update.application].add(update.stream)
                shape = shapes[update.application].tables()
                update.stream = shape | {table: rows for table, rows in update.stream.items() if table not in shape}
            promise = (update.application, update.complete_ns)
            news = update.activities or update.stream or update.episodes or update.gaps or update.ended
            if update.application and (news or (update.complete_ns is not None and promise != last_promise)):
                for value, header in _messages(update):
                    _produce(producer, address.topic, update.application, value, header)
                count += len(update.activities) or len(update.stream.get("stream_reading", ()))
                last_promise = promise
            if update.ended:
                shapes.pop(update.application, None)
            producer.poll(0)
            if failures:
                break
        producer.flush()
    if failures:
        raise obsdk.Error(f"{address.name}: {len(failures):,} messages were not delivered: {failures[0].str()}")
    return count


def _produce(producer: Any, topic: str, key: str, value: bytes, header: bytes) -> None:
    while True:
        try:
            producer.produce(topic, value, key, headers={_HEADER: header})
            return
        except BufferError:
            producer.poll(1)


def _messages(update: obsdk.Update) -> Iterator[tuple[bytes, bytes]]:
    """The update as values and headers. Only the last makes its promises."""
    rest = msgspec.structs.replace(update, activities=(), stream={}, position=None, caught_up=False)
    # Until the last part is in, no window may close on the strength of the earlier ones.
    holding = obsdk.Update(application=update.application, complete_ns=-END_OF_TIME)
    for table, rows in update.stream.items():
        for first in range(0, len(rows), _MESSAGE_ROWS):
            part = {table: rows[first : first + _MESSAGE_ROWS]}
            yield b"", msgspec.json.encode(msgspec.structs.replace(holding, stream=part))
    lines = msgspec.json.Encoder().encode_lines(update.activities)
    while len(lines) > _MESSAGE_BYTES:
        cut = lines.index(b"\n", _MESSAGE_BYTES - 1) + 1
        yield lines[:cut], msgspec.json.encode(holding)
        lines = lines[cut:]
    yield lines, msgspec.json.encode(rest)


def _update(message: Any, name: str) -> obsdk.Update:
    place = f"{name}, partition {message.partition()}, offset {message.offset()}"
    activities, gaps = parse(message.value() or b"", place, 1)
    try:
        update = msgspec.json.decode(dict(message.headers() or ())[_HEADER], type=obsdk.Update)
        if not is_well_typed(update.stream):
            raise TypeError("a stream's row has a value of the wrong type")
    except KeyError:
        update = obsdk.Update(application="")
    except (msgspec.DecodeError, UnicodeDecodeError, TypeError) as error:
        update = obsdk.Update(application="", gaps=[("bad_line", 1, f"{place}: its header is left out ({error})")])
    application = (message.key() or b"unnamed").decode(errors="replace")
    return msgspec.structs.replace(update, application=application, activities=activities, gaps=[*update.gaps, *gaps])


class _Partition:
    """A partition's applications. The offset's metadata says up to when each one's windows were exported."""

    def __init__(self, settings: Settings, number: int, offset: int, metadata: str | None) -> None:
        self.number = number
        self.streams = Streams(settings, offset, {})
        self.at_end = self.revoked = False
        self.committed = (offset, metadata)
        self._last_offsets: dict[str, int] = {}
        try:
            self._inherited = msgspec.json.decode(metadata or "{}", type=dict[str, int])
        except msgspec.DecodeError:
            self._inherited = {}

    def take(self, update: obsdk.Update, offset: int, now: float) -> News:
        if (done := self._inherited.pop(_short(update.application), None)) is not None:
            self.streams.done[update.application] = done
        if not self._last_offsets:
            self.streams.start_at(offset)
        self._last_offsets[update.application], self.at_end = offset, False
        return self.streams.take(update, offset + 1, now)

    def progress(self) -> tuple[int, str]:
        offset, running = self.streams.position, set(self.streams.applications)
        for name in [name for name, last in self._last_offsets.items() if last < offset and name not in running]:
            if len(self._last_offsets) > _MOST_MARKS // 2:
                del self._last_offsets[name]
                self.streams.done.pop(name, None)
        marks = [*self._inherited.items(), *((_short(name), done) for name, done in self.streams.done.items())]
        return offset, msgspec.json.encode(dict(marks[-_MOST_MARKS:])).decode()


def _short(application: str) -> str:
    return hashlib.sha256(application.encode()).hexdigest()[:10]


class _Member:
    """One watcher in the consumer group."""

    def __init__(self, address: _Address, settings: Settings) -> None:
        self.partitions: dict[int, _Partition] = {}
        self.assigned = False
        self._address, self._settings = address, settings
        defaults = {
            "group.id": "obsdk-watch",
            "auto.offset.reset": "earliest",
            "session.timeout.ms": 10_000,
            "partition.assignment.strategy": "cooperative-sticky",
            "topic.metadata.refresh.interval.ms": 5000,
            "queued.max.messages.kbytes": 16384,
        }
        fixed = {"enable.auto.commit": False, "enable.partition.eof": True}
        self.consumer = _connect(kafka.Consumer, address, defaults, fixed)
        self.consumer.subscribe([address.topic], on_assign=self._assign, on_revoke=self._revoke, on_lost=self._revoke)

    def commit(self, progress: dict[_Partition, tuple[int, str]]) -> None:
        """Each partition's offset and metadata."""
        new = {part: mark for part, mark in progress.items() if not part.revoked and part.committed != mark}
        offsets = [kafka.TopicPartition(self._address.topic, part.number, *mark) for part, mark in new.items()]
        if offsets := [each for each in offsets if each.offset >= 0]:
            try:
                self.consumer.commit(offsets=offsets, asynchronous=False)
            except kafka.KafkaException:
                return  # In a rebalance or an outage. The next commit covers it, or its windows are repeated.
            for partition, mark in new.items():
                partition.committed = mark

    def _assign(self, consumer: Any, partitions: list[Any]) -> None:
        while partitions:
            try:
                partitions = consumer.committed(partitions, timeout=_TIMEOUT_S)
                break
            except kafka.KafkaException:
                time.sleep(1)
        for each in partitions:
            self.partitions[each.partition] = _Partition(self._settings, each.partition, each.offset, each.metadata)
        self.assigned = True

    def _revoke(self, consumer: Any, partitions: list[Any]) -> None:
        for each in partitions:
            if partition := self.partitions.pop(each.partition, None):
                partition.revoked = True


def consume(url: str, settings: Settings, *, once: bool) -> Events:
    """Windows, each followed in time by the commit that may be made once it is exported."""
    address = _address(url)
    member = _Member(address, settings)
    now = 0.0
    try:
        while not (once and member.assigned and all(partition.at_end for partition in member.partitions.values())):
            asked = time.monotonic()
            message = member.consumer.poll(POLL_S)
            now += 0 if once else time.monotonic() - asked
            if message is not None:
                yield from _receive(message, member, address, now, once)
            for partition in member.partitions.values():
                if partition.at_end:
                    yield from partition.streams.tick(now, _ABANDONED_S)
            yield partial(member.commit, {partition: partition.progress() for partition in member.partitions.values()})
        yield END_OF_INPUT
        for partition in member.partitions.values():
            yield from partition.streams.rest(now)
    finally:
        member.consumer.close()


def _receive(message: Any, member: _Member, address: _Address, now: float, once: bool) -> Events:
    error, partition = message.error(), member.partitions.get(message.partition())
    if not error:
        if partition:
            yield from partition.take(_update(message, address.name), message.offset(), now)
    elif error.code() == kafka.KafkaError._PARTITION_EOF:
        if partition:
            partition.at_end = True
    elif error.fatal() or "AUTH" in error.name() or (once and error.code() == kafka.KafkaError.UNKNOWN_TOPIC_OR_PART):
        raise obsdk.InputError(f"{address.name}: {error.str()}; check the topic and the settings")
    else:
        yield obsdk.Window.Loss("kafka", 1, f"{address.name}: {error.str()}; still trying")
