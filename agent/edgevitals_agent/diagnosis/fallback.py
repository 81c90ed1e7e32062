"""A fallback is the cause if the time went to the model that fell back, and it ran faster before it did."""

from __future__ import annotations

from edgevitals.ring import layout
from edgevitals_agent.diagnosis.case import Case, Finding


def find(case: Case) -> Finding | None:
    frame = case.frame
    is_usual_fallen_back = case.timings is not None and not case.timings.is_healthy
    if not frame.has_fallen_back or (is_usual_fallen_back and not case.is_chronic):
        return None  # it is slow even for a fallen-back frame
    # An adapter knows which stage fell back. A program that reports its own fallback does not say.
    stages = {name for name, record in frame.stages if record[1] & layout.FALLEN_BACK}
    accounted_ns = case.extra_ns
    if stages and not frame.fallbacks:
        runs = [(record[7], record[7] + record[8]) for name, record in frame.stages if name in stages]
        accounted_ns = sum(
            stage.extra_ns
            for stage in case.stages
            if any(start <= stage.intervals[0][0] < end for start, end in runs if stage.intervals)
        )
    if not case.is_fair(accounted_ns):
        return None
    named = dict.fromkeys((fallback.model, fallback.reason) for fallback in case.fallbacks or frame.fallbacks)
    what = " and ".join(f"{model or 'the pipeline'} fell back ({reason})" for model, reason in named)
    evidence = f"{what or 'the model had fallen back'}; {case.where()}"
    incident = case.fallbacks[0].incident if case.fallbacks else None
    return Finding("fallback", accounted_ns, evidence, *((incident.advice, incident.id) if incident else ("", None)))
