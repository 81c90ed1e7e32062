"""Signs of quantization damage that need no reference: saturation, and outputs that have collapsed.

This runs in the inference thread, so it looks seldom, and at a few thousand values of each tensor.
"""

from __future__ import annotations

import math
from time import monotonic_ns
from typing import Any, Mapping

import numpy as np

from edgevitals.findings import announce_sample, record_levels
from edgevitals.frame import Frame
from edgevitals.quantization.measures import by_channel
from edgevitals.quantization.sample import Grid, Sample, likely_channel_axis

_BASELINE_SAMPLES = 12
_BASELINE_INTERVAL_NS = 1_000_000_000
_INTERVAL_NS = 5_000_000_000  # under one frame in a hundred from 20 a second up, which keeps it out of the p99
_MOST_VALUES = 8192
_FEWEST_PER_CHANNEL = 16


class Levels:
    """The sampler of a quantized model that has no reference."""

    def __init__(self, input_grids: Mapping[str, Grid], *, ends_in_integers: bool = False) -> None:
        self.due_ns = 0
        self._taken = 0
        self._input_grids = input_grids
        self._ends_in_integers = ends_in_integers

    def take(self, frame: Frame, model: str, build: int, sample: Sample) -> None:
        self._taken += 1
        self.due_ns = monotonic_ns() + (_BASELINE_INTERVAL_NS if self._taken < _BASELINE_SAMPLES else _INTERVAL_NS)
        named = sample.inputs.items() if isinstance(sample.inputs, Mapping) else enumerate(sample.inputs)
        inputs = {name: _thinned(tensor) for name, tensor in named if _is_tensor(tensor)}
        if inputs and all(values.min() == values.max() for values in inputs.values()):
            return  # a warm-up or a black frame rightly gives a flat output
        announce_sample(frame)
        with np.errstate(all="ignore"):
            shares = [_clipped(inputs[name], grid) for name, grid in self._input_grids.items() if name in inputs]
            if shares:
                record_levels(frame, model, "input", max(shares), math.nan, build=build)
            for output in sample.outputs:
                if _is_tensor(output.tensor) and (output.grid or output.tensor.dtype.kind == "f"):
                    levels = measure(output.tensor, output.grid, ends_in_integers=self._ends_in_integers)
                    record_levels(frame, model, str(output.position), *levels, build=build)


def measure(tensor: Any, grid: Grid | None, *, ends_in_integers: bool = False) -> tuple[float, float]:
    """The share of an output's values at its limits, and of its channels that are constant. NaN: cannot be told."""
    rows = _thinned_channels(tensor)
    if grid is not None and rows.dtype.kind != "f":
        rows = (rows.astype(np.float32) - grid.zero_point) * grid.scale
    peaks, floors = rows.max(axis=1), rows.min(axis=1)
    if np.isnan(peaks).any():
        return math.nan, 1.0
    constant = peaks == floors
    if grid is not None and grid.limits[0] == 0 and grid.limits[1] <= 1 + grid.scale:
        # Probabilities. All zeros is an empty scene, and a run of ones is a confident mask.
        saturated, constant = math.nan, constant & (peaks != 0)
    elif grid is None:
        # So may scores that were quantized apart, or the padding after NMS. An NPU that gives only zeros has failed.
        saturated, constant = math.nan, constant if ends_in_integers and constant.all() else constant & (peaks != 0)
    else:
        saturated = _at_limits(rows, grid)
    return saturated, float(constant.mean()) if rows.shape[1] > 1 else math.nan


def _at_limits(values: Any, grid: Grid) -> float:
    (low, high), half = grid.limits, grid.scale / 2
    at_low = (values < low + half) if low else False  # a limit at zero is where a ReLU leaves most values
    at_high = (values > high - half) if high else False
    return float(np.mean(at_low | at_high))


def _clipped(values: Any, grid: Grid) -> float:
    """The share of an input that lies outside the calibrated range."""
    low, high = grid.limits
    return float(np.mean((values < low - grid.scale) | (values > high + grid.scale)))


def _is_tensor(value: object) -> bool:
    return isinstance(value, np.ndarray) and value.size > 0 and value.dtype.kind in "iuf"


def _thinned(tensor: Any) -> Any:
    return tensor.flat[:: _stride(tensor.size, _MOST_VALUES)]


def _thinned_channels(tensor: Any) -> Any:
    rows = by_channel(tensor[:1] if tensor.ndim > 2 else tensor, likely_channel_axis(tensor.shape))
    return np.ascontiguousarray(rows[:, :: _stride(rows.shape[1], max(_FEWEST_PER_CHANNEL, _MOST_VALUES // len(rows)))])


def _stride(size: int, wanted: int) -> int:
    """Shares no factor with the size, so that it does not walk down one column or one colour."""
    stride = max(1, size // wanted)
    while math.gcd(stride, size) > 1:
        stride += 1
    return stride
