"""The plain records that every reader produces."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np

from bio_ctxscore.alphabet import BYTE_OF_CODE, GAP, INVALID, LETTERS, MAX_LENGTH, Codes, Integers, decode, encode
from bio_ctxscore.errors import InputError

_LETTER_BYTES = LETTERS.encode()
_LAYOUT = re.compile(r"[\s\d\ufeff\u200b]+")
_LAYOUT_BYTES = b" \t\n\r0123456789"
_NOT_A_LETTER = re.compile(r"[^A-Za-z*]")


class SequenceRecord(NamedTuple):
    """A protein. `letters` is clean: upper case, without gaps and without a final stop."""

    id: str
    description: str
    letters: str


def clean_letters(text: str, place: str) -> str:
    """Return residues as typed or pasted in their clean form. `place` names them in errors."""
    data = text.encode("ascii", "replace").translate(None, _LAYOUT_BYTES).upper()
    if data.translate(None, _LETTER_BYTES):
        text = _LAYOUT.sub("", text)
        if bad := _NOT_A_LETTER.search(text):
            if bad[0] in "-.":
                raise InputError(
                    f"{place}: a gap '{bad[0]}' at position {bad.start() + 1}; remove the gaps, or give the whole "
                    "alignment as one (name it .afa or .a3m, or set its type to 'alignment')"
                )
            raise InputError(f"{place}: {bad[0]!r} at position {bad.start() + 1} is not an amino acid; remove it")
        data = text.encode().upper()
    data = data.rstrip(b"*")
    check_length(len(data), place)
    return data.decode()


def check_length(length: int, place: str) -> None:
    if length > MAX_LENGTH:
        raise InputError(f"{place}: {length:,} residues is past the limit of {MAX_LENGTH:,}; split the sequence")


def refuse_nucleotides(letters: str, place: str) -> None:
    """Raise if the letters are plainly DNA or RNA. Short peptides and simple repeats pass."""
    letters = letters[:100_000].upper().replace("U", "T")
    counts = [letters.count(base) for base in "ACGT"]
    known = len(letters) - letters.count("N")
    if known >= 30 and sum(counts) >= 0.95 * known and min(counts) >= 0.02 * known:
        raise InputError(f"{place}: this is a nucleotide sequence; translate it first")


def split_header(header: str) -> tuple[str, str]:
    """Return the id and the description."""
    words = header.split(None, 1)
    return (words[0] if words else ""), (words[1].rstrip() if len(words) > 1 else "")


@dataclass(frozen=True, eq=False, repr=False)
class MSA:
    """A multiple alignment whose match columns are the residues of its first row, the master.

    `matches` is (rows, columns) of codes. `insertions` is (k, 3): the row, the match column that the
    residue stands before, and its code, in reading order. `annotations` maps names such as 'ss_pred' to
    one character a match column. A master that is only a consensus is not counted.
    """

    id: str
    description: str
    headers: Sequence[str]
    matches: Codes
    insertions: Integers = field(default_factory=lambda: np.empty((0, 3), np.int32))
    annotations: dict[str, str] = field(default_factory=dict)
    master_is_consensus: bool = False

    @property
    def letters(self) -> str:
        """The master sequence."""
        return decode(self.matches[0])

    @classmethod
    def from_rows(
        cls, headers: Sequence[str], rows: Sequence[str], place: str, annotations: dict[str, str] | None = None
    ) -> Self:
        """Take gapped rows of equal length, in either case."""
        if not rows:
            raise InputError(f"{place}: the alignment has no rows")
        check_widths(headers, np.fromiter(map(len, rows), int, len(rows)), place)
        codes = encode("".join(rows).replace("~", "-")).reshape(len(rows), -1)
        if codes.size and codes.max() == INVALID:
            row, column = np.argwhere(codes == INVALID)[0]
            raise bad_character(place, headers[row], rows[row][column])
        codes[codes == LETTERS.index("*")] = GAP
        return cls.from_codes(headers, codes, place, annotations or {})

    @classmethod
    def from_codes(cls, headers: Sequence[str], codes: Codes, place: str, annotations: dict[str, str]) -> Self:
        is_match = codes[0] != GAP
        if not is_match.any():
            raise InputError(f"{place}: the first row, which sets the columns, has no residues; remove it")
        check_length(int(is_match.sum()), place)
        others = np.flatnonzero(~is_match)
        rows, columns = np.nonzero(codes[:, others] != GAP)
        columns = others[columns]
        insertions = np.column_stack([rows, np.cumsum(is_match)[columns], codes[rows, columns]]).astype(np.int32)
        kept = {
            name: "".join(letter for letter, keep in zip(text, is_match, strict=True) if keep)
            for name, text in annotations.items()
            if len(text) == len(is_match)
        }
        matches = np.ascontiguousarray(codes[:, is_match]) if len(others) else codes
        return cls(*split_header(headers[0]), headers, matches, insertions, kept)

    def subset(self, rows: Integers) -> "MSA":
        """Keep these rows, given in rising order and with the master among them."""
        number = np.full(len(self.matches), -1, np.int32)
        number[rows] = np.arange(len(rows))
        insertions = self.insertions[number[self.insertions[:, 0]] >= 0]
        insertions[:, 0] = number[insertions[:, 0]]
        headers = [self.headers[row] for row in rows]
        fields = self.id, self.description, headers, self.matches[rows], insertions, self.annotations
        return MSA(*fields, self.master_is_consensus)

    def expanded(self) -> tuple[Codes, Integers]:
        """Return all columns (rows, width), with insertions flush left, and where the match columns are."""
        length = self.matches.shape[1]
        rows, before, codes = self.insertions.T
        keys = rows.astype(np.int64) * (length + 1) + before
        ranks = np.arange(len(keys)) - np.searchsorted(keys, keys)
        widths = np.zeros(length + 1, int)
        np.maximum.at(widths, before, ranks + 1)
        places = np.cumsum(widths) + np.arange(length + 1)
        full = np.full((len(self.matches), places[-1]), GAP, np.uint8)
        full[:, places[:-1]] = self.matches
        full[rows, (places - widths)[before] + ranks] = codes
        return full, places[:-1]

    def gapped_rows(self) -> list[str]:
        return [row.tobytes().decode() for row in BYTE_OF_CODE[self.expanded()[0]]]

    def __repr__(self) -> str:
        return f"<MSA {self.id!r}: {self.matches.shape[0]} rows, {self.matches.shape[1]} match columns>"


def bad_character(place: str, header: str, character: str) -> InputError:
    row = split_header(header)[0]
    return InputError(f"{place}, row '{row}': {character!r} is neither an amino acid nor a gap; remove it")


def check_widths(headers: Sequence[str], widths: Integers, place: str) -> None:
    for row in np.flatnonzero(widths != widths[0])[:1]:
        raise InputError(
            f"{place}, row '{split_header(headers[row])[0]}': {widths[row]} columns, but the first row has "
            f"{widths[0]}; align the sequences, or fetch the file again if it was cut short"
        )
