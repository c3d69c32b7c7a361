"""Tell a PySpark driver's JVM which line of the user's code is calling it. Python imports this from the capture jar.

The hooks return before the call that they see begins, so they appear in none of its tracebacks.
"""

from __future__ import annotations

import os
import sys
from _thread import _local
from contextlib import suppress
from importlib import import_module, machinery, util
from itertools import dropwhile

TYPE_CHECKING = False  # Every Python under the capture starts here, and `typing` is slow to import.
if TYPE_CHECKING:
    from typing import Any

_LIBRARIES = {"pyspark", "py4j", "delta", __name__, *getattr(sys, "stdlib_module_names", ())}
# Most calls come from these, which make expressions and never an operator.
_EXPRESSIONS = ("pyspark.sql.functions", "pyspark.sql.column", "pyspark.sql.classic.column", "pyspark.errors.utils")
_state = _local()


def _calling_line() -> str | None:
    """Empty if no code of the user's is calling, and None if the call only makes an expression."""
    frame: Any = sys._getframe(1)
    while frame:
        module = frame.f_globals.get("__name__") or ""
        if module.startswith(_EXPRESSIONS):
            return None
        if module.partition(".")[0] not in _LIBRARIES:
            return f"{frame.f_code.co_filename}:{frame.f_lineno}"
        frame = frame.f_back
    return ""


def _tell_line() -> None:
    pyspark = sys.modules["pyspark"]
    context, line = pyspark.SparkContext._active_spark_context, _calling_line()
    if line is None or not (context and context._jsc) or getattr(_state, "told", None) == (id(context._jsc), line):
        return
    _state.told = id(context._jsc), line
    # Otherwise a Python thread has no JVM thread of its own, and could be given another's line.
    if type(context._gateway).__name__ == "ClientServer" and pyspark.__version__.startswith(("3.5.", "4.")):
        pyspark.RDD.__setattr__ = _set_on_rdd
        context._jsc.setLocalProperty("obsdk.line", line)  # This shifts Py4J's object numbers in error messages.


def _set_on_rdd(rdd: Any, name: str, value: Any) -> None:
    """PySpark joins a chain of maps into one RDD, which it makes only when it must. Its line is the first map's."""
    object.__setattr__(rdd, name, value)
    if name not in ("_jrdd", "_jrdd_val"):
        return
    with suppress(Exception):
        own = vars(rdd)
        if "_obsdk_line" not in own:
            before = vars(own["prev"]) if "prev" in own else {}
            is_joined = "_prev_jrdd" in before and before["_prev_jrdd"] is own["_prev_jrdd"]
            own["_obsdk_line"] = before["_obsdk_line"] if is_joined else _calling_line()
        if value is not None and own["_obsdk_line"]:
            jvm = sys.modules["pyspark"].SparkContext._jvm
            if getattr(_state, "jvm", None) is not jvm:
                _state.record, _state.jvm = getattr(jvm, "obsdk.spark.lines.Lines").recordRdd, jvm
            _state.record(value, own["_obsdk_line"])


def _telling_first(method: Any) -> property:
    def look_up(member: object) -> object:
        with suppress(Exception):
            _tell_line()
        return method.__get__(member)

    return property(look_up)


class _WhenPySparkLoads:
    """A finder that finds nothing."""

    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> None:
        if name != "pyspark.java_gateway":
            return
        with suppress(Exception):
            member = import_module("py4j.java_gateway").JavaMember
            member._build_args = _telling_first(member._build_args)


def _run_the_one_that_this_hides() -> None:
    """Only later entries count, since an earlier one may be what runs this one."""
    own = os.path.dirname(os.path.abspath(__file__))
    onwards = dropwhile(lambda entry: entry != own, map(os.path.abspath, sys.path))
    later = [entry for entry in onwards if entry != own]
    if (spec := machinery.PathFinder.find_spec(__name__, later)) and spec.loader:
        sys.modules[__name__] = util.module_from_spec(spec)
        exec(spec.loader.get_code(__name__), vars(sys.modules[__name__]))  # type: ignore[attr-defined]


sys.meta_path.insert(0, _WhenPySparkLoads)
_run_the_one_that_this_hides()
