# cython: boundscheck=False, wraparound=False
"""Takes a *plain* message apart natively, and puts it together. `batch_pickle` does the same for any other.

That is one of built-in containers, scalars, `Indices`, and contiguous tensors that are not large and do not overlap.
Its body is what `marshal` writes, with `...` for each tensor and for `Indices`. Its table has their geometry, in words.
"""

cimport cython
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize
from cpython.mem cimport PyMem_Free
from cpython.ref cimport PyObject
from libc.stdint cimport int64_t, uint8_t
from libc.string cimport memcpy

from onecopy._format.batch.indices cimport Indices, new_indices
from onecopy._format.wire.array_layout cimport Layout, is_contiguous, measure
from onecopy._format.wire.parts cimport Pointers, push
from onecopy._format.wire.tensor cimport (
    NO_ELEMENT, UNKNOWN, describe_tensor, has_exchange, size_of, tensor_on, torch_dtype,
)
from onecopy._loader.slabs.aligned_block cimport AlignedBlock

import marshal

import torch

from onecopy import _thresholds
from onecopy._shm.memory_map import mapping_at

cdef extern from "marshal.h":
    object PyMarshal_ReadObjectFromString(const char*, Py_ssize_t)

cdef int64_t OWN_SLAB = _thresholds.OWN_SLAB
cdef object NOT_PLAIN = object(), dumps = marshal.dumps

cdef enum:
    ALIGNMENT = 64  # bytes, which a tensor keeps
    DEEPEST = 32
    MOST_CONTAINERS = 1 << 14  # visited; the same one may be reached in many ways


cdef inline bint is_scalar(obj) noexcept:
    cls = type(obj)
    return cls is str or cls is int or cls is float or cls is bool or cls is bytes or obj is None


@cython.final
cdef class Sender:
    cdef Pointers table
    cdef list spans
    cdef list storages  # which keep the spans valid if another thread assigns to `.data`
    cdef Py_ssize_t containers
    cdef bint keeps_live

    def __dealloc__(self):
        PyMem_Free(self.table.items)

    cdef object body_of(self, obj, int depth):
        """`obj` with its tensors taken out: itself if it has none. NOT_PLAIN if it is not."""
        if is_scalar(obj):
            return obj
        cls = type(obj)
        if cls is Indices:
            self.add_word(NO_ELEMENT)
            self.add_word((<Indices>obj).count)
            self.spans += <size_t>(<Indices>obj).items, 8 * (<Indices>obj).count
            return ...
        if cls is not list and cls is not tuple and cls is not dict:
            return ... if self.add_tensor(obj) else NOT_PLAIN
        self.containers += 1
        if depth > DEEPEST or self.containers > MOST_CONTAINERS:
            return NOT_PLAIN
        return self.body_of_dict(<dict>obj, depth + 1) if cls is dict else self.body_of_items(obj, depth + 1)

    cdef object body_of_dict(self, dict entries, int depth):
        cdef dict body = entries
        for key, value in entries.items():
            if not is_scalar(key) or (part := self.body_of(value, depth)) is NOT_PLAIN:
                return NOT_PLAIN
            if part is not value:
                body = entries.copy() if body is entries else body
                body[key] = part
        return body

    cdef object body_of_items(self, items, int depth):
        cdef list body = None
        cdef Py_ssize_t at = -1
        for item in items:
            at += 1
            if is_scalar(item):
                continue
            if (part := self.body_of(item, depth)) is NOT_PLAIN:
                return NOT_PLAIN
            if part is not item:
                body = list(items) if body is None else body
                body[at] = part
        return items if body is None else body if type(items) is list else tuple(body)

    cdef bint add_tensor(self, tensor) except -1:
        cdef Layout layout
        cdef const uint8_t* first
        cdef int axis, element = describe_tensor(tensor, &layout, &first, UNKNOWN)
        if element == NO_ELEMENT or not 0 < layout.span < OWN_SLAB or not is_contiguous(&layout):
            return False
        if <int64_t>tensor.storage_offset() * layout.itemsize % ALIGNMENT:
            return False
        self.storages.append(storage := tensor.untyped_storage())
        if self.keeps_live and (storage.is_shared() or mapping_at(<size_t>first) is not None):
            return False
        self.add_word(element)
        self.add_word(layout.axes)
        for axis in range(layout.axes):
            self.add_word(layout.shape[axis])
            self.add_word(layout.strides[axis])
        self.spans += <size_t>first, layout.span
        return True

    cdef inline int add_word(self, int64_t word) except -1:
        return push(&self.table, <PyObject*>word)


cdef bint overlap(list spans) except -1:
    cdef size_t end = 0, start, size
    for start, size in sorted(zip(spans[::2], spans[1::2])) if len(spans) > 2 else ():
        if start < end:
            return True
        end = start + size
    return False


def take_apart(batch, bint keeps_live):
    """Its table, its body, the spans of its bytes and what keeps those. None if it is not plain."""
    cdef Sender sender = Sender.__new__(Sender)
    sender.spans, sender.storages, sender.keeps_live = [], [], keeps_live
    body = sender.body_of(batch, 0)
    if body is NOT_PLAIN or overlap(sender.spans):
        return None
    table = PyBytes_FromStringAndSize(<char*>sender.table.items, 8 * sender.table.size)
    return table, dumps(body), sender.spans, sender.storages


@cython.final
cdef class Receiver:
    cdef const char* at  # in the table
    cdef const char* end
    cdef list spans

    cdef int64_t next_word(self) noexcept:
        cdef int64_t word
        memcpy(&word, self.at, 8)
        self.at += 8
        return word

    cdef object filled(self, body):
        """`body` with new, empty tensors in their places."""
        cdef Py_ssize_t at
        cdef list items
        if body is ...:
            return self.new_part()
        if type(body) is dict:
            for key, value in list((<dict>body).items()):
                if self.at < self.end and not is_scalar(value):
                    (<dict>body)[key] = self.filled(value)
        elif type(body) is list or type(body) is tuple:
            items, before = <list>body if type(body) is list else list(body), len(self.spans)
            for at in range(len(items)):
                if self.at < self.end and not is_scalar(items[at]):
                    items[at] = self.filled(items[at])
            if type(body) is tuple and len(self.spans) > before:
                return tuple(items)
        return body

    cdef object new_part(self):
        cdef Layout layout
        cdef Indices indices
        cdef int axis, element = self.next_word()
        cdef int64_t count = self.next_word()
        if element == NO_ELEMENT:
            indices = new_indices(count)
            self.spans += <size_t>indices.items, 8 * indices.count
            return indices
        layout.axes, layout.itemsize = count, size_of(element)
        for axis in range(layout.axes):
            layout.shape[axis] = self.next_word()
            layout.strides[axis] = self.next_word()
        measure(&layout)
        cdef AlignedBlock block = AlignedBlock(layout.span)
        self.spans += block.address, layout.span
        if has_exchange():
            tensor = tensor_on(&layout, element, <uint8_t*>block.address, block)
        else:
            tensor = torch.frombuffer(block, dtype=torch_dtype(element)).as_strided_(
                [layout.shape[axis] for axis in range(layout.axes)],
                [layout.strides[axis] // layout.itemsize for axis in range(layout.axes)],
            )
        tensor.untyped_storage().onecopy_memory = block  # as `arrival` does, and for its reason
        return tensor


def put_together(bytes head not None, Py_ssize_t table_size):
    """From a table and a body, end to end: the message, and the spans whose bytes are still to be copied in."""
    cdef Receiver receiver = Receiver.__new__(Receiver)
    receiver.at, receiver.spans = PyBytes_AS_STRING(head), []
    receiver.end = receiver.at + table_size
    body = PyMarshal_ReadObjectFromString(receiver.end, len(head) - table_size)
    return receiver.filled(body) if table_size else body, receiver.spans
