"""A set of integers, held as ranges."""

from bisect import bisect_left, bisect_right

Range = tuple[int, int]


class RangeSet:
    """A set of integers, held as sorted half-open ranges."""

    def __init__(self) -> None:
        self._edges: list[int] = []  # start, end, start, end...: an odd index falls inside a range

    def __len__(self) -> int:
        """The number of separate ranges."""
        return len(self._edges) // 2

    def add(self, start: int, end: int) -> None:
        left, right = bisect_left(self._edges, start), bisect_right(self._edges, end)
        # An end that falls inside a range, or touches one, merges with it and needs no edge.
        edges = []
        if left % 2 == 0:
            edges.append(start)
        if right % 2 == 0:
            edges.append(end)
        self._edges[left:right] = edges

    def missing(self, start: int, end: int) -> list[Range]:
        """The parts of a range that are not in the set."""
        return self._parts(start, end, inside=False)

    def present(self, start: int, end: int) -> list[Range]:
        """The parts of a range that are in the set."""
        return self._parts(start, end, inside=True)

    def _parts(self, start: int, end: int, inside: bool) -> list[Range]:
        left, right = bisect_right(self._edges, start), bisect_left(self._edges, end)
        cuts = [start, *self._edges[left:right], end]
        starts_inside = left % 2 == 1
        first = 0 if starts_inside == inside else 1
        return [(cuts[i], cuts[i + 1]) for i in range(first, len(cuts) - 1, 2)]
