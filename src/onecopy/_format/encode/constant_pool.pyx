"""Numbers a store's constants for several threads at once."""

cimport cython
from cpython.pythread cimport (
    WAIT_LOCK, PyThread_acquire_lock, PyThread_allocate_lock, PyThread_free_lock, PyThread_release_lock,
)
from libc.stdlib cimport free, malloc
from libc.string cimport memcmp, memcpy

from onecopy._format.wire.key_hash cimport bytes_hash
from onecopy._format.write.state.constant_table cimport MOST_SHAPE_KEYS, MOST_TEXTS


cdef const Constant* constant_for(
    Pool* pool, const uint8_t* encoded, int64_t size, int64_t* budget, int64_t cost
) noexcept nogil:
    """Find or add a constant. NULL if a new one does not fit `budget`, which is the pool's, or the memory."""
    cdef Constant** chain = pool.chains + bytes_hash(encoded, size) % CHAINS
    PyThread_acquire_lock(pool.lock, WAIT_LOCK)
    cdef Constant* constant = chain[0]
    while constant != NULL and (constant.size != size or memcmp(constant.encoded, encoded, size)):
        constant = constant.next_in_chain
    if constant == NULL and cost <= budget[0]:
        constant = <Constant*>malloc(sizeof(Constant) + size)
        if constant != NULL:
            constant.number, constant.size, constant.encoded = pool.count, size, <uint8_t*>(constant + 1)
            constant.next_in_chain, constant.previous = chain[0], pool.last
            memcpy(constant.encoded, encoded, size)
            chain[0], pool.last = constant, constant
            pool.count += 1
            budget[0] -= cost
    PyThread_release_lock(pool.lock)
    return constant


@cython.final
cdef class ConstantPool:
    """Adds to a writer's table of constants. The writer itself may add to that only between `pause` and `resume`."""

    def __cinit__(self, ConstantTable table not None):
        self.table, self.pool.lock = table, PyThread_allocate_lock()
        if self.pool.lock == NULL:
            raise MemoryError()
        self.resume()

    def __dealloc__(self):
        cdef Constant* constant
        while self.pool.last != NULL:
            constant, self.pool.last = self.pool.last, self.pool.last.previous
            free(constant)
        if self.pool.lock != NULL:
            PyThread_free_lock(self.pool.lock)

    def number_for(self, bytes encoded not None, bint is_optional=False):
        """The number of a constant, which is added whatever the limits are."""
        cdef int64_t budget = 0
        cdef const Constant* constant = constant_for(&self.pool, encoded, len(encoded), &budget, 0)
        if constant == NULL:
            raise MemoryError()
        return constant.number

    cdef void resume(self) noexcept:
        self.pool.count = len(self.table.values)
        self.pool.texts_left = MOST_TEXTS - self.table.text_count
        self.pool.keys_left = MOST_SHAPE_KEYS - self.table.shape_keys

    cdef int pause(self) except -1:
        """Hand the new constants to the table. No thread may be encoding."""
        cdef Constant* constant = self.pool.last
        cdef list added = []
        while constant != NULL and constant.number >= len(self.table.values):
            added.append(bytearray(constant.encoded[: constant.size]))
            constant = constant.previous
        for encoded in reversed(added):
            self.table.add(encoded, None)
        self.table.text_count = MOST_TEXTS - self.pool.texts_left
        self.table.shape_keys = MOST_SHAPE_KEYS - self.pool.keys_left
        return 0
