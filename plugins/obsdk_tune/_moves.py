"""What settings could cure in one run: findings' fixes that are safe for the whole job, and its shuffles' size."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

import obsdk
from obsdk import edits, format_bytes
from obsdk_spark import Context
from obsdk_tune import _knobs as knobs
from obsdk_tune._summary import Move

Priced = tuple[Move, Sequence[edits.Edit]]

_CURABLE = ("skew", "tiny_tasks", "idle_cores", "broadcast_join", "gc", "spill", "straggler", "wasted_speculation")
_WORTH_A_TRIAL = 0.2
"""The share of a run that a finding with no price must be able to save."""
_PARTITIONING = re.compile(r"(?:hash|range)partitioning\(.*, (\d+)\)(?!, REPARTITION_BY_NUM|, false)")
_CALLS_OUT = re.compile(r"(?i)udf|java_method|reflect\(")
_PARTITION_BYTES = 32 * knobs.MIB
"""Half of what adaptive execution aims at, which leaves the input room to grow."""
_WRITING_NS_A_BYTE = 10
_COMPRESSION = 10
_BROADCAST_SHARE = 1 / 8
"""Of a heap: a broadcast is held as rows, as a hash table and as blocks."""


def usable(fix: obsdk.Fix) -> bool:
    return bool(fix.settings) and not fix.changes_code and fix.settings.keys() <= knobs.DEFAULTS.keys()


def described(finding: obsdk.Finding) -> str:
    return finding.summary + (f" in stage {finding.stage_id}" if finding.stage_id and not finding.source else "")


def find_moves(app: obsdk.Application, cores: int) -> list[Priced]:
    """The dearest first."""
    fewer = _fewer_partitions(app, cores)
    moves = [fewer] if fewer else []
    for finding in app.findings:
        fixes = [dict(fix.settings) for fix in finding.fixes if usable(fix) and _is_safe(app, fix.settings)]
        if finding.kind not in _CURABLE or not fixes:
            continue
        if finding.kind == "tiny_tasks" and (counts := [fix for fix in fixes if any("artition" in n for n in fix)]):
            # The finding sees one stage, and that setting cuts every shuffle.
            fixes = [fix for fix in fixes if fix not in counts or fix.keys() & knobs.SPLITS]
            if fewer and not any(fix.keys() & knobs.SPLITS for fix in fixes):
                fewer[0].alternatives += fixes
                continue
        # A copy starts late and may be as slow, so speculation saves an unknown part of what a straggler costs.
        saving_s = None if finding.kind == "straggler" else finding.saving_s
        most_s = finding.saving_s or finding.upper_bound_s or math.inf
        if fixes and (saving_s or most_s >= _WORTH_A_TRIAL * app.seconds):
            move = Move(why=described(finding), alternatives=fixes, saving_s=saving_s)
            moves.append((move, finding.edits if saving_s else ()))
    return sorted(moves, key=lambda move: -(move[0].saving_s or 0))


def _is_safe(app: obsdk.Application, fix: Mapping[str, str]) -> bool:
    context, plan = Context(app, None), obsdk.Plan.of(app)
    if fix.get("spark.speculation") == "true":  # Only Spark's own operators are known to bear running twice.
        return bool(plan.steps) and not any(
            step.query_id is None
            or step.role in ("python", "function")
            or _CALLS_OUT.search(step.description or "")
            or (step.role == "write" and not re.search("HadoopFsRelation|noop", step.name))
            for step in plan.steps.values()
        )
    for name in fix.keys() & knobs.BROADCAST:
        # The threshold holds for every join, and is compared with the size of compressed files.
        reach = knobs.number(name, fix[name]) * _COMPRESSION
        heaps = {"spark.driver.memory", context.settings.heap}
        room = min(context.settings.size(heap, "1g", "m") for heap in heaps) * _BROADCAST_SHARE
        joins = [context.run.attributes(step.id) for step in plan.steps.values() if step.role == "join"]
        sides = (min(join.get(f"spark.join.{side}_bytes") or math.inf for side in ("left", "right")) for join in joins)
        if any(room < size <= reach for size in sides):
            return False
    return fix.keys().isdisjoint(knobs.CORES)


def _fewer_partitions(app: obsdk.Application, cores: int) -> Priced | None:
    """Adaptive execution merges small partitions only once they are written, and each costs its writer a file."""
    plan, tasks = obsdk.Plan.of(app), app.timeline.tasks
    shuffles = list(_shuffles_of_the_setting(app, plan))
    if not shuffles or not app.simulator or tasks.sum_of("spill_disk_bytes").any():
        return None
    name, now = max(((name, count) for _, name, count in shuffles), key=lambda setting: setting[1])
    steps = [step for step, _, count in shuffles if count == now]
    largest = max(plan.measures[step.id].get("data size", step.bytes or 0) for step, _, _ in shuffles)
    readers = {stage for step in steps for stage, run in step.runs.items() if run.reads and stage in tasks.of_stage}
    merged = [count for stage in readers if (count := len(tasks.of_stage[stage])) < now]
    wanted = cores * max(math.ceil(max(largest / _PARTITION_BYTES, *merged, 0) / cores), 2)
    if 2 * wanted > now:
        return None
    writers = [tasks.of_stage[stage] for step in steps for stage in step.stages if stage in tasks.of_stage]
    own = np.concatenate(writers) if writers else np.zeros(0, int)
    opening_ns = tasks.sum_of("shuffle_write_ns") - tasks.sum_of("shuffle_write_bytes") * _WRITING_NS_A_BYTE
    saved_ns = (opening_ns[own].clip(0) * (1 - wanted / now)).astype(int)
    changes: list[edits.Edit] = [edits.Shorten(dict(zip(tasks.id[own].tolist(), saved_ns.tolist(), strict=True)))]
    changes += [
        replace(edit, tasks=wanted)
        for cause in app.causes
        if cause.kind == "tiny_tasks"
        for edit in (cause.edits if cause.figure == "price" else cause.least_edits)
        if isinstance(edit, edits.Repartition) and edit.stage_span_id in readers
    ]
    why = f"{now:,} partitions for shuffles of at most {format_bytes(largest)}"
    saving_s = app.simulator.saving_s(changes)
    return (Move(why=why, alternatives=[{name: str(wanted)}], saving_s=saving_s), changes) if saving_s > 0 else None


def _shuffles_of_the_setting(app: obsdk.Application, plan: obsdk.Plan) -> Iterator[tuple[obsdk.Step, str, int]]:
    """Those whose number of partitions comes from a setting, with its name and that number."""
    for step in plan.steps.values():
        if step.role == "shuffle" and step.stages and (found := _PARTITIONING.search(step.description or "")):
            settings = Context(app, step.stages[0]).settings
            if int(found[1]) == settings.number(settings.partitions_setting, 200):
                yield step, settings.partitions_setting, int(found[1])
