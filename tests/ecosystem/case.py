"""What a row of the table consists of."""

import hashlib
import inspect
from collections.abc import Callable
from dataclasses import dataclass

from helpers.paths import ROOT

BUILD = ROOT / "build" / "ecosystem"


@dataclass(frozen=True)
class Case:
    title: str
    write: Callable  # (folder, rng): generates the files
    load: Callable  # (folder, **the loader's worker options): returns what a job loops over in each epoch
    is_wrapper: bool  # the library has only a container, and the class is the one that its users write
    spawn_error: str  # what the plain job dies of under spawn, if it does

    @property
    def folder(self):
        """Named after the code that fills it, so that an edit there makes new files."""
        version = hashlib.sha256(inspect.getsource(self.write).encode()).hexdigest()[:8]
        return BUILD / "data" / f"{self.write.__name__.removeprefix('write_')}-{version}"


CASES = {}


def case(title, write, *, is_wrapper=False, spawn_error=""):
    def register(load):
        CASES[load.__name__] = Case(title, write, load, is_wrapper, spawn_error)
        return load

    return register


def part_of(dataset, count):
    """A sampler for epochs that are shorter than the data."""
    from torch.utils.data import RandomSampler

    return RandomSampler(dataset, num_samples=count)


class Epochs:
    """Stands in for a loader where a job does more in an epoch than loop over one."""

    def __init__(self, start):
        self._start = start

    def __iter__(self):
        return iter(self._start())
