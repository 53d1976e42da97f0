"""Reads and restores where a set's members lie in its hash table, on which their order depends.

Adding the same members to a new set often gives another order, and so other samples from `list(members)`. A *layout*
is a list: the table's size, the slot at which `pop` goes on, each member's slot, and the slots of removed members.
"""

from cpython.mem cimport PyMem_Calloc, PyMem_Free
from cpython.object cimport PyObject_Hash
from cpython.ref cimport Py_XINCREF, PyObject
from libc.string cimport memcpy

cdef extern from "Python.h":
    # Probe.SET_TABLE
    ctypedef struct setentry:
        PyObject* key
        Py_hash_t hash

    ctypedef struct PySetObject:
        Py_ssize_t fill
        Py_ssize_t used
        Py_ssize_t mask
        setentry* table
        Py_hash_t hash
        Py_ssize_t finger
        setentry* smalltable

    enum:
        PySet_MINSIZE

    bint PyAnySet_Check(object)
    object PyFrozenSet_New(PyObject*)
    int PySet_Contains(object, object) except -1

cdef enum:
    REMOVED_HASH = -1
    MOST_COPIES = 4  # that are imitated, as each costs every read
    SPARSEST = 64  # slots for each that is in use. A sparser table is not restored, because its size may be a lie


cdef inline PySetObject* table_of(members) except NULL:
    if not PyAnySet_Check(members):
        raise TypeError("This is no set.")
    return <PySetObject*><PyObject*>members


cdef PyObject* find_removed_key() except NULL:
    """The object that CPython leaves in the slot of a removed member."""
    sample = {0}
    sample.discard(0)
    return table_of(sample).table[0].key


cdef PyObject* removed_key = find_removed_key()


cpdef tuple members_and_layout(members):
    """The list of a set's members, and its layout. No code of a subclass runs."""
    cdef PySetObject* table = table_of(members)
    cdef list listed = [], removed = [], layout = []
    cdef Py_ssize_t slot
    layout += [table.mask + 1, table.finger & table.mask]
    for slot in range(table.mask + 1):  # no Python code runs, so the table stays
        if table.table[slot].key == removed_key:
            removed.append(slot)
        elif table.table[slot].key != NULL:
            listed.append(<object>table.table[slot].key)
            layout.append(slot)
    layout += removed
    return listed, layout


cpdef object new_set(cls):
    """An empty set or frozenset of this class, which `fill_set` may fill."""
    if cls is frozenset:
        return PyFrozenSet_New(NULL)
    return (set if issubclass(cls, set) else frozenset).__new__(cls)


cpdef object fill_set(empty, members, layout, int times_copied=0):
    """Put the members in the slots of `layout`, and return the set.

    They are added one by one instead if it is None, or does not suit their hashes, as for strings in another process.
    With `times_copied`, the order is the one that so many trips through pickle would leave.
    """
    cdef PySetObject* table = table_of(empty)
    cdef tuple listed = tuple(members)
    cdef object filled = set()
    if type(layout) is not list or not place(filled, listed, layout) or not finds_all(filled, listed):
        filled = set(listed)
    for _ in range(min(times_copied, MOST_COPIES)):
        filled = set(list(filled))
    if table.fill == 0 and table.table == table.smalltable:
        move_table(table_of(filled), table)
    else:  # a member's own code has added to it
        set.update(empty, filled)
    return empty


cdef bint place(empty, tuple members, list layout) except -1:
    """Give a new set this table, and return whether the layout is a possible one."""
    cdef Py_ssize_t i, slot, size, count = len(members), used = len(layout) - HEAD
    cdef PySetObject* target = table_of(empty)
    if used < count or not all([type(number) is int and 0 <= number <= SPARSEST * (used + 1) for number in layout]):
        return False
    size = layout[0]
    if size < PySet_MINSIZE or size & (size - 1) or 4 * used > 3 * size:
        return False
    cdef setentry* entries = <setentry*>PyMem_Calloc(size, sizeof(setentry))
    if entries == NULL:
        raise MemoryError()
    try:
        for i in range(used):
            slot = layout[HEAD + i]
            if not 0 <= slot < size or entries[slot].key != NULL:
                return False
            entries[slot].hash = PyObject_Hash(members[i]) if i < count else <Py_hash_t>REMOVED_HASH
            entries[slot].key = <PyObject*>members[i] if i < count else removed_key
        target.finger = layout[1]
        for i in range(count):
            Py_XINCREF(<PyObject*>members[i])
        if size == PySet_MINSIZE:
            memcpy(target.smalltable, entries, size * sizeof(setentry))
        else:
            target.table, entries = entries, NULL
        target.fill, target.used, target.mask = used, count, size - 1
        return True
    finally:
        PyMem_Free(entries)


cdef bint finds_all(filled, tuple members) except -1:
    for member in members:
        if not PySet_Contains(filled, member):
            return False
    return True


cdef void move_table(PySetObject* source, PySetObject* target) noexcept:
    """Give an empty set the table of another, which is left empty."""
    cdef Py_ssize_t i
    if source.table == source.smalltable:
        memcpy(target.smalltable, source.smalltable, PySet_MINSIZE * sizeof(setentry))
    else:
        target.table = source.table
    target.fill, target.used, target.mask, target.finger = source.fill, source.used, source.mask, source.finger
    target.hash = -1  # a cycle may have hashed it while it was empty
    for i in range(PySet_MINSIZE):
        source.smalltable[i].key, source.smalltable[i].hash = NULL, 0
    source.table, source.fill, source.used, source.mask = source.smalltable, 0, 0, PySet_MINSIZE - 1
