"""Decodes arrays and plain tensors.

A fresh record gets arrays of its own: copies if they are small, and else parts of a private mapping. Under
exact=True they lie on the store's one PrivateMemory, where writes stick and show through every view.
"""

from libc.stdint cimport int64_t

from onecopy._format.read.constants cimport constant_at
from onecopy._format.read.private_memory cimport PrivateMemory
from onecopy._format.wire.array_layout cimport close_gaps, take_layout
from onecopy._format.wire.cursor cimport damaged, seek, take, take_count, take_position
from onecopy._format.wire.ndarray cimport copy_of, plain_itemsize, view_on
from onecopy._format.wire.tags cimport AGAIN, ARRAY, CONSTANT, ELSEWHERE, GATHERED, INLINE, MARKED, NONE, OVERLAPS
from onecopy._format.wire.tensor cimport (
    NO_ELEMENT, element_of, element_of_torch, has_exchange, has_tensor_strides, size_of, tensor_on,
)
from onecopy._shm.memory_map cimport MemoryMap
from onecopy._shm.pinned_mapping cimport PinnedMapping

from onecopy import _thresholds
from onecopy._shm.memory_map import segment_mapping_count
from onecopy.errors import SystemLimitError

cdef int64_t ALIGNED_ARRAY = _thresholds.ALIGNED_ARRAY

cdef enum:
    MOST_MAPPINGS = 50000  # Linux allows 65,530 by default, and malloc needs some too


cdef object take_referenced(Source source, Cursor* cursor):
    """Read the number of an object that is held by reference, and return that object."""
    cdef int64_t number = take_count(cursor)
    if number >= len(source.referenced):
        damaged(cursor, "it refers to an object that did not come with it")
    return source.referenced[number]


cdef object find_data(Source source, Cursor* cursor, Layout* layout, bint in_tensor, const uint8_t** lowest):
    """Find the present elements of the array whose `layout` has just been read, and leave the cursor after it.

    Returns the Source or the PrivateMemory that they lie in.
    """
    cdef Source home = source
    if layout.flags & ELSEWHERE:
        other = take_referenced(source, cursor)
        if type(other) is PrivateMemory:
            lowest[0] = (<PrivateMemory>other).at(layout.position, layout.span)
            return other
        if not isinstance(other, Source):
            other.buffer  # a `Lost` placeholder raises here, and says why it was lost
        home = <Source?>other
    if layout.flags & GATHERED:
        close_gaps(layout)
    cdef Cursor data = cursor[0] if home is source else home.whole
    seek(&data, layout.position)
    lowest[0] = take(&data, layout.span)
    if layout.flags & INLINE:
        if layout.position < cursor.at - cursor.start:
            damaged(cursor, "an array's data lies before it")
        seek(cursor, layout.position + layout.span)
    # A small array that no other can overlap is not aligned, and a copy costs less than its page.
    if source.memory is not None and layout.span:
        if layout.span >= ALIGNED_ARRAY or not layout.flags & INLINE or in_tensor:
            lowest[0] = source.memory.at(layout.position, layout.span)
            return source.memory
    return home


cdef object owner_for(Source source, ReadState* reading, Layout* layout, home, const uint8_t** lowest):
    """What keeps the memory of an array that is to be a view, or None for a copy. It moves `lowest` there."""
    cdef MemoryMap mapping
    if type(home) is PrivateMemory:
        # `deepcopy` separates NumPy's views, and keeps torch's together.
        return None if source.copies_views and layout.flags & OVERLAPS and not reading.in_tensor else home
    segment = (<Source>home).segment
    if reading.views != NULL and not layout.flags & INLINE and segment is not None:
        (<list>reading.views).append((segment, layout.position, layout.span))
    if source.memory is not None or not layout.span:
        return None
    if reading.mapping != NULL and home is source:
        mapping = (<object>reading.mapping).covering(layout.position, layout.position + layout.span)
    elif (<Source>home).in_place is not None:
        mapping = <MemoryMap>(<Source>home).in_place
    elif reading.session == NULL and segment is not None and is_worth_mapping(reading, layout):
        mapping = segment.claim_private(layout.position, layout.position + layout.span)
    elif reading.pinned != NULL and layout.span >= reading.map_from:
        return (<PinnedMapping>reading.pinned).keep_part(lowest[0], layout.span)
    else:
        return None
    lowest[0] = <uint8_t*>mapping.data + (layout.position - mapping.offset)
    return mapping


cdef object take_array(Source source, ReadState* reading, Layout* layout, dtype):
    """Make the array whose `layout` has just been read, and leave the cursor after it."""
    cdef const uint8_t* lowest
    if layout.itemsize == 0 or plain_itemsize(dtype) != layout.itemsize:
        damaged(&reading.cursor, "an array does not match its dtype")
    home = find_data(source, &reading.cursor, layout, reading.in_tensor, &lowest)
    if reading.session != NULL and type(home) is PrivateMemory:
        return (<object>reading.session).copy_of_array(view_on(layout, dtype, lowest, home))
    if reading.session != NULL and layout.span and layout.flags & OVERLAPS and source.memory is None:
        return (<object>reading.session).copy_of(home, view_on(layout, dtype, lowest, home))
    owner = owner_for(source, reading, layout, home, &lowest)
    return copy_of(layout, dtype, lowest) if owner is None else view_on(layout, dtype, lowest, owner)


cdef int find_tensor(Source source, Cursor* cursor, Layout* layout, const uint8_t** lowest, PyObject** home) except -1:
    """As `find_data`, from the arguments of a call of `rebuild_tensor`. `home` gets a borrowed reference.

    Returns the tensor's element. That is NO_ELEMENT, with the cursor anywhere, unless it is a plain tensor whose dtype
    and attributes need no decoding.
    """
    cdef int64_t count = take_count(cursor)
    cdef int element, tag = take(cursor, 1)[0]
    if tag == MARKED:  # nothing links to it, since it was made to be stored
        take_position(cursor)
        tag = take(cursor, 1)[0]
    if tag != ARRAY or (count != 2 and count != 3):
        return NO_ELEMENT
    take_layout(cursor, layout)
    found = find_data(source, cursor, layout, True, lowest)
    home[0] = <PyObject*>found
    if take(cursor, 1)[0] != NONE:
        return NO_ELEMENT
    if count == 2:
        element = element_of(constant_at(source, layout.dtype))
    else:
        element = element_of_torch(take_constant(source, cursor))
    is_usable = element != NO_ELEMENT and layout.itemsize == size_of(element) and has_tensor_strides(layout)
    return element if is_usable else NO_ELEMENT


cdef object take_constant(Source source, Cursor* cursor):
    """The constant at the cursor, or that a link there leads to. None for any other value."""
    cdef Cursor linked = cursor[0]
    cdef int tag = take(cursor, 1)[0]
    if tag == AGAIN:
        seek(&linked, take_position(cursor))
        cursor = &linked
        tag = take(cursor, 1)[0]
    if tag == MARKED:
        take_position(cursor)
        tag = take(cursor, 1)[0]
    return constant_at(source, take_count(cursor)) if tag == CONSTANT else None


cdef object take_plain_tensor(Source source, ReadState* reading):
    """Make a tensor without an ndarray, from the arguments at the cursor. If that cannot be, it returns None."""
    cdef Layout layout
    cdef Cursor cursor = reading.cursor
    cdef const uint8_t* lowest
    cdef PyObject* home
    if reading.session != NULL or not has_exchange():
        return None
    cdef int element = find_tensor(source, &cursor, &layout, &lowest, &home)
    if element == NO_ELEMENT or not 0 < layout.span <= layout.cost:
        return None
    reading.cursor.at = cursor.at
    owner = owner_for(source, reading, &layout, <object>home, &lowest)
    return tensor_on(&layout, element, lowest, owner)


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
