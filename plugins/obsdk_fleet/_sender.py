"""Deliver the spans that wait in the state."""

import hashlib
import os
import threading

import obsdk
from obsdk_fleet._outbox import Outbox

_ENDPOINT_VARIABLES = ("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "OTEL_EXPORTER_OTLP_ENDPOINT")
_MOST_REFUSALS = 10


def endpoint_of_environment() -> str:
    return next(filter(None, map(os.environ.get, _ENDPOINT_VARIABLES)), "")


def destination(endpoint: str | None) -> str:
    """Names where spans go, without storing a URL that may hold a password."""
    return hashlib.sha256(obsdk.redact(endpoint or endpoint_of_environment()).encode()).hexdigest()[:16]


class Sender:
    def __init__(self, outbox: Outbox, client: obsdk.OtlpClient, hold_s: float = 0) -> None:
        self.problem: str | None = None
        """Why spans are still waiting."""
        self.partly_refused = 0
        self._outbox, self._client, self._hold_s = outbox, client, hold_s

    def send(self, stop: threading.Event | None = None, *, more_to_read: bool = False) -> None:
        """Go on until nothing waits, or until the receiver is found to be down."""
        refused: set[int] = set()
        problem = None
        while not (stop and stop.is_set()) and len(refused) < _MOST_REFUSALS:
            if not (request := self._outbox.next_request(more_to_read, self._hold_s)) or request[0] in refused:
                break
            id, spans = request
            result = self._client.resend(spans)
            why = None if result.ok else obsdk.redact("; ".join(result.messages)) or "some spans did not arrive"
            # OTLP forbids sending again a request that was taken in part.
            if not why or (result.accepted and not result.undelivered):
                self._outbox.sent(id, why)
                self.partly_refused += bool(why)
                continue
            self._outbox.not_sent(id, problem := why)
            if result.undelivered:
                break
            refused.add(id)
        self.problem = problem
