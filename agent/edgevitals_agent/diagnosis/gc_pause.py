"""Time that Python's garbage collector held the frame's process."""

from __future__ import annotations

from edgevitals_agent.diagnosis.case import Case, Finding, ms

_ADVICE = (
    "Call gc.freeze() once the models are loaded, so that full collections skip what is long-lived, "
    "and keep fewer objects alive between frames."
)


def find(case: Case) -> Finding | None:
    frame = case.frame
    pauses = [
        (case.overlap_ns(interval), generation)
        for producer in (frame.producer, *frame.visitors)
        for interval, generation in producer.pauses
        if interval[0] < frame.end_ns and interval[1] > frame.start_ns
    ]
    paused_ns = sum(overlap_ns for overlap_ns, _ in pauses)
    if not case.is_fair(paused_ns):
        return None
    evidence = f"the garbage collector ran for {ms(paused_ns)} (generation {max(pauses)[1]}); {case.where()}"
    return Finding("gc_pause", paused_ns, evidence, _ADVICE)
