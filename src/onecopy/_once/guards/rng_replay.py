"""Leaves a waiter's global random generators as if it had run the build itself.

A waiter that was in step with the builder stays in step. One that was seeded differently on purpose keeps
its own stream, unless the build seeds that generator.
"""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import NamedTuple

from onecopy._hooks import Patch
from onecopy._once.guards.call_watch import watching_calls
from onecopy._util.rng_state import global_states, set_global_state

_SEEDERS = {"random": "random.seed", "numpy": "numpy.random.seed", "torch": "torch.manual_seed"}


class Change(NamedTuple):
    """What a build did to one global generator: its states before and after, and whether it was seeded."""

    before: object
    after: object
    was_seeded: bool


@contextmanager
def recording(mentions: Callable[[object], bool]) -> Iterator[dict[str, Change]]:
    """Record what the block does to the global generators. The dict that it yields is filled on exit.

    `mentions(obj)` tells whether the build's code or arguments refer to `obj`.
    """
    changes: dict[str, Change] = {}
    seeded: set[str] = set()
    before = global_states()
    with ExitStack() as stack:
        for generator, seeder in _SEEDERS.items():
            module, _, name = seeder.rpartition(".")
            # A watcher misses the calls after `from torch import manual_seed`, so a mention counts as a call.
            if module in sys.modules and mentions(getattr(sys.modules[module], name, None)):
                seeded.add(generator)
            stack.enter_context(
                watching_calls(Patch.SEEDERS, sys.modules.get(module), name, partial(seeded.add, generator))
            )
        yield changes
    for generator, after in global_states().items():
        if generator in seeded or after != before.get(generator, after):
            changes[generator] = Change(before.get(generator), after, generator in seeded)


def depends_on_other_states(changes: dict[str, Change]) -> bool:
    """Whether a build here and now would draw other numbers."""
    drawn = {name: change.before for name, change in changes.items() if not change.was_seeded}
    return bool(drawn) and any(drawn.get(name, state) != state for name, state in global_states().items())


def replay(changes: dict[str, Change]) -> None:
    """Give each generator the builder's final state, if the build seeded it or it began in the same state."""
    if not changes:
        return
    for generator, state in global_states().items():
        change = changes.get(generator)
        if change is not None and (change.was_seeded or change.before == state):
            set_global_state(generator, change.after)
