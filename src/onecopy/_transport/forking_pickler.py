"""Makes `multiprocessing` send shared data as handles. Plain `pickle` is untouched, and writes values.

One `reducer_override` on ForkingPickler recognises arrays and tensors by their address. Registering
reducers by type would miss subclasses, and torch would overwrite the one for tensors.
"""

import gc
import pickle
import weakref
from collections.abc import Callable
from multiprocessing.reduction import ForkingPickler
from types import FunctionType
from typing import TYPE_CHECKING, Any

from onecopy._format.pytypes.attributes import cached_by_class
from onecopy._format.pytypes.shared_object import NodeBase, SharedObject, StandIn
from onecopy._format.read.source import Source
from onecopy._hooks import Patch, Probe, callers, module_of, patch
from onecopy._share import spawn_warning
from onecopy._share.adapters.registry import adapter_for
from onecopy._share.arrays import memmaps
from onecopy._share.arrays.array_types import is_array_type
from onecopy._shm.memory_map import segment_mapping_count
from onecopy._shm.segment import Segment
from onecopy._transport.adapted_objects import reduce_parts, reduce_whole

if TYPE_CHECKING:
    from onecopy._transport.message import Message

# The module and name of each function that runs a chunk of tasks (Probe.POOL_CHUNKS).
_CHUNK_RUNNERS = {
    ("multiprocessing.pool", "mapstar"),
    ("multiprocessing.pool", "starmapstar"),
    ("concurrent.futures.process", "_process_chunk"),
}


def _message_of(pickler: Any) -> "Message":
    message: Message | None = vars(pickler).get("_onecopy")
    if message is None:
        from onecopy._transport import message as messages  # most workers never send shared data

        message = vars(pickler)["_onecopy"] = messages.Message()
    return message


@cached_by_class
def _may_be_shared(cls: type) -> bool:
    """Whether instances may travel as handles by themselves. All others cost one lookup."""
    return issubclass(cls, (SharedObject, NodeBase, StandIn, Source, Segment)) or is_array_type(cls)


def install() -> None:
    """Put the override on ForkingPickler, in front of any that another library has put there."""
    earlier = getattr(ForkingPickler, "reducer_override", None)

    def reducer_override(pickler: Any, obj: Any) -> Any:
        cls = type(obj)
        if _may_be_shared(cls):
            is_surely_unshared = (
                not segment_mapping_count() and not memmaps.any_known() and is_array_type(cls)
            )
            if not is_surely_unshared and (reduced := _message_of(pickler).reduce(obj)):
                return reduced
        elif cls is FunctionType and (obj.__module__, obj.__name__) in _CHUNK_RUNNERS:
            _message_of(pickler).holds_several_tasks = True  # a chunk names its runner before its tasks
        elif id(obj) in spawn_warning.readers:
            spawn_warning.warn_if_starting_a_process(obj, vars(pickler).setdefault("_onecopy_said", set()))
        if reduced := reduce_parts(obj):
            return reduced
        # An edited record goes with its collection, and has to arrive as whole as the stored ones.
        message = vars(pickler).get("_onecopy")
        if message is not None and message.holds_collections and (reduced := reduce_whole(obj)):
            return reduced
        return NotImplemented if earlier is None else earlier(pickler, obj)

    patch(Patch.FORKING_PICKLER, ForkingPickler, "reducer_override", reducer_override)
    _join_running_dumps()


def _join_running_dumps() -> None:
    """Make a message that is being pickled send handles too, as when a `__getstate__` made the first share.

    A pickler looks for its override only when a dump starts, but reads its dispatch table for each object.
    """
    for frame in callers(Probe.RUNNING_DUMP):
        if module_of(frame) == "multiprocessing.reduction":
            protocol = frame.f_locals.get("protocol") or pickle.DEFAULT_PROTOCOL
            for pickler in gc.get_objects():  # no variable of that frame has it
                if type(pickler) is ForkingPickler:
                    pickler.dispatch_table = _OverridingTable(pickler, protocol)
            return


class _OverridingTable(dict[type, Callable[[Any], Any]]):
    """A pickler's dispatch table that asks its `reducer_override` first."""

    def __init__(self, pickler: Any, protocol: int) -> None:
        super().__init__(pickler.dispatch_table)
        self._pickler = weakref.proxy(pickler)  # a cycle would keep all that it pickled alive
        self._protocol = protocol

    def __getitem__(self, cls: type) -> Callable[[Any], Any]:
        is_ours = _may_be_shared(cls) or adapter_for(cls).take_apart is not None
        return self._reduce if is_ours else super().__getitem__(cls)

    def _reduce(self, obj: Any) -> Any:
        if (reduced := self._pickler.reducer_override(obj)) is not NotImplemented:
            return reduced
        stock = self.get(type(obj))
        return stock(obj) if stock else obj.__reduce_ex__(self._protocol)
