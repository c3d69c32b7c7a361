"""Name the hottest methods, and the hottest lines of the user's own code, in findings and exported spans."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import PurePath

import obsdk
from obsdk_profile._frames import stable
from obsdk_profile._selection import Selection, choose_kind
from obsdk_profile.read.py_spy import ROOT

_NAMED = 3
_LEAST_SAMPLES = 5
_LEAST_SHARE = 0.05
_LEAVES = """
    select span_id, stage_span_id, leaf, sum(count) from shown
    join (select id, frames[-1] leaf from stack) on id = stack_id group by all order by leaf"""
_STACKS = """
    select stage_span_id, stack_id, sum(count) from shown where stage_span_id is not null group by all order by all"""
_PYTHON = re.compile(r"(?P<function>.+) \((?P<file>.+)\)")
_JVM = re.compile(r"(?:\w+\.)*(?P<outer>\w+)[\w$]*\.(?P<function>[\w$]+)")


def name_hot_code(app: obsdk.Application) -> list[obsdk.Remark]:
    whole = Selection(app, "", choose_kind(app))
    return [*_hot_frames(app, whole), *_hot_lines(app, whole)] if whole.kind in ("cpu", "wall") else []


def _hot_frames(app: obsdk.Application, whole: Selection) -> Iterator[obsdk.Remark]:
    leaves: dict[str, Counter[str]] = defaultdict(Counter)
    for task, stage, leaf, count in whole.sql(_LEAVES):
        for span_id in filter(None, {task, stage, app.ROOT}):
            leaves[span_id][stable(leaf)] += count
    for span_id, counts in leaves.items():
        total = counts.total()
        shares = [(name, count / total) for name, count in counts.most_common(_NAMED)]
        text = ", ".join(
            f"{name} {share:.0%}" for n, (name, share) in enumerate(shares) if not n or share >= _LEAST_SHARE
        )
        app.add("span", id=span_id, attributes={"obsdk.profile.samples": total, "obsdk.profile.hot_frames": text})
        if span_id == app.ROOT:
            app.notes.append(f"Hottest code, of {total:,} samples: {text}. See `obsdk profile`.")
        elif total >= _LEAST_SAMPLES:
            details = [{"frame": name, "share": share} for name, share in shares]
            yield obsdk.Remark(span_id, f"hottest code: {text}", {"hot_frames": details})


def _hot_lines(app: obsdk.Application, whole: Selection) -> Iterator[obsdk.Remark]:
    # A JVM's frames name no file, so its own classes are known by the files that made its operators.
    files = {PurePath(file).stem: file for (file,) in app.rows("operator", "file") if file and not file.endswith(".py")}
    places = {id: _innermost(frames, lines, files) for id, frames, lines, _ in whole.stacks()}
    stages: dict[str, Counter[tuple[str, str, int] | None]] = defaultdict(Counter)
    for stage, stack, count in whole.sql(_STACKS):
        stages[stage][places[stack]] += count
    for stage, counts in stages.items():
        least = max(_LEAST_SAMPLES, _LEAST_SHARE * counts.total())
        hot = [(*place, n / counts.total()) for place, n in counts.most_common() if place and n >= least][:_NAMED]
        if hot:
            text = ", ".join(f"{function}() {file}:{line} {share:.0%}" for function, file, line, share in hot)
            details = [dict(zip(("function", "file", "line", "share"), each, strict=True)) for each in hot]
            app.add("span", id=stage, attributes={"obsdk.profile.hot_lines": text})
            yield obsdk.Remark(stage, f"hottest lines of your code: {text}", {"hot_lines": details})


def _innermost(frames: list[str], lines: list[int | None] | None, files: dict[str, str]) -> tuple[str, str, int] | None:
    """The function, file and line of the deepest frame of the user's, which thus answers for what it calls."""
    for frame, line in reversed(list(zip(frames, lines or (), strict=False))):
        if line and frames[0] == ROOT and (found := _PYTHON.fullmatch(frame)):
            return found["function"], found["file"], line
        if line and files and (found := _JVM.fullmatch(frame)) and found["outer"] in files:
            return found["function"], files[found["outer"]], line
    return None
