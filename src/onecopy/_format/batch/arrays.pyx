# cython: boundscheck=False, wraparound=False
"""Copies a column of arrays or tensors into one: stacked as torch's collation does, or joined as PyG's does."""

from cpython.mem cimport PyMem_Free, PyMem_Malloc
from cpython.ref cimport PyObject
from libc.stdint cimport int64_t
from libc.string cimport memcpy

from onecopy._format.batch.column cimport ARRAY_CELL, IN_TABLE, TENSOR_CELL
from onecopy._format.batch.table cimport Table
from onecopy._format.wire.array_layout cimport LONG_COPY, copy_run, is_contiguous
from onecopy._format.wire.ndarray cimport describe, dtype_of
from onecopy._format.wire.tensor cimport (
    LIKELY_PLAIN, NO_ELEMENT, UNKNOWN, describe_tensor, element_of, has_exchange, has_tensor_strides, numpy_dtype,
    size_of, torch_dtype,
)

import numpy as np

from onecopy._format.batch import stock
from onecopy._format.batch.indices import Irregular
from onecopy._format.wire.ndarray import array_at

cdef extern from *:
    bint multiply_overflows "__builtin_mul_overflow"(Py_ssize_t, Py_ssize_t, Py_ssize_t*) nogil

cdef object empty_strided = stock.empty_strided, new_storage = None
cdef dict CARRIERS = {dtype.itemsize: dtype for dtype in map(np.dtype, "BhilD")}  # of any element's bytes
cdef Py_ssize_t least_in_storage = 0  # bytes

cdef enum:
    # The elements of one row from which torch's copy is quicker: if it has threads, and if they are not contiguous.
    FOR_THREADS = 1 << 17
    FOR_VECTORS = 1 << 13
    LEAST_LAYOUT_AXES = 4  # from which torch keeps a channels-last layout


cdef int describe_cell(const Cell* cell, Layout* layout, const uint8_t** first, bint is_likely_plain) except -1:
    """Fill in an array's or a tensor's geometry, and the address of its first element.

    Returns its element, which is NO_ELEMENT for any that is not plain.
    """
    cdef int element
    cdef const uint8_t* lowest
    if cell.home == IN_TABLE:
        copy_geometry(layout, &(<Table>cell.owner).row)
        first[0] = <const uint8_t*>cell.bits
        return (<Table>cell.owner).element
    if cell.kind == TENSOR_CELL:
        element = describe_tensor(<object>cell.owner, layout, &lowest, LIKELY_PLAIN if is_likely_plain else UNKNOWN)
    else:
        lowest, element = describe(<object>cell.owner, layout), element_of(dtype_of(<object>cell.owner))
    if element == NO_ELEMENT:
        return NO_ELEMENT
    first[0] = lowest + layout.lead
    return element


cdef inline void copy_geometry(Layout* target, const Layout* source) noexcept:
    cdef int axis
    target.axes, target.itemsize = source.axes, source.itemsize
    for axis in range(source.axes):
        target.shape[axis], target.strides[axis] = source.shape[axis], source.strides[axis]


cdef object new_output(int element, tuple shape, uint8_t** data):
    """An empty tensor, as `torch.empty` gives. `data` gets its address."""
    cdef Py_ssize_t axis, count = 1
    cdef list strides = [1] * len(shape)
    for axis in range(len(shape) - 1, -1, -1):
        strides[axis] = count
        if multiply_overflows(count, max(<Py_ssize_t>shape[axis], 1), &count):
            raise Irregular  # a broadcast beyond any memory
    if new_storage is not None and count >= least_in_storage // size_of(element):
        tensor = stock.on_new_storage(new_storage, shape, torch_dtype(element))
    else:
        tensor = empty_strided(shape, tuple(strides), torch_dtype(element))
    data[0] = <uint8_t*><size_t>tensor.data_ptr()
    return tensor


def use_storages(function, Py_ssize_t least_size):
    """From now on, put each output of at least so many bytes in a storage that this function gives for its size."""
    global least_in_storage, new_storage
    new_storage, least_in_storage = function, least_size


cdef object stacked(Column column, bint has_fallback):
    """What `torch.stack` gives for a column of only arrays or only tensors. None unless they are plain and alike.

    With `has_fallback` it is None too where torch is quicker.
    """
    cdef Layout model, layout, whole
    cdef const uint8_t* first
    cdef uint8_t* data
    cdef Cell* cell
    cdef Py_ssize_t row, axis, count = column.count
    cdef int element = describe_cell(column.cells, &model, &first, False)
    if element == NO_ELEMENT or not is_stackable(&model):
        return None
    if has_fallback and column.cells.kind == TENSOR_CELL and not has_exchange():
        return None
    shape = (count, *[model.shape[axis] for axis in range(model.axes)])
    cdef Py_ssize_t size = model.itemsize
    copy_geometry(&whole, &model)
    for axis in range(model.axes - 1, -1, -1):
        whole.strides[axis] = size
        if multiply_overflows(size, model.shape[axis], &size):
            return None
    cdef Py_ssize_t elements = size // model.itemsize
    cdef bint is_for_threads = elements >= FOR_THREADS and stock.has_threads()
    if has_fallback and elements >= FOR_VECTORS and not is_contiguous(&model):
        return None
    output = new_output(element, shape, &data)
    cdef const uint8_t** sources = <const uint8_t**>PyMem_Malloc(count * sizeof(void*))
    if sources == NULL:
        raise MemoryError()
    cdef PyObject* table = NULL  # whose rows are known to be contiguous and to fit
    try:
        for row in range(count):
            cell = column.cells + row
            if cell.owner == table:
                first = <const uint8_t*>cell.bits
            else:
                if describe_cell(cell, &layout, &first, True) != element or layout.axes != model.axes:
                    return None
                if not has_shape(&layout, &model) or not is_stackable(&layout):
                    return None
                if is_for_threads or (elements >= FOR_VECTORS and not is_contiguous(&layout)):
                    copy_by_torch(&layout, first, &whole, data + row * size)
                    first = NULL
                elif not is_contiguous(&layout):
                    copy_strided(&layout, first, &whole, data + row * size)
                    first = NULL
                elif cell.home == IN_TABLE:
                    table = cell.owner
            sources[row] = first
        if size * count >= LONG_COPY:
            with nogil:
                copy_rows(sources, count, size, data)
        else:
            copy_rows(sources, count, size, data)
    finally:
        PyMem_Free(sources)
    return output


cdef inline bint has_shape(const Layout* layout, const Layout* model) noexcept:
    cdef int axis
    for axis in range(model.axes):
        if layout.shape[axis] != model.shape[axis]:
            return False
    return True


cdef inline bint is_stackable(const Layout* layout) noexcept:
    return has_tensor_strides(layout) and (layout.axes < LEAST_LAYOUT_AXES or is_contiguous(layout))


cdef void copy_rows(const uint8_t** sources, Py_ssize_t count, int64_t size, uint8_t* target) noexcept nogil:
    """Copy each source that is not NULL to its row."""
    cdef Py_ssize_t row
    for row in range(count if size else 0):
        if sources[row] != NULL:
            copy_run(target + row * size, sources[row], size)


cdef int copy_by_torch(const Layout* part, const uint8_t* source, const Layout* whole, uint8_t* target) except -1:
    cdef int axis
    shape, dtype = tuple([part.shape[axis] for axis in range(part.axes)]), CARRIERS[part.itemsize]
    stock.copy(
        array_at(<size_t>target, shape, [whole.strides[axis] for axis in range(part.axes)], dtype, None),
        array_at(<size_t>source, shape, [part.strides[axis] for axis in range(part.axes)], dtype, None),
    )
    return 0


cdef void copy_strided(const Layout* part, const uint8_t* source, const Layout* whole, uint8_t* target) noexcept:
    """Copy `part` to where the strides of `whole` say. Inner axes that are contiguous in both take one memcpy."""
    cdef int axis, outer = part.axes
    cdef int64_t run = part.itemsize, size = part.itemsize
    for axis in range(part.axes):
        size *= part.shape[axis]
    while outer and part.strides[outer - 1] == run and whole.strides[outer - 1] == run:
        outer -= 1
        run *= part.shape[outer]
    if size >= LONG_COPY:
        with nogil:
            copy_axes(part, source, whole, target, 0, outer, run)
    elif size:
        copy_axes(part, source, whole, target, 0, outer, run)


cdef void copy_axes(
    const Layout* part, const uint8_t* source, const Layout* whole, uint8_t* target, int axis, int outer, int64_t run
) noexcept nogil:
    cdef int64_t i
    if axis == outer:
        memcpy(target, source, run)
        return
    cdef int64_t step = part.strides[axis], target_step = whole.strides[axis]
    cdef int64_t length = part.shape[axis]
    if axis + 1 < outer:
        for i in range(length):
            copy_axes(part, source + i * step, whole, target + i * target_step, axis + 1, outer, run)
    elif run == 1:
        for i in range(length):
            target[i * target_step] = source[i * step]
    elif run == 2:
        for i in range(length):
            memcpy(target + i * target_step, source + i * step, 2)
    else:
        for i in range(length):
            copy_run(target + i * target_step, source + i * step, run)


def kind_of_arrays(Column column not None):
    """Whether all the cells are tensors, and the number of axes of the first. None unless all are those, or arrays."""
    cdef Layout layout
    cdef const uint8_t* first
    if not column.count or not (column.has_only(ARRAY_CELL) or column.has_only(TENSOR_CELL)):
        return None
    if describe_cell(column.cells, &layout, &first, False) == NO_ELEMENT:
        raise Irregular
    return column.cells.kind == TENSOR_CELL, layout.axes


def joined(Column column not None, bint along_last):
    """The concatenation of a column of arrays or tensors as an ndarray, and each one's length in it.

    A 0-d array counts as one of shape (1,).
    """
    cdef Layout model, layout, whole
    cdef const uint8_t* first
    cdef Py_ssize_t row
    cdef int axis
    if kind_of_arrays(column) is None:
        raise Irregular
    cdef int element = describe_part(column.cells, &model, &first), along = model.axes - 1 if along_last else 0
    if (dtype := numpy_dtype(element)) is None:
        raise Irregular
    lengths = np.empty(column.count, np.int64)
    cdef int64_t* length = <int64_t*>describe(lengths, &layout)
    for row in range(column.count):
        if describe_part(column.cells + row, &layout, &first) != element or layout.axes != model.axes:
            raise Irregular
        length[row] = layout.shape[along]
    total = sum(lengths.tolist())
    output = np.empty([total if axis == along else model.shape[axis] for axis in range(model.axes)], dtype)
    cdef uint8_t* target = <uint8_t*>describe(output, &whole)
    for row in range(column.count):
        model.shape[along] = length[row]
        if describe_part(column.cells + row, &layout, &first) != element or layout.axes != model.axes:
            raise Irregular
        if not has_shape(&layout, &model):
            raise Irregular
        copy_strided(&layout, first, &whole, target)
        target += length[row] * whole.strides[along]
    return output, lengths


cdef int describe_part(const Cell* cell, Layout* layout, const uint8_t** first) except -1:
    cdef int element = describe_cell(cell, layout, first, True)
    if element != NO_ELEMENT and layout.axes == 0:
        layout.axes, layout.shape[0], layout.strides[0] = 1, 1, layout.itemsize
    return element
