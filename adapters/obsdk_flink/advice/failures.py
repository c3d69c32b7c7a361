"""What the fixes in failures.toml need to know about a job."""

import math
import re
from pathlib import Path

import obsdk
from obsdk_flink.advice import graph, remedies

_MIB = 1 << 20
_SIZE = re.compile(r"(\d{1,18}) ?([kmgt]?)[a-z]*")


def _facts(scene: obsdk.Scene) -> dict[str, str]:
    app, side = scene.app, "taskmanager" if scene.in_task else "jobmanager"
    config, target = remedies.job_facts(app), app.settings.get("execution.target", "")
    managers = {"YARN": "yarn", "Kubernetes": "kubernetes"}
    tolerated = app.settings.get("execution.checkpointing.tolerable-failed-checkpoints", "")
    facts: dict[str, object] = {
        "side": side,
        "manager": next((name for name, word in managers.items() if _is_under(app, word, target)), None),
        "backend": "hashmap" if re.search("(?i)hashmap", config.get("backend") or "") else None,
        "can_unalign": any(remedies.unaligned_checkpoints(app, graph.stages(app).values())) or None,
        "tolerated": max(2 * int(tolerated), 3) if re.fullmatch(r"\d{1,9}", tolerated) else 3,
        remedies.TIMEOUT: remedies.checkpoint_timeout(app),
    }
    facts |= _slots(config, app) | _memory(app, side)
    if "buffers" in scene.found:
        # The error names only the request that failed, and not those still to come.
        buffers, required, size = (int(scene.found[name]) for name in ("buffers", "required", "bytes"))
        facts["network"] = f"{max(math.ceil(2 * (buffers + required) * size / _MIB), 64)}m"
    return {name: str(value) for name, value in facts.items() if value is not None}


def _is_under(app: obsdk.Application, manager: str, target: str) -> bool:
    """Whether Flink asks that manager for its TaskManagers, as it does not in a standalone cluster on Kubernetes."""
    return target.startswith(manager) or any(manager in key and "internal" in key for key in app.settings)


def _slots(config: dict[str, int], app: obsdk.Application) -> dict[str, object]:
    needed, got, workers = (config.get(name) for name in ("needed_slots", "got_slots", "taskmanagers"))
    each = app.settings.get("taskmanager.numberOfTaskSlots", "1" if app.settings else "")
    if not needed or needed <= (got or 0):  # It has several slot sharing groups.
        return {"enough": "enough"}
    facts: dict[str, object] = {"enough": needed, "needed_slots": needed, "got_slots": got}
    if got and re.fullmatch(r"[1-9]\d{0,8}", each):
        # Flink can give up before the TaskManagers that it was granted have made their offers.
        workers = max(workers or 0, math.ceil(got / int(each)))
        facts["slots_each"] = int(each) + math.ceil((needed - got) / workers)
    return facts


def _memory(app: obsdk.Application, side: str) -> dict[str, object]:
    def megabytes(name: str, default: float = 0) -> float:
        size = _SIZE.fullmatch(app.settings.get(f"{side}.memory.{name}", "").lower())
        return int(size[1]) * 1024 ** " kmgt".index(size[2] or " ") / _MIB if size else default

    worker = side == "taskmanager"
    sizes = [name for name in ("process.size", "flink.size", "task.heap.size", "heap.size") if megabytes(name)]
    if len(sizes) > 1:  # They must agree, so none can be changed alone.
        return {}
    off_heap, usual = ("task.off-heap.size", 0) if worker else ("off-heap.size", 128)
    facts: dict[str, object] = {
        "total": f"{side}.memory.{sizes[0] if sizes else 'process.size'}",
        "off_heap": f"{side}.memory.{off_heap}",
        "more_off_heap": f"{max(math.ceil(2 * megabytes(off_heap, usual)), 256)}m",
    }
    if process := megabytes("process.size"):
        # Of a process that is half as large again, a quarter of the old size is added to the overhead.
        fraction = app.settings.get(f"{side}.memory.jvm-overhead.fraction", "")
        share = process * (float(fraction) if re.fullmatch(r"0?\.\d+", fraction) else 0.1)
        now = min(max(share, megabytes("jvm-overhead.min", 192)), megabytes("jvm-overhead.max", 1024))
        facts["overhead"] = f"{math.ceil(now + process / 4)}m"
    return facts


CATALOGUE = obsdk.Catalogue("flink", Path(__file__).with_suffix(".toml"), _facts)
