"""Shares what a process or a pool's tasks will read: arguments, and the variables of their functions."""

import multiprocessing.process
from collections import defaultdict
from collections.abc import Iterator
from types import FrameType, ModuleType
from typing import Any

import numpy as np

from onecopy._format.pytypes.attributes import dict_of
from onecopy._format.wire.ndarray import extent
from onecopy._hooks import Probe, callers, module_of
from onecopy._run import report
from onecopy._run.loaders import start_method_of
from onecopy._run.pacing import Pace
from onecopy._run.sharing import share_checked
from onecopy._run.source_checks import file_of, pool_functions_in
from onecopy._run.subject import Subject, innermost, parameters_of
from onecopy._share.plan import variables
from onecopy._share.plan.user_code import is_users
from onecopy._thresholds import EXPANSION, FEW, SENT_WINDOW
from onecopy._util.bytecode import is_user_module
from onecopy._util.optional import derives_from

# The loop of each kind of pool's workers, and the place of the initializer among its arguments.
_POOL_LOOPS = {("multiprocessing.pool", "worker"): 2, ("concurrent.futures.process", "_process_worker"): 2}
_CHUNK_OF_A_MAP = "concurrent.futures.process", "_process_chunk"
_OF_ANY_PROCESS = "_target", "_args", "_kwargs", "_config"
_RANK_WRAPPER = "torch.multiprocessing.spawn", "_wrap"

_paces: defaultdict[tuple[str, str], Pace] = defaultdict(Pace)  # by the kind of call, and the function's name


def _full_name(function: Any) -> tuple[str, str]:
    return str(innermost(function).__module__), innermost(function).__qualname__


def before_process(process: Any, method: str, args: list[Any], kwargs: dict[str, Any]) -> None:
    """Probe.PROCESS_TARGET."""
    target = vars(process).get("_target")
    module, name = _full_name(process if target is None else target)
    is_loaders = name == "_worker_loop" or module.startswith("onecopy.")
    if is_loaders or "_args" not in vars(process) or not any(_users_frames()):
        return
    if (pace := _paces["process", name]).is_due():
        del target
        _share(_subject_of_process(process, module, name), pace)


def _subject_of_process(process: Any, module: str, name: str) -> Subject:
    method = getattr(process, "_start_method", None) or start_method_of(None)
    subject = Subject(f"Process {name}", is_forked=method == "fork")
    subject.is_pickled = subject.is_spawned = not subject.is_forked
    if (module, name) in _POOL_LOOPS:
        subject.title, subject.is_pool = "Pool", True
        initializer, arguments = process._args[_POOL_LOOPS[module, name] :][:2]
        _add_task(subject, initializer, tuple(arguments or ()), {})
        if subject.is_forked and module == "multiprocessing.pool":  # it forks before it is given a function
            for function in _later_tasks():
                _add_task(subject, function, (), {})
    elif (module, name) == _RANK_WRAPPER:
        function, rank, arguments = process._args[:3]
        subject.title = f"Ranks of {_full_name(function)[1]}"
        _add_task(subject, function, (rank, *arguments), {})
    else:
        _add_task(subject, process._target, process._args, process._kwargs)
        if type(process).run is not multiprocessing.process.BaseProcess.run:
            own = {f"self.{key}": value for key, value in vars(process).items() if key not in _OF_ANY_PROCESS}
            _add_task(subject, process.run, (), own)
    return subject


def _add_task(subject: Subject, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    if function is not None:
        subject.tasks.append(function)
        subject.add_arguments(function, args, kwargs)
        subject.add(f"{_full_name(function)[1]}()", function)


def _users_frames() -> Iterator[FrameType]:
    """There is none in the thread in which a pool replaces its workers."""
    return (frame for frame in callers(Probe.RUN_CALLERS) if is_user_module(module_of(frame)))


def _later_tasks() -> list[Any]:
    """The user's functions and classes that the calling files give to any pool."""
    found = {}
    for frame in list(_users_frames()):
        own = variables.variables_of(frame) if variables.is_function(frame) else {}
        for name, *attributes in sorted(pool_functions_in(file_of(frame.f_code))):
            value: Any = own.get(name, frame.f_globals.get(name))
            for attribute in attributes:
                owners = (value, *(value if issubclass(type(value), type) else type(value)).__mro__)
                spaces = (
                    vars(each) if isinstance(each, (type, ModuleType)) else dict_of(each) for each in owners
                )
                value = next((space[attribute] for space in spaces if attribute in space), None)
            if is_users(code := innermost(value)):
                found[id(code)] = code
    return list(found.values())


def before_task(pool: Any, method: str, args: list[Any], kwargs: dict[str, Any]) -> None:
    has_threads = derives_from(type(pool), "multiprocessing.pool", "ThreadPool")
    if not args or has_threads or (name := _full_name(args[0])) == _CHUNK_OF_A_MAP:
        return
    if (pace := _paces[method, name[1]]).is_due():
        _share(_subject_of_task(pool, method, args, kwargs), pace)


def _subject_of_task(pool: Any, method: str, args: list[Any], kwargs: dict[str, Any]) -> Subject:
    function, *given = args
    is_executor = "_mp_context" in vars(pool)  # Probe.PROCESS_TARGET
    forks = start_method_of(pool._mp_context if is_executor else pool._ctx) == "fork"
    subject = Subject(
        f"Tasks of {_full_name(function)[1]}", is_pickled=True, is_spawned=not forks, is_pool=True
    )
    subject.is_forked = forks and is_executor and not pool._processes
    if method == "submit":
        _add_task(subject, function, tuple(given), kwargs)
    elif method == "apply_async":
        named = dict(zip(("args", "kwds"), given, strict=False)) | kwargs
        is_plain = type(named.get("args")) in (tuple, list)
        _add_task(subject, function, tuple(named["args"]) if is_plain else (), dict(named.get("kwds") or {}))
    else:
        _add_task(subject, function, (), {})
        iterables = given if is_executor else given[:1] or [kwargs.get("iterable")]
        for at, iterable in enumerate(iterables):
            names = (
                parameters_of(function)[at:]
                if method.startswith("star")
                else parameters_of(function)[at:][:1]
            )
            subject.add_arguments(None, (), _repeated_in(iterable, names, method.startswith("star")))
    return subject


def _repeated_in(iterable: Any, names: tuple[str, ...], is_starred: bool) -> dict[str, Any]:
    """What mapping over it would send many times: what its items have in common, and views that overlap."""
    name = names[0] if names else "items"
    if _expands(iterable):
        return {name: iterable} if iterable.nbytes >= SENT_WINDOW * len(iterable) else {}
    if type(iterable) not in (list, tuple) or not iterable:
        return {}
    first, second = iterable[0], iterable[min(1, len(iterable) - 1)]
    if first is not second and (_expands(first) or _overlap(first, second)):
        return {name: iterable} if first.nbytes >= SENT_WINDOW else {}
    pairs = {name: (first, second)}
    if first is not second and type(first) is type(second) in (tuple, list) and len(first) <= FEW:
        labels = [
            names[at] if is_starred and at < len(names) else f"{name}[{at}]" for at in range(len(first))
        ]
        pairs = dict(zip(labels, zip(first, second, strict=False), strict=False))
    return {
        label: one
        for label, (one, other) in pairs.items()
        if (one is other and len(iterable) > 1) or _expands(one)
    }


def _expands(value: Any) -> bool:
    if type(value) is not np.ndarray:
        return False
    low, _, high = extent(value)
    return value.nbytes > EXPANSION * (high - low)


def _overlap(one: Any, other: Any) -> bool:
    """Whether two arrays are mostly the same memory, as two windows of one series are."""
    if type(one) is not np.ndarray or type(other) is not np.ndarray:
        return False
    (low, _, high), (start, _, end) = extent(one), extent(other)
    return EXPANSION * abs(start - low) < min(one.nbytes, high - low, end - start) and one.flags.forc


def _share(subject: Subject, pace: Pace) -> None:
    subject.find_dataset()
    with pace.looking():
        outcome = share_checked(subject, explains=False)
    if outcome.moved or outcome.stays:
        outcome.is_shared_already = False
        report.say(subject.title, outcome.clauses(), most_times=1)
