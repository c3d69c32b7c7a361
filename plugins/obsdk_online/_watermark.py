"""Up to when an application's records are all in, where its source cannot promise that."""

import numpy as np

from obsdk_online._rows import END, NONE, TO, WORKER, Names, Rows, group, pick

_DAY_NS = 86_400 * 10**9


class Watermark:
    """A worker logs its activities in order, so the slowest worker that still speaks sets the pace."""

    def __init__(self, lateness_ns: int, patience_s: float) -> None:
        self._lateness_ns, self._patience_s = lateness_ns, patience_s
        self._workers: dict[str, tuple[int, float]] = {}
        self._usual_ns: int | None = None

    def hear(self, rows: Rows, names: Names, now: float) -> None:
        # One record with a wild time must not close every window up to it. A real leap is believed the next time.
        usual = int(np.partition(rows[END], middle := (rows.shape[1] - 1) // 2)[middle])
        believable = (usual if self._usual_ns is None else self._usual_ns) + _DAY_NS
        own, self._usual_ns = pick(rows, (rows[TO] == NONE) & (rows[END] < believable)), usual
        (workers,), member = group(own[WORKER])
        reached = np.full(len(workers), np.iinfo(np.int64).min)
        np.maximum.at(reached, member, own[END])
        for worker, end in zip(workers.tolist(), reached.tolist(), strict=True):
            self._workers[names.of(worker)] = (end, now)

    def time(self, now: float) -> tuple[int | None, list[str]]:
        """The watermark, or None if nothing new is known, and the silent workers that it no longer waits for."""
        silent = {name: end for name, (end, heard) in self._workers.items() if now - heard > self._patience_s}
        for name in silent:
            del self._workers[name]
        if not self._workers:
            return max(silent.values(), default=None), []
        return min(end for end, _ in self._workers.values()) - self._lateness_ns, list(silent)
