"""Micro-batches as readings for the model of a stream. Each query is one operator, and a task slot is an instance.

A reading lasts from the start of one batch to that of the next, whose rows are those that came meanwhile.
"""

import re
from collections import defaultdict, deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from operator import attrgetter
from statistics import median
from typing import Any, NamedTuple

import obsdk
from obsdk_spark.read.events.executors import Executors
from obsdk_spark.read.events.schema import MS, HostLoad, Progress, StageInfo, TaskEnd
from obsdk_spark.read.events.streams import left_behind, parse_time
from obsdk_spark.scaler import Scaler

ON_TIME_NS = 50 * MS
FEWEST_BATCHES = 5
_RECENT = 9
"""The batches that show how a query is doing."""
_NS = attrgetter("ns")
_PYTHON = re.compile("Python|Pandas|InArrow")


@dataclass
class _Work:
    """The tasks of a stage that have succeeded."""

    tasks: int = 0
    ns: int = 0
    rows: int = 0
    longest: tuple[int, int] = (0, 0)
    """Its time and its rows."""

    @property
    def hot_ns(self) -> int:
        """By how much the longest outlasted the others, if it had the rows to explain that."""
        if self.tasks < 2:
            return 0
        ns, rows = self.longest
        usual_ns, usual_rows = (self.ns - ns) / (self.tasks - 1), (self.rows - rows) / (self.tasks - 1)
        return round(ns - usual_ns) if rows > 2 * usual_rows and ns > 1.5 * usual_ns else 0


class _Stage(NamedTuple):
    ns: int
    tasks: int
    start: int
    work_ns: int
    hot_ns: int
    cpu_ns: int | None


class _Times(NamedTuple):
    """What a batch's time went on."""

    busy: int = 0
    divisible: int = 0
    """In which a stage ran that more slots would shorten."""
    hot: int = 0
    """The part of that which a hot key added."""
    used: float = 0
    """The part of it for which the mean slot had a task."""


class _Batch(NamedTuple):
    start: int
    end: int
    slots: int | None
    """None if executors came or went while it ran."""
    rows: int = 0
    lag: int | None = None
    """The rows that it left in its sources, if they say."""
    times: _Times = _Times()
    dearest: _Stage | None = None
    cpu_ns: int | None = None
    host: HostLoad | None = None


class _Reading(NamedTuple):
    start_ns: int
    end_ns: int
    parallelism: int
    records_in: int
    busy_ns: int
    cpu_ns: int | None
    backlog: int | None
    backlog_growth: int


class _Query:
    """One run of a query."""

    def __init__(self, progress: Progress) -> None:
        self.id, self.run_id, self.name = progress.id, progress.run_id, progress.name
        self.ran, self.has_rows, self.ended = 0, False, False
        self.batches: deque[_Batch] = deque(maxlen=_RECENT)
        self.readings: list[_Reading] = []
        self.hosts: list[tuple[str, int, int, int, int]] = []
        self._times: deque[_Times] = deque(maxlen=_RECENT - 1)
        self.is_behind = self.is_capped = False

    def add(self, following: _Batch) -> None:
        self.batches.append(following)
        self.has_rows |= following.rows > 0
        if len(self.batches) < 2 or not self.has_rows or not (batch := self.batches[-2]).slots:
            return
        if self._times and self.batches[-3].slots != batch.slots:
            self._times.clear()
        alike = [each for each in self.batches if each.slots == batch.slots]
        grows, waited = _grows(alike), _waited(batch, following)
        times = batch.times
        self.is_behind, self.is_capped = grows or bool(batch.lag or following.lag), waited and bool(batch.lag)
        if self.is_capped:  # It cannot use the wait for its trigger, and more slots would only lengthen that.
            times = _Times(following.start - batch.start)
        elif times.divisible and not waited and (grows or batch.lag == 0):
            # Batches that take all there is spread their fixed cost ever thinner as they grow.
            times = times._replace(busy=times.divisible)
        self._times.append(times)
        growth = (following.lag or 0) - (batch.lag or 0)
        growth += following.rows - batch.rows if grows or following.lag is not None else 0
        backlog = (following.lag or 0) + following.rows if grows else following.lag
        span, busy, cpu_ns = (batch.start, following.start), times.busy, batch.cpu_ns if batch.host else None
        self.readings.append(_Reading(*span, batch.slots, batch.rows, busy * batch.slots, cpu_ns, backlog, growth))
        if batch.host and cpu_ns is not None:
            cores = batch.host.cores
            self.hosts.append(("driver", *span, cores, round(batch.host.load * cores * (span[1] - span[0]))))

    @property
    def settle_s(self) -> float:
        """Time enough to leave out the first batch after a change. The wait for figures is a multiple of it."""
        last = list(self.batches)[-3:]
        lengths = [batch.end - batch.start for batch in last[-2:]]
        half_intervals = [(following.start - batch.start) / 2 for batch, following in pairwise(last)]
        return max([0, *lengths, *half_intervals]) / 1e9

    def write(self, app: obsdk.Application, slots: Sequence[int], is_alone: bool) -> None:
        """Adds the readings that it holds, and lets them go."""
        id = f"stream:{self.name or self.id or self.run_id}"  # A query that is restarted gets a new run id.
        dearest = max((batch.dearest for batch in self.batches if batch.dearest), key=_NS, default=None)
        busy, *parts = map(sum, zip(*self._times, strict=True))
        divisible, hot, used = (min(part / max(busy, 1), 1) for part in parts)
        app.add(
            "stream_operator",
            id=id,
            key=self.run_id,
            name=self.name or f"the stream {(self.id or self.run_id)[:8]}",
            parallelism=self.readings[-1].parallelism if app.ended or not slots else sum(slots),
            min_parallelism=1 if is_alone else max(sum(slots), self.readings[-1].parallelism),  # Queries share them.
            max_parallelism=dearest.tasks if dearest and not self.is_capped else None,
            step=max(slots, default=1),
            routing="partitions" if slots and dearest and not self.is_capped else "fixed",
            serial=1 - divisible,
            hot=hot,
            used=used if hot else 0,
            understated=None if self.is_behind else "larger batches would share their fixed cost",
        )
        app.extend("stream_reading", ("operator_id", *_Reading._fields), [(id, *row) for row in self.readings])
        app.extend("stream_host", ("host", "start_ns", "end_ns", "cores", "cpu_ns"), self.hosts)
        if self.readings[-1].backlog is None and (unseen := "a backlog in this kind of source") not in app.cannot_see:
            app.cannot_see.append(unseen)
        self.readings, self.hosts = [], []


class Readings:
    """Takes a run's events in their order."""

    def __init__(self, executors: Executors, settings: Mapping[str, Any]) -> None:
        self.host: HostLoad | None = None
        self._executors, self._settings = executors, settings
        self._queries: dict[str, _Query] = {}
        self._stages: dict[str | None, list[_Stage]] = defaultdict(list)
        """By query, since its last batch."""
        self._work: dict[int, _Work] = defaultdict(_Work)
        """By the id of a stage that runs."""

    def task_ended(self, event: TaskEnd) -> None:
        if (metrics := event.task_metrics) and event.task_end_reason.reason == "Success":
            work, ns = self._work[event.stage_id], (event.task_info.finish_time - event.task_info.launch_time) * MS
            rows = (metrics.input_metrics.records_read or 0) + (metrics.shuffle_read_metrics.total_records_read or 0)
            work.tasks, work.ns, work.rows = work.tasks + 1, work.ns + ns, work.rows + rows
            work.longest = max(work.longest, (ns, rows))

    def stage_completed(self, job: Mapping[str, str], info: StageInfo) -> None:
        work = self._work.pop(info.stage_id, _Work())
        if (query := job.get("sql.streaming.queryId")) and info.submission_time and info.completion_time:
            cpu = next((each.value for each in info.accumulables if each.name == "internal.metrics.executorCpuTime"), 0)
            is_known = isinstance(cpu, int) and not any(_PYTHON.search(f"{r.name} {r.scope}") for r in info.rdd_info)
            start, end = info.submission_time * MS, info.completion_time * MS
            self._stages[query].append(
                _Stage(end - start, info.number_of_tasks or 1, start, work.ns, work.hot_ns, cpu if is_known else None)
            )

    def progress(self, progress: Progress) -> None:
        stages, start = self._stages.pop(progress.id, []), parse_time(progress.timestamp)
        if not progress.ran or start is None:
            self.idle(progress.run_id, progress.timestamp)
            return
        name = progress.name or progress.id or progress.run_id
        if name not in self._queries or self._queries[name].run_id != progress.run_id:
            self._queries[name] = _Query(progress)
        query, slots = self._queries[name], self._slots_since(start)
        query.ran += 1
        if query.ran == 1:  # It pays for start-up and the backlog.
            return
        cpus = [stage.cpu_ns for stage in stages if stage.cpu_ns is not None]
        busy = progress.duration_ms.get("triggerExecution", 0) * MS
        batch = _Batch(
            start=start,
            end=start + busy,
            slots=slots,
            rows=sum(source.num_input_rows or 0 for source in progress.sources),
            lag=_lag(progress),
            times=_times(busy, stages, slots or 1),
            dearest=max(stages, key=_NS, default=None),
            cpu_ns=sum(cpus) if len(cpus) == len(stages) else None,
            host=self.host,
        )
        query.add(batch)

    def idle(self, run_id: str, timestamp: str) -> None:
        """Finding nothing new counts as an empty batch."""
        for query in self._queries.values():
            if query.run_id == run_id and query.has_rows and (time := parse_time(timestamp)):
                query.add(_Batch(time, time, self._slots_since(time), lag=0))

    def end(self, query_id: str | None) -> None:
        self._stages.pop(query_id, None)
        for query in self._queries.values():
            query.ended |= query.id == query_id

    def flush(self, app: obsdk.Application) -> None:
        """Add what is new. A query that has stopped is of interest only where none runs."""
        running = {name: query for name, query in self._queries.items() if not query.ended}
        queries = (running if running and not app.ended else self._queries).values()
        for query in queries:
            if query.ran > FEWEST_BATCHES and query.readings:
                query.write(app, self._executors.serving(self._settings), is_alone=len(queries) == 1)
        self._queries = running

    def write(self, app: obsdk.Application) -> None:
        self.flush(app)
        if self._queries and not app.ended:
            settle_s = max(query.settle_s for query in self._queries.values())
            app.scaler = Scaler(app.id, self._settings, self._executors.serving(self._settings), settle_s)

    def _slots_since(self, start: int) -> int | None:
        return None if self._executors.changed_ns > start else sum(self._executors.serving(self._settings)) or 1


def _lag(progress: Progress) -> int | None:
    """Kafka counts what a batch left. Some other sources show at least that it left nothing."""
    lags = [
        0 if source.latest_offset is not None and source.latest_offset == source.end_offset else left_behind(source)
        for source in progress.sources
    ]
    known = [lag for lag in lags if lag is not None]
    return sum(known) if any(known) or len(known) == len(lags) else None


def _waited(batch: _Batch, following: _Batch) -> bool:
    return following.start - batch.end > 2 * ON_TIME_NS


def _grows(batches: Sequence[_Batch]) -> bool:
    """Whether they ran back to back and will go on growing.

    A stream that keeps up also starts with small batches. But its tasks take less time than their rows took to come.
    """
    third = max(len(batches) // 3, 1)
    late = batches[third - 1 :]
    if len(late) < 2 or any(_waited(*pair) for pair in pairwise(late)):
        return False
    if any(b.dearest for b in late) and sum(b.times.divisible for b in late[1:]) < late[-1].start - late[0].start:
        return False
    first, last = (median(batch.rows for batch in part) for part in (batches[:third], batches[-third:]))
    return last > first > 0 and (late[-1].lag == 0 or (last >= 1.5 * first and len(batches) > 2))


def _times(busy: int, stages: Sequence[_Stage], slots: int) -> _Times:
    """A stage is divisible if more slots would shorten it, as far as they would the dearest."""
    if not stages:
        return _Times(busy)
    total, reached, dearest = 0, 0, max(stages, key=_NS)
    divisible = [stage for stage in stages if stage.tasks >= min(slots + 1, dearest.tasks)]
    for stage in sorted(divisible, key=lambda stage: stage.start):
        total += max(stage.start + stage.ns - max(stage.start, reached), 0)
        reached = max(reached, stage.start + stage.ns)
    hot = min(sum(stage.hot_ns for stage in divisible), total)
    # Beside the tasks of the dearest stage, a slight stage's hot key is no limit.
    matters = hot > (dearest.work_ns - dearest.hot_ns) / dearest.tasks / 2
    return _Times(busy, total, hot * matters, min(sum(stage.work_ns for stage in divisible) / slots, total))
