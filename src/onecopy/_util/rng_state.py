"""Reads and sets the state of Python's, NumPy's and torch's random generators."""

import random
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any

import numpy as np

from onecopy._util.optional import derives_from

# By name, since to import `np.random` inside share() would leave its objects in the original's memory.
_GENERATOR_TYPES = (
    ("numpy.random", "Generator"),
    ("numpy.random", "RandomState"),
    ("numpy.random", "BitGenerator"),
    ("torch", "Generator"),
)


def is_generator_type(cls: type) -> bool:
    """Whether its instances are random generators that have a state."""
    if issubclass(cls, random.Random):
        return not issubclass(cls, random.SystemRandom)
    return any(derives_from(cls, module, name) for module, name in _GENERATOR_TYPES)


def global_states() -> dict[str, Any]:
    """The state of each global generator as plain values, by the name that `set_global_state` takes."""
    states = {"random": random.getstate(), "numpy": _without_arrays(np.random.get_state(legacy=False))}
    if "torch.random" in sys.modules:
        states["torch"] = sys.modules["torch"].get_rng_state().numpy().tobytes()
    return states


def _without_arrays(state: Any) -> Any:
    if isinstance(state, dict):
        return {name: _without_arrays(part) for name, part in state.items()}
    return state.tolist() if isinstance(state, np.ndarray) else state


def set_global_state(generator: str, state: Any) -> None:
    if generator == "random":
        random.setstate(state)
    elif generator == "numpy":
        np.random.set_state(state)
    else:
        torch = import_module("torch")
        torch.set_rng_state(torch.frombuffer(bytearray(state), dtype=torch.uint8))


@contextmanager
def preserved() -> Iterator[None]:
    """Restore the global generators' states when the block ends."""
    states = global_states()
    try:
        yield
    finally:
        for generator, state in states.items():
            set_global_state(generator, state)
