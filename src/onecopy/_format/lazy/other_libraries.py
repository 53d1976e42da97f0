"""Tells the libraries that look up `type(x)` what a collection is. They would misread one otherwise."""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

from onecopy._format.lazy.set_algebra import as_real
from onecopy._format.lazy.shared_dict import SharedDict, as_plain
from onecopy._format.lazy.shared_list import SharedList
from onecopy._format.lazy.shared_set import SharedSet
from onecopy._format.lazy.stand_in import real_copy
from onecopy._format.pytypes.shared_object import StandIn, other_picklers
from onecopy._hooks import Patch, Probe, callers, module_of, patch, when_active
from onecopy.errors import UnstorableError

_COLLECTIONS = (SharedList, SharedDict)


def _as_built_in(collection: Any) -> Any:
    return as_plain(collection) if type(collection) is SharedDict else collection._type()(collection)


def _teach_json() -> None:
    """The encoder in C gives what is no real list to `default`, and `default=str` would write a string."""
    import json.encoder

    make = getattr(json.encoder, "c_make_encoder", None)

    def make_encoder(markers: Any, default: Callable[[Any], Any], *options: Any) -> Any:
        return make(markers, partial(encodable, default), *options)  # type: ignore[misc]

    def encodable(default: Callable[[Any], Any], obj: Any) -> Any:
        if type(obj) in _COLLECTIONS:
            return _as_built_in(obj)
        real = real_copy(obj) if issubclass(type(obj), StandIn) else as_real(obj)
        return default(obj) if real is obj else real

    if make is not None:
        patch(Patch.JSON_ENCODER, json.encoder, "c_make_encoder", make_encoder)


def _teach_pytree() -> None:
    """torch's `tree_map`, which moves batches to a device, would take a collection for one leaf."""
    pytree = sys.modules["torch.utils._pytree"]  # Patch.PYTREE_NODES

    def flatten(collection: Any) -> tuple[list[Any], Any]:
        plain = _as_built_in(collection)
        return pytree.tree_flatten(plain, lambda item: item is not plain)  # type: ignore[no-any-return]

    for cls in _COLLECTIONS:
        if cls not in pytree.SUPPORTED_NODES:
            pytree.register_pytree_node(cls, flatten, pytree.tree_unflatten)


def _teach_yaml() -> None:
    """PyYAML would write a collection as a call to `list` or `dict`."""
    pending = [sys.modules["yaml.representer"].SafeRepresenter]
    while pending:
        representer = pending.pop()
        pending += representer.__subclasses__()
        # A subclass without a table of its own uses its parent's, and must go on doing so.
        for cls in (*_COLLECTIONS, SharedSet) if "yaml_representers" in vars(representer) else ():
            representer.add_representer(cls, _represent)  # Patch.YAML_REPRESENTERS


def _represent(dumper: Any, collection: Any) -> Any:
    key = dumper.alias_key
    node = dumper.represent_data(_as_built_in(collection))
    if key is not None:  # so that a second reference to it becomes an alias
        dumper.represented_objects[key] = node
    return node


def _refuse_untaught_yaml(obj: Any, protocol: int) -> None:
    if "yaml.representer" in _untaught and type(obj) in (*_COLLECTIONS, SharedSet):
        caller = next(callers(Probe.YAML_REDUCTION), None)
        if module_of(caller) == "yaml.representer":
            raise UnstorableError(
                f"PyYAML does not know a {type(obj).__name__}, because it was imported after the data was "
                "shared. Import it first, or dump onecopy.unshare(data)."
            )


when_active(_teach_json)
_untaught = {"torch.utils._pytree": _teach_pytree, "yaml.representer": _teach_yaml}
other_picklers.append(_refuse_untaught_yaml)


def teach_libraries() -> None:
    """Teach those that are imported by now. It is called whenever a store is opened."""
    for name in [name for name in list(_untaught) if name in sys.modules]:
        is_half_imported = getattr(sys.modules[name].__spec__, "_initializing", False)
        if not is_half_imported and (teach := _untaught.pop(name, None)):
            teach()
