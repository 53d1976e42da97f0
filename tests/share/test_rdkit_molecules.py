"""share() on lists of RDKit's molecules."""

import copy
import gc
import warnings

import pandas as pd
import pytest
from rdkit import Chem
from rdkit.Chem import Descriptors, rdDepictor, rdFingerprintGenerator, rdMolDescriptors, rdPartialCharges
from rdkit.Chem.PropertyMol import PropertyMol

from helpers.processes import run_script, sent
from helpers.record_classes import Holder
from onecopy import Ring, SharedList, load, save, share, unshare, verify
from onecopy.errors import CopyWarning, LeftPrivateWarning

pytestmark = pytest.mark.filterwarnings("error::onecopy.errors.CopyWarning", "error:share")
both_modes = pytest.mark.parametrize("exact", [None, True])
COUNT = 1100


TEMPLATE = Chem.MolFromSmiles("C[C@H](N)C(=O)O[13c]1ccccc1/C=C/[CH3:4] |&1:1|")
rdDepictor.Compute2DCoords(TEMPLATE)


def molecule(number):
    made = Chem.Mol(TEMPLATE)
    made.SetProp("_Name", f"compound {number}")
    made.SetDoubleProp("activity", number / 7)
    made.SetIntProp("count", -number)
    made.SetBoolProp("is_active", True)
    made.GetAtomWithIdx(1).SetDoubleProp("charge", 0.1)
    made.GetBondWithIdx(2).SetProp("kind", "ester")
    made.GetConformer().SetDoubleProp("energy", number / 3)
    made.GetConformer().SetAtomPosition(0, (0.1, 1 / 3, number))
    made.source = ["test", number]
    return made


def molecules():
    return [molecule(number) for number in range(COUNT)]


def properties(owner):
    found = owner.GetPropsAsDict(includePrivate=True, includeComputed=True, autoConvertStrings=False)
    return {name: (type(value), value) for name, value in found.items() if name != "__computedProps"}


def contents(molecule):
    parts = [molecule, *molecule.GetAtoms(), *molecule.GetBonds(), *molecule.GetConformers()]
    positions = [conformer.GetPositions().tolist() for conformer in molecule.GetConformers()]
    return type(molecule), list(map(properties, parts)), positions, Chem.MolToCXSmiles(Chem.Mol(molecule))


@both_modes
def test_properties_and_coordinates_are_kept(exact):
    shared = share(molecules(), exact=exact)
    assert type(shared) is SharedList
    assert contents(shared[8]) == contents(molecule(8))
    assert shared[8].source == ["test", 8]
    assert sent(shared)[0] < 2000


@both_modes
def test_an_editable_molecule_keeps_its_class(exact):
    shared = share([{"graph": Chem.RWMol(each)} for each in molecules()], exact=exact)
    assert contents(shared[8]["graph"]) == contents(Chem.RWMol(molecule(8)))


def test_a_column_of_molecules_is_whole():
    table = share(pd.DataFrame({"molecule": molecules()}))
    assert contents(table["molecule"].iloc[8]) == contents(molecule(8))


@both_modes
def test_unshare_and_save_keep_everything(exact, tmp_path):
    shared = share(molecules(), exact=exact)
    assert contents(unshare(shared)[8]) == contents(molecule(8))
    save(shared[5:], tmp_path / "molecules.oc")
    assert contents(load(tmp_path / "molecules.oc", trust=True)[3]) == contents(molecule(8))


def test_a_ring_keeps_everything():
    ring = Ring(4)
    ring.append(molecule(8))
    assert contents(ring[0]) == contents(molecule(8))


EDITS = {
    "property": lambda rows: rows[8].SetProp("label", "x"),
    "atom": lambda rows: rows[8].GetAtomWithIdx(0).SetAtomicNum(7),
    "atom's property": lambda rows: rows[8].GetAtomWithIdx(0).SetIntProp("mark", 1),
    "bond's property": lambda rows: rows[8].GetBondWithIdx(2).ClearProp("kind"),
    "coordinate": lambda rows: rows[8].GetConformer().SetAtomPosition(0, (0.1 + 1e-12, 1 / 3, 8)),
    "conformers": lambda rows: rows[8].RemoveAllConformers(),
    "kekulize": lambda rows: Chem.Kekulize(rows[8], clearAromaticFlags=True),
}


def contents_at(rows, index):
    return contents(rows[index])


@pytest.mark.parametrize(
    "edit", [*EDITS.values(), lambda rows: rdPartialCharges.ComputeGasteigerCharges(rows[8])]
)
def test_edits_stick_under_exact(edit):
    shared, plain = share(molecules(), exact=True), [molecule(8)] * 9
    edit(shared)
    edit(plain)
    assert sum(1 for _ in shared) == COUNT
    gc.collect()
    assert contents(shared[8]) == contents(plain[8])
    assert contents(unshare(shared)[8]) == contents(plain[8])
    assert contents(copy.deepcopy(shared)[8]) == contents(plain[8])


def test_an_edited_molecule_reaches_a_worker_whole(context):
    shared = share(molecules(), exact=True)
    shared[8].SetProp("label", "x")
    with context.Pool(1) as pool:
        assert pool.apply(contents_at, (shared, 8)) == contents(shared[8])


def test_a_molecule_that_is_sent_alone_is_pickled_as_rdkit_has_it():
    shared = share(molecules(), exact=True)
    assert not sent(shared[8])[1].HasProp("activity")


@pytest.mark.parametrize("edit", EDITS.values(), ids=EDITS)
def test_a_lost_edit_is_reported(edit):
    shared = share(molecules())
    edit(shared)
    with pytest.warns(CopyWarning, match="edit"):
        list(shared[:3])


def test_computing_descriptors_is_not_taken_for_an_edit():
    shared = share(molecules())
    found = {(Chem.MolToSmiles(each), Descriptors.MolLogP(each)) for each in shared}
    assert found == {(Chem.MolToSmiles(molecule(0)), Descriptors.MolLogP(molecule(0)))}


def log_p_without_hydrogens(each):
    return rdMolDescriptors.CalcCrippenDescriptors(each, includeHs=False)


@pytest.mark.parametrize(
    ("compute", "read"),
    [
        (Chem.MolToSmiles, lambda each: each.GetProp("_smilesAtomOutputOrder")),
        (log_p_without_hydrogens, Descriptors.MolLogP),  # RDKit's cache ignores the option
    ],
)
def test_a_later_read_sees_what_was_computed_under_exact(compute, read):
    shared, plain = share(molecules(), exact=True), molecule(8)
    compute(plain)
    for each in shared:
        compute(each)
    gc.collect()
    assert read(shared[8]) == read(plain)


@pytest.mark.parametrize(
    "compute",
    [
        lambda each: rdFingerprintGenerator.GetMorganGenerator().GetFingerprint(each),
        Descriptors.MolWt,
        lambda each: Chem.MolToSmiles(Chem.Mol(each)),
        lambda each: Descriptors.MolLogP(Chem.Mol(each)),
    ],
)
def test_fingerprints_and_work_on_copies_leave_no_edits(compute):
    shared = share(molecules(), exact=True)
    for index in range(COUNT):
        compute(shared[index])
    gc.collect()
    assert sent(shared)[0] < 2000


@both_modes
def test_your_own_properties_keep_their_order(exact):
    rows = molecules()
    for name in "zam":
        rows[8].GetAtomWithIdx(0).SetProp(name, "x")
    assert list(share(rows, exact=exact)[8].GetAtomWithIdx(0).GetPropNames())[-3:] == list("zam")


def test_an_atom_that_is_held_elsewhere_stays_its_molecule_s():
    rows = molecules()
    atom = rows[8].GetAtomWithIdx(0)
    rows = share(rows, exact=True)
    atom.SetAtomicNum(7)
    assert rows[8].GetAtomWithIdx(0).GetSymbol() == "N"


@pytest.mark.guards("Patch.RDKIT_NEIGHBOURS")
@pytest.mark.parametrize(
    "reach",
    [
        lambda each: each.GetAtomWithIdx(0),
        lambda each: next(iter(each.GetAtoms())),
        lambda each: each.GetAtomWithIdx(0).GetNeighbors()[0],
        lambda each: each.GetAtomWithIdx(0).GetBonds()[0],
        lambda each: each.GetBondWithIdx(0).GetBeginAtom(),
        lambda each: each.GetBondWithIdx(0).GetEndAtom(),
        lambda each: each.GetBondWithIdx(0).GetOtherAtom(each.GetAtomWithIdx(0)),
        lambda each: each.GetStereoGroups()[0].GetAtoms()[0],
        lambda each: each.GetConformer(),
        lambda each: each.GetConformers()[0],
    ],
)
def test_a_part_keeps_its_molecule_alive(reach):
    shared = share(molecules(), exact=True)
    part = reach(shared[8])
    assert sum(1 for _ in shared) == COUNT
    gc.collect()
    part.SetProp("mark", "x")
    assert reach(shared[8]).HasProp("mark")


def unsanitized():
    return [Chem.MolFromSmiles("CCO", sanitize=False) for _ in range(COUNT)]


def test_molecules_without_valences_stay_under_exact():
    with pytest.warns(LeftPrivateWarning, match=r"dataset\.rows .*cannot be rebuilt whole"):
        holder = share(Holder(rows=unsanitized()), exact=True)
    assert holder.rows[0].NeedsUpdatePropertyCache()


def test_molecules_without_valences_are_reported_with_fresh_copies():
    with pytest.warns(CopyWarning, match="UpdatePropertyCache"):
        share(unsanitized())


def test_a_subclass_is_pickled_its_own_way_and_reported():
    with pytest.warns(CopyWarning, match="PropertyMol objects are pickled, and lose their properties"):
        shared = share(list(map(PropertyMol, molecules())))
    assert type(shared[8]) is PropertyMol


def test_another_rank_gets_the_molecules_that_did_not_move_whole(tmp_path):
    script = """
        import multiprocessing
        from rdkit import Chem
        import onecopy

        def build():
            print("built", flush=True)
            template = Chem.MolFromSmiles("CCO")
            template.SetProp("_Name", "ethanol")
            return {"template": template, "rows": [Chem.Mol(template) for _ in range(2000)]}

        class Data:
            def __init__(self):
                vars(self).update(build())

        def rank():
            data = onecopy.once(Data)
            print(data.template.GetProp("_Name"), data.rows[5].GetProp("_Name"), flush=True)
            return data

        if __name__ == "__main__":
            data = rank()
            other = multiprocessing.get_context("spawn").Process(target=rank)
            other.start()
            other.join()
    """
    assert run_script(tmp_path, script) == "built\n" + 2 * "ethanol ethanol\n"


class Labels:
    def __init__(self, edits):
        self.rows, self.edits = molecules(), edits

    def __len__(self):
        return COUNT

    def __getitem__(self, index):
        if self.edits:
            self.rows[index].GetAtomWithIdx(0).SetIntProp("mark", index)
        return self.rows[index]


@both_modes
def test_verify_accepts_molecules(exact):
    assert verify(Labels(edits=False), exact=bool(exact), samples=5)


def test_verify_sees_a_lost_property():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        assert not verify(Labels(edits=True), exact=False, samples=5)
