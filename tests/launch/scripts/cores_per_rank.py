"""Prints the number of cores that onecopy gives this rank."""

from onecopy._launch.jobs import cores_per_rank

print(cores_per_rank())
