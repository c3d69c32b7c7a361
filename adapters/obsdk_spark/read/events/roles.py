"""What each of Spark's operators does, in the model's terms, and what it works on."""

import posixpath
import re
from functools import lru_cache

# Generated code runs several operators in one method, so such a frame is any of theirs.
_INLINED = r"processNext|doAggregateWith|addToSorter|GeneratedClass\$Specific"
_ITERATOR = r"scala[./]collection[./]Iterator"
# The first that matches: its role, and the frames of a profile that are its own code.
_ROLES = (
    (r"ShuffleRead|Union|^Coalesce$|Limit$|Subquery|SQLExecutionRDD|(Partitions|Index)Internal", "plumbing", None),
    (r"Python|Pandas|InArrow", "python", r"\bpython\b"),
    (r"InMemory|In-memory", "cache", r"execution.columnar"),
    (r"BroadcastExchange", "broadcast", None),
    (r"Exchange|Shuffle(?!dHash)|PairwiseRDD", "shuffle", r"spark.shuffle\b|UnsafeRowSerializer"),
    (r"NestedLoop|Cartesian", "loop_join", rf"bnlj_|NestedLoopJoin|Cartesian|{_INLINED}"),
    (r"Join", "join", rf"\b(bhj|smj|shj)_|execution.joins|{_INLINED}"),
    (r"Range|LocalTable|OneRow|ExistingRDD|^Scan$|ParallelCollection", "values", _INLINED),
    (r"(?i:Scan (csv|json|text|xml))", "text_scan", r"FileScanRDD"),
    (r"Scan|HadoopRDD|JDBCRDD", "scan", r"FileScanRDD|DataSourceRDD|HadoopRDD|JdbcUtils"),
    (
        r"Insert|Write|Append|Overwrite|AsSelect|SaveInto|ReplaceData",
        "write",
        r"OutputWriter|DataWriter\.(write|commit)$",
    ),
    (r"Aggregate|GroupingAgg", "aggregate", rf"[aA]gg_(doConsume|Fast)|execution.aggregate|AggregationMap|{_INLINED}"),
    (r"Window", "window", r"execution.window"),
    (r"Sort$|TakeOrdered|TopN", "sort", r"UnsafeExternalRowSorter|TakeOrdered"),
    (r"Generate|Expand", "expand", rf"\b(generate|expand)_|GenerateExec|{_INLINED}"),
    (r"Filter", "filter", rf"\bfilter_|{_INLINED}"),
    (r"Project|ToRow|ToColumnar|ToObject|FromObject", "project", rf"\bproject_|{_INLINED}"),
    (r"^Map[A-Z]|CoGroup$|WithState|WholeStageCodegen", "function", f"{_ITERATOR}|{_INLINED}"),
    # The rest are the methods of RDDs.
    (r"^(textFile|wholeTextFiles)", "text_scan", "HadoopRDD"),
    (r"^(newAPI)?[hH]adoop|^(sequence|object|binary)File", "scan", "HadoopRDD"),
    (r"^(parallelize|makeRDD|range|emptyRDD)", "values", None),
    (r"^write$", "write", r"OutputWriter|RecordWriter"),
    (r"^saveAs|^(union|coalesce|keys|values)$", "plumbing", None),
    (r"^(repartition|partitionBy|groupByKey|sortByKey|cogroup|distinct)", "shuffle", r"spark.shuffle\b"),
    (r"^[a-z]|RDD$", "function", _ITERATOR),
)
_CALL = re.compile(r"([A-Za-z_][\w.]*)\(")
_DEAR_CALL = re.compile(
    r"(?i)regexp|rlike|json|xpath|sha\d|md5|timestamp|date_format|split|levenshtein|udf|aes_|transform"
)
_DEAR = 50
_TEXT = re.compile(r"(?i)Format: (csv|json|text|xml)\b|\b(csv|json|text)Scan|(csv|json|LazySimple)Serde\b")
_NO_TABLE = re.compile(r".*[=*].*|part-.*|\d[\d_-]*|")


@lru_cache(4096)
def role_of(name: str) -> tuple[str, str | None]:
    return next(((role, frames) for pattern, role, frames in _ROLES if re.search(pattern, name)), ("other", _ITERATOR))


def weight_of(role: str, text: str) -> float | None:
    """An expression that parses or hashes text costs many times what arithmetic does."""
    if role not in ("filter", "project", "aggregate", "loop_join"):
        return None
    calls = sum(_DEAR if _DEAR_CALL.search(call) else 0.5 for call in _CALL.findall(text))
    return 1 + calls / (4 if role == "aggregate" else 1)


def dear_calls(text: str) -> str | None:
    dear = dict.fromkeys(f"{call}()" for call in _CALL.findall(text) if _DEAR_CALL.search(call))
    return ", ".join(list(dear)[:2]) or None


def dear_expressions(text: str) -> list[str]:
    """The outermost dear calls, with their arguments."""
    found, start, opened, depth = [], None, 0, 0
    for mark in re.finditer(r"([\w.]*)\(|\)", text):
        if start is None and _DEAR_CALL.search(mark[1] or ""):
            start, opened = mark.start(), depth
        depth += -1 if mark[1] is None else 1
        if start is not None and depth == opened:
            found.append(text[start : mark.end()])
            start = None
    return found


def text_format(scan: str) -> str | None:
    """Of a file scan of either API, or of a Hive table's."""
    found = _TEXT.search(scan)
    return found[found.lastindex or 0].upper().replace("LAZYSIMPLE", "delimited text") if found else None


def table_at(paths: str) -> str | None:
    """The name that these comma-separated paths share, less partitions and parts."""
    listed = [path.lstrip("/") for path in paths.split(", ") if "/" in path and not path.endswith("...")]
    shared = posixpath.commonpath(listed or [paths.rpartition("/")[0]]).split("/")
    return next((part for part in reversed(shared) if not _NO_TABLE.fullmatch(part)), None)


def functions_in(text: str) -> str | None:
    """The functions that a Python operator calls: the outermost calls that have an id, as in `clean(s#5)#6`."""
    names, name, depth = [], "", 0
    for found in re.finditer(r"([\w<>.]*)\(|\)(#\d)?", text):
        if found[1] is not None:
            name, depth = name if depth else found[1], depth + 1
        elif depth and not (depth := depth - 1) and found[2] and name:
            names.append(f"{name}()")
    return ", ".join(dict.fromkeys(names)) or None
