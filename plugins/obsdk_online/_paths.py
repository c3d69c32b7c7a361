"""Critical participation: the share of a window's transient critical paths that runs through each edge."""

import struct
from collections import defaultdict
from collections.abc import Sequence
from math import ldexp, log10

import numpy as np

from obsdk_online._rows import Floats, Ints, Mask

# Path counts outgrow a double within thousands of messages. A count is kept as a double times a power of two,
# which loses no more than plain addition does, where logarithms lose more the larger they get.
_RESCALE_BITS = 256


def order_instants(tails: Ints, heads: Ints, nodes: int) -> tuple[Ints, list[int]]:
    """A level for each node that puts these zero-length edges in order, and the edges that close a cycle."""
    leaving: defaultdict[int, list[tuple[int, int]]] = defaultdict(list)
    for edge, (tail, head) in enumerate(zip(tails.tolist(), heads.tolist(), strict=True)):
        leaving[tail].append((edge, head))
    finished: dict[int, int] = {}
    entered: set[int] = set()
    closing = []
    for root in list(leaving):
        stack = [] if root in entered else [root]
        while stack:
            node = stack[-1]
            entered.add(node)
            if not leaving[node]:
                finished[stack.pop()] = len(finished)
                continue
            edge, head = leaving[node].pop()
            if head not in entered:
                stack.append(head)
            elif head not in finished:
                closing.append(edge)
    level = np.zeros(nodes, np.int64)
    level[list(finished)] = [len(finished) - rank for rank in finished.values()]
    return level, closing


def path_shares(tails: Ints, heads: Ints, sources: Mask, sinks: Mask) -> tuple[Floats, float | None]:
    """The share of all source-to-sink paths that uses each edge, and log10 of their number (None if there are none).

    Edges must come in a topological order of their tails.
    """
    into, into_bits = _count(tails, heads, sources)
    arrived = sinks & (into > 0)
    if not arrived.any():
        return np.zeros(len(tails)), None
    last = len(sinks) - 1
    out_of, out_of_bits = (each[::-1] for each in _count(last - heads[::-1], last - tails[::-1], sinks[::-1]))
    total_bits = int(into_bits[arrived].max())
    total = float(np.ldexp(into[arrived], into_bits[arrived] - total_bits).sum())
    shares = np.ldexp(into[tails] * out_of[heads] / total, into_bits[tails] + out_of_bits[heads] - total_bits)
    return shares, log10(total) + total_bits * log10(2)


def _count(tails: Ints, heads: Ints, starts: Mask) -> tuple[Floats, Ints]:
    """The number of paths from `starts` to each node, as a factor and an exponent of two."""
    # Most nodes are reached only from the one before, and share its count. Merging those spares the loop.
    follows = (heads == tails + 1) & (np.bincount(heads, minlength=len(starts))[heads] == 1) & ~starts[heads]
    distinct = np.ones(len(starts), bool)
    distinct[heads[follows]] = False
    merged = np.cumsum(distinct) - 1
    others = np.flatnonzero(~follows)
    factor, bits = _add_up(merged[tails[others]].data, merged[heads[others]].data, starts[distinct])
    return factor[merged], bits[merged]


def _add_up(tails: Sequence[int], heads: Sequence[int], starts: Mask) -> tuple[Floats, Ints]:
    factor: list[float] = starts.astype(float).tolist()
    for tail, head in zip(tails, heads, strict=True):
        factor[head] += factor[tail]
    counts = np.frombuffer(struct.Struct(f"{len(factor)}d").pack(*factor))
    if counts.max(initial=0) > 2.0**_RESCALE_BITS:  # Perhaps infinite.
        return _add_up_huge(tails, heads, starts)
    return counts, np.zeros(len(factor), np.int64)


def _add_up_huge(tails: Sequence[int], heads: Sequence[int], starts: Mask) -> tuple[Floats, Ints]:
    limit = 2.0**_RESCALE_BITS
    factor: list[float] = starts.astype(float).tolist()
    bits = [0] * len(factor)
    for tail, head in zip(tails, heads, strict=True):
        lead = bits[tail] - bits[head]
        if not lead:
            count = factor[head] + factor[tail]
        elif lead > 0:
            count = ldexp(factor[head], -lead) + factor[tail]
            bits[head] = bits[tail]
        else:
            count = factor[head] + ldexp(factor[tail], lead)
        if count > limit:
            count /= limit
            bits[head] += _RESCALE_BITS
        factor[head] = count
    return np.array(factor), np.array(bits, np.int64)
