"""Tells a listener which code one thread runs, and which audit events it raises.

Both hooks are in C because they see every call. An audit hook cannot be removed, so it must cost nothing later.
"""

from cpython.ref cimport PyObject
from libc.string cimport strcmp

cdef extern from "Python.h":
    """
    #include "frameobject.h"
    #if PY_VERSION_HEX < 0x030B0000
    #define PyThreadState_EnterTracing(thread)
    #define PyThreadState_LeaveTracing(thread)
    #endif
    """
    ctypedef struct PyFrameObject
    ctypedef int (*Py_tracefunc)(PyObject*, PyFrameObject*, int, PyObject*) except -1
    ctypedef int (*Py_AuditHookFunction)(const char*, PyObject*, void*) except -1
    ctypedef struct PyThreadState:
        Py_tracefunc c_profilefunc
        PyObject* c_profileobj

    enum: PyTrace_CALL, PyTrace_RETURN
    PyThreadState* PyThreadState_Get()
    void PyThreadState_EnterTracing(PyThreadState*)
    void PyThreadState_LeaveTracing(PyThreadState*)
    void PyEval_SetProfile(Py_tracefunc, PyObject*)
    int PySys_AddAuditHook(Py_AuditHookFunction, void*) except -1
    object code_of "(PyObject*)PyFrame_GetCode"(PyFrameObject*)

cdef enum:
    RECENT = 1024

# What `listener.on_call(frame)` answers.
IGNORE = 0  # later calls of this code need no report
REPEAT = 1  # report each call
SKIP = 2  # report nothing until this call returns

cdef int running = 0  # how many tracers have started and not stopped
cdef bint has_audit_hook = False


cdef class Tracer:
    """The profile hook of one thread. It passes each event on to the profiler that the thread had before."""

    cdef object listener, outer_object
    cdef Py_tracefunc outer
    cdef dict ignored  # code objects by address, which this keeps from being reused
    cdef PyObject* recent[RECENT]  # a cache in front of `ignored`
    cdef PyFrameObject* skipped
    cdef bint is_reporting, is_running

    def __init__(self, listener):
        self.listener, self.ignored = listener, {}

    def __call__(self, *args):
        """A program may save `sys.getprofile()` and install it again."""

    def start(self):
        global running, has_audit_hook
        if not has_audit_hook:
            PySys_AddAuditHook(on_audit, NULL)
            has_audit_hook = True
        cdef PyThreadState* thread = PyThreadState_Get()
        self.outer = thread.c_profilefunc
        self.outer_object = None if thread.c_profileobj == NULL else <object>thread.c_profileobj
        PyEval_SetProfile(on_profile, <PyObject*>self)
        self.is_running = True
        running += 1

    def stop(self):
        """Stop reporting. Called from another thread, it leaves the hook to remove itself at its next event."""
        global running
        running -= self.is_running
        self.is_running, self.listener = False, None
        if of_this_thread() is self:
            PyEval_SetProfile(self.outer, NULL if self.outer_object is None else <PyObject*>self.outer_object)

    cdef inline bint is_listening(self) noexcept:
        return self.is_running and not self.is_reporting and self.skipped == NULL

    cdef int enter(self, PyFrameObject* frame) except -1:
        code = code_of(frame)
        cdef size_t address = <size_t><PyObject*>code
        cdef size_t slot = (address >> 4) % RECENT
        if self.recent[slot] == <PyObject*>code:
            return 0
        if address in self.ignored:
            self.recent[slot] = <PyObject*>code
            return 0
        self.is_reporting = True
        try:
            answer = self.listener.on_call(<object><PyObject*>frame)
        finally:
            self.is_reporting = False
        if answer == IGNORE:
            self.ignored[address] = code
        elif answer == SKIP:
            self.skipped = frame
        return 0


cdef Tracer of_this_thread():
    cdef PyThreadState* thread = PyThreadState_Get()
    return <Tracer>thread.c_profileobj if thread.c_profilefunc == on_profile else None


cdef int on_profile(PyObject* hook, PyFrameObject* frame, int event, PyObject* argument) except -1:
    cdef Tracer tracer = <Tracer>hook
    if tracer.outer != NULL:
        tracer.outer(<PyObject*>tracer.outer_object, frame, event, argument)
    if event == PyTrace_CALL:
        if tracer.is_listening():
            tracer.enter(frame)
        elif not tracer.is_running:
            tracer.stop()
    elif event == PyTrace_RETURN and frame == tracer.skipped:
        tracer.skipped = NULL
    return 0


cdef int on_audit(const char* event, PyObject* arguments, void* unused) except -1:
    if running and strcmp(event, "builtins.id") and strcmp(event, "object.__getattr__"):  # the frequent ones
        report(event.decode("utf-8", "replace"), <object>arguments)
    return 0


cpdef report(event, arguments):
    """Pass an event to this thread's listener, if it has one for that event."""
    cdef Tracer tracer = of_this_thread()
    if tracer is not None and tracer.is_listening() and event in tracer.listener.events:
        tracer.is_reporting = True
        PyThreadState_EnterTracing(PyThreadState_Get())  # so that the listener runs at full speed
        try:
            tracer.listener.on_event(event, arguments)
        finally:
            PyThreadState_LeaveTracing(PyThreadState_Get())
            tracer.is_reporting = False


def is_traced():
    """Whether a listener hears what this thread does now."""
    cdef Tracer tracer = of_this_thread()
    return tracer is not None and tracer.is_listening()
