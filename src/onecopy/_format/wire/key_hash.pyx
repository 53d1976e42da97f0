"""Hashes of dict keys that are the same in every process, whatever PYTHONHASHSEED is.

Keys that compare equal get equal hashes. A key for which that cannot be promised gets NO_HASH.
"""

from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_GET_SIZE
from cpython.number cimport PyNumber_Index
from cpython.object cimport PyObject_Hash
from libc.stdint cimport uint32_t
from libc.string cimport memcpy

from onecopy._format.wire.cpython cimport (
    PyUnicode_DATA, PyUnicode_GET_LENGTH, PyUnicode_KIND, hashes_as, item_at, item_count, ready,
)
from onecopy._format.wire.tags cimport load_word

import numpy as np

from onecopy._format.pytypes.kinds import is_constant, key_stand_in

cdef enum:
    DEEPEST_KEY = 32  # levels of tuples; a deeper key gets NO_HASH

cdef object int64 = np.int64, int32 = np.int32
cdef uint64_t ODD_A = 0xD6E8FEB86659FD93ULL
cdef uint64_t ODD_B = 0x9E3779B97F4A7C15ULL


cdef inline uint64_t finished(uint64_t state) noexcept nogil:
    return fold(fold(state ^ ODD_A, ODD_B), ODD_A) | <uint64_t>1 << 16  # never NO_HASH


cdef uint64_t bytes_hash(const uint8_t* data, size_t size) noexcept nogil:
    cdef uint64_t state = (size + 1) * ODD_B, last = 0
    cdef uint32_t head, tail
    cdef size_t done = 0
    if size >= 8:
        while size - done > 8:
            state = fold(state ^ load_word(data + done), ODD_A)
            done += 8
        last = load_word(data + size - 8)
    elif size >= 4:
        memcpy(&head, data, 4)
        memcpy(&tail, data + size - 4, 4)
        last = <uint64_t>head << 32 | tail
    elif size:
        last = <uint64_t>data[0] << 16 | <uint64_t>data[size // 2] << 8 | data[size - 1]
    return finished(state ^ last)


cdef uint64_t text_hash(text) except 0:
    ready(text)
    return bytes_hash(<const uint8_t*>PyUnicode_DATA(text), PyUnicode_GET_LENGTH(text) * PyUnicode_KIND(text))


cdef uint64_t local_hash(key) except 0:
    """Python's own hash, spread over all bits. For numbers it is the same in every process."""
    return finished(<uint64_t>PyObject_Hash(key))


cdef object as_int(key):
    """The int that equals one of NumPy's usual integers. Any other key as it is."""
    return PyNumber_Index(key) if type(key) is int64 or type(key) is int32 else key


cdef uint64_t stable_hash(key) except? 0:
    """The hash that is stored in a dict's table, or NO_HASH."""
    if type(key) is str:
        return text_hash(key)
    if type(key) is int:
        return local_hash(key)
    return nested_hash(key, 0)


cdef uint64_t nested_hash(key, int depth) except? 0:
    cdef uint64_t state = 0, part
    cdef Py_ssize_t i
    if depth > DEEPEST_KEY:
        return NO_HASH
    if type(key) is int or type(key) is int64 or type(key) is int32:
        return local_hash(key)
    if isinstance(key, str) and hashes_as(key, str):
        return text_hash(key)
    if (isinstance(key, int) and hashes_as(key, int)) or (isinstance(key, float) and hashes_as(key, float)):
        return local_hash(key) if key == key else finished(0)  # NaN hashes by its address
    if isinstance(key, bytes) and hashes_as(key, bytes):
        return bytes_hash(<const uint8_t*>PyBytes_AS_STRING(key), PyBytes_GET_SIZE(key))
    if key is None:
        return finished(ODD_B)
    if isinstance(key, tuple) and hashes_as(key, tuple):
        for i in range(item_count(key)):
            part = nested_hash(<object>item_at(key, i), depth + 1)
            if part == NO_HASH:
                return NO_HASH
            state = fold(state ^ part, ODD_A)
        return finished(state)
    if type(key) is frozenset:
        for item in key:
            part = nested_hash(item, depth + 1)
            if part == NO_HASH:
                return NO_HASH
            state += part
        return finished(state)
    stand_in = key_stand_in(key)
    if stand_in is None:
        return NO_HASH
    return local_hash(key) if stand_in is key else nested_hash(stand_in, depth + 1)


cdef object identity_part(key):
    """The part of `key` that is compared by identity, so that no stored copy could match it. None if it has none."""
    cdef list pending = [key]
    while pending:
        part = pending.pop()
        if isinstance(part, (tuple, frozenset)):
            pending.extend(part)
        elif part is not None and hashes_as(part, object) and not is_constant(part):
            return part
    return None
