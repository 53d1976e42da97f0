"""Other ways to keep one copy of a list of records. This file does not import onecopy."""

import pickle
from array import array
from itertools import accumulate

import numpy as np
import torch


class PickledInTensor:
    """Each record pickled into one shared tensor, with a tensor of offsets: detectron2's technique."""

    def __init__(self, records):
        # One growing buffer: a list of pickles would leave garbage in the heap, and count against this peer.
        data, ends = bytearray(), np.empty(len(records), np.int64)
        for index, record in enumerate(records):
            data += pickle.dumps(record, -1)
            ends[index] = len(data)
        self.ends = torch.from_numpy(ends).share_memory_()
        self.data = torch.frombuffer(data, dtype=torch.uint8).share_memory_()

    def __getitem__(self, index):
        start = self.ends[index - 1].item() if index else 0
        return pickle.loads(memoryview(self.data[start : self.ends[index].item()].numpy()))


class MessagePack:
    """Each record as MessagePack in one buffer, with an offset table, decoded by msgspec."""

    def __init__(self, records):
        import msgspec

        blobs = list(map(msgspec.msgpack.Encoder().encode, records))
        self.offsets = array("q", accumulate(map(len, blobs), initial=0))
        self.data = memoryview(b"".join(blobs))
        self.decode = msgspec.msgpack.Decoder().decode

    def __getitem__(self, index):
        offsets = self.offsets
        return self.decode(self.data[offsets[index] : offsets[index + 1]])
