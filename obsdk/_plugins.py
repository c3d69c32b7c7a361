"""Find extensions and call their hooks. Every load and command has a manager of its own."""

import os
import sys
from collections.abc import Iterable, Iterator
from functools import lru_cache
from importlib.metadata import EntryPoint, entry_points
from typing import Any

import pluggy

from obsdk import _hookspecs
from obsdk._errors import Error


def debugging() -> bool:
    """Whether a fault in an extension should raise, instead of costing a warning."""
    return os.environ.get("OBSDK_DEBUG", "") not in ("", "0")


def describe(error: BaseException) -> str:
    """An unexpected exception in one line."""
    return f"{type(error).__name__}: {(str(error).strip().splitlines() or [''])[0][:300]}"


def _state(directory: str) -> tuple[str, int | None]:
    try:
        return directory, os.stat(directory or ".").st_mtime_ns
    except (OSError, ValueError):
        return directory, None


@lru_cache(maxsize=1)
def _installed(_path: tuple[tuple[str, int | None], ...]) -> list[EntryPoint]:
    """Finding them reads every package's metadata, so it is repeated only once `sys.path` or its folders change."""
    return sorted(entry_points(group="obsdk"), key=lambda entry: entry.name, reverse=True)


class Plugins:
    """The installed extensions, and any given ones. A broken one costs a warning."""

    def __init__(self, extra: Iterable[object] = ()) -> None:
        self.warnings: list[str] = []
        self.manager = pluggy.PluginManager("obsdk")
        self.manager.add_hookspecs(_hookspecs)
        for entry in _installed(tuple(map(_state, sys.path))):
            if self.manager.has_plugin(entry.name):
                continue
            try:
                self.manager.register(entry.load(), entry.name)
            except Exception as error:
                self.manager.unregister(name=entry.name)
                self.warnings.append(f"plugin {entry.name} did not load ({describe(error)}); upgrade or uninstall it")
        for plugin in extra:
            if not self.manager.is_registered(plugin):
                self.manager.register(plugin)

    def call(self, hook: str, **arguments: object) -> Iterator[Any]:
        """Each implementation's result other than None, in pluggy's order. An `obsdk.Error` passes through."""
        for implementation in reversed(getattr(self.manager.hook, hook).get_hookimpls()):
            names = (*implementation.argnames, *implementation.kwargnames)
            try:
                result = implementation.function(**{name: arguments[name] for name in names if name in arguments})
                if isinstance(result, Iterator) and not hasattr(result, "__enter__"):
                    result = list(result)
            except Error:
                raise
            except Exception as error:
                if debugging():
                    raise
                self.warnings.append(f"plugin {implementation.plugin_name} failed in {hook} ({describe(error)})")
            else:
                if result is not None:
                    yield result
