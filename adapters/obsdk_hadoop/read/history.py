"""Read job histories, and the configurations that lie beside them."""

import re
from itertools import chain
from xml.etree import ElementTree

import obsdk
from obsdk_hadoop.read import counters
from obsdk_hadoop.read.events import COPY_AGAIN, Counters, Event, Loss, events
from obsdk_hadoop.read.job import JOB_ID, Attempt, Job, Master
from obsdk_hadoop.read.tables import write

_JOB_OUTCOMES = {"JOB_FINISHED": "succeeded", "JOB_FAILED": "failed", "JOB_ERROR": "failed", "JOB_KILLED": "cancelled"}
_ATTEMPT_OUTCOMES = {"FINISHED": "succeeded", "FAILED": "failed", "KILLED": "killed"}
_ATTEMPT_EVENT = re.compile(r"(?:MAP|REDUCE)_ATTEMPT_(STARTED|FINISHED|FAILED|KILLED)")


def read(loader: obsdk.Loader, histories: list[obsdk.Source]) -> None:
    # Each attempt of the application master leaves a file in the staging directory; the last knows most.
    for source in sorted(histories, key=lambda source: source.name):
        with loader.reading():
            _read_history(loader, source)
    jobs = {app.id: app for app in loader.applications if app.framework == "hadoop"}

    def owner(source: obsdk.Source) -> obsdk.Application | None:
        """Only its name says whose a `JOB_conf.xml` or a `.summary` is."""
        return jobs.get(match[0]) if (match := JOB_ID.match(source.path.name)) else None

    loader.claim(lambda source: owner(source) and b"jobId=" in source.head[:8])  # It repeats the history.
    for source in loader.claim(lambda source: owner(source) and b"<configuration" in source.head[:4096]):
        if app := owner(source):
            _read_configuration(app, source)


def _read_configuration(app: obsdk.Application, source: obsdk.Source) -> None:
    try:
        content = source.read()
        if b"<!ENTITY" in content:
            raise ValueError("it declares entities, which Hadoop never writes")
        # A UTF-16 file arrives as UTF-8, whatever it declares.
        properties = ElementTree.fromstring(content.decode(errors="replace").lstrip()).iter("property")
    except (ElementTree.ParseError, ValueError, obsdk.InputError) as error:
        app.add_gap("bad_configuration", f"{source.name}: {error}; advice cannot use the job's settings", COPY_AGAIN)
    else:
        app.add_settings({name: p.findtext("value") for p in properties if (name := p.findtext("name"))})
    source.report_damage(app)


def _read_history(loader: obsdk.Loader, source: obsdk.Source) -> None:
    losses: list[Loss] = []
    stream, opening, id = events(source, losses), [], None
    while not id and (event := next(stream, None)):
        opening.append(event)
        id = _job_id(event)
    if not id:
        cause = losses[0].message if losses else "the history names no job yet"
        raise obsdk.InputError(f"{source.name}: {cause}; {COPY_AGAIN}")
    job, app = Job(id), loader.application("hadoop", id, run=id)
    for event in chain(opening, stream):
        if not (change := _ATTEMPT_EVENT.fullmatch(event.type)):
            _apply_to_job(app, job, event)
        elif attempt := job.attempt(event.attempt_id or ""):
            _apply_to_attempt(app, attempt, event, change[1])
            if change[1] == "FINISHED" and attempt.start is None:
                losses.append(Loss("missing_events", f"{attempt.id} ends but never starts"))
        else:
            losses.append(Loss("bad_event", f"{event.type} names no attempt of {job.id}"))
    write(app, job)
    for code, message in losses:
        app.add_gap(code, f"{source.name}: {message}", COPY_AGAIN)
    source.report_damage(app)


def _apply_to_job(app: obsdk.Application, job: Job, event: Event) -> None:
    if event.type in _JOB_OUTCOMES:
        job.status, job.end, job.diagnostics = _JOB_OUTCOMES[event.type], _ns(event.finish_time), event.diagnostics
        counters.store(app, job.span_id, _flat(event.total_counters))
    elif event.type == "AM_STARTED":
        job.masters.append(Master(_ns(event.start_time), event.container_id, event.node_manager_host))
    elif event.type in ("JOB_SUBMITTED", "JOB_INFO_CHANGED", "JOB_INITED", "JOB_QUEUE_CHANGED"):
        job.submitted = _ns(event.submit_time) or job.submitted
        job.launched = _ns(event.launch_time) or job.launched
        job.name, job.user = event.job_name or job.name, event.user_name or job.user
        job.queue = event.job_queue_name or job.queue
        if event.type == "JOB_INITED":
            job.uber = event.uberized
            job.tasks = {"map": event.total_maps or 0, "reduce": event.total_reduces or 0}
    elif not event.type.startswith("TASK_"):  # A task's events repeat those of its attempts.
        app.ignored_events[event.type] += 1


def _apply_to_attempt(app: obsdk.Application, attempt: Attempt, event: Event, change: str) -> None:
    if change == "STARTED":
        attempt.start, attempt.container = _ns(event.start_time), event.container_id
        attempt.host, attempt.locality = event.tracker_name, event.locality
        attempt.speculative = event.avataar == "SPECULATIVE" if event.avataar else None
        return
    attempt.finish(_ATTEMPT_OUTCOMES[change], _ns(event.finish_time), event.error)
    attempt.counters |= counters.store(app, attempt.span_id, _flat(event.counters))
    if change == "FINISHED":
        attempt.map_end, attempt.shuffle_end = _ns(event.map_finish_time), _ns(event.shuffle_finish_time)
        attempt.sort_end = _ns(event.sort_finish_time)


def _job_id(event: Event) -> str | None:
    """Every id of a job's parts holds the job's own."""
    match = re.match(r"[a-z]+_(\d{1,20}_\d{1,9})(?:_|$)", event.jobid or event.attempt_id or "")
    return match and f"job_{match[1]}"


def _ns(millis: int) -> int | None:
    return millis * 1_000_000 if millis > 0 else None


def _flat(listed: Counters | None) -> list[counters.Counter]:
    return [(group.name, c.name, c.value) for group in (listed.groups if listed else ()) for c in group.counts]
