"""The applications that share one source or one Kafka partition, and the place to resume it from."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar, cast

import obsdk
from obsdk_online._cuts import WindowSpec, cuts_for
from obsdk_online._stream import Stream
from obsdk_online._watermark import Watermark

Position = TypeVar("Position")
News = Iterator[obsdk.Window | obsdk.Window.Loss]
"""Windows, and the losses that no window is left to report."""


@dataclass(frozen=True)
class Settings:
    window: WindowSpec
    slide: str | int | None = None
    lateness_ns: int = 0
    patience_s: float = float("inf")
    patterns: Sequence[obsdk.Pattern] = ()


class Streams(Generic[Position]):
    def __init__(self, settings: Settings, position: Position, done: Mapping[str, int]) -> None:
        self.done = dict(done)
        """For each application, the end of the last window that was given out."""
        self._settings = settings
        self._streams: dict[str, Stream] = {}
        self._heard: dict[str, float] = {}
        self._count, self._position = 0, position

    @property
    def applications(self) -> list[str]:
        """Those that have not ended."""
        return list(self._streams)

    @property
    def position(self) -> Position:
        """Reading from here gives every record that a window to come needs."""
        latest = (self._count, self._position)
        needed = [cast(tuple[int, Position], stream.oldest_position(latest)) for stream in self._streams.values()]
        return min(needed, key=lambda numbered: numbered[0], default=latest)[1]

    def start_at(self, position: Position) -> None:
        """Say where the first update was read from."""
        self._position = position

    def take(self, update: obsdk.Update, after: Position, now: float) -> News:
        """Add an update, which reading from `after` no longer gives, and give the windows that it completes."""
        if name := update.application:
            if name not in self._streams:
                settings = self._settings
                watermark = Watermark(settings.lateness_ns, settings.patience_s)
                cuts = cuts_for(settings.window, settings.slide)
                self._streams[name] = Stream(name, cuts, watermark, settings.patterns, self.done.get(name))
            self._streams[name].add(update, now, (self._count, self._position))
            self._heard[name] = now
            yield from self._windows(name, now, ended=update.ended)
        else:
            yield from (obsdk.Window.Loss(code, count, obsdk.redact(text)) for code, count, text in update.gaps)
        self._count, self._position = self._count + 1, after

    def tick(self, now: float, abandoned_s: float = float("inf")) -> News:
        """The windows that only silent workers held back. An application that is silent for `abandoned_s` ends."""
        for name in self.applications:
            yield from self._windows(name, now, ended=now - self._heard[name] > abandoned_s)

    def rest(self, now: float) -> News:
        """The windows that more input could still change. Nothing may be saved after this."""
        for name in self.applications:
            yield from self._windows(name, now, ended=True)

    def _windows(self, name: str, now: float, *, ended: bool) -> News:
        stream = self._streams[name]
        for window in stream.windows(now, ended=ended):
            self.done[name] = max(window.end_ns, self.done.get(name, window.end_ns))
            yield window
        if ended:
            yield from stream.take_losses()
            del self._streams[name], self._heard[name]
