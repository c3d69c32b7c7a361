"""What a capture says of the profiles that its JVMs recorded."""

from collections.abc import Iterator
from typing import Annotated

import msgspec

import obsdk
from obsdk_profile._tables import REMEDIES, Placement, store
from obsdk_profile.read.recording import Gauge, Recording

_Time = Annotated[int, msgspec.Meta(ge=-(2**61), le=2**61)]
_SPY_STARTS_NS = 2 * 10**9  # PythonWorkers.java looks for workers once a second, and waits to see each one busy.
_PROCESS = """
    select id from process where pid = ? and boot_id is not distinct from ? and pid_namespace is not distinct from ?
    and (boot_id is not null or host is not distinct from ?) order by abs(start_ns - ?) nulls last"""


class FileFacts(msgspec.Struct):
    """The data of the `profile.file` events that name one file."""

    name: str
    wall_minus_mono: _Time | None = None
    cpu_ns: _Time | None = None
    kept: bool = True
    pid: _Time = 0
    mono: _Time = 0
    millis: list[Annotated[int, msgspec.Meta(ge=0, le=2**36)]] = []
    states: str = ""


def name_uncovered_python(app: obsdk.Application) -> None:
    """For when no JVM has said why, as off Linux."""
    code = "profile_python_not_covered"
    [(workers, longest_ns)] = app.sql(
        """select count(*), max(coalesce(end_ns, ?) - start_ns)
           from span where kind = 'phase' and ends_with(id, ':python')""",
        app.end_ns,
    )
    explained = any(gap.code == code for gap in app.gaps)
    if workers and not explained and not app.sql("from recording where profiler = 'py-spy' limit 1"):
        remedy = REMEDIES[code]
        if (longest_ns or 0) < _SPY_STARTS_NS:
            remedy = f"profile a longer run, as py-spy can take 2 s to start on a busy worker; failing that, {remedy}"
        app.add_gap(code, "Python workers' stacks are not covered: py-spy sampled none of them", remedy)


class ProfiledJvm:
    def __init__(self, log: obsdk.ProcessLog, apps: list[obsdk.Application]) -> None:
        self.log = log
        self.homes = [(app, found) for app in apps if (found := self._process(app, log.pid))]
        self._losses = Recording("jvm", log.pid, log.host)
        self.files = self._read_files()
        self.unread = {name for name, facts in self.files.items() if facts.kept}

    def places(self, facts: FileFacts) -> list[Placement]:
        """JFR keeps the host's wall clock, and the model keeps the capture's corrected monotonic one."""
        shift = (self.log.monotonic_offset_ns or 0) - (facts.wall_minus_mono or 0)
        homes = [(app, self._process(app, facts.pid)) for app, _ in self.homes] if facts.pid else self.homes
        return [Placement(app, process, clock_shift_ns=shift) for app, process in homes]

    def complete_threads(self, recording: Recording) -> None:
        """A capture has a thread's OS id only if the thread itself logged, on Linux. The profiler knows them all."""
        for java_id, thread in self.log.threads.items():
            if thread.os_tid is None and (os_tid := recording.os_tids.get(java_id)):
                thread.os_tid = os_tid
                for app, _ in self.homes:
                    app.sql("update thread set os_tid = ?, inferred = false where id = ?", os_tid, thread.id)

    def store_the_rest(self) -> None:
        """Its gauges, and whatever kept it from profiling."""
        rest = self._losses
        for record, data in self._events("profile.gauges"):
            rest.gauges += [Gauge(k, record.time_ns, v) for k, v in data.items() if isinstance(v, int | float)]
        for _, data in self._events("profile.problem"):
            rest.gap(str(data.get("code")), str(data.get("message")))
        rest.gap("profile_file_missing", "profile files that the JVM began are not in the capture", len(self.unread))
        for app, process in self.homes:
            store(rest, self.log.source, Placement(app, process))
            for _, data in self._events("profile.start"):
                if stages := data.get("stages"):  # obsdk's own option, which add_settings would hide as unknown
                    app.add("setting", name="obsdk.profile.stages", value=str(stages))

    def _process(self, app: obsdk.Application, pid: int | None) -> str | None:
        log = self.log
        found = app.sql(_PROCESS, pid, log.boot_id, log.pid_namespace, log.host, log.start_ns)
        return found[0][0] if found else None

    def _read_files(self) -> dict[str, FileFacts]:
        merged: dict[object, dict[str, object]] = {}
        for _, data in self._events("profile.file"):
            merged.setdefault(str(data.get("name")), {}).update(data)
        files = {}
        for data in merged.values():
            try:
                facts = msgspec.convert(data, FileFacts)
                files[facts.name] = facts
            except msgspec.ValidationError as error:
                self._losses.gap("profile_damaged", f"the record of a profile file is damaged ({error})")
        return files

    def _events(self, name: str) -> Iterator[tuple[obsdk.LogRecord, dict[str, object]]]:
        return ((record, data) for record in self.log.events(name) if isinstance(data := record.data, dict))
