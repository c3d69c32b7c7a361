"""Fixes that several causes share, and ways to put fixes together."""

import math
from collections.abc import Mapping

from obsdk import Application, Fix
from obsdk_spark._settings import MIB, Settings, format_size
from obsdk_spark.advice.context import Run


def in_code(text: str) -> Fix:
    return Fix(text, changes_code=True)


def worded(template: str, *parts: Fix) -> Fix:
    """One fix that takes all of these changes, with their texts in the template's `{}`."""
    settings = {name: value for part in parts for name, value in part.settings.items()}
    text = template.format(*(part.text for part in parts))
    return Fix(text, settings, changes_code=any(part.changes_code for part in parts))


def assigned(before: str, settings: Mapping[str, str], after: str = "") -> Fix:
    return Fix(before + " and ".join(f"{name}={value}" for name, value in settings.items()) + after, settings)


def change(settings: Settings, verb: str, name: str, default: str | None, value: object) -> Fix:
    """A log with no settings does not show the present value, so it gives no new one that is surely a step on."""
    if not settings.values:
        return Fix(f"{verb} {name}")
    return Fix(f"{verb} {settings.now(name, default)} to {value}", {name: str(value)})


def scaled(settings: Settings, name: str, default: str, factor: float = 2, unit: str = "b") -> Fix:
    size = format_size(settings.size(name, default, unit) * factor)
    return change(settings, "raise" if factor > 1 else "lower", name, default, size)


def more_heap(settings: Settings) -> Fix:
    if settings.manager == "databricks":  # Its heap already fills the node.
        return Fix("choose nodes with more memory for each core")
    return scaled(settings, settings.heap, "1g", unit="m")


def resized(app: Application, text: str, cores: int) -> Fix:
    """With the settings that give the job so many cores, if there are any."""
    slots = max((process.slots or 1 for process in app.timeline.processes), default=1)
    changes = Run.of(app).settings.for_cores(cores, slots)
    return assigned(f"{text}: set ", changes) if changes else Fix(text)


def overhead(settings: Settings, role: str, factor: float) -> tuple[str, str]:
    """The setting for a container's memory outside the heap, and a multiple of what that is now."""
    name, on_yarn = f"spark.{role}.memoryOverhead", f"spark.yarn.{role}.memoryOverhead"
    share = settings.number(f"{name}Factor", settings.number("spark.kubernetes.memoryOverheadFactor", 0.1))
    least = settings.size(f"spark.{role}.minMemoryOverhead", "384m", "m")
    default = max(int(settings.size(f"spark.{role}.memory", "1g", "m") * share), least) // MIB
    now = settings.size(name if name in settings.values else on_yarn, str(default), "m")
    value = f"{math.ceil(now * factor / MIB)}{'m' if settings.since(2, 0) else ''}"  # Spark 1 takes a bare number.
    return (on_yarn if settings.version and not settings.since(2, 3) else name), value
