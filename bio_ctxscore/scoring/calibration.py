"""How often unrelated proteins reach a channel's score.

The number of chance alignments that a pair is expected to have at a score S or more is exp(intercept - slope * S), as
under a Gumbel distribution. That holds from P = 0.001 on. Weaker scores lie closer together, so their log count runs
straight from their median to their top decile, and from that to P = 0.001. The intercept and the two quantiles are
linear in the two sides' lengths and diversities.
"""

from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from bio_ctxscore.alphabet import Floats
from bio_ctxscore.formats.arrays import named_group, read_model
from bio_ctxscore.formats.records import SequenceRecord
from bio_ctxscore.profiles import as_profile

WEIGHTS = Path(__file__).parent / "weights"
# A linear spline in log length: whose length, and where each term starts to rise from 0 and reaches 1.
_QUERY, _TARGET, _SHORTER, _LONGER = range(4)
_SPLINE = np.array(
    [(side, *knots) for side in (_QUERY, _TARGET) for knots in ((60, 300), (300, 3000))]
    + [(_SHORTER, *knots) for knots in ((15, 8), (30, 15), (60, 30), (150, 60))]
    + [(_LONGER, 60, 15), (_LONGER, 150, 60), (_QUERY, 60, 15)]
)
_STARTS, _RISES = np.log(_SPLINE[:, 1]), np.log(_SPLINE[:, 2] / _SPLINE[:, 1])
FEATURES = 6 + len(_SPLINE)
_BODY_SHARES = 0.5, 0.1
_KNOT_LOG_COUNTS = np.log(-np.log1p(-np.array([*_BODY_SHARES, 1e-3])))
_NARROWEST_BODY = 0.1  # Nats.
_PAIRS_OVER_QUANTILE = 4000
_LONGEST_EXCESS = 9.0  # Mean excesses. Pairs past it are mostly unrecognised homologues, so they count as this.
_FAR_TAIL = 0.1  # Its share of the tail.
_PRIOR_PRECISION = 1.0  # Of every coefficient but the constant.
_SHORTEST_FOR_SLOPE = 50  # Peptides' scores are bounded, so their tails fall faster than others'.


def summary_of(record: Any) -> Floats:
    """What chance scores depend on: the length, ln Neff, and 1 if the frequencies hold a prior or pseudocounts."""
    if isinstance(record, SequenceRecord):
        return np.array([len(record.letters), 0, 0], np.float32)
    profile = as_profile(record)
    smoothed = profile.has_prior or profile.has_pseudocounts
    return np.array([len(profile), np.log(profile.neff.mean()), smoothed], np.float32)


def _design(queries: Floats, targets: Floats) -> Floats:
    """(..., FEATURES) for summaries that broadcast together: a constant, the spline, and the diversities."""
    m, n = queries[..., 0], targets[..., 0]
    shorter = np.minimum(m, n)
    lengths, features = np.empty((*shorter.shape, 4)), np.ones((*shorter.shape, FEATURES))
    lengths[..., _QUERY], lengths[..., _TARGET], lengths[..., _SHORTER] = m, n, shorter
    lengths[..., _LONGER] = np.maximum(m, n)
    features[..., 1:-5] = np.minimum(np.maximum((np.log(lengths)[..., _SPLINE[:, 0]] - _STARTS) / _RISES, 0), 1)
    features[..., -5:-3], features[..., -3:-1] = queries[..., 1:], targets[..., 1:]
    features[..., -1] = queries[..., 1] * targets[..., 1]
    return features


class Calibration(NamedTuple):
    """`coefficients` have FEATURES columns. Their rows give the intercept, and maybe the median and the top decile.

    `drift` is what chance scores gain for each position of the shorter side, where they are not true log odds.
    """

    coefficients: Floats
    slope: float = 1
    drift: float = 0

    def lines(self, queries: Floats, targets: Floats) -> Floats:
        """Return the intercepts and the slopes, (2, 3, ...), of three lines, whose highest is the log count."""
        # Not a matrix product, whose rounding depends on its other rows.
        intercepts, *body = (_design(queries, targets)[..., None, :] * self.coefficients).sum(axis=-1).T
        lines = np.empty((2, 3, *intercepts.shape))
        lines[0], lines[1] = intercepts, self.slope
        if body:
            knots = np.array([*body, (intercepts - _KNOT_LOG_COUNTS[-1]) / self.slope]).T
            slopes = -np.diff(_KNOT_LOG_COUNTS) / np.maximum(np.diff(knots), _NARROWEST_BODY)
            slopes[..., 1] = np.maximum(slopes[..., 1], self.slope)  # Each line gives way to the next.
            slopes[..., 0] = slopes.max(axis=-1)
            lines[0, 1:], lines[1, 1:] = (_KNOT_LOG_COUNTS[:-1] + slopes * knots[..., :-1]).T, slopes.T
        if self.drift:
            lines[0] += lines[1] * self.drift * np.minimum(queries[..., 0], targets[..., 0])
        return lines

    def flattened(self, factor: float, log_count: float) -> Self:
        """Multiply the tail's slope by `factor`, and leave the scores of this log count as they are."""
        coefficients = self.coefficients.copy()
        coefficients[0] *= factor
        coefficients[0, 0] += (1 - factor) * log_count
        return self._replace(coefficients=coefficients, slope=factor * self.slope)

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Any]) -> Self | None:
        return cls(arrays["coefficients"], *(float(arrays[name]) for name in cls._fields[1:])) if arrays else None


LOG_ODDS = Calibration(np.zeros((1, FEATURES)))  # Markov's bound, P <= exp(-S), holds for true log odds.


def _weighted_fit(features: Floats, weights: Floats, weighted_values: Floats) -> Floats:
    ridge = np.diag(np.append(1e-6, np.full(FEATURES - 1, _PRIOR_PRECISION)))
    return np.linalg.solve((features.T * weights) @ features + ridge, features.T @ weighted_values)


def _quantile_coefficients(features: Floats, scores: Floats, share: float) -> Floats:
    """Quantile regression by Hunter and Lange's majorisation, for the score that `share` of like pairs pass."""
    some = np.random.RandomState(0).permutation(len(scores))[: int(_PAIRS_OVER_QUANTILE / share)]
    features, scores = features[some], scores[some]
    coefficients = _weighted_fit(features, np.ones(len(scores)), scores)
    for _ in range(60):
        coefficients[0] += np.quantile(scores - features @ coefficients, 1 - share)
        weights = 1 / (np.abs(scores - features @ coefficients) + 0.02)
        coefficients = _weighted_fit(features, weights, weights * scores + 1 - 2 * share)
    return coefficients


def tail_thresholds(queries: Floats, targets: Floats, scores: Floats, share: float) -> Floats:
    """Return a score for each pair that about `share` of the pairs like it pass."""
    return (features := _design(queries, targets)) @ _quantile_coefficients(features, scores, share)


def _slope(excesses: Floats) -> float:
    if not len(excesses):
        return 1.0
    return 1 / max(float(np.minimum(excesses, _LONGEST_EXCESS * np.median(excesses) / np.log(2)).mean()), 1e-3)


def fit_calibration(queries: Floats, targets: Floats, scores: Floats, thresholds: Floats) -> Calibration:
    """Maximise the likelihood of unrelated pairs: Poisson counts over the thresholds, with exponential excesses."""
    shorter, over = np.minimum(queries[:, 0], targets[:, 0]), scores > thresholds
    slope = _slope((scores - thresholds)[over & (shorter >= min(_SHORTEST_FOR_SLOPE, np.median(shorter)))])
    features = _design(queries, targets)
    log_counts = np.full(len(over), np.log((over.sum() + 1) / len(over)))
    for _ in range(12):  # Iteratively reweighted least squares, as for any Poisson regression.
        expected = np.exp(log_counts)
        coefficients = _weighted_fit(features, expected, expected * (log_counts + slope * thresholds) + over - expected)
        log_counts = np.minimum(features @ coefficients - slope * thresholds, 0)
    body = (_quantile_coefficients(features, scores, share) for share in _BODY_SHARES)
    fitted, tail = Calibration(np.array([coefficients, *body]), slope), (features @ coefficients - slope * scores)[over]
    # Real tails flatten, and E-values matter in the far one, so its slope holds from its start on if it is less.
    start = float(np.quantile(tail, _FAR_TAIL)) if len(tail) else 0.0
    return fitted.flattened(min(_slope(start - tail[tail < start]), 1), start)


@cache
def bundled_calibrations() -> Mapping[str, Any]:
    return read_model(WEIGHTS / "calibrations.npz")[1]


@cache
def bundled_calibration(name: str) -> Calibration | None:
    """That of a kind of channel whose scores are alike under any provider."""
    return Calibration.from_arrays(named_group(bundled_calibrations(), f"{name}_"))
