"""Reading any alignment file."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, islice

from bio_ctxscore.errors import InputError
from bio_ctxscore.formats.a3m import parse_a3m, split_annotations
from bio_ctxscore.formats.blocks import parse_clustal, parse_stockholm
from bio_ctxscore.formats.files import PathLike, open_text, stem_of, suffix_of
from bio_ctxscore.formats.records import MSA, refuse_nucleotides

ALIGNMENT_SUFFIXES = {".a3m", ".a2m", ".sto", ".stk", ".sth", ".stockholm", ".aln", ".clustal", ".clw", ".afa"}
_CLUSTAL_TITLES = ("CLUSTAL", "MUSCLE", "PROBCONS", "MSAPROBS", "KALIGN", "BIOPYTHON")


def _parse(path: PathLike) -> Iterator[MSA]:
    place, stem = str(path), stem_of(path)
    with open_text(path) as file:
        first = next((line for line in file if line.strip()), "").lstrip()
        if first.upper().startswith("# STOCKHOLM"):
            alignments = parse_stockholm(chain([first], file), place)
            opening = list(islice(alignments, 2))
            if not opening:
                raise InputError(f"{place}: the file holds no alignment")
            for number, msa in enumerate(chain(opening, alignments), 1):
                yield replace(msa, id=msa.id or (stem if len(opening) == 1 else f"{stem}_{number}"))
        elif first.upper().startswith(_CLUSTAL_TITLES):
            yield parse_clustal(file, place)
        else:
            text = first + file.read()
            if suffix_of(path) not in (".a3m", ".a2m"):
                headers, bodies, annotations = split_annotations(text, place)
                rows = ["".join(body.split()) for body in bodies]
                # Unequal rows that mix cases are A3M under another name, as from a pipe.
                if len(set(map(len, rows))) == 1 or all(row == row.upper() for row in rows):
                    msa = MSA.from_rows(headers, rows, place, annotations)
                    yield replace(msa, id=msa.id or stem)
                    return
            yield from parse_a3m(text, place, stem)


def read_alignments(path: PathLike) -> Iterator[MSA]:
    """Yield the alignments in an A3M, A2M, Stockholm, Clustal or aligned FASTA file."""
    for msa in _parse(path):
        refuse_nucleotides(msa.letters, str(path))
        yield msa
