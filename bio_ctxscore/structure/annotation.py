"""Secondary structure by Kabsch and Sander's rules, and accessible area."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bio_ctxscore.alphabet import Floats, Integers
from bio_ctxscore.formats.coordinates import BACKBONE_ATOMS, Residue
from bio_ctxscore.kernels.geometry import CA, OXYGEN, C, N, accessible_areas, bond_index, hydrogen_bonds

_RADII = {"N": 1.65, "CA": 1.87, "C": 1.76, "O": 1.4}  # DSSP's; side-chain atoms have 1.8.
_MISSING = (np.nan,) * 3
_CARBONYL_LENGTH = 1.23  # Angstroms.


def backbone_of(residues: Sequence[Residue]) -> Floats:
    """Return (residues, 4, 3), with NaN for missing atoms."""
    return np.array([[residue.atoms.get(name, _MISSING) for name in BACKBONE_ATOMS] for residue in residues])


def _unit(vectors: Floats) -> Floats:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-6)


def place_oxygens(residues: Sequence[Residue]) -> None:
    """Add each missing carbonyl O, in the plane of its peptide bond, or at a chain's end in that of N, CA and C."""
    backbone = backbone_of(residues)
    to_alpha, to_next = _unit(backbone[:, CA] - backbone[:, C]), np.roll(backbone[:, N], -1, axis=0) - backbone[:, C]
    bonded = np.linalg.norm(to_next, axis=1, keepdims=True) < 2.5
    outwards = np.where(bonded, -to_alpha - _unit(to_next), _unit(backbone[:, CA] - backbone[:, N]))
    oxygens = backbone[:, C] + _CARBONYL_LENGTH * _unit(outwards)
    for residue, position in zip(residues, oxygens.round(3).tolist(), strict=True):
        if "O" not in residue.atoms and np.isfinite(position).all():
            residue.atoms["O"] = tuple(position)


def areas_of(residues: Sequence[Residue]) -> Floats:
    atoms = np.array([position for residue in residues for position in residue.atoms.values()])
    radii = np.array([_RADII.get(name, 1.8) for residue in residues for name in residue.atoms])
    owners = np.repeat(np.arange(len(residues)), [len(residue.atoms) for residue in residues])
    return np.bincount(owners, accessible_areas(atoms, radii)).astype(float)


class _Bonds:
    def __init__(self, backbone: Floats, is_proline: Integers) -> None:
        self.count = len(backbone)
        broken = np.append(True, np.linalg.norm(backbone[1:, N] - backbone[:-1, C], axis=1) > 2.5)
        self.segment = np.cumsum(broken)
        carbonyl = np.roll(backbone[:, C] - backbone[:, OXYGEN], 1, axis=0)
        hydrogens = backbone[:, N] + _unit(carbonyl)
        self.acceptors = hydrogen_bonds(backbone, hydrogens, ~broken & ~is_proline, *bond_index(backbone))

    def joins(self, carbonyl: Integers, amide: Integers) -> Integers:
        return (self.acceptors[amide.clip(0, self.count - 1)] == carbonyl[:, None]).any(axis=1) & (amide < self.count)

    def unbroken(self, first: Integers, last: Integers) -> Integers:
        inside = (first >= 0) & (last < self.count)
        return inside & (self.segment.take(first, mode="clip") == self.segment.take(last, mode="clip"))


@dataclass
class _Ladder:
    """Bridges from (i, j) to (last_i, last_j). Along it j moves in `direction`, 1 if the strands are parallel."""

    direction: int
    i: int
    j: int
    last_i: int
    last_j: int


def _ladders(bonds: _Bonds) -> list[_Ladder]:
    donors, slots = np.nonzero(bonds.acceptors >= 0)
    ends = np.column_stack([donors, bonds.acceptors[donors, slots]])
    near = np.sort((ends[:, None] + np.array([(0, 0), (-1, 0), (0, 1), (-1, 1)])).reshape(-1, 2), axis=1)
    i, j = np.unique(near[near[:, 1] - near[:, 0] >= 3], axis=0).T
    whole, joins = bonds.unbroken(i - 1, i + 1) & bonds.unbroken(j - 1, j + 1), bonds.joins
    parallel = (joins(i - 1, j) & joins(j, i + 1)) | (joins(j - 1, i) & joins(i, j + 1))
    antiparallel = (joins(i, j) & joins(j, i)) | (joins(i - 1, j + 1) & joins(j - 1, i + 1))
    ladders, growing = [], dict[tuple[int, int, int], _Ladder]()
    for a, b, direction in np.column_stack([i, j, np.where(parallel, 1, -1)])[
        whole & (parallel | antiparallel)
    ].tolist():
        ladder = growing.pop((a - 1, b - direction, direction), None)
        if ladder is None:
            ladders.append(ladder := _Ladder(direction, a, b, a, b))
        ladder.last_i, ladder.last_j = a, b
        growing[a, b, direction] = ladder
    return _bridge_bulges(ladders, bonds.segment)


def _bridge_bulges(ladders: list[_Ladder], segment: Integers) -> list[_Ladder]:
    """Join ladders that are at most one residue apart on one strand and four on the other."""
    joined: list[_Ladder] = []
    reachable: list[_Ladder] = []
    for ladder in ladders:
        reachable = [earlier for earlier in reachable if ladder.i - earlier.last_i < 6]
        for earlier in reachable:
            step_i, step_j = ladder.i - earlier.last_i, (ladder.j - earlier.last_j) * ladder.direction
            near = step_i > 0 and 0 <= step_j < 6 and min(step_i, step_j) < 3
            whole = segment[earlier.i] == segment[ladder.i] and segment[earlier.j] == segment[ladder.j]
            if near and whole and earlier.direction == ladder.direction:
                earlier.last_i, earlier.last_j = ladder.last_i, ladder.last_j
                break
        else:
            joined.append(ladder)
            reachable.append(ladder)
    return joined


def _states(backbone: Floats, is_proline: Integers) -> list[str]:
    bonds, everyone = _Bonds(backbone, is_proline), np.arange(len(backbone))
    states = ["C"] * len(backbone)
    for ladder in sorted(_ladders(bonds), key=lambda ladder: ladder.last_i > ladder.i):
        for start, stop in (ladder.i, ladder.last_i), sorted((ladder.j, ladder.last_j)):
            states[start : stop + 1] = ("E" if ladder.last_i > ladder.i else "B") * (stop + 1 - start)
    turns = {n: bonds.joins(everyone, everyone + n) & bonds.unbroken(everyone, everyone + n) for n in (4, 3, 5)}
    for n, state, replaceable in (4, "H", set("CEBH")), (3, "G", set("CG")), (5, "I", set("CHI")):
        for start in (np.flatnonzero(turns[n][:-1] & turns[n][1:]) + 1).tolist():
            if replaceable.issuperset(states[start : start + n]):
                states[start : start + n] = state * n
    alphas, turning = backbone[:, CA], np.zeros(len(backbone), bool)
    for n, starts in turns.items():
        turning[np.flatnonzero(starts)[:, None] + np.arange(1, n)] = True
    before, after = alphas - np.roll(alphas, 2, axis=0), np.roll(alphas, -2, axis=0) - alphas
    straight = np.cos(np.radians(70)) * np.linalg.norm(before, axis=1) * np.linalg.norm(after, axis=1)
    bent = ((before * after).sum(axis=1) < straight) & bonds.unbroken(everyone - 2, everyone + 2)
    loops = np.where(turning, "T", np.where(bent, "S", "C"))
    return [loop if state == "C" else state for state, loop in zip(states, loops.tolist(), strict=True)]


def secondary_structure(backbone: Floats, letters: str) -> str:
    """Return DSSP's states HGIEBTS, with C for other and ? where backbone atoms are missing."""
    whole = ~np.isnan(backbone).any(axis=(1, 2))
    states = np.full(len(backbone), "?")
    if whole.any():
        states[whole] = _states(backbone[whole], (np.array(list(letters)) == "P")[whole])
    return "".join(states)
