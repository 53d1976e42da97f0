"""Prints what differs in the process after `import onecopy`, and then after its first share()."""

import atexit
import copyreg
import gc
import os
import resource
import signal
import sys
import threading
import warnings
from multiprocessing import forkserver, util
from multiprocessing.reduction import ForkingPickler

import numpy.random  # noqa: F401  (its own effects are not onecopy's)

fork_hooks = set()
register_at_fork = os.register_at_fork


def noting(**functions):
    """Names a hook by the module of its function, or else by its caller."""
    for function in functions.values():
        module = getattr(function, "__module__", None) or sys._getframe(1).f_globals["__name__"]
        if module.startswith("onecopy."):
            fork_hooks.add(f"fork hooks: {module.removeprefix('onecopy.')}")
    register_at_fork(**functions)


def state():
    return {
        "ForkingPickler": (dict(vars(ForkingPickler)), dict(ForkingPickler._extra_reducers)),
        "copyreg": {cls for cls in copyreg.dispatch_table if "numpy" not in cls.__module__},
        "finalizers": (len(util._finalizer_registry), len(util._afterfork_registry), atexit._ncallbacks()),
        "gc": (list(gc.callbacks), gc.get_threshold()),
        "imports": (list(sys.meta_path), list(sys.path_hooks), list(sys.path)),
        "threads": (len(os.listdir("/proc/self/task")), threading.Thread.start),
        "descriptors": (os.listdir("/proc/self/fd"), resource.getrlimit(resource.RLIMIT_NOFILE)),
        "signals": list(map(signal.getsignal, signal.valid_signals())),
        "environment": dict(os.environ),
        "preload": list(forkserver._forkserver._preload_modules),
        "warnings": [each for each in warnings.filters if "numpy" not in str(each[1])],
    }


def report():
    print([name for name, value in state().items() if value != before[name]] + sorted(fork_hooks))


os.register_at_fork = noting
before = state()
import onecopy  # noqa: E402

report()
rows = onecopy.share([1, 2])
report()
