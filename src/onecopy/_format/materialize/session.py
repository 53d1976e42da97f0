"""The state of one call of unshare()."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np

from onecopy._format.lazy.node import handle_of
from onecopy._format.lazy.stand_in import parts_of
from onecopy._format.materialize.mirror import Mirror
from onecopy._format.materialize.nodes import PlainNodes
from onecopy._format.pytypes import mutability
from onecopy._format.pytypes.attributes import with_attributes
from onecopy._format.pytypes.shared_object import NodeBase, SharedObject, StandIn
from onecopy._format.pytypes.subclasses import blank_container, fill_container
from onecopy._format.read.private_memory import private_memory_at
from onecopy._format.wire.ndarray import array_at, extent, is_plain, lowest_address, private_copy
from onecopy._format.wire.parts import traits_of


class Session:
    """What one call of unshare() has made so far, so that what was one object stays one."""

    def __init__(self, as_dense: Callable[[Any], Any]) -> None:
        """`as_dense` splits an array or a tensor into a `DenseArray`, if it can."""
        self._as_dense = as_dense
        self._made: dict[int, Any] = {}
        self._memory: tuple[int, int, Any] = (
            0,
            0,
            None,
        )  # the PrivateMemory that was met last, after its addresses
        self._originals: list[object] = []  # kept alive, so that no id in `_made` is used again
        self._mirrors: dict[Any, Mirror] = {}
        self._marks: dict[object, dict[int, Any]] = {}
        self.nodes = PlainNodes(self)

    def know(self, made: dict[int, Any]) -> None:
        """Say, by id, what stands in the result for the objects that the holders lead to."""
        self._made |= made

    def remember(self, original: object, made: Any) -> Any:
        self._originals.append(original)
        self._made[id(original)] = made
        return made

    def plain(self, obj: Any) -> Any:
        """The private form of a collection, a node or an object held by reference. `finish` completes it."""
        if issubclass(type(obj), NodeBase):
            return self.nodes.instance(*handle_of(obj).arguments)
        if id(obj) not in self._made and issubclass(type(obj), StandIn):
            items, maxlen, attributes = parts_of(obj)
            real = self.remember(obj, blank_container(obj.__class__))
            fill_container(real, self.plain(items), maxlen)
            with_attributes(real, self._copy_attributes(attributes))
        if id(obj) not in self._made and issubclass(type(obj), SharedObject):
            self.remember(obj, obj._plain(self))
        return self._made.get(id(obj), obj)

    def copy(self, obj: Any) -> Any:
        """An independent, plain copy of what a program has read from an exact store, or has put into one."""
        if id(obj) in self._made or issubclass(type(obj), (SharedObject, NodeBase, StandIn)):
            return self.plain(obj)
        traits = traits_of(obj)
        if traits.mutability == mutability.IMMUTABLE or traits.storage == mutability.LIVE:
            return obj
        if traits.mutability in (mutability.ARRAY, mutability.TENSOR) and (dense := self._as_dense(obj)):
            if isinstance(obj, np.memmap):
                return obj
            dense = dense._replace(
                state=dense.state and {key: self.copy(each) for key, each in dense.state.items()}
            )
            return self.remember(obj, dense.rebuild_over(self.copy_of_array(dense.array)))
        if type(obj) is np.ndarray and obj.dtype.kind == "O":
            cells = self.remember(obj, obj.copy("K"))
            for index in np.ndindex(obj.shape):
                cells[index] = self.copy(obj[index])
            return cells
        if traits.mutability != mutability.VISIBLE or traits.state_of or traits.storage == mutability.VOUCHED:
            return self.remember(obj, copy.deepcopy(obj))
        make, arguments, (base, items, attributes, layout), *_ = mutability.raw_reduction(obj, traits.base)
        arguments = [list(map(self.copy, each)) if type(each) is list else each for each in arguments]
        if id(obj) not in self._made:  # a tuple's items may have led back to it
            made = self.remember(obj, make(*arguments))
            attributes = attributes and self._copy_attributes(attributes)
            mutability.fill_raw(made, (base, list(map(self.copy, items)), attributes, layout))
        return self._made[id(obj)]

    def _copy_attributes(self, attributes: dict[str, Any]) -> dict[str, Any]:
        return {name: self.copy(value) for name, value in attributes.items()}

    def marks_of(self, key: object) -> dict[int, Any]:
        """What has been made from the marked values of one segment or exact store, by position."""
        return self._marks.setdefault(key, {})

    def copy_of_array(self, array: np.ndarray) -> np.ndarray:
        """A private copy of an exact store's array. Those that overlapped still do."""
        address = lowest_address(array)
        if not self._memory[0] <= address < self._memory[1] and (found := private_memory_at(address)):
            self._memory = (
                lowest_address(found.buffer),
                lowest_address(found.buffer) + found.buffer.size,
                found,
            )
        if array.size and self._memory[0] <= address < self._memory[1]:
            return self.copy_of(self._memory[2], array)
        base = array.base
        if type(base) is not np.ndarray or not is_plain(base) or not base.flags.forc:
            return private_copy(array)
        whole = self.copy(base)
        first = lowest_address(whole) + extent(array).first - lowest_address(base)
        return array_at(first, array.shape, array.strides, array.dtype, whole, array.flags.writeable)

    def copy_of(self, source: Any, view: np.ndarray) -> np.ndarray:
        """A private copy of a view of `source`, which overlaps other such copies as the views did."""
        if source not in self._mirrors:
            self._mirrors[source] = Mirror(memoryview(source.buffer))
        return self._mirrors[source].copy_of_view(view)

    def finish(self) -> None:
        self.nodes.fill_all()
