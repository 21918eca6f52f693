"""The protein chains of a PDB or mmCIF file, or of a Bio.PDB object."""

from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any, NamedTuple

from bio_ctxscore.alphabet import LETTERS
from bio_ctxscore.errors import InputError
from bio_ctxscore.formats.files import PathLike, open_text

STRUCTURE_SUFFIXES = {".pdb", ".ent", ".cif", ".mmcif"}
BACKBONE_ATOMS = ("N", "CA", "C", "O")
Atoms = dict[str, tuple[float, ...]]
# Chain, number with insertion code, residue name, whether it is a ligand, and heavy atoms by name.
RawResidue = tuple[str, str, str, bool, Atoms]
# Names from simulation packages.
_PROTONATION_STATES = dict.fromkeys(("HID", "HIE", "HIP", "HSD", "HSE", "HSP"), "H")
_PROTONATION_STATES |= {"CYX": "C", "CYM": "C", "ASH": "D", "GLH": "E", "LYN": "K"}


class Residue(NamedTuple):
    chain: str
    number: str
    letter: str
    atoms: Atoms


@cache
def _letter(name: str) -> str | None:
    """The parent amino acid of a residue name, or None if it is not known as one."""
    import gemmi

    known = gemmi.find_tabulated_residue(name)
    if name in _PROTONATION_STATES or not (known and known.is_amino_acid()):
        return _PROTONATION_STATES.get(name)
    return letter if (letter := known.one_letter_code.upper()) in LETTERS else "X"


def _bonded(first: Atoms, second: Atoms) -> bool:
    if "C" not in first or "N" not in second:
        return False
    return sum((a - b) ** 2 for a, b in zip(first["C"], second["N"], strict=True)) < 2.5**2


def _protein_residues(raw: Iterable[RawResidue], place: str) -> list[Residue]:
    """Keep amino acids. One filed as a ligand, or an unknown residue, must be bonded into its chain."""
    candidates = [entry for entry in raw if "CA" in entry[4] and (_letter(entry[2]) or {"N", "C"} <= entry[4].keys())]
    residues: list[Residue] = []
    for k, (chain, number, name, is_ligand, atoms) in enumerate(candidates):
        if residues and residues[-1][:2] == (chain, number):
            continue  # Another residue type at the same place.
        if is_ligand or not _letter(name):
            linked = k > 0 and _bonded(candidates[k - 1][4], atoms)
            if not (linked or (k + 1 < len(candidates) and _bonded(atoms, candidates[k + 1][4]))):
                continue
        for alias in "OT1", "OC1", "O1":
            if alias in atoms and "O" not in atoms:
                atoms["O"] = atoms.pop(alias)
        residues.append(Residue(chain, number, _letter(name) or "X", atoms))
    if not residues:
        raise InputError(f"{place}: there is no protein chain; give a PDB or mmCIF file of a protein")
    return residues


def _from_gemmi(model: Any) -> Iterator[RawResidue]:
    for chain in model:
        for residue in chain:
            atoms: Atoms = {}
            for atom in residue:
                if atom.name not in atoms:  # The first of alternative locations.
                    atoms[atom.name] = tuple(atom.pos.tolist())
            yield chain.name.strip(), str(residue.seqid), residue.name, residue.het_flag == "H", atoms


def read_residues(path: PathLike) -> list[Residue]:
    """Return the amino acids of the first model."""
    import gemmi

    with open_text(path) as file:
        text = file.read()
    try:
        if any(line.startswith("data_") for line in text[:10_000].split("\n")):
            structure = gemmi.make_structure_from_block(gemmi.cif.read_string(text)[0])
        else:
            structure = gemmi.read_pdb_string(text + "\n", max_line_length=78)
    except (RuntimeError, ValueError, IndexError) as error:
        raise InputError(f"{path}: not a whole PDB or mmCIF file ({' '.join(str(error).split())})") from error
    structure.remove_waters()
    structure.remove_hydrogens()
    return _protein_residues(_from_gemmi(structure[0]) if len(structure) else [], str(path))


def _first_location(entity: Any) -> Any:
    return entity.disordered_get_list()[0] if entity.is_disordered() and hasattr(entity, "selected_child") else entity


def residues_of_biopython(entity: Any, place: str) -> list[Residue]:
    """Return the amino acids of a structure's first model, a model, or the model that holds a chain."""
    model: Any = next(iter(entity), []) if entity.level == "S" else entity
    chains = (entity.parent or [entity]) if entity.level == "C" else model
    raw = []
    for chain in chains:
        for residue in map(_first_location, chain):
            heavy = (_first_location(atom) for atom in residue if atom.element not in ("H", "D"))
            # Biopython keeps single precision; files hold three decimals.
            atoms = {atom.name: tuple(round(x, 3) for x in atom.coord.tolist()) for atom in heavy}
            flag, number, insertion = residue.id
            raw.append((chain.id.strip(), f"{number}{insertion.strip()}", residue.resname, flag != " ", atoms))
    return _protein_residues(raw, place)
