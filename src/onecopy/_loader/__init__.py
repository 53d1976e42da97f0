"""Carries batches from DataLoader workers in one piece."""

from onecopy._hooks import activate

activate()  # a trainer receives slabs, and needs its fork hooks, even if it never holds a segment
