cimport cython
from cpython.ref cimport PyObject

from onecopy._format.wire.stack_guard cimport stack_is_low
from onecopy._format.wire.tags cimport MAX_DEPTH

# Which part of a container is being written, unless it is the item at an index.
cdef enum Move:
    INTO_ITEM = -1
    INTO_ATTRIBUTE = -2
    INTO_KEY = -3
    INTO_STATE = -4  # a part that has no name that a user would know

# One level of the path.
cdef struct Step:
    Py_ssize_t move  # a Move, or an index
    PyObject* name  # borrowed from the frame that is writing this value


@cython.final
cdef class ErrorPath:
    cdef str root
    cdef str verb, remedy  # for errors: what was being done, and a remedy that always works
    cdef int depth
    cdef int deepest
    cdef Step steps[MAX_DEPTH + 2]

    cdef str text(self)
    cdef int refuse(self, obj, str reason, cause=*) except -1
    cdef int refuse_depth(self, obj) except -1
    cdef int refuse_stack(self, obj) except -1
    cdef int refuse_change(self, obj) except -1


cdef inline Step* descend(ErrorPath path, obj) except NULL:
    """Enter a container, and give the step that says which part of it is being written."""
    if path.depth >= MAX_DEPTH:
        path.refuse_depth(obj)
    if stack_is_low(path.depth):
        path.refuse_stack(obj)
    path.depth += 1
    path.deepest = max(path.deepest, path.depth)
    path.steps[path.depth].move = INTO_STATE
    return path.steps + path.depth
