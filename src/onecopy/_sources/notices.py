"""Short messages that any process of this user can find by their topic, for as long as their writer lives."""

from collections.abc import Iterator
from contextlib import closing, contextmanager

from onecopy._segment import backends, spans
from onecopy._segment.refusals import growth_refusal
from onecopy._segment.segment import Segment, draft


def _write(fd: int, text: bytes) -> None:
    try:
        spans.write(fd, 0, [spans.address_of(text), len(text)])
    except OSError as error:
        raise growth_refusal("shared memory", len(text), error.errno, fd) from None


@contextmanager
def posted(topic: str, text: bytes = b"") -> Iterator[None]:
    with draft(topic) as started:
        _write(started.fd, text)
        started.hold.seal()  # and not the draft, which therefore closes it
        yield


def post(topic: str, text: bytes) -> Segment:
    """A notice that lasts as long as the result does."""
    with draft(topic) as started:
        _write(started.fd, text)
        return started.seal()


def read(topic: str) -> dict[str, bytes]:
    """Each notice by its name."""
    found = {}
    for hold in backends.for_new_files().find(topic):
        with closing(hold), open(hold.fd, "rb", closefd=False) as file:
            found[hold.name] = file.read()
    return found
