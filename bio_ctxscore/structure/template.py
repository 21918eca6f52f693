"""A protein chain of known structure."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from bio_ctxscore.alphabet import PLAIN_CODE, Floats, Integers, encode
from bio_ctxscore.errors import InputError
from bio_ctxscore.formats import html
from bio_ctxscore.formats.coordinates import BACKBONE_ATOMS, Residue, read_residues, residues_of_biopython
from bio_ctxscore.formats.dssp import read_dssp
from bio_ctxscore.formats.entries import warn_skipped
from bio_ctxscore.formats.files import PathLike, stem_of, suffix_of
from bio_ctxscore.formats.records import SequenceRecord, check_length
from bio_ctxscore.inputs import as_sequence, is_instance
from bio_ctxscore.profiles import Profile
from bio_ctxscore.structure.annotation import areas_of, backbone_of, place_oxygens, secondary_structure

STATES = "HGIEBTSC?"
THREE_STATES = "HEC"
_AS_THREE = str.maketrans("GIBTS", "HHECC")
_AS_COIL = str.maketrans("P -.~L", "CCCCCC")
# The theoretical maxima of Tien et al. (2013) in square angstroms, in ACDE... order, then a mean for X.
_LARGEST_AREAS = np.array(
    [129, 167, 193, 223, 240, 104, 224, 197, 236, 201, 224, 195, 159, 225, 274, 155, 172, 174, 285, 263, 200]
)
ACCESSIBILITY_EDGES = (0.05, 0.15, 0.3, 0.5)  # Five classes of about equal size.


def clean_states(states: str, length: int, place: str) -> str:
    """Return DSSP's or PSIPRED's letters as STATES."""
    states = states.upper().translate(_AS_COIL)
    if len(states) != length or not set(states) <= set(STATES):
        raise InputError(f"{place}: secondary structure needs one of {STATES} for each of the {length} residues")
    return states


def clean_accessibility(values: Any, length: int, place: str) -> Floats:
    """Return fractions, with NaN for unknown."""
    values = np.full(length, np.nan) if values is None else np.array(values, float)
    if values.shape != (length,) or (values > 2).any():
        raise InputError(
            f"{place}: accessibility needs a fraction (not a percentage) for each of the {length} residues"
        )
    return np.where(values < 0, np.nan, np.minimum(values, 1))


def three_state_codes(states: str) -> Integers:
    """Return indices into THREE_STATES, with -1 for unknown."""
    return np.array([THREE_STATES.find(state) for state in states.translate(_AS_THREE)])


def accessibility_classes(accessibility: Floats) -> Integers:
    """Return 0 (buried) to 4 (exposed), with -1 for unknown."""
    return np.where(np.isnan(accessibility), -1, np.searchsorted(ACCESSIBILITY_EDGES, accessibility, side="right"))


@dataclass(frozen=True, eq=False, repr=False)
class Template:
    """The residues of one chain that a structure shows.

    `secondary_structure` has DSSP's states HGIEBTS, C for other and ? for unknown. `accessibility` is relative,
    from 0 to 1, with NaN for unknown. `residue_numbers` are the file's own, such as '52A'. `backbone` is
    (length, 4, 3) for N, CA, C and O, or None without coordinates. `hetatm` holds the positions that the file
    gives as HETATM records.
    """

    id: str
    description: str
    letters: str
    secondary_structure: str
    accessibility: Floats
    residue_numbers: Sequence[str]
    chain: str = ""
    backbone: Floats | None = None
    hetatm: Sequence[int] = ()

    @classmethod
    def from_file(cls, path: PathLike, chain: str | None = None) -> Template:
        """Read a PDB, mmCIF or .dssp file. `chain` may be left out if there is one protein chain."""
        return only_chain(read_templates(path), chain, str(path))

    @classmethod
    def from_biopython(cls, entity: Any, chain: str | None = None) -> Template:
        """Take a Bio.PDB structure, model or chain."""
        return only_chain(templates_of_biopython(entity), chain, repr(entity))

    @classmethod
    def from_annotation(cls, sequence: Any, secondary_structure: str, accessibility: Any = None) -> Self:
        """Take a sequence with three or eight states, and relative accessibilities (negative or NaN if unknown)."""
        record = as_sequence(sequence, "template")
        if record is None or not record.letters:
            raise InputError("a template needs a protein sequence")
        length, place = len(record.letters), f"'{record.id}'"
        annotation = clean_states(secondary_structure, length, place), clean_accessibility(accessibility, length, place)
        return cls(*record, *annotation, tuple(map(str, range(1, length + 1))))

    @cached_property
    def profile(self) -> Profile:
        """The bare sequence."""
        return Profile.from_alignment(SequenceRecord(self.id, self.description, self.letters))

    @property
    def three_states(self) -> str:
        """H for helix, E for strand, C for coil and ? for unknown."""
        return self.secondary_structure.translate(_AS_THREE)

    def __len__(self) -> int:
        return len(self.letters)

    def __repr__(self) -> str:
        shares = (f"{self.three_states.count(state) / len(self):.0%}" for state in "HE")
        return "<Template {!r}: {} residues, {} helix, {} strand>".format(self.id, len(self), *shares)

    def _repr_html_(self) -> str:
        shown = {
            "residue": self.letters,
            "state": self.secondary_structure,
            "exposure": html.digits(self.accessibility, 1),
        }
        return html.tracks(repr(self)[1:-1], shown)


def only_chain(templates: list[Template], chain: str | None, place: str) -> Template:
    chosen = [template for template in templates if chain is None or template.chain == chain.strip()]
    if len(chosen) != 1:
        names = ", ".join(repr(template.chain) for template in templates)
        raise InputError(f"{place}: the protein chains are {names}; choose one of them as the chain")
    return chosen[0]


def _by_chain(
    name: str, place: str, residues: Sequence[Any], states: str, areas: Floats, backbone: Floats | None
) -> list[Template]:
    members: dict[str, list[int]] = {}
    for k, residue in enumerate(residues):
        members.setdefault(residue.chain, []).append(k)
    templates, incomplete = [], []
    for chain, rows in members.items():
        check_length(len(rows), place)
        letters, own_states = "".join(residues[k].letter for k in rows), "".join(states[k] for k in rows)
        if own_states.count("?") <= len(rows) / 2:
            relative = np.minimum(areas[rows] / _LARGEST_AREAS[PLAIN_CODE[encode(letters)]], 1)
            numbers, atoms = tuple(residues[k].number for k in rows), None if backbone is None else backbone[rows]
            hetatm = () if backbone is None else tuple(at for at, k in enumerate(rows) if residues[k].is_hetatm)
            templates.append(
                Template(f"{name}_{chain}", "", letters, own_states, relative, numbers, chain, atoms, hetatm)
            )
        else:
            bare = backbone is not None and np.isnan(np.delete(backbone[rows], BACKBONE_ATOMS.index("CA"), 1)).all()
            cause = "there are only C-alpha atoms" if bare else "most residues lack backbone atoms"
            incomplete.append(f"{place}, chain '{chain}': {cause}; rebuild the backbone first, as with PULCHRA")
    if not templates:
        raise InputError(incomplete[0])
    for cause in incomplete:
        warn_skipped(cause)
    return templates if len(templates) > 1 else [replace(templates[0], id=name)]


def _annotate(name: str, place: str, residues: list[Residue]) -> list[Template]:
    """Annotate all chains together, as DSSP does: sheets and burial cross between them."""
    if not all(abs(x) < 1e6 for residue in residues for position in residue.atoms.values() for x in position):
        raise InputError(f"{place}: some coordinates are not numbers of a protein's size; the file is damaged")
    place_oxygens(residues)
    backbone = backbone_of(residues)
    states = secondary_structure(backbone, "".join(residue.letter for residue in residues))
    return _by_chain(name, place, residues, states, areas_of(residues), backbone)


def read_templates(path: PathLike) -> list[Template]:
    """Return each protein chain in a PDB, mmCIF or .dssp file."""
    if suffix_of(path) != ".dssp":
        return _annotate(stem_of(path), str(path), read_residues(path))
    residues = read_dssp(path)
    letters = "".join(residue.letter for residue in residues)
    if not (letters.isascii() and letters.isalpha()):
        raise InputError(f"{path}: the residue column holds something other than amino acids")
    states = clean_states("".join(residue.state for residue in residues), len(residues), str(path))
    return _by_chain(stem_of(path), str(path), residues, states, np.array([r.area for r in residues]), None)


def is_biopython_structure(value: Any) -> bool:
    return is_instance(value, "Bio.PDB.Entity", "Entity") and value.level in "SMC"


def templates_of_biopython(entity: Any) -> list[Template]:
    root = entity
    while root.parent is not None:
        root = root.parent
    name = "_".join(str(root.id).split()) or "structure"
    templates = _annotate(name, repr(entity), residues_of_biopython(entity, repr(entity)))
    return [only_chain(templates, entity.id, repr(entity))] if entity.level == "C" else templates


def is_structure(value: Any) -> bool:
    return isinstance(value, Template) or is_biopython_structure(value)


def as_template(value: Any) -> Template | None:
    """Return a template for one or for a Bio.PDB object, and None for anything else."""
    if not is_structure(value):
        return None
    return value if isinstance(value, Template) else Template.from_biopython(value)
