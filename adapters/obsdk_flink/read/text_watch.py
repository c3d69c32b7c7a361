"""What `watch` can have of a JobManager's text log: the tasks of batch jobs, and when jobs end."""

import re
from collections.abc import Sequence

import obsdk
from obsdk_flink.read.job import TERMINAL_STATES
from obsdk_flink.read.rules import RULES

_NO_BUSY_TIME = "job {} is a stream, and a text log has no busy times; watch the JobManager's URL, or a capture"


class TextWatch(obsdk.LogReader):
    def __init__(self, loader: obsdk.Loader) -> None:
        super().__init__(loader)
        self._graphs: dict[str, str] = {}
        """By job."""
        self._batch_jobs: dict[str, obsdk.Application] = {}
        """By graph."""
        self._vertexwise, self._deploying_ns = False, 0

    def feed(self, log: obsdk.ProcessLog, records: Sequence[obsdk.LogRecord]) -> None:
        matcher = log.matcher(RULES)
        for record in records:
            match matcher(record):
                case "graph", line:
                    self._graphs[line["job"]] = line["graph"]
                case "scheduling", line:  # It names no job, but the next line of that job's does.
                    self._vertexwise = line["strategy"].startswith("Vertexwise")
                case "job_state", line:
                    self._job_state(self.loader.application("flink", line["job"]), line["state"], record.time_ns)
                case "master_state" | "deployed", line if app := self._batch_jobs.get(line["id"][:32]):
                    self._task_state(app, line, record.time_ns)

    def _job_state(self, app: obsdk.Application, state: str, time_ns: int) -> None:
        graph = self._graphs.get(app.id, app.id)
        if state in TERMINAL_STATES:
            app.ended, app.end_ns = True, time_ns
            self._batch_jobs.pop(self._graphs.pop(app.id, app.id), None)
        elif state == "RUNNING" and self._vertexwise:
            self._batch_jobs[graph], self._vertexwise = app, False
        elif state == "RUNNING" and graph not in self._batch_jobs:
            self.loader.warn(_NO_BUSY_TIME.format(app.id), "no_work")

    def _task_state(self, app: obsdk.Application, line: re.Match[str], time_ns: int) -> None:
        task, stage, state = f"task:{line['id']}", f"stage:{line['id'].split('_')[1]}", line.groupdict().get("state")
        if state == "DEPLOYING":
            app.add("span", id=stage, kind="stage", name=line["name"])
            self._deploying_ns = time_ns
        elif state is None:  # The line after that one says where.
            place = {"parent_id": stage, "process_id": f"taskmanager:{line['worker']}"}
            app.add("span", id=task, kind="task", start_ns=self._deploying_ns, **place)
        elif state in TERMINAL_STATES:
            app.add("span", id=task, end_ns=time_ns)
