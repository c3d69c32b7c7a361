"""Reading a plan: its operators' text, their neighbours, and their shares of stages."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator

from obsdk import Step

_IDS = re.compile(r"#\d+L?|, \[(plan_)?id=#?\d+\]")


def shares(steps: Iterable[Step]) -> dict[str, float]:
    """The part of each stage's work that these operators did."""
    found: dict[str, float] = defaultdict(float)
    for step in steps:
        for stage, time in step.times.items():
            found[stage] += time.share
    return found


def whole(stages: Iterable[str]) -> dict[str, float]:
    return dict.fromkeys(stages, 1.0)


def raw_text(step: Step) -> str:
    return (step.description or "").partition("\n")[0]


def plain(text: str) -> str:
    """Without the ids, which differ from one query to the next."""
    return _IDS.sub("", text)


def brief(text: str) -> str:
    text = plain(text)
    return text if len(text) <= 120 else f"{text[:117]}..."


def detail(step: Step, name: str) -> str:
    """One of a scan's. Logs of Spark 2 have them only in its text."""
    found = re.search(rf"\b{name}: (.*?)(?=, [A-Z]\w+: |$)", raw_text(step))
    return step.details.get(name) or (found[1] if found else "")


def columns_in(text: str) -> list[str]:
    return list(dict.fromkeys(re.findall(r"(\w+)#\d", text)))


def stored_columns(scan: Step) -> list[str]:
    """Those that it read from its files."""
    return re.findall(r"[<,](\w+):", detail(scan, "ReadSchema"))


def above(step: Step, *passing: str) -> Iterator[Step]:
    """Its consumers in turn, up to and with the first that has none of these roles."""
    while len(step.consumers) == 1:
        yield (step := step.consumers[0])
        if step.role not in passing:
            return


def feeding(step: Step) -> Iterator[Step]:
    """Itself, and what feeds it rows within its own stage."""
    waiting = [step]
    while waiting:
        yield (step := waiting.pop())
        waiting += [source for source in step.inputs if source.role not in ("shuffle", "broadcast", "cache")]


def shuffling(source: Step) -> list[Step]:
    """The sort and the shuffle that bring an operator this input, if they serve that operator alone."""
    steps = [source]
    while source.role in ("sort", "plumbing") and len(source.inputs) == 1:
        steps.append(source := source.inputs[0])
    return steps if source.role == "shuffle" and len(source.consumers) == 1 else []
