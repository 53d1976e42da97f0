"""Checks that share() warns once, at the line of its caller, where there are several ranks."""

import os
import warnings

import numpy as np

import onecopy

os.environ["LOCAL_WORLD_SIZE"] = "4"
with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    onecopy.once(np.ones, 10**6), onecopy.share([1, 2, 3])
    assert not caught
    onecopy.share(np.ones(10**6)), onecopy.share(np.ones(10**6))
(warning,) = caught
assert "onecopy.once(" in str(warning.message)
assert warning.filename == __file__
