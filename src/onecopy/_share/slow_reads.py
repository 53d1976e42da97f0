"""The warning of a plain share() about records whose fresh copies take long to make."""

from onecopy._format.pytypes.provenance import Provenance
from onecopy._thresholds import FEW

# By the writer's name for a cause: what it is, and how many make it worth saying.
_CAUSES = {
    "common": ("has a large object in common with other records, and each read decodes all of that", FEW),
    "long item": ("is a long list or dict among shorter ones, and each read of it decodes all its items", 1),
    "large set": ("is a large set, and each read decodes all of it", 1),
    "set": ("is one of many long sets, and each read decodes all of it", FEW),
}


def warn_of_slow_reads(noted: dict[str, tuple[str, int]], provenance: Provenance) -> None:
    """`noted` has the first path and the count for each cause."""
    for cause, (text, least) in _CAUSES.items():
        path, count = noted.get(cause, ("", 0))
        if count >= least:
            provenance.warn(f"{path} {text}.", "To read only what is asked for")
            return
