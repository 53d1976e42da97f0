"""One occasion for sharing: a loader, a process, a pool's task or a routed call, and what it will read."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from types import FunctionType, MethodType, SimpleNamespace
from typing import Any

from onecopy._share.plan.heuristics import is_dataset


def innermost(function: Any) -> Any:
    """The function or class whose code a call runs."""
    while type(function) in (partial, MethodType, staticmethod, classmethod):
        function = function.func if type(function) is partial else function.__func__
    return function if type(function) is FunctionType or issubclass(type(function), type) else type(function)


def parameters_of(function: Any) -> tuple[str, ...]:
    """The names of the positional parameters that a call has yet to fill."""
    if type(function) is partial:
        return parameters_of(function.func)[len(function.args) :]
    if type(function).__name__ == "method":
        return parameters_of(function.__func__)[1:]
    code = function.__code__ if type(function).__name__ == "function" else None
    return () if code is None else code.co_varnames[: code.co_argcount]


@dataclass
class Subject:
    """What is to be shared, and for whom, which decides what would otherwise be multiplied."""

    title: str
    # The values that sharing starts from. Their names begin the paths in messages.
    roots: SimpleNamespace = field(default_factory=SimpleNamespace)
    is_forked: bool = False  # whether workers are about to inherit this process's memory
    is_pickled: bool = False  # whether workers get the roots by pickle
    is_spawned: bool = False  # whether they also import the modules anew
    is_pool: bool = False  # whether the functions run many times
    has_ranks: bool = False
    loader: Any = None
    dataset_name: str | None = None  # of the root whose samples a check can read
    # The functions that no check can run, because a task's side effects would happen twice.
    tasks: list[Callable[..., Any]] = field(default_factory=list)
    kept: dict[int, Any] = field(default_factory=dict)  # by id: what has to stay, and needs no word

    def add(self, name: str, value: Any) -> None:
        """Add a root. A partial's arguments are added too, since the planner does not look into one."""
        vars(self.roots)[name] = value
        if type(value) is partial:
            self.add(f"{name}.func", value.func)
            self.add_arguments(value.func, value.args, value.keywords)

    def add_arguments(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        """Each is named after its parameter, where that is known."""
        known = parameters_of(function)
        for at, value in enumerate(args):
            self.add(self._unused(known[at] if at < len(known) else f"args[{at}]"), value)
        for name, value in kwargs.items():
            self.add(self._unused(str(name)), value)

    def find_dataset(self) -> None:
        """Give the check the first root that is a dataset, where no loader names one."""
        roots = vars(self.roots).items()
        self.dataset_name = next((name for name, root in roots if is_dataset(type(root))), None)

    def _unused(self, name: str) -> str:
        return name if name not in vars(self.roots) else self._unused(f"{name}'")
