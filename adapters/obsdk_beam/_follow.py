"""Follow a growing capture: the Python SDK's bundles, and the Java SDK's sampled steps."""

from collections import Counter
from collections.abc import Callable, Iterator

import msgspec

import obsdk
from obsdk_beam import _java, _names, _python

_REMEMBERED_NS = 60 * 10**9
_REPORT_NS = 2 * 10**9
"""Reports come every second, so a thread with none for longer than this ran no step."""
_MOST_STAGES = 10_000


def follow(source: obsdk.LiveSource) -> Iterator[obsdk.Update] | None:
    if source.frameworks() - {"kafka"} != {"beam"}:  # Flink and Spark follow the pipelines that they run.
        return None

    def reader_for(log: obsdk.ProcessLog) -> Callable[[obsdk.LogRecord], obsdk.Update | None]:
        return _Bundles(log).read if log.runtime == "python" else _Steps(log.id).read

    return source.follow_capture(reader_for)


class _Bundles:
    def __init__(self, log: obsdk.ProcessLog) -> None:
        self._application, self._process = log.run_id or "workers", f"process:{log.id}"
        self._as_driver = log.run_id or log.id
        self._stages: dict[str, str] = {}
        self._starts: dict[tuple[str, str], int] = {}
        """By stage and bundle."""

    def read(self, record: obsdk.LogRecord) -> obsdk.Update | None:
        tasks = []
        if record.event == "beam.pipeline_start":
            self._application = self._as_driver
        elif record.event == "beam.stage":
            stage = msgspec.json.decode(record.json, type=_python.Descriptor)
            self._stages[stage.stage] = _python.stage_name(_python.in_order(stage.transforms))
            if len(self._stages) > _MOST_STAGES:
                del self._stages[next(iter(self._stages))]
            # Other threads can start its bundles while one describes it.
            tasks = [self._task(key) for key in self._starts if key[0] == stage.stage]
        elif record.event == "beam.bundle_start":
            bundle = msgspec.json.decode(record.json, type=_python.Bundle)
            self._starts[key := (bundle.stage, bundle.bundle)] = record.time_ns
            tasks = [self._task(key)] if bundle.stage in self._stages else []
        elif record.event == "beam.bundle_end":
            bundle = msgspec.json.decode(record.json, type=_python.Bundle)
            if (key := (bundle.stage, bundle.bundle)) in self._starts:
                tasks = [self._task(key, record.time_ns)]
                del self._starts[key]
        return obsdk.Update(application=self._application, tasks=tasks) if tasks else None

    def _task(self, key: tuple[str, str], end_ns: int | None = None) -> obsdk.TaskRun:
        start_ns, name = self._starts[key], self._stages.get(key[0]) or f"stage {key[0]}"
        return obsdk.TaskRun(f"{self._process}:{key}:{start_ns}", self._process, name, start_ns, end_ns)


class _Steps:
    def __init__(self, application: str) -> None:
        self._application = application
        self._threads: dict[int, dict[str, int]] = {}
        """When each thread last reported each step."""

    def read(self, record: obsdk.LogRecord) -> obsdk.Update | None:
        if record.event != "beam.steps":
            return None
        report, now = msgspec.json.decode(record.json, type=_java.Report), record.time_ns
        self._forget(now - _REMEMBERED_NS)
        steps = self._threads.setdefault(report.thread, {})
        sampled: Counter[str] = Counter()
        for step, *_, length in report.steps:
            sampled[_names.transform(step)] += length
        earliest = now - max((first for _, _, first, _, _ in report.steps), default=0)
        since = min(earliest, last) if (last := max(steps.values(), default=0)) > now - _REPORT_NS else earliest
        since = max(since, last)
        steps |= dict.fromkeys(sampled, now)
        if since >= now:
            return None
        # A step that the thread ran a moment ago, and not now, took none of this time.
        worker = f"{report.thread_name}/{report.thread}"
        activities = [
            obsdk.Activity("processing", worker, since, now, step, share=sampled[step] / (now - since))
            for step in steps
        ]
        return obsdk.Update(application=self._application, activities=activities)

    def _forget(self, before: int) -> None:
        recent = {id: {step: at for step, at in steps.items() if at > before} for id, steps in self._threads.items()}
        self._threads = {id: steps for id, steps in recent.items() if steps}
