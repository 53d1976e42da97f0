"""The part of `onecopy run` that every Python process of a job loads, from `onecopy.pth`.

It lies outside the onecopy package, whose import brings in NumPy: that takes time, and would come before a
script has set OMP_NUM_THREADS. For the same reason it imports next to nothing, not even `typing`.
"""

import sys

from _onecopy_startup import import_hook, options

# The modules whose classes start workers, and the function in `patches` for each.
_PATCHED = {
    "torch": "patch_torch",
    "multiprocessing.process": "patch_process",
    "multiprocessing.pool": "patch_pool",
    "concurrent.futures.process": "patch_executor",
}

_installed: set[str] = set()


def install() -> None:
    """Hook all that the options ask for, and that is not hooked yet."""
    for module in _PATCHED.keys() - _installed:
        _installed.add(module)
        import_hook.after_import(module, _patch)
    for name in set(options.current().once) - _installed:
        from _onecopy_startup import routing

        _installed.add(name)
        routing.route(name)


def _patch(name: str) -> None:
    from _onecopy_startup import patches

    getattr(patches, _PATCHED[name])(sys.modules[name])
