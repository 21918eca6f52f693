"""Observed frequencies and diversity of each column."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import numpy as np

from bio_ctxscore.alphabet import BACKGROUND, PLAIN_CODE, Codes, Floats, decode, encode
from bio_ctxscore.errors import InputError, SettingError
from bio_ctxscore.formats import html
from bio_ctxscore.formats.alignments import read_alignments
from bio_ctxscore.formats.entries import read_each
from bio_ctxscore.formats.files import PathLike, files_in
from bio_ctxscore.formats.records import MSA, SequenceRecord
from bio_ctxscore.inputs import as_record
from bio_ctxscore.profiles.weights import filter_rows, tally, weigh

_FREQUENCIES_OF_CODE = np.vstack([np.eye(20), BACKGROUND])


@dataclass(frozen=True, eq=False, repr=False)
class Profile:
    """What a sequence or an alignment shows at each position of its master sequence.

    `frequencies` is (length, 20), and `neff` (length,) is the effective number of sequences.
    `alignment` holds the rows that were counted. `has_prior` says that the frequencies are a HMMER
    model's, and `has_pseudocounts` that they hold context pseudocounts.
    """

    id: str
    description: str
    letters: str
    frequencies: Floats
    neff: Floats
    alignment: MSA | None = None
    has_pseudocounts: bool = False
    annotations: dict[str, str] = field(default_factory=dict)
    has_prior: bool = False
    accession: str = ""

    @classmethod
    def from_alignment(cls, alignment: Any, *, max_identity: float = 0.9, depth: int | None = 200) -> Self:
        """Count an alignment of any host library, or a lone sequence.

        Rows over `max_identity` to a longer row are dropped, as by hhmake's -id. Of more than `depth`
        rows, the most diverse are kept until each stretch of columns has that many; None keeps them all.
        """
        record = as_record(alignment)
        if isinstance(record, SequenceRecord):
            frequencies = _FREQUENCIES_OF_CODE[PLAIN_CODE[encode(record.letters)]]
            return cls(*record, frequencies, np.ones(len(frequencies)))
        first = int(record.master_is_consensus and len(record.matches) > 1)
        kept = first + filter_rows(PLAIN_CODE.take(record.matches[first:]), max_identity, depth)
        rows = PLAIN_CODE[record.matches[kept]]
        weights = weigh(rows)
        counts = tally(np.minimum(rows, 20).T, weights.by_column)[:, :20]
        totals = counts.sum(axis=1, keepdims=True)
        frequencies = np.where(totals > 0, counts / np.maximum(totals, 1e-300), BACKGROUND)
        counted = record.subset(np.union1d(kept, [0]))
        fields = record.id, record.description, record.letters, frequencies, weights.neff, counted
        return cls(*fields, annotations=record.annotations, accession=record.accession)

    @classmethod
    def from_file(cls, path: PathLike, *, max_identity: float = 0.9, depth: int | None = 200) -> Self:
        """Count the only alignment in a file."""
        alignment, *others = read_alignments(path)
        if others:
            raise InputError(f"{path}: the file holds {len(others) + 1} alignments; use read_profiles for them all")
        return cls.from_alignment(alignment, max_identity=max_identity, depth=depth)

    @cached_property
    def codes(self) -> Codes:
        return encode(self.letters)

    @cached_property
    def is_single_sequence(self) -> bool:
        plain = _FREQUENCIES_OF_CODE[PLAIN_CODE[self.codes]]
        return bool(self.neff.max() < 1.001 and np.array_equal(self.frequencies, plain))

    def admix(self, predicted: Floats, admixture: float, half_neff: float) -> Floats:
        """Mix in predicted frequencies (equations 6 and 7).

        Their share is `admixture` for one sequence, and half of that at Neff = `half_neff` + 2.
        """
        check_admixture(admixture, half_neff)
        share = np.minimum(admixture * (half_neff + 1) / (half_neff + self.neff), 1)[:, None]
        return (1 - share) * self.frequencies + share * predicted

    def __len__(self) -> int:
        return len(self.letters)

    def __repr__(self) -> str:
        return f"<Profile {self.id!r}: {len(self)} columns, Neff {self.neff.mean():.1f}>"

    def _repr_html_(self) -> str:
        commonest, share = decode(self.frequencies.argmax(axis=1)), html.digits(self.frequencies.max(axis=1), 1)
        shown = {"master": self.letters, "commonest": commonest, "its share": share, "Neff": html.digits(self.neff, 10)}
        return html.tracks(repr(self)[1:-1], shown)


def check_admixture(admixture: float, half_neff: float) -> None:
    if not (0 <= admixture <= 1 and 0 <= half_neff < np.inf):
        raise SettingError(f"admixture must be from 0 to 1 and half_neff 0 or more, not {admixture} and {half_neff}")


def as_profile(value: Any) -> Profile:
    """Take a profile, a sequence, an alignment, or one of our models or templates, which stand for their own."""
    own = value if isinstance(value, Profile) else getattr(value, "profile", None)
    return own if isinstance(own, Profile) else Profile.from_alignment(value)


def read_profiles(path: PathLike) -> Iterator[Profile]:
    """Yield a profile for each alignment in a file or folder."""
    yield from map(Profile.from_alignment, read_each(files_in(path), read_alignments, path, "files"))
