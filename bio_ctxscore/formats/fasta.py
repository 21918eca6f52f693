"""FASTA sequences, and the '>' records that A3M and aligned FASTA share with them."""

import re
import warnings
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain, islice

from bio_ctxscore.alphabet import MAX_LENGTH
from bio_ctxscore.errors import InputError, InputWarning
from bio_ctxscore.formats.files import PathLike, open_text, stem_of
from bio_ctxscore.formats.records import SequenceRecord, clean_letters, refuse_nucleotides, split_header

_BLOCK = 1 << 20
_LONGEST_RECORD = 200 * MAX_LENGTH  # Characters, with layout and gaps.
_PREAMBLE = re.compile(r"(?:[ \t\ufeff]*(?:[#;].*)?\n)*[ \t\ufeff]*")
_RECORD_START = re.compile(r"\n[ \t\ufeff]*>")
_COMMENT = re.compile(r"^[;#].*", re.MULTILINE)


def split_records(blocks: Iterable[str], place: str) -> Iterator[tuple[str, str]]:
    """Yield (header, body) from consecutive blocks of text."""
    blocks = iter(blocks)
    pending = next(blocks, "")
    pending = pending[_PREAMBLE.match(pending).end() :]  # type: ignore[union-attr]
    if not pending.strip():
        raise InputError(f"{place}: the file is empty")
    if pending.startswith("@"):
        raise InputError(f"{place}: this looks like FASTQ; translate the reads and save them as FASTA")
    if not pending.startswith(">"):
        raise InputError(f"{place}: expected a '>name' line, not {pending[:20]!r}; save it as FASTA in UTF-8")
    pending = pending[1:]
    for block in chain(blocks, ["\n>"]):
        *records, pending = _RECORD_START.split(pending + block)
        if len(pending) > _LONGEST_RECORD:
            name = split_header(pending[:100])[0]
            raise InputError(f"{place}, record '{name}': past the limit of {MAX_LENGTH:,} residues; split it")
        for record in records:
            header, _, body = record.partition("\n")
            yield header, (_COMMENT.sub("", body) if ";" in body or "#" in body else body)


def read_fasta(path: PathLike) -> Iterator[SequenceRecord]:
    """Yield a file's proteins as it is read."""
    found = False
    with open_text(path) as file:
        records = split_records(iter(partial(file.read, _BLOCK), ""), str(path))
        opening = list(islice(records, 20))
        refuse_nucleotides(re.sub("[^A-Za-z]", "", "".join(body[:2000] for _, body in opening)), str(path))
        for number, (header, body) in enumerate(chain(opening, records), 1):
            name, description = split_header(header)
            name = name or (stem_of(path) if len(opening) == 1 else f"{stem_of(path)}_{number}")
            if letters := clean_letters(body, f"{path}, record '{name}'"):
                found = True
                yield SequenceRecord(name, description, letters)
            else:
                warnings.warn(f"{path}: skipped the empty record '{name}'", InputWarning, stacklevel=2)
    if not found:
        raise InputError(f"{path}: no record has any residues")
