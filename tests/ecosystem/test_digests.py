"""The comparison of batches sees each kind of difference."""

from helpers.processes import run_script


def test_batches_that_differ_have_different_digests(tmp_path):
    """In a process of its own: with torch mapped here, the measured jobs' share of its pages would shrink."""
    source = """
        from collections import OrderedDict
        from types import SimpleNamespace

        import numpy as np
        import torch

        from ecosystem.digests import digest

        def batches():
            ones = torch.ones(2, 3)
            return [
                *(ones, ones * 2, ones.double(), ones.reshape(3, 2), ones.numpy(), np.array(["a"], object)),
                *([1, 2], [2, 1], (1, 2), [1.0, 2], [True, 2], [[1], 2], [[1, 2]]),
                *({"a": 1, "b": 2}, {"b": 2, "a": 1}, OrderedDict(a=1, b=2)),
                *(SimpleNamespace(x=ones), SimpleNamespace(x=ones * 2)),
            ]

        digests = list(map(digest, batches()))
        assert digests == list(map(digest, batches()))
        assert len(set(digests)) == len(digests)
    """
    run_script(tmp_path, source)
