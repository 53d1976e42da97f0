# Public CPython calls that Cython does not declare, or declares with owned references.

from cpython.ref cimport PyObject

cdef extern from "Python.h":
    bint PyUnicode_IS_ASCII(object)
    int PyUnicode_KIND(object)
    void* PyUnicode_DATA(object)
    Py_ssize_t PyUnicode_GET_LENGTH(object)
    object PyUnicode_New(Py_ssize_t, Py_UCS4)
    object PyUnicode_DecodeLatin1(const char*, Py_ssize_t, const char*)
    object PyUnicode_DecodeUTF8(const char*, Py_ssize_t, const char*)
    object PyUnicode_FromOrdinal(int)
    bytes PyUnicode_AsEncodedString(object, const char*, const char*)
    object PyDict_Copy(object)
    Py_ssize_t PyDict_GET_SIZE(object)
    Py_ssize_t item_count "PySequence_Fast_GET_SIZE"(object)
    PyObject* item_at "PySequence_Fast_GET_ITEM"(object, Py_ssize_t)
    PyObject** items_of "PySequence_Fast_ITEMS"(object)
    object PyObject_Vectorcall(object, PyObject**, size_t, PyObject*)
    Py_ssize_t PyVectorcall_NARGS(size_t)
    int Py_ReprEnter(object) except -1
    void Py_ReprLeave(object)
    Py_ssize_t refcount "Py_REFCNT"(PyObject*)

cdef extern from *:
    """
    #if PY_VERSION_HEX < 0x030C0000
    #define onecopy_ready(text) PyUnicode_READY(text)
    #else
    #define onecopy_ready(text) 0
    #endif
    #define onecopy_hashes_as(obj, cls) (Py_TYPE(obj)->tp_hash == ((PyTypeObject*)(cls))->tp_hash)
    #define onecopy_set_call(cls, call) (((PyTypeObject*)(cls))->tp_vectorcall = (vectorcallfunc)(call))
    #define onecopy_rename_type(cls, name) (((PyTypeObject*)(cls))->tp_name = (name))
    """
    int ready "onecopy_ready"(object) except -1  # makes a string's data readable, before Python 3.12
    bint hashes_as "onecopy_hashes_as"(object obj, object cls)  # whether `obj` uses the hash function of `cls`
    # Sets the dotted name, because an extension type's `__module__` is read-only.
    void rename_type "onecopy_rename_type"(object cls, const char* name)
    # Sets what calling the class does, which may then give an object of another class.
    void set_call "onecopy_set_call"(object cls, object (*call)(object, PyObject**, size_t, PyObject*))

# Cython's own declarations of these take -1 for an exception, but a visit may return it without one.
ctypedef int (*Visit)(PyObject*, void*) noexcept
ctypedef int (*Traverse)(PyObject*, Visit, void*) noexcept
ctypedef int (*Clear)(PyObject*) noexcept

cdef extern from *:
    """
    #define onecopy_traverse_slot(cls) (&((PyTypeObject*)(cls))->tp_traverse)
    #define onecopy_clear_slot(cls) (&((PyTypeObject*)(cls))->tp_clear)
    """
    Traverse* traverse_slot "onecopy_traverse_slot"(object cls)
    Clear* clear_slot "onecopy_clear_slot"(object cls)
