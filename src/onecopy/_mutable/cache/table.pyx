# cython: binding=True
"""A cache's storage: a hash table whose entries are only ever added, so that reading takes no lock.

An entry is written whole before its bucket points at it. A writer that is killed loses only that entry.
"""

from cpython.bytes cimport PyBytes_AS_STRING
from cpython.exc cimport PyErr_CheckSignals
from cpython.long cimport PyLong_AsLongLongAndOverflow
from libc.stdint cimport int64_t, uint8_t, uint64_t
from libc.string cimport memcmp

from onecopy._format.pytypes.shared_object cimport SharedObject
from onecopy._format.standalone_records cimport RecordSource
from onecopy._format.wire.cpython cimport PyUnicode_DATA, PyUnicode_GET_LENGTH, PyUnicode_IS_ASCII
from onecopy._format.wire.key_hash cimport stable_hash
from onecopy._format.wire.tags cimport TAIL, high_product
from onecopy._os.atomic cimport add, load, store
from onecopy._shm.memory_map cimport MemoryMap

import marshal
import operator
from typing import NamedTuple

from onecopy._os import vectored_io
from onecopy._os.syscall_errors import growth_error
from onecopy._shm import writable_segment
from onecopy._util.messages import type_text
from onecopy.errors import UnstorableError

cdef object ABSENT = object()
cdef bytes PADDING = bytes(<int>TAIL)

cdef enum KeyKind:  # how a key's bytes encode it
    INTEGER
    ASCII
    MARSHALLED

cdef enum:
    BYTES_PER_BUCKET = 256
    MOST_BUCKETS = 1 << 22
    BUCKETS_PER_PAGE = 512
    DEEPEST_KEY = 32
    KIND_BITS = 2  # a KeyKind lies in the low bits of a word, below the key's size
    KIND_MASK = 3

cdef struct Header:
    int64_t max_bytes
    int64_t used
    int64_t count
    int64_t is_writing  # so that `count` is known to be stale after a kill
    int64_t padding_before[12]  # every reader writes the two counters, so they get cache lines of their own
    int64_t hits
    int64_t misses
    int64_t padding_after[14]
    # A bit for each page of buckets that has been allocated. To read another would be a bus error on a full tmpfs.
    int64_t pages[MOST_BUCKETS >> 9 >> 6]

cdef struct Entry:  # followed by the key and the record
    int64_t next  # the offset of the bucket's previous entry, or 0
    int64_t kind_and_key_size
    int64_t size  # of the record, and 0 once it is deleted

cdef struct Key:  # in the form in which it is compared with entries
    int64_t kind_and_size
    int64_t number  # where `data` points for an INTEGER
    const char* data
    uint64_t digest


class Stats(NamedTuple):
    """A cache's budget, the bytes that it has used, and its counts of reads."""

    max_bytes: int
    used: int
    hits: int
    misses: int


cdef object plain_key(key, int depth):
    """The equal key that is made of exact ints, strings and tuples."""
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


cdef object encode_key(key, Key* encoded):
    """Fill `encoded`. Returns the object that owns the bytes it points to, which the caller must keep."""
    cdef int overflow = 1
    if type(key) is not int and type(key) is not str:
        key = plain_key(key, 0)
    encoded.digest = stable_hash(key)
    if type(key) is int:
        encoded.number = PyLong_AsLongLongAndOverflow(key, &overflow)
    if not overflow:
        encoded.kind_and_size = 8 << KIND_BITS | INTEGER
        encoded.data = <const char*>&encoded.number
    elif type(key) is str and PyUnicode_IS_ASCII(key):
        encoded.kind_and_size = PyUnicode_GET_LENGTH(key) << KIND_BITS | ASCII
        encoded.data = <const char*>PyUnicode_DATA(key)
    else:
        key = marshal.dumps(key, 2)  # later versions depend on which objects are the same
        encoded.kind_and_size = len(key) << KIND_BITS | MARSHALLED
        encoded.data = PyBytes_AS_STRING(key)
    return key


cdef object decode_key(Entry* entry):
    cdef int64_t kind = entry.kind_and_key_size & KIND_MASK
    if kind == INTEGER:
        return (<int64_t*>(entry + 1))[0]
    data = (<char*>(entry + 1))[: entry.kind_and_key_size >> KIND_BITS]
    return data.decode() if kind == ASCII else marshal.loads(data)


cdef int64_t buckets_for(int64_t max_bytes) noexcept:
    return min(max_bytes // BYTES_PER_BUCKET + 1, <int64_t>MOST_BUCKETS)


def table_size(int64_t max_bytes):
    """The bytes that the buckets and the entries may take together."""
    return 8 * buckets_for(max_bytes) + max_bytes + TAIL


cdef class Table(SharedObject):
    """The hash table in a cache's segment, and the base of Cache. `_put` and `_delete` need the writers' lock."""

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
        """The offset of the bucket's latest entry, or 0."""
        return load(self.buckets + bucket) if self.has_page_of(bucket) else 0

    cdef Entry* find(self, Key* key) except? NULL:
        """The latest entry for a key, even if it is deleted."""
        self.check_open()
        cdef int64_t at = self.latest_in(high_product(key.digest, self.bucket_count))
        cdef Entry* entry
        while at:
            entry = <Entry*>(self.mapping.data + at)
            if (
                entry.kind_and_key_size == key.kind_and_size
                and not memcmp(entry + 1, key.data, key.kind_and_size >> KIND_BITS)
            ):
                return entry
            at = entry.next
        return NULL

    def get(self, key, default=None):
        return self.lookup(key, default)

    cdef object lookup(self, key, default):
        cdef Key encoded
        key_owner = encode_key(key, &encoded)
        cdef Entry* entry = self.find(&encoded)
        cdef int64_t size = load(&entry.size) if entry != NULL else 0
        add(&self.header.hits if size else &self.header.misses, 1)
        if not size:
            return default
        return self.source.decode_at(<const uint8_t*>(entry + 1) + (encoded.kind_and_size >> KIND_BITS), size)

    def __getitem__(self, key):
        if (value := self.lookup(key, ABSENT)) is ABSENT:
            raise KeyError(key)
        return value

    def __contains__(self, key):
        cdef Key encoded
        key_owner = encode_key(key, &encoded)
        cdef Entry* entry = self.find(&encoded)
        return entry != NULL and load(&entry.size) != 0

    def _put(self, key, bytes record not None, growth):
        """Store an encoded record. If it does not fit, any earlier value is deleted, since that would be stale."""
        cdef Key encoded
        key_owner = encode_key(key, &encoded)
        cdef Entry* earlier = self.find(&encoded)
        cdef int64_t key_size = encoded.kind_and_size >> KIND_BITS, size = len(record)
        cdef int64_t needed = (sizeof(Entry) + key_size + size + 7) & ~7
        cdef bint is_new = earlier == NULL or earlier.size == 0
        if not is_new and earlier.size == size and not memcmp(<char*>(earlier + 1) + key_size, <char*>record, size):
            return
        if self.header.used + needed > self.header.max_bytes or growth.has_stopped:
            self._delete(key)
            return
        cdef int64_t number = high_product(encoded.digest, self.bucket_count), page = number // BUCKETS_PER_PAGE
        cdef int64_t* bucket = self.buckets + number
        cdef int fd = self.mapping.segment.fd
        growth.request(needed + (0 if self.has_page_of(number) else 8 * BUCKETS_PER_PAGE), self.header.used)
        cdef Entry entry = Entry(self.latest_in(number), encoded.kind_and_size, size)
        cdef int64_t at = <char*>(self.buckets + self.bucket_count) - self.mapping.data + self.header.used
        spans = [
            <size_t>&entry, sizeof(Entry),
            <size_t>encoded.data, key_size,
            vectored_io.address_of(record), size,
            vectored_io.address_of(PADDING), len(PADDING),
        ]
        try:
            if not self.has_page_of(number):
                writable_segment.allocate(fd, <char*>bucket - self.mapping.data, 8)
                store(self.header.pages + page // 64, self.header.pages[page // 64] | <uint64_t>1 << page % 64)
            # Not through the mapping, where a lack of space would be a bus error. Readers touch the padding too.
            vectored_io.write(fd, at, spans)
        except OSError as error:
            raise growth_error("it", self.header.used + needed, error.errno, fd) from None
        self.begin_writing()
        store(&self.header.used, self.header.used + needed)
        store(bucket, at)
        self.end_writing(1 if is_new else 0)

    def _delete(self, key):
        cdef Key encoded
        key_owner = encode_key(key, &encoded)
        cdef Entry* entry = self.find(&encoded)
        if entry == NULL or entry.size == 0:
            return False
        self.begin_writing()
        store(&entry.size, 0)
        self.end_writing(-1)
        return True

    cdef int begin_writing(self) except -1:
        """Mark the count as stale. If the last writer was killed at work, count the keys again first."""
        if self.header.is_writing:
            store(&self.header.count, len(self._keys()))
        store(&self.header.is_writing, 1)
        return 0

    cdef void end_writing(self, int64_t added) noexcept:
        store(&self.header.count, self.header.count + added)
        store(&self.header.is_writing, 0)

    def _keys(self):
        """The keys, in the order in which their values were stored."""
        cdef int64_t i, at
        cdef Entry* entry
        self.check_open()
        offsets = {}  # of each key's latest entry, or 0 if that is deleted
        for i in range(self.bucket_count):
            at = self.latest_in(i)
            while at:
                PyErr_CheckSignals()
                entry = <Entry*>(self.mapping.data + at)
                offsets.setdefault(decode_key(entry), at if load(&entry.size) else 0)
                at = entry.next
        return sorted(filter(offsets.get, offsets), key=offsets.get)

    def _stored_count(self):
        """The number of keys, or None while the stored count may be stale."""
        self.check_open()
        return None if load(&self.header.is_writing) else load(&self.header.count)

    def _header_stats(self):
        self.check_open()
        return Stats(self.header.max_bytes, self.header.used, self.header.hits, self.header.misses)
