"""What each instance and operator did in one stretch of time."""

from collections import defaultdict

import numpy as np

from obsdk_diagnose.streams._readings import Flags, Floats, Readings, either, highest, lowest, ratio, sums

SATURATED = 0.9
HELD_BACK = 0.1
_RECENT_S = 30
_NEVER_EMPTY_S, _REAL_BACKLOG_S, _STANDING_BACKLOG_S = 1, 3, 120


def last_epoch(readings: Readings, among: Flags) -> Flags:
    """Those of the readings that their flows took since the parallelism last changed."""
    graph = readings.graph
    last = np.full(graph.size, np.nan)
    last[readings.operator[among]] = readings.parallelism[among]
    other = among & (np.abs(readings.parallelism - last[readings.operator]) > 0)
    changed = either(highest(readings.flow[other], readings.end[other], graph.flows), -np.inf)
    since = among & ~other & ((readings.start + readings.end) / 2 > changed[readings.flow])
    has_any = np.bincount(readings.operator[since], minlength=graph.size) > 0
    return np.asarray(since | (among & ~other & ~has_any[readings.operator]))


def recent(readings: Readings, among: Flags) -> Flags:
    """Those of the last half minute, and in any case the last of each instance that still reports."""
    now = highest(readings.flow[among], readings.end[among], readings.graph.flows)[readings.flow]
    last = highest(readings.instance[among], readings.end[among], len(readings.operator_of))[readings.instance]
    is_last = (readings.end == last) & (readings.end >= now - np.maximum(_RECENT_S, readings.seconds))
    return np.asarray(among & (is_last | (readings.start >= now - _RECENT_S)))


class Load:
    """Rates and shares of time over the `chosen` readings, by operator unless a name says `instance`.

    Records move in bursts under backpressure, so proportions come from a longer stretch: the `epoch` just before too.
    """

    def __init__(self, readings: Readings, chosen: Flags, epoch: Flags) -> None:
        self.readings, self.graph = readings, readings.graph
        graph = self.graph
        self.start = lowest(readings.flow[chosen], readings.start[chosen], graph.flows)
        self.end = highest(readings.flow[chosen], readings.end[chosen], graph.flows)
        """By flow."""
        start, end = self.start[readings.flow], self.end[readings.flow]
        self._chosen = chosen
        self._longer = chosen | (epoch & (readings.end > start - _RECENT_S) & (readings.end <= end))

        self.parallelism = graph.parallelism.copy()
        self.parallelism[readings.operator[chosen]] = readings.parallelism[chosen]
        self.last_reading = self._last(np.arange(len(chosen), dtype=float))
        """By instance."""
        self.instance_copies = self._last(readings.copies)
        self.instances = either(self._total(self.instance_copies), 0)
        self.parallelism = either(self.parallelism, self.instances)
        self.seconds = self._highest(self._sum(readings.seconds, chosen))

        self.instance_rate = self._mean(readings.records_in, chosen)
        self.rate = self._total(self.instance_rate)
        self.epoch_rate = self._total(self._mean(readings.records_in, epoch))
        self.instance_backlog, self.instance_age = self._last(readings.backlog), self._last(readings.backlog_age)
        self.backlog, self.backlog_age = self._total(self.instance_backlog), self._highest(self.instance_age)
        arrivals = self._mean(readings.records_in + readings.growth, chosen)
        is_partial = self._total(np.where(np.isnan(arrivals), self.instance_rate, 0)) > 0
        self.arrivals = np.where(is_partial, np.nan, np.maximum(self._total(arrivals), 0))
        self.blocked = np.minimum(self._highest(self._mean(readings.blocked / readings.copies, chosen)), 1)

        waiting = np.fmin(readings.backlog, readings.backlog - readings.growth)
        behind = chosen & (waiting >= _NEVER_EMPTY_S * readings.records_in / readings.seconds) & (waiting > 0)
        self._rate_behind = self._mean(readings.records_in, behind)
        """By instance, over the readings in which records waited throughout."""
        timed = np.minimum(self._mean(readings.busy / readings.copies, chosen), 1)
        self.instance_busy = either(timed, np.where(self._never_rests(), 1, np.nan))
        self.busy = self._highest(self.instance_busy)
        self.work = self._total(self.instance_busy * self.instance_copies)
        """Instances' worth of busy time."""
        self.cpu = self._total(self._mean(readings.cpu, chosen))
        self.contended = self._total(self._mean(readings.contended, chosen))

        self.taken = self._total(self._mean(readings.records_in, self._longer))
        emitted = self._total(self._mean(readings.records_out, self._longer))
        self.selectivity = either(ratio(emitted, self.taken), 1)
        """Records out for each record in."""
        self.upstream = np.array([np.nansum(emitted[inputs]) if inputs else np.nan for inputs in graph.inputs], float)
        offered = self._offered()
        self.edge_share = np.where(graph.is_sole, 1, either(ratio(self._total(offered), self.upstream), 1))
        """The part of what its inputs emit that is for it."""
        self.instance_share = ratio(offered, (self._total(offered))[readings.operator_of])
        self.instance_cost = self._costs(timed)
        """Seconds for each record."""
        self.cost = self._total(self.instance_share * self.instance_cost)
        self.peak = self._highest(self.instance_share * self.instance_cost / self.instance_copies)
        """The busiest instance's seconds for each of the operator's records."""
        self.top_share = self._highest(self.instance_share / self.instance_copies)
        self.others_share = self._median_of_others(self.instance_share / self.instance_copies)
        self.others_busy = self._median_of_others(self.instance_busy)
        self.cores, self.cores_used = self._hosts()

    def _sum(self, values: Floats, among: Flags) -> Floats:
        return sums(self.readings.instance[among], values[among], len(self.readings.operator_of))

    def _mean(self, values: Floats, among: Flags) -> Floats:
        """By instance and for each second, over the readings that know it."""
        mean = ratio(self._sum(values, among), self._sum(self.readings.seconds, among & ~np.isnan(values)))
        return np.where(np.isnan(self._sum(self.readings.seconds, self._chosen)), np.nan, mean)

    def _last(self, values: Floats) -> Floats:
        last, among = np.full(len(self.readings.operator_of), np.nan), self._chosen & ~np.isnan(values)
        last[self.readings.instance[among]] = values[among]
        return last

    def _total(self, by_instance: Floats) -> Floats:
        return sums(self.readings.operator_of, by_instance, self.graph.size)

    def _highest(self, by_instance: Floats) -> Floats:
        return highest(self.readings.operator_of, by_instance, self.graph.size)

    def _never_rests(self) -> Flags:
        """Without busy time: one that feeds nothing has only itself to blame for a backlog that grows or shrinks.

        A level one may only be that of late commits, unless it is minutes long. One that has stopped is not at work.
        """
        rate, growth = self.instance_rate, self._mean(self.readings.growth, self._chosen)
        moves = (self.instance_backlog >= _REAL_BACKLOG_S * rate) & (np.abs(growth) > 0.05 * rate)
        moves |= self.instance_backlog >= _STANDING_BACKLOG_S * rate
        reads = (self._rate_behind > 0) & (self._last(self.readings.records_in) > 0)
        return np.asarray(self.graph.is_sink[self.readings.operator_of] & reads & moves)

    def oldest_at(self, place: int) -> str | None:
        """The partition that holds an operator's oldest waiting record or, without ages, its largest backlog."""
        mine = np.flatnonzero((self.readings.operator_of == place) & (self.instance_backlog > 0))
        if not len(mine):
            return None
        worst = mine[np.lexsort((self.instance_backlog[mine], either(self.instance_age[mine], 0)))[-1]]
        return self.readings.backlog_at[int(self.last_reading[worst])] or None

    def _offered(self) -> Floats:
        """What came for each instance. Records that were sent and not yet taken wait for those that are saturated."""
        readings, graph, of = self.readings, self.graph, self.readings.operator_of
        taken = self._mean(readings.records_in, self._longer)
        offered = np.maximum(either(self._mean(readings.records_in + readings.growth, self._longer), taken), 0)
        offered = np.where(self._total(offered)[of] > 0, offered, taken)
        under_way = np.where(graph.is_sole & (graph.routing == "keyed"), self.upstream - self._total(offered), 0)
        full = np.where(self.instance_busy >= SATURATED, offered, 0)
        return offered + either(ratio(full, self._total(full)[of]) * np.maximum(under_way, 0)[of], 0)

    def _costs(self, timed: Floats) -> Floats:
        readings, of = self.readings, self.readings.operator_of
        records = np.where(np.isnan(readings.busy), np.nan, readings.records_in)
        now, before = (ratio(self._sum(readings.busy, a), self._sum(records, a)) for a in (self._chosen, self._longer))
        cost = np.where(np.isnan(timed), ratio(self.instance_busy * self.instance_copies, self._rate_behind), now)
        cost = either(cost, np.where(np.isnan(timed), np.nan, before))
        weight = np.where(np.isnan(cost), np.nan, self.instance_share)
        return either(cost, ratio(self._total(cost * weight), self._total(weight))[of])

    def _median_of_others(self, by_instance: Floats) -> Floats:
        """Among each operator's instances, less the highest."""
        present = ~np.isnan(by_instance)
        of, values = self.readings.operator_of[present], by_instance[present]
        values = np.append(values[np.lexsort((values, of))], np.nan)
        counts = np.bincount(of, minlength=self.graph.size)
        first = np.cumsum(counts) - counts
        low, high = (np.where(counts > 1, first + at, -1) for at in ((counts - 2) // 2, (counts - 1) // 2))
        return (values[low] + values[high]) / 2

    def _hosts(self) -> tuple[float, float]:
        first, last = np.fmin.reduce(self.start, initial=np.inf), np.fmax.reduce(self.end, initial=0)
        cores: dict[str, float] = {}
        used: defaultdict[str, float] = defaultdict(float)
        seconds: defaultdict[str, float] = defaultdict(float)
        for host, start_ns, end_ns, count, cpu_ns in self.readings.hosts:
            if cpu_ns is not None and end_ns / 1e9 > first and start_ns / 1e9 < last and end_ns > start_ns:
                cores[host] = count
                used[host] += cpu_ns / 1e9
                seconds[host] += (end_ns - start_ns) / 1e9
        in_use = sum(min(used[host] / seconds[host], cores[host]) for host in cores)
        return (sum(cores.values()), in_use) if cores else (np.nan, np.nan)
