from edgevitals.runtimes import placement
from edgevitals.runtimes.onnx_profile import _operator
from edgevitals.runtimes.placement import Operator


def on_cpu(kind, *inputs):
    return _operator(
        {"dur": 5, "args": {"op_name": kind, "provider": "CPUExecutionProvider", "input_type_shape": inputs}}
    )


def test_shape_arithmetic_on_the_cpu_does_not_count_but_the_same_operator_on_data_does():
    shape_work = [
        on_cpu("Shape", {"float": [1, 3, 640, 640]}),
        on_cpu("Gather", {"int64": [4]}, {"int64": []}),
        on_cpu("Mul", {"float": [2]}, {"float": []}),
    ]
    assert placement.misplaced(shape_work, "CPUExecutionProvider", "CUDA") == ""
    data_work = on_cpu("Gather", {"float": [30000, 384]}, {"int64": [1, 12]})
    assert "Gather (25% of the time)" in placement.misplaced([*shape_work, data_work], "CPUExecutionProvider", "CUDA")


def test_a_transformers_attention_products_may_stay_in_float():
    weights = [on_cpu("DynamicQuantizeMatMul", {"float": [1, 12, 384]})] * 36
    assert placement.in_float(weights + [Operator("FusedMatMul", "CPU", "float32", 500)] * 12) == ""


def test_one_float_convolution_counts_when_it_takes_most_of_the_time():
    integer = [Operator("QLinearConv", "CPU", "uint8", 1)] * 9
    assert placement.in_float([*integer, Operator("Conv", "CPU", "float32", 1)]) == ""
    assert "Conv (91% of the time)" in placement.in_float([*integer, Operator("Conv", "CPU", "float32", 91)])


def test_a_long_list_of_operators_names_the_slowest():
    operators = [Operator(f"Op{time}", "CPU", "float32", time) for time in range(20)]
    assert "Op19, Op18" in placement.misplaced(operators, "CPU", "NPU")
    assert "Op12 and 12 more" in placement.misplaced(operators, "CPU", "NPU")
