"""A record of a ring or a cache is stored by value, whatever memory its parts lie in."""

from typing import Any

import numpy as np

from onecopy._changing.shelf import Changing
from onecopy._codec.kinds import Live
from onecopy._errors import LostError
from onecopy._segment.handles import Lost
from onecopy._sharing.dense import as_dense, is_tensor_type
from onecopy._sharing.rules import SharingRules


class RecordRules(SharingRules):
    def adapt(self, obj: Any) -> Any:
        cls = type(obj)
        if cls is np.memmap:
            return np.asarray, (np.asarray(obj),)
        if cls is not np.ndarray and (dense := as_dense(obj)) is not None:
            return dense.reduction()
        if cls is Lost:
            raise LostError(obj.reason)
        is_on_a_device = is_tensor_type(cls) and not obj.is_cpu
        is_live = issubclass(cls, Changing) or cls.__module__.startswith("multiprocessing")
        return Live(obj) if is_on_a_device or is_live else None

    @staticmethod
    def objection_to(obj: Any) -> str:
        if is_tensor_type(type(obj)):
            return f"it is on {obj.device}. Store it on the CPU and move whole batches to the device instead"
        return "a record holds values, and this is live. Replace it with plain data"
