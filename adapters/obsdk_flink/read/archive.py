"""A job archive: the REST API's responses for one job, as JSON strings in one JSON file."""

import re

import msgspec

import obsdk
from obsdk_flink.read import responses as rest
from obsdk_flink.read.history import History
from obsdk_flink.read.tables import write

_STRING = rb'"[^"\\]*+(?:\\.[^"\\]*+)*+"'
_ENTRY = re.compile(rb'\{\s*"path"\s*:\s*%b\s*,\s*"json"\s*:\s*%b\s*\}' % (_STRING, _STRING))


class _Entry(msgspec.Struct):
    path: str
    json: str


class _Archive(msgspec.Struct):
    archive: list[_Entry]


def read(loader: obsdk.Loader, source: obsdk.Source) -> None:
    content = source.read()
    try:
        entries, damage = msgspec.json.decode(content, type=_Archive).archive, None
    except rest.UNREADABLE as error:
        entries, damage = _salvage(content), f"{source.name}: the archive is cut or damaged ({error})"
    responses = {entry.path: entry.json.encode() for entry in entries}
    overview = rest.decoded(responses.get("/jobs/overview"), rest.Overview)
    listed = {job.jid: job for job in overview.jobs} if overview else {}
    ids = dict.fromkeys(match[1] for path in responses if (match := re.match(r"/jobs/([0-9a-f]{32})(/|$)", path)))
    # Beside its jobs' archives, Flink 2.3 writes one for the application, which adds nothing.
    if not ids and (damage or not any(path.startswith("/applications") for path in responses)):
        cause = damage or f"{source.name}: the archive is not Flink's"
        loader.reject(obsdk.InputError(f"{cause}, and holds no job; copy it again from jobmanager.archive.fs.dir"))
    for id in [id for id in ids if f"/jobs/{id}" in responses] or list(ids)[:1]:
        job = History(responses.get, id, source.name).start(listed.get(id)).finish()
        app = loader.application("flink", id, run=job.start_ns)
        if damage:
            app.add_gap("cut_archive", damage, "copy it again, once the JobManager has finished writing it")
        write(app, job)
        source.report_damage(app)


def _salvage(content: bytes) -> list[_Entry]:
    """The entries that are whole. One that is needed and is not among them is reported as a missing part."""
    return [entry for text in _ENTRY.findall(content) if (entry := rest.decoded(text, _Entry))]
