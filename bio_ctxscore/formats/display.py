"""A pairwise alignment for people to read. Paths are (k, 2) corners, the target's coordinate first."""

from collections.abc import Mapping, Sequence
from itertools import pairwise

from bio_ctxscore.alphabet import Integers

_WIDTH = 60


def gapped(text: str, corners: Integers, side: int, gap: str = "-") -> str:
    """Spread one character a residue over the path's columns. `side` is 0 for the target and 1 for the query."""
    steps = pairwise(corners.tolist())
    return "".join(text[a[side] : b[side]] or gap * (b[1 - side] - a[1 - side]) for a, b in steps)


def display_alignment(
    target: str,
    query: str,
    corners: Integers,
    tracks: Mapping[str, tuple[int, str]] | None = None,
    target_numbers: Sequence[object] | None = None,
) -> str:
    """Return numbered blocks. `tracks` maps a label to a side and one character for each of its residues."""
    rows = gapped(target, corners, 0), gapped(query, corners, 1)
    marks = "".join("|" if a == b else " " if "-" in (a, b) else "." for a, b in zip(*rows, strict=True))
    extras = {label: gapped(text, corners, side, " ") for label, (side, text) in (tracks or {}).items()}
    numbers = target_numbers or range(1, len(target) + 1), range(1, len(query) + 1)
    used, lines = corners[0].tolist(), []
    for start in range(0, len(marks), _WIDTH):
        block = slice(start, start + _WIDTH)
        for side, label in enumerate(("target", "query")):
            piece = rows[side][block]
            count = len(piece) - piece.count("-")
            first, last = (numbers[side][used[side] + k] for k in (0, count - 1)) if count else ("", "")
            lines.append(f"{label:<9} {first!s:>6} {piece} {last}")
            used[side] += count
            if side == 0:
                lines.append(f"{'':16} {marks[block]}")
        lines += [f"{label:<16} {row[block]}" for label, row in extras.items()] + [""]
    return "".join(f"{line.rstrip()}\n" for line in lines)
