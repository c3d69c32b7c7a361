"""What each tool answers, before it is cut to size."""

import json
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

from pydantic import BaseModel

import obsdk
import obsdk_diagnose
import obsdk_tune
from obsdk_mcp._root import Log, Root

Answer = dict[str, Any]

_FINDING = {
    *("kind", "summary", "evidence", "fixes", "no_help", "stage_id", "stage_name", "operator", "source", "cause"),
    *("saving_s", "saving_range_s", "upper_bound_s", "throughput"),
}
_FINDINGS_SHOWN = 8
# Other table functions read files, or change how the database logs and profiles.
_TABLE_FUNCTIONS = ("unnest", "range", "generate_series", "json_each", "json_tree")


def runs_of(root: Root, log: Log) -> list[Answer]:
    with root.load(log) as trace:
        reports = trace.analyze().applications
    return [
        {"run": log.name if len(reports) == 1 else f"{log.name}#{number}", **_outline(report)}
        for number, report in enumerate(reports, 1)
    ]


def verdict(root: Root, run: str) -> Answer:
    report = root.application(run).analyze()
    findings = [{"rank": rank, **_data(finding, *_FINDING)} for rank, finding in enumerate(report.findings, 1)]
    return {
        **_outline(report),
        "findings": findings[:_FINDINGS_SHOWN],
        "more_findings": [finding["kind"] for finding in findings[_FINDINGS_SHOWN:]],
        **_data(report, "cores", "busy_ratio", "counts", "time_went", "checked", "cannot_see", "notes", "gaps"),
    }


def operators(root: Root, run: str, limit: int) -> Answer:
    app = root.application(run)
    report = app.analyze()
    if app.has("stream_load"):
        rows = app.query(
            """select name, parallelism, stream_load.* from stream_load join stream_operator on id = operator_id
               order by busy desc nulls last"""
        )
    else:
        rows = _data(report, "operators")["operators"]
    note = {} if rows else {"note": "This log does not show the time of operators; the verdict has that of stages."}
    return {"operators": rows[:limit], "operators_in_all": len(rows), **note, **_data(report, "gaps")}


def failure(root: Root, run: str) -> Answer:
    report = root.application(run).analyze()
    traced = [finding for finding in report.findings if "chain" in finding.details]
    return {
        "status": report.status,
        "failures": [_data(finding, *_FINDING, "details") for finding in traced[:_FINDINGS_SHOWN]],
        "failures_in_all": len(traced),
        **_data(report, "cannot_see", "gaps"),
    }


def what_if(root: Root, run: str, **changes: Any) -> Answer:
    given = {name: value for name, value in changes.items() if value}
    return _data(obsdk_diagnose.what_if(root.application(run), **given))


def diff(root: Root, old: str, new: str) -> Answer:
    comparison = obsdk_diagnose.diff(root.application(old), root.application(new))
    return {"summary": str(comparison).partition("\n")[0], **_data(comparison)}


def tune(root: Root, runs: list[str], **options: Any) -> Answer:
    return _data(obsdk_tune.tune(root.trace(*runs), **options))


def sql(root: Root, runs: list[str], query: str, limit: int) -> Answer:
    trace = root.trace(*runs)
    (parsed,) = trace.query("select json_serialize_sql(?::varchar) as tree", query)
    tree = json.loads(parsed["tree"])
    if tree["error"] or len(tree["statements"]) != 1:
        cause = f" ({tree['error_message']})" if tree.get("error_type") == "parser" else ""
        raise obsdk.InputError(f"the query must be one SELECT{cause}")
    if refused := set(_table_functions(tree)).difference(_TABLE_FUNCTIONS):
        raise obsdk.InputError(f"{min(refused)} is not allowed; the table functions are {', '.join(_TABLE_FUNCTIONS)}")
    rows = trace.query("from query(?) limit ?", query, limit + 1)
    return {
        "rows": rows[:limit],
        "more_rows": len(rows) > limit,
        "gaps": [f"{app.id}: {gap.message}" for app in trace.applications for gap in app.gaps],
    }


def _table_functions(node: object) -> Iterator[str]:
    if isinstance(node, dict) and node.get("type") == "TABLE_FUNCTION":
        yield node["function"]["function_name"].lower()
    for child in node.values() if isinstance(node, dict) else node if isinstance(node, list) else ():
        yield from _table_functions(child)


def _outline(report: obsdk.ApplicationReport) -> Answer:
    start_ms = report.start_ms
    return {
        **_data(report, "id", "name", "framework", "status", "ended", "scheduled_by"),
        "started": start_ms and datetime.fromtimestamp(start_ms / 1000, UTC).isoformat(timespec="seconds"),
        "seconds": report.seconds,
        "verdict": obsdk.headline(report),
        "largest_saving_s": max((finding.saving_s for finding in report.findings if finding.saving_s), default=None),
    }


def _data(model: BaseModel, *fields: str) -> Answer:
    return model.model_dump(mode="json", include=set(fields) or None)
