"""Find the kernel traces among the sources, and give each to the applications that ran while it was made."""

import tempfile
from pathlib import Path, PurePosixPath

import obsdk
from obsdk_kernel import _PACKET, _PERF
from obsdk_kernel._recording import Recording
from obsdk_kernel.analyse.attach import attach
from obsdk_kernel.analyse.matching import Match, match_threads
from obsdk_kernel.analyse.timeline import Timeline
from obsdk_kernel.ctf.logs import process_logs
from obsdk_kernel.ctf.reader import read_ctf
from obsdk_kernel.perf.reader import read_perf


def read(loader: obsdk.Loader, sources: list[obsdk.Source]) -> None:
    recordings = _recordings(loader, sources)
    timelines = [Timeline(recording) for recording in recordings]
    # Where two cover the same time, the first is used.
    scheduled = sorted((t for t in timelines if len(t.states["life"])), key=lambda t: not t.has_wakeups)
    logs = [log for recording in recordings for log in process_logs(recording, scheduled)]
    marks: dict[str, list[int]] = {}
    if logs:
        obsdk.interpret_logs(logs, loader)
        for record in (record for log in logs for record in log.records):
            if record.thread:
                marks.setdefault(record.thread.id, []).append(record.time_ns)
    applications = list(loader.applications)
    for timeline in scheduled:
        matches = {app: match for app in applications if (match := match_threads(app, timeline, marks))}
        for app, match in matches.items():
            attach(app, timeline, match)
        if not matches:
            _stand_alone(loader, timeline)
            if applications:
                loader.warn(f"{timeline.recording.place}: it holds no thread of the jobs given, so it is shown apart")
    for timeline in timelines:
        if timeline not in scheduled and "log" not in timeline.recording.events:
            _account_for_empty(loader, timeline.recording)


def _recordings(loader: obsdk.Loader, sources: list[obsdk.Source]) -> list[Recording]:
    streams = [source for source in sources if source.head.startswith(_PACKET)]
    recordings = []
    for source in (source for source in sources if source not in streams):
        try:
            if source.head.startswith(_PERF):
                recordings.append(read_perf(b"".join(source.chunks()), source.name))
            else:
                own = [stream for stream in streams if stream.path.parent == source.path.parent]
                recordings.append(_read_trace(source, own + _claim_the_rest(loader, source.path.parent)))
        except obsdk.InputError as error:
            loader.reject(error)
    described = {source.path.parent for source in sources if not source.head.startswith(_PERF + _PACKET)}
    for directory in sorted({stream.path.parent for stream in streams} - described):
        message = f"{directory}: CTF streams cannot be read without their metadata file; give the whole directory"
        loader.reject(obsdk.InputError(message))
    return recordings


def _claim_the_rest(loader: obsdk.Loader, directory: PurePosixPath) -> list[obsdk.Source]:
    """Streams whose start is damaged. Indexes and empty streams are claimed too, and not needed."""
    loader.claim(lambda s: s.path.parent == directory / "index" or (s.path.parent == directory and not s.head))
    return loader.claim(lambda source: source.path.parent == directory and b"\0" in source.head)


def _read_trace(metadata: obsdk.Source, streams: list[obsdk.Source]) -> Recording:
    """bt2 wants a directory of plain files, and the sources may be compressed, archived or remote."""
    place = str(metadata.path.parent)
    if not streams:
        raise obsdk.InputError(f"{place}: this CTF trace has no stream files; give its whole directory")
    with tempfile.TemporaryDirectory(prefix="obsdk-ctf-") as directory:
        for name, source in {**{stream.path.name: stream for stream in streams}, "metadata": metadata}.items():
            copy = Path(directory, name)
            if source.local_path and _is_plain(source.local_path, source.head):
                copy.symlink_to(source.local_path.resolve())
            else:
                with copy.open("wb") as file:
                    file.writelines(source.chunks())
        return read_ctf(Path(directory), place)


def _is_plain(path: Path, head: bytes) -> bool:
    with path.open("rb") as file:
        return file.read(16) == head[:16]


def _host_application(loader: obsdk.Loader, recording: Recording) -> obsdk.Application:
    app = loader.application("kernel", recording.host or recording.place, run=recording.boot_id)
    app.streaming = True  # with no tasks there is no critical path
    if recording.start <= recording.end:
        start, end = (time + (recording.epoch_offset_ns or 0) for time in (recording.start, recording.end))
        app.start_ns, app.end_ns = min(start, app.start_ns or start), max(end, app.end_ns or end)
        app.ended = True
    return app


def _stand_alone(loader: obsdk.Loader, timeline: Timeline) -> None:
    app = _host_application(loader, timeline.recording)
    if timeline.recording.epoch_offset_ns is None:
        app.notes.append("The trace has no wall clock, so its times count from the host's boot.")
    attach(app, timeline, Match(timeline.recording.epoch_offset_ns or 0))


def _account_for_empty(loader: obsdk.Loader, recording: Recording) -> None:
    """A trace that gave nothing is a gap of the applications on its host."""
    jobs = [app for app in loader.applications if app.framework != "kernel"]
    owners = [app for app in jobs if any(recording.is_of(*row) for row in app.sql("select host, boot_id from process"))]
    message = f"none of its {recording.events_read:,} events is a context switch or a log4j event"
    recording.gap("kernel_no_scheduler_events", message, "record sched_switch and sched_waking")
    for app in owners or [_host_application(loader, recording)]:
        recording.report_to(app)
