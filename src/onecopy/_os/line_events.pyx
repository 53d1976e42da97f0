"""Follows one running function from line to line, between which its stack holds no values.

It is a trace function in C (Patch.LINE_TRACER). One in Python would make the frame keep a copy of its variables.
"""

from cpython.ref cimport PyObject

cdef extern from "Python.h":
    ctypedef struct PyFrameObject
    ctypedef int (*Py_tracefunc)(PyObject*, PyFrameObject*, int, PyObject*) except -1
    void PyEval_SetTrace(Py_tracefunc, PyObject*)
    int PyTrace_LINE, PyTrace_RETURN

cdef enum:
    MOST_EVENTS = 1_000_000  # all of the thread's code is slower while it is traced

cdef object followed = None, is_wanted = None, callback = None
cdef long events_left = 0


cdef int on_event(PyObject* unused, PyFrameObject* frame, int event, PyObject* argument) except -1:
    global events_left, followed
    events_left -= 1
    if <PyObject*>frame == <PyObject*>followed:
        if event == PyTrace_RETURN:
            followed = followed.f_back
        elif event == PyTrace_LINE and is_wanted(followed):
            found, call = followed, callback
            stop()
            call(found)
            return 0
    if followed is None or events_left <= 0:
        stop()
    return 0


cdef void stop() noexcept:
    global followed, is_wanted, callback
    PyEval_SetTrace(NULL, NULL)
    followed = is_wanted = callback = None


def call_at_line(frame, is_the_line, call):
    """Call `call(frame)` before the first line that `is_the_line(frame)` accepts, in it or then in its callers.

    Only the main thread may call this, and only while it has no other trace function.
    """
    global followed, is_wanted, callback, events_left
    followed, is_wanted, callback, events_left = frame, is_the_line, call, MOST_EVENTS
    PyEval_SetTrace(on_event, NULL)
