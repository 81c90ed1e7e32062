"""What `ev.wrap` adds to one ONNX Runtime run. The target is under 3 µs."""

import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import helper

import edgevitals as ev
from edgevitals.ring import layout
from edgevitals.ring.writer import core

ROUNDS, RUNS = 300, 200
FEED = {"x": np.ones(1, np.float32)}


def smallest_model(path):
    x, y = (helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [1]) for name in "xy")
    graph = helper.make_graph([helper.make_node("Relu", ["x"], ["y"])], "relu", [x], [y])
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8), path)
    return path


def microseconds(run, session):
    start = time.perf_counter_ns()
    for _ in range(RUNS):
        run(session, None, FEED)
    return (time.perf_counter_ns() - start) / RUNS / 1000


def main():
    bare_run = onnxruntime.InferenceSession.run
    with tempfile.TemporaryDirectory() as folder:
        path = smallest_model(str(Path(folder) / "relu.onnx"))
        session = ev.wrap(onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"]))
    wrapped_run, pipeline = onnxruntime.InferenceSession.run, ev.pipeline("benchmark")
    bare, inside, outside = [], [], []
    for _ in range(ROUNDS):  # interleaved, so that a busy spell falls on all three
        bare.append(microseconds(bare_run, session))
        with pipeline:
            inside.append(microseconds(wrapped_run, session) - bare[-1])
        outside.append(microseconds(wrapped_run, session) - bare[-1])
    print(f"writer: {layout.WRITERS[core.WRITER]}; medians of {ROUNDS} rounds of {RUNS} runs")
    print(f"a bare run                         {statistics.median(bare):5.2f} µs")
    print(f"wrapped, inside a frame           {statistics.median(inside):+6.2f} µs")
    print(f"wrapped, as a frame of its own    {statistics.median(outside):+6.2f} µs")


if __name__ == "__main__":
    main()
