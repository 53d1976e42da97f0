"""Decodes arrays.

A fresh record gets arrays of its own: copies if they are small, and else parts of a private mapping. Under
exact=True they lie on the store's one PrivateMemory, where writes stick and show through every view.
"""

from libc.stdint cimport int64_t, uint8_t

from onecopy._format.read.private_memory cimport PrivateMemory
from onecopy._format.wire.array_layout cimport close_gaps
from onecopy._format.wire.cursor cimport Cursor, damaged, seek, take, take_count
from onecopy._format.wire.ndarray cimport copy_of, plain_itemsize, view_on
from onecopy._format.wire.tags cimport ELSEWHERE, GATHERED, INLINE, OVERLAPS
from onecopy._shm.memory_map cimport MemoryMap

from onecopy import _thresholds
from onecopy._shm.memory_map import segment_mapping_count
from onecopy.errors import SystemLimitError

cdef int64_t ALIGNED_ARRAY = _thresholds.ALIGNED_ARRAY

cdef enum:
    MOST_MAPPINGS = 50000  # Linux allows 65,530 by default, and malloc needs some too


cdef object take_referenced(Source source, ReadState* reading):
    """Read the number of an object that is held by reference, and return that object."""
    cdef int64_t number = take_count(&reading.cursor)
    if number >= len(source.referenced):
        damaged(&reading.cursor, "it refers to an object that did not come with it")
    return source.referenced[number]


cdef object take_array(Source source, ReadState* reading, Layout* layout, dtype):
    """Make the array whose `layout` has just been read, and leave the cursor after it."""
    cdef Source home = source  # the source that has the array's data
    cdef MemoryMap mapping
    if layout.itemsize == 0 or plain_itemsize(dtype) != layout.itemsize:
        damaged(&reading.cursor, "an array does not match its dtype")
    if layout.flags & ELSEWHERE:
        other = take_referenced(source, reading)
        if type(other) is PrivateMemory:
            return array_on(<PrivateMemory>other, source, reading, layout, dtype)
        if not isinstance(other, Source):
            other.buffer  # a `Lost` placeholder raises here, and says why it was lost
        home = <Source?>other
    if layout.flags & GATHERED:
        close_gaps(layout)
    cdef Cursor data = reading.cursor if home is source else home.whole
    seek(&data, layout.position)
    cdef const uint8_t* lowest = take(&data, layout.span)
    if layout.flags & INLINE:
        if layout.position < reading.cursor.at - reading.cursor.start:
            damaged(&reading.cursor, "an array's data lies before it")
        seek(&reading.cursor, layout.position + layout.span)

    if reading.views != NULL and not layout.flags & INLINE and home.segment is not None:
        (<list>reading.views).append((home.segment, layout.position, layout.span))
    if source.memory is not None and layout.span:
        # A small array that no other can overlap is not aligned, and a copy costs less than its page.
        if layout.span >= ALIGNED_ARRAY or not layout.flags & INLINE or reading.in_tensor:
            return array_on(source.memory, source, reading, layout, dtype)
        return copy_of(layout, dtype, lowest)
    if layout.span and reading.session != NULL and layout.flags & OVERLAPS:
        return (<object>reading.session).copy_of(home, view_on(layout, dtype, lowest, home))
    if layout.span and reading.mapping != NULL and home is source:
        mapping = (<object>reading.mapping).covering(layout.position, layout.position + layout.span)
    elif layout.span and home.in_place is not None:
        mapping = <MemoryMap>home.in_place
    elif reading.session == NULL and home.segment is not None and is_worth_mapping(reading, layout):
        mapping = home.segment.claim_private(layout.position, layout.position + layout.span)
    else:
        return copy_of(layout, dtype, lowest)
    return view_on(layout, dtype, <uint8_t*>mapping.data + (layout.position - mapping.offset), mapping)


cdef object array_on(PrivateMemory memory, Source source, ReadState* reading, Layout* layout, dtype):
    """The array as it is now in `memory`: a view, unless the read is to give independent values."""
    cdef const uint8_t* lowest = memory.at(layout.position, layout.span)
    if reading.session != NULL:
        return (<object>reading.session).copy_of_array(view_on(layout, dtype, lowest, memory))
    # `deepcopy` separates NumPy's views, and keeps torch's together.
    if source.copies_views and layout.flags & OVERLAPS and not reading.in_tensor:
        return copy_of(layout, dtype, lowest)
    return view_on(layout, dtype, lowest, memory)


cdef bint is_worth_mapping(ReadState* reading, Layout* layout) except -1:
    cdef int64_t copied = min(layout.span, layout.cost)
    cdef double expanded = layout.itemsize
    cdef int axis
    for axis in range(layout.axes):
        expanded *= layout.shape[axis]
    # A copy of sliding windows or of a broadcast would be small, but sending it would expand it.
    if expanded < reading.map_from:
        return False
    cdef Py_ssize_t held = segment_mapping_count()
    if held >= MOST_MAPPINGS and copied >= reading.map_from:
        raise SystemLimitError(
            f"This process has read large arrays from shared data {held:,} times and still holds them all. Each "
            'repeated read needs a mapping, and Linux allows few more. Read the array once (`x = data["x"]`) '
            "and take views of that."
        )
    return held < MOST_MAPPINGS
