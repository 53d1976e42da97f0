"""The geometry of a strided array, apart from any library's array type."""

from libc.stdint cimport uint64_t
from libc.stdlib cimport llabs

from onecopy._format.wire.cursor cimport damaged, take, take_count, take_position
from onecopy._format.wire.sink cimport claim, put_count
from onecopy._format.wire.tags cimport ARRAY, ARRAY_FLAGS, ARRAY_POSITION, C_ORDER, POSITION, store_position

cdef extern from *:
    bint multiply_overflows "__builtin_mul_overflow"(int64_t, int64_t, int64_t*) nogil

cdef int64_t LARGEST = <int64_t>1 << 54  # bytes; no real array spans more


cdef bint measure(Layout* layout) noexcept:
    """Fill in `lead`, `span` and `cost`. Returns False if they are beyond any real array's."""
    cdef int axis
    cdef int64_t reach
    layout.lead, layout.span, layout.cost = 0, layout.itemsize, layout.itemsize
    for axis in range(layout.axes):
        if layout.shape[axis] == 0:
            layout.lead = layout.span = layout.cost = 0
            return True
    for axis in range(layout.axes):
        if layout.strides[axis] == 0:
            continue
        if multiply_overflows(layout.shape[axis] - 1, llabs(layout.strides[axis]), &reach) or reach > LARGEST:
            return False
        if multiply_overflows(layout.cost, layout.shape[axis], &layout.cost) or layout.cost > LARGEST:
            layout.cost = LARGEST
        layout.span += reach
        if layout.strides[axis] < 0:
            layout.lead += reach
    return True


cdef int moving_axes(const Layout* layout, int* order) noexcept nogil:
    """List the axes that are not broadcast, fastest first, and count them."""
    cdef int axis, at, count = 0
    for axis in range(layout.axes - 1, -1, -1):
        if layout.strides[axis] != 0:
            at = count
            while at and llabs(layout.strides[order[at - 1]]) > llabs(layout.strides[axis]):
                order[at] = order[at - 1]
                at -= 1
            order[at] = axis
            count += 1
    return count


cdef void close_gaps(Layout* layout) noexcept:
    """Change the strides to those of what `gather` writes."""
    cdef int order[MAX_AXES]
    cdef int i
    cdef uint64_t stride = layout.itemsize
    for i in range(moving_axes(layout, order)):
        layout.strides[order[i]] = stride
        stride *= layout.shape[order[i]]
    layout.lead, layout.span = 0, layout.cost


cdef void gather(const Layout* layout, const uint8_t* lowest, uint8_t* target) noexcept nogil:
    """Copy the elements next to each other, keeping the order of the axes in memory."""
    cdef int order[MAX_AXES]
    cdef Py_ssize_t index[MAX_AXES]
    cdef int count = moving_axes(layout, order), first = 0, i
    cdef int64_t run = layout.itemsize
    cdef const uint8_t* source = lowest + layout.lead
    if layout.cost == 0:
        return
    while first < count and (layout.strides[order[first]] == run or layout.shape[order[first]] == 1):
        run *= layout.shape[order[first]]
        first += 1
    for i in range(count):
        index[i] = 0
    while True:
        copy_run(target, source, run)
        target += run
        for i in range(first, count):
            index[i] += 1
            if index[i] < layout.shape[order[i]]:
                source += layout.strides[order[i]]
                break
            source -= layout.strides[order[i]] * (index[i] - 1)
            index[i] = 0
        else:
            return


cdef int put_layout(Sink sink, const Layout* layout) except -1:
    """Write an ARRAY value without its data. The strides are left out if they are those of C order."""
    cdef int axis, flags = layout.flags | C_ORDER
    cdef int64_t stride = layout.itemsize
    for axis in range(layout.axes - 1, -1, -1):
        if layout.strides[axis] != stride or multiply_overflows(stride, layout.shape[axis], &stride):
            flags = layout.flags
    cdef uint8_t* head = claim(sink, ARRAY_POSITION + POSITION + 1)
    head[0], head[ARRAY_FLAGS], head[ARRAY_POSITION + POSITION] = ARRAY, flags, layout.axes
    store_position(head + ARRAY_POSITION, layout.position)
    put_count(sink, layout.dtype)
    put_count(sink, layout.itemsize)
    for axis in range(layout.axes):
        put_count(sink, layout.shape[axis])
        if not flags & C_ORDER:
            stride = layout.strides[axis]
            if llabs(stride) > LARGEST:
                stride = 0  # only possible on an axis that is never stepped along
            put_count(sink, 2 * llabs(stride) + (1 if stride < 0 else 0))  # the low bit is the sign
    return 0


cdef int take_layout(Cursor* cursor, Layout* layout) except -1:
    """Read what follows an ARRAY tag."""
    cdef int axis
    cdef int64_t stride
    layout.flags = take(cursor, 1)[0]
    layout.position = take_position(cursor)
    layout.axes = take(cursor, 1)[0]
    layout.dtype = take_count(cursor)
    layout.itemsize = take_count(cursor)
    if layout.axes > MAX_AXES:
        damaged(cursor, "an array has too many axes")
    for axis in range(layout.axes):
        layout.shape[axis] = take_count(cursor)
        if not layout.flags & C_ORDER:
            stride = take_count(cursor)
            layout.strides[axis] = -(stride >> 1) if stride & 1 else stride >> 1
    if layout.flags & C_ORDER:
        stride = layout.itemsize
        for axis in range(layout.axes - 1, -1, -1):
            layout.strides[axis] = stride
            if multiply_overflows(stride, layout.shape[axis], &stride):
                damaged(cursor, "an array is too large")
    if not measure(layout):
        damaged(cursor, "an array is too large")
    return 0
