"""Builds the hash table of a dict whose entries are written already, and whose keys may repeat."""

from cpython.exc cimport PyErr_CheckSignals
from libc.stdint cimport uint64_t
from libc.string cimport memcpy

from onecopy._format.wire.cursor cimport seek, take
from onecopy._format.wire.key_hash cimport text_hash
from onecopy._format.wire.key_table cimport SLOT, first_slot, may_hold
from onecopy._format.wire.scalars cimport take_other_text, take_short_ascii
from onecopy._format.wire.tags cimport POSITION, POSITION_MASK, SHORT_ASCII, load_position, load_word, store_position


cdef object key_at(Cursor* entries, int64_t offset):
    seek(entries, offset)
    cdef int tag = take(entries, 1)[0]
    return take_short_ascii(entries, tag - SHORT_ASCII) if tag >= SHORT_ASCII else take_other_text(entries, tag)


cdef uint8_t* slot_for(Cursor* entries, int64_t start, uint8_t* table, int64_t slots, key, uint64_t digest) except NULL:
    """The slot that has this key, or the empty one that should."""
    cdef int64_t at = first_slot(digest, slots)
    cdef uint64_t slot
    while (slot := load_word(table + SLOT * at)):
        if may_hold(slot, digest) and key_at(entries, (slot & POSITION_MASK) - start) == key:
            break
        at = at + 1 if at + 1 < slots else 0
    return table + SLOT * at


cdef int64_t index_texts(Cursor* entries, int64_t start, uint8_t* index, int64_t count, int64_t slots) except -1:
    """Fill the empty table that follows `index`, drop repeated keys from the index, and return the number left.

    A repeated key keeps its first place and its last value. `entries` begins at position `start`.
    """
    cdef uint8_t* table = index + POSITION * count
    cdef uint8_t* place
    cdef int64_t i, position, distinct = 0
    cdef uint64_t digest, slot
    for i in range(count):
        PyErr_CheckSignals()
        position = load_position(index + POSITION * i)
        key = key_at(entries, position - start)
        digest = text_hash(key)
        place = slot_for(entries, start, table, slots, key, digest)
        if load_word(place) == 0:
            store_position(index + POSITION * distinct, position)
            distinct += 1
        slot = digest << 48 | position
        memcpy(place, &slot, SLOT)
    if distinct == count:
        return distinct
    # The table has each key's last entry. Make the index point there too.
    for i in range(distinct):
        key = key_at(entries, load_position(index + POSITION * i) - start)
        place = slot_for(entries, start, table, slots, key, text_hash(key))
        store_position(index + POSITION * i, load_position(place))
    return distinct
