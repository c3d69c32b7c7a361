"""`watch`: from a source to an iterator of windows."""

import os
import re
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import obsdk
from obsdk_online._cuts import Grid, WindowSpec, cuts_for, nanoseconds
from obsdk_online._feed import open_updates, paced
from obsdk_online._progress import END_OF_INPUT, Events, deliver
from obsdk_online._state import State, load_state
from obsdk_online._streams import News, Settings, Streams

if TYPE_CHECKING:
    from obsdk_online._otlp import WindowExporter

TOPIC = re.compile(r"kafka://[^/?]*/[^?]")
"""Without a topic, the address is that of a cluster whose groups are watched."""


def watch(
    source: str | os.PathLike[str] | Iterable[obsdk.Update],
    window: WindowSpec = "10s",
    *,
    slide: str | int | None = None,
    once: bool = False,
    lateness: str | int = "250ms",
    patience: str | int = "5s",
    state: str | os.PathLike[str] | None = None,
    export: "WindowExporter | None" = None,
    plugins: Iterable[object] = (),
    on_loss: Callable[[obsdk.Window.Loss], object] | None = None,
) -> Generator[obsdk.Window, None, None]:
    """Follow a source, and give each window as it completes. With `once`, stop at the end of what is there.

    `window` is a duration (an integer is nanoseconds), `micro-batch`, `checkpoint`, or (start_ns, end_ns) pairs in
    order of their start. Progress is saved to `state`, or to Kafka, once the caller has asked for the next window and
    `export` has delivered this one. `on_loss` gets the losses that no window is left to report.
    Raises `obsdk.InputError` for a source or an option that cannot be used.
    """
    plugins = list(plugins)
    if not isinstance(window, str | int | Iterator):
        window = list(window)
    elif isinstance(window, Iterator):
        window = _OneUse(window)
    settings = Settings(
        window,
        slide,
        nanoseconds(lateness, "lateness", least=0),
        nanoseconds(patience, "patience") / 1e9,
        obsdk.Pattern.installed(plugins),
    )
    cut = _describe(window, slide)
    if isinstance(source, str) and TOPIC.match(source):
        from obsdk_online._kafka import consume

        if state is not None:
            raise obsdk.InputError("a Kafka source keeps its progress in its consumer group: leave out the state file")
        events = consume(source, settings, once=once)
    else:
        events = _follow(source, settings, once, None if state is None else Path(state), cut, plugins, export)
    return deliver(events, export, on_loss)


class _OneUse:
    """An iterator of windows, which may be endless and so cannot be kept for a second application."""

    def __init__(self, windows: Iterator[tuple[int, int]]) -> None:
        self._windows: Iterator[tuple[int, int]] | None = windows

    def __iter__(self) -> Iterator[tuple[int, int]]:
        windows, self._windows = self._windows, None
        if windows is None:
            raise obsdk.InputError("the source has several applications: give the windows as a list, not an iterator")
        return windows


def _describe(window: WindowSpec, slide: str | int | None) -> str:
    """Check the windows, and name them for a state file."""
    cuts = cuts_for(window if isinstance(window, str | int) else (), slide)
    if isinstance(cuts, Grid):
        return f"{cuts.length} ns every {cuts.slide} ns"
    return window if isinstance(window, str) else "custom"


def _follow(
    source: str | os.PathLike[str] | Iterable[obsdk.Update],
    settings: Settings,
    once: bool,
    path: Path | None,
    cut: str,
    plugins: list[object],
    export: "WindowExporter | None",
) -> Events:
    state = load_state(path, cut)
    if export:
        export._rewind(state.written)
    streams = Streams(settings, state.position, state.done)
    opened = (
        open_updates(source, once=once, resume=state.position, plugins=plugins)
        if isinstance(source, str | os.PathLike)
        else nullcontext(paced(source, once))
    )
    position = state.position

    def progress() -> State:
        return State(1, cut, streams.position, dict(streams.done), export._written() if export else {})

    def save(new: State, path: Path) -> None:
        nonlocal state
        if new != state:
            new.save(path)
            state = new

    def each_saved(news: News) -> Events:
        for item in news:
            yield item
            if path and isinstance(item, obsdk.Window):
                yield partial(save, progress(), path)

    if path:  # At once, so that a bad place is known before any work.
        state = progress()
        state.save(path)
    with opened as updates:
        for update, now in _timed(updates, still=once):
            position = update.position or position
            yield from each_saved(streams.take(update, position, now))
            if update.caught_up:
                yield from each_saved(streams.tick(now))
            if path:
                yield partial(save, progress(), path)
    yield END_OF_INPUT
    yield from streams.rest(0)


def _timed(items: Iterator[obsdk.Update], *, still: bool) -> Iterator[tuple[obsdk.Update, float]]:
    """Each item, with the seconds spent waiting for items so far: a slow consumer makes no worker look silent."""
    waited, asked = 0.0, time.monotonic()
    for item in items:
        waited += 0 if still else time.monotonic() - asked
        yield item, waited
        asked = time.monotonic()
