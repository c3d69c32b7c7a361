"""The exception that ended a driver's program. Spark's shutdown hook logs exit code 0 even after one."""

import re

import obsdk
from obsdk_spark.read.events.failures import outcome, shortened

_NO_START = "Error initializing SparkContext."
_OPENINGS = ('Exception in thread "main"', "User class threw exception:", _NO_START)
_FATAL = (
    *("Uncaught exception in thread Thread[", "[Container in shutdown] Uncaught exception", "uncaught error in thread"),
    *("Executor self-exiting due to", "Exit as unable to send heartbeats", "Application has been killed. Reason"),
    "Final app status: FAILED, exitCode: 11",
)
_JOB, _HOOK = "Got job ", "Invoking stop() from shutdown hook"
_STOPPED, _SUCCEEDED = "Successfully stopped SparkContext", "Final app status: SUCCEEDED"
_TELLING = re.compile("|".join(map(re.escape, (_JOB, _HOOK, _STOPPED, _SUCCEEDED, *_FATAL, *_OPENINGS))))
_ORDERLY = re.compile("Driver commanded|disassociated|decommission")
_IN_MAIN = re.compile(rf"^(?:{'|'.join(map(re.escape, _OPENINGS))})\s*(\S.*)", re.M | re.S)
# Only a traceback that reached the top of the program starts there.
_IN_SCRIPT = re.compile(
    r'^Traceback \(most recent call last\):\n\s*File "[^\n]*, in (?:<module>|_run_module_as_main)\n(?: [^\n]*\n)*', re.M
)
_IN_WORKER = re.compile(r"pyspark/(?:daemon|worker)\.py")


def fail(app: obsdk.Application, trace: str) -> None:
    """The driver's own trace has the line of the program that ran the job."""
    row = outcome(trace)
    app.status, app.error = "failed", app.error or row["error"]
    app.add("span", id=app.ROOT, error=row["error"], stack_trace=row["stack_trace"])


class Uncaught:
    """Neither the JVM nor Python prints it through log4j, so it trails whichever record came before."""

    def __init__(self) -> None:
        self.in_main: str | None = None
        self.in_script: str | None = None
        self.fatal: obsdk.LogRecord | None = None
        """The first error after which Spark ended the process or the context."""
        self._caught: str | None = None
        """A traceback after which the script itself stopped the context. It ran no further job, so it gave up."""
        self._exiting = self._failed_to_start = False

    def take(self, record: obsdk.LogRecord) -> None:
        message = record.message
        if not (record.exception or "\n" in message or _TELLING.match(message)):
            return
        if message.startswith(_JOB):  # The program caught it, and went on.
            self.in_script, self.in_main = None, None if self._failed_to_start else self.in_main
        elif message.startswith(_HOOK):
            self._exiting = True
        elif message.startswith(_STOPPED) and self.in_script and not self._exiting:
            self._caught, self.in_script = self.in_script, None
        elif message.startswith(_SUCCEEDED):
            self._caught = None
        if not self.fatal and message.startswith(_FATAL) and not _ORDERLY.search(message):
            self.fatal = record
        if self.in_main or not (record.exception or "\n" in message or message.startswith(_OPENINGS)):
            return
        trace = record.exception or ""
        text = trace if trace.startswith(message) else f"{message}\n{trace}"  # With no header, it is its own message.
        if found := _IN_MAIN.search(text):
            self.in_main, self._failed_to_start = shortened(found[1]), found[0].startswith(_NO_START)
        for found in _IN_SCRIPT.finditer(text):
            if not self.in_script and not _IN_WORKER.search(found[0]):
                self.in_script = shortened(text[found.start() :])

    def add_last_words(self, app: obsdk.Application, process_id: str) -> None:
        if self._caught and not (self.in_script or self.in_main):
            app.error = None
            fail(app, self._caught)
        if record := self.fatal:
            row = outcome(record.exception or record.message) | {"start_ns": record.time_ns, "end_ns": record.time_ns}
            app.add("span", id=f"error:{process_id}", kind="error", parent_id=app.ROOT, process_id=process_id, **row)
