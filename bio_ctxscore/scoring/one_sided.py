"""The one-sided scorers: a row of scores for each position of one side, against the other's residues."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from bio_ctxscore.alphabet import AMINO_ACIDS, BACKGROUND, LETTERS, Floats, encode
from bio_ctxscore.context.matrices import SubstitutionMatrix, named_matrix
from bio_ctxscore.context.providers import HALF_NEFF, add_pseudocounts, counted, load_provider
from bio_ctxscore.errors import InputError, SettingError
from bio_ctxscore.formats.records import SequenceRecord
from bio_ctxscore.hmm.model import as_hmm
from bio_ctxscore.profiles import as_profile
from bio_ctxscore.profiles.profile import check_admixture
from bio_ctxscore.scoring.calibration import LOG_ODDS, Calibration, bundled_calibration
from bio_ctxscore.scoring.pairwise import to_grid
from bio_ctxscore.scoring.pssm import (
    IS_UNKNOWN,
    MODEL_GAP_SCORES,
    against_own_composition,
    letter_scores,
    transition_scores,
)
from bio_ctxscore.scoring.queries import Path, Query
from bio_ctxscore.scoring.sides import Channel, Comparison, Covered, Side

_UNKNOWN_SCORE = -1.0  # Half-bits, so that a run of X gains nothing.
_GAP_SCORES, _PRECISION = (-10.0, -1.0), 0.45  # Of a profile.
_CLOSE_SCORE = 80.0  # Half-bits, from which on the posteriors of a profile are sure enough to align by.
_GREATEST_OFFSET = 0.1  # Bits. Past it, chance alignments grow with the sequences.
_COPY_IDENTITY, _IDENTICAL_PRIOR = 0.9, 0.02


def _five_state_channels(provider: Any, comparison: Comparison) -> Sequence[Channel]:
    from bio_ctxscore.scoring.five_state import HMMScorer  # It builds on this module.

    return HMMScorer(provider).channels(comparison)


def _frequencies(records: Sequence[Any]) -> list[Side]:
    """Each position's share of each of LETTERS."""
    sides = []
    for profile in map(as_profile, records):
        shares = np.pad(profile.frequencies, ((0, 0), (0, len(LETTERS) - 20)))
        shares = np.eye(len(LETTERS))[profile.codes] if profile.is_single_sequence else shares
        sides.append(Side(shares.astype(np.float32), gaps=np.zeros((len(profile) + 1, 4))))
    return sides


class _ProfileQuery(Query):
    """A soft profile's best local path suits a remote pair, but runs on past a close one's domain."""

    def align(
        self, target: Side, local: bool = True, covered: Covered | None = None,
        others: Sequence[tuple[Query, Side]] = (),
    ) -> Path:  # fmt: skip
        best = self.best_path(target, local, covered=covered)
        return best if best.score < _CLOSE_SCORE else super().align(target, local, covered, others)


class ProfileScorer:
    """Log odds of a provider's profile of the query against the target's residues, in half-bits.

    `admixture` and `half_neff` set the provider's share of the profile (equation 7 of the 2012 paper).
    `offset` is added to every pair, in bits (equation 8).
    """

    def __init__(
        self,
        provider: Any = "context",
        *,
        admixture: float | None = None,
        half_neff: float = HALF_NEFF,
        offset: float = 0.0,
        open_gap_score: float = _GAP_SCORES[0],
        extend_gap_score: float = _GAP_SCORES[1],
    ) -> None:
        check_admixture(1 if admixture is None else admixture, half_neff)
        if not np.isfinite(offset):
            raise SettingError(f"the offset must be finite, not {offset}")
        self.provider = load_provider(provider)
        self.admixture, self.half_neff, self.offset = admixture, half_neff, offset
        self.open_gap_score, self.extend_gap_score = open_gap_score, extend_gap_score

    def _pssm(self, query: Any) -> Side:
        query = counted(query)
        probabilities = add_pseudocounts(query, self.provider, self.admixture, self.half_neff)
        scores = 2 * (letter_scores(probabilities, BACKGROUND) + self.offset)
        scores[:, IS_UNKNOWN] = _UNKNOWN_SCORE
        scores[(as_profile(query).frequencies == BACKGROUND).all(axis=1)] = _UNKNOWN_SCORE
        return Side(to_grid(scores).astype(np.float32))

    def pssms(self, records: Sequence[Any]) -> list[Side]:
        return [self._pssm(record) for record in records]

    def _models(self, records: Sequence[Any]) -> list[Side]:
        terms = (transition_scores(as_hmm(record)) for record in records)
        return [
            Side(pssm.values + stay[:, None].astype(np.float32), gaps=gaps)
            for pssm, (stay, gaps) in zip(self.pssms(records), terms, strict=True)
        ]

    def query_model_channel(self) -> Channel:
        """The query's emissions and transitions against the target's residues."""
        calibration = bundled_calibration("query_model")
        return Channel("close", self._models, None, 0.5, *MODEL_GAP_SCORES, null="composition", calibration=calibration)

    def target_model_channel(self) -> Channel:
        """The target's emissions and transitions against the query's residues, or their observed frequencies."""
        own: Any = {"encode_queries": _frequencies, "encode_targets": self._models}
        return replace(self.query_model_channel(), **own, calibration=bundled_calibration("target_model"))

    def channels(self, comparison: Comparison) -> Sequence[Channel]:
        if comparison.target == "model":
            if vars(self) != vars(ProfileScorer(self.provider)):
                raise SettingError("HMM-HMM comparison takes a provider, or an HMMScorer for other settings")
            return _five_state_channels(self.provider, comparison)
        if comparison.purpose == "search" and self.offset > _GREATEST_OFFSET:
            raise SettingError(f"a search needs a score offset of at most {_GREATEST_OFFSET} bits")
        own: Any = {"encode_pssms": self.pssms}
        if comparison.purpose != "global":
            own |= {"precision": _PRECISION, "recurrence": _ProfileQuery}
        channel = Channel("profile", self.pssms, None, 0.5, *_GAP_SCORES, null="composition", **own)
        # A raised offset lifts chance scores, so the bundled calibration does not hold.
        channels = _for_purpose(channel, comparison, bundled_calibration("profile") if self.offset <= 0 else None)
        gaps = self.open_gap_score, self.extend_gap_score
        return channels if gaps == _GAP_SCORES else [each.with_gaps(*gaps) for each in channels]

    def __repr__(self) -> str:
        return f"ProfileScorer({self.provider!r}, admixture={self.admixture}, offset={self.offset})"


class MatrixScorer:
    """A substitution matrix in its own unit. An alignment as the query gets the matrix's pseudocounts."""

    def __init__(self, matrix: Any) -> None:
        self.provider = matrix if isinstance(matrix, SubstitutionMatrix) else SubstitutionMatrix(matrix)
        self.bits_per_unit = math.nan
        with suppress(SettingError):  # Any matrix can align.
            self.bits_per_unit = self.provider.bits_per_unit

    @classmethod
    def of_function(cls, score: Callable[[str, str], float]) -> MatrixScorer:
        """`score` takes a letter of the target and one of the query. It need not know the rare letters."""
        from Bio.Align.substitution_matrices import Array

        alphabet = AMINO_ACIDS
        for letter in LETTERS[20:]:
            with suppress(LookupError):
                _ = [(score(letter, other), score(other, letter)) for other in alphabet + letter]
                alphabet += letter
        return cls(Array(alphabet, 2, np.array([[score(a, b) for b in alphabet] for a in alphabet], float)))

    def _scores(self, query: Any) -> Side:
        if isinstance(query, SequenceRecord) or (profile := as_profile(counted(query))).is_single_sequence:
            return Side(self.provider.scores.T[encode(query.letters)])
        scores = letter_scores(add_pseudocounts(profile, self.provider), BACKGROUND) / self.provider.bits_per_unit
        scores[:, IS_UNKNOWN] = self.provider.scores.T[profile.codes][:, IS_UNKNOWN]
        return Side(scores)

    def _queries(self, records: Sequence[Any]) -> list[Side]:
        return [self._scores(record) for record in records]

    def _pssms(self, records: Sequence[Any]) -> list[Side]:
        return [Side(2 * self.provider.bits_per_unit * side.values) for side in self._queries(records)]

    def channel(self) -> Channel:
        half_bit = 0.46 / self.bits_per_unit if self.bits_per_unit > 0 else 1  # BLOSUM62's unit on our background.
        gaps = -max(round(12 * half_bit), 1), -max(round(half_bit), 1)
        own: Any = {"null": "composition", "calibration": bundled_calibration("matrix"), "encode_pssms": self._pssms}
        return Channel("close", self._queries, None, self.bits_per_unit, *gaps, **own)

    def channels(self, comparison: Comparison) -> Sequence[Channel]:
        if comparison.target == "model":
            return _five_state_channels(self.provider, comparison)
        return _for_purpose(self.channel(), comparison, bundled_calibration("adjusted_matrix"))


class ArrayScorer:
    """A score for each pair of positions of one target and one query, (target length, query length), in half-bits."""

    def __init__(self, scores: Any) -> None:
        self.scores = np.array(scores, float)
        if self.scores.ndim != 2 or not np.isfinite(self.scores).all():
            raise SettingError("an array of scores must be finite, with shape (target length, query length)")

    def _sides(self, records: Sequence[Any], axis: int, side: Side) -> list[Side]:
        for record in records:
            if len(record.letters) != self.scores.shape[axis]:
                shape = f"the scores have shape {self.scores.shape}, which is (target length, query length)"
                raise InputError(f"'{record.id}' has {len(record.letters)} residues, but {shape}")
        return [side] * len(records)

    def channels(self, comparison: Comparison) -> Sequence[Channel]:
        if comparison.purpose == "search":
            raise SettingError("an array of scores is for one pair; align that pair, or search with another scorer")
        query, target = Side(self.scores.T), Side(codes=np.arange(len(self.scores))[:, None])
        return [Channel("array", lambda r: self._sides(r, 1, query), lambda r: self._sides(r, 0, target))]


@cache
def _copy_scores() -> Floats:
    probabilities = _COPY_IDENTITY * np.eye(20) + (1 - _COPY_IDENTITY) * BACKGROUND
    scores = np.zeros((len(LETTERS), len(LETTERS)), np.float32)  # An X neither gains nor loses.
    scores[:20, :20] = to_grid(2 * np.log2(probabilities / BACKGROUND))
    return scores


def _copies(records: Sequence[Any]) -> list[Side]:
    return [Side(_copy_scores()[encode(record.letters)]) for record in records]


def _identical(aligned_by: Channel, prior: float) -> Channel:
    """Tests whether the shorter side is a near copy of part of the other, as peptides, isoforms and repeats are.

    A tag that two proteins share leaves most positions unpaired, so it needs no null correction.
    """
    own: Any = {"unpaired_bits": -2.5, "null": None, "aligned_by": aligned_by.name, "calibration": LOG_ODDS}
    return Channel("identical", _copies, None, 0.5, -20, -1, prior, **own)


def _for_purpose(channel: Channel, comparison: Comparison, calibration: Calibration | None) -> list[Channel]:
    """A lone PSSM aligns by its own scores. A search weighs them against the query's composition."""
    if comparison.purpose != "search":
        return [channel]

    def adjusted_pssms(records: Sequence[Any]) -> list[Side]:
        return [Side(2 * against_own_composition(pssm.values / 2)) for pssm in channel.pssms(records)]

    own: Any = {"null": "composition", "aligned_by": channel.name, "calibration": calibration}
    adjusted = Channel("adjusted", adjusted_pssms, prior=1 - _IDENTICAL_PRIOR, **own)
    return [replace(channel, prior=0, calibration=LOG_ODDS), adjusted, _identical(channel, _IDENTICAL_PRIOR)]


def close_channels(provider: Any, comparison: Comparison, priors: Sequence[float]) -> list[Channel]:
    """The channels that stand beside a learned one. `priors` are those of 'identical', a matrix and a model."""
    if comparison.target == "model":
        close = ProfileScorer(provider).target_model_channel()
    elif comparison.query == "model":
        close = ProfileScorer(provider).query_model_channel()
    else:
        close = _blosum62()
    identical = _identical(close, priors[0])
    if comparison.query == comparison.target == "model":  # Transitions may skip a column that the two share.
        identical = replace(identical, aligned_by=None)
    return [replace(close, prior=priors[2 if "model" in comparison else 1], encode_pssms=None), identical]


@cache
def _blosum62() -> Channel:
    return MatrixScorer(named_matrix("blosum62")).channel()
