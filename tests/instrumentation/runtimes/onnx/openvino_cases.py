"""A real split between two providers. Run by test_other_interpreters.py, where onnxruntime-openvino is installed."""

import pytest

import edgevitals as ev
from tests.instrumentation.runtimes import graphs
from tests.instrumentation.runtimes.graphs import CPU, FEED, load

OPENVINO = "OpenVINOExecutionProvider"
PROVIDERS = [(OPENVINO, {"device_type": "CPU"}), CPU]
INSTRUMENTED = """
    import sys, edgevitals
    edgevitals.instrument()
    from tests.instrumentation.runtimes.graphs import FEED, load
    session = load(sys.argv[1], [("OpenVINOExecutionProvider", {"device_type": sys.argv[2]}), "CPUExecutionProvider"])
    session.run(None, FEED)
"""


@pytest.mark.parametrize("how", ["wrap", "instrument"])
def test_an_operator_left_to_the_cpu_is_named(recording, program, tmp_path, how):
    path = graphs.with_determinant(tmp_path / "split.onnx")
    if how == "wrap":
        session = ev.wrap(load(path, PROVIDERS))
        session.run(None, FEED)
        assert {row[:2] for row in recording.operators("split")} == {("subgraph", OPENVINO), ("Det", CPU)}
    else:
        recording = program(INSTRUMENTED, path, "CPU").ring
    (fallback,) = recording.fallbacks()
    assert fallback.reason == "unsupported_layer_op"
    assert fallback.detail.startswith(f"On {CPU} instead of {OPENVINO}: Det (")


def test_a_model_that_the_accelerator_takes_whole_raises_nothing(program, tmp_path):
    assert program(INSTRUMENTED, graphs.plain_convolution(tmp_path / "whole.onnx"), "CPU").ring.fallbacks() == []


def test_a_provider_without_its_device_is_unavailable(program, tmp_path):
    ring = program(INSTRUMENTED, graphs.plain_convolution(tmp_path / "whole.onnx"), "GPU").ring
    assert ring.reasons() == ["provider_unavailable"]
