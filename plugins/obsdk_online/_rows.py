"""Activities as columns of integers, which is what keeps a window of 100,000 records fast and small."""

import struct
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

import obsdk

Ints = NDArray[np.int64]
Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]

Rows = Ints
"""One column for each activity, and one row for each of the fields below. The first four are codes from `Names`."""
ACTIVITY, WORKER, OPERATOR, TO, START, END, SHARE = range(7)
NO_ROWS: Rows = np.zeros((7, 0), np.int64)

END_OF_TIME = 2**62
"""No usable time is this far from 0, so a difference of two fits 64 bits."""
WHOLE = 10**9
"""A share of 1. A record that is no rate has a share of -1."""

_BATCH = 512
"""Activities that stay in the processor's cache while each of their fields is read."""

_FIXED = (None, "waiting", "unknown", "idle", "backpressured")
NONE, WAITING, UNKNOWN, IDLE, BACKPRESSURED = range(len(_FIXED))


class Names:
    """A code for each name, given out on first use. Names are kept without their secrets."""

    def __init__(self, names: Iterable[str | None] = _FIXED) -> None:
        self.text = list(names)
        self._codes = {name: code for code, name in enumerate(self.text)}

    def __len__(self) -> int:
        return len(self._codes)

    def _learn(self, name: str) -> None:
        shown = obsdk.redact(name)
        if shown not in self._codes:
            self._codes[shown] = len(self.text)
            self.text.append(shown)
        self._codes[name] = self._codes[shown]

    def of(self, code: int) -> str:
        """The name that has this code."""
        return self.text[code] or ""

    def tuples(self, *codes: Ints) -> list[Any]:
        """For each position in these arrays, the tuple of their names."""
        text = np.array(self.text, object)
        return list(zip(*(text[each].tolist() for each in codes), strict=True))

    def encode(self, activities: Sequence[obsdk.Activity]) -> Rows:
        """These activities as rows. Raises OverflowError for a time that does not fit 64 bits."""
        batches = (activities[at : at + _BATCH] for at in range(0, len(activities), _BATCH))
        return np.concatenate([NO_ROWS, *map(self._encode_batch, batches)], axis=1)

    def _encode_batch(self, batch: Sequence[obsdk.Activity]) -> Rows:
        codes = self._codes
        try:
            fields = [codes[each.activity] for each in batch]
            fields += [codes[each.worker] for each in batch]
            fields += [codes[each.operator] for each in batch]
            fields += [codes[each.to_worker] for each in batch]
        except KeyError:
            names = (name for each in batch for name in (each.activity, each.worker, each.operator, each.to_worker))
            for name in dict.fromkeys(names):
                if name is not None and name not in codes:
                    self._learn(name)
            return self._encode_batch(batch)
        fields += [each.start_ns for each in batch]
        fields += [each.end_ns for each in batch]
        rows = np.full((7, len(batch)), -1, np.int64)
        try:  # This is several times as fast as numpy's own conversion.
            rows[:SHARE] = np.frombuffer(struct.Struct(f"{len(fields)}q").pack(*fields), np.int64).reshape(SHARE, -1)
        except struct.error:
            rows[:SHARE] = np.array(fields, np.int64).reshape(SHARE, -1)
        shares = [each.share for each in batch]
        if shares.count(None) < len(batch):
            rows[SHARE] = [-1 if share is None else round(min(1.0, max(0.0, share)) * WHOLE) for share in shares]
        return rows

    def decode(self, rows: Rows) -> Iterator[obsdk.Activity]:
        """The activities that these rows stand for."""
        for activity, worker, operator, to, start, end, share in rows.T.tolist():
            rate = None if share < 0 else share / WHOLE
            yield obsdk.Activity(
                self.of(activity), self.of(worker), start, end, self.text[operator], self.text[to], rate
            )

    def only_those_in(self, rows: Rows) -> "Names":
        """Forget every other name, and recode `rows` in place, so that names that come and go cost no memory."""
        kept = np.union1d(rows[:START], np.arange(len(_FIXED)))
        rows[:START] = np.searchsorted(kept, rows[:START])
        return Names(self.text[code] for code in kept.tolist())


def pick(rows: Rows, which: Mask | Ints) -> Rows:
    """`rows[:, which]`, with each field left contiguous, which plain indexing does not do."""
    indices = np.flatnonzero(which) if which.dtype == bool else which
    return rows.take(indices, axis=1, mode="wrap")  # Checking each index takes longer than the copy.


def earliest(rows: Rows) -> Ints:
    """When each record begins, even if skewed clocks made it end before it started."""
    times: Ints = np.minimum(rows[START], rows[END])
    return times


def latest(rows: Rows) -> Ints:
    """When each record is over."""
    times: Ints = np.maximum(rows[START], rows[END])
    return times


def group(*keys: Ints) -> tuple[list[Ints], Ints]:
    """The distinct combinations of these codes, column by column, and each item's combination."""
    combined = np.zeros(len(keys[0]), np.int64)
    for key in keys:
        span = int(key.max(initial=0)) + 1
        if int(combined.max(initial=0)) * span >= 2**62:
            combined = ranks(combined)[1]
        combined = combined * span + key
    distinct, member = ranks(combined)
    example = np.empty(len(distinct), np.int64)
    example[member] = np.arange(len(member))
    return [key[example] for key in keys], member


def ranks(codes: Ints) -> tuple[Ints, Ints]:
    """The distinct codes in order, and each item's place among them. None may be negative."""
    if codes.max(initial=0) < 8 * len(codes):
        distinct = np.flatnonzero(np.bincount(codes))
        rank = np.empty(distinct[-1] + 1, np.int64)
        rank[distinct] = np.arange(len(distinct))
        return distinct, rank[codes]
    order = ordering(codes)
    ordered, member = codes[order], np.empty(len(codes), np.int64)
    is_new = np.ones(len(codes), bool)
    is_new[1:] = ordered[1:] != ordered[:-1]
    member[order] = np.cumsum(is_new) - 1
    return ordered[is_new], member


def ordering(keys: Ints) -> Ints:
    """A stable argsort. Sorting values is several times as fast, so where it fits each key carries its own index."""
    bits = len(keys).bit_length()
    if not len(keys) or (int(keys.max()) - int(least := keys.min())) >> (63 - bits):
        return np.argsort(keys, kind="stable")
    order: Ints = np.sort((keys - least) << bits | np.arange(len(keys))) & ((1 << bits) - 1)
    return order


def is_work(activities: Ints) -> Mask:
    """Whether each is something that a worker does, rather than one of the kinds of not doing anything known."""
    return activities >= len(_FIXED)
