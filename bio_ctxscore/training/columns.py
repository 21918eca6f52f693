"""Profile columns to train on, and the windows around them."""

import hashlib
import os
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import Any, Self

import numpy as np

from bio_ctxscore.alphabet import FROM_NCBI, GAP, Codes, Floats, Integers, decode, encode, offsets_of
from bio_ctxscore.context.mixture import COUNTS_OF_CODE, OUTSIDE, WINDOW_CODE, StateMixture
from bio_ctxscore.errors import InputError
from bio_ctxscore.formats.arrays import Archive
from bio_ctxscore.formats.files import PathLike, files_in, suffix_of
from bio_ctxscore.profiles import Profile, as_profile, read_profiles

MAX_WINDOW = 51
_HELD_OUT_SHARE = 0.03
_MOST_HELD_OUT_COLUMNS = 40_000
_RAGGED_END = 12  # Residues.
_OWN_ODDS = 0.4
_REMOTE_IDENTITY = 0.25  # How conserved the homologues are that a model should describe.


def divergence(identity: Any) -> Any:
    """The share of remote homologues' substitutions that an alignment of this mean identity shows."""
    return np.clip((1 - identity) / (1 - _REMOTE_IDENTITY), 0.01, 1)


def is_inner(position: Integers, length: Any) -> Any:
    """Few homologues reach a protein's ends, which therefore look conserved."""
    return np.minimum(position, length - 1 - position) >= np.minimum(_RAGGED_END, length // 4)


def _read_arrays(path: PathLike) -> tuple[Codes, Floats, Floats, Integers]:
    arrays = Archive(path)
    if arrays["freqs"].shape[1:] != (20,):
        raise InputError(f"{path}: 'freqs' needs 20 numbers a column")
    codes, counts = encode(arrays["residues"].tobytes()), arrays["freqs"][:, FROM_NCBI]
    if "teacher" in arrays:  # A label is of remote homologues alone. A real column holds the close ones too.
        counts = counts + _OWN_ODDS * counts.sum(axis=1, keepdims=True) * COUNTS_OF_CODE[WINDOW_CODE[codes]]
    return codes, counts, arrays["neff"], arrays["offsets"]


def _joined(profiles: list[Profile]) -> tuple[Codes, Floats, Floats, Integers]:
    codes, frequencies, neff = (
        np.concatenate([getattr(profile, name) for profile in profiles]) for name in ("codes", "frequencies", "neff")
    )
    return codes, frequencies, neff, offsets_of(profiles)


def read_training_profiles(path: PathLike) -> Iterator[Profile]:
    """Yield the profiles of a .npz of profile arrays, or of a folder or file of alignments."""
    if suffix_of(path) != ".npz":
        yield from read_profiles(path)
        return
    codes, counts, neff, offsets = _read_arrays(path)
    for start, stop in pairwise(offsets):
        frequencies = counts[start:stop] + 1e-6
        frequencies /= frequencies.sum(axis=1, keepdims=True)
        yield Profile("", "", decode(codes[start:stop]), frequencies, np.maximum(neff[start:stop], 1, dtype=float))


class TrainingColumns:
    """Proteins with observed frequencies, laid end to end with padding between them.

    `codes` and `neff` are (columns,), `frequencies` is (columns, 20), and protein k is
    `offsets[k]:offsets[k + 1]`.
    """

    def __init__(self, codes: Codes, frequencies: Floats, neff: Floats, offsets: Integers) -> None:
        lengths = np.diff(offsets)
        if len(lengths) < 2:
            raise InputError("training needs at least two proteins, so that one can be held out")
        spans_all = offsets[0] == 0 and offsets[-1] == len(codes) and lengths.min() > 0
        if not (spans_all and frequencies.shape == (len(codes), 20) and neff.shape == codes.shape):
            raise InputError("the offsets, residues, frequencies and Neff of the training profiles do not match")
        if codes.max() >= GAP or not (np.isfinite(neff).all() and 0 <= frequencies.min() <= frequencies.max() < np.inf):
            raise InputError("training profiles need amino acid letters, and finite frequencies and Neff")
        protein = np.repeat(np.arange(len(lengths)), lengths)
        places = np.arange(len(codes)) + (protein + 1) * MAX_WINDOW
        size = places[-1] + MAX_WINDOW
        self.codes = np.full(size, OUTSIDE, np.uint8)
        self.frequencies = np.zeros((size, 20), np.float32)
        self.neff, self.divergence = np.zeros((2, size), np.float32)
        self.codes[places], self.neff[places], self.frequencies[places] = WINDOW_CODE[codes], neff, frequencies
        totals = self.frequencies.sum(axis=1, keepdims=True)
        self.frequencies /= np.maximum(totals, 1e-9)

        kept = self.frequencies[places, np.minimum(self.codes[places], 19)]
        identity = np.add.reduceat(kept, offsets[:-1]) / lengths
        self.divergence[places] = divergence(identity)[protein]

        inner = is_inner(np.arange(len(codes)) - offsets[protein], lengths[protein])
        informative = inner & (self.codes[places] < 20) & (neff > 1) & (totals[places, 0] > 0)
        proteins = np.random.default_rng(0).permutation(np.unique(protein[informative]))
        if len(proteins) < 2:
            raise InputError("training needs at least two alignments with homologues in them")
        held_out = np.isin(protein, proteins[: max(1, round(len(proteins) * _HELD_OUT_SHARE))])
        self.training = places[informative & ~held_out]
        self.held_out = places[informative & held_out]
        self.held_out = self.held_out[:: 1 + len(self.held_out) // _MOST_HELD_OUT_COLUMNS]

    @classmethod
    def from_alignments(cls, alignments: Iterable[Any]) -> Self:
        """Take alignments of any host library, or profiles."""
        profiles = [as_profile(alignment) for alignment in alignments]
        if not profiles:
            raise InputError("there are no alignments to train on")
        return cls(*_joined(profiles))

    @classmethod
    def from_files(cls, paths: Iterable[PathLike]) -> Self:
        """Take .npz files of profile arrays, files of alignments, and folders of either."""
        parts = [
            _read_arrays(file) if suffix_of(file) == ".npz" else _joined(list(read_profiles(file)))
            for path in paths
            for file in files_in(path)
        ]
        *columns, offsets = zip(*parts, strict=True)
        if any(own[0] or own[-1] != len(codes) for own, codes in zip(offsets, columns[0], strict=True)):
            raise InputError("the offsets and residues of the training profiles do not match")
        codes, frequencies, neff = map(np.concatenate, columns)
        return cls(codes, frequencies, neff, np.cumsum(np.concatenate([[0], *map(np.diff, offsets)])))

    @classmethod
    def of(cls, data: Self | PathLike | Iterable[Any]) -> Self:
        """Take a path as `from_files` does, or alignments in memory."""
        if isinstance(data, cls):
            return data
        return cls.from_files([data]) if isinstance(data, str | os.PathLike) else cls.from_alignments(data)  # type: ignore[arg-type]

    def fingerprint(self) -> str:
        digest = hashlib.sha256()
        for array in (self.codes, self.frequencies, self.neff):
            digest.update(array.data)
        return digest.hexdigest()

    def sample(self, count: int, rng: np.random.Generator) -> Integers:
        """Draw training columns, each in proportion to the homologues that it has seen."""
        cumulative = np.cumsum(self.neff[self.training] - 1, dtype=np.float64)
        draws = np.searchsorted(cumulative, np.sort(rng.random(count)) * cumulative[-1])
        return rng.permutation(self.training[draws])

    @staticmethod
    def around(centres: Integers, window: int) -> Integers:
        return centres[:, None] + (np.arange(window) - window // 2)

    def expected(self, own_codes: Codes, centres: Integers, predicted: Floats) -> Floats:
        """Return the frequencies that a prediction implies at the depth of these columns' alignments."""
        share = self.divergence[centres, None]
        return (1 - share) * COUNTS_OF_CODE[own_codes] + share * predicted + 1e-12

    def held_out_likelihood(self, mixture: StateMixture) -> float:
        """Return the log2 likelihood a residue of the held-out columns, given the sequence alone."""
        centres = self.held_out
        predicted = mixture.predict_windows(self.codes[self.around(centres, mixture.window)])
        bits = (self.frequencies[centres] * np.log2(self.expected(self.codes[centres], centres, predicted))).sum(axis=1)
        return float(np.average(bits, weights=self.neff[centres] - 1))
