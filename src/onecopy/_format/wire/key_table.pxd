# A lazy dict's hash table: open addressing over 8-byte slots, each 16 bits of the hash above the position
# of an entry. Zero is an empty slot.

from libc.stdint cimport int64_t, uint8_t, uint64_t
from libc.string cimport memcpy

from onecopy._format.wire.tags cimport high_product, load_word

cdef enum:
    SLOT = 8  # bytes


cdef inline int64_t slots_for(int64_t count) noexcept nogil:
    return count + count // 2 + 1


cdef inline int64_t first_slot(uint64_t digest, int64_t slots) noexcept nogil:
    return high_product(digest, slots)


cdef inline bint may_hold(uint64_t slot, uint64_t digest) noexcept nogil:
    """Whether the slot has the same 16 bits of hash, so that its key is worth comparing."""
    return slot >> 48 == digest & 0xFFFF


cdef inline void insert(uint8_t* table, int64_t slots, uint64_t digest, int64_t position) noexcept nogil:
    cdef int64_t at = first_slot(digest, slots)
    cdef uint64_t slot = digest << 48 | position
    while load_word(table + SLOT * at):
        at = at + 1 if at + 1 < slots else 0
    memcpy(table + SLOT * at, &slot, SLOT)
