"""Lists a dataset's large parts, with what share() does or did with each."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from onecopy._doctor.audit.contents import SharedPlace
from onecopy._doctor.audit.parts import Part
from onecopy._thresholds import NOTABLE
from onecopy._util.public_names import public_in

_NOT_DATA = "it is a cache that has yet to be filled, or values that are each too small to move"


@public_in("onecopy.types")
class Placement(NamedTuple):
    """One large part of a dataset. `plain` and `exact` are "moves", "stays", or "shared" if it is already."""

    path: str
    bytes: int  # of one copy
    plain: str  # what share(dataset) does with it
    exact: str  # what share(dataset, exact=True) does
    reason: str


def _reason(part: Part) -> str:
    sums = part.contents.sums
    if not part.exact.moves:
        reason = part.exact.obstacle or _NOT_DATA
    elif not part.plain.moves:
        reason = part.plain.obstacle or "it is small values that only exact=True stores together"
    elif sums.arrays + sums.tensors > sums.size:
        reason = "it is arrays, which every process can map"
    else:
        reason = "it is Python objects, which are stored as bytes and decoded on each read"
    return f"{reason[0].upper()}{reason[1:]}."


def _sizes_of(places: set[SharedPlace]) -> dict[SharedPlace, int]:
    """A collection does not know its size. It is taken to reach up to the next part in its segment."""
    starts = defaultdict(list)
    for place in sorted(places):
        starts[place.segment].append(place.start)
    sizes = {}
    for place in places:
        after = bisect_right(starts[place.segment], place.start)
        following = starts[place.segment][after : after + 1]
        sizes[place] = min([place.end, *following]) - place.start
    return sizes


def _placements_of(part: Part, sizes: dict[SharedPlace, int]) -> Iterator[Placement]:
    contents = part.contents
    plain, exact = ("moves" if fate.moves else "stays" for fate in (part.plain, part.exact))
    yield Placement(part.path, contents.sums.private_bytes, plain, exact, _reason(part))
    size = sum({place[:2]: sizes[place] for place in sorted(contents.shared)}.values())
    yield Placement(part.path, size, "shared", "shared", "It lies in shared memory already.")
    yield Placement(part.path, int(contents.on_files), "shared", "shared", "It is mapped from a file.")


def placements(parts: list[Part]) -> tuple[Placement, ...]:
    """Largest first."""
    sizes = _sizes_of({place for part in parts for place in part.contents.shared})
    found = (each for part in parts for each in _placements_of(part, sizes) if each.bytes >= NOTABLE)
    return tuple(sorted(found, key=lambda each: -each.bytes))
