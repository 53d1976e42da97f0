"""Shared data that processes change for each other: Ring, Cache, writable arrays and locks."""

from onecopy._hooks import activate

activate()  # now, so that a child has dropped its parent's locks before the program's own fork hooks run
