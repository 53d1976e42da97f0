"""A cache's bytes: a hash table whose entries are only ever added, so that reading takes no lock.

An entry is written whole before its bucket points at it. A writer that is killed loses only that entry.
"""

from cpython.bytes cimport PyBytes_AS_STRING
from cpython.exc cimport PyErr_CheckSignals
from cpython.long cimport PyLong_AsLongLongAndOverflow
from libc.stdint cimport int64_t, uint8_t, uint64_t
from libc.string cimport memcmp

from onecopy._format.pytypes.shared_object cimport SharedObject
from onecopy._format.wire.cpython cimport PyUnicode_DATA, PyUnicode_GET_LENGTH, PyUnicode_IS_ASCII
from onecopy._format.wire.tags cimport TAIL, high_product
from onecopy._format.wire.key_hash cimport stable_hash
from onecopy._format.standalone_records cimport RecordSource
from onecopy._os.atomic cimport add, load, store
from onecopy._shm.memory_map cimport MemoryMap

import marshal
import operator

from onecopy.errors import UnstorableError
from onecopy._shm import writable_segment
from onecopy._os import vectored_io
from onecopy._os.syscall_errors import growth_error
from onecopy._util.messages import type_text

cdef enum Kind:
    INTEGER
    ASCII
    MARSHALLED

cdef enum:
    BYTES_PER_BUCKET = 256
    MOST_BUCKETS = 1 << 22
    BUCKETS_PER_PAGE = 512
    DEEPEST_KEY = 32

cdef struct Header:
    int64_t max_bytes
    int64_t used
    int64_t count
    int64_t is_writing  # so that `count` is known to be stale after a kill
    int64_t apart[12]  # every reader writes the two below
    int64_t hits
    int64_t misses
    int64_t apart_too[14]
    # A bit for each page of buckets that has been allocated. To read another would be a bus error on a full tmpfs.
    int64_t pages[MOST_BUCKETS >> 9 >> 6]

cdef struct Entry:  # followed by the key and the record
    int64_t next
    int64_t kind_and_key_size
    int64_t size  # of the record, and 0 once it is deleted

cdef struct Key:
    int64_t kind_and_size
    int64_t number
    const char* data
    uint64_t digest


cdef object plain_key(key, int depth):
    if isinstance(key, str):
        return str.__str__(key)
    if isinstance(key, tuple) and depth < DEEPEST_KEY:
        return tuple([plain_key(part, depth + 1) for part in key])
    try:
        return operator.index(key) + 0
    except TypeError:
        raise UnstorableError(
            f"A Cache's keys are ints, strings and tuples of those, and not {type_text(key)}. Convert it."
        ) from None


cdef object describe(key, Key* found):
    """Returns what owns the key's bytes."""
    cdef int overflow = 1
    if type(key) is not int and type(key) is not str:
        key = plain_key(key, 0)
    found.digest = stable_hash(key)
    if type(key) is int:
        found.number = PyLong_AsLongLongAndOverflow(key, &overflow)
    if not overflow:
        found.kind_and_size, found.data = 8 << 2 | INTEGER, <const char*>&found.number
    elif type(key) is str and PyUnicode_IS_ASCII(key):
        found.kind_and_size, found.data = PyUnicode_GET_LENGTH(key) << 2 | ASCII, <const char*>PyUnicode_DATA(key)
    else:
        key = marshal.dumps(key, 2)  # later versions depend on which objects are the same
        found.kind_and_size, found.data = len(key) << 2 | MARSHALLED, PyBytes_AS_STRING(key)
    return key


cdef int64_t buckets_for(int64_t max_bytes) noexcept:
    return min(max_bytes // BYTES_PER_BUCKET + 1, <int64_t>MOST_BUCKETS)


def table_size(int64_t max_bytes):
    return 8 * buckets_for(max_bytes) + max_bytes + TAIL


cdef class Table(SharedObject):
    """`_put` and `_delete` need the writers' lock."""

    cdef MemoryMap mapping
    cdef RecordSource source
    cdef Header* header
    cdef int64_t* buckets
    cdef int64_t bucket_count

    def _open(self, MemoryMap mapping not None, RecordSource source not None, Py_ssize_t buckets_at):
        self.mapping, self.source, self.header = mapping, source, <Header*>mapping.data
        self.buckets, self.bucket_count = <int64_t*>(mapping.data + buckets_at), buckets_for(self.header.max_bytes)

    cdef int check_open(self) except -1:
        if self.header == NULL:
            raise TypeError("This Cache was not initialised.")
        return 0

    cdef inline bint has_page_of(self, int64_t bucket) noexcept:
        cdef int64_t page = bucket // BUCKETS_PER_PAGE
        return load(self.header.pages + page // 64) >> page % 64 & 1

    cdef inline int64_t latest_in(self, int64_t bucket) noexcept:
        return load(self.buckets + bucket) if self.has_page_of(bucket) else 0

    cdef Entry* find(self, Key* key) except? NULL:
        """The latest entry for a key, even if it is deleted."""
        self.check_open()
        cdef int64_t at = self.latest_in(high_product(key.digest, self.bucket_count))
        cdef Entry* entry
        while at:
            entry = <Entry*>(self.mapping.data + at)
            if entry.kind_and_key_size == key.kind_and_size and not memcmp(entry + 1, key.data, key.kind_and_size >> 2):
                return entry
            at = entry.next
        return NULL

    def get(self, key, default=None):
        return self.lookup(key, default)

    cdef object lookup(self, key, default):
        cdef Key described
        owner = describe(key, &described)
        cdef Entry* entry = self.find(&described)
        cdef int64_t size = load(&entry.size) if entry != NULL else 0
        add(&self.header.hits if size else &self.header.misses, 1)
        if not size:
            return default
        return self.source.decode_at(<const uint8_t*>(entry + 1) + (described.kind_and_size >> 2), size)

    def __getitem__(self, key):
        if (value := self.lookup(key, ABSENT)) is ABSENT:
            raise KeyError(key)
        return value

    def __contains__(self, key):
        cdef Key described
        owner = describe(key, &described)
        cdef Entry* entry = self.find(&described)
        return entry != NULL and load(&entry.size) != 0

    def _put(self, key, bytes record not None, growth):
        """If it is full, any earlier value is deleted, so that nobody reads a stale one."""
        cdef Key described
        owner = describe(key, &described)
        cdef Entry* earlier = self.find(&described)
        cdef int64_t key_size = described.kind_and_size >> 2, size = len(record)
        cdef int64_t needed = (sizeof(Entry) + key_size + size + 7) & ~7
        cdef bint is_new = earlier == NULL or earlier.size == 0
        if not is_new and earlier.size == size and not memcmp(<char*>(earlier + 1) + key_size, <char*>record, size):
            return
        if self.header.used + needed > self.header.max_bytes or growth.has_stopped:
            self._delete(key)
            return
        cdef int64_t number = high_product(described.digest, self.bucket_count), page = number // BUCKETS_PER_PAGE
        cdef int64_t* bucket = self.buckets + number
        cdef int fd = self.mapping.segment.fd
        growth.request(needed + (0 if self.has_page_of(number) else 8 * BUCKETS_PER_PAGE), self.header.used)
        cdef Entry entry = Entry(self.latest_in(number), described.kind_and_size, size)
        cdef int64_t at = <char*>(self.buckets + self.bucket_count) - self.mapping.data + self.header.used
        pieces = [<size_t>&entry, sizeof(Entry), <size_t>described.data, key_size, vectored_io.address_of(record), size]
        try:
            if not self.has_page_of(number):
                writable_segment.allocate(fd, <char*>bucket - self.mapping.data, 8)
                store(self.header.pages + page // 64, self.header.pages[page // 64] | <uint64_t>1 << page % 64)
            # Not through the mapping, so that a lack of room is an error. Readers touch the padding too.
            vectored_io.write(fd, at, [*pieces, vectored_io.address_of(PADDING), len(PADDING)])
        except OSError as error:
            raise growth_error("it", self.header.used + needed, error.errno, fd) from None
        self.begin_writing()
        store(&self.header.used, self.header.used + needed)
        store(bucket, at)
        self.end_writing(is_new)

    def _delete(self, key):
        cdef Key described
        owner = describe(key, &described)
        cdef Entry* entry = self.find(&described)
        if entry == NULL or entry.size == 0:
            return False
        self.begin_writing()
        store(&entry.size, 0)
        return self.end_writing(-1)

    cdef int begin_writing(self) except -1:
        if self.header.is_writing:
            store(&self.header.count, len(self._keys()))
        store(&self.header.is_writing, 1)
        return 0

    cdef bint end_writing(self, int64_t added) noexcept:
        store(&self.header.count, self.header.count + added)
        store(&self.header.is_writing, 0)
        return True

    def _keys(self):
        """In the order in which their values were stored."""
        cdef int64_t i, at, size
        cdef Entry* entry
        self.check_open()
        places = {}
        for i in range(self.bucket_count):
            at = self.latest_in(i)
            while at:
                PyErr_CheckSignals()
                entry = <Entry*>(self.mapping.data + at)
                data = (<char*>(entry + 1))[: entry.kind_and_key_size >> 2]
                kind = entry.kind_and_key_size & 3
                key = (<int64_t*>(entry + 1))[0] if kind == INTEGER else data.decode() if kind == ASCII else marshal.loads(data)
                places.setdefault(key, at if load(&entry.size) else 0)
                at = entry.next
        return sorted(filter(places.get, places), key=places.get)

    def _figures(self):
        """The count, or None while it may be stale, then max_bytes, bytes, hits and misses."""
        self.check_open()
        count = None if load(&self.header.is_writing) else load(&self.header.count)
        return count, self.header.max_bytes, self.header.used, self.header.hits, self.header.misses


cdef object ABSENT = object()
cdef bytes PADDING = bytes(<int>TAIL)
