"""Classes that users' records are made of. They are here so that any process can import them."""

import enum
import weakref
from collections import namedtuple
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

Point = namedtuple("Point", "x y")


class Box(NamedTuple):
    corners: list
    label: str = "none"


class Split(enum.Enum):
    TRAIN = 1
    TEST = 2


class Level(enum.IntEnum):
    LOW = 1


class Word(str, enum.Enum):
    YES = "yes"


class Option(enum.Flag):
    A = 1
    B = 2


@dataclass
class Sample:
    name: object
    parts: object = field(default_factory=list)


@dataclass(frozen=True, slots=True)
class Key:
    name: str
    number: int


class Slotted:
    __slots__ = ("__dict__", "a", "unset")

    def __init__(self):
        self.a, self.b = 1, [2]

    def __eq__(self, other):
        return (self.a, self.b, hasattr(self, "unset")) == (other.a, other.b, hasattr(other, "unset"))


class Stateful:
    def __init__(self, value):
        self.value, self.handle = value, lambda: None

    def __getstate__(self):
        return [self.value]

    def __setstate__(self, state):
        assert type(state) is list
        self.__init__(*state)

    def __eq__(self, other):
        return self.value == other.value


class WeakChild:
    """Points back weakly, and pickles the link as a strong one, as PyG's storages do."""

    @classmethod
    def adopted(cls, parent):
        parent.parts.append(cls())
        parent.parts[0].parent = weakref.ref(parent)
        return parent

    def __getstate__(self):
        return [self.parent()]

    def __setstate__(self, state):
        self.parent = weakref.ref(state[0])


class Forwarder:
    def __init__(self, inner):
        self.inner = inner

    def __getattr__(self, name):
        return getattr(self.inner, name)

    def __eq__(self, other):
        return self.inner == other.inner


class Tags(list):
    pass


class Config(dict):
    pass


class Caseless(str):
    def __eq__(self, other):
        return self.lower() == other.lower()

    def __hash__(self):
        return hash(self.lower())


class Labelled(np.ndarray):
    pass


class Holder:
    def __init__(self, **attributes):
        vars(self).update(attributes)
