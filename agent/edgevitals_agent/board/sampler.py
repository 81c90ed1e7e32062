"""Reads sensors so that one which blocks cannot hold up the rest.

A read stuck in a driver cannot be interrupted, only abandoned. So each round runs on a thread that can be left behind,
and a sensor that overran is read on a thread of its own, which nobody waits for, until it is prompt again.
"""

from __future__ import annotations

import threading
import time
from collections import deque
from pathlib import Path
from typing import Callable, Iterable, NamedTuple

from edgevitals_agent.board.readings import Reading
from edgevitals_agent.board.tree import Tree

PATIENCE_S = 0.5


class Outcome(NamedTuple):
    reading: Reading
    problem: str | None


class Sensor:
    """One source, read in one of `every` rounds. At most one thread is inside it at a time."""

    def __init__(self, name: str, read: Callable[[Tree, int], Reading], root: Path, every: int = 1) -> None:
        self.name = name
        self.every = every
        self.outcome = Outcome(Reading(), None)
        self.busy_since: float | None = None
        self.slow = False
        self._read = read
        self._tree = Tree(root)

    def run(self, now_ns: int, rediscover: bool) -> None:
        self.busy_since = started = time.monotonic()
        tree = self._tree
        tree.problem = None
        if rediscover:
            tree.forget()
        try:
            outcome = Outcome(self._read(tree, now_ns), tree.problem)
        except Exception as error:
            outcome = Outcome(Reading(), f"reading it failed with {error!r}; please report this as a bug")
        if time.monotonic() - started < PATIENCE_S:
            self.outcome, self.slow = outcome, False
        else:
            self.give_up()
        self.busy_since = None

    def give_up(self) -> None:
        problem = f"it takes over {PATIENCE_S} s to answer, so it is left out; look for its driver's errors in dmesg"
        self.outcome, self.slow = Outcome(Reading(), problem), True


def read_all(sensors: Iterable[Sensor], now_ns: int, rediscover: bool) -> None:
    """Bring each sensor's `outcome` up to date, waiting at most `PATIENCE_S` for any, and not at all for a slow one."""
    queue: deque[Sensor] = deque()
    for sensor in sensors:
        if sensor.busy_since is not None:
            continue
        if sensor.slow:
            sensor.busy_since = time.monotonic()
            _spawn(deque([sensor]), now_ns, rediscover)
        else:
            queue.append(sensor)
    while queue:
        batch = list(queue)
        stuck = _wait(_spawn(queue, now_ns, rediscover), batch)
        if stuck:
            stuck.give_up()
            queue = deque(_take_all(queue))


def _spawn(queue: deque[Sensor], now_ns: int, rediscover: bool) -> threading.Thread:
    def work() -> None:
        for sensor in _take_all(queue):
            sensor.run(now_ns, rediscover)

    thread = threading.Thread(target=work, name="board-read", daemon=True)
    thread.start()
    return thread


def _wait(thread: threading.Thread, batch: list[Sensor]) -> Sensor | None:
    """Wait until the thread ends, or a sensor overruns: then, that sensor."""
    while True:
        thread.join(PATIENCE_S / 5)
        if not thread.is_alive():
            return None
        for sensor in batch:
            since = sensor.busy_since
            if since is not None and time.monotonic() - since >= PATIENCE_S:
                return sensor


def _take_all(queue: deque[Sensor]) -> Iterable[Sensor]:
    """Each sensor goes to one taker, even when an abandoned thread wakes while its queue is being taken away."""
    while True:
        try:
            yield queue.popleft()
        except IndexError:
            return
