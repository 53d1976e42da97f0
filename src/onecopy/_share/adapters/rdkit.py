"""The adapter for RDKit. Molecules are records, stored in RDKit's binary form with nothing left out.

Its own pickle drops all properties, such as those of atoms, and rounds coordinates to float32.
"""

from collections.abc import Callable
from functools import cache, wraps
from typing import Any

from rdkit import Chem

from onecopy._format.pytypes.mutability import StateWithCaches, Voucher
from onecopy._hooks import Patch, patch
from onecopy._share.adapters.base import Adapter

_OPTIONS = Chem.PropertyPickleOptions
_WHOLE = _OPTIONS.AllProps | _OPTIONS.CoordsAsDouble
_BYTES_PER_ATOM, _BYTES_PER_POSITION = 1000, 24  # in C, roughly. An atom's share includes its bonds

# The methods whose results point into a molecule, and which RDKit does not make keep it alive.
_BORROWING = {
    Chem.Atom: ("GetNeighbors", "GetBonds"),
    Chem.Bond: ("GetBeginAtom", "GetEndAtom", "GetOtherAtom"),
    Chem.StereoGroup: ("GetAtoms", "GetBonds"),
}


class _State(StateWithCaches):
    """A molecule's binary form. Its computed properties count as caches."""

    def without_caches(self) -> bytes:
        return bytes(Chem.Mol(bytes(self)).ToBinary(_WHOLE & ~_OPTIONS.ComputedProps))


def _state_of(molecule: Any) -> _State:
    return _State(molecule.ToBinary(_WHOLE))


def _reduce(molecule: Any) -> tuple[Any, ...]:
    """It names only RDKit's class, so that a saved file needs nothing of onecopy's."""
    return type(molecule), (molecule.ToBinary(_WHOLE),), molecule.__getstate__() if vars(molecule) else None


def _has_valences(molecule: Any) -> bool:
    """Whether they have been computed. If not, a copy has zeros for them, and takes those for true."""
    return not molecule.NeedsUpdatePropertyCache()


def _size(molecule: Any) -> int:
    return int(molecule.GetNumAtoms() * (_BYTES_PER_ATOM + _BYTES_PER_POSITION * molecule.GetNumConformers()))


def _keeping_owner(method: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(method)
    def call(owner: Any, *arguments: Any, **options: Any) -> Any:
        result = method(owner, *arguments, **options)
        for part in result if type(result) is tuple else (result,):
            if part is not None:
                part._onecopy_owner = owner
        return result

    return call


@cache
def _keep_molecules_alive() -> None:
    """A shared list frees each molecule that nothing refers to, which would leave its atoms dangling."""
    for cls, names in _BORROWING.items():
        for name in names:
            if hasattr(cls, name):
                patch(Patch.RDKIT_NEIGHBOURS, cls, name, _keeping_owner(getattr(cls, name)))


def adapter_for(cls: type) -> Adapter | None:
    if not issubclass(cls, Chem.Mol):
        return None
    _keep_molecules_alive()
    if cls not in (Chem.Mol, Chem.RWMol):  # making one would run its own code, or miss that
        return Adapter(size=_size)
    return Adapter(size=_size, reduce_whole=_reduce, voucher=Voucher(_state_of, covers=_has_valences))
