"""Fit a `NullModel` to the scores of unrelated pairs."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bio_ctxscore.alphabet import Floats
from bio_ctxscore.homology.statistics import DECOY_LENGTH, NullModel, with_lengths
from bio_ctxscore.kernels.adam import adam_step

# Related folds, whose pairs are neither true nor false (Angermueller et al. 2012).
_RELATED_FOLDS = ("b.66 b.67 b.68 b.69 b.70", "c.2 c.3 c.4 c.5 c.30 c.66 c.78 c.79 c.111", "a.1 d.58")
_GROUP_OF_FOLD = {fold: group for group in _RELATED_FOLDS for fold in group.split()}
_UNITS, _STEPS, _BATCH = 32, 30_000, 1024
_LONGEST_TAIL = 14.0  # Nats. Pairs past it are mostly unrecognised homologues, so they count as this.


def fold_of(description: str) -> str:
    """Return the fold of a header that starts with a SCOP class such as a.1.1.1, or else ''."""
    parts = description.split(" ")[0].split(".")
    fold = ".".join(parts[:2]) if len(parts) == 4 and parts[1].isdigit() else ""
    return _GROUP_OF_FOLD.get(fold, fold)


class Exceedances(NamedTuple):
    """One query against unrelated targets of about one length: the scores above `threshold`, of `total` in all."""

    features: Floats
    log_length: float
    is_reversed: bool
    total: int
    threshold: float
    scores: Floats


def tail_of(scores: Floats, share: float, step: float) -> float:
    """Return a threshold that about `share` of the scores pass, half way between scores `step` apart."""
    return float(np.quantile(scores, 1 - share, method="lower")) + step / 2


def fit_null_model(tails: Sequence[Exceedances], rng: np.random.Generator) -> NullModel:
    """Maximise the likelihood of the tails, as Poisson counts with exponential excesses.

    Reversed targets lack the local motifs that real ones share, so they get a shift and a slope of their own.
    """
    inputs = np.vstack([with_lengths(tail.features, np.array([tail.log_length])) for tail in tails])
    over = np.array([tail.threshold - tail.features[0] for tail in tails]) * np.log(2)
    found = np.array([len(tail.scores) for tail in tails], float)
    exposure = np.log([tail.total - len(tail.scores) / 2 for tail in tails]) + inputs[:, -2] - np.log(DECOY_LENGTH)
    excess = np.array([np.minimum((t.scores - t.threshold) * np.log(2), _LONGEST_TAIL).sum() for t in tails])
    is_reversed = np.array([tail.is_reversed for tail in tails], float)

    shapes = (inputs.shape[1] + 1, _UNITS), (_UNITS + 1, 2), (2,)
    cuts = np.cumsum([np.prod(shape) for shape in shapes])
    values, slopes, mean, square = np.zeros((4, cuts[-1]), np.float32)
    (hidden, output, reversal), gradients = (
        [part.reshape(shape) for part, shape in zip(np.split(flat, cuts[:-1]), shapes, strict=True)]
        for flat in (values, slopes)
    )
    hidden[:] = rng.normal(0, 0.2, hidden.shape)
    low, high = np.quantile(inputs, [0.001, 0.999], axis=0)
    model = NullModel(low, high, hidden, output)
    for step in range(_STEPS):
        rows = rng.integers(len(tails), size=_BATCH)
        scaled, units, result = model.layers(inputs[rows])
        shift, log_slope = (result + is_reversed[rows, None] * reversal).T
        slope = np.exp(log_slope)
        surplus = (found[rows] - np.exp(np.minimum(exposure[rows] + shift - slope * over[rows], 8))).clip(-200, 200)
        pull = np.column_stack([surplus, found[rows] - slope * (excess[rows] + surplus * over[rows])])
        back = (pull @ output[:-1].T) * (1 - units**2)
        gradients[0][:] = np.vstack([scaled.T @ back, back.sum(axis=0)])
        gradients[1][:] = np.vstack([units.T @ pull, pull.sum(axis=0)])
        gradients[2][:] = is_reversed[rows] @ pull
        slopes -= 3 * values
        adam_step(values, slopes, mean, square, 0.005 * (1 - step / _STEPS), step + 1)
    return model


def fit_to_pairs(
    features: Floats, log_lengths: Floats, bits: Floats, tail: float, rng: np.random.Generator
) -> NullModel:
    """Fit the best share `tail` of unrelated pairs that each have features of their own."""
    # A rough fit says where each pair's tail begins.
    rough = np.column_stack([features[:, 1:], log_lengths, features[:, 1] * log_lengths, np.ones(len(bits))])
    logs, some = np.log(np.maximum(bits, 0) + 2), slice(None, None, 1 + len(bits) // 200_000)
    typical = rough @ np.linalg.lstsq(rough[some], logs[some])[0]
    thresholds = np.exp(typical + np.quantile(logs - typical, 1 - tail)) - 2
    over, stands_for = bits > thresholds, max(round(0.2 / tail), 1)  # Of the rest, a sample will do.
    tails = [
        Exceedances(
            features[n], log_lengths[n], False, 1 if over[n] else stands_for, thresholds[n], bits[n : n + int(over[n])]
        )
        for n in np.flatnonzero(over | (rng.integers(stands_for, size=len(bits)) == 0))
    ]
    return fit_null_model(tails, rng)
