from libc.stdint cimport int64_t, uint8_t

from onecopy._format.wire.tags cimport (
    LAZY_COUNT, LAZY_DICT, LAZY_END, LAZY_INDEX, LAZY_LIST, LAZY_PACKING, LAZY_PLAIN_KIND, LAZY_SLOTS, LAZY_TABLE,
    OF_DICT, OF_LIST, store_position,
)


cdef inline void store_lazy_header(
    uint8_t* header, int packing, int64_t count, int64_t index, int64_t table, int64_t slots, int64_t end
) noexcept nogil:
    """Fill in the header of a lazy list, or of a lazy dict if it has slots."""
    header[0], header[LAZY_PACKING] = LAZY_DICT if slots else LAZY_LIST, packing
    header[LAZY_PLAIN_KIND] = OF_DICT if slots else OF_LIST
    store_position(header + LAZY_END, end)
    store_position(header + LAZY_COUNT, count)
    store_position(header + LAZY_INDEX, index)
    store_position(header + LAZY_TABLE, table)
    store_position(header + LAZY_SLOTS, slots)
