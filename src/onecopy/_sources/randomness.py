"""Leaves a waiter's global random generators as if it had run the build itself.

A waiter that was in step with the builder stays in step. One that was seeded differently on purpose keeps
its own stream, unless the build seeds that generator.
"""

import random
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from onecopy._sources.spying import spying

_SEEDERS = {"random": "random.seed", "numpy": "numpy.random.seed", "torch": "torch.manual_seed"}


class Change(NamedTuple):
    before: object
    after: object
    was_seeded: bool


def is_generator(obj: object) -> bool:
    torch_generator = getattr(sys.modules.get("torch"), "Generator", None)
    return type(obj) in (random.Random, np.random.Generator, np.random.RandomState, torch_generator)


def state_of(generator: Any) -> Any:
    if type(generator) is np.random.Generator:
        return generator.bit_generator.state
    return generator.getstate() if type(generator) is random.Random else generator.get_state()


def restore(generator: Any, state: Any) -> None:
    if type(generator) is np.random.Generator:
        generator.bit_generator.state = state
    elif type(generator) is random.Random:
        generator.setstate(state)
    else:
        generator.set_state(state)


def _states() -> dict[str, Any]:
    states = {"random": random.getstate(), "numpy": _plain(np.random.get_state(legacy=False))}
    if "torch.random" in sys.modules:
        states["torch"] = sys.modules["torch"].get_rng_state().numpy().tobytes()
    return states


def _plain(state: Any) -> Any:
    if isinstance(state, dict):
        return {name: _plain(part) for name, part in state.items()}
    return state.tolist() if isinstance(state, np.ndarray) else state


def _set_state(generator: str, state: Any) -> None:
    if generator == "random":
        random.setstate(state)
    elif generator == "numpy":
        np.random.set_state(state)
    else:
        torch = sys.modules["torch"]
        torch.set_rng_state(torch.frombuffer(bytearray(state), dtype=torch.uint8))


@contextmanager
def recording(mentions: Callable[[object], bool]) -> Iterator[dict[str, Change]]:
    """The dict is filled at the end, for the generators that were used."""
    changes: dict[str, Change] = {}
    seeded: set[str] = set()
    before = _states()
    with ExitStack() as stack:
        for generator, seeder in _SEEDERS.items():
            module, _, name = seeder.rpartition(".")
            # No spy sees the calls after `from torch import manual_seed`.
            if module in sys.modules and mentions(getattr(sys.modules[module], name, None)):
                seeded.add(generator)
            stack.enter_context(spying(sys.modules.get(module), name, partial(seeded.add, generator)))
        yield changes
    for generator, after in _states().items():
        if generator in seeded or after != before.get(generator, after):
            changes[generator] = Change(before.get(generator), after, generator in seeded)


@contextmanager
def preserved() -> Iterator[None]:
    states = _states()
    try:
        yield
    finally:
        for generator, state in states.items():
            _set_state(generator, state)


def depends_on_other_states(changes: dict[str, Change]) -> bool:
    """Whether a build here and now would draw other numbers."""
    drawn = {name: change.before for name, change in changes.items() if not change.was_seeded}
    return bool(drawn) and any(drawn.get(name, state) != state for name, state in _states().items())


def replay(changes: dict[str, Change]) -> None:
    for generator, state in (_states() if changes else {}).items():
        change = changes.get(generator)
        if change is not None and (change.was_seeded or change.before == state):
            _set_state(generator, change.after)
