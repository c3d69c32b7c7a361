"""A window's program activity graph: each worker's timeline, cut wherever a message leaves or arrives."""

from dataclasses import dataclass, field

import numpy as np

from obsdk_online._paths import order_instants, path_shares
from obsdk_online._repair import Audit
from obsdk_online._rows import (
    ACTIVITY,
    END,
    NONE,
    SHARE,
    START,
    TO,
    UNKNOWN,
    WAITING,
    WORKER,
    Floats,
    Ints,
    Mask,
    Rows,
    group,
    ordering,
    pick,
    ranks,
)


@dataclass
class Scores:
    """A window's records and filled gaps, cut to it, and the participation of each."""

    rows: Rows
    participation: Floats
    time: Floats
    """The share of the window that each takes."""
    paths_log10: float | None = None
    waits: dict[tuple[str, str], float] = field(default_factory=dict)
    """The share of the window that one worker waited for another."""


class Graph:
    """Nodes are (worker, time) pairs in that order, so a step along a timeline leads from node n to node n + 1."""

    def __init__(self, rows: Rows, start: int, end: int, audit: Audit) -> None:
        self._start, self._end, self._audit = start, end, audit
        rows = pick(rows, (rows[TO] != NONE) | (rows[END] > rows[START]))
        is_message = rows[TO] != NONE
        self._in_flight = pick(rows, is_message & (rows[END] >= end))
        arrives = rows[END][is_message] <= end
        np.clip(rows[START : END + 1], start, end, out=rows[START : END + 1])
        tails, heads = self._place_nodes(rows, np.where(is_message, rows[TO], rows[WORKER]))
        self._messages, self._sends, self._receipts = pick(rows, is_message), tails[is_message], heads[is_message]
        self._sender = np.full(len(self._time), NONE)
        self._sender[self._receipts[arrives]] = self._messages[WORKER][arrives]
        self._steps = np.flatnonzero(self._time != end)
        self._lay_out(pick(rows, ~is_message), tails[~is_message], heads[~is_message])

    def _place_nodes(self, rows: Rows, last_workers: Ints) -> tuple[Ints, Ints]:
        """Number the nodes, and give the one where each record starts and the one where it ends."""
        count = rows.shape[1]
        times = np.concatenate((rows[START], rows[END], [self._start, self._end]))
        workers = np.concatenate((rows[WORKER], last_workers))
        # A time is packed into one number with a worker, and later with a level. If it would not fit, its rank does.
        distinct, rank = None, times - self._start
        if (self._end - self._start) >> (62 - max(len(self._audit.names), 2 * count).bit_length()):
            distinct, rank = np.unique(times, return_inverse=True)
        bits = int(rank[-1]).bit_length()
        firsts = np.flatnonzero(np.bincount(workers)) << bits
        keys = np.concatenate((workers << bits | rank[:-2], firsts, firsts | rank[-1]))
        nodes, node = ranks(keys)
        self._worker, self._rank = nodes >> bits, nodes & ((1 << bits) - 1)
        self._time = self._start + self._rank if distinct is None else distinct[self._rank]
        return node[:count], node[count : 2 * count]

    def _lay_out(self, activities: Rows, tails: Ints, heads: Ints) -> None:
        """Find the activity that covers each step, or -1. Where two overlap, the one that began first has the time."""
        order = ordering(tails * (len(self._time) + 1) - heads)
        activities, tails, heads = pick(activities, order), tails[order], heads[order]
        free_from = np.maximum.accumulate(np.concatenate(([0], heads)))[:-1]
        if (clash := tails < free_from).any():
            what = "two activities overlap; the later one is cut short"
            self._audit.violate("overlap", activities[WORKER][clash], activities[START][clash], what)
            tails = np.minimum(np.maximum(tails, free_from), heads)
            self._audit.doubtful_ns += float((self._time[tails] - activities[START]).sum())
            activities[START] = self._time[tails]
        self._activities = activities
        owner = np.full(len(self._time), -1)
        owner[tails[tails < heads]] = np.flatnonzero(tails < heads)
        owner = np.maximum.accumulate(owner)[self._steps]
        self._owner = np.where(self._steps < np.append(heads, 0)[owner], owner, -1)

    def score(self, future: Rows, quiet_is_waiting: bool) -> Scores:
        """Score every edge. `future` holds the next records, which tell how a gap across the window's end ends."""
        length = self._end - self._start
        gaps = self._fill_gaps(future, quiet_is_waiting)
        timeline = np.concatenate((self._activities, gaps), axis=1)
        waiting = timeline[ACTIVITY][self._owner] == WAITING
        self._check_waits(waiting)
        level, usable = self._order_messages()
        tails = np.concatenate((self._steps[~waiting], self._sends[usable]))
        heads = np.concatenate((self._steps[~waiting] + 1, self._receipts[usable]))
        record = np.concatenate((self._owner[~waiting], timeline.shape[1] + np.flatnonzero(usable)))
        order = ordering(self._rank[tails] * (int(level.max(initial=0)) + 1) + level[tails])
        tails, heads, record = tails[order], heads[order], record[order]
        shares, paths = path_shares(tails, heads, self._time == self._start, self._time == self._end)
        rows = np.concatenate((timeline, self._messages), axis=1)
        weights = shares * ((self._time[heads] - self._time[tails]) / length)
        participation = np.bincount(record, weights, rows.shape[1]).astype(float)
        return Scores(rows, participation, (rows[END] - rows[START]) / length, paths, self._waits(waiting))

    def _fill_gaps(self, future: Rows, quiet_is_waiting: bool) -> Rows:
        """A record for each step that no activity covers: waiting if a message ends it, else unknown."""
        empty = self._owner < 0
        steps = self._steps[empty]
        self._owner[empty] = self._activities.shape[1] + np.arange(len(steps))
        gaps = np.full((7, len(steps)), NONE)
        gaps[WORKER], gaps[START], gaps[END] = self._worker[steps], self._time[steps], self._time[steps + 1]
        waiting = (self._sender[steps + 1] != NONE) | quiet_is_waiting
        if (still_open := ~waiting & (gaps[END] == self._end)).any():
            waiting[still_open] = self._next_event_is_arrival(future)[gaps[WORKER][still_open]]
        gaps[ACTIVITY], gaps[SHARE] = np.where(waiting, WAITING, UNKNOWN), -1
        self._audit.doubtful_ns += float((gaps[END] - gaps[START])[~waiting].sum(dtype=float))
        return gaps

    def _next_event_is_arrival(self, future: Rows) -> Mask:
        never = np.iinfo(np.int64).max
        acts, receives = np.full((2, len(self._audit.names)), never)
        np.minimum.at(acts, future[WORKER], future[START])
        for messages in (self._in_flight, pick(future, future[TO] != NONE)):
            np.minimum.at(receives, messages[TO], messages[END])
        is_arrival: Mask = (receives <= acts) & (receives < never)
        return is_arrival

    def _check_waits(self, waiting: Mask) -> None:
        ends = self._steps[waiting & ~np.append(waiting[1:], True)] + 1
        ends = ends[(self._sender[ends] == NONE) & (self._time[ends] < self._end)]
        what = "a wait ends with no message, so no path crosses it"
        self._audit.violate("unended_wait", self._worker[ends], self._time[ends], what)
        if len(ends):
            # What follows is on no path until the next message arrives.
            rejoins = np.flatnonzero((self._sender != NONE) | (self._time == self._end))
            lost = self._time[rejoins[np.searchsorted(rejoins, ends)]] - self._time[ends]
            self._audit.doubtful_ns += float(lost.sum(dtype=float))

    def _order_messages(self) -> tuple[Ints, Mask]:
        """A level for each node, to order those of one instant, and which messages can be on a path."""
        usable = (self._messages[ACTIVITY] != WAITING) & (self._sends != self._receipts)
        instant = np.flatnonzero(usable & (self._messages[START] == self._messages[END]))
        level, closing = order_instants(self._sends[instant], self._receipts[instant], len(self._time))
        cycle = pick(self._messages, instant[closing])
        self._audit.violate(
            "cycle", cycle[WORKER], cycle[START], "messages of one instant form a cycle; one is left out"
        )
        usable[instant[closing]] = False
        return level, usable

    def _waits(self, waiting: Mask) -> dict[tuple[str, str], float]:
        ends = self._steps[waiting] + 1
        ends = ends[self._sender[ends] != NONE]
        shares = (self._time[ends] - self._time[ends - 1]) / (self._end - self._start)
        pairs, pair = group(self._worker[ends], self._sender[ends])
        return dict(zip(self._audit.names.tuples(*pairs), np.bincount(pair, shares).tolist(), strict=True))
