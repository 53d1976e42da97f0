"""The state of one call of unshare()."""

import copy
from typing import Any

import numpy as np

from onecopy._format.lazy.node import handle_of
from onecopy._format.materialize.mirror import Mirror
from onecopy._format.materialize.nodes import PlainNodes
from onecopy._format.pytypes import mutability
from onecopy._format.pytypes.shared_object import NodeBase, SharedObject
from onecopy._format.wire.ndarray import is_plain, private_copy
from onecopy._format.wire.parts import traits_of


class Session:
    """What one call of unshare() has made so far, so that what was one object stays one."""

    def __init__(self, known: dict[int, Any]) -> None:
        """`known` has, by id, what stands in the result for each object that the holders lead to."""
        self._made = dict(known)
        self._originals: list[object] = []  # kept alive, so that no id in `_made` is used again
        self._mirrors: dict[Any, Mirror] = {}
        self._marks: dict[object, dict[int, Any]] = {}
        self.nodes = PlainNodes(self)

    def remember(self, original: object, made: Any) -> Any:
        self._originals.append(original)
        self._made[id(original)] = made
        return made

    def plain(self, obj: Any) -> Any:
        """The private form of a collection, a node or an object held by reference. `finish` completes it."""
        if issubclass(type(obj), NodeBase):
            return self.nodes.instance(*handle_of(obj).arguments)
        if id(obj) not in self._made and issubclass(type(obj), SharedObject):
            self.remember(obj, obj._plain(self))
        return self._made.get(id(obj), obj)

    def copy(self, obj: Any) -> Any:
        """An independent, plain copy of what a program has read from an exact store, or has put into one."""
        if id(obj) in self._made or issubclass(type(obj), (SharedObject, NodeBase)):
            return self.plain(obj)
        traits = traits_of(obj)
        if traits.mutability == mutability.IMMUTABLE or traits.storage == mutability.LIVE:
            return obj
        if type(obj) is np.ndarray and is_plain(obj):
            return self.remember(obj, private_copy(obj))
        if type(obj) is np.ndarray and obj.dtype.kind == "O":
            cells = self.remember(obj, obj.copy("K"))
            for index in np.ndindex(obj.shape):
                cells[index] = self.copy(obj[index])
            return cells
        if traits.mutability != mutability.VISIBLE or traits.state_of or traits.storage == mutability.VOUCHED:
            is_live = isinstance(obj, np.memmap) or getattr(obj, "requires_grad", False) is True
            return self.remember(obj, obj if is_live else copy.deepcopy(obj))
        make, arguments, (base, items, attributes), *_ = mutability.raw_reduction(obj, traits.base)
        arguments = [list(map(self.copy, each)) if type(each) is list else each for each in arguments]
        if id(obj) not in self._made:  # a tuple's items may have led back to it
            made = self.remember(obj, make(*arguments))
            attributes = {name: self.copy(value) for name, value in attributes.items()}
            mutability.fill_raw(made, (base, list(map(self.copy, items)), attributes))
        return self._made[id(obj)]

    def marks_of(self, source: Any) -> dict[int, Any]:
        """The objects that have been made from one segment's marked values, or one exact store's, by position."""
        if source.nodes not in self._marks:
            self._marks[source.nodes] = {}
            for obj in source.referenced if source.ledger is not None else ():
                if not issubclass(type(obj), (SharedObject, NodeBase)):
                    self._made.setdefault(id(obj), obj)
        return self._marks[source.nodes]

    def copy_of(self, source: Any, view: np.ndarray) -> np.ndarray:
        """A private copy of a view of `source`, which overlaps other such copies as the views did."""
        if source not in self._mirrors:
            self._mirrors[source] = Mirror(memoryview(source.buffer))
        return self._mirrors[source].copy_of_view(view)

    def finish(self) -> None:
        self.nodes.fill_all()
