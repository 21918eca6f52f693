"""The plain records that every reader produces."""

import re
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from bio_ctxscore.alphabet import (
    BYTE_OF_CODE,
    GAP,
    INVALID,
    LETTERS,
    MAX_LENGTH,
    UNKNOWN,
    Codes,
    Integers,
    decode,
    encode,
)
from bio_ctxscore.errors import InputError, InputWarning

SET_TYPE = "set its type to '{}' (--query-type, --target-type or --type)"
_LETTER_BYTES = LETTERS.encode()
_UPPER_CASE = bytes(range(256)).upper()
_LAYOUT = re.compile(r"[\s\d\ufeff\u200b]+")
_LAYOUT_BYTES = b" \t\n\r0123456789"
_NOT_A_RESIDUE = re.compile(r"[^A-Za-z*.]|\.{3}")  # A lone '.' is a gene caller's stop.
_WRITTEN = np.frombuffer(f"{LETTERS}-".replace("*", "X").encode(), np.uint8)


class SequenceRecord(NamedTuple):
    """A protein. `letters` is clean: upper case, without gaps and without a final stop."""

    id: str
    description: str
    letters: str


def _not_a_residue(text: str, bad: re.Match[str], place: str) -> InputError:
    character, position = bad[0][0], bad.start() + 1
    if ">" in text:
        return InputError(f"{place}: '>' at position {text.index('>') + 1}; a line break is missing before that header")
    if character in "-.":
        return InputError(
            f"{place}: a gap '{character}' at position {position}; remove the gaps, or give the whole alignment as "
            f"one: name it .afa or .a3m, or {SET_TYPE.format('alignment')}"
        )
    if character in ":/":
        return InputError(f"{place}: '{character}' at position {position}; if it parts chains, give each on its own")
    return InputError(f"{place}: {character!r} at position {position} is not an amino acid; correct it, or write X")


def plain_letters(text: str) -> str | None:
    """Return the clean form of text that holds only residues, stops and ASCII layout, and None for any other."""
    data = text.encode("ascii", "replace").translate(_UPPER_CASE, _LAYOUT_BYTES)
    return None if data.translate(None, _LETTER_BYTES) else data.rstrip(b"*").decode()


def clean_letters(text: str, place: str) -> str:
    """Return residues as typed or pasted in their clean form. `place` names them in errors."""
    if (letters := plain_letters(text)) is None:
        text = _LAYOUT.sub("", text)
        if bad := _NOT_A_RESIDUE.search(text):
            raise _not_a_residue(text, bad, place)
        letters = text.upper().replace(".", "*").rstrip("*")
    check_length(len(letters), place)
    return letters


def clean_chains(name: str, description: str, text: str, place: str) -> list[SequenceRecord]:
    """Return a record for each chain that has residues. Chains joined by ':' are named name_1, name_2 and so on."""
    if ":" not in text or ">" in text:
        return [SequenceRecord(name, description, letters)] if (letters := clean_letters(text, place)) else []
    chains = [clean_letters(part, f"{place}, chain {k}") for k, part in enumerate(text.split(":"), 1)]
    chains = list(filter(None, chains))
    return [SequenceRecord(f"{name}_{k}" if chains[1:] else name, description, own) for k, own in enumerate(chains, 1)]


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


def renamed(name: str, new: str, reason: str) -> str:
    """Return the name that a format can hold, and say so if it is another."""
    if new != name:
        warnings.warn(f"'{name}' is written as '{new}': {reason}", InputWarning, stacklevel=3)
    return new


def _undeclared_columns(codes: Codes, place: str) -> Integers:
    """Mark the first row's residues, and if they cut the family short, the columns that most other rows fill too.

    That is, if the first row lacks ten or more of those columns: a tenth of them at its ends, or a quarter in all.
    """
    own = codes[0] != GAP
    if not own.any():
        raise InputError(f"{place}: the first row, which sets the columns, has no residues; remove it")
    common = 2 * np.count_nonzero(codes[1:] != GAP, axis=0) > len(codes) - 1
    inside = np.logical_or.accumulate(own) & np.logical_or.accumulate(own[::-1])[::-1]
    at_ends, in_all, size = (common & ~inside).sum(), (common & ~own).sum(), common.sum()
    return own | common if at_ends >= max(10, size / 10) or in_all >= max(10, size / 4) else own


class Original(NamedTuple):
    """All columns as given (rows, width), where the match columns are, and the arrays that were cut from them."""

    codes: Codes
    places: Integers
    matches: Codes
    insertions: Integers


@dataclass(frozen=True, eq=False, repr=False)
class MSA:
    """A multiple alignment, as match columns and insertions. Its first row is the master, and may have gaps.

    `matches` is (rows, columns) of codes. `insertions` is (k, 3): the row, the match column that the
    residue stands before, and its code, in reading order. `annotations` maps names such as 'ss_pred' to
    one character a match column. A master that is only a consensus is not counted.
    `original` is what `expanded` cannot rebuild: the columns as given. It is dropped when the rows are replaced.
    `mask` is empty, or has a character a match column as Stockholm's MM line has: 'm' where a model is to score 0.
    """

    id: str
    description: str
    headers: Sequence[str]
    matches: Codes
    insertions: Integers = field(default_factory=lambda: np.empty((0, 3), np.int32))
    annotations: dict[str, str] = field(default_factory=dict)
    master_is_consensus: bool = False
    accession: str = ""
    original: Original | None = None
    mask: str = ""

    def __post_init__(self) -> None:
        given = self.original
        if given and (given.matches is not self.matches or given.insertions is not self.insertions):
            object.__setattr__(self, "original", None)

    @cached_property
    def letters(self) -> str:
        """A letter a match column: the master's, or where that has a gap, the commonest amino acid."""
        codes = self.matches[0].copy()
        for column in np.flatnonzero(codes == GAP):
            counts = np.bincount(self.matches[:, column], minlength=UNKNOWN)[:UNKNOWN]
            codes[column] = counts.argmax() if counts.any() else UNKNOWN
        return decode(codes)

    @classmethod
    def from_rows(
        cls,
        headers: Sequence[str],
        rows: Sequence[str],
        place: str,
        annotations: dict[str, str] | None = None,
        reference: str = "",
    ) -> Self:
        """Take gapped rows of equal length, in either case. `reference` is as Stockholm's RF line, if there is one."""
        if not rows:
            raise InputError(f"{place}: the alignment has no rows")
        check_widths(headers, np.fromiter(map(len, rows), int, len(rows)), place)
        codes = encode("".join(rows).replace("~", "-").replace("*", "-")).reshape(len(rows), -1)
        if codes.size and codes.max() == INVALID:
            row, column = np.argwhere(codes == INVALID)[0]
            raise bad_character(place, headers[row], rows[row][column])
        if reference and len(reference) != codes.shape[1]:
            raise InputError(
                f"{place}: the RF line has {len(reference)} columns, but the rows have {codes.shape[1]}; "
                "remove or mend it"
            )
        declared = np.array([mark not in ".-_~ " for mark in reference])
        return cls.from_codes(headers, codes, place, annotations or {}, declared if declared.any() else None)

    @classmethod
    def from_codes(
        cls,
        headers: Sequence[str],
        codes: Codes,
        place: str,
        annotations: dict[str, str],
        is_match: Integers | None = None,
    ) -> Self:
        """Take all columns (rows, width), and a mask of the match columns if they are known."""
        is_match = _undeclared_columns(codes, place) if is_match is None else is_match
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
        original = Original(codes, np.flatnonzero(is_match), matches, insertions)
        return cls(*split_header(headers[0]), headers, matches, insertions, kept, original=original)

    def refuse_nucleotides(self, place: str) -> None:
        """Judge by several rows, unless they are as short as peptides."""
        if self.matches.shape[1] >= 15:
            refuse_nucleotides(decode(self.matches[:20]).replace("-", ""), place)

    def subset(self, rows: Integers) -> MSA:
        """Keep these rows, given in rising order. The first becomes the master."""
        number = np.full(len(self.matches), -1, np.int32)
        number[rows] = np.arange(len(rows))
        insertions = self.insertions[number[self.insertions[:, 0]] >= 0]
        insertions[:, 0] = number[insertions[:, 0]]
        headers, matches, original = [self.headers[row] for row in rows], self.matches[rows], None
        if given := self.original:
            codes = matches if given.codes is self.matches else given.codes[rows]
            original = Original(codes, given.places, matches, insertions)
        return replace(self, headers=headers, matches=matches, insertions=insertions, original=original)

    def _layout(self) -> tuple[Integers, Integers]:
        """Return the column of each inserted residue, flush left, and those of the match columns and then the end."""
        length = self.matches.shape[1]
        rows, before, _ = self.insertions.T
        keys = rows.astype(np.int64) * (length + 1) + before
        ranks = np.arange(len(keys)) - np.searchsorted(keys, keys)
        widths = np.zeros(length + 1, int)
        np.maximum.at(widths, before, ranks + 1)
        places = np.cumsum(widths) + np.arange(length + 1)
        return (places - widths)[before] + ranks, places

    def expanded(self) -> tuple[Codes, Integers]:
        """Return all columns (rows, width), with insertions flush left, and where the match columns are."""
        inserted, places = self._layout()
        full = np.full((len(self.matches), places[-1]), GAP, np.uint8)
        full[:, places[:-1]] = self.matches
        full[self.insertions[:, 0], inserted] = self.insertions[:, 2]
        return full, places[:-1]

    def gapped_rows(self) -> list[str]:
        return [row.tobytes().decode() for row in BYTE_OF_CODE[self.expanded()[0]]]

    def a2m_rows(self) -> Iterator[str]:
        """Yield rows of one width, a row at a time. Insert columns hold lower case and '.', and a stop becomes X."""
        inserted, places = self._layout()
        bounds = np.searchsorted(self.insertions[:, 0], np.arange(len(self.matches) + 1))
        for codes, start, stop in zip(self.matches, bounds, bounds[1:], strict=False):
            row = np.full(places[-1], ord("."), np.uint8)
            row[places[:-1]] = _WRITTEN[codes]
            row[inserted[start:stop]] = _WRITTEN[self.insertions[start:stop, 2]] | 0x20
            yield row.tobytes().decode()

    def spread(self, marks: str) -> str:
        """Lay one character a match column out as `a2m_rows` are."""
        places = self._layout()[1]
        row = np.full(places[-1], ".")
        row[places[:-1]] = list(marks)
        return "".join(row)

    def __repr__(self) -> str:
        return f"<MSA {self.id!r}: {self.matches.shape[0]} rows, {self.matches.shape[1]} match columns>"


def bad_character(place: str, header: str, character: str) -> InputError:
    row = split_header(header)[0]
    if character == ">":
        return InputError(f"{place}, row '{row}': '>' among its residues; a line break is missing before that header")
    return InputError(f"{place}, row '{row}': {character!r} is neither an amino acid nor a gap; write X or '-'")


def check_widths(headers: Sequence[str], widths: Integers, place: str) -> None:
    for row in np.flatnonzero(widths != widths[0])[:1]:
        raise InputError(
            f"{place}, row '{split_header(headers[row])[0]}': {widths[row]} columns, but the first row has "
            f"{widths[0]}; align the sequences, or fetch the file again if it was cut short"
        )
