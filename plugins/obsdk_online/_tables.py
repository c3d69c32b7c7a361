"""Updates from a loaded application's tables, for the report and for sources that no adapter can follow."""

import time
from collections.abc import Iterator

import msgspec

import obsdk
from obsdk_online._rows import END_OF_TIME
from obsdk_online._schedule import Schedule

_UNSETTLED_NS = 2 * 10**9
_RELOAD_S = 2.0
_RELOADED = ("reloaded", 1, "no adapter follows this source, so it is read whole each time, and memory grows with it")


def whole(app: obsdk.Application) -> obsdk.Update:
    """All that the tables say about the application's workers, as activities."""
    return Schedule().convert(obsdk.as_update(app), last=True)


def follow(location: str, once: bool, plugins: list[object]) -> Iterator[obsdk.Update]:
    """Load the source, and unless it is finished load it again and again, each time giving only what is new."""
    given: dict[object, int] = {}
    """For each run, the time up to which it has been given."""
    while True:
        began = time.monotonic()
        with obsdk.load(location, plugins=plugins) as trace:
            runs = {(app.id, app.attempt, app.run): app for app in trace.applications}
            updates = {run: whole(app) for run, app in runs.items() if given.get(run) != END_OF_TIME}
            if once and not any(update.activities or update.stream for update in updates.values()):
                raise obsdk.InputError(
                    f"{obsdk.redact(location)}: has no tasks, activities or busy times; try `obsdk analyze`"
                )
            for run, update in updates.items():
                app, since = runs[run], given.get(run, -END_OF_TIME)
                update.gaps = () if run in given else [*update.gaps, *_first_gaps(app, once)]
                until = END_OF_TIME if once or app.ended else (app.end_ns or 0) - _UNSETTLED_NS
                yield _between(update, since, until, app.ended)
                given[run] = max(since, until)
            if once or all(app.ended for app in trace.applications):
                return
        # Leave most of the machine to the job, however long a load takes.
        due = time.monotonic() + max(_RELOAD_S, 4 * (time.monotonic() - began))
        while time.monotonic() < due:
            yield obsdk.Update(application="", caught_up=True)


def _first_gaps(app: obsdk.Application, once: bool) -> list[tuple[str, int, str]]:
    if once:
        return [(gap.code, gap.count, gap.message) for gap in app.gaps]
    return [] if app.ended else [_RELOADED]


def _between(update: obsdk.Update, since: int, until: int, ended: bool) -> obsdk.Update:
    activities = [
        msgspec.structs.replace(a, start_ns=max(a.start_ns, since), end_ns=min(a.end_ns, until))
        if a.to_worker is None and (a.start_ns < since or a.end_ns > until)
        else a
        for a in update.activities
        if a.start_ns < until and (a.end_ns > since if a.to_worker is None else a.start_ns >= since)
    ]
    episodes = [episode for episode in update.episodes if since < episode.end_ns <= until]
    complete = until if until < END_OF_TIME else None
    stream = {
        table: [row for row in rows if "end_ns" not in row or since < row["end_ns"] <= until]
        for table, rows in update.stream.items()
    }
    return msgspec.structs.replace(
        update, activities=activities, stream=stream, episodes=episodes, complete_ns=complete, ended=ended
    )
