"""Names, pipelines and standing facts: what wrapping must not overwrite.

The table belongs to the process, not to a file. An entry keeps its ID when the ring is made anew, or in a forked
child, since every entry is copied into each new ring.
"""

from __future__ import annotations

from itertools import count, islice

from edgevitals import guard
from edgevitals.ring import layout
from edgevitals.ring.writer import core

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Tuple

    Entry = Tuple[int, int, Tuple[str, ...]]  # kind, pipeline, fields

OVERFLOW = 0  # the ID of whatever did not fit; readers call it `other`
MAX_NAMES = 1024

_slots = count(1)
_names = count()
_ids: dict[Entry, int] = {}
_entries: dict[int, Entry] = {}
_records: dict[int, dict[int, bytes]] = {}
_withdrawn: set[int] = set()


def name_id(name: str) -> int:
    known = _ids.get((layout.NAME, 0, (name,)))
    if known is not None:
        return known
    if next(_names) >= MAX_NAMES:
        guard.warn(f"more than {MAX_NAMES} distinct names; further ones are recorded as 'other'")
        return OVERFLOW
    return declare(layout.NAME, 0, name)


def declare(kind: int, pipeline: int, *fields: str) -> int:
    """The ID of this entry, which is written if it is new or was withdrawn."""
    entry = (kind, pipeline, fields)
    entry_id = _ids.get(entry)
    if entry_id is None:
        text = layout.note_text(fields)
        slots = list(islice(_slots, -(-len(text) // layout.NOTE_TEXT.size) or 1))
        if slots[-1] >= layout.TABLE_SLOTS:
            guard.warn("the ring's table is full; further pipelines and names are recorded as 'other'")
            return OVERFLOW
        entry_id = slots[0]
        records = layout.note_records(kind, pipeline, entry_id, text)
        _records[entry_id] = {slot: layout.pack(words, 1) for slot, words in zip(slots, records)}
        _entries[entry_id] = entry
        _write(entry_id)
        _ids[entry] = entry_id
    elif entry_id in _withdrawn:
        _withdrawn.discard(entry_id)
        _write(entry_id)
    return entry_id


def withdraw(entry_id: int) -> None:
    if entry_id != OVERFLOW:
        _withdrawn.add(entry_id)
        _write(entry_id)


def fields_of(entry_id: int) -> tuple[str, ...]:
    return _entries[entry_id][2] if entry_id != OVERFLOW else ()


def copy_into_ring() -> None:
    for entry_id in list(_records):
        _write(entry_id)


def _write(entry_id: int) -> None:
    void = layout.pack((0, 0, 0, 0, 0, 0, 0), 1) if entry_id in _withdrawn else None
    for slot, record in _records[entry_id].items():
        core.write_at(layout.TABLE_OFFSET + slot * layout.RECORD.size, void or record)
