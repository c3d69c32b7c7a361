"""The cores that a run held over time, used or not, and what another size of its cluster would hold."""

import numpy as np

import obsdk


class Held:
    def __init__(self, app: obsdk.Application) -> None:
        first, last = app.start_ns or 0, app.end_ns or 0
        spells = [(max(p.start_ns or first, first), min(p.end_ns or last, last), p) for p in app.timeline.processes]
        lives = [(start, end, cores) for start, end, p in spells if (cores := p.cores or p.slots) and end > start]
        changes = sorted([(start, cores) for start, _, cores in lives] + [(end, -cores) for _, end, cores in lives])
        self._levels = np.cumsum([change for _, change in changes])[:-1]
        self._lengths_s = np.diff([time for time, _ in changes]) / 1e9
        self._seconds = app.seconds
        self.peak = int(self._levels.max(initial=0))
        self.core_hours = float(self._levels @ self._lengths_s) / 3600
        self.executor_s = sum(end - start for start, end, _ in lives) / 1e9

    def core_s(self, cores: int, seconds: float) -> float:
        """On at most so many cores, in a run of that length.

        A lower ceiling saves only while the run was above it, as under dynamic allocation. Added time is on all cores.
        """
        as_it_ran = float(np.minimum(self._levels, cores) @ self._lengths_s) * max(cores / self.peak, 1)
        added_s = seconds - self._seconds
        return as_it_ran + cores * added_s if added_s >= 0 else as_it_ran * seconds / self._seconds
