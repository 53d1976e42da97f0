"""Builds the hash table of a dict whose entries are written already, and whose keys are strings that may repeat."""

from libc.stdint cimport uint32_t, uint64_t
from libc.string cimport memcmp, memcpy

from onecopy._format.encode.buffer cimport room
from onecopy._format.encode.utf8 cimport count_chars, take_char
from onecopy._format.wire.key_hash cimport bytes_hash
from onecopy._format.wire.key_table cimport SLOT, first_slot, may_hold
from onecopy._format.wire.tags cimport (
    POSITION, POSITION_MASK, SHORT_ASCII, UCS2, UTF8, load_position, load_word, store_position,
)


cdef const uint8_t* end_of(const uint8_t* key, const uint8_t** characters) noexcept nogil:
    cdef const uint8_t* at = key + 1
    cdef int64_t count = key[0] - SHORT_ASCII if key[0] >= SHORT_ASCII else 0
    cdef int shift = 0
    while key[0] < SHORT_ASCII and (shift == 0 or at[-1] >= 0x80):
        count |= <int64_t>(at[0] & 0x7F) << shift
        at, shift = at + 1, shift + 7
    characters[0] = at
    return at + count * (2 if key[0] == UCS2 else 1)


cdef uint64_t hash_of(const uint8_t* key, Buffer* scratch) except 0 nogil:
    """What `text_hash` gives for the string."""
    cdef const uint8_t* at
    cdef const uint8_t* end = end_of(key, &at)
    if key[0] != UTF8:
        return bytes_hash(at, end - at)
    cdef uint32_t point = 0, bits = 0
    cdef int64_t i, count = count_chars(at, end, True, &bits)
    cdef int width = 4 if bits > 0xFFFF else 2
    scratch.size = 0
    cdef uint8_t* wide = room(scratch, width * count)
    for i in range(count):
        at += take_char(at, end, &point)
        memcpy(wide + width * i, &point, 4)
    return bytes_hash(wide, width * count)


cdef bint are_equal(const uint8_t* key, const uint8_t* other) noexcept nogil:
    cdef const uint8_t* unused
    cdef int64_t size = end_of(key, &unused) - key
    return end_of(other, &unused) - other == size and memcmp(key, other, size) == 0


cdef uint8_t* slot_for(
    const uint8_t* entries, int64_t start, uint8_t* table, int64_t slots, const uint8_t* key, uint64_t digest
) noexcept nogil:
    """The slot that has this key, or the empty one that should."""
    cdef int64_t at = first_slot(digest, slots)
    cdef uint64_t slot = load_word(table + SLOT * at)
    while slot and not (may_hold(slot, digest) and are_equal(entries + (<int64_t>(slot & POSITION_MASK) - start), key)):
        at = at + 1 if at + 1 < slots else 0
        slot = load_word(table + SLOT * at)
    return table + SLOT * at


cdef int64_t index_keys(
    const uint8_t* entries, int64_t start, uint8_t* index, int64_t count, int64_t slots, Buffer* scratch
) except -1 nogil:
    """Fill the empty table that follows `index`, drop repeated keys from the index, and return the number left.

    A repeated key keeps its first place and its last value. `entries` lies at position `start`.
    """
    cdef uint8_t* table = index + POSITION * count
    cdef uint8_t* place
    cdef const uint8_t* key
    cdef int64_t i, position, distinct = 0
    cdef uint64_t digest, slot
    for i in range(count):
        position = load_position(index + POSITION * i)
        key = entries + (position - start)
        digest = hash_of(key, scratch)
        place = slot_for(entries, start, table, slots, key, digest)
        if load_word(place) == 0:
            store_position(index + POSITION * distinct, position)
            distinct += 1
        slot = digest << 48 | position
        memcpy(place, &slot, SLOT)
    # The table has each key's last entry. Make the index point there too.
    for i in range(distinct if distinct < count else 0):
        key = entries + (load_position(index + POSITION * i) - start)
        place = slot_for(entries, start, table, slots, key, hash_of(key, scratch))
        store_position(index + POSITION * i, load_position(place))
    return distinct
