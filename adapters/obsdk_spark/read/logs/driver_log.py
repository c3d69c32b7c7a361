"""What the driver's scheduler logs at INFO, as listener events."""

import re
from collections import Counter
from collections.abc import Sequence

from pyroaring import BitMap64

import obsdk
from obsdk_spark.read.events import schema
from obsdk_spark.read.events.schema import MS, EndReason, JobStart, StageInfo, TaskStart
from obsdk_spark.read.logs.attempts import TASK, TASK_WITH_ID, task_end, task_start

Line = tuple[str, re.Match[str], int]
"""A rule's name, its match, and its time in milliseconds."""

_CONTEXT = "org.apache.spark.SparkContext"
_DAG = "org.apache.spark.scheduler.DAGScheduler"
_TASKS = "org.apache.spark.scheduler.TaskSetManager"
_STAGE = r"(?:ShuffleMap|Result)?Stage (?P<stage>\d{1,9})"
_JOB = r"(?P<job>\d{1,9})"
_PLACE = r"(?:[,)] ?\(?| on )(?:on )?(?P<host>[^\s,()]+)(?:,? ?\(?executor (?P<executor>[^\s,):]+))?"
_Rule = obsdk.LogRule
DRIVER_RULES = (
    _Rule("version", r"^Running Spark version (\S+)", _CONTEXT),
    _Rule("submitted", r"^Submitted application: (.*)", _CONTEXT),
    _Rule("stopping", r"^SparkContext is stopping with exitCode (-?\d{1,9})", _CONTEXT),
    _Rule("stopped", r"^Successfully stopped SparkContext", _CONTEXT),
    _Rule(
        "job", rf"^Got (?:map stage )?job {_JOB} \((?P<site>(?s:.*))\) with \d+ output", _DAG, hint="output partitions"
    ),
    _Rule("final", rf"^Final stage: {_STAGE}", _DAG, hint="Final stage"),
    _Rule("parents", rf"^(?:Parents of final stage|Missing parents found for {_STAGE}): (?P<list>.*)", _DAG),
    _Rule("stage", rf"^Submitting (?P<tasks>\d{{1,9}}) missing tasks from {_STAGE}", _DAG, hint="missing tasks"),
    _Rule(
        "stage_end",
        rf"^{_STAGE} \((?P<site>(?s:.*?))\) (?:finished in|failed in .*?(?: due to (?P<why>(?s:.*))|$))",
        _DAG,
        hint=" finished in ",
    ),
    _Rule("job_end", rf"^Job {_JOB} (?P<outcome>finished|failed): ", _DAG),
    _Rule(
        "task",
        rf"^Starting {TASK_WITH_ID}{_PLACE}(?:, partition (?P<partition>\d{{1,9}}))?(?:, (?P<locality>[A-Z_]+))?",
        _TASKS,
        hint="Starting task",
    ),
    _Rule("task_end", rf"^Finished {TASK_WITH_ID}\) in (?P<ms>\d{{1,12}}) ms{_PLACE}", _TASKS, hint=" ms on "),
    _Rule("task_lost", rf"^Lost {TASK_WITH_ID}{_PLACE}\)?: (?P<why>(?s:.*))", _TASKS, hint="Lost task"),
    _Rule("task_late", rf"^Ignoring task-finished event for {TASK.removeprefix('task ')}", _TASKS),
    _Rule(
        "task_orphaned",
        r"^(?:Task |.*\(TID )(?P<id>\d{1,18})\)? "
        r"(?P<why>failed because while it was being computed|had a not serializable result)",
        _TASKS,
    ),
    _Rule("executor", r"^Registered executor.* with ID (?P<executor>\w+)"),
    _Rule("cores", r"^Executor added: \S+/(?P<executor>\w+) on .* with (?P<cores>\d{1,6}) core"),
    _Rule(
        "executor_lost",
        r"^(?:Lost executor|Executor) (?P<executor>\w+) on \S+?:? (?P<why>killed by driver.*|(?<=: )(?s:.*))",
        "org.apache.spark.scheduler",
    ),
    _Rule("failed", r"^Final app status: FAILED, exitCode: (-?\d{1,9})"),
    _Rule("succeeded", r"^Final app status: SUCCEEDED"),
    _Rule("shutdown_hook", r"^Invoking stop\(\) from shutdown hook", _CONTEXT),
    _Rule("starved", r"^Initial job has not accepted any resources"),
)
_REASONS = re.compile(
    r"(TaskKilled|TaskCommitDenied|Resubmitted|FetchFailed|ExecutorLostFailure|TaskResultLost|UnknownReason)"
)
_ENDS_JOBS = re.compile(r"Job aborted|cancelled")
_SUCCESS = EndReason("Success")
_PASSES = 4


def _sharpened_times(
    lines: Sequence[Line], resolution_ms: int, floor_ms: int, running: dict[int, TaskStart]
) -> list[int]:
    """The earliest times that fit the timestamps, the lines' order and the tasks' logged durations."""
    times = [time for _, _, time in lines]
    if resolution_ms <= 1:
        return times
    latest = [time + resolution_ms - 1 for time in times]
    starts = {match["id"]: at for at, (name, match, _) in enumerate(lines) if name == "task"}
    tasks = [(starts.get(m["id"]), int(m["ms"])) if name == "task_end" else (None, 0) for name, m, _ in lines]
    for at, (start, took) in enumerate(tasks):
        if start is None and took and (earlier := running.get(int(lines[at][1]["id"]))):
            times[at] = max(times[at], earlier.task_info.launch_time + took)
    for _ in range(_PASSES):
        before, earliest = times[:], floor_ms
        for at, (start, took) in enumerate(tasks):
            # Comparisons, as calls of min and max would take a twentieth of the time to read a log.
            if times[at] > earliest:
                earliest = times[at]
            if start is not None and times[start] + took > earliest:
                earliest = times[start] + took
            if earliest > latest[at]:
                earliest = latest[at]
            if start is not None and earliest - took > times[start]:
                times[start] = min(earliest - took, latest[start])
            times[at] = earliest
        if times == before:
            break
    return times


class DriverLog:
    """Takes one application's lines in order. Each rule has the method of its name."""

    def __init__(self) -> None:
        self.name: str | None = None
        self.tasks = BitMap64()
        self.only_waited = False
        """Whether the only sign of work is the warning that it has no executors."""
        self._events: list[schema.Event] = []
        self._now = self._next_stage = 0
        self._exit_code: int | None = None
        self._running: dict[int, TaskStart] = {}
        self._jobs: dict[int, JobStart] = {}  # Those that are running.
        self._final: dict[int, int] = {}
        self._last_job: JobStart | None = None
        self._parents: dict[int, list[int]] = {}
        self._submissions: Counter[int] = Counter()
        self._stages: dict[int, StageInfo] = {}
        self._cores: dict[str, int] = {}

    def events(self, lines: Sequence[Line], resolution_ns: int, count: int | None = None) -> list[schema.Event]:
        """Those of the first `count` lines. A job's event grows with the lines that announce it."""
        self._events = []
        times = _sharpened_times(lines, resolution_ns // MS, self._now, self._running)
        for (name, match, _), time_ms in zip(lines[:count], times, strict=False):
            self._now = time_ms
            if handler := getattr(self, f"_on_{name}", None):
                handler(match)
        return self._events

    def forget(self) -> None:
        """Let go of the tasks that have ended."""
        self.tasks = BitMap64(self._running)

    def _on_version(self, match: re.Match[str]) -> None:
        self._events.append(schema.LogStart(match[1]))

    def _on_submitted(self, match: re.Match[str]) -> None:
        self.name = match[1]

    def _on_stopping(self, match: re.Match[str]) -> None:
        self._exit_code = self._exit_code or int(match[1])

    _on_failed = _on_stopping

    def _on_stopped(self, _: re.Match[str]) -> None:
        self._events.append(schema.ApplicationEnd(self._now, self._exit_code))

    def _on_starved(self, _: re.Match[str]) -> None:
        if not (self._submissions or self.only_waited):
            self.only_waited = True
            stage = StageInfo(0, submission_time=self._now)
            self._events += [JobStart(0, self._now, stage_ids=[0]), schema.StageSubmitted(stage)]

    def _on_job(self, match: re.Match[str]) -> None:
        job = JobStart(int(match["job"]), self._now, properties={"callSite.short": match["site"]})
        self._last_job = self._jobs[job.job_id] = job
        self._events.append(job)

    def _on_final(self, match: re.Match[str]) -> None:
        """A job's new stages are numbered as it arrives, the final one last."""
        stage = int(match["stage"])
        if self._last_job:
            self._final[self._last_job.job_id] = stage
            self._last_job.stage_ids = [*range(max(self._next_stage, stage - 1000), stage), stage]
        self._next_stage = max(self._next_stage, stage + 1)

    def _on_parents(self, match: re.Match[str]) -> None:
        parents = [int(id) for id in re.findall(r"Stage (\d{1,9})", match["list"])]
        if match["stage"]:
            self._parents[int(match["stage"])] = sorted({*parents, *self._parents.get(int(match["stage"]), ())})
        elif self._last_job and self._last_job.stage_ids:
            self._parents[self._last_job.stage_ids[-1]] = parents
            self._last_job.stage_ids[:0] = parents

    def _on_stage(self, match: re.Match[str]) -> None:
        id = int(match["stage"])
        site = re.search(r"\[\d+\] at (.*?)\)(?: \(first|$)", match.string)
        self._stages[id] = StageInfo(
            id,
            stage_attempt_id=self._submissions[id],
            stage_name=site[1] if site else None,
            number_of_tasks=int(match["tasks"]),
            parent_ids=self._parents.get(id, []),
            submission_time=self._now,
        )
        self._submissions[id] += 1
        self._events.append(schema.StageSubmitted(self._stages[id]))

    def _on_stage_end(self, match: re.Match[str]) -> None:
        id = int(match["stage"])
        why = (match["why"] or "failed") if ") failed in " in match[0] else None
        if info := self._stages.pop(id, None):
            info.stage_name, info.completion_time, info.failure_reason = match["site"], self._now, why
            self._events.append(schema.StageCompleted(info))
        # A map-stage job's end is not logged, nor is that of any job which was submitted asynchronously.
        for job, start in list(self._jobs.items()):
            if (id in start.stage_ids and _ENDS_JOBS.search(why)) if why else self._final.get(job) == id:
                self._end_job(job, why)

    def _on_job_end(self, match: re.Match[str]) -> None:
        self._end_job(int(match["job"]), "the job failed" if match["outcome"] == "failed" else None)

    def _end_job(self, id: int, why: str | None) -> None:
        self._final.pop(id, None)
        if self._jobs.pop(id, None):
            result = schema.JobResult("JobFailed", schema.Thrown(why)) if why else schema.JobResult("JobSucceeded")
            self._events.append(schema.JobEnd(id, result, self._now))

    def _task(self, match: re.Match[str]) -> TaskStart:
        """A task that has ended is not running again, whatever more is said of it."""
        if not (task := self._running.get(id := int(match["id"]))):
            task = task_start(match.groups(), match["executor"] or match["host"], 0)
            task.task_info.host = match["host"]
            if id not in self.tasks:
                self.tasks.add(id)
                self._running[id] = task
        return task

    def _on_task(self, match: re.Match[str]) -> None:
        info = (task := self._task(match)).task_info
        info.launch_time, info.partition_id, info.locality = self._now, int(match["partition"] or -1), match["locality"]
        self._events.append(task)

    def _end_task(self, id: int, reason: EndReason) -> None:
        if task := self._running.pop(id, None):
            self._events.append(task_end(task, self._now, reason))

    def _on_task_end(self, match: re.Match[str]) -> None:
        self._task(match).task_info.launch_time = self._now - int(match["ms"])
        self._end_task(int(match["id"]), _SUCCESS)

    def _on_task_lost(self, match: re.Match[str]) -> None:
        task, why = self._task(match), match["why"]
        if not (known := _REASONS.match(why)):
            reason = EndReason("ExceptionFailure", re.split("[: ]", why, maxsplit=1)[0], full_stack_trace=why)
            self._end_task(int(match["id"]), reason)
        elif known[1] == "Resubmitted":
            self._events.append(task_end(task, self._now, EndReason(known[1])))
        else:
            self._end_task(int(match["id"]), EndReason(known[1], message=why[known.end() :].strip()))

    def _on_task_late(self, match: re.Match[str]) -> None:
        named = tuple(map(int, match.groups()))
        for id, task in list(self._running.items()):
            if (task.task_info.index, task.task_info.attempt, task.stage_id, task.stage_attempt_id) == named:
                self._end_task(id, _SUCCESS)

    def _on_task_orphaned(self, match: re.Match[str]) -> None:
        reason = "ExecutorLostFailure" if "computed" in match["why"] else "ExceptionFailure"
        self._end_task(int(match["id"]), EndReason(reason, message=match.string))

    def _on_cores(self, match: re.Match[str]) -> None:
        self._cores[match["executor"]] = int(match["cores"])

    def _on_executor(self, match: re.Match[str]) -> None:
        info = schema.ExecutorInfo(total_cores=self._cores.get(match["executor"]))
        self._events.append(schema.ExecutorAdded(match["executor"], info, self._now))

    def _on_executor_lost(self, match: re.Match[str]) -> None:
        self._events.append(schema.ExecutorRemoved(match["executor"], self._now, match["why"]))
