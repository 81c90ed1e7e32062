"""What is wrong with the agent's own surroundings: said once in the log, and shown on the page while it lasts."""

from __future__ import annotations

import logging
import time

from edgevitals_exporters.text import printable

_MOST = 50
_FADE_S = 3600

log = logging.getLogger("edgevitals")


class Problems:
    def __init__(self) -> None:
        self._current: dict[str, tuple[str, float]] = {}

    def report(self, key: str, message: str, *, fades: bool = False) -> None:
        """A problem that nothing will `clear` is one that `fades`."""
        if key not in self._current and len(self._current) < _MOST:
            log.warning("%s", printable(message))
        elif key not in self._current:
            return
        self._current[key] = (printable(message), time.monotonic() + _FADE_S if fades else float("inf"))

    def clear(self, key: str) -> None:
        if self._current.pop(key, None):
            log.info("%s: working again", printable(key))

    def update(self, key: str, message: str | None) -> None:
        if message is None:
            self.clear(key)
        else:
            self.report(key, message)

    def current(self) -> dict[str, str]:
        now = time.monotonic()
        self._current = {key: problem for key, problem in self._current.items() if problem[1] > now}
        return {key: message for key, (message, _) in self._current.items()}
