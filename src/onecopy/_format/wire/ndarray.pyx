"""Converts between layouts and NumPy's arrays. It is the only module that uses NumPy's C interface."""

cimport numpy as cnp
from cpython.object cimport PyTypeObject
from cpython.ref cimport Py_INCREF, PyObject
from libc.string cimport memcpy

from onecopy._format.wire.array_layout cimport LONG_COPY, MAX_AXES, close_gaps, gather, measure
from onecopy._format.wire.tags cimport READ_ONLY

from typing import NamedTuple

from onecopy import _thresholds

cdef int64_t SPARSE_RATIO = _thresholds.SPARSE_RATIO
cdef int64_t GAPS_KEPT_IN_COPY = _thresholds.GAPS_KEPT_IN_COPY

cnp.import_array()

cdef extern from "numpy/arrayobject.h":
    PyTypeObject PyArray_Type
    object PyArray_NewFromDescr(PyTypeObject*, cnp.dtype, int, const void*, const void*, void*, int, PyObject*)
    object PyArray_Scalar(void*, cnp.dtype, PyObject*)

cdef enum:
    HOLDS_POINTERS = 0x01 | 0x02 | 0x04  # NPY_ITEM_REFCOUNT, NPY_LIST_PICKLE, NPY_ITEM_IS_POINTER
    LARGEST_SCALAR = 64  # bytes


cdef int64_t plain_itemsize(dtype) noexcept:
    """The size of an element that is nothing but bytes. Zero for any other dtype, or any other object."""
    if not isinstance(dtype, cnp.dtype):
        return 0
    if cnp.PyDataType_FLAGS(<cnp.dtype>dtype) & HOLDS_POINTERS or cnp.PyDataType_HASSUBARRAY(<cnp.dtype>dtype):
        return 0
    return cnp.PyDataType_ELSIZE(<cnp.dtype>dtype)


cdef object dtype_of(array):
    return (<cnp.ndarray>array).descr


cdef object base_of(array):
    return cnp.get_array_base(<cnp.ndarray>array)


cdef bint owns_data(array) noexcept:
    return cnp.PyArray_CHKFLAGS(<cnp.ndarray>array, cnp.NPY_ARRAY_OWNDATA)


cdef const uint8_t* describe(array, Layout* layout) except? NULL:
    """Fill in all of `layout` but the position and dtype, and return the array's lowest address."""
    cdef cnp.ndarray source = <cnp.ndarray?>array
    layout.flags = 0 if cnp.PyArray_ISWRITEABLE(source) else READ_ONLY
    layout.axes = cnp.PyArray_NDIM(source)
    layout.itemsize = cnp.PyArray_ITEMSIZE(source)
    layout.position = layout.dtype = 0
    if layout.axes:
        memcpy(layout.shape, cnp.PyArray_DIMS(source), layout.axes * sizeof(Py_ssize_t))
        memcpy(layout.strides, cnp.PyArray_STRIDES(source), layout.axes * sizeof(Py_ssize_t))
    if not measure(layout):
        raise ValueError("This array's strides reach beyond any memory.")
    return <const uint8_t*>cnp.PyArray_DATA(source) - layout.lead


cdef cnp.ndarray new_array(const Layout* layout, dtype, const uint8_t* first):
    """An array whose first element is at `first`. If that is NULL, NumPy allocates the memory."""
    Py_INCREF(dtype)  # the call steals it
    return PyArray_NewFromDescr(
        &PyArray_Type, <cnp.dtype>dtype, layout.axes, layout.shape, layout.strides, <void*>first,
        cnp.NPY_ARRAY_WRITEABLE if first != NULL else 0, NULL,
    )


cdef object view_on(const Layout* layout, dtype, const uint8_t* lowest, owner):
    """An array over memory that `owner` keeps alive."""
    cdef cnp.ndarray array = new_array(layout, dtype, lowest + layout.lead)
    cnp.set_array_base(array, owner)
    if layout.flags & READ_ONLY:
        cnp.PyArray_CLEARFLAGS(array, cnp.NPY_ARRAY_WRITEABLE)
    return array


cdef bint is_dense(const Layout* layout) noexcept:
    """Whether the elements fill the span exactly, so that NumPy can allocate it for them."""
    cdef int axis
    for axis in range(layout.axes):
        if layout.strides[axis] <= 0 and layout.shape[axis] > 1:
            return False
    return layout.span == layout.cost


cdef object copy_of(Layout* layout, dtype, const uint8_t* lowest):
    """A private copy. It keeps the strides, unless most of the span is gaps."""
    cdef bint sparse = layout.span > SPARSE_RATIO * layout.cost + GAPS_KEPT_IN_COPY
    cdef Layout source
    cdef cnp.npy_intp size
    cdef uint8_t* target
    if sparse:
        source = layout[0]
        close_gaps(layout)
    if layout.span == 0 or is_dense(layout):
        memory = array = new_array(layout, dtype, NULL)
        if layout.flags & READ_ONLY:
            cnp.PyArray_CLEARFLAGS(<cnp.ndarray>array, cnp.NPY_ARRAY_WRITEABLE)
    else:
        size = layout.span
        memory = cnp.PyArray_EMPTY(1, &size, cnp.NPY_UINT8, 0)
        array = view_on(layout, dtype, <uint8_t*>cnp.PyArray_DATA(<cnp.ndarray>memory), memory)
    target = <uint8_t*>cnp.PyArray_DATA(<cnp.ndarray>memory)
    if sparse:
        gather(&source, lowest, target)
    elif layout.span < LONG_COPY:
        memcpy(target, lowest, layout.span)
    else:
        with nogil:
            memcpy(target, lowest, layout.span)
    return array


cdef object scalar_from(const uint8_t* data, dtype):
    cdef long double aligned[LARGEST_SCALAR]
    cdef int64_t size = plain_itemsize(dtype)
    if size > LARGEST_SCALAR or cnp.PyDataType_ISFLEXIBLE(<cnp.dtype>dtype):
        raise TypeError(f"{dtype} is not a number's dtype")
    memcpy(aligned, data, size)
    return PyArray_Scalar(aligned, <cnp.dtype>dtype, NULL)


cdef void scalar_into(scalar, uint8_t* target) noexcept:
    cnp.PyArray_ScalarAsCtype(scalar, target)


def is_plain(cnp.ndarray array not None):
    """Whether the elements are nothing but bytes."""
    return plain_itemsize(array.descr) > 0


class Extent(NamedTuple):
    """The addresses that an array's elements span."""

    low: int  # the lowest byte
    first: int  # the first element, which lies higher where a stride is negative
    high: int  # just past the highest byte


def extent(array):
    cdef Layout layout
    cdef size_t lowest = <size_t>describe(array, &layout)
    return tuple.__new__(Extent, (lowest, lowest + layout.lead, lowest + layout.span))  # skips Python code


def lowest_address(array):
    cdef Layout layout
    return <size_t>describe(array, &layout)


def array_at(size_t first, tuple shape not None, strides, dtype, owner, bint writeable=True):
    """An array whose first element is at this address, which `owner` keeps valid."""
    cdef Layout layout
    cdef int axis
    layout.axes, layout.itemsize = len(shape), plain_itemsize(dtype)
    if layout.axes > MAX_AXES or not layout.itemsize:
        raise ValueError(f"An array of {layout.axes} axes of {dtype} cannot be laid over memory.")
    layout.flags = 0 if writeable else READ_ONLY
    layout.lead = 0
    for axis in range(layout.axes):
        layout.shape[axis], layout.strides[axis] = shape[axis], strides[axis]
    return view_on(&layout, dtype, <const uint8_t*>first, owner)


def private_copy(cnp.ndarray array not None):
    """A copy as a plain ndarray, in which broadcasts and sliding windows are not expanded."""
    cdef Layout layout
    cdef const uint8_t* lowest = describe(array, &layout)
    if not plain_itemsize(array.descr):
        raise TypeError(f"Elements of {array.descr} are more than bytes.")
    return copy_of(&layout, array.descr, lowest)
