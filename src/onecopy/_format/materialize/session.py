"""The state of one call of unshare()."""

from typing import Any

import numpy as np

from onecopy._format.lazy.node import handle_of
from onecopy._format.materialize.mirror import Mirror
from onecopy._format.materialize.nodes import PlainNodes
from onecopy._format.pytypes.shared_object import NodeBase, SharedObject


class Session:
    """What one call of unshare() has made so far, so that what was one object stays one."""

    def __init__(self, holder_copies: dict[int, Any]) -> None:
        """`holder_copies` has each holder's copy, by the id of each original."""
        self._made = dict(holder_copies)
        self._mirrors: dict[Any, Mirror] = {}
        self._marks: dict[object, dict[int, Any]] = {}
        self.nodes = PlainNodes(self)

    def plain(self, obj: Any) -> Any:
        """The private form of a collection, a node or an object held by reference. `finish` completes it."""
        if issubclass(type(obj), NodeBase):
            return self.nodes.instance(*handle_of(obj).arguments)
        if id(obj) not in self._made and issubclass(type(obj), SharedObject):
            self._made[id(obj)] = obj._plain(self)
        return self._made.get(id(obj), obj)

    def marks_of(self, segment_key: object) -> dict[int, Any]:
        """The objects that have been made from one segment's marked values, by position."""
        return self._marks.setdefault(segment_key, {})

    def copy_of(self, source: Any, view: np.ndarray) -> np.ndarray:
        """A private copy of a view of `source`, which overlaps other such copies as the views did."""
        if source not in self._mirrors:
            self._mirrors[source] = Mirror(memoryview(source.buffer))
        return self._mirrors[source].copy_of_view(view)

    def finish(self) -> None:
        self.nodes.fill_all()
