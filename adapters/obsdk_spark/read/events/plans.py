"""A SQL physical plan, flattened: its operators, their keys, and the pieces that shuffles cut it into."""

import re
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import msgspec

from obsdk import SourceLine
from obsdk_spark.read.events import roles

_WRAPPER = re.compile(
    r"InputAdapter|AdaptiveSparkPlan|\w*QueryStage|Reused(Exchange|Subquery)|WholeStageCodegen.*|WriteFiles"
)
_TEXT_KEPT = 4000
_BOUNDARY = re.compile(r"Exchange|Subquery|InMemoryTableScan|In-memory")
_EXPRESSION_ID = re.compile(r"#\d+L?| (?:ASC|DESC) NULLS (?:FIRST|LAST)")
_JOIN_TYPE = re.compile(r"\b(Inner|Cross|(?:Left|Right|Full)Outer|LeftSemi|LeftAnti|ExistenceJoin)\b")
_SHUFFLED_JOIN = re.compile(r"\w*(SortMerge|ShuffledHash)Join")
# Most telling first: a stage is named after the best of its operators.
_RANKS = tuple(
    map(
        re.compile,
        (
            r"Join|CartesianProduct",
            r"Window|Python|Pandas|InArrow|MapGroups|CoGroup|StateStoreSave|WithState",
            r"Aggregate",
            r"Generate|Expand|TakeOrdered|Sort$",
            r"Scan|Range",
            r"Insert|Write|Append|Overwrite",
            r"Limit|Coalesce$|MapPartitions|MapElements|Union",
            r"Filter|Project",
        ),
    )
)


class Metric(msgspec.Struct, rename="camel", gc=False):
    name: str
    accumulator_id: int
    metric_type: str = "sum"

    def __post_init__(self) -> None:
        self.name = self.name.removesuffix(" total (min, med, max)")


class _Node(msgspec.Struct, rename="camel", gc=False):
    node_name: str
    simple_string: str = ""
    children: list["_Node"] = []
    metrics: list[Metric] = []
    metadata: dict[str, Any] | None = None


@dataclass(eq=False)
class Operator:
    index: int
    name: str
    text: str
    metrics: list[Metric]
    piece: int
    """Operators with no shuffle between them share this. An exchange belongs to the piece that writes it."""
    consumer: "Operator | None"
    details: dict[str, Any]
    position: int
    """Its place among all the nodes of the plan as Spark gave it, counted depth first from 0."""
    inputs: list["Operator"] = field(default_factory=list)
    wrappers: list[Metric] = field(default_factory=list)
    """The metrics of the block of generated code that it heads."""
    source: SourceLine | None = None
    """The line that made it."""

    @cached_property
    def is_boundary(self) -> bool:
        return bool(_BOUNDARY.search(self.name))

    @cached_property
    def role(self) -> str:
        role, _ = roles.role_of(self.name)
        return "text_scan" if role == "scan" and roles.text_format(self.text) else role

    @property
    def description(self) -> str:
        lines = [self.text, *(f"{name}: {value}"[:_TEXT_KEPT] for name, value in self.details.items())]
        return "\n".join(line.replace("\n", " ") for line in lines)

    @cached_property
    def subject(self) -> str | None:
        """Its table, its functions or its keys."""
        if self.role == "python":
            return roles.functions_in(self.text)
        if self.role in ("filter", "project"):
            return roles.dear_calls(self.text)
        if self.role == "write":
            return roles.table_at(found[1]) if (found := re.search(r" (\w+:/[^\s,]*)", self.text)) else None
        if not self.role.endswith("scan"):
            return self.keys
        if table := re.match(r"\w*Scan (?:\w+ )?(?:\w+\.)*(\w+\.\w+)$", self.name):
            return table[1]
        location = str(self.details.get("Location") or self.text.partition("Location: ")[2])[:_TEXT_KEPT]
        return roles.table_at(location.partition("[")[2].partition("]")[0])

    @cached_property
    def rank(self) -> int | None:
        return next((rank for rank, pattern in enumerate(_RANKS) if pattern.search(self.name)), None)

    @property
    def join_type(self) -> str | None:
        return found[1] if "Join" in self.name and (found := _JOIN_TYPE.search(self.text)) else None

    @property
    def splits(self) -> str | None:
        """How adaptive execution could split this join's hot partition: `freely`, `with a shuffle`, or not at all."""
        if not (_SHUFFLED_JOIN.match(self.name) and all(map(_is_planned_shuffle, self.inputs))):
            return None
        above, operator = [], self.consumer
        while operator and not operator.is_boundary:
            above.append(operator.name)
            operator = operator.consumer
        if any(re.search("Window|MapGroups|CoGroup", name) for name in above):
            return None  # These would gather the hot key in one task again.
        # One aggregate before a shuffle is the partial one, which takes its rows in any arrangement.
        final_aggregate = sum("Aggregate" in name for name in above) > (operator is not None)
        return "with a shuffle" if final_aggregate or any(map(_SHUFFLED_JOIN.match, above)) else "freely"

    @cached_property
    def keys(self) -> str | None:
        """What it joins, groups, sorts or partitions by."""
        text = self.text
        if "Exchange" in self.name:
            keys = _groups(text.partition("partitioning")[2], "()")[:1]
            keys = [key.rpartition(",")[0] for key in keys]
        elif "Window" in self.name:
            keys = groups[1:2] if len(groups := _groups(text, "[]")) == 3 else []
        elif re.search(r"(Hash|Merge)Join|Aggregate|Sort$|FlatMapGroups", self.name):
            keys = _groups(text, "[]")[:1]
        else:
            keys = []
        key = _EXPRESSION_ID.sub("", keys[0]).strip() if keys else ""
        return (key if len(key) <= 60 else f"{key[:57]}...") if key and "_groupingexpression" not in key else None

    @property
    def label(self) -> str:
        if self.keys or not self.subject:
            return self.title
        # A scan of a catalog's table has the table's full name in its own.
        return " ".join([*(word for word in self.title.split() if "." not in word), self.subject[:60]])

    @property
    def title(self) -> str:
        """Its label without its table, which may differ from one run to the next."""
        name = self.name.removeprefix("Execute ")[:60]
        return f"{name} {'on' if 'Join' in name else 'by'} {keys}" if (keys := self.keys) else name


def _is_planned_shuffle(source: Operator) -> bool:
    """Whether a join's input comes straight from a shuffle that Spark added, and not one that the job asked for."""
    while re.search(r"Sort$|ShuffleRead", source.name) and source.inputs:
        source = source.inputs[0]
    return "Exchange" in source.name and not re.search(r"REPARTITION|REBALANCE|\), false, \[id=", source.text)


def flatten(plan: bytes) -> list[Operator]:
    """The plan's operators, consumers before their inputs. Raises ValueError or RecursionError for a bad plan."""
    operators: list[Operator] = []
    seen: dict[int, Operator] = {}
    waiting: list[tuple[_Node, Operator | None, list[Metric]]] = [(msgspec.json.decode(plan, type=_Node), None, [])]
    position = 0
    while waiting:
        node, consumer, wrappers = waiting.pop()
        name, place = node.node_name.strip(), position
        position += 1
        if not name or _WRAPPER.fullmatch(name):  # The plan of a query that failed analysis has no name.
            wrappers = wrappers + node.metrics if name.startswith("WholeStage") else wrappers
        else:
            # A reused exchange repeats its whole subtree, with the same accumulators.
            identity = node.metrics[0].accumulator_id if node.metrics else None
            if identity in seen and consumer and seen[identity].name == name:
                if not _feeds(consumer, seen[identity]):
                    consumer.inputs.append(seen[identity])
                position += _descendants(node)
                continue
            index, text = len(operators), node.simple_string[:_TEXT_KEPT]
            operator = Operator(index, name, text, node.metrics, index, consumer, node.metadata or {}, place)
            operator.wrappers, wrappers = wrappers, []
            if consumer:
                consumer.inputs.append(operator)
                operator.piece = index if operator.is_boundary else consumer.piece
            if identity is not None:
                seen[identity] = operator
            operators.append(operator)
            consumer = operator
        waiting += [(child, consumer, wrappers) for child in reversed(node.children)]
    return operators


def _descendants(node: _Node) -> int:
    nodes = list(node.children)
    for each in nodes:
        nodes += each.children
    return len(nodes)


def _feeds(operator: Operator | None, other: Operator) -> bool:
    while operator and operator is not other:
        operator = operator.consumer
    return operator is other


def stage_name(operators: list[Operator]) -> str | None:
    """The two most telling operators, the better first."""
    best = {op.rank: op for op in reversed(operators) if op.rank is not None}
    if not best:
        return None
    first, *others = (best[rank] for rank in sorted(best))
    # The sort under a join or a window goes without saying, as does a projection.
    second = next((op for op in others if not re.search("Sort$|Filter|Project", op.name)), None)
    return ", ".join(op.title for op in (first, second) if op)


def _groups(text: str, brackets: str) -> list[str]:
    """The contents of each outermost pair of these brackets."""
    groups, depth, start = [], 0, 0
    for found in re.finditer(f"[{re.escape(brackets)}]", text):
        if found[0] == brackets[0]:
            start, depth = (found.end() if depth == 0 else start), depth + 1
        elif depth and not (depth := depth - 1):
            groups.append(text[start : found.start()])
    return groups
