"""A third writer, made from docs/ring-format.md alone. It is never edited: format 1 must be readable for good."""

import functools
import operator
import struct

from tests.support.recording import Recording, parents


def record(kind, flags, pipeline, *words):
    words = (kind << 56 | flags << 48 | pipeline << 32 | 1, *words)
    return struct.pack("<8Q", *words, functools.reduce(operator.xor, words, 0x9E3779B97F4A7C15))


def note(kind, pipeline, subject, *fields):
    text = "\0".join(fields).encode()
    pieces = [text[start : start + 40] for start in range(0, len(text), 40)]
    flags = [len(piece) | (i == 0) * 0x40 | (i == len(pieces) - 1) * 0x80 for i, piece in enumerate(pieces)]
    words = [struct.unpack("<5Q", piece.ljust(40, b"\0")) for piece in pieces]
    return b"".join(record(kind, flag, pipeline, subject, *five) for flag, five in zip(flags, words))


def test_format_1_is_read_as_it_is_specified(tmp_path):
    header = struct.pack("<8sIIIIQQQQQq36s", b"EDGEVITL", 1, 0, 16, 100, 77, 0, 0, 0, 4242, 0, b"")
    table = bytes(64) + note(193, 0, 1, "third", "v9", "30000000", "0") + note(192, 0, 2, "infer")
    table += note(194, 0, 3, "sorter", "site=north")
    mae, unknown = struct.unpack("<2Q", struct.pack("<2d", 0.25, float("nan")))
    ring = [
        record(1, 0, 1, 0xF1, 0xAA, 0xBB, 0, 1000, 0),
        record(3, 0, 1, 0xF1, 0x51, 0, 2, 2000, 0),
        note(128, 1, 0xF1, "file", "s", "x" * 60),
        note(131, 1, 0xF1, "2500", "infer", "npu_reset", ""),
        record(10, 0, 1, 0xF1, 2 | 2 << 16, mae, unknown, 2600, unknown),
        record(4, 0, 1, 0xF1, 0x51, 0, 2, 2000, 5000),
        note(129, 1, 0xF1, "timed out"),
        record(2, 1, 1, 0xF1, 0xAA, 0xBB, 0, 1000, 9000),
    ]
    parts = (header.ljust(4096, b"\0"), table.ljust(16 * 64, b"\0"), b"".join(ring).ljust(100 * 64, b"\0"))
    (tmp_path / "0123456789abcdef.ring").write_bytes(b"".join(parts))

    trace = Recording(tmp_path).trace()
    assert (trace.trace_id, trace.pipeline, trace.model_version) == (f"{0xAA:016x}{0xBB:016x}", "third", "v9")
    assert (trace.outcome, trace.error, trace.latency_ns, trace.deadline_ns) == ("error", "timed out", 9000, 30_000_000)
    assert (parents(trace), trace.spans[1].offset_ns, trace.spans[1].duration_ns) == ([("infer", "third")], 1000, 5000)
    assert (trace.attributes, trace.fallback, trace.quant[0].mae) == ({"file": "x" * 60}, True, 0.25)
    assert trace.resource == {"service.name": "sorter", "site": "north"}
