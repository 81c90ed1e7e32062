"""Groups the board's per-core readings by engine."""

from __future__ import annotations

from typing import Any, Mapping, NamedTuple


class Engine(NamedTuple):
    """`load` is the mean over the cores, and `hertz` the fastest core's clock. Either is None if unknown."""

    name: str
    core_loads: list[float]
    load: float | None
    hertz: float | None


def engines(board: Mapping[str, Any]) -> list[Engine]:
    loads, clocks = _by_engine(board.get("load_ratio", {})), _by_engine(board.get("frequency_hertz", {}))
    made = []
    for name in {**loads, **clocks}:
        cores = loads.get(name, [])
        made.append(Engine(name, cores, sum(cores) / len(cores) if cores else None, max(clocks.get(name, [0])) or None))
    return made


def _by_engine(readings: Mapping[str, float]) -> dict[str, list[float]]:
    grouped: dict[str, list[float]] = {}
    for core, value in readings.items():
        grouped.setdefault(core.rstrip("0123456789"), []).append(value)
    return grouped
