"""Which of a source's applications a command is about."""

from collections.abc import Sequence

import obsdk

_LISTED = 10


def called(trace: obsdk.Trace, wanted: str | None) -> list[obsdk.Application]:
    """Those with that id or name, or all."""
    found = [app for app in trace.applications if wanted in (None, app.id, _with_attempt(app), app.name)]
    if not found:
        raise obsdk.InputError(f"no application is called {wanted!r}; the source has {_listed(trace.applications)}")
    return found


def running_first(apps: list[obsdk.Application]) -> list[obsdk.Application]:
    """A cluster lists the jobs that have ended too. They count only where no stream runs."""
    return [app for app in apps if app.streaming and not app.ended] or apps


def only(apps: Sequence[obsdk.Application], purpose: str) -> obsdk.Application:
    if len(apps) > 1:
        raise obsdk.InputError(
            f"{purpose} one application, and the source has {len(apps):,}; choose with --application: {_listed(apps)}"
        )
    return apps[0]


def _with_attempt(app: obsdk.Application) -> str:
    """As `watch` calls it."""
    return "_".join(filter(None, (app.id, app.attempt)))


def _listed(apps: Sequence[obsdk.Application]) -> str:
    return obsdk.listed([_with_attempt(app) + (f" ({app.name})" if app.name else "") for app in apps], _LISTED)
