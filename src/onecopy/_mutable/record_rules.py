"""The storage rules for the records of a ring or a cache."""

from typing import Any

from onecopy._format.pytypes.kinds import ByReference
from onecopy._mutable.base import MutableShared
from onecopy._share.arrays.array_types import is_tensor_type
from onecopy._share.storage_rules import SharingRules, is_of_multiprocessing, reduction_by_value


class RecordRules(SharingRules):
    """Stores a record by value, whatever memory its parts lie in.

    A part that could only be held by reference is marked as such, and the writer raises with `objection_to`.
    """

    def adapt(self, obj: Any) -> Any:
        cls = type(obj)
        if reduction := reduction_by_value(obj):
            return reduction
        is_on_a_device = is_tensor_type(cls) and not obj.is_cpu
        needs_reference = issubclass(cls, MutableShared) or is_of_multiprocessing(cls)
        return ByReference(obj) if is_on_a_device or needs_reference else None

    @staticmethod
    def objection_to(obj: Any) -> str:
        if is_tensor_type(type(obj)):
            return f"it is on {obj.device}. Store it on the CPU and move whole batches to the device instead"
        return "a record holds values, and this is live. Replace it with plain data"
