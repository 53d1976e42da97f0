"""register(), and when the adapters for libraries load."""

import numpy as np
import pytest

from helpers.compare import assert_same
from helpers.memory import MIB
from helpers.processes import run_script, sent
from helpers.record_classes import Holder
from helpers.sample_data import records
from onecopy import OneCopyError, SharedList, register, share, unshare


class Hidden:
    """Holds its data where no walk can reach it, as a class written in C does."""

    def __init__(self, vectors, names, metric):
        self.contents = lambda: (vectors, names, metric)


class Broken:
    pass


def test_a_registered_class_is_shared_sent_and_unshared():
    register(Hidden, lambda hidden: (Hidden, hidden.contents()))
    contents = np.arange(MIB), records(2000), "cosine"
    holder = share(Holder(index=(Hidden(*contents),)))
    length, arrived = sent(holder)
    assert length < 1024
    assert type(arrived.index[0].contents()[1]) is SharedList
    assert_same(unshare(holder).index[0].contents(), contents)


def test_a_wrong_registration_is_named():
    with pytest.raises(OneCopyError, match="a class and a function"):
        register(Broken(), len)
    register(Broken, lambda _: [1])
    with pytest.raises(OneCopyError, match=r"Broken returned a list.*\(rebuild, parts\)"):
        share(Holder(part=Broken()))


def test_a_librarys_adapter_loads_only_when_it_is_used(tmp_path):
    script = """
        import sys, onecopy, scipy.sparse
        onecopy.share(scipy.sparse.eye(9))
        loaded = [name.rpartition(".")[2] for name in sorted(sys.modules) if "_share.adapters." in name]
        print(loaded, "pandas" in sys.modules)
    """
    assert run_script(tmp_path, script) == "['base', 'by_pickle', 'registry', 'scipy'] False\n"
