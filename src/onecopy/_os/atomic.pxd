# Atomic operations on 64-bit words of shared memory, which one process writes while others read.

from libc.stdint cimport int64_t

cdef extern from *:
    """
    #define onecopy_load(at) __atomic_load_n(at, __ATOMIC_SEQ_CST)
    #define onecopy_store(at, value) __atomic_store_n(at, value, __ATOMIC_SEQ_CST)
    #define onecopy_add(at, value) __atomic_fetch_add(at, value, __ATOMIC_RELAXED)
    #define onecopy_fence() __atomic_thread_fence(__ATOMIC_ACQUIRE)
    """
    int64_t load "onecopy_load"(int64_t* at) nogil
    void store "onecopy_store"(int64_t* at, int64_t value) nogil
    int64_t add "onecopy_add"(int64_t* at, int64_t value) nogil
    void after_reads "onecopy_fence"() nogil
