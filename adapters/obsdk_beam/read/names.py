"""The user's own names for transforms, out of those that SDKs and runners make."""

import re
from collections.abc import Iterable

import obsdk

_FUSED = re.compile(r"\[\d+\]\{(.*)\}", re.DOTALL)
_WRAPPER = re.compile(r"/ParMultiDo\([^/]*\)(\.\w+)?$")
_DATA_SET_OPERATOR = re.compile(r"^(?:CHAIN )?\w+ \((?:\w+ )?at (.*)\)$", re.DOTALL)
_RUNNERS_LABEL = re.compile(r"^(Source|Sink|ExplodeWindows|GroupCombine|Combine|Grouping|Combining): ")


def transform(name: str) -> str:
    """`Slow` for Java's `Slow/ParMultiDo(Slow)`. A composite's path stays, since its parts take different times."""
    return _WRAPPER.sub("", name).removesuffix("/Map") or name


def stage(transforms: Iterable[str]) -> str:
    """The outermost transforms, in order: those that the user applied to the pipeline."""
    return " -> ".join(dict.fromkeys(_split(name, "/")[0] for name in transforms))


def of_host(name: str) -> str | None:
    """What to call a Flink vertex or Spark stage whose name holds Beam's, or None if it holds none."""
    found = []
    for part in _split(name.replace(" -> ", "\n"), "\n"):
        if fused := _FUSED.search(part):
            found += _split(fused[1], ",")
        elif part.startswith("(") and part.endswith(")") and " " in part:  # Flink's notation for branches.
            found += filter(None, (of_host(branch.replace("\n", " -> ")) for branch in _split(part[1:-1], ",")))
        elif "/" in part:
            found.append(_RUNNERS_LABEL.sub("", _DATA_SET_OPERATOR.sub(r"\1", part)))
    return stage(found) if found else None


def of_rdds(names: str) -> str | None:
    """What to call a Spark stage from its list of RDDs, where Beam's bear their transform's path."""
    return of_host(" -> ".join(_split(names, ",")))


def rename_host_stages(app: obsdk.Application) -> None:
    """Stages that were sampled are named by what ran in them, and others by what their names hold."""
    sampled: dict[str, list[str]] = {}
    for parent, name in app.sql(
        """select parent_id, key from span where kind = 'operator' and id like 'transform:%'
           order by (attributes->>'obsdk.beam.order')::int"""
    ):
        sampled.setdefault(parent, []).append(name)
    operators = {id for (id,) in app.rows("stream_operator", "id")}
    for id, old, rdds in app.sql("select id, name, attributes->>'spark.stage.rdds' from span where kind = 'stage'"):
        new = of_host(old or "") if app.framework == "flink" or _FUSED.search(old or "") else None
        if new := new or of_rdds(rdds or "") or stage(sampled.get(id, ())):
            app.add("span", id=id, name=new, attributes={"obsdk.beam.host_name": old})
            if id in operators:
                app.add("stream_operator", id=id, name=new)
    app.sql(
        """update span t set name = s.name || t.name[length(host_name) + 1:]
           from (select id, name, attributes->>'obsdk.beam.host_name' as host_name from span where kind = 'stage') s
           where t.kind = 'task' and t.parent_id = s.id and starts_with(t.name, host_name)"""
    )


def _split(text: str, separator: str) -> list[str]:
    """Split outside brackets: `Map(<lambda at a/b.py:1>)` is one name."""
    parts, depth = [""], 0
    for character in text:
        if character == separator and depth == 0:
            parts.append("")
            continue
        depth = max(depth + (character in "({[") - (character in ")}]"), 0)
        parts[-1] += character
    return [part.strip() for part in parts]
