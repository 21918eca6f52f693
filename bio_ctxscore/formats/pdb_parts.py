"""Cutting a PDB file wherever a chain may end. Gemmi alone would fuse chains that share an id, and stop at END."""

from collections.abc import Iterator
from typing import NamedTuple

from bio_ctxscore.formats.entries import warn_skipped


class Part(NamedTuple):
    """Atom lines, without the segment id, that hold no residue twice."""

    segment: str
    lines: list[str]


def _first_models(text: str, place: str) -> Iterator[str]:
    """Yield the ATOM, HETATM and TER lines of the first model, and of each other structure that follows an END."""
    structures, reading, has_atoms = [list[str]()], True, False
    for line in text.split("\n"):
        line = line.lstrip("\ufeff")
        record = line[:6].rstrip().upper()
        if record.startswith(("ATOM", "HETATM", "TER")):
            if reading:
                structures[-1].append(line)
                has_atoms = True
        elif record in ("MODEL", "ENDMDL"):
            reading = not has_atoms
        elif record == "END":
            structures.append([])
            reading, has_atoms = True, False
    seen, frames = set(), 0
    for lines in filter(None, structures):
        if (atoms := "".join(line[12:27] for line in lines)) in seen:
            frames += 1
        else:
            seen.add(atoms)
            yield from (*lines, "TER")
    if frames:
        warn_skipped(f"{place}, {frames} repeats of its atoms after END: as of models, only the first is read")


def pdb_parts(text: str, place: str) -> list[Part]:
    """Cut at TER, at END, at a new segment id, and where the numbering starts again with numbers already used."""
    parts, segment, lines = [], "", list[str]()
    alphas: dict[str, int] = {}  # Where each C-alpha stands in `lines`.
    restart, last = 0, ""  # The last line at which the numbering fell.

    def cut(stop: int) -> None:
        nonlocal lines, alphas, restart
        if any(k < stop for k in alphas.values()):
            parts.append(Part(segment, lines[:stop]))
        lines, alphas, restart = lines[stop:], {key: k - stop for key, k in alphas.items() if k >= stop}, 0

    for line in _first_models(text, place):
        if line[:3].upper() == "TER":
            cut(len(lines))
            segment = ""
            continue
        own, residue = line[72:76].strip(), line[20:27]
        if own and segment and own != segment and residue != last:
            cut(len(lines))
        segment = own or segment
        if residue[:2] != last[:2] or _falls(last[2:6], residue[2:6]):
            restart = len(lines)
        last = residue
        if line[12:16].strip() == "CA":
            if alphas.get(key := line[16:17] + residue, restart) < restart:
                cut(restart)
            alphas[key] = len(lines)
        lines.append(f"{line[:72]}    {line[76:78]}" if own else line[:78])
    return parts


def _falls(before: str, after: str) -> bool:
    try:
        return before != after and int(after) < int(before)
    except ValueError:  # Hybrid-36, past 9999.
        return False
