"""How often unrelated proteins reach a channel's score.

The number of chance alignments that a pair is expected to have at a score S or more is exp(intercept - slope * S), as
under a Gumbel distribution. The intercept and ln(slope) are linear in the two sides' lengths and diversities.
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
FEATURES = 12
_LONGEST_EXCESS = 9.0  # Mean excesses. Pairs past it are mostly unrecognised homologues, so they count as this.
_PRIOR_PRECISION = 3.0  # Of every coefficient but the constants.


def summary_of(record: Any) -> Floats:
    """What chance scores depend on: the length, ln Neff, and 1 if the frequencies hold a prior or pseudocounts."""
    if isinstance(record, SequenceRecord):
        return np.array([len(record.letters), 0, 0], np.float32)
    profile = as_profile(record)
    smoothed = profile.has_prior or profile.has_pseudocounts
    return np.array([len(profile), np.log(profile.neff.mean()), smoothed], np.float32)


def _features(queries: Floats, targets: Floats, shortest: float, longest: float) -> list[Any]:
    m, n = (np.minimum(np.maximum(side[..., 0], shortest), longest, dtype=float) / 150 for side in (queries, targets))
    log_m, log_n, root_m, root_n = np.log(m), np.log(n), m**-0.5 - 1, n**-0.5 - 1
    depths = queries[..., 1], targets[..., 1], queries[..., 1] * targets[..., 1], queries[..., 2], targets[..., 2]
    return [1.0, log_m, log_n, log_m * log_n, root_m, root_n, root_m * root_n, *depths]


class Calibration(NamedTuple):
    """`coefficients` is (FEATURES, 2). Lengths are clipped to those that were seen.

    `drift` is what chance scores gain for each position of the shorter side, where they are not true log odds.
    """

    coefficients: Floats
    shortest: float = 1
    longest: float = np.inf
    drift: float = 0

    def gumbel_parameters(self, queries: Floats, targets: Floats) -> tuple[Any, Any]:
        """Return the intercept and the slope for summaries that broadcast together."""
        # Term by term, because a matrix product's rounding depends on its other rows.
        terms = list(
            zip(_features(queries, targets, self.shortest, self.longest), self.coefficients.tolist(), strict=True)
        )
        intercept, log_slope = (sum(feature * own[k] for feature, own in terms) for k in (0, 1))
        slope = np.exp(log_slope)
        return intercept + slope * self.drift * np.minimum(queries[..., 0], targets[..., 0]), slope

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Any]) -> Self | None:
        return cls(arrays["coefficients"], *(float(arrays[name]) for name in cls._fields[1:])) if arrays else None


LOG_ODDS = Calibration(np.zeros((FEATURES, 2)))  # Markov's bound, P <= exp(-S), holds for true log odds.


def tail_thresholds(queries: Floats, targets: Floats, scores: Floats, share: float) -> Floats:
    """Return a score for each pair that about `share` of the pairs like it pass."""
    features = np.column_stack(np.broadcast_arrays(*_features(queries, targets, 1, np.inf)))
    some = slice(None, None, 1 + len(scores) // 100_000)
    residuals = scores - (typical := features @ np.linalg.lstsq(features[some], scores[some])[0])
    spread = np.exp(features @ np.linalg.lstsq(features[some], np.log(np.abs(residuals[some]) + 0.1))[0])
    return typical + spread * np.quantile(residuals / spread, 1 - share)


def fit_calibration(queries: Floats, targets: Floats, scores: Floats, thresholds: Floats) -> Calibration:
    """Maximise the likelihood of unrelated pairs: Poisson counts over the thresholds, with exponential excesses."""
    from scipy.optimize import minimize

    lengths = np.concatenate([queries[:, 0], targets[:, 0]])
    limits, over = (float(lengths.min()), float(lengths.max())), scores > thresholds
    stride = 1 + len(scores) // 100_000  # Of the pairs under the thresholds, a sample will do.
    kept = over | (np.random.default_rng(0).integers(stride, size=len(over)) == 0)
    features = np.column_stack(np.broadcast_arrays(*_features(queries[kept], targets[kept], *limits)))
    excess, found, start = np.maximum(scores - thresholds, 0)[kept], over[kept], thresholds[kept]
    unit = float(excess.sum() / max(found.sum(), 1)) or 1.0
    excess, exposure = np.minimum(excess, _LONGEST_EXCESS * unit), np.where(found, 0.5, stride)
    ridge = np.append(0, np.full(FEATURES - 1, _PRIOR_PRECISION))[:, None]

    def loss(flat: Floats) -> tuple[float, Floats]:
        intercept, log_slope = (features @ (coefficients := flat.reshape(-1, 2))).T
        slope = np.exp(np.minimum(log_slope, 5))
        expected = exposure * np.exp(np.minimum(log_count := intercept - slope * start, 20))
        value = expected.sum() - found @ (log_count + log_slope - slope * excess) + (ridge * coefficients**2).sum() / 2
        surplus = expected - found
        gradient = features.T @ np.column_stack([surplus, slope * (excess - surplus * start) - found])
        return float(value), (gradient + ridge * coefficients).ravel()

    first = np.zeros((FEATURES, 2))
    first[0] = np.log(over.mean() + 1e-9) + np.median(start) / unit, -np.log(unit)
    return Calibration(minimize(loss, first.ravel(), jac=True, method="BFGS").x.reshape(-1, 2), *limits)


@cache
def bundled_calibrations() -> Mapping[str, Any]:
    return read_model(WEIGHTS / "calibrations.npz")[1]


@cache
def bundled_calibration(name: str) -> Calibration | None:
    """That of a kind of channel whose scores are alike under any provider: matrix, profile, model or five_state."""
    return Calibration.from_arrays(named_group(bundled_calibrations(), f"{name}_"))
