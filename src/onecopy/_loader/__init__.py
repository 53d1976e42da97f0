"""The DataLoader, whose workers send each batch in one piece, and not through /dev/shm."""

from onecopy._hooks import activate

activate()  # a trainer receives slabs, and needs its fork hooks, even if it never holds a segment
