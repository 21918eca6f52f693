"""A3M and A2M: upper case and '-' are columns, lower case is insertion."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain, islice
from typing import IO

import numpy as np

from bio_ctxscore.alphabet import BYTE_OF_CODE, GAP, INVALID, encode
from bio_ctxscore.errors import InputError
from bio_ctxscore.formats.entries import read_each, warn_skipped
from bio_ctxscore.formats.fasta import split_records
from bio_ctxscore.formats.flat_files import without_pir_title
from bio_ctxscore.formats.records import MSA, bad_character, check_length, check_widths, renamed, split_header

ANNOTATIONS = ("ss_dssp", "sa_dssp", "ss_pred", "ss_conf")
_ANNOTATION = re.compile(r"(?:s[sa]_\S*|aa_dssp|aa_pred)(?!\S)")
_MOST_STATES = 12  # An annotation with more kinds of letter may be a protein.
_LAYOUT = b" \t\n\r.*0123456789"
_LOWER_CASE = bytes(range(ord("a"), ord("z") + 1))
_COMPLEX = re.compile(r"\s*#(\d+(?:,\d+)*)[ \t]+\d+(?:,\d+)*[ \t]*\n")
_TITLE = re.compile(r"\s*#([^\s#=!].*)")
_NEXT_TITLE = re.compile(r"\n(?=#[^\s#=!])")
_QUERY = re.compile(rf"^>(?!{_ANNOTATION.pattern})[ \t]*(\S*).*\n([^>]*)", re.MULTILINE)


def separate_annotations(records: Iterable[tuple[str, str]], place: str) -> tuple[list[str], list[str], dict[str, str]]:
    """Return the headers and bodies of the sequence records, and the annotation records that we use, by name."""
    headers, bodies, annotations = [], [], {}
    for header, body in records:
        if not (found := _ANNOTATION.match(header)):
            header, body = without_pir_title(header, body, place)
            headers.append(header)
            bodies.append(body)
        elif found[0] in ANNOTATIONS:
            annotations[found[0]] = "".join(body.split())
        elif header[0] == "s" and len(set(filter(str.isalpha, body))) > _MOST_STATES:
            warn_skipped(f"{place}, row '{found[0]}': ss_ and sa_ mark annotation; rename it if it is a protein")
    if not headers:
        raise InputError(f"{place}: no row is a sequence (rows named ss_ or sa_ are annotation); add or rename them")
    return headers, bodies, annotations


def split_annotations(text: str, place: str) -> tuple[list[str], list[str], dict[str, str]]:
    return separate_annotations(split_records([text], place), place)


def from_a3m_rows(headers: list[str], bodies: list[str], place: str) -> MSA:
    """Return the rows with the columns that their case marks, whether or not the first row fills them."""
    flat = ">".join(bodies).encode("ascii", "replace").translate(None, _LAYOUT)
    if flat.count(b">") >= len(bodies):
        raise bad_character(place, next(h for h, body in zip(headers, bodies, strict=True) if ">" in body), ">")
    columns = flat.translate(None, _LOWER_CASE) + b">"
    ends = np.flatnonzero(np.frombuffer(columns, np.uint8) == ord(">"))
    widths = np.diff(ends, prepend=-1) - 1
    codes = encode(columns)
    codes[ends] = GAP
    if codes.max() == INVALID:
        row = int(np.searchsorted(ends, codes.argmax()))
        found = re.search(r"[^A-Za-z0-9 \t\n\r.*-]", bodies[row])
        raise bad_character(place, headers[row], found[0] if found else "?")
    check_widths(headers, widths, place)
    characters = np.frombuffer(flat, np.uint8)
    inserted = np.flatnonzero(characters >= ord("a"))
    insertions = np.empty((len(inserted), 3), np.int32)
    insertions[:, 2] = encode(characters[inserted].tobytes())
    inserted -= np.arange(len(inserted))
    np.divmod(inserted, widths[0] + 1, out=(insertions[:, 0], insertions[:, 1]), casting="unsafe")
    matches = np.ascontiguousarray(codes.reshape(len(bodies), -1)[:, :-1])
    return MSA(*split_header(headers[0]), headers, matches, insertions)


def _chain(msa: MSA, start: int, stop: int, name: str, place: str) -> MSA:
    inside = msa.insertions[(msa.insertions[:, 1] > start) & (msa.insertions[:, 1] < stop)]
    inside[:, 1] -= start
    annotations = {key: text[start:stop] for key, text in msa.annotations.items()}
    part = MSA(name, "", msa.headers, msa.matches[:, start:stop], inside, annotations)
    if not len(rows := np.flatnonzero((part.matches != GAP).any(axis=1))):
        raise InputError(f"{place}: no row has residues of the chain '{name}'; is the file cut short?")
    part = part.subset(rows)
    return replace(part, headers=[name, *part.headers[1:]])


def _chains(msa: MSA, sizes: str, place: str, stem: str) -> list[MSA]:
    """Split a ColabFold complex."""
    stops, length = np.cumsum([int(size[:9]) for size in sizes.split(",")]), msa.matches.shape[1]
    if stops[-1] != length or np.diff(stops, prepend=0).min() == 0:
        raise InputError(f"{place}: the first line gives chains of {sizes} columns, but the rows have {length}")
    name = stem if msa.id.isdigit() else msa.id or stem  # ColabFold's 101, 102 and so on name nothing.
    if len(stops) == 1:
        return [replace(msa, id=name)]
    spans = enumerate(zip([0, *stops], stops, strict=False), 1)
    return [_chain(msa, start, stop, f"{name}_{number}", place) for number, (start, stop) in spans]


def _parse_one(text: str, place: str, stem: str) -> list[MSA]:
    headers, bodies, annotations = split_annotations(text, place)
    if any(body != body.lower() for body in bodies):
        msa = from_a3m_rows(headers, bodies, place)
        check_length(length := msa.matches.shape[1], place)
        if not length:
            raise InputError(f"{place}: the first row has no match columns; write them in upper case")
        plain = {name: value.replace(".", "") for name, value in annotations.items()}
        msa = replace(msa, annotations={name: value for name, value in plain.items() if len(value) == length})
    else:  # Case declares nothing.
        msa = MSA.from_rows(headers, ["".join(body.split()) for body in bodies], place, annotations)
    for name in annotations.keys() - msa.annotations.keys():
        count, length = len(annotations[name].replace(".", "")), msa.matches.shape[1]
        raise InputError(f"{place}, row '{name}': {count} columns, but the first row has {length}; remove or mend it")

    if msa.id.endswith("_consensus") and len(headers) > 1:
        msa = replace(msa, id=msa.id.removesuffix("_consensus"), master_is_consensus=True)
    if sizes := _COMPLEX.match(text):
        return _chains(msa, sizes[1], place, stem)
    if (title := _TITLE.match(text)) and not title[1].startswith("A3M#"):
        name, description = split_header(title[1])
        return [replace(msa, id=name, description=description)]
    return [replace(msa, id=msa.id or stem)]


def _pieces(blocks: Iterable[str]) -> Iterator[str]:
    """Cut at NUL bytes, and where files that each start with a '#name' line were concatenated."""
    pending: list[str] = []
    for block in chain(blocks, ["\0"]):
        *ends, rest = block.split("\0")
        for end in ends:
            text, pending = "".join([*pending, end]), []
            yield from _NEXT_TITLE.split(text) if _TITLE.match(text) else [text]
        pending.append(rest)


def _query_of(text: str) -> tuple[str, str] | None:
    return (found[1], "".join(found[2].split())) if (found := _QUERY.search(text)) else None


def _continues(first: str, piece: str) -> bool:
    """Whether a piece is more of the alignment that `first` began: another source for its query, or for a chain."""
    if ">" not in piece:
        return not _TITLE.match(piece)
    if (sizes := _COMPLEX.match(first)) and "," in sizes[1]:
        return not _TITLE.match(piece)
    return not (_TITLE.match(piece) and _TITLE.match(first)) and _query_of(piece) == _query_of(first)


def _alignment_texts(blocks: Iterable[str]) -> Iterator[str]:
    pieces: list[str] = []
    for piece in _pieces(blocks):
        if pieces and ">" not in pieces[0]:
            pieces[0] += f"\n{piece}"
        elif pieces and not _continues(pieces[0], piece):
            yield "\n".join(pieces)
            pieces = [piece]
        else:
            pieces.append(piece)
    text, pieces = "\n".join(pieces), []
    yield text


def read_a3m(blocks: Iterable[str], place: str, stem: str) -> Iterator[MSA]:
    """Yield each alignment in consecutive blocks of text, and one for each chain of a ColabFold complex."""
    texts = _alignment_texts(blocks)
    opening = list(islice(texts, 2))
    if len(opening) == 1:
        return iter(_parse_one(opening[0], place, stem))

    def read(entry: tuple[int, str]) -> list[MSA]:
        return _parse_one(entry[1], f"{place}, alignment {entry[0]}", f"{stem}_{entry[0]}")

    return read_each(enumerate(chain(opening, texts), 1), read, place, "alignments")


def parse_a3m(text: str, place: str, stem: str) -> list[MSA]:
    return list(read_a3m([text], place, stem))


def a3m_rows(msa: MSA) -> list[str]:
    rows, before, codes = msa.insertions.T
    lines = np.pad(BYTE_OF_CODE[msa.matches], ((0, 0), (0, 1)), constant_values=ord("\n"))
    text = np.insert(lines.ravel(), rows.astype(np.int64) * lines.shape[1] + before, BYTE_OF_CODE[codes] | 0x20)
    return text.tobytes().decode().replace("*", "X").splitlines()


def row_header(header: str) -> str:
    """Return a header of one line that no reader takes for an annotation's."""
    header = " ".join(header.split())
    if found := _ANNOTATION.match(header):
        return renamed(found[0], f"_{found[0]}", "it would mark annotation") + header[found.end() :]
    return header


def write_a3m(file: IO[str], msa: MSA) -> None:
    for header, row in (*msa.annotations.items(), *zip(map(row_header, msa.headers), a3m_rows(msa), strict=True)):
        file.write(f">{header}\n{row}\n")
