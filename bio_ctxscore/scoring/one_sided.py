"""The one-sided scorers: a row of scores for each query position, against the target's residues."""

from typing import Any

import numpy as np

from bio_ctxscore.alphabet import AMINO_ACIDS, BACKGROUND, LETTERS, MEANINGS, Floats, encode
from bio_ctxscore.context.matrices import SubstitutionMatrix
from bio_ctxscore.context.providers import HALF_NEFF, add_pseudocounts, counted, load_provider
from bio_ctxscore.errors import InputError, SettingError
from bio_ctxscore.formats.records import MSA
from bio_ctxscore.hmm.model import ProfileHMM
from bio_ctxscore.inputs import as_record
from bio_ctxscore.profiles import Profile, as_profile
from bio_ctxscore.profiles.profile import check_admixture
from bio_ctxscore.scoring.sides import Side, to_grid
from bio_ctxscore.structure.template import as_template

# MEMBERS[a, letter] is 1 if the letter may stand for amino acid a.
MEMBERS = np.array([[acid in MEANINGS.get(letter, letter) for letter in LETTERS] for acid in AMINO_ACIDS], float)
IS_UNKNOWN = ~MEMBERS.any(axis=0)
_UNKNOWN_SCORE = -1.0  # Half-bits, so that a run of X gains nothing.


def letter_scores(probabilities: Floats, null: Floats) -> Floats:
    """Return log odds in bits for each of LETTERS, from two sets of frequencies of the 20 amino acids."""
    return np.log2((probabilities @ MEMBERS + 1e-9) / (null @ MEMBERS + 1e-9))


def plain_target(target: Any) -> Side:
    record = as_template(target) or (
        target if isinstance(target, Profile | ProfileHMM) else as_record(target, "target")
    )
    if isinstance(record, MSA | ProfileHMM) or (isinstance(record, Profile) and not record.is_single_sequence):
        raise InputError(f"'{record.id}' is an alignment, which can be the query but not the target; swap the two")
    return Side(record.letters, codes=encode(record.letters)[:, None])


class ProfileScorer:
    """Log odds of a provider's profile of the query against the target's residues, in half-bits.

    `admixture` and `half_neff` set the provider's share of the profile (equation 7 of the 2012 paper).
    `offset` is added to every pair, in bits (equation 8).
    """

    bits_per_unit = 0.5

    def __init__(
        self,
        provider: Any = "context",
        *,
        admixture: float | None = None,
        half_neff: float = HALF_NEFF,
        offset: float = 0.0,
        open_gap_score: float = -10.0,
        extend_gap_score: float = -1.0,
    ) -> None:
        check_admixture(1 if admixture is None else admixture, half_neff)
        if not np.isfinite(offset):
            raise SettingError(f"the offset must be finite, not {offset}")
        self.provider = load_provider(provider)
        self.admixture, self.half_neff, self.offset = admixture, half_neff, offset
        self.open_gap_score, self.extend_gap_score = open_gap_score, extend_gap_score

    def prepare_query(self, query: Any) -> Side:
        query = counted(query)
        profile = as_profile(query)
        probabilities = add_pseudocounts(query, self.provider, self.admixture, self.half_neff)
        scores = (letter_scores(probabilities, BACKGROUND) + self.offset) / self.bits_per_unit
        scores[:, IS_UNKNOWN] = _UNKNOWN_SCORE
        scores[(profile.frequencies == BACKGROUND).all(axis=1)] = _UNKNOWN_SCORE
        return Side(profile.letters, to_grid(scores).astype(np.float32))

    prepare_target = staticmethod(plain_target)

    def __repr__(self) -> str:
        return f"ProfileScorer({self.provider!r}, admixture={self.admixture}, offset={self.offset})"


class MatrixScorer:
    """A substitution matrix in its own unit. An alignment as the query gets the matrix's pseudocounts."""

    def __init__(
        self, matrix: Any, *, open_gap_score: float | None = None, extend_gap_score: float | None = None
    ) -> None:
        self.provider = matrix if isinstance(matrix, SubstitutionMatrix) else SubstitutionMatrix(matrix)
        try:
            half_bit = 0.46 / self.bits_per_unit  # BLOSUM62 comes out at 0.46 on our background.
        except SettingError:
            half_bit = 1
        self.open_gap_score = -max(round(12 * half_bit), 1) if open_gap_score is None else open_gap_score
        self.extend_gap_score = -max(round(half_bit), 1) if extend_gap_score is None else extend_gap_score

    @property
    def bits_per_unit(self) -> float:
        return self.provider.bits_per_unit

    def prepare_query(self, query: Any) -> Side:
        profile = as_profile(counted(query))
        if profile.is_single_sequence:
            return Side(profile.letters, self.provider.scores.T[profile.codes])
        scores = letter_scores(add_pseudocounts(profile, self.provider), BACKGROUND) / self.bits_per_unit
        scores[:, IS_UNKNOWN] = self.provider.scores.T[profile.codes][:, IS_UNKNOWN]
        return Side(profile.letters, scores)

    prepare_target = staticmethod(plain_target)
