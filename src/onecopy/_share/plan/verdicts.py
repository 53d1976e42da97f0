"""The planner's result, which share() carries out and audit() reports."""

from collections import Counter
from typing import Any, NamedTuple

from onecopy._share.plan.code_reader import Reads
from onecopy._share.plan.members import Visit
from onecopy._share.plan.reference_graph import ReferenceGraph


class Plan(NamedTuple):
    """What share() would do to an object. Making one changes nothing."""

    moves: list[Visit]  # the values that go to shared memory, in the order in which they are written
    left: list[Visit]  # the values that cannot move, whatever their size
    scattered: list[tuple[int, Visit]]  # sizes of the root's members that are many small, private objects
    holders: list[Visit]  # the instances that stay, and have their attributes swapped
    visits: dict[int, Visit]  # every value that was judged, by id, in the order of the walk
    kept: dict[int, Any]  # by id: what keep= names, and caches
    given: set[int]  # the ids of containers passed to share() itself, which are copied and not edited
    node_classes: set[type]
    graph: ReferenceGraph
    exact: bool
    reads: Reads  # the variables that the dataset's own code reads
    out_of_reach: list[Visit]  # what lies under those, and would move but that the mode is plain
    of_datasets: set[int]  # the ids of the containers that move with datasets as their records

    def own_references(self) -> Counter[int]:
        """How many references the plan itself has to each object, by id."""
        return Counter([*self.visits, *self.kept, *self.graph.own_references()])
