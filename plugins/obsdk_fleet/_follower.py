"""`fleet --follow`: look at the root, analyse what is ready, publish, and again."""

import os
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from typing import Any

import obsdk
from obsdk_fleet._arrivals import Arrivals
from obsdk_fleet._engines import Pool
from obsdk_fleet._logs import Log
from obsdk_fleet._metrics import gauge, table_gauges
from obsdk_fleet._output import Output, check_places, opened
from obsdk_fleet._sender import Sender, endpoint_of_environment
from obsdk_fleet._summary import Fleet
from obsdk_fleet._worker import Result, Settings

_TICK_S = 0.25
# The wait after each of these steps is so many times as long as the step, which bounds its share of a core.
_GLANCE_WAIT, _SWEEP_WAIT, _TABLES_WAIT, _SITE_WAIT = 100, 200, 10, 10
_LOCAL_GLANCES_S, _REMOTE_GLANCES_S = (1, 4), (4, 1800)
_WORKERS_KEPT_S = 60
_SEND_EVERY_S, _RESEND_EVERY_S, _PUSH_EVERY_S = 0.5, 5, 5
_LAST_SEND_S = 5
_TEXT_HELD_S = 15
"""A run is sent once, so its text log's trace waits for a stored history, which says more."""


def follow(
    root: str | os.PathLike[str],
    output: str | os.PathLike[str],
    *,
    stop: threading.Event | None = None,
    dead_after_s: float = 900,
    metrics_port: str | int | None = None,
    metrics_endpoint: str | None = None,
    say: Callable[[str], None] = lambda message: None,
    workers: int | None = None,
    timeout_s: float = 600,
    memory_mb: int = 4096,
    export: bool = False,
    endpoint: str | None = None,
    retry_errors: bool = False,
    site: bool = True,
    **options: Any,
) -> Fleet:
    """Do as `fleet` does for each run as it ends, until `stop` is set.

    A run with no end has died once its log is unchanged for `dead_after_s`. `say` is given a line for each log and
    each trouble. Spans and metrics are also sent if the OTEL_* variables name an endpoint.
    """
    root, directory = os.fspath(root), os.fspath(output)
    export = bool(export or endpoint or endpoint_of_environment())
    settings = Settings(timeout_s, memory_mb, export, site, options, dead_after_s)
    check_places(root, directory)
    with ExitStack() as stack:
        out = stack.enter_context(opened(directory, settings, endpoint))
        pool = stack.enter_context(closing(Pool(settings, workers)))
        changes, arrivals = obsdk.LogChanges(root, skip=directory), Arrivals(out, dead_after_s, retry_errors)
        follower = _Follower(changes, arrivals, out, pool, stop or threading.Event(), say)
        stack.enter_context(obsdk.serve_metrics(metrics_port, follower.gauges))
        if export:
            sender = Sender(out.state.outbox, stack.enter_context(obsdk.OtlpClient(endpoint=endpoint)), _TEXT_HELD_S)
            stack.enter_context(_repeating(lambda stop: follower.send_spans(sender, stop)))
        if export or metrics_endpoint or os.environ.get("OTEL_EXPORTER_OTLP_METRICS_ENDPOINT"):
            client = stack.enter_context(obsdk.OtlpClient(endpoint=metrics_endpoint or endpoint))
            stack.enter_context(_repeating(lambda _: follower.send_gauges(client)))
        return follower.run(obsdk.redact(root))


class _Follower:
    def __init__(
        self,
        changes: obsdk.LogChanges,
        arrivals: Arrivals,
        output: Output,
        pool: Pool,
        stop: threading.Event,
        say: Callable[[str], None],
    ) -> None:
        self._changes, self._arrivals, self._output, self._pool = changes, arrivals, output, pool
        self._stop, self._say = stop, say
        self._running: dict[Future[tuple[Log, Result]], str] = {}
        self._glance_at = self._sweep_at = self._publish_at = self._site_at = self._rest_at = 0.0
        self._looked_at: float | None = None
        self._table_gauges: list[obsdk.OtlpGauge] = []
        self._problems: dict[str, str | None] = {}
        self._unsent, self._more_to_read = 0, True

    def run(self, name: str) -> Fleet:
        self._look()
        known, new = self._output.unchanged, self._arrivals.open + self._arrivals.waiting
        self._say(f"following {name}: {obsdk.counted(known, 'log')} known, and {new:,} to read")
        fleet = self._publish()
        while not self._stop.is_set():
            if time.monotonic() >= self._glance_at:
                self._look_again()
            self._more_to_read = bool(self._arrivals.waiting)
            self._work()
            now = time.monotonic()
            if (self._has_news() and now >= self._publish_at) or (not fleet and now >= self._site_at):
                fleet = self._publish()
        self._pool.close()
        return fleet if fleet and not self._has_news() else self._output.publish()

    def gauges(self) -> list[obsdk.OtlpGauge]:
        own = {"logs_waiting": self._arrivals.waiting, "logs_open": self._arrivals.open}
        values = {**own, "exports_waiting": self._unsent, "last_look_time": self._looked_at}
        return self._table_gauges + [
            gauge(f"fleet.{name}", value) for name, value in values.items() if value is not None
        ]

    def send_spans(self, sender: Sender, stop: threading.Event) -> float:
        """Gives the seconds until the next time, as does `send_gauges`."""
        try:
            self._unsent = self._output.state.outbox.unsent_logs()
            sender.send(stop, more_to_read=self._more_to_read)
            self._unsent = self._output.undelivered = self._output.state.outbox.unsent_logs()
        except Exception as error:  # Such as a full disk. This thread must outlive it.
            sender.problem = repr(error)
        if not stop.is_set():
            self._note("spans are waiting", sender.problem, "spans are arriving again")
        return _RESEND_EVERY_S if sender.problem else _SEND_EVERY_S

    def send_gauges(self, client: obsdk.OtlpClient) -> float:
        began, now = time.thread_time(), time.time_ns()
        result = client.send_gauges((replace(each, time_ns=now) for each in self.gauges()), service="obsdk-fleet")
        problem = None if result.ok else "; ".join(result.messages) or "they were refused"
        self._note("metrics are not arriving", problem, "metrics are arriving again")
        return max(_PUSH_EVERY_S, min(_GLANCE_WAIT * (time.thread_time() - began), 60))

    def _look(self) -> None:
        began, is_sweep = time.process_time(), time.monotonic() >= self._sweep_at
        self._arrivals.notice(self._changes.sweep() if is_sweep else self._changes.glance(self._arrivals.growing()))
        cost_s, now = time.process_time() - began, time.monotonic()
        least_s, most_s = _REMOTE_GLANCES_S if self._changes.is_remote else _LOCAL_GLANCES_S
        self._glance_at = now + (least_s if is_sweep else min(max(_GLANCE_WAIT * cost_s, least_s), most_s))
        if is_sweep:
            self._sweep_at = now + _SWEEP_WAIT * cost_s
        self._looked_at = time.time()

    def _look_again(self) -> None:
        problem = None
        try:
            self._look()
        except obsdk.InputError as error:
            problem, self._glance_at = str(error), time.monotonic() + _RESEND_EVERY_S
        self._note("the logs cannot be listed", problem, "the logs can be listed again")

    def _work(self) -> None:
        """Keep the workers busy for a moment."""
        while len(self._running) < self._pool.size and (taken := self._arrivals.take()):
            name, log = taken
            self._running[self._pool.submit(log)] = name
        if not self._running:
            if time.monotonic() >= self._rest_at:
                self._pool.rest()
            time.sleep(_TICK_S)
            return
        done, _ = wait(self._running, _TICK_S, FIRST_COMPLETED)
        self._rest_at = time.monotonic() + _WORKERS_KEPT_S
        # A service manager may have signalled the workers too, which is no fault of their logs.
        for future in () if self._stop.is_set() else done:
            log, result = future.result()
            if self._arrivals.finish(self._running.pop(future), log, result):
                self._say(f"{log.name}: {_outcome(result)}")

    def _has_news(self) -> bool:
        state = self._output.state
        return bool(state.stale and state.stale.logs) or state.outbox.errors_changed

    def _publish(self) -> Fleet | None:
        """None if the site must wait its turn. A large one takes longer than the tables, and is needed less soon."""
        began, fleet = time.monotonic(), None
        with self._output.tables() as database:
            self._table_gauges = table_gauges(database, self._output.state)
            if (now := time.monotonic()) >= self._site_at:
                cpu_s = time.thread_time()
                fleet = self._output.pages(database)
                self._site_at = time.monotonic() + min(_SITE_WAIT * (time.thread_time() - cpu_s), 60)
        self._publish_at = time.monotonic() + min(_TABLES_WAIT * (now - began), 4)
        return fleet

    def _note(self, trouble: str, problem: str | None, mended: str) -> None:
        """Say when a trouble begins, and when it ends."""
        if bool(problem) != bool(self._problems.get(trouble)):
            self._say(f"warning: {trouble}: {problem}" if problem else mended)
        self._problems[trouble] = problem


def _outcome(result: Result) -> str:
    runs = [f"{app['job']} ({app['status']})" for app in result.rows.get("applications", [])]
    return "; ".join(runs[-3:] + [f"{error['kind']}: {error['message']}" for error in result.rows["errors"][:3]])


@contextmanager
def _repeating(action: Callable[[threading.Event], float]) -> Iterator[None]:
    """Run it again and again in a thread, so that a backend that is down holds nothing else up."""
    stop = threading.Event()

    def repeat() -> None:
        try:
            while not stop.wait(action(stop)):
                pass
        except Exception:
            if not stop.is_set():  # Otherwise its client was closed in the middle of a call.
                raise

    thread = threading.Thread(target=repeat, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join(_LAST_SEND_S)
