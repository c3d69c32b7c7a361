"""Save progress only for windows that the caller has taken and the exporter has delivered."""

import time
from collections.abc import Callable, Generator
from contextlib import closing
from typing import TYPE_CHECKING, Final, Literal

import obsdk

if TYPE_CHECKING:
    from obsdk_online._otlp import WindowExporter

Save = Callable[[], None]
"""Records that all windows before it are dealt with."""
END_OF_INPUT: Final = "end"
"""The last chance to save. Windows after it are those that more input could still change."""
Events = Generator[obsdk.Window | obsdk.Window.Loss | Save | Literal["end"], None, None]

_SAVE_EVERY_S = 0.5


class _Saver:
    def __init__(self, export: "WindowExporter | None") -> None:
        self._export = export
        # While the export lags, the newest save is never due, so the oldest is kept too.
        self._oldest: tuple[int, Save] | None = None
        self._newest: tuple[int, Save] | None = None
        self._saved_at = 0.0

    def offer(self, save: Save, *, at_once: bool) -> None:
        self._newest = (self._export.sent if self._export else 0, save)
        self._oldest = self._oldest or self._newest
        if at_once or time.monotonic() - self._saved_at > _SAVE_EVERY_S:
            self._save()

    def finish(self) -> None:
        if self._export and self._newest:
            self._export.flush()
        self._save()

    def _save(self) -> None:
        settled = self._export.settled if self._export else 0
        if due := next((each for each in (self._newest, self._oldest) if each and each[0] <= settled), None):
            due[1]()
            self._oldest, self._saved_at = None, time.monotonic()


def deliver(
    events: Events, export: "WindowExporter | None", on_loss: Callable[[obsdk.Window.Loss], object] | None
) -> Generator[obsdk.Window, None, None]:
    saver, after_window = _Saver(export), False
    with closing(events):
        for event in events:
            if isinstance(event, obsdk.Window):
                if export:
                    export.send(event)
                yield event
            elif isinstance(event, obsdk.Window.Loss):
                if on_loss:
                    on_loss(event)
            elif isinstance(event, str):
                saver.finish()
            else:
                saver.offer(event, at_once=after_window)
            after_window = isinstance(event, obsdk.Window)
