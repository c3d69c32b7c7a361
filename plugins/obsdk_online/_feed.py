"""Find who can follow a source, and give its updates with tasks turned into activities."""

import os
import shutil
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path

import obsdk
from obsdk_online import _activity_log, _tables
from obsdk_online._schedule import Schedule

POLL_S = 0.1


@contextmanager
def open_updates(
    location: str | os.PathLike[str], *, once: bool, resume: str | None, plugins: Iterable[object]
) -> Iterator[Iterator[obsdk.Update]]:
    """Updates until the source ends. After one that is `caught_up`, the next comes a moment later."""
    plugins = list(plugins)
    with ExitStack() as resources:
        path = Path(location)
        if location == "-" or path.is_fifo():
            pipe = sys.stdin.buffer if location == "-" else resources.enter_context(path.open("rb"))
            if not once:
                yield paced(_activity_log.follow_pipe(pipe.fileno(), "standard input"), once)
                return
            location = Path(resources.enter_context(tempfile.TemporaryDirectory())) / "stdin"
            with location.open("wb") as copy:
                shutil.copyfileobj(pipe, copy)
        loaded = partial(_tables.follow, os.fspath(location), once, plugins)
        updates = obsdk.follow(location, loaded, once=once, position=resume, plugins=plugins)
        yield paced(resources.enter_context(closing(updates)), once)


def paced(updates: Iterable[obsdk.Update], once: bool) -> Iterator[obsdk.Update]:
    schedules: defaultdict[str, Schedule] = defaultdict(Schedule)
    for update in updates:
        yield schedules[update.application].convert(update) if update.application else update
        if update.ended:
            schedules.pop(update.application, None)
        if update.caught_up:
            if once:
                break
            time.sleep(POLL_S)
    for application, schedule in schedules.items():
        yield schedule.convert(obsdk.Update(application=application), last=True)
