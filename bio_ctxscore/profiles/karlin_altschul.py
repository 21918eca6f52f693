"""Karlin and Altschul's K and lambda for integer scores, on BLAST's background."""

from functools import cache
from typing import NamedTuple

import numpy as np

from bio_ctxscore.alphabet import AMINO_ACIDS, Floats, Integers

# The frequencies of Robinson and Robinson (1991), in ACDE... order.
_BLAST_BACKGROUND = np.array([
    0.07805, 0.01925, 0.05364, 0.06295, 0.03856, 0.07377, 0.02199, 0.05142, 0.05744, 0.09019,
    0.02243, 0.04487, 0.05203, 0.04264, 0.05129, 0.0712, 0.05841, 0.06441, 0.0133, 0.03216,
])  # fmt: skip
_MOST_TERMS = 100


class Parameters(NamedTuple):
    """E = k * m * n * exp(-slope * score). Both are 0, as BLAST prints them, where the theory does not hold."""

    k: float
    slope: float


# From BLAST's table: with gaps that cost 11 + length, and without gaps.
BLOSUM62_GAPPED, _BLOSUM62_UNGAPPED = Parameters(0.041, 0.267), Parameters(0.134, 0.3176)


@cache
def _blosum62() -> dict[str, list[float]]:
    from Bio.Align import substitution_matrices

    matrix = substitution_matrices.load("BLOSUM62")
    return {letter: [matrix[letter, acid] for acid in AMINO_ACIDS] for letter in AMINO_ACIDS + "BZ"}


def blosum62_rows(letters: str) -> Integers:
    """Return a sequence's scores (length, 20), without the rows of unknown residues."""
    return np.array([_blosum62()[letter] for letter in letters if letter in _blosum62()], int).reshape(-1, 20)


def _slope(values: Integers, chances: Floats) -> float:
    """The positive root of E[exp(slope * score)] = 1. Newton's method falls to it from above."""
    slope = -np.log(chances[-1]) / values[-1]
    for _ in range(_MOST_TERMS):
        tilted = chances * np.exp(slope * values)
        slope -= (step := (tilted.sum() - 1) / (tilted @ values))
        if step < 1e-9:
            break
    return float(slope)


def ungapped(scores: Integers) -> Parameters:
    """Return the parameters of a PSSM (length, 20) against random sequences."""
    if not scores.size or scores.max() <= 0 or (scores @ _BLAST_BACKGROUND).mean() >= 0:
        return Parameters(0, 0)
    unit = int(np.gcd.reduce(scores, axis=None))
    scores = scores // unit
    values = np.arange(scores.min(), scores.max() + 1)
    chances = np.bincount((scores - values[0]).ravel(), np.tile(_BLAST_BACKGROUND, len(scores))) / len(scores)
    slope = _slope(values, chances)
    entropy = slope * (chances * np.exp(slope * values)) @ values
    # K = slope * exp(-2 * sigma) / (entropy * (1 - exp(-slope))), where sigma sums E[min(exp(slope * S), 1)] / n
    # over the totals S of n scores.
    sigma, total_chances = 0.0, np.ones(1)
    for n in range(1, _MOST_TERMS + 1):
        total_chances = np.convolve(total_chances, chances)
        totals = n * values[0] + np.arange(len(total_chances))
        sigma += (term := total_chances @ np.exp(slope * np.minimum(totals, 0)) / n)
        if term < 1e-4:  # Where BLAST stops.
            break
    return Parameters(float(slope * np.exp(-2 * sigma) / (entropy * -np.expm1(-slope))), slope / unit)


def gapped(without_gaps: Parameters) -> Parameters:
    """Estimate as PSI-BLAST does: gaps change each parameter by the factor that they change BLOSUM62's."""
    return Parameters(*(np.multiply(without_gaps, BLOSUM62_GAPPED) / _BLOSUM62_UNGAPPED).tolist())
