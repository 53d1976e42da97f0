"""Mutates saved files and reads all that they hold. `make fuzz` runs it on a build with sanitizers.

Each input is given its right size and checksums, or few would get past the header. It is read from the heap,
because AddressSanitizer does not guard mappings, and some are also loaded as a file.
"""

import os
import random
import sys
import tempfile
import warnings
from contextlib import suppress
from itertools import islice, product
from pathlib import Path

import numpy as np

from helpers.saved_files import Link, number_at, resealed, trusted_values, untrusted_values, with_values
from onecopy import OneCopyError, SharedDict, SharedList, SharedSet, load, save, unshare
from onecopy._format.lazy.object_array import SharedObjectArray
from onecopy._format.lazy.store import Store
from onecopy._format.pytypes.shared_object import NodeBase
from onecopy._os.syscalls import memfd_create

STEPS = 300
known_pickles = set()


def read_lazily(root):
    pending = [root]
    for _ in range(STEPS):
        value = pending.pop(0) if pending else None
        if type(value) in (SharedList, list, tuple):
            pending += [*value[:4], *value[:-3:-1]]
        elif type(value) in (SharedDict, dict):
            pending += [value.get(key) for key in (*islice(value, 12), "absent", 7, (1, "a"), Link)]
            pending += islice(reversed(value.values()), 2)
        elif type(value) is SharedSet:
            pending += [*islice(value, 4), 3 in value, (1, 2) in value, "a" in value, len(value | {1})]
        elif type(value) is SharedObjectArray:
            pending += islice(value.flat, 4)
        elif type(value) is np.ndarray and value.size:
            pending += [value[(end,) * value.ndim + (...,)].tobytes()[:1] for end in (0, -1)]
        elif isinstance(value, NodeBase):
            pending += vars(value).values()


def read_from_the_heap(content, untrusted):
    buffer = np.frombuffer(content, np.uint8).copy()
    for read, exact in product((read_lazily, unshare), (False, True)):
        try:
            store = Store(buffer, untrusted=untrusted)
            if untrusted or known_pickles.issuperset(store.pickles().values()):
                read((store.exact_form() if exact else store).root())
        except Exception as error:  # only for a file are these turned into onecopy's own
            is_numpys = "invalid maximum character" in str(error)  # its answer to a bad code point
            if isinstance(error, (MemoryError, SystemError)) and not is_numpys:
                raise


def check(data):
    if len(data) < 72:
        return
    content = resealed(data)
    read_from_the_heap(content, untrusted=True)
    # A trusted file may ask for bytearray(2**40), so those that name such makers are left out.
    if number_at(content, 36) and b"builtins." not in content and b"collections." not in content:
        read_from_the_heap(content, untrusted=False)
    if content[48] % 4 == 0:
        fd = memfd_create("input")
        try:
            os.write(fd, content)
            for read in read_lazily, unshare:
                with suppress(OneCopyError):
                    read(load(f"/proc/self/fd/{fd}", format="onecopy"))
        finally:
            os.close(fd)


def mutate(data, most, seed):
    """Half of the time only the values change, and the constants stay within reach."""
    import atheris

    if random.Random(seed).random() < 0.5:
        with suppress(IndexError, OverflowError, ValueError):
            return with_values(data, lambda values: atheris.Mutate(values, len(values) + 32))[:most]
    return atheris.Mutate(data, most)


def main(corpus, *options):
    import atheris

    warnings.simplefilter("ignore")
    Path(corpus).mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as folder:
        for number, value in enumerate([*untrusted_values(), *trusted_values()]):
            save(value, f"{folder}/seed")
            Path(corpus, f"seed-{number}").write_bytes(content := Path(folder, "seed").read_bytes())
            known_pickles.update(Store(content).pickles().values())
    atheris.Setup([sys.argv[0], corpus, *options], check, custom_mutator=mutate)
    atheris.Fuzz()


if __name__ == "__main__":
    main(*sys.argv[1:])
