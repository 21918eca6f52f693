"""Substitution matrices, the baseline provider."""

from functools import cache, cached_property
from typing import Any

import numpy as np

from bio_ctxscore.alphabet import AMINO_ACIDS, BACKGROUND, LETTERS, MEANINGS, Floats
from bio_ctxscore.errors import SettingError
from bio_ctxscore.profiles import as_profile


@cache
def _names() -> set[str]:
    from Bio.Align import substitution_matrices

    return set(substitution_matrices.load())


class SubstitutionMatrix:
    """A Biopython matrix or its name. `scores[target letter, query letter]` covers all of LETTERS."""

    admixture = 1.0

    def __init__(self, matrix: Any) -> None:
        from Bio.Align import substitution_matrices

        self.matrix = substitution_matrices.load(matrix.upper()) if isinstance(matrix, str) else matrix.copy()
        alphabet = list(getattr(self.matrix, "alphabet", ""))
        if not set(AMINO_ACIDS) <= set(alphabet) or self.matrix.ndim != 2 or not np.isfinite(self.matrix).all():
            raise SettingError("a substitution matrix needs an alphabet, and finite scores for the 20 amino acids")
        shares = np.array([_shares(letter, alphabet) for letter in LETTERS])
        known = np.asarray(self.matrix, float)
        self.scores: Floats = shares @ known @ shares.T

    @cached_property
    def bits_per_unit(self) -> float:
        """The scale at which the scores are log odds."""
        scores, chance = self.scores[:20, :20], np.outer(BACKGROUND, BACKGROUND)
        if (chance * scores).sum() >= 0 or scores.max() <= 0:
            raise SettingError("this matrix's scores are not log odds, so it can align but not predict or search")
        low, high = 0.0, 16 / float(scores.max())
        for _ in range(40):
            middle = (low + high) / 2
            low, high = (middle, high) if (chance * np.exp2(middle * scores)).sum() < 1 else (low, middle)
        return high

    def predict(self, query: Any) -> Floats:
        """Return (length, 20) substitution probabilities, which ignore the neighbours."""
        weights = BACKGROUND * np.exp2(self.bits_per_unit * self.scores[:20, :20].T)
        return as_profile(query).frequencies @ (weights / weights.sum(axis=1, keepdims=True))


def is_matrix_name(name: str) -> bool:
    return name.upper() in _names()


named_matrix = cache(SubstitutionMatrix)


def _shares(letter: str, alphabet: list[str]) -> Floats:
    """How a letter is made up of those that the matrix has."""
    meaning = MEANINGS.get(letter, "X" if "X" in alphabet else AMINO_ACIDS)
    members = np.isin(alphabet, list(letter if letter in alphabet else meaning))
    return members / members.sum()
