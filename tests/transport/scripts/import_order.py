"""Imports modules in the order given, and sends a shared tensor and an ordinary one."""

import importlib
import sys

import numpy as np

from helpers.processes import sent

modules = {name: importlib.import_module(name) for name in sys.argv[1].split(", ")}
onecopy, torch = modules["onecopy"], modules["torch"]
tensor = torch.from_numpy(onecopy.share(np.arange(100_000)))[5:]
length, arrived = sent(tensor)
ordinary = torch.ones(3)
sent(ordinary)
print(length < 1024, tensor.is_shared(), int(arrived[0]), ordinary.is_shared())
