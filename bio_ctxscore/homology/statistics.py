"""How often unrelated proteins reach a score.

Each query is scored against fixed decoys. From their scores, the query's own statistics and a target's
length, a small network gives the Gumbel distribution that real unrelated pairs follow.
"""

from functools import cache
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from bio_ctxscore.alphabet import BACKGROUND, Floats, Integers
from bio_ctxscore.formats.arrays import read_model, write_model
from bio_ctxscore.formats.files import PathLike
from bio_ctxscore.homology.letters import STEPS_PER_BIT, LetterQuery, SequenceShard

WEIGHTS = Path(__file__).parent / "weights"
_DECOY_COUNT, DECOY_LENGTH = 256, 128
LOG_LENGTHS = np.linspace(0, 12, 37)  # Where a query's distribution is tabulated.


@cache
def _decoys() -> SequenceShard:
    # RandomState, because numpy promises that its stream never changes.
    codes = np.random.RandomState(0).choice(20, _DECOY_COUNT * DECOY_LENGTH, p=BACKGROUND).astype(np.uint8)
    return SequenceShard({"codes": codes, "offsets": np.arange(_DECOY_COUNT + 1) * DECOY_LENGTH})


def describe(query: LetterQuery) -> Floats:
    """Return a query's features. The first is its mean score against the decoys, in bits."""
    chance = query.scores(_decoys())
    known = query.steps.max(axis=1) > 0
    length = max(known.sum(), 1)
    bits, odds = query.steps[:, :20] / STEPS_PER_BIT, query.odds[:20].T
    mean, mass, information = known @ np.stack([bits, odds, odds * bits]) @ BACKGROUND / length
    gaps = 2.0 ** (-query.open_cost / STEPS_PER_BIT) / (1 - 2.0 ** (-query.extend_cost / STEPS_PER_BIT))
    lengths = np.log(length), length**-0.5
    excess = chance.mean() - np.log2(length)
    return np.array(
        [chance.mean(), excess, chance.std(), *lengths, mean, mass, information, gaps, 1 / query.extend_cost]
    )


def peptide_caution(log_cells: Floats) -> Floats:
    """Return what to add to the log counts of scores that weigh structure. Any two peptides look like exposed coil."""
    return np.interp(log_cells, np.log([2, 500]), (6, 0))


def with_lengths(features: Floats, log_lengths: Floats) -> Floats:
    """Return the network's inputs for queries (..., features) and targets (n,)."""
    rows = np.broadcast_to(features, (len(log_lengths), features.shape[-1]))
    return np.column_stack([rows[:, 1:], log_lengths, np.exp(-log_lengths / 2)])


class Gumbel(NamedTuple):
    """One query's distribution at each of LOG_LENGTHS: ln(chance alignments) = intercept - slope * bits."""

    intercept: Floats
    slope: Floats

    def times(self, factor: float | Floats) -> "Gumbel":
        return Gumbel(self.intercept + np.log(factor), self.slope)

    def at(self, lengths: Integers) -> tuple[Floats, Floats]:
        """Return the intercept and the slope for targets of these lengths."""
        steps = np.log(lengths) / LOG_LENGTHS[1]
        below = steps.astype(np.intp)
        intercept, slope = (table[below] + np.diff(table)[below] * (steps - below) for table in self)
        return intercept, slope

    def log_counts(self, bits: Floats, lengths: Integers) -> Floats:
        intercept, slope = self.at(lengths)
        return intercept - slope * bits


def ungapped_gumbel(query: LetterQuery) -> Gumbel:
    """The moments of the decoys' scores without gaps, which is exact enough for a prefilter."""
    chance = query.ungapped_scores(_decoys())
    slope = np.pi / np.sqrt(6) / max(float(chance.std()), 0.5)
    intercept = slope * chance.mean() - np.euler_gamma + LOG_LENGTHS - np.log(DECOY_LENGTH)
    return Gumbel(intercept, np.full(len(LOG_LENGTHS), slope))


class NullModel(NamedTuple):
    """One hidden layer on inputs that are clipped to the range seen in training."""

    low: Floats
    high: Floats
    hidden: Floats  # (inputs + 1, units)
    output: Floats  # (units + 1, 2): a shift of ln(count), and ln of the slope in bits

    def layers(self, inputs: Floats) -> tuple[Floats, Floats, Floats]:
        scaled = (np.clip(inputs, self.low, self.high) - self.low) / (self.high - self.low + 1e-9) * 4 - 2
        units = np.tanh(scaled @ self.hidden[:-1] + self.hidden[-1])
        return scaled, units, units @ self.output[:-1] + self.output[-1]

    def gumbel(self, features: Floats, log_lengths: Floats = LOG_LENGTHS) -> Gumbel:
        shift, log_slope = self.layers(with_lengths(features, log_lengths))[2].T
        slope = np.log(2) * np.exp(log_slope)
        return Gumbel(shift + log_lengths - np.log(DECOY_LENGTH) + slope * features[..., 0], slope)

    def lines(self, features: Floats, log_lengths: Floats) -> Floats:
        """Return (2, pairs), rounded because the last digits of a matrix product depend on how many rows it has."""
        return np.array(self.gumbel(features, log_lengths), np.float32)

    @classmethod
    def read(cls, path: PathLike) -> Self:
        arrays: Any = read_model(path)[1]
        return cls(*(arrays[name] for name in cls._fields))

    def save(self, path: PathLike) -> None:
        write_model(path, "null model", self._asdict())


@cache
def bundled_null_model(name: str) -> NullModel:
    return NullModel.read(WEIGHTS / f"{name}.npz")
