"""Requests to a JobManager or a history server."""

import re
import weakref
from contextlib import suppress
from typing import TypeVar

import httpx

import obsdk
from obsdk_flink.read import responses as rest

T = TypeVar("T")

_PROBE_TIMEOUT_S = 15
_TIMEOUT_S = 60
_MAX_RESPONSE_BYTES = 1 << 28
_JOB_PATH = re.compile(r"/jobs/([0-9a-f]{32})(/.*)?$")
_FAULTS = (httpx.HTTPError, httpx.InvalidURL, OSError, UnicodeError)


class Server:
    def __init__(self, source: obsdk.Source) -> None:
        """`version` stays None if it is no Flink. `wanted` is the job that the URL names, for the API or the web UI."""
        self.name, self.paged = source.name, False
        self.version: str | None = None
        self.fault: str | None = None
        """Why it stopped answering. It is not asked again, since every request would wait as long."""
        self._client = httpx.Client(follow_redirects=True)
        weakref.finalize(self, self._client.close)
        with suppress(*_FAULTS):
            url = httpx.URL(source.url or "")
            named = _JOB_PATH.search(url.path) or re.search(r"/([0-9a-f]{32})\b", url.fragment)
            self.wanted = named[1] if named else None
            # The login is kept out of the address, since httpx logs every URL.
            self._auth = (url.username, url.password) if url.userinfo else None
            path = re.sub(r"/(jobs/overview|index\.html)$", "", _JOB_PATH.sub("", _written_path(url)))
            # A last `/jobs` is the API's list of jobs, or the end of a gateway's prefix.
            for prefix in dict.fromkeys((path.removesuffix("/jobs"), path)):
                self._base, self.fault = url.copy_with(userinfo=b"", path=prefix or "/", fragment=None), None
                if config := self.get("/config", rest.ServerConfig, _PROBE_TIMEOUT_S):
                    self.version = config.flink_version
                    return

    def jobs(self, timeout: float = _TIMEOUT_S) -> dict[str, rest.JobDetails] | None:
        if not (overview := self.get("/jobs/overview", rest.Overview, timeout)):
            return None
        oldest_first = sorted(overview.jobs, key=lambda job: job.start_time)
        return {job.jid: job for job in oldest_first if self.wanted in (None, job.jid)}

    def fetch(self, path: str, timeout: float = _TIMEOUT_S) -> bytes | None:
        status, body = self.ask("GET", path, timeout=timeout)
        return body if httpx.codes.is_success(status) else None

    def get(self, path: str, shape: type[T], timeout: float = _TIMEOUT_S) -> T | None:
        """None if there is no such answer."""
        return rest.decoded(self.fetch(path, timeout), shape)

    def ask(self, method: str, path: str, body: object = None, timeout: float = _TIMEOUT_S) -> tuple[int, bytes]:
        """The status and the answer; 0 and nothing after a `fault`."""
        if self.fault:
            return 0, b""
        path, _, query = path.partition("?")
        url = self._base.copy_with(path=_written_path(self._base) + path)
        if query := "maxExceptions=10000" if path.endswith("/exceptions") else query:
            url = url.copy_merge_params(query)
        try:
            with self._client.stream(method, url, json=body, auth=self._auth, timeout=timeout) as response:
                self.paged |= "next" in response.links or response.status_code == httpx.codes.PARTIAL_CONTENT
                return response.status_code, _body(response)
        except _FAULTS as error:
            self.fault = f"{type(error).__name__}: {error}"
            return 0, b""


def _written_path(url: httpx.URL) -> str:
    """With its escapes, which `url.path` takes off."""
    return url.raw_path.decode().partition("?")[0].rstrip("/")


def _body(response: httpx.Response) -> bytes:
    body = bytearray()
    for chunk in response.iter_bytes():
        body += chunk
        if len(body) > _MAX_RESPONSE_BYTES:
            raise httpx.DecodingError(f"a response is over {obsdk.format_bytes(_MAX_RESPONSE_BYTES)}")
    return bytes(body)
