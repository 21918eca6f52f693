"""A3M and A2M: upper case and '-' are columns, lower case is insertion."""

import re
from dataclasses import replace
from typing import IO

import numpy as np

from bio_ctxscore.alphabet import BYTE_OF_CODE, GAP, INVALID, encode
from bio_ctxscore.errors import InputError
from bio_ctxscore.formats.fasta import split_records
from bio_ctxscore.formats.records import MSA, bad_character, check_length, check_widths, split_header

ANNOTATIONS = ("ss_dssp", "sa_dssp", "ss_pred", "ss_conf")
_LAYOUT = b" \t\n\r.*0123456789"
_LOWER_CASE = bytes(range(ord("a"), ord("z") + 1))
_COMPLEX = re.compile(r"\s*#(\d+(?:,\d+)*)[ \t]+\d+(?:,\d+)*[ \t]*\n")


def split_annotations(text: str, place: str) -> tuple[list[str], list[str], dict[str, str]]:
    """Return the headers and bodies of the sequence records, and the annotation records by name."""
    headers, bodies, annotations = [], [], {}
    for header, body in split_records([text.replace("\0", "\n")], place):
        if header.startswith(("ss_", "sa_", "aa_")) and (name := header.split()[0]) in (
            *ANNOTATIONS,
            "aa_dssp",
            "aa_pred",
        ):
            if name in ANNOTATIONS:
                annotations[name] = "".join(body.split())
        else:
            headers.append(header)
            bodies.append(body)
    if not headers:
        raise InputError(f"{place}: there are annotations but no sequences")
    return headers, bodies, annotations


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
    rows, before = np.divmod(inserted - np.arange(len(inserted)), widths[0] + 1)
    insertions = np.column_stack([rows, before, encode(characters[inserted].tobytes())]).astype(np.int32)
    matches = np.ascontiguousarray(codes.reshape(len(bodies), -1)[:, :-1])
    return MSA(*split_header(headers[0]), headers, matches, insertions)


def _chain(msa: MSA, start: int, stop: int, name: str) -> MSA:
    inside = msa.insertions[(msa.insertions[:, 1] > start) & (msa.insertions[:, 1] < stop)]
    inside[:, 1] -= start
    annotations = {key: text[start:stop] for key, text in msa.annotations.items()}
    part = MSA(name, "", [name, *msa.headers[1:]], msa.matches[:, start:stop], inside, annotations)
    return part.subset(np.flatnonzero((part.matches != GAP).any(axis=1)))


def parse_a3m(text: str, place: str, stem: str) -> list[MSA]:
    """Return the alignment, or one for each chain of a ColabFold complex."""
    headers, bodies, annotations = split_annotations(text, place)
    msa = from_a3m_rows(headers, bodies, place)
    length = msa.matches.shape[1]
    if not length or GAP in msa.matches[0] or 0 in msa.insertions[:1, 0]:
        msa = MSA.from_codes(headers, (expanded := msa.expanded())[0], place, _spread(annotations, *expanded))
    else:
        check_length(length, place)
        plain = {name: value.replace(".", "") for name, value in annotations.items()}
        msa = replace(msa, annotations={name: value for name, value in plain.items() if len(value) == length})
    for name in annotations.keys() - msa.annotations.keys():
        count = len(annotations[name].replace(".", ""))
        raise InputError(f"{place}, row '{name}': {count} columns, but the first row has {length}; remove or mend it")

    if msa.id.endswith("_consensus") and len(headers) > 1:
        msa = replace(msa, id=msa.id.removesuffix("_consensus"), master_is_consensus=True)
    if chains := _COMPLEX.match(text):
        # ColabFold numbers its queries 101, 102 and so on, which names nothing.
        stops = np.cumsum([int(size) for size in chains[1].split(",")])
        if stops[-1] != length or np.diff(stops, prepend=0).min() == 0:
            raise InputError(f"{place}: the first line gives chains of {chains[1]} columns, but the rows have {length}")
        name = stem if msa.id.isdigit() else msa.id or stem
        if len(stops) == 1:
            return [replace(msa, id=name)]
        return [_chain(msa, a, b, f"{name}_{k}") for k, (a, b) in enumerate(zip([0, *stops], stops, strict=False), 1)]
    return [replace(msa, id=msa.id or stem)]


def _spread(annotations: dict[str, str], full: np.ndarray, places: np.ndarray) -> dict[str, str]:
    spread = {}
    for name, text in annotations.items():
        if len(letters := list(text.replace(".", ""))) == len(places):
            row = np.full(full.shape[1], "0" if name == "ss_conf" else "-")
            row[places] = letters
            spread[name] = "".join(row)
    return spread


def a3m_rows(msa: MSA) -> list[str]:
    rows, before, codes = msa.insertions.T
    lines = np.pad(BYTE_OF_CODE[msa.matches], ((0, 0), (0, 1)), constant_values=ord("\n"))
    text = np.insert(lines.ravel(), rows.astype(np.int64) * lines.shape[1] + before, BYTE_OF_CODE[codes] | 0x20)
    return text.tobytes().decode().replace("*", "X").splitlines()


def write_a3m(file: IO[str], msa: MSA) -> None:
    for header, row in (*msa.annotations.items(), *zip(msa.headers, a3m_rows(msa), strict=True)):
        file.write(f">{' '.join(header.split())}\n{row}\n")
