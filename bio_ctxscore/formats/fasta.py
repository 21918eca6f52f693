"""Sequence files: FASTA, whose '>' records A3M and aligned FASTA share, and flat files."""

import io
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import chain, islice

from bio_ctxscore.alphabet import MAX_LENGTH
from bio_ctxscore.errors import EmptyRecordError, InputError
from bio_ctxscore.formats.entries import closed_entries, read_each, warn_skipped
from bio_ctxscore.formats.files import PathLike, open_text, stem_of
from bio_ctxscore.formats.flat_files import parse_flat_entry, without_pir_title
from bio_ctxscore.formats.records import (
    SET_TYPE,
    SequenceRecord,
    clean_chains,
    plain_letters,
    refuse_nucleotides,
    split_header,
)

FASTA_SUFFIXES = {".fa", ".fasta", ".faa", ".fas", ".fsa", ".mfa", ".pep", ".aa"}
SEQUENCE_SUFFIXES = FASTA_SUFFIXES | {".pir", ".nbrf", ".gp", ".gpff", ".genpept", ".swiss"}
_BLOCK = 1 << 20
_BASES = "ACGTUN"
_LONGEST_RECORD = 200 * MAX_LENGTH  # Characters, with layout and gaps.
_FIRST_RECORD = re.compile(r"^[ \t\ufeff]*>", re.MULTILINE)
_RECORD_START = re.compile(r"\n[ \t\ufeff]*>")
_COMMENT = re.compile(r"^[ \t\ufeff]*[;#!].*", re.MULTILINE)
_FLAT_FILE = re.compile(r"^(?:(?P<genbank>LOCUS  )|(?P<swiss>ID   .* AA\.)|(?P<embl>ID   .* BP\.))", re.MULTILINE)
_OTHER_TYPE = re.compile(
    r"\A\s*(?:(?P<alignment># STOCKHOLM|CLUSTAL|MUSCLE|PileUp|!!AA_MULT|#A3M#|#[\d,]+\t\d)|(?P<hmm>HMMER\d|HHsearch))"
    r"|^(?P<structure>ATOM  |HETATM|HEADER    |_atom_site\.|_entry\.id)",
    re.MULTILINE,
)


def _preamble(text: str) -> str:
    """Return what stands before the first '>' line."""
    return text[: found.start()] if (found := _FIRST_RECORD.search(text)) else text


def starts_like_sequences(path: PathLike) -> bool:
    with open_text(path) as file:
        opening = _COMMENT.sub("", file.read(1 << 14)).lstrip()
    return opening.startswith(">") or bool(_FLAT_FILE.match(opening))


def split_records(blocks: Iterable[str], place: str) -> Iterator[tuple[str, str]]:
    """Yield (header, body) from consecutive blocks of text."""
    blocks = iter(blocks)
    pending = next(blocks, "")
    preamble = _preamble(pending)
    text, pending = _COMMENT.sub("", preamble).strip(" \t\n\ufeff"), pending[len(preamble) :]
    if text.startswith("@"):
        raise InputError(f"{place}: this looks like FASTQ; translate the reads and save them as FASTA")
    if not pending:
        cause = f"expected a '>name' line, not {text[:20]!r}; save it as FASTA in UTF-8"
        raise InputError(f"{place}: {cause if text else 'the file is empty'}")
    if text:
        warn_skipped(f"{place}, the text before the first '>': {text[:30]!r}")
    pending = pending.partition(">")[2]
    for block in chain(blocks, ["\n>"]):
        *records, pending = _RECORD_START.split(pending + block)
        if len(pending) > _LONGEST_RECORD:
            record = f"{place}, record '{split_header(pending[:100])[0]}'"
            refuse_nucleotides(pending[-100_000:].replace("\n", ""), record)
            raise InputError(f"{record}: past the limit of {MAX_LENGTH:,} residues; split it")
        for record in records:
            header, _, body = record.partition("\n")
            yield header, (_COMMENT.sub("", body) if ";" in body or "#" in body or "!" in body else body)


def _refuse_alignment(records: list[tuple[str, str]], place: str) -> None:
    """Raise if the records have gaps and one width, be it with their lower case or, as in A3M, without."""
    if not any("-" in body or "." in body for _, body in records):
        return
    with suppress(InputError):  # Reading the record reports that.
        records = [without_pir_title(*record, place) for record in records]
    rows = ["".join(body.split()) for _, body in records]
    gapped = [k for k, row in enumerate(rows) if "-" in row or "." in row.removesuffix(".")]
    widths = {len(row) for row in rows}, {len(re.sub("[a-z.]", "", row)) for row in rows}
    if gapped and len(rows) > 1 and any(len(each) == 1 and each != {0} for each in widths):
        raise InputError(
            f"{place}, record '{split_header(records[gapped[0]][0])[0]}': it has gaps and all records have one width, "
            f"so this is an alignment; {SET_TYPE.format('alignment')}, or remove the gaps"
        )


def _chains(header: str, body: str, place: str, default_id: str) -> list[SequenceRecord]:
    name, description = split_header(header)
    name = name or default_id
    place = f"{place}, record '{name}'"
    if not (records := clean_chains(name, description, body, place)):
        raise EmptyRecordError(f"{place}: an empty record, with no residues")
    if not records[0].letters[:12].strip(_BASES):
        refuse_nucleotides(records[0].letters, place)
    return records


def _read_records(blocks: Iterable[str], place: str, stem: str) -> Iterator[SequenceRecord]:
    records = split_records(blocks, place)
    opening = list(islice(records, 20))
    # An equal share of each record, without the N that pads a genome.
    refuse_nucleotides("".join(re.sub("(?i)[^A-MO-Z]+", "", body[:20_000])[:200] for _, body in opening), place)
    _refuse_alignment(opening, place)

    def read(entry: tuple[int, tuple[str, str]]) -> list[SequenceRecord]:
        number, (header, body) = entry
        name, description = split_header(header)
        letters = plain_letters(body)
        if name and ";" not in name and letters and len(letters) <= MAX_LENGTH and letters[:12].strip(_BASES):
            return [SequenceRecord(name, description, letters)]  # Nearly every record, so it is kept short.
        header, body = without_pir_title(header, body, place)
        return _chains(header, body, place, stem if len(opening) == 1 else f"{stem}_{number}")

    return read_each(enumerate(chain(opening, records), 1), read, place, "records")


def _read_flat_file(lines: Iterable[str], format: str, place: str, stem: str) -> Iterator[SequenceRecord]:
    def read(entry: tuple[int, list[str]]) -> list[SequenceRecord]:
        text = "".join(entry[1])
        text = text[found.start() :] if (found := _FLAT_FILE.search(text)) else text
        name = "".join(text.split(None, 2)[1:2])
        return _chains(*parse_flat_entry(text, format, f"{place}, record '{name}'"), place, stem)

    return read_each(closed_entries(lines, place), read, place, "records")


def read_fasta(path: PathLike) -> Iterator[SequenceRecord]:
    """Yield the proteins of a FASTA, PIR, GenPept or UniProt file as it is read."""
    place, stem = str(path), stem_of(path)
    with open_text(path) as file:
        preamble = _preamble(opening := file.read(_BLOCK))
        if flat := _FLAT_FILE.search(preamble):
            lines = chain(io.StringIO(opening + file.readline()), file)
            yield from _read_flat_file(lines, str(flat.lastgroup), place, stem)
        elif other := _OTHER_TYPE.search(preamble):
            raise InputError(f"{place}: this is not a file of sequences; {SET_TYPE.format(other.lastgroup)}")
        else:
            yield from _read_records(chain([opening], iter(partial(file.read, _BLOCK), "")), place, stem)
