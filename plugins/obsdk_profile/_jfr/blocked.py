"""Tell a read that blocks from one that works, where the names of its callers do not."""

from collections import defaultdict
from collections.abc import Container, Iterator, Mapping
from itertools import groupby

from obsdk_profile._frames import may_block
from obsdk_profile._recording import Sample, Stack

_BLOCKED_NS = 2_000_000_000


def with_blocked_reads_idle(samples: list[Sample], stacks: Mapping[Stack, int]) -> list[Sample]:
    """A thread that gets data is also sampled outside its read."""
    reads = {number for stack, number in stacks.items() if may_block(stack.frames)}
    readers = {s.os_tid for s in samples if s.stack in reads and not s.idle and s.os_tid is not None}
    if not readers:
        return samples
    by_thread = defaultdict(list)
    for index, sample in enumerate(samples):
        if sample.os_tid in readers:
            by_thread[sample.os_tid].append((sample.time_ns or 0, sample.stack, index))
    blocked = {index for seen in by_thread.values() for index in _in_long_runs(sorted(seen), reads)}
    return [sample._replace(idle=True) if index in blocked else sample for index, sample in enumerate(samples)]


def _in_long_runs(seen: list[tuple[int, int, int]], reads: Container[int]) -> Iterator[int]:
    for stack, group in groupby(seen, key=lambda each: each[1]):
        run = list(group)
        if stack in reads and run[-1][0] - run[0][0] >= _BLOCKED_NS:
            yield from (index for _, _, index in run)
