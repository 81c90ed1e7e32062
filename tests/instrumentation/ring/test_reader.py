import os
import struct
import tempfile

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edgevitals.ring import layout
from edgevitals.ring.reader import Reader, RingError
from tests.support.rings import ScriptedRing

SECOND = 10**9


def words(sequence):
    return (layout.tag(layout.STAGE_END, 0, 1), sequence, sequence * 31, 3, 4, sequence << 20, 6)


def drain(reader, now_ns=0, *, alive=True):
    read, lost = [], 0
    while (batch := reader.read(now_ns, alive=alive)) is not None:
        assert [record[3:] for record in batch.records] == [
            words(batch.sequence + i)[1:] for i in range(len(batch.records))
        ]
        read += [record[3] for record in batch.records]
        lost += batch.lost
    return read, lost


@pytest.fixture
def ring(tmp_path):
    ring = ScriptedRing(tmp_path, slots=64)
    ring.reader = Reader(ring.path)
    yield ring
    ring.reader.close()
    ring.die()


def fill(ring, count):
    for _ in range(count):
        ring.put(*words(ring.sequence))


STEPS = st.one_of(
    st.tuples(st.just("write"), st.integers(1, 700)),
    st.tuples(st.sampled_from(["read", "read", "claim only", "zeroed"]), st.just(0)),
    st.tuples(st.just("torn"), st.integers(1, 63)),
)


@given(st.sampled_from([64, 512]), st.lists(STEPS, max_size=30))
def test_across_wrap_around_every_record_is_read_once_intact_or_counted_as_lost(slots, steps):
    with tempfile.TemporaryDirectory() as directory:
        ring = ScriptedRing(directory, slots=slots)
        reader = Reader(ring.path)
        read, lost, spoilt = [], 0, set()
        for number, (step, size) in enumerate([*steps, ("write", 1), ("last read", 0)]):
            if step == "write":
                fill(ring, size)
            elif "read" in step:
                more, gone = drain(reader, number * SECOND // 3, alive=step == "read")
                read, lost = read + more, lost + gone
            else:
                sequence = ring.claim()
                spoilt.add(sequence)
                ring.write(
                    sequence, bytes(64) if step == "zeroed" else ring.packed(sequence, words(sequence))[:size][:56]
                )
        reader.close()
        ring.die()
    assert read == sorted(set(read))
    assert len(read) + lost == ring.sequence
    assert set(range(max(0, ring.sequence - slots), ring.sequence)) - spoilt <= set(read)


def test_a_reader_that_keeps_up_loses_nothing(ring):
    for lap in range(10):
        fill(ring, 64)
        assert drain(ring.reader) == (list(range(lap * 64, lap * 64 + 64)), 0)


def test_a_lapped_reader_gets_the_newest_ring_full(ring):
    fill(ring, 1000)
    assert drain(ring.reader) == (list(range(936, 1000)), 936)


def test_a_claimed_slot_is_waited_for_briefly(ring):
    late, _never = ring.claim(), ring.claim()
    fill(ring, 1)
    assert drain(ring.reader) == ([], 0)
    ring.write(late, ring.packed(late, words(late)))
    assert drain(ring.reader, SECOND // 2) == ([late], 0)
    assert drain(ring.reader, 2 * SECOND) == ([2], 1)


@pytest.mark.parametrize("bit", range(0, 512, 13))
def test_any_flipped_bit_is_noticed(ring, bit):
    fill(ring, 3)
    ring.write(1, (int.from_bytes(ring.packed(1, words(1)), "little") ^ 1 << bit).to_bytes(64, "little"))
    assert drain(ring.reader, alive=False) == ([0, 2], 1)


def test_liveness_and_the_pid_come_from_the_locks(ring):
    os.close(os.open(ring.path, os.O_RDONLY))  # which would release a plain POSIX lock
    assert (ring.reader.is_alive(), ring.reader.pid()) == (True, os.getpid())
    ring.die()
    assert not ring.reader.is_alive()


@pytest.mark.parametrize(
    ("offset", "data", "message"),
    [
        (0, b"NOTARING", "not a ring"),
        (8, struct.pack("<I", 2), "format 2, newer than the 1"),
        (20, struct.pack("<I", 1 << 31), "damaged"),
        (20, struct.pack("<I", 128), "size"),
    ],
)
def test_a_bad_header_is_refused_by_name(ring, offset, data, message):
    os.pwrite(ring.descriptor, data, offset)
    with pytest.raises(RingError, match=message):
        Reader(ring.path)


def test_truncation_under_the_reader_is_an_error_and_not_a_signal(ring):
    os.ftruncate(ring.descriptor, 100)
    with pytest.raises(RingError, match="truncated"):
        drain(ring.reader)


@settings(max_examples=60)
@given(
    st.lists(st.tuples(st.integers(0, 64 * 64 - 1), st.binary(min_size=1, max_size=200)), max_size=8),
    st.integers(0, 200),
)
def test_random_damage_never_yields_a_wrong_record(damage, count):
    with tempfile.TemporaryDirectory() as directory:
        ring = ScriptedRing(directory, slots=64)
        fill(ring, count)
        for offset, data in damage:
            os.pwrite(ring.descriptor, data[: 64 * 64 - offset], layout.RING_OFFSET + offset)
        ring.die()
        reader = Reader(ring.path)
        read, lost = drain(reader, alive=False)
        reader.close()
    assert len(read) + lost <= count
