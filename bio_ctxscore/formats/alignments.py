"""Reading and writing any alignment file."""

import io
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from string import ascii_lowercase, ascii_uppercase
from typing import IO, Any

from bio_ctxscore.alphabet import Floats
from bio_ctxscore.errors import SettingError
from bio_ctxscore.formats.a3m import read_a3m, row_header, split_annotations, write_a3m
from bio_ctxscore.formats.clustal import CLUSTAL_TITLES, parse_clustal, write_clustal
from bio_ctxscore.formats.coordinates import STRUCTURE_SUFFIXES
from bio_ctxscore.formats.fasta import FASTA_SUFFIXES, SEQUENCE_SUFFIXES
from bio_ctxscore.formats.files import PathLike, open_text, stem_of, suffix_of, write_atomically
from bio_ctxscore.formats.flat_files import reading_with_biopython
from bio_ctxscore.formats.hmmer import HMM_SUFFIXES
from bio_ctxscore.formats.records import MSA, split_header
from bio_ctxscore.formats.stockholm import read_stockholm, write_stockholm

_FORMAT_OF_SUFFIX = (
    {".a3m": "a3m", ".a2m": "a2m", ".afa": "fasta"}
    | dict.fromkeys((".sto", ".stk", ".sth", ".stockholm"), "stockholm")
    | dict.fromkeys((".aln", ".clustal", ".clw"), "clustal")
)
ALIGNMENT_SUFFIXES = {*_FORMAT_OF_SUFFIX, ".msf", ".phy", ".phylip"}
ALIGNMENT_FORMATS = tuple(dict.fromkeys(_FORMAT_OF_SUFFIX.values()))
_BLOCK = 1 << 22
_STATE_OF_CHARACTER = str.maketrans(ascii_uppercase + ascii_lowercase, "-" * 26 + "." * 26)
_MSF_HEADER = re.compile(r"^[^>\n]*\bMSF: +\d+ +Type:.*\.\.[ \t]*$", re.MULTILINE)
_PHYLIP_HEADER = re.compile(r"\s*\d+[ \t]+\d+[ \t]*\n")


def _with_biopython(text: str, format: str, place: str) -> MSA:
    from Bio import Align, AlignIO

    with reading_with_biopython(place, format.upper()):
        if format == "msf":
            named = [(row.id, str(row.seq)) for row in AlignIO.read(io.StringIO(text), format)]
        else:
            alignment = Align.read(io.StringIO(text), format)
            named = [(record.id, row) for record, row in zip(alignment.sequences, alignment, strict=True)]
    return MSA.from_rows([name for name, _ in named], [row for _, row in named], place)


def _aligned_fasta(text: str, place: str) -> MSA | None:
    """Return None for A3M or A2M under another name, as from a pipe."""
    headers, bodies, annotations = split_annotations(text, place)
    rows = ["".join(body.split()) for body in bodies]
    if any(row != row.upper() for row in rows):
        is_a2m = "." in "".join(rows) and len({row.translate(_STATE_OF_CHARACTER) for row in rows}) == 1
        if is_a2m or len(set(map(len, rows))) > 1:
            return None
    return MSA.from_rows(headers, rows, place, annotations)


def _parse(file: IO[str], suffix: str, place: str, stem: str) -> Iterable[MSA]:
    first = next((line for line in file if line.strip()), "").lstrip()
    if first.upper().startswith("# STOCKHOLM"):
        return read_stockholm(chain([first], file), place, stem)
    if first.upper().startswith(CLUSTAL_TITLES):
        return [parse_clustal(file, place)]
    if suffix in (".a3m", ".a2m"):
        return read_a3m(chain([first], iter(partial(file.read, _BLOCK), "")), place, stem)
    text = first + file.read()
    if header := _MSF_HEADER.search(text, 0, 1 << 14):  # Biopython knows only some programs' first lines.
        return [_with_biopython(f"PileUp\n\n{header[0].rstrip()}{text[header.end() :]}", "msf", place)]
    if _PHYLIP_HEADER.match(text):
        return [_with_biopython(text, "phylip", place)]
    is_a3m = "\0" in text or (suffix != ".afa" and re.match(r"#[^\s#]", text))
    msa = None if is_a3m else _aligned_fasta(text, place)
    return read_a3m([text], place, stem) if msa is None else [replace(msa, id=msa.id or stem)]


def read_alignments(path: PathLike) -> Iterator[MSA]:
    """Yield the alignments in an A3M, A2M, Stockholm, Clustal, MSF, PHYLIP, PIR or aligned FASTA file."""
    with open_text(path) as file:
        for msa in _parse(file, suffix_of(path), str(path), stem_of(path)):
            msa.refuse_nucleotides(str(path))
            yield msa


def alignment_format(path: PathLike, default: str = "a3m") -> str:
    """Return the one of ALIGNMENT_FORMATS that a file of this name is to hold, if the name says so."""
    suffix = suffix_of(path)
    if suffix in FASTA_SUFFIXES:
        return "fasta"
    if (
        suffix
        in (ALIGNMENT_SUFFIXES | SEQUENCE_SUFFIXES | STRUCTURE_SUFFIXES | HMM_SUFFIXES) - _FORMAT_OF_SUFFIX.keys()
    ):
        raise SettingError(f"{path}: an alignment cannot be written as {suffix}; use .a3m, .a2m, .sto, .afa or .aln")
    return _FORMAT_OF_SUFFIX.get(suffix, default)


def write_alignment_to(
    file: IO[str],
    msa: MSA,
    format: str,
    *,
    residue_posteriors: Sequence[Floats] | None = None,
    column_posteriors: Floats | None = None,
) -> None:
    """As `write_alignment`, to an open file in one of ALIGNMENT_FORMATS."""
    if format == "stockholm":
        write_stockholm(file, msa, residue_posteriors, column_posteriors)
    elif format == "clustal":
        write_clustal(file, msa)
    elif format == "a3m":
        if msa.id and msa.id != split_header(msa.headers[0])[0].removesuffix("_consensus" * msa.master_is_consensus):
            file.write(f"#{' '.join([msa.id, *msa.description.split()])}\n")
        write_a3m(file, msa)
    elif format in ("a2m", "fasta"):
        for header, row in zip(msa.headers, msa.a2m_rows(), strict=True):
            file.write(f">{row_header(header)}\n{row if format == 'a2m' else row.upper().replace('.', '-')}\n")
    else:
        raise SettingError(f"'{format}' is not an alignment format; use one of {', '.join(ALIGNMENT_FORMATS)}")


def write_alignment(
    path: PathLike,
    msa: MSA,
    inputs: Iterable[Any] = (),
    *,
    residue_posteriors: Sequence[Floats] | None = None,
    column_posteriors: Floats | None = None,
) -> None:
    """Write A3M, A2M, Stockholm, aligned FASTA or Clustal, as the name says, and never over one of `inputs`.

    Stockholm alone has a place for posterior probabilities. `residue_posteriors` has an array a row, with a value
    for each of its residues, inserted ones too. `column_posteriors` has a value for each match column.
    """
    format = alignment_format(path)
    with write_atomically(path, inputs=inputs) as file:
        write_alignment_to(
            file, msa, format, residue_posteriors=residue_posteriors, column_posteriors=column_posteriors
        )
