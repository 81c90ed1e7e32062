import pytest

from edgevitals.runtimes import rknn_layers
from edgevitals.runtimes.placement import Operator


@pytest.mark.parametrize(
    ("header", "row", "time"),
    [
        (
            "Cycles(DDR/NPU/Total) Time(us)",
            "7 Resize FLOAT16 CPU (1,4,8,8),(0) (1,4,9,9) 0/0/0 178   0%/0%/0% 2 x",
            178,
        ),
        ("DDRCycles NPUCycles MaxCycles Time(us)", "7  Resize  FLOAT16  CPU  \\  (1,4,9,9)  0  0  0  178  \\  2", 178),
        ("Cycles(DDR/NPU/Total) RW(KB)", "D RKNN: [10:00:01.234] 7 Resize FLOAT16 CPU (1,4) (1,4) 0/0/0 2048 x", 0),
    ],
    ids=["joined cycles", "separate cycles", "a log with no times"],
)
def test_a_row_is_read_in_each_layout(header, row, time):
    log = f"I RKNN: version 2.3.2\nID OpType DataType Target {header}\n------\n{row}\nTotal Operator Elapsed: 5\n"
    assert rknn_layers.parse(log) == [Operator("Resize", "CPU", "float16", time)]


def test_the_last_table_counts():
    log = "Time(us)\n1 Conv INT8 NPU (1) (1) 1/1/1 900\n1 Conv INT8 NPU (1) (1) 1/1/1 30\n"
    assert [operator.time for operator in rknn_layers.parse(log)] == [30]


def test_an_fp16_model_with_an_integer_input_is_not_quantized_and_its_transfers_are_not_compute():
    operators = rknn_layers.parse("1 InputOperator INT8 CPU\n2 Conv FLOAT16 NPU\n3 OutputOperator FLOAT16 CPU\n")
    assert not rknn_layers.is_quantized(operators)
    assert [operator.is_compute for operator in operators] == [False, True, False]
