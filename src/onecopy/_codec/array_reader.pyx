"""Gives a reader its own array: a copy if it is small, and else a fresh private mapping."""

from libc.stdint cimport int64_t, uint8_t

from onecopy._codec.arrays cimport copy_of, plain_itemsize, view_on
from onecopy._codec.cursor cimport Cursor, damaged, seek, take, take_count
from onecopy._codec.format cimport ELSEWHERE, GATHERED, INLINE, OVERLAPS
from onecopy._codec.layout cimport close_gaps
from onecopy._codec.source cimport MAP_FROM
from onecopy._segment.mapping cimport Mapping

from onecopy._codec.mirror import Mirror
from onecopy._errors import SystemLimitError
from onecopy._segment.mapping import private_mappings

cdef enum:
    FEW_MAPPINGS = 64  # beyond these, only giant arrays get a mapping
    MOST_MAPPINGS = 50000  # Linux allows 65,530 by default, and malloc needs some too


cdef object take_live(Source source, Reading* reading):
    cdef int64_t number = take_count(&reading.cursor)
    if number >= len(source.live):
        damaged(&reading.cursor, "it refers to an object that did not come with it")
    return source.live[number]


cdef object take_array(Source source, Reading* reading, Layout* layout, dtype):
    """`layout` has just been read."""
    cdef Source home = source
    cdef Mapping mapping
    if layout.itemsize == 0 or plain_itemsize(dtype) != layout.itemsize:
        damaged(&reading.cursor, "an array does not match its dtype")
    if layout.flags & ELSEWHERE:
        other = take_live(source, reading)
        if not isinstance(other, Source):
            other.buffer  # raises, saying why it was lost
        home = <Source?>other
    if layout.flags & GATHERED:
        close_gaps(layout)
    cdef Cursor data = home.whole
    seek(&data, layout.position)
    cdef const uint8_t* lowest = take(&data, layout.span)
    if layout.flags & INLINE:
        seek(&reading.cursor, layout.position + layout.span)

    if layout.span and reading.mirrors != NULL and layout.flags & OVERLAPS:
        mirrors = <dict>reading.mirrors
        if home not in mirrors:
            mirrors[home] = Mirror(memoryview(home.buffer))
        return mirrors[home].twin_of(view_on(layout, dtype, lowest, home))
    if layout.span and reading.mapping != NULL and home is source:
        mapping = <Mapping>reading.mapping
    elif reading.mirrors == NULL and home.segment is not None and is_worth_mapping(reading, layout):
        mapping = home.segment.private(layout.position, layout.position + layout.span)
    else:
        return copy_of(layout, dtype, lowest)
    return view_on(layout, dtype, <uint8_t*>mapping.data + (layout.position - mapping.offset), mapping)


cdef bint is_worth_mapping(Reading* reading, Layout* layout) except -1:
    cdef int64_t size = min(layout.span, layout.cost)
    if size < reading.map_from:
        return False
    cdef Py_ssize_t held = private_mappings()
    if size >= MAP_FROM and held >= MOST_MAPPINGS:
        raise SystemLimitError(
            f"This process holds {held:,} large arrays read from shared data, each on its own mapping, and "
            'Linux allows few more. Read the array once (`x = data["x"]`) and take views of that.'
        )
    return size >= MAP_FROM or held < FEW_MAPPINGS
