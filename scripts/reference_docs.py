"""Write the pages that come from the code: the kinds of finding, their JSON schema, the API and the tables."""

import inspect
import json
import re
from pathlib import Path
from typing import get_type_hints

import griffe
import msgspec

import obsdk
import table_docs
from obsdk._findings.steps import is_evidence

ROOT = Path(__file__).resolve().parents[1]
PACKAGES = ("obsdk", "obsdk_diagnose", "obsdk_online", "obsdk_profile", "obsdk_fleet", "obsdk_tune", "obsdk_airflow")
KINDS_HEADER = """# Kinds of finding

Each entry says what was found, then what to change. The finding itself has settings for your version, and its `basis`
says how it was priced. [analyze.schema.json](analyze.schema.json) has each kind's `details`."""
FRAMEWORKS = ("Spark", "Flink", "Beam", "Kafka", "Storm", "TensorFlow")
API_HEADER = """# API reference

Only these names are public. Begin with `obsdk.load`. `help()` on a name gives its whole description, types and fields.
An argument with `=` is optional."""
API_SECTIONS = {
    "obsdk._findings": "Findings",
    "obsdk._model": "The model",
    "obsdk._ingest.follow": "Watching",
    "obsdk._ingest": "Reading",
    "obsdk._launch": "Capture",
    "obsdk._framework": "Capture",
    "obsdk._output": "Output",
    "obsdk": "General",
}


def kinds_page() -> str:
    """A kind goes under the framework whose package declares it."""
    titles = {f"obsdk_{title.lower()}": title for title in FRAMEWORKS}
    sections: dict[str, list[str]] = {title: [] for title in ("Several frameworks", *FRAMEWORKS)}
    for name, causes in obsdk.registered_kinds().items():
        declared = next(base for base in causes[0].__mro__ if "kind" in vars(base))
        meaning, change = (" ".join(text.split()) for text in inspect.getdoc(declared).split("\n\n")[:2])
        title = titles.get(declared.__module__.partition(".")[0], "Several frameworks")
        sections[title].append(f"- **`{name}`**: {meaning} {_opening(change)}")
    return _page(KINDS_HEADER, sections)


def _opening(text: str, letters: int = 0) -> str:
    """The first sentence, with the next ones until there are so many letters."""
    return re.match(rf".{{{letters}}}.*?\.(?= [A-Z`])|.*", text)[0]


def _page(header: str, sections: dict[str, list[str]]) -> str:
    return "\n\n".join([header, *(f"## {title}\n\n" + "\n".join(lines) for title, lines in sections.items())]) + "\n"


def schema() -> str:
    """That of `analyze --json`, where a finding's `details` are those that its kind declares."""
    document = obsdk.Report.model_json_schema(mode="serialization")
    rules = []
    for name, causes in obsdk.registered_kinds().items():
        for cause in causes:
            hints = get_type_hints(cause)
            evidence = [(field, hints[field]) for field in cause.__struct_fields__ if is_evidence(field)]
            document["$defs"] |= msgspec.json.schema(msgspec.defstruct(_title(cause), evidence))["$defs"]
        any_of = [{"$ref": f"#/$defs/{_title(cause)}"} for cause in causes]
        rules.append(
            {"if": {"properties": {"kind": {"const": name}}}, "then": {"properties": {"details": {"anyOf": any_of}}}}
        )
    document["$defs"]["Finding"]["allOf"] = rules
    definitions = ",\n".join(f"{json.dumps(name)}:{json.dumps(part)}" for name, part in document.pop("$defs").items())
    return f'{json.dumps(document)[:-1]},"$defs":{{\n{definitions}\n}}}}\n'


def _title(cause: type[obsdk.Cause]) -> str:
    return f"{cause.__module__.partition('.')[0]}_{cause.__name__}"


def load(package: str, root: Path = ROOT) -> griffe.Module:
    paths = [root, root / "adapters", root / "plugins"]
    return griffe.load(
        package, search_paths=paths, allow_inspection=False, try_relative_path=False, resolve_aliases=True
    )


def api_page() -> str:
    """The core's names go by the folder that defines them."""
    sections: dict[str, list[str]] = {title: [] for title in ("General", *API_SECTIONS.values())}
    for package in PACKAGES:
        module = load(package)
        for name in __import__(package).__all__:
            thing = module[name]
            if package == "obsdk":
                section = next(title for start, title in API_SECTIONS.items() if thing.canonical_path.startswith(start))
                sections[section].append(_entry(name, thing))
            else:
                sections.setdefault("Other packages", []).append(_entry(f"{package}.{name}", thing))
        if package == "obsdk":
            hooks = [_entry(name, hook) for name, hook in module["_hookspecs"].functions.items()]
    sections["Hooks"] = hooks
    return _page(API_HEADER, sections)


def _entry(name: str, thing: griffe.Object | griffe.Alias) -> str:
    text = _opening(" ".join(thing.docstring.value.partition("\n\n")[0].split()), 30) if thing.docstring else ""
    if thing.is_function:
        name += f"({', '.join(map(_parameter, thing.parameters))})"
    elif thing.is_class or thing.is_module:
        members = (member for member in thing.members.values() if not (member.is_imported or member.is_attribute))
        parts = [f"`{member.name}`" for member in members if not member.name.startswith("_")]
        text += f" It has {', '.join(parts)}." if parts else ""
    return f"- `{name}`" + (f": {text.strip()}" if text else "")


def _parameter(parameter: griffe.Parameter) -> str:
    stars = {griffe.ParameterKind.var_positional: "*", griffe.ParameterKind.var_keyword: "**"}.get(parameter.kind)
    return stars + parameter.name if stars else parameter.name + ("" if parameter.required else "=")


PAGES = {
    "kinds.md": kinds_page,
    "analyze.schema.json": schema,
    "api.md": api_page,
    "tables.md": table_docs.page,
    "columns.csv": table_docs.columns,
}

if __name__ == "__main__":
    for file, write in PAGES.items():
        (ROOT / "docs" / file).write_text(write())
