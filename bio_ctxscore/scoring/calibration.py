"""How often unrelated proteins reach a channel's score.

The number of chance alignments that a pair is expected to have at a score S or more is exp(intercept - slope * S), as
under a Gumbel distribution. The intercept is linear in the two sides' lengths and diversities.
"""

import math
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
FEATURES = 12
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


def _ramp(logs: Floats, start: int, stop: int) -> Floats:
    return np.minimum(np.maximum((logs - math.log(start)) / math.log(stop / start), 0), 1)


def _features(queries: Floats, targets: Floats) -> list[Any]:
    """A linear spline in the log lengths, of which only the shorter matters among peptides; then the diversities."""
    log_m, log_n = (np.log(side[..., 0], dtype=float) for side in (queries, targets))
    shorter = np.minimum(log_m, log_n)
    lengths = [_ramp(logs, *knots) for logs in (log_m, log_n) for knots in ((60, 300), (300, 3000))]
    depths = queries[..., 1], targets[..., 1], queries[..., 1] * targets[..., 1], queries[..., 2], targets[..., 2]
    return [1.0, _ramp(shorter, 30, 15), _ramp(shorter, 60, 30), *lengths, *depths]


def _design(queries: Floats, targets: Floats) -> Floats:
    return np.column_stack(np.broadcast_arrays(*_features(queries, targets)))


class Calibration(NamedTuple):
    """The intercept has FEATURES `coefficients`.

    `drift` is what chance scores gain for each position of the shorter side, where they are not true log odds.
    """

    coefficients: Floats
    slope: float = 1
    drift: float = 0

    def intercepts(self, queries: Floats, targets: Floats) -> Any:
        """For summaries that broadcast together."""
        # Term by term, because a matrix product's rounding depends on its other rows.
        terms = zip(_features(queries, targets), self.coefficients.tolist(), strict=True)
        drifted = self.slope * self.drift * np.minimum(queries[..., 0], targets[..., 0])
        return sum(feature * coefficient for feature, coefficient in terms) + drifted

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Any]) -> Self | None:
        return cls(arrays["coefficients"], *(float(arrays[name]) for name in cls._fields[1:])) if arrays else None


LOG_ODDS = Calibration(np.zeros(FEATURES))  # Markov's bound, P <= exp(-S), holds for true log odds.


def tail_thresholds(queries: Floats, targets: Floats, scores: Floats, share: float) -> Floats:
    """Return a score for each pair that about `share` of the pairs like it pass."""
    features = _design(queries, targets)
    some = slice(None, None, 1 + len(scores) // 100_000)
    residuals = scores - (typical := features @ np.linalg.lstsq(features[some], scores[some])[0])
    spread = np.exp(features @ np.linalg.lstsq(features[some], np.log(np.abs(residuals[some]) + 0.1))[0])
    return typical + spread * np.quantile(residuals / spread, 1 - share)


def _slope(excesses: Floats) -> float:
    if not len(excesses):
        return 1.0
    return 1 / max(float(np.minimum(excesses, _LONGEST_EXCESS * np.median(excesses) / np.log(2)).mean()), 1e-3)


def _fitted_to_far_tail(fitted: Calibration, log_counts: Floats) -> Calibration:
    """Real tails flatten, and E-values matter in the far one, so its slope holds from its start on if it is less."""
    start = float(np.quantile(log_counts, _FAR_TAIL)) if len(log_counts) else 0.0
    factor = min(_slope(start - log_counts[log_counts < start]), 1)
    coefficients = factor * fitted.coefficients
    coefficients[0] += (1 - factor) * start
    return Calibration(coefficients, factor * fitted.slope)


def fit_calibration(queries: Floats, targets: Floats, scores: Floats, thresholds: Floats) -> Calibration:
    """Maximise the likelihood of unrelated pairs: Poisson counts over the thresholds, with exponential excesses."""
    shorter, over = np.minimum(queries[:, 0], targets[:, 0]), scores > thresholds
    slope = _slope((scores - thresholds)[over & (shorter >= min(_SHORTEST_FOR_SLOPE, np.median(shorter)))])
    features = _design(queries, targets)
    ridge = np.diag(np.append(1e-6, np.full(FEATURES - 1, _PRIOR_PRECISION)))
    log_counts, coefficients = np.full(len(over), np.log((over.sum() + 1) / len(over))), np.zeros(FEATURES)
    for _ in range(12):  # Iteratively reweighted least squares, as for any Poisson regression.
        expected = np.exp(log_counts)
        working = expected * (log_counts + slope * thresholds) + over - expected
        coefficients = np.linalg.solve((features.T * expected) @ features + ridge, features.T @ working)
        log_counts = np.minimum(features @ coefficients - slope * thresholds, 0)
    return _fitted_to_far_tail(Calibration(coefficients, slope), (features @ coefficients - slope * scores)[over])


@cache
def bundled_calibrations() -> Mapping[str, Any]:
    return read_model(WEIGHTS / "calibrations.npz")[1]


@cache
def bundled_calibration(name: str) -> Calibration | None:
    """That of a kind of channel whose scores are alike under any provider."""
    return Calibration.from_arrays(named_group(bundled_calibrations(), f"{name}_"))
