"""Find extensions and call their hooks. Every load and command has a manager of its own."""

import os
import sys
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from functools import lru_cache, partial
from importlib.metadata import EntryPoint, entry_points
from inspect import isroutine
from types import ModuleType
from typing import Any

import pluggy

from obsdk import _hookspecs
from obsdk._errors import Error, raise_if_fatal
from obsdk._redact import redact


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


class _Manager(pluggy.PluginManager):
    def parse_hookimpl_opts(self, plugin: object, name: str) -> pluggy.HookimplOpts | None:
        """pluggy's close look at every name in every module would add 5 ms to every load."""
        if isinstance(plugin, ModuleType) and name in vars(plugin) and not isroutine(vars(plugin)[name]):
            return None
        return super().parse_hookimpl_opts(plugin, name)


class Plugins:
    """The installed extensions, and any given ones. A broken one costs its own part, and a warning."""

    def __init__(self, extra: Iterable[object] = ()) -> None:
        self.warnings: list[str] = []
        self.faults: list[str] = []
        """The warnings which mean that a plugin's work is missing."""
        self.manager = _Manager("obsdk")
        self.manager.add_hookspecs(_hookspecs)
        for entry in _installed(tuple(map(_state, sys.path))):
            if self.manager.has_plugin(entry.name):
                continue
            try:
                self.manager.register(entry.load(), entry.name)
            except Exception as error:
                raise_if_fatal(error)
                self.manager.unregister(name=entry.name)
                self._fault(f"plugin {entry.name} did not load ({describe(error)}); upgrade or uninstall it")
        for plugin in extra:
            if not self.manager.is_registered(plugin):
                self.manager.register(plugin)
        for hook, caller in vars(self.manager.hook).items():
            for each in caller.get_hookimpls():
                guard = self._wrap if each.wrapper or each.hookwrapper else self._run
                each.function = partial(guard, f"plugin {each.plugin_name} failed in {hook}", each.function)

    def call(self, hook: str, **arguments: object) -> list[Any]:
        """Each implementation's result other than None, in pluggy's order. An `obsdk.Error` passes through."""
        return getattr(self.manager.hook, hook)(**arguments) or []

    def _fault(self, message: str) -> None:
        self.warnings.append(redact(message))
        self.faults.append(redact(message))

    @contextmanager
    def _contained(self, failure: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            raise_if_fatal(error)
            if isinstance(error, Error) or debugging():
                raise
            self._fault(f"{failure} ({describe(error)})")

    def _run(self, failure: str, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        loader = next((each for each in (*args, *kwargs.values()) if hasattr(each, "_whole_or_not_at_all")), None)
        with self._contained(failure), loader._whole_or_not_at_all() if loader else nullcontext():
            result = function(*args, **kwargs)
            return list(result) if isinstance(result, Iterator) and not hasattr(result, "__enter__") else result
        return None

    def _wrap(
        self, failure: str, function: Callable[..., Any], /, *args: Any, **kwargs: Any
    ) -> Generator[None, Any, Any]:
        """Run a wrapper. If it fails, the results that it wraps pass as they are."""
        wrapper, results = None, []
        with self._contained(failure):
            next(started := function(*args, **kwargs))
            wrapper = started
        if wrapper is None:
            return (yield)
        try:
            results = yield
            resume = partial(wrapper.send, results)
        except BaseException as error:
            resume = partial(wrapper.throw, error)
        with self._contained(failure):
            try:
                resume()
            except StopIteration as end:
                return end.value
        return results
