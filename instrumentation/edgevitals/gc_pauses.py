"""Times Python's garbage collections.

The callback runs no bytecode. A signal that arrives during a collection is handled at the next bytecode, and Python
discards what a collector's callback raises, so a function here would swallow the host's Ctrl-C. Instead it is a
chain of built-ins: `getattr(_Phases(), phase, info)` reads a property, which appends the time to a log.
"""

from __future__ import annotations

import gc
from collections import deque
from functools import partial
from operator import neg
from time import monotonic_ns

from edgevitals.ring import layout
from edgevitals.ring.writer import core

_SHORTEST_PAUSE_NS = 500_000

_log: deque[int] = deque(maxlen=4096)  # a start is negative, and a stop positive


class _Phases:
    start = property(partial(next, map(_log.append, map(neg, iter(monotonic_ns, None)))))
    stop = property(partial(next, map(_log.append, iter(monotonic_ns, None))))


_callback = partial(getattr, _Phases())


def watch() -> None:
    if _callback not in gc.callbacks:
        gc.callbacks.append(_callback)


def report_pauses(duration_ns: int) -> None:
    """Record the long collections of the work that has just ended. The writer calls this if that was slow."""
    since_ns, stop_ns = monotonic_ns() - duration_ns, 0
    for entry in reversed(_log.copy()):
        if entry > 0:
            if entry < since_ns:
                return
            stop_ns = entry
        elif stop_ns + entry >= _SHORTEST_PAUSE_NS:
            core.put(layout.tag(layout.COLLECTION), 0, 0, 0, 0, -entry, stop_ns + entry)
