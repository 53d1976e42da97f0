"""Prints the number of cores that onecopy gives this rank."""

from onecopy import _launch

print(_launch.cores_per_rank())
