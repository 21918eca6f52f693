"""The protein chains of a PDB or mmCIF file, or of a Bio.PDB object."""

import re
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from typing import Any, NamedTuple

from bio_ctxscore.alphabet import LETTERS
from bio_ctxscore.errors import InputError, InputWarning
from bio_ctxscore.formats.entries import warn_skipped
from bio_ctxscore.formats.files import PathLike, open_text
from bio_ctxscore.formats.pdb_parts import Part, pdb_parts

# The PDB numbers its biological assemblies .pdb1, .pdb2 and so on.
STRUCTURE_SUFFIXES = {".pdb", ".ent", ".brk", ".cif", ".mmcif", ".pdbx", *(f".pdb{number}" for number in range(1, 100))}
BACKBONE_ATOMS = ("N", "CA", "C", "O")
Atoms = dict[str, tuple[float, ...]]
# Names from simulation packages.
_PROTONATION_STATES = dict.fromkeys(("HID", "HIE", "HIP", "HSD", "HSE", "HSP"), "H")
_PROTONATION_STATES |= {"CYX": "C", "CYM": "C", "ASH": "D", "GLH": "E", "LYN": "K"}
# Of mmCIF's _atom_site. Gemmi reads no atoms without these, and some programs leave out the last three.
_NEEDED_COLUMNS: list[tuple[str, ...]] = [("Cartn_x",), ("Cartn_y",), ("Cartn_z",), ("type_symbol",)]
_NEEDED_COLUMNS += [(f"label_{name}_id", f"auth_{name}_id") for name in ("atom", "comp", "asym", "seq")]
_DEFAULT_COLUMNS = {"id": "0", "label_alt_id": ".", "label_asym_id": "."}


class Residue(NamedTuple):
    chain: str
    number: str
    letter: str
    atoms: Atoms
    is_hetatm: bool = False


class _RawResidue(NamedTuple):
    """Any residue, with its heavy atoms. `part` numbers the stretches of a file between which a chain may end."""

    chain: str
    part: int
    segment: str
    number: str
    name: str
    is_ligand: bool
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


def _amino_acids(raw: Iterable[_RawResidue]) -> Iterator[_RawResidue]:
    """One filed as a ligand, or an unknown residue, must be bonded into its chain."""
    candidates = [r for r in raw if "CA" in r.atoms and (_letter(r.name) or {"N", "C"} <= r.atoms.keys())]
    last = None
    for k, residue in enumerate(candidates):
        if (position := (residue.chain, residue.part, residue.number)) == last:
            continue  # Another residue type at the same place.
        atoms = residue.atoms
        if residue.is_ligand or not _letter(residue.name):
            linked = k > 0 and _bonded(candidates[k - 1].atoms, atoms)
            if not (linked or (k + 1 < len(candidates) and _bonded(atoms, candidates[k + 1].atoms))):
                continue
        for alias in "OT1", "OC1", "O1":
            if alias in atoms and "O" not in atoms:
                atoms["O"] = atoms.pop(alias)
        last = position
        yield residue


def _continues(chain: list[_RawResidue], part: list[_RawResidue], place: str) -> bool:
    """Whether a later part with the same chain id is more of that chain."""
    last, first = chain[-1], part[0]
    if _bonded(last.atoms, first.atoms):
        return True
    before, after = (int(re.sub(r"[^\d-]", "", residue.number) or 0) for residue in (last, first))
    if not first.chain or first.segment != last.segment or after <= before + 1:
        return False
    message = f"TER or END follows residue {last.number}, but the chain's id and numbering go on, so it is one chain"
    warnings.warn(f"{place}, chain '{first.chain}': {message}; if it is two, give each an id", InputWarning, 2)
    return True


def _chain_names(chains: list[list[_RawResidue]]) -> Iterator[str]:
    """Yield each chain's id, or where that is shared, its segment id, or else the id and a number."""
    firsts, seen = [chain[0] for chain in chains], Counter[str]()
    ids, segments = Counter(first.chain for first in firsts), Counter(first.segment for first in firsts)
    for first in firsts:
        seen[first.chain] += 1
        if ids[first.chain] == 1:
            yield first.chain
        elif first.segment and segments[first.segment] == 1 and ids[first.segment] != 1:
            yield first.segment
        else:
            yield f"{first.chain}{'.' if first.chain[-1:].isdigit() else ''}{seen[first.chain]}"


def _protein_residues(raw: Iterable[_RawResidue], place: str) -> list[Residue]:
    parts: dict[tuple[str, int], list[_RawResidue]] = {}
    for residue in _amino_acids(raw):
        parts.setdefault((residue.chain, residue.part), []).append(residue)
    if not parts:
        raise InputError(f"{place}: there is no protein chain; give a PDB or mmCIF file of a protein")
    chains, latest = [], dict[str, list[_RawResidue]]()
    for (name, _), part in parts.items():
        if name in latest and _continues(latest[name], part, place):
            latest[name] += part
        else:
            chains.append(part)
            latest[name] = part
    named = zip(_chain_names(chains), chains, strict=True)
    return [
        Residue(name, r.number, _letter(r.name) or "X", r.atoms, r.is_ligand) for name, chain in named for r in chain
    ]


def _from_gemmi(structure: Any, locate: Callable[[str], tuple[str, int, str]]) -> Iterator[_RawResidue]:
    """`locate` gives the chain id, the part and the segment id for gemmi's name of a chain."""
    structure.remove_waters()
    structure.remove_hydrogens()
    for chain in structure[0] if len(structure) else []:
        for residue in chain:
            atoms: Atoms = {}
            for atom in residue:
                if atom.name not in atoms:  # The first of alternative locations.
                    atoms[atom.name] = tuple(atom.pos.tolist())
            number, is_ligand = str(residue.seqid), residue.het_flag == "H"
            yield _RawResidue(*locate(chain.name), number, residue.name, is_ligand, atoms)


def _read_mmcif(text: str, place: str) -> list[_RawResidue]:
    import gemmi

    tables = [(block, block.find_mmcif_category("_atom_site.")) for block in gemmi.cif.read_string(text)]
    if not (tables := [(block, table) for block, table in tables if len(table)]):
        return []
    for other, _ in tables[1:]:
        warn_skipped(f"{place}, data block '{other.name}': only the first is read; give each a file of its own")
    block, table = tables[0]
    columns = {tag.lower().removeprefix("_atom_site.") for tag in table.tags}
    for choices in _NEEDED_COLUMNS:
        if columns.isdisjoint(map(str.lower, choices)):
            raise InputError(f"{place}: the column _atom_site.{choices[0]} is missing; write the file with it")
    table.ensure_loop()
    for name, value in _DEFAULT_COLUMNS.items():
        if name not in columns:
            table.loop.add_columns([f"_atom_site.{name}"], value)
    # Gemmi would fuse chains that differ only in label_asym_id, so each pair of ids gets a number instead.
    labels = block.find_values("_atom_site.label_asym_id")
    chains = block.find_values("_atom_site.auth_asym_id") or labels
    numbers: dict[tuple[str, str], int] = {}
    first_labels: dict[str, str] = {}  # For atoms that have none.
    pairs = [
        (gemmi.cif.as_string(chain), gemmi.cif.as_string(label)) for chain, label in zip(chains, labels, strict=True)
    ]
    for chain, label in pairs:
        first_labels[chain] = first_labels.get(chain) or label
    for row, (chain, label) in enumerate(pairs):
        chains[row] = str(numbers.setdefault((chain, label or first_labels[chain]), len(numbers)))
    stretches = [(chain.strip(), number, label) for (chain, label), number in numbers.items()]
    return list(_from_gemmi(gemmi.make_structure_from_block(block), lambda name: stretches[int(name)]))


def _read_pdb(part: Part, number: int) -> Iterator[_RawResidue]:
    import gemmi

    structure = gemmi.read_pdb_string("\n".join(part.lines) + "\n")
    return _from_gemmi(structure, lambda name: (name.strip(), number, part.segment))


def read_residues(path: PathLike) -> list[Residue]:
    """Return the amino acids of the first model, chain after chain."""
    with open_text(path) as file:
        text, place, raw = file.read(), str(path), []
    try:
        if re.search(r"^[ \t]*data_", text[:10_000], re.MULTILINE):
            raw = _read_mmcif(text, place)
        else:
            for number, part in enumerate(pdb_parts(text, place)):
                raw += _read_pdb(part, number)
    except InputError:
        raise
    except (RuntimeError, ValueError, IndexError) as error:
        cause = re.sub(r"^Problem in line \d+: ", "", " ".join(str(error).split()))  # Counted within a part.
        raise InputError(f"{path}: not a whole PDB or mmCIF file ({cause}); fetch it again") from error
    return _protein_residues(raw, place)


def _first_location(entity: Any) -> Any:
    return entity.disordered_get_list()[0] if entity.is_disordered() and hasattr(entity, "selected_child") else entity


def residues_of_biopython(entity: Any, place: str) -> list[Residue]:
    """Return the amino acids of a structure's first model, a model, or the model that holds a chain."""
    model: Any = next(iter(entity), []) if entity.level == "S" else entity
    chains = (entity.parent or [entity]) if entity.level == "C" else model
    raw, part, segment = [], 0, ""
    for chain in chains:
        segment = ""
        for residue in map(_first_location, chain):
            heavy = (_first_location(atom) for atom in residue if atom.element not in ("H", "D"))
            # Biopython keeps single precision; files hold three decimals.
            atoms = {atom.name: tuple(round(x, 3) for x in atom.coord.tolist()) for atom in heavy}
            flag, number, insertion = residue.id
            own = residue.segid.strip()
            part, segment = part + bool(own and segment and own != segment), own or segment
            label = f"{number}{insertion.strip()}"
            raw.append(_RawResidue(chain.id.strip(), part, segment, label, residue.resname, flag != " ", atoms))
    return _protein_residues(raw, place)
