"""Clustal alignments."""

from collections.abc import Iterable
from typing import IO

from bio_ctxscore.formats.blocks import Rows, row_names
from bio_ctxscore.formats.records import MSA

CLUSTAL_TITLES = ("CLUSTAL", "MUSCLE", "PROBCONS", "MSAPROBS", "KALIGN", "BIOPYTHON")
_WIDTH = 60


def parse_clustal(lines: Iterable[str], place: str) -> MSA:
    """Parse the lines after the title."""
    rows = Rows(place)
    for number, line in enumerate(lines, 2):
        if line.strip(" \t\n*:."):
            rows.add(line, number)
        else:
            rows.end_block()
    return rows.alignment({})


def write_clustal(file: IO[str], msa: MSA) -> None:
    names, rows = row_names(msa.headers), [row.replace("*", "X") for row in msa.gapped_rows()]
    margin = max(map(len, names)) + 4
    file.write("CLUSTAL W (1.83) multiple sequence alignment\n\n")
    for start in range(0, len(rows[0]), _WIDTH):
        parts = [row[start : start + _WIDTH] for row in rows]
        marks = "".join(
            "*" if len(set(column)) == 1 and "-" not in column else " " for column in zip(*parts, strict=True)
        )
        file.write("\n")
        file.writelines(f"{name:<{margin}}{part}\n" for name, part in zip([*names, ""], [*parts, marks], strict=True))
