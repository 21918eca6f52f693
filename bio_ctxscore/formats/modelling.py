"""Alignments for homology modelling: MODELLER's PIR, and the template's backbone as PDB."""

import re
from collections.abc import Sequence

import numpy as np

from bio_ctxscore.alphabet import AMINO_ACIDS, Floats, Integers
from bio_ctxscore.errors import InputError
from bio_ctxscore.formats.coordinates import BACKBONE_ATOMS

_RESIDUE_NAMES = "ALA CYS ASP GLU PHE GLY HIS ILE LYS LEU MET ASN PRO GLN ARG SER THR VAL TRP TYR"
_NAME_OF_LETTER = dict(zip(AMINO_ACIDS, _RESIDUE_NAMES.split(), strict=True))
_NAME_OF_LETTER |= {"B": "ASX", "Z": "GLX", "U": "SEC", "O": "PYL"}


def _field(text: str) -> str:
    return re.sub(r"[:\s]", "_", text)


def _pir_entry(name: str, fields: Sequence[str], row: str) -> str:
    row = row.replace("*", "X") + "*"
    lines = [f">P1;{_field(name)}", ":".join([*map(_field, fields), "", "", "", ""])]
    return "\n".join(lines + [row[start : start + 75] for start in range(0, len(row), 75)]) + "\n"


def pir(
    template: str,
    file: str,
    chain: str,
    ends: tuple[str, str],
    query: str,
    span: tuple[int, int],
    rows: tuple[str, str],
) -> str:
    """`ends` are the numbers of the template's first and last residue shown, and `span` is the query's range."""
    structure = _pir_entry(template, ["structureX", file, ends[0], chain, ends[1], chain], rows[0])
    query = f"{query}_query" if query == template else query  # MODELLER finds entries by name.
    return f"{structure}\n{_pir_entry(query, ['sequence', query, str(span[0] + 1), '', str(span[1]), ''], rows[1])}"


def backbone_pdb(letters: str, positions: Integers, backbone: Floats) -> str:
    """Return ATOM records that give the query's residues at `positions` the atoms (positions, 4, 3)."""
    if len(positions) and (positions[-1] >= 9999 or np.nanmin(backbone) <= -1000 or np.nanmax(backbone) >= 10_000):
        raise InputError("the PDB format cannot hold residue numbers past 9999 or coordinates this large; use pir")
    lines: list[str] = []
    for position, atoms in zip(positions.tolist(), backbone.tolist(), strict=True):
        residue = f"{_NAME_OF_LETTER.get(letters[position], 'UNK')} A{position + 1:4d}"
        for name, (x, y, z) in zip(BACKBONE_ATOMS, atoms, strict=True):
            if not np.isnan(x):
                place = f"{x:8.3f}{y:8.3f}{z:8.3f}"
                lines.append(f"ATOM  {len(lines) + 1:5d}  {name:<3} {residue}    {place}  1.00  0.00{name[0]:>12}  ")
    return "\n".join([*lines, "TER".ljust(80), "END".ljust(80), ""])
