"""Bound the offsets between hosts' clocks by what must have come first, and correct them."""

from collections.abc import Iterable, Sequence
from functools import partial
from math import inf

from obsdk._ingest.process.log import ProcessLog

Moment = tuple[ProcessLog, int]
SAME_CLOCK_NS = 100_000_000
_MOST_NAMED = 10


def align_clocks(
    logs: Sequence[ProcessLog], reference: ProcessLog, order: Iterable[tuple[Moment, Moment]]
) -> dict[ProcessLog, int]:
    """Move the times of `logs` onto the clock of `reference`. Call it before you use their times, or `attach` them.

    Each of `order` is a cause and its effect, as `(log, time_ns)`. A clock that puts no effect before its cause is
    left alone. Any other is moved to the middle of its bounds, and reported as the gap `clock_offset`.
    Gives what was added to each log that moved, for the records that you hold already.
    """
    rooms: dict[tuple[ProcessLog, ProcessLog], int] = {}
    for (cause, before), (effect, after) in order:
        room = after + effect.resolution_ns - before
        rooms[cause, effect] = min(room, rooms.get((cause, effect), room))
    # Hosts of one boot, such as a node's pods, have one clock unless their order says otherwise.
    by_host = any(room < -SAME_CLOCK_NS and _clock(a) == _clock(b) for (a, b), room in rooms.items())
    clock_of = partial(_clock, by_host=by_host)
    members: dict[object, list[ProcessLog]] = {}
    for log in logs:
        members.setdefault(clock_of(log), []).append(log)
    moves = []
    edges = [(clock_of(a), clock_of(b), room) for (a, b), room in rooms.items()]
    for clock, (low, high) in _bounds(clock_of(reference), edges).items():
        if clock in members and not low <= 0 <= high:
            moves.append((*_estimate(members[clock][0], reference, low, high), members[clock]))
    _report(reference, moves)
    shifts = {log: shift for shift, _, moved in moves for log in moved}
    for log, shift in shifts.items():
        _move(log, shift)
    return shifts


def _clock(log: ProcessLog, by_host: bool = False) -> object:
    return (log.boot_id, log.monotonic_offset_ns, by_host and log.host) if log.boot_id else log


def _bounds(reference: object, rooms: Iterable[tuple[object, object, int]]) -> dict[object, tuple[float, float]]:
    """For each clock, the least and the most that may be added to it."""
    # The most by which one clock's correction may exceed another's; chains of these add up.
    slack: dict[tuple[object, object], int] = {}
    for a, b, room in rooms:
        if a != b:
            slack[a, b] = min(room, slack.get((a, b), room))
    most = _shortest(reference, [(b, a, room) for (a, b), room in slack.items()])
    least = _shortest(reference, [(a, b, room) for (a, b), room in slack.items()])
    return {clock: (-least.get(clock, inf), most.get(clock, inf)) for clock in most | least if clock != reference}


def _shortest(origin: object, edges: list[tuple[object, object, int]]) -> dict[object, float]:
    """Bellman-Ford. The origin is pinned, so that one drifting clock cannot drag the others along."""
    distance: dict[object, float] = {origin: 0}
    for _ in range(len({a for a, _, _ in edges})):
        before = dict(distance)
        for a, b, length in edges:
            if b != origin and distance.get(a, inf) + length < distance.get(b, inf):
                distance[b] = distance[a] + length
        if distance == before:
            break
    return distance


def _estimate(log: ProcessLog, reference: ProcessLog, low: float, high: float) -> tuple[int, str]:
    """What to add to the log's clock, and how sure that is."""
    if high - low == inf:
        return int(low if high == inf else high), "or more"
    exact = (reference.monotonic_offset_ns or 0) - (log.monotonic_offset_ns or 0)
    if log.boot_id and log.boot_id == reference.boot_id and low <= exact <= high:  # They share a monotonic clock.
        return exact, "exactly"
    doubt = "it drifts or jumps, so still out by" if low > high else "within"
    return int(low + high) // 2, f"{doubt} {abs(high - low) / 2e9:.3f} s"


def _report(reference: ProcessLog, moves: list[tuple[int, str, list[ProcessLog]]]) -> None:
    """An application keeps one message for each code, so this one names the clocks together."""
    named = [
        f"the clock of {log.host or log.source} is {abs(shift) / 1e9:.3f} s "
        f"{'behind' if shift > 0 else 'ahead'} ({sure})"
        for shift, sure, (log, *_) in sorted(moves, key=lambda move: -abs(move[0]))[:_MOST_NAMED]
    ]
    named += [f"the table `process` has {len(moves) - len(named)} more"] if len(moves) > len(named) else []
    if moves:
        message = f"times were moved onto the clock of {reference.host or 'this process'}: {'; '.join(named)}"
        reference.add_gap("clock_offset", message, "run NTP on every host")


def _move(log: ProcessLog, shift: int) -> None:
    log.records.move(shift)
    log.clock_shift_ns = (log.clock_shift_ns or 0) + shift
    for records in log.samples.values():
        for record in records:
            record.time_ns += shift
    for name in ("monotonic_offset_ns", "start_ns", "last_ns"):
        if getattr(log, name) is not None:
            setattr(log, name, getattr(log, name) + shift)
