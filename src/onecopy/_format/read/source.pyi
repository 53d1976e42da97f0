from typing import Any

from onecopy._format.pytypes.provenance import Provenance
from onecopy._format.read.ledger import Ledger
from onecopy._format.read.private_memory import PrivateMemory
from onecopy._shm.segment import Segment

class Source:
    version: int
    buffer: Any
    segment: Segment | None
    referenced: list[object]
    untrusted: bool
    provenance: Provenance | None
    ledger: Ledger | None
    memory: PrivateMemory | None
    copies_views: bool
    times_copied: int
    def __init__(
        self,
        buffer: object,
        segment: Segment | None = None,
        referenced: list[object] | None = None,
        known_constants: list[object] | None = None,
        untrusted: bool = False,
    ) -> None: ...
