"""Frames that are running and make no progress."""

from __future__ import annotations

from edgevitals_agent.frames.frame import Frame
from edgevitals_agent.frames.ledger import Ledger
from edgevitals_agent.incidents.book import Book
from edgevitals_exporters.model import Incident

_ADVICE = (
    "See where the process is stuck with 'py-spy dump --pid PID' or 'cat /proc/PID/stack'. "
    "If this stage may rightly take that long, raise the pipeline's hang_after_s."
)


class Hangs:
    def __init__(self, book: Book) -> None:
        self.hung: dict[Frame, tuple[str, int]] = {}  # with its incident's key, and its last progress
        self._book = book

    def check(self, ledger: Ledger, now_ns: int) -> list[Frame]:
        """Returns the frames that have just been found hung."""
        by_trace: dict[int, list[Frame]] = {}
        for frame in ledger.open.values():
            by_trace.setdefault(frame.record[5] if frame.record else frame.id, []).append(frame)
        before, self.hung = self.hung, {}
        found = []
        for trace, frames in by_trace.items():
            # Innermost first. A frame is not stuck while one nested in it advances, and shares that one's incident.
            progress_ns, incident = 0, None
            for frame in sorted(frames, key=lambda frame: -frame.start_ns):
                is_parent = any(other.start_ns > frame.start_ns and other.is_nested for other in frames)
                if not is_parent:
                    progress_ns, incident = 0, None
                progress_ns = max(progress_ns, frame.progress_ns(), ledger.nested_progress.get(trace, 0))
                if not _is_hung(frame, now_ns - progress_ns):
                    continue
                if frame in before and before[frame][1] == progress_ns:
                    self.hung[frame] = before[frame]
                    incident = self._book.get(before[frame][0])
                    continue
                since_ns = progress_ns + frame.declared.hang_after_ns
                incident = incident or self._book.record(_describe(frame), since_ns, now_ns)
                self._book.link(incident, frame, since_ns)
                self.hung[frame] = (incident.key, progress_ns)
                found.append(frame)
        self._book.set_active("hang", {key for key, _ in self.hung.values()}, now_ns)
        return found


def _is_hung(frame: Frame, idle_ns: int) -> bool:
    if not 0 < frame.declared.hang_after_ns <= idle_ns or (frame.is_doubtful and not frame.open):
        return False
    workers = frame.workers()
    return bool(workers) and all(worker.is_alive and worker.is_drained for worker in workers)


def _describe(frame: Frame) -> Incident:
    name = frame.declared.pipeline.name
    summary = f"A frame of {name} made no progress for {frame.declared.hang_after_ns / 1e9:g} s {frame.whereabouts()}"
    pid = next((str(worker.pid) for worker in frame.workers() if worker.pid), "PID")
    advice = _ADVICE.replace("PID", pid)
    return Incident(
        "process", "hang", "error", summary, advice, pipeline=name, key=f"hang {name} {frame.whereabouts()}"
    )
