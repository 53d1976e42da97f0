# cython: boundscheck=False, wraparound=False
"""Decodes a source's constants, each on its first use."""

cimport cython
from cpython.bytes cimport PyBytes_FromStringAndSize

from onecopy._format.wire.cursor cimport damaged, seek, take, take_count, take_length
from onecopy._format.wire.scalars cimport take_other_text, take_short_ascii
from onecopy._format.wire.tags cimport (
    KNOWN, LATIN1, LIVE, PICKLED, POSITION, SHAPE, SHORT_ASCII, UCS2, UTF8, load_position,
)

import pickle
from sys import intern

from onecopy._format.wire.known_names import named


@cython.final
cdef class Shape:
    """The keys that many dicts have. Copying a template is much faster than inserting them."""


cdef tuple keys_at(Source source, int64_t number):
    """The keys of the SHAPE constant with this number."""
    cdef Cursor cursor = source.whole
    shape = constant_at(source, number)
    if type(shape) is not Shape:
        damaged(&cursor, "a node's names are missing")
    return (<Shape>shape).keys


cdef object load_constant(Source source, int64_t number):
    """Decode a constant on its first use, and keep it."""
    cdef Cursor cursor = source.whole
    cdef Shape shape
    if number >= len(source.constants):
        damaged(&cursor, "it refers to a constant that it does not have")
    seek(&cursor, load_position(source.constant_index + POSITION * number))
    cdef int tag = take(&cursor, 1)[0]
    cdef int64_t size
    if tag == KNOWN:
        value = named(take_text(&cursor, take(&cursor, 1)[0]))
    elif tag == PICKLED:
        if source.untrusted:
            damaged(&cursor, "it holds a pickle")
        size = take_count(&cursor)
        value = pickle.loads(PyBytes_FromStringAndSize(<const char*>take(&cursor, size), size))
    elif tag == LIVE:
        size = take_count(&cursor)
        if size >= len(source.referenced):
            damaged(&cursor, "it refers to a class that it does not have")
        value = source.referenced[size]
    elif tag == SHAPE:
        value = shape = Shape.__new__(Shape)
        # Interned keys let `record["name"]` match by address.
        shape.keys = tuple([intern(take_text(&cursor, take(&cursor, 1)[0])) for _ in range(take_length(&cursor))])
        shape.template = {key: None for key in shape.keys}
    else:
        value = take_text(&cursor, tag)
    source.constants[number] = value
    return value


cdef object take_text(Cursor* cursor, int tag):
    if tag >= SHORT_ASCII:
        return take_short_ascii(cursor, tag - SHORT_ASCII)
    if tag != LATIN1 and tag != UCS2 and tag != UTF8:
        damaged(cursor, f"tag {tag} means nothing here")
    return take_other_text(cursor, tag)
