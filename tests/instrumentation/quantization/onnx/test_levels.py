import math

import numpy as np
import pytest

import edgevitals as ev
from edgevitals.quantization.levels import measure
from edgevitals.quantization.sample import Grid
from edgevitals.runtimes import onnx_file
from tests.instrumentation.runtimes import graphs
from tests.instrumentation.runtimes.graphs import load

pytestmark = pytest.mark.onnx


def first_levels(recording, path, feed):
    known = len(recording.levels())
    ev.wrap(load(path)).run(None, feed)
    return {levels.output: levels for levels in recording.levels()[known:]}


def test_an_input_past_the_calibration_range_shows_without_a_reference(recording, models):
    dim, bright = (first_levels(recording, models.int8, feed) for feed in (models.dim(), models.bright()))
    assert dim["input"].saturated == 0
    assert bright["input"].saturated > 0.5
    assert dim["0"].saturated < 0.01
    assert dim["0"].collapsed == 0


def test_a_float_model_and_a_blank_warm_up_are_not_sampled(recording, models):
    assert first_levels(recording, models.fp32, models.dim()) == {}
    assert first_levels(recording, models.int8, {"images": np.zeros((1, 3, 96, 96), np.float32)}) == {}


@pytest.mark.parametrize("axes", [(0, 1, 2), (0, 2, 1)])
def test_scores_that_share_a_coarse_grid_with_boxes_have_collapsed(axes):
    output = np.zeros((1, 84, 8400), np.float32)
    output[0, :4] = np.random.default_rng(0).uniform(0, 600, (4, 8400))
    assert measure(output.transpose(axes), Grid(2.5, -128, -128, 127)) == (0, 80 / 84)


def test_an_empty_scene_and_a_confident_mask_are_healthy_probabilities():
    probabilities = Grid(1 / 255, 0, 0, 255)
    assert measure(np.zeros((1, 80, 20, 20), np.float32), probabilities)[1] == 0
    assert math.isnan(measure(np.eye(20, dtype=np.float32), probabilities)[0])


def test_raw_integers_saturate_at_their_limits_but_not_at_the_zero_point():
    assert measure(np.int8([-128, -128, 3, 127]), Grid(0.1, -128, -128, 127))[0] == 0.25
    assert measure(np.int8([-128, -128, 3, 127]), Grid(0.1, 0, -128, 127))[0] == 0.75


@pytest.mark.parametrize("output", [np.full((1, 1000), 0.001), np.zeros((1, 4, 8, 8)), np.array([1, math.nan])])
def test_a_flat_or_nan_output_has_collapsed_whole(output):
    assert measure(output, None, ends_in_integers=True)[1] == 1
    assert measure(output, None)[1] == (1 if output.any() else 0)


def test_a_detector_that_pads_with_zeros_may_find_nothing():
    assert measure(np.zeros((1, 300, 6), np.float32), None)[1] == 0


def test_a_damaged_file_yields_no_grid_and_no_exception(tmp_path):
    data, generator = graphs.raw_int8_output(tmp_path / "raw.onnx").read_bytes(), np.random.default_rng(0)
    assert onnx_file.read(data, ["y"]) == (True, {"y": Grid(pytest.approx(1 / 200), -100, -128, 127)}, [])
    for place in range(len(data)):
        onnx_file.read(data[:place], ["y"])
        onnx_file.read(data[:place] + generator.bytes(1) + data[place + 1 :], ["y"])
