"""Short messages that any process of this user can find by their topic, for as long as their writer lives."""

from collections.abc import Iterator
from contextlib import closing, contextmanager

from onecopy._os import vectored_io
from onecopy._os.syscall_errors import growth_error
from onecopy._shm.backends import selection
from onecopy._shm.segment import Segment, draft


def _write(fd: int, text: bytes) -> None:
    try:
        vectored_io.write(fd, 0, [vectored_io.address_of(text), len(text)])
    except OSError as error:
        raise growth_error("shared memory", len(text), error.errno, fd) from None


@contextmanager
def posted(topic: str, text: bytes = b"") -> Iterator[None]:
    """Post a notice that lasts until the block ends."""
    with draft(topic) as started:
        _write(started.fd, text)
        started.backing.seal()  # only the file: the draft stays unsealed, so that `with` closes it
        yield


def post(topic: str, text: bytes) -> Segment:
    """Post a notice that lasts as long as the returned segment does."""
    with draft(topic) as started:
        _write(started.fd, text)
        return started.seal()


def read(topic: str) -> dict[str, bytes]:
    """The text of each notice of a topic, by the notice's name."""
    found = {}
    for backing in selection.for_new_files().find(topic):
        with closing(backing), open(backing.fd, "rb", closefd=False) as file:
            found[backing.name] = file.read()
    return found
