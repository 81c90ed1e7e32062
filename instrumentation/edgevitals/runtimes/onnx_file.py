"""Reads how an ONNX model is quantized, straight from its protobuf: boards rarely have the `onnx` package."""

from __future__ import annotations

import struct
from typing import Any, Collection, Iterator, NamedTuple

from edgevitals.quantization.sample import Grid

# Field numbers in onnx.proto.
_MODEL_GRAPH = 7
_GRAPH_NODE, _GRAPH_INITIALIZER = 1, 5
_NODE_INPUT, _NODE_OUTPUT, _NODE_TYPE = 1, 2, 4
_TENSOR_TYPE, _TENSOR_FLOATS, _TENSOR_INTEGERS, _TENSOR_NAME, _TENSOR_RAW = 2, 4, 5, 8, 9

_FLOAT = 1
_INTEGERS = {2: ("<B", 0, 255), 3: ("<b", -128, 127), 4: ("<H", 0, 65535), 5: ("<h", -32768, 32767)}
_SCALE_INPUT = {b"QuantizeLinear": 1, b"DequantizeLinear": 1, b"QLinearConv": 6, b"QLinearMatMul": 6}
_QUANTIZED_WORDS = (b"uantize", b"QLinear", b"Integer")
_SMALL_BYTES = 1024  # a tensor with one value and its name; the weights are skipped unread


class Quantization(NamedTuple):
    is_quantized: bool
    grids: dict[str, Grid]


def read(source: str | bytes, names: Collection[str]) -> Quantization:
    """With the grids of those named inputs and outputs that have one. Finds nothing in what it cannot read."""
    try:
        if isinstance(source, bytes):
            return _read(source, names)
        with open(source, "rb") as file:  # not mapped: a model being replaced meanwhile would be a SIGBUS
            return _read(file.read(), names)
    except (OSError, MemoryError, ValueError, LookupError, TypeError, struct.error):  # such as the .ort format
        return Quantization(False, {})


def _read(data: bytes, names: Collection[str]) -> Quantization:
    wanted = {name.encode(): name for name in names}
    is_quantized = False
    parameters: dict[str, list[bytes]] = {}
    tensors: dict[bytes, dict[int, list[Any]]] = {}
    for number, place in _fields(data, dict(_fields(data, slice(0, len(data))))[_MODEL_GRAPH]):
        if number == _GRAPH_INITIALIZER and place.stop - place.start < _SMALL_BYTES:
            tensor = _message(data, place)
            tensors[data[tensor[_TENSOR_NAME][0]]] = tensor
        elif number == _GRAPH_NODE:
            node = _message(data, place)
            kind = data[node[_NODE_TYPE][0]]
            is_quantized = is_quantized or any(word in kind for word in _QUANTIZED_WORDS)
            if kind in _SCALE_INPUT:
                inputs = [data[name] for name in node[_NODE_INPUT]]
                ends = [data[node[_NODE_OUTPUT][0]], *(inputs[:1] if kind == b"QuantizeLinear" else ())]
                for end in wanted.keys() & ends:
                    parameters[wanted[end]] = inputs[_SCALE_INPUT[kind] :][:2]
    grids = {name: _grid(data, *map(tensors.get, pair)) for name, pair in parameters.items()}
    return Quantization(is_quantized, {name: grid for name, grid in grids.items() if grid is not None})


def _grid(data: bytes, scale: Any, zero_point: Any = None) -> Grid | None:
    """None for parameters that are computed, or per channel."""
    if not scale or not zero_point or scale[_TENSOR_TYPE] != [_FLOAT] or zero_point[_TENSOR_TYPE][0] not in _INTEGERS:
        return None
    scale_bytes = data[(scale.get(_TENSOR_RAW) or scale[_TENSOR_FLOATS])[0]]
    if len(scale_bytes) != 4:
        return None
    form, lowest, highest = _INTEGERS[zero_point[_TENSOR_TYPE][0]]
    if _TENSOR_RAW in zero_point:
        (zero,) = struct.unpack(form, data[zero_point[_TENSOR_RAW][0]])
    else:
        zero, _ = _varint(data, zero_point[_TENSOR_INTEGERS][0].start)
        zero -= zero >> 63 << 64
    return Grid(struct.unpack("<f", scale_bytes)[0], zero, lowest, highest)


def _message(data: bytes, place: slice) -> dict[int, list[Any]]:
    message: dict[int, list[Any]] = {}
    for number, value in _fields(data, place):
        message.setdefault(number, []).append(value)
    return message


def _fields(data: bytes, place: slice) -> Iterator[tuple[int, Any]]:
    """Each field's number, with its value if it is an integer, and otherwise where its bytes are."""
    offset = place.start
    while offset < place.stop:
        key, offset = _varint(data, offset)
        if key & 7 == 0:
            value, offset = _varint(data, offset)
            yield key >> 3, value
            continue
        size, offset = _varint(data, offset) if key & 7 == 2 else ({1: 8, 5: 4}[key & 7], offset)
        yield key >> 3, slice(offset, offset + size)
        offset += size


def _varint(data: bytes, offset: int) -> tuple[int, int]:
    value = 0
    for shift in range(0, 70, 7):
        byte = data[offset]
        value |= (byte & 0x7F) << shift
        offset += 1
        if byte < 0x80:
            return value, offset
    raise ValueError("not a varint")
