"""The public surface may grow, but nothing in it may change or go. `make surface` records what has been added."""

import dataclasses
import inspect
import json
import re
from importlib import import_module
from importlib.metadata import distribution
from pathlib import Path

import click
import pydantic
import pytest

import obsdk
import obsdk_profile
import table_docs
from obsdk import _hookspecs
from obsdk._capture.format import Line
from obsdk._cli.main import build_cli
from obsdk._plugins import Plugins
from obsdk_diagnose._diff import Comparison
from obsdk_diagnose._what_if import Prediction
from obsdk_fleet._summary import Fleet
from obsdk_fleet._tables import TABLES as FLEET_TABLES

TESTS = Path(__file__).parents[1]
SNAPSHOT = TESTS / "core" / "surface.txt"
# Between them, these show the attributes of each framework, and of failures, gaps, streams and captures.
RECORDINGS = (
    "../obsdk/demo/orders.zstd",
    *(f"diagnose/recordings/{name}.zstd" for name in ("failure", "lost-executor", "stream")),
    "capture/golden.jsonl.gz",
    "flink/recorded/restart.json.gz",
    "beam/recorded/python.jsonl.gz",
    "hadoop/recordings/attempts",
    "kafka/recordings/planted-4/capture",
    "storm/recordings/local/capture",
)
# Their constructors take private things, and are no part of the surface.
MADE_BY_OBSDK = ("Application", "Loader", "Source", "Trace")


def parameters(name, function):
    yield name
    for position, parameter in enumerate(inspect.signature(function).parameters.values()):
        if parameter.name not in ("self", "cls") and not parameter.name.startswith("_"):
            place = f"{position}: " if parameter.kind is parameter.POSITIONAL_OR_KEYWORD else ""
            yield f"{name}({place}{parameter.name}{'' if parameter.default is parameter.empty else '='})"


def members(name, value):
    if not inspect.isclass(value):
        yield from parameters(name, value) if inspect.isfunction(value) else [name]
        return
    yield name
    fields = [field.name for field in dataclasses.fields(value)] if dataclasses.is_dataclass(value) else []
    fields += list(value.model_fields) if issubclass(value, pydantic.BaseModel) else []
    if inspect.isfunction(start := vars(value).get("__init__")):
        if value.__name__ not in MADE_BY_OBSDK:
            yield from parameters(name, start)
        if not dataclasses.is_dataclass(value):
            fields += re.findall(r"self\.(\w+)(?=(?:, self\.\w+)*(?::[^=\n]+)? = )", inspect.getsource(start))
    for member in {*fields, *vars(value)} - {"model_config"}:
        if not member.startswith("_"):
            yield from members(
                f"{name}.{member}", getattr(vars(value).get(member), "__func__", vars(value).get(member))
            )


def python_names():
    packages = ["obsdk", *(entry.value for entry in distribution("obsdk").entry_points.select(group="obsdk"))]
    for package in map(import_module, packages):
        for name in getattr(package, "__all__", ()):
            yield from members(f"{package.__name__}.{name}", getattr(package, name))
    for name, hook in vars(_hookspecs).items():
        if name.startswith("obsdk_"):
            yield from parameters(f"hook {name}", hook)


def json_fields():
    """Those of `export`, `doctor` and `watch` are the fields of `ExportResult`, `Check` and `Window`."""
    for prefix, top in {"": obsdk.Report, "what-if ": Prediction, "diff ": Comparison, "fleet ": Fleet}.items():
        schema = top.model_json_schema(mode="serialization")
        for name, model in {top.__name__: schema, **schema.get("$defs", {})}.items():
            yield from (f"json {prefix}{name}.{field}" for field in model["properties"])
    yield from (f"json watch {field.name}" for field in dataclasses.fields(obsdk.Window) if field.repr)
    profile = obsdk_profile.profile(obsdk.load(TESTS / "profile" / "data" / "async-collapsed.txt"))
    for key, value in json.loads(profile.render("json")).items():
        inner = value[0] if isinstance(value, list) and value and isinstance(value[0], dict) else ()
        yield from (f"json profile {name}" for name in (key, *(f"{key}.{field}" for field in inner)))


def declarations():
    yield from python_names()
    yield from json_fields()
    yield from (f"capture {field}" for field in Line.__struct_fields__)
    for name, command in build_cli(Plugins()).commands.items():
        for parameter in command.get_params(click.Context(command)):
            yield from (f"command {name} {flag}" for flag in parameter.opts)
            yield from (f"command {name} {parameter.opts[-1]}={c}" for c in getattr(parameter.type, "choices", ()))
    queried = [table for tables in table_docs.declared().values() for table in tables]
    for prefix, tables in (("table", queried), ("parquet", FLEET_TABLES)):
        yield from (f"{prefix} {table.name}.{c.name} {c.type}" for table in tables for c in table.columns)


def span_attributes():
    from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

    exporter = InMemorySpanExporter()
    for recording in RECORDINGS:
        obsdk.load(TESTS / recording).export(exporter=exporter)
    return {
        f"attribute {name}"
        for span in exporter.get_finished_spans()
        for part in (span, span.resource, *span.events, *span.links)
        for name in part.attributes
        if not name.startswith(("spark.conf.", "obsdk.measure."))
    }


@pytest.mark.parametrize("part", [declarations, pytest.param(span_attributes, marks=pytest.mark.live)])
def test_nothing_public_has_changed_or_gone_and_additions_are_recorded(part):
    lines = SNAPSHOT.read_text().splitlines()
    recorded = {line for line in lines if line.startswith("attribute ") == (part is span_attributes)}
    current = set(part())
    assert sorted(recorded - current) == []
    assert sorted(current - recorded) == []


if __name__ == "__main__":
    known = SNAPSHOT.read_text().splitlines()
    SNAPSHOT.write_text("".join(f"{line}\n" for line in sorted({*known, *declarations(), *span_attributes()})))
