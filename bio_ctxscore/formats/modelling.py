"""Alignments for homology modelling: MODELLER's PIR, and the template's backbone as PDB."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bio_ctxscore.alphabet import AMINO_ACIDS, Floats, Integers
from bio_ctxscore.errors import InputError
from bio_ctxscore.formats.coordinates import BACKBONE_ATOMS

_RESIDUE_NAMES = "ALA CYS ASP GLU PHE GLY HIS ILE LYS LEU MET ASN PRO GLN ARG SER THR VAL TRP TYR"
_NAME_OF_LETTER = dict(zip(AMINO_ACIDS, _RESIDUE_NAMES.split(), strict=True))
_NAME_OF_LETTER |= {"B": "ASX", "Z": "GLX", "U": "SEC", "O": "PYL"}
_LONGEST_STRANDED = 4  # Longer runs do match the structural alignment at times.
# mkdssp needs HEADER, and names the molecule from COMPND. The unit cell is that of a structure with no crystal.
_PDB_HEADER = (
    "HEADER    THEORETICAL MODEL",
    "COMPND    MOL_ID: 1;",
    "COMPND   2 MOLECULE: BACKBONE MODEL;",
    "COMPND   3 CHAIN: A",
    "CRYST1    1.000    1.000    1.000  90.00  90.00  90.00 P 1           1",
)


class Entry(NamedTuple):
    """A protein, with the rising `positions` of the residues that a PIR file lists."""

    name: str
    letters: str
    positions: Integers


def without_stranded_ends(pairs: Integers) -> Integers:
    """Drop the few aligned pairs (k, 2) at either end that a gap longer than themselves parts from the rest."""
    for _ in range(2):
        while len(breaks := np.flatnonzero(gaps := np.abs(np.diff(pairs, axis=0)).max(axis=1) - 1)):
            run = breaks[0] + 1
            if run > _LONGEST_STRANDED or run >= gaps[breaks[0]] or 2 * run > len(pairs):
                break
            pairs = pairs[run:]
        pairs = pairs[::-1]
    return pairs


def _code(name: str) -> str:
    return re.sub(r"[:\s]", "_", name)


def _pir_entry(name: str, fields: Sequence[str], row: str) -> str:
    row = row.replace("*", "X") + "*"
    lines = [f">P1;{name}", ":".join([*fields, "", "", "", ""])]
    return "\n".join(lines + [row[start : start + 75] for start in range(0, len(row), 75)]) + "\n"


def _gapped_rows(template: Entry, query: Entry, pairs: Integers) -> tuple[str, str]:
    first, second = ("".join(entry.letters[k] for k in entry.positions) for entry in (template, query))
    pairs = pairs[np.isin(pairs[:, 0], template.positions)]
    places = zip(template.positions.searchsorted(pairs[:, 0]), query.positions.searchsorted(pairs[:, 1]), strict=True)
    top, bottom, next_i, next_j = "", "", 0, 0
    for i, j in [*places, (len(first), len(second))]:
        top += first[next_i:i] + "-" * (j - next_j) + first[i : i + 1]
        bottom += "-" * (i - next_i) + second[next_j : j + 1]
        next_i, next_j = i + 1, j + 1
    return top, bottom


def pir(template: Entry, query: Entry, pairs: Integers, file: str, chain: str, numbers: Sequence[str]) -> str:
    """`pairs` (k, 2) are aligned positions, the template's first. `numbers` are the file's, one a position."""
    if re.search(r"[:\n]", file):
        raise InputError(f"{file!r}: PIR cannot name a file with a colon or a line break; rename the file")
    rows, name, query_name = _gapped_rows(template, query, pairs), _code(template.name), _code(query.name)
    query_name += "_query" * (query_name == name)  # MODELLER finds entries by name.
    (first, last), (start, end) = template.positions[[0, -1]], query.positions[[0, -1]] + 1
    structure = _pir_entry(name, ["structureX", file, numbers[first], chain, numbers[last], chain], rows[0])
    return f"{structure}\n{_pir_entry(query_name, ['sequence', query_name, str(start), '', str(end), ''], rows[1])}"


def backbone_pdb(letters: str, positions: Integers, backbone: Floats) -> str:
    """Return a PDB file that gives the query's residues at `positions` the atoms (positions, 4, 3)."""
    if positions[-1] >= 9999 or np.nanmin(backbone) <= -1000 or np.nanmax(backbone) >= 10_000:
        raise InputError("the PDB format cannot hold residue numbers past 9999 or coordinates this large; use pir")
    lines: list[str] = []
    for position, atoms in zip(positions.tolist(), backbone.tolist(), strict=True):
        residue = f"{_NAME_OF_LETTER.get(letters[position], 'UNK')} A{position + 1:4d}"
        for name, (x, y, z) in zip(BACKBONE_ATOMS, atoms, strict=True):
            if not np.isnan(x):
                place = f"{x:8.3f}{y:8.3f}{z:8.3f}"
                lines.append(f"ATOM  {len(lines) + 1:5d}  {name:<3} {residue}    {place}  1.00  0.00{name[0]:>12}  ")
    lines.append(f"TER   {len(lines) + 1:5d}      {residue}")
    return "".join(f"{line:<80}\n" for line in [*_PDB_HEADER, *lines, "END"])
