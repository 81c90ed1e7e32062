"""Arithmetic on stretches of time, each a (start, end) pair."""

from __future__ import annotations

from typing import Iterable, Tuple

Interval = Tuple[int, int]


def uncovered(whole: Interval, covers: Iterable[Interval]) -> list[Interval]:
    """The parts of `whole` that lie in none of `covers`."""
    position, end = whole
    parts = []
    for cover_start, cover_end in sorted(covers):
        if cover_start >= end:
            break
        if cover_start > position:
            parts.append((position, cover_start))
        position = max(position, cover_end)
    if position < end:
        parts.append((position, end))
    return parts


def length(intervals: Iterable[Interval]) -> int:
    return sum(end - start for start, end in intervals)


def overlap(one: Interval, other: Interval) -> int:
    return max(0, min(one[1], other[1]) - max(one[0], other[0]))
