"""Captures of both SDKs. Each process has a reader for its SDK's events."""

from collections.abc import Sequence

import msgspec

import obsdk
from obsdk_beam.read import java, python


class _Fault(msgspec.Struct):
    error: str


class Logs(obsdk.LogReader):
    last = True  # On Flink and Spark, it adds to their stages.

    def __init__(self, loader: obsdk.Loader) -> None:
        super().__init__(loader)
        self._python = python.Pipelines(loader)
        self._processes: dict[obsdk.ProcessLog, python.Process | java.Process] = {}
        self._jvms: list[java.Process] = []

    def read(self, logs: Sequence[obsdk.ProcessLog]) -> None:
        logs = sorted(logs, key=lambda log: log.id)
        self._python.begin([log for log in logs if log.runtime == "python"])
        super().read(logs)

    def feed(self, log: obsdk.ProcessLog, records: Sequence[obsdk.LogRecord]) -> None:
        if log not in self._processes:
            is_python = log.runtime == "python"
            self._processes[log] = python.Process(log, self._python) if is_python else java.Process(log, self.loader)
        for record in records:
            if record.event != "beam.fault":
                self._processes[log].take(record)
            elif fault := log.decode(record, _Fault):
                message = f"this Beam would not give its transforms' times ({fault.error})"
                log.add_gap("metrics_unreadable", message, "report Beam's version and the runner")

    def close(self, log: obsdk.ProcessLog) -> None:
        process = self._processes.pop(log, None)
        if isinstance(process, python.Process):
            process.close()
        elif process and not self.loader.watching:
            self._jvms.append(process)

    def finish(self) -> None:
        self._python.finish()
        java.finish(self.loader, self._jvms)
