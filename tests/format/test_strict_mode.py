"""With ONECOPY_STRICT, an edit that would not stick raises."""

import copy
import pickle
from collections import OrderedDict, defaultdict

import numpy as np
import pytest

from helpers import node_classes as n
from helpers.compare import assert_same
from helpers.optional import optional
from helpers.record_classes import Point, Sample
from helpers.sample_data import records
from onecopy import OneCopyError, share, unshare

torch = optional("torch")


class TestStrict:
    @pytest.fixture(autouse=True)
    def strict(self, monkeypatch):
        monkeypatch.setenv("ONECOPY_STRICT", "1")

    @staticmethod
    def record():
        parts = [Point([1], {2}), OrderedDict(a=1), defaultdict(list, a=[1])]
        return {"cls": np.zeros(3), "box": [1.0], "by": Sample("a"), "parts": parts}

    @pytest.mark.parametrize(
        "edit",
        [
            *("r['cls'] = 1", "del r['box']", "r.pop('box')", "r['box'].append(1)", "r['box'][0] += 1"),
            *(
                "r['by'].name = 'b'",
                "r['by'].parts.append(1)",
                "r['parts'][0].y.add(1)",
                "r['parts'][2]['a'].clear()",
            ),
        ],
    )
    def test_edits_raise(self, edit):
        with pytest.raises(OneCopyError, match="would not stick"):
            exec(edit, {"r": share([self.record()])[0]})

    def test_arrays_and_a_nodes_lists_too(self):
        with pytest.raises(ValueError, match="read-only"):
            share([self.record()])[0]["cls"][:] = 1
        with pytest.raises(OneCopyError, match="would not stick"):
            share(n.tree(n.Plain, 3)).children.pop()

    def test_copies_are_ordinary(self):
        shared = share([self.record()])
        for ordinary in (copy.deepcopy(shared[0]), pickle.loads(pickle.dumps(shared[0])), unshare(shared)[0]):
            assert_same(ordinary, self.record())
        for shallow in (shared[0].copy(), copy.copy(shared[0])):
            shallow["new"] = 1
        assert share(records(3)) == records(3)
        assert share(n.tree(n.Stateful, 3)).restored

    def test_collation_works(self):
        batch = torch.utils.data.default_collate(list(share(records(3))))
        assert batch["id"].tolist() == [0, 1, 2]
        assert len(batch["box"]) == 3
