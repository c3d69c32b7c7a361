"""Pipelines of the Java SDK, from samples of the step that each thread was in."""

import re
from bisect import bisect_right
from collections import Counter
from dataclasses import dataclass

import msgspec

import obsdk
from obsdk_beam.read import names, tables
from obsdk_beam.read.tables import Count, Transform

_COLD_CLASSES = 20
_SAME_REPORT_NS = 20_000_000
_REMEMBERED_NS = 60 * 10**9
_REPORT_NS = 2 * 10**9
"""Reports come every second, so a thread with none for longer than this ran no step."""


class Report(msgspec.Struct):
    thread: Count
    thread_name: str
    steps: list[tuple[str, Count, Count, Count, Count]]
    """Name, container, how long ago it was first and last seen, and the time sampled in it."""


@dataclass
class _Stretch:
    """The samples of one step on one thread, between two reports."""

    thread: int
    thread_name: str
    step: str
    container: int
    start_ns: int
    end_ns: int
    sampled_ns: int
    cold: bool
    """Whether the JVM was loading classes. The first DoFn to run pays for much of Beam's own start."""


class Process:
    """One JVM. `watch` gets its threads' rates at once, but its stretches must wait for the host's tasks."""

    def __init__(self, log: obsdk.ProcessLog, loader: obsdk.Loader) -> None:
        self.log, self._loader = log, loader
        self.stretches: list[_Stretch] = []
        self.starts: list[int] = []
        self.ends: list[int] = []
        self._classes: list[tuple[int, int]] = []
        self._reported: dict[tuple[int, str], int] = {}
        """When each thread last reported each step."""

    def take(self, record: obsdk.LogRecord) -> None:
        now = record.time_ns
        report = self.log.decode(record, Report) if record.event == "beam.steps" else None
        if self._loader.watching:
            return self._add_rates(report, now) if report else None
        if record.classes is not None and (not self._classes or self._classes[-1][1] != record.classes):
            self._classes.append((now, record.classes))
        self.starts += [now] if re.match(r"Running .* via ", record.message) else []
        self.ends += [now] if record.message.startswith("Pipeline has terminated") else []
        if report:
            for step, container, first, last, sampled in report.steps:
                before = bisect_right(self._classes, (now - first + _SAME_REPORT_NS, 0))
                cold = before > 0 and (record.classes or 0) - self._classes[before - 1][1] >= _COLD_CLASSES
                times = now - first, now - last, sampled
                self.stretches.append(_Stretch(report.thread, report.thread_name, step, container, *times, cold))

    def _add_rates(self, report: Report, now: int) -> None:
        self._reported = {key: at for key, at in self._reported.items() if at > now - _REMEMBERED_NS}
        steps = {step: at for (thread, step), at in self._reported.items() if thread == report.thread}
        sampled: Counter[str] = Counter()
        for step, *_, length in report.steps:
            sampled[names.transform(step)] += length
        self._reported |= {(report.thread, step): now for step in sampled}
        last, earliest = max(steps.values(), default=0), now - max((step[2] for step in report.steps), default=0)
        if (since := last if last > now - _REPORT_NS else max(earliest, last)) < now:
            worker = f"{report.thread_name}/{report.thread}"
            # A step that the thread ran a moment ago, and not now, took none of this time.
            shares = {step: sampled[step] / (now - since) for step in (*steps, *sampled)}
            rates = [obsdk.Activity("processing", worker, since, now, step, share=shares[step]) for step in shares]
            app = self._loader.application("beam", self.log.id)
            obsdk.Update(application=app.id, activities=rates).add_to(app)


def finish(loader: obsdk.Loader, jvms: list[Process]) -> None:
    hosts = [app for app in loader.applications if app.framework in ("flink", "spark")]
    direct = [jvm for jvm in jvms if not hosts or any(s.thread_name.startswith("direct-") for s in jvm.stretches)]
    for jvm in direct:
        _direct(loader, jvm)
    for app in hosts:
        _add_to_host(app, [jvm for jvm in jvms if jvm not in direct])


def _add_to_host(app: obsdk.Application, jvms: list[Process]) -> None:
    """Share each stretch among the tasks that had its thread, by how much of it they cover."""
    tasks: dict[str, list[tuple[int, int, str, str]]] = {}
    for thread, *task in app.sql(
        """select thread_id, coalesce(end_ns, 9223372036854775807), start_ns, parent_id, id from span
           where kind = 'task' and thread_id is not null and start_ns is not null order by 2"""
    ):
        tasks.setdefault(thread, []).append(tuple(task))
    stages: dict[str, dict[str, Transform]] = {}
    for jvm in jvms:
        for stretch in jvm.stretches:
            thread = jvm.log.threads.get(stretch.thread)
            own = tasks.get(thread.id, []) if thread else []
            for index in range(bisect_right(own, stretch.start_ns, key=lambda task: task[0]), len(own)):
                end, start, stage, task_id = own[index]
                if start >= stretch.end_ns:
                    break
                share = (min(end, stretch.end_ns) - max(start, stretch.start_ns)) / max(
                    stretch.end_ns - stretch.start_ns, 1
                )
                transform = stages.setdefault(stage, {}).setdefault(stretch.step, Transform(stretch.step))
                transform.own_ns[task_id] += round(stretch.sampled_ns * share)
                transform.cold_ns += round(stretch.sampled_ns * share) * stretch.cold
    for stage, transforms in stages.items():
        tables.write_transforms(app, stage, list(transforms.values()))
        # The host's own span for the same operator would be a second copy.
        app.sql(
            "delete from span where parent_id = ? and id like 'operator:%' and name in (select unnest(?))",
            stage,
            list(transforms),
        )
    tables.bound_transforms(app)


def _direct(loader: obsdk.Loader, jvm: Process) -> None:
    """The direct runner fuses nothing, and gives each bundle a container of its own."""
    log, stretches, starts, ends = jvm.log, jvm.stretches, jvm.starts, jvm.ends
    if not starts and not stretches:
        return
    app = loader.application("beam", log.id)
    app.name, app.start_ns = log.main, min(starts, default=None)
    # Its stages overlap, and their graph is not recorded, so a critical path would be a guess.
    app.streaming = True
    app.ended = bool(starts) and len(ends) >= len(starts)
    app.end_ns = max(ends) if app.ended else None
    process = log.attach(app, role="driver")
    attributes = {"obsdk.beam.sdk": "java", "obsdk.start_missing": None if starts else True}
    times = {"start_ns": app.start_ns, "end_ns": app.end_ns}
    app.add("span", id="job:0", kind="job", name="pipeline", key="0", attributes=attributes, **times)
    if not app.ended:
        app.add_gap("no_end", "the pipeline's end is not recorded", "only the direct runner logs it, through log4j")
    if not stretches:
        app.add_gap("no_bundles", "no transform was seen running in this JVM", "capture the runner's workers too")
    bundles: dict[str, dict[int, list[_Stretch]]] = {}
    for stretch in sorted(stretches, key=lambda stretch: stretch.start_ns):
        bundles.setdefault(stretch.step, {}).setdefault(stretch.container, []).append(stretch)
    for number, (step, by_container) in enumerate(bundles.items()):
        stage = f"stage:{number}"
        app.add(
            "span", id=stage, parent_id="job:0", kind="stage", name=names.transform(step), key=str(number), attempt=0
        )
        for partition, parts in enumerate(by_container.values()):
            id, start, end = f"task:{number}.{partition}", parts[0].start_ns, parts[-1].end_ns
            java_id, name = parts[0].thread, parts[0].thread_name
            unlogged = obsdk.LogThread(f"thread:{log.id}:{java_id}", name, java_id=java_id)
            thread = log.threads.setdefault(java_id, unlogged).id
            app.add("thread", id=thread, process_id=process, name=name)
            place = {"parent_id": stage, "process_id": process, "thread_id": thread}
            app.add(
                "span", id=id, kind="task", name=f"bundle {partition}", attempt=0, start_ns=start, end_ns=end, **place
            )
            app.add("task", span_id=id, partition=partition, run_ns=end - start)
        sampled = Counter({str(key): sum(part.sampled_ns for part in parts) for key, parts in by_container.items()})
        cold = sum(part.sampled_ns for parts in by_container.values() for part in parts if part.cold)
        tables.write_transforms(app, stage, [Transform(step, sampled, cold_ns=cold)])
    tables.bound_stages(app)
    app.cannot_see += ["bundles of under 20 ms, which sampling can miss", "whether the pipeline succeeded"]
