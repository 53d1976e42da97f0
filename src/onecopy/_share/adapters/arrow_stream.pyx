"""Hands Arrow arrays to a library that frees them on threads of its own.

Freeing a buffer that Python owns takes the GIL. polars may hold that while it waits for such a thread, as when it
pickles a frame, and both would wait for ever. So a thread without the GIL leaves the array to the main thread.
"""

from cpython.pycapsule cimport PyCapsule_GetPointer
from libc.errno cimport ENOMEM
from libc.stdint cimport int64_t
from libc.stdlib cimport free, malloc

cdef extern from "Python.h" nogil:
    bint PyGILState_Check()
    bint Py_IsInitialized()
    int Py_AddPendingCall(int (*function)(void*) noexcept nogil, void* argument)

cdef extern from * nogil:
    """
    #define onecopy_exchange(at, value) __atomic_exchange_n(at, value, __ATOMIC_ACQ_REL)
    #define onecopy_swap_if(at, seen, value) __atomic_compare_exchange_n(at, seen, value, 0, __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE)
    """
    void* exchange "onecopy_exchange"(void** at, void* value)
    bint swap_if "onecopy_swap_if"(void** at, void** seen, void* value)

# The layouts of Arrow's C data interface.
cdef struct Array:
    int64_t counts[5]
    void* pointers[3]
    void (*release)(Array*) noexcept nogil
    void* private_data

cdef struct Stream:
    int (*get_schema)(Stream*, void*) noexcept nogil
    int (*get_next)(Stream*, Array*) noexcept nogil
    const char* (*get_last_error)(Stream*) noexcept nogil
    void (*release)(Stream*) noexcept nogil
    void* private_data

cdef struct Original:
    Array array  # as its producer made it
    void* next  # in `waiting`

cdef void* waiting = NULL  # a lock-free stack of the Originals that are yet to be released


cdef int release_waiting(void* unused) noexcept nogil:
    cdef Original* original = <Original*>exchange(&waiting, NULL)
    cdef void* following
    while original != NULL:
        following = original.next
        original.array.release(&original.array)
        free(original)
        original = <Original*>following
    return 0


cdef void release_array(Array* array) noexcept nogil:
    cdef Original* original = <Original*>array.private_data
    array.release = NULL
    original.next = NULL
    while not swap_if(&waiting, &original.next, original):  # a failure puts the present top in `next`
        pass
    if not Py_IsInitialized():
        return
    if PyGILState_Check():
        release_waiting(NULL)
    else:
        Py_AddPendingCall(release_waiting, NULL)  # if Python's queue is full, the next release does the work


cdef int get_schema(Stream* stream, void* schema) noexcept nogil:
    cdef Stream* inner = <Stream*>stream.private_data
    return inner.get_schema(inner, schema)


cdef int get_next(Stream* stream, Array* array) noexcept nogil:
    cdef Stream* inner = <Stream*>stream.private_data
    cdef Original* original = <Original*>malloc(sizeof(Original))
    if original == NULL:
        return ENOMEM
    cdef int error = inner.get_next(inner, array)
    if error or array.release == NULL:  # which marks the end
        free(original)
        return error
    original.array = array[0]
    array.release, array.private_data = release_array, original
    return 0


cdef const char* get_last_error(Stream* stream) noexcept nogil:
    cdef Stream* inner = <Stream*>stream.private_data
    return inner.get_last_error(inner)


cdef void release_stream(Stream* stream) noexcept nogil:
    cdef Stream* inner = <Stream*>stream.private_data
    inner.release(inner)
    free(inner)
    stream.release = NULL


cdef class ArrowStream:
    """The stream of an object of pyarrow's, whose arrays any thread can free without the GIL."""

    cdef object source

    def __init__(self, source):
        self.source = source

    def __arrow_c_stream__(self, requested_schema=None):
        capsule = self.source.__arrow_c_stream__(requested_schema)
        cdef Stream* stream = <Stream*>PyCapsule_GetPointer(capsule, "arrow_array_stream")
        cdef Stream* inner = <Stream*>malloc(sizeof(Stream))
        if inner == NULL:
            raise MemoryError()
        inner[0] = stream[0]
        stream[0] = Stream(get_schema, get_next, get_last_error, release_stream, inner)
        return capsule
