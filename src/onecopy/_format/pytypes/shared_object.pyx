# cython: binding=True
"""The protocol of objects that travel between processes as handles, and the bases of lazy types."""

from contextvars import ContextVar
from copy import deepcopy
from types import GenericAlias, SimpleNamespace
from typing import NamedTuple

from onecopy._format.pytypes.kinds import has_plain_layout
from onecopy._format.pytypes.provenance import ways_to_edit
from onecopy.errors import ReadOnlyError

cdef extern from *:
    """
    #define onecopy_allocate(type) (((PyTypeObject*)(type))->tp_alloc((PyTypeObject*)(type), 0))
    """
    object allocate "onecopy_allocate"(object)

cdef object brief_depth = ContextVar("brief_depth", default=0)  # how many calls of `brief` are running

# Hooks for other libraries' picklers. Each returns a reduction if its pickler is the caller, and else None.
other_picklers = []


def for_other_picklers(obj, protocol):
    """The reduction that one of `other_picklers` has for `obj`, or None."""
    for reduce in other_picklers:
        if (reduction := reduce(obj, protocol)) is not None:
            return reduction


class Handle(NamedTuple):
    """What another process needs to open the same object: it calls `reopen(origin, *place)`."""

    reopen: object
    origin: object  # what has the data: a Source, a Segment, or other shared objects
    place: tuple = ()  # where in the origin the object lies

    @property
    def arguments(self):
        return (self.origin, *self.place)


cdef class SharedObject:
    """An object that travels between processes as a handle, and that plain `pickle` writes by value.

    A subclass gives `_handle`, `_plain` and `__reduce__`.
    """

    def _handle(self):
        """The `Handle` that is sent in this object's place."""
        raise NotImplementedError

    def _plain(self, session):
        """What unshare() puts in this object's place."""
        raise NotImplementedError

    def _edits(self):
        """What this process has changed in it, to be sent with its handle and given to `_set_edits`. Or None."""
        return None

    def _is_exact(self):
        """Whether it was shared with exact=True."""
        return False

    def _is_linked(self):
        """Whether records may lead to it, so that it has to arrive as the very object that they lead to."""
        return True

    def _is_lighter_by_value(self):
        """Whether its items are less to copy than what its handle would bring along, and no record leads to it."""
        return False

    def _revision(self):
        """A value that changes with the contents, for once()'s key. None if the handle says enough."""
        return None

    def __init__(self, *args, **kwargs):
        raise TypeError(f"A {type(self).__name__} is made by onecopy.share(), not by calling the class.")

    @classmethod
    def __class_getitem__(cls, item):
        return GenericAlias(cls, item)

    def __reduce_ex__(self, protocol):
        return for_other_picklers(self, protocol) or self.__reduce__()

    def __copy__(self):
        return self

    def __deepcopy__(self, memo):
        return self

    def _origin(self):
        """The `Provenance` of its store, or None, and its position there."""
        return None, 0

    def _refuse(self, action):
        path, remedy = ways_to_edit(*self._origin())
        raise ReadOnlyError(
            f"Cannot {action}: this {type(self).__name__}, of {path}, is read-only, because every process reads the "
            f"same memory. To change it, {remedy}. onecopy.unshare(it) and it.copy() give an editable one."
        )


cdef class Collection(SharedObject):
    """A shared object that stands for a list, tuple, dict or set of records. A subclass also gives `_type`."""

    def _type(self):
        """The built-in type that it stands for."""
        raise NotImplementedError

    def _snapshot(self):
        """A collection of the present records that never changes."""
        return self

    def _column(self, indices):
        """The `Column` of the records at these `Indices`. None if they have to be read one by one."""
        return None


def set_edits(obj, edits):
    """The state setter in the reduction of a shared object."""
    if isinstance(obj, SharedObject):  # and not Lost
        obj._set_edits(edits)


def deep_copy(obj, handle, edits, dict memo):
    """An independent copy of an exact collection or node, on the same shared memory."""
    arguments = deepcopy(handle.arguments, memo)
    if id(obj) not in memo:  # a record that leads back to it may have copied it by now
        memo[id(obj)] = handle.reopen(*arguments)
        if edits is not None:
            set_edits(memo[id(obj)], deepcopy(edits, memo))
    return memo[id(obj)]


class QuietBase:
    """The first base of a generated subclass. It keeps the user's `__init_subclass__` from running."""

    __slots__ = ()

    def __init_subclass__(cls):
        """Does not call the next base's hook."""


class NodeBase(QuietBase):
    """The first base of every lazy node's type."""

    __slots__ = ()


class StandIn:
    """The base of the types that stand for deques, and for users' subclasses of list, dict and set."""

    __slots__ = ("_onecopy_items",)


def blank(cls):
    """An instance with no attributes, made without running any of the class's code."""
    if issubclass(cls, SimpleNamespace):
        return SimpleNamespace.__new__(cls)
    if not has_plain_layout(cls):
        raise TypeError(f"Instances of {cls!r} have state in C.")
    return allocate(cls)


def brief(value):
    """A repr that is short whatever the value."""
    from reprlib import Repr

    from onecopy._util.messages import printable

    shortener = Repr()
    shortener.maxlevel, shortener.maxdict, shortener.maxlist = 2, 2, 3
    if (depth := brief_depth.get()) > 1:  # records may lead back to their collection
        return "..."
    brief_depth.set(depth + 1)
    try:
        text = printable(" ".join(shortener.repr(value).split()))
    finally:
        brief_depth.set(depth)
    return text if len(text) <= 40 else text[:37] + "..."
