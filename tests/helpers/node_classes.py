"""Classes that users' linked structures are made of."""

import abc
import threading
import weakref
from dataclasses import dataclass, field
from functools import cached_property

import attrs
import pydantic


class Behaviour:
    __slots__ = ()
    unit = "m"

    def total(self):
        return self.value + sum(child.total() for child in self.children)

    @property
    def is_leaf(self):
        return not self.children


class Plain(Behaviour):
    def __init__(self, value, children=()):
        self.value, self.children, self.parent = value, list(children), None

    @cached_property
    def size(self):
        return [1 + sum(child.size[0] for child in self.children)]

    def doubled(self):
        return type(self)(2 * self.value)


class Slots(Behaviour):
    __slots__ = ("children", "parent", "unset", "value")

    def __init__(self, value, children=()):
        self.value, self.children, self.parent = value, list(children), None


@dataclass
class Data(Behaviour):
    value: int
    children: list
    parent: object = field(default=None, compare=False, repr=False)


@dataclass(frozen=True, slots=True)
class Frozen(Behaviour):
    value: int
    children: tuple
    parent: object = field(default=None, compare=False, repr=False)


@attrs.define
class Attrs(Behaviour):
    value: int
    children: list
    parent: object = attrs.field(default=None, eq=False, repr=False)


class Model(pydantic.BaseModel):
    value: int
    children: list["Model"]
    _note: str = pydantic.PrivateAttr("private")

    def total(self):
        return self.value + sum(child.total() for child in self.children)


class Registered(Plain, abc.ABC):
    subclasses = 0

    def __init_subclass__(cls):
        Registered.subclasses += 1

    def __del__(self):
        assert type(self) is Registered


class Stateful(Plain):
    """Pickles without its lock and its parent, and puts both back."""

    def __init__(self, value, children=()):
        super().__init__(value, children)
        self.lock, self.restored = threading.Lock(), False

    def __getstate__(self):
        return [self.value, self.children]

    def __setstate__(self, state):
        self.__init__(*state)
        self.restored = True
        for child in self.children:
            child.parent = self


class WeakParent(Stateful):
    def __setstate__(self, state):
        Plain.__init__(self, *state)
        for child in self.children:
            child.parent = weakref.ref(self)


class ByType(Plain):
    def __eq__(self, other):
        return type(other) is ByType and self.value == other.value

    def __hash__(self):
        return hash((type(self), self.value))


class Reducing(Plain):
    def __init__(self, value, children=(), restored=False):
        super().__init__(value, children)
        self.restored, self.lock = restored, threading.Lock()
        for child in self.children:
            child.parent = self

    def __reduce__(self):
        return Reducing, (self.value, self.children, True)


class Forwarding(Plain):
    def __init__(self, value, children=()):
        super().__init__(value, children)
        self.extras = {"colour": f"c{value}"}

    def __getattr__(self, name):
        try:
            return self.extras[name]
        except KeyError:
            raise AttributeError(name) from None


class Link:
    def __init__(self, value, following=None):
        self.value, self.next = value, following


NIL = Link(None)


@dataclass(frozen=True)
class Vertex:
    name: str
    neighbours: set = field(default_factory=set, compare=False, repr=False)


def tree(cls, depth=5, branches=4, value=1):
    children = [tree(cls, depth - 1, branches, branches * value + i) for i in range(branches if depth else 0)]
    if cls is Model:
        return cls(value=value, children=children)
    node = cls(value, tuple(children) if cls is Frozen else children)
    for child in children:
        object.__setattr__(child, "parent", node)
    return node


def chain(length, cls=Link):
    head = None
    for value in reversed(range(length)):
        head = Link(value, head) if cls is Link else cls(value, [head] if head else [])
    return head


def walk(node):
    pending = [node]
    while pending:
        yield (node := pending.pop())
        pending += node.children
